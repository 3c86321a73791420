//! A table's shape, and the parts of statements that databases spell alike.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::net::excerpt::excerpt;

pub struct Table {
    /// As the config wrote it.
    pub name: String,
    pub quoted: String,
    /// The schema, if the config wrote one.
    pub schema: Option<String>,
    pub columns: Vec<Column>,
    /// Whether a new row gets the highest primary key that is left, plus one.
    pub reuses_ids: bool,
    /// Whether PostgreSQL's `COPY` does to it what `INSERT` would.
    pub takes_copy: bool,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// As the database spells it.
    pub type_name: String,
    /// Its place in the primary key, if it has one.
    pub key_place: Option<i32>,
    pub kind: Kind,
    pub generated: bool,
    /// It takes a value in an insert, but none in an update.
    pub identity: bool,
    pub nullable: bool,
    pub has_default: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Number,
    Time,
    Json,
    Jsonb,
    Other,
}

/// What a value is, where its JSON could stand for two things.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hint {
    Blob,
    /// Text that is spelled like a blob.
    Text,
    /// JSON's own `null`, and not the database's NULL.
    Json,
}

/// A row's hints by column, as JSON. `None` if there are none.
pub fn hints<'a>(hints: impl Iterator<Item = (&'a str, Hint)>) -> Option<String> {
    let hints = Some(BTreeMap::from_iter(hints)).filter(|hints| !hints.is_empty())?;
    serde_json::to_string(&hints).ok()
}

/// A value to write.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub json: &'a str,
    pub hint: Option<Hint>,
}

impl Cell<'_> {
    pub fn is_null(&self) -> bool {
        self.json == "null" && self.hint != Some(Hint::Json)
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Column {
    pub fn quoted(&self) -> String {
        quote(&self.name)
    }

    /// Whether an update that finds its row by `key` sets it.
    pub fn is_settable(&self, key: &[Column]) -> bool {
        !self.identity && !key.contains(self)
    }

    pub fn is_json(&self) -> bool {
        matches!(self.kind, Kind::Json | Kind::Jsonb)
    }
}

impl Table {
    pub fn new(name: &str, columns: Vec<Column>) -> Self {
        let (name, quoted) = (name.to_owned(), quote(name));
        Self { name, quoted, schema: None, columns, reuses_ids: false, takes_copy: false }
    }

    /// One whose name may be `SCHEMA.NAME`.
    pub fn in_schema(name: &str, columns: Vec<Column>) -> Self {
        let schema = name.split_once('.').map(|(schema, _)| schema.to_owned());
        Self { quoted: quote_table(name), schema, ..Self::new(name, columns) }
    }

    /// The column of this name, or else the only one that differs from it just in letter case.
    pub fn column(&self, name: &str) -> Result<&Column, String> {
        let mut alike = self.columns.iter().filter(|column| column.name.eq_ignore_ascii_case(name));
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| alike.next().filter(|_| alike.next().is_none())).ok_or_else(|| {
            let columns = list(&self.columns, |column| format!("`{}`", column.name));
            let name = excerpt(name.as_bytes());
            format!("table `{}` has no column `{name}`; it has {columns}", self.name)
        })
    }
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn quote_table(name: &str) -> String {
    name.splitn(2, '.').map(quote).collect::<Vec<_>>().join(".")
}

pub fn list<T>(items: impl IntoIterator<Item = T>, show: impl FnMut(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

/// A page of rows in the order of a cursor. A bound is the JSON of its first few columns, or none.
pub struct Select<'a> {
    pub table: &'a Table,
    pub cursor: &'a [Column],
    pub after: &'a [String],
    pub up_to: &'a [String],
    pub limit: usize,
    pub cells: &'a [Column],
    pub whole: bool,
    pub digest: bool,
    pub descending: bool,
}

impl Select<'_> {
    /// The statement from `FROM` on, with the table called `t`. `slot` spells a numbered parameter.
    pub fn clauses(&self, slot: impl Fn(usize, &Column) -> String) -> String {
        let of_table = |column: &Column| format!("t.{}", column.quoted());
        let mut tests: Vec<_> = self.cursor.iter().map(|c| of_table(c) + " IS NOT NULL").collect();
        let mut numbers = 1..;
        for (bound, operator) in [(self.after, ">"), (self.up_to, "<=")] {
            if !bound.is_empty() {
                let columns = &self.cursor[..bound.len()];
                let slots = list(columns.iter().zip(&mut numbers), |(column, n)| slot(n, column));
                tests.push(format!("({}) {operator} ({slots})", list(columns, of_table)));
            }
        }
        let direction = if self.descending { " DESC" } else { "" };
        let order = list(self.cursor, |column| of_table(column) + direction);
        let (table, tests) = (&self.table.quoted, tests.join(" AND "));
        format!("FROM {table} AS t WHERE {tests} ORDER BY {order} LIMIT {}", self.limit)
    }

    /// Each parameter's column and JSON, in order.
    pub fn parameters(&self) -> impl Iterator<Item = (&Column, &String)> {
        self.cursor.iter().zip(self.after).chain(self.cursor.iter().zip(self.up_to))
    }
}

/// One transaction of a sink.
pub struct Write<'a> {
    /// The statements that record it. No row is to blame if they fail.
    pub mark: &'a str,
    pub statements: &'a [Statement<'a>],
    /// How long it may take, where the database can stop it.
    pub timeout: Duration,
}

/// What a sink does with a row.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// Where there is a key, it updates a row that matches.
    Insert,
    /// It does nothing if no row matches.
    Update,
    Delete,
    DeleteAll,
}

/// Rows that have the same action and columns, and of which no two have the same key.
pub struct Statement<'a> {
    pub action: Action,
    pub table: &'a Table,
    pub columns: &'a [&'a Column],
    pub key: &'a [Column],
    /// Each row's value for each column.
    pub rows: Vec<&'a [Cell<'a>]>,
}

impl Statement<'_> {
    /// The columns that a new row needs, and these rows lack.
    pub fn gaps(&self) -> impl Iterator<Item = &Column> {
        let columns = self.table.columns.iter();
        columns.filter(|it| !(it.nullable || it.has_default || self.columns.contains(it)))
    }

    /// `value` spells the value for a numbered column. With `from`, which is a table of all the rows,
    /// it is run once. Otherwise it is run for each.
    pub fn sql(&self, value: impl Fn(usize, &Column) -> String, from: Option<&str>) -> String {
        let table = &self.table.quoted;
        let mut values =
            Vec::from_iter(self.columns.iter().zip(1..).map(|(c, n)| (*c, value(n, c))));
        let keys = values.iter().filter(|(column, _)| self.key.contains(column));
        let matches = keys.map(|(column, value)| format!("o.{} = {value}", column.quoted()));
        let matches = Vec::from_iter(matches).join(" AND ");
        let settable = values.iter().filter(|(column, _)| column.is_settable(self.key));
        let joined = |word| from.map(|rows| format!("{word} {rows}")).unwrap_or_default();
        match self.action {
            Action::DeleteAll => return format!("DELETE FROM {table}"),
            Action::Delete => {
                return format!("DELETE FROM {table} AS o {} WHERE {matches}", joined("USING"));
            }
            Action::Update => {
                let changes =
                    list(settable, |(column, value)| format!("{} = {value}", column.quoted()));
                return format!(
                    "UPDATE {table} AS o SET {changes} {} WHERE {matches}",
                    joined("FROM")
                );
            }
            Action::Insert => {}
        }
        let mut on_conflict = String::new();
        if !self.key.is_empty() {
            let changes =
                list(settable, |(column, _)| format!("{0} = excluded.{0}", column.quoted()));
            let action = if changes.is_empty() { "NOTHING" } else { "UPDATE SET" };
            let key = list(self.key, Column::quoted);
            on_conflict = format!("ON CONFLICT ({key}) DO {action} {changes}");
            // NOT NULL is checked before a conflict is looked for, so the old row fills the gaps.
            values.extend(self.gaps().map(|column| {
                (
                    column,
                    format!("(SELECT o.{} FROM {table} AS o WHERE {matches})", column.quoted()),
                )
            }));
        }
        let columns = list(&values, |(column, _)| column.quoted());
        let row = list(values, |(_, value)| value);
        let rows = match from {
            Some(rows) => format!("OVERRIDING SYSTEM VALUE SELECT {row} FROM {rows}"),
            None => format!("VALUES ({row})"),
        };
        format!("INSERT INTO {table} ({columns}) {rows} {on_conflict}")
    }
}
