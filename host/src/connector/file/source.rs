//! Reads the files that match some globs.
//!
//! It works in rounds. A round takes in what has happened to the files, and gives a turn to each
//! that is due, in the order of their names, with a log's rotated copies before the log.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::content::Content;
use super::lifecycle::{Claim, Disposals, Lifecycle};
use super::own_files::OwnFiles;
use super::pass::{self, Pass, PassStep, ReadError};
use super::pattern::{Patterns, is_absent};
use super::pending::Reached;
use super::position::{Position, State};
use super::positions::Positions;
use super::tracker::{Evidence, Traced, Tracker, mend};
use super::writer::Writer;
use crate::codec::{End, Naming, Page, Reading, Rules};
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::message::Millis;

/// The rest between rounds grows within these bounds with the time that it takes to begin one.
const SHORTEST_REST: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_millis(750);
pub const POLL_TIME: Duration = Duration::from_millis(100);

/// Reads the files that match some globs.
pub struct FileSource {
    tracker: Tracker,
    lifecycle: Lifecycle,
    round: Option<Round>,
    /// A fault that waits until what was read before it has been handed over.
    fault: Option<Fault>,
    /// How many sources of files the host has.
    sources: usize,
}

struct Round {
    rest: Duration,
    /// The first is the one being read. Each has its file's length.
    queue: VecDeque<(String, u64)>,
    turn: Turn,
    /// Whether something has happened that calls for another round at once.
    is_eventful: bool,
    /// The logs whose files were found to have moved. They wait for the next round to order them.
    rotated: HashSet<String>,
    bytes_done: u64,
    bytes_in_all: u64,
}

/// What is known of the file that is being read.
#[derive(Default)]
struct Turn {
    pass: Option<Pass>,
    /// What the end of the file means, once it has been opened.
    end: Option<End>,
    is_at_rest: bool,
}

impl Round {
    fn trace(
        &mut self,
        tracker: &mut Tracker,
        name: &str,
        evidence: Evidence,
        page: &mut Page,
    ) -> Traced {
        let (log, traced) = (tracker.log_of(name), tracker.trace(name, evidence, page));
        if traced == Traced::Moved {
            self.rotated.insert(log);
            self.is_eventful = true;
        }
        traced
    }
}

impl FileSource {
    /// `globs` are relative to `base`. With `watch` it waits for files' writers and never ends.
    pub fn new(
        node: &str,
        base: &Path,
        globs: &[String],
        reading: &Reading,
        naming: &Naming,
        watch: bool,
        own: OwnFiles,
    ) -> Result<Self, String> {
        let patterns = Arc::new(Patterns::new(base, globs, own)?);
        let tracker = Tracker::new(node, patterns, Arc::new(Rules::new(reading, naming)), watch);
        let lifecycle = Lifecycle::default();
        Ok(Self { tracker, lifecycle, round: None, fault: None, sources: 1 })
    }

    pub(in crate::connector) fn disposing(self, disposals: Disposals) -> Self {
        Self { lifecycle: Lifecycle::new(disposals), ..self }
    }

    /// Makes it one of this many sources of files.
    pub(in crate::connector) fn among(self, sources: usize) -> Self {
        Self { sources, ..self }
    }

    fn begin_round(&mut self, now: Millis, page: &mut Page) -> Result<Round, Fault> {
        let (started, tracker) = (Instant::now(), &mut self.tracker);
        tracker.refresh(now, page);
        if tracker.listing.is_empty() && !tracker.watch && !tracker.positions.has_ever_read {
            return Err(Fault::failed(tracker.listing.patterns.no_match()));
        }
        let mut due = Vec::new();
        for (name, pending) in &mut tracker.pending {
            let position = tracker.positions.get(name);
            let Some(position) = position.filter(|it| pending.is_due(it, now, tracker.watch))
            else {
                continue;
            };
            let (stamp, read) = (pending.stamp, position.stamp);
            let has_unread = match position.state {
                _ if position.is_set_aside => false,
                // A copy's name can have passed to a later copy, which has its own position.
                _ if position.is_rotated_copy(name) && stamp != read => false,
                State::New => stamp.len > 0,
                _ => stamp.extends(&read) && stamp.len > read.len,
            };
            pending.unread_at = pending.unread_at.or(has_unread.then_some(stamp));
            let age = if position.is_rotated_copy(name) { stamp.modified_nanos } else { u128::MAX };
            due.push((position.log.as_ref().unwrap_or(name), age, name, stamp.len));
        }
        due.sort_unstable();
        Ok(Round {
            rest: (started.elapsed() * 10).clamp(SHORTEST_REST, LONGEST_REST),
            bytes_in_all: due.iter().map(|(.., len)| len).sum(),
            queue: due.into_iter().map(|(.., name, len)| (name.clone(), len)).collect(),
            turn: Turn::default(),
            is_eventful: false,
            rotated: HashSet::new(),
            bytes_done: 0,
        })
    }

    /// Works on the first file in the round until the page is full, time is up or its turn ends.
    fn work(&mut self, round: &mut Round, page: &mut Page, until: Instant) {
        let Some((name, len)) = round.queue.pop_front() else { return };
        let stepped = self.step(&name, round, page, until);
        let step = stepped.as_ref().ok().copied().flatten();
        let pass = round.turn.pass.as_ref();
        if let Some(position) = pass.and_then(|pass| pass.position(step)) {
            self.store(&name, position, step, page);
        }
        match (stepped, pass) {
            (Ok(Some(PassStep::Going)), _) => return round.queue.push_front((name, len)),
            (Ok(Some(PassStep::Replaced)), _) => {
                let evidence =
                    Evidence { replaced: Some(&name), is_at_rest: round.turn.is_at_rest };
                round.trace(&mut self.tracker, &name, evidence, page);
            }
            (Ok(Some(step @ (PassStep::Drained | PassStep::HeldBack))), Some(pass)) => {
                round.is_eventful |= self.reach_end(&name, pass, step);
            }
            (Err(ReadError::Io(error)), _) if is_absent(&error) => {}
            (Err(trouble), _) => self.set_aside(&name, trouble, round.turn.end, page),
            (Ok(_), _) => {}
        }
        round.turn = Turn::default();
        round.bytes_done += len;
    }

    /// `None` if the file gets no pass in this round.
    fn step(
        &mut self,
        name: &str,
        round: &mut Round,
        page: &mut Page,
        until: Instant,
    ) -> Result<Option<PassStep>, ReadError> {
        if round.turn.pass.is_none() {
            round.turn.pass = self.open_pass(name, round, page)?;
        }
        let Some(pass) = &mut round.turn.pass else { return Ok(None) };
        // Scrap for what has gone can have filled the page.
        while !page.is_full() {
            let step = pass.step(page, self.tracker.watch)?;
            if step != PassStep::Going || Instant::now() >= until {
                return Ok(Some(step));
            }
        }
        Ok(Some(PassStep::Going))
    }

    fn open_pass(
        &mut self,
        name: &str,
        round: &mut Round,
        page: &mut Page,
    ) -> io::Result<Option<Pass>> {
        let tracker = &mut self.tracker;
        let (Some(found), Some(pending)) = (tracker.listing.get(name), tracker.pending.get(name))
        else {
            return Ok(None);
        };
        if round.rotated.contains(&tracker.log_of(name)) {
            return Ok(None);
        }
        if let Some(error) = &found.error {
            return Err(io::Error::other(error.clone()));
        }
        let (found, content) = (found.clone(), Content::open(&found.path)?);
        let (stamp, now) = (content.stamp, tracker.now);
        let (end, is_at_rest) = if !tracker.watch {
            (End::Final, true)
        } else if stamp == pending.stamp && pending.is_settled(now) {
            let writer = tracker.listing.writer(&content, &found.path);
            (pending.end(writer, now), writer != Writer::Open)
        } else {
            (End::ForNow, false)
        };
        // Another file under the name waits until a listing has shown where the last one went.
        if stamp.inode != found.stamp.inode || pending.has_tried(stamp, end, now) {
            return Ok(None);
        }
        (round.turn.end, round.turn.is_at_rest) = (Some(end), is_at_rest);
        if tracker.may_have_rotated(name, stamp) {
            let evidence = Evidence { replaced: None, is_at_rest };
            if round.trace(tracker, name, evidence, page) != Traced::InPlace {
                return Ok(None);
            }
        }
        if tracker.is_spare_copy(name, &content) {
            tracker.positions.update(name, |position| mend(name, position, page));
            tracker.pending.remove(name);
            return Ok(None);
        }
        let position = tracker.positions.get(name).cloned();
        position
            .map(|it| Pass::open(name, &found.key, content, &tracker.rules, it, end))
            .transpose()
    }

    fn store(&mut self, name: &str, position: Position, step: Option<PassStep>, page: &mut Page) {
        let tracker = &mut self.tracker;
        let is_past = tracker.positions.advance(name, position, step, page);
        if let Some((is_past, pending)) = is_past.zip(tracker.pending.get_mut(name)) {
            pending.unread_at = None;
            pending.set_aside.take_if(|_| is_past);
        }
    }

    /// Takes in that `pass` has come to the end of its file. Returns whether that is finished.
    fn reach_end(&mut self, name: &str, pass: &Pass, step: PassStep) -> bool {
        let (tracker, stamp) = (&mut self.tracker, pass.content.stamp);
        let (Some(position), Some(pending)) =
            (tracker.positions.get(name), tracker.pending.get_mut(name))
        else {
            return false;
        };
        // The file can have grown and been removed while the pass waited for room.
        let grown = pass.content.stamp_now().ok().filter(|now| now.len > stamp.len);
        if position.covers(&stamp) && (grown.is_none() || !tracker.watch) {
            tracker.finish(name);
            return true;
        }
        let (offset, is_drained) = (position.cursor.offset, step == PassStep::Drained);
        let listed = tracker.listing.as_of.unwrap_or(tracker.now);
        pending.reach_end(Reached { stamp, listed, offset, is_drained }, tracker.now);
        pending.unread_at = grown;
        false
    }

    fn set_aside(&mut self, name: &str, trouble: ReadError, end: Option<End>, page: &mut Page) {
        let tracker = &mut self.tracker;
        let (error, is_malformed) = match trouble {
            ReadError::Io(error) => {
                let fix = "give the host access to it, or move it away";
                (format!("cannot read {name}: {error}: {fix}"), false)
            }
            ReadError::Content(error) => (error, true),
        };
        tracker.positions.update(name, |position| position.is_set_aside = true);
        page.fetched.mended.retain(|mended| mended != name);
        let (Some(position), Some(pending)) =
            (tracker.positions.get(name), tracker.pending.get_mut(name))
        else {
            return;
        };
        if tracker.watch && pending.set_aside.as_ref().is_none_or(|aside| aside.error != error) {
            page.fetched.scrap.push(pass::unreadable(&tracker.rules, name, position, &error));
        }
        let end = end.unwrap_or(End::Final);
        pending.put_aside(error, end, is_malformed, tracker.watch, tracker.now);
    }

    /// Says what follows a round that is over.
    fn conclude(&mut self, round: &Round, fetched: &mut Fetched) {
        let tracker = &mut self.tracker;
        let (listed, now) = (tracker.listing.as_of, tracker.now);
        let times = tracker.pending.values_mut().map(|pending| pending.watermark(listed, now));
        fetched.read_up_to = times.fold(listed, Option::min);
        fetched.unfinished = Some(tracker.unfinished());
        fetched.progress = match (tracker.pending.is_empty(), tracker.watch) {
            (true, false) => Progress::Ended,
            (false, false) => Progress::More,
            // Other files may have come while these were read.
            (_, true) if round.is_eventful => Progress::More,
            (true, true) => Progress::CaughtUp(round.rest),
            (false, true) => Progress::Paused(round.rest),
        };
        if self.lifecycle.survey(tracker) {
            fetched.progress = Progress::More;
        } else if !tracker.watch {
            self.fault = self.final_error().map(Fault::failed);
            fetched.progress = if self.fault.is_some() { Progress::More } else { fetched.progress };
        } else if matches!(fetched.progress, Progress::CaughtUp(_))
            && self.lifecycle.is_idle()
            && !self.tracker.is_in_doubt()
        {
            fetched.quiet = self.tracker.listing.quiet(self.sources);
            if fetched.quiet.is_some() {
                // Equal rests let the core see to all quiet sources at once.
                fetched.progress = Progress::CaughtUp(SHORTEST_REST);
            }
        }
    }

    /// The error of the first file that cannot be moved or read, once no other is left to read.
    fn final_error(&self) -> Option<&str> {
        let Tracker { pending, positions, listing, now, .. } = &self.tracker;
        let is_readable = pending.iter().any(|(name, pending)| {
            positions.get(name).is_some_and(|position| pending.is_due(position, *now, false))
                && !listing.is_out_of_sight(name)
        });
        let aside = pending.values().find_map(|pending| pending.set_aside.as_ref());
        let error = self.lifecycle.error.as_deref().or(aside.map(|aside| aside.error.as_str()));
        error.filter(|_| !is_readable)
    }

    fn hand_over_positions(&mut self, round: &mut Round, fetched: &mut Fetched) {
        if self.tracker.positions.hand_over(&self.tracker.rules, fetched) {
            self.tracker.pending.values_mut().for_each(|pending| pending.try_again());
            round.is_eventful = true;
        }
    }
}

impl Source for FileSource {
    fn open(&mut self, stored: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        (self.round, self.fault) = (None, None);
        let mut claims = VecDeque::new();
        let positions = Positions::restore(stored, &self.tracker.rules, |name, bytes| {
            Some(Claim::decode(name, bytes)?.map(|claim| claims.push_back(claim)))
        })?;
        self.tracker.reset(positions);
        self.lifecycle.reset(claims);
        Ok(())
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        if let Some(fault) = self.fault.take() {
            return Err(fault);
        }
        let mut page = Page::new(poll.limit);
        let until = Instant::now() + POLL_TIME;
        if self.round.is_none()
            && self.lifecycle.work(&mut self.tracker, &mut page, poll.now, until)
        {
            page.fetched.positions.extend(self.tracker.positions.take_changed());
            return Ok(page.fetched);
        }
        let mut round = match self.round.take() {
            Some(round) => round,
            None => self.begin_round(poll.now, &mut page)?,
        };
        let until = Instant::now() + POLL_TIME;
        while !round.queue.is_empty() && !page.is_full() {
            self.work(&mut round, &mut page, until);
            if Instant::now() >= until {
                break;
            }
        }
        let mut fetched = page.fetched;
        self.hand_over_positions(&mut round, &mut fetched);
        let bytes_read = round.bytes_done + round.turn.pass.as_ref().map_or(0, Pass::bytes_read);
        fetched.bytes = Some((bytes_read.min(round.bytes_in_all), round.bytes_in_all));
        if round.queue.is_empty() {
            self.conclude(&round, &mut fetched);
        } else {
            self.round = Some(round);
        }
        Ok(fetched)
    }

    fn acknowledge(&mut self) {
        self.lifecycle.acknowledge();
    }

    fn has_input_to_dispose_of(&self) -> bool {
        self.lifecycle.awaits_quiet()
    }
}
