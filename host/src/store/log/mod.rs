//! The write-ahead log, which makes a small commit one overwrite and one sync.
//!
//! Logged rows stay in memory until a *checkpoint*: the next commit to redb, which takes them all
//! in. docs/store.md argues the protocol crash by crash. It rests on these rules:
//!
//! 1. A record is synced before the next is begun, and shares no block with another. So a crash
//!    can tear only the last, and a gap before a whole record is damage.
//! 2. A log is on disk, filled and named, before redb says that it is needed, and redb says that
//!    it is not before it is removed.
//! 3. A record is overwritten only once a checkpoint has taken it in.
//! 4. A log is never written to after a failure or a restart. It is taken in and removed, and the
//!    next has a new id. So no number is used twice, and no failed sync is tried again.

mod file;
mod record;
mod recovery;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) use self::file::{LogFile, NamedLogFile};
use self::record::{BLOCK_BYTES, Head};
pub use self::recovery::LogFault;
pub(super) use self::recovery::Recovered;
use super::row::FRAME_BYTES;
use super::write_set::Changes;
use crate::engine::rows::RowKey;

/// The log's file, inside the data folder.
pub const LOG_NAME: &str = "store.wal";

/// Rows in their stored form. An empty one is deleted.
pub(super) type LoggedRows = BTreeMap<RowKey, Arc<[u8]>>;

/// Only tests choose these, so that a short run goes round the log many times.
#[derive(Clone, Copy, Debug)]
pub struct LogLimits {
    /// The size of the file: a multiple of 64 KiB.
    pub bytes: usize,
    /// How many small commits go without a log, so that a short command never pays for making one.
    pub warm_up: u32,
}

impl Default for LogLimits {
    fn default() -> Self {
        Self { bytes: 2 << 20, warm_up: 8 }
    }
}

impl LogLimits {
    /// Past this, writing the rows twice costs more than redb's commit does.
    fn record_bytes(self) -> usize {
        self.bytes / 16
    }

    /// Each row may cost a checkpoint a page, however small it is.
    pub(super) fn rows(self) -> usize {
        self.bytes / 1024
    }

    /// With less free space, a log and its checkpoint would use up what is kept for work in hand.
    pub(super) fn least_free_bytes(self) -> u64 {
        32 * self.bytes as u64
    }

    pub(super) fn is_small(self, changes: &Changes) -> bool {
        changes.bytes() + changes.rows.len() * FRAME_BYTES <= self.record_bytes()
    }
}

/// What redb holds of the latest log. Commits are numbered from the log's start, logged or not.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// Random, so that no other store has it, and no message can imitate a record.
    log: u128,
    /// The commit that wrote this.
    commit: u64,
    /// The last record that was taken in, or 0. An older copy of the log lacks it.
    last_logged: u64,
    needs_log: bool,
}

impl Checkpoint {
    /// What follows `self` and the records up to `last_logged`.
    pub fn next(self, last_logged: u64, needs_log: bool) -> Self {
        Self { commit: self.commit.max(last_logged) + 1, last_logged, needs_log, ..self }
    }
}

/// A log that is being written.
pub(super) struct Log {
    file: Arc<dyn LogFile>,
    limits: LogLimits,
    checkpoint: Checkpoint,
    last_logged: u64,
    offset: usize,
    buffer: Vec<u8>,
}

impl Log {
    /// Makes the file. Nothing may be appended until a checkpoint has named it.
    pub fn create(file: Arc<dyn LogFile>, limits: LogLimits) -> io::Result<Self> {
        let mut id = [0; 16];
        getrandom::fill(&mut id).map_err(io::Error::other)?;
        let log = u128::from_le_bytes(id);
        // Every block is written now, so that no later sync has to record an allocation.
        let mut bytes = Vec::with_capacity(limits.bytes);
        record::encode_header(log, limits.bytes, &mut bytes);
        bytes.extend_from_slice(&vec![0; limits.bytes - bytes.len()]);
        file.create(&bytes)?;
        let checkpoint = Checkpoint { log, commit: 0, last_logged: 0, needs_log: true };
        Ok(Self { file, limits, checkpoint, last_logged: 0, offset: BLOCK_BYTES, buffer: vec![] })
    }

    pub fn last_logged(&self) -> u64 {
        self.last_logged
    }

    /// Makes `rows` durable. If it returns false there was no room, and a checkpoint must follow.
    pub fn append(&mut self, rows: &LoggedRows) -> io::Result<bool> {
        let Checkpoint { log, commit: checkpoint, .. } = self.checkpoint;
        let commit = checkpoint.max(self.last_logged) + 1;
        record::encode(Head { log, checkpoint, commit }, rows, &mut self.buffer);
        if self.buffer.len() > self.limits.record_bytes() {
            return Ok(false);
        }
        if self.offset + self.buffer.len() > self.limits.bytes {
            // It starts over only here, so the next record never overwrites the last.
            self.offset = BLOCK_BYTES;
            return Ok(false);
        }
        self.file.overwrite(self.offset as u64, &self.buffer)?;
        self.offset += self.buffer.len();
        self.last_logged = commit;
        Ok(true)
    }

    /// What the next commit to redb must hold. If that fails, nothing more may be appended.
    pub fn begin_checkpoint(&mut self, needs_log: bool) -> Checkpoint {
        self.checkpoint = self.checkpoint.next(self.last_logged, needs_log);
        self.checkpoint
    }
}
