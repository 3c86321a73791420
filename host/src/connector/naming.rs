//! Gives messages their keys and labels.

use super::{ConveyorKey, SourceCaps};
use crate::codec::Naming;
use crate::engine::roles::{Fault, Fetched, Poll, Source};
use crate::message::field::{self, FieldPath};
use crate::message::{Batch, Id, Message};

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

/// The id by which `dedupe` knows a message that comes again. The error says why it has none.
pub fn dedupe_id(value: &[u8], path: &FieldPath) -> Result<Id, String> {
    match field::extract(value, [Some(path)]) {
        Ok([Some(id)]) => Ok(Id::of(&*id)),
        Ok([None]) => {
            Err(format!("`{path}` is missing, null or empty, and duplicates are known by it"))
        }
        Err(error) => Err(format!("cannot read `{path}`, which duplicates are known by: {error}")),
    }
}

/// `source`, with what `naming` asks and its connector does not see to itself. `_node` is the
/// node's name.
pub fn shaped(
    source: Box<dyn Source>,
    naming: &Naming,
    caps: SourceCaps,
    _node: &str,
) -> Box<dyn Source> {
    if caps.conveyor_key == ConveyorKey::Unread {
        return Box::new(Named(source, naming.clone()));
    }
    source
}

/// Sets the key and label of a source's messages, as its config says.
struct Named(Box<dyn Source>, Naming);

impl Source for Named {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        self.0.open(positions)
    }

    fn acknowledge(&mut self) {
        self.0.acknowledge();
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        let fetched = self.0.poll(poll)?;
        Ok(Fetched {
            batch: name_batch(fetched.batch, self.1.key.as_ref(), self.1.label.as_deref()),
            ..fetched
        })
    }
}
