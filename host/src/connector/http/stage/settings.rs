//! The settings of an HTTP stage.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};

use super::{HttpStage, HttpStageSpec, Memo};
use crate::connector::http::call::settings::{BODY, BODY_KEYS, CALL_KEYS, MEANINGS, call, status};
use crate::connector::http::call::{CallSpec, Caller, Meaning, Shared};
use crate::connector::{
    Asks, Delivery, Processor, ReadCx, Resource, SinkCx, StageCaps, StageConfig, StageType,
};
use crate::engine::roles::{DEFAULT_OUTPUT, FaultKind, Handler};
use crate::message::field::FieldPath;
use crate::net::tls::TLS_KEYS;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};

static METHODS: [(&str, Method); 5] = [
    ("GET", Method::GET),
    ("POST", Method::POST),
    ("PUT", Method::PUT),
    ("PATCH", Method::PATCH),
    ("DELETE", Method::DELETE),
];

pub(crate) static STAGE: StageType =
    StageType { named_by: NAME, keys: &[KEYS, CALL_KEYS, TLS_KEYS, BODY_KEYS], read };

keys! { NAME:
    URL: () = Key::raw("http", Shape::Text).secret()
        .doc("A URL to [call for each message](calls.md#using-an-answer). Its path and query can hold [templates](calls.md#templates).");
}

keys! { KEYS:
    METHOD: Method = Key::choice("method", &METHODS).required(r#"add `method = "GET"`, or another"#)
        .doc(r#"`"GET"`, `"POST"`, `"PUT"`, `"PATCH"` or `"DELETE"`."#);
    INTO: FieldPath = Key::field("into").unset("the answer replaces the value")
        .doc("The field that gets the answer.");
    STATUS: BTreeMap<StatusCode, Meaning> =
        Key::new("status", Shape::Map(&Shape::Text), |it| status(it, meaning))
        .doc(r#"A table from a status to `"ok"`, `"retry"`, `"wait"`, `"fail"` or the name of an output, as in `{ 404 = "unknown" }`."#);
    CACHE: Duration = Key::duration("cache")
        .doc("How long a 2xx answer to a `GET` or a `POST` [serves equal requests](calls.md#the-cache).");
}

fn read(url: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Processor> {
    let (method, into, cache) = (METHOD.read(table), INTO.read(table), CACHE.read(table));
    if let Some((method, cache)) = method.as_ref().zip(CACHE.get(table))
        && ![Method::GET, Method::POST].contains(method)
    {
        cache.report_key(
            format!("`cache` would leave out a {method}, which has an effect"),
            "remove it",
        );
    }
    let (body, mut status) = (BODY.read(table), STATUS.read(table).unwrap_or_default());
    check_routes(&status, table);
    // It is a delivery to a sink, but its body is not the answer that a stage is after.
    status.entry(StatusCode::SEE_OTHER).or_insert(Meaning::Fault(FaultKind::Failed));
    let call = call(url, method.unwrap_or_default(), table, cx, |text| text.template(cx.zone))?;
    Some(Processor::new(HttpStageSpec { call: CallSpec { status, body, ..call }, into, cache }))
}

fn meaning(value: Value) -> Option<Meaning> {
    let name = value.text()?;
    let known = MEANINGS.iter().find(|(word, _)| *word == name);
    Some(known.map_or(Meaning::Output(name), |(_, meaning)| meaning.clone()))
}

/// An output with no route would fail its messages, and is often a misspelt meaning.
fn check_routes(status: &BTreeMap<StatusCode, Meaning>, table: &Table) {
    let (Some(rules), Some(to)) = (STATUS.get(table), table.value.child("to")) else { return };
    for (code, meaning) in status {
        if let (Meaning::Output(name), Some(rule)) = (meaning, rules.child(code.as_str()))
            && name != DEFAULT_OUTPUT
            && to.child(name).is_none()
        {
            rule.report(
                format!("`to` has no route for the output `{}`", rule.written()),
                r#"add one, or write "ok", "retry", "wait" or "fail""#,
            );
        }
    }
}

impl StageConfig for HttpStageSpec {
    fn caps(&self) -> StageCaps {
        let outputs = self.call.status.values().filter_map(|meaning| match meaning {
            Meaning::Output(name) => Some(name.clone()),
            Meaning::Ok | Meaning::Fault(_) => None,
        });
        StageCaps { outward: true, delivery: Delivery::Concurrent, outputs: outputs.collect() }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        self.call.resources()
    }

    fn asks(&self) -> Option<Asks<'_>> {
        Some(Asks::Server)
    }

    fn build(&self, cx: &SinkCx) -> Result<Box<dyn Handler>, String> {
        let caller = Caller::new(&self.call, (cx.http)()?)?.asking(cx.stand_in.clone());
        let stage = HttpStage { caller, into: self.into.clone(), memo: self.cache.map(Memo::new) };
        Ok(Box::new(Shared(Arc::new(stage))))
    }
}
