//! Reads a build's events back.

use std::cell::RefMut;
use std::sync::Arc;

use super::read_ahead::ReadAhead;
use super::{Journal, JournalEventKind};
use crate::engine::conveyor::build::Build;
use crate::engine::rows::{Rows, Stored, Table};
use crate::message::{Batch, Malformed, Message};

impl Journal {
    pub fn reader(&self) -> Reader<'_> {
        Reader { journal: self, ahead: self.read_ahead.try_borrow_mut().ok(), recent: Vec::new() }
    }
}

/// Reads events, and remembers the last few chunks.
pub(in crate::engine::conveyor) struct Reader<'a> {
    journal: &'a Journal,
    /// `None` while another reader has it.
    ahead: Option<RefMut<'a, ReadAhead>>,
    recent: Vec<(u64, Arc<Batch>)>,
}

impl Reader<'_> {
    const RECENT: usize = 16;

    /// The event at this place in a build's history, as it is stored.
    #[inline]
    pub fn event(&mut self, build: &Build, ordinal: usize, rows: &dyn Rows) -> Stored<Message<'_>> {
        let copied = self.ahead.as_mut().and_then(|ahead| ahead.find(build, ordinal));
        let address = build.history[ordinal];
        let batch = match copied {
            Some(at) => return Ok(self.ahead.as_ref().ok_or(Malformed)?.copy(at)),
            None => self.chunk(address.chunk(), rows)?,
        };
        let index = address.index();
        if index < batch.len() { Ok(batch.get(index)) } else { Err(Malformed.into()) }
    }

    #[inline]
    fn chunk(&mut self, number: u64, rows: &dyn Rows) -> Stored<&Batch> {
        if number == self.journal.open_number() {
            return Ok(&self.journal.batch);
        }
        let at = match self.recent.iter().rposition(|(recent, _)| *recent == number) {
            Some(at) => at,
            None => {
                if self.recent.len() == Self::RECENT {
                    self.recent.remove(0);
                }
                let batch = self.fetch(number, rows)?;
                self.recent.push((number, batch));
                self.recent.len() - 1
            }
        };
        Ok(&self.recent[at].1)
    }

    fn fetch(&mut self, number: u64, rows: &dyn Rows) -> Stored<Arc<Batch>> {
        let row = Table::JournalBatch.row(self.journal.node, number);
        let cached = rows.cached_batch(row);
        let is_miss = cached.is_none();
        let batch = cached.map_or_else(|| rows.batch(row), Ok)?;
        if let Some(ahead) = &mut self.ahead {
            if is_miss {
                ahead.handle_miss(batch.len());
            }
            ahead.handle_chunk(number, &batch);
        }
        Ok(batch)
    }

    /// Visits a build's events in order.
    pub fn visit(
        &mut self,
        build: &Build,
        rows: &dyn Rows,
        mut visit: impl FnMut(JournalEventKind, Message<'_>),
    ) -> Stored<()> {
        for ordinal in 0..build.history.len() {
            let event = self.event(build, ordinal, rows)?;
            visit(JournalEventKind::of(&event), Message { key: &build.key, envelope: "", ..event });
        }
        Ok(())
    }
}
