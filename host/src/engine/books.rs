use serde::{Deserialize, Serialize};

/// A node's accounts, in messages. They balance: `received` equals `passed`, `scrapped`,
/// `duplicates` and `ignored` together, plus what the node holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Books {
    pub received: u64,
    /// Sent on, delivered, taken, or made into a product.
    pub passed: u64,
    pub scrapped: u64,
    pub duplicates: u64,
    /// Failed under `on_failure = "ignore"`.
    pub ignored: u64,
    /// The outputs or products that it made. Not part of the balance.
    pub emitted: u64,
    /// The pieces of scrap that it made, of which a build is one. Not part of the balance.
    pub scraps: u64,
}

impl Books {
    /// What the node must hold for its books to balance.
    pub fn owed(&self) -> u64 {
        self.received.wrapping_sub(self.passed + self.scrapped + self.duplicates + self.ignored)
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self {
            received: self.received + other.received,
            passed: self.passed + other.passed,
            scrapped: self.scrapped + other.scrapped,
            duplicates: self.duplicates + other.duplicates,
            ignored: self.ignored + other.ignored,
            emitted: self.emitted + other.emitted,
            scraps: self.scraps + other.scraps,
        }
    }

    /// What has happened since `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            received: self.received.saturating_sub(earlier.received),
            passed: self.passed - earlier.passed,
            scrapped: self.scrapped - earlier.scrapped,
            duplicates: self.duplicates - earlier.duplicates,
            ignored: self.ignored - earlier.ignored,
            emitted: self.emitted - earlier.emitted,
            scraps: self.scraps - earlier.scraps,
        }
    }
}
