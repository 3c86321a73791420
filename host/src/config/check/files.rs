//! What cannot work when a source moves or deletes its files.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use super::overlap::can_overlap;
use super::{Checker, tidy};
use crate::connector::Resource;

/// A source's glob, as a real folder and a pattern for the paths below that.
struct Place {
    folder: PathBuf,
    below: String,
}

impl Place {
    fn of(base: &Path, glob: &str) -> Self {
        let is_literal = |path: &&Path| {
            !path.to_string_lossy().contains(['*', '?', '[', '{']) || base.join(path).exists()
        };
        let root = Path::new(glob).ancestors().find(is_literal).unwrap_or(Path::new(""));
        let (path, below) = (base.join(root), Path::new(glob).strip_prefix(root));
        let below = below.unwrap_or(Path::new("")).to_string_lossy().into_owned();
        // Of a name that does not exist yet, only the extension can say that it is a file's.
        let is_file = path.is_file() || (!path.is_dir() && root.extension().is_some());
        match (path.parent(), path.file_name()) {
            _ if !below.is_empty() => Self { folder: resolved(&path), below },
            (Some(folder), Some(name)) if is_file && !glob.ends_with('/') => {
                Self { folder: resolved(folder), below: globset::escape(&name.to_string_lossy()) }
            }
            _ => Self { folder: resolved(&path), below: "*".to_owned() },
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        if !self.folder.starts_with(&other.folder) && !other.folder.starts_with(&self.folder) {
            return false;
        }
        let [ours, theirs] = [self, other].map(|Self { folder, below }| {
            Path::new(&globset::escape(&folder.to_string_lossy())).join(below)
        });
        can_overlap(&ours.to_string_lossy(), &theirs.to_string_lossy())
    }
}

/// The absolute path, with the links resolved in as much of it as exists.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.to_owned());
    let real = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    tidy(&path.ancestors().find_map(real).unwrap_or_else(|| path.clone()))
}

/// Where the files of `places` are once they have been moved `into` a folder. Each keeps its path
/// from the folder that they all share.
fn moved(places: &[Place], into: &Path) -> Vec<Place> {
    let is_shared = |folder: &&Path| places.iter().all(|it| it.folder.starts_with(folder));
    let Some(shared) = places.first().and_then(|it| it.folder.ancestors().find(is_shared)) else {
        return Vec::new();
    };
    let into = resolved(into);
    let moved = |Place { folder, below }: &Place| {
        Some(Place { folder: into.join(folder.strip_prefix(shared).ok()?), below: below.clone() })
    };
    places.iter().filter_map(moved).collect()
}

impl Checker<'_> {
    pub(super) fn removed_files(&self) {
        let sources = LazyCell::new(|| self.places_read());
        for (name, resource) in self.resources() {
            if let Resource::RemoveFiles { key, into } = resource {
                self.removal(name, key, into, &sources);
            }
        }
    }

    /// Each source of files, with where it reads.
    fn places_read(&self) -> Vec<(&str, Vec<Place>)> {
        Vec::from_iter(self.resources().filter_map(|(source, resource)| {
            let Resource::ReadFiles { base, globs } = resource else { return None };
            Some((source, Vec::from_iter(globs.iter().map(|glob| Place::of(base, glob)))))
        }))
    }

    fn removal(&self, name: &str, key: &str, into: Option<&Path>, sources: &[(&str, Vec<Place>)]) {
        if self.graph.data.is_none() {
            let cause = format!("with `data = false`, `{name}` could lose the files that it takes");
            self.report(name, key, cause, "remove `data = false`");
        }
        let Some((_, own)) = sources.iter().find(|(source, _)| *source == name) else { return };
        let moved = into.map(|into| moved(own, into)).unwrap_or_default();
        for (source, read) in sources {
            let reads =
                |places: &[Place]| places.iter().any(|it| read.iter().any(|r| r.overlaps(it)));
            if reads(&moved) {
                let cause = format!("`{source}` would read the files that `{name}` moves here");
                self.report(name, key, cause, "move them where no source looks");
            } else if *source != name && reads(own) {
                let cause =
                    format!("`{name}` could take a file away before `{source}` has read it");
                let fix = "give them globs that no file can match both of, or keep one source";
                self.report(name, key, cause, fix);
            }
        }
    }
}
