use serde::{Deserialize, Serialize};

use crate::engine::retry::RetryState;
use crate::runtime::{Answer, Applied, Core, Error, NodeKind, Reply, Request, Scope};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct RetryStatus {
    pub name: String,
    pub state: RetryState,
    /// How many attempts have ended.
    pub attempts: u32,
    /// What the attempt that succeeded gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// Why the latest attempt failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_attempt: Option<String>,
    /// Whether the `cancel` or `start` that this answers had any effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed: Option<bool>,
}

impl RetryStatus {
    /// Itself if it has succeeded, and otherwise why it has not.
    pub fn succeeded(self) -> Result<Self, Error> {
        let what = match self.state {
            RetryState::Succeeded => return Ok(self),
            RetryState::Trying => "has not succeeded",
            RetryState::Cancelled => "was cancelled",
            RetryState::GaveUp => "gave up",
        };
        let cause = self.error.map(|error| format!(": {error}")).unwrap_or_default();
        Err(Error::failed(format!(
            "the retry `{}` {what} after {} attempts{cause}",
            self.name, self.attempts
        )))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryVerb {
    Status,
    /// Answers once it has succeeded, and fails if it is cancelled or gives up.
    Wait,
    /// Answers once an attempt has ended, which is at once if one has.
    Last,
    Cancel,
    /// Starts afresh one that was cancelled or gave up.
    Start,
}

#[derive(Clone, Debug)]
pub struct ControlRetry {
    pub retry: String,
    pub verb: RetryVerb,
}

impl Request for ControlRetry {
    type Reply = RetryStatus;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn node(&self) -> Option<&str> {
        Some(&self.retry)
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<RetryStatus>) -> Applied<RetryStatus> {
        let id = core.nodes().configured(&self.retry, NodeKind::Retry)?;
        let (now, node) = (core.now(), core.node_mut(id));
        let driver = node.retry_driver();
        let mut changed = None;
        match self.verb {
            RetryVerb::Status => {}
            RetryVerb::Wait => driver.await_end(reply.take()),
            RetryVerb::Last => driver.await_attempt(reply.take()),
            RetryVerb::Cancel => changed = Some(driver.retry.cancel()),
            RetryVerb::Start => changed = Some(driver.retry.start()),
        }
        Ok(Answer::Now(RetryStatus { changed, ..node.report_retry(now) }))
    }
}
