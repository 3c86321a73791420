//! Reads a table in pages, in the order of a cursor.

use super::cursor::{self, START};
use super::dialect::Connection;
use super::table::{Column, Kind, Select, Table, list};
use super::{Digest, Row, SqlSourceSpec, json_object};
use crate::engine::roles::Fault;
use crate::message::field;

const FULL_BYTES: usize = 256 << 10;

/// The most rows in any page.
pub const MAX_ROWS: usize = 4096;

/// The most in a connection's first page of whole rows, whose size is not known yet.
const FIRST_ROWS: usize = 128;

/// A row. Its `key`, `value` and `hints` are read only by [`Reader::whole`].
pub struct Task {
    pub cursor: String,
    /// The JSON of the cursor's first column.
    pub first: String,
    pub digest: Digest,
    pub key: String,
    pub value: Result<String, String>,
    pub hints: Option<String>,
}

pub struct Page {
    pub rows: Vec<Task>,
    pub more: bool,
}

/// What a row's content says that its cursor does not.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Nothing,
    /// That it is a new row, with an id that SQLite has given out again.
    Identity,
    /// That it has changed again within one tick of its cursor.
    Version,
}

/// A connection, with the spec's names found in its table.
pub struct Reader {
    pub connection: Box<dyn Connection>,
    pub content: Content,
    table: Table,
    /// The cursor's columns, and then the key's if there is one.
    cells: Vec<Column>,
    cursor_len: usize,
    /// About how many rows fill a batch. Asking for more would have the database send them in vain.
    fitting: usize,
}

/// How to read a page.
#[derive(Clone, Copy, Default)]
struct Manner {
    whole: bool,
    digest: bool,
    descending: bool,
}

impl Reader {
    pub fn connect(spec: &SqlSourceSpec) -> Result<Self, Fault> {
        let mut connection = spec.database.connect()?;
        let table = connection.describe(&spec.table)?;
        let find = |name: &String| table.column(name).cloned().map_err(Fault::failed);
        let mut primary: Vec<_> = table.columns.iter().filter(|c| c.key_place.is_some()).collect();
        primary.sort_by_key(|column| column.key_place);
        if spec.cursor.is_empty() {
            check_growing(&spec.table, &primary)?;
        }
        let mut cells = Vec::new();
        for column in spec.cursor.iter().map(find).chain(primary.into_iter().cloned().map(Ok)) {
            cells.extend(Some(column?).filter(|column| !cells.contains(column)));
        }
        let cursor_len = cells.len();
        let content = match &cells[..] {
            [only] if table.reuses_ids && only.key_place.is_some() => Content::Identity,
            // One number alone is a key, even in a view that declares none.
            [only] if only.kind == Kind::Number => Content::Nothing,
            [first, ..] if first.key_place.is_none() => Content::Version,
            _ => Content::Nothing,
        };
        cells.extend(spec.key.as_ref().map(find).transpose()?);
        Ok(Self { connection, content, table, cells, cursor_len, fitting: FIRST_ROWS })
    }

    pub fn columns(&self) -> &[Column] {
        &self.cells[..self.cursor_len]
    }

    /// The first rows between two cursors, whole.
    pub fn whole(&mut self, after: &str, up_to: &str, limit: usize) -> Result<Page, Fault> {
        let (limit, digest) = (limit.min(self.fitting), self.content != Content::Nothing);
        let page =
            self.read(after, up_to, limit, Manner { whole: true, digest, descending: false })?;
        let bytes: usize = page.rows.iter().map(|row| size(&row.value)).sum();
        if let Some(fitting) = (FULL_BYTES * page.rows.len()).checked_div(bytes) {
            self.fitting = (fitting + 1).min(self.fitting * 8).min(MAX_ROWS);
        }
        Ok(page)
    }

    /// The cursors of the first rows between two cursors, and if asked their digests.
    pub fn scan(&mut self, after: &str, up_to: &str, digest: bool) -> Result<Page, Fault> {
        self.read(after, up_to, MAX_ROWS, Manner { digest, ..Manner::default() })
    }

    /// The cursors and digests of the last rows between two cursors, from the last backwards.
    pub fn scan_back(&mut self, after: &str, up_to: &str, limit: usize) -> Result<Page, Fault> {
        let digest = self.content != Content::Nothing;
        self.read(after, up_to, limit, Manner { whole: false, digest, descending: true })
    }

    /// How many rows have a NULL in their cursor.
    pub fn count_nulls(&mut self) -> Option<u64> {
        let nullable = self.columns().iter().filter(|column| column.nullable);
        let tests =
            Vec::from_iter(nullable.map(|column| column.quoted() + " IS NULL")).join(" OR ");
        if tests.is_empty() {
            return Some(0);
        }
        let sql = format!("SELECT count(*) FROM {} WHERE {tests}", self.table.quoted);
        self.connection.query(&sql).ok()?.first()?.first()?.parse().ok()
    }

    /// Refuses a cursor whose columns or values do not fit the table.
    pub fn check(&mut self, cursor: &str) -> Result<(), Fault> {
        let values = cursor::values(cursor, self.columns())?;
        let sample = self.rows(START, START, 1, Manner::default())?.into_iter().next();
        for (at, (column, json)) in self.columns().iter().zip(&values).enumerate() {
            cursor::check_value(column, json, sample.as_ref().map(|row| &*row.cells[at]))?;
        }
        self.rows(cursor, START, 1, Manner::default()).map(drop)
    }

    /// It reads one row more than it returns, since a tie between those two would lose the second.
    fn read(
        &mut self,
        after: &str,
        up_to: &str,
        limit: usize,
        manner: Manner,
    ) -> Result<Page, Fault> {
        let rows = self.rows(after, up_to, limit + 1, manner)?;
        let but_last = rows.iter().rev().skip(1);
        let more =
            rows.len() > limit || but_last.map(|row| size(&row.value)).sum::<usize>() >= FULL_BYTES;
        let columns = self.columns();
        let rows = rows.into_iter().map(|Row { mut cells, value, hints, digest }| {
            let named = columns.iter().zip(&cells).map(|(column, json)| (&*column.name, &**json));
            let cursor = json_object(named);
            let key = cells.get(columns.len()).filter(|json| *json != "null");
            let key = key.map_or(Ok("".into()), |json| field::text(json));
            let key = key.map_err(Fault::failed)?.into_owned();
            Ok(Task { cursor, first: cells.swap_remove(0), digest, key, value, hints })
        });
        let mut rows = rows.collect::<Result<Vec<_>, Fault>>()?;
        if let Some(tie) = rows.windows(2).find(|pair| pair[0].cursor == pair[1].cursor) {
            return Err(Fault::failed(format!(
                "two rows of `{}` have the cursor {}; add a column to `cursor` that tells them apart",
                self.table.name, tie[0].cursor
            )));
        }
        if more {
            rows.pop();
        }
        Ok(Page { rows, more })
    }

    /// Stops at `limit`, or at the row after those that fill a batch.
    fn rows(
        &mut self,
        after: &str,
        up_to: &str,
        limit: usize,
        manner: Manner,
    ) -> Result<Vec<Row>, Fault> {
        let (Manner { whole, digest, descending }, table) = (manner, &self.table);
        let cursor = &self.cells[..self.cursor_len];
        let (after, up_to) = (&cursor::values(after, cursor)?, &cursor::values(up_to, cursor)?);
        let cells = if whole { &self.cells } else { cursor };
        let select =
            Select { table, cursor, after, up_to, limit, cells, whole, digest, descending };
        let (mut rows, mut bytes) = (Vec::new(), 0);
        self.connection.select(&select, &mut |row| {
            let has_room = bytes < FULL_BYTES;
            bytes += size(&row.value);
            rows.push(row);
            has_room
        })?;
        Ok(rows)
    }
}

fn size(value: &Result<String, String>) -> usize {
    value.as_ref().map_or(0, String::len)
}

/// A new row can sort anywhere among UUIDs or names, or under a number that its key begins with.
fn check_growing(table: &str, primary: &[&Column]) -> Result<(), Fault> {
    let why = match primary {
        [] => "has no primary key".to_owned(),
        [only] if only.kind == Kind::Number => return Ok(()),
        [first, ..] if first.kind == Kind::Time => return Ok(()),
        _ => {
            let key = list(primary, |column| format!("{:?}", column.name));
            format!(
                "has a primary key that is not one number or a time, so new rows could be missed; \
                 if it does grow, write `cursor = [{key}]`, and if not"
            )
        }
    };
    Err(Fault::failed(format_args!(
        "`{table}` {why}, set `cursor` to a column that grows, such as the time of a row's last change"
    )))
}
