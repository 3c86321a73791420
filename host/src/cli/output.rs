//! Standard output, which carries only what a command was asked for.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::call::parse;
use super::{Exit, Failure, Outcome, table};
pub(super) use crate::terminal::Stdout;

pub fn failure(error: io::Error) -> Failure {
    match error.kind() {
        ErrorKind::BrokenPipe => Failure::PIPE_CLOSED,
        _ => Failure::cannot("write to standard output", &error),
    }
}

pub fn bytes(bytes: &[u8]) -> Outcome<()> {
    Stdout.write_all(bytes).and_then(|()| Stdout.flush()).map_err(failure)
}

pub fn line(text: impl Display) -> Outcome<()> {
    bytes(format!("{text}\n").as_bytes())
}

pub fn json(value: &impl Serialize) -> Outcome<()> {
    line(serde_json::to_string(value).expect("it is plain data"))
}

/// A value as it is, and a line break.
pub fn value(value: &[u8]) -> Outcome<()> {
    bytes(&[value, b"\n"].concat())
}

/// The reply of a command that otherwise says nothing.
pub fn if_json(body: &[u8], json: bool) -> Outcome {
    if json {
        value(if body.is_empty() { b"{}" } else { body })?;
    }
    Ok(Exit::Done)
}

/// A reply as it is, or for people, what `describe` makes of it.
pub fn reply<T: DeserializeOwned>(
    body: &[u8],
    json: bool,
    describe: impl FnOnce(T) -> String,
) -> Outcome {
    if json { value(body) } else { line(describe(parse(body)?)) }?;
    Ok(Exit::Done)
}

/// `report` as JSON, or for people, `text`.
pub fn report(report: &impl Serialize, as_json: bool, text: impl Display) -> Outcome {
    if as_json { json(report) } else { line(text) }?;
    Ok(Exit::Done)
}

/// A JSON object as it is, or for people, a field a line.
pub fn record(body: &[u8], json: bool) -> Outcome {
    let row = |(name, value): (String, Value)| match value {
        Value::String(text) => vec![name, text],
        other => vec![name, other.to_string()],
    };
    reply(body, json, |fields: Map<_, _>| {
        table::align(&Vec::from_iter(fields.into_iter().map(row)))
    })
}
