//! Reads a sink's messages as what is to be done to its table.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::ptr;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::table::{Action, Cell, Column, Hint, Kind, Statement, Table};
use super::{HINTS, SqlSinkSpec};
use crate::engine::roles::Fault;
use crate::message::{Message, field};

/// Each name, and its value's JSON.
type Fields<'a> = Vec<(Cow<'a, str>, &'a str)>;

pub struct Target {
    pub table: Table,
    /// The columns by which a row is found. Without any, every row is inserted.
    pub key: Vec<Column>,
    takes_changes: bool,
}

/// A message, read as a row.
pub struct Parsed<'a> {
    pub index: usize,
    pub message: Message<'a>,
    action: Action,
    columns: Vec<&'a Column>,
    /// The value for each of `columns`.
    cells: Vec<Cell<'a>>,
    /// The JSON for each column of the key.
    key: Vec<&'a str>,
}

#[derive(Deserialize)]
struct Change<'a> {
    op: &'a str,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
    #[serde(default)]
    unchanged: Vec<String>,
}

impl Target {
    pub fn new(table: Table, spec: &SqlSinkSpec) -> Result<Self, Fault> {
        let key = spec.upsert.iter().map(|name| table.column(name).cloned());
        let mut key = key.collect::<Result<Vec<_>, _>>().map_err(Fault::failed)?;
        if spec.changes && key.is_empty() {
            key.extend(table.columns.iter().filter(|column| column.key_place.is_some()).cloned());
            if key.is_empty() {
                return Err(Fault::failed(format_args!(
                    "table `{}` has no primary key to find a changed row by; add one, or name the \
                     columns of a unique key in `upsert`",
                    table.name
                )));
            }
        }
        Ok(Self { table, key, takes_changes: spec.changes })
    }

    /// A fault that is not final holds up the later messages too.
    pub fn parse<'a>(&'a self, index: usize, message: Message<'a>) -> Result<Parsed<'a>, Fault> {
        let (action, fields) = if self.takes_changes {
            self.change(message.value)?
        } else {
            (Action::Insert, fields(message.value)?)
        };
        let hints = message.properties.get(HINTS).and_then(|json| serde_json::from_str(json).ok());
        let hints: BTreeMap<String, Hint> = hints.unwrap_or_default();
        let mut columns = Vec::<&Column>::with_capacity(fields.len());
        let mut cells = Vec::with_capacity(fields.len());
        // Fields mostly come in the order of the columns.
        let mut later = self.table.columns.iter();
        let mut is_in_order = true;
        for (at, (name, json)) in fields.iter().enumerate() {
            let next = later.find(|column| column.name == *name);
            is_in_order &= next.is_some();
            let column = next.map_or_else(|| self.table.column(name), Ok);
            let column = column.map_err(|error| match self.takes_changes {
                // The original has a new column, so every later change would fail as well.
                true => Fault::unavailable(format_args!("{error}; add the column")),
                false => Fault::failed(error),
            })?;
            if column.generated {
                return Err(Fault::failed(format_args!(
                    "the database computes the column `{name}`; remove the field"
                )));
            }
            let cell = match *json {
                // CSV has no other way to say NULL.
                r#""""# if column.kind != Kind::Text && !self.takes_changes => {
                    Cell { json: "null", hint: None }
                }
                json @ "null" if !column.nullable && column.is_json() => {
                    Cell { json, hint: Some(Hint::Json) }
                }
                json => Cell { json, hint: hints.get(&**name).copied() },
            };
            // Sorted, rows with the same columns share a statement however they list them.
            let place = match is_in_order {
                true => Err(columns.len()),
                false => {
                    columns.binary_search_by_key(&ptr::from_ref(column), |it| ptr::from_ref(*it))
                }
            };
            match place {
                Err(place) => {
                    columns.insert(place, column);
                    cells.insert(place, cell);
                }
                // As in any JSON object, the later of two equal names counts.
                Ok(place) if fields[..at].iter().any(|it| it.0 == *name) => cells[place] = cell,
                Ok(_) => {
                    return Err(Fault::failed(format_args!(
                        "two fields name the column `{}`; remove one",
                        column.name
                    )));
                }
            }
        }
        let key = self.key.iter().filter(|_| action != Action::DeleteAll).map(|wanted| {
            let json = columns.iter().position(|column| *column == wanted).map(|at| cells[at].json);
            json.filter(|json| *json != "null").ok_or_else(|| {
                let setting = if self.takes_changes { "changes" } else { "upsert" };
                Fault::failed(format_args!(
                    "the row has no value for `{}`, which `{setting}` needs",
                    wanted.name
                ))
            })
        });
        let key = key.collect::<Result<_, _>>()?;
        Ok(Parsed { index, message, action, columns, cells, key })
    }

    fn change<'a>(&self, value: &'a [u8]) -> Result<(Action, Fields<'a>), Fault> {
        match serde_json::from_slice(value) {
            Ok(Change {
                op: "snapshot" | "insert" | "update",
                after: Some(row),
                unchanged,
                ..
            }) => {
                // Only a row that is there has the values that the change lacks.
                Ok((
                    if unchanged.is_empty() { Action::Insert } else { Action::Update },
                    fields(row.get().as_bytes())?,
                ))
            }
            Ok(Change { op: "delete", before: Some(row), .. }) => {
                let mut row = fields(row.get().as_bytes())?;
                row.retain(|(name, _)| {
                    self.table.column(name).is_ok_and(|it| self.key.contains(it))
                });
                Ok((Action::Delete, row))
            }
            Ok(Change { op: "truncate", .. }) => Ok((Action::DeleteAll, Fields::new())),
            _ => Err(Fault::failed(
                "a change must be a JSON object whose `op` is `snapshot`, `insert` or `update`, with \
                 a row in `after`; `delete`, with one in `before`; or `truncate`",
            )),
        }
    }

    /// Groups neighbouring rows. PostgreSQL refuses a statement that would update one row twice.
    pub fn statements<'a>(&'a self, rows: &'a [Parsed<'a>]) -> Vec<Statement<'a>> {
        let Self { table, key, .. } = self;
        let (mut statements, mut keys) = (Vec::<Statement<'a>>::new(), HashSet::new());
        for row @ Parsed { action, columns, cells, .. } in rows {
            match statements.last_mut() {
                _ if *action == Action::Update && !columns.iter().any(|it| it.is_settable(key)) => {
                }
                Some(last)
                    if (last.action, last.columns) == (*action, columns)
                        && (key.is_empty() || keys.insert(&row.key)) =>
                {
                    last.rows.push(cells);
                }
                _ => {
                    keys = HashSet::from([&row.key]);
                    let (action, rows) = (*action, vec![&cells[..]]);
                    statements.push(Statement { action, table, columns, key, rows });
                }
            }
        }
        statements
    }
}

fn fields(row: &[u8]) -> Result<Fields<'_>, Fault> {
    let why = match field::members(row) {
        Ok(fields) if !fields.is_empty() => return Ok(fields),
        Ok(_) => "empty".to_owned(),
        Err(why) => why.to_string(),
    };
    Err(Fault::failed(format_args!(
        "a row must be a JSON object with a field for each column to set, and this is {why}"
    )))
}
