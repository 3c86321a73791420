//! Messages on their way into a guest.

use std::sync::Arc;

use super::bindings::types::{self, Property, Span};
use super::flat::{Flat, FlatBatch};
use crate::message::{Message, Properties};

/// A call takes no more messages once it holds this much, so that the size of a batch is never
/// what runs a guest out of memory.
pub const FULL_BYTES: usize = 1 << 20;

/// The most outputs or tasks that a guest is asked for in one call.
pub const MAX_PAGE: usize = 1 << 16;

/// The buffers of one call, which are reused for the next. They are shared with the log, which
/// looks up keys while the guest runs.
#[derive(Clone, Default)]
pub struct Request {
    data: Vec<u8>,
    messages: Vec<Flat<types::Message>>,
    properties: Vec<Property>,
}

const EMPTY: Span = Span { start: 0, len: 0 };

impl Request {
    /// Packs the first of `messages`, and as many more as make a call. Returns how many that is.
    #[inline]
    pub fn fill<'a>(this: &mut Arc<Self>, messages: impl Iterator<Item = Message<'a>>) -> usize {
        let this = Arc::make_mut(this);
        this.data.clear();
        this.data.shrink_to(4 * FULL_BYTES);
        this.messages.clear();
        this.properties.clear();
        let mut latest = (Properties::default(), EMPTY);
        for message in messages {
            let properties = if message.properties.is_empty() {
                EMPTY
            } else {
                if message.properties != latest.0 {
                    latest = (message.properties, this.push_properties(message.properties));
                }
                latest.1
            };
            let id = u128::from(message.id);
            let packed = types::Message {
                id_high: (id >> 64) as u64,
                id_low: id as u64,
                time: message.time,
                key: this.push(message.key.as_bytes()),
                label: this.push(message.label.as_bytes()),
                value: this.push(message.value),
                properties,
            };
            this.messages.push(Flat(packed));
            if this.data.len() + size_of_val(&*this.messages) >= FULL_BYTES {
                break;
            }
        }
        this.len()
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) -> Span {
        let start = self.data.len() as u32;
        if !bytes.is_empty() {
            self.data.extend_from_slice(bytes);
        }
        Span { start, len: bytes.len() as u32 }
    }

    fn push_properties(&mut self, properties: Properties<'_>) -> Span {
        let start = self.properties.len() as u32;
        for (name, value) in properties.iter() {
            let (name, value) = (self.push(name.as_bytes()), self.push(value.as_bytes()));
            self.properties.push(Property { name, value });
        }
        Span { start, len: self.properties.len() as u32 - start }
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn key(&self, index: usize) -> &str {
        let Span { start, len } = self.messages[index].0.key;
        str::from_utf8(&self.data[start as usize..][..len as usize]).expect("a key is text")
    }

    pub fn batch(&self) -> FlatBatch<'_> {
        FlatBatch { data: &self.data, messages: &self.messages, properties: &self.properties }
    }
}
