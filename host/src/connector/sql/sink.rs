//! Writes each message, a JSON object of columns, as a row.

use std::collections::{BTreeMap, HashSet};

use serde_json::value::RawValue;

use super::table::{Column, Insert, Table};
use super::{Connection, Database, mistake};
use crate::engine::roles::{Crash, Fault, FaultKind, Handled, Handler, Transactional};
use crate::message::Batch;

#[derive(Clone, Debug, PartialEq)]
pub struct SqlSinkSpec {
    pub database: Database,
    /// In PostgreSQL it may be `SCHEMA.NAME`.
    pub table: String,
    /// The columns of a unique key. A row that matches on them is updated, which also makes a
    /// repeat after a crash harmless. If empty, every row is inserted.
    pub upsert: Vec<String>,
}

/// A column that a message lacks gets its default, or in an update keeps its value.
pub struct SqlSink {
    spec: SqlSinkSpec,
    connection: Option<Box<dyn Connection>>,
}

/// A connection, the table, and its `upsert` columns.
type Prepared = (Box<dyn Connection>, Table, Vec<Column>);

/// A message, read as a row.
struct Parsed<'a> {
    index: usize,
    columns: Vec<&'a Column>,
    /// The JSON for each of `columns`.
    values: Vec<&'a str>,
    /// The JSON for each `upsert` column.
    key: Vec<&'a str>,
}

impl SqlSink {
    /// It connects at its first batch, and again after a fault.
    pub fn new(spec: &SqlSinkSpec) -> Self {
        Self { spec: spec.clone(), connection: None }
    }

    /// It asks anew each time, so that a change to the table needs no restart.
    fn prepare(&mut self) -> Result<Prepared, Fault> {
        let mut connection =
            self.connection.take().map_or_else(|| self.spec.database.connect(), Ok)?;
        let table = connection.describe(&self.spec.table)?;
        let upsert = self.spec.upsert.iter().map(|name| table.column(name).cloned());
        let upsert = upsert.collect::<Result<_, _>>().map_err(Fault::failed)?;
        Ok((connection, table, upsert))
    }

    /// `outcomes` gets an entry for each message that is settled, even if a fault then stops the rest.
    fn write(
        &mut self,
        batch: &Batch,
        outcomes: &mut [Option<Result<(), Fault>>],
    ) -> Result<(), Fault> {
        let (mut connection, table, upsert) = self.prepare().map_err(Fault::unavailable)?;
        let mut rows = Vec::with_capacity(batch.len());
        for (index, message) in batch.iter().enumerate() {
            match parse(index, message.value, &table, &upsert) {
                Ok(row) => rows.push(row),
                Err(why) => outcomes[index] = Some(Err(Fault::failed(why))),
            }
        }
        // Halving finds a bad row even when only the commit objects to it, as a savepoint would not.
        let mut pending = Vec::from_iter((!rows.is_empty()).then_some(&rows[..]));
        while let Some(rows) = pending.pop() {
            match connection.insert(&inserts(rows, &table, &upsert)) {
                Err(fault) if fault.kind != FaultKind::Failed => return Err(fault),
                Err(_) if rows.len() > 1 => {
                    let (first, second) = rows.split_at(rows.len() / 2);
                    pending.extend([second, first]);
                }
                outcome => rows.iter().for_each(|row| outcomes[row.index] = Some(outcome.clone())),
            }
        }
        self.connection = Some(connection);
        Ok(())
    }
}

impl Handler for SqlSink {
    fn open(&mut self, _: Option<&[u8]>, _: bool) -> Result<Option<Vec<u8>>, Fault> {
        self.connection = mistake(self.prepare())?.map(|(connection, ..)| connection);
        Ok(None)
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
        Ok(())
    }
}

impl Transactional for SqlSink {
    fn deliver_all(&mut self, batch: &Batch) -> Result<(), Fault> {
        let (mut connection, table, upsert) = self.prepare().map_err(Fault::unavailable)?;
        let rows = batch.iter().enumerate().map(|(at, it)| parse(at, it.value, &table, &upsert));
        let rows = rows.collect::<Result<Vec<_>, _>>().map_err(Fault::failed);
        let written = rows.and_then(|rows| connection.insert(&inserts(&rows, &table, &upsert)));
        self.connection = written.as_ref().err().is_none_or(Fault::is_final).then_some(connection);
        written
    }
}

fn parse<'a>(
    index: usize,
    value: &'a [u8],
    table: &'a Table,
    upsert: &[Column],
) -> Result<Parsed<'a>, String> {
    let fields = serde_json::from_slice::<BTreeMap<String, &RawValue>>(value).ok();
    let fields = fields.filter(|fields| !fields.is_empty());
    let (mut columns, mut values) = (Vec::new(), Vec::new());
    for (name, json) in
        fields.ok_or("a row must be a JSON object with a field for each column to set")?
    {
        let column = table.column(&name)?;
        if column.generated {
            return Err(format!("the database computes the column `{name}`; remove the field"));
        } else if columns.contains(&column) {
            return Err(format!("two fields name the column `{}`; remove one", column.name));
        }
        columns.push(column);
        values.push(json.get());
    }
    let key = upsert.iter().map(|wanted| {
        let json = columns.iter().position(|column| *column == wanted).map(|at| values[at]);
        json.filter(|json| *json != "null").ok_or_else(|| {
            format!("the row has no value for `{}`, which `upsert` needs", wanted.name)
        })
    });
    let key = key.collect::<Result<_, _>>()?;
    Ok(Parsed { index, columns, values, key })
}

/// Groups neighbouring rows. PostgreSQL refuses a statement that would update one row twice.
fn inserts<'a>(rows: &'a [Parsed<'a>], table: &'a Table, upsert: &'a [Column]) -> Vec<Insert<'a>> {
    let (mut inserts, mut keys) = (Vec::<Insert<'a>>::new(), HashSet::new());
    for row in rows {
        match inserts.last_mut() {
            Some(last)
                if last.columns == row.columns && (upsert.is_empty() || keys.insert(&row.key)) =>
            {
                last.rows.push(&row.values);
            }
            _ => {
                keys = HashSet::from([&row.key]);
                inserts.push(Insert {
                    table,
                    columns: &row.columns,
                    upsert,
                    rows: vec![&row.values],
                });
            }
        }
    }
    inserts
}
