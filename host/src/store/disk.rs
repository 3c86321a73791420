//! A durable store through all its openings, and the work that needs it to itself.

use std::ops::ControlFlow;
use std::sync::Arc;

use parking_lot::RwLock;

use super::database::{Database, closed};
use super::file::StoreFile;
use super::log::Recovered;
use super::salvage::Link;
use super::write_set::Changes;
use super::{Compacted, OpenError, Snapshot};
use crate::engine::rows::{RowKey, StoreError, Stored, Visit};

/// The version of everything that docs/architecture.md lists under "Stored format".
pub const FORMAT: u32 = 2;

/// Compacting reads the whole store, so it is done unasked only to free one part in this many.
const WORTHWHILE_SHARE: u64 = 16;
/// Earlier openings may have freed any amount.
const UNKNOWN_FREED: u64 = u64::MAX / 2;

pub(super) struct Disk {
    pub store_file: Arc<StoreFile>,
    /// `None` after a reopening has failed. Whatever must have the file to itself takes it to write.
    open: RwLock<Option<Database>>,
}

impl Disk {
    pub fn start(store_file: StoreFile) -> Result<Self, OpenError> {
        let store_file = Arc::new(store_file);
        let freed = if store_file.is_new { 0 } else { UNKNOWN_FREED };
        Ok(Self { open: RwLock::new(Some(Database::open(&store_file, freed)?)), store_file })
    }

    fn with_open<T>(&self, act: impl FnOnce(&Database) -> Stored<T>) -> Stored<T> {
        act(self.open.read().as_ref().ok_or_else(closed)?)
    }

    pub fn has_failed(&self) -> bool {
        self.open.read().as_ref().is_none_or(|open| open.file.has_failed())
    }

    pub fn reopen(&self) -> Result<(), OpenError> {
        let mut open = self.open.write();
        *open = None;
        self.store_file.forget_cached_pages();
        *open = Some(Database::open(&self.store_file, UNKNOWN_FREED)?);
        Ok(())
    }

    pub fn snapshot(&self) -> Stored<Snapshot> {
        let ((read, rows), file) = self.with_open(|open| Ok((open.pin()?, open.file.clone())))?;
        match Snapshot::if_sound(&read, &file) {
            Some(snapshot) => Ok(snapshot.with_log(Recovered { rows, ..Recovered::default() })),
            None => self.page_scan(),
        }
    }

    pub fn page_scan(&self) -> Stored<Snapshot> {
        // With no commit under way, the header and the log are of the very commit that is pinned.
        let guard = self.open.write();
        let open = guard.as_ref().ok_or_else(closed)?;
        let ((pin, _), last_logged) = (open.pin()?, open.last_logged());
        let (file, tables) = (open.file.clone(), Link::of_header(&open.file));
        let log = self.store_file.read_log().map_err(|error| StoreError(error.to_string()))?;
        drop(guard);
        let snapshot = Snapshot::salvage(tables, file, Box::new(pin))?;
        let log = snapshot.recover(log.as_deref()).expecting(last_logged);
        Ok(snapshot.with_log(log))
    }

    /// `None` while a snapshot is open.
    pub fn compact(&self) -> Stored<Option<Compacted>> {
        let taken = || (self.store_file.gauge)().map_or(0, |space| space.taken);
        let mut guard = self.open.write();
        let (open, bytes_before) = (guard.as_mut().ok_or_else(closed)?, taken());
        Ok(open.compact()?.then(|| Compacted { bytes_before, bytes_after: taken() }))
    }

    pub fn is_worth_compacting(&self) -> Stored<bool> {
        let freed = self.with_open(Database::freed)?;
        Ok((self.store_file.gauge)().is_some_and(|it| freed > it.taken / WORTHWHILE_SHARE))
    }

    pub fn commit(&self, changes: &Changes) -> Stored<()> {
        self.with_open(|open| open.commit(changes))
    }

    pub fn commit_unlogged(&self, changes: &Changes) -> Stored<()> {
        self.with_open(|open| open.commit_unlogged(changes))
    }

    pub fn row<T>(&self, key: RowKey, read: impl FnOnce(&[u8]) -> Stored<T>) -> Stored<Option<T>> {
        self.with_open(|open| open.row(key, read))
    }

    pub fn rows(&self, first: RowKey, last: RowKey, visit: Visit<'_>) -> Stored<()> {
        self.rows_while(first, last, |number, row| visit(number, row).map(ControlFlow::Continue))
    }

    /// Each row is as the last commit left it, or as the one under way does.
    pub fn rows_while(
        &self,
        first: RowKey,
        last: RowKey,
        mut visit: impl FnMut(u64, &[u8]) -> Stored<ControlFlow<()>>,
    ) -> Stored<()> {
        self.with_open(|open| open.rows_while(first, last, |key, row| visit(key.number, row)))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // The next process must not take a checkpoint whose sync failed for one that is on disk.
        if self.has_failed() {
            *self.open.get_mut() = None;
            self.store_file.forget_cached_pages();
        }
    }
}
