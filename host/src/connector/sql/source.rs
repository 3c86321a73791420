//! Polls a table for the rows after a cursor, and sweeps behind it for those that it has not had.

use std::time::{Duration, Instant};

use super::cursor::{self, START, is_current_date, is_precise};
use super::look_back::{LookBack, Owner, Sweep, TAIL};
use super::reader::{Content, MAX_ROWS, Reader, Task};
use super::settings::LOOK_BACK;
use super::table::list;
use super::{Database, HINTS, mistake};
use crate::engine::roles::{Fault, FaultKind, Fetched, Poll, Progress, Source};
use crate::engine::settings::LooperSettings;
use crate::message::{
    Id, MAX_MESSAGE_BYTES, Message, Millis, PropertiesBuf, Reason, Scrap, millis,
};

const POSITION: &str = "cursor";

/// A row can change again for as long as its time stays the same, which is often a second.
const LEAST_WINDOW: Millis = 2000;

/// After a sweep, the next waits this many times as long as that one took.
const SWEEP_REST: Millis = 4;

/// The same for a sweep of a quiet table, and for a count of NULLs.
const QUIET_REST: Millis = 50;
const MAX_QUIET_REST: Millis = 10_000;
const MIN_COUNT_REST: Millis = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct SqlSourceSpec {
    pub database: Database,
    /// A table or view. On a server it may be `SCHEMA.NAME`.
    pub table: String,
    /// Columns that grow as rows are added or changed. The primary key is added to break ties. A row
    /// is not taken while one of them is NULL.
    pub cursor: Vec<String>,
    /// The column that gives each task its key.
    pub key: Option<String>,
    /// How long after the cursor has passed a row's place the row may still commit.
    pub look_back: Duration,
    pub idle: Duration,
}

impl SqlSourceSpec {
    /// With the default settings.
    pub fn new(database: Database, table: String, cursor: Vec<String>) -> Self {
        let (look_back, idle) = (LOOK_BACK.default_value(), LooperSettings::default().idle);
        Self { database, table, cursor, key: None, look_back, idle }
    }

    /// Refuses a cursor that does not fit the table. The fault is final if the cursor is to blame.
    pub fn check_cursor(&self, cursor: &str) -> Result<(), Fault> {
        cursor::fields(cursor)?;
        Reader::connect(self).map_err(Fault::unavailable)?.check(cursor)
    }

    fn window(&self) -> Millis {
        millis(self.look_back).max(LEAST_WINDOW)
    }
}

/// Its position `cursor` is a JSON object of the last row's cursor columns. One that a person sets
/// may leave out the later columns, and `{}` is the start. No fault of a poll ends the source.
pub struct SqlSource {
    spec: SqlSourceSpec,
    node: Id,
    reader: Option<Reader>,
    cursor: String,
    cursor_has_moved: bool,
    look_back: LookBack,
    sweeping: Option<Sweeping>,
    next_sweep: Millis,
    null_cursors: u64,
    next_count: Millis,
}

struct Sweeping {
    sweep: Sweep,
    next: SweepStep,
    /// Whether nothing lay after the cursor when it began.
    caught_up: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum SweepStep {
    /// Read only enough of each row to know it.
    Scan,
    /// Read whole rows, as some are to be taken.
    Fetch,
    /// This has a poll of its own, whose time says how long the sweep took.
    End,
}

impl SqlSource {
    /// It connects at its first poll, and again after a fault.
    pub fn new(spec: &SqlSourceSpec, node: &str) -> Self {
        Self {
            spec: spec.clone(),
            node: Id::of(node),
            reader: None,
            cursor: START.to_owned(),
            cursor_has_moved: false,
            look_back: LookBack::new(spec.window(), START),
            sweeping: None,
            next_sweep: Millis::MIN,
            null_cursors: 0,
            next_count: Millis::MIN,
        }
    }

    /// Refuses a table, column or default cursor that will not do, if the database answers.
    pub fn check_names(&mut self) -> Result<(), String> {
        self.reader = mistake(Reader::connect(&self.spec)).map_err(|fault| fault.error)?;
        Ok(())
    }

    /// What the cursor is of, which must be what the stored one was of.
    fn owner(&self, reader: &Reader) -> Result<Owner, Fault> {
        let columns = reader.columns().iter().map(|column| column.name.clone()).collect();
        let owner = Owner { table: self.spec.table.clone(), columns };
        let show =
            |it: &Owner| format!("`{}` by {}", it.table, list(&it.columns, |c| format!("`{c}`")));
        match self.look_back.owner() {
            Some(stored) if *stored != owner && self.cursor != START => {
                Err(Fault::failed(format_args!(
                    "the cursor {} is of {}, but the config now polls {}; change that back, give the \
                     looper another name, or use `host looper cursor` to set or `--reset` it",
                    self.cursor,
                    show(stored),
                    show(&owner)
                )))
            }
            _ => cursor::values(&self.cursor, reader.columns()).map(|_| owner).map_err(unusable),
        }
    }

    /// Binds the cursor to its table. One that came without a tail counts the rows up to it as taken,
    /// unless it is no row's own, and so may have been set to skip rows that are yet to come.
    fn adopt(&mut self, reader: &mut Reader) -> Result<(), Fault> {
        let owner = self.owner(reader)?;
        match self.look_back.owner() {
            Some(stored) if *stored == owner => return Ok(()),
            None if self.look_back.floor() != START => {
                let floor = self.look_back.floor().to_owned();
                let below = reader.scan_back(START, &floor, TAIL + 1)?.rows;
                let last = below.first().map_or(START, |row| &row.cursor);
                let columns = reader.columns();
                if floor != self.cursor {
                    self.look_back.extend_down(&below);
                } else if reader.content == Content::Identity
                    || cursor::values(last, columns)? == cursor::values(&floor, columns)?
                {
                    self.look_back.extend_down(&below);
                    self.move_cursor(last);
                }
            }
            _ => {}
        }
        self.look_back.set_owner(owner);
        Ok(())
    }

    fn move_cursor(&mut self, cursor: &str) {
        self.cursor_has_moved = true;
        cursor.clone_into(&mut self.cursor);
    }

    /// No row is noted as taken until the last query has worked.
    fn fetch(&mut self, reader: &mut Reader, poll: Poll) -> Result<Fetched, Fault> {
        let Poll { now, limit } = poll;
        if let Some(sweeping) = self.sweeping.take() {
            return self.sweep_on(reader, sweeping, poll);
        }
        let caught_up = !self.look_back.is_overdue(now);
        if caught_up {
            let page = reader.whole(&self.cursor, START, limit)?;
            if self.rewind(reader)? {
                return Ok(Fetched::default());
            }
            if let Some(last) = page.rows.last() {
                self.move_cursor(&last.cursor);
                self.look_back.record(&page.rows, now);
                let mut fetched =
                    Fetched { read_up_to: (!page.more).then_some(now), ..Fetched::default() };
                for row in &page.rows {
                    let is_reused = reader.content == Content::Identity
                        && row.first.parse().is_ok_and(|id| self.look_back.is_reused(id));
                    self.emit(row, is_reused, now, &mut fetched);
                }
                return Ok(fetched);
            }
        }
        if caught_up && now < self.next_sweep {
            return Ok(self.caught_up(now));
        }
        let sweep = self.look_back.begin_sweep(now);
        self.sweep_on(reader, Sweeping { sweep, next: SweepStep::Scan, caught_up }, poll)
    }

    /// After a fault, or if the cursor goes back, the sweep starts again.
    fn sweep_on(
        &mut self,
        reader: &mut Reader,
        mut it: Sweeping,
        poll: Poll,
    ) -> Result<Fetched, Fault> {
        let (after, step) = (&it.sweep.reached, it.next);
        let page = match step {
            SweepStep::End => return Ok(self.end_sweep(it, poll.now)),
            // As an upper bound, the start would be no bound.
            _ if self.cursor == START => return Ok(self.end_sweep(it, poll.now)),
            SweepStep::Fetch => reader.whole(after, &self.cursor, poll.limit)?,
            SweepStep::Scan => {
                let digest = self.needs_digests(reader, poll.now)?;
                reader.scan(after, &self.cursor, digest)?
            }
        };
        let mut fetched = Fetched::default();
        if self.rewind(reader)? {
            return Ok(fetched);
        }
        it.next = if page.more { SweepStep::Scan } else { SweepStep::End };
        for row in &page.rows {
            let known = self.look_back.recall(row);
            let has_changed = known.is_some_and(|(digest, is_recent)| {
                reader.content == Content::Version
                    && digest.contradicts(row.digest)
                    && !is_precise(&row.first)
                    && (is_recent || is_current_date(&row.first, poll.now))
            });
            if known.is_none() || has_changed {
                if step == SweepStep::Scan {
                    it.next = SweepStep::Fetch;
                    break;
                } else if page.more {
                    it.next = SweepStep::Fetch;
                }
                if has_changed {
                    self.look_back.revise(None);
                }
                self.emit(row, has_changed, poll.now, &mut fetched);
            }
            self.look_back.meet(&mut it.sweep, row, poll.now);
        }
        self.sweeping = Some(it);
        Ok(fetched)
    }

    fn needs_digests(&self, reader: &Reader, now: Millis) -> Result<bool, Fault> {
        Ok(match reader.content {
            Content::Nothing => false,
            Content::Identity => true,
            Content::Version => {
                let values = cursor::values(&self.cursor, reader.columns())?;
                self.look_back.has_recent()
                    || values.first().is_some_and(|it| is_current_date(it, now))
            }
        })
    }

    fn end_sweep(&mut self, Sweeping { sweep, caught_up, .. }: Sweeping, now: Millis) -> Fetched {
        let began = sweep.began;
        self.look_back.end_sweep(sweep);
        let took = (now - began).min(self.spec.window());
        self.next_sweep = now.saturating_add(match self.look_back.has_recent() {
            true => took.saturating_mul(SWEEP_REST),
            false => took.saturating_mul(QUIET_REST).min(MAX_QUIET_REST),
        });
        if caught_up { self.caught_up(began) } else { Fetched::default() }
    }

    /// SQLite gives a new row the id after the highest that is left. So if the cursor's own row has
    /// gone or differs, this moves the cursor back to the last row that is as it was, and says so.
    /// Otherwise no id was given out again before the page that was just read.
    fn rewind(&mut self, reader: &mut Reader) -> Result<bool, Fault> {
        if reader.content != Content::Identity || self.cursor == START {
            return Ok(false);
        }
        let last = reader.scan_back(START, &self.cursor, 1)?.rows.pop();
        if last.is_some_and(|row| row.cursor == self.cursor && self.look_back.is_intact(&row)) {
            return Ok(false);
        }
        let id =
            cursor::values(&self.cursor, reader.columns())?.pop().and_then(|id| id.parse().ok());
        let floor = self.look_back.floor().to_owned();
        let mut intact = self.last_intact(reader, &floor, &self.cursor)?;
        if intact.is_none() && floor != START {
            intact = self.last_intact(reader, START, &floor)?;
            self.look_back.lower_floor(intact.as_ref());
        }
        self.look_back.revise(id);
        self.move_cursor(intact.as_ref().map_or(START, |row| &row.cursor));
        Ok(true)
    }

    fn last_intact(
        &self,
        reader: &mut Reader,
        after: &str,
        up_to: &str,
    ) -> Result<Option<Task>, Fault> {
        let mut up_to = up_to.to_owned();
        loop {
            let page = reader.scan_back(after, &up_to, MAX_ROWS)?;
            let next = page.rows.last().filter(|_| page.more).map(|row| row.cursor.clone());
            match (page.rows.into_iter().find(|row| self.look_back.is_intact(row)), next) {
                (None, Some(next)) => up_to = next,
                (intact, _) => return Ok(intact),
            }
        }
    }

    fn caught_up(&self, time: Millis) -> Fetched {
        let progress = Progress::CaughtUp(self.spec.idle);
        Fetched { progress, read_up_to: Some(time), ..Fetched::default() }
    }

    /// `again` says that its place has been taken before, perhaps with the very same content.
    fn emit(&self, row: &Task, again: bool, now: Millis, fetched: &mut Fetched) {
        let content = row.value.as_ref().map(Id::of).unwrap_or_default();
        let revision = if again { self.look_back.revision() } else { 0 };
        let id = self.node.child(Id::of(&row.cursor), 0).child(content, revision);
        let hints = row.hints.as_ref().map(|hints| PropertiesBuf::from_iter([(HINTS, hints)]));
        let properties = hints.as_ref().map(PropertiesBuf::view).unwrap_or_default();
        let message = |value| Message {
            id,
            time: now,
            key: &row.key,
            value,
            properties,
            ..Message::default()
        };
        let why = match &row.value {
            Ok(value) if value.len() <= MAX_MESSAGE_BYTES => {
                return fetched.batch.push(message(value.as_bytes()));
            }
            Ok(_) => &format!("it is larger than {} MiB", MAX_MESSAGE_BYTES >> 20),
            Err(why) => why,
        };
        let error = format!("cannot read the row {} of `{}`: {why}", row.cursor, self.spec.table);
        fetched.scrap.push(Scrap::of(message(row.cursor.as_bytes()), Reason::Malformed, error));
    }

    /// A count may read the whole table, so it rests in proportion, and its failure stops nothing.
    fn count_nulls(&mut self, reader: &mut Reader, now: Millis) -> Option<u64> {
        if now < self.next_count {
            return None;
        }
        let began = Instant::now();
        let count = reader.count_nulls();
        self.next_count = now + (millis(began.elapsed()) * QUIET_REST).max(MIN_COUNT_REST);
        if std::mem::replace(&mut self.null_cursors, count?) == 0 && self.null_cursors > 0 {
            let table = &self.spec.table;
            tracing::warn!("some rows of `{table}` are not taken until their cursor is set");
        }
        count
    }

    fn poll_with(&mut self, mut reader: Reader, poll: Poll) -> Result<Fetched, Fault> {
        self.adopt(&mut reader)?;
        self.look_back.follow_clock(poll.now);
        if self.next_sweep
            > poll
                .now
                .saturating_add(self.spec.window().saturating_mul(SWEEP_REST).max(MAX_QUIET_REST))
        {
            // The clock has been set back.
            (self.next_sweep, self.next_count) = (poll.now, poll.now);
        }
        let mut fetched = self.fetch(&mut reader, poll)?;
        if self.sweeping.is_none() {
            fetched.null_cursors = self.count_nulls(&mut reader, poll.now);
        }
        fetched.positions = self.look_back.take_changes();
        if std::mem::take(&mut self.cursor_has_moved) {
            fetched.positions.push((POSITION.to_owned(), Some(self.cursor.clone().into())));
        }
        if fetched.progress == Progress::More || reader.connection.may_idle() {
            self.reader = Some(reader);
        }
        Ok(fetched)
    }
}

/// Says what to do about a stored cursor that is refused.
fn unusable(fault: Fault) -> Fault {
    Fault::failed(format_args!("{fault}; reset it"))
}

impl Source for SqlSource {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        let stored = positions.iter().find(|(name, _)| name == POSITION);
        let cursor = stored.map_or(START.into(), |(_, cursor)| String::from_utf8_lossy(cursor));
        let cursor =
            if cursor::fields(&cursor).map_err(unusable)?.is_empty() { START } else { &cursor };
        self.look_back = LookBack::restore(self.spec.window(), cursor, &positions)?;
        (self.cursor, self.cursor_has_moved) = (cursor.to_owned(), false);
        (self.sweeping, self.next_sweep) = (None, Millis::MIN);
        self.reader.iter().try_for_each(|reader| self.owner(reader).map(drop))
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        if poll.limit == 0 {
            return Ok(Fetched::default());
        }
        let reader = self.reader.take().filter(|reader| reader.connection.is_current());
        let reader = reader.map_or_else(|| Reader::connect(&self.spec), Ok);
        let fetched = reader.and_then(|reader| self.poll_with(reader, poll));
        fetched.map_err(|fault| Fault { kind: FaultKind::Unavailable, ..fault })
    }
}
