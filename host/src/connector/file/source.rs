//! Decides which files to read, and when.
//!
//! It works in rounds. A round lists the files that match, and makes a pass over each that has
//! something new and is ready, in the order of their names.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pass::{Pass, Step, Trouble};
use super::pattern::{Found, OwnFiles, Patterns};
use super::position::{Position, Stamp};
use crate::config::{Naming, Reading};
use crate::connector::format::{End, Page, Rules};
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::message::{Id, Millis};

/// A watched file is read once it has not changed for this long.
const SETTLE: Millis = 1_000;
/// A file that never settles, such as a log, has its complete lines read this often.
const BUSY_INTERVAL: Millis = 5_000;
/// A last line that has no line break counts as complete once the file has been quiet this long.
const LAST_LINE_WAIT: Millis = 10_000;
/// Going on with a file means checking all that was read of it, so a large one waits a millisecond
/// between passes for each of this many bytes.
const RECHECKED_BYTES_PER_MILLI: u64 = 200_000;
/// How long the position of a file that has gone is kept, in case it comes back.
const REMEMBER_MISSING: Millis = 7 * 24 * 3_600_000;
const SCAN_INTERVAL: Duration = Duration::from_millis(250);
const POLL_TIME: Duration = Duration::from_millis(100);

/// The name of the position that outlasts all others, to show that something was once read.
const EVER_READ: &str = ".";

/// Reads the files that match some globs.
pub struct FileSource {
    node: Id,
    patterns: Patterns,
    rules: Arc<Rules>,
    watch: bool,
    positions: HashMap<String, Position>,
    has_ever_read: bool,
    /// The names whose positions have changed in this poll.
    changed: BTreeSet<String>,
    /// The files that have something unread.
    unread: HashMap<String, Unread>,
    round: Option<Round>,
    /// When the last round began.
    last_scan: Option<Millis>,
    /// A fault that waits until what was read before it has been handed over.
    fault: Option<Fault>,
}

struct Unread {
    stamp: Stamp,
    quiet_since: Millis,
    /// When it was first found unread, or last had a pass.
    waiting_since: Millis,
    /// All that it had at this time has been read.
    read_up_to: Option<Millis>,
    /// The last pass, if that held back the end of the file.
    held: Option<Held>,
}

#[derive(Clone, Copy)]
struct Held {
    stamp: Stamp,
    scanned: Millis,
    offset: u64,
}

struct Round {
    scanned: Millis,
    scan_time: Duration,
    /// The first is the one being read.
    queue: VecDeque<Turn>,
    pass: Option<Pass>,
    bytes_done: u64,
    bytes_in_all: u64,
}

struct Turn {
    name: String,
    found: Found,
    end: End,
    is_settled: bool,
    /// Whether its position is that of another file, which this one has replaced.
    is_new: bool,
}

impl FileSource {
    /// `globs` are relative to `base`. With `watch` it waits for files to settle and never ends.
    pub fn new(
        node: &str,
        base: &Path,
        globs: &[String],
        reading: &Reading,
        naming: &Naming,
        watch: bool,
        own: OwnFiles,
    ) -> Result<Self, String> {
        Ok(Self {
            node: Id::of(node),
            patterns: Patterns::new(base, globs, own)?,
            rules: Arc::new(Rules::new(reading, naming)),
            watch,
            positions: HashMap::new(),
            has_ever_read: false,
            changed: BTreeSet::new(),
            unread: HashMap::new(),
            round: None,
            last_scan: None,
            fault: None,
        })
    }

    /// A fault for trouble that a watching host can outlast.
    fn io_fault(&self, error: String) -> Fault {
        if self.watch { Fault::retry(error) } else { Fault::failed(error) }
    }

    fn begin_round(&mut self, now: Millis) -> Result<Round, Fault> {
        let started = Instant::now();
        let files = self.patterns.scan().map_err(|error| self.io_fault(error))?;
        if files.is_empty() && !self.watch && !self.has_ever_read {
            return Err(Fault::failed(self.patterns.no_match()));
        }
        self.follow_renames(&files);
        self.note_missing(&files, now);
        self.unread.retain(|name, _| files.contains_key(name));
        self.discount_leap(now);
        let queue: VecDeque<Turn> =
            files.into_iter().filter_map(|(name, found)| self.turn(name, found, now)).collect();
        self.last_scan = Some(now);
        Ok(Round {
            scanned: now,
            scan_time: started.elapsed(),
            bytes_done: 0,
            bytes_in_all: queue.iter().map(|turn| turn.found.stamp.len).sum(),
            queue,
            pass: None,
        })
    }

    /// Moves the position of a file that has a new name, as a rotated log has.
    fn follow_renames(&mut self, files: &BTreeMap<String, Found>) {
        let has_left = |name: &String, position: &Position| {
            files.get(name).is_none_or(|found| found.stamp.inode != position.stamp.inode)
        };
        let mut left: HashMap<_, _> = (self.positions.iter())
            .filter(|(name, position)| position.stamp.inode.is_unique() && has_left(name, position))
            .map(|(name, position)| (position.stamp.inode, name))
            .collect();
        let renames: Vec<(String, &String)> = (files.iter())
            .filter_map(|(name, found)| Some((left.remove(&found.stamp.inode)?.clone(), name)))
            .collect();
        let moved: Vec<_> = renames.iter().map(|(old, _)| self.positions.remove(old)).collect();
        for ((old, new), position) in renames.into_iter().zip(moved) {
            let position = position.map(|moved| Position { missing_since: None, ..moved });
            self.positions.extend(position.map(|position| (new.clone(), position)));
            self.changed.extend([old, new.clone()]);
        }
    }

    /// After a leap of the clock or a sleep of the machine, no time may have passed for a writer.
    fn discount_leap(&mut self, now: Millis) {
        let Some(last) = self.last_scan.filter(|last| now - last > LAST_LINE_WAIT) else { return };
        for unread in self.unread.values_mut().filter(|it| last - it.quiet_since < LAST_LINE_WAIT) {
            // A little counts, so that files settle even if every listing takes this long.
            unread.quiet_since += now - last - SETTLE / 2;
        }
    }

    fn note_missing(&mut self, files: &BTreeMap<String, Found>, now: Millis) {
        self.positions.retain(|name, position| {
            if files.contains_key(name) {
                return true;
            }
            let is_kept = position.missing_since.is_none_or(|since| now - since < REMEMBER_MISSING);
            if !is_kept || position.missing_since.is_none() {
                position.missing_since = Some(now);
                self.changed.insert(name.clone());
            }
            is_kept
        });
    }

    /// The file's turn in this round, if it has something new and is ready.
    fn turn(&mut self, name: String, found: Found, now: Millis) -> Option<Turn> {
        let stamp = found.stamp;
        let mut position = self.positions.get_mut(&name);
        if let Some(position) = &mut position {
            let is_back = (position.stamp.len, position.stamp.modified_nanos)
                == (stamp.len, stamp.modified_nanos);
            // A file that is saved by removing it and writing it again is gone only for a moment.
            if position.missing_since.take_if(|since| is_back || now - *since < SETTLE).is_some() {
                self.changed.insert(name.clone());
            }
            if position.covers(&stamp) {
                self.unread.remove(&name);
                return None;
            }
        }
        let is_new = position.as_ref().is_some_and(|position| position.missing_since.is_some());
        let unread = self.unread.entry(name.clone()).or_insert(Unread {
            stamp,
            quiet_since: stamp.changed(),
            waiting_since: now,
            read_up_to: self.last_scan,
            held: None,
        });
        if !self.watch {
            return Some(Turn { name, found, end: End::Final, is_settled: true, is_new });
        }
        // Taking the earlier time also copes with a clock that has been set back.
        unread.quiet_since = if unread.stamp == stamp { unread.quiet_since.min(now) } else { now };
        unread.waiting_since = unread.waiting_since.min(now);
        unread.stamp = stamp;
        let (quiet, waited) = (now - unread.quiet_since, now - unread.waiting_since);
        let end = if quiet >= LAST_LINE_WAIT { End::Final } else { End::ForNow };
        let recheck = position.map_or(0, |at| at.cursor.offset / RECHECKED_BYTES_PER_MILLI);
        let is_settled = quiet >= SETTLE;
        let is_ready = end == End::Final
            || (unread.held.is_none_or(|held| held.stamp != stamp)
                && (is_settled || waited >= BUSY_INTERVAL)
                && waited >= recheck.cast_signed());
        is_ready.then_some(Turn { name, found, end, is_settled, is_new })
    }

    /// Works on the first file in the round until the page is full, time is up or the pass ends.
    fn work(&mut self, round: &mut Round, page: &mut Page, until: Instant) -> Result<(), Fault> {
        let Some(turn) = round.queue.front_mut() else { return Ok(()) };
        let stepped = self.step(turn, &mut round.pass, page, until);
        let step = stepped.as_ref().ok().copied();
        let pass = round.pass.as_ref().filter(|_| step != Some(Step::Replaced));
        if let Some(position) = pass.and_then(|pass| pass.position(step == Some(Step::Finished))) {
            self.positions.insert(turn.name.clone(), position);
            self.changed.insert(turn.name.clone());
            turn.is_new = false;
        }
        match step {
            Some(Step::Going) => return Ok(()),
            Some(Step::Replaced) => {
                (turn.is_new, round.pass) = (true, None);
                return Ok(());
            }
            Some(Step::Finished) => drop(self.unread.remove(&turn.name)),
            Some(Step::HeldBack) => self.note_held(turn, round.scanned),
            Some(Step::Disturbed) | None => {}
        }
        round.pass = None;
        round.bytes_done += turn.found.stamp.len;
        let name = std::mem::take(&mut turn.name);
        round.queue.pop_front();
        match stepped {
            Ok(_) => Ok(()),
            Err(Trouble::Io(error)) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(Trouble::Io(error)) => Err(self.io_fault(format!("cannot read {name}: {error}"))),
            Err(Trouble::Content(error)) => Err(Fault::failed(error)),
        }
    }

    fn step(
        &self,
        turn: &Turn,
        pass: &mut Option<Pass>,
        page: &mut Page,
        until: Instant,
    ) -> Result<Step, Trouble> {
        let pass = match pass {
            Some(pass) => pass,
            None => {
                let known = self.positions.get(&turn.name);
                let replaces = known.map_or(self.node, |known| known.identity);
                let earlier = known.filter(|_| !turn.is_new).cloned();
                let Turn { name, found, end, .. } = turn;
                let opened = Pass::open(name, found, &self.rules, earlier, replaces, *end)?;
                let is_settled = turn.is_settled && opened.stamp() == found.stamp;
                if self.watch && !is_settled && (opened.is_whole() || *end == End::Final) {
                    return Ok(Step::Disturbed);
                }
                pass.insert(opened)
            }
        };
        loop {
            let step = pass.step(page)?;
            if step != Step::Going || page.is_full() || Instant::now() >= until {
                return Ok(step);
            }
        }
    }

    fn note_held(&mut self, turn: &Turn, scanned: Millis) {
        let (Some(unread), Some(position)) =
            (self.unread.get_mut(&turn.name), self.positions.get(&turn.name))
        else {
            return;
        };
        let offset = position.cursor.offset;
        // The record that the last pass held back has now been read.
        if let Some(held) = unread.held.filter(|held| held.offset != offset) {
            unread.read_up_to = Some(held.scanned);
        }
        unread.held = Some(Held { stamp: position.stamp, scanned, offset });
        unread.waiting_since = scanned;
    }

    /// Says what follows a round that is over.
    fn conclude(&self, round: &Round, fetched: &mut Fetched) {
        let times = self.unread.values().map(|unread| unread.read_up_to);
        fetched.read_up_to = times.fold(Some(round.scanned), Option::min);
        // Listing a very large folder must not take most of the time.
        let pause = SCAN_INTERVAL.max(round.scan_time * 10);
        fetched.progress = match (self.unread.is_empty(), self.watch) {
            (true, false) => Progress::Ended,
            (false, false) => Progress::More,
            // Other files may have come while these were read.
            (true, true) if round.bytes_in_all > 0 => Progress::More,
            (true, true) => Progress::CaughtUp(pause),
            (false, true) => Progress::Paused(pause),
        };
    }

    fn hand_over_positions(&mut self, fetched: &mut Fetched) {
        if !self.has_ever_read && !self.positions.is_empty() {
            self.has_ever_read = true;
            fetched.positions.push((EVER_READ.to_owned(), Some(Vec::new())));
        }
        for name in std::mem::take(&mut self.changed) {
            let position = self.positions.get(&name).map(Position::encode);
            fetched.positions.push((name, position));
        }
    }
}

impl Source for FileSource {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        self.has_ever_read = !positions.is_empty();
        self.positions.clear();
        self.changed.clear();
        self.unread.clear();
        (self.round, self.last_scan, self.fault) = (None, None, None);
        for (name, bytes) in positions.into_iter().filter(|(name, _)| name != EVER_READ) {
            let damaged = |_| Fault::failed(format!("the stored position of {name} is damaged"));
            let position = postcard::from_bytes(&bytes).map_err(damaged)?;
            self.positions.insert(name, position);
        }
        Ok(())
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        if let Some(fault) = self.fault.take() {
            return Err(fault);
        }
        let mut round = match self.round.take() {
            Some(round) => round,
            None => self.begin_round(poll.now)?,
        };
        let (mut page, until) = (Page::new(poll.limit), Instant::now() + POLL_TIME);
        while !round.queue.is_empty() && !page.is_full() && self.fault.is_none() {
            self.fault = self.work(&mut round, &mut page, until).err();
            if Instant::now() >= until {
                break;
            }
        }
        let mut fetched = page.fetched;
        self.hand_over_positions(&mut fetched);
        let bytes_read = round.bytes_done + round.pass.as_ref().map_or(0, Pass::bytes_read);
        fetched.bytes = Some((bytes_read.min(round.bytes_in_all), round.bytes_in_all));
        if round.queue.is_empty() && self.fault.is_none() {
            self.conclude(&round, &mut fetched);
        } else {
            self.round = Some(round);
        }
        Ok(fetched)
    }
}
