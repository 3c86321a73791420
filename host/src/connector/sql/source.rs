//! Polls a table for the rows after a cursor, and sweeps behind it for those that committed late.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::value::RawValue;

use super::look_back::LookBack;
use super::table::{Column, Select, Table, list};
use super::{Connection, Database, Row, json_object, mistake, text_of};
use crate::engine::roles::{Fault, FaultKind, Fetched, Poll, Progress, Source};
use crate::engine::settings::LooperSettings;
use crate::message::{Id, MAX_MESSAGE_BYTES, Message, Millis, Reason, Scrap, millis};

const POSITION: &str = "cursor";

/// The cursor before every row.
const START: &str = "{}";

const FULL_BYTES: usize = 256 << 10;

/// The most rows in one step of a sweep, or in any page.
const MAX_ROWS: usize = 4096;

/// After a sweep, the next waits this many times as long as that one took.
const SWEEP_REST: Millis = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct SqlSourceSpec {
    pub database: Database,
    /// A table or view. In PostgreSQL it may be `SCHEMA.NAME`.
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
        let (look_back, idle) = (Duration::from_secs(60), LooperSettings::default().idle);
        Self { database, table, cursor, key: None, look_back, idle }
    }
}

/// Its position `cursor` is a JSON object of the last row's cursor columns. One that a person sets
/// may leave out the later columns, and `{}` is the start. No fault of a poll ends the source.
pub struct SqlSource {
    spec: SqlSourceSpec,
    node: Id,
    reader: Option<Reader>,
    cursor: String,
    look_back: LookBack,
    sweep: Option<Sweep>,
    next_sweep: Millis,
}

#[derive(Clone)]
struct Sweep {
    began: Millis,
    /// The cursor up to which it has read.
    reached: String,
    /// Whether nothing lay after the source's cursor when it began.
    caught_up: bool,
}

impl SqlSource {
    /// It connects at its first poll, and again after a fault.
    pub fn new(spec: &SqlSourceSpec, node: &str) -> Self {
        Self {
            spec: spec.clone(),
            node: Id::of(node),
            reader: None,
            cursor: START.to_owned(),
            look_back: LookBack::restore(millis(spec.look_back), START, &[]),
            sweep: None,
            next_sweep: Millis::MIN,
        }
    }

    /// Refuses a table or column that the database lacks, if the database answers.
    pub fn check_names(&mut self) -> Result<(), String> {
        self.reader = mistake(Reader::connect(&self.spec)).map_err(|fault| fault.error)?;
        Ok(())
    }

    /// Nothing that is stored changes until the last query has worked.
    fn fetch(&mut self, reader: &mut Reader, Poll { now, limit }: Poll) -> Result<Fetched, Fault> {
        if self.sweep.is_none() {
            let caught_up = !self.look_back.is_overdue(now);
            if caught_up {
                let tasks = reader.tasks(&self.cursor, START, limit)?;
                if let Some(last) = tasks.last() {
                    let cursor = last.cursor.clone();
                    let mut fetched = self.take(&tasks, now, &cursor);
                    fetched.positions.push((POSITION.to_owned(), Some(cursor.clone().into())));
                    self.cursor = cursor;
                    return Ok(fetched);
                }
            }
            let floor = self.look_back.floor().filter(|_| !caught_up || now >= self.next_sweep);
            self.sweep = floor.map(|floor| Sweep { began: now, reached: floor.into(), caught_up });
        }
        match self.sweep.clone() {
            Some(sweep) => self.sweep_on(reader, sweep, Poll { now, limit }),
            None => Ok(self.caught_up(now)),
        }
    }

    /// Reads only the cursor's columns, up to a row that has not been seen.
    fn sweep_on(
        &mut self,
        reader: &mut Reader,
        mut sweep: Sweep,
        poll: Poll,
    ) -> Result<Fetched, Fault> {
        let (places, more) = reader.read(&sweep.reached, &self.cursor, MAX_ROWS, false)?;
        let seen = places.iter().take_while(|place| self.look_back.has_seen(place.id())).count();
        if seen == places.len() && !more {
            self.look_back.swept(sweep.began);
            self.next_sweep =
                poll.now + (poll.now - sweep.began).min(millis(self.spec.look_back)) * SWEEP_REST;
            self.sweep = None;
            return Ok(if sweep.caught_up {
                self.caught_up(sweep.began)
            } else {
                Fetched::default()
            });
        }
        if let Some(last) = places[..seen].last() {
            sweep.reached.clone_from(&last.cursor);
        }
        let mut late = Vec::new();
        if seen < places.len() {
            late = reader.tasks(&sweep.reached, &self.cursor, poll.limit)?;
            sweep.reached = late.last().map_or(sweep.reached, |last| last.cursor.clone());
            late.retain(|task| !self.look_back.has_seen(task.id()));
        }
        self.sweep = Some(sweep);
        Ok(self.take(&late, poll.now, &self.cursor.clone()))
    }

    fn caught_up(&self, time: Millis) -> Fetched {
        let progress = Progress::CaughtUp(self.spec.idle);
        Fetched { progress, read_up_to: Some(time), ..Fetched::default() }
    }

    fn take(&mut self, tasks: &[Task], now: Millis, next_cursor: &str) -> Fetched {
        self.look_back.record(
            now,
            (&self.cursor, next_cursor),
            tasks.iter().map(Task::id).collect(),
        );
        let mut fetched = Fetched::default();
        for task in tasks {
            let id = self.node.child(Id::of(&task.key), 0).child(task.id(), 0);
            let message =
                |value| Message { id, time: now, key: &task.key, value, ..Message::default() };
            let why = match &task.value {
                Ok(value) if value.len() <= MAX_MESSAGE_BYTES => {
                    fetched.batch.push(message(value.as_bytes()));
                    continue;
                }
                Ok(_) => &format!("it is larger than {} MiB", MAX_MESSAGE_BYTES >> 20),
                Err(why) => why,
            };
            let error =
                format!("cannot read the row {} of `{}`: {why}", task.cursor, self.spec.table);
            fetched.scrap.push(Scrap::of(
                message(task.cursor.as_bytes()),
                Reason::Malformed,
                error,
            ));
        }
        fetched
    }
}

impl Source for SqlSource {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        let stored = positions.iter().find(|(name, _)| name == POSITION);
        let cursor = stored.map_or(START.into(), |(_, cursor)| String::from_utf8_lossy(cursor));
        fields(&cursor)?;
        self.look_back = LookBack::restore(millis(self.spec.look_back), &cursor, &positions);
        (self.cursor, self.sweep, self.next_sweep) = (cursor.into_owned(), None, Millis::MIN);
        Ok(())
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        if poll.limit == 0 {
            return Ok(Fetched::default());
        }
        let unavailable = |fault| Fault { kind: FaultKind::Unavailable, ..fault };
        let reader = self.reader.take().map_or_else(|| Reader::connect(&self.spec), Ok);
        let mut reader = reader.map_err(unavailable)?;
        let mut fetched = self.fetch(&mut reader, poll).map_err(unavailable)?;
        self.reader = Some(reader);
        fetched.positions.extend(self.look_back.take_changes());
        Ok(fetched)
    }
}

fn fields(cursor: &str) -> Result<BTreeMap<String, &RawValue>, Fault> {
    serde_json::from_str(cursor).map_err(|_| {
        Fault::failed(r#"the cursor must be a JSON object of columns, such as {"id":7}; reset it"#)
    })
}

struct Task {
    cursor: String,
    key: String,
    value: Result<String, String>,
}

impl Task {
    fn id(&self) -> Id {
        Id::of(&self.cursor)
    }
}

/// A connection, with the spec's names found in its table.
struct Reader {
    connection: Box<dyn Connection>,
    table: Table,
    /// The cursor's columns, and then the key's if there is one.
    cells: Vec<Column>,
    cursor_len: usize,
    /// About how many rows fill a batch. Asking for more would have the database send them in vain.
    fitting: usize,
}

impl Reader {
    fn connect(spec: &SqlSourceSpec) -> Result<Self, Fault> {
        let mut connection = spec.database.connect()?;
        let table = connection.describe(&spec.table)?;
        let find = |name: &String| table.column(name).cloned().map_err(Fault::failed);
        let mut primary: Vec<_> = table.columns.iter().filter(|c| c.key_place.is_some()).collect();
        primary.sort_by_key(|column| column.key_place);
        let mut cells = Vec::new();
        for column in spec.cursor.iter().map(find).chain(primary.into_iter().cloned().map(Ok)) {
            cells.extend(Some(column?).filter(|column| !cells.contains(column)));
        }
        let cursor_len = cells.len();
        if cursor_len == 0 {
            return Err(Fault::failed(format!(
                "`{}` has no primary key; set `cursor`",
                spec.table
            )));
        }
        for column in cells.iter().filter(|column| column.key_place.is_none()) {
            let (from, quoted) = (&table.quoted, column.quoted());
            let sql = format!("SELECT 1 FROM {from} WHERE {quoted} IS NULL LIMIT 1");
            if connection.exists(&sql) == Ok(true) {
                let (table, column) = (&table.name, &column.name);
                tracing::warn!(
                    "some rows of `{table}` are not taken until their `{column}` is set"
                );
            }
        }
        cells.extend(spec.key.as_ref().map(find).transpose()?);
        Ok(Self { connection, table, cells, cursor_len, fitting: MAX_ROWS })
    }

    fn tasks(&mut self, after: &str, up_to: &str, limit: usize) -> Result<Vec<Task>, Fault> {
        let limit = limit.min(self.fitting);
        let (tasks, more) = self.read(after, up_to, limit, true)?;
        let cut_short = more && tasks.len() < limit;
        self.fitting = if cut_short { tasks.len() } else { (self.fitting * 2).min(MAX_ROWS) };
        Ok(tasks)
    }

    /// The first rows between two cursors, and whether more follow. It reads one more than it
    /// returns, since a tie between those two would lose the second.
    fn read(
        &mut self,
        after: &str,
        up_to: &str,
        limit: usize,
        whole: bool,
    ) -> Result<(Vec<Task>, bool), Fault> {
        let (after, up_to) = (&self.bound(after)?, &self.bound(up_to)?);
        let (table, cursor) = (&self.table, &self.cells[..self.cursor_len]);
        let cells = if whole { &self.cells } else { cursor };
        let select = Select { table, cursor, after, up_to, limit: limit + 1, cells, whole };
        let (mut rows, mut bytes, mut more) = (Vec::<Row>::new(), 0, false);
        self.connection.select(&select, &mut |row| {
            more = rows.len() == limit || bytes >= FULL_BYTES;
            bytes += row.value.as_ref().map_or(0, String::len);
            rows.push(row);
            !more
        })?;
        let tasks = rows.into_iter().map(|Row { cells, value }| {
            let named = cursor.iter().zip(&cells).map(|(column, json)| (&*column.name, &**json));
            let key = cells.get(cursor.len()).filter(|json| *json != "null");
            let key = key.map_or(Ok("".into()), |json| text_of(json))?.into_owned();
            Ok(Task { cursor: json_object(named), key, value })
        });
        let mut tasks = tasks.collect::<Result<Vec<_>, Fault>>()?;
        if let Some(tie) = tasks.windows(2).find(|pair| pair[0].cursor == pair[1].cursor) {
            return Err(Fault::failed(format!(
                "two rows of `{}` have the cursor {}; add a column to `cursor` that tells them apart",
                table.name, tie[0].cursor
            )));
        }
        tasks.truncate(tasks.len() - usize::from(more));
        Ok((tasks, more))
    }

    /// The JSON of each column that `cursor` sets.
    fn bound(&self, cursor: &str) -> Result<Vec<String>, Fault> {
        let (fields, columns) = (fields(cursor)?, &self.cells[..self.cursor_len]);
        let values = columns.iter().map_while(|column| fields.get(&column.name));
        let values: Vec<_> =
            values.map(|json| json.get().to_owned()).filter(|json| json != "null").collect();
        if values.len() < fields.len() {
            let names = list(columns, |column| format!("`{}`", column.name));
            return Err(Fault::failed(format!(
                "the cursor {cursor} must give values to the first one or more of {names}; reset it"
            )));
        }
        Ok(values)
    }
}
