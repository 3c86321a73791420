//! Reads a request's body.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use http_body_util::BodyExt;

use super::extract::argument;
use super::form::BATCH;
use super::refusal::{Refusal, Replied, invalid};
use crate::Client;
use crate::connector::http::body::{NDJSON_TYPES, check_encoding, has_type, records};
use crate::message::{Batch, MAX_MESSAGE_BYTES};

pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// The number of a request's first message, among all that share its idempotency key.
pub const IDEMPOTENCY_OFFSET: &str = "idempotency-offset";

pub const MAX_BULK_BYTES: usize = 128 << 20;
/// The most memory that is set aside on the word of a `Content-Length`.
const TRUSTED_LENGTH: u64 = 8 << 20;
/// The longest pause in a body.
const MAX_STALL: Duration = Duration::from_secs(30);

async fn read(headers: &HeaderMap, mut body: Body, limit: usize) -> Replied<Bytes> {
    check_encoding(headers)
        .map_err(|cause| Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause))?;
    let mut bytes = Vec::new();
    loop {
        if (bytes.len() as u64).saturating_add(body.size_hint().lower()) > limit as u64 {
            let cause =
                format!("the body is past the limit of {}", bytesize::ByteSize(limit as u64));
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
        }
        if body.is_end_stream() {
            return Ok(bytes.into());
        }
        let frame = tokio::time::timeout(MAX_STALL, body.frame()).await.map_err(|_| {
            Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("the body stalled for {MAX_STALL:?}"))
        })?;
        let Some(frame) = frame else { return Ok(bytes.into()) };
        let frame = frame.or_else(|error| invalid(format!("the body broke off: {error}")))?;
        let data = frame.into_data().unwrap_or_default();
        if bytes.is_empty() && body.is_end_stream() && data.len() <= limit {
            return Ok(data);
        }
        // A body that comes whole is not copied, and needs no room.
        bytes.reserve(data.len() + body.size_hint().lower().min(TRUSTED_LENGTH) as usize);
        bytes.extend_from_slice(&data);
    }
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
}

impl FromRequest<Client> for Payload {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &Client) -> Replied<Self> {
        let (parts, body) = request.into_parts();
        let (headers, idempotency) = (&parts.headers, Idempotency::of(&parts.headers)?);
        let content = if has_type(headers, &NDJSON_TYPES) {
            Content::Lines(read(headers, body, MAX_BULK_BYTES).await?)
        } else if has_type(headers, &[BATCH]) {
            let batch = Batch::decode(&read(headers, body, MAX_BULK_BYTES).await?);
            Content::Batch(
                batch.or_else(|error| invalid(format!("the body is no batch: {error}")))?,
            )
        } else {
            Content::One(read(headers, body, MAX_MESSAGE_BYTES).await?)
        };
        Ok(Self { content, idempotency })
    }
}
