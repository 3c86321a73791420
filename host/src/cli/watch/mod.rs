//! Notices that a config or one of its plugins has changed, and is completely written.

#[cfg(target_os = "linux")]
mod writers;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::config;

/// Looking, unlike the system's notices, also follows links and works on shared folders.
const GLANCE: Duration = Duration::from_millis(100);
/// The files are read once none has changed for this long.
const SETTLE: Duration = Duration::from_secs(1);

/// What a change of a file changes. `None` if there is no such file.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
}

/// A config and the plugins that it names, as they were at some time.
#[derive(Clone)]
pub struct Files(Vec<(PathBuf, Stamp)>);

impl Files {
    fn of(config: &Path) -> Self {
        let stamped = |path: PathBuf| (path.clone(), stamp(&path));
        // The config's stamp is taken first, so that no later change of its plugins' paths is missed.
        let first = stamped(config.to_owned());
        let plugins = config::plugin_paths(config).into_iter().map(stamped);
        Self([first].into_iter().chain(plugins).collect())
    }

    pub fn are_unchanged(&self) -> bool {
        self.0.iter().all(|(path, before)| stamp(path) == *before)
    }
}

pub struct Watch {
    config: PathBuf,
    files: Files,
    #[cfg(target_os = "linux")]
    writers: writers::Writers,
}

impl Watch {
    /// Make it before the config is first read.
    pub fn new(config: &Path) -> Self {
        let mut watch = Self {
            config: config.to_owned(),
            files: Files::of(config),
            #[cfg(target_os = "linux")]
            writers: writers::Writers::new(),
        };
        watch.is_being_written();
        watch
    }

    #[cfg(target_os = "linux")]
    fn is_being_written(&mut self) -> bool {
        self.writers.have_any_of(self.files.0.iter().map(|(path, _)| &**path))
    }

    #[cfg(not(target_os = "linux"))]
    fn is_being_written(&mut self) -> bool {
        false
    }

    /// Waits until the files have changed and come to rest.
    pub async fn next_change(&mut self) -> Files {
        let (mut changed, mut has_told) = (None, false);
        loop {
            tokio::time::sleep(GLANCE).await;
            if !self.files.are_unchanged() {
                (self.files, changed) = (Files::of(&self.config), Some(Instant::now()));
            }
            let is_settled = changed.is_some_and(|time| time.elapsed() >= SETTLE);
            match (self.is_being_written(), is_settled) {
                (false, true) => return self.files.clone(),
                (true, true) if !std::mem::replace(&mut has_told, true) => {
                    tracing::info!("the reload waits for a file that is still open for writing");
                }
                _ => {}
            }
        }
    }
}
