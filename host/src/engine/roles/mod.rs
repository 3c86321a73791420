//! What the engines call: plugins, connectors and built-in logic all sit behind these traits.
//!
//! Every method may block. The runtime calls each object from one thread of its own, inside the
//! context of a tokio runtime but never on one of its workers.

mod builder;
mod handler;
mod source;

use std::fmt;
use std::time::Duration;

pub use builder::{Answer, BuildState, Builder, Decision, Event, EventKind, Events, KeyFilter};
pub use builder::{Predicate, Products, Verdict};
pub use handler::{Concurrent, DEFAULT_OUTPUT, Handled, Handler, Output, Transactional};
pub use source::{Fetched, Poll, Progress, Quiet, Source};

/// A role or hook that a plugin can export.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Stage,
    Finish,
    Builder,
    BuilderTimeout,
    BuilderSnapshot,
    ReadyPredicate,
    KeyFilter,
    ResultConsumer,
    ScrapConsumer,
    TaskSource,
    Attempt,
}

impl Role {
    pub const ALL: [Self; 11] = [
        Self::Stage,
        Self::Finish,
        Self::Builder,
        Self::BuilderTimeout,
        Self::BuilderSnapshot,
        Self::ReadyPredicate,
        Self::KeyFilter,
        Self::ResultConsumer,
        Self::ScrapConsumer,
        Self::TaskSource,
        Self::Attempt,
    ];

    /// The name of its WIT interface.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stage => "stage",
            Self::Finish => "finish",
            Self::Builder => "builder",
            Self::BuilderTimeout => "builder-timeout",
            Self::BuilderSnapshot => "builder-snapshot",
            Self::ReadyPredicate => "ready-predicate",
            Self::KeyFilter => "key-filter",
            Self::ResultConsumer => "result-consumer",
            Self::ScrapConsumer => "scrap-consumer",
            Self::TaskSource => "task-source",
            Self::Attempt => "attempt",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A call that did not return properly: a trap, a limit, or a reply that breaks the rules.
///
/// All that the callee held is gone, and its next call starts from nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
pub struct Crash {
    pub error: String,
    /// Whether earlier calls may be to blame, as when a leak has used up the memory, so that the
    /// same call deserves another try.
    pub reused: bool,
}

/// Why a message, a fetch or an attempt is not done.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
pub struct Fault {
    pub kind: FaultKind,
    /// The least time to wait before the next try. With `Unavailable` or `Throttled` it holds all of
    /// a node's messages, and even zero says that no other would fare better.
    pub delay: Option<Duration>,
    pub error: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// Another try may work.
    Retry,
    /// Another try may work, and the destination has asked to be sent nothing until then.
    Throttled,
    /// The destination is at fault, and the message is not.
    Unavailable,
    /// No try will work.
    Failed,
    /// The plugin crashed on it.
    Crashed,
    /// It was not tried, because an earlier message failed.
    Deferred,
    /// The reader of standard output has gone, so the host stops quietly.
    PipeClosed,
}

impl Fault {
    /// The error of a message that has had no turn.
    pub const NOT_TRIED: &str = "an earlier message has failed";

    pub fn new(kind: FaultKind, error: impl fmt::Display) -> Self {
        Self { kind, delay: None, error: error.to_string() }
    }

    /// Whether a source that is not a looper's ends with it.
    pub fn is_final(&self) -> bool {
        matches!(self.kind, FaultKind::Failed | FaultKind::Crashed)
    }

    pub fn retry(error: impl fmt::Display) -> Self {
        Self::new(FaultKind::Retry, error)
    }

    pub fn unavailable(error: impl fmt::Display) -> Self {
        Self::new(FaultKind::Unavailable, error)
    }

    pub fn failed(error: impl fmt::Display) -> Self {
        Self::new(FaultKind::Failed, error)
    }

    pub fn deferred() -> Self {
        Self::new(FaultKind::Deferred, Self::NOT_TRIED)
    }
}

impl From<Crash> for Fault {
    fn from(crash: Crash) -> Self {
        Self::new(FaultKind::Crashed, crash.error)
    }
}

/// What a named retry tries.
pub trait Attempt: Send {
    /// Makes attempt `number`, counted from 1.
    fn attempt(&mut self, number: u32) -> Result<String, Fault>;
}

/// Is told of each failed attempt of a named retry.
pub trait ErrorCallback: Send {
    /// Returns whether to cancel the retry.
    fn on_error(&mut self, attempts: u32, error: &str) -> Result<bool, Crash>;
}
