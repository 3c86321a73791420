//! How SQLite's five kinds of value map to JSON and back.

use rusqlite::types::{Value, ValueRef};

use crate::connector::sql::table::{Cell, Column, Hint, Kind};
use crate::connector::sql::{json_string, text_of};
use crate::engine::roles::Fault;

/// Begins a blob in JSON, before its hexadecimal digits. PostgreSQL writes `bytea` the same way.
const BLOB: &str = "\\x";

pub fn hint(value: ValueRef<'_>) -> Option<Hint> {
    match value {
        ValueRef::Blob(_) => Some(Hint::Blob),
        ValueRef::Text(text) if text.starts_with(BLOB.as_bytes()) => Some(Hint::Text),
        _ => None,
    }
}

/// `None` for text that is not UTF-8.
pub fn to_json(value: ValueRef<'_>) -> Option<String> {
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

pub fn to_sql(column: &Column, Cell { json, hint }: Cell<'_>) -> Result<Value, Fault> {
    let (text, affinity) = (text_of(json)?, affinity(&column.type_name));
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
