//! One request to the API, and its reply.

use std::time::Duration;

use axum::body::Body;
use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Failure;
use crate::Error;
use crate::api::form::Packed;
use crate::api::params::{Span, Wait};
use crate::client::requests::Handout;
use crate::message::Batch;
use crate::net::http_client::with_causes;

/// Why a request has no answer.
#[derive(Debug)]
pub enum Fault {
    /// The connection broke, so it may or may not have taken effect.
    Lost(String),
    Refused(Error),
}

pub type Called<T> = Result<T, Fault>;

impl Fault {
    pub fn lost(error: &(impl std::error::Error + 'static)) -> Self {
        Self::Lost(with_causes(error))
    }

    pub fn failed(cause: impl ToString) -> Self {
        Self::Refused(Error::failed(cause))
    }

    /// Whether the host went away, which leaves its store to the next host or to this command.
    pub fn is_host_gone(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::Refused(Error::Stopped))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(error) => error.into(),
            Fault::Lost(cause) => Self::failed(format!(
                "lost the host, so the last request may or may not have taken effect: {cause}"
            )),
        }
    }
}

#[derive(Clone)]
pub struct Call {
    method: Method,
    path: String,
    query: Vec<String>,
    headers: HeaderMap,
    body: Bytes,
    /// How long a running host may wait before it answers. With no host, nothing would come.
    timeout: Option<Duration>,
}

impl Call {
    pub fn new(method: Method, path: &str) -> Self {
        let (query, headers, body, timeout) = Default::default();
        Self { method, path: format!("/v1/{path}"), query, headers, body, timeout }
    }

    /// `verb` of the node `name`, whose kind's plural is `kinds`.
    pub fn node(method: Method, kinds: &str, name: &str, verb: &str) -> Self {
        let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
        Self::new(method, format!("{kinds}/{name}/{verb}").trim_end_matches('/'))
    }

    /// `verb` of one queue, or of all.
    pub fn queue(method: Method, name: Option<&str>, verb: &str) -> Self {
        match name {
            Some(name) => Self::node(method, "queues", "-", verb).param("queue", name),
            None => Self::new(method, &format!("all-queues/{verb}")),
        }
    }

    pub fn with(mut self, group: &impl Serialize) -> Self {
        let pairs = serde_html_form::to_string(group).expect("a group is flat");
        self.query.extend(Some(pairs).filter(|pairs| !pairs.is_empty()));
        self
    }

    pub fn param(self, name: &str, value: impl Serialize) -> Self {
        self.with(&[(name, value)])
    }

    pub fn header(mut self, name: &'static str, value: impl Into<HeaderValue>) -> Self {
        self.headers.insert(HeaderName::from_static(name), value.into());
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn timeout(self, time: Duration) -> Self {
        Self { timeout: Some(time), ..self }
    }

    /// `base` is empty, or a URL without a final slash.
    pub fn request(&self, base: &str, may_wait: bool) -> Result<Request<Bytes>, Error> {
        let call = self.clone().with(&Wait { wait: self.timeout.filter(|_| may_wait).map(Span) });
        let uri = format!("{base}{}?{}", call.path, call.query.join("&"));
        let request = Request::builder().method(call.method).uri(uri.trim_end_matches('?'));
        let mut request = request
            .body(call.body)
            .map_err(|error| Error::invalid(format!("the options make no request: {error}")))?;
        *request.headers_mut() = call.headers;
        Ok(request)
    }
}

/// A reply that is not a refusal, read as it comes.
pub struct Reply {
    pub status: StatusCode,
    body: Body,
    buffer: BytesMut,
}

fn foreign(error: impl std::fmt::Display) -> Fault {
    Fault::failed(format!("the reply is not one that this release's host gives: {error}"))
}

impl Reply {
    pub async fn of(response: Response<Body>) -> Called<Self> {
        let status = response.status();
        let reply = Self { status, body: response.into_body(), buffer: BytesMut::new() };
        if status.is_success() {
            return Ok(reply);
        }
        Err(serde_json::from_slice::<Error>(&reply.bytes().await?)
            .map_or_else(|_| foreign(status), Fault::from))
    }

    /// Returns false at the end. It is cancel-safe.
    async fn read_more(&mut self) -> Called<bool> {
        let Some(frame) = self.body.frame().await else { return Ok(false) };
        let frame = frame.map_err(|error| Fault::lost(&error))?;
        self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        Ok(true)
    }

    pub async fn bytes(mut self) -> Called<Bytes> {
        while self.read_more().await? {}
        Ok(self.buffer.freeze())
    }

    /// The next bytes, however many have come.
    pub async fn chunk(&mut self) -> Called<Option<Bytes>> {
        Ok(self.read_more().await?.then(|| self.buffer.split().freeze()))
    }

    pub async fn json<T: DeserializeOwned>(self) -> Called<T> {
        serde_json::from_slice(&self.bytes().await?).map_err(foreign)
    }

    /// The next line of a stream, with its line break.
    pub async fn line(&mut self) -> Called<Option<Bytes>> {
        let mut searched = 0;
        let end = loop {
            match memchr::memchr(b'\n', &self.buffer[searched..]) {
                Some(at) => break searched + at,
                None => searched = self.buffer.len(),
            }
            if !self.read_more().await? {
                return if searched == 0 { Ok(None) } else { Err(foreign("it ends in mid-line")) };
            }
        };
        let line = self.buffer.split_to(end + 1).freeze();
        if line.starts_with(br#"{"kind":""#) {
            return Err(parse::<Error>(&line)?.into());
        }
        Ok(Some(line))
    }

    /// The next frame of a reply in the batch form. It is empty at the end.
    pub async fn handouts(&mut self) -> Called<Vec<Handout>> {
        let mut handouts = Vec::new();
        let Some(line) = self.line().await? else { return Ok(handouts) };
        for Packed { queue, lease, bytes } in parse::<Vec<Packed>>(&line)? {
            while self.buffer.len() < bytes {
                if !self.read_more().await? {
                    return Err(foreign("it ends in mid-batch"));
                }
            }
            let messages = Batch::decode(&self.buffer[..bytes]).map_err(foreign)?.into();
            self.buffer.advance(bytes);
            handouts.push(Handout { queue, messages, lease });
        }
        Ok(handouts)
    }
}

pub fn parse<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> Called<T> {
    serde_json::from_slice(json).map_err(foreign)
}
