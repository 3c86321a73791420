//! NATS sources and sinks, the cluster, and how each reaches its servers.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::conveyor::remember;
use crate::config::ClusterSpec;
use crate::connector::{MAX_SUBJECT_BYTES, NatsSinkSpec, NatsSourceSpec};
use crate::net::nats_client::{Login, NatsSpec, Tls, is_plain, parse_url};
use crate::settings::Secret;
use crate::settings::units::parse_interval;
use crate::settings::value::{Table, Value};

pub(super) const SOURCE_KEYS: [&str; 8] =
    ["subject", "stream", "consumer", "ack_wait", "user", "password", "credentials", "tls"];
pub(super) const SINK_KEYS: [&str; 6] =
    ["subject", "user", "password", "token", "credentials", "tls"];
/// Far above the time of a commit, and short, since a source waits this long after a crash.
const ACK_WAIT: Duration = Duration::from_secs(5);
/// JetStream's own limit, for streams and consumers.
const MAX_NAME_BYTES: usize = 255;
const MAX_CLUSTER_NAME_BYTES: usize = 64;
const LEASE: Duration = Duration::from_secs(10);
const LEASES: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3600);
/// JetStream's own limit.
pub(in crate::config) const MAX_REPLICAS: u64 = 5;
const PARTITIONS: u32 = 16;
pub(in crate::config) const MAX_PARTITIONS: u64 = 1024;

pub(super) fn source(value: Value, table: &mut Table, base: &Path) -> Option<NatsSourceSpec> {
    let subject = match table.get("stream") {
        Some(_) => table.get("subject"),
        None => table.require("subject", r#"add `subject = "orders.>"`, or name a `stream`"#),
    };
    let consumer = table.require(
        "consumer",
        r#"add `consumer = "NAME"`; JetStream keeps the position under it, and readers of one name split the messages"#,
    );
    Some(NatsSourceSpec {
        nats: connection(Some(value), table, base),
        stream: table.read("stream", |value| value.parsed(parse_name)),
        subject: subject.and_then(|value| value.parsed(parse_filter)),
        ack_wait: table.read("ack_wait", Value::duration).unwrap_or(ACK_WAIT),
        remember: table.read("remember", remember).unwrap_or_default(),
        consumer: consumer?.parsed(parse_name)?,
    })
}

pub(super) fn sink(value: Value, table: &mut Table, base: &Path) -> Option<NatsSinkSpec> {
    let nats = connection(Some(value), table, base);
    let subject = table.require("subject", r#"add `subject = "invoices"`, or "invoices.{key}""#);
    Some(NatsSinkSpec { nats, subject: subject?.parsed(parse_template)? })
}

fn is_token(text: &str) -> bool {
    let is_special = |c: char| c.is_whitespace() || c.is_control() || ".*>".contains(c);
    !text.is_empty() && !text.contains(is_special)
}

fn parse_name(name: &str) -> Result<String, String> {
    (is_token(name) && name.len() <= MAX_NAME_BYTES && !name.contains(['/', '\\']))
        .then(|| name.to_owned())
        .ok_or_else(|| {
            format!("use at most {MAX_NAME_BYTES} bytes, with no space, slash, `.`, `*` or `>`")
        })
}

fn parse_filter(subject: &str) -> Result<String, String> {
    let mut tokens = subject.strip_suffix(".>").unwrap_or(subject).split('.');
    (subject.len() <= MAX_SUBJECT_BYTES && tokens.all(|token| token == "*" || is_token(token)))
        .then(|| subject.to_owned())
        .ok_or_else(|| {
            r#"write words with dots between, as in "orders.*.paid" or "orders.>""#.into()
        })
}

fn parse_template(subject: &str) -> Result<String, String> {
    let fixed = subject.replace("{key}", "_").replace("{label}", "_");
    if fixed.contains(['{', '}']) {
        return Err("only `{key}` and `{label}` can stand in braces".into());
    }
    (subject.len() <= MAX_SUBJECT_BYTES && fixed.split('.').all(is_token))
        .then(|| subject.to_owned())
        .ok_or_else(|| {
            r#"write words with dots between and no wildcard, as in "invoices.{key}""#.into()
        })
}

pub(super) fn cluster(table: &mut Table, base: &Path) -> ClusterSpec {
    let servers = table.require("nats", r#"add `nats = "nats://HOST:4222"`, or a list of URLs"#);
    let name = table.require("name", r#"add `name = "orders"`; hosts of one name work together"#);
    ClusterSpec {
        nats: connection(servers, table, base),
        name: name.and_then(|value| value.parsed(parse_cluster_name)).unwrap_or_default(),
        host: table.read("host", |value| value.parsed(parse_host)),
        lease: table.read("lease", |value| value.parsed(parse_lease)).unwrap_or(LEASE),
        replicas: table.read("replicas", |value| value.number(1..=MAX_REPLICAS)),
        partitions: table
            .read("partitions", |value| value.number(1..=MAX_PARTITIONS))
            .unwrap_or(PARTITIONS),
    }
}

fn parse_cluster_name(name: &str) -> Result<String, String> {
    (name.len() <= MAX_CLUSTER_NAME_BYTES && name.bytes().all(is_plain))
        .then(|| name.to_owned())
        .ok_or_else(|| {
            format!("use at most {MAX_CLUSTER_NAME_BYTES} ASCII letters, digits, `-` and `_`")
        })
}

fn parse_host(name: &str) -> Result<String, String> {
    super::is_name(name).then(|| name.to_owned()).ok_or_else(super::name_rule)
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    Some(parse_interval(text)?)
        .filter(|lease| LEASES.contains(lease))
        .ok_or_else(|| r#"write a duration from "1s" to "1h""#.to_owned())
}

fn connection(servers: Option<Value>, table: &mut Table, base: &Path) -> NatsSpec {
    let (login, tls) = (login(table, base), table.read("tls", |value| tls(value, base)));
    let mut spec = NatsSpec { servers: Vec::new(), login, tls };
    for item in servers.into_iter().flat_map(Value::some_items) {
        item.hide();
        // NATS's own tools take several URLs in one text, so `NATS_URL` may hold that.
        let urls =
            item.parsed(|text| text.split(',').map(parse_url).collect::<Result<Vec<_>, _>>());
        for (server, login) in urls.unwrap_or_default() {
            spec.servers.push(server);
            if spec.login == Login::Anonymous {
                spec.login = login;
            } else if login != Login::Anonymous && login != spec.login {
                item.report("this URL has a second login", "give one, which serves every server");
            }
        }
    }
    spec
}

fn login(table: &mut Table, base: &Path) -> Login {
    let chosen = table.at_most_one(&["user", "token", "credentials"]);
    let has_user = chosen.is_some_and(|value| value.key == "user");
    table.only_for("a `user`", has_user, &["password"]);
    let login = chosen.and_then(|value| match value.key {
        "user" => {
            let password = table.require("password", r#"add `password = "${NATS_PASSWORD}"`"#);
            let (user, password) = value.text().zip(password.and_then(Value::text))?;
            Some(Login::Password { user, password: Secret(password) })
        }
        "token" => value.text().map(|token| Login::Token(Secret(token))),
        _ => secret_file(value, base).map(Login::Credentials),
    });
    login.unwrap_or_default()
}

fn tls(value: Value, base: &Path) -> Option<Tls> {
    if let Some(required) = value.raw().as_bool() {
        return required.then(Tls::default);
    }
    if !value.raw().is_table() {
        return value.mistyped(r#"true, or `{ ca = "ca.pem", cert = "me.pem", key = "me.key" }`"#);
    }
    value.table(|table| {
        let ca = table.read("ca", |value| file(value, base));
        let identity = table.get("cert").or(table.get("key")).and_then(|_| {
            let [cert, key] = ["cert", "key"]
                .map(|key| table.require(key, "a client's certificate needs `cert` and `key`"));
            cert.and_then(|it| file(it, base)).zip(key.and_then(|it| secret_file(it, base)))
        });
        Tls { ca, identity }
    })
}

/// The secret itself may have been put in place of its path.
fn secret_file(value: Value, base: &Path) -> Option<PathBuf> {
    value.hide();
    file(value, base)
}

fn file(value: Value, base: &Path) -> Option<PathBuf> {
    let path = value.path(base)?;
    match File::open(&path) {
        Ok(_) => Some(path),
        Err(error) => value.refuse(
            format!("cannot read the file in `{}`: {error}", value.key),
            "give its path, absolute or from the config's folder",
        ),
    }
}
