//! CloudEvents 1.0 over HTTP. An event's attributes become the properties `ce.NAME`, in any mode.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, header};
use percent_encoding::percent_decode;

use crate::message::field::{self, FieldError};
use crate::message::{Id, PropertiesBuf};

pub const STRUCTURED_TYPE: &str = "application/cloudevents+json";
pub const BATCH_TYPE: &str = "application/cloudevents-batch+json";

const REQUIRED: [&str; 4] = ["specversion", "id", "source", "type"];

pub struct Event<'a> {
    pub attributes: PropertiesBuf,
    pub data: Cow<'a, [u8]>,
}

/// The property that holds an attribute.
pub fn property(attribute: &str) -> String {
    format!("ce.{attribute}")
}

/// Whether the headers are those of an event, whose data is then the body.
pub fn is_binary(headers: &HeaderMap) -> bool {
    headers.contains_key("ce-specversion")
}

impl<'a> Event<'a> {
    pub fn binary(headers: &HeaderMap, body: &'a [u8]) -> Result<Self, String> {
        let mut attributes = Vec::new();
        for (name, value) in headers {
            if let Some(attribute) = name.as_str().strip_prefix("ce-") {
                let unquoted = unquote(value.as_bytes());
                let text = percent_decode(&unquoted).decode_utf8();
                let text = text.map_err(|_| format!("the header `{name}` is not UTF-8"))?;
                attributes.push((property(attribute), text.into_owned()));
            }
        }
        let media = headers.get(header::CONTENT_TYPE).and_then(|media| media.to_str().ok());
        attributes.extend(media.map(|media| (property("datacontenttype"), media.to_owned())));
        Self { attributes: attributes.into_iter().collect(), data: body.into() }.checked()
    }

    pub fn structured(json: &'a [u8]) -> Result<Self, String> {
        let unreadable = |error: FieldError| format!("the event cannot be read: {error}");
        let text = |json| field::text(json).map_err(unreadable);
        let (mut attributes, mut data, mut base64) = (Vec::new(), None, None);
        for (name, json) in field::members(json).map_err(unreadable)? {
            match &*name {
                "data" => data = Some(json),
                _ if json == "null" => {}
                "data_base64" => base64 = Some(text(json)?),
                _ => attributes.push((property(&name), text(json)?)),
            }
        }
        let attributes = PropertiesBuf::from_iter(attributes);
        let is_json = attributes.view().get(&property("datacontenttype")).is_none_or(is_json_type);
        let data = match (base64, data) {
            (Some(base64), _) => {
                let bytes = BASE64_STANDARD.decode(&*base64);
                bytes.map_err(|_| "the event's `data_base64` is not base64")?.into()
            }
            (None, Some(json)) if is_json => json.as_bytes().into(),
            (None, Some(json)) => text(json)?.into_owned().into_bytes().into(),
            (None, None) => Cow::default(),
        };
        Self { attributes, data }.checked()
    }

    /// An id is unique only within its source.
    pub fn id(&self) -> Id {
        let [source, id] = ["source", "id"].map(|name| Id::of(self.attribute(name)));
        id.child(source, 0)
    }

    fn attribute(&self, name: &str) -> &str {
        self.attributes.view().get(&property(name)).unwrap_or_default()
    }

    fn checked(self) -> Result<Self, String> {
        match REQUIRED.into_iter().find(|name| self.attribute(name).is_empty()) {
            Some(name) => Err(format!("the event has no `{name}`, which every CloudEvent needs")),
            None => Ok(self),
        }
    }
}

fn is_json_type(media: &str) -> bool {
    let media = media.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    media.ends_with("/json") || media.ends_with("+json")
}

/// A header's value without HTTP's quotes, and without the backslashes inside them.
fn unquote(value: &[u8]) -> Vec<u8> {
    let (mut bytes, mut plain, mut is_quoted) = (value.iter(), Vec::new(), false);
    while let Some(&byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' if is_quoted => plain.extend(bytes.next()),
            _ => plain.push(byte),
        }
    }
    plain
}
