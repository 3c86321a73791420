use std::sync::Arc;

use crate::runtime::ops::{LooperChange, LooperStatus, TuneLooper};
use crate::runtime::{Handle, Pending};

/// Pulls tasks as there is room for them. Each change holds across restarts, and loses no task.
#[derive(Clone)]
pub struct Looper {
    pub(super) handle: Handle,
    pub(super) name: Arc<str>,
}

impl Looper {
    pub fn status(&self) -> Pending<LooperStatus> {
        self.set(LooperChange::default())
    }

    /// Changes settings under load. Each holds until it is set again, or its value in the config changes.
    pub fn set(&self, change: LooperChange) -> Pending<LooperStatus> {
        self.handle.send(TuneLooper { looper: self.name.to_string(), change })
    }

    /// Fetches and starts no more tasks. Those that it has fetched stay stored.
    pub fn stop(&self) -> Pending<LooperStatus> {
        self.set(LooperChange { running: Some(false), ..LooperChange::default() })
    }

    pub fn start(&self) -> Pending<LooperStatus> {
        self.set(LooperChange { running: Some(true), ..LooperChange::default() })
    }

    /// Fetches from `cursor`, or from the start, and takes again the tasks that it has seen.
    /// A SQL looper refuses a cursor that does not fit its table, and keeps the one that it has.
    pub fn reset_cursor(&self, cursor: Option<&str>) -> Pending<LooperStatus> {
        self.set(LooperChange {
            cursor: Some(cursor.map(str::to_owned)),
            ..LooperChange::default()
        })
    }
}
