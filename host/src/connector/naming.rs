//! Gives messages their keys and labels.

use crate::codec::Naming;
use crate::engine::roles::{Fault, Fetched, Poll, Source};
use crate::message::field::{self, FieldPath};
use crate::message::{Batch, Message};

/// Gives each message that has no key the one in its field `key`, and every message `label`.
///
/// A message that lacks the field stays without a key, for the node that needs one to scrap.
pub fn name_batch(batch: Batch, key: Option<&FieldPath>, label: Option<&str>) -> Batch {
    let lacks_key = |message: &Message<'_>| key.is_some() && message.key.is_empty();
    let lacks_label = |message: &Message<'_>| label.is_some_and(|label| label != message.label);
    if (key.is_none() && label.is_none())
        || !batch.iter().any(|message| lacks_key(&message) || lacks_label(&message))
    {
        return batch;
    }
    let mut named = Batch::with_capacity(batch.len(), batch.value_bytes());
    for message in batch.iter() {
        let fields = lacks_key(&message).then(|| field::extract(message.value, [key]).ok());
        let found = fields.flatten().and_then(|[found]| found);
        named.push(Message {
            key: found.as_deref().unwrap_or(message.key),
            label: label.unwrap_or(message.label),
            ..message
        });
    }
    named
}

/// Sets the key and label of a source's messages, as its config says.
pub(super) struct Named(pub Box<dyn Source>, pub Naming);

impl Source for Named {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        self.0.open(positions)
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        let fetched = self.0.poll(poll)?;
        Ok(Fetched {
            batch: name_batch(fetched.batch, self.1.key.as_ref(), self.1.label.as_deref()),
            ..fetched
        })
    }
}
