//! How a command ends.

use std::fmt::Display;

use super::{logging, terminal};
use crate::{ConfigErrors, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Scrapped = 3,
    NothingThere = 4,
    Halted = 5,
}

/// Why a command ends early.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    message: Option<String>,
}

pub type Outcome<T = Exit> = Result<T, Failure>;

impl Failure {
    /// The reader of standard output has gone, as `head` does when it has seen enough.
    pub const PIPE_CLOSED: Self = Self { exit: Exit::Done, message: None };

    pub fn new(exit: Exit, cause: impl Display) -> Self {
        Self { exit, message: Some(format!("error: {cause}")) }
    }

    pub fn failed(cause: impl Display) -> Self {
        Self::new(Exit::Failed, cause)
    }

    pub fn usage(cause: impl Display) -> Self {
        Self::new(Exit::Usage, cause)
    }

    pub fn cannot(what: &str, error: &std::io::Error) -> Self {
        Self::failed(format!("cannot {what}: {error}"))
    }

    /// Adds what the reader must know of the state that it leaves.
    pub fn note(self, note: impl Display) -> Self {
        Self { message: self.message.map(|message| format!("{message}\nnote: {note}")), ..self }
    }

    pub fn report(self) -> Exit {
        match self.message {
            Some(message) if logging::is_json() => tracing::error!("{message}"),
            message => message.into_iter().for_each(terminal::say),
        }
        self.exit
    }
}

impl From<ConfigErrors> for Failure {
    fn from(errors: ConfigErrors) -> Self {
        Self { exit: Exit::Usage, message: Some(errors.to_string()) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = match error {
            Error::Invalid { .. } => Exit::Usage,
            Error::NotFound { .. } | Error::Closed { .. } => Exit::NothingThere,
            Error::Scrapped { .. } => Exit::Scrapped,
            Error::Halted { .. } => Exit::Halted,
            _ => Exit::Failed,
        };
        Self::new(exit, error)
    }
}
