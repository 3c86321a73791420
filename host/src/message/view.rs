//! Messages as JSON, for people and for other programs.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Id, Message, Millis, field};

/// A value for display: JSON as it came, other text as a string, and other bytes in Base64.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ValueView {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    pub value: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_base64: Option<String>,
}

impl ValueView {
    pub fn of(bytes: &[u8]) -> Self {
        let value = json_or_text(bytes);
        let value_base64 = value.is_none().then(|| BASE64_STANDARD.encode(bytes));
        Self { value, value_base64 }
    }
}

/// JSON as it came, on one line, or other text as a JSON string. `None` if it is not text.
pub fn json_or_text(bytes: &[u8]) -> Option<Box<RawValue>> {
    let text = str::from_utf8(bytes).ok()?;
    match serde_json::from_str::<Box<RawValue>>(text) {
        // In valid JSON a line break can only be white space.
        Ok(json) if json.get().contains(['\n', '\r']) => {
            RawValue::from_string(json.get().replace(['\n', '\r'], " ")).ok()
        }
        Ok(json) => Some(json),
        Err(_) => serde_json::value::to_raw_value(text).ok(),
    }
}

/// The bytes that a view's `value` stands for: the text of a string, or else the JSON as written.
pub(crate) fn meant_by(json: &RawValue) -> Vec<u8> {
    serde_json::from_str::<String>(json.get())
        .map_or_else(|_| json.get().into(), String::into_bytes)
}

/// A time as people and JSON show it.
pub fn rfc3339(time: Millis) -> String {
    let nearest = if time < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
    jiff::Timestamp::from_millisecond(time).unwrap_or(nearest).to_string()
}

/// A message for display. The value's fields are those of [`ValueView`].
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct MessageView {
    #[schema(value_type = String)]
    pub id: Id,
    pub key: String,
    pub label: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    pub value: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_base64: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
    /// The file and line that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// In a glimpse: when it entered the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    /// In a glimpse: the size of its value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<usize>,
    /// In a glimpse: the value is only the start of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

/// The most of a value that a glimpse has.
const PREVIEW_BYTES: usize = 16 << 10;

impl MessageView {
    /// A view of bounded size, for people to look at.
    pub fn glimpse(message: Message<'_>) -> Self {
        let (bytes, time) = (message.value.len(), Some(rfc3339(message.time)));
        let start = &message.value[..bytes.min(PREVIEW_BYTES)];
        let cut = start.len() < bytes;
        let value = match str::from_utf8(start) {
            Err(error) if cut && error.error_len().is_none() => &start[..error.valid_up_to()],
            _ => start,
        };
        Self { time, bytes: Some(bytes), cut, ..Self::exact(Message { value, ..message }) }
    }

    /// Leaves the value of an [exact](Self::exact) view in `value_base64` alone.
    pub(crate) fn keep_only_base64(&mut self) {
        let Some(json) = self.value.take() else { return };
        self.value_base64.get_or_insert_with(|| BASE64_STANDARD.encode(meant_by(&json)));
    }

    /// `value` alone means the text of a string, or else the JSON as it is written. Bytes that it
    /// would not give back, such as a JSON string's, are in `value_base64` as well.
    pub fn exact(message: Message<'_>) -> Self {
        let (mut view, bytes) = (Self::from(message), message.value);
        let is_exact = view.value.as_ref().is_some_and(|json| match json.get().starts_with('"') {
            true => field::unquote(json.get()).is_ok_and(|text| text.as_bytes() == bytes),
            false => json.get().as_bytes() == bytes && bytes != b"null",
        });
        if !is_exact {
            view.value_base64.get_or_insert_with(|| BASE64_STANDARD.encode(bytes));
        }
        view
    }
}

impl From<Message<'_>> for MessageView {
    fn from(message: Message<'_>) -> Self {
        let ValueView { value, value_base64 } = ValueView::of(message.value);
        Self {
            id: message.id,
            key: message.key.to_owned(),
            label: message.label.to_owned(),
            value,
            value_base64,
            properties: message.properties.to_map(),
            place: message.place(),
            time: None,
            bytes: None,
            cut: false,
        }
    }
}
