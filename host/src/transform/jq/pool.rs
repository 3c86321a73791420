//! The processes that all stages share. A call has one to itself, so a crash costs only that call.

use std::num::NonZero;
use std::sync::LazyLock;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::JqError;
use super::admission::{Admission, Permit};
use super::process::{Code, Process};

/// Up to this many calls never wait for each other, however few the processors.
const LEAST_PROCESSES: usize = 8;

pub static POOL: LazyLock<Pool> =
    LazyLock::new(|| Pool::new(std::thread::available_parallelism().map_or(1, NonZero::get)));

pub struct Pool {
    processors: usize,
    /// How many processes it keeps.
    size: usize,
    /// The one that was used last is at the end.
    idle: Mutex<Vec<Process>>,
    admission: Mutex<Admission>,
    finished: Condvar,
    /// Held by the call that is next, so that calls are admitted in order.
    line: Mutex<()>,
    checking: Mutex<()>,
}

/// Leave to use one process.
pub struct Turn<'a> {
    pool: &'a Pool,
    permit: Option<Permit>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(permit) = self.permit.take() {
            self.pool.admission.lock().finish(permit);
            self.pool.finished.notify_one();
        }
    }
}

impl Pool {
    pub fn new(processors: usize) -> Self {
        let size = processors.max(LEAST_PROCESSES);
        Self {
            processors,
            size,
            idle: Mutex::default(),
            admission: Mutex::new(Admission::new(size)),
            finished: Condvar::new(),
            line: Mutex::default(),
            checking: Mutex::default(),
        }
    }

    /// Compiles `code`. It waits for no call, so that a reload is prompt on a busy host.
    pub fn check(&self, code: &Code) -> Result<(), JqError> {
        let _checking = self.checking.lock();
        self.take(code).map(|process| self.put_back(process))
    }

    /// Waits for one turn, and adds up to `wanted` in all while there are processors to spare.
    pub fn turns(&self, wanted: usize) -> Vec<Turn<'_>> {
        let line = self.line.lock();
        let (mut admission, mut turns) = (self.admission.lock(), Vec::new());
        while turns.is_empty() || (turns.len() < wanted && admission.running() < self.processors) {
            match admission.admit(Instant::now()) {
                Ok(permit) => turns.push(Turn { pool: self, permit: Some(permit) }),
                Err(until) => _ = self.finished.wait_until(&mut admission, until),
            }
        }
        drop(admission);
        MutexGuard::unlock_fair(line);
        turns
    }

    /// A process that has compiled `code`.
    pub fn take(&self, code: &Code) -> Result<Process, JqError> {
        let found = {
            let mut idle = self.idle.lock();
            idle.iter().rposition(|process| process.suits(code)).map(|at| idle.remove(at))
        };
        if let Some(mut process) = found {
            match process.load(code) {
                Ok(()) => return Ok(process),
                // It may have died while it was idle, or be full of what others have left.
                Err(JqError::Process(_)) => {}
                Err(mistake) => {
                    self.put_back(process);
                    return Err(mistake);
                }
            }
        }
        Process::start(code)
    }

    pub fn put_back(&self, mut process: Process) {
        process.rest();
        let mut idle = self.idle.lock();
        idle.push(process);
        let oldest = (idle.len() > self.size).then(|| idle.remove(0));
        // Ending a process takes a while, for which others must not wait.
        drop(idle);
        drop(oldest);
    }

    #[cfg(test)]
    pub fn idle(&self) -> MutexGuard<'_, Vec<Process>> {
        self.idle.lock()
    }
}
