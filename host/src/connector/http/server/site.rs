//! The sources at one port, and the way of a request through one.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use bytes::Bytes;
use http::request::Parts;
use http::{Request, StatusCode};
use jiff::Timestamp;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::body::{Body, is_gzipped};
use super::{Asked, Intake, Outcome, Receipt, Stored, Webhook, response};
use crate::connector::http::source::{Head, Messages, ReplySpec, is_form};
use crate::connector::{HttpSourceSpec, Refusal};
use crate::message::Id;
use crate::net::tls::Acceptor;

/// The most that the bodies at a port take together, before their senders may be known.
const MAX_BUFFERED_BYTES: usize = 256 << 20;

pub struct Site {
    /// Of sources that share a port, the largest of each holds.
    pub max_connections: usize,
    pub timeout: Duration,
    pub tls: Option<Arc<Acceptor>>,
    /// In the order in which their paths are tried.
    sources: Vec<Source>,
    buffer: Arc<Semaphore>,
    intake: Arc<dyn Intake>,
}

struct Source {
    webhook: Webhook,
    /// The name that ids derive from, so that a resend is known after a rename.
    first_name: OnceCell<String>,
}

/// What has come of a request that is stored.
enum Taken {
    Answered(Response),
    Unanswered(Receipt),
}

impl Site {
    pub fn new<'a>(
        webhooks: impl Iterator<Item = &'a Webhook>,
        tls: Option<Arc<Acceptor>>,
        intake: Arc<dyn Intake>,
    ) -> Self {
        let source = |webhook| Source { webhook, first_name: OnceCell::new() };
        let mut sources = Vec::from_iter(webhooks.cloned().map(source));
        sources.sort_by_key(|source| source.webhook.spec.precedence());
        let specs = || sources.iter().map(|source| &source.webhook.spec);
        let wanted = specs().map(|spec| spec.max_connections).max().unwrap_or_default();
        // Strangers must leave the host enough descriptors for its own work.
        let spare = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |it| it as usize / 4);
        Self {
            max_connections: wanted.min(spare),
            timeout: specs().map(|spec| spec.timeout).max().unwrap_or_default(),
            tls,
            sources,
            buffer: Arc::new(Semaphore::new(MAX_BUFFERED_BYTES)),
            intake,
        }
    }

    /// Whether a connection that was made to `other` has passed the same checks.
    pub fn has_tls_of(&self, other: &Self) -> bool {
        self.tls.as_ref().map(|it| &it.spec) == other.tls.as_ref().map(|it| &it.spec)
    }

    pub async fn answer(
        &self,
        request: Request<impl http_body::Body<Data = Bytes, Error: Display> + Unpin>,
    ) -> Response {
        let (parts, incoming) = request.into_parts();
        let source = self.sources.iter().find(|it| it.webhook.spec.has_path(parts.uri.path()));
        let taken = match source {
            Some(source) => self.take(source, &parts, incoming).await,
            None => Err(Refusal::new(StatusCode::NOT_FOUND, "no source has this path")),
        };
        taken.unwrap_or_else(|why| response::refusal(why, source.map(|it| &it.webhook.spec)))
    }

    async fn take(
        &self,
        Source { webhook, first_name }: &Source,
        parts: &Parts,
        incoming: impl http_body::Body<Data = Bytes, Error: Display> + Unpin,
    ) -> Result<Response, Refusal> {
        let Webhook { name, spec, naming } = webhook;
        if !spec.methods.contains(&parts.method) {
            let cause = format!("send with {}", response::methods(spec, " or "));
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, cause));
        }
        let head = Head::new(spec, parts)?;
        if let Some(response) = response::standard_handshake(spec, &head) {
            return Ok(response);
        }
        spec.guard.check_head(head.headers)?;
        let body = self.verified_body(spec, &head, incoming).await?;
        if let Some(response) = response::slack_handshake(spec, &head, &body.bytes) {
            return Ok(response);
        }
        let first_name = first_name.get_or_try_init(|| self.intake.first_name(name)).await?;
        let messages = spec.messages(first_name, naming, &head, &body.bytes)?;
        let (is_form, capacity) = (is_form(head.headers, &body.bytes), body.into_capacity());
        let taken = match &spec.reply {
            Some(reply) => self.request(name, reply, messages, capacity).await?,
            None => self.submit(webhook, messages, capacity).await?,
        };
        Ok(match taken {
            Taken::Answered(response) => response,
            Taken::Unanswered(receipt) => response::stored(spec, is_form, receipt),
        })
    }

    /// The body, inflated, if it has the signature that the source asks for.
    async fn verified_body(
        &self,
        spec: &HttpSourceSpec,
        head: &Head<'_>,
        incoming: impl http_body::Body<Data = Bytes, Error: Display> + Unpin,
    ) -> Result<Body, Refusal> {
        let (is_gzipped, now) = (is_gzipped(head.headers)?, Timestamp::now());
        let read = timeout(spec.timeout, Body::read(incoming, &self.buffer, spec.max_body));
        let body = read.await.map_err(|_| {
            let cause = format!("the body took longer than {:?}", spec.timeout);
            Refusal::new(StatusCode::REQUEST_TIMEOUT, cause)
        })??;
        let verify = |body: &Body| match spec.guard.signature() {
            Some(signature) => signature.verify(head, &body.bytes, now),
            None => Ok(()),
        };
        let as_sent = verify(&body);
        if !is_gzipped {
            return as_sent.map(|()| body);
        }
        // Some senders sign and then compress, and some do the reverse.
        let body = body.inflate().await?;
        as_sent.or_else(|_| verify(&body)).map(|()| body)
    }

    async fn submit(
        &self,
        Webhook { name, spec, .. }: &Webhook,
        Messages { batch, identified }: Messages,
        capacity: OwnedSemaphorePermit,
    ) -> Result<Taken, Refusal> {
        if batch.is_empty() {
            let receipt = Receipt { accepted: 0, duplicates: 0, id: Id::default() };
            return Ok(Taken::Unanswered(receipt));
        }
        // Several parts have no one product.
        let wait = spec.wait.filter(|_| batch.len() == 1);
        let Stored { receipt, product } =
            self.intake.submit(name, batch, identified, wait.is_some()).await?;
        drop(capacity);
        let Some(wait) = wait else { return Ok(Taken::Unanswered(receipt)) };
        match timeout(wait, product).await {
            Ok(Ok(Some(product))) => Ok(Taken::Answered(response::product(product))),
            Ok(Ok(None)) | Err(_) => Ok(Taken::Unanswered(receipt)),
            Ok(Err(error)) => {
                let cause = format!("it is stored, as scrap: {error}");
                Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, cause))
            }
        }
    }

    async fn request(
        &self,
        name: &str,
        ReplySpec { from, within }: &ReplySpec,
        Messages { batch, identified }: Messages,
        capacity: OwnedSemaphorePermit,
    ) -> Result<Taken, Refusal> {
        if batch.len() != 1 {
            return Err(Refusal::bad("this source replies, so send one message in each request"));
        }
        // The id is all that a stranger learns of a failure, and an operator can look it up.
        let id = batch.get(0).id;
        let failed = || Refusal::new(StatusCode::BAD_GATEWAY, format!("request {id} has failed"));
        let exchange = async {
            let Asked { receipt, answer } = self.intake.request(name, batch, identified).await?;
            drop(capacity);
            match answer.await {
                Outcome::Output(outputs) => match outputs.iter().next().map(response::output) {
                    Some(Ok(response)) => Ok(Taken::Answered(response)),
                    Some(Err(cause)) => {
                        tracing::warn!(node = name, "cannot reply with `{from}`'s output: {cause}");
                        Err(failed())
                    }
                    None => Ok(Taken::Unanswered(receipt)),
                },
                Outcome::Failed => Err(failed()),
                Outcome::Unknown => Ok(Taken::Unanswered(receipt)),
            }
        };
        timeout(*within, exchange).await.unwrap_or_else(|_| {
            let cause =
                format!("request {id} had no answer within {within:?}, and may yet be done");
            Err(Refusal::new(StatusCode::GATEWAY_TIMEOUT, cause))
        })
    }
}
