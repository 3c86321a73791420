//! What callers send, and how it becomes a batch.

use std::sync::Arc;

use crate::message::field::{self, FieldPath};
use crate::message::{Batch, Id, MAX_MESSAGE_BYTES, Message, PropertiesBuf};
use crate::runtime::Error;
use crate::runtime::ops::{MAX_NAME_BYTES, MAX_OFFER_BYTES, Offer};

/// One message of many: a value, a `(key, value)` or a `(key, label, value)`.
pub trait Item {
    /// Its key, label and value. An empty key or label is left to the loader or the config.
    fn parts(&self) -> (&str, &str, &[u8]);
}

macro_rules! values {
    ($($type:ty),*) => {$(
        impl Item for $type {
            #[inline]
            fn parts(&self) -> (&str, &str, &[u8]) {
                ("", "", self.as_ref())
            }
        }
    )*};
}

values!(str, String, [u8], Vec<u8>, bytes::Bytes);

impl<T: Item + ?Sized> Item for &T {
    #[inline]
    fn parts(&self) -> (&str, &str, &[u8]) {
        T::parts(self)
    }
}

impl<K: AsRef<str>, V: AsRef<[u8]>> Item for (K, V) {
    #[inline]
    fn parts(&self) -> (&str, &str, &[u8]) {
        (self.0.as_ref(), "", self.1.as_ref())
    }
}

impl<K: AsRef<str>, L: AsRef<str>, V: AsRef<[u8]>> Item for (K, L, V) {
    #[inline]
    fn parts(&self) -> (&str, &str, &[u8]) {
        (self.0.as_ref(), self.1.as_ref(), self.2.as_ref())
    }
}

/// What the messages of one request have in common.
#[derive(Clone, Debug, Default)]
pub(crate) struct Template {
    pub key: Arc<str>,
    pub label: Arc<str>,
    pub properties: Arc<PropertiesBuf>,
    /// What their ids derive from, if the sender says, and the number of the first.
    pub identity: Option<(Id, u64)>,
}

fn or<'a>(own: &'a str, fallback: &'a str) -> &'a str {
    if own.is_empty() { fallback } else { own }
}

impl Template {
    pub fn add_property(&mut self, name: &str, value: &str) {
        self.add_properties([(name, value)]);
    }

    pub fn add_properties<'a>(&mut self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let pairs = Vec::from_iter(pairs);
        if !pairs.is_empty() {
            self.properties = Arc::new(self.properties.with(pairs));
        }
    }

    /// The work of reading `fields`, the key's and the label's, is done here, on the caller's thread.
    pub fn offer(
        &self,
        node: &str,
        envelope: &str,
        fields: [Option<&FieldPath>; 2],
        items: impl IntoIterator<Item: Item>,
    ) -> Result<Offer, Error> {
        let (origin, first) = self.identity.unwrap_or_else(|| (Id::fresh(), 0));
        let (maker, properties) = (Id::of(node), self.properties.view());
        let mut items = items.into_iter().peekable();
        let count = items.size_hint().0.min(1 << 16);
        let bytes = items
            .peek()
            .map_or(0, |first| first.parts().2.len().saturating_mul(count).min(8 << 20));
        let mut batch = Batch::with_capacity(count, bytes);
        for (number, item) in (first..).zip(items) {
            let (key, label, value) = item.parts();
            let (key, label) = (or(key, &self.key), or(label, &self.label));
            if value.len() > MAX_MESSAGE_BYTES
                || key.len().max(label.len()) > MAX_NAME_BYTES
                || batch.bytes() > MAX_OFFER_BYTES
            {
                return Err(Error::invalid(format!(
                    "message {} is past a limit: a value is at most {} MiB, a key or label {} KiB, and a request {} MiB",
                    batch.len() + 1,
                    MAX_MESSAGE_BYTES >> 20,
                    MAX_NAME_BYTES >> 10,
                    MAX_OFFER_BYTES >> 20,
                )));
            }
            let wanted =
                [fields[0].filter(|_| key.is_empty()), fields[1].filter(|_| label.is_empty())];
            let found = if wanted.iter().all(Option::is_none) {
                [None, None]
            } else {
                field::extract(value, wanted).unwrap_or_default()
            };
            let (key, label) =
                (found[0].as_deref().unwrap_or(key), found[1].as_deref().unwrap_or(label));
            batch.push(Message {
                id: origin.child(maker, number),
                key,
                label,
                value,
                properties,
                envelope,
                ..Message::default()
            });
        }
        Ok(Offer { batch, identified: self.identity.is_some() })
    }
}
