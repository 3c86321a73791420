//! How an engine keeps its state: rows, which the store commits together.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::message::{Batch, Malformed};

/// A node's number in the store. It stays with the node's name, and is never 0.
pub type NodeId = u32;

/// What a row holds. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
pub enum Table {
    /// Under node 0: each node's name, kind and the settings changed at run time.
    Record = 1,
    Scrap = 2,
    /// The input of a stage with a `finish` hook, or a conveyor's products on their way to callers.
    Kept = 3,
    /// What a `finish` hook has emitted.
    Staged = 4,
    Inbox = 5,
    /// It stands between the segments' heads and their batches. A head that was added just before a
    /// large row would get a page to itself, and here it shares the page that the books change anyway.
    Books = 6,
    InboxBatch = 7,
    ScrapBatch = 8,
    KeptBatch = 9,
    StagedBatch = 10,
    Journal = 11,
    JournalBatch = 12,
    Snapshot = 13,
    StaticParts = 14,
    ClosedKeys = 15,
    SeenIds = 16,
    Position = 17,
    /// At a conveyor: each piece of scrap elsewhere that has one of its parts.
    Losses = 18,
    /// At a node with scrap: the conveyors that were told of each piece.
    LossesTold = 19,
    /// A stage's durable state.
    State = 20,
    /// At a queue: the messages out for delivery that have changed some stage's state.
    ChangedState = 21,
    /// What the pieces of each segment of scrap are looked up by.
    ScrapIndex = 22,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RowKey {
    pub node: NodeId,
    pub table: Table,
    pub number: u64,
}

impl Table {
    pub const ALL: [Self; 22] = [
        Self::Record,
        Self::Scrap,
        Self::Kept,
        Self::Staged,
        Self::Inbox,
        Self::Books,
        Self::InboxBatch,
        Self::ScrapBatch,
        Self::KeptBatch,
        Self::StagedBatch,
        Self::Journal,
        Self::JournalBatch,
        Self::Snapshot,
        Self::StaticParts,
        Self::ClosedKeys,
        Self::SeenIds,
        Self::Position,
        Self::Losses,
        Self::LossesTold,
        Self::State,
        Self::ChangedState,
        Self::ScrapIndex,
    ];

    pub fn numbered(number: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&table| table as u8 == number)
    }

    pub fn row(self, node: NodeId, number: u64) -> RowKey {
        RowKey { node, table: self, number }
    }
}

/// The store cannot be read or written. The core stops, and nothing acknowledged is lost.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

impl From<Malformed> for StoreError {
    fn from(error: Malformed) -> Self {
        Self(format!("a stored row cannot be read: {error}; run `host store check`"))
    }
}

pub type Stored<T> = Result<T, StoreError>;

/// Called with a row's number and bytes.
pub type Visit<'a> = &'a mut dyn FnMut(u64, &[u8]) -> Stored<()>;

/// Changes that will be committed together. Of several changes to one row before a commit, only
/// the last is written, so what is soon deleted never reaches the disk.
pub trait Rows {
    fn put(&mut self, key: RowKey, bytes: Vec<u8>);

    fn put_batch(&mut self, key: RowKey, batch: Arc<Batch>);

    /// Puts a batch that is seldom read, and so leaves memory once it is committed.
    fn put_cold_batch(&mut self, key: RowKey, batch: Arc<Batch>);

    fn delete(&mut self, key: RowKey);

    /// The batch last put under `key`, committed or not, from memory or from the disk.
    fn batch(&self, key: RowKey) -> Stored<Arc<Batch>>;

    /// Visits a table's committed rows in order. It is for recovery, before any change.
    fn scan(&self, node: NodeId, table: Table, visit: Visit<'_>) -> Stored<()>;

    /// Puts a row of [`Table::State`], which [`StateRows`] show at once. An empty one is deleted.
    fn put_state(&mut self, key: RowKey, row: Arc<[u8]>);

    fn state_rows(&self) -> Arc<dyn StateRows>;
}

/// Reads the rows of [`Table::State`] as they were last put, committed or not, from any thread.
pub trait StateRows: Send + Sync {
    fn row(&self, key: RowKey) -> Stored<Option<Arc<[u8]>>>;

    /// The first of these rows, as many as are quick to go through.
    fn page(&self, node: NodeId, numbers: RangeInclusive<u64>) -> Stored<RowPage>;
}

pub struct RowPage {
    pub rows: BTreeMap<u64, Arc<[u8]>>,
    /// The number at which the next page begins.
    pub next: Option<u64>,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("stored types are plain data")
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Stored<T> {
    Ok(postcard::from_bytes(bytes).map_err(Malformed::from)?)
}
