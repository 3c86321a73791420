//! Joins large writes to neighbouring pages.
//!
//! redb writes a commit's pages one at a time, in no order. Linux then caches them in many small
//! parts, which take over half as long again to write and sync as the same bytes in one piece.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::file::StoreFile;

/// A smaller write is not worth a copy.
const LEAST_BYTES: usize = 32 << 10;
const MAX_WAITING_BYTES: usize = 16 << 20;
const MAX_JOINED_BYTES: usize = 1 << 20;

pub(super) type Done<T = ()> = Result<T, BackendError>;

/// A store file whose large writes wait for the next sync, or for anything that would show them
/// missing.
#[derive(Debug)]
pub(super) struct WriteCoalescer {
    store_file: Arc<StoreFile>,
    waiting: Mutex<Waiting>,
}

#[derive(Debug, Default)]
struct Waiting {
    /// By offset. No two overlap.
    writes: BTreeMap<u64, Vec<u8>>,
    bytes: usize,
}

impl Waiting {
    /// After an error all still wait, so that no later sync can succeed without them.
    fn flush(&mut self, store_file: &StoreFile) -> Done {
        let mut joined = Vec::with_capacity(self.bytes.min(MAX_JOINED_BYTES));
        let mut writes = self.writes.iter().peekable();
        while let Some((&offset, bytes)) = writes.next() {
            joined.clone_from(bytes);
            while let Some((_, bytes)) = writes.next_if(|(next, _)| {
                **next == offset + joined.len() as u64 && joined.len() < MAX_JOINED_BYTES
            }) {
                joined.extend_from_slice(bytes);
            }
            store_file.backend.write(offset, &joined)?;
        }
        *self = Self::default();
        Ok(())
    }

    fn flush_if_within(&mut self, offset: u64, len: usize, store_file: &StoreFile) -> Done {
        let last = self.writes.range(..offset.saturating_add(len as u64)).next_back();
        let overlaps = last.is_some_and(|(start, bytes)| start + bytes.len() as u64 > offset);
        if overlaps { self.flush(store_file) } else { Ok(()) }
    }
}

impl WriteCoalescer {
    pub fn on(store_file: &Arc<StoreFile>) -> Self {
        Self { store_file: store_file.clone(), waiting: Mutex::default() }
    }

    fn flushed(&self) -> Done<&dyn StorageBackend> {
        self.waiting.lock().flush(&self.store_file).map(|()| &*self.store_file.backend)
    }
}

impl StorageBackend for WriteCoalescer {
    fn len(&self) -> Done<u64> {
        self.flushed()?.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Done {
        self.waiting.lock().flush_if_within(offset, out.len(), &self.store_file)?;
        self.store_file.backend.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Done {
        self.flushed()?.set_len(len)
    }

    fn sync_data(&self) -> Done {
        self.flushed()?.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Done {
        let mut waiting = self.waiting.lock();
        waiting.flush_if_within(offset, data.len(), &self.store_file)?;
        if data.len() < LEAST_BYTES {
            return self.store_file.backend.write(offset, data);
        }
        waiting.bytes += data.len();
        waiting.writes.insert(offset, data.to_vec());
        if waiting.bytes >= MAX_WAITING_BYTES { waiting.flush(&self.store_file) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use redb::backends::InMemoryBackend;

    use super::*;

    #[test]
    fn reads_see_every_write_and_a_sync_leaves_none_waiting() {
        const STEP: usize = LEAST_BYTES / 2;
        let store_file = Arc::new(StoreFile::of(InMemoryBackend::new(), Box::new(|| None)));
        let (file, mut random) = (WriteCoalescer::on(&store_file), fastrand::Rng::with_seed(1));
        let mut model = vec![0; 40 * STEP];
        file.set_len(model.len() as u64).unwrap();
        for round in 0..2000 {
            let (start, len) = (random.usize(..36) * STEP, random.usize(1..=4) * STEP);
            let (mut read, modelled) = (vec![0; len], &mut model[start..][..len]);
            match random.u8(..10) {
                0 => file.read(start as u64, &mut read).unwrap(),
                1 => {
                    file.sync_data().and(store_file.backend.read(start as u64, &mut read)).unwrap()
                }
                _ => {
                    modelled.fill(round as u8);
                    file.write(start as u64, modelled).unwrap();
                    continue;
                }
            }
            assert!(read == modelled, "round {round}");
        }
    }
}
