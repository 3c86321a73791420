//! Files as sources and sinks.

mod append;
mod content;
mod digest;
mod each;
mod listing;
mod notifications;
mod pass;
mod pattern;
mod pending;
mod position;
mod positions;
mod rotation;
pub(super) mod settings;
mod siblings;
mod sink;
mod source;
mod text;
mod tracker;
mod writer;

use std::fs::{self, File};
use std::io;
use std::path::Path;

pub use each::FileEachSink;
pub use pattern::OwnFiles;
pub use sink::FileSink;
pub use source::FileSource;

/// The folder that holds `path`.
fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the names in `folder` durable.
fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Creates `folder` and those above it, durably.
fn create_folder(folder: &Path) -> io::Result<()> {
    let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
    let missing: Vec<&Path> = folder.ancestors().take_while(is_missing).collect();
    fs::create_dir_all(folder)?;
    missing.into_iter().try_for_each(|created| sync_folder(folder_of(created)))
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}
