//! What makes a source's records its messages.

use crate::engine::settings::Memory;
use crate::message::field::FieldPath;

/// How a source or looper sets the key and label of its messages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Naming {
    pub key: Option<FieldPath>,
    /// A fixed label.
    pub label: Option<String>,
    /// The field that holds a list, each element of which is to be a message.
    pub each: Option<FieldPath>,
    /// The field that holds the id by which a message that comes again is known.
    pub dedupe: Option<FieldPath>,
    /// How long those ids are kept.
    pub remember: Memory,
    /// The key and label fields of the conveyor that it feeds, if that is all that it feeds. Reading
    /// them at the source saves a second pass, and finds a misspelt column at once.
    pub conveyor_key: Option<FieldPath>,
    pub conveyor_label: Option<FieldPath>,
    /// The key fields of all the conveyors that its messages can reach. Each is looked for in a
    /// broken record, so that the build which lacks the record is known.
    pub downstream_keys: Vec<FieldPath>,
}

impl Naming {
    /// What a connector is to do itself. With `each`, keys are in the elements, which it may never see.
    pub fn for_connector(&self, applies_each: bool) -> Self {
        let sees_keys = self.each.is_none() || applies_each;
        Self { key: self.key.clone().filter(|_| sees_keys), ..self.clone() }
    }
}
