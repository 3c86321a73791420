//! Ends many builds a step at a time, so that their parts are never all in memory.

use std::collections::VecDeque;

use super::build::{Build, Slot};
use super::command::{Action, Commanded};
use super::readiness::End;
use super::{Conveyor, Turn};
use crate::engine::rows::Stored;

/// The most builds, and bytes of their parts, that one step ends.
pub(super) const STEP_BUILDS: usize = 2048;
pub(super) const STEP_BYTES: usize = 4 << 20;

/// Builds by serial number and slot, which outlast a restart of the conveyor.
pub(super) type Chosen = VecDeque<(u64, Slot)>;

/// The rest of a command that ends many builds.
#[derive(Debug)]
pub struct Sweep {
    pub(super) action: Action,
    pub(super) builds: Chosen,
}

impl Conveyor {
    /// Does one step. If more are needed, the report has the rest.
    pub fn handle_sweep(&mut self, mut sweep: Sweep, turn: &mut Turn<'_>) -> Stored<()> {
        let slots = self.next_step(&mut sweep.builds, |_| true);
        self.act(&sweep.action, &slots, &mut Commanded::default(), turn)?;
        self.report.sweep = Some(sweep).filter(|sweep| !sweep.builds.is_empty());
        Ok(())
    }

    /// Ends some of the builds that the end of their input makes ready, oldest first.
    pub(super) fn flush(&mut self, turn: &mut Turn<'_>) -> Stored<()> {
        let (end, mut flushing) = std::mem::take(&mut self.flushing);
        // A build that only a future has opened has nothing to make a product of.
        let is_ready = |build: &Build| {
            let end = if end == End::Input && build.has_files { End::Both } else { end };
            build.parts > 0 && self.readiness.is_met(&build.tally, Some(end))
        };
        let ready = self.next_step(&mut flushing, is_ready);
        self.flushing = (end, flushing);
        self.finish(&ready, None, turn)
    }

    /// Takes a step's worth from the front, passing over those that have ended or are not wanted.
    fn next_step(&self, chosen: &mut Chosen, wanted: impl Fn(&Build) -> bool) -> Vec<Slot> {
        let (mut slots, mut bytes) = (Vec::new(), 0);
        while slots.len() < STEP_BUILDS
            && bytes < STEP_BYTES
            && let Some((serial, slot)) = chosen.pop_front()
        {
            if self.builds.has(serial, slot) && wanted(&self.builds[slot]) {
                bytes += self.builds[slot].bytes as usize;
                slots.push(slot);
            }
        }
        slots
    }
}
