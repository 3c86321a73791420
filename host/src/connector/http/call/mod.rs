//! One HTTP call, as sinks, stages and loopers make it. Retries, rate and pauses are the engine's.

mod answer;
pub(crate) mod auth;
mod exchange;
mod expression;
pub(super) mod secrets;
pub(super) mod settings;
pub(super) mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use reqwest::{Client, Url};
use serde::de::IgnoredAny;

pub(super) use self::answer::{Answer, List};
use self::auth::Auth;
pub(super) use self::exchange::Exchange;
pub(super) use self::expression::Expression;
use crate::connector::{Resource, StandIn};
use crate::engine::roles::{Concurrent, Crash, Fault, FaultKind, Handled, Handler};
use crate::message::{Batch, Id, Message, field, trace};
use crate::net::http_client;
use crate::net::tls::Tls;
use crate::template::{HeaderTemplate, Template, UrlTemplate};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

#[derive(Clone, Debug, PartialEq)]
pub struct CallSpec {
    /// A user and password become Basic authentication.
    pub url: UrlTemplate,
    pub method: Method,
    /// Without a `Content-Type`, each body's own is sent: JSON, text or bytes.
    pub headers: Vec<(HeaderName, HeaderTemplate)>,
    pub auth: Option<Auth>,
    pub tls: Option<Tls>,
    /// A jq expression that yields the body. By default that is the value, and a `GET` has none.
    pub body: Option<String>,
    /// For each request, from connecting to the end of the answer.
    pub timeout: Duration,
    /// The most bytes of an answer that is used.
    pub max_answer: usize,
    /// What these statuses mean, in place of their defaults.
    pub status: BTreeMap<StatusCode, Meaning>,
    /// A jq expression that must be true of a 2xx answer.
    pub success: Option<String>,
}

/// What a status means for a message.
#[derive(Clone, Debug, PartialEq)]
pub enum Meaning {
    Ok,
    Fault(FaultKind),
    /// It leaves a stage by the output of this name.
    Output(String),
}

impl CallSpec {
    /// A call with the default settings.
    pub fn new(method: Method, url: UrlTemplate) -> Self {
        Self {
            url,
            method,
            headers: Vec::new(),
            auth: None,
            tls: None,
            body: None,
            timeout: settings::TIMEOUT.default_value(),
            max_answer: settings::MAX_ANSWER.default_value(),
            status: BTreeMap::new(),
            success: None,
        }
    }

    /// The files that its client is made from.
    pub(super) fn resources(&self) -> Vec<Resource<'_>> {
        self.tls.iter().flat_map(Tls::files).map(Resource::Credential).collect()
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

    /// The request for `message`, without a body.
    pub(super) fn fill(&self, message: Message<'_>) -> Result<Request, Fault> {
        let cannot = |why| Fault::failed(format_args!("cannot fill in the URL: {why}"));
        let (url, mut headers) = (self.url.fill(message).map_err(cannot)?, HeaderMap::new());
        for (name, value) in &self.headers {
            let cannot =
                |why| Fault::failed(format_args!("cannot fill in the header `{name}`: {why}"));
            let value = value.fill(message).map_err(cannot)?;
            headers.try_append(name, value).map_err(|why| cannot(why.to_string()))?;
        }
        let context = trace::headers(message.properties).filter_map(|(name, value)| {
            Some((HeaderName::from_static(name), HeaderValue::try_from(value).ok()?))
        });
        Ok(Request { url, headers, trace: context.collect(), body: None, id: message.id })
    }
}

/// A request as it was filled in. Its login is added as it is sent.
#[derive(Clone)]
pub(super) struct Request {
    pub url: Url,
    pub headers: HeaderMap,
    /// Apart from the other headers, as it makes no difference to a cache or to a batch.
    pub trace: HeaderMap,
    pub body: Option<Bytes>,
    /// Its `Idempotency-Key`.
    pub id: Id,
}

/// Makes the calls of one node, any number at once.
pub(super) struct Caller {
    pub spec: CallSpec,
    client: Client,
    /// For logins, to which the node's own `tls` does not apply.
    shared_client: Client,
    stand_in: Option<Arc<dyn StandIn>>,
    body: Option<Expression>,
    success: Option<Expression>,
}

impl Caller {
    /// `shared_client` comes from [`http_client::new`]. Nodes with clones of one share its connections.
    pub fn new(spec: &CallSpec, shared_client: Client) -> Result<Self, String> {
        let start = |name, code: &Option<String>| {
            code.as_deref().map(|code| Expression::start(name, code)).transpose()
        };
        let (body, success) = (start("body", &spec.body)?, start("success", &spec.success)?);
        let client = http_client::own_or(spec.tls.as_ref(), &shared_client)?;
        Ok(Self { spec: spec.clone(), client, shared_client, stand_in: None, body, success })
    }

    /// With a stand-in, it sends nothing, and fetches no token.
    pub fn asking(mut self, stand_in: Option<Arc<dyn StandIn>>) -> Self {
        if stand_in.is_some() && matches!(self.spec.auth, Some(Auth::OAuth2(_))) {
            self.spec.auth = Some(Auth::Fixed(HeaderValue::from_static("Bearer test")));
        }
        Self { stand_in, ..self }
    }

    pub fn now(&self) -> Instant {
        self.stand_in.as_ref().map_or_else(Instant::now, |stand_in| stand_in.now())
    }

    /// The request for one message. A string that `body` yields is sent as its text.
    pub async fn prepare(&self, message: Message<'_>) -> Result<Request, Fault> {
        let request = self.spec.fill(message)?;
        let body = match self.made_body(message).await? {
            Some(json) => Some(field::text(&json).map_err(Fault::failed)?.into_owned().into()),
            None if self.spec.method == Method::GET => None,
            None => Some(Bytes::copy_from_slice(message.value)),
        };
        Ok(Request { body, ..request })
    }

    /// The JSON that `body` yields, if there is such an expression.
    pub async fn made_body(&self, message: Message<'_>) -> Result<Option<String>, Fault> {
        let Some(expression) = &self.body else { return Ok(None) };
        match <[_; 1]>::try_from(expression.run(message).await?) {
            Ok([body]) => Ok(Some(body)),
            Err(all) => {
                Err(Fault::failed(format_args!("`body` yields {} values, not one", all.len())))
            }
        }
    }

    /// Sends `request`, and returns once the head of its answer has come.
    pub async fn send<'a>(&'a self, request: &'a Request) -> Result<Exchange<'a>, Fault> {
        let oauth2 = match &self.spec.auth {
            None => return self.send_once(request, None).await,
            Some(Auth::Fixed(login)) => return self.send_once(request, Some(login)).await,
            Some(Auth::OAuth2(oauth2)) => oauth2,
        };
        let mut is_repeat = false;
        loop {
            let token = oauth2.token(&self.shared_client).await?;
            let exchange = self.send_once(request, Some(&token.header)).await?;
            if exchange.status() != StatusCode::UNAUTHORIZED {
                token.note_accepted();
                return Ok(exchange);
            }
            if is_repeat || !token.retire() {
                return Ok(exchange);
            }
            exchange.discard().await;
            is_repeat = true;
        }
    }

    async fn send_once<'a>(
        &'a self,
        request: &'a Request,
        login: Option<&HeaderValue>,
    ) -> Result<Exchange<'a>, Fault> {
        let method = &self.spec.method;
        let mut builder = self.client.request(method.clone(), request.url.clone());
        if method != Method::GET {
            builder = builder.header(IDEMPOTENCY_KEY, request.id.to_string());
        }
        if let Some(body) = &request.body {
            let own_type = HeaderValue::from_static(content_type(body));
            builder = builder.header(header::CONTENT_TYPE, own_type).body(body.clone());
        }
        if let Some(login) = login {
            builder = builder.header(header::AUTHORIZATION, login);
        }
        let builder = builder.headers(request.trace.clone());
        let builder = builder.headers(request.headers.clone()).timeout(self.spec.timeout);
        let unanswered = |error| self.unanswered(error);
        let response = match &self.stand_in {
            None => builder.send().await.map_err(unanswered)?,
            Some(stand_in) => stand_in.call(&builder.build().map_err(unanswered)?)?,
        };
        Ok(Exchange::new(self, request, login.cloned(), response))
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
        let fix = match &why {
            why if why.contains("UnknownIssuer") => "; name the server's authority in `tls.ca`",
            why if why.contains("CertificateRequired") => "; give `tls.cert` and `tls.key`",
            _ => "",
        };
        Fault { delay, ..Fault::unavailable(format_args!("no answer from {origin}: {why}{fix}")) }
    }
}

pub fn content_type(value: &[u8]) -> &'static str {
    match str::from_utf8(value) {
        Ok(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => "application/json",
        Ok(_) => "text/plain; charset=utf-8",
        Err(_) => "application/octet-stream",
    }
}

/// The one handler of a node whose calls are concurrent.
pub struct Shared<T>(pub(super) Arc<T>);

impl<T: Concurrent + 'static> Handler for Shared<T> {
    fn max_batch(&self) -> usize {
        1
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        tokio::runtime::Handle::current().block_on(self.0.call(batch, out));
        Ok(())
    }

    fn as_concurrent(&self) -> Option<Arc<dyn Concurrent>> {
        Some(self.0.clone())
    }
}
