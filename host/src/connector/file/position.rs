//! What is stored about each file that a source has read.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::connector::format::Cursor;
use crate::message::{Id, Millis};

/// Tells one file from another, whatever their names. The birth time matters because a new file
/// often gets the number of one that was just removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inode {
    number: u64,
    born_nanos: Option<u128>,
}

impl Inode {
    pub fn of(metadata: &Metadata) -> Self {
        Self { number: metadata.ino(), born_nanos: metadata.created().ok().map(nanos) }
    }

    /// Whether no other file can have had it.
    pub fn is_unique(self) -> bool {
        self.born_nanos.is_some()
    }
}

/// While a file's stamp stays the same, so does its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: Inode,
    pub len: u64,
    pub modified_nanos: u128,
    /// Unlike the time of modification, no copying tool can set this back.
    changed_nanos: i128,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: Inode::of(metadata),
            len: metadata.len(),
            modified_nanos: metadata.modified().map_or(0, nanos),
            changed_nanos: i128::from(metadata.ctime()) * 1_000_000_000
                + i128::from(metadata.ctime_nsec()),
        }
    }

    pub fn changed(&self) -> Millis {
        Millis::try_from(self.changed_nanos / 1_000_000).unwrap_or(Millis::MAX)
    }
}

fn nanos(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position {
    /// What its messages' ids derive from. It lasts while the file only grows.
    pub identity: Id,
    /// The file as it was when last read.
    pub stamp: Stamp,
    pub cursor: Cursor,
    /// Of the text before the cursor, or of a whole file.
    pub hash: u64,
    /// Whether all that the file had at `stamp` has been read.
    pub is_finished: bool,
    pub missing_since: Option<Millis>,
}

impl Position {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a vector takes any write")
    }

    pub fn covers(&self, stamp: &Stamp) -> bool {
        self.is_finished && self.stamp == *stamp
    }
}
