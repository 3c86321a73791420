//! HTTP sources and sinks.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use http::uri::PathAndQuery;
use http::{HeaderName, Method, StatusCode};
use jiff::tz::TimeZone;

use super::conveyor::remember;
use super::{jq, read_token};
use crate::connector::{Dedupe, Guard, HttpSinkSpec, HttpSourceSpec};
use crate::engine::roles::FaultKind;
use crate::message::MAX_MESSAGE_BYTES;
use crate::settings::Secret;
use crate::settings::value::{Table, Value};
use crate::template::{HeaderTemplate, Template, UrlTemplate};

pub(super) const SOURCE_KEYS: [&str; 7] =
    ["hmac", "unauthenticated", "dedupe", "max_body", "max_connections", "timeout", "wait"];
pub(super) const SINK_KEYS: [&str; 5] = ["method", "headers", "timeout", "status", "success"];
pub(in crate::config) const MAX_CONNECTIONS: u64 = 100_000;
const METHODS: [(&str, Method); 4] = [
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

pub(super) fn source(value: Value, table: &mut Table) -> Option<HttpSourceSpec> {
    let place = value.parsed(parse_place);
    let guard = guard(table);
    let dedupe = table.read("dedupe", dedupe);
    let remember = table.read("remember", remember);
    let max_body = table.read("max_body", |value| value.size(1..=MAX_MESSAGE_BYTES as u64));
    let max_connections = table.read("max_connections", |v| v.number(1..=MAX_CONNECTIONS));
    let [timeout, wait] = ["timeout", "wait"].map(|key| table.read(key, Value::duration));
    let (address, path) = place?;
    if guard == Some(Guard::Local) && !address.ip().is_loopback() {
        value.report(
            "anyone who can reach this address could send to the source",
            "add `token` or `hmac`, listen on 127.0.0.1, or allow it with `unauthenticated = true`",
        );
    }
    let default = HttpSourceSpec::new(address, path);
    Some(HttpSourceSpec {
        guard: guard.unwrap_or(Guard::Local),
        dedupe,
        remember: remember.unwrap_or(default.remember),
        max_body: max_body.unwrap_or(default.max_body),
        max_connections: max_connections.unwrap_or(default.max_connections),
        timeout: timeout.unwrap_or(default.timeout),
        wait,
        ..default
    })
}

fn parse_place(text: &str) -> Result<(SocketAddr, String), String> {
    let (address, path) = text.split_at(text.find('/').unwrap_or(text.len()));
    let path = path.trim_end_matches('/');
    let is_path = path.is_empty()
        || (path.is_ascii() && path.parse::<PathAndQuery>().is_ok_and(|it| it.path() == path));
    let place = address.parse().ok().filter(|_| is_path).map(|address| (address, path.to_owned()));
    place.ok_or_else(|| {
        r#"write an IP address, a port and a path, such as "127.0.0.1:8080/orders""#.to_owned()
    })
}

fn guard(table: &mut Table) -> Option<Guard> {
    let Some(value) = table.at_most_one(&["token", "hmac", "unauthenticated"]) else {
        return Some(Guard::Local);
    };
    match value.key {
        "token" => read_token(value).map(Guard::Token),
        "hmac" if value.raw().is_table() => value.table(hmac).flatten(),
        "hmac" => value.mistyped(r#"`{ header = "X-Signature", secret = "${SECRET}" }`"#),
        _ => value.flag().map(|_| Guard::Anyone),
    }
}

fn hmac(table: &mut Table) -> Option<Guard> {
    let header = table.require("header", "name the header that holds the signature");
    let secret = table.require("secret", r#"add `secret = "${SECRET}"`"#).and_then(Value::text);
    Some(Guard::Hmac { header: header.and_then(header_name)?, secret: Secret(secret?) })
}

fn dedupe(value: Value) -> Option<Dedupe> {
    const FORM: &str = r#"`{ field = "event_id" }` or `{ header = "X-Delivery" }`"#;
    if !value.raw().is_table() {
        return value.mistyped(FORM);
    }
    let place =
        value.table(|table| table.one_of(&["field", "header"], &format!("write {FORM}")))??;
    match place.key {
        "field" => place.field().map(Dedupe::Field),
        _ => header_name(place).map(Dedupe::Header),
    }
}

fn header_name(value: Value) -> Option<String> {
    value.parsed(|name| match HeaderName::try_from(name) {
        Ok(_) => Ok(name.to_owned()),
        Err(_) => Err("write a header's name, with no space or colon".to_owned()),
    })
}

pub(super) fn sink(value: Value, table: &mut Table, zone: &TimeZone) -> Option<HttpSinkSpec> {
    value.hide();
    let method = table.read("method", |value| value.choice(&METHODS));
    let headers = table.read("headers", |value| headers(value, zone));
    let timeout = table.read("timeout", Value::duration);
    let (status, success) = (table.read("status", status), table.read("success", jq::expression));
    let default = match UrlTemplate::new(value.template(zone)?) {
        Ok(url) => HttpSinkSpec::new(url),
        Err(why) => {
            let fix = r#"write a URL such as "https://erp.example.com/invoices""#;
            return value.refuse(format!("the URL is not valid: {why}"), fix);
        }
    };
    Some(HttpSinkSpec {
        method: method.unwrap_or(default.method),
        headers: headers.unwrap_or_default(),
        timeout: timeout.unwrap_or(default.timeout),
        status: status.unwrap_or_default(),
        success,
        url: default.url,
    })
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
