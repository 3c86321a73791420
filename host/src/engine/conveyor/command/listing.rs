//! Lists open builds a page at a time, so that a reader of all of them never holds them all.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Commanded;
use crate::engine::conveyor::Conveyor;
use crate::engine::conveyor::build::{Build, Slot, least};
use crate::engine::conveyor::envelope::Selector;

/// How many builds a page covers. Finding them takes a pass over all, so they are many.
const PAGE_BUILDS: usize = 1 << 16;
/// The same in the order of keys, where each partition gives a page at once.
const PAGE_BUILDS_BY_KEY: usize = 1 << 12;
/// The most that the keys of a page take, for each build that it may cover.
const KEY_BYTES: usize = 64;

/// Where a page of a listing begins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cursor {
    /// The serial numbers that are still to come. Later builds are left out, so a listing ends.
    ByAge(Range<u64>),
    /// The last key that was covered. No order of age holds across partitions.
    ByKey(String),
}

impl Default for Cursor {
    fn default() -> Self {
        Self::ByAge(0..u64::MAX)
    }
}

impl Cursor {
    /// Has a listing that begins here go in the order of keys.
    pub fn order_by_key(&mut self) {
        if let Self::ByAge(_) = self {
            *self = Self::ByKey(String::new());
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// Each build's key, and about what a copy of it takes. There may be none, though more follow.
    pub builds: Vec<(String, u64)>,
    pub next: Option<Cursor>,
}

impl Page {
    /// Adds another partition's page. Both are in the order of keys, and together they reach only
    /// as far as the shorter.
    pub fn merge(&mut self, other: Self) {
        let ends = [self.next.take(), other.next].into_iter().filter_map(|next| match next? {
            Cursor::ByKey(end) => Some(end),
            Cursor::ByAge(_) => None,
        });
        let end = ends.min();
        self.builds.extend(other.builds);
        self.builds.retain(|(key, _)| end.as_ref().is_none_or(|end| key <= end));
        self.builds.sort();
        self.next = end.map(Cursor::ByKey);
    }
}

fn copy_bytes(build: &Build) -> u64 {
    let properties = build.properties().iter().map(|(name, value)| name.len() + value.len());
    build.weight() + (build.key.len() + properties.sum::<usize>()) as u64
}

impl Conveyor {
    pub(super) fn list(&mut self, selector: &Selector, from: &Cursor) -> Result<Commanded, String> {
        let (covered, next) = self.covered_by(from);
        let chosen = self.choose(selector, covered)?;
        let builds = chosen.iter().map(|&slot| &self.builds[slot]);
        let builds = builds.map(|build| (build.key.to_string(), copy_bytes(build))).collect();
        Ok(Commanded { matched: chosen.len(), page: Page { builds, next }, ..Commanded::default() })
    }

    /// The builds that the page at `from` covers, in order, and where the next begins.
    fn covered_by(&self, from: &Cursor) -> (Vec<Slot>, Option<Cursor>) {
        let all = self.builds.iter();
        match from {
            Cursor::ByAge(serials) => {
                let ahead = all.filter(|(_, build)| serials.contains(&build.serial));
                let ahead = ahead.map(|(slot, build)| (build.serial, slot));
                let (slots, last) = self.first_page(ahead, PAGE_BUILDS);
                let end = serials.end.min(self.builds.next_serial());
                (slots, last.map(|last| Cursor::ByAge(last + 1..end)))
            }
            Cursor::ByKey(after) => {
                let keys = all.map(|(slot, build)| (build.key.as_str(), slot));
                let ahead = keys.filter(|(key, _)| *key > after.as_str());
                let (slots, last) = self.first_page(ahead, PAGE_BUILDS_BY_KEY);
                (slots, last.map(|last| Cursor::ByKey(last.to_owned())))
            }
        }
    }

    /// The first page of builds by their rank, and if more follow, the rank of its last.
    fn first_page<T: Ord + Copy>(
        &self,
        ranked: impl Iterator<Item = (T, Slot)>,
        max: usize,
    ) -> (Vec<Slot>, Option<T>) {
        let (first, mut bytes) = (least(ranked, max + 1), 0);
        let fitting = first.iter().map(|(_, slot)| *slot).take(max).take_while(|&slot| {
            let has_room = bytes < max * KEY_BYTES;
            bytes += self.builds[slot].key.len();
            has_room
        });
        let slots = Vec::from_iter(fitting);
        let last = (slots.len() < first.len()).then(|| first[slots.len() - 1].0);
        (slots, last)
    }
}
