//! Reads the remote files that match some globs.
//!
//! It works in rounds. A round lists the files, makes a pass over each that is due, in the order of
//! their names, and then takes away those that are done.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::claims::Claims;
use super::globs::Listing;
use super::store::{Store, probe};
use super::tracker::Tracker;
use super::{Download, block_on};
use crate::codec::{End, Page};
use crate::connector::file::content::Content;
use crate::connector::file::lifecycle::COMMIT_REST;
use crate::connector::file::pass::{Pass, PassStep, ReadError};
use crate::connector::file::positions::Positions;
use crate::connector::file::source::POLL_TIME;
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::message::Millis;

/// Requests cost money. So the rest between listings is half the time since a file was last due,
/// within these bounds, for each `PAGE_ENTRIES` that a listing goes through.
const SHORTEST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);
const PAGE_ENTRIES: usize = 1_000;
const LONGEST_REST_OF_ALL: Duration = Duration::from_secs(900);
/// A poll that comes within this time of a round's end was sent before that was known.
const POLL_LAG: Duration = Duration::from_millis(100);
/// A file is set aside after this many passes in a row have failed and got no further.
const MAX_FAILURES: u32 = 3;

pub struct RemoteSource {
    store: Arc<dyn Store>,
    tracker: Tracker,
    claims: Claims,
    phase: Phase,
    round: Round,
    /// When a listing last had a file that was due.
    active_at: Instant,
    /// A fault that waits until what was read before it has been handed over.
    fault: Option<Fault>,
}

enum Phase {
    /// It carries out the claims that a crash or an outage has left.
    Starting,
    Listing(Millis, JoinHandle<io::Result<Listing>>),
    Reading,
    Disposing,
    Resting(Instant, Progress),
}

struct Round {
    began: Instant,
    /// The first is the one being read.
    queue: VecDeque<String>,
    pass: Option<Pass>,
    had_due: bool,
    /// Whether something has happened that calls for another round at once.
    is_stale: bool,
    bytes_done: u64,
    bytes_in_all: u64,
}

impl Round {
    fn new() -> Self {
        Self {
            began: Instant::now(),
            queue: VecDeque::new(),
            pass: None,
            had_due: false,
            is_stale: false,
            bytes_done: 0,
            bytes_in_all: 0,
        }
    }
}

impl RemoteSource {
    pub fn new(store: Arc<dyn Store>, tracker: Tracker, claims: Claims) -> Self {
        let (phase, round, active_at) = (Phase::Starting, Round::new(), Instant::now());
        Self { store, tracker, claims, phase, round, active_at, fault: None }
    }

    /// Does a bounded amount of work. Returns whether more can be done for the same page.
    fn step(&mut self, now: Millis, page: &mut Page) -> Result<bool, Fault> {
        match &mut self.phase {
            Phase::Resting(since, progress) if since.elapsed() < POLL_LAG => {
                page.fetched.progress = *progress;
                return Ok(false);
            }
            Phase::Starting | Phase::Disposing if self.claims.awaits_commit() => {
                page.fetched.progress = Progress::Paused(COMMIT_REST);
                return Ok(false);
            }
            Phase::Starting | Phase::Disposing if self.claims.has_work() => {
                let worked = self.claims.work(&*self.store, &mut self.tracker, now, page);
                worked.map_err(|error| self.outage(&error))?;
                return Ok(!page.fetched.awaits_ack);
            }
            Phase::Starting | Phase::Resting(..) => {
                let (store, globs) = (self.store.clone(), self.tracker.globs.clone());
                self.round = Round::new();
                let task = tokio::spawn(async move { globs.list(&*store).await });
                self.phase = Phase::Listing(now, task);
            }
            Phase::Listing(began, task) => {
                let began = *began;
                let Ok(listed) = block_on(timeout(POLL_TIME, task)) else { return Ok(false) };
                let listed = listed.unwrap_or_else(|error| Err(error.into()));
                self.begin_reading(listed.map_err(|error| self.outage(&error))?, began, page)?;
            }
            Phase::Reading if self.round.queue.is_empty() => {
                self.round.is_stale |= self.hand_over(&mut page.fetched);
                self.claims.survey(&self.tracker, now);
                self.phase = Phase::Disposing;
                // The ids in a page that awaits its acknowledgement would be remembered.
                return Ok(!self.claims.has_work());
            }
            Phase::Reading => self.read(now, page).map_err(|error| self.outage(&error))?,
            Phase::Disposing => {
                self.conclude(&mut page.fetched)?;
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn begin_reading(
        &mut self,
        listing: Listing,
        now: Millis,
        page: &mut Page,
    ) -> Result<(), Fault> {
        let Self { tracker, round, claims, .. } = self;
        if listing.files.is_empty() && !tracker.watch && !tracker.positions.has_ever_read {
            let globs = tracker.globs.describe();
            // An S3 listing leaves out empty objects, which it cannot tell from folders' markers.
            let error =
                format!("no file matches {globs}, or none that has content: check the path");
            return Err(Fault::failed(error));
        }
        round.queue = tracker.observe(listing, (round.began, now), |it| claims.has(it), page);
        let files = round.queue.iter().map(|name| &tracker.listing.files[name]);
        round.bytes_in_all = files.fold(0, |sum, it| sum.saturating_add(it.version.len));
        round.had_due = round.queue.iter().any(|name| !tracker.is_set_aside(name));
        self.phase = Phase::Reading;
        Ok(())
    }

    /// Takes a step in the first file of the round. It fails if the store is out of reach.
    fn read(&mut self, now: Millis, page: &mut Page) -> io::Result<()> {
        let name = self.round.queue[0].clone();
        let stepped = self.step_pass(&name, page);
        let step = stepped.as_ref().ok().copied();
        if let Some(position) = self.round.pass.as_ref().and_then(|pass| pass.position(step)) {
            self.tracker.advance(&name, position, step, page);
        }
        if step == Some(PassStep::Going) {
            return Ok(());
        }
        self.round.pass = None;
        match stepped {
            Ok(PassStep::Replaced) => {
                self.tracker.replace(&name, page);
                return Ok(());
            }
            Ok(_) => {}
            Err(ReadError::Content(error)) => {
                self.tracker.set_aside(&name, (&error, true), now, page)
            }
            Err(ReadError::Io(error)) => {
                let is_known = self.tracker.is_set_aside(&name);
                if !is_known {
                    block_on(probe(&*self.store, &self.tracker.listing.files[&name].path))?;
                }
                if is_known || self.tracker.count_failure(&name) >= MAX_FAILURES {
                    let fix = "give the host access to it, or move it away";
                    let error = format!("cannot read {name}: {error}: {fix}");
                    self.tracker.set_aside(&name, (&error, false), now, page);
                } else if error.kind() != ErrorKind::NotFound {
                    return Ok(());
                }
                // Otherwise the next listing shows what has become of it.
            }
        }
        let len = self.tracker.listing.files[&name].version.len;
        self.round.bytes_done = self.round.bytes_done.saturating_add(len);
        self.round.queue.pop_front();
        Ok(())
    }

    fn step_pass(&mut self, name: &str, page: &mut Page) -> Result<PassStep, ReadError> {
        let pass = match &mut self.round.pass {
            Some(pass) => pass,
            none => {
                let Tracker { listing, positions, globs, rules, .. } = &self.tracker;
                let file = &listing.files[name];
                let download = Download::start(&self.store, file)?;
                let content = Content::remote(download, name, file.version.stamp());
                let earlier = positions.get(name).cloned().unwrap_or_default();
                let key = globs.key(&file.path);
                none.insert(Pass::open(name, key, content, rules, earlier, End::Final)?)
            }
        };
        pass.step(page, false)
    }

    /// Says what follows a round that is over.
    fn conclude(&mut self, fetched: &mut Fetched) -> Result<(), Fault> {
        let is_stale = std::mem::take(&mut self.claims.has_found_change) || self.round.is_stale;
        if self.round.had_due {
            self.active_at = Instant::now();
        }
        let Self { tracker, round, .. } = &*self;
        let pages = tracker.listing.entries.div_ceil(PAGE_ENTRIES).max(1);
        let rest = self.rest().saturating_mul(pages.try_into().unwrap_or(u32::MAX));
        let rest = rest.min(LONGEST_REST_OF_ALL);
        // Other files may have come while these were read.
        let took_long = tracker.watch && round.had_due && round.began.elapsed() >= rest;
        let error = self.claims.error().or(tracker.error());
        fetched.read_up_to = tracker.watermark();
        fetched.unfinished = Some(tracker.unfinished());
        fetched.progress = match (tracker.wait(), tracker.watch) {
            _ if is_stale || took_long => Progress::Paused(POLL_LAG),
            (Some(wait), _) => Progress::Paused(wait.min(rest).max(POLL_LAG)),
            (None, true) if tracker.error().is_some() => Progress::Paused(rest),
            (None, true) => Progress::CaughtUp(rest),
            (None, false) => error.map_or(Ok(Progress::Ended), |it| Err(Fault::failed(it)))?,
        };
        self.phase = Phase::Resting(Instant::now(), fetched.progress);
        Ok(())
    }

    fn rest(&self) -> Duration {
        (self.active_at.elapsed() / 2).clamp(SHORTEST_REST, LONGEST_REST)
    }

    fn outage(&self, error: &io::Error) -> Fault {
        let cause = format!("cannot list {}: {error}", self.tracker.globs.describe());
        match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::NotFound if !self.tracker.watch => {
                Fault::failed(cause)
            }
            _ => Fault { delay: Some(self.rest()), ..Fault::unavailable(cause) },
        }
    }

    /// Returns whether a file that is set aside deserves another try.
    fn hand_over(&mut self, fetched: &mut Fetched) -> bool {
        self.tracker.positions.hand_over(&self.tracker.rules, fetched) && self.tracker.try_again()
    }
}

impl Source for RemoteSource {
    fn open(&mut self, stored: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        (self.phase, self.round, self.fault) = (Phase::Starting, Round::new(), None);
        self.claims.reset();
        let claim = |name: &str, bytes: &[u8]| self.claims.restore(name, bytes);
        let positions = Positions::restore(stored, &self.tracker.rules, claim)?;
        self.tracker.reset(positions);
        Ok(())
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        if let Some(fault) = self.fault.take() {
            return Err(fault);
        }
        let (mut page, until) = (Page::new(poll.limit), Instant::now() + POLL_TIME);
        let fault = loop {
            match self.step(poll.now, &mut page) {
                Ok(true) if !page.is_full() && Instant::now() < until => {}
                stepped => break stepped.err(),
            }
        };
        let is_empty = page.is_empty();
        let mut fetched = page.fetched;
        self.round.is_stale |= self.hand_over(&mut fetched);
        let Round { bytes_done, bytes_in_all, pass, .. } = &self.round;
        let bytes_read = bytes_done.saturating_add(pass.as_ref().map_or(0, Pass::bytes_read));
        fetched.bytes = Some((bytes_read.min(*bytes_in_all), *bytes_in_all));
        if let Some(fault) = fault {
            (self.phase, self.round.pass) = (Phase::Starting, None);
            if is_empty && fetched.positions.is_empty() {
                return Err(fault);
            }
            self.fault = Some(fault);
        }
        Ok(fetched)
    }

    fn acknowledge(&mut self) {
        self.claims.acknowledge();
    }
}
