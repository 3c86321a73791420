//! Remembers the rows that were taken between a floor and the cursor, so that a sweep of that stretch
//! can tell which rows are new there, and which have changed.
//!
//! The floor passes a row once a sweep has found it a whole window after it was taken. That is
//! measured on the host's clock, so it works for a counter as for a time, and downtime loses nothing.
//! The floor also stays a number of rows behind the cursor, however old they are. So when a stray
//! value has thrown the cursor far ahead, the stretch still has the place where new rows arrive.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::Digest;
use super::cursor::{START, is_ahead};
use super::reader::Task;
use crate::engine::roles::Fault;
use crate::engine::rows::encode;
use crate::message::{Id, Millis};

const STATE: &str = "state";
const PAGE: &str = "rows.";
/// The pages of store format 1.
const OLD_PAGE: &str = "seen.";

/// How many rows the floor stays behind the cursor.
pub const TAIL: usize = 1000;
/// How many it stays behind rather than pass a time that is still to come.
const LONG_TAIL: usize = 100_000;
/// The floor moves by multiples of this many rows, and a page with so many takes no more.
const STRIDE: usize = 64;

pub type Positions = Vec<(String, Option<Vec<u8>>)>;

/// A hash of a row's cursor.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
struct Place(#[serde(with = "postcard::fixint::le")] u64);

impl From<Id> for Place {
    fn from(id: Id) -> Self {
        Self(u128::from(id) as u64)
    }
}

fn place(row: &Task) -> Place {
    Id::of(&row.cursor).into()
}

/// The table and columns that a cursor is of.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub table: String,
    pub columns: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct State {
    /// `None` until the first poll from a cursor that was set, or that format 1 stored.
    owner: Option<Owner>,
    floor: String,
    /// When the last sweep began that found a row's window over.
    swept: Millis,
    /// How many rows the floor has passed.
    passed: usize,
    /// A few of the rows below the floor, ever sparser with depth, each with its number among them.
    anchors: BTreeMap<Place, (usize, Digest)>,
    /// How often places have been taken again. It tells the messages of those times apart.
    revision: u64,
    /// The highest id from which the cursor has gone back.
    highest_id: i64,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    digest: Digest,
    taken: Millis,
    #[serde(skip)]
    page: u64,
    /// Its number in the sweep under way, from 1, or 0 if that has not met it.
    #[serde(skip)]
    met: usize,
}

#[derive(Deserialize)]
struct OldPage {
    number: u64,
    time: Millis,
    from: String,
    to: String,
    rows: Vec<Id>,
}

/// A row to which a sweep could move the floor.
struct Stop {
    number: usize,
    cursor: String,
    is_ahead: bool,
}

/// One pass from the floor to the cursor.
pub struct Sweep {
    pub began: Millis,
    /// The cursor up to which it has read.
    pub reached: String,
    met: usize,
    /// Whether it has met a row whose window is not over.
    is_held: bool,
    stops: Vec<Stop>,
}

pub struct LookBack {
    window: Millis,
    state: State,
    rows: HashMap<Place, Entry>,
    /// Each is a position of its own, so that a poll stores little more than what it took.
    pages: BTreeMap<u64, Vec<Place>>,
    /// When the oldest of the rows that are still in their window was taken.
    oldest_recent: Option<Millis>,
    changed_pages: BTreeSet<u64>,
    state_has_changed: bool,
    obsolete: Vec<String>,
}

impl LookBack {
    pub fn new(window: Millis, cursor: &str) -> Self {
        let state = State {
            owner: None,
            floor: cursor.to_owned(),
            swept: Millis::MIN,
            passed: 0,
            anchors: BTreeMap::new(),
            revision: 0,
            highest_id: i64::MIN,
        };
        Self {
            window,
            state,
            rows: HashMap::new(),
            pages: BTreeMap::new(),
            oldest_recent: None,
            changed_pages: BTreeSet::new(),
            state_has_changed: false,
            obsolete: Vec::new(),
        }
    }

    pub fn restore(
        window: Millis,
        cursor: &str,
        positions: &[(String, Vec<u8>)],
    ) -> Result<Self, Fault> {
        let damaged =
            |_| Fault::failed("what is stored beside the cursor is damaged; set the cursor again");
        let (mut this, mut old_pages) = (Self::new(window, cursor), Vec::<OldPage>::new());
        for (name, bytes) in positions {
            if name == STATE {
                this.state = postcard::from_bytes(bytes).map_err(damaged)?;
            } else if let Some(Ok(page)) = name.strip_prefix(PAGE).map(str::parse) {
                let rows: Vec<(Place, Entry)> = postcard::from_bytes(bytes).map_err(damaged)?;
                this.pages.insert(page, rows.iter().map(|row| row.0).collect());
                this.rows.extend(rows.into_iter().map(|(place, it)| (place, Entry { page, ..it })));
            } else if name.starts_with(OLD_PAGE) {
                old_pages.push(postcard::from_bytes(bytes).map_err(damaged)?);
                this.obsolete.push(name.clone());
            }
        }
        old_pages.sort_by_key(|page| page.number);
        if old_pages.last().is_some_and(|page| page.to == cursor) {
            this.state.floor.clone_from(&old_pages[0].from);
            for OldPage { time, rows, .. } in old_pages {
                this.insert(rows.into_iter().map(|id| (id.into(), Digest::default())), time);
            }
        }
        this.find_oldest_recent();
        Ok(this)
    }

    pub fn owner(&self) -> Option<&Owner> {
        self.state.owner.as_ref()
    }

    pub fn set_owner(&mut self, owner: Owner) {
        self.state_mut().owner = Some(owner);
    }

    /// The cursor after which it knows every row that was taken.
    pub fn floor(&self) -> &str {
        &self.state.floor
    }

    /// Lowers the floor, and counts the rows that it uncovers as taken long ago. `below` has the
    /// last rows at or under it, backwards: one more than the tail, if there are so many.
    pub fn extend_down(&mut self, below: &[Task]) {
        let (tail, floor) = (&below[..below.len().min(TAIL)], below.get(TAIL));
        self.record(tail, Millis::MIN);
        let state = self.state_mut();
        state.floor = floor.map_or(START, |row| &row.cursor).to_owned();
        state.anchors.extend(floor.map(|row| (place(row), (0, row.digest))));
    }

    /// Notes rows that were taken at `time`.
    pub fn record(&mut self, rows: &[Task], time: Millis) {
        self.insert(rows.iter().map(|row| (place(row), row.digest)), time);
    }

    fn insert(&mut self, rows: impl Iterator<Item = (Place, Digest)>, taken: Millis) {
        let page = match self.pages.last_key_value() {
            Some((&last, places)) if places.len() < STRIDE => last,
            last => last.map_or(0, |(last, _)| last + 1),
        };
        let places = self.pages.entry(page).or_default();
        for (place, digest) in rows {
            let before = self.rows.insert(place, Entry { digest, taken, page, met: 0 });
            if before.as_ref().is_none_or(|entry| entry.page != page) {
                places.push(place);
            }
            if let Some(entry) = before {
                self.changed_pages.insert(entry.page);
            }
        }
        self.changed_pages.insert(page);
        if self.is_recent(taken) {
            self.oldest_recent.get_or_insert(taken);
        }
    }

    /// What it had of the row at this place: its digest, and whether its window is still open.
    pub fn recall(&self, row: &Task) -> Option<(Digest, bool)> {
        self.rows.get(&place(row)).map(|entry| (entry.digest, self.is_recent(entry.taken)))
    }

    /// Whether `row` is known to be the one that was taken at its place.
    pub fn is_intact(&self, row: &Task) -> bool {
        let anchor = || self.state.anchors.get(&place(row)).map(|anchor| anchor.1);
        let known = self.recall(row).map(|known| known.0).or_else(anchor);
        known.is_some_and(|digest| !digest.contradicts(row.digest))
    }

    /// Moves the floor down to an intact row below it, or to the start.
    pub fn lower_floor(&mut self, to: Option<&Task>) {
        let state = self.state_mut();
        let number = to.and_then(|row| state.anchors.get(&place(row))).map(|anchor| anchor.0);
        state.anchors.retain(|_, anchor| Some(anchor.0) <= number);
        state.passed = number.unwrap_or(0);
        state.floor = to.map_or(START, |row| &row.cursor).to_owned();
    }

    /// Notes that places will be taken again, and with them any ids up to `id`.
    pub fn revise(&mut self, id: Option<i64>) {
        let state = self.state_mut();
        state.revision += 1;
        state.highest_id = id.map_or(state.highest_id, |id| id.max(state.highest_id));
    }

    pub fn revision(&self) -> u64 {
        self.state.revision
    }

    pub fn is_reused(&self, id: i64) -> bool {
        id <= self.state.highest_id
    }

    /// Whether any row's window is still open.
    pub fn has_recent(&self) -> bool {
        self.oldest_recent.is_some()
    }

    /// Whether a sweep cannot wait for the source to catch up. One then clears half of what it reads.
    pub fn is_overdue(&self, now: Millis) -> bool {
        self.oldest_recent.is_some_and(|it| now.saturating_sub(it) >= self.window.saturating_mul(2))
    }

    /// Keeps new rows from counting as old after the clock has been set back.
    pub fn follow_clock(&mut self, now: Millis) {
        if now < self.state.swept {
            self.state_mut().swept = now;
        }
    }

    pub fn begin_sweep(&mut self, began: Millis) -> Sweep {
        self.rows.values_mut().for_each(|entry| entry.met = 0);
        Sweep {
            began,
            reached: self.state.floor.clone(),
            met: 0,
            is_held: false,
            stops: Vec::new(),
        }
    }

    /// Notes the next row of a sweep as it now is. One that it did not know was taken at `now`.
    pub fn meet(&mut self, sweep: &mut Sweep, row: &Task, now: Millis) {
        let place = place(row);
        if !self.rows.contains_key(&place) {
            self.record(std::slice::from_ref(row), now);
        }
        let entry = self.rows.get_mut(&place).expect("it was just recorded");
        if row.digest != Digest::default() && row.digest != entry.digest {
            entry.digest = row.digest;
            self.changed_pages.insert(entry.page);
        }
        sweep.met += 1;
        entry.met = sweep.met;
        sweep.reached.clone_from(&row.cursor);
        sweep.is_held |= sweep.began.saturating_sub(entry.taken) < self.window;
        if !sweep.is_held && sweep.met.is_multiple_of(STRIDE) {
            let is_ahead = is_ahead(&row.first, sweep.began.saturating_sub(self.window));
            sweep.stops.push(Stop { number: sweep.met, cursor: row.cursor.clone(), is_ahead });
        }
    }

    /// Raises the floor, and forgets the rows that it passes and those that have gone.
    pub fn end_sweep(&mut self, Sweep { began, met, mut stops, .. }: Sweep) {
        let passes =
            |stop: &&Stop| met - stop.number >= if stop.is_ahead { LONG_TAIL } else { TAIL };
        stops.truncate(stops.iter().take_while(passes).count());
        let passed = stops.last().map_or(0, |stop| stop.number);
        for Stop { number, cursor, .. } in stops {
            let place = Id::of(&cursor).into();
            let anchor = self.rows.get(&place).map(|row| (self.state.passed + number, row.digest));
            let state = self.state_mut();
            state.anchors.extend(anchor.map(|anchor| (place, anchor)));
            state.floor = cursor;
        }
        self.state.passed += passed;
        if passed > 0 {
            self.thin_anchors();
        }
        let forgotten = self.rows.extract_if(|_, entry| entry.met <= passed);
        self.changed_pages.extend(forgotten.map(|(_, entry)| entry.page));
        if self.oldest_recent.is_some_and(|taken| began.saturating_sub(taken) >= self.window) {
            self.state_mut().swept = began;
        }
        self.find_oldest_recent();
    }

    /// Leaves gaps of about an eighth of their depth, so a billion rows keep some hundred anchors.
    fn thin_anchors(&mut self) {
        let State { anchors, passed, .. } = &mut self.state;
        let mut by_depth =
            Vec::from_iter(anchors.iter().map(|(place, it)| (*passed - it.0, *place)));
        by_depth.sort_unstable();
        by_depth.dedup_by(|(depth, _), (kept, _)| *depth - *kept < *depth / 8);
        let kept = BTreeSet::from_iter(by_depth.into_iter().map(|(_, place)| place));
        anchors.retain(|place, _| kept.contains(place));
    }

    fn is_recent(&self, taken: Millis) -> bool {
        taken > self.state.swept.saturating_sub(self.window)
    }

    fn find_oldest_recent(&mut self) {
        let times = self.rows.values().map(|entry| entry.taken);
        self.oldest_recent = times.filter(|taken| self.is_recent(*taken)).min();
    }

    fn state_mut(&mut self) -> &mut State {
        self.state_has_changed = true;
        &mut self.state
    }

    /// What must be stored since this was last called.
    pub fn take_changes(&mut self) -> Positions {
        let mut changes = Vec::from_iter(self.obsolete.drain(..).map(|name| (name, None)));
        for page in std::mem::take(&mut self.changed_pages) {
            let places = self.pages.remove(&page).unwrap_or_default();
            let rows = places.into_iter().filter_map(|place| Some((place, self.rows.get(&place)?)));
            let rows = Vec::from_iter(rows.filter(|(_, entry)| entry.page == page));
            changes.push((format!("{PAGE}{page}"), (!rows.is_empty()).then(|| encode(&rows))));
            if !rows.is_empty() {
                self.pages.insert(page, rows.iter().map(|row| row.0).collect());
            }
        }
        if std::mem::take(&mut self.state_has_changed) {
            changes.push((STATE.to_owned(), Some(encode(&self.state))));
        }
        changes
    }
}
