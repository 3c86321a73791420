//! Keeps the positions of remote files, and knows which are due, from one listing to the next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::globs::{Globs, Listing};
use super::store::File;
use crate::codec::{Page, Rules};
use crate::connector::file::lifecycle::Verdict;
use crate::connector::file::pass::{self, PassStep};
use crate::connector::file::position::{Position, Stamp, State};
use crate::connector::file::positions::Positions;
use crate::connector::file::tracker::{REMEMBER_MISSING, mend, next_version, revived};
use crate::message::{Id, Millis};

/// Each try costs a request, so the wait before it is as long as the trouble has lasted, within these.
const SHORTEST_RETRY: Millis = 10_000;
const LONGEST_RETRY: Millis = 3_600_000;

pub struct Tracker {
    pub node: String,
    pub rules: Arc<Rules>,
    pub globs: Arc<Globs>,
    pub watch: bool,
    /// How long a file must be seen unchanged before it is read.
    settle: Duration,
    pub positions: Positions,
    pub listing: Listing,
    /// When the listing began.
    listed: Option<Millis>,
    /// The listed files that are not finished.
    pending: BTreeMap<String, Pending>,
}

struct Pending {
    stamp: Stamp,
    /// A listing that begins after this shows that it has settled. `None` once one has.
    settles_at: Option<Instant>,
    /// It was not there, or not as it is, at this time.
    read_up_to: Option<Millis>,
    /// How many passes have failed since one got further.
    failures: u32,
    set_aside: Option<Trouble>,
}

/// Why a file cannot be read or taken away.
pub struct Trouble {
    pub error: String,
    since: Millis,
    /// `None` if no other try would help.
    pub retry_at: Option<Millis>,
}

impl Trouble {
    /// Puts `error` in the place of the `last` trouble, and returns whether it is news.
    pub fn note(last: &mut Option<Self>, error: &str, is_final: bool, now: Millis) -> bool {
        let since = last.as_ref().map_or(now, |it| it.since);
        let retry_at =
            (!is_final).then(|| now + (now - since).clamp(SHORTEST_RETRY, LONGEST_RETRY));
        let trouble = Self { error: error.to_owned(), since, retry_at };
        last.replace(trouble).is_none_or(|last| last.error != error)
    }

    pub fn is_due(&self, now: Millis) -> bool {
        // The clock may have been set back.
        self.retry_at.is_some_and(|time| time <= now || time > now + LONGEST_RETRY)
    }
}

impl Tracker {
    pub fn new(node: &str, rules: Rules, globs: Globs, watch: bool, settle: Duration) -> Self {
        Self {
            node: node.to_owned(),
            rules: rules.into(),
            globs: globs.into(),
            watch,
            settle,
            positions: Positions::default(),
            listing: Listing::default(),
            listed: None,
            pending: BTreeMap::new(),
        }
    }

    pub fn reset(&mut self, positions: Positions) {
        (self.positions, self.listing) = (positions, Listing::default());
        (self.listed, self.pending) = (None, BTreeMap::new());
    }

    /// Takes in a listing that began at `began`, and returns the names that are due. It leaves alone
    /// the files that are being taken away.
    pub fn observe(
        &mut self,
        listing: Listing,
        (began, now): (Instant, Millis),
        is_claimed: impl Fn(&str) -> bool,
        page: &mut Page,
    ) -> VecDeque<String> {
        let (mut earlier, mut due) = (std::mem::take(&mut self.pending), VecDeque::new());
        let read_up_to = self.listed.replace(now);
        for (name, file) in listing.files.iter().filter(|(name, _)| !is_claimed(name)) {
            let (stamp, known) = (file.version.stamp(), earlier.remove(name));
            match self.positions.get(name) {
                // A run that does not watch must end, however many files keep coming.
                None if read_up_to.is_some() && !self.watch => continue,
                None => {
                    let identity = Id::of(&self.node);
                    self.positions.add(name, Position { identity, ..Position::default() });
                }
                Some(position) if position.missing_since.is_some() => {
                    self.positions.put(name, revived(&self.node, name, position, stamp, now));
                }
                Some(_) => {}
            }
            let Some(position) = self.positions.get(name) else { continue };
            if position.covers(&stamp) && !position.is_set_aside {
                continue;
            }
            let mut pending = match known {
                Some(known) if known.stamp == stamp => known,
                known => {
                    let is_settled = self.settle.is_zero() || position.stamp == stamp;
                    let waited = known.filter(|it| it.set_aside.is_none());
                    Pending {
                        stamp,
                        settles_at: (!is_settled).then(|| Instant::now() + self.settle),
                        read_up_to: waited.map_or(read_up_to, |it| it.read_up_to),
                        failures: 0,
                        set_aside: None,
                    }
                }
            };
            pending.settles_at.take_if(|time| *time <= began);
            if pending.settles_at.is_none()
                && pending.set_aside.as_ref().is_none_or(|it| it.is_due(now))
            {
                due.push_back(name.clone());
            }
            self.pending.insert(name.clone(), pending);
        }
        self.listing = listing;
        let is_news = |(name, position): &(&String, &Position)| {
            !self.listing.files.contains_key(*name)
                && !is_claimed(name)
                && position.missing_since.is_none_or(|since| now - since >= REMEMBER_MISSING)
        };
        let missing = self.positions.iter().filter(is_news).map(|(name, _)| name.clone());
        for name in Vec::from_iter(missing) {
            let was_due = |it: &Pending| it.settles_at.is_none() && it.set_aside.is_none();
            self.lose(&name, earlier.get(&name).is_some_and(was_due), now, page);
        }
        due
    }

    /// Takes in that a file is not listed, or has not been for long enough to be forgotten.
    fn lose(&mut self, name: &str, was_due: bool, now: Millis, page: &mut Page) {
        let Some(mut position) = self.positions.remove(name) else { return };
        if position.missing_since.is_some() {
            return;
        }
        let is_wanted =
            name.strip_prefix(&self.globs.root).is_some_and(|it| self.globs.matches(it));
        let is_begun = position.state == State::Reading;
        if is_wanted && (was_due || (is_begun && (position.has_given() || !position.is_set_aside)))
        {
            self.scrap_unread(name, &position, page);
        }
        mend(name, &mut position, page);
        if position.state != State::New || position.revision.is_some() {
            self.positions.put(name, Position { missing_since: Some(now), ..position });
        }
    }

    fn scrap_unread(&self, name: &str, position: &Position, page: &mut Page) {
        let cause = format!(
            "it was removed or replaced when only {} bytes had been read: give each upload a name \
             of its own, and put the rest in a new file if you have it",
            position.cursor.offset
        );
        pass::scrap_unread(&self.rules, name, position, &cause, page);
    }

    /// Takes in that a file differs from what was read of it.
    pub fn replace(&mut self, name: &str, page: &mut Page) {
        let Some(position) = self.positions.get(name) else { return };
        // Writing a new version is how a file that is set aside is mended.
        if position.state == State::Reading && !position.is_set_aside {
            self.scrap_unread(name, position, page);
        }
        self.positions.put(name, next_version(&self.node, name, position));
    }

    /// Takes the `position` that a pass has after `step`.
    pub fn advance(
        &mut self,
        name: &str,
        position: Position,
        step: Option<PassStep>,
        page: &mut Page,
    ) {
        let is_past = self.positions.advance(name, position, step, page) == Some(true);
        if step == Some(PassStep::Drained) {
            self.pending.remove(name);
        } else if let Some(pending) = self.pending.get_mut(name).filter(|_| is_past) {
            (pending.failures, pending.set_aside) = (0, None);
        }
    }

    /// Counts a pass that has failed while the store was in reach, and returns how many have.
    pub fn count_failure(&mut self, name: &str) -> u32 {
        let Some(pending) = self.pending.get_mut(name) else { return u32::MAX };
        pending.failures = pending.failures.saturating_add(1);
        pending.failures
    }

    pub fn is_set_aside(&self, name: &str) -> bool {
        self.pending.get(name).is_some_and(|it| it.set_aside.is_some())
    }

    /// Unless its content is to blame, the file is tried again though it has not changed.
    pub fn set_aside(
        &mut self,
        name: &str,
        (error, is_malformed): (&str, bool),
        now: Millis,
        page: &mut Page,
    ) {
        self.positions.update(name, |position| position.is_set_aside = true);
        page.fetched.mended.retain(|mended| mended != name);
        if let Some((position, pending)) = self.positions.get(name).zip(self.pending.get_mut(name))
            && Trouble::note(&mut pending.set_aside, error, is_malformed, now)
            && self.watch
        {
            page.fetched.scrap.push(pass::unreadable(&self.rules, name, position, error));
        }
    }

    /// Makes each file that is set aside as malformed due, and returns whether there is any.
    pub fn try_again(&mut self) -> bool {
        let troubles = self.pending.values_mut().filter_map(|it| it.set_aside.as_mut());
        let mut is_any = false;
        for trouble in troubles.filter(|it| it.retry_at.is_none()) {
            (trouble.retry_at, is_any) = (Some(Millis::MIN), true);
        }
        is_any
    }

    /// `None` while the source is not finished with a listed file.
    pub fn verdict(&self, name: &str, file: &File) -> Option<Verdict> {
        let position = self.positions.get(name)?;
        match self.pending.get(name) {
            Some(pending) => {
                let trouble = pending.set_aside.as_ref().filter(|it| it.retry_at.is_none())?;
                Some(Verdict::Unreadable(trouble.error.clone()))
            }
            None => position.covers(&file.version.stamp()).then(|| Verdict::of(position)),
        }
    }

    /// Takes in that the host has taken a file away, and returns its position.
    pub fn forget(&mut self, name: &str, page: &mut Page) -> Option<Position> {
        self.pending.remove(name);
        self.listing.files.remove(name);
        let mut position = self.positions.remove(name)?;
        mend(name, &mut position, page);
        Some(position)
    }

    fn awaited(&self) -> impl Iterator<Item = &Pending> {
        self.pending.values().filter(|it| it.set_aside.is_none())
    }

    /// How long it is until another listing can bring an unread file further, if there is one.
    pub fn wait(&self) -> Option<Duration> {
        let now = Instant::now();
        let waits = self.awaited().map(|it| it.settles_at.unwrap_or(now));
        Some(waits.min()?.saturating_duration_since(now))
    }

    /// All that was there at this time has been read, or is set aside.
    pub fn watermark(&self) -> Option<Millis> {
        self.awaited().map(|it| it.read_up_to).fold(self.listed, Option::min)
    }

    pub fn unfinished(&self) -> Vec<String> {
        let has_begun = |name: &&String| self.positions.get(name).is_some_and(Position::has_begun);
        self.pending.keys().filter(has_begun).cloned().collect()
    }

    /// That of the first file that is set aside.
    pub fn error(&self) -> Option<&str> {
        self.pending.values().find_map(|it| Some(it.set_aside.as_ref()?.error.as_str()))
    }
}
