//! One opening of a store file by redb.
//!
//! redb writes as it opens a file, before anyone can ask it what the file is. So those writes are
//! held in memory until the store has proved sound and of this format, and are otherwise dropped.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use redb::{
    BackendError, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
};

use super::OpenError;
use super::coalescer::{Done, WriteCoalescer};
use super::disk::FORMAT;
use super::file::StoreFile;
use super::row::ROWS;

const META: TableDefinition<&str, u32> = TableDefinition::new("meta");
/// Batches have a cache of their own, so redb needs room only for its tree and a write buffer.
const REDB_CACHE_BYTES: usize = 16 << 20;

#[derive(Debug)]
enum HeldWrite<Bytes = Vec<u8>> {
    Write(u64, Bytes),
    SetLen(u64),
    Sync,
}

#[derive(Debug)]
enum State {
    Held(Vec<HeldWrite>),
    Released,
    Closed,
}

#[derive(Debug)]
struct Shared {
    store_file: Arc<StoreFile>,
    backend: WriteCoalescer,
    state: RwLock<State>,
    has_failed: AtomicBool,
}

#[derive(Clone, Debug)]
pub(super) struct Opening(Arc<Shared>);

fn closed() -> BackendError {
    io::Error::other("the store was closed").into()
}

/// The store's format, which is written if the store is new or older. 0 is another program's file.
fn format(database: &Database) -> Result<u32, redb::Error> {
    let read = database.begin_read()?;
    match read.open_table(META) {
        Ok(meta) => match meta.get("format")?.map_or(0, |format| format.value()) {
            // Version 2 only adds to version 1, whose rows stay as they are.
            1 => {}
            format => return Ok(format),
        },
        Err(redb::TableError::TableDoesNotExist(_)) if read.list_tables()?.count() == 0 => {}
        Err(redb::TableError::Storage(error)) => return Err(error.into()),
        Err(_) => return Ok(0),
    }
    let write = database.begin_write()?;
    write.open_table(META)?.insert("format", FORMAT)?;
    write.open_table(ROWS)?;
    write.commit()?;
    Ok(FORMAT)
}

impl Opening {
    pub fn of(store_file: &Arc<StoreFile>) -> Self {
        let (state, has_failed) = (RwLock::new(State::Held(Vec::new())), false.into());
        Self(Arc::new(Shared {
            store_file: store_file.clone(),
            backend: WriteCoalescer::on(store_file),
            state,
            has_failed,
        }))
    }

    /// Verifies every page, and recovers from a crash. Nothing is written until [`Self::release`].
    pub fn database(&self) -> Result<Database, OpenError> {
        let path = self.0.store_file.path.clone();
        if !self.0.store_file.is_new && matches!(self.len(), Ok(0)) {
            return Err(OpenError::Damaged { path, error: "the file is empty".into() });
        }
        let open = || {
            let database = Database::builder()
                .set_cache_size(REDB_CACHE_BYTES)
                // redb would trust a file that was closed cleanly, and could then lose rows unseen.
                .set_check_integrity_on_open(true)
                .create_with_backend(self.clone())?;
            Ok((format(&database)?, database))
        };
        let error = match catch_unwind(AssertUnwindSafe(open)) {
            Ok(Ok((FORMAT, database))) => return Ok(database),
            Ok(Ok((found, _))) => return Err(OpenError::Format { path, found }),
            Ok(Err::<_, redb::Error>(error)) => error.to_string(),
            Err(_) => "its structure makes no sense".to_owned(),
        };
        Err(match self.has_failed() {
            true => OpenError::Failed { path, error },
            false => OpenError::Damaged { path, error },
        })
    }

    /// Does the writes that were held, in their order, and lets all later ones through.
    pub fn release(&self) -> Result<(), OpenError> {
        let mut state = self.0.state.write();
        if let State::Held(steps) = std::mem::replace(&mut *state, State::Closed) {
            steps.iter().try_for_each(|step| self.carry_out(step)).map_err(|error| {
                OpenError::Failed { path: self.0.store_file.path.clone(), error: error.to_string() }
            })?;
            *state = State::Released;
        }
        Ok(())
    }

    /// Whether the file has given an error, after which redb does nothing until it is reopened.
    pub fn has_failed(&self) -> bool {
        self.0.has_failed.load(Relaxed)
    }

    /// Notes an error of the log's file, which calls for a reopening just the same.
    pub fn fail(&self) {
        self.0.has_failed.store(true, Relaxed);
    }

    fn on_file<T>(&self, act: impl FnOnce(&dyn StorageBackend) -> Done<T>) -> Done<T> {
        act(&self.0.backend).inspect_err(|_| self.fail())
    }

    fn carry_out(&self, step: &HeldWrite<impl AsRef<[u8]>>) -> Done {
        self.on_file(|store_file| match step {
            HeldWrite::Write(offset, bytes) => store_file.write(*offset, bytes.as_ref()),
            HeldWrite::SetLen(len) => store_file.set_len(*len),
            HeldWrite::Sync => store_file.sync_data(),
        })
    }

    fn change(&self, step: HeldWrite<&[u8]>) -> Done {
        if let State::Released = *self.0.state.read() {
            return self.carry_out(&step);
        }
        let State::Held(steps) = &mut *self.0.state.write() else { return Err(closed()) };
        steps.push(match step {
            HeldWrite::Write(offset, bytes) => HeldWrite::Write(offset, bytes.to_vec()),
            HeldWrite::SetLen(len) => HeldWrite::SetLen(len),
            HeldWrite::Sync => HeldWrite::Sync,
        });
        Ok(())
    }

    fn len_after(&self, steps: &[HeldWrite]) -> Done<u64> {
        let stored = self.on_file(|store_file| store_file.len())?;
        Ok(steps.iter().fold(stored, |len, step| match step {
            HeldWrite::Write(offset, bytes) => len.max(offset + bytes.len() as u64),
            HeldWrite::SetLen(len) => *len,
            HeldWrite::Sync => len,
        }))
    }

    fn read_after(&self, steps: &[HeldWrite], offset: u64, out: &mut [u8]) -> Done {
        let size = out.len() as u64;
        if offset.saturating_add(size) > self.len_after(steps)? {
            return Err(io::Error::other("the file ends too soon").into());
        }
        let within = |position: u64| position.saturating_sub(offset).min(size) as usize;
        let (stored, beyond) = out.split_at_mut(within(self.len_after(&[])?));
        if !stored.is_empty() {
            self.on_file(|store_file| store_file.read(offset, stored))?;
        }
        beyond.fill(0);
        for step in steps {
            match step {
                HeldWrite::Write(start, bytes) => {
                    let overlap = &mut out[within(*start)..within(start + bytes.len() as u64)];
                    let skipped = bytes.len().min(offset.saturating_sub(*start) as usize);
                    overlap.copy_from_slice(&bytes[skipped..][..overlap.len()]);
                }
                HeldWrite::SetLen(len) => out[within(*len)..].fill(0),
                HeldWrite::Sync => {}
            }
        }
        Ok(())
    }
}

impl StorageBackend for Opening {
    fn len(&self) -> Done<u64> {
        match &*self.0.state.read() {
            State::Held(steps) => self.len_after(steps),
            State::Released => self.len_after(&[]),
            State::Closed => Err(closed()),
        }
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Done {
        match &*self.0.state.read() {
            State::Held(steps) => self.read_after(steps, offset, out),
            State::Released => self.on_file(|store_file| store_file.read(offset, out)),
            State::Closed => Err(closed()),
        }
    }

    fn set_len(&self, len: u64) -> Done {
        self.change(HeldWrite::SetLen(len))
    }

    fn sync_data(&self) -> Done {
        self.change(HeldWrite::Sync)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Done {
        self.change(HeldWrite::Write(offset, data))
    }

    fn close(&self) -> Done {
        *self.0.state.write() = State::Closed;
        Ok(())
    }
}
