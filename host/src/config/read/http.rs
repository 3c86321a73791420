//! HTTP sources and sinks.

use std::net::SocketAddr;

use http::uri::PathAndQuery;
use http::{HeaderName, Method};

use super::conveyor::remember;
use super::read_token;
use crate::config::Secret;
use crate::config::value::{Table, Value};
use crate::connector::{Dedupe, Guard, HttpSinkSpec, HttpSourceSpec};
use crate::message::MAX_MESSAGE_BYTES;

pub(super) const SOURCE_KEYS: [&str; 7] =
    ["hmac", "unauthenticated", "dedupe", "max_body", "max_connections", "timeout", "wait"];
pub(super) const SINK_KEYS: [&str; 3] = ["method", "headers", "timeout"];
pub(in crate::config) const MAX_CONNECTIONS: u64 = 100_000;
const METHODS: [(&str, Method); 4] = [
    ("POST", Method::POST),
    ("PUT", Method::PUT),
    ("PATCH", Method::PATCH),
    ("DELETE", Method::DELETE),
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

pub(super) fn sink(
    value: Value,
    table: &mut Table,
    _zone: &jiff::tz::TimeZone,
) -> Option<HttpSinkSpec> {
    value.hide();
    let method = table.read("method", |value| value.choice(&METHODS));
    let (headers, timeout) =
        (table.read("headers", headers), table.read("timeout", Value::duration));
    let default = HttpSinkSpec::new(Secret(value.text()?));
    if let Err(cause) = default.check() {
        return value.refuse(cause, r#"write a URL such as "https://erp.example.com/invoices""#);
    }
    Some(HttpSinkSpec {
        method: method.unwrap_or(default.method),
        headers: headers.unwrap_or_default(),
        timeout: timeout.unwrap_or(default.timeout),
        url: default.url,
    })
}

fn headers(value: Value) -> Option<Vec<(String, Secret)>> {
    if !value.raw().is_table() {
        return value.mistyped(r#"a table, such as `{ Authorization = "Bearer ${TOKEN}" }`"#);
    }
    let header = |header: Value| {
        let text = header.text()?;
        match HttpSinkSpec::check_header(header.key, &text) {
            Ok(()) => Some((header.key.to_owned(), Secret(text))),
            Err(why) => {
                // A name that is not one may be a whole header, value and all.
                if HeaderName::try_from(header.key).is_err() {
                    header.document.hide(header.key_span());
                }
                header.refuse("this header cannot be sent", why)
            }
        }
    };
    Some(value.children().into_iter().filter_map(header).collect())
}
