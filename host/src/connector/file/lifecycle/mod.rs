//! Moves or deletes the files that a source is done with, and those that it cannot read.
//!
//! It works between the source's rounds. A page stores a claim on each file that is due. Once that
//! page is on disk, so is all that the file gave, and the claim is carried out. A later page drops
//! the claim together with the file's position, so the next file of that name is a new one.

mod claim;
mod store;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub(super) use self::claim::Claim;
use self::claim::Fate;
use self::store::Store;
pub(super) use self::store::{MAX_NAME_BYTES, other_name};
use super::content::Content;
use super::pass;
use super::pattern::Found;
use super::pending::{SETTLE, UNSEEN_CLOSE};
use super::position::{Position, Stamp};
use super::tracker::Tracker;
use super::writer::Writer;
use crate::codec::{Page, Rules};
use crate::engine::roles::Progress;
use crate::message::{Id, Message, Millis, Reason, Scrap};

/// Starts the name that a file has while it is being taken away. No glob matches it.
pub const HIDDEN_PREFIX: &str = ".millrace-";

/// How long a watched file must be unchanged, and the time between tries at one.
const QUIET: Millis = UNSEEN_CLOSE;
pub const CLAIMS_IN_A_PAGE: usize = 1024;
/// The rest between polls while claims are being committed.
pub const COMMIT_REST: Duration = Duration::from_millis(25);

#[derive(Clone, Debug, PartialEq)]
pub enum Disposal {
    /// Into this folder.
    Move(PathBuf),
    Delete,
}

/// What becomes of a source's files. By default they stay.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Disposals {
    pub done: Option<Disposal>,
    pub failed: Option<Disposal>,
}

/// What the source has made of a file.
#[derive(Serialize, Deserialize)]
pub enum Verdict {
    /// All of it is in messages or in scrap.
    Read,
    /// It has been read, but its scrap lacks some of its bytes.
    ReadInPart,
    /// It cannot be read on, for this cause.
    Unreadable(String),
}

impl Verdict {
    /// For a file that has been read to its end.
    pub(super) fn of(position: &Position) -> Self {
        match position.has_partial_scrap || position.is_damaged {
            true => Self::ReadInPart,
            false => Self::Read,
        }
    }

    /// Keeps the cause for a file that was moved as unreadable, whose scrap as such goes with it.
    pub(super) fn scrap_failure(
        &self,
        id: Id,
        (name, position): (&str, &Position),
        rules: &Arc<Rules>,
        page: &mut Page,
    ) {
        let Self::Unreadable(cause) = self else { return };
        let origin = pass::origin(rules, name, position);
        let message = Message { id, ..origin.message(&[], 0, 0) };
        let moved = "it has been moved as `failed` says, and can be put back once it is mended";
        if position.has_given() {
            page.scrap_unknown_records(message, Reason::Gone, &format!("{moved}: {cause}"));
        } else {
            let error = format!("{name}: {moved}: {cause}");
            page.fetched.scrap.push(Scrap::of(message, Reason::Gone, error));
        }
    }
}

/// The warning for a file that was read in part, and has no place to go to.
pub fn not_deleted(name: &str) -> String {
    let fix = "set `failed` to have such a file moved";
    format!("{name} is not deleted, as its scrap lacks some of it: {fix}")
}

impl Disposals {
    /// Whether a file goes on from its position, if it is mended and comes back.
    pub(super) fn may_return(&self, verdict: &Verdict, position: &Position) -> bool {
        !matches!(verdict, Verdict::Read) && self.failed.is_some() && position.has_given()
    }

    pub fn of(&self, verdict: &Verdict) -> Option<&Disposal> {
        let (done, failed) = (self.done.as_ref(), self.failed.as_ref());
        match verdict {
            Verdict::Read => done,
            Verdict::ReadInPart => failed.or(done.filter(|it| **it != Disposal::Delete)),
            Verdict::Unreadable(_) => failed,
        }
    }
}

#[derive(Default)]
pub(super) struct Lifecycle {
    disposals: Disposals,
    store: Store,
    /// The listed files that have had a verdict.
    candidates: BTreeMap<String, Candidate>,
    /// The names that are to be claimed.
    due: VecDeque<String>,
    /// The claims of the page that is being committed.
    uncommitted: Vec<Claim>,
    committed: VecDeque<Claim>,
    /// The claims that could not be ended, each with the time of its last try.
    stalled: Vec<(Millis, Claim)>,
    /// The first error, with which a run that does not watch ends.
    pub error: Option<String>,
}

struct Candidate {
    stamp: Stamp,
    /// When it last changed, or was last due.
    since: Millis,
    was_due: bool,
    /// What the log has said of it.
    warning: Option<String>,
}

impl Lifecycle {
    pub fn new(disposals: Disposals) -> Self {
        Self { disposals, ..Self::default() }
    }

    /// Forgets all that it knows, and takes the claims that were committed.
    pub fn reset(&mut self, committed: VecDeque<Claim>) {
        *self = Self { committed, ..Self::new(self.disposals.clone()) };
    }

    /// Finds the files that are due after a round. Returns whether it has work.
    pub fn survey(&mut self, tracker: &Tracker) -> bool {
        let Tracker { listing, now, watch, .. } = tracker;
        let is_over = |since: &mut Millis| {
            // The clock may have been set back.
            *since = (*since).min(*now);
            *watch && now - *since >= QUIET
        };
        let retried = self.stalled.extract_if(.., |(since, _)| is_over(since));
        self.committed.extend(retried.map(|(_, claim)| claim));
        if self.disposals == Disposals::default() {
            return !self.committed.is_empty();
        }
        self.candidates.retain(|name, it| {
            listing.get(name).is_some_and(|found| found.stamp.is_unwritten_since(&it.stamp))
        });
        for (name, found) in listing.iter() {
            if verdict(tracker, name, found).is_none() {
                continue;
            }
            let (stamp, since) = (found.stamp, found.stamp.changed());
            let new = Candidate { stamp, since, was_due: false, warning: None };
            let candidate = self.candidates.entry(name.clone()).or_insert(new);
            if is_over(&mut candidate.since) || !(*watch || candidate.was_due) {
                (candidate.since, candidate.was_due) = (*now, true);
                self.due.push_back(name.clone());
            }
        }
        !(self.due.is_empty() && self.committed.is_empty())
    }

    /// Whether a file will be due once it has been unchanged for long enough.
    pub fn awaits_quiet(&self) -> bool {
        self.candidates.values().any(|candidate| !candidate.was_due)
    }

    /// Whether no file waits for its time to be moved or deleted.
    pub fn is_idle(&self) -> bool {
        self.candidates.is_empty() && self.stalled.is_empty()
    }

    /// Fills `page`, if it has work. No round may be under way.
    pub fn work(
        &mut self,
        tracker: &mut Tracker,
        page: &mut Page,
        now: Millis,
        until: Instant,
    ) -> bool {
        if !self.uncommitted.is_empty() {
            page.fetched.progress = Progress::Paused(COMMIT_REST);
        } else if !self.committed.is_empty() {
            self.carry_out(tracker, page, now, until);
        } else if !self.due.is_empty() {
            self.claim(tracker, page);
        } else {
            return false;
        }
        true
    }

    /// Takes in that the page with its claims is on disk.
    pub fn acknowledge(&mut self) {
        self.committed.extend(self.uncommitted.drain(..));
    }

    fn claim(&mut self, tracker: &Tracker, page: &mut Page) {
        let names = Vec::from_iter(self.due.drain(..self.due.len().min(CLAIMS_IN_A_PAGE)));
        for name in names {
            let Some(claim) = self.claim_on(tracker, &name) else { continue };
            page.fetched.positions.push((claim.stored_name(), Some(claim.encode())));
            page.fetched.awaits_ack = true;
            self.uncommitted.push(claim);
        }
    }

    fn claim_on(&mut self, tracker: &Tracker, name: &str) -> Option<Claim> {
        let (listing, position) = (&tracker.listing, tracker.positions.get(name)?);
        let listed = listing.get(name)?;
        let verdict = verdict(tracker, name, listed)?;
        // A log's rotated copy is listed whether or not a glob has it.
        let matched = listing.patterns.find(&HashSet::from([listed.path.clone()]))?.pop()?.1?;
        let found = Found { stamp: listed.stamp, ..matched };
        if self.disposals.of(&verdict).is_none() {
            if matches!(verdict, Verdict::ReadInPart) {
                self.warn(tracker, name, not_deleted(name));
            }
            return None;
        }
        let writer = |it: Content| listing.writer(&it, &found.path);
        if Content::open(&found.path).map(writer).is_ok_and(|it| it == Writer::Open) {
            return None;
        }
        Some(Claim::new(name, &found, position.clone(), verdict, tracker.now))
    }

    fn carry_out(&mut self, tracker: &mut Tracker, page: &mut Page, now: Millis, until: Instant) {
        while let Some(claim) = self.committed.pop_front() {
            let (disposal, patterns) =
                (self.disposals.of(&claim.verdict), &tracker.listing.patterns);
            let (fate, error) = claim.carry_out(disposal, patterns, &mut self.store);
            if matches!(fate, Fate::Taken | Fate::Missing) {
                self.candidates.remove(&claim.name);
                let file = (claim.name.as_str(), &claim.position);
                claim.verdict.scrap_failure(claim.id, file, &tracker.rules, page);
            }
            self.update_position(&claim, fate, tracker, page, now);
            if let Some(error) = error {
                self.error.get_or_insert_with(|| error.clone());
                self.warn(tracker, &claim.name, error);
            }
            match fate {
                Fate::Hidden | Fate::Unknown => self.stalled.push((now, claim.resumed())),
                _ => page.fetched.positions.push((claim.stored_name(), None)),
            }
            if page.is_full() || Instant::now() >= until {
                break;
            }
        }
        if let Err(error) = self.store.sync() {
            let risk = "files that were moved or deleted may be back after a power cut";
            tracing::warn!(node = tracker.node, "{risk}: {error}");
        }
    }

    fn update_position(
        &self,
        claim: &Claim,
        fate: Fate,
        tracker: &mut Tracker,
        page: &mut Page,
        now: Millis,
    ) {
        let Claim { name, position, .. } = claim;
        let is_tracked =
            tracker.positions.get(name).is_some_and(|it| it.stamp.inode == position.stamp.inode);
        let may_return = self.disposals.may_return(&claim.verdict, position);
        match fate {
            Fate::Stays if !is_tracked => tracker.replace(name, Some(position.clone()), page),
            Fate::Taken | Fate::Missing if is_tracked && (may_return || fate == Fate::Missing) => {
                let (missing_since, is_set_aside) = (Some(now - SETTLE), may_return);
                let missing =
                    Position { missing_since, is_set_aside, log: None, ..position.clone() };
                tracker.replace(name, Some(missing), page);
            }
            Fate::Taken | Fate::Hidden if is_tracked => tracker.replace(name, None, page),
            _ => {}
        }
    }

    /// Logs `warning`, unless that was the last about the file.
    fn warn(&mut self, tracker: &Tracker, name: &str, warning: String) {
        let last = self.candidates.get_mut(name).and_then(|it| it.warning.replace(warning.clone()));
        if last.as_ref() != Some(&warning) {
            tracing::warn!(node = tracker.node, "{warning}");
        }
    }
}

/// `None` while the source is not finished with the file.
fn verdict(tracker: &Tracker, name: &str, found: &Found) -> Option<Verdict> {
    let position = tracker.positions.get(name)?;
    match tracker.pending.get(name) {
        Some(pending) => pending.final_error(&found.stamp).map(|it| Verdict::Unreadable(it.into())),
        None => position.covers(&found.stamp).then(|| Verdict::of(position)),
    }
}
