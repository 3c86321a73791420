//! SQLite, and how its five kinds of value map to JSON.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{ErrorCode, OpenFlags, TransactionBehavior, params_from_iter};

use super::table::{Column, Insert, Select, Table, list, quote};
use super::{Connection, Row, json_object, json_string, text_of};
use crate::engine::roles::Fault;

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// Begins a blob in JSON, before its hexadecimal digits. PostgreSQL writes `bytea` the same way.
const BLOB: &str = "\\x";

pub struct Sqlite(rusqlite::Connection);

impl Sqlite {
    /// A missing file is not created, as its name is more likely wrong.
    pub fn open(path: &Path) -> Result<Self, Fault> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = rusqlite::Connection::open_with_flags(path, flags).map_err(fault)?;
        connection.busy_timeout(BUSY_TIMEOUT).map_err(fault)?;
        // Only with EXTRA does a commit outlive a power cut in every journal mode.
        connection
            .execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = EXTRA")
            .map_err(fault)?;
        Ok(Self(connection))
    }
}

impl Connection for Sqlite {
    fn describe(&mut self, name: &str) -> Result<Table, Fault> {
        let sql = "SELECT name, upper(type), nullif(pk, 0), hidden > 1 FROM pragma_table_xinfo(?1)";
        let mut statement = self.0.prepare_cached(sql).map_err(fault)?;
        let columns = statement.query_map([name], |row| {
            let (name, type_name, key_place, generated) = row.try_into()?;
            Ok(Column { name, type_name, key_place, generated })
        });
        let columns: Vec<_> = columns.and_then(Iterator::collect).map_err(fault)?;
        if columns.is_empty() {
            return Err(Fault::failed(format_args!("SQLite has no table `{name}`")));
        }
        Ok(Table { name: name.to_owned(), quoted: quote(name), columns })
    }

    fn exists(&mut self, sql: &str) -> Result<bool, Fault> {
        self.0.prepare(sql).and_then(|mut statement| statement.exists([])).map_err(fault)
    }

    fn select(
        &mut self,
        select: &Select<'_>,
        take: &mut dyn FnMut(Row) -> bool,
    ) -> Result<(), Fault> {
        let cells = list(select.cells, |column| format!("t.{}", column.quoted()));
        let whole = if select.whole { ", t.*" } else { "" };
        let sql =
            format!("SELECT {cells}{whole} {}", select.clauses(|number, _| format!("?{number}")));
        let bounds = select.parameters().map(|(column, json)| to_sql(column, json));
        let bounds = bounds.collect::<Result<Vec<_>, _>>()?;
        let mut statement = self.0.prepare_cached(&sql).map_err(fault)?;
        let mut rows = statement.query(params_from_iter(bounds)).map_err(fault)?;
        while let Some(row) = rows.next().map_err(fault)?
            && take(read(row, select)?)
        {}
        Ok(())
    }

    fn insert(&mut self, inserts: &[Insert<'_>]) -> Result<(), Fault> {
        let transaction =
            self.0.transaction_with_behavior(TransactionBehavior::Immediate).map_err(fault)?;
        for insert in inserts {
            let sql =
                insert.statement(&format!("VALUES ({})", list(insert.columns, |_| "?".into())));
            let mut statement = transaction.prepare(&sql).map_err(fault)?;
            for row in &insert.rows {
                let values =
                    insert.columns.iter().zip(*row).map(|(column, json)| to_sql(column, json));
                let values = values.collect::<Result<Vec<_>, _>>()?;
                // Once a statement has compiled, a general error comes from what it was given.
                statement.execute(params_from_iter(values)).map_err(|error| {
                    match error.sqlite_error_code() {
                        Some(ErrorCode::Unknown) => Fault::failed(fault(error)),
                        _ => fault(error),
                    }
                })?;
            }
        }
        transaction.commit().map_err(fault)
    }
}

fn fault(error: rusqlite::Error) -> Fault {
    let text = format!("SQLite: {error}");
    match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
            Fault::failed(text)
        }
        _ => Fault::unavailable(text),
    }
}

fn read(row: &rusqlite::Row<'_>, select: &Select<'_>) -> Result<Row, Fault> {
    let mut cells = Vec::with_capacity(select.cells.len());
    for (index, column) in select.cells.iter().enumerate() {
        let value = row.get_ref(index).map_err(fault)?;
        let json = to_json(value);
        // A cursor that bound as something else would page from the wrong place.
        let binds_back =
            |json| to_sql(column, json).is_ok_and(|bound| ValueRef::from(&bound) == value);
        if index < select.cursor.len() && !json.as_deref().is_some_and(binds_back) {
            return Err(Fault::failed(format_args!(
                "the column `{}` cannot be a cursor: it holds a value that is not of its type",
                column.name
            )));
        }
        cells.push(json.unwrap_or_else(|| "null".into()));
    }
    let statement = row.as_ref();
    let fields = (cells.len()..statement.column_count()).map(|index| {
        let name = statement.column_name(index).map_err(|error| error.to_string())?;
        let json = row.get_ref(index).ok().and_then(to_json);
        Ok((name, json.ok_or_else(|| format!("the text in `{name}` is not UTF-8"))?))
    });
    let value = fields.collect::<Result<Vec<_>, String>>().map(|fields| match select.whole {
        true => json_object(fields.iter().map(|(name, json)| (*name, json.as_str()))),
        false => String::new(),
    });
    Ok(Row { cells, value })
}

/// `None` for text that is not UTF-8.
fn to_json(value: ValueRef<'_>) -> Option<String> {
    Some(match value {
        ValueRef::Null => "null".to_owned(),
        ValueRef::Integer(number) => number.to_string(),
        // As SQLite's own JSON functions write it.
        ValueRef::Real(number) if number.is_infinite() => format!("{}e999", number.signum() * 9.0),
        ValueRef::Real(number) => format!("{number:?}"),
        ValueRef::Text(text) => json_string(str::from_utf8(text).ok()?),
        ValueRef::Blob(bytes) => json_string(&format!("{BLOB}{}", hex::encode(bytes))),
    })
}

/// What a column's declared type has SQLite make of a value, by the rules in its "Datatypes" page.
#[derive(Clone, Copy, PartialEq)]
enum Affinity {
    Text,
    Numeric,
    Real,
    Blob,
}

fn affinity(column: &Column) -> Affinity {
    let has = |words: &[&str]| words.iter().any(|word| column.type_name.contains(word));
    match &*column.type_name {
        _ if has(&["INT"]) => Affinity::Numeric,
        _ if has(&["CHAR", "CLOB", "TEXT"]) => Affinity::Text,
        name if has(&["BLOB"]) || name.is_empty() || name == "ANY" => Affinity::Blob,
        _ if has(&["REAL", "FLOA", "DOUB"]) => Affinity::Real,
        _ => Affinity::Numeric,
    }
}

fn to_sql(column: &Column, json: &str) -> Result<Value, Fault> {
    let (text, affinity) = (text_of(json)?, affinity(column));
    let is_number = json.starts_with(|first: char| first == '-' || first.is_ascii_digit());
    let blob = || hex::decode(text.strip_prefix(BLOB)?).ok();
    Ok(match (json, affinity) {
        ("null", _) => Value::Null,
        (_, Affinity::Text) => Value::Text(text.into()),
        ("true" | "false", _) => Value::Integer((json == "true").into()),
        (_, Affinity::Blob) if !is_number => {
            blob().map_or_else(|| Value::Text(text.to_string()), Value::Blob)
        }
        _ => match number(text.trim()) {
            None => Value::Text(text.into()),
            Some((value, exact)) if exact || affinity == Affinity::Real => value,
            Some(_) if affinity == Affinity::Blob => Value::Text(text.into()),
            Some(_) => {
                return Err(Fault::failed(format_args!(
                    "SQLite would round the number for `{}`; declare the column TEXT to keep every \
                     digit, or REAL to allow rounding",
                    column.name
                )));
            }
        },
    })
}

/// The nearest that SQLite has to the number in `text`, and whether that reads back the same.
fn number(text: &str) -> Option<(Value, bool)> {
    if let Ok(integer) = text.parse() {
        return Some((Value::Integer(integer), true));
    }
    let real: f64 = text.parse().ok().filter(|_| text.contains(|c: char| c.is_ascii_digit()))?;
    let digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['+', '-', '.'], "").trim_matches('0').to_owned()
    };
    // A real in this range is stored as an integer, which shows digits that the text did not have.
    let widened = (2f64.powi(53)..2f64.powi(63)).contains(&real.abs());
    Some((Value::Real(real), !widened && digits(text) == digits(&format!("{real:e}"))))
}
