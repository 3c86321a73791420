//! The sources at one port, and their answers.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use bytesize::ByteSize;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::{Intake, Rejection, Stored, Webhook};
use crate::connector::http::body::check_encoding;
use crate::connector::{Refusal, content_type};
use crate::engine::conveyor::Product;

/// The most that the bodies at a port take together, before their senders may be known.
const MAX_BUFFERED_BYTES: usize = 256 << 20;

pub struct Site {
    /// Of sources that share a port, the largest of each holds.
    pub max_connections: usize,
    pub timeout: Duration,
    sources: Vec<Source>,
    buffer: Arc<Semaphore>,
    intake: Arc<dyn Intake>,
}

struct Source {
    webhook: Webhook,
    /// The name that ids derive from, so that a resend is known after a rename.
    first_name: OnceCell<String>,
}

impl Site {
    pub fn new<'a>(webhooks: impl Iterator<Item = &'a Webhook>, intake: Arc<dyn Intake>) -> Self {
        let source = |webhook| Source { webhook, first_name: OnceCell::new() };
        let sources = Vec::from_iter(webhooks.cloned().map(source));
        let specs = || sources.iter().map(|source| &source.webhook.spec);
        let wanted = specs().map(|spec| spec.max_connections).max().unwrap_or_default();
        // Strangers must leave the host enough descriptors for its own work.
        let spare = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |it| it as usize / 4);
        Self {
            max_connections: wanted.min(spare),
            timeout: specs().map(|spec| spec.timeout).max().unwrap_or_default(),
            sources,
            buffer: Arc::new(Semaphore::new(MAX_BUFFERED_BYTES)),
            intake,
        }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response {
        self.take(request).await.unwrap_or_else(refuse)
    }

    async fn take(&self, request: Request<Incoming>) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        let path = head.uri.path().trim_end_matches('/');
        let Source { webhook: Webhook { name, spec, naming }, first_name } =
            (self.sources.iter().find(|source| source.webhook.spec.path == path))
                .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "no source has this path"))?;
        if ![Method::POST, Method::PUT].contains(&head.method) {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "send with POST or PUT"));
        }
        spec.guard.check_head(&head.headers)?;
        let read = timeout(spec.timeout, self.read(&head.headers, body, spec.max_body));
        let (body, capacity) = read.await.map_err(|_| {
            let cause = format!("the body took longer than {:?}", spec.timeout);
            Refusal::new(StatusCode::REQUEST_TIMEOUT, cause)
        })??;
        spec.guard.check_body(&head.headers, &body)?;
        let first_name = first_name.get_or_try_init(|| self.intake.first_name(name)).await?;
        let (batch, identified) = spec.messages(first_name, naming, &head.headers, &body)?;
        drop(body);

        // Several parts have no one product.
        let wait = spec.wait.filter(|_| batch.len() == 1);
        let Stored { receipt, product } =
            self.intake.submit(name, batch, identified, wait.is_some()).await?;
        drop(capacity);
        if let Some(wait) = wait {
            match timeout(wait, product).await {
                Ok(Ok(Some(product))) => return Ok(show(product)),
                Ok(Ok(None)) | Err(_) => {}
                Ok(Err(error)) => {
                    let cause = format!("it is stored, as scrap: {error}");
                    return Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, cause));
                }
            }
        }
        Ok((StatusCode::ACCEPTED, Json(receipt)).into_response())
    }

    /// The body, and its share of the port's buffer.
    async fn read(
        &self,
        headers: &HeaderMap,
        mut body: Incoming,
        limit: usize,
    ) -> Result<(Vec<u8>, OwnedSemaphorePermit), Refusal> {
        check_encoding(headers)
            .map_err(|cause| Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause))?;
        let reserve = |bytes: usize| {
            self.buffer.clone().try_acquire_many_owned(bytes as u32).map_err(|_| {
                let cause = "too many large requests are under way; send it again later";
                Refusal::new(StatusCode::TOO_MANY_REQUESTS, cause)
            })
        };
        let (mut bytes, mut capacity) = (Vec::new(), reserve(0)?);
        while body.size_hint().lower().saturating_add(bytes.len() as u64) <= limit as u64 {
            let Some(frame) = body.frame().await else { return Ok((bytes, capacity)) };
            let frame = frame.map_err(|why| Refusal::bad(format!("the body broke off: {why}")))?;
            let data = frame.into_data().unwrap_or_default();
            capacity.merge(reserve(data.len())?);
            bytes.extend_from_slice(&data);
        }
        let cause =
            format!("the body is past the source's `max_body` of {}", ByteSize(limit as u64));
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause))
    }
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Invalid(cause) => Self::bad(cause),
            Rejection::Full(cause) => Self::new(StatusCode::TOO_MANY_REQUESTS, cause),
            Rejection::Unavailable => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "it cannot be stored now; send it again")
            }
        }
    }
}

fn show(Product { value, timed_out, .. }: Product) -> Response {
    let timed_out = timed_out.map(|limit| [("millrace-timed-out", limit.as_str())]);
    (timed_out, [(header::CONTENT_TYPE, content_type(&value))], value).into_response()
}

fn refuse(Refusal(status, error): Refusal) -> Response {
    let advice = match status {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "POST, PUT")),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            Some((header::RETRY_AFTER, "1"))
        }
        _ => None,
    };
    let advice = advice.map(|(name, value)| [(name, HeaderValue::from_static(value))]);
    (status, advice, Json(serde_json::json!({ "error": error }))).into_response()
}
