//! The settings of a webhook.

use std::net::SocketAddr;
use std::time::Duration;

use http::HeaderName;
use http::uri::PathAndQuery;

use super::{Dedupe, Guard, HttpSourceSpec};
use crate::connector::{
    AcrossHosts, ConveyorKey, Input, ReadCx, Resource, SourceCaps, SourceConfig, SourceCx,
    SourceType,
};
use crate::engine::roles::Source;
use crate::message::MAX_MESSAGE_BYTES;
use crate::message::field::FieldPath;
use crate::settings::common::{REMEMBER, REMEMBER_KEYS, bearer_token};
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Secret, Shape, keys};

pub(crate) static SOURCE: SourceType =
    SourceType { named_by: NAME, keys: &[KEYS, REMEMBER_KEYS], read };

keys! { NAME:
    PLACE: (SocketAddr, String) = Key::parsed("http", parse_place)
        .doc(r#"Takes [webhooks](webhooks.md) at an IP address, port and path, as in `"0.0.0.0:8080/orders"`."#);
}

keys! { KEYS:
    TOKEN: Secret = Key::new("token", Shape::Text, bearer_token).secret()
        .doc("The bearer token that senders need. This, `hmac` or `unauthenticated` is required, except on loopback.");
    HMAC: Guard = Key::new("hmac", Shape::Table(HMAC_KEYS), hmac)
        .secret_if(|value| !value.raw().is_table())
        .doc("Senders sign the body with HMAC-SHA256.");
    UNAUTHENTICATED: bool = Key::flag("unauthenticated").doc("`true` lets anyone send.");
    DEDUPE: Dedupe = Key::new("dedupe", Shape::Table(DEDUPE_KEYS), dedupe)
        .unset("by any `Idempotency-Key`")
        .doc("Where the sender's id is.");
    MAX_BODY: usize = Key::size("max_body", 1, MAX_MESSAGE_BYTES as u64).default("10MiB")
        .doc("The largest body, up to 64 MiB.");
    TIMEOUT: Duration = Key::duration("timeout").default("30s")
        .doc("The time for a request's head, and again for its body.");
    MAX_CONNECTIONS: usize = Key::number("max_connections", 1, 100_000).default("512")
        .doc("The most connections at its port.");
    WAIT: Duration = Key::duration("wait")
        .doc("How long a reply waits for the product. `to` must be one conveyor.");
}

keys! { HMAC_KEYS:
    SIGNATURE: String = Key::parsed("header", parse_header_name)
        .required("name the header that holds the signature")
        .doc("The header that holds the signature.");
    SECRET: String = Key::text("secret").secret().required(r#"add `secret = "${SECRET}"`"#)
        .doc(r#"The key, such as `"${SECRET}"`."#);
}

keys! { DEDUPE_KEYS:
    ID_FIELD: FieldPath = Key::field("field").doc("The field that holds the id.");
    ID_HEADER: String = Key::parsed("header", parse_header_name)
        .doc("In place of `field`: the header that holds the id.");
}

fn read(value: Value, table: &mut Table, _: &mut ReadCx) -> Option<Input> {
    let (place, guard) = (PLACE.read(table), guard(table));
    let (dedupe, wait) = (DEDUPE.read(table), WAIT.read(table));
    let remember = REMEMBER.read(table).unwrap_or_default();
    let (max_body, timeout) = (MAX_BODY.read_or_default(table), TIMEOUT.read_or_default(table));
    let max_connections = MAX_CONNECTIONS.read_or_default(table);
    let (address, path) = place?;
    if guard == Some(Guard::Local) && !address.ip().is_loopback() {
        value.report(
            "anyone who can reach this address could send to the source",
            "add `token` or `hmac`, listen on 127.0.0.1, or allow it with `unauthenticated = true`",
        );
    }
    let guard = guard.unwrap_or(Guard::Local);
    Some(Input::new(HttpSourceSpec {
        address,
        path,
        guard,
        dedupe,
        remember,
        max_body,
        max_connections,
        timeout,
        wait,
    }))
}

impl SourceConfig for HttpSourceSpec {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: Some("HTTP"),
            holds_deadlines: true,
            remember: Some(self.remember),
            across_hosts: AcrossHosts::Apart,
            conveyor_key: ConveyorKey::ReadUnlessOwnKey,
            applies_each: false,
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
    match table.at_most_one(&[TOKEN.name(), HMAC.name(), UNAUTHENTICATED.name()]) {
        None => Some(Guard::Local),
        Some(value) if value.key == TOKEN.name() => TOKEN.read(table).map(Guard::Token),
        Some(value) if value.key == HMAC.name() => HMAC.read(table),
        Some(_) => UNAUTHENTICATED.read(table).map(|_| Guard::Anyone),
    }
}

fn hmac(value: Value) -> Option<Guard> {
    if !value.raw().is_table() {
        return value.mistyped(r#"`{ header = "X-Signature", secret = "${SECRET}" }`"#);
    }
    let (header, secret) =
        value.settings(HMAC_KEYS, |table| SIGNATURE.read(table).zip(SECRET.read(table)))??;
    Some(Guard::Hmac { header, secret: Secret(secret) })
}

fn dedupe(value: Value) -> Option<Dedupe> {
    const FORM: &str = r#"`{ field = "event_id" }` or `{ header = "X-Delivery" }`"#;
    if !value.raw().is_table() {
        return value.mistyped(FORM);
    }
    value.settings(DEDUPE_KEYS, |table| {
        table.one_of(&[ID_FIELD.name(), ID_HEADER.name()], &format!("write {FORM}"))?;
        ID_FIELD
            .read(table)
            .map(Dedupe::Field)
            .or_else(|| ID_HEADER.read(table).map(Dedupe::Header))
    })?
}

fn parse_header_name(name: &str) -> Result<String, String> {
    let fix = |_| "write a header's name, with no space or colon".to_owned();
    HeaderName::try_from(name).map(|_| name.to_owned()).map_err(fix)
}
