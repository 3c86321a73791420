//! How state lies in rows.
//!
//! Row 0 has the totals. Any other row's number is a hash of a key and then a hash of a name, so a
//! key's names lie together, and it holds each entry that has those hashes.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use crate::engine::backlog::NEVER;
use crate::engine::rows::{NodeId, RowKey, Stored, Table, decode};
use crate::message::{Message, MessageView, Millis, meant_by, rfc3339};

/// What a name costs the store beyond its own bytes.
const ENTRY_OVERHEAD: usize = 64;
const NAME_BITS: u64 = u32::MAX as u64;

pub(super) fn row_of(key: &str, name: &str) -> u64 {
    (xxh3_64(key.as_bytes()) << 32) | (xxh3_64(name.as_bytes()) & NAME_BITS).max(1)
}

/// The rows that can have this key and name. `None` is any.
pub(super) fn numbers_of(key: Option<&str>, name: Option<&str>) -> RangeInclusive<u64> {
    let Some(key) = key else { return 1..=u64::MAX };
    let number = row_of(key, name.unwrap_or_default());
    if name.is_some() { number..=number } else { (number & !NAME_BITS) + 1..=number | NAME_BITS }
}

/// A pass over all rows, which removes what has expired or was cleared.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Sweep {
    pub next_row: u64,
    /// The earliest expiry in the rows that it has passed.
    pub earliest: Millis,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Totals {
    /// Only the rows of this generation count. 0 means that nothing was ever stored.
    pub generation: Millis,
    pub names: u64,
    pub bytes: u64,
    /// No row has anything to sweep before this time.
    pub sweep_at: Millis,
    /// It is stored, so that a host that only runs briefly gets to the end too.
    pub sweep: Option<Sweep>,
}

impl Default for Totals {
    fn default() -> Self {
        Self { generation: 0, names: 0, bytes: 0, sweep_at: NEVER, sweep: None }
    }
}

impl Totals {
    pub fn row(node: NodeId) -> RowKey {
        Table::State.row(node, 0)
    }

    /// It goes by the time, as a deleted node may have left rows under the same number.
    pub fn begin_generation(&mut self, now: Millis) {
        *self = Self { generation: now.max(self.generation + 1), ..Self::default() };
    }

    pub fn add(&mut self, entry: &Entry<'_>) {
        self.names += 1;
        self.bytes += entry.size();
        self.sweep_at = self.sweep_at.min(entry.expiry());
        self.sweep.iter_mut().for_each(|it| it.earliest = it.earliest.min(entry.expiry()));
    }

    pub fn remove(&mut self, entry: &Entry<'_>) {
        self.names = self.names.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(entry.size());
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Entry<'a> {
    pub key: &'a str,
    pub name: &'a str,
    #[serde(serialize_with = "as_bytes")]
    pub value: &'a [u8],
    pub expires: Option<Millis>,
}

/// By default a slice is written a byte at a time.
fn as_bytes<S: Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl Entry<'_> {
    pub fn size(&self) -> u64 {
        (self.key.len() + self.name.len() + self.value.len() + ENTRY_OVERHEAD) as u64
    }

    pub fn expiry(&self) -> Millis {
        self.expires.unwrap_or(NEVER)
    }

    pub fn view(&self) -> StateEntry {
        let MessageView { value, value_base64, .. } =
            MessageView::exact(Message { value: self.value, ..Message::default() });
        let (key, name) = (self.key.to_owned(), self.name.to_owned());
        StateEntry { key, name, value, value_base64, expires: self.expires.map(rfc3339) }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Bucket<'a> {
    pub generation: Millis,
    #[serde(borrow)]
    pub entries: Vec<Entry<'a>>,
}

impl<'a> Bucket<'a> {
    /// What a row has of this generation. An empty `row` is one that does not exist.
    pub fn entries(row: &'a [u8], generation: Millis) -> Stored<Vec<Entry<'a>>> {
        if row.is_empty() {
            return Ok(Vec::new());
        }
        let bucket: Self = decode(row)?;
        Ok(if bucket.generation == generation { bucket.entries } else { Vec::new() })
    }
}

/// One name of a stage's state. Its value is shown as a message's is.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct StateEntry {
    /// Empty with `state = "stage"`.
    pub key: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    pub value: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_base64: Option<String>,
    /// When its time to live ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
}

impl StateEntry {
    /// The value as the plugin set it.
    pub fn bytes(&self) -> Vec<u8> {
        let exact = self.value_base64.as_ref().and_then(|it| BASE64_STANDARD.decode(it).ok());
        exact.or_else(|| self.value.as_deref().map(meant_by)).unwrap_or_default()
    }
}

/// Reads a node's rows of state for a check or an export.
pub struct StoredState(Option<Totals>);

impl StoredState {
    /// `totals` is row 0, unless that is lost.
    pub fn new(totals: Option<&[u8]>) -> Self {
        Self(totals.and_then(|row| decode(row).ok()))
    }

    /// How many names there should be. Without that, the entries may have been cleared.
    pub fn names(&self) -> Option<u64> {
        self.0.as_ref().map(|totals| totals.names)
    }

    pub fn entries(&self, row: &[u8]) -> Stored<Vec<StateEntry>> {
        let Bucket { generation, entries } = decode(row)?;
        let counts = self.0.as_ref().is_none_or(|totals| totals.generation == generation);
        Ok(entries.iter().filter(|_| counts).map(Entry::view).collect())
    }
}
