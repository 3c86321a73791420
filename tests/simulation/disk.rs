//! A disk that fails, with a store's file and its log on it.
//!
//! A sync makes earlier writes to its file durable, and nothing else does. At a power loss each write since the
//! last sync is kept, dropped, cut short at any byte, or kept in only some of its sectors, and each
//! change of length is kept or dropped. A process that dies leaves its writes readable and unsynced.
//! A write that fails may be partly done. Synced bytes never rot, except that a power loss may
//! garble all of a block of the log that was being written.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use fastrand::Rng;
use millrace::store::{LogLimits, OpenError, Store};
use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use super::history::{Fact, History};

const SECTOR: usize = 512;
const BLOCK: usize = 4096;
/// The numbers of the files.
const REDB: usize = 0;
const LOG: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    PowerLoss,
    Kill,
    FailedRead,
    FailedWrite,
    FailedSync,
    /// No file can grow until `repair`.
    Full,
}

#[derive(Debug)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

#[derive(Debug, Default)]
struct File {
    durable: Vec<u8>,
    /// What a read sees.
    cached: Vec<u8>,
    unsynced: Vec<Change>,
    /// The end of what was ever written. The file is sparse beyond it.
    allocated: usize,
}

#[derive(Debug)]
struct State {
    files: [File; 2],
    is_full: bool,
    /// What goes wrong, and after how many more calls.
    fuse: Option<(Mishap, u32)>,
    /// The number of the process that has it open. Earlier ones are dead.
    process: u32,
    lies: bool,
    digest: u64,
    random: Rng,
    history: History,
}

#[derive(Clone, Debug)]
pub struct Disk(Arc<Mutex<State>>);

fn resize(bytes: &mut Vec<u8>, len: usize) {
    bytes.truncate(len);
    // Unoptimised, this is many times faster than `Vec::resize`.
    bytes.extend_from_slice(&vec![0; len - bytes.len()]);
}

fn write(bytes: &mut Vec<u8>, at: usize, data: &[u8]) {
    resize(bytes, bytes.len().max(at + data.len()));
    bytes[at..at + data.len()].copy_from_slice(data);
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Write(at, data) => write(bytes, *at, data),
            Self::Resize(len) => resize(bytes, *len),
        }
    }
}

impl File {
    fn change(&mut self, change: Change) {
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }
}

impl State {
    fn lose_power(&mut self, number: usize) {
        let file = &mut self.files[number];
        // A commit's header counts only beside all of its pages, so most is kept in some losses.
        let kept = if self.lies { 0.0 } else { [0.0, 0.5, 0.9, 1.0][self.random.usize(..4)] };
        for change in std::mem::take(&mut file.unsynced) {
            match (&change, self.random.u8(..3)) {
                _ if self.random.f64() < kept => change.apply(&mut file.durable),
                _ if self.lies => {}
                (Change::Write(at, data), 0) => {
                    write(&mut file.durable, *at, &data[..self.random.usize(..=data.len())]);
                }
                (Change::Write(at, data), 1) => {
                    let sectors = (*at..).step_by(SECTOR).zip(data.chunks(SECTOR));
                    for (at, sector) in sectors.filter(|_| self.random.bool()) {
                        write(&mut file.durable, at, sector);
                    }
                }
                (Change::Write(at, data), _) if number == LOG && self.random.bool() => {
                    let mut noise = [0; BLOCK];
                    self.random.fill(&mut noise);
                    let block = (at + self.random.usize(..data.len().max(1))) / BLOCK;
                    write(&mut file.durable, block * BLOCK, &noise);
                }
                _ => {}
            }
        }
        file.cached.clone_from(&file.durable);
    }

    fn strike(&mut self, mishap: Mishap) {
        self.history.note(Fact::Mishap(mishap));
        self.is_full |= mishap == Mishap::Full;
        self.process += u32::from(matches!(mishap, Mishap::PowerLoss | Mishap::Kill));
        if mishap == Mishap::PowerLoss {
            self.lose_power(REDB);
            self.lose_power(LOG);
        }
    }

    /// Lets a call begin, and says whether it is to fail. `own` is the way in which it can.
    fn begin(&mut self, process: u32, own: Mishap) -> io::Result<bool> {
        let mut fails = false;
        if let Some((mishap, calls)) = self.fuse.filter(|_| process == self.process) {
            let is_general = matches!(mishap, Mishap::PowerLoss | Mishap::Kill | Mishap::Full);
            if mishap == own || (is_general && own != Mishap::FailedRead) {
                self.fuse = calls.checked_sub(1).map(|calls| (mishap, calls));
                if calls == 0 {
                    self.strike(mishap);
                    fails = !is_general;
                }
            }
        }
        self.check_alive(process).map(|()| fails)
    }

    fn check_alive(&self, process: u32) -> io::Result<()> {
        if process == self.process { Ok(()) } else { Err(io::Error::other("the process is dead")) }
    }
}

impl Disk {
    pub fn new(random: Rng, history: History) -> Self {
        let (files, is_full, fuse, process, lies, digest) = Default::default();
        let state = State { files, is_full, fuse, process, lies, digest, random, history };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Opens both files for a new process. The last one is dead, so it cannot tidy up as it is
    /// dropped.
    pub fn open(&self) -> [impl StorageBackend + use<>; 2] {
        let mut state = self.0.lock();
        state.process += 1;
        [REDB, LOG].map(|file| Opening { disk: self.clone(), process: state.process, file })
    }

    /// Opens the store, with a log so short that a run goes round it often.
    pub fn store(&self) -> Result<Arc<Store>, OpenError> {
        let limits = {
            let random = &mut self.0.lock().random;
            LogLimits { bytes: (64 << 10) << random.u8(..3), warm_up: random.u32(..3) }
        };
        Store::on_backends(self.open(), limits, || None)
    }

    pub fn has_log(&self) -> bool {
        !self.0.lock().files[LOG].cached.is_empty()
    }

    pub fn strike(&self, mishap: Mishap) {
        self.0.lock().strike(mishap);
    }

    pub fn strike_after(&self, mishap: Mishap, calls: u32) {
        self.0.lock().fuse = Some((mishap, calls));
    }

    /// Makes room, and calls off what was to go wrong.
    pub fn repair(&self) {
        let mut state = self.0.lock();
        (state.is_full, state.fuse) = (false, None);
    }

    pub fn erase(&self) {
        self.0.lock().files = Default::default();
    }

    /// From now on it says that it has synced, and has not.
    pub fn start_lying(&self) {
        self.0.lock().lies = true;
    }

    pub fn digest(&self) -> u64 {
        self.0.lock().digest
    }
}

#[derive(Debug)]
struct Opening {
    disk: Disk,
    process: u32,
    file: usize,
}

fn outcome(fails: bool, kind: ErrorKind) -> Result<(), BackendError> {
    if fails { Err(io::Error::new(kind, "the disk has failed").into()) } else { Ok(()) }
}

impl StorageBackend for Opening {
    fn len(&self) -> Result<u64, BackendError> {
        let state = self.disk.0.lock();
        state.check_alive(self.process)?;
        Ok(state.files[self.file].cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let (mut state, at) = (self.disk.0.lock(), offset as usize);
        outcome(state.begin(self.process, Mishap::FailedRead)?, ErrorKind::Other)?;
        let bytes = state.files[self.file].cached.get(at..at + out.len());
        out.copy_from_slice(bytes.ok_or(io::Error::from(ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let (mut state, len) = (self.disk.0.lock(), len as usize);
        outcome(state.begin(self.process, Mishap::FailedWrite)?, ErrorKind::Other)?;
        outcome(
            state.is_full && len > state.files[self.file].cached.len(),
            ErrorKind::StorageFull,
        )?;
        state.files[self.file].allocated = state.files[self.file].allocated.min(len);
        state.files[self.file].change(Change::Resize(len));
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let state = &mut *self.disk.0.lock();
        outcome(state.begin(self.process, Mishap::FailedSync)?, ErrorKind::Other)?;
        if !state.lies {
            let file = &mut state.files[self.file];
            file.unsynced.drain(..).for_each(|change| change.apply(&mut file.durable));
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let (mut state, at) = (self.disk.0.lock(), offset as usize);
        let fails = state.begin(self.process, Mishap::FailedWrite)?;
        outcome(
            state.is_full && at + data.len() > state.files[self.file].allocated,
            ErrorKind::StorageFull,
        )?;
        let len = if fails { state.random.usize(..=data.len()) } else { data.len() };
        state.files[self.file].allocated = state.files[self.file].allocated.max(at + len);
        state.digest = (state.digest ^ offset << 24 ^ len as u64).wrapping_mul(31).rotate_left(7);
        state.files[self.file].change(Change::Write(at, data[..len].to_vec()));
        outcome(fails, ErrorKind::Other)
    }
}
