//! SQLite.

mod values;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{ErrorCode, OpenFlags, TransactionBehavior, params_from_iter};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::table::{Cell, Column, Select, Table, Write, hints, list, quote};
use super::{Connection, Digest, Row, json_object};
use crate::engine::roles::Fault;
use values::{hint, kind, to_json, to_sql};

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

const DESCRIBE: &str = r#"SELECT name, upper(type), nullif(pk, 0), hidden > 1, NOT "notnull",
    dflt_value NOT NULL OR hidden > 1 FROM pragma_table_xinfo(?1)"#;

/// A primary key without an index of its own is the rowid.
const KEY_INDEX: &str = "SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk'";

pub struct Sqlite {
    connection: rusqlite::Connection,
    path: PathBuf,
    inode: Option<(u64, u64)>,
}

fn inode(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

impl Sqlite {
    /// A missing file is not created, as its name is more likely wrong.
    pub fn open(path: &Path) -> Result<Self, Fault> {
        // Taken first, so that a file that is replaced just now is only opened once more.
        let inode = inode(path);
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = rusqlite::Connection::open_with_flags(path, flags).map_err(fault)?;
        connection.busy_timeout(BUSY_TIMEOUT).map_err(fault)?;
        // Only with EXTRA does a commit outlive a power cut in every journal mode.
        connection
            .execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = EXTRA")
            .map_err(fault)?;
        Ok(Self { connection, path: path.to_owned(), inode })
    }

    fn shape(&self, name: &str) -> rusqlite::Result<Table> {
        let mut statement = self.connection.prepare_cached(DESCRIBE)?;
        let columns = statement.query_map([name], |row| {
            let type_name: String = row.get(1)?;
            Ok(Column {
                name: row.get(0)?,
                kind: kind(&type_name),
                type_name,
                key_place: row.get(2)?,
                generated: row.get(3)?,
                identity: false,
                nullable: row.get(4)?,
                has_default: row.get(5)?,
            })
        });
        let mut columns: Vec<_> = columns.and_then(Iterator::collect)?;
        let mut reuses_ids = false;
        if let Some(key) = columns.iter_mut().find(|column| column.key_place.is_some())
            && !self.connection.prepare_cached(KEY_INDEX)?.exists([name])?
        {
            (key.nullable, key.has_default) = (false, true);
            let (.., autoincrement) = self.connection.column_metadata(None, name, &key.name)?;
            reuses_ids = !autoincrement;
        }
        Ok(Table { name: name.to_owned(), quoted: quote(name), schema: None, columns, reuses_ids })
    }
}

impl Connection for Sqlite {
    fn describe(&mut self, name: &str) -> Result<Table, Fault> {
        Some(self.shape(name).map_err(fault)?)
            .filter(|table| !table.columns.is_empty())
            .ok_or_else(|| Fault::failed(format_args!("SQLite has no table `{name}`")))
    }

    fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Fault> {
        let rows = self.connection.prepare(sql).and_then(|mut statement| {
            let width = statement.column_count();
            statement.query_map([], |row| (0..width).map(|at| row.get(at)).collect())?.collect()
        });
        rows.map_err(|error| blaming(&[ErrorCode::Unknown, ErrorCode::ReadOnly], error))
    }

    fn select(
        &mut self,
        select: &Select<'_>,
        take: &mut dyn FnMut(Row) -> bool,
    ) -> Result<(), Fault> {
        let cells = list(select.cells, |column| format!("t.{}", column.quoted()));
        let all = if select.whole || select.digest { ", t.*" } else { "" };
        let sql =
            format!("SELECT {cells}{all} {}", select.clauses(|number, _| format!("?{number}")));
        let bounds = select.parameters().map(|(column, json)| bound(column, json));
        let bounds = bounds.collect::<Result<Vec<_>, _>>()?;
        let mut statement = self.connection.prepare_cached(&sql).map_err(fault)?;
        let mut rows = statement.query(params_from_iter(bounds)).map_err(fault)?;
        let mut layout = None;
        while let Some(row) = rows.next().map_err(fault)? {
            // The first step compiles the statement anew if the table has changed.
            let layout = layout.get_or_insert_with(|| Layout::of(row.as_ref(), select));
            if !take(layout.read(row, select)?) {
                break;
            }
        }
        Ok(())
    }

    fn write(&mut self, write: &Write<'_>) -> Result<(), Fault> {
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .map_err(fault)?;
        transaction.execute_batch(write.mark).map_err(|error| Fault::unavailable(fault(error)))?;
        for insert in write.inserts {
            let sql =
                insert.statement(|number, _| format!("?{number}"), |row| format!("VALUES ({row})"));
            let mut statement = transaction.prepare(&sql).map_err(fault)?;
            for row in &insert.rows {
                let values =
                    insert.columns.iter().zip(*row).map(|(column, cell)| to_sql(column, *cell));
                let values = values.collect::<Result<Vec<_>, _>>()?;
                // Once a statement has compiled, a general error comes from what it was given.
                statement
                    .execute(params_from_iter(values))
                    .map_err(|error| blaming(&[ErrorCode::Unknown], error))?;
            }
        }
        transaction.commit().map_err(fault)?;
        match self.is_current() {
            true => Ok(()),
            false => Err(Fault::unavailable("the SQLite file was replaced while it was written")),
        }
    }

    fn is_current(&self) -> bool {
        inode(&self.path) == self.inode
    }

    /// An open connection keeps the `-wal` file, whose pages would corrupt a database that is
    /// renamed over this one.
    fn may_idle(&self) -> bool {
        let mode = self.connection.query_row("PRAGMA journal_mode", [], |row| row.get(0));
        mode.is_ok_and(|mode: String| mode != "wal")
    }
}

fn fault(error: rusqlite::Error) -> Fault {
    blaming(&[], error)
}

/// A fault that is final if a value was refused, or if its code is one of `codes`.
fn blaming(codes: &[ErrorCode], error: rusqlite::Error) -> Fault {
    let text = format!("SQLite: {error}");
    match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
            Fault::failed(text)
        }
        Some(code) if codes.contains(&code) => Fault::failed(text),
        _ => Fault::unavailable(text),
    }
}

fn bound(column: &Column, json: &str) -> Result<Value, Fault> {
    to_sql(column, Cell { json, hint: None })
}

/// The columns that follow [`Select::cells`] in a result.
struct Layout {
    names: Vec<String>,
    hash: u64,
}

impl Layout {
    fn of(statement: &rusqlite::Statement<'_>, select: &Select<'_>) -> Self {
        let names = statement.column_names().skip(select.cells.len());
        let names = Vec::from_iter(names.map(str::to_owned));
        let hash = names.iter().fold(0, |hash, name| xxh3_64_with_seed(name.as_bytes(), hash));
        Self { names, hash }
    }

    fn read(&self, row: &rusqlite::Row<'_>, select: &Select<'_>) -> Result<Row, Fault> {
        let mut cells = Vec::with_capacity(select.cells.len());
        for (index, column) in select.cells.iter().enumerate() {
            let value = row.get_ref(index).map_err(fault)?;
            let json = to_json(value);
            // A cursor that bound as something else would page from the wrong place.
            let binds_back =
                |json| bound(column, json).is_ok_and(|it| ValueRef::from(&it) == value);
            if index < select.cursor.len() && !json.as_deref().is_some_and(binds_back) {
                return Err(Fault::failed(format_args!(
                    "the column `{}` cannot be a cursor: it holds a value that is not of its type",
                    column.name
                )));
            }
            cells.push(json.unwrap_or_else(|| "null".into()));
        }
        let fields = self.names.iter().zip(cells.len()..);
        let fields = fields.map(|(name, index)| Ok((name.as_str(), row.get_ref(index)?)));
        let fields: Vec<_> = fields.collect::<Result<_, _>>().map_err(fault)?;
        let mut row =
            Row { cells, value: Ok(String::new()), hints: None, digest: Digest::default() };
        if select.digest {
            row.digest =
                Digest::new(self.hash, fields.iter().fold(0, |it, field| hash(it, field.1)));
        }
        if select.whole {
            row.value = object(&fields);
            row.hints =
                hints(fields.iter().filter_map(|&(name, value)| Some((name, hint(value)?))));
        }
        Ok(row)
    }
}

fn object(fields: &[(&str, ValueRef<'_>)]) -> Result<String, String> {
    let json = fields.iter().map(|&(name, value)| {
        Ok((name, to_json(value).ok_or_else(|| format!("the text in `{name}` is not UTF-8"))?))
    });
    let json = json.collect::<Result<Vec<_>, String>>()?;
    Ok(json_object(json.into_iter()))
}

/// Adds `value` to the hash of those before it.
fn hash(before: u64, value: ValueRef<'_>) -> u64 {
    let (class, bytes): (u64, &[u8]) = match value {
        ValueRef::Null => (0, &[]),
        ValueRef::Integer(number) => (1, &number.to_le_bytes()),
        ValueRef::Real(number) => (2, &number.to_le_bytes()),
        ValueRef::Text(text) => (3, text),
        ValueRef::Blob(blob) => (4, blob),
    };
    xxh3_64_with_seed(bytes, before ^ class)
}
