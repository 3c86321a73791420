//! How SQLite's five kinds of value map to JSON and back.

use std::io::Write;

use rusqlite::types::{Value, ValueRef};

use crate::connector::sql::BLOB;
use crate::connector::sql::table::{Cell, Column, Hint, Kind};
use crate::engine::roles::Fault;
use crate::message::field;
use crate::message::json::write_string;

pub fn hint(value: ValueRef<'_>) -> Option<Hint> {
    match value {
        ValueRef::Blob(_) => Some(Hint::Blob),
        ValueRef::Text(text) if text.starts_with(BLOB.as_bytes()) => Some(Hint::Text),
        _ => None,
    }
}

/// Appends `value`. `None` for text that is not UTF-8.
pub fn write_json(value: ValueRef<'_>, out: &mut Vec<u8>) -> Option<()> {
    match value {
        ValueRef::Null => out.extend_from_slice(b"null"),
        ValueRef::Integer(number) => serde_json::to_writer(out, &number).ok()?,
        // As SQLite's own JSON functions write it.
        ValueRef::Real(number) if number.is_infinite() => {
            write!(out, "{}e999", number.signum() * 9.0).ok()?;
        }
        ValueRef::Real(number) => write!(out, "{number:?}").ok()?,
        ValueRef::Text(text) => write_string(str::from_utf8(text).ok()?, out),
        ValueRef::Blob(bytes) => write_string(&format!("{BLOB}{}", hex::encode(bytes)), out),
    }
    Some(())
}

/// Whether `json`, which is that of `value`, gives `value` again when it is bound for `column`.
pub fn binds_back(column: &Column, value: ValueRef<'_>, json: &str) -> bool {
    matches!((column.kind, value), (Kind::Number, ValueRef::Integer(_)))
        || to_sql(column, Cell { json, hint: None }).is_ok_and(|it| ValueRef::from(&it) == value)
}

/// What a column's declared type has SQLite make of a value, by the rules in its "Datatypes" page.
#[derive(Clone, Copy, PartialEq)]
enum Affinity {
    Text,
    Numeric,
    Real,
    Blob,
}

fn affinity(type_name: &str) -> Affinity {
    let has = |words: &[&str]| mentions(type_name, words);
    match type_name {
        _ if has(&["INT"]) => Affinity::Numeric,
        _ if has(&["CHAR", "CLOB", "TEXT"]) => Affinity::Text,
        name if has(&["BLOB"]) || name.is_empty() || name == "ANY" => Affinity::Blob,
        _ if has(&["REAL", "FLOA", "DOUB"]) => Affinity::Real,
        _ => Affinity::Numeric,
    }
}

fn mentions(type_name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| type_name.contains(word))
}

/// What a declared type says that a column is for. One without a type may be for text.
pub fn kind(type_name: &str) -> Kind {
    match affinity(type_name) {
        Affinity::Text => Kind::Text,
        _ if matches!(type_name, "" | "ANY" | "STRING") => Kind::Text,
        _ if mentions(type_name, &["DATE", "TIME"]) => Kind::Time,
        Affinity::Real => Kind::Number,
        _ if mentions(type_name, &["INT", "NUM", "DEC"]) => Kind::Number,
        _ => Kind::Other,
    }
}

pub fn to_sql(column: &Column, cell: Cell<'_>) -> Result<Value, Fault> {
    convert(&column.name, affinity(&column.type_name), cell)
}

/// A value that is for no column. SQLite converts it to suit one that it is compared with.
pub fn parameter(json: &str) -> Result<Value, Fault> {
    convert("", Affinity::Blob, Cell { json, hint: None })
}

fn convert(name: &str, affinity: Affinity, Cell { json, hint }: Cell<'_>) -> Result<Value, Fault> {
    let text = field::text(json).map_err(Fault::failed)?;
    if hint.map_or(affinity != Affinity::Text, |hint| hint == Hint::Blob)
        && let Some(Ok(blob)) = text.strip_prefix(BLOB).map(hex::decode)
    {
        return Ok(Value::Blob(blob));
    }
    let is_number = json.starts_with(|first: char| first == '-' || first.is_ascii_digit());
    Ok(match (json, affinity) {
        ("null", _) => Value::Null,
        (_, Affinity::Text) => Value::Text(text.into()),
        ("true" | "false", _) => Value::Integer((json == "true").into()),
        (_, Affinity::Blob) if !is_number => Value::Text(text.into()),
        _ => match number(text.trim()) {
            None => Value::Text(text.into()),
            Some((value, exact)) if exact || affinity == Affinity::Real => value,
            Some(_) if affinity == Affinity::Blob => Value::Text(text.into()),
            Some(_) => {
                return Err(Fault::failed(format_args!(
                    "SQLite would round the number for `{name}`; declare the column TEXT to keep every \
                     digit, or REAL to allow rounding"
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
