//! Reads a request's body.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use http_body_util::BodyExt;

use super::budget::{BODIES, MESSAGES, Reservation};
use super::extract::argument;
use super::form::BATCH;
use super::refusal::{Refusal, Replied, invalid};
use crate::connector::http::body::{NDJSON_TYPES, check_encoding, has_type, records};
use crate::message::{Batch, MAX_MESSAGE_BYTES};
use crate::{Client, Error};

pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// The number of a request's first message, among all that share its idempotency key.
pub const IDEMPOTENCY_OFFSET: &str = "idempotency-offset";

pub const MAX_BULK_BYTES: usize = 128 << 20;
/// What a message takes beside its key, label and value.
const MESSAGE_OVERHEAD: usize = 48;
/// The longest pause in a body.
const MAX_STALL: Duration = Duration::from_secs(30);

/// A body as it comes.
struct Incoming {
    body: Body,
    received: usize,
    limit: usize,
}

impl Incoming {
    /// The least that its whole length can be, if that is within the limit.
    fn length(&self) -> Replied<usize> {
        let length = (self.received as u64).saturating_add(self.body.size_hint().lower());
        if length > self.limit as u64 {
            let limit = bytesize::ByteSize(self.limit as u64);
            let cause = format!("the body is past the limit of {limit}");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
        Ok(length as usize)
    }

    async fn next(&mut self) -> Replied<Option<Bytes>> {
        if self.body.is_end_stream() {
            return Ok(None);
        }
        let frame = tokio::time::timeout(MAX_STALL, self.body.frame()).await.map_err(|_| {
            Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("the body stalled for {MAX_STALL:?}"))
        })?;
        let Some(frame) = frame else { return Ok(None) };
        let frame = frame.or_else(|error| invalid(format!("the body broke off: {error}")))?;
        let data = frame.into_data().unwrap_or_default();
        self.received += data.len();
        self.length().map(|_| Some(data))
    }

    /// Reads the rest and drops it, as a sender that is cut off in mid-body may never see why.
    async fn refuse<T>(&mut self, error: Error) -> Replied<T> {
        while self.next().await?.is_some() {}
        Err(error.into())
    }
}

/// Bytes that keep their share of the budget for as long as they live.
struct Reserved {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl AsRef<[u8]> for Reserved {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

async fn read(headers: &HeaderMap, body: Body, limit: usize) -> Replied<Bytes> {
    check_encoding(headers)
        .map_err(|cause| Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause))?;
    let mut incoming = Incoming { body, received: 0, limit };
    let mut whole = match BODIES.reserve(incoming.length()?).await {
        Ok(reservation) => Reserved { bytes: Vec::new(), reservation },
        Err(busy) => return incoming.refuse(busy).await,
    };
    while let Some(data) = incoming.next().await? {
        // A body of no stated length gets its share as it comes.
        if let Err(busy) = whole.reservation.grow_to(incoming.length()?).await {
            drop(whole);
            return incoming.refuse(busy).await;
        }
        if whole.bytes.is_empty() {
            if incoming.body.is_end_stream() && whole.reservation.bytes() == 0 {
                // A small body that comes whole is not copied.
                return Ok(data);
            }
            whole.bytes.reserve(whole.reservation.bytes());
        }
        whole.bytes.extend_from_slice(&data);
    }
    Ok(Bytes::from_owner(whole))
}

/// A body that is one value, of at most `LIMIT` bytes.
pub struct Value<const LIMIT: usize = MAX_MESSAGE_BYTES>(pub Bytes);

impl<const LIMIT: usize> FromRequest<Client> for Value<LIMIT> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &Client) -> Replied<Self> {
        let (parts, body) = request.into_parts();
        read(&parts.headers, body, LIMIT).await.map(Self)
    }
}

/// The headers that make a resend harmless.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Idempotency {
    /// What was stored under this key before is only counted
    #[param(rename = "Idempotency-Key", value_type = Option<String>)]
    pub key: Option<Vec<u8>>,
    /// For several requests that share a key, the number of this one's first message
    #[param(rename = "Idempotency-Offset", required = false)]
    pub offset: u64,
}

argument!(Idempotency, |parts, _| Self::of(&parts.headers));

impl Idempotency {
    fn of(headers: &HeaderMap) -> Replied<Self> {
        let key = headers.get(IDEMPOTENCY_KEY).map(|key| key.as_bytes().to_vec());
        let number = |value: &header::HeaderValue| value.to_str().ok()?.parse::<i64>().ok();
        let offset = headers.get(IDEMPOTENCY_OFFSET).map_or(Some(0), number);
        match offset.and_then(|offset| offset.try_into().ok()) {
            _ if key.as_ref().is_some_and(Vec::is_empty) => {
                invalid("the `Idempotency-Key` is empty")
            }
            Some(offset) => Ok(Self { key, offset }),
            None => invalid("the `Idempotency-Offset` is not a count of messages"),
        }
    }
}

enum Content {
    One(Bytes),
    Lines(Bytes),
    Batch(Batch),
}

/// A body of messages: one, or many if its media type says so.
pub struct Payload {
    content: Content,
    pub idempotency: Idempotency,
    reservation: Reservation,
}

impl Payload {
    /// Each message's key, label and value.
    pub fn items(&self) -> Box<dyn Iterator<Item = (&str, &str, &[u8])> + '_> {
        let bare = |value| ("", "", value);
        match &self.content {
            Content::One(value) => Box::new(std::iter::once(bare(&**value))),
            Content::Lines(text) => Box::new(records(text).map(|(_, line)| line).map(bare)),
            Content::Batch(batch) => Box::new(batch.iter().map(|it| (it.key, it.label, it.value))),
        }
    }

    /// Frees the body now, and the share of the messages made of it once they are `stored`.
    pub async fn release_after<T>(self, stored: impl Future<Output = T>) -> T {
        let Self { content, reservation: _reservation, .. } = self;
        drop(content);
        stored.await
    }
}

impl FromRequest<Client> for Payload {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &Client) -> Replied<Self> {
        let (parts, body) = request.into_parts();
        let (headers, idempotency) = (&parts.headers, Idempotency::of(&parts.headers)?);
        // The query can give each message a key, a label and properties.
        let overhead = MESSAGE_OVERHEAD + parts.uri.query().map_or(0, str::len);
        let reserve = |bytes: usize, count: usize| MESSAGES.reserve(bytes + count * overhead);
        let (reservation, content) = if has_type(headers, &NDJSON_TYPES) {
            let text = read(headers, body, MAX_BULK_BYTES).await?;
            let lines = memchr::memchr_iter(b'\n', &text).count() + 1;
            (reserve(text.len(), lines).await?, Content::Lines(text))
        } else if has_type(headers, &[BATCH]) {
            let packed = read(headers, body, MAX_BULK_BYTES).await?;
            let batch = Batch::decode(&packed)
                .or_else(|error| invalid(format!("the body is no batch: {error}")))?;
            (reserve(packed.len(), batch.len()).await?, Content::Batch(batch))
        } else {
            let value = read(headers, body, MAX_MESSAGE_BYTES).await?;
            (reserve(value.len(), 1).await?, Content::One(value))
        };
        Ok(Self { content, idempotency, reservation })
    }
}
