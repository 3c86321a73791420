//! The host's own sink files and folders and its data folder, which a glob must never read.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The paths are resolved for each look, as a link may have changed. With this many or more, that
/// would cost more than the look, so the result is kept for `FRESH_FOR` times their multiple.
const MANY_PATHS: usize = 16;
const FRESH_FOR: Duration = Duration::from_millis(250);
/// The most links that are followed to a file that does not exist yet.
const MAX_LINKS: usize = 16;

/// Its clones share the work of resolving the paths.
#[derive(Clone, Debug, Default)]
pub struct OwnFiles {
    paths: Arc<[PathBuf]>,
    last: Arc<Mutex<Option<(Instant, RealPaths)>>>,
}

/// Paths without links, of which none is below another.
#[derive(Clone, Debug)]
pub struct RealPaths(Arc<BTreeSet<PathBuf>>);

impl OwnFiles {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self { paths: paths.into(), last: Arc::default() }
    }

    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    pub(super) fn resolve(&self) -> RealPaths {
        let fresh_for = FRESH_FOR * (self.paths.len() / MANY_PATHS) as u32;
        let mut last = self.last.lock();
        last.take_if(|(time, _)| time.elapsed() >= fresh_for);
        last.get_or_insert_with(|| (Instant::now(), RealPaths::of(&self.paths))).1.clone()
    }
}

impl RealPaths {
    fn of(paths: &[PathBuf]) -> Self {
        let absolute = paths.iter().filter_map(|path| std::path::absolute(path).ok());
        let mut real = Vec::from_iter(absolute.filter_map(|path| real_path(&path, MAX_LINKS)));
        real.sort_unstable();
        real.dedup_by(|later, earlier| later.starts_with(earlier));
        Self(Arc::new(real.into_iter().collect()))
    }

    /// Whether the path `real`, which has no links, is one of them or below one.
    pub(super) fn contain(&self, real: &Path) -> bool {
        let mut up_to = self.0.range::<Path, _>((Bound::Unbounded, Bound::Included(real)));
        up_to.next_back().is_some_and(|own| real.starts_with(own))
    }

    /// Whether `path` leads to one of them, or below one.
    pub(super) fn contain_target_of(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| self.contain(&real))
    }
}

/// Where `path` leads, or will once its file has been made.
fn real_path(path: &Path, links: usize) -> Option<PathBuf> {
    path.canonicalize().ok().or_else(|| match (path.parent()?, path.read_link()) {
        (folder, Ok(target)) => real_path(&folder.join(target), links.checked_sub(1)?),
        (folder, Err(_)) => Some(real_path(folder, links)?.join(path.file_name()?)),
    })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn paths_that_are_resolved_once_cover_the_files_that_are_made_later() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for (target, link) in [("in/linked", "link"), ("loop", "loop")] {
            symlink(target, path(link)).unwrap();
        }
        let own = ["in/out", "in/out/a", "link", "loop", "data"].map(path);
        let real = OwnFiles::new(own.into()).resolve();
        fs::create_dir_all(path("in/out")).unwrap();
        for (name, is_own) in [("in/out/b", true), ("in/linked", true), ("in/out.csv", false)] {
            fs::write(path(name), "").unwrap();
            assert_eq!(real.contain_target_of(&path(name)), is_own, "{name}");
        }
    }
}
