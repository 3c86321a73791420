//! SQLite.

mod dialect;
mod values;
mod watchdog;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{ErrorCode, OpenFlags, TransactionBehavior, params_from_iter};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::dialect::{Connection, Lookup};
use super::table::{Cell, Column, Select, Table, Write, hints, list};
use super::{Digest, Row, json_string};
use crate::engine::roles::Fault;
pub use dialect::TYPE;
use values::{binds_back, hint, kind, parameter, to_sql, write_json};
use watchdog::Watchdog;

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

const DESCRIBE: &str = r#"SELECT name, upper(type), nullif(pk, 0), hidden > 1, NOT "notnull",
    dflt_value NOT NULL OR hidden > 1 FROM pragma_table_xinfo(?1)"#;

/// A primary key without an index of its own is the rowid.
const KEY_INDEX: &str = "SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk'";

pub struct Sqlite {
    connection: rusqlite::Connection,
    path: PathBuf,
    inode: Option<(u64, u64)>,
    watchdog: Option<Watchdog>,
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
        Ok(Self { connection, path: path.to_owned(), inode, watchdog: None })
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
        Ok(Table { reuses_ids, ..Table::new(name, columns) })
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
            let text = |row: &rusqlite::Row<'_>, at| match row.get_ref(at)? {
                ValueRef::Integer(number) => Ok(number.to_string()),
                _ => row.get(at),
            };
            statement.query_map([], |row| (0..width).map(|at| text(row, at)).collect())?.collect()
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
        let bounds =
            select.parameters().map(|(column, json)| to_sql(column, Cell { json, hint: None }));
        let bounds = bounds.collect::<Result<Vec<_>, _>>()?;
        let mut statement = self.connection.prepare_cached(&sql).map_err(fault)?;
        let mut rows = statement.query(params_from_iter(bounds)).map_err(fault)?;
        let mut layout = None;
        while let Some(row) = rows.next().map_err(fault)? {
            // The first step compiles the statement anew if the table has changed.
            let layout = layout.get_or_insert_with(|| Layout::of(row.as_ref(), select.cells.len()));
            if !take(layout.read(row, select)?) {
                break;
            }
        }
        Ok(())
    }

    fn look_up(
        &mut self,
        lookup: &Lookup<'_>,
        take: &mut dyn FnMut(&str) -> bool,
    ) -> Result<(), Fault> {
        let refused = |error| match error {
            // Its own text would repeat the whole query.
            rusqlite::Error::SqlInputError { msg, .. } => Fault::failed(format!("SQLite: {msg}")),
            _ if error.sqlite_error_code() == Some(ErrorCode::OperationInterrupted) => {
                Fault::retry(format_args!("SQLite took over {:?}", lookup.timeout))
            }
            _ => blaming(&[ErrorCode::Unknown], error),
        };
        if lookup.limit == 0 {
            // A statement that is kept learns of a change to its tables only when it is run.
            self.connection.flush_prepared_statement_cache();
        }
        let mut statement = self.connection.prepare_cached(lookup.sql).map_err(refused)?;
        if !statement.readonly() {
            return Err(Fault::failed("it writes; a stage only reads, and a `sql` sink writes"));
        } else if statement.parameter_count() != lookup.parameters.len() {
            return Err(Fault::failed("write each parameter as `:` and the name of its field"));
        }
        let values = lookup.parameters.iter().map(|json| parameter(json));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let watchdog = self.watchdog.get_or_insert_with(|| Watchdog::start(&self.connection));
        watchdog.limit(lookup.timeout, || {
            let mut rows = statement.query(params_from_iter(values)).map_err(refused)?;
            let mut layout = None;
            for _ in 0..lookup.limit {
                let Some(row) = rows.next().map_err(refused)? else { break };
                let layout = layout.get_or_insert_with(|| Layout::of(row.as_ref(), 0));
                let fields = layout.values(row).map_err(fault)?;
                if !take(&layout.object(&fields).map_err(Fault::failed)?) {
                    break;
                }
            }
            Ok(())
        })
    }

    fn write(&mut self, write: &Write<'_>) -> Result<(), Fault> {
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .map_err(fault)?;
        transaction.execute_batch(write.mark).map_err(|error| Fault::unavailable(fault(error)))?;
        for statement in write.statements {
            let sql = statement.sql(|number, _| format!("?{number}"), None);
            let mut compiled = transaction.prepare_cached(&sql).map_err(fault)?;
            for row in &statement.rows {
                let values =
                    statement.columns.iter().zip(*row).map(|(column, cell)| to_sql(column, *cell));
                let values = values.collect::<Result<Vec<_>, _>>()?;
                // Once a statement has compiled, a general error comes from what it was given.
                compiled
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

/// The columns of a result that make a row's object.
struct Layout {
    first: usize,
    names: Vec<String>,
    /// Each name as JSON.
    quoted: Vec<String>,
    hash: u64,
}

impl Layout {
    fn of(statement: &rusqlite::Statement<'_>, first: usize) -> Self {
        let names = Vec::from_iter(statement.column_names().skip(first).map(str::to_owned));
        let quoted = names.iter().map(|name| json_string(name)).collect();
        let hash = names.iter().fold(0, |hash, name| xxh3_64_with_seed(name.as_bytes(), hash));
        Self { first, names, quoted, hash }
    }

    fn values<'a>(&self, row: &'a rusqlite::Row<'_>) -> rusqlite::Result<Values<'a>> {
        (self.first..self.first + self.names.len()).map(|index| row.get_ref(index)).collect()
    }

    fn read(&self, row: &rusqlite::Row<'_>, select: &Select<'_>) -> Result<Row, Fault> {
        let mut cells = Vec::with_capacity(select.cells.len());
        for (index, column) in select.cells.iter().enumerate() {
            let value = row.get_ref(index).map_err(fault)?;
            let mut json = Vec::new();
            let json = write_json(value, &mut json).and_then(|()| String::from_utf8(json).ok());
            // A cursor that bound as something else would page from the wrong place.
            if index < select.cursor.len()
                && !json.as_deref().is_some_and(|json| binds_back(column, value, json))
            {
                return Err(Fault::failed(format_args!(
                    "the column `{}` cannot be a cursor: it holds a value that is not of its type",
                    column.name
                )));
            }
            cells.push(json.unwrap_or_else(|| "null".into()));
        }
        let values = self.values(row).map_err(fault)?;
        let mut row =
            Row { cells, value: Ok(String::new()), hints: None, digest: Digest::default() };
        if select.digest {
            row.digest = Digest::new(self.hash, values.iter().copied().fold(0, hash));
        }
        if select.whole {
            row.value = self.object(&values);
            let fields = self.names.iter().zip(values);
            row.hints = hints(fields.filter_map(|(name, value)| Some((&**name, hint(value)?))));
        }
        Ok(row)
    }

    fn object(&self, values: &[ValueRef<'_>]) -> Result<String, String> {
        let mut object = Vec::with_capacity(32 * values.len());
        for (index, (name, value)) in self.quoted.iter().zip(values).enumerate() {
            object.push(if index == 0 { b'{' } else { b',' });
            object.extend_from_slice(name.as_bytes());
            object.push(b':');
            write_json(*value, &mut object)
                .ok_or_else(|| format!("the text in `{}` is not UTF-8", self.names[index]))?;
        }
        object.push(b'}');
        String::from_utf8(object).map_err(|error| error.to_string())
    }
}

/// Those of one row.
type Values<'a> = SmallVec<[ValueRef<'a>; 16]>;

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
