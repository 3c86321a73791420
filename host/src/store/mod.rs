//! Rows on disk. redb appears nowhere else.
//!
//! Engines write to a [`WriteSet`]. The runtime takes its [`Changes`] and commits them at once, on
//! one thread: a small commit to the log, and any other to redb. docs/architecture.md has the
//! layout and the commit protocol.

mod backup;
mod cache;
mod coalescer;
mod contents;
mod database;
mod disk;
mod file;
mod log;
mod opening;
mod row;
mod salvage;
mod scratch;
mod snapshot;
mod state_rows;
mod write_set;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::backup::{Backup, Copied};
use self::cache::Cache;
pub use self::contents::Report;
use self::disk::Disk;
use self::file::StoreFile;
pub use self::file::{Space, holder};
pub use self::log::{LOG_NAME, LogFault, LogLimits};
pub use self::snapshot::Snapshot;
pub use self::write_set::{Changes, WriteSet};
use crate::engine::rows::{RowKey, StoreError, Stored};
use crate::message::Batch;

/// The store's file, inside the data folder.
pub const FILE_NAME: &str = "store.redb";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "{} is in use by another host{}; stop it with `host stop`, or use another data folder",
        folder.display(), holder.as_ref().map(|it| format!(" ({it})")).unwrap_or_default()
    )]
    InUse { folder: PathBuf, holder: Option<String> },
    #[error("{} exists already; name a folder that has no store", .0.display())]
    Exists(PathBuf),
    #[error(
        "{} is damaged, and is left as it is: {error}; restore a backup, or save what is readable with `host store export`",
        path.display()
    )]
    Damaged { path: PathBuf, error: String },
    #[error(
        "{} has format {found}, and this release reads formats up to {}; use the release that wrote it, or a later one",
        path.display(), disk::FORMAT
    )]
    Format { path: PathBuf, found: u32 },
    #[error("{} {fault}; {}", path.display(), fault.fix())]
    Log { path: PathBuf, fault: LogFault },
    #[error("cannot open {}: {error}", path.display())]
    Failed { path: PathBuf, error: String },
}

/// What a store took on its disk.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Compacted {
    pub bytes_before: u64,
    pub bytes_after: u64,
}

pub struct Store {
    /// Without one, batches and stages' state stay in memory, and nothing else is kept.
    disk: Option<Disk>,
    cache: Mutex<Cache>,
    /// The rows of stages' state that are not on the disk yet. An empty one is deleted.
    pinned_state: Mutex<BTreeMap<RowKey, Arc<[u8]>>>,
}

impl Store {
    /// Opens the store in `folder`, making both if they do not exist.
    pub fn open(folder: &Path) -> Result<Arc<Self>, OpenError> {
        let disk = Disk::start(StoreFile::hold(folder)?)?;
        disk.store_file.publish().map(|()| Self::with(Some(disk)))
    }

    /// Opens a store that has no log, on any storage.
    pub fn on_backend(backend: impl redb::StorageBackend) -> Result<Arc<Self>, OpenError> {
        Ok(Self::with(Some(Disk::start(StoreFile::of(backend, Box::new(|| None)))?)))
    }

    /// Opens a store and its log on any storage, which is how tests inject faults. `gauge` tells
    /// how full that is.
    pub fn on_backends(
        [backend, log]: [impl redb::StorageBackend; 2],
        limits: LogLimits,
        gauge: impl Fn() -> Option<Space> + Send + Sync + 'static,
    ) -> Result<Arc<Self>, OpenError> {
        let mut store_file = StoreFile::of(backend, Box::new(gauge));
        store_file.log = Some((Arc::new(log), limits));
        Ok(Self::with(Some(Disk::start(store_file)?)))
    }

    /// A store that commits and recovers as one on a disk does, and goes with the process.
    pub fn on_simulated_disk() -> Result<Arc<Self>, OpenError> {
        Self::on_backend(redb::backends::InMemoryBackend::new())
    }

    /// A store that keeps nothing past the process.
    pub fn in_memory() -> Arc<Self> {
        Self::with(None)
    }

    fn with(disk: Option<Disk>) -> Arc<Self> {
        Arc::new(Self { disk, cache: Mutex::default(), pinned_state: Mutex::default() })
    }

    pub fn is_durable(&self) -> bool {
        self.disk.is_some()
    }

    /// Whether an I/O error has left it useless until it is reopened.
    pub fn has_failed(&self) -> bool {
        self.disk.as_ref().is_some_and(Disk::has_failed)
    }

    /// Recovers as after a crash, and keeps hold of the folder meanwhile.
    pub fn reopen(&self) -> Result<(), OpenError> {
        self.disk.as_ref().map_or(Ok(()), Disk::reopen)
    }

    /// Asks the file system, which takes two system calls.
    pub fn space(&self) -> Option<Space> {
        (self.disk.as_ref()?.store_file.gauge)()
    }

    /// The latest commit, which later ones leave as it is. The file grows while this is kept.
    pub fn snapshot(&self) -> Stored<Snapshot> {
        self.disk.as_ref().map(Disk::snapshot).expect("only a durable store has snapshots")
    }

    /// The same, read from the file's pages, which finds damage that redb's cache would hide.
    pub fn page_scan(&self) -> Stored<Snapshot> {
        self.disk.as_ref().map(Disk::page_scan).expect("only a durable store is scanned")
    }

    /// Moves pages down the file, and cuts off its end. `None` while a snapshot is open.
    pub fn compact(&self) -> Stored<Option<Compacted>> {
        self.disk.as_ref().map_or(Ok(None), Disk::compact)
    }

    /// Compacts if much has been freed, and says whether it did. Free pages do not count as room,
    /// since redb may pass them over for parts of its sparse file that were never written.
    pub fn give_back_space(&self) -> Stored<bool> {
        let Some(disk) = &self.disk else { return Ok(false) };
        Ok(disk.is_worth_compacting()? && disk.compact()?.is_some())
    }

    /// Forgets all that was put and not committed. No write set may be in use.
    pub fn roll_back(&self) {
        self.cache.lock().clear();
        self.pinned_state.lock().clear();
    }

    /// Makes `changes` durable, all or none. After an error it is not known which.
    pub fn commit(&self, changes: &Changes) -> Stored<()> {
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.commit(changes)?;
        self.unpin_state(changes);
        let mut cache = self.cache.lock();
        changes.batches().for_each(|(key, batch)| cache.unpin(key, batch));
        Ok(())
    }

    /// What `read` makes of a committed row, if there is one.
    fn get<T>(&self, key: RowKey, read: impl Fn(&[u8]) -> Stored<T>) -> Stored<Option<T>> {
        self.disk.as_ref().map_or(Ok(None), |disk| disk.row(key, read))
    }

    fn batch(&self, key: RowKey) -> Stored<Arc<Batch>> {
        if let Some(batch) = self.cache.lock().get(key) {
            return Ok(batch);
        }
        let batch = self.get(key, |bytes| Ok(Batch::decode(bytes)?))?;
        let lost = || StoreError(format!("the store has lost the row {key:?}"));
        let batch = Arc::new(batch.ok_or_else(lost)?);
        self.cache.lock().keep(key, batch.clone());
        Ok(batch)
    }
}
