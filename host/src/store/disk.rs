//! Rows in redb: checksummed, and cut into pieces that fill its pages.

use std::fs::{DirBuilder, File};
use std::ops::RangeInclusive;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use redb::{Database, DatabaseError, ReadableDatabase, ReadableTable, TableDefinition};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::draft::{Change, Changes};
use super::{FILE_NAME, OpenError};
use crate::engine::rows::{NodeId, RowKey, StoreError, Stored, Table, Visit};

/// The version of everything that docs/architecture.md lists under "Stored format".
pub const FORMAT: u32 = 1;

const META: TableDefinition<&str, u32> = TableDefinition::new("meta");
/// Keyed by node, table, row number and piece.
const ROWS: TableDefinition<u128, &[u8]> = TableDefinition::new("rows");

/// redb rounds a value, with its key and header, up to a power of two of pages.
const PIECE_BYTES: usize = (64 << 10) - 64;
const PIECE_BITS: u32 = 24;
/// Batches have a cache of their own, so redb needs room only for its tree and a write buffer.
const REDB_CACHE_BYTES: usize = 16 << 20;

pub(super) struct Disk(Database);

fn first_piece(key: RowKey) -> u128 {
    let table = u128::from(key.node) << 8 | key.table as u128;
    (table << 64 | u128::from(key.number)) << PIECE_BITS
}

fn pieces(first: RowKey, last: RowKey) -> RangeInclusive<u128> {
    first_piece(first)..=first_piece(last) | ((1 << PIECE_BITS) - 1)
}

fn checksum(key: RowKey, bytes: &[u8]) -> [u8; 8] {
    let seed = key.number ^ u64::from(key.node) << 32 ^ (key.table as u64) << 24;
    xxh3_64_with_seed(bytes, seed).to_le_bytes()
}

fn checked(key: RowKey, row: &[u8]) -> Stored<&[u8]> {
    match row.split_last_chunk() {
        Some((bytes, sum)) if *sum == checksum(key, bytes) => Ok(bytes),
        _ => Err(StoreError(format!(
            "the store is damaged: the checksum of {key:?} is wrong; restore the data folder from a backup"
        ))),
    }
}

fn failed(error: impl Into<redb::Error>) -> StoreError {
    StoreError(format!("the store failed: {}", error.into()))
}

impl Disk {
    pub fn open(folder: &Path) -> Result<Self, OpenError> {
        let path = folder.join(FILE_NAME);
        let io_error = |error: std::io::Error| OpenError::Failed {
            path: path.clone(),
            error: error.to_string(),
        };
        let is_new = !path.exists();
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(io_error)?;
        let disk = Self::start(Self::builder().create(&path), &path)?;
        if is_new {
            // A commit is durable only once the names that lead to the file are.
            for folder in folder.canonicalize().map_err(io_error)?.ancestors().take(2) {
                File::open(folder).and_then(|folder| folder.sync_all()).map_err(io_error)?;
            }
        }
        Ok(disk)
    }

    pub fn on_backend(backend: impl redb::StorageBackend) -> Result<Self, OpenError> {
        Self::start(Self::builder().create_with_backend(backend), Path::new(FILE_NAME))
    }

    fn builder() -> redb::Builder {
        let mut builder = Database::builder();
        builder.set_cache_size(REDB_CACHE_BYTES);
        builder
    }

    fn start(opened: Result<Database, DatabaseError>, path: &Path) -> Result<Self, OpenError> {
        let path = path.to_owned();
        let disk = match opened {
            Ok(database) => Self(database),
            Err(DatabaseError::DatabaseAlreadyOpen) => return Err(OpenError::InUse(path)),
            Err(error) => return Err(OpenError::Failed { path, error: error.to_string() }),
        };
        match disk.format() {
            Ok(FORMAT) => Ok(disk),
            Ok(found) => Err(OpenError::Format { path, found }),
            Err(error) => Err(OpenError::Failed { path, error: error.to_string() }),
        }
    }

    /// The store's format, which is written if the store is new. 0 is another program's file.
    fn format(&self) -> Result<u32, redb::Error> {
        let read = self.0.begin_read()?;
        match read.open_table(META) {
            Ok(meta) => return Ok(meta.get("format")?.map_or(0, |format| format.value())),
            Err(redb::TableError::TableDoesNotExist(_)) if read.list_tables()?.count() > 0 => {
                return Ok(0);
            }
            Err(redb::TableError::TableDoesNotExist(_)) => {}
            Err(error) => return Err(error.into()),
        }
        let write = self.0.begin_write()?;
        write.open_table(META)?.insert("format", FORMAT)?;
        write.open_table(ROWS)?;
        write.commit()?;
        Ok(FORMAT)
    }

    pub fn commit(&self, changes: &Changes) -> Stored<()> {
        let write = self.0.begin_write().map_err(failed)?;
        let mut table = write.open_table(ROWS).map_err(failed)?;
        let mut row = Vec::new();
        for (&key, change) in &changes.rows {
            row.clear();
            match change {
                Change::Put(bytes) => row.extend_from_slice(bytes),
                Change::PutBatch(batch) => batch.encode(&mut row),
                Change::Delete => {}
            }
            if !matches!(change, Change::Delete) {
                row.extend(checksum(key, &row));
            }
            let mut piece = first_piece(key);
            for bytes in row.chunks(PIECE_BYTES) {
                table.insert(piece, bytes).map_err(failed)?;
                piece += 1;
            }
            while table.remove(piece).map_err(failed)?.is_some() {
                piece += 1;
            }
        }
        drop(table);
        write.commit().map_err(failed)
    }

    pub fn get(&self, key: RowKey) -> Stored<Option<Vec<u8>>> {
        let mut found = None;
        self.rows(key, key, &mut |_, bytes| {
            found = Some(bytes.to_vec());
            Ok(())
        })?;
        Ok(found)
    }

    pub fn scan(&self, node: NodeId, table: Table, visit: Visit<'_>) -> Stored<()> {
        self.rows(table.row(node, 0), table.row(node, u64::MAX), visit)
    }

    fn rows(&self, first: RowKey, last: RowKey, visit: Visit<'_>) -> Stored<()> {
        let table = self.0.begin_read().map_err(failed)?.open_table(ROWS).map_err(failed)?;
        let mut row = Vec::new();
        let mut key = first;
        for piece in table.range(pieces(first, last)).map_err(failed)? {
            let (piece, bytes) = piece.map_err(failed)?;
            let number = (piece.value() >> PIECE_BITS) as u64;
            if number != key.number && !row.is_empty() {
                visit(key.number, checked(key, &row)?)?;
                row.clear();
            }
            key.number = number;
            row.extend_from_slice(bytes.value());
        }
        if row.is_empty() { Ok(()) } else { visit(key.number, checked(key, &row)?) }
    }
}
