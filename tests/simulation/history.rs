//! What can be seen of a run from outside the host. The checker knows nothing else.

use std::fmt;
use std::sync::Arc;

use millrace::Status;
use millrace::message::{Id, Message, Reason};
use parking_lot::Mutex;

use super::disk::Mishap;

/// One unit of input, written as `#p17`. Values are split and joined, and tokens go through whole.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token {
    /// The callers `p` and `q` put, `c` places parts, `l` is the looper and `s` the source.
    pub origin: char,
    pub number: u32,
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}{}", self.origin, self.number)
    }
}

pub fn tokens(value: &[u8]) -> Vec<Token> {
    let token = |text: &str| {
        let digits = text[1..].split(|it: char| !it.is_ascii_digit()).next().unwrap();
        Token { origin: text.chars().next().unwrap(), number: digits.parse().unwrap() }
    };
    str::from_utf8(value).unwrap().split('#').skip(1).map(token).collect()
}

/// A message that has left the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parcel {
    pub id: Id,
    pub key: String,
    pub tokens: Vec<Token>,
    pub timed_out: bool,
}

impl Parcel {
    pub fn of(message: Message<'_>) -> Self {
        let timed_out = message.properties.get("millrace.timed-out").is_some();
        Self { id: message.id, key: message.key.into(), tokens: tokens(message.value), timed_out }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    /// The host has acknowledged it, or a source has had it to give.
    Entered(Token),
    /// The sink has delivered it.
    Delivered(Parcel),
    /// A consumer has it on lease.
    Leased(Parcel),
    /// The consumer has sent its acknowledgement, which may or may not arrive.
    Returning(Id),
    /// The host has confirmed that.
    Removed(Id),
    /// A future has resolved with a product of these.
    Promised(Vec<Token>),
    /// At the end, this is in the scrap of that node.
    Scrap(String, Reason, Vec<Token>),
    /// That scrap is of a fault that would have passed, so the operator has skipped it.
    Skipped(Vec<Token>),
    /// At the end, the state of `split` has this list under that key.
    Listed(String, Vec<Token>),
    /// The status of a host that is at rest.
    Books(Status),
    /// At the end, the futures that have not resolved.
    Unresolved(usize),
    /// The host does not start, does not finish its work, or gives an error that has no excuse.
    Stuck(String),
    Command(&'static str),
    Mishap(Mishap),
    ClockJump(i64),
    Started,
    /// A digest of the place and size of every write to the disk.
    Wrote(u64),
}

impl Fact {
    /// What it counts as in the figures of a run.
    pub fn kind(&self) -> String {
        match self {
            Self::Mishap(mishap) => format!("{mishap:?}"),
            Self::Entered(_) => "tokens".into(),
            Self::Delivered(_) | Self::Leased(_) => "deliveries".into(),
            Self::Scrap(..) => "scrap".into(),
            Self::Command(_) => "commands".into(),
            Self::ClockJump(_) => "clock jumps".into(),
            Self::Started => "starts".into(),
            _ => "other facts".into(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct History(Arc<Mutex<Vec<Fact>>>);

impl History {
    pub fn note(&self, fact: Fact) {
        self.0.lock().push(fact);
    }

    pub fn take(&self) -> Vec<Fact> {
        std::mem::take(&mut self.0.lock())
    }
}
