//! Stops a query that takes too long, as SQLite has no limit of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// It looks this often, so that a quick query need not wake another thread.
const TICK: Duration = Duration::from_secs(1);

pub struct Watchdog {
    deadline: Arc<Mutex<Option<Instant>>>,
}

impl Watchdog {
    /// Its task ends a tick after it is dropped.
    pub fn start(connection: &rusqlite::Connection) -> Self {
        let deadline = Arc::new(Mutex::new(None::<Instant>));
        let (watched, handle) = (Arc::downgrade(&deadline), connection.get_interrupt_handle());
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(TICK).await;
                let Some(watched) = watched.upgrade() else { return };
                // The lock is held, so that the next query cannot get this one's interrupt.
                let deadline = watched.lock();
                if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                    handle.interrupt();
                }
            }
        });
        Self { deadline }
    }

    pub fn limit<T>(&self, timeout: Duration, query: impl FnOnce() -> T) -> T {
        *self.deadline.lock() = Some(Instant::now() + timeout);
        let result = query();
        *self.deadline.lock() = None;
        result
    }
}
