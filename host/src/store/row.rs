//! A row's stored form: checksummed, and cut into pieces that fill redb's pages, or put in a frame.

use std::io::{self, Write};
use std::ops::{ControlFlow, RangeInclusive};

use redb::{ReadOnlyTable, ReadableTable, TableDefinition};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::log::Checkpoint;
use super::write_set::Change;
use crate::engine::rows::{NodeId, RowKey, StoreError, Stored, Table, decode, encode};

/// Keyed by node, table, row number and piece.
pub(super) const ROWS: TableDefinition<u128, &[u8]> = TableDefinition::new("rows");

/// redb rounds a value, with its key and header, up to a power of two of pages.
pub(super) const PIECE_BYTES: usize = (64 << 10) - 64;
pub(super) const CHECKSUM_BYTES: usize = 8;
const PIECE_BITS: u32 = 24;
/// What a frame adds to a row.
pub(super) const FRAME_BYTES: usize = 24;
/// The key of the log's checkpoint, which is below that of every row. It is in the rows' table so
/// that a scan of the pages finds it too.
pub(super) const CHECKPOINT_PIECE: u128 = 0;

pub(super) fn first_piece(key: RowKey) -> u128 {
    let table = u128::from(key.node) << 8 | key.table as u128;
    (table << 64 | u128::from(key.number)) << PIECE_BITS
}

/// The row that a piece belongs to.
pub(super) fn row_of(piece: u128) -> Option<RowKey> {
    let row = piece >> PIECE_BITS;
    Some(Table::numbered((row >> 64) as u8)?.row((row >> 72) as NodeId, row as u64))
}

pub(super) fn pieces(first: RowKey, last: RowKey) -> RangeInclusive<u128> {
    first_piece(first)..=first_piece(last) | ((1 << PIECE_BITS) - 1)
}

fn checksum(key: RowKey, bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let seed = key.number ^ u64::from(key.node) << 32 ^ (key.table as u64) << 24;
    xxh3_64_with_seed(bytes, seed).to_le_bytes()
}

/// Fills `row` with what is stored for a change, which for a deletion is nothing.
pub(super) fn seal(key: RowKey, change: &Change, row: &mut Vec<u8>) {
    row.clear();
    match change {
        Change::Put(bytes) => row.extend_from_slice(bytes),
        Change::PutBatch(batch) => batch.encode(row),
        Change::PutState(bytes) if !bytes.is_empty() => row.extend_from_slice(bytes),
        Change::PutState(_) | Change::Delete => return,
    }
    row.extend(checksum(key, row));
}

pub(super) fn checked(key: RowKey, row: &[u8]) -> Stored<&[u8]> {
    match row.split_last_chunk() {
        Some((bytes, sum)) if *sum == checksum(key, bytes) => Ok(bytes),
        _ => Err(StoreError(format!(
            "the store is damaged: the checksum of {key:?} is wrong; run `host store check`"
        ))),
    }
}

pub(super) fn failed(error: impl Into<redb::Error>) -> StoreError {
    StoreError(format!("the store failed: {}", error.into()))
}

/// Joins these pieces into rows, and shows `visit` each row once its checksum is verified.
pub(super) fn read_rows(
    table: &ReadOnlyTable<u128, &[u8]>,
    pieces: RangeInclusive<u128>,
    mut visit: impl FnMut(RowKey, &[u8]) -> Stored<ControlFlow<()>>,
) -> Stored<()> {
    let mut finish = |piece, row: &[u8]| {
        let unknown = || StoreError("the store is damaged: a row is of no known table".into());
        let key = row_of(piece).ok_or_else(unknown)?;
        visit(key, checked(key, row)?)
    };
    let (mut row, mut latest) = (Vec::new(), 0);
    for entry in table.range(pieces).map_err(failed)? {
        let (piece, bytes) = entry.map_err(failed)?;
        if piece.value() >> PIECE_BITS != latest >> PIECE_BITS && !row.is_empty() {
            if finish(latest, &row)?.is_break() {
                return Ok(());
            }
            row.clear();
        }
        latest = piece.value();
        row.extend_from_slice(bytes.value());
    }
    if row.is_empty() { Ok(()) } else { finish(latest, &row).map(drop) }
}

/// One row in its stored form, which is empty if it is absent. A range would also read the leaves
/// on both sides of it.
pub(super) fn read_row(table: &ReadOnlyTable<u128, &[u8]>, key: RowKey) -> Stored<Vec<u8>> {
    let mut row = Vec::new();
    for piece in pieces(key, key) {
        let Some(bytes) = table.get(piece).map_err(failed)? else { break };
        row.extend_from_slice(bytes.value());
        if bytes.value().len() < PIECE_BYTES {
            break;
        }
    }
    Ok(row)
}

/// A frame is a row's key, its length, and its bytes.
pub(super) fn write_frame(key: u128, row: &[u8], out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&key.to_le_bytes())?;
    out.write_all(&(row.len() as u64).to_le_bytes())?;
    out.write_all(row)
}

/// A frame's key and row, and what follows it.
pub(super) fn split_frame(bytes: &[u8]) -> Option<(u128, &[u8], &[u8])> {
    let (key, rest) = bytes.split_first_chunk()?;
    let (len, rest) = rest.split_first_chunk()?;
    let (row, rest) = rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
    Some((u128::from_le_bytes(*key), row, rest))
}

pub(super) fn seal_checkpoint(checkpoint: Checkpoint) -> Vec<u8> {
    let mut piece = encode(&checkpoint);
    piece.extend(xxh3_64_with_seed(&piece, 0).to_le_bytes());
    piece
}

pub(super) fn checked_checkpoint(piece: &[u8]) -> Stored<Checkpoint> {
    match piece.split_last_chunk() {
        Some((bytes, sum)) if *sum == xxh3_64_with_seed(bytes, 0).to_le_bytes() => decode(bytes),
        _ => Err(StoreError("the checksum of the log's checkpoint is wrong".into())),
    }
}

/// `None` if the store has never had a log.
pub(super) fn read_checkpoint(table: &ReadOnlyTable<u128, &[u8]>) -> Stored<Option<Checkpoint>> {
    let piece = table.get(CHECKPOINT_PIECE).map_err(failed)?;
    piece.map(|piece| checked_checkpoint(piece.value())).transpose()
}
