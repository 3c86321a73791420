//! Turns a request into messages, if its sender is known.

mod guard;
mod settings;

use std::net::SocketAddr;
use std::time::Duration;

use http::{HeaderMap, StatusCode};

pub use self::guard::Guard;
pub(crate) use self::settings::SOURCE;
use super::body::{BYTE_ORDER_MARK, NDJSON_TYPES, has_type, records};
use crate::codec::Naming;
use crate::connector::name_batch;
use crate::engine::settings::Memory;
use crate::message::field::{self, FieldPath};
use crate::message::{Batch, Id, Message};

const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// A message takes some memory however short it is, so the body's limit alone is not enough.
const MAX_LINES: usize = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub struct HttpSourceSpec {
    pub address: SocketAddr,
    /// Without a final `/`, so the root is empty.
    pub path: String,
    pub guard: Guard,
    /// Where the sender's id for a message is, before any `Idempotency-Key`.
    pub dedupe: Option<Dedupe>,
    pub remember: Memory,
    pub max_body: usize,
    pub max_connections: usize,
    /// How long a client may take over a request's head, and again over its body.
    pub timeout: Duration,
    /// How long a reply waits for the product of the part's build.
    pub wait: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dedupe {
    Header(String),
    Field(FieldPath),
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
}

impl HttpSourceSpec {
    /// The messages in a request to the source `node`, and whether their ids are the sender's.
    pub fn messages(
        &self,
        node: &str,
        naming: &Naming,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<(Batch, bool), Refusal> {
        let node = Id::of(node);
        let request_id = self.request_id(headers)?;
        let origin = request_id.unwrap_or_else(Id::fresh);
        let is_lines = has_type(headers, &NDJSON_TYPES);
        let whole = Some(body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body));
        let whole = whole.filter(|value| !is_lines && !value.trim_ascii().is_empty());
        let lines = records(if is_lines { body } else { &[] });
        let mut batch = Batch::with_capacity(1, body.len());
        for (line, value) in lines.chain(whole.map(|value| (1, value))) {
            if batch.len() == MAX_LINES {
                let cause =
                    format!("a request has at most {MAX_LINES} lines; send them in several");
                return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
            }
            let by_place = origin.child(node, batch.len() as u64);
            let id = match &self.dedupe {
                Some(Dedupe::Field(path)) => match id_in(value, path) {
                    // No place in a request has this number, so a field never equals a header.
                    Ok(id) => id.child(node, u64::MAX),
                    Err(_) if request_id.is_some() => by_place,
                    Err(why) if is_lines => {
                        return Err(Refusal::bad(format!("line {line}: {why}")));
                    }
                    Err(why) => return Err(Refusal::bad(why)),
                },
                _ => by_place,
            };
            batch.push(Message { id, value, ..Message::default() });
        }
        if batch.is_empty() {
            return Err(Refusal::bad("the body is empty"));
        }
        let key = naming.key.as_ref().or(naming.conveyor_key.as_ref());
        let batch = name_batch(batch, key, naming.label.as_deref());
        Ok((batch, request_id.is_some() || self.dedupe.is_some()))
    }

    fn request_id(&self, headers: &HeaderMap) -> Result<Option<Id>, Refusal> {
        let id_in = |name: &str| headers.get(name).filter(|it| !it.is_empty()).map(Id::of);
        let Some(Dedupe::Header(name)) = &self.dedupe else { return Ok(id_in(IDEMPOTENCY_KEY)) };
        id_in(name).or_else(|| id_in(IDEMPOTENCY_KEY)).map(Some).ok_or_else(|| {
            Refusal::bad(format!("the header `{name}` is missing, and duplicates are known by it"))
        })
    }
}

fn id_in(value: &[u8], path: &FieldPath) -> Result<Id, String> {
    match field::extract(value, [Some(path)]) {
        Ok([Some(id)]) => Ok(Id::of(&*id)),
        Ok([None]) => {
            Err(format!("`{path}` is missing, null or empty, and duplicates are known by it"))
        }
        Err(error) => Err(format!("cannot read `{path}`, which duplicates are known by: {error}")),
    }
}
