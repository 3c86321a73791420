//! The settings of a webhook.

use std::net::SocketAddr;
use std::time::Duration;

use http::Method;
use http::uri::PathAndQuery;

use super::guard::settings::{self as guard, GUARD_KEYS};
use super::head::{WILDCARD, is_secret_parameter};
use super::part::parse_header_name;
use super::{Guard, HttpSourceSpec, Part, ReplySpec, Scheme};
use crate::connector::{
    AcrossHosts, ConveyorKey, Input, ReadCx, Resource, SourceCaps, SourceConfig, SourceCx,
    SourceType,
};
use crate::engine::roles::Source;
use crate::message::MAX_MESSAGE_BYTES;
use crate::net::tls::{SERVER_TLS_KEYS, ServerTls};
use crate::settings::common::REMEMBER;
use crate::settings::key::distinct;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};

pub(crate) static SOURCE: SourceType =
    SourceType { named_by: NAME, keys: &[GUARD_KEYS, KEYS], read };

static METHOD_CHOICES: [(&str, Method); 5] = [
    ("GET", Method::GET),
    ("POST", Method::POST),
    ("PUT", Method::PUT),
    ("PATCH", Method::PATCH),
    ("DELETE", Method::DELETE),
];
static METHOD_SHAPE: Shape = Shape::Choice(&METHOD_CHOICES);

/// An address, a path with wildcards, and their names.
type Place = (SocketAddr, String, Vec<String>);

keys! { NAME:
    PLACE: Place = Key::parsed("http", parse_place)
        .doc(r#"Takes [webhooks](webhooks.md) at an IP address, port and path, as in `"0.0.0.0:8080/orders/{tenant}"`."#);
}

keys! { KEYS:
    TLS: () = Key::raw("tls", Shape::Table(SERVER_TLS_KEYS)).unset("plain HTTP")
        .doc("The [certificate](production.md#tls) of its port.");
    METHODS: Vec<Method> = Key::new("methods", Shape::List(&METHOD_SHAPE), methods)
        .unset(r#"`["POST", "PUT"]`"#)
        .doc(r#"Any of `"GET"`, `"POST"`, `"PUT"`, `"PATCH"` and `"DELETE"`."#);
    KEEP_HEADERS: Vec<String> = Key::new("keep_headers", Shape::TEXTS, header_names)
        .doc("The headers that become the properties `http.header.NAME`. Credentials never do.");
    RAW: bool = Key::flag("raw").default("false")
        .doc("`true` keeps the body of a form or a CloudEvent as it came.");
    EVENT_DATA: bool = Key::flag("event_data").default("false")
        .doc("`true` makes a CloudEvent's data the value, also if the body is the whole event.");
    MAX_BODY: usize = Key::size("max_body", 1, MAX_MESSAGE_BYTES as u64).default("10MiB")
        .doc("The largest body, as sent and inflated, up to 64 MiB.");
    TIMEOUT: Duration = Key::duration("timeout").default("30s")
        .doc("The time for a request's head, and again for its body.");
    MAX_CONNECTIONS: usize = Key::number("max_connections", 1, 100_000).default("512")
        .doc("The most connections at its port.");
    WAIT: Duration = Key::duration("wait")
        .doc("How long a reply waits for the product. `to` must be one conveyor.");
    REPLY: ReplySpec = Key::new("reply", Shape::Table(REPLY_KEYS), reply)
        .doc("In place of `wait`: [answers a request](webhooks.md#replies) with what a flow makes of it.");
}

keys! { REPLY_KEYS:
    FROM: String = Key::text("from").required("name the node whose output is the answer")
        .doc("The node whose first output for the request is the answer.");
    WITHIN: Duration = Key::duration("within").default("30s").doc("The longest wait for it.");
}

fn read(value: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Input> {
    let (place, mut guard) = (PLACE.read(table), guard::read(table));
    let tls = TLS.get(table).and_then(|value| ServerTls::read(value, cx.base));
    // The handshake has then shown who the sender is.
    if guard == Some(Guard::Local)
        && TLS.get(table).is_some_and(|it| it.child("client_ca").is_some())
    {
        guard = Some(Guard::Anyone);
    }
    table.at_most_one(&[WAIT.name(), REPLY.name()]);
    let (wait, reply, methods) = (WAIT.read(table), REPLY.read(table), METHODS.read(table));
    // Any source has these keys. Only the forms that name a part of a request are read here.
    let part = |key| table.value.child(key).filter(|it| it.raw().is_table()).and_then(Part::read);
    let (key, label) = (part("key"), part("as"));
    let dedupe_header = table.value.child("dedupe").and_then(|dedupe| dedupe.child("header"));
    let dedupe_header = dedupe_header.and_then(|name| name.parsed(parse_header_name));
    let keep_headers = KEEP_HEADERS.read(table).unwrap_or_default();
    let (raw, event_data) = (RAW.read_or_default(table), EVENT_DATA.read_or_default(table));
    let remember = REMEMBER.read(table).unwrap_or_default();
    let (max_body, timeout) = (MAX_BODY.read_or_default(table), TIMEOUT.read_or_default(table));
    let max_connections = MAX_CONNECTIONS.read_or_default(table);
    let (address, path, segment_names) = place?;
    if guard == Some(Guard::Local) && !address.ip().is_loopback() {
        value.report(
            "anyone who can reach this address could send to the source",
            "add `token` or `hmac`, listen on 127.0.0.1, or allow it with `unauthenticated = true`",
        );
    }
    let spec = HttpSourceSpec {
        address,
        path,
        segment_names,
        keeps_method: methods.is_some(),
        methods: methods.unwrap_or_else(|| vec![Method::POST, Method::PUT]),
        guard: guard.unwrap_or(Guard::Local),
        tls,
        dedupe_header,
        remember,
        key,
        label,
        keep_headers,
        raw,
        event_data,
        max_body,
        max_connections,
        timeout,
        wait,
        reply,
    };
    check(&spec, table);
    Some(Input::new(spec))
}

/// Refuses settings that do not go together.
fn check(spec: &HttpSourceSpec, table: &mut Table) {
    if spec.reply.is_some() {
        table.only_for("a source without `reply`, as a request has one answer", "each");
    }
    if spec.raw {
        table.only_for("a source without `raw`", EVENT_DATA.name());
    }
    if let Some(methods) = METHODS.get(table)
        && spec.guard.scheme().is_some_and(|scheme| *scheme != Scheme::Twilio)
        && spec.methods.iter().any(|method| [Method::GET, Method::DELETE].contains(method))
    {
        methods.report(
            "the value of a GET or a DELETE is its query, which this signature does not cover",
            "take those at a source of their own, with `token` or `basic`",
        );
    }
    for (key, part) in [("key", &spec.key), ("as", &spec.label)] {
        let Some((value, part)) = table.value.child(key).zip(part.as_ref()) else { continue };
        let credential = ("a credential is never kept", "name another part of the request");
        let (cause, fix) = match part {
            Part::Header(name) if spec.guard.is_credential(name) => credential,
            Part::Parameter(name) if is_secret_parameter(name) => credential,
            Part::Segment(name) if !spec.segment_names.contains(name) => (
                "the path has no segment of this name",
                r#"add it in braces, as in "127.0.0.1:8080/orders/{tenant}""#,
            ),
            Part::Attribute(_) if spec.raw => ("with `raw`, no CloudEvent is read", "remove `raw`"),
            _ => continue,
        };
        value.report(cause, fix);
    }
}

impl SourceConfig for HttpSourceSpec {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: Some("HTTP"),
            holds_deadlines: true,
            remember: Some(self.remember),
            across_hosts: AcrossHosts::Apart,
            conveyor_key: match self.key {
                Some(_) => ConveyorKey::Unread,
                None => ConveyorKey::ReadUnlessOwnKey,
            },
            applies_each: true,
            checked_by_building: false,
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        vec![Resource::Port(self.address)]
    }

    fn identity(&self) -> Option<Vec<String>> {
        Some(vec![self.address.to_string(), self.path.clone()])
    }

    /// The server pushes a webhook's messages, so there is nothing to poll.
    fn build(&self, _: &SourceCx) -> Result<Box<dyn Source>, String> {
        Err("it is not read from, but sent to".into())
    }
}

fn parse_place(text: &str) -> Result<Place, String> {
    let (address, path) = text.split_at(text.find('/').unwrap_or(text.len()));
    let path = path.trim_end_matches('/');
    let is_path = path.is_empty()
        || (path.is_ascii() && path.parse::<PathAndQuery>().is_ok_and(|it| it.path() == path));
    let address = address
        .parse()
        .ok()
        .filter(|_| is_path)
        .ok_or(r#"write an IP address, a port and a path, such as "127.0.0.1:8080/orders""#)?;
    let is_word = |name: &str| {
        !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it))
    };
    let (mut segments, mut names) = (Vec::new(), Vec::new());
    for segment in path.split('/') {
        match segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(name) if is_word(name) && !names.iter().any(|it| it == name) => {
                names.push(name.to_owned());
                segments.push(WILDCARD);
            }
            _ if segment.contains(['{', '}']) => {
                let fix = "braces hold a whole segment, with a name of its own: `/orders/{tenant}`";
                return Err(fix.into());
            }
            _ => segments.push(segment),
        }
    }
    Ok((address, segments.join("/"), names))
}

fn methods(value: Value) -> Option<Vec<Method>> {
    let name = |item: Value| item.choice(&METHOD_CHOICES).map(|method| method.to_string());
    distinct(value.some_items(), name).iter().map(|name| name.parse().ok()).collect()
}

fn header_names(value: Value) -> Option<Vec<String>> {
    let name = |item: Value| item.parsed(parse_header_name).map(|name| name.to_ascii_lowercase());
    Some(distinct(value.items(), name))
}

fn reply(value: Value) -> Option<ReplySpec> {
    if !value.raw().is_table() {
        return value.mistyped(r#"`{ from = "NODE", within = "2s" }`"#);
    }
    value.settings(REPLY_KEYS, |table| {
        let within = WITHIN.read_or_default(table);
        Some(ReplySpec { from: FROM.read(table)?, within })
    })?
}
