//! Rows in redb: checksummed, and cut into pieces that fill its pages.

use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use redb::{
    CompactionError, CompactionMode, Database, ReadOnlyTable, ReadableDatabase, ReadableTable,
    TableDefinition,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::file::StoreFile;
use super::opening::Opening;
use super::salvage::Link;
use super::write_set::{Change, Changes};
use super::{Compacted, OpenError, Snapshot};
use crate::engine::rows::{NodeId, RowKey, StoreError, Stored, Table, Visit};

/// The version of everything that docs/architecture.md lists under "Stored format".
pub const FORMAT: u32 = 2;

/// Keyed by node, table, row number and piece.
pub(super) const ROWS: TableDefinition<u128, &[u8]> = TableDefinition::new("rows");

/// redb rounds a value, with its key and header, up to a power of two of pages.
pub(super) const PIECE_BYTES: usize = (64 << 10) - 64;
pub(super) const CHECKSUM_BYTES: usize = 8;
const PIECE_BITS: u32 = 24;
/// Compacting reads the whole store, so it is done unasked only to free one part in this many.
const WORTHWHILE_SHARE: u64 = 16;

pub(super) struct Disk {
    pub store_file: Arc<StoreFile>,
    /// `None` after a reopening has failed. Whatever must have the file to itself takes it to write.
    open: RwLock<Option<Open>>,
    /// About how much has been freed, and not used again, since the last compaction.
    freed: AtomicU64,
}

struct Open {
    database: Database,
    file: Opening,
}

impl Open {
    fn of(store_file: &Arc<StoreFile>) -> Result<Self, OpenError> {
        let file = Opening::of(store_file);
        let database = file.database()?;
        file.release().map(|()| Self { database, file })
    }
}

fn closed() -> StoreError {
    StoreError("the store failed, and has not opened again".into())
}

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

impl Disk {
    pub fn start(store_file: StoreFile) -> Result<Self, OpenError> {
        let store_file = Arc::new(store_file);
        // Earlier runs may have freed any amount.
        let freed = if store_file.is_new { 0 } else { u64::MAX / 2 };
        Ok(Self {
            open: RwLock::new(Some(Open::of(&store_file)?)),
            store_file,
            freed: freed.into(),
        })
    }

    pub fn has_failed(&self) -> bool {
        self.open.read().as_ref().is_none_or(|open| open.file.has_failed())
    }

    pub fn reopen(&self) -> Result<(), OpenError> {
        let mut open = self.open.write();
        *open = None;
        self.store_file.forget_cached_pages();
        *open = Some(Open::of(&self.store_file)?);
        Ok(())
    }

    pub fn snapshot(&self) -> Stored<Snapshot> {
        let guard = self.open.read();
        let Open { database, file } = guard.as_ref().ok_or_else(closed)?;
        let (read, file) = (database.begin_read().map_err(failed)?, file.clone());
        drop(guard);
        Snapshot::if_sound(&read, &file).map_or_else(|| self.page_scan(), Ok)
    }

    pub fn page_scan(&self) -> Stored<Snapshot> {
        // With no commit under way, the header names the very commit that the reader pins.
        let guard = self.open.write();
        let Open { database, file } = guard.as_ref().ok_or_else(closed)?;
        let pin = database.begin_read().map_err(failed)?;
        let (file, tables) = (file.clone(), Link::of_header(file));
        drop(guard);
        Snapshot::salvage(tables, file, Box::new(pin))
    }

    /// `None` while a snapshot is open.
    pub fn compact(&self) -> Stored<Option<Compacted>> {
        let taken = || (self.store_file.gauge)().map_or(0, |space| space.taken);
        let mut guard = self.open.write();
        let (database, bytes_before) = (&mut guard.as_mut().ok_or_else(closed)?.database, taken());
        let outcome = database.compact(CompactionMode::Balanced);
        if let Err(CompactionError::TransactionInProgress) = outcome {
            return Ok(None);
        }
        self.freed.store(0, Relaxed);
        outcome.map_err(failed)?;
        Ok(Some(Compacted { bytes_before, bytes_after: taken() }))
    }

    pub fn is_worth_compacting(&self) -> bool {
        (self.store_file.gauge)()
            .is_some_and(|it| self.freed.load(Relaxed) > it.taken / WORTHWHILE_SHARE)
    }

    pub fn commit(&self, changes: &Changes) -> Stored<()> {
        let open = self.open.read();
        let write = open.as_ref().ok_or_else(closed)?.database.begin_write().map_err(failed)?;
        let (mut added, mut removed) = (0, 0);
        let mut table = write.open_table(ROWS).map_err(failed)?;
        let mut buffer = Vec::new();
        for (&key, change) in &changes.rows {
            let row = match changes.sealed.get(&key) {
                Some(row) => row,
                None => {
                    seal(key, change, &mut buffer);
                    &buffer
                }
            };
            let mut piece = first_piece(key);
            for bytes in row.chunks(PIECE_BYTES) {
                let replaced = table.insert(piece, bytes).map_err(failed)?;
                removed += replaced.map_or(0, |old| old.value().len() as u64);
                added += bytes.len() as u64;
                piece += 1;
            }
            while let Some(old) = table.remove(piece).map_err(failed)? {
                removed += old.value().len() as u64;
                piece += 1;
            }
        }
        drop(table);
        write.commit().map_err(failed)?;
        self.freed.store((self.freed.load(Relaxed) + removed).saturating_sub(added), Relaxed);
        Ok(())
    }

    pub fn rows(&self, first: RowKey, last: RowKey, visit: Visit<'_>) -> Stored<()> {
        self.rows_while(first, last, |number, row| visit(number, row).map(ControlFlow::Continue))
    }

    pub fn rows_while(
        &self,
        first: RowKey,
        last: RowKey,
        mut visit: impl FnMut(u64, &[u8]) -> Stored<ControlFlow<()>>,
    ) -> Stored<()> {
        let open = self.open.read();
        let read = open.as_ref().ok_or_else(closed)?.database.begin_read().map_err(failed)?;
        let table = read.open_table(ROWS).map_err(failed)?;
        read_rows(&table, pieces(first, last), |key, row| visit(key.number, row))
    }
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
