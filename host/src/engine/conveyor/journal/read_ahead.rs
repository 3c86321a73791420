//! Copies of the events that are about to be read.
//!
//! An event that is not in memory costs a read of its whole chunk. So where builds are read in
//! another order than they were written, the conveyor names those that come next. Whenever a chunk
//! is then read, its events of all those builds are copied out, and one read serves them all.
//!
//! It is only a cache. Its memory is taken from the store's cache of chunks.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::{EventAddress, Journal};
use crate::engine::conveyor::build::Build;
use crate::engine::rows::{Reservation, Rows};
use crate::message::{Batch, Message};

/// The disk may give this many events for each that is used, before reading ahead pays.
const BEARABLE_WASTE: usize = 2;
/// Reading ahead begins once it has given this many more.
const TRIGGER_EVENTS: usize = 16 << 10;
/// It then goes on for this many positions, unless it is triggered again.
const CREDIT: u64 = 1 << 20;
/// Memory is reserved, and given back, in steps of about this size.
const STEP_BYTES: usize = 256 << 10;
/// What an event takes beyond its copy, with its share of its build's entries.
const EVENT_OVERHEAD: usize = 40;
const NOT_COPIED: u32 = u32::MAX;

/// The builds of a run of positions.
#[derive(Debug, Default)]
struct Step {
    /// The position after its last build's.
    end: u64,
    serials: Vec<u64>,
    /// For each event of each build, its index in `copies`.
    indexes: Vec<u32>,
    copies: Batch,
    /// What it is expected to take with all its copies.
    planned: usize,
}

/// One event of a step.
#[derive(Clone, Copy, Debug)]
struct Place {
    step: u32,
    event: u32,
}

/// A *position* counts through the conveyor's work: the waiting parts, or a list of builds.
#[derive(Debug, Default)]
pub(in crate::engine::conveyor) struct ReadAhead {
    steps: VecDeque<Step>,
    /// The number of the first step. It wraps.
    first: u32,
    /// By serial number, each build's first event, and how many it had.
    builds: HashMap<u64, (Place, u32)>,
    /// By chunk, the events to copy from it, each with its index there.
    wanted: HashMap<u64, Vec<(u16, Place)>>,
    /// How many steps are left until `wanted` is cleared of the chunks that were never read.
    until_sweep: usize,
    /// The positions between these two have been looked at, and their work is still to come.
    reached: u64,
    looked: u64,
    planned: usize,
    copied: usize,
    memory: Reservation,
    waste: usize,
    credit: u64,
}

impl ReadAhead {
    /// Whether it should be told of more builds.
    pub fn is_on(&self) -> bool {
        self.credit > 0
    }

    /// The first position that has not been looked at.
    pub fn looked(&self) -> u64 {
        self.looked
    }

    pub fn handle_looked(&mut self, position: u64) {
        self.looked = position + 1;
        self.credit = self.credit.saturating_sub(1);
    }

    /// Frees what the work before `position` needed. An earlier position than the last begins other work.
    pub fn reach(&mut self, position: u64, rows: &dyn Rows) {
        if !(self.reached..self.looked).contains(&position) {
            let Self { waste, credit, .. } = *self;
            *self = Self { waste, credit, looked: position, ..Self::default() };
        }
        self.reached = position;
        while let Some(step) = self.steps.pop_front_if(|step| step.end <= position) {
            step.serials.iter().for_each(|serial| _ = self.builds.remove(serial));
            self.first = self.first.wrapping_add(1);
            self.planned -= step.planned;
            self.copied -= step.copies.bytes();
            self.until_sweep = self.until_sweep.saturating_sub(1);
            if self.until_sweep == 0 {
                self.sweep();
            }
        }
        if self.memory.bytes() > self.planned + 2 * STEP_BYTES {
            rows.reserve_cache(&mut self.memory, self.planned + STEP_BYTES);
        }
    }

    fn sweep(&mut self) {
        let (first, count) = (self.first, self.steps.len());
        self.wanted.retain(|_, events| {
            events.retain(|(_, place)| (place.step.wrapping_sub(first) as usize) < count);
            !events.is_empty()
        });
        self.until_sweep = count;
    }

    /// Sets memory aside until `position` is passed. Returns whether there was that much.
    pub fn set_aside(&mut self, position: u64, bytes: usize, rows: &dyn Rows) -> bool {
        let needed = self.planned + bytes;
        if needed > self.memory.bytes() {
            rows.reserve_cache(&mut self.memory, needed + STEP_BYTES);
        }
        if needed > self.memory.bytes() {
            return false;
        }
        if self.steps.back().is_none_or(|step| step.planned >= STEP_BYTES) {
            self.steps.push_back(Step::default());
        }
        let last = self.steps.len() - 1;
        self.steps[last].end = position + 1;
        self.steps[last].planned += bytes;
        self.planned = needed;
        true
    }

    /// Whether no memory is set aside, so that waiting will not make more room.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Where the copy of a build's event is, for [`Self::copy`]. Every read of an event asks this.
    #[inline]
    pub(super) fn find(&mut self, build: &Build, ordinal: usize) -> Option<(usize, usize)> {
        self.waste = self.waste.saturating_sub(BEARABLE_WASTE);
        let &(place, count) = self.builds.get(&build.serial)?;
        let step = place.step.wrapping_sub(self.first) as usize;
        let indexes = &self.steps[step].indexes[place.event as usize..][..count as usize];
        indexes.get(ordinal).filter(|it| **it != NOT_COPIED).map(|it| (step, *it as usize))
    }

    #[inline]
    pub(super) fn copy(&self, (step, index): (usize, usize)) -> Message<'_> {
        self.steps[step].copies.get(index)
    }

    /// A chunk of this many events was read from the disk, for the sake of one.
    pub(super) fn handle_miss(&mut self, events: usize) {
        self.waste += events;
        if self.waste > TRIGGER_EVENTS {
            (self.waste, self.credit) = (0, CREDIT);
        }
    }

    /// Copies what is wanted of a chunk that is at hand.
    pub(super) fn handle_chunk(&mut self, number: u64, batch: &Batch) {
        for (index, place) in self.wanted.remove(&number).unwrap_or_default() {
            if let Some(step) = self.steps.get_mut(place.step.wrapping_sub(self.first) as usize)
                && usize::from(index) < batch.len()
                // The plan only estimates, and events may have far larger properties.
                && self.copied < self.memory.bytes()
            {
                let before = step.copies.bytes();
                step.indexes[place.event as usize] = step.copies.len() as u32;
                step.copies.push(batch.get(index.into()));
                self.copied += step.copies.bytes() - before;
            }
        }
    }
}

impl Journal {
    pub fn read_ahead(&mut self) -> &mut ReadAhead {
        self.read_ahead.get_mut()
    }

    /// Notes that the work at `position` will read a build. Returns false if there is no room yet.
    pub fn expect_read(&mut self, build: &Build, position: u64, rows: &dyn Rows) -> bool {
        let ahead = self.read_ahead.get_mut();
        if ahead.builds.contains_key(&build.serial) {
            return true;
        }
        let size = |address: &EventAddress| {
            let chunk = &self.chunks[(address.chunk() - self.first) as usize];
            (chunk.batch_bytes / u64::from(chunk.events.max(1))) as usize + EVENT_OVERHEAD
        };
        if !ahead.set_aside(position, build.history.iter().map(size).sum(), rows) {
            // One that can never fit is passed over.
            return ahead.is_empty();
        }
        let last = ahead.steps.len() - 1;
        let (step, number) = (&mut ahead.steps[last], ahead.first.wrapping_add(last as u32));
        let next = |step: &Step| Place { step: number, event: step.indexes.len() as u32 };
        ahead.builds.insert(build.serial, (next(step), build.history.len() as u32));
        step.serials.push(build.serial);
        for address in &build.history {
            let wanted = ahead.wanted.entry(address.chunk()).or_default();
            wanted.push((address.index() as u16, next(step)));
            step.indexes.push(NOT_COPIED);
        }
        true
    }
}
