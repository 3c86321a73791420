//! Remembers which rows the cursor passed lately, so that one that commits behind it can be told
//! from those that were taken.
//!
//! The window is measured by when the cursor passed a row, and not by the row's own values, so it
//! works for a counter as for a time, and whatever the database's clock says.

use std::collections::{HashSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::message::{Id, Millis};

const PREFIX: &str = "seen.";

pub type Positions = Vec<(String, Option<Vec<u8>>)>;

/// The rows that one poll took. Each page is a position of its own, so it is written only once.
#[derive(Serialize, Deserialize)]
struct Page {
    number: u64,
    time: Millis,
    /// The cursor before and after.
    from: String,
    to: String,
    rows: Vec<Id>,
}

#[derive(Default)]
pub struct LookBack {
    window: Millis,
    pages: VecDeque<Page>,
    seen: HashSet<Id>,
    next_number: u64,
    changes: Positions,
}

impl LookBack {
    /// Pages that do not lead up to `cursor` are from before a reset, and are forgotten.
    pub fn restore(window: Millis, cursor: &str, positions: &[(String, Vec<u8>)]) -> Self {
        let stored = || positions.iter().filter(|(name, _)| name.starts_with(PREFIX));
        let pages = stored().map(|(_, page)| postcard::from_bytes(page));
        let mut pages: Vec<Page> = pages.collect::<Result<_, _>>().unwrap_or_default();
        pages.sort_by_key(|page| page.number);
        let next_number = pages.last().map_or(0, |page| page.number + 1);
        let mut this = Self { window, next_number, ..Self::default() };
        if pages.last().is_some_and(|page| page.to == cursor) {
            this.seen = pages.iter().flat_map(|page| &page.rows).copied().collect();
            this.pages = pages.into();
        } else {
            this.changes = stored().map(|(name, _)| (name.clone(), None)).collect();
        }
        this
    }

    pub fn has_seen(&self, row: Id) -> bool {
        self.seen.contains(&row)
    }

    /// Notes rows that were taken while the cursor moved `from` one value `to` another, or the same.
    pub fn record(&mut self, time: Millis, (from, to): (&str, &str), rows: Vec<Id>) {
        if self.window == 0 || rows.is_empty() {
            return;
        }
        self.seen.extend(&rows);
        let page = Page { number: self.next_number, time, from: from.into(), to: to.into(), rows };
        self.next_number += 1;
        let stored = postcard::to_stdvec(&page).expect("a vector takes any write");
        self.changes.push((format!("{PREFIX}{}", page.number), Some(stored)));
        self.pages.push_back(page);
    }

    /// The cursor after which a row may still commit, if there is such a stretch.
    pub fn floor(&self) -> Option<&str> {
        self.pages.front().map(|page| page.from.as_str())
    }

    /// Whether a sweep cannot wait for the source to catch up. One then clears half of what it reads.
    pub fn is_overdue(&self, now: Millis) -> bool {
        self.pages.front().is_some_and(|page| now - page.time >= self.window.saturating_mul(2))
    }

    /// A sweep that began at `began` has read all from the floor to the cursor. Only that lets a
    /// page go, so downtime loses nothing.
    pub fn swept(&mut self, began: Millis) {
        while let Some(page) = self.pages.pop_front_if(|page| began - page.time >= self.window) {
            page.rows.iter().for_each(|row| _ = self.seen.remove(row));
            self.changes.push((format!("{PREFIX}{}", page.number), None));
        }
    }

    /// What must be stored since this was last called.
    pub fn take_changes(&mut self) -> Positions {
        std::mem::take(&mut self.changes)
    }
}
