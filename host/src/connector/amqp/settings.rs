//! The settings of AMQP sources and sinks.

use crate::connector::{
    AcrossHosts, ConveyorKey, Delivery, Destination, Input, ReadCx, Resource, SinkCaps, SinkConfig,
    SinkCx, SinkType, SourceCaps, SourceConfig, SourceCx, SourceType,
};
use crate::engine::roles::{Handler, Source};
use crate::engine::settings::Memory;
use crate::net::broker::{BROKER_KEYS, Broker, MAX_NAME_BYTES, PREFETCH, PREFETCH_KEYS, Scheme};
use crate::net::tls::TLS_KEYS;
use crate::settings::common::REMEMBER;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};
use crate::template::Template;

const SCHEME: Scheme = Scheme { name: "amqp", port: 5672, tls_port: 5671, takes_path: true };

pub(crate) static SOURCE: SourceType = SourceType {
    named_by: NAME,
    keys: &[SOURCE_KEYS, PREFETCH_KEYS, BROKER_KEYS, TLS_KEYS],
    read: source,
};
pub(crate) static SINK: SinkType =
    SinkType { named_by: NAME, keys: &[SINK_KEYS, BROKER_KEYS, TLS_KEYS], read: sink };

keys! { NAME:
    URL: () = Key::raw("amqp", Shape::Text).secret()
        .doc("The URL of an [AMQP broker](amqp.md), with any virtual host as its path.");
}

keys! { SOURCE_KEYS:
    QUEUE: String = Key::parsed("queue", parse_name).required(r#"add `queue = "orders"`"#)
        .doc("The broker's queue to read, which must exist.");
}

keys! { SINK_KEYS:
    ROUTING_KEY: () = Key::raw("routing_key", Shape::Text)
        .required(r#"add `routing_key = "QUEUE"`, or with an `exchange` one such as "invoices.{key}""#)
        .doc("A [template](amqp.md#publishing). Without `exchange`, it names a queue.");
    EXCHANGE: String = Key::parsed("exchange", parse_name).unset("the default exchange")
        .doc("The exchange to publish to, which must exist.");
    HEADERS: () = Key::raw("headers", Shape::Map(&Shape::Text)).secret()
        .doc("A table of headers to send, whose values are templates.");
    PROPERTIES: () = Key::raw("properties", Shape::Map(&Shape::Text))
        .doc("The same for [AMQP's own properties](amqp.md#publishing), such as `content_type`.");
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SourceSpec {
    pub broker: Broker,
    pub queue: String,
    pub prefetch: u16,
    remember: Memory,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SinkSpec {
    pub broker: Broker,
    /// Empty for the default exchange.
    pub exchange: String,
    pub routing_key: Template,
    pub headers: Vec<(String, Template)>,
    pub properties: Vec<(Property, Template)>,
}

/// Those of a message's properties that a sink can be told to set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Property {
    ContentType,
    ContentEncoding,
    CorrelationId,
    ReplyTo,
    Type,
    AppId,
    Expiration,
    Priority,
}

const PROPERTY_NAMES: [(&str, Property); 8] = [
    ("content_type", Property::ContentType),
    ("content_encoding", Property::ContentEncoding),
    ("correlation_id", Property::CorrelationId),
    ("reply_to", Property::ReplyTo),
    ("type", Property::Type),
    ("app_id", Property::AppId),
    ("expiration", Property::Expiration),
    ("priority", Property::Priority),
];

fn source(url: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Input> {
    let (broker, queue) = (Broker::read(url, &SCHEME, table, cx.base), QUEUE.read(table));
    Some(Input::new(SourceSpec {
        prefetch: PREFETCH.read_or_default(table),
        remember: REMEMBER.read(table).unwrap_or_default(),
        broker: broker?,
        queue: queue?,
    }))
}

impl SourceConfig for SourceSpec {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: Some("AMQP"),
            holds_deadlines: true,
            remember: Some(self.remember),
            across_hosts: AcrossHosts::Apart,
            conveyor_key: ConveyorKey::Unread,
            applies_each: false,
            checked_by_building: true,
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        self.broker.files().map(Resource::Credential).collect()
    }

    fn identity(&self) -> Option<Vec<String>> {
        Some(vec![self.broker.to_string(), self.broker.path.clone(), self.queue.clone()])
    }

    #[cfg_attr(not(feature = "amqp"), expect(unused_variables))]
    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        cfg_select! {
            feature = "amqp" => Ok(super::source::new(self, cx)),
            _ => Err(crate::connector::lacks_feature("amqp")),
        }
    }
}

fn sink(url: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Destination> {
    let broker = Broker::read(url, &SCHEME, table, cx.base);
    let routing_key = ROUTING_KEY.get(table).and_then(|value| short_template(value, cx));
    let header = |value: Value| {
        let name = parse_name(value.key).map_or_else(|fix| value.invalid(fix), Some);
        name.zip(value.template(cx.zone))
    };
    Some(Destination::new(SinkSpec {
        exchange: EXCHANGE.read(table).unwrap_or_default(),
        headers: entries(HEADERS.get(table)).filter_map(header).collect(),
        properties: entries(PROPERTIES.get(table)).filter_map(|it| property(it, cx)).collect(),
        broker: broker?,
        routing_key: routing_key?,
    }))
}

impl SinkConfig for SinkSpec {
    fn caps(&self) -> SinkCaps {
        SinkCaps { delivery: Delivery::Pipelined, batch: None, one_worker: None }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        self.broker.files().map(Resource::Credential).collect()
    }

    #[cfg_attr(not(feature = "amqp"), expect(unused_variables))]
    fn build(&self, cx: &SinkCx) -> Result<Box<dyn Handler>, String> {
        cfg_select! {
            feature = "amqp" => Ok(super::sink::new(self, cx.node)),
            _ => Err(crate::connector::lacks_feature("amqp")),
        }
    }
}

fn entries(table: Option<Value<'_>>) -> impl Iterator<Item = Value<'_>> {
    let entries = table.and_then(|value| match value.raw().is_table() {
        true => Some(value.children()),
        false => value.mistyped(r#"a table, such as `{ type = "{label}" }`"#),
    });
    entries.into_iter().flatten()
}

fn property(value: Value, cx: &ReadCx) -> Option<(Property, Template)> {
    let Some((_, property)) = PROPERTY_NAMES.into_iter().find(|(name, _)| *name == value.key)
    else {
        let names = PROPERTY_NAMES.map(|(name, _)| format!("`{name}`")).join(", ");
        let fix = format!("use one of {names}, or move it to `headers`");
        value.report_key(format!("a sink cannot set the property `{}`", value.key), fix);
        return None;
    };
    let template = short_template(value, cx)?;
    let sample = template.sample("1");
    match property {
        Property::Priority if sample.parse::<u8>().is_err() => value.invalid("write 0 to 255"),
        Property::Expiration if sample.parse::<u32>().is_err() => {
            value.invalid(r#"write milliseconds, as in "60000""#)
        }
        _ => Some((property, template)),
    }
}

fn short_template(value: Value, cx: &ReadCx) -> Option<Template> {
    let template = value.template(cx.zone)?;
    parse_name(&template.sample("x")).map_or_else(|fix| value.invalid(fix), |_| Some(template))
}

fn parse_name(name: &str) -> Result<String, String> {
    (name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control))
        .then(|| name.to_owned())
        .ok_or_else(|| format!("use at most {MAX_NAME_BYTES} bytes, with no control character"))
}
