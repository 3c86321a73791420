//! Tells a backlog that keeps growing from one that is only large, or comes and goes.

use crate::message::Millis;

/// How often a backlog is measured, while the host has work.
pub const SAMPLE_INTERVAL: Millis = 5_000;
/// Growth over less time than this is a burst.
const SHORTEST: Millis = 60_000;
/// Growth is over once there has been no new peak for this long.
const LONGEST_PAUSE: Millis = 120_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Growth {
    since: Millis,
    peak: u64,
    peaked_at: Millis,
}

impl Growth {
    pub fn handle_sample(&mut self, backlog: u64, now: Millis) {
        let is_peak = backlog > self.peak + self.peak / 100;
        if backlog == 0 {
            *self = Self::default();
        } else if backlog < self.peak / 2 || !self.is_recent(now) {
            *self = Self { since: now, peak: backlog, peaked_at: now };
        } else if is_peak {
            (self.peak, self.peaked_at) = (backlog, now);
        }
    }

    fn is_recent(&self, now: Millis) -> bool {
        self.peak > 0 && (0..=LONGEST_PAUSE).contains(&(now - self.peaked_at))
    }

    pub fn since(&self, now: Millis) -> Option<Millis> {
        (self.is_recent(now) && self.peaked_at - self.since >= SHORTEST).then_some(self.since)
    }
}
