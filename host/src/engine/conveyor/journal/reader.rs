//! Reads a build's events back.

use std::sync::Arc;

use super::{EventAddress, Journal, JournalEventKind};
use crate::engine::conveyor::build::Build;
use crate::engine::rows::{NodeId, Rows, Stored, Table};
use crate::message::{Batch, Malformed, Message};

impl Journal {
    pub fn reader(&self) -> Reader {
        Reader {
            node: self.node,
            open: (self.open_number(), self.batch.clone()),
            recent: Vec::new(),
        }
    }

    pub(super) fn reader_of_sealed(&self) -> Reader {
        Reader { node: self.node, open: (u64::MAX, Arc::default()), recent: Vec::new() }
    }
}

/// Reads events, and remembers the last few chunks. Drop it before the journal is written to,
/// which would otherwise copy the open chunk.
pub(in crate::engine::conveyor) struct Reader {
    node: NodeId,
    open: (u64, Arc<Batch>),
    recent: Vec<(u64, Arc<Batch>)>,
}

impl Reader {
    const RECENT: usize = 16;

    /// An event's batch, and its index there.
    #[inline]
    pub fn locate(&mut self, place: EventAddress, rows: &dyn Rows) -> Stored<(&Arc<Batch>, usize)> {
        let number = place.chunk();
        if number == self.open.0 {
            return Ok((&self.open.1, place.index()));
        }
        let at = match self.recent.iter().rposition(|(recent, _)| *recent == number) {
            Some(at) => at,
            None => {
                if self.recent.len() == Self::RECENT {
                    self.recent.remove(0);
                }
                self.recent.push((number, rows.batch(Table::JournalBatch.row(self.node, number))?));
                self.recent.len() - 1
            }
        };
        let batch = &self.recent[at].1;
        if place.index() < batch.len() { Ok((batch, place.index())) } else { Err(Malformed.into()) }
    }

    /// Visits a build's events in order.
    pub fn visit(
        &mut self,
        build: &Build,
        rows: &dyn Rows,
        mut visit: impl FnMut(JournalEventKind, Message<'_>),
    ) -> Stored<()> {
        for &place in &build.history {
            let (batch, index) = self.locate(place, rows)?;
            let event = batch.get(index);
            visit(JournalEventKind::of(&event), Message { key: &build.key, envelope: "", ..event });
        }
        Ok(())
    }
}
