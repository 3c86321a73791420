//! A small file system with one sparse file on it, which others can fill and a test can break.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use millrace::store::{Space, Store};
use parking_lot::Mutex;
use redb::backends::InMemoryBackend;
use redb::{BackendError, StorageBackend};

pub const TOTAL: u64 = 16 << 20;
const BLOCK: u64 = 4096;

#[derive(Debug, Default)]
pub struct Parts {
    file: InMemoryBackend,
    blocks: Mutex<BTreeSet<u64>>,
    /// What other files take.
    pub others: AtomicU64,
    pub fails_writes: AtomicBool,
    pub fails_syncs: AtomicBool,
}

#[derive(Clone, Debug, Default)]
pub struct SmallDisk(pub Arc<Parts>);

impl SmallDisk {
    pub fn store(&self) -> Arc<Store> {
        let disk = self.clone();
        Store::on_gauged_backend(self.clone(), move || Some(disk.space())).unwrap()
    }

    pub fn space(&self) -> Space {
        let taken = self.0.blocks.lock().len() as u64 * BLOCK;
        let available = TOTAL.saturating_sub(taken + self.0.others.load(Relaxed));
        Space { total: TOTAL, available, taken }
    }
}

fn fail_if(switch: &AtomicBool) -> io::Result<()> {
    if switch.load(Relaxed) { Err(io::Error::other("the disk is broken")) } else { Ok(()) }
}

impl StorageBackend for SmallDisk {
    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(fail_if(&self.0.fails_syncs)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.blocks.lock().split_off(&len.div_ceil(BLOCK));
        self.0.file.set_len(len)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        fail_if(&self.0.fails_writes)?;
        for block in offset / BLOCK..(offset + data.len() as u64).div_ceil(BLOCK) {
            if self.space().available < BLOCK && !self.0.blocks.lock().contains(&block) {
                return Err(io::Error::from(io::ErrorKind::StorageFull).into());
            }
            self.0.blocks.lock().insert(block);
        }
        self.0.file.write(offset, data)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.file.read(offset, out)
    }

    fn len(&self) -> Result<u64, BackendError> {
        self.0.file.len()
    }
}
