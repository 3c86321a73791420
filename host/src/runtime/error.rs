use serde::{Deserialize, Serialize};

use super::NodeKind;
use crate::engine::conveyor::{Ending, Failure};
use crate::engine::rows::StoreError;
use crate::message::{Malformed, Reason};
use crate::store::OpenError;

/// Why a request was not done. Each message names the cause and, where there is one, the fix.
#[derive(
    Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Error {
    /// The request or the config is wrong. Nothing has changed.
    #[error("{error}")]
    Invalid { error: String },
    /// There is no such node, lease or scrap.
    #[error("{error}")]
    NotFound { error: String },
    /// The queue is marked in error, so it hands out nothing.
    #[error("{error}")]
    Halted { error: String },
    /// The request cannot be done as things stand. Nothing has changed.
    #[error("{error}")]
    Conflict { error: String },
    /// A limit turned away the messages at the indexes `refused`. Any others are stored.
    #[error("{error}")]
    Full { error: String, refused: Vec<usize> },
    /// The host has too much input in hand to take more now. Nothing has changed.
    #[error("{error}")]
    Busy { error: String },
    /// The store's disk has too little room for more input. Nothing has changed.
    #[error("{error}")]
    DiskFull { error: String },
    /// The part, or its whole build, is scrap.
    #[error("{error}")]
    Scrapped { error: String, reason: Reason },
    /// The key's build has already ended.
    #[error("{error}")]
    Closed { error: String, ending: Ending },
    /// A named retry was cancelled or gave up, or the host itself has failed.
    #[error("{error}")]
    Failed { error: String },
    /// The store cannot be read or written. The request may or may not have taken effect.
    #[error("{error}")]
    Store { error: String },
    /// The host stopped first. What it had acknowledged is stored.
    #[error("the host has stopped, or is stopping")]
    Stopped,
}

impl Error {
    pub fn invalid(error: impl ToString) -> Self {
        Self::Invalid { error: error.to_string() }
    }

    pub fn not_found(error: impl ToString) -> Self {
        Self::NotFound { error: error.to_string() }
    }

    /// Refuses `consumer` as one of a conveyor's.
    pub(crate) fn closes_cycle(consumer: &str) -> Self {
        Self::invalid(format!(
            "`{consumer}` leads back to this conveyor, and a cycle must pass through a queue"
        ))
    }

    /// `others` are the names of that kind that the config does have.
    pub(crate) fn no_such_node<'a>(
        kind: NodeKind,
        name: &str,
        others: impl Iterator<Item = &'a str>,
    ) -> Self {
        Self::not_found(match others.take(20).collect::<Vec<_>>().join("`, `") {
            others if others.is_empty() => {
                format!("there is no {kind} `{name}`, and the config has none")
            }
            others => format!("there is no {kind} `{name}`; the config has `{others}`"),
        })
    }

    pub fn conflict(error: impl ToString) -> Self {
        Self::Conflict { error: error.to_string() }
    }

    pub(crate) fn busy(cause: impl std::fmt::Display) -> Self {
        Self::Busy { error: format!("{cause}; nothing is stored, so send it again later") }
    }

    pub fn failed(error: impl ToString) -> Self {
        Self::Failed { error: error.to_string() }
    }
}

impl From<StoreError> for Error {
    fn from(StoreError(error): StoreError) -> Self {
        Self::Store { error }
    }
}

impl From<OpenError> for Error {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::InUse { .. } => Self::conflict(error),
            _ => Self::Store { error: error.to_string() },
        }
    }
}

impl From<Malformed> for Error {
    fn from(error: Malformed) -> Self {
        StoreError::from(error).into()
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let error = failure.to_string();
        match failure {
            Failure::Scrapped { reason, .. } => Self::Scrapped { error, reason },
            Failure::Closed { ending, .. } => Self::Closed { error, ending },
            Failure::Full { .. } => Self::Full { error, refused: vec![0] },
            Failure::Stopping => Self::Stopped,
        }
    }
}
