//! The steps that play servers, databases and failing sinks, and those that check what was asked.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use serde_json::Value as Json;

use super::{Reader, entries, list, message, word};
use crate::config::{Kind, Node, read};
use crate::connector::{Asks, HttpSinkSpec};
use crate::engine::roles::FaultKind;
use crate::settings::error::suggest;
use crate::settings::value::{Table, Value};

pub(super) const STUB_KEYS: [&str; 9] =
    ["method", "url", "status", "headers", "body", "after", "parameters", "rows", "times"];
const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];
const KINDS: [(&str, FaultKind); 3] = [
    ("permanent", FaultKind::Failed),
    ("temporary", FaultKind::Retry),
    ("down", FaultKind::Unavailable),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Method,
    /// The path and the query.
    Url,
    Status,
    /// In lower case.
    Header(String),
    /// Its value is JSON.
    Parameter(String),
    Body,
}

/// A request, a query or an answer. As a pattern, it has only what is to be compared.
pub type Fields = BTreeMap<Field, Vec<u8>>;

#[derive(Clone, Default)]
pub struct Stub {
    pub node: String,
    /// The requests or queries that it answers.
    pub pattern: Fields,
    /// What a server answers.
    pub answer: Fields,
    /// What a database answers: JSON objects.
    pub rows: Vec<String>,
    /// How long a server takes.
    pub after: Duration,
    pub times: Option<u32>,
}

#[derive(Clone)]
pub struct Failing {
    pub node: String,
    pub kind: FaultKind,
    pub key: Option<String>,
    pub times: Option<u32>,
}

/// The requests that a node should have made, or the replies that it should have given.
pub struct ExpectCalls {
    pub node: String,
    pub patterns: Vec<Fields>,
    pub in_any_order: bool,
}

/// What a stage or a sink asks of the outside, if a test can answer that.
pub fn asks(node: &Node) -> Option<Asks<'_>> {
    match &node.kind {
        Kind::Sink(sink) => sink.destination.downcast::<HttpSinkSpec>().map(|_| Asks::Server),
        _ => node.stage_asks(),
    }
}

fn is_sink(node: &Node) -> bool {
    matches!(node.kind, Kind::Sink(_))
}

impl Reader<'_> {
    fn asker(&self, name: Value) -> Option<(String, Asks<'_>)> {
        let noun = "an `http` or `sql` stage, or of an `http` sink";
        let name = self.node(name, noun, |node| asks(node).is_some())?;
        let asks = asks(self.graph.node(&name)?)?;
        Some((name, asks))
    }

    pub(super) fn can_fail(&self, name: Value) -> Option<String> {
        let noun = "a sink, or of an `http` or `sql` stage";
        self.node(name, noun, |node| is_sink(node) || asks(node).is_some())
    }

    pub(super) fn stub(&self, node: Value, step: &mut Table) -> Option<Stub> {
        let times = times(step);
        let Some((node, asks)) = self.asker(node) else {
            _ = STUB_KEYS.map(|key| step.get(key));
            return None;
        };
        let (pattern, after) = (address(asks, step), Duration::ZERO);
        let stub = Stub { node, pattern, answer: Fields::new(), rows: Vec::new(), after, times };
        if let Asks::Database(_) = asks {
            let rows = step.require("rows", "list them, or write `rows = []`")?;
            return Some(Stub { rows: list(rows, row), ..stub });
        }
        let delay = |it: Value| {
            if it.written() == "never" { Some(Duration::MAX) } else { it.duration() }
        };
        let after = step.read("after", delay).unwrap_or_default();
        Some(Stub { answer: answer(step), after, ..stub })
    }

    pub(super) fn failing(&self, node: Value, step: &mut Table) -> Option<Failing> {
        let fix = r#"add `kind = "permanent"`, `"temporary"` or `"down"`"#;
        let kind = step.require("kind", fix).and_then(|kind| kind.choice(&KINDS));
        let (key, times, node) = (step.get("key"), times(step), self.can_fail(node)?);
        if let Some(key) = key.filter(|_| !self.graph.node(&node).is_some_and(is_sink)) {
            key.report_key("`key` is only for a sink", "to fail some calls, use an `answer` step");
        }
        Some(Failing { node, kind: kind?, key: key.and_then(word), times })
    }

    pub(super) fn requests(&self, node: Value, all: Value) -> Option<(String, Vec<Fields>)> {
        let (node, asks) = self.asker(node)?;
        let request = |table: &mut Table| {
            let mut fields = address(asks, table);
            if let Asks::Server = asks {
                fields.extend(content(table));
            }
            fields
        };
        Some((node, list(all, |it| it.called("request").table(request))))
    }

    pub(super) fn replies(&self, node: Value, all: Value) -> Option<(String, Vec<Fields>)> {
        let replies = |node: &Node| node.http_source().is_some_and(|it| it.reply.is_some());
        let node = self.node(node, "a source that has a `reply`", replies)?;
        Some((node, list(all, |it| it.called("reply").table(answer))))
    }
}

fn times(step: &mut Table) -> Option<u32> {
    step.read("times", |times| times.number(1..=u32::MAX.into()))
}

/// What tells a node's requests or queries apart.
fn address(asks: Asks, table: &mut Table) -> Fields {
    if let Asks::Database(names) = asks {
        let given = table.get("parameters").map(entries).unwrap_or_default();
        return given.into_iter().flat_map(|it| parameters(it.key.to_owned(), it, names)).collect();
    }
    let method = table.read("method", |it| it.choice(&METHODS.map(|name| (name, name))));
    let url = table.read("url", |url| {
        url.parsed(|text| match text.starts_with(['/', '*']) {
            true => Ok((Field::Url, text.into())),
            false => Err(r#"write only the path and the query, as in "/orders/7?full=1""#.into()),
        })
    });
    method.map(|method| (Field::Method, method.into())).into_iter().chain(url).collect()
}

/// TOML reads `customer.id = 7` as a table, so a name is put together again from its tables.
fn parameters(name: String, value: Value, known: &[String]) -> Fields {
    if known.contains(&name) {
        let json = read::json(value).map(|json| json.to_string().into_bytes());
        return json.map(|json| (Field::Parameter(name), json)).into_iter().collect();
    }
    let prefix = format!("{name}.");
    if value.raw().is_table() && known.iter().any(|it| it.starts_with(&prefix)) {
        let inner = value.children().into_iter();
        return inner.flat_map(|it| parameters(format!("{prefix}{}", it.key), it, known)).collect();
    }
    let known = Vec::from_iter(known.iter().map(String::as_str));
    let fix = if known.is_empty() { "remove it".into() } else { suggest(&name, &known) };
    value.report_key("the query has no such parameter", fix);
    Fields::new()
}

fn answer(table: &mut Table) -> Fields {
    let status = table.read("status", |status| status.number::<u16>(200..=599));
    let status = status.map(|status| (Field::Status, status.to_string().into_bytes()));
    content(table).into_iter().chain(status).collect()
}

fn content(table: &mut Table) -> Fields {
    let headers = table.get("headers").map(entries).unwrap_or_default();
    let body = table.read("body", message).map(|body| (Field::Body, body));
    headers.into_iter().filter_map(header).chain(body).collect()
}

fn header(entry: Value) -> Option<(Field, Vec<u8>)> {
    let value = word(entry)?;
    match (HeaderName::try_from(entry.key), HeaderValue::try_from(&value)) {
        (Ok(name), Ok(_)) => Some((Field::Header(name.to_string()), value.into_bytes())),
        _ => entry.refuse(
            "this cannot be a header",
            "write a name with no space or colon, and a value with no line break",
        ),
    }
}

fn row(value: Value) -> Option<String> {
    let json = String::from_utf8(message(value)?).ok();
    json.filter(|json| serde_json::from_str::<Json>(json).is_ok_and(|row| row.is_object()))
        .or_else(|| value.refuse("this is not a row", "write a table, or a JSON object in quotes"))
}
