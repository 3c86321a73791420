//! Writes each message, a JSON object of columns, as a row.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::value::RawValue;

use super::dialect::Connection;
use super::marks::{Marks, fingerprint};
use super::settings::MARK;
use super::table::{Cell, Column, Hint, Insert, Kind, Table, Write};
use super::{Database, HINTS, TIMEOUT, mistake};
use crate::engine::roles::{Crash, Fault, FaultKind, Handled, Handler, Transactional};
use crate::message::{Batch, Message};

#[derive(Clone, Debug, PartialEq)]
pub struct SqlSinkSpec {
    pub database: Database,
    /// In PostgreSQL it may be `SCHEMA.NAME`.
    pub table: String,
    /// The columns of a unique key. A row that matches on them is updated, which also makes a
    /// repeat after a crash harmless. If empty, every row is inserted.
    pub upsert: Vec<String>,
    /// Whether a sink without `upsert` marks its transactions, so that a crash repeats none.
    pub mark: bool,
    /// A transaction that takes longer is halved.
    pub timeout: Duration,
}

impl SqlSinkSpec {
    /// With the default settings.
    pub fn new(database: Database, table: String, upsert: Vec<String>) -> Self {
        Self { database, table, upsert, mark: MARK.default_value(), timeout: TIMEOUT }
    }
}

/// A column that a message lacks gets its default, or in an update keeps its value.
pub struct SqlSink {
    spec: SqlSinkSpec,
    connection: Option<Box<dyn Connection>>,
    marks: Option<Marks>,
    /// The most rows in a transaction. It falls when one takes too long.
    most_rows: usize,
}

/// The table, and its `upsert` columns.
struct Target {
    table: Table,
    upsert: Vec<Column>,
}

/// A message, read as a row.
struct Parsed<'a> {
    index: usize,
    message: Message<'a>,
    columns: Vec<&'a Column>,
    /// The value for each of `columns`.
    cells: Vec<Cell<'a>>,
    /// The JSON for each `upsert` column.
    key: Vec<&'a str>,
}

impl SqlSink {
    /// It connects when it is opened, and again after a fault.
    pub fn new(spec: &SqlSinkSpec) -> Self {
        Self { spec: spec.clone(), connection: None, marks: None, most_rows: usize::MAX }
    }

    /// It asks anew each time, so that a change to the table needs no restart.
    fn prepare(&mut self) -> Result<(Box<dyn Connection>, Target), Fault> {
        let kept = self.connection.take().filter(|connection| connection.is_current());
        let is_new = kept.is_none();
        let mut connection = kept.map_or_else(|| self.spec.database.connect(), Ok)?;
        let table = connection.describe(&self.spec.table)?;
        let upsert = self.spec.upsert.iter().map(|name| table.column(name).cloned());
        let upsert = upsert.collect::<Result<_, _>>().map_err(Fault::failed)?;
        if let Some(marks) = self.marks.as_mut().filter(|_| is_new) {
            marks.recover(&mut *connection, &table)?;
        }
        Ok((connection, Target { table, upsert }))
    }

    fn keep(&mut self, connection: Box<dyn Connection>) {
        self.connection = connection.may_idle().then_some(connection);
    }

    /// Whether `message` was written before the host lost track of it.
    fn is_repeat(&mut self, message: Message<'_>) -> bool {
        self.marks.as_mut().is_some_and(|marks| marks.take_repeat(message))
    }

    /// Writes `rows` in one transaction. The fault is final if its halves should be tried apart, or
    /// if its only row is to blame.
    fn transact(
        &mut self,
        connection: &mut dyn Connection,
        target: &Target,
        rows: &[Parsed<'_>],
    ) -> Result<(), Fault> {
        if rows.is_empty() {
            return Ok(());
        } else if rows.len() > self.most_rows {
            return Err(Fault::failed("so many rows have taken too long before"));
        }
        let messages = rows.iter().map(|row| fingerprint(row.message));
        let mark = self.marks.as_ref().map(|marks| marks.statements(&target.table, messages));
        let (timeout, began) = (self.spec.timeout, Instant::now());
        let (mark, inserts) = (&mark.unwrap_or_default(), &inserts(rows, target));
        match connection.write(&Write { mark, inserts, timeout }) {
            Ok(()) => {
                self.marks.iter_mut().for_each(Marks::advance);
                if began.elapsed() < timeout / 4 {
                    self.most_rows = self.most_rows.max(rows.len() * 2);
                }
                Ok(())
            }
            Err(fault) if fault.kind == FaultKind::Retry && rows.len() > 1 => {
                if began.elapsed() >= timeout {
                    self.most_rows = rows.len().div_ceil(2);
                }
                Err(Fault::failed(fault))
            }
            Err(fault) => Err(fault),
        }
    }

    /// `outcomes` gets an entry for each message that is settled, even if a fault then stops the rest.
    fn write(
        &mut self,
        batch: &Batch,
        outcomes: &mut [Option<Result<(), Fault>>],
    ) -> Result<(), Fault> {
        let (mut connection, target) = self.prepare().map_err(Fault::unavailable)?;
        let mut rows = Vec::with_capacity(batch.len());
        for (index, message) in batch.iter().enumerate() {
            match (!self.is_repeat(message)).then(|| parse(index, message, &target)) {
                Some(Ok(row)) => rows.push(row),
                Some(Err(fault)) => outcomes[index] = Some(Err(fault)),
                None => outcomes[index] = Some(Ok(())),
            }
        }
        // Halving finds a bad row even when only the commit objects to it, as a savepoint would not.
        let mut pending = vec![&rows[..]];
        while let Some(rows) = pending.pop() {
            match self.transact(&mut *connection, &target, rows) {
                Err(fault) if fault.kind == FaultKind::Unavailable => return Err(fault),
                Err(fault) if fault.kind == FaultKind::Retry => {
                    // Each of the others may be as slow, which would hold up a stop.
                    outcomes[rows[0].index] = Some(Err(fault));
                    return Err(Fault::deferred());
                }
                Err(_) if rows.len() > 1 => {
                    let (first, second) = rows.split_at(rows.len() / 2);
                    pending.extend([second, first]);
                }
                outcome => rows.iter().for_each(|row| outcomes[row.index] = Some(outcome.clone())),
            }
        }
        self.keep(connection);
        Ok(())
    }
}

impl Handler for SqlSink {
    fn open(&mut self, checkpoint: Option<&[u8]>, _: bool) -> Result<Option<Vec<u8>>, Fault> {
        let marks = self.spec.mark && self.spec.upsert.is_empty();
        self.marks = marks.then(|| Marks::restore(checkpoint));
        let prepared = self.prepare().and_then(|(mut connection, Target { table, .. })| {
            self.marks.iter().try_for_each(|marks| marks.clear(&mut *connection, &table))?;
            Ok(connection)
        });
        if let Some(connection) = mistake(prepared)? {
            self.keep(connection);
        }
        Ok(self.checkpoint())
    }

    fn committed(&mut self, checkpoint: &[u8]) {
        self.marks.iter_mut().for_each(|marks| marks.committed(checkpoint));
    }

    fn as_transactional(&mut self) -> Option<&mut dyn Transactional> {
        Some(self)
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        let mut outcomes = vec![None; batch.len()];
        let rest = self.write(batch, &mut outcomes);
        for (index, outcome) in outcomes.into_iter().enumerate() {
            if let Err(fault) = outcome.unwrap_or_else(|| rest.clone()) {
                out.fail(index, fault);
            }
        }
        out.checkpoint = self.checkpoint();
        Ok(())
    }
}

impl Transactional for SqlSink {
    fn deliver_all(&mut self, batch: &Batch) -> Result<(), Fault> {
        let (mut connection, target) = self.prepare().map_err(Fault::unavailable)?;
        let (repeats, new): (Vec<_>, Vec<_>) = batch.iter().partition(|it| self.is_repeat(*it));
        let rows = new.into_iter().enumerate().map(|(index, it)| parse(index, it, &target));
        let rows = rows.collect::<Result<Vec<_>, _>>();
        let written = rows.and_then(|rows| self.transact(&mut *connection, &target, &rows));
        if let Some(marks) = self.marks.as_mut().filter(|_| written.is_err()) {
            repeats.into_iter().for_each(|message| marks.put_back(fingerprint(message)));
        }
        if !written.as_ref().is_err_and(|fault| fault.kind == FaultKind::Unavailable) {
            self.keep(connection);
        }
        written
    }

    fn checkpoint(&self) -> Option<Vec<u8>> {
        self.marks.as_ref().map(Marks::checkpoint)
    }
}

fn parse<'a>(index: usize, message: Message<'a>, target: &'a Target) -> Result<Parsed<'a>, Fault> {
    let fields = serde_json::from_slice::<BTreeMap<String, &RawValue>>(message.value).ok();
    let fields = fields.filter(|fields| !fields.is_empty()).ok_or_else(|| {
        Fault::failed("a row must be a JSON object with a field for each column to set")
    })?;
    let hints = message.properties.get(HINTS).and_then(|json| serde_json::from_str(json).ok());
    let hints: BTreeMap<String, Hint> = hints.unwrap_or_default();
    let (mut columns, mut cells) = (Vec::new(), Vec::new());
    for (name, json) in fields {
        let column = target.table.column(&name).map_err(Fault::failed)?;
        if column.generated {
            return Err(Fault::failed(format_args!(
                "the database computes the column `{name}`; remove the field"
            )));
        } else if columns.contains(&column) {
            return Err(Fault::failed(format_args!(
                "two fields name the column `{}`; remove one",
                column.name
            )));
        }
        columns.push(column);
        cells.push(match json.get() {
            // CSV has no other way to say NULL.
            r#""""# if column.kind != Kind::Text => Cell { json: "null", hint: None },
            json @ "null" if !column.nullable && column.is_json() => {
                Cell { json, hint: Some(Hint::Json) }
            }
            json => Cell { json, hint: hints.get(&name).copied() },
        });
    }
    let key = target.upsert.iter().map(|wanted| {
        let json = columns.iter().position(|column| *column == wanted).map(|at| cells[at].json);
        json.filter(|json| *json != "null").ok_or_else(|| {
            Fault::failed(format_args!(
                "the row has no value for `{}`, which `upsert` needs",
                wanted.name
            ))
        })
    });
    let key = key.collect::<Result<_, _>>()?;
    Ok(Parsed { index, message, columns, cells, key })
}

/// Groups neighbouring rows. PostgreSQL refuses a statement that would update one row twice.
fn inserts<'a>(rows: &'a [Parsed<'a>], Target { table, upsert }: &'a Target) -> Vec<Insert<'a>> {
    let (mut inserts, mut keys) = (Vec::<Insert<'a>>::new(), HashSet::new());
    for row in rows {
        match inserts.last_mut() {
            Some(last)
                if last.columns == row.columns && (upsert.is_empty() || keys.insert(&row.key)) =>
            {
                last.rows.push(&row.cells);
            }
            _ => {
                keys = HashSet::from([&row.key]);
                inserts.push(Insert {
                    table,
                    columns: &row.columns,
                    upsert,
                    rows: vec![&row.cells],
                });
            }
        }
    }
    inserts
}
