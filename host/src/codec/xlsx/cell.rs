//! The text of a cell, which does not depend on how a spreadsheet would show it.

use std::borrow::Cow;

use calamine::{DataRef, ExcelDateTime};
use jiff::SignedDuration;
use jiff::civil::{Time, date};

const DAY_MILLIS: i64 = 86_400_000;

pub fn text<'a>(value: &'a DataRef<'_>, is_1904: bool) -> Cow<'a, str> {
    match value {
        DataRef::Empty => "".into(),
        DataRef::SharedString(text) => (*text).into(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.into()
        }
        DataRef::Int(number) => number.to_string().into(),
        DataRef::Float(value) => number(*value).into(),
        DataRef::Bool(value) => value.to_string().into(),
        DataRef::Error(error) => error.to_string().into(),
        DataRef::DateTime(it) => {
            iso_8601(it, is_1904).unwrap_or_else(|| number(it.as_f64())).into()
        }
    }
}

/// To the 15 significant digits that a spreadsheet keeps. Any further ones are binary noise.
fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.14e}").parse().unwrap_or(value);
    if rounded == 0.0 { "0".to_owned() } else { rounded.to_string() }
}

/// `None` for a number that is no date.
fn iso_8601(value: &ExcelDateTime, is_1904: bool) -> Option<String> {
    // No date has a serial number near this.
    let serial = Some(value.as_f64()).filter(|serial| serial.abs() < 1e7)?;
    let millis = (serial * DAY_MILLIS as f64).round() as i64;
    let elapsed = SignedDuration::from_millis(millis);
    if value.is_duration() {
        return Some(elapsed.to_string());
    }
    let epoch = match millis.div_euclid(DAY_MILLIS) {
        ..0 => return None,
        0 => return Some(Time::midnight().wrapping_add(elapsed).to_string()),
        _ if is_1904 => date(1904, 1, 1),
        // The 1900 system counts a 29 February 1900, which never was.
        1..60 => date(1899, 12, 31),
        60 => return None,
        _ => date(1899, 12, 30),
    };
    let moment = epoch.to_datetime(Time::midnight()).checked_add(elapsed).ok()?;
    Some(if millis % DAY_MILLIS == 0 { moment.date().to_string() } else { moment.to_string() })
}

/// Such as `B7`, for a row and a column that count from 0.
pub fn name((row, column): (u32, u32)) -> String {
    let (mut name, mut left) = ((u64::from(row) + 1).to_string(), u64::from(column) + 1);
    while left > 0 {
        name.insert(0, char::from(b'A' + ((left - 1) % 26) as u8));
        left = (left - 1) / 26;
    }
    name
}
