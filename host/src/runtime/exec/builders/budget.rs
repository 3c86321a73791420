//! Learns what weight of builds fits in an instance's memory.
//!
//! A guest's memory only grows, and the host cannot see how much of it is free. But at the moment
//! that it grows it is about full, which tells what the builds then held have cost.

/// A few times the buffers of one call.
const MIN_RESERVE: u64 = 4 << 20;

pub(super) struct Budget {
    /// The bytes that an instance takes before it has a build.
    base: usize,
    /// The bytes from there to `limits.memory`.
    room: usize,
    /// The most that one instance's builds may weigh.
    weight: u64,
}

/// The rest is left for a call's own buffers, and for errors in the estimate.
fn usable(all: u64) -> u64 {
    all - (all / 8).max(MIN_RESERVE).min(all / 4)
}

impl Budget {
    pub fn new(base: usize, limit: usize) -> Self {
        Self { base, room: limit.saturating_sub(base), weight: u64::MAX }
    }

    pub fn is_half_used(&self, taken: usize) -> bool {
        taken.saturating_sub(self.base) > self.room / 2
    }

    /// An instance's memory has grown to `taken` bytes, with builds of this weight.
    pub fn handle_growth(&mut self, taken: usize, weight: u64) {
        let (used, wanted) = (taken.saturating_sub(self.base) as u64, usable(self.room as u64));
        if used > wanted {
            self.weight = (u128::from(weight) * u128::from(wanted) / u128::from(used)) as u64;
        }
    }

    /// An instance has run out of memory in one step, as when a table doubles.
    pub fn handle_exhaustion(&mut self, weight: u64) {
        self.weight = self.weight.min(usable(weight));
    }

    /// The memory may have gone to a leak or to one large product, and not to builds. So each
    /// eviction raises the budget a little, until growth shows it to be too high.
    pub fn handle_eviction(&mut self, weight: u64) {
        self.weight = self.weight.saturating_add(weight / 8);
    }

    /// How much an instance with this weight must evict. It is more than the least that would do,
    /// as choosing looks at every build, and neighbours share their reads of the journal.
    pub fn excess(&self, weight: u64) -> Option<u64> {
        (weight > self.weight).then(|| weight - self.weight + self.weight / 32)
    }

    /// Past this weight, an instance gets no new build that another has room for.
    pub fn crowded(&self) -> u64 {
        usable(self.weight)
    }
}
