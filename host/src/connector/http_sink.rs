//! Sends each message as the body of a request. Retries, rate and pauses are the engine's.

#[cfg(test)]
mod tests;

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use percent_encoding::percent_decode_str;
use reqwest::{Client, Response, Url};
use serde::de::IgnoredAny;
use tokio::runtime::Handle;

use super::excerpt::{EXCERPT_BYTES, excerpt};
use crate::config::Secret;
use crate::engine::roles::{Crash, Fault, FaultKind, Handled, Handler};
use crate::http_client;
use crate::message::{Batch, Message};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// A server's mistake must not stop a sink for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// A response is read to its end so that its connection can be used again. Past these, a new
/// connection is cheaper.
const MAX_RESPONSE_BYTES: usize = 64 << 10;
const RESPONSE_TIME: Duration = Duration::from_secs(2);

/// Hiding anything shorter would garble a response, and protect nothing.
const MIN_SECRET_BYTES: usize = 4;

/// A part of a URL's path this long is taken for a token, as many webhooks have one there.
const PATH_TOKEN_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct HttpSinkSpec {
    /// Errors show only its scheme, host and port. A user and password become Basic authentication.
    pub url: Secret,
    pub method: Method,
    /// Without a `Content-Type`, each value's own is sent: JSON, text or bytes.
    pub headers: Vec<(String, Secret)>,
    /// For each request, from connecting to the response.
    pub timeout: Duration,
}

impl HttpSinkSpec {
    /// A `POST` with the default settings.
    pub fn new(url: Secret) -> Self {
        Self { url, method: Method::POST, headers: Vec::new(), timeout: Duration::from_secs(30) }
    }

    /// Finds what [`HttpSink::new`] would refuse.
    pub fn check(&self) -> Result<(), String> {
        self.parse().map(drop)
    }

    pub fn check_header(name: &str, value: &str) -> Result<(), String> {
        parse_header(name, value).map(drop)
    }

    fn parse(&self) -> Result<(Url, HeaderMap), String> {
        let url = Url::parse(&self.url.0)
            .map_err(|error| error.to_string())
            .and_then(|url| match url.scheme() {
                "http" | "https" => Ok(url),
                _ => Err("it must begin with `http://` or `https://`".to_owned()),
            })
            .map_err(|why| format!("the URL is not valid: {why}"))?;
        let mut headers = HeaderMap::new();
        for (name, Secret(value)) in &self.headers {
            let (name, value) = parse_header(name, value)?;
            headers.try_append(name, value).map_err(|_| "there are too many headers")?;
        }
        Ok((url, headers))
    }
}

fn parse_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    // A name that is not one may be a whole header, value and all.
    let name = HeaderName::try_from(name)
        .map_err(|_| "a header's name may hold no space or colon; give its value apart")?;
    if [IDEMPOTENCY_KEY, header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&name) {
        return Err(format!("the header `{name}` is set for each message; remove it"));
    }
    let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
        format!("the header `{name}` holds a line break or control character; remove that")
    })?;
    value.set_sensitive(true);
    Ok((name, value))
}

pub struct HttpSink {
    client: Client,
    url: Url,
    method: Method,
    headers: HeaderMap,
    timeout: Duration,
    /// What is hidden in a response, since servers quote what they refuse.
    secrets: Vec<Vec<u8>>,
}

impl HttpSink {
    /// `client` comes from [`http_client::new`]. Sinks with clones of one share its connections.
    pub fn new(spec: &HttpSinkSpec, client: Client) -> Result<Self, String> {
        let (url, headers) = spec.parse()?;
        let secrets = secrets(&url, &spec.headers);
        let (method, timeout) = (spec.method.clone(), spec.timeout);
        Ok(Self { client, url, method, headers, timeout, secrets })
    }

    async fn send(&self, message: Message<'_>) -> Result<(), Fault> {
        let origin = || self.url.origin().ascii_serialization();
        let request = self.client.request(self.method.clone(), self.url.clone());
        let mut response = request
            .header(header::CONTENT_TYPE, content_type(message.value))
            .header(IDEMPOTENCY_KEY, message.id.to_string())
            .headers(self.headers.clone())
            .body(message.value.to_vec())
            .timeout(self.timeout)
            .send()
            .await
            .map_err(|error| {
                let why = http_client::describe(error);
                Fault::unavailable(format_args!("no answer from {}: {why}", origin()))
            })?;
        let body = read_start(&mut response).await;
        let status = response.status();
        let Some(kind) = fault_kind(status) else { return Ok(()) };
        let mut error = format!("{} answered {status}", origin());
        if status.is_redirection() {
            error += "; redirects are not followed, so give the sink the final URL";
        } else if !body.is_empty() {
            error += &format!(": {}", self.quote(&body));
        }
        Err(Fault { kind, delay: retry_after(response.headers(), Timestamp::now()), error })
    }

    fn quote(&self, body: &[u8]) -> String {
        let mut hidden = body.to_vec();
        for secret in &self.secrets {
            for at in memchr::memmem::find_iter(body, secret).take_while(|&at| at < EXCERPT_BYTES) {
                hidden[at..at + secret.len()].fill(b'*');
            }
        }
        excerpt(&hidden)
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

/// Each piece of the URL and headers that may be a credential, as it is sent and as it is meant.
fn secrets(url: &Url, headers: &[(String, Secret)]) -> Vec<Vec<u8>> {
    let decode = |text: &str| percent_decode_str(text).collect::<Vec<u8>>();
    let login = [url.username(), url.password().unwrap_or_default()];
    let query = url.query().unwrap_or_default().split('&');
    let query = query.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    let path = url.path().split('/').filter(|part| part.len() >= PATH_TOKEN_BYTES);
    let words = headers.iter().flat_map(|(_, value)| value.0.split([' ', ',', ';', '=', '"']));
    let pieces = login.into_iter().chain(query).chain(path).chain(words);
    let basic = BASE64_STANDARD.encode(login.map(decode).join(&b':'));
    let forms =
        pieces.flat_map(|piece| [piece.into(), decode(piece), piece.replace('/', "\\/").into()]);
    forms.chain([basic.into()]).filter(|secret| secret.len() >= MIN_SECRET_BYTES).collect()
}

pub fn content_type(value: &[u8]) -> &'static str {
    match str::from_utf8(value) {
        Ok(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => "application/json",
        Ok(_) => "text/plain; charset=utf-8",
        Err(_) => "application/octet-stream",
    }
}

/// The status has settled the outcome, so a body that breaks off is no fault.
async fn read_start(response: &mut Response) -> Vec<u8> {
    let mut body = Vec::new();
    let read = async {
        while body.len() < MAX_RESPONSE_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
    };
    tokio::time::timeout(RESPONSE_TIME, read).await.ok();
    body
}

fn fault_kind(status: StatusCode) -> Option<FaultKind> {
    match status.as_u16() {
        200..=299 => None,
        300..=399 | 401 | 403 | 404 | 429 | 502..=504 => Some(FaultKind::Unavailable),
        408 => Some(FaultKind::Retry),
        400..=499 => Some(FaultKind::Failed),
        _ => Some(FaultKind::Retry),
    }
}

/// The header holds seconds or a date.
fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    let delay = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            DateTimeParser::new().parse_timestamp(text).ok()?.duration_since(now).try_into().ok()?
        }
    };
    Some(delay.min(MAX_RETRY_AFTER))
}
