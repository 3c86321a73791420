//! Deadlines, and what happens when one is reached.

use std::cmp::Reverse;

use hashbrown::HashMap;

use super::build::{Build, Slot};
use super::ending::{Ending, Limit};
use super::journal::JournalEventKind;
use super::sweep::{STEP_BUILDS, STEP_BYTES};
use super::{Conveyor, Turn};
use crate::engine::backlog::NEVER;
use crate::engine::roles::Decision;
use crate::engine::rows::Stored;
use crate::engine::settings::{ConveyorSettings, OnTimeout};
use crate::message::{Id, Message, Millis, Reason, millis, rfc3339};

/// For each key with messages that are stuck upstream, when the earliest began to wait.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeldKeys(pub HashMap<Id, Millis>);

impl HeldKeys {
    pub fn since(&self, key: &str) -> Millis {
        if self.0.is_empty() { NEVER } else { self.0.get(&Id::of(key)).map_or(NEVER, |it| *it) }
    }
}

impl Build {
    /// When its time is up, and by which limit.
    #[inline]
    pub(super) fn due(&self, settings: &ConveyorSettings) -> (Millis, Limit) {
        let due = match settings.idle.map(|idle| self.updated.saturating_add(millis(idle))) {
            Some(idle) if idle < self.deadline => (idle, Limit::Idle),
            _ => (self.deadline, self.limit),
        };
        self.extended().filter(|until| *until > due.0).map_or(due, |until| (until, Limit::Command))
    }
}

impl Conveyor {
    /// Makes sure that a timer goes off no later than the build is due.
    #[inline]
    pub(super) fn arm(&mut self, slot: Slot) {
        let build = &mut self.builds[slot];
        let (due, _) = build.due(&self.settings);
        if due < build.armed {
            build.armed = due;
            self.timers.push(Reverse((due, build.serial, slot)));
        }
    }

    pub(super) fn rebuild_timers(&mut self) {
        let entries = self.builds.iter_mut().filter_map(|(slot, build)| {
            (build.armed, _) = build.due(&self.settings);
            (build.armed != NEVER).then_some(Reverse((build.armed, build.serial, slot)))
        });
        self.timers = entries.collect();
    }

    /// Whether a build is due by `time`.
    #[inline]
    pub(super) fn is_due(&mut self, time: Millis) -> bool {
        while let Some(&Reverse((armed, serial, slot))) = self.timers.peek()
            && armed <= time
        {
            let current =
                self.builds.get_mut(slot).filter(|it| it.serial == serial && it.armed == armed);
            match current {
                Some(build) if build.due(&self.settings).0 <= armed => return true,
                Some(build) => {
                    build.armed = NEVER;
                    self.timers.pop();
                    self.arm(slot);
                }
                None => _ = self.timers.pop(),
            }
        }
        false
    }

    pub(super) fn next_deadline(&self) -> Millis {
        self.timers.peek().filter(|_| self.builds.len() > 0).map_or(NEVER, |first| first.0.0)
    }

    pub(super) fn expire_all_due(&mut self, watermark: Millis, turn: &mut Turn<'_>) -> Stored<()> {
        while self.is_due(watermark) {
            self.expire_due(watermark, &HeldKeys::default(), turn)?;
        }
        Ok(())
    }

    /// Sets the timers of the overdue builds whose keys are no longer `held`.
    pub(super) fn release_overdue(&mut self, held: &HeldKeys) {
        for (serial, slot) in std::mem::take(&mut self.overdue) {
            let Some(build) = self.builds.get(slot).filter(|it| it.serial == serial) else {
                continue;
            };
            if held.since(self.own_key(build)) < build.due(&self.settings).0 {
                self.overdue.insert((serial, slot));
            } else {
                self.arm(slot);
            }
        }
    }

    /// Times out some of the builds that are due by `watermark`, earliest first.
    pub(super) fn expire_due(
        &mut self,
        watermark: Millis,
        held: &HeldKeys,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        let (mut due, mut bytes) = (Vec::new(), 0);
        while due.len() < STEP_BUILDS && bytes < STEP_BYTES && self.is_due(watermark) {
            let Reverse((_, _, slot)) = self.timers.pop().expect("one is due");
            self.builds[slot].armed = NEVER;
            let build = &self.builds[slot];
            let (deadline, limit) = build.due(&self.settings);
            if held.since(self.own_key(build)) < deadline {
                self.overdue.insert((build.serial, slot));
                continue;
            }
            bytes += build.bytes as usize;
            due.push((slot, limit));
        }
        // The hook must not be able to extend a build to a time that is due again at once.
        self.time_out(&due, turn.now.max(watermark), turn)
    }

    pub(super) fn time_out(
        &mut self,
        due: &[(Slot, Limit)],
        now: Millis,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        let slots: Vec<_> = due.iter().map(|(slot, _)| *slot).collect();
        let mut emitted = Vec::new();
        for (&(slot, limit), decision) in due.iter().zip(self.decide_timeouts(&slots, now, turn)?) {
            match decision {
                Ok(Decision::Extend(until)) if until > now => {
                    self.record(
                        slot,
                        JournalEventKind::Timeout,
                        Message { time: now, ..Message::default() },
                        turn,
                    );
                    let build = &mut self.builds[slot];
                    (build.deadline, build.limit) = (until, Limit::Builder);
                    self.journal.touch(slot, build, false);
                    self.arm(slot);
                }
                Ok(Decision::Fail(error)) => {
                    self.scrap_build(slot, Reason::Failed, error, Some(Ending::Failed), turn)?
                }
                Err((reason, error)) => {
                    self.scrap_build(slot, reason, error, Some(Ending::Failed), turn)?
                }
                Ok(Decision::Finish) => emitted.push((slot, limit)),
                Ok(_) if self.settings.on_timeout == OnTimeout::Emit => emitted.push((slot, limit)),
                Ok(_) if let Some(loss) = self.loss_of(slot, turn)? => {
                    self.scrap_incomplete(slot, &loss, turn)?
                }
                Ok(_) => {
                    let error = self.explain_expiry(slot, limit);
                    self.scrap_build(slot, Reason::Expired, error, Some(Ending::Expired), turn)?;
                }
            }
        }
        for run in emitted.chunk_by(|a, b| a.1 == b.1) {
            self.finish(
                &run.iter().map(|(slot, _)| *slot).collect::<Vec<_>>(),
                Some(run[0].1),
                turn,
            )?;
        }
        Ok(())
    }

    fn explain_expiry(&self, slot: Slot, limit: Limit) -> String {
        let build = &self.builds[slot];
        let span =
            |from: Millis, to: Millis| jiff::SignedDuration::from_millis(to.saturating_sub(from));
        let cause = match limit {
            Limit::Ttl => format!("its ttl of {:#} ran out", span(build.created, build.deadline)),
            Limit::Idle => {
                format!("it was idle for {:#}", span(0, self.settings.idle.map_or(0, millis)))
            }
            Limit::Builder => {
                format!("the builder's own deadline, {}, was reached", rfc3339(build.deadline))
            }
            Limit::Command => "the time that a command gave it ran out".to_owned(),
        };
        match self.readiness.missing(&build.tally).join("`, `") {
            missing if missing.is_empty() => format!("the build was not ready when {cause}"),
            missing => format!("the build still lacked `{missing}` when {cause}"),
        }
    }
}
