//! Tells whether a builder is its conveyor's bottleneck.

use std::time::{Duration, Instant};

/// A job that is shorter would not earn back the start of more instances.
const BOTTLENECK_LEAD: Duration = Duration::from_millis(50);
/// One slow call may only have lost its turn on the processor.
const MAX_GAIN: Duration = Duration::from_millis(10);

pub(super) struct Load {
    /// By how much the time in slow calls has lately exceeded the time between them.
    lead: Duration,
    last_ended: Instant,
}

impl Load {
    pub fn new(now: Instant) -> Self {
        Self { lead: Duration::ZERO, last_ended: now }
    }

    /// Notes a call that was worth dividing.
    pub fn observe(&mut self, began: Instant, took: Duration) {
        let gap = began.saturating_duration_since(self.last_ended);
        self.lead = (self.lead + took).saturating_sub(gap).min(self.lead + MAX_GAIN);
        self.last_ended = began + took;
    }

    pub fn is_bottleneck(&self) -> bool {
        self.lead >= BOTTLENECK_LEAD
    }
}
