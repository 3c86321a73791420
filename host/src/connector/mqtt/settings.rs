//! The settings of MQTT sources and sinks.

use crate::connector::{
    AcrossHosts, ConveyorKey, Delivery, Destination, Input, ReadCx, Resource, SinkCaps, SinkConfig,
    SinkCx, SinkType, SourceCaps, SourceConfig, SourceCx, SourceType,
};
use crate::engine::roles::{Handler, Source};
use crate::engine::settings::Memory;
use crate::net::broker::{BROKER_KEYS, Broker, MAX_TEXT_BYTES, PREFETCH, PREFETCH_KEYS, Scheme};
use crate::net::tls::TLS_KEYS;
use crate::settings::common::REMEMBER;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};
use crate::template::Template;

const SCHEME: Scheme = Scheme { name: "mqtt", port: 1883, tls_port: 8883, takes_path: false };

pub(crate) static SOURCE: SourceType = SourceType {
    named_by: NAME,
    keys: &[SOURCE_KEYS, PREFETCH_KEYS, BROKER_KEYS, TLS_KEYS],
    read: source,
};
pub(crate) static SINK: SinkType =
    SinkType { named_by: NAME, keys: &[SINK_KEYS, BROKER_KEYS, TLS_KEYS], read: sink };

keys! { NAME:
    URL: () = Key::raw("mqtt", Shape::Text).secret().doc("The URL of an [MQTT broker](mqtt.md).");
}

keys! { SOURCE_KEYS:
    FILTER: String = Key::parsed("topic", parse_filter).required(r#"add `topic = "sensors/#"`"#)
        .doc("What to subscribe to. It may have the wildcards `+` and `#`.");
    CLIENT_ID: String = Key::parsed("client_id", parse_client_id)
        .required(r#"add `client_id = "NAME"`, which no other client has; the broker keeps the source's messages under it"#)
        .doc("The name of the source's session, which no other client may have.");
}

keys! { SINK_KEYS:
    TOPIC: () = Key::raw("topic", Shape::Text)
        .required(r#"add `topic = "alerts"`, or "alerts/{key}""#)
        .doc("Where to publish, as a [template](mqtt.md#publishing).");
    RETAIN: bool = Key::flag("retain").default("false")
        .doc("Has the broker keep each topic's last message for later subscribers.");
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SourceSpec {
    pub broker: Broker,
    pub topic: String,
    /// The broker's URL, with no login.
    server: String,
    pub client_id: String,
    pub prefetch: u16,
    remember: Memory,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SinkSpec {
    pub broker: Broker,
    pub topic: Template,
    pub retain: bool,
}

fn source(url: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Input> {
    let broker = Broker::read(url, &SCHEME, table, cx.base);
    let (topic, client_id) = (FILTER.read(table), CLIENT_ID.read(table));
    Some(Input::new(SourceSpec {
        prefetch: PREFETCH.read_or_default(table),
        remember: REMEMBER.read(table).unwrap_or_default(),
        server: broker.as_ref()?.to_string(),
        broker: broker?,
        topic: topic?,
        client_id: client_id?,
    }))
}

impl SourceConfig for SourceSpec {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: Some("MQTT"),
            holds_deadlines: true,
            remember: Some(self.remember),
            // A session has one connection, so hosts would take it from each other.
            across_hosts: AcrossHosts::Same,
            conveyor_key: ConveyorKey::Unread,
            applies_each: false,
            checked_by_building: true,
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        let (server, name) = (&self.server, &self.client_id);
        let session = Resource::Session { server, key: CLIENT_ID.name(), name };
        self.broker.files().map(Resource::Credential).chain([session]).collect()
    }

    fn identity(&self) -> Option<Vec<String>> {
        Some(vec![self.server.clone(), self.client_id.clone()])
    }

    #[cfg_attr(not(feature = "mqtt"), expect(unused_variables))]
    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        cfg_select! {
            feature = "mqtt" => Ok(super::source::new(self, cx)),
            _ => Err(crate::connector::lacks_feature("mqtt")),
        }
    }
}

fn sink(url: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Destination> {
    let (broker, retain) =
        (Broker::read(url, &SCHEME, table, cx.base), RETAIN.read_or_default(table));
    let value = TOPIC.get(table)?;
    let topic = value.template(cx.zone)?;
    let sample = topic.sample("x");
    if !is_text(&sample) || sample.contains(['+', '#']) {
        return value
            .invalid(r#"write levels with slashes between and no wildcard, as in "alerts/{key}""#);
    }
    Some(Destination::new(SinkSpec { broker: broker?, topic, retain }))
}

impl SinkConfig for SinkSpec {
    fn caps(&self) -> SinkCaps {
        SinkCaps { delivery: Delivery::Pipelined, batch: None, one_worker: None }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        self.broker.files().map(Resource::Credential).collect()
    }

    #[cfg_attr(not(feature = "mqtt"), expect(unused_variables))]
    fn build(&self, cx: &SinkCx) -> Result<Box<dyn Handler>, String> {
        cfg_select! {
            feature = "mqtt" => Ok(super::sink::new(self, cx.node)),
            _ => Err(crate::connector::lacks_feature("mqtt")),
        }
    }
}

/// A broker may hang up at a control character, or at one of Unicode's non-characters.
pub(super) fn is_forbidden(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{FDD0}'..='\u{FDEF}')
        || u32::from(character) & 0xFFFE == 0xFFFE
}

fn is_text(text: &str) -> bool {
    (1..=MAX_TEXT_BYTES).contains(&text.len()) && !text.contains(is_forbidden)
}

fn parse_client_id(id: &str) -> Result<String, String> {
    is_text(id)
        .then(|| id.to_owned())
        .ok_or_else(|| "write a name with no control character".into())
}

fn parse_filter(filter: &str) -> Result<String, String> {
    let mut levels = filter.strip_suffix("/#").unwrap_or(filter).split('/');
    let is_sound = filter == "#" || levels.all(|it| it == "+" || !it.contains(['+', '#']));
    (is_sound && is_text(filter)).then(|| filter.to_owned()).ok_or_else(|| {
        r#"let `+` be a whole level and `#` the last, as in "sensors/+/heat" or "sensors/#""#.into()
    })
}
