//! Keeps each position with its file, as files come, go, are renamed and are rotated.
//!
//! Every listed file has a position, and every position that is not finished is pending.

mod rotations;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::listing::Listing;
use super::pattern::Patterns;
use super::pending::{Pending, SETTLE};
use super::position::{Position, Stamp, State};
use super::positions::Positions;
use super::rotation::Successor;
use super::siblings::{Siblings, Suffix};
use crate::codec::{Page, Rules};
use crate::message::{Id, Millis};

/// How long the position of a file that has gone is kept, in case it comes back.
pub const REMEMBER_MISSING: Millis = 7 * 24 * 3_600_000;
const FORGET_INTERVAL: Millis = 3_600_000;

pub struct Tracker {
    pub node: String,
    pub rules: Arc<Rules>,
    pub watch: bool,
    pub listing: Listing,
    pub positions: Positions,
    pub pending: BTreeMap<String, Pending>,
    siblings: Siblings,
    /// The logs of which a file has left for a place not yet known, and since when.
    in_doubt: HashMap<String, Millis>,
    /// When the round began.
    pub now: Millis,
    /// All that was there at this time had been listed before this round.
    listed_before: Option<Millis>,
    forget_at: Millis,
}

/// What a turn has learnt of its file.
#[derive(Clone, Copy, Default)]
pub struct Evidence<'a> {
    /// Its name, if it differs from what was read.
    pub replaced: Option<&'a str>,
    /// Whether it is quiet, and no writer is known to have it open.
    pub is_at_rest: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traced {
    /// Each position is with its file.
    InPlace,
    Moved,
    /// It is too early to tell.
    InDoubt,
}

impl Tracker {
    pub fn new(node: &str, patterns: Arc<Patterns>, rules: Arc<Rules>, watch: bool) -> Self {
        Self {
            node: node.to_owned(),
            rules,
            watch,
            listing: Listing::new(patterns, watch),
            positions: Positions::default(),
            pending: BTreeMap::new(),
            siblings: Siblings::default(),
            in_doubt: HashMap::new(),
            now: 0,
            listed_before: None,
            forget_at: Millis::MIN,
        }
    }

    /// Forgets all that it knows, and takes `positions`.
    pub fn reset(&mut self, positions: Positions) {
        if self.listing.as_of.is_some() {
            let patterns = self.listing.patterns.clone();
            *self = Self::new(&self.node, patterns, self.rules.clone(), self.watch);
        }
        for (name, _) in positions.iter().filter(|(name, it)| it.is_rotated_copy(name)) {
            self.listing.follow(name, true);
        }
        self.positions = positions;
    }

    /// Takes in what has happened to the files since the last round.
    pub fn refresh(&mut self, now: Millis, page: &mut Page) {
        let last = std::mem::replace(&mut self.now, now);
        self.pending.values_mut().for_each(|pending| pending.tick(last, now));
        (self.listed_before, self.siblings) = (self.listing.as_of, Siblings::default());
        self.listing.refresh(now);
        let mut changed = self.listing.take_changed();
        if self.listed_before.is_none() {
            changed.extend(self.positions.iter().map(|(name, _)| name.clone()));
        }
        changed.iter().for_each(|name| self.observe(name));
        self.follow_renames(page);
        let is_missing = |name: &&String| {
            self.listing.get(name).is_none() && !self.listing.is_out_of_sight(name)
        };
        let missing: Vec<String> = self.pending.keys().filter(is_missing).cloned().collect();
        let mut logs: BTreeSet<String> = self.in_doubt.keys().cloned().collect();
        for name in missing {
            if self.listing.patterns.look_up(&name).is_none() {
                logs.insert(self.log_of(&name));
            } else {
                self.leave_if_unwanted(&name, page);
            }
        }
        for log in logs {
            self.trace(&log, Evidence::default(), page);
        }
        self.forget_missing();
    }

    /// Takes a file that is there as missing, if no glob has it any longer.
    fn leave_if_unwanted(&mut self, name: &str, page: &mut Page) {
        self.relist(name);
        if self.listing.get(name).is_none() {
            self.pending.remove(name);
            self.positions.update(name, |position| {
                position.missing_since.get_or_insert(self.now);
                mend(name, position, page);
            });
        }
    }

    /// Takes in the listing's entry for `name`.
    fn observe(&mut self, name: &str) {
        let stamp = self.listing.get(name).map(|found| found.stamp);
        match (self.positions.get(name), stamp) {
            (None, None) => return drop(self.pending.remove(name)),
            (None, Some(stamp)) => {
                let identity = Id::of(&self.node);
                self.positions.add(name, Position { identity, stamp, ..Position::default() });
            }
            (Some(Position { missing_since: Some(_), .. }), Some(stamp)) => {
                self.revive(name, stamp)
            }
            _ => {}
        }
        let Some(position) = self.positions.get(name) else { return };
        let is_done = match stamp {
            Some(stamp) => position.covers(&stamp) && !position.is_set_aside,
            // A log that was missing can have come and been rotated while the host was stopped.
            None => {
                position.missing_since.is_some()
                    && (self.listed_before.is_some() || position.log.is_none())
            }
        };
        if is_done {
            self.pending.remove(name);
            return;
        }
        let new = || Pending::new(stamp.unwrap_or(position.stamp), self.now, self.listed_before);
        let pending = self.pending.entry(name.to_owned()).or_insert_with(new);
        pending.observe(stamp.unwrap_or(pending.stamp), self.now);
    }

    /// A file with `stamp` has come under a name that was missing.
    fn revive(&mut self, name: &str, stamp: Stamp) {
        let Some(position) = self.positions.get(name) else { return };
        self.positions.put(name, revived(&self.node, name, position, stamp, self.now));
    }

    fn next_version(&self, name: &str, position: &Position) -> Position {
        next_version(&self.node, name, position)
    }

    /// Moves the position of each file that has a new name, unless it is that of a rotated copy.
    fn follow_renames(&mut self, page: &mut Page) {
        let inode_at = |name: &str| self.listing.get(name).map(|found| found.stamp.inode);
        let renamed = |new: &String| {
            let stamp = self.listing.get(new)?.stamp;
            let old = self.positions.name_of(stamp.inode)?;
            let is_renamed =
                inode_at(old) != Some(stamp.inode) && self.log_of(old) != self.log_of(new);
            is_renamed.then(|| (old.clone(), (new.clone(), stamp)))
        };
        let renames: BTreeMap<_, _> = self.pending.keys().filter_map(renamed).collect();
        let mut moves = Vec::new();
        for (old, (name, stamp)) in &renames {
            let Some(mut position) = self.positions.remove(old) else { continue };
            // An editor moves a file to `a.csv~` before it writes the next version.
            if Suffix::of(name, old).is_some() && position.has_given() {
                self.put_next(
                    old,
                    Position { is_set_aside: false, ..self.next_version(old, &position) },
                );
            }
            let successor = Successor { name: name.clone(), stamp: *stamp, likeness: None };
            let pending = self.pending.remove(old);
            mend(old, &mut position, page);
            position.log = None;
            moves.extend(
                (position.state != State::New).then_some((old, position, pending, successor)),
            );
        }
        for (old, position, pending, successor) in moves {
            if let Some(mut overwritten) = self.positions.remove(&successor.name) {
                self.report_gone(&successor.name, &overwritten, false, page);
                mend(&successor.name, &mut overwritten, page);
            }
            self.carry(old, position, pending, &successor);
        }
        for (old, (new, _)) in &renames {
            self.relist(old);
            self.relist(new);
        }
    }

    /// Looks at `name` again after its position has changed.
    pub fn relist(&mut self, name: &str) {
        let is_copy = self.positions.get(name).is_some_and(|it| it.is_rotated_copy(name));
        self.listing.follow(name, is_copy);
        self.observe(name);
    }

    /// Gives `name` another position, or none, after the host has moved a file from or to it.
    pub fn replace(&mut self, name: &str, position: Option<Position>, page: &mut Page) {
        if let Some(mut old) = self.positions.remove(name) {
            mend(name, &mut old, page);
        }
        self.pending.remove(name);
        self.listing.follow(name, position.as_ref().is_some_and(|it| it.is_rotated_copy(name)));
        if let Some(position) = position {
            self.positions.put(name, position);
        }
    }

    /// Takes in that `name` has been read to its end and closed.
    pub fn finish(&mut self, name: &str) {
        self.pending.remove(name);
        // What is later saved as `a.csv.bak` is no part of `a.csv`.
        let log = self.positions.get(name).and_then(|position| position.log.as_ref());
        if log.is_some_and(|log| Suffix::of(name, log) == Some(Suffix::Other)) {
            self.positions.update(name, |position| position.log = None);
            self.relist(name);
        }
    }

    fn forget_missing(&mut self) {
        if self.now < self.forget_at {
            return;
        }
        self.forget_at = self.now + FORGET_INTERVAL;
        let is_old = |since: Millis| self.now - since >= REMEMBER_MISSING;
        let old = self.positions.iter().filter(|(_, it)| it.missing_since.is_some_and(is_old));
        for name in old.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.positions.remove(&name);
            self.pending.remove(&name);
        }
    }

    /// Whether it has yet to find where some log's file has gone.
    pub fn is_in_doubt(&self) -> bool {
        !self.in_doubt.is_empty()
    }

    /// The names that messages have carried of the files that are not finished or are set aside.
    pub fn unfinished(&self) -> Vec<String> {
        let mut names = BTreeSet::new();
        for name in self.pending.keys() {
            let position = self.positions.get(name);
            if let Some(position) = position.filter(|it| it.has_begun()) {
                names.extend(position.old_names.iter().chain([name]));
            }
        }
        names.into_iter().cloned().collect()
    }
}

/// The position for a file with `stamp` that has come under the name of a missing one.
pub fn revived(node: &str, name: &str, position: &Position, stamp: Stamp, now: Millis) -> Position {
    let then = position.stamp;
    let is_back = (then.len, then.modified_nanos) == (stamp.len, stamp.modified_nanos)
        || (then.inode.is_unique() && then.inode == stamp.inode);
    // A file that is saved by removing it and writing it again is gone only for a moment.
    let is_brief = position.missing_since.is_some_and(|since| now - since < SETTLE);
    let may_be_mended = position.is_set_aside;
    match is_back || is_brief || may_be_mended || position.state == State::New {
        true => Position { missing_since: None, ..position.clone() },
        false => next_version(node, name, position),
    }
}

pub fn next_version(node: &str, name: &str, position: &Position) -> Position {
    if position.has_given() {
        tracing::warn!(node, "{name}: the file has changed, and is read anew");
    }
    position.next_version()
}

/// Says that the file called `name` is no longer set aside, if it was.
pub fn mend(name: &str, position: &mut Position, page: &mut Page) {
    if std::mem::take(&mut position.is_set_aside) {
        page.fetched.mended.push(name.to_owned());
    }
}
