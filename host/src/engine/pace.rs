//! Sizes batches by time, and spaces messages by rate.

use std::time::Duration;

use super::settings::Rate;
use crate::message::Millis;

/// Long enough that a batch's fixed costs vanish, and short enough that commands stay prompt.
pub const BATCH_TIME: Duration = Duration::from_millis(4);
const MAX_BATCH: usize = 8192;

/// Learns how many messages take about [`BATCH_TIME`], so that a slow plugin gets small batches.
#[derive(Clone, Copy, Debug)]
pub struct Pace(usize);

impl Default for Pace {
    fn default() -> Self {
        Self(1)
    }
}

impl Pace {
    pub fn size(self) -> usize {
        self.0
    }

    pub fn observe(&mut self, count: usize, took: Duration) {
        let fits = (count as u128 * BATCH_TIME.as_nanos() / took.as_nanos().max(1)) as usize;
        self.0 = if took > BATCH_TIME {
            // One slow batch may only have lost its turn on the processor.
            fits.max(self.0 / 4)
        } else {
            fits.min(count * 8).max(self.0)
        }
        .clamp(1, MAX_BATCH);
    }
}

/// Lets messages through no faster than a rate.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    gap_nanos: i128,
    next_nanos: i128,
}

const MILLI: i128 = 1_000_000;

impl Gate {
    pub fn new(rate: Rate) -> Self {
        let gap_nanos = (rate.period.as_nanos() as i128 / i128::from(rate.count.max(1))).max(1);
        Self { gap_nanos, next_nanos: i128::MIN }
    }

    /// A turn that was not used is not saved up, beyond what the clock's coarseness needs.
    fn start(&self, now: Millis) -> i128 {
        let now = i128::from(now) * MILLI;
        self.next_nanos.clamp(now - 2 * MILLI, now + self.gap_nanos + MILLI)
    }

    /// The most messages that can go at one time.
    pub fn burst(&self) -> usize {
        (2 * MILLI / self.gap_nanos + 1) as usize
    }

    /// How many messages may go now.
    pub fn allowance(&self, now: Millis) -> usize {
        let ahead = i128::from(now) * MILLI - self.start(now);
        if ahead < 0 { 0 } else { (ahead / self.gap_nanos + 1) as usize }
    }

    pub fn spend(&mut self, count: usize, now: Millis) {
        self.next_nanos = self.start(now) + count as i128 * self.gap_nanos;
    }

    pub fn set_back(&mut self, by: Millis) {
        self.next_nanos = self.next_nanos.saturating_sub(i128::from(by) * MILLI);
    }

    /// When the next message may go.
    pub fn opens(&self, now: Millis) -> Millis {
        ((self.start(now) + MILLI - 1) / MILLI) as Millis
    }
}
