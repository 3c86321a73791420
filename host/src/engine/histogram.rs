//! Counts how long things have taken.

/// The upper bounds of the buckets, in microseconds: from a quick sync to a day's outage.
pub const BOUNDS: [u64; 18] = [
    250,
    500,
    1000,
    2500,
    5000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    10_000_000,
    60_000_000,
    600_000_000,
    3_600_000_000,
    86_400_000_000,
];

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// For each of [`BOUNDS`], and then for what is past them.
    pub counts: [u64; BOUNDS.len() + 1],
    pub sum_micros: u128,
    /// The latest value and its bucket, as the messages of a batch mostly share their age.
    latest: (u64, usize),
}

impl Histogram {
    #[inline]
    pub fn observe(&mut self, micros: u64) {
        if micros != self.latest.0 {
            self.latest = (micros, BOUNDS.partition_point(|&bound| bound < micros));
        }
        self.counts[self.latest.1] += 1;
        self.sum_micros += u128::from(micros);
    }
}
