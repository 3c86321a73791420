//! A hash of text that can be stored, and then extended without the text that it already covers.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Blocks double in length from the first to the longest.
const FIRST_BLOCK: u64 = 8;
const LONGEST_BLOCK: u64 = 128;

/// Each block of the text is hashed with the hash of those before it as the seed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    /// How many bytes `chain` covers.
    len: u64,
    chain: u64,
    /// The bytes after those, which do not fill a block.
    rest: Vec<u8>,
    /// The low half of `chain` at each length that is a power of two.
    marks: Vec<u32>,
}

impl Digest {
    pub fn update(&mut self, mut text: &[u8]) {
        loop {
            let block_len = self.len.clamp(FIRST_BLOCK, LONGEST_BLOCK);
            let Some((mut block, after)) =
                text.split_at_checked(block_len as usize - self.rest.len())
            else {
                return self.rest.extend_from_slice(text);
            };
            if !self.rest.is_empty() {
                self.rest.extend_from_slice(block);
                block = &self.rest;
            }
            self.chain = xxh3_64_with_seed(block, self.chain);
            self.len += block_len;
            self.rest.clear();
            if self.len.is_power_of_two() {
                self.marks.push(self.chain as u32);
            }
            text = after;
        }
    }

    /// Whether there is enough text for `may_begin` to mean something.
    pub fn has_marks(&self) -> bool {
        !self.marks.is_empty()
    }

    /// Whether at least the first half of this text is how the `longer` one begins.
    pub fn may_begin(&self, longer: &Self) -> bool {
        longer.marks.starts_with(&self.marks)
    }
}
