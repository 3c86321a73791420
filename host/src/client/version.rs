//! What a preview has shown, so that an action can be held to it.

use std::fmt;
use std::str::FromStr;

use crate::message::Id;
use crate::runtime::Error;

/// Stands for a set of things that have an order of arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Version {
    /// Each of them came before this. What comes later is none of the action's business.
    pub end: u64,
    digest: u64,
}

impl Version {
    pub fn add(&mut self, arrival: u64, identity: Id) {
        self.end = self.end.max(arrival.saturating_add(1));
        self.digest = self.digest.wrapping_add(u128::from(identity) as u64);
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{:016x}", self.end, self.digest)
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        let parts = text.split_once('-').and_then(|(end, digest)| number(end).zip(number(digest)));
        let version = parts.map(|(end, digest)| Self { end, digest });
        version.ok_or_else(|| Error::invalid("`if_version` is not the `version` of a preview"))
    }
}
