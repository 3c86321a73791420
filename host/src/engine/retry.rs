//! When to try again: the policy that every node shares, and the named retry.

use serde::{Deserialize, Serialize};

use super::backlog::NEVER;
use super::clock::set_back;
use super::roles::{Fault, FaultKind};
use super::settings::Policy;
use crate::message::{Millis, millis};

/// A plugin that crashes on a message will most likely do so again, and each try may be slow.
const CRASH_ATTEMPTS: u32 = 3;

impl Policy {
    /// When to try again after `failures` tries have failed, the last with `fault`. `None` means
    /// that it has failed for good. `seed` fixes the jitter.
    pub fn next_try(&self, failures: u32, fault: &Fault, seed: u64, now: Millis) -> Option<Millis> {
        let allowed = match fault.kind {
            FaultKind::Failed => Some(1),
            FaultKind::Crashed => Some(self.attempts.unwrap_or(u32::MAX).min(CRASH_ATTEMPTS)),
            _ => self.attempts,
        };
        allowed
            .is_none_or(|allowed| failures < allowed)
            .then(|| self.due(failures, fault, seed, now))
    }

    /// The end of the wait after that many failures, whatever the limit on attempts.
    pub fn due(&self, failures: u32, fault: &Fault, seed: u64, now: Millis) -> Millis {
        let (least, full) = (millis(self.delay), self.full_wait(failures));
        // Jitter keeps messages that failed together from returning together.
        let jitter = fastrand::Rng::with_seed(seed).i64(0..=full / 4);
        let wait = (full - jitter).max(least.min(full)).max(fault.delay.map_or(0, millis));
        now.saturating_add(wait).min(NEVER - 1)
    }

    fn full_wait(&self, failures: u32) -> Millis {
        let doubled = millis(self.delay).saturating_mul(1 << failures.saturating_sub(1).min(40));
        doubled.min(millis(self.max_delay))
    }

    /// How long all its attempts would take, or `None` for ever.
    pub fn timeout(&self) -> Option<Millis> {
        let waits = self.attempts?.saturating_sub(1);
        let doubling = (1..=waits.min(41)).map(|failures| self.full_wait(failures));
        let level = self.full_wait(41).saturating_mul(waits.saturating_sub(41).into());
        Some(doubling.fold(level, Millis::saturating_add))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RetryState {
    Trying,
    Succeeded,
    Cancelled,
    GaveUp,
}

/// Names an attempt, so that the outcome of one that was overtaken by a cancel is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptId {
    run: u32,
    pub number: u32,
}

/// A named retry. Call `poll_attempt`, make the attempt, and hand its outcome to `handle_outcome`.
#[derive(Clone, Debug)]
pub struct Retry {
    policy: Policy,
    state: RetryState,
    run: u32,
    attempts: u32,
    in_flight: bool,
    due: Millis,
    last: Option<Result<String, String>>,
}

impl Retry {
    pub fn new(policy: Policy) -> Self {
        let state = RetryState::Trying;
        Self { policy, state, run: 0, attempts: 0, in_flight: false, due: Millis::MIN, last: None }
    }

    pub fn state(&self) -> RetryState {
        self.state
    }

    /// How many attempts have ended.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The value or error of the latest attempt that has ended.
    pub fn last(&self) -> Option<Result<&str, &str>> {
        self.last.as_ref().map(|last| last.as_deref().map_err(String::as_str))
    }

    pub fn next_wake(&self) -> Millis {
        if self.state == RetryState::Trying && !self.in_flight { self.due } else { NEVER }
    }

    pub fn set_back(&mut self, by: Millis) {
        set_back(&mut self.due, by);
    }

    pub fn poll_attempt(&mut self, now: Millis) -> Option<AttemptId> {
        (self.next_wake() <= now).then(|| {
            self.in_flight = true;
            AttemptId { run: self.run, number: self.attempts.saturating_add(1) }
        })
    }

    /// `cancel` is the error callback's word.
    pub fn handle_outcome(
        &mut self,
        id: AttemptId,
        outcome: Result<String, Fault>,
        cancel: bool,
        now: Millis,
    ) {
        self.in_flight = false;
        if id.run != self.run || self.state != RetryState::Trying {
            return;
        }
        self.attempts = id.number;
        // No message is to blame for a crash here: it is most likely a service that hangs.
        let outcome = outcome.map_err(|fault| match fault.kind {
            FaultKind::Crashed => Fault { kind: FaultKind::Retry, ..fault },
            _ => fault,
        });
        self.state = match &outcome {
            Ok(_) => RetryState::Succeeded,
            Err(_) if cancel => RetryState::Cancelled,
            Err(fault) => match self.policy.next_try(id.number, fault, id.number.into(), now) {
                Some(due) => {
                    self.due = due;
                    RetryState::Trying
                }
                None => RetryState::GaveUp,
            },
        };
        self.last = Some(outcome.map_err(|fault| fault.error));
    }

    /// Returns whether it was still trying.
    pub fn cancel(&mut self) -> bool {
        let trying = self.state == RetryState::Trying;
        if trying {
            self.state = RetryState::Cancelled;
        }
        trying
    }

    /// Starts afresh one that was cancelled or gave up, and returns whether it was such a one.
    pub fn start(&mut self) -> bool {
        let ended = matches!(self.state, RetryState::Cancelled | RetryState::GaveUp);
        if ended {
            *self = Self { run: self.run + 1, in_flight: self.in_flight, ..Self::new(self.policy) };
        }
        ended
    }
}
