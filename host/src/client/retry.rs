use std::sync::Arc;

use futures_util::TryFutureExt;

use crate::runtime::ops::{ControlRetry, RetryStatus, RetryVerb};
use crate::runtime::{Handle, Pending};

/// A named retry, which tries until it succeeds. It starts afresh with the host.
#[derive(Clone)]
pub struct Retry {
    pub(super) handle: Handle,
    pub(super) name: Arc<str>,
}

impl Retry {
    pub(crate) fn send(&self, verb: RetryVerb) -> Pending<RetryStatus> {
        self.handle.send(ControlRetry { retry: self.name.to_string(), verb })
    }

    pub fn status(&self) -> Pending<RetryStatus> {
        self.send(RetryVerb::Status)
    }

    /// Resolves with its value. It fails if the retry is cancelled or gives up.
    pub fn wait(&self) -> answer!(String) {
        self.send(RetryVerb::Wait).map_ok(|status| status.value.unwrap_or_default())
    }

    /// Its status as of the latest attempt that has ended. Before any has, it waits for the first.
    pub fn last_attempt(&self) -> Pending<RetryStatus> {
        self.send(RetryVerb::Last)
    }

    /// Makes no more attempts. The answer says whether it was still trying.
    pub fn cancel(&self) -> answer!(bool) {
        self.send(RetryVerb::Cancel).map_ok(|status| status.changed == Some(true))
    }

    /// Starts afresh. The answer says whether it had been cancelled or had given up.
    pub fn start(&self) -> answer!(bool) {
        self.send(RetryVerb::Start).map_ok(|status| status.changed == Some(true))
    }
}
