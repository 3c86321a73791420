//! What is stored about each file that a source has read.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::digest::Digest;
use crate::codec::Cursor;
use crate::message::{Id, MAX_MESSAGE_BYTES, Millis};

/// Tells one file from another, whatever their names. The birth time matters because a new file
/// often gets the number of one that was just removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

    /// For a remote file. `tag` changes with its content, if its store has such a thing.
    pub fn remote(len: u64, modified_seconds: u64, tag: &str) -> Self {
        let inode = Inode { number: xxh3_64(tag.as_bytes()), born_nanos: None };
        let modified_nanos = Duration::from_secs(modified_seconds).as_nanos();
        Self { inode, len, modified_nanos, changed_nanos: 0 }
    }

    pub fn changed(&self) -> Millis {
        Millis::try_from(self.changed_nanos / 1_000_000).unwrap_or(Millis::MAX)
    }

    /// Whether the last change was a write, and not one of its name, mode or times.
    pub fn was_last_written(&self) -> bool {
        i128::try_from(self.modified_nanos) == Ok(self.changed_nanos)
    }

    /// Whether the two differ at most as they do after a rename.
    pub fn is_unwritten_since(&self, earlier: &Self) -> bool {
        *self == Self { changed_nanos: self.changed_nanos, ..*earlier }
    }

    /// Whether this can be the `earlier` file, with or without more at its end.
    pub fn extends(&self, earlier: &Self) -> bool {
        self.inode == earlier.inode && self.len >= earlier.len
    }
}

fn nanos(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos())
}

/// How far a file has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// It has bytes that have not been read.
    Reading,
    /// It has been read to its end, and its writer has closed it.
    Finished,
    /// It has been read to its end, but its writer may add more.
    Drained,
    /// No pass has been made over it.
    #[default]
    New,
}

/// A place at or before the cursor where reading can start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub file_offset: u64,
    pub text_offset: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    /// What its messages' ids derive from. It lasts while the file only grows. A new file has that
    /// of the file which it replaces, or else the node's id.
    pub identity: Id,
    /// The file as it was when last read.
    pub stamp: Stamp,
    pub cursor: Cursor,
    /// Of a whole file, or of the text before the cursor if there is no `digest`.
    pub hash: u64,
    pub state: State,
    pub missing_since: Option<Millis>,
    /// Of the text before the cursor. A position of the store's first format ends before it.
    pub digest: Option<Digest>,
    pub checkpoint: Checkpoint,
    /// The hash of the two ends of a large file, as it was at `stamp`.
    pub ends: Option<u64>,
    /// Whether it is read as text, or the file that it replaces was.
    pub is_text: bool,
    pub revision: Option<Id>,
    /// The name of the log that it is a generation of, once that log has been rotated.
    pub log: Option<String>,
    /// The other names that its messages have carried since it was last finished.
    pub old_names: Vec<String>,
    /// With `missing_since`, it was moved away as failed, and the next file of its name may be it.
    pub is_set_aside: bool,
    /// Whether it has given scrap that lacks some bytes of its record.
    pub has_partial_scrap: bool,
    /// Whether its gzip data breaks off, so that the rest is in no scrap.
    pub is_damaged: bool,
}

impl Position {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a vector takes any write")
    }

    pub fn decode(bytes: &[u8]) -> postcard::Result<Self> {
        let (fields, rest) = postcard::take_from_bytes(bytes)?;
        if !rest.is_empty() {
            return postcard::from_bytes(bytes);
        }
        let (identity, stamp, cursor, hash, state, missing_since) = fields;
        let first = Self { identity, stamp, cursor, hash, state, missing_since, ..Self::default() };
        // It does not say whether a record was too large for its scrap.
        let has_partial_scrap = first.stamp.len > MAX_MESSAGE_BYTES as u64;
        Ok(Self { is_text: first.cursor.offset > 0, has_partial_scrap, ..first })
    }

    /// The position of the next file to have this one's name.
    pub fn successor(&self) -> Self {
        Self {
            identity: self.identity,
            // Generations of a log that are newer than this have not been read.
            stamp: Stamp { modified_nanos: self.stamp.modified_nanos, ..Stamp::default() },
            is_text: self.is_text,
            revision: self.revision,
            is_set_aside: self.is_set_aside,
            ..Self::default()
        }
    }

    /// As `successor`, for a file that takes the place of what this one has given.
    pub fn next_version(&self) -> Self {
        let next = self.has_given().then(|| self.identity.child(Id::of("revision"), 0));
        Self { revision: next.or(self.revision), ..self.successor() }
    }

    /// Whether it waits for the next file of its name, and has seen none yet.
    pub fn is_vacant(&self) -> bool {
        self.stamp.inode == Inode::default()
    }

    pub fn covers(&self, stamp: &Stamp) -> bool {
        self.state == State::Finished && self.stamp == *stamp
    }

    /// Whether it holds no hash of anything, so that any file would pass for this one.
    pub fn is_at_start(&self) -> bool {
        self.cursor.offset == 0 && self.hash == 0
    }

    /// Whether it can have given a message. The cursor stays before a last line with no break.
    pub fn has_given(&self) -> bool {
        let is_at_end = matches!(self.state, State::Drained | State::Finished);
        self.cursor.offset > 0 || (is_at_end && self.stamp.len > 0)
    }

    /// Whether it, or an earlier version, has given a message or been set aside.
    pub fn has_begun(&self) -> bool {
        self.has_given() || self.is_set_aside || self.revision.is_some()
    }

    /// Whether the file that is called `name` is a log's rotated copy.
    pub fn is_rotated_copy(&self, name: &str) -> bool {
        self.log.as_ref().is_some_and(|log| log != name)
    }
}
