//! The rows of one commit, for checks, exports and backups.
//!
//! They are redb's, with the log's over them. Only where redb fails does [`super::salvage`] read
//! the file's pages.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use redb::{
    Database, ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTableMetadata,
    StorageBackend,
};

use super::OpenError;
use super::file::StoreFile;
use super::log::{LOG_NAME, Recovered};
use super::opening::Opening;
use super::row::{
    CHECKPOINT_PIECE, CHECKSUM_BYTES, PIECE_BYTES, ROWS, checked, failed, pieces, read_checkpoint,
    read_rows,
};
use super::salvage::{Link, PageScan};
use crate::engine::rows::{NodeId, RowKey, Stored, Table};

pub struct Snapshot {
    file: Opening,
    reader: Reader,
    log: Recovered,
    pub(super) keys: BTreeSet<RowKey>,
    /// The size of its rows.
    pub(super) used_bytes: u64,
    pub(super) file_bytes: u64,
    pub(super) damage: Vec<String>,
    /// The transaction or the database that keeps the commit's pages as they are.
    _pin: Box<dyn Send + Sync>,
}

enum Reader {
    Redb(ReadOnlyTable<u128, &'static [u8]>),
    Salvage(PageScan),
}

fn length(file: &Opening) -> Stored<u64> {
    file.len().map_err(|error| failed(std::io::Error::other(error)))
}

/// redb verifies its pages only as it opens a file, and may panic on one that is damaged later.
fn unless_damaged<T>(read: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(read)).ok()?
}

impl Snapshot {
    /// Reads the store of a folder that no host holds, and changes nothing there.
    pub fn of_folder(folder: &Path) -> Result<Self, OpenError> {
        let store_file = Arc::new(StoreFile::read_only(folder)?);
        let recovered = Opening::of(&store_file);
        let snapshot = match recovered.database() {
            Ok(database) => Self::of_database(recovered, database),
            Err(OpenError::Damaged { error, .. } | OpenError::Failed { error, .. }) => {
                let file = Opening::of(&store_file);
                Self::salvage(Link::of_header(&file), file, Box::new(())).map(|mut snapshot| {
                    snapshot.damage.insert(0, format!("the store does not open: {error}"));
                    snapshot
                })
            }
            Err(error) => return Err(error),
        };
        let path = store_file.path.clone();
        let snapshot = snapshot.map_err(|it| OpenError::Failed { path, error: it.0 })?;
        let log = snapshot.recover(store_file.read_log()?.as_deref());
        Ok(snapshot.with_log(log))
    }

    /// What the log's `file` adds to redb's rows.
    pub(super) fn recover(&self, file: Option<&[u8]>) -> Recovered {
        let checkpoint = match &self.reader {
            Reader::Redb(table) => unless_damaged(|| read_checkpoint(table).ok()),
            Reader::Salvage(scan) => scan.checkpoint(),
        };
        match checkpoint {
            Some(checkpoint) => Recovered::of(checkpoint, file),
            None => Recovered::without_checkpoint(file),
        }
    }

    /// Lays the log's rows over redb's.
    pub(super) fn with_log(mut self, mut log: Recovered) -> Self {
        log.older.retain(|&key, _| self.doubts(key, key));
        self.keys.extend(log.older.keys());
        for (&key, row) in &log.rows {
            let replaced = self.row(key).map_or(0, |it| it.len() + CHECKSUM_BYTES);
            self.used_bytes = (self.used_bytes + row.len() as u64).saturating_sub(replaced as u64);
            _ = if row.is_empty() { self.keys.remove(&key) } else { self.keys.insert(key) };
        }
        self.damage.splice(..0, log.fault.map(|fault| format!("{LOG_NAME} {fault}")));
        Self { log, ..self }
    }

    fn of_database(file: Opening, database: Database) -> Stored<Self> {
        let read = database.begin_read().map_err(failed)?;
        match Self::if_sound(&read, &file) {
            Some(snapshot) => Ok(Self { _pin: Box::new(database), ..snapshot }),
            None => Self::salvage(Link::of_header(&file), file, Box::new(database)),
        }
    }

    /// Reads every row through redb. `None` if one is damaged or missing.
    pub(super) fn if_sound(read: &ReadTransaction, file: &Opening) -> Option<Self> {
        unless_damaged(|| {
            let table = read.open_table(ROWS).ok()?;
            let (mut keys, mut used_bytes, mut piece_count) = (BTreeSet::new(), 0, 0);
            let note = |key, row: &[u8]| {
                keys.insert(key);
                let len = row.len() + CHECKSUM_BYTES;
                used_bytes += len as u64;
                piece_count += len.div_ceil(PIECE_BYTES) as u64;
                Ok(ControlFlow::Continue(()))
            };
            read_rows(&table, CHECKPOINT_PIECE + 1..=u128::MAX, note).ok()?;
            piece_count += u64::from(read_checkpoint(&table).ok()?.is_some());
            (piece_count == table.len().ok()?).then_some(())?;
            let (file_bytes, reader) = (length(file).ok()?, Reader::Redb(table));
            let (file, damage, log) = (file.clone(), Vec::new(), Recovered::default());
            Some(Self {
                file,
                reader,
                log,
                keys,
                used_bytes,
                file_bytes,
                damage,
                _pin: Box::new(()),
            })
        })
    }

    /// Reads the pages that `tables` leads to, and searches the file for what damage hides.
    pub(super) fn salvage(
        tables: Option<Link>,
        file: Opening,
        _pin: Box<dyn Send + Sync>,
    ) -> Stored<Self> {
        let file_bytes = length(&file)?;
        let scan = PageScan::of(file.clone(), file_bytes, tables);
        let (keys, used_bytes, damage) = (scan.keys(), scan.used_bytes(), scan.damage());
        let (reader, log) = (Reader::Salvage(scan), Recovered::default());
        let snapshot = Self { file, reader, log, keys, used_bytes, file_bytes, damage, _pin };
        snapshot.confirm().map(|()| snapshot)
    }

    /// Fails if the store was closed meanwhile, so that what was read says nothing of the file.
    pub(super) fn confirm(&self) -> Stored<()> {
        length(&self.file).map(drop)
    }

    /// The numbers of a table's rows.
    pub(super) fn numbers(&self, node: NodeId, table: Table) -> BTreeSet<u64> {
        let keys = self.keys.range(table.row(node, 0)..=table.row(node, u64::MAX));
        keys.map(|key| key.number).collect()
    }

    /// Whether damage hides which of these rows exist, or which version of one is the latest.
    pub(super) fn doubts(&self, first: RowKey, last: RowKey) -> bool {
        let is_logged = self.log.rows.range(first..=last).next().is_some();
        if is_logged && (self.log.is_in_doubt || first == last) {
            return self.log.is_in_doubt;
        }
        matches!(&self.reader, Reader::Salvage(scan) if scan.doubts(first, last))
    }

    /// Whether the latest commits may be lacking, so that any row may have changed since.
    pub(super) fn may_be_stale(&self) -> bool {
        self.log.is_in_doubt
    }

    /// Each version of a row whose checksum is right, the longest first. Only damage leaves several.
    pub(super) fn versions(&self, key: RowKey) -> Vec<Vec<u8>> {
        let logged = self.log.rows.get(&key);
        let is_settled = logged.is_some() && !self.log.is_in_doubt;
        let mut versions = if is_settled { Vec::new() } else { self.versions_in_redb(key) };
        if let Some(Ok(row)) = logged.or(self.log.older.get(&key)).map(|it| checked(key, it)) {
            versions.push(row.to_vec());
            versions.sort_by_key(|version| Reverse(version.len()));
            versions.dedup();
        }
        versions
    }

    fn versions_in_redb(&self, key: RowKey) -> Vec<Vec<u8>> {
        match &self.reader {
            Reader::Salvage(scan) => scan.versions(key),
            Reader::Redb(table) => {
                let mut versions = Vec::new();
                let keep = |_, row: &[u8]| {
                    versions.push(row.to_vec());
                    Ok(ControlFlow::Continue(()))
                };
                unless_damaged(|| read_rows(table, pieces(key, key), keep).ok());
                versions
            }
        }
    }

    pub(super) fn row(&self, key: RowKey) -> Option<Vec<u8>> {
        self.versions(key).into_iter().next()
    }
}
