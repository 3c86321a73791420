use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Store;
use super::cache::Afterwards;
use super::row::seal;
use crate::engine::rows::{NodeId, RowKey, Rows, StateRows, Stored, Table, Visit};
use crate::message::Batch;

/// A smaller batch may yet take in others, and is soon encoded anyway.
const SEALED_AHEAD_BYTES: usize = 32 << 10;
/// Rows of state are small and scattered, so each costs a commit far more than its own bytes.
const STATE_ROW_OVERHEAD: usize = 256;

#[derive(Debug)]
pub(super) enum Change {
    Put(Vec<u8>),
    /// It is encoded only if it is still there at the commit.
    PutBatch(Arc<Batch>),
    /// An empty one is deleted.
    PutState(Arc<[u8]>),
    Delete,
}

impl Change {
    fn bytes(&self) -> usize {
        match self {
            Self::Put(bytes) => bytes.len(),
            Self::PutBatch(batch) => batch.bytes(),
            Self::PutState(row) => row.len() + STATE_ROW_OVERHEAD,
            Self::Delete => 0,
        }
    }
}

/// The last change to each row.
#[derive(Debug, Default)]
pub struct Changes {
    pub(super) rows: BTreeMap<RowKey, Change>,
    /// The stored form of those rows that were made ready before the commit.
    pub(super) sealed: BTreeMap<RowKey, Vec<u8>>,
    /// The rows that would be worth that.
    unsealed: BTreeSet<RowKey>,
    bytes: usize,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// About how much a commit would write.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn set(&mut self, key: RowKey, change: Change) {
        self.sealed.remove(&key);
        if matches!(&change, Change::PutBatch(batch) if batch.bytes() >= SEALED_AHEAD_BYTES) {
            self.unsealed.insert(key);
        }
        self.bytes += change.bytes();
        self.bytes -= self.rows.insert(key, change).map_or(0, |replaced| replaced.bytes());
    }

    pub(super) fn batches(&self) -> impl Iterator<Item = (RowKey, &Arc<Batch>)> {
        self.rows.iter().filter_map(|(key, change)| match change {
            Change::PutBatch(batch) => Some((*key, batch)),
            _ => None,
        })
    }
}

/// One thread's changes since they were last taken. Each row has one thread that uses it.
pub struct WriteSet {
    store: Arc<Store>,
    changes: Changes,
}

impl WriteSet {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, changes: Changes::default() }
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    pub fn take(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// Encodes its large batches now, which their commit is then spared.
    pub fn seal_ahead(&mut self) {
        let Changes { rows, sealed, unsealed, .. } = &mut self.changes;
        for key in std::mem::take(unsealed) {
            seal(key, &rows[&key], sealed.entry(key).or_default());
        }
    }

    /// Adds another write set's changes, so that they are committed with these.
    pub fn absorb(&mut self, later: Changes) {
        later.rows.into_iter().for_each(|(key, change)| self.changes.set(key, change));
    }

    fn record(&mut self, key: RowKey, change: Change) {
        if self.store.is_durable() {
            self.changes.set(key, change);
        }
    }
}

impl Rows for WriteSet {
    fn put(&mut self, key: RowKey, bytes: Vec<u8>) {
        self.record(key, Change::Put(bytes));
    }

    fn put_batch(&mut self, key: RowKey, batch: Arc<Batch>) {
        self.store.cache.lock().pin(key, batch.clone(), Afterwards::Keep);
        self.record(key, Change::PutBatch(batch));
    }

    fn put_cold_batch(&mut self, key: RowKey, batch: Arc<Batch>) {
        self.store.cache.lock().pin(key, batch.clone(), Afterwards::Forget);
        self.record(key, Change::PutBatch(batch));
    }

    fn delete(&mut self, key: RowKey) {
        self.store.cache.lock().remove(key);
        self.record(key, Change::Delete);
    }

    fn batch(&self, key: RowKey) -> Stored<Arc<Batch>> {
        self.store.batch(key)
    }

    fn scan(&self, node: NodeId, table: Table, visit: Visit<'_>) -> Stored<()> {
        let Some(disk) = &self.store.disk else { return Ok(()) };
        disk.rows(table.row(node, 0), table.row(node, u64::MAX), visit)
    }

    fn put_state(&mut self, key: RowKey, row: Arc<[u8]>) {
        self.store.pin_state(key, row.clone());
        self.record(key, Change::PutState(row));
    }

    fn state_rows(&self) -> Arc<dyn StateRows> {
        self.store.clone()
    }
}

#[cfg(test)]
mod tests {
    use redb::backends::InMemoryBackend;

    use super::*;
    use crate::message::Message;

    #[test]
    fn a_change_after_sealing_is_the_one_that_is_stored() {
        let store = Store::on_backend(InMemoryBackend::new()).unwrap();
        let (mut write_set, key) =
            (WriteSet::new(store.clone()), |it| Table::InboxBatch.row(1, it));
        let batch = |byte| {
            let value = &[byte; SEALED_AHEAD_BYTES];
            Arc::new(Batch::from_iter([Message { value, ..Message::default() }]))
        };
        (0..3).for_each(|number| write_set.put_batch(key(number), batch(0)));
        write_set.seal_ahead();
        write_set.put_batch(key(1), batch(1));
        write_set.delete(key(2));
        store.commit(&write_set.take()).unwrap();
        store.roll_back();
        let stored = [0, 1, 2].map(|number| write_set.batch(key(number)).ok());
        assert!(stored == [Some(batch(0)), Some(batch(1)), None]);
    }
}
