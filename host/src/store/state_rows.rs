//! Reads the rows of stages' state as they were last changed, whether or not that is committed.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use super::Store;
use super::write_set::{Change, Changes};
use crate::engine::rows::{NodeId, RowKey, RowPage, StateRows, Stored, Table};

const PAGE_ROWS: usize = 1024;
const PAGE_BYTES: usize = 4 << 20;

/// The first rows of a range.
#[derive(Default)]
struct Front {
    rows: Vec<(u64, Arc<[u8]>)>,
    bytes: usize,
    /// The first row that it had no room for.
    next: Option<u64>,
}

impl Front {
    fn add(&mut self, number: u64, row: Arc<[u8]>) -> ControlFlow<()> {
        if self.rows.len() == PAGE_ROWS || self.bytes >= PAGE_BYTES {
            self.next = Some(number);
            return ControlFlow::Break(());
        }
        self.bytes += row.len();
        self.rows.push((number, row));
        ControlFlow::Continue(())
    }
}

impl Store {
    /// Holds a row until it is committed.
    pub(super) fn pin_state(&self, key: RowKey, row: Arc<[u8]>) {
        let mut pinned = self.pinned_state.lock();
        _ = if row.is_empty() && !self.is_durable() {
            pinned.remove(&key)
        } else {
            pinned.insert(key, row)
        };
    }

    /// Lets go of the rows that were committed, unless newer ones have taken their places.
    pub(super) fn unpin_state(&self, committed: &Changes) {
        for (key, change) in &committed.rows {
            let Change::PutState(row) = change else { continue };
            let mut pinned = self.pinned_state.lock();
            if pinned.get(key).is_some_and(|latest| Arc::ptr_eq(latest, row)) {
                pinned.remove(key);
            }
        }
    }
}

/// Memory is read before the disk, as a row leaves the first only once the second has it.
impl StateRows for Store {
    fn row(&self, key: RowKey) -> Stored<Option<Arc<[u8]>>> {
        let pinned = self.pinned_state.lock().get(&key).cloned();
        match pinned {
            Some(row) => Ok(Some(row).filter(|row| !row.is_empty())),
            None => self.get(key, |bytes| Ok(Arc::from(bytes))),
        }
    }

    fn page(&self, node: NodeId, numbers: RangeInclusive<u64>) -> Stored<RowPage> {
        let [first, last] = [numbers.start(), numbers.end()].map(|&it| Table::State.row(node, it));
        let (mut pinned, mut stored) = (Front::default(), Front::default());
        _ = self
            .pinned_state
            .lock()
            .range(first..=last)
            .try_for_each(|(key, row)| pinned.add(key.number, row.clone()));
        if let Some(disk) = &self.disk {
            disk.rows_while(first, last, |number, row| Ok(stored.add(number, row.into())))?;
        }
        let next = pinned.next.into_iter().chain(stored.next).min();
        let mut rows = BTreeMap::from_iter(stored.rows);
        rows.extend(pinned.rows);
        rows.retain(|&number, row| !row.is_empty() && next.is_none_or(|next| number < next));
        Ok(RowPage { rows, next })
    }
}
