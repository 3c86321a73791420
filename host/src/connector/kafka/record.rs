//! Turns records into messages and back, so that a source and a sink in a row change nothing.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};

use super::settings::SourceSpec;
use crate::connector::SourceCx;
use crate::engine::roles::Fetched;
use crate::message::{Id, MAX_MESSAGE_BYTES, Message, PropertiesBuf, Reason, Scrap, trace};

const HEADER_PROPERTY: &str = "kafka.header.";
/// Keys and properties are text, so other bytes are in base64, under these names.
const BINARY_HEADER_PROPERTY: &str = "kafka.base64.header.";
const BINARY_KEY_PROPERTY: &str = "kafka.base64.key";
const TOMBSTONE_PROPERTY: &str = "kafka.tombstone";
/// It is JSON, so that stages and sinks can take it.
const TOMBSTONE_VALUE: &[u8] = b"null";

/// By it, a consumer can know a record that was sent again after a crash.
const ID_HEADER: &str = "millrace-id";
const LABEL_HEADER: &str = "millrace-label";

pub(super) struct Reader {
    topic: String,
    /// What the ids of its messages derive from.
    origin: Id,
    metadata: bool,
    keeps_key: bool,
    keeps_label: bool,
}

impl Reader {
    pub fn new(spec: &SourceSpec, cx: &SourceCx) -> Self {
        Self {
            topic: spec.topic.clone(),
            origin: Id::of(&spec.topic).child(Id::of(cx.node), 0),
            metadata: spec.metadata,
            keeps_key: !spec.has_key_field,
            keeps_label: cx.naming.conveyor_label.is_none(),
        }
    }

    /// The timestamp tells a record from one in an earlier topic of the same name.
    fn id(&self, record: &BorrowedMessage<'_>, timestamp: Option<i64>) -> Id {
        let place = (u128::from(record.partition() as u32) << 64) | record.offset() as u128;
        self.origin.child(place.into(), timestamp.unwrap_or_default() as u64)
    }

    /// Adds a message to `page`, or scrap.
    pub fn read(&self, record: &BorrowedMessage<'_>, page: &mut Fetched) {
        let timestamp = record.timestamp().to_millis();
        let (mut pairs, mut label, mut flaw) = (Vec::<(Cow<str>, Cow<str>)>::new(), "", None);
        let key = text(record.key().unwrap_or_default()).unwrap_or_else(|base64| {
            pairs.push((BINARY_KEY_PROPERTY.into(), base64.clone().into()));
            base64.into()
        });
        let headers = record.headers().into_iter().flat_map(|headers| {
            // The client panics at a name that is not UTF-8, and has no other way to read one.
            let get = move |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index)));
            (0..headers.count()).map(get)
        });
        for header in headers {
            let Ok(Some(Header { key: name, value })) = header else {
                flaw = Some("has a header whose name is not UTF-8; a replay sends it on without");
                break;
            };
            match text(value.unwrap_or_default()) {
                Ok(Cow::Borrowed(value)) if name == LABEL_HEADER => label = value,
                Ok(value) => pairs.push(([HEADER_PROPERTY, name].concat().into(), value)),
                Err(base64) => {
                    pairs.push(([BINARY_HEADER_PROPERTY, name].concat().into(), base64.into()));
                }
            }
        }
        let value = match record.payload() {
            Some(value) if value.len() <= MAX_MESSAGE_BYTES => value,
            Some(_) => {
                flaw = Some("is past the size limit of a message, so its value is left out");
                &[]
            }
            None => {
                pairs.push((TOMBSTONE_PROPERTY.into(), "true".into()));
                TOMBSTONE_VALUE
            }
        };
        let (partition, offset) = (record.partition(), record.offset());
        if self.metadata {
            pairs.push(("kafka.topic".into(), self.topic.as_str().into()));
            pairs.push(("kafka.partition".into(), partition.to_string().into()));
            pairs.push(("kafka.offset".into(), offset.to_string().into()));
            pairs.extend(timestamp.map(|it| ("kafka.timestamp".into(), it.to_string().into())));
            pairs.extend(record.key().map(|_| ("kafka.key".into(), key.clone())));
        }
        trace::adopt(&mut pairs, HEADER_PROPERTY);
        let properties = PropertiesBuf::from_iter(pairs);
        let message = Message {
            id: self.id(record, timestamp),
            key: if self.keeps_key { &key } else { "" },
            label: if self.keeps_label { label } else { "" },
            value,
            properties: properties.view(),
            ..Message::default()
        };
        match flaw {
            None => page.batch.push(message),
            Some(flaw) => {
                let topic = &self.topic;
                let error = format!("offset {offset} in partition {partition} of `{topic}` {flaw}");
                page.scrap.push(Scrap::of(message, Reason::Malformed, error));
            }
        }
    }
}

/// The error has the bytes in base64.
fn text(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    str::from_utf8(bytes).map(Cow::Borrowed).map_err(|_| BASE64_STANDARD.encode(bytes))
}

/// The parts of the record that a message becomes.
pub(super) struct Record<'a> {
    pub key: Option<Cow<'a, [u8]>>,
    pub value: Option<&'a [u8]>,
    pub headers: OwnedHeaders,
}

impl<'a> Record<'a> {
    /// The error says which property is not what its name promises.
    pub fn of(message: Message<'a>) -> Result<Self, String> {
        let add = |headers: OwnedHeaders, key: &str, value: &[u8]| {
            headers.insert(Header { key, value: Some(value) })
        };
        let mut key = (!message.key.is_empty()).then_some(Cow::Borrowed(message.key.as_bytes()));
        let (mut value, mut headers) = (Some(message.value), OwnedHeaders::new());
        let mut is_traced = false;
        for (name, text) in trace::headers(message.properties) {
            (headers, is_traced) = (add(headers, name, text.as_bytes()), true);
        }
        for (name, text) in message.properties.iter() {
            let decoded = || {
                let error = |_| format!("its property `{name}` is not base64");
                BASE64_STANDARD.decode(text).map_err(error)
            };
            // A key or a value that a stage has changed since is sent as it is now.
            if name == BINARY_KEY_PROPERTY && text == message.key {
                key = Some(decoded()?.into());
            } else if name == TOMBSTONE_PROPERTY && text == "true" {
                value = value.filter(|it| *it != TOMBSTONE_VALUE);
            } else if let Some(name) = name.strip_prefix(BINARY_HEADER_PROPERTY) {
                headers = add(headers, name, &decoded()?);
            } else if let Some(name) = name.strip_prefix(HEADER_PROPERTY)
                && name != ID_HEADER
                && !(is_traced && trace::is_header(name))
            {
                headers = add(headers, name, text.as_bytes());
            }
        }
        headers = add(headers, ID_HEADER, message.id.to_string().as_bytes());
        if !message.label.is_empty() {
            headers = add(headers, LABEL_HEADER, message.label.as_bytes());
        }
        Ok(Self { key, value, headers })
    }
}
