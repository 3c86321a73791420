//! What a store is kept on: its files and the lock on its folder, or a test's stand-in for them.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redb::StorageBackend;
use redb::backends::FileBackend;

use super::log::{LOG_NAME, LogFile, LogLimits, NamedLogFile};
use super::{FILE_NAME, OpenError};

/// It says who holds the folder.
const LOCK_NAME: &str = "store.lock";
/// A new store has this name until it is whole, so an empty `store.redb` is always damage.
const UNFINISHED_NAME: &str = "store.redb.new";

/// The bytes of the file system that a store is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub total: u64,
    pub available: u64,
    /// What the store takes. Its file is sparse, so its length says more.
    pub taken: u64,
}

pub(super) type Gauge = Box<dyn Fn() -> Option<Space> + Send + Sync>;

/// A locked file. A child process that is being started shares it, so closing would not free it.
struct Locked(File);

impl Drop for Locked {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

pub(super) struct StoreFile {
    pub path: PathBuf,
    pub backend: Box<dyn StorageBackend>,
    /// Without one, every commit goes to redb.
    pub log: Option<(Arc<dyn LogFile>, LogLimits)>,
    pub gauge: Gauge,
    /// The store's file, and then the folder's lock.
    locks: Vec<Locked>,
    /// Nothing was there before. See [`Self::publish`].
    pub is_new: bool,
}

impl std::fmt::Debug for StoreFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

/// Who holds `folder`, as in "process 7, since 2031-02-03T04:05:06Z".
pub fn holder(folder: &Path) -> Option<String> {
    let mut note = String::new();
    File::open(folder.join(LOCK_NAME)).ok()?.take(100).read_to_string(&mut note).ok()?;
    Some(note.strip_suffix('\n')?.to_owned())
}

fn space_of(file: &File) -> Option<Space> {
    let system = rustix::fs::fstatvfs(file).ok().filter(|system| system.f_blocks > 0)?;
    Some(Space {
        total: system.f_blocks.saturating_mul(system.f_frsize),
        available: system.f_bavail.saturating_mul(system.f_frsize),
        taken: file.metadata().ok()?.blocks() * 512,
    })
}

fn failed(folder: &Path, error: io::Error) -> OpenError {
    OpenError::Failed { path: folder.join(FILE_NAME), error: error.to_string() }
}

/// The error for a lock in `folder` that could not be taken.
fn not_locked(folder: &Path, error: TryLockError, holder: Option<String>) -> OpenError {
    match error {
        TryLockError::WouldBlock => OpenError::InUse { folder: folder.to_owned(), holder },
        TryLockError::Error(error) => failed(folder, error),
    }
}

impl StoreFile {
    pub fn of(backend: impl StorageBackend, gauge: Gauge) -> Self {
        let is_new = matches!(backend.len(), Ok(0));
        let (path, backend) = (FILE_NAME.into(), Box::new(backend));
        Self { path, backend, log: None, gauge, locks: vec![], is_new }
    }

    fn of_file(folder: &Path, locks: Vec<Locked>, is_new: bool) -> io::Result<Self> {
        let (file, gauged) = (locks[0].0.try_clone()?, locks[0].0.try_clone()?);
        let (backend, gauge) = (FileBackend::new(file), Box::new(move || space_of(&gauged)));
        let log: Arc<dyn LogFile> = Arc::new(NamedLogFile::in_folder(folder)?);
        let (path, log) = (folder.join(FILE_NAME), Some((log, LogLimits::default())));
        Ok(Self { path, backend: Box::new(backend), log, gauge, locks, is_new })
    }

    pub fn log_path(&self) -> PathBuf {
        self.path.with_file_name(LOG_NAME)
    }

    /// All of the log's file, if there is one.
    pub fn read_log(&self) -> Result<Option<Vec<u8>>, OpenError> {
        let contents = self.log.as_ref().map_or(Ok(None), |(file, _)| file.contents());
        contents.map_err(|it| OpenError::Failed { path: self.log_path(), error: it.to_string() })
    }

    /// Removes a log that redb does not need. One that stays does no harm, so this cannot fail.
    pub fn remove_log(&self) {
        if let Some(Err(error)) = self.log.as_ref().map(|(file, _)| file.remove()) {
            tracing::warn!("cannot remove {}: {error}", self.log_path().display());
        }
    }

    /// Takes `folder` for this process alone, making it if it does not exist.
    pub fn hold(folder: &Path) -> Result<Self, OpenError> {
        let failed = |error| failed(folder, error);
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed)?;
        let mut options = File::options();
        options.read(true).write(true).create(true);
        let lock = options.open(folder.join(LOCK_NAME)).map_err(failed)?;
        lock.try_lock().map_err(|error| not_locked(folder, error, holder(folder)))?;
        let mut lock = Locked(lock);
        let since = jiff::Timestamp::now();
        let note = format!("process {}, since {since:.0}\n", std::process::id());
        // A full disk must not keep out the command that would drain it.
        _ = lock.0.set_len(0).and_then(|()| lock.0.write_all(note.as_bytes()));

        let is_new = !folder.join(FILE_NAME).try_exists().map_err(failed)?;
        let name = if is_new { UNFINISHED_NAME } else { FILE_NAME };
        let file = options.truncate(is_new).open(folder.join(name)).map_err(failed)?;
        file.try_lock().map_err(|error| not_locked(folder, error, None))?;
        Self::of_file(folder, vec![Locked(file), lock], is_new).map_err(failed)
    }

    /// Opens the store of `folder` only to read it, which keeps writers out.
    pub fn read_only(folder: &Path) -> Result<Self, OpenError> {
        let file = File::open(folder.join(FILE_NAME)).map_err(|error| failed(folder, error))?;
        file.try_lock_shared().map_err(|error| not_locked(folder, error, holder(folder)))?;
        Self::of_file(folder, vec![Locked(file)], false).map_err(|error| failed(folder, error))
    }

    /// Gives a new file its name. A commit is durable only once the names that lead to it are.
    pub fn publish(&self) -> Result<(), OpenError> {
        let is_unnamed = self.is_new && !self.locks.is_empty();
        let Some(folder) = self.path.parent().filter(|_| is_unnamed) else { return Ok(()) };
        let publish = || {
            fs::rename(folder.join(UNFINISHED_NAME), &self.path)?;
            let folder = folder.canonicalize()?;
            folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
        };
        publish().map_err(|error| failed(folder, error))
    }

    /// After a failed sync, Linux goes on serving the pages that it could not write as if it had.
    pub fn forget_cached_pages(&self) {
        #[cfg(target_os = "linux")]
        if let Some(Locked(file)) = self.locks.first() {
            _ = file.sync_data();
            _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
        }
    }
}

impl Drop for StoreFile {
    fn drop(&mut self) {
        if self.is_new && !self.locks.is_empty() {
            _ = fs::remove_file(self.path.with_file_name(UNFINISHED_NAME));
        }
    }
}
