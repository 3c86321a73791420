//! The key that a conveyor or a queue gives a message from another node.

use std::borrow::Cow;

use super::field::{self, FieldPath};
use super::{Batch, Message};

impl<'a> Message<'a> {
    /// The text of `field` if the value has that, and otherwise the key that the message has.
    #[inline]
    pub fn key_by(&self, field: Option<&FieldPath>) -> Cow<'a, str> {
        let found = field.and_then(|_| field::extract(self.value, [field]).ok());
        found.and_then(|[key]| key).unwrap_or(self.key.into())
    }
}

impl Batch {
    /// The messages with their keys by `field`. `None` if they have those already.
    pub fn keyed_by(&self, field: Option<&FieldPath>) -> Option<Self> {
        field?;
        let first = self.iter().position(|message| message.key_by(field) != message.key)?;
        let mut keyed = Self::with_capacity(self.len(), self.value_bytes());
        keyed.extend(self.iter().take(first));
        for message in self.iter().skip(first) {
            keyed.push(Message { key: &message.key_by(field), ..message });
        }
        Some(keyed)
    }
}
