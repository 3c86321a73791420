//! Foresees which builds the coming work will read, so that the journal can read them ahead.
//! A wrong guess costs only time.

use std::collections::VecDeque;
use std::sync::Arc;

use hashbrown::HashMap;

use super::build::Slot;
use super::parts::name_parts;
use super::readiness::Tally;
use super::sweep::Chosen;
use super::{Conveyor, DEFAULT_LABEL, Turn};
use crate::engine::backlog::Seq;
use crate::engine::rows::Rows;
use crate::message::{Batch, Id, Message};

/// The most parts, or builds of a list, that it looks ahead.
const MAX_DISTANCE: u64 = 256 << 10;
/// A list's positions count up to this, and so lie past those of all parts.
const END_OF_LIST: u64 = u64::MAX / 2;
/// A predicate's verdict cannot be foreseen, so any build of up to this many events is read ahead.
const SHORT_HISTORY: usize = 16;
/// What a foreseen tally takes in its table.
const TALLY_BYTES: usize = 2 * size_of::<(u64, (Seq, Tally))>();
/// The tallies that the parts have caught up with are dropped after each this many parts.
const SWEEP_PARTS: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct LookAhead {
    /// The waiting parts that it has yet to look at, each batch with its first part's number.
    unseen: VecDeque<(Seq, Arc<Batch>)>,
    /// By serial number, a build's tally as it will be after the waiting part of this number.
    tallies: HashMap<u64, (Seq, Tally)>,
    swept: Seq,
}

impl Conveyor {
    /// Shows it more of the parts that wait, of which `next` has the next turn. Returns the number
    /// before which it would like to see them all.
    pub fn look_ahead(
        &mut self,
        next: Seq,
        waiting: Vec<(Seq, Arc<Batch>)>,
        turn: &Turn<'_>,
    ) -> Seq {
        self.journal.read_ahead().reach(next, turn.rows);
        let LookAhead { unseen, tallies, swept } = &mut self.look_ahead;
        if self.journal.read_ahead().is_empty() {
            *tallies = HashMap::new();
        } else if next.abs_diff(*swept) >= SWEEP_PARTS {
            tallies.retain(|_, (seq, _)| *seq >= next);
            *swept = next;
        }
        for (first, batch) in waiting {
            unseen.push_back((first, name_parts(&batch, &self.settings).map_or(batch, Arc::new)));
        }
        while let Some((first, batch)) = self.look_ahead.unseen.front().cloned() {
            for seq in self.journal.read_ahead().looked().max(first)..first + batch.len() as u64 {
                if !self.foresee(batch.get((seq - first) as usize), seq, turn.rows) {
                    return 0;
                }
                self.journal.read_ahead().handle_looked(seq);
            }
            self.look_ahead.unseen.pop_front();
        }
        if self.journal.read_ahead().is_on() { next + MAX_DISTANCE } else { 0 }
    }

    /// Tells the journal if a part will have its build read. Returns false if there is no room yet.
    fn foresee(&mut self, part: Message<'_>, seq: Seq, rows: &dyn Rows) -> bool {
        let Some(slot) = self.builds.find(part.key, Id::of(part.key)) else { return true };
        let build = &self.builds[slot];
        let is_read = if !self.is_collected(slot) {
            self.is_cold(slot)
        } else if self.predicate.is_some() {
            build.history.len() <= SHORT_HISTORY
        } else {
            let tallies = &mut self.look_ahead.tallies;
            let mut tally = tallies.get(&build.serial).map_or(&build.tally, |it| &it.1).clone();
            let label = if part.label.is_empty() { DEFAULT_LABEL } else { part.label };
            self.readiness.count(Message { label, ..part }, &mut tally);
            if !self.readiness.is_met(&tally, None) {
                let ahead = self.journal.read_ahead();
                if !ahead.set_aside(seq, TALLY_BYTES, rows) {
                    return ahead.is_empty();
                }
                tallies.insert(build.serial, (seq, tally));
                return true;
            }
            true
        };
        !is_read || self.journal.expect_read(build, seq, rows)
    }

    /// Looks ahead in what is left of a list, of whose builds those that `are_read` will be.
    pub(super) fn look_ahead_in(
        &mut self,
        chosen: &Chosen,
        are_read: impl Fn(&Self, Slot) -> bool,
        rows: &dyn Rows,
    ) {
        let next = END_OF_LIST - chosen.len() as u64;
        let ahead = self.journal.read_ahead();
        ahead.reach(next, rows);
        if !ahead.is_on() {
            return;
        }
        for position in ahead.looked()..END_OF_LIST.min(next + MAX_DISTANCE) {
            let (serial, slot) = chosen[(position - next) as usize];
            if self.builds.has(serial, slot)
                && are_read(self, slot)
                && !self.journal.expect_read(&self.builds[slot], position, rows)
            {
                return;
            }
            self.journal.read_ahead().handle_looked(position);
        }
    }
}
