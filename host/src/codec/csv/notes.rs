//! The titles and notes around the tables that a source has read. An export with no rows often
//! has those and no header, and they tell it from a file that the source cannot read.

use std::collections::VecDeque;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::row::DELIMITERS;
use super::sample::SAMPLE_ROWS;
use crate::codec::filled_lines;

/// How many different lines are remembered.
const MOST_LINES: usize = 256;

#[derive(Debug, Default)]
pub struct Notes(Mutex<Known>);

#[derive(Debug, Default)]
struct Known {
    /// The oldest first.
    fingerprints: VecDeque<u64>,
    has_changed: bool,
}

impl Notes {
    /// Goes back to what `take_changed` once gave, or with no bytes, to knowing none.
    pub fn restore(&self, stored: &[u8]) {
        let fingerprints = stored.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        *self.0.lock() = Known { fingerprints, has_changed: false };
    }

    /// The bytes to store, if a new note has been seen since the last call.
    pub fn take_changed(&self) -> Option<Vec<u8>> {
        let mut known = self.0.lock();
        std::mem::take(&mut known.has_changed)
            .then(|| known.fingerprints.iter().flat_map(|print| print.to_le_bytes()).collect())
    }

    pub(in crate::codec) fn remember(&self, text: &[u8]) {
        let mut known = self.0.lock();
        for fingerprint in fingerprints(text).take(SAMPLE_ROWS) {
            if !known.fingerprints.contains(&fingerprint) {
                if known.fingerprints.len() == MOST_LINES {
                    known.fingerprints.pop_front();
                }
                known.fingerprints.push_back(fingerprint);
                known.has_changed = true;
            }
        }
    }

    /// Whether each line of `text` is blank or a known note.
    pub(super) fn cover(&self, text: &[u8]) -> bool {
        let known = self.0.lock();
        fingerprints(text).all(|fingerprint| known.fingerprints.contains(&fingerprint))
    }
}

/// A hash of each line that is not blank. Dates and counts differ from one export to the next, and
/// so does the padding to the table's width, so neither is part of it.
fn fingerprints(text: &[u8]) -> impl Iterator<Item = u64> {
    filled_lines(text).filter_map(|line| {
        let is_padding = |byte: &u8| DELIMITERS.contains(byte) || b" \"".contains(byte);
        let line = &line[..=line.iter().rposition(|byte| !is_padding(byte))?];
        let plain = |&byte: &u8| if byte.is_ascii_digit() { b'0' } else { byte };
        let mut plain: Vec<u8> = line.iter().filter(|&&byte| byte != b'"').map(plain).collect();
        plain.dedup_by(|a, b| (*a, *b) == (b'0', b'0'));
        Some(xxh3_64(&plain))
    })
}
