//! One opening of a medium by redb.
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
use super::coalescer::{Done, Gathering};
use super::disk::{FORMAT, ROWS};
use super::file::Medium;

const META: TableDefinition<&str, u32> = TableDefinition::new("meta");
/// Batches have a cache of their own, so redb needs room only for its tree and a write buffer.
const REDB_CACHE_BYTES: usize = 16 << 20;

#[derive(Debug)]
enum Step<Bytes = Vec<u8>> {
    Write(u64, Bytes),
    SetLen(u64),
    Sync,
}

#[derive(Debug)]
enum State {
    Held(Vec<Step>),
    Released,
    Closed,
}

#[derive(Debug)]
struct Shared {
    medium: Arc<Medium>,
    backend: Gathering,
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
    pub fn of(medium: &Arc<Medium>) -> Self {
        let (state, has_failed) = (RwLock::new(State::Held(Vec::new())), false.into());
        Self(Arc::new(Shared {
            medium: medium.clone(),
            backend: Gathering::on(medium),
            state,
            has_failed,
        }))
    }

    /// Verifies every page, and recovers from a crash. Nothing is written until [`Self::release`].
    pub fn database(&self) -> Result<Database, OpenError> {
        let path = self.0.medium.path.clone();
        if !self.0.medium.is_new && matches!(self.len(), Ok(0)) {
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
                OpenError::Failed { path: self.0.medium.path.clone(), error: error.to_string() }
            })?;
            *state = State::Released;
        }
        Ok(())
    }

    /// Whether the medium has given an error, after which redb does nothing until it is reopened.
    pub fn has_failed(&self) -> bool {
        self.0.has_failed.load(Relaxed)
    }

    fn on_medium<T>(&self, act: impl FnOnce(&dyn StorageBackend) -> Done<T>) -> Done<T> {
        act(&self.0.backend).inspect_err(|_| self.0.has_failed.store(true, Relaxed))
    }

    fn carry_out(&self, step: &Step<impl AsRef<[u8]>>) -> Done {
        self.on_medium(|medium| match step {
            Step::Write(offset, bytes) => medium.write(*offset, bytes.as_ref()),
            Step::SetLen(len) => medium.set_len(*len),
            Step::Sync => medium.sync_data(),
        })
    }

    fn change(&self, step: Step<&[u8]>) -> Done {
        if let State::Released = *self.0.state.read() {
            return self.carry_out(&step);
        }
        let State::Held(steps) = &mut *self.0.state.write() else { return Err(closed()) };
        steps.push(match step {
            Step::Write(offset, bytes) => Step::Write(offset, bytes.to_vec()),
            Step::SetLen(len) => Step::SetLen(len),
            Step::Sync => Step::Sync,
        });
        Ok(())
    }

    fn len_after(&self, steps: &[Step]) -> Done<u64> {
        let stored = self.on_medium(|medium| medium.len())?;
        Ok(steps.iter().fold(stored, |len, step| match step {
            Step::Write(offset, bytes) => len.max(offset + bytes.len() as u64),
            Step::SetLen(len) => *len,
            Step::Sync => len,
        }))
    }

    fn read_after(&self, steps: &[Step], offset: u64, out: &mut [u8]) -> Done {
        let size = out.len() as u64;
        if offset.saturating_add(size) > self.len_after(steps)? {
            return Err(io::Error::other("the file ends too soon").into());
        }
        let within = |position: u64| position.saturating_sub(offset).min(size) as usize;
        let (stored, beyond) = out.split_at_mut(within(self.len_after(&[])?));
        if !stored.is_empty() {
            self.on_medium(|medium| medium.read(offset, stored))?;
        }
        beyond.fill(0);
        for step in steps {
            match step {
                Step::Write(start, bytes) => {
                    let overlap = &mut out[within(*start)..within(start + bytes.len() as u64)];
                    let skipped = bytes.len().min(offset.saturating_sub(*start) as usize);
                    overlap.copy_from_slice(&bytes[skipped..][..overlap.len()]);
                }
                Step::SetLen(len) => out[within(*len)..].fill(0),
                Step::Sync => {}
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
            State::Released => self.on_medium(|medium| medium.read(offset, out)),
            State::Closed => Err(closed()),
        }
    }

    fn set_len(&self, len: u64) -> Done {
        self.change(Step::SetLen(len))
    }

    fn sync_data(&self) -> Done {
        self.change(Step::Sync)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Done {
        self.change(Step::Write(offset, data))
    }

    fn close(&self) -> Done {
        *self.0.state.write() = State::Closed;
        Ok(())
    }
}
