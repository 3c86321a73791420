//! What went wrong, and what the host should do about it.

use std::fmt::{self, Display};
use std::time::Duration;

use crate::bindings::types::{Fault, FaultKind};

/// The result of anything that a plugin does.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// What the host does about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No try will work. The message is scrapped; in a builder, the build with all its parts.
    Failed,
    /// Another try may work, as the node's `retry` policy allows. In a builder, the same as `Failed`.
    Retry,
    /// The destination is at fault and the message is not. The node pauses and probes, and uses up
    /// no attempts. In a builder, the same as `Failed`.
    Unavailable,
    /// A builder scraps this part and keeps the build. Elsewhere, the same as `Failed`.
    Refused,
}

/// An error for the person who runs the host.
///
/// `?` turns any error or string into one of kind [`ErrorKind::Failed`], except that an
/// [`Attempt`](crate::Attempt) is tried again. The constructors and [`ResultExt`] state the kind.
///
/// ```
/// use millrace_guest::{Error, ErrorKind, Result, ResultExt};
///
/// fn seats(text: &str) -> Result<u32> {
///     match text.parse().context("bad number of seats")? {
///         0 => Err(Error::retry("none free yet")),
///         seats => Ok(seats),
///     }
/// }
///
/// assert_eq!(seats("0").unwrap_err().kind(), ErrorKind::Retry);
/// assert_eq!(seats("x").unwrap_err().to_string(), "bad number of seats: invalid digit found in string");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// `None` leaves the choice to the role.
    kind: Option<ErrorKind>,
    delay_ms: Option<u32>,
    text: String,
}

impl Error {
    /// An error of kind [`ErrorKind::Failed`].
    pub fn failed(text: impl Display) -> Self {
        Self::new(ErrorKind::Failed, text)
    }

    /// An error of kind [`ErrorKind::Retry`].
    pub fn retry(text: impl Display) -> Self {
        Self::new(ErrorKind::Retry, text)
    }

    /// An error of kind [`ErrorKind::Unavailable`].
    pub fn unavailable(text: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, text)
    }

    /// An error of kind [`ErrorKind::Refused`].
    pub fn refuse(text: impl Display) -> Self {
        Self::new(ErrorKind::Refused, text)
    }

    fn new(kind: ErrorKind, text: impl Display) -> Self {
        Self { kind: Some(kind), delay_ms: None, text: text.to_string() }
    }

    /// Sets the least time to wait before the next try.
    #[must_use]
    pub fn after(self, delay: Duration) -> Self {
        Self { delay_ms: Some(delay.as_millis().try_into().unwrap_or(u32::MAX)), ..self }
    }

    /// What the host will do.
    pub fn kind(&self) -> ErrorKind {
        self.kind.unwrap_or(ErrorKind::Failed)
    }

    fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    pub(crate) fn into_text(self) -> String {
        self.text
    }

    pub(crate) fn into_fault(self, unstated: ErrorKind) -> Fault {
        let kind = match self.kind.unwrap_or(unstated) {
            ErrorKind::Retry => FaultKind::Retry,
            ErrorKind::Unavailable => FaultKind::Unavailable,
            ErrorKind::Failed | ErrorKind::Refused => FaultKind::Failed,
        };
        Fault { kind, delay_ms: self.delay_ms, error: self.text }
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

// This is why `Error` cannot itself implement `std::error::Error`.
impl<E: Into<Box<dyn std::error::Error>>> From<E> for Error {
    #[cold]
    fn from(error: E) -> Self {
        let error = error.into();
        let causes: Vec<_> = std::iter::successors(Some(&*error), |error| error.source())
            .map(ToString::to_string)
            .collect();
        Self { kind: None, delay_ms: None, text: causes.join(": ") }
    }
}

/// Says what an error means, on the way to `?`.
pub trait ResultExt<T>: Sized {
    /// Puts `what` before the error's text.
    fn context(self, what: impl Display) -> Result<T>;

    /// Gives the error this kind.
    fn or_kind(self, kind: ErrorKind) -> Result<T>;

    /// Gives the error the kind [`ErrorKind::Retry`].
    fn or_retry(self) -> Result<T> {
        self.or_kind(ErrorKind::Retry)
    }

    /// Gives the error the kind [`ErrorKind::Unavailable`].
    fn or_unavailable(self) -> Result<T> {
        self.or_kind(ErrorKind::Unavailable)
    }

    /// Gives the error the kind [`ErrorKind::Refused`].
    fn or_refuse(self) -> Result<T> {
        self.or_kind(ErrorKind::Refused)
    }
}

impl<T, E: Into<Error>> ResultExt<T> for Result<T, E> {
    #[inline]
    fn context(self, what: impl Display) -> Result<T> {
        #[cold]
        fn explained(error: Error, what: &dyn Display) -> Error {
            Error { text: format!("{what}: {error}"), ..error }
        }
        self.map_err(|error| explained(error.into(), &what))
    }

    fn or_kind(self, kind: ErrorKind) -> Result<T> {
        self.map_err(|error| error.into().of_kind(kind))
    }
}
