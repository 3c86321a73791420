//! Rows on disk. redb appears nowhere else.
//!
//! Engines write to a [`Draft`]. The runtime takes its [`Changes`] and commits them in one
//! transaction, on one thread. docs/architecture.md has the layout and the commit protocol.

mod cache;
mod disk;
mod draft;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use self::cache::Cache;
use self::disk::Disk;
pub use self::draft::{Changes, Draft};
use crate::engine::rows::{RowKey, StoreError, Stored};
use crate::message::Batch;

/// The store's file, inside the data folder.
pub const FILE_NAME: &str = "store.redb";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{} is in use by another host; stop that one, or use another data folder", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} has format {found}, and this release reads only format {}; use the release that wrote it, or a later one",
        path.display(), disk::FORMAT
    )]
    Format { path: PathBuf, found: u32 },
    #[error("cannot open {}: {error}", path.display())]
    Failed { path: PathBuf, error: String },
}

pub struct Store {
    /// Without one, every batch stays in the cache and nothing else is kept.
    disk: Option<Disk>,
    cache: Mutex<Cache>,
}

impl Store {
    /// Opens the store in `folder`, making both if they do not exist.
    pub fn open(folder: &Path) -> Result<Arc<Self>, OpenError> {
        Ok(Self::with(Some(Disk::open(folder)?)))
    }

    /// Opens a store on any storage, which is how tests inject faults.
    pub fn on_backend(backend: impl redb::StorageBackend) -> Result<Arc<Self>, OpenError> {
        Ok(Self::with(Some(Disk::on_backend(backend)?)))
    }

    /// A store that keeps nothing past the process.
    pub fn in_memory() -> Arc<Self> {
        Self::with(None)
    }

    fn with(disk: Option<Disk>) -> Arc<Self> {
        Arc::new(Self { disk, cache: Mutex::default() })
    }

    pub fn is_durable(&self) -> bool {
        self.disk.is_some()
    }

    /// Forgets every batch that was put and not committed. No draft may be in use.
    pub fn roll_back(&self) {
        *self.cache.lock() = Cache::default();
    }

    /// Makes `changes` durable, all or none. After an error it is not known which.
    pub fn commit(&self, changes: &Changes) -> Stored<()> {
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.commit(changes)?;
        let mut cache = self.cache.lock();
        changes.batches().for_each(|(key, batch)| cache.unpin(key, batch));
        Ok(())
    }

    fn batch(&self, key: RowKey) -> Stored<Arc<Batch>> {
        if let Some(batch) = self.cache.lock().get(key) {
            return Ok(batch);
        }
        let bytes = self.disk.as_ref().map(|disk| disk.get(key)).transpose()?.flatten();
        let bytes =
            bytes.ok_or_else(|| StoreError(format!("the store has lost the row {key:?}")))?;
        let batch = Arc::new(Batch::decode(&bytes)?);
        self.cache.lock().keep(key, batch.clone());
        Ok(batch)
    }
}
