//! Compares requests, queries and replies with a test's patterns, and shows them as a test has them.

use http::HeaderMap;
use serde_json::Value as Json;

use super::compare::{MAX_DIFF_LINES, pair_off, show_value};
use crate::config::script::{ExpectCalls, Field, Fields, Secrets};

pub fn of_headers(headers: &HeaderMap) -> impl Iterator<Item = (Field, Vec<u8>)> {
    headers.iter().map(|(name, value)| (Field::Header(name.to_string()), value.as_bytes().into()))
}

pub fn fits(pattern: &Fields, call: &Fields) -> bool {
    pattern.iter().all(|(field, wanted)| {
        call.get(field).is_some_and(|found| match field {
            Field::Url | Field::Header(_) => fits_stars(wanted, found),
            Field::Body | Field::Parameter(_) => show_value(wanted) == show_value(found),
            Field::Method | Field::Status => wanted == found,
        })
    })
}

/// A `*` in `pattern` stands for any text.
fn fits_stars(pattern: &[u8], text: &[u8]) -> bool {
    let mut pieces = pattern.split(|&byte| byte == b'*');
    let Some(rest) = text.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| {
        memchr::memmem::find(rest, piece).map(|at| &rest[at + piece.len()..])
    });
    rest.is_some_and(|rest| rest.ends_with(last))
}

/// Each pattern must fit a call of its own, with no call left over.
pub fn compare(
    expect: &ExpectCalls,
    made: &[Fields],
    nouns: &str,
    secrets: &Secrets,
) -> Result<(), String> {
    let ExpectCalls { node, patterns, in_any_order } = expect;
    let fitting = |(place, pattern)| {
        let places = if *in_any_order { 0..made.len() } else { place..made.len().min(place + 1) };
        places.filter(|&at| fits(pattern, &made[at])).collect()
    };
    let fitting = Vec::from_iter(patterns.iter().enumerate().map(fitting));
    let (unmet, extra) = pair_off(&fitting, made.len());
    if unmet.is_empty() && extra.is_empty() {
        return Ok(());
    }
    // Headers that no pattern names are noise, and may be credentials.
    let is_shown = |field: &Field| {
        !matches!(field, Field::Header(_)) || patterns.iter().any(|it| it.contains_key(field))
    };
    let line = |sign: char, at: usize, call: &Fields| {
        let fields = written(call.iter().filter(|(field, _)| is_shown(field)), secrets);
        format!("{sign}{{ {} }}  # {}\n", fields.join(", "), at + 1)
    };
    let unmet = unmet.into_iter().take(MAX_DIFF_LINES).map(|at| line('-', at, &patterns[at]));
    let extra = extra.into_iter().take(MAX_DIFF_LINES).map(|at| line('+', at, &made[at]));
    let diff: String = unmet.chain(extra).collect();
    let (count, wanted) = (made.len(), patterns.len());
    Err(format!(
        "the {nouns} of `{node}` are not as expected\n--- expected: {wanted}\n+++ made: {count}\n{diff}"
    ))
}

/// The report of a request or a query that no stub answers.
pub fn unanswered(node: &str, call: &Fields, secrets: &Secrets) -> String {
    let shown = call.iter().filter(|(field, _)| !matches!(field, Field::Header(_)));
    let address = call.iter().filter(|(it, _)| matches!(it, Field::Url | Field::Parameter(_)));
    let (noun, answer) = match call.contains_key(&Field::Url) {
        true => ("request", "status = 200, body = {}"),
        false => ("query", "rows = []"),
    };
    let stub = [vec![format!("answer = {node:?}")], written(address, secrets), vec![answer.into()]];
    format!(
        "no stub answers this {noun} of `{node}`\n  {{ {} }}\n\
         add one before this step, such as\n  {{ {} }},\n",
        written(shown, secrets).join(", "),
        stub.concat().join(", "),
    )
}

/// Each as `name = value` in TOML.
fn written<'a>(
    fields: impl Iterator<Item = (&'a Field, &'a Vec<u8>)>,
    secrets: &Secrets,
) -> Vec<String> {
    let field = |(field, value): (&Field, &Vec<u8>)| {
        let text = String::from_utf8_lossy(value);
        match field {
            Field::Method => format!("method = {text:?}"),
            Field::Url => format!("url = {:?}", secrets.hide_in_url(&text)),
            Field::Status => format!("status = {text}"),
            Field::Header(name) => {
                format!("headers.{name} = {:?}", secrets.hide_named(name, &text))
            }
            Field::Parameter(name) => match serde_json::from_str(&text) {
                Ok(json) => format!("parameters.{name} = {}", secrets.hide(&toml_of(&json))),
                Err(_) => format!("parameters.{name} = {}", secrets.hide(&text)),
            },
            Field::Body => format!("body = {}", toml::Value::from(secrets.hide(&text))),
        }
    };
    fields.map(field).collect()
}

/// TOML has no null, which is then shown as JSON has it.
fn toml_of(json: &Json) -> String {
    toml::Value::try_from(json).map_or_else(|_| json.to_string(), |toml| toml.to_string())
}
