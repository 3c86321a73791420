//! The settings of an HTTP sink.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderName, Method, StatusCode};
use jiff::tz::TimeZone;

use super::{HttpSink, HttpSinkSpec};
use crate::connector::{
    Delivery, Destination, ReadCx, Resource, SinkCaps, SinkConfig, SinkCx, SinkType,
};
use crate::engine::roles::{FaultKind, Handler};
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};
use crate::template::{HeaderTemplate, Template, UrlTemplate};
use crate::transform::settings::expression;

static METHODS: [(&str, Method); 4] = [
    ("POST", Method::POST),
    ("PUT", Method::PUT),
    ("PATCH", Method::PATCH),
    ("DELETE", Method::DELETE),
];
const STATUS_MEANINGS: [(&str, Option<FaultKind>); 4] = [
    ("ok", None),
    ("retry", Some(FaultKind::Retry)),
    ("wait", Some(FaultKind::Unavailable)),
    ("fail", Some(FaultKind::Failed)),
];

pub(crate) static SINK: SinkType = SinkType { named_by: NAME, keys: &[KEYS], read };

keys! { NAME:
    URL: () = Key::raw("http", Shape::Text).secret()
        .doc("A URL, which gets [a request for each message](webhooks.md#sending). Its path and query can hold [templates](webhooks.md#templates).");
}

keys! { KEYS:
    pub(super) METHOD: Method = Key::choice("method", &METHODS).default("POST")
        .doc(r#"`"POST"`, `"PUT"`, `"PATCH"` or `"DELETE"`."#);
    HEADERS: () = Key::raw("headers", Shape::Map(&Shape::Text)).secret()
        .doc("A table of headers to send, whose values are templates.");
    pub(super) TIMEOUT: Duration = Key::duration("timeout").default("30s").doc("The time for a request.");
    STATUS: BTreeMap<StatusCode, Option<FaultKind>> =
        Key::new("status", Shape::Map(&Shape::Choice(&STATUS_MEANINGS)), status)
        .doc(r#"A table from a status to `"ok"`, `"retry"`, `"wait"` or `"fail"`, as in `{ 409 = "ok" }`."#);
    SUCCESS: String = Key::new("success", Shape::Text, expression)
        .doc("A jq expression that must be true of [a 2xx answer](webhooks.md#answers).");
}

fn read(value: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Destination> {
    let (method, timeout) = (METHOD.read_or_default(table), TIMEOUT.read_or_default(table));
    let headers = HEADERS.get(table).and_then(|it| headers(it, cx.zone)).unwrap_or_default();
    let (status, success) = (STATUS.read(table).unwrap_or_default(), SUCCESS.read(table));
    match UrlTemplate::new(value.template(cx.zone)?) {
        Ok(url) => {
            Some(Destination::new(HttpSinkSpec { url, method, headers, timeout, status, success }))
        }
        Err(why) => {
            let fix = r#"write a URL such as "https://erp.example.com/invoices""#;
            value.refuse(format!("the URL is not valid: {why}"), fix)
        }
    }
}

impl SinkConfig for HttpSinkSpec {
    fn caps(&self) -> SinkCaps {
        SinkCaps { delivery: Delivery::Each, batch: None, one_worker: None }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        Vec::new()
    }

    fn build(&self, cx: &SinkCx) -> Result<Box<dyn Handler>, String> {
        Ok(Box::new(HttpSink::new(self, (cx.http)()?)?))
    }
}

fn headers(value: Value, zone: &TimeZone) -> Option<Vec<(HeaderName, HeaderTemplate)>> {
    if !value.raw().is_table() {
        return value.mistyped(r#"a table, such as `{ Authorization = "Bearer ${TOKEN}" }`"#);
    }
    let header = |header: Value| {
        // A name that is not one may be a whole header, value and all.
        let is_name = HeaderName::try_from(header.key).is_ok();
        if !is_name {
            header.document.hide(header.key_span());
        }
        let template = if is_name { header.template(zone)? } else { Template::default() };
        HttpSinkSpec::header(header.key, template)
            .map_or_else(|why| header.refuse("this header cannot be sent", why), Some)
    };
    Some(value.children().into_iter().filter_map(header).collect())
}

fn status(value: Value) -> Option<BTreeMap<StatusCode, Option<FaultKind>>> {
    if !value.raw().is_table() {
        return value.mistyped(r#"a table, such as `{ 409 = "ok" }`"#);
    }
    let rule = |rule: Value| {
        let status = rule.key.parse::<StatusCode>().ok();
        let status = status.filter(|status| (200..600).contains(&status.as_u16()));
        if status.is_none() {
            rule.report_key("this is not an HTTP status", "write a number from 200 to 599");
        }
        Some((status?, rule.choice(&STATUS_MEANINGS)?))
    };
    Some(value.children().into_iter().filter_map(rule).collect())
}
