//! Carries positions to the copies that rotation makes, and reports the lines that no copy has.

use super::{Evidence, Traced, Tracker, mend};
use crate::codec::Page;
use crate::connector::file::content::Content;
use crate::connector::file::pass::{self, Likeness};
use crate::connector::file::pattern::{Found, is_absent};
use crate::connector::file::pending::{BUSY_WAIT, Pending, SETTLE};
use crate::connector::file::position::{Checkpoint, Position, Stamp, State};
use crate::connector::file::rotation::{Family, Rotation, Successor, shares_lines};
use crate::connector::file::siblings::{Suffix, stems};
use std::collections::{BTreeMap, BTreeSet};
use std::io;

impl Tracker {
    /// The log that `name` is a rotated copy of, or else `name` itself.
    pub fn log_of(&self, name: &str) -> String {
        let stated = self.positions.get(name).and_then(|position| position.log.as_deref());
        let known = || stems(name).find(|stem| self.positions.get(stem).is_some());
        stated.or_else(known).unwrap_or(name).to_owned()
    }

    /// Whether the file called `name`, which now has `stamp`, must be traced before it is read.
    pub fn may_have_rotated(&self, name: &str, stamp: Stamp) -> bool {
        let (Some(position), Some(pending)) = (self.positions.get(name), self.pending.get(name))
        else {
            return false;
        };
        let is_fresh = position.state == State::New && position.stamp.len > 0;
        let is_unsure = !stamp.extends(&position.stamp)
            || pending.is_behind(self.now)
            || (position.is_at_start() && !is_fresh);
        // A new file can be the copy of one that has been emptied or removed since it was listed.
        let has_changed = |stem: &str| {
            let live = self.positions.get(stem).filter(|it| it.missing_since.is_none());
            let stamp = || self.listing.patterns.look_up(stem).map(|found| found.stamp);
            live.is_some_and(|position| stamp() != Some(position.stamp))
        };
        (stamp != position.stamp && is_unsure)
            || (position.is_at_start() && stems(name).any(has_changed))
            || self.in_doubt.contains_key(&self.log_of(name))
    }

    /// Whether `content`, of the file called `name`, only repeats a log that is still there.
    pub fn is_spare_copy(&self, name: &str, content: &Content) -> bool {
        let repeats = |stem: &&str| {
            let log = self.listing.get(stem).and_then(|found| Content::open(&found.path).ok());
            log.is_some_and(|log| content.is_start_of(&log))
        };
        let is_unread = |position: &Position| position.is_at_start() && position.log.is_none();
        let stem =
            stems(name).filter(|_| self.positions.get(name).is_some_and(is_unread)).find(repeats);
        if let Some(stem) = stem {
            tracing::info!(node = self.node, "{name} is not read, as it is a copy of {stem}");
        }
        stem.is_some()
    }

    /// Matches the positions of the log that `name` belongs to with the files that are there now.
    pub fn trace(&mut self, name: &str, evidence: Evidence, page: &mut Page) -> Traced {
        let log = self.log_of(name);
        let since = self.in_doubt.get(&log).map_or(self.now, |&since| since.min(self.now));
        // A file that is being saved again is empty or missing for a moment.
        let is_there = self.listing.get(&log).is_some() && self.pending.contains_key(&log);
        let wait = if is_there { BUSY_WAIT } else { SETTLE };
        let is_final = !self.watch || evidence.is_at_rest || self.now - since >= wait;
        let traced = match self.find_rotation(&log, evidence.replaced, is_final) {
            Err(error) if is_final && !is_absent(&error) => {
                tracing::warn!(
                    node = self.node,
                    "cannot look for a rotated copy of {log}: {error}"
                );
                Ok(Some(self.without_copies(&log, evidence.replaced)))
            }
            traced => traced,
        };
        self.in_doubt.remove(&log);
        match traced {
            Ok(Some(rotation)) => self.apply(&log, rotation, page),
            _ => {
                self.in_doubt.insert(log, since);
                Traced::InDoubt
            }
        }
    }

    /// The positions of `log` and of its rotated copies, but for those known to be missing.
    fn members<'a>(&'a self, log: &'a str) -> impl Iterator<Item = (&'a str, &'a Position)> {
        let is_member = move |(name, position): &(&str, &Position)| {
            (position.missing_since.is_none() || self.pending.contains_key(*name))
                && self.log_of(name) == log
        };
        self.positions.starting_with(log).map(|(name, it)| (name.as_str(), it)).filter(is_member)
    }

    /// `None` if a file has left, and its copy may yet appear.
    fn find_rotation(
        &mut self,
        log: &str,
        replaced: Option<&str>,
        is_final: bool,
    ) -> io::Result<Option<Rotation>> {
        let patterns = &self.listing.patterns;
        let names = self.siblings.of(log, patterns)?;
        // A sibling that is read in its own right is no one's copy.
        let is_apart = |name: &String| {
            let position = self.positions.get(name).filter(|it| it.missing_since.is_none());
            position.is_some_and(Position::has_given) && self.log_of(name) != log
        };
        let look_up = |name: String| patterns.look_up(&name).map(|found| (name, found));
        let mut files: BTreeMap<String, Found> =
            names.into_iter().filter(|name| !is_apart(name)).filter_map(look_up).collect();
        // A name that is not UTF-8 can be found only in the listing.
        let unspelt = self.listing.get(log).filter(|found| found.path.to_str().is_none());
        files.extend(unspelt.map(|found| (log.to_owned(), found.clone())));
        let has_siblings = files.keys().any(|name| name != log);
        let is_suspect = replaced.is_some() || self.in_doubt.contains_key(log);
        if !has_siblings
            && !is_suspect
            && self
                .members(log)
                .all(|(name, position)| files.contains_key(name) && position.state != State::New)
        {
            // The next pass checks the file.
            return Ok(Some(Rotation::default()));
        }
        let (positions, rules) = (self.members(log).collect(), &self.rules);
        let family =
            Family { log, files: &files, positions, rules, replaced, takes_any_suffix: is_final };
        let rotation = family.trace()?;
        let is_beyond_doubt = |name: &String| {
            self.positions.get(name).is_none_or(|position| match position.state {
                State::New => position.stamp.len == 0 || files.contains_key(name),
                State::Finished if position.is_rotated_copy(name) => self.siblings.are_current(),
                State::Finished => files.is_empty(),
                State::Reading | State::Drained => false,
            })
        };
        let mut lost = rotation.departures.iter().filter(|(_, copy)| copy.is_none());
        Ok((is_final || lost.all(|(name, _)| is_beyond_doubt(name))).then_some(rotation))
    }

    /// What is known to have left when the siblings of `log` cannot be read.
    fn without_copies(&self, log: &str, replaced: Option<&str>) -> Rotation {
        let has_left = |name: &&str| replaced == Some(name) || self.listing.get(name).is_none();
        let departures = self.members(log).map(|(name, _)| name).filter(has_left);
        let departures = departures.map(|name| (name.to_owned(), None)).collect();
        Rotation { departures, missed: Vec::new(), has_newer_copy: replaced == Some(log) }
    }

    fn apply(&mut self, log: &str, rotation: Rotation, page: &mut Page) -> Traced {
        let Rotation { departures, missed, has_newer_copy } = rotation;
        let first = self.positions.get(log).map(Position::successor).unwrap_or_default();
        let read_up_to = self.pending.get(log).map_or(self.listed_before, |it| it.read_up_to);
        // What came to an empty log is in the generations that were missed.
        if let Some(pending) = self.pending.get_mut(log).filter(|_| !missed.is_empty()) {
            pending
                .unread_at
                .take_if(|_| self.positions.get(log).is_some_and(|it| it.stamp.len == 0));
        }
        let (mut touched, mut moves) = (BTreeSet::new(), Vec::new());
        for (name, copy) in departures {
            let Some(mut position) = self.positions.remove(&name) else { continue };
            let is_rotated =
                |copy: &Successor| Suffix::of(&copy.name, log) == Some(Suffix::Rotated);
            match &copy {
                Some(copy) => {
                    if lacks_unread(&position, copy) {
                        self.report_gone(&name, &position, false, page);
                    }
                    mend(&name, &mut position, page);
                    let path = |name| self.listing.patterns.look_up(name).map(|it| it.path);
                    let is_backup = name == log
                        && path(log)
                            .zip(path(&copy.name))
                            .is_some_and(|(new, old)| shares_lines(&new, &old));
                    if name == log && is_rotated(copy) && !is_backup {
                        self.put_next(
                            log,
                            Position { log: Some(name.clone()), ..position.successor() },
                        );
                    } else if is_backup || (!position.is_rotated_copy(&name) && !is_rotated(copy)) {
                        self.put_next(&name, self.next_version(&name, &position));
                    }
                }
                None => self.lose(&name, position.clone(), name == log && has_newer_copy, page),
            }
            if let Some(copy) = copy {
                touched.insert(copy.name.clone());
                moves.push((name.clone(), position, self.pending.remove(&name), copy));
            }
            touched.insert(name);
        }
        for (old, position, pending, copy) in moves {
            self.carry(&old, Position { log: Some(log.to_owned()), ..position }, pending, &copy);
        }
        for name in missed {
            let known = self.positions.get(&name).filter(|it| it.missing_since.is_none());
            if known.is_some_and(Position::has_given) {
                continue;
            }
            let is_followed = known.is_some_and(|position| position.log.is_some());
            let Some(Found { stamp, .. }) = self.listing.patterns.look_up(&name) else { continue };
            if is_followed {
                let renew = |it: &mut Position| (it.stamp, it.state) = (stamp, State::New);
                self.positions.update(&name, renew);
                continue;
            }
            let log = Some(log.to_owned());
            self.positions
                .put(&name, Position { stamp, log, is_set_aside: false, ..first.clone() });
            self.pending.insert(name.clone(), Pending::new(stamp, self.now, read_up_to));
            touched.insert(name);
        }
        touched.iter().for_each(|name| self.relist(name));
        if let Some(pending) = self.pending.get_mut(log).filter(|_| !touched.is_empty()) {
            pending.read_up_to = pending.read_up_to.min(read_up_to);
        }
        if touched.is_empty() { Traced::InPlace } else { Traced::Moved }
    }

    /// Stores the position of the next file to be called `name`, which need not be there yet.
    pub(super) fn put_next(&mut self, name: &str, position: Position) {
        self.listing.follow(name, false);
        let missing_since = self.listing.get(name).is_none().then_some(self.now);
        self.positions.put(name, Position { missing_since, ..position });
    }

    /// Takes in that the file of `position` is nowhere to be found.
    pub(super) fn lose(
        &mut self,
        name: &str,
        mut position: Position,
        was_rotated: bool,
        page: &mut Page,
    ) {
        self.listing.follow(name, false);
        let is_there = self.listing.get(name).is_some();
        // Writing a new version is how a file that is set aside is mended.
        if !(is_there && position.is_set_aside) {
            self.report_gone(name, &position, was_rotated && position.has_given(), page);
        }
        if let Some(pending) = self.pending.get_mut(name) {
            pending.unread_at = None;
        }
        if is_there && !position.is_rotated_copy(name) {
            return self.positions.put(name, self.next_version(name, &position));
        }
        mend(name, &mut position, page);
        self.pending.remove(name);
        let is_worth_keeping = position.state != State::New || position.is_vacant();
        if is_worth_keeping && !position.is_rotated_copy(name) {
            position.missing_since.get_or_insert(self.now);
            self.positions.put(name, position);
        }
    }

    /// Scraps what is known to have been unread in the file of `position`, or `may_have_been`.
    pub(super) fn report_gone(
        &self,
        name: &str,
        position: &Position,
        may_have_been: bool,
        page: &mut Page,
    ) {
        let now = self.listing.get(name).map(|found| found.stamp);
        let unread_at = self.pending.get(name).and_then(|pending| pending.unread_at);
        let had_unread = unread_at.is_some_and(|then| !now.is_some_and(|now| now.extends(&then)))
            || (position.state == State::Reading
                && (position.has_given() || !position.is_set_aside));
        let offset = position.cursor.offset;
        let cause = if had_unread {
            format!("it was removed, emptied or replaced when only {offset} bytes had been read")
        } else if may_have_been {
            format!("it was rotated, and any lines after its first {offset} bytes were not read")
        } else {
            return;
        };
        let cause = format!(
            "{cause}, and no copy that can be read has the rest: keep files and rotated logs for \
             longer, plain or as gzip, and put the rest in a new file if you have it"
        );
        pass::scrap_unread(&self.rules, name, position, &cause, page);
    }

    /// Puts `position`, which was that of `old`, under the name of its `successor`.
    pub(super) fn carry(
        &mut self,
        old: &str,
        mut position: Position,
        pending: Option<Pending>,
        successor: &Successor,
    ) {
        let Successor { name, stamp, likeness } = successor;
        if position.has_given() && !position.old_names.iter().any(|known| known == old) {
            position.old_names.push(old.to_owned());
        }
        if !position.has_given() {
            // Only its length and time can show where it has gone after the next rotation.
            position = Position { stamp: *stamp, log: position.log.take(), ..position.successor() };
        } else if likeness.is_some() {
            position.state = match (position.state, likeness) {
                (_, Some(Likeness::Shorter)) => State::Finished,
                (State::Finished, _) => State::Drained,
                (state, _) => state,
            };
            (position.checkpoint, position.ends) = (Checkpoint::default(), None);
        }
        if likeness.is_some() || stamp.is_unwritten_since(&position.stamp) {
            position.stamp = *stamp;
        }
        if position.covers(stamp) {
            position.old_names.clear();
        }
        self.positions.put(name, Position { missing_since: None, ..position });
        let read_up_to = pending.map_or(self.listed_before, |pending| pending.read_up_to);
        self.pending.insert(name.clone(), Pending::new(*stamp, self.now, read_up_to));
    }
}

/// Whether the log of `position` was seen to be longer than its plain `copy` is.
fn lacks_unread(position: &Position, copy: &Successor) -> bool {
    let is_plain = |name: &str| !name.ends_with(".gz");
    copy.likeness == Some(Likeness::Shorter)
        || (is_plain(&copy.name) && copy.stamp.len < position.stamp.len)
}
