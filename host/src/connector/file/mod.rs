//! Files as sources and sinks.

mod append;
pub(super) mod by_path;
mod content;
mod digest;
mod each;
pub(super) mod lifecycle;
mod listing;
mod notifications;
mod output;
mod own_files;
mod pass;
pub(super) mod path;
mod pattern;
mod pending;
mod position;
mod positions;
#[cfg_attr(
    not(all(feature = "s3", feature = "sftp")),
    allow(dead_code, reason = "the stores use the rest")
)]
mod remote;
mod rotation;
pub(super) mod settings;
mod siblings;
mod sink;
mod source;
mod text;
mod tracker;
mod writer;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::panic::resume_unwind;
use std::path::Path;
use std::thread;

pub use each::FileEachSink;
pub use own_files::OwnFiles;
pub use sink::FileSink;
pub use source::FileSource;
use xxhash_rust::xxh3::Xxh3Default;

use crate::engine::roles::Fault;

/// The most files that a sink's worker has open.
const SYNCS_AT_ONCE: usize = 8;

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
    fs::create_dir_all(folder).map_err(|error| obstacle(folder).unwrap_or(error))?;
    missing.into_iter().try_for_each(|created| sync_folder(folder_of(created)))
}

/// The error for what stands where a folder should, of which the system says only that it exists.
fn obstacle(folder: &Path) -> Option<io::Error> {
    let nearest = folder.ancestors().find(|it| it.symlink_metadata().is_ok())?;
    let name = nearest.display();
    if !nearest.try_exists().ok()? {
        let target = nearest.read_link().ok()?;
        let target = target.display();
        let error =
            format!("{name} is a link to {target}, which does not exist: create or mount that");
        return Some(io::Error::new(ErrorKind::NotFound, error));
    }
    let error = format!("{name} is a file, and not a folder: move it away");
    (!nearest.is_dir()).then(|| io::Error::other(error))
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// The hash of the file's content, if there is such a file.
fn hash_of(path: &Path) -> io::Result<Option<u64>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let (mut hasher, mut buffer) = (Xxh3Default::new(), vec![0; 64 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(Some(hasher.digest())),
            len => hasher.update(&buffer[..len]),
        }
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write to {}: {error}", path.display())
}

/// It is final if the name is to blame.
fn write_fault(path: &Path, error: &io::Error) -> Fault {
    match error.kind() {
        ErrorKind::InvalidFilename | ErrorKind::IsADirectory => {
            Fault::failed(cannot_write(path, error))
        }
        _ => Fault::unavailable(cannot_write(path, error)),
    }
}

/// Does `work` for each item, on a few threads. Syncs that wait together share the disk's flushes.
fn side_by_side<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let work = |share: &[T]| Vec::from_iter(share.iter().map(&work));
    if items.len() < 2 {
        return work(items);
    }
    thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(SYNCS_AT_ONCE));
        let spawn =
            |share| (share, thread::Builder::new().spawn_scoped(scope, move || work(share)));
        let join = |(share, thread): (_, io::Result<thread::ScopedJoinHandle<Vec<R>>>)| match thread
        {
            Ok(thread) => thread.join().unwrap_or_else(|bug| resume_unwind(bug)),
            Err(_) => work(share),
        };
        Vec::from_iter(shares.map(spawn)).into_iter().flat_map(join).collect()
    })
}
