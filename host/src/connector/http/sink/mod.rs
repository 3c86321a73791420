//! Sends each message as the body of a request. Retries, rate and pauses are the engine's.

mod secrets;
mod settings;
mod status;
mod success;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use http::header::{self, HeaderMap, HeaderName};
use http::{Method, StatusCode};
use reqwest::{Client, Response, Url};
use serde::de::IgnoredAny;
use tokio::runtime::Handle;

use self::secrets::Secrets;
pub(crate) use self::settings::SINK;
use self::success::Success;
use crate::engine::roles::{Crash, Fault, FaultKind, Handled, Handler};
use crate::message::{Batch, Message};
use crate::net::http_client;
use crate::template::{HeaderTemplate, Template, UrlTemplate};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// A response is read to its end so that its connection can be used again. Past these, a new
/// connection is cheaper.
const MAX_RESPONSE_BYTES: usize = 64 << 10;
const RESPONSE_TIME: Duration = Duration::from_secs(2);

/// The most of an answer that `success` is run on.
const MAX_ANSWER_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct HttpSinkSpec {
    /// A user and password become Basic authentication.
    pub url: UrlTemplate,
    pub method: Method,
    /// Without a `Content-Type`, each value's own is sent: JSON, text or bytes.
    pub headers: Vec<(HeaderName, HeaderTemplate)>,
    /// For each request, from connecting to the response.
    pub timeout: Duration,
    /// What these statuses mean, in place of their defaults. `None` is a delivery.
    pub status: BTreeMap<StatusCode, Option<FaultKind>>,
    /// A jq expression that must be true of a 2xx answer.
    pub success: Option<String>,
}

impl HttpSinkSpec {
    /// A `POST` with the default settings.
    pub fn new(url: UrlTemplate) -> Self {
        Self {
            url,
            method: settings::METHOD.default_value(),
            headers: Vec::new(),
            timeout: settings::TIMEOUT.default_value(),
            status: BTreeMap::new(),
            success: None,
        }
    }

    /// An entry of `headers`. The error is the fix, and does not repeat the value.
    pub fn header(name: &str, value: Template) -> Result<(HeaderName, HeaderTemplate), String> {
        // A name that is not one may be a whole header, value and all.
        let name = HeaderName::try_from(name)
            .map_err(|_| "a header's name may hold no space or colon; give its value apart")?;
        if [IDEMPOTENCY_KEY, header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&name) {
            return Err(format!("the header `{name}` is set for each message; remove it"));
        }
        let value = HeaderTemplate::new(value).ok_or_else(|| {
            format!("the header `{name}` holds a line break, or is not printable ASCII; mend that")
        })?;
        Ok((name, value))
    }

    fn fill(&self, message: Message<'_>) -> Result<(Url, HeaderMap), String> {
        let url = self.url.fill(message).map_err(|why| format!("cannot fill in the URL: {why}"))?;
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let cannot = |why| format!("cannot fill in the header `{name}`: {why}");
            let value = value.fill(message).map_err(cannot)?;
            headers.try_append(name, value).map_err(|_| "there are too many headers")?;
        }
        Ok((url, headers))
    }
}

pub struct HttpSink {
    client: Client,
    spec: HttpSinkSpec,
    success: Option<Success>,
}

impl HttpSink {
    /// `client` comes from [`http_client::new`]. Sinks with clones of one share its connections.
    pub fn new(spec: &HttpSinkSpec, client: Client) -> Result<Self, String> {
        let success = spec.success.as_deref().map(Success::start).transpose()?;
        Ok(Self { client, spec: spec.clone(), success })
    }

    async fn send(&mut self, message: Message<'_>) -> Result<(), Fault> {
        let (url, headers) = self.spec.fill(message).map_err(Fault::failed)?;
        let request = self.client.request(self.spec.method.clone(), url.clone());
        let mut response = request
            .header(header::CONTENT_TYPE, content_type(message.value))
            .header(IDEMPOTENCY_KEY, message.id.to_string())
            .headers(headers.clone())
            .body(message.value.to_vec())
            .timeout(self.spec.timeout)
            .send()
            .await
            .map_err(|error| self.unanswered(error))?;
        let (status, secrets) = (response.status(), Secrets { url: &url, headers: &headers });
        let kind =
            self.spec.status.get(&status).copied().unwrap_or_else(|| status::kind(&response));
        let answered = || format!("{} answered {status}", self.spec.url.origin());
        let mut body = Vec::new();
        if kind.is_none()
            && status.is_success()
            && let Some(success) = &mut self.success
        {
            let judged = match read(&mut response, MAX_ANSWER_BYTES, &mut body).await {
                Ok(true) => success.judge(message, &body),
                Ok(false) => Err(Fault::failed(format_args!(
                    "`success` reads at most {} MiB",
                    MAX_ANSWER_BYTES >> 20
                ))),
                Err(error) => Err(Fault::retry(format_args!(
                    "the answer broke off ({})",
                    http_client::describe(error)
                ))),
            };
            return judged.map_err(|fault| {
                let (why, body) = (secrets.quote(fault.error.as_bytes()), secrets.quote(&body));
                Fault { error: format!("{}, but {why}: {body}", answered()), ..fault }
            });
        }
        // The status has settled the outcome, so a body that breaks off is no fault.
        let start = read(&mut response, MAX_RESPONSE_BYTES, &mut body);
        tokio::time::timeout(RESPONSE_TIME, start).await.ok();
        let Some(kind) = kind else { return Ok(()) };
        let mut error = answered();
        if status.is_redirection() {
            error += "; redirects are not followed, so give the sink the final URL";
            if status == StatusCode::FOUND {
                error += r#", or `status = { 302 = "ok" }` if this means delivered"#;
            }
        } else if !body.is_empty() {
            error += &format!(": {}", secrets.quote(&body));
        }
        Err(status::fault(kind, &response, error))
    }

    fn unanswered(&self, error: reqwest::Error) -> Fault {
        // The rest of a request was checked with the config, so a message has made its URL too long.
        if error.is_builder() {
            let why = http_client::describe(error);
            return Fault::failed(format_args!("cannot make the request: {why}"));
        }
        // Without a connection, no other message would fare better.
        let delay = error.is_connect().then_some(Duration::ZERO);
        let (origin, why) = (self.spec.url.origin(), http_client::describe(error));
        Fault { delay, ..Fault::unavailable(format_args!("no answer from {origin}: {why}")) }
    }
}

impl Handler for HttpSink {
    fn max_batch(&self) -> usize {
        1
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        for (index, message) in batch.iter().enumerate() {
            if let Err(fault) = Handle::current().block_on(self.send(message)) {
                out.fail(index, fault);
            }
        }
        Ok(())
    }
}

pub fn content_type(value: &[u8]) -> &'static str {
    match str::from_utf8(value) {
        Ok(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => "application/json",
        Ok(_) => "text/plain; charset=utf-8",
        Err(_) => "application/octet-stream",
    }
}

/// Reads into `body` until it has more than `most` bytes. Returns whether it ended before that.
async fn read(response: &mut Response, most: usize, body: &mut Vec<u8>) -> reqwest::Result<bool> {
    while body.len() <= most {
        let Some(chunk) = response.chunk().await? else { return Ok(true) };
        body.extend_from_slice(&chunk);
    }
    Ok(false)
}
