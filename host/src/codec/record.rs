//! Turns what a reader has cut out of its input into a message or scrap.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::salvage::{self, Keys};
use super::{BATCH_BYTES, Rules};
use crate::engine::roles::Fetched;
use crate::message::field::{self, FieldError};
use crate::message::{
    Batch, Id, KEYS_PROPERTY, MAX_MESSAGE_BYTES, Message, PropertiesBuf, Reason, Scrap,
};

/// How much of a record that is too large its scrap keeps.
const EXCERPT_BYTES: usize = 1024;

/// A file that is edited is read again from its start, so a record is corrected in scrap.
const CORRECT_IT: &str = "correct it in scrap, with `host scrap replay ID --value ...`";

/// One poll's result, as it fills.
pub struct Page {
    pub fetched: Fetched,
    /// How many pieces of its scrap lack some bytes of their input.
    pub partial_scrap: usize,
    limit: usize,
    scrap_bytes: usize,
}

impl Page {
    pub fn new(limit: usize) -> Self {
        Self { fetched: Fetched::default(), partial_scrap: 0, limit, scrap_bytes: 0 }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= self.limit || self.fetched.batch.bytes() + self.scrap_bytes >= BATCH_BYTES
    }

    /// Makes room for the messages in `text_bytes` of text, which saves growing the batch.
    pub(super) fn reserve(&mut self, text_bytes: usize) {
        // A batch can be held for long, so one that is asked to be small gets no spare room.
        if self.is_empty() && text_bytes >= BATCH_BYTES / 2 && self.limit >= 1024 {
            self.fetched.batch = Batch::with_capacity(2048, BATCH_BYTES);
        }
    }

    /// How many messages and how much scrap it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.fetched.batch.len() + self.fetched.scrap.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Scraps `message`, for a `cause` that the error gives after its place.
    #[cold]
    pub fn scrap(&mut self, message: Message<'_>, cause: &str) {
        self.scrap_as(message, Reason::Malformed, cause);
    }

    /// Scraps `message`, which stands for records of its file whose keys cannot be known.
    pub fn scrap_unknown_records(&mut self, message: Message<'_>, reason: Reason, cause: &str) {
        self.scrap_with_keys(message, &Keys::new(), reason, cause);
    }

    /// Scraps a broken record that has `keys`, or with `None`, a line that may be no record.
    #[cold]
    pub(super) fn scrap_broken(&mut self, message: Message<'_>, keys: Option<Keys>, cause: &str) {
        match keys {
            Some(keys) => {
                let cause = format!("{cause}; {CORRECT_IT}, and not in the file");
                self.scrap_with_keys(message, &keys, Reason::Malformed, &cause);
            }
            None => self.scrap(message, &format!("{cause}; if it is a record, {CORRECT_IT}")),
        }
    }

    fn scrap_with_keys(&mut self, message: Message<'_>, keys: &Keys, reason: Reason, cause: &str) {
        let by_field: BTreeMap<_, _> = keys.iter().map(|(it, keys)| (it.as_str(), keys)).collect();
        let json = serde_json::to_string(&by_field).expect("lists of text are JSON");
        let properties = message.properties.to_buf();
        let properties = properties.with([(KEYS_PROPERTY, json.as_str())]);
        let key = keys.first().and_then(|(_, keys)| keys.first()).map_or(message.key, |key| key);
        self.scrap_as(Message { key, properties: properties.view(), ..message }, reason, cause);
    }

    fn scrap_as(&mut self, mut message: Message<'_>, reason: Reason, cause: &str) {
        if message.value.len() > MAX_MESSAGE_BYTES {
            message.value = &message.value[..EXCERPT_BYTES];
            self.partial_scrap += 1;
        }
        let error = format!("{}: {cause}", message.place().unwrap_or_default());
        self.scrap_bytes += message.value.len() + error.len();
        self.fetched.scrap.push(Scrap::of(message, reason, error));
    }

    /// Scraps a whole input that is larger than a message can be.
    pub fn scrap_oversized(&mut self, message: Message<'_>) {
        let value = &message.value[..message.value.len().min(EXCERPT_BYTES)];
        let cause = format!("{}: split it, or check `format`", oversized());
        self.partial_scrap += 1;
        self.scrap(Message { value, ..message }, &cause);
    }
}

pub(super) fn oversized() -> String {
    format!("it is larger than the limit of {} MiB for a message", MAX_MESSAGE_BYTES >> 20)
}

/// The input that messages come from.
#[derive(Clone)]
pub struct Origin {
    pub rules: Arc<Rules>,
    pub name: String,
    pub identity: Id,
    properties: PropertiesBuf,
}

impl Origin {
    pub fn new(rules: Arc<Rules>, name: &str, identity: Id) -> Self {
        Self { rules, name: name.to_owned(), identity, properties: PropertiesBuf::default() }
    }

    /// Puts `properties` on each of its messages, and on its scrap.
    pub fn with_properties(self, properties: PropertiesBuf) -> Self {
        Self { properties, ..self }
    }

    pub(super) fn with_property(self, name: &str, value: &str) -> Self {
        Self { properties: self.properties.with([(name, value)]), ..self }
    }

    pub fn with_rules(self, rules: Arc<Rules>) -> Self {
        Self { rules, ..self }
    }

    /// The message for the record that starts on `line` and ends at the offset `end`.
    #[inline]
    pub fn message<'a>(&'a self, value: &'a [u8], line: u64, end: u64) -> Message<'a> {
        Message {
            id: self.identity.child(Id::default(), end),
            label: &self.rules.label,
            value,
            properties: self.properties.view(),
            file: &self.name,
            line,
            ..Message::default()
        }
    }

    /// Pushes a message that must be JSON, with the key and label from its fields.
    #[inline]
    pub(super) fn push_json(&self, message: Message<'_>, page: &mut Page) {
        if let Err(error) = self.push_named(message, page) {
            let is_text = str::from_utf8(message.value).is_ok();
            let cause = if is_text { error.to_string() } else { self.rules.undecodable() };
            let keys = salvage::json_keys(message.value, &self.rules.key_fields);
            page.scrap_broken(message, keys, &cause);
        }
    }

    /// Pushes a line of text. One that was meant as a JSON object with a key, and is broken, is
    /// scrap: without its key, nothing further on could tell which build lacks it.
    #[inline]
    pub(super) fn push_line(&self, message: Message<'_>, page: &mut Page) {
        if self.rules.key.is_none() {
            return self.push_any(message, page);
        }
        let Err(error) = self.push_named(message, page) else { return };
        let is_object = message.value.trim_ascii_start().starts_with(b"{");
        match salvage::json_keys(message.value, &self.rules.key_fields) {
            Some(keys) if self.rules.needs_json || (is_object && !keys.is_empty()) => {
                page.scrap_broken(message, Some(keys), &error.to_string());
            }
            _ => page.fetched.batch.push(message),
        }
    }

    /// Pushes any message, with the key and label from its fields if it happens to be JSON.
    #[inline]
    pub fn push_any(&self, message: Message<'_>, page: &mut Page) {
        let has_fields = self.rules.key.is_some() || self.rules.label_field.is_some();
        if !has_fields || self.push_named(message, page).is_err() {
            page.fetched.batch.push(message);
        }
    }

    #[inline]
    fn push_named(&self, message: Message<'_>, page: &mut Page) -> Result<(), FieldError> {
        let (key, label) = (self.rules.key.as_ref(), self.rules.label_field.as_ref());
        let [key, label] = match &self.rules.preferred_key {
            None => field::extract(message.value, [key, label])?,
            Some(preferred) => {
                let [preferred, key, label] =
                    field::extract(message.value, [Some(preferred), key, label])?;
                [preferred.or(key), label]
            }
        };
        page.fetched.batch.push(Message {
            key: key.as_deref().unwrap_or(message.key),
            label: label.as_deref().unwrap_or(message.label),
            ..message
        });
        Ok(())
    }
}
