//! A store that is only a cache of rows that are kept elsewhere.

use std::path::Path;
use std::sync::Arc;

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

use super::write_set::Change;
use super::{Changes, OpenError, Store};
use crate::engine::rows::{RowKey, Stored};

/// A host has many such stores, so each caches this fraction of what its own store does.
const CACHE_SHARE: usize = 8;

#[derive(Debug)]
struct Unsynced(FileBackend);

impl StorageBackend for Unsynced {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.write(offset, data)
    }
}

impl Store {
    /// An empty store in a file of `folder` that has no name, and so goes when it is closed.
    pub fn scratch(folder: &Path) -> Result<Arc<Self>, OpenError> {
        let file = tempfile::tempfile_in(folder).map_err(|error| OpenError::Failed {
            path: folder.to_owned(),
            error: error.to_string(),
        })?;
        let store = Self::on_backend(Unsynced(FileBackend::new(file)))?;
        store.cache.lock().divide(CACHE_SHARE);
        Ok(store)
    }

    /// A committed row.
    pub fn row(&self, key: RowKey) -> Stored<Option<Vec<u8>>> {
        self.get(key, |bytes| Ok(bytes.to_vec()))
    }
}

impl Changes {
    /// Shows `visit` each row as it is stored, or `None` for one that is deleted.
    pub fn visit(&self, mut visit: impl FnMut(RowKey, Option<&[u8]>)) {
        let mut encoded = Vec::new();
        for (&key, change) in &self.rows {
            match change {
                Change::Put(bytes) => visit(key, Some(bytes)),
                Change::PutBatch(batch) => {
                    encoded.clear();
                    batch.encode(&mut encoded);
                    visit(key, Some(&encoded));
                }
                Change::PutState(row) => visit(key, Some(&row[..]).filter(|row| !row.is_empty())),
                Change::Delete => visit(key, None),
            }
        }
    }
}
