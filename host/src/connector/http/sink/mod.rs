//! Sends each message, or each batch of them, as the body of a request.

mod batch;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::HeaderName;
use reqwest::Client;

pub(crate) use self::settings::SINK;
pub use super::call::content_type;
use super::call::{CallSpec, Caller, Request, Shared};
use crate::engine::roles::{Concurrent, Fault, Handled};
use crate::engine::settings::Batching;
use crate::message::{Batch, Message};
use crate::template::{HeaderTemplate, Template, UrlTemplate};

#[derive(Clone, Debug, PartialEq)]
pub struct HttpSinkSpec {
    pub call: CallSpec,
    /// With it, a body is a JSON array of messages.
    pub batch: Option<Batching>,
}

impl HttpSinkSpec {
    /// A `POST` with the default settings.
    pub fn new(url: UrlTemplate) -> Self {
        Self { call: CallSpec::new(settings::METHOD.default_value(), url), batch: None }
    }

    /// An entry of `headers`. The error is the fix, and does not repeat the value.
    pub fn header(name: &str, value: Template) -> Result<(HeaderName, HeaderTemplate), String> {
        CallSpec::header(name, value)
    }
}

pub type HttpSink = Shared<Sender>;

impl HttpSink {
    /// Sinks with clones of one `client` share its connections.
    pub fn new(spec: &HttpSinkSpec, client: Client) -> Result<Self, String> {
        Ok(Self::with(Caller::new(&spec.call, client)?, spec.batch))
    }

    fn with(caller: Caller, batch: Option<Batching>) -> Self {
        Self(Arc::new(Sender { caller, batch }))
    }
}

pub struct Sender {
    caller: Caller,
    batch: Option<Batching>,
}

impl Sender {
    async fn send_one(&self, message: Message<'_>) -> Result<(), Fault> {
        self.deliver(&self.caller.prepare(message).await?, message).await
    }

    /// `message` is the first that `request` holds.
    async fn deliver(&self, request: &Request, message: Message<'_>) -> Result<(), Fault> {
        let mut exchange = self.caller.send(request).await?;
        exchange.check_status().await?;
        if exchange.is_judged() {
            return exchange.read(message).await.map(drop);
        }
        exchange.discard().await;
        Ok(())
    }
}

impl Concurrent for Sender {
    fn call<'a>(&'a self, batch: &'a Batch, out: &'a mut Handled) -> BoxFuture<'a, ()> {
        if let Some(limits) = self.batch {
            return Box::pin(async move {
                if let Err((index, fault)) = self.send_arrays(batch, limits).await {
                    out.fail(index, fault);
                    out.fail_from(index + 1, batch, &Fault::deferred());
                }
            });
        }
        Box::pin(async move {
            for index in 0..batch.len() {
                if let Err(fault) = self.send_one(batch.get(index)).await {
                    out.fail(index, fault);
                }
            }
        })
    }
}
