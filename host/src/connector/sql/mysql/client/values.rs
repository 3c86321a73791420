//! How MySQL's values map to JSON and back.

use std::io::Write;

use jiff::Timestamp;
use jiff::tz::Offset;
use mysql_async::Value;
use mysql_async::consts::ColumnType;

use super::catalog::base_type;
use crate::connector::sql::BLOB;
use crate::connector::sql::table::{Cell, Column, Hint, Kind};
use crate::engine::roles::Fault;
use crate::message::field;
use crate::message::json::write_string;

/// The character set of what is not text.
const BINARY: u16 = 63;

const DATE_LEN: usize = "2026-03-01".len();

/// What a result's column makes of a value that could stand for several things.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Blob,
    Json,
    Decimal,
    Bits,
    Date,
    Utc,
}

impl Format {
    pub fn of(column: &mysql_async::Column) -> Self {
        use ColumnType::*;
        match column.column_type() {
            MYSQL_TYPE_JSON => Self::Json,
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => Self::Decimal,
            MYSQL_TYPE_BIT => Self::Bits,
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Self::Date,
            MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2 => Self::Utc,
            _ if column.character_set() == BINARY => Self::Blob,
            _ => Self::Text,
        }
    }

    /// Appends `value`. `None` for text that is not UTF-8.
    pub fn write(self, value: &Value, out: &mut Vec<u8>) -> Option<()> {
        match *value {
            Value::NULL => out.extend_from_slice(b"null"),
            Value::Int(number) => serde_json::to_writer(out, &number).ok()?,
            Value::UInt(number) => serde_json::to_writer(out, &number).ok()?,
            Value::Float(number) => serde_json::to_writer(out, &number).ok()?,
            Value::Double(number) => serde_json::to_writer(out, &number).ok()?,
            Value::Bytes(ref bytes) => self.write_bytes(bytes, out)?,
            Value::Date(year, month, day, hour, minute, second, micros) => {
                out.push(b'"');
                write_pairs(&[(year / 100) as u8], out);
                write_pairs(&[(year % 100) as u8, b'-', month, b'-', day], out);
                if self != Self::Date {
                    out.push(b'T');
                    write_pairs(&[hour, b':', minute, b':', second], out);
                    write_fraction(micros, out);
                }
                // A zero date is no moment.
                if self == Self::Utc && year > 0 {
                    out.extend_from_slice(b"+00:00");
                }
                out.push(b'"');
            }
            Value::Time(is_negative, days, hours, minute, second, micros) => {
                let (sign, hours) =
                    (if is_negative { "-" } else { "" }, u64::from(days) * 24 + u64::from(hours));
                write!(out, "\"{sign}{hours:02}:{minute:02}:{second:02}").ok()?;
                write_fraction(micros, out);
                out.push(b'"');
            }
        }
        Some(())
    }

    fn write_bytes(self, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Blob => write_string(&format!("{BLOB}{}", hex::encode(bytes)), out),
            Self::Bits => {
                let number = bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte));
                serde_json::to_writer(out, &number).ok()?;
            }
            // `ZEROFILL` gives leading zeros, which JSON does not allow.
            Self::Decimal => {
                let zeros = bytes.windows(2).take_while(|pair| pair[0] == b'0' && pair[1] != b'.');
                out.extend_from_slice(&bytes[zeros.count()..]);
            }
            // MariaDB keeps a document's own line breaks, and its check is lenient.
            Self::Json if field::check(bytes).is_ok() => {
                out.extend(bytes.trim_ascii().iter().map(|byte| *byte.max(&b' ')));
            }
            _ => write_string(str::from_utf8(bytes).ok()?, out),
        }
        Some(())
    }
}

/// Writes numbers of two digits, and the signs that stand between them.
fn write_pairs(parts: &[u8], out: &mut Vec<u8>) {
    for (at, part) in parts.iter().enumerate() {
        match at % 2 {
            0 => out.extend_from_slice(&[b'0' + part / 10, b'0' + part % 10]),
            _ => out.push(*part),
        }
    }
}

fn write_fraction(micros: u32, out: &mut Vec<u8>) {
    if micros > 0 {
        out.extend_from_slice(format!(".{micros:06}").trim_end_matches('0').as_bytes());
    }
}

/// How a value is bound for a table's column.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    /// As text, which the server reads as the column's type.
    Text,
    Json,
    Blob,
    Integer,
    Float,
    Date,
    Time,
}

impl Binding {
    pub fn of(column: &Column) -> Self {
        match (column.kind, base_type(column)) {
            (Kind::Json, _) => Self::Json,
            (Kind::Time, "date") => Self::Date,
            (Kind::Time, _) => Self::Time,
            (Kind::Number, "decimal" | "double") => Self::Text,
            (Kind::Number, "float") => Self::Float,
            (Kind::Number, _) => Self::Integer,
            (Kind::Text, _) | (_, "enum" | "time" | "uuid" | "inet4" | "inet6") => Self::Text,
            _ => Self::Blob,
        }
    }

    pub fn bind(self, column: &Column, cell: Cell<'_>) -> Result<Value, Fault> {
        if cell.is_null() {
            return Ok(Value::NULL);
        } else if self == Self::Json {
            return Ok(cell.json.into());
        }
        let text = field::text(cell.json).map_err(Fault::failed)?;
        let needs =
            |what| Fault::failed(format_args!("the type of `{}` needs {what}", column.name));
        let converted = match self {
            // Even in strict mode, the server would round a fraction.
            Self::Integer => {
                Some(integer(text.trim()).ok_or_else(|| needs("an integer of up to 64 bits"))?)
            }
            // It would read seconds since 1970 as the digits of a date.
            Self::Date | Self::Time if !cell.json.starts_with('"') => {
                return Err(needs("a time in ISO 8601"));
            }
            // Read as a double, a cursor would differ from its own row.
            Self::Float => text.parse().ok().filter(|it: &f32| it.is_finite()).map(Value::Float),
            Self::Time => in_utc(&text),
            Self::Blob if cell.hint != Some(Hint::Text) => blob(&text),
            _ => None,
        };
        Ok(converted.unwrap_or_else(|| text.into_owned().into()))
    }
}

/// A value that is for no column. A number goes as text unless its place `wants_integer`, since
/// MySQL would compare a column of text with a number as numbers, and find `'a' = 0`.
pub fn parameter(json: &str, wants_integer: bool) -> Result<Value, Fault> {
    let text = field::text(json).map_err(Fault::failed)?;
    let converted = match json {
        "null" => Some(Value::NULL),
        "true" | "false" => integer(json),
        _ if wants_integer => integer(&text),
        _ => blob(&text).or_else(|| in_utc(&text)),
    };
    Ok(converted.unwrap_or_else(|| text.into_owned().into()))
}

fn integer(text: &str) -> Option<Value> {
    let whole =
        |text: &str| text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::UInt)).ok();
    let respelled =
        || text.parse::<serde_json::Number>().ok().and_then(|_| whole(&field::plain_number(text)));
    let flag = || text.parse().ok().map(|flag: bool| Value::Int(flag.into()));
    whole(text).or_else(respelled).or_else(flag)
}

fn blob(text: &str) -> Option<Value> {
    hex::decode(text.strip_prefix(BLOB)?).ok().map(Value::Bytes)
}

/// A time that has a zone, without it. MariaDB reads no zone, and MySQL no `Z`.
fn in_utc(text: &str) -> Option<Value> {
    text.get(DATE_LEN..).filter(|time| time.contains(['Z', 'z', '+', '-']))?;
    Some(Offset::UTC.to_datetime(text.parse::<Timestamp>().ok()?).to_string().into())
}
