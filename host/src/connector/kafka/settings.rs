//! The settings of Kafka sources and sinks.

use std::path::Path;
use std::time::Duration;

use crate::connector::{
    AcrossHosts, ConveyorKey, Delivery, Destination, Input, ReadCx, Resource, SinkCaps, SinkConfig,
    SinkCx, SinkType, SourceCaps, SourceConfig, SourceCx, SourceType,
};
use crate::engine::roles::{Handler, Source};
use crate::net::tls::{TLS_KEYS, Tls};
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Secret, Shape, keys};
use crate::template::Template;

/// Kafka's own limit.
const MAX_TOPIC_BYTES: usize = 249;
const MAX_GROUP_BYTES: usize = 255;

pub(crate) static SOURCE: SourceType =
    SourceType { named_by: NAME, keys: &[SOURCE_KEYS, LOGIN_KEYS, TLS_KEYS], read: source };
pub(crate) static SINK: SinkType =
    SinkType { named_by: NAME, keys: &[SINK_KEYS, LOGIN_KEYS, TLS_KEYS], read: sink };

keys! { NAME:
    BROKERS: () = Key::raw("kafka", Shape::TEXTS).secret_if(|value| value.written().contains('@'))
        .doc("One or more [Kafka](kafka.md) brokers, each as `HOST:PORT`.");
}

keys! { SOURCE_KEYS:
    TOPIC: String = Key::parsed("topic", |name| check_topic(name).map(|()| name.to_owned()))
        .required(r#"add `topic = "orders"`"#)
        .doc("The topic to read.");
    GROUP: String = Key::parsed("group", parse_group)
        .required(r#"add `group = "NAME"`; Kafka keeps the offsets under it, and readers of one name split the partitions"#)
        .doc("The consumer group. A new one starts at the earliest offset.");
    // Kafka's 45 s would be the wait after every crash. Brokers take 6 s or more by default.
    SESSION_TIMEOUT: Duration = Key::new("session_timeout", Shape::Duration, timeout).default("10s")
        .doc("How long the group waits for a host that has died, as does that host's next run.");
    METADATA: bool = Key::flag("metadata").default("false")
        .doc("Gives each message its record's topic, partition, offset, timestamp and key as properties.");
}

keys! { SINK_KEYS:
    TOPIC_TEMPLATE: () = Key::raw("topic", Shape::Text)
        .required(r#"add `topic = "invoices"`, or "invoices.{label}""#)
        .doc("The topic to write to, as a template.");
    COMPRESSION: &'static str = Key::choice("compression", &COMPRESSIONS).default("lz4")
        .doc("How batches of records are compressed.");
    TIMEOUT: Duration = Key::new("timeout", Shape::Duration, timeout).default("30s")
        .doc("How long the producer itself tries a record, which adds no duplicate. Then the sink pauses.");
}

keys! { LOGIN_KEYS:
    SASL: &'static str = Key::choice("sasl", &MECHANISMS).doc("The mechanism by which `user` logs in.");
    USER: String = Key::text("user").doc("The login's name.");
    PASSWORD: String = Key::text("password").secret().doc("The password of `user`.");
}

static COMPRESSIONS: [(&str, &str); 5] =
    [("none", "none"), ("gzip", "gzip"), ("snappy", "snappy"), ("lz4", "lz4"), ("zstd", "zstd")];
static MECHANISMS: [(&str, &str); 3] =
    [("plain", "PLAIN"), ("scram-sha-256", "SCRAM-SHA-256"), ("scram-sha-512", "SCRAM-SHA-512")];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Connection {
    /// With commas between.
    pub brokers: String,
    pub login: Option<Login>,
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Login {
    pub mechanism: &'static str,
    pub user: String,
    pub password: Secret,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SourceSpec {
    pub connection: Connection,
    pub topic: String,
    pub group: String,
    pub session_timeout: Duration,
    pub metadata: bool,
    /// Whether the node has `key`, which then takes the place of a record's own.
    pub has_key_field: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SinkSpec {
    pub connection: Connection,
    pub topic: Template,
    pub compression: &'static str,
    pub timeout: Duration,
}

impl Connection {
    fn read(brokers: Value, table: &mut Table, base: &Path) -> Self {
        let brokers = brokers.some_items().into_iter().filter_map(|it| it.parsed(parse_brokers));
        Self {
            brokers: Vec::from_iter(brokers).join(","),
            login: login(table),
            tls: Tls::read(table, base),
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        self.tls.iter().flat_map(Tls::files).map(Resource::Credential).collect()
    }
}

fn login(table: &mut Table) -> Option<Login> {
    SASL.get(table).or(USER.get(table)).or(PASSWORD.get(table))?;
    table.require(SASL.name(), r#"add `sasl = "scram-sha-512"`, "scram-sha-256" or "plain""#);
    table.require(USER.name(), r#"add `user = "NAME"`"#);
    table.require(PASSWORD.name(), r#"add `password = "${KAFKA_PASSWORD}"`"#);
    let (mechanism, user, password) = (SASL.read(table), USER.read(table), PASSWORD.read(table));
    Some(Login { mechanism: mechanism?, user: user?, password: Secret(password?) })
}

fn source(brokers: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Input> {
    let (topic, group) = (TOPIC.read(table), GROUP.read(table));
    Some(Input::new(SourceSpec {
        connection: Connection::read(brokers, table, cx.base),
        session_timeout: SESSION_TIMEOUT.read_or_default(table),
        metadata: METADATA.read_or_default(table),
        has_key_field: table.value.child("key").is_some(),
        topic: topic?,
        group: group?,
    }))
}

impl SourceConfig for SourceSpec {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: Some("Kafka"),
            holds_deadlines: true,
            remember: None,
            across_hosts: AcrossHosts::Apart,
            conveyor_key: ConveyorKey::Unread,
            applies_each: false,
            checked_by_building: true,
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        self.connection.resources()
    }

    fn identity(&self) -> Option<Vec<String>> {
        Some(vec![self.connection.brokers.clone(), self.topic.clone(), self.group.clone()])
    }

    #[cfg_attr(not(feature = "kafka"), expect(unused_variables))]
    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        cfg_select! {
            feature = "kafka" => Ok(Box::new(super::source::KafkaSource::new(self, cx))),
            _ => Err(crate::connector::lacks_feature("kafka")),
        }
    }
}

fn sink(brokers: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Destination> {
    let topic = TOPIC_TEMPLATE.get(table).and_then(|value| {
        let template = value.template(cx.zone)?;
        check_topic(&template.sample("x"))
            .map_or_else(|fix| value.invalid(fix), |()| Some(template))
    });
    Some(Destination::new(SinkSpec {
        connection: Connection::read(brokers, table, cx.base),
        compression: COMPRESSION.read_or_default(table),
        timeout: TIMEOUT.read_or_default(table),
        topic: topic?,
    }))
}

impl SinkConfig for SinkSpec {
    fn caps(&self) -> SinkCaps {
        SinkCaps { delivery: Delivery::Pipelined, batch: None, one_worker: None }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        self.connection.resources()
    }

    #[cfg_attr(not(feature = "kafka"), expect(unused_variables))]
    fn build(&self, cx: &SinkCx) -> Result<Box<dyn Handler>, String> {
        cfg_select! {
            feature = "kafka" => Ok(Box::new(super::sink::KafkaSink::new(self, cx.node))),
            _ => Err(crate::connector::lacks_feature("kafka")),
        }
    }
}

/// Kafka's own tools take several in one text, so a variable may hold that.
fn parse_brokers(text: &str) -> Result<String, String> {
    let is_in_host = |c: char| c.is_ascii_alphanumeric() || "._-:[]".contains(c);
    let is_broker = |broker: &&str| {
        broker.rsplit_once(':').is_some_and(|(host, port)| {
            !host.is_empty() && host.chars().all(is_in_host) && port.parse::<u16>().is_ok()
        })
    };
    let brokers = Vec::from_iter(text.split(',').map(str::trim));
    brokers.iter().all(is_broker).then(|| brokers.join(",")).ok_or_else(|| {
        r#"write HOST:PORT, as in "localhost:9092"; a login goes in `user` and `password`"#.into()
    })
}

/// The error is the fix.
pub(super) fn check_topic(name: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let is_valid = name.len() <= MAX_TOPIC_BYTES && name.bytes().all(is_allowed);
    (is_valid && !["", ".", ".."].contains(&name))
        .then_some(())
        .ok_or_else(|| format!("use at most {MAX_TOPIC_BYTES} letters, digits, `.`, `_` and `-`"))
}

fn parse_group(name: &str) -> Result<String, String> {
    (name.len() <= MAX_GROUP_BYTES && !name.contains(char::is_control))
        .then(|| name.to_owned())
        .ok_or_else(|| format!("use at most {MAX_GROUP_BYTES} bytes, with no control character"))
}

fn timeout(value: Value) -> Option<Duration> {
    let duration = value.duration()?;
    let range = Duration::from_secs(1)..=Duration::from_secs(3600);
    if range.contains(&duration) { Some(duration) } else { value.invalid("use from 1s to 1h") }
}
