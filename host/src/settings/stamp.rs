//! Tells whether a file that a setting names has changed, without reading it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// What a change of a file changes. `None` if there is no such file.
pub type Stamp = Option<(u64, u64, i64, i64)>;

pub fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
}
