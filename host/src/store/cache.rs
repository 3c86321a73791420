//! The batches that are in memory: all that are not committed yet, and the recently used.

use std::sync::Arc;

use hashbrown::HashMap;
use hashlink::LruCache;

use crate::engine::rows::{RowKey, Table};
use crate::message::Batch;

/// Backlogs are read in order, so they gain little from more.
const BACKLOG_BUDGET: usize = 32 << 20;
/// The parts of open builds are read in any order.
const JOURNAL_BUDGET: usize = 64 << 20;

struct Recent {
    batches: LruCache<RowKey, Arc<Batch>>,
    bytes: usize,
    budget: usize,
}

impl Recent {
    fn new(budget: usize) -> Self {
        Self { batches: LruCache::new_unbounded(), bytes: 0, budget }
    }
}

/// What becomes of a batch in memory once it is committed.
#[derive(Clone, Copy)]
pub(super) enum Afterwards {
    Keep,
    Forget,
}

pub(super) struct Cache {
    pinned: HashMap<RowKey, (Arc<Batch>, Afterwards)>,
    backlogs: Recent,
    journals: Recent,
}

impl Default for Cache {
    fn default() -> Self {
        let (backlogs, journals) = (Recent::new(BACKLOG_BUDGET), Recent::new(JOURNAL_BUDGET));
        Self { pinned: HashMap::new(), backlogs, journals }
    }
}

impl Cache {
    pub fn divide(&mut self, by: usize) {
        self.backlogs.budget /= by;
        self.journals.budget /= by;
    }

    pub fn clear(&mut self) {
        self.pinned.clear();
        self.backlogs = Recent::new(self.backlogs.budget);
        self.journals = Recent::new(self.journals.budget);
    }

    fn recent(&mut self, key: RowKey) -> &mut Recent {
        if key.table == Table::JournalBatch { &mut self.journals } else { &mut self.backlogs }
    }

    pub fn get(&mut self, key: RowKey) -> Option<Arc<Batch>> {
        let pinned = self.pinned.get(&key).map(|(batch, _)| batch.clone());
        pinned.or_else(|| self.recent(key).batches.get(&key).cloned())
    }

    /// Holds a batch until it is committed.
    pub fn pin(&mut self, key: RowKey, batch: Arc<Batch>, afterwards: Afterwards) {
        self.remove(key);
        self.pinned.insert(key, (batch, afterwards));
    }

    /// Lets go of a batch that was committed, unless a newer one has taken its place.
    pub fn unpin(&mut self, key: RowKey, batch: &Arc<Batch>) {
        match self.pinned.get(&key).filter(|(pinned, _)| Arc::ptr_eq(pinned, batch)) {
            Some((_, Afterwards::Keep)) => self.keep(key, batch.clone()),
            Some((_, Afterwards::Forget)) => self.remove(key),
            None => {}
        }
    }

    /// Holds a batch that is on disk for as long as there is room.
    pub fn keep(&mut self, key: RowKey, batch: Arc<Batch>) {
        self.remove(key);
        let recent = self.recent(key);
        recent.bytes += batch.bytes();
        recent.batches.insert(key, batch);
        while recent.bytes > recent.budget && recent.batches.len() > 1 {
            let (_, oldest) = recent.batches.remove_lru().expect("there is more than one");
            recent.bytes -= oldest.bytes();
        }
    }

    pub fn remove(&mut self, key: RowKey) {
        self.pinned.remove(&key);
        let recent = self.recent(key);
        recent.bytes -= recent.batches.remove(&key).map_or(0, |batch| batch.bytes());
    }
}
