//! What a pool does while its destination is unavailable, or has asked it to wait.
//!
//! A few messages that the destination turns away look just like an outage. So probes go out in
//! rounds: one at a time and without delay, each with another key, and the policy's waits lie
//! between the rounds. Whatever gets through ends the outage.

use super::WorkerPool;
use crate::engine::backlog::Seq;
use crate::engine::clock::set_back;
use crate::engine::roles::Fault;
use crate::message::{Millis, millis};

/// The most probes in a round, so that a destination that is down is not sent the whole backlog.
const MAX_PROBES: u32 = 128;
/// Past this many, the rest of a round is kept for messages that have not been tried.
const MAX_REPEATED_PROBES: u32 = 32;

/// The destination is at fault, and only probes go out.
#[derive(Clone, Debug)]
pub struct Outage {
    pub since: Millis,
    pub error: String,
    rounds: u32,
    /// When this round's first probe failed.
    round_began: Millis,
    /// How many probes of this round have failed.
    probes: u32,
    next_round: Millis,
    /// The last fault named a wait, after which the message that met it deserves another try.
    repeats_first: bool,
}

impl Outage {
    /// When a message that has not been tried may be a probe.
    pub(super) fn admits_fresh_at(&self) -> Millis {
        if self.probes < MAX_PROBES { Millis::MIN } else { self.next_round }
    }

    /// When a failed message that is due at `due` may be a probe. None goes twice in a round.
    pub(super) fn admits_retry_at(&self, due: Millis) -> Millis {
        let has_turn = due < self.round_began && self.probes < MAX_REPEATED_PROBES;
        if has_turn { due } else { due.max(self.next_round) }
    }

    pub(super) fn repeats_first(&self) -> bool {
        self.repeats_first
    }

    pub(super) fn set_back(&mut self, by: Millis) {
        for time in [&mut self.since, &mut self.round_began, &mut self.next_round] {
            set_back(time, by);
        }
    }
}

impl WorkerPool {
    /// Sends nothing for as long as `fault` asks.
    pub(super) fn throttle(&mut self, fault: &Fault, now: Millis) {
        if let Some(delay) = fault.delay.filter(|delay| !delay.is_zero()) {
            self.throttled_until =
                self.throttled_until.max(Some(now.saturating_add(millis(delay))));
        }
    }

    /// The destination has answered. That ends no wait that it has asked for.
    pub(super) fn resume(&mut self, now: Millis) {
        if self.throttled_until.is_none_or(|until| until <= now) {
            (self.outage, self.throttled_until) = (None, None);
        }
    }

    /// A message found the destination unavailable at time `at`. Returns whether it is at fault
    /// itself, as others have got through since it last did.
    pub(super) fn handle_unavailable(
        &mut self,
        seq: Seq,
        fault: &Fault,
        at: Millis,
        now: Millis,
    ) -> bool {
        let names_wait = fault.delay.is_some_and(|delay| !delay.is_zero());
        let follows_wait = self.outage.as_ref().is_some_and(|outage| outage.next_round <= at);
        let is_at_fault = if self.capabilities.is_bulk() {
            false
        } else if names_wait && !follows_wait {
            // A limit on the rate turns away whichever message comes after the last that it allows.
            self.suspects.entry(seq).or_insert(self.successes);
            false
        } else {
            self.suspects.insert(seq, self.successes).is_some_and(|then| then < self.successes)
        };
        if at == now && (names_wait || !is_at_fault) {
            self.throttle(fault, now);
            self.pause(fault, names_wait, now);
        }
        is_at_fault
    }

    fn pause(&mut self, fault: &Fault, names_wait: bool, now: Millis) {
        let outage = self.outage.get_or_insert_with(|| Outage {
            since: now,
            error: String::new(),
            rounds: 0,
            round_began: now,
            probes: 0,
            next_round: now,
            repeats_first: false,
        });
        outage.error.clone_from(&fault.error);
        if outage.next_round <= now {
            outage.rounds = outage.rounds.saturating_add(1);
            outage.next_round = self.settings.retry.due(outage.rounds, fault, self.next_job, now);
            (outage.round_began, outage.probes) = (now, 0);
        }
        // Where no other key would fare better, one probe is the whole round.
        let ends_round = self.capabilities.is_bulk() || fault.delay.is_some();
        outage.probes = if ends_round { MAX_PROBES } else { outage.probes + 1 };
        outage.repeats_first = names_wait && outage.rounds == 1;
    }
}
