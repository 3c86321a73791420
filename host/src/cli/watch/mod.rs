//! Notices that a config, or a file that it names, has changed, and is completely written.

#[cfg(target_os = "linux")]
mod writers;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::config;
use crate::settings::stamp::{Stamp, stamp};

/// Looking, unlike the system's notices, also follows links and works on shared folders.
const GLANCE: Duration = Duration::from_millis(100);
/// The files are read once none has changed for this long.
const SETTLE: Duration = Duration::from_secs(1);

/// A config and the files that it is made from, as they were at some time.
#[derive(Clone)]
pub struct Files {
    files: Vec<(PathBuf, Stamp)>,
    /// Those that `include` looks in. A change in one matters only if it changes `files`.
    folders: Vec<(PathBuf, Stamp)>,
}

fn are_unchanged(stamped: &[(PathBuf, Stamp)]) -> bool {
    stamped.iter().all(|(path, before)| stamp(path) == *before)
}

impl Files {
    fn of(config: &Path) -> Self {
        let stamped = |path: PathBuf| (path.clone(), stamp(&path));
        // The config's stamp is taken first, so that no later change of the paths in it is missed.
        let first = stamped(config.to_owned());
        let others = config::dependencies(config).into_iter().map(stamped);
        let (folders, files) =
            [first].into_iter().chain(others).partition(|(path, _)| path.is_dir());
        Self { files, folders }
    }

    pub fn are_unchanged(&self) -> bool {
        are_unchanged(&self.files)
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
        self.writers.have_any_of(self.files.files.iter().map(|(path, _)| &**path))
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
            if !self.files.are_unchanged() || !are_unchanged(&self.files.folders) {
                let before = std::mem::replace(&mut self.files, Files::of(&self.config));
                changed = (before.files != self.files.files).then(Instant::now).or(changed);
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
