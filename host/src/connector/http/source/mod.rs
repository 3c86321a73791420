//! Turns a request into messages, if its sender is known.

mod cloudevents;
mod form;
mod guard;
mod head;
mod messages;
mod part;
mod settings;

use std::net::SocketAddr;
use std::time::Duration;

use http::{Method, StatusCode};

pub(super) use self::form::is_form;
pub use self::guard::{Guard, Scheme};
pub use self::head::Head;
pub use self::messages::Messages;
pub(crate) use self::part::PART_KEYS;
pub use self::part::Part;
pub(crate) use self::settings::SOURCE;
use crate::engine::settings::Memory;
use crate::net::tls::ServerTls;

#[derive(Clone, Debug, PartialEq)]
pub struct HttpSourceSpec {
    pub address: SocketAddr,
    /// Without a final `/`, so the root is empty. Each `{name}` is `{}`, so that paths which take
    /// the same requests are equal.
    pub path: String,
    pub segment_names: Vec<String>,
    pub methods: Vec<Method>,
    pub guard: Guard,
    pub tls: Option<ServerTls>,
    /// Where the sender's id for a request is, before any `Idempotency-Key`.
    pub dedupe_header: Option<String>,
    pub remember: Memory,
    /// Where a message's key and label are, if they are not in its value.
    pub key: Option<Part>,
    pub label: Option<Part>,
    /// The headers that become properties, in lower case.
    pub keep_headers: Vec<String>,
    pub keeps_method: bool,
    /// Whether forms and CloudEvents are taken as any other body is.
    pub raw: bool,
    /// Whether a structured CloudEvent's value is its data alone.
    pub event_data: bool,
    pub max_body: usize,
    pub max_connections: usize,
    /// How long a client may take over a request's head, and again over its body.
    pub timeout: Duration,
    /// How long a reply waits for the product of the part's build.
    pub wait: Option<Duration>,
    pub reply: Option<ReplySpec>,
}

/// A request is answered with its first output of the node `from`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplySpec {
    pub from: String,
    pub within: Duration,
}

/// Why none of a request is taken.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn new(status: StatusCode, cause: impl ToString) -> Self {
        Self(status, cause.to_string())
    }

    pub fn bad(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    /// Says where in the body it is, as in "line 3".
    fn at(self, noun: &str, number: usize) -> Self {
        Self(self.0, format!("{noun} {number}: {}", self.1))
    }
}
