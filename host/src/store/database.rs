//! One opening of a store: redb, the log in front of it, and the rows that only the log has.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, RwLock};
use redb::{CompactionError, CompactionMode, ReadTransaction, ReadableDatabase};

use super::OpenError;
use super::file::StoreFile;
use super::log::{Checkpoint, LOG_NAME, Log, LoggedRows, Recovered};
use super::opening::Opening;
use super::row::{
    CHECKPOINT_PIECE, PIECE_BYTES, ROWS, checked, failed, first_piece, pieces, read_checkpoint,
    read_row, read_rows, seal, seal_checkpoint,
};
use super::write_set::Changes;
use crate::engine::rows::{RowKey, StoreError, Stored};

/// After a log could not be made, this many small commits go to redb before the next try.
const RETRY_COMMITS: u32 = 4096;

pub(super) struct Database {
    redb: redb::Database,
    pub file: Opening,
    store_file: Arc<StoreFile>,
    writer: Mutex<Writer>,
    /// What was logged since the last checkpoint. It changes only while `writer` is held.
    logged: RwLock<LoggedRows>,
    /// About how much has been freed, and not used again, since the last compaction.
    freed: AtomicU64,
}

#[derive(Default)]
struct Writer {
    log: Option<Log>,
    /// How many more small commits go to redb before a log is made.
    warm_up: u32,
    /// A write has failed or panicked, so what the disk has is not known.
    is_broken: bool,
}

pub(super) fn closed() -> StoreError {
    StoreError("the store failed, and has not opened again".into())
}

impl Database {
    /// Recovers from a crash. It writes nothing unless both redb and the log prove sound.
    pub fn open(store_file: &Arc<StoreFile>, freed: u64) -> Result<Self, OpenError> {
        let file = Opening::of(store_file);
        let redb = file.database()?;
        let unusable = |StoreError(error)| match (file.has_failed(), store_file.path.clone()) {
            (true, path) => OpenError::Failed { path, error },
            (false, path) => OpenError::Damaged { path, error },
        };
        let read = || {
            read_checkpoint(&redb.begin_read().map_err(failed)?.open_table(ROWS).map_err(failed)?)
        };
        let (checkpoint, log) = (read().map_err(unusable)?, store_file.read_log()?);
        let Recovered { rows, last_logged, fault, .. } = Recovered::of(checkpoint, log.as_deref());
        if let Some(fault) = fault {
            return Err(OpenError::Log { path: store_file.log_path(), fault });
        }
        file.release()?;
        let warm_up = store_file.log.as_ref().map_or(0, |(_, limits)| limits.warm_up);
        let database = Self {
            redb,
            file: file.clone(),
            store_file: store_file.clone(),
            writer: Mutex::new(Writer { warm_up, ..Writer::default() }),
            logged: RwLock::new(rows),
            freed: freed.into(),
        };
        if log.is_some() {
            // What was just read may be only in the page cache, so it is committed before it is used.
            let last = checkpoint.map(|it| it.next(last_logged, false));
            database.checkpoint(last, &Changes::default()).map_err(unusable)?;
            store_file.remove_log();
        }
        Ok(database)
    }

    /// Runs one write at a time, and none after one has failed.
    fn write(&self, act: impl FnOnce(&mut Writer) -> Stored<()>) -> Stored<()> {
        let mut writer = self.writer.lock();
        if writer.is_broken || self.file.has_failed() {
            return Err(closed());
        }
        writer.is_broken = true;
        act(&mut writer)?;
        writer.is_broken = false;
        Ok(())
    }

    pub fn commit(&self, changes: &Changes) -> Stored<()> {
        self.write(|writer| {
            if self.try_to_log(writer, changes)? {
                return Ok(());
            }
            self.checkpoint(writer.log.as_mut().map(|log| log.begin_checkpoint(true)), changes)
        })
    }

    pub fn commit_unlogged(&self, changes: &Changes) -> Stored<()> {
        self.write(|writer| {
            self.checkpoint(writer.log.as_mut().map(|log| log.begin_checkpoint(true)), changes)
        })
    }

    /// Returns false if `changes` must go to redb.
    fn try_to_log(&self, writer: &mut Writer, changes: &Changes) -> Stored<bool> {
        let Some((file, limits)) = self.store_file.log.as_ref().filter(|it| it.1.is_small(changes))
        else {
            return Ok(false);
        };
        let Some(log) = &mut writer.log else {
            if writer.warm_up > 0 {
                writer.warm_up -= 1;
                return Ok(false);
            }
            let space = (self.store_file.gauge)();
            if space.is_none_or(|it| it.available >= limits.least_free_bytes()) {
                let made = Log::create(file.clone(), *limits).inspect_err(|error| {
                    let path = self.store_file.log_path();
                    tracing::warn!(
                        "cannot make {}: {error}; small commits are slower without it",
                        path.display()
                    );
                    self.store_file.remove_log();
                });
                writer.log = made.ok();
            }
            writer.warm_up = if writer.log.is_some() { limits.warm_up } else { RETRY_COMMITS };
            return Ok(false);
        };
        if self.logged.read().len() + changes.rows.len() > limits.rows() {
            return Ok(false);
        }
        let mut rows = LoggedRows::new();
        for_each_sealed(changes, |key, row| Ok(_ = rows.insert(key, row.into())))?;
        let is_logged = log.append(&rows).map_err(|error| {
            self.file.fail();
            StoreError(format!("the store failed: cannot write {LOG_NAME}: {error}"))
        })?;
        if is_logged {
            self.logged.write().extend(rows);
        }
        Ok(is_logged)
    }

    /// Commits to redb all that is logged, and `changes` after it.
    fn checkpoint(&self, checkpoint: Option<Checkpoint>, changes: &Changes) -> Stored<()> {
        let write = self.redb.begin_write().map_err(failed)?;
        let mut table = write.open_table(ROWS).map_err(failed)?;
        if let Some(checkpoint) = checkpoint {
            table.insert(CHECKPOINT_PIECE, &*seal_checkpoint(checkpoint)).map_err(failed)?;
        }
        let (mut added, mut removed) = (0, 0);
        let mut put = |key, row: &[u8]| {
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
            Ok(())
        };
        for (&key, row) in self.logged.read().iter() {
            if !changes.rows.contains_key(&key) {
                put(key, row)?;
            }
        }
        for_each_sealed(changes, put)?;
        drop(table);
        write.commit().map_err(failed)?;
        self.logged.write().clear();
        self.freed.store((self.freed.load(Relaxed) + removed).saturating_sub(added), Relaxed);
        Ok(())
    }

    /// Leaves redb whole by itself, and removes the log.
    fn retire_log(&self) -> Stored<()> {
        self.write(|writer| {
            let Some(mut log) = writer.log.take() else { return Ok(()) };
            self.checkpoint(Some(log.begin_checkpoint(false)), &Changes::default())?;
            self.store_file.remove_log();
            Ok(())
        })
    }

    /// About how much a compaction would give back. A logged deletion frees nothing until it is
    /// in redb, so this makes a checkpoint.
    pub fn freed(&self) -> Stored<u64> {
        if self.logged.read().values().any(|row| row.is_empty()) {
            self.commit_unlogged(&Changes::default())?;
        }
        Ok(self.freed.load(Relaxed))
    }

    /// Returns false while a snapshot is open.
    pub fn compact(&mut self) -> Stored<bool> {
        self.retire_log()?;
        let outcome = self.redb.compact(CompactionMode::Balanced);
        if let Err(CompactionError::TransactionInProgress) = outcome {
            return Ok(false);
        }
        self.freed.store(0, Relaxed);
        outcome.map(|_| true).map_err(failed)
    }

    /// The latest commit: redb's part, and the log's.
    pub fn pin(&self) -> Stored<(ReadTransaction, LoggedRows)> {
        let _no_commit = self.writer.lock();
        Ok((self.redb.begin_read().map_err(failed)?, self.logged.read().clone()))
    }

    /// The number of the log's last record, or 0.
    pub fn last_logged(&self) -> u64 {
        self.writer.lock().log.as_ref().map_or(0, Log::last_logged)
    }

    /// The logged rows are read first, as a row leaves them only once redb has it.
    pub fn row<T>(&self, key: RowKey, read: impl FnOnce(&[u8]) -> Stored<T>) -> Stored<Option<T>> {
        let read = |row: &[u8]| (!row.is_empty()).then(|| read(checked(key, row)?)).transpose();
        if let Some(row) = { self.logged.read().get(&key).cloned() } {
            return read(&row);
        }
        let table = self.redb.begin_read().map_err(failed)?.open_table(ROWS).map_err(failed)?;
        read(&read_row(&table, key)?)
    }

    /// Merges the logged rows into redb's, in the same way.
    pub fn rows_while(
        &self,
        first: RowKey,
        last: RowKey,
        mut visit: impl FnMut(RowKey, &[u8]) -> Stored<ControlFlow<()>>,
    ) -> Stored<()> {
        let (logged, read) = {
            let logged = self.logged.read();
            let rows = logged.range(first..).take_while(|(key, _)| **key <= last);
            (Vec::from_iter(rows.map(|(&key, row)| (key, row.clone()))), self.redb.begin_read())
        };
        let table = read.map_err(failed)?.open_table(ROWS).map_err(failed)?;
        let (mut logged, mut flow) = (logged.into_iter().peekable(), ControlFlow::Continue(()));
        // Shows the logged rows up to a stored one, and then that. `None` is the end.
        let mut show = |stored: Option<(RowKey, &[u8])>| {
            let mut latest = None;
            while flow.is_continue()
                && let Some((key, row)) = logged.next_if(|it| stored.is_none_or(|to| it.0 <= to.0))
            {
                latest = Some(key);
                if !row.is_empty() {
                    flow = visit(key, checked(key, &row)?)?;
                }
            }
            if let Some((key, row)) = stored.filter(|it| flow.is_continue() && latest != Some(it.0))
            {
                flow = visit(key, row)?;
            }
            Ok(flow)
        };
        read_rows(&table, pieces(first, last), |key, row| show(Some((key, row))))?;
        show(None).map(drop)
    }
}

/// Shows `visit` each changed row in its stored form.
fn for_each_sealed(
    changes: &Changes,
    mut visit: impl FnMut(RowKey, &[u8]) -> Stored<()>,
) -> Stored<()> {
    let mut buffer = Vec::new();
    changes.rows.iter().try_for_each(|(&key, change)| match changes.sealed.get(&key) {
        Some(row) => visit(key, row),
        None => {
            seal(key, change, &mut buffer);
            visit(key, &buffer)
        }
    })
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.writer.get_mut().is_broken || self.file.has_failed() || std::thread::panicking() {
            return;
        }
        // redb may panic on a page that was damaged after it was opened.
        if let Ok(Err(error)) = catch_unwind(AssertUnwindSafe(|| self.retire_log())) {
            let path = self.store_file.log_path();
            tracing::warn!("{error}; keep {}, which has the latest commits", path.display());
        }
    }
}
