//! The settings of NATS sources and sinks.

use std::time::Duration;

use super::{MAX_SUBJECT_BYTES, NatsSink, NatsSinkSpec, NatsSource, NatsSourceSpec};
use crate::connector::{
    AcrossHosts, ConveyorKey, Delivery, Destination, Input, ReadCx, Resource, SinkCaps, SinkConfig,
    SinkCx, SinkType, SourceCaps, SourceConfig, SourceCx, SourceType,
};
use crate::engine::roles::{Handler, Source};
use crate::net::nats_settings::{CONNECTION_KEYS, connection};
use crate::net::tls::TLS_KEYS;
use crate::settings::common::REMEMBER;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};

/// JetStream's own limit, for streams and consumers.
const MAX_NAME_BYTES: usize = 255;

pub(crate) static SOURCE: SourceType =
    SourceType { named_by: NAME, keys: &[SOURCE_KEYS, CONNECTION_KEYS, TLS_KEYS], read: source };
pub(crate) static SINK: SinkType =
    SinkType { named_by: NAME, keys: &[SINK_KEYS, CONNECTION_KEYS, TLS_KEYS], read: sink };

keys! { NAME:
    SERVERS: () = Key::raw("nats", Shape::TEXTS).secret()
        .doc("The URLs of [NATS servers](#connections-to-nats).");
}

keys! { SOURCE_KEYS:
    FILTER: String = Key::parsed("subject", parse_filter).unset("all of `stream`")
        .doc("What to read. It may have the wildcards `*` and `>`.");
    STREAM: String = Key::parsed("stream", parse_name).unset("the one that has `subject`")
        .doc("The stream to read. This or `subject` is required.");
    CONSUMER: String = Key::parsed("consumer", parse_name)
        .required(r#"add `consumer = "NAME"`; JetStream keeps the position under it, and readers of one name split the messages"#)
        .doc("The name of the durable consumer, which is made if it does not exist.");
    // Far above the time of a commit, and short, since a source waits this long after a crash.
    ACK_WAIT: Duration = Key::duration("ack_wait").default("5s")
        .doc("For a consumer that is made: when the server sends an unacknowledged message again.");
}

keys! { SINK_KEYS:
    SUBJECT: String = Key::parsed("subject", parse_template)
        .required(r#"add `subject = "invoices"`, or "invoices.{key}""#)
        .doc("Where to [publish](nats.md#publishing). `{key}` and `{label}` are filled in.");
}

fn source(servers: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Input> {
    if STREAM.get(table).is_none() {
        table.require(FILTER.name(), r#"add `subject = "orders.>"`, or name a `stream`"#);
    }
    Some(Input::new(NatsSourceSpec {
        nats: connection(Some(servers), table, cx.base),
        stream: STREAM.read(table),
        subject: FILTER.read(table),
        ack_wait: ACK_WAIT.read_or_default(table),
        remember: REMEMBER.read(table).unwrap_or_default(),
        consumer: CONSUMER.read(table)?,
    }))
}

impl SourceConfig for NatsSourceSpec {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: Some("NATS"),
            holds_deadlines: true,
            remember: Some(self.remember),
            across_hosts: AcrossHosts::Apart,
            conveyor_key: ConveyorKey::Unread,
            applies_each: false,
            checked_by_building: false,
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        self.nats.files().map(Resource::Credential).collect()
    }

    fn identity(&self) -> Option<Vec<String>> {
        let servers = self.nats.servers.iter().map(|it| format!("{}:{}", it.host(), it.port()));
        let place = [&self.stream, &self.subject].map(|it| it.clone().unwrap_or_default());
        Some(servers.chain(place).collect())
    }

    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        Ok(Box::new(NatsSource::new(cx.node, self, cx.naming, cx.watches)))
    }
}

fn sink(servers: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Destination> {
    let nats = connection(Some(servers), table, cx.base);
    Some(Destination::new(NatsSinkSpec { nats, subject: SUBJECT.read(table)? }))
}

impl SinkConfig for NatsSinkSpec {
    fn caps(&self) -> SinkCaps {
        SinkCaps { delivery: Delivery::Pipelined, batch: None, one_worker: None }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        self.nats.files().map(Resource::Credential).collect()
    }

    fn build(&self, cx: &SinkCx) -> Result<Box<dyn Handler>, String> {
        Ok(Box::new(NatsSink::new(cx.node, self)))
    }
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
