//! Messages, the batches that carry them, and scrap.

mod batch;
pub mod field;
mod id;
pub mod json;
mod key;
mod pack;
mod properties;
pub(crate) mod scan;
mod scrap;
pub mod share;
pub mod text;
pub mod trace;
mod view;

pub use batch::{Batch, Malformed};
pub use id::Id;
pub(crate) use pack::Packer;
pub use properties::{Properties, PropertiesBuf};
pub use scrap::{Reason, Scrap, ScrapBrief, ScrapView};
pub(crate) use view::meant_by;
pub use view::{MessageView, ValueView, json_or_text, rfc3339};

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

/// The largest value that a message can have.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The property that marks a message as a report of scrap. Its value is the reason.
pub const SCRAP_PROPERTY: &str = "millrace.scrap";

/// The property that marks a product as emitted at a time-out. Its value is the limit that fired.
pub const TIMED_OUT_PROPERTY: &str = "millrace.timed-out";

/// The property that marks what a source has scrapped as one record or more, and not a stray line.
/// Its value is a JSON object that lists, for each key field, the keys that can be read from it.
pub const KEYS_PROPERTY: &str = "millrace.keys";

/// The property of a message from a file that has replaced another of its name. Its value differs
/// for each version of the file.
pub const REVISION_PROPERTY: &str = "millrace.revision";

/// The property of what came of a request that awaits a reply. Its value is the request's id, or on a
/// product the ids of several, with spaces between.
pub const REQUEST_PROPERTY: &str = "millrace.request";

/// One message, borrowed from a [`Batch`] or about to be pushed onto one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    pub id: Id,
    /// When it entered the host.
    pub time: Millis,
    /// Empty if it has none.
    pub key: &'a str,
    /// Empty if it has none.
    pub label: &'a str,
    pub value: &'a [u8],
    pub properties: Properties<'a>,
    /// The file that it, or its ancestor, was read from. Empty if there was none.
    pub file: &'a str,
    /// Its line in `file`, from 1, or 0 for a whole file.
    pub line: u64,
    /// What a loader asks of the conveyor that receives it. Empty for an ordinary part.
    pub envelope: &'a str,
}

impl Message<'_> {
    /// A hash of its id and value, by which a sink knows what it has written. Sinks store it.
    pub fn fingerprint(&self) -> u64 {
        let id = u128::from(self.id);
        xxhash_rust::xxh3::xxh3_64_with_seed(self.value, (id >> 64) as u64 ^ id as u64)
    }

    /// Whether it is a control operation: it only asks something of a conveyor, and is no part.
    pub fn is_errand(&self) -> bool {
        self.value.is_empty() && self.label.is_empty() && self.envelope.contains("errand")
    }

    /// The bytes of its key, label and properties, which each message that is made from it copies.
    pub fn overhead(&self) -> usize {
        self.key.len() + self.label.len() + self.properties.0.len()
    }

    /// Where it came from, as `file:line`.
    pub fn place(&self) -> Option<String> {
        match (self.file, self.line) {
            ("", _) => None,
            (file, 0) => Some(file.to_owned()),
            (file, line) => Some(format!("{file}:{line}")),
        }
    }
}

/// A duration in whole milliseconds, rounded up so that a short one never becomes none.
pub fn millis(duration: std::time::Duration) -> Millis {
    Millis::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(Millis::MAX)
}
