//! The bytes of the log: a header, and then records, each padded to whole blocks.
//!
//! A record is an XXH3 checksum of the rest (8 bytes), the log's id (16), its checkpoint (8), its
//! commit (8), the length of its body (8), and the body, which is frames of rows. The header is
//! the record of commit 0, and its body is the size of the file.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use super::LoggedRows;
use crate::engine::rows::RowKey;
use crate::store::row::{first_piece, row_of, split_frame, write_frame};

/// A disk may tear or garble the whole of a sector that it is writing, and has none larger.
pub(super) const BLOCK_BYTES: usize = 4096;
const SUM_BYTES: usize = 8;
const HEAD_BYTES: usize = SUM_BYTES + 40;

#[derive(Clone, Copy)]
pub(super) struct Head {
    pub log: u128,
    /// The commit that redb had when this was written.
    pub checkpoint: u64,
    pub commit: u64,
}

pub(super) struct Record<'a> {
    pub head: Head,
    body: &'a [u8],
}

fn encode_with(head: Head, out: &mut Vec<u8>, write_body: impl FnOnce(&mut Vec<u8>)) {
    out.clear();
    out.extend([0; SUM_BYTES]);
    out.extend(head.log.to_le_bytes());
    out.extend([head.checkpoint, head.commit, 0].map(u64::to_le_bytes).as_flattened());
    write_body(out);
    let len = (out.len() - HEAD_BYTES) as u64;
    out[HEAD_BYTES - 8..HEAD_BYTES].copy_from_slice(&len.to_le_bytes());
    let sum = xxh3_64(&out[SUM_BYTES..]);
    out[..SUM_BYTES].copy_from_slice(&sum.to_le_bytes());
    out.extend_from_slice(&[0; BLOCK_BYTES][..out.len().next_multiple_of(BLOCK_BYTES) - out.len()]);
}

pub(super) fn encode_header(log: u128, file_bytes: usize, out: &mut Vec<u8>) {
    let head = Head { log, checkpoint: 0, commit: 0 };
    encode_with(head, out, |out| out.extend((file_bytes as u64).to_le_bytes()));
}

pub(super) fn encode(head: Head, rows: &LoggedRows, out: &mut Vec<u8>) {
    encode_with(head, out, |out| {
        for (&key, row) in rows {
            write_frame(first_piece(key), row, out).expect("a vector takes any write");
        }
    });
}

/// The whole record that `bytes` start with.
fn decode(bytes: &[u8]) -> Option<Record<'_>> {
    let number = |at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let log = u128::from_le_bytes(*bytes.get(SUM_BYTES..)?.first_chunk()?);
    let head = Head { log, checkpoint: number(24)?, commit: number(32)? };
    let body = bytes.get(HEAD_BYTES..)?.get(..number(40)?.try_into().ok()?)?;
    let is_whole = number(0)? == xxh3_64(&bytes[SUM_BYTES..HEAD_BYTES + body.len()]);
    is_whole.then_some(Record { head, body })
}

/// The log's id, and the size that its file was made with.
pub(super) fn decode_header(file: &[u8]) -> Option<(u128, u64)> {
    let header = decode(file).filter(|it| it.head.commit == 0)?;
    Some((header.head.log, u64::from_le_bytes(header.body.try_into().ok()?)))
}

/// Every whole record of `log`, by its commit. Each block is tried, so damage hides no later one.
pub(super) fn find_all(file: &[u8], log: u128) -> BTreeMap<u64, Record<'_>> {
    let blocks = (BLOCK_BYTES..file.len()).step_by(BLOCK_BYTES);
    let records = blocks.filter_map(|at| decode(&file[at..])).filter(|it| it.head.log == log);
    records.map(|record| (record.head.commit, record)).collect()
}

impl<'a> Record<'a> {
    pub fn rows(&self) -> impl Iterator<Item = (RowKey, &'a [u8])> + use<'a> {
        let mut rest = self.body;
        std::iter::from_fn(move || {
            let (key, row, after) = split_frame(rest)?;
            rest = after;
            Some((row_of(key)?, row))
        })
    }
}
