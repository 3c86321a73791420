//! Pulls from a source only what there is room for. It drives loopers and every other source.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::backlog::NEVER;
use super::roles::{Fault, Fetched, Poll, Progress, Quiet};
use super::settings::LooperSettings;
use crate::message::{Millis, millis};

/// The most messages that a source is asked for at once.
const SOURCE_LIMIT: usize = 4096;
/// The wait after a source has failed in a way that may pass.
const SOURCE_PAUSE: Duration = Duration::from_secs(1);

/// A looper's plugin may always have more, so deadlines wait at most this long for one that fetches.
const MAX_CATCH_UP: Millis = 10 * 60_000;

/// What a source of files knew when it had worked through a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub time: Millis,
    /// Every other file that gave a message before `time` has given its last.
    pub unfinished: BTreeSet<String>,
}

/// Call `poll_fetch`, poll the source, and hand what came to `handle_fetched` or `handle_fault`.
#[derive(Debug)]
pub struct Puller {
    /// Present for a looper, which no error or empty page ends.
    pub looper: Option<LooperSettings>,
    pub running: bool,
    /// Whether the end of input is final, as under `--once`.
    once: bool,
    /// The limit of each poll that is out.
    out: VecDeque<usize>,
    /// The source has more, so the next poll can be sent ahead.
    streaming: bool,
    /// When the source last came up short, and for how long it asked to be left.
    rest: (Millis, Duration),
    quiet: Option<Quiet>,
    at_end: bool,
    ended: bool,
    read_up_to: Millis,
    /// Whether its input is known to have an end that it can catch up with.
    is_finite: bool,
    /// When a looper's fetches began to succeed, after its start or a fault.
    fetching_since: Option<Millis>,
    listing: Option<Listing>,
    pub error: Option<String>,
    pub bytes: Option<(u64, u64)>,
    pub null_cursors: Option<u64>,
    pub lag: Option<u64>,
    pub next_run: Option<Millis>,
}

impl Puller {
    /// `holds_deadlines` is for a source that says how far it has read. A looper holds them either
    /// way, and only until it has caught up after a start or a fault.
    pub fn new(looper: Option<LooperSettings>, holds_deadlines: bool, once: bool) -> Self {
        Self {
            looper,
            running: true,
            once,
            out: VecDeque::new(),
            streaming: false,
            rest: (0, Duration::ZERO),
            quiet: None,
            at_end: false,
            ended: false,
            read_up_to: if holds_deadlines || looper.is_some() { Millis::MIN } else { NEVER },
            is_finite: holds_deadlines,
            fetching_since: None,
            listing: None,
            error: None,
            bytes: None,
            null_cursors: None,
            lag: None,
            next_run: None,
        }
    }

    /// Notes that it has never fetched, and so has had no downtime to catch up on.
    pub fn start_afresh(&mut self) {
        if !self.is_finite {
            self.read_up_to = NEVER;
        }
    }

    /// Whether it has raised the end of input, and read nothing since.
    pub fn at_end(&self) -> bool {
        self.at_end
    }

    /// Whether it will read no more.
    pub fn is_exhausted(&self) -> bool {
        self.ended || !self.running
    }

    pub fn is_polling(&self) -> bool {
        !self.out.is_empty()
    }

    pub fn is_streaming(&self) -> bool {
        self.streaming
    }

    /// All that was there before this time has been read.
    pub fn watermark(&self) -> Millis {
        if self.ended { NEVER } else { self.read_up_to }
    }

    pub fn listing(&self) -> Option<&Listing> {
        self.listing.as_ref()
    }

    /// When it next wants to poll, if there is room.
    pub fn next_wake(&self, now: Millis) -> Millis {
        let ahead = self.streaming && self.looper.is_none() && self.out.len() < 2;
        if self.is_exhausted() || !(self.out.is_empty() || ahead) {
            return NEVER;
        }
        let (since, asked) = self.rest;
        // A looper's `idle` is read here, so that a change cuts a sleep short.
        let rest = self.looper.filter(|_| !asked.is_zero()).map_or(asked, |looper| looper.idle);
        if since > now { now } else { since.saturating_add(millis(rest)) }
    }

    /// Takes a quiet source's word in place of a poll that is due. Returns whether it has.
    pub fn skip_fetch(&mut self, now: Millis) -> bool {
        let holds = |it: &&Quiet| now < it.until && !it.has_news.load(Relaxed);
        let Some(quiet) = self.quiet.as_ref().filter(holds) else { return false };
        if self.next_wake(now) > now {
            return false;
        }
        self.read_up_to = self.read_up_to.max(now - quiet.lag);
        self.listing.iter_mut().for_each(|listing| listing.time = now);
        // Quiet sources wake together, on the multiples of their rest.
        self.rest.0 = now - now.rem_euclid(millis(self.rest.1).max(1));
        true
    }

    pub fn poll_fetch(&mut self, capacity: usize, now: Millis) -> Option<Poll> {
        let capacity = capacity.saturating_sub(self.out.iter().sum());
        let limit = capacity.min(self.looper.map_or(SOURCE_LIMIT, |looper| looper.limit));
        (limit > 0 && self.next_wake(now) <= now).then(|| {
            self.out.push_back(limit);
            self.quiet = None;
            Poll { now, limit }
        })
    }

    /// Of the `found` messages, `new` were not seen before. A looper's `fetched` has only the
    /// positions that have changed.
    pub fn handle_fetched(&mut self, fetched: &Fetched, found: usize, new: usize, now: Millis) {
        self.out.pop_front();
        self.error = None;
        self.quiet.clone_from(&fetched.quiet);
        self.null_cursors = fetched.null_cursors.or(self.null_cursors);
        (self.lag, self.next_run) = (fetched.lag.or(self.lag), fetched.next_run);
        self.bytes = fetched.bytes.or(self.bytes);
        if let Some(time) = fetched.read_up_to {
            self.read_up_to = self.read_up_to.max(time);
        }
        let moved = match found {
            // A source that is looking back may have found nothing yet.
            0 => fetched.progress == Progress::More,
            // The same page again counts as an empty one.
            _ => new > 0 || !fetched.positions.is_empty(),
        };
        let progress = match (self.looper, fetched.progress) {
            (None, progress) => progress,
            (Some(_), _) if moved => Progress::More,
            (Some(_), _) if self.once => Progress::Ended,
            (Some(_), _) => Progress::Paused(SOURCE_PAUSE),
        };
        let since = *self.fetching_since.get_or_insert(now);
        let is_endless = !self.is_finite && now.saturating_sub(since) >= MAX_CATCH_UP;
        if self.looper.is_some() && (!moved || fetched.read_up_to.is_some() || is_endless) {
            self.read_up_to = NEVER;
        }
        self.streaming = progress == Progress::More;
        self.at_end = matches!(progress, Progress::CaughtUp(_) | Progress::Ended);
        self.ended = progress == Progress::Ended || (self.at_end && self.once);
        if self.ended {
            self.listing = Some(Listing { time: NEVER, unfinished: BTreeSet::new() });
        } else if let Some(names) = &fetched.unfinished {
            self.listing = Some(Listing { time: now, unfinished: names.iter().cloned().collect() });
        }
        self.rest = match progress {
            Progress::Paused(rest) | Progress::CaughtUp(rest) => (now, rest),
            Progress::More | Progress::Ended => (now, Duration::ZERO),
        };
    }

    /// Returns whether the source has failed for good.
    pub fn handle_fault(&mut self, fault: &Fault, now: Millis) -> bool {
        self.out.pop_front();
        // The poll was sent ahead of one that found the end, and must not take that back.
        if self.ended {
            return false;
        }
        self.streaming = false;
        self.quiet = None;
        self.at_end = false;
        self.error = Some(fault.error.clone());
        self.fetching_since = None;
        let (last_fetch, _) = self.rest;
        self.rest = (now, fault.delay.unwrap_or_default().max(SOURCE_PAUSE));
        if self.looper.is_some() {
            // Tasks may have been waiting since its last fetch.
            self.read_up_to = self.read_up_to.min(last_fetch);
        }
        let fatal = self.looper.is_none() && fault.is_final();
        self.running &= !fatal;
        fatal
    }

    /// Drops a poll whose page was fetched from a cursor that has since been changed.
    pub fn handle_stale(&mut self) {
        self.out.pop_front();
    }

    /// Raises the end of input, as if the source had.
    pub fn raise_end(&mut self) {
        self.at_end = true;
    }

    /// The clock has been set back to `now`, so what comes from now on has not been read.
    pub fn set_back(&mut self, now: Millis) {
        self.quiet = None;
        if self.read_up_to != NEVER {
            self.read_up_to = self.read_up_to.min(now);
        }
    }

    /// Fetches at once, as after a start or a new cursor.
    pub fn wake(&mut self) {
        self.rest.1 = Duration::ZERO;
        self.quiet = None;
        self.at_end = false;
        self.ended = false;
    }
}
