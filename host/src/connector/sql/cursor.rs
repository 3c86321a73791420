//! A cursor's text, and what can be told from its first value.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde_json::value::RawValue;

use super::table::{Column, Kind, list};
use crate::engine::roles::Fault;
use crate::message::Millis;

/// The cursor before every row.
pub const START: &str = "{}";

const DATE_LEN: usize = "2026-03-01".len();

/// From a date's start in UTC to its end in the last time zone.
const LONGEST_DAY: Millis = 36 * 3_600_000;

pub fn fields(cursor: &str) -> Result<BTreeMap<String, &RawValue>, Fault> {
    serde_json::from_str(cursor).map_err(|_| {
        Fault::failed(r#"the cursor must be a JSON object of columns, such as {"id":7}"#)
    })
}

/// The JSON of each of `columns` that `cursor` sets.
pub fn values(cursor: &str, columns: &[Column]) -> Result<Vec<String>, Fault> {
    let fields = fields(cursor)?;
    let values = columns.iter().map_while(|column| fields.get(&column.name));
    let values: Vec<_> =
        values.map(|json| json.get().to_owned()).filter(|json| json != "null").collect();
    if values.len() < fields.len() {
        let names = list(columns, |column| format!("`{}`", column.name));
        return Err(Fault::failed(format!(
            "the cursor {cursor} must give values to the first one or more of {names}"
        )));
    }
    Ok(values)
}

/// Refuses a value that is not like those of its column, of which `sample` is one. SQLite compares
/// any two values, so it would sort such a cursor before or after every row.
pub fn check_value(column: &Column, json: &str, sample: Option<&str>) -> Result<(), Fault> {
    let is_number = |json: &str| bare(json).parse::<f64>().is_ok();
    let is_time = |json: &str| time(bare(json)).is_some();
    let wanted = match sample {
        _ if json.starts_with(['{', '['])
            && !sample.is_some_and(|it| it.starts_with(['{', '['])) =>
        {
            "a single value"
        }
        Some(sample) if is_time(sample) && !is_time(json) => "a time",
        Some(sample) if !sample.starts_with('"') && is_number(sample) && !is_number(json) => {
            "a number"
        }
        None if column.kind == Kind::Number && !is_number(json) => "a number",
        _ => return Ok(()),
    };
    let like = sample.map(|sample| format!(", such as {sample}")).unwrap_or_default();
    Err(Fault::failed(format_args!("the cursor's `{}` must be {wanted}{like}", column.name)))
}

fn bare(json: &str) -> &str {
    json.trim_matches('"')
}

/// A time in ISO 8601. One without a zone is taken as UTC.
fn time(text: &str) -> Option<Millis> {
    text.get(4..5).filter(|dash| *dash == "-")?;
    let civil = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse::<Timestamp>().ok().or_else(civil).map(Timestamp::as_millisecond)
}

/// Whether `json` is a date alone that has not yet ended everywhere.
pub fn is_current_date(json: &str, now: Millis) -> bool {
    let text = bare(json);
    text.len() == DATE_LEN && time(text).is_some_and(|start| now < start + LONGEST_DAY)
}

/// Whether `json` is a time that a row written after `now` may not pass.
pub fn is_ahead(json: &str, now: Millis) -> bool {
    let time = match (json.parse::<Millis>(), json.len()) {
        // Seconds or milliseconds since 1970.
        (Ok(seconds), 10) => Some(seconds * 1000),
        (Ok(milliseconds), 13) => Some(milliseconds),
        _ => time(bare(json)),
    };
    time.is_some_and(|time| time > now) || is_current_date(json, now)
}

/// Whether `json` is a time so fine that two changes of a row do not share it.
pub fn is_precise(json: &str) -> bool {
    let fraction = bare(json).split_once('.').filter(|(whole, _)| time(whole).is_some());
    fraction.is_some_and(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count() > 3)
}
