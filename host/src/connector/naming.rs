//! Gives messages their keys and labels.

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
