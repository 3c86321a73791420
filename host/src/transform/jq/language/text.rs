//! The filters that read and write text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use jaq_core::native::{Filter, Fun, bome, run, unary, v};
use jaq_core::{RunPtr, ValT};
use jaq_std::ValT as _;
use serde::de::IgnoredAny;

use super::{Error, Jq, Outcome, Value, json, number};

pub fn all() -> Vec<Fun<Jq>> {
    let filters: [Filter<RunPtr<Jq>>; _] = [
        ("tonumber", v(0), |call| bome(to_number(call.1))),
        ("fromjson", v(0), |call| bome(from_json(&call.1))),
        ("tojson", v(0), |call| bome(Ok(call.1.to_string().into()))),
        ("join", v(1), |call| unary(call, join)),
        ("@csv", v(0), |call| {
            bome(row(&call.1, ",", |it| format!("\"{}\"", it.replace('"', "\"\""))))
        }),
        ("@tsv", v(0), |call| bome(row(&call.1, "\t", tsv_cell))),
        ("decode_base64", v(0), |call| bome(from_base64(&call.1))),
    ];
    filters.map(run::<Jq>).into()
}

pub fn char_count(utf8: &[u8]) -> usize {
    utf8.iter().filter(|byte| !matches!(byte, 0x80..0xC0)).count()
}

fn to_number(value: Value) -> Outcome {
    match value {
        Value::Num(_) => Ok(value),
        _ => (value.as_str().ok().and_then(number::parse))
            .ok_or_else(|| Error::str(format_args!("cannot parse {value} as a number"))),
    }
}

fn from_json(value: &Value) -> Outcome {
    let refuse = |why: String| Error::str(format_args!("cannot parse {value} as JSON: {why}"));
    let text = value.as_str()?;
    // The reader takes more than JSON, such as comments.
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| refuse(error.to_string()))?;
    json::read(text.as_bytes()).map_err(refuse)
}

fn from_base64(value: &Value) -> Outcome {
    let bytes = BASE64_STANDARD_NO_PAD.decode(value.as_str()?.trim_end_matches('='));
    let bytes = bytes.map_err(|_| Error::str(format_args!("{value} is not base64")))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned().into())
}

/// A scalar as text, in which null is empty.
fn cell(value: Value) -> Outcome {
    match value {
        Value::Null => Ok(Value::text("")),
        Value::Arr(_) | Value::Obj(_) => Err(Error::typ(value, "text")),
        _ => Ok(value.into_string()),
    }
}

fn join(items: Value, separator: Value) -> Outcome {
    let mut text = Vec::new();
    for (index, item) in items.values().enumerate() {
        if index > 0 && !separator.is_null() {
            text.extend(separator.try_as_bytes()?);
        }
        text.extend(cell(item?)?.try_as_bytes()?);
    }
    Ok(Value::text(text))
}

fn row(cells: &Value, separator: &'static str, escape: fn(&str) -> String) -> Outcome {
    let cells = cells.as_array()?.iter().cloned().map(|cell| match cell.is_utf8_str() {
        true => Ok(escape(cell.as_str()?).into()),
        false => Ok(cell),
    });
    join(cells.collect::<Outcome>()?, Value::text(separator))
}

fn tsv_cell(text: &str) -> String {
    text.replace('\\', r"\\").replace('\t', r"\t").replace('\n', r"\n").replace('\r', r"\r")
}
