//! A small file system with a store's sparse files on it, which others can fill and a test can break.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use millrace::store::{LogLimits, Space, Store};
use parking_lot::{Mutex, MutexGuard};
use redb::backends::InMemoryBackend;
use redb::{BackendError, StorageBackend};

pub const TOTAL: u64 = 16 << 20;
const BLOCK: u64 = 4096;

#[derive(Debug, Default)]
pub struct Parts {
    /// The store's file and its log, each with the blocks that it has.
    files: [(InMemoryBackend, Mutex<BTreeSet<u64>>); 2],
    /// What other files take.
    pub others: AtomicU64,
    pub fails_writes: AtomicBool,
    pub fails_syncs: AtomicBool,
}

#[derive(Clone, Debug, Default)]
pub struct SmallDisk(pub Arc<Parts>);

impl SmallDisk {
    pub fn store(&self) -> Arc<Store> {
        let (disk, files) = (self.clone(), [0, 1].map(|number| File(self.clone(), number)));
        let limits = LogLimits { bytes: 128 << 10, warm_up: 0 };
        Store::on_backends(files, limits, move || Some(disk.space())).unwrap()
    }

    pub fn space(&self) -> Space {
        let taken = self.0.files.iter().map(|it| it.1.lock().len() as u64 * BLOCK).sum::<u64>();
        let available = TOTAL.saturating_sub(taken + self.0.others.load(Relaxed));
        Space { total: TOTAL, available, taken }
    }
}

fn fail_if(switch: &AtomicBool) -> io::Result<()> {
    if switch.load(Relaxed) { Err(io::Error::other("the disk is broken")) } else { Ok(()) }
}

#[derive(Debug)]
struct File(SmallDisk, usize);

impl File {
    fn bytes(&self) -> &InMemoryBackend {
        &self.0.0.files[self.1].0
    }

    fn blocks(&self) -> MutexGuard<'_, BTreeSet<u64>> {
        self.0.0.files[self.1].1.lock()
    }
}

impl StorageBackend for File {
    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(fail_if(&self.0.0.fails_syncs)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.blocks().split_off(&len.div_ceil(BLOCK));
        self.bytes().set_len(len)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        fail_if(&self.0.0.fails_writes)?;
        for block in offset / BLOCK..(offset + data.len() as u64).div_ceil(BLOCK) {
            if self.0.space().available < BLOCK && !self.blocks().contains(&block) {
                return Err(io::Error::from(io::ErrorKind::StorageFull).into());
            }
            self.blocks().insert(block);
        }
        self.bytes().write(offset, data)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.bytes().read(offset, out)
    }

    fn len(&self) -> Result<u64, BackendError> {
        self.bytes().len()
    }
}
