//! Tokens by the client credentials grant of RFC 6749, section 4.4.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use http::{HeaderMap, HeaderValue, header};
use parking_lot::Mutex;
use reqwest::{Client, Url};
use serde_json::Value;

use super::{basic, bearer};
use crate::connector::http::call::exchange::read_up_to;
use crate::connector::http::call::secrets::Secrets;
use crate::connector::http::call::status::retry_after;
use crate::engine::roles::Fault;
use crate::net::http_client;
use crate::net::tls::Tls;
use crate::template::url_escaped;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// A token is renewed in the last quarter of its life, and no longer sent in the last tenth, up to
/// these lengths.
const MAX_RENEWAL_LEAD: Duration = Duration::from_secs(300);
const MAX_EXPIRY_LEAD: Duration = Duration::from_secs(10);

/// For this long after a request for a token has failed, its fault is every caller's.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);

/// An API that refuses every token gets a new one at most this often.
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);

/// The clients that some config has. Nodes that a reload leaves running share a token with those
/// that it starts, as some servers revoke a client's token when they issue the next.
static CLIENTS: Mutex<Vec<Weak<OAuth2>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ClientAuth {
    Basic,
    Body,
}

#[derive(PartialEq)]
pub(super) struct Grant {
    pub url: Url,
    pub client_id: String,
    pub client_secret: String,
    pub client_auth: ClientAuth,
    pub params: Vec<(String, String)>,
    pub tls: Option<Tls>,
}

pub struct OAuth2 {
    grant: Grant,
    token: Mutex<Option<Arc<Token>>>,
    /// Is held while a token is asked for. It has the latest failure, and when that came.
    renewal: Arc<tokio::sync::Mutex<Option<(Instant, Fault)>>>,
}

pub struct Token {
    pub header: HeaderValue,
    asked_at: Instant,
    /// Without one, it serves until it is refused.
    lifetime: Option<Duration>,
    replaces_refused: bool,
    is_accepted: AtomicBool,
    is_retired: AtomicBool,
}

impl Token {
    pub fn note_accepted(&self) {
        self.is_accepted.store(true, Relaxed);
    }

    /// Takes it out of use after a 401, unless another would fare no better. Returns whether it did.
    pub fn retire(&self) -> bool {
        let is_futile = self.replaces_refused
            && !self.is_accepted.load(Relaxed)
            && self.asked_at.elapsed() < REFUSAL_PAUSE;
        self.is_retired.fetch_or(!is_futile, Relaxed);
        !is_futile
    }

    fn is_fresh(&self) -> bool {
        self.outlasts(|lifetime| (lifetime / 4).min(MAX_RENEWAL_LEAD))
    }

    fn is_usable(&self) -> bool {
        self.outlasts(|lifetime| (lifetime / 10).min(MAX_EXPIRY_LEAD))
    }

    fn outlasts(&self, lead: fn(Duration) -> Duration) -> bool {
        !self.is_retired.load(Relaxed)
            && self.lifetime.is_none_or(|it| self.asked_at.elapsed() < it - lead(it))
    }
}

impl OAuth2 {
    pub(super) fn shared(grant: Grant) -> Arc<Self> {
        let mut clients = CLIENTS.lock();
        clients.retain(|client| client.strong_count() > 0);
        let known = clients.iter().filter_map(Weak::upgrade).find(|it| it.grant == grant);
        known.unwrap_or_else(|| {
            let new = Arc::new(Self { grant, token: Mutex::default(), renewal: Arc::default() });
            clients.push(Arc::downgrade(&new));
            new
        })
    }

    /// A token to send. No call waits for the renewal of one that still serves.
    pub async fn token(self: &Arc<Self>, client: &Client) -> Result<Arc<Token>, Fault> {
        let Some(token) = self.current().filter(|token| token.is_usable()) else {
            return self.renew(client, &mut *self.renewal.lock().await).await;
        };
        if !token.is_fresh()
            && let Ok(mut failure) = self.renewal.clone().try_lock_owned()
        {
            let (this, client) = (self.clone(), client.clone());
            // If this fails until the token has run out, its callers get the fault.
            tokio::spawn(async move { this.renew(&client, &mut failure).await.ok() });
        }
        Ok(token)
    }

    fn current(&self) -> Option<Arc<Token>> {
        self.token.lock().clone()
    }

    /// Those who waited for their turn get what came of the request before them.
    async fn renew(
        &self,
        client: &Client,
        failure: &mut Option<(Instant, Fault)>,
    ) -> Result<Arc<Token>, Fault> {
        let old = self.current();
        if let Some(token) = old.as_ref().filter(|token| token.is_fresh()) {
            return Ok(token.clone());
        }
        if let Some((since, fault)) = failure
            && since.elapsed() < fault.delay.unwrap_or_default().max(FAILURE_PAUSE)
        {
            let delay = fault.delay.map(|delay| delay.saturating_sub(since.elapsed()));
            return Err(Fault { delay, ..fault.clone() });
        }
        let asked_at = Instant::now();
        let issued = self.grant.ask(client).await;
        *failure = issued.as_ref().err().map(|fault| (Instant::now(), fault.clone()));
        let (header, lifetime) = issued?;
        let token = Arc::new(Token {
            header,
            asked_at,
            lifetime,
            replaces_refused: old.is_some_and(|old| old.is_retired.load(Relaxed)),
            is_accepted: false.into(),
            is_retired: false.into(),
        });
        *self.token.lock() = Some(token.clone());
        Ok(token)
    }
}

impl Grant {
    /// A token's header and lifetime. No message is to blame for a fault, and none would fare better.
    async fn ask(&self, client: &Client) -> Result<(HeaderValue, Option<Duration>), Fault> {
        let fault = |why: String, delay: Option<Duration>| Fault {
            delay: delay.or(Some(Duration::ZERO)),
            ..Fault::unavailable(format_args!("no token from {}: {why}", self.origin()))
        };
        let unanswered = |error| fault(http_client::describe(error), None);
        let client =
            http_client::own_or(self.tls.as_ref(), client).map_err(|why| fault(why, None))?;
        let mut response = self.request(&client).send().await.map_err(unanswered)?;
        let mut body = Vec::new();
        read_up_to(&mut response, MAX_ANSWER_BYTES, &mut body).await.map_err(unanswered)?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let status = response.status();
        let issued = if status.is_success() { issued(&answer) } else { Err("") };
        issued.map_err(|why| {
            let why = format!("it answered {status}{why}{}", self.explanation(&answer));
            fault(why, retry_after(response.headers(), SystemTime::now()))
        })
    }

    fn request(&self, client: &Client) -> reqwest::RequestBuilder {
        let mut request = client.post(self.url.clone()).timeout(TIMEOUT);
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.params.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        match self.client_auth {
            ClientAuth::Basic => request = request.header(header::AUTHORIZATION, self.login()),
            ClientAuth::Body => form
                .extend([("client_id", &*self.client_id), ("client_secret", &self.client_secret)]),
        }
        request
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(serde_html_form::to_string(form).expect("pairs of text make a form"))
    }

    /// Section 2.3.1 has the id and the secret escaped first, unlike plain Basic authentication.
    fn login(&self) -> HeaderValue {
        let [id, secret] =
            [&self.client_id, &self.client_secret].map(|it| url_escaped(it).to_string());
        basic(&id, &secret)
    }

    /// The error of section 5.2. The rest of an answer is never quoted, as it may hold a token.
    fn explanation(&self, answer: &Value) -> String {
        let headers = HeaderMap::from_iter([(header::AUTHORIZATION, self.login())]);
        let secrets = Secrets { url: &self.url, headers: &headers };
        let texts = ["error", "error_description"].into_iter().filter_map(|it| answer[it].as_str());
        texts.map(|text| format!(": {}", secrets.quote(text.as_bytes()))).collect()
    }

    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

/// Reads the answer of section 5.1. The error goes on from "it answered 200 OK".
fn issued(answer: &Value) -> Result<(HeaderValue, Option<Duration>), &'static str> {
    let header = answer["access_token"].as_str().and_then(bearer);
    let header = header.ok_or(", but not with JSON that has an `access_token`")?;
    if answer["token_type"].as_str().is_some_and(|it| !it.eq_ignore_ascii_case("bearer")) {
        return Err(", but its `token_type` is not Bearer");
    }
    // Some servers put the number in quotes.
    let seconds = &answer["expires_in"];
    let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.parse().ok());
    let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Ok((header, lifetime.filter(|lifetime| !lifetime.is_zero())))
}

impl PartialEq for OAuth2 {
    fn eq(&self, other: &Self) -> bool {
        self.grant == other.grant
    }
}

impl fmt::Debug for OAuth2 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OAuth2").field(&self.grant.origin()).finish()
    }
}
