//! Sends spans to an OpenTelemetry collector, as OTLP in JSON over HTTP.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url};
use serde_json::{Value as Json, json};
use tokio::sync::mpsc;

use super::http_client;
use super::tls::{self, Tls};
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};

const TRACES_PATH: &str = "/v1/traces";
const TIMEOUT: Duration = Duration::from_secs(10);
/// Spans that come while so many wait are dropped.
const MAX_WAITING: usize = 16_384;
const MAX_BATCH: usize = 1024;
/// How long spans gather for a request that is not full.
const GATHER_TIME: Duration = Duration::from_millis(200);
/// How long a stop waits for the last spans to go out.
const FLUSH_TIME: Duration = Duration::from_secs(2);

keys! { pub(crate) TRACING_KEYS:
    TRACING: () = Key::raw("tracing", Shape::Table(KEYS)).doc("Sends [spans](production.md#traces) to a collector.");
}

keys! { KEYS:
    OTLP: Url = Key::parsed("otlp", parse_url).secret().required(r#"add `otlp = "http://127.0.0.1:4318"`"#)
        .doc("The URL of OTLP over HTTP, to which `/v1/traces` is added.");
    SERVICE: String = Key::text("service").default("millrace").doc("The spans' `service.name`.");
    HEADERS: HeaderMap = Key::new("headers", Shape::Map(&Shape::Text), headers).secret()
        .doc("A table of headers to send, such as a login.");
    TLS: () = Key::raw("tls", tls::SHAPE).doc("For an `https://` collector.");
}

#[derive(Clone, Debug, PartialEq)]
pub struct OtlpSpec {
    url: Url,
    service: String,
    headers: HeaderMap,
    tls: Option<Tls>,
}

impl OtlpSpec {
    pub(crate) fn read(root: &Table, base: &Path) -> Option<Self> {
        TRACING.get(root)?.settings(KEYS, |table| {
            let (service, headers) =
                (SERVICE.read_or_default(table), HEADERS.read(table).unwrap_or_default());
            let url = OTLP.read(table)?;
            Some(Self { tls: Tls::read_for(url.as_str(), table, base), url, service, headers })
        })?
    }

    pub fn client(&self) -> Result<Client, String> {
        let builder = http_client::builder().default_headers(self.headers.clone()).timeout(TIMEOUT);
        http_client::finish(builder, self.tls.as_ref())
    }

    async fn send(&self, client: &Client, spans: Vec<Json>) -> Result<(), String> {
        let resource = json!({ "attributes": attributes([("service.name", &*self.service)]) });
        let scope = json!({ "name": "millrace", "version": env!("CARGO_PKG_VERSION") });
        let scoped = json!({ "scope": scope, "spans": spans });
        let body = json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [scoped] }] });
        let answer = client.post(self.url.clone()).json(&body).send().await;
        match answer.map_err(http_client::describe)?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("it answered {status}")),
        }
    }
}

fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url = url.ok_or(r#"write a URL such as "http://127.0.0.1:4318""#)?;
    let base = url.path().trim_end_matches('/').trim_end_matches(TRACES_PATH);
    url.set_path(&format!("{base}{TRACES_PATH}"));
    Ok(url)
}

fn headers(value: Value) -> Option<HeaderMap> {
    if !value.raw().is_table() {
        return value.mistyped(r#"a table, such as `{ Authorization = "Bearer ${TOKEN}" }`"#);
    }
    let header = |header: Value| {
        let (name, text) =
            (HeaderName::try_from(header.key), HeaderValue::try_from(header.text()?));
        let (Ok(name), Ok(mut text)) = (name, text) else {
            header.document.hide(header.key_span());
            return header.refuse("this header cannot be sent", "give a name and one line of text");
        };
        text.set_sensitive(true);
        Some((name, text))
    };
    Some(value.children().into_iter().filter_map(header).collect())
}

/// With the numbers that OTLP gives them.
#[derive(Clone, Copy)]
pub enum SpanKind {
    Internal = 1,
    Server = 2,
    Client = 3,
    Consumer = 5,
}

pub struct Span {
    pub trace: u128,
    pub id: u64,
    pub parent: u64,
    pub name: String,
    pub kind: SpanKind,
    /// In milliseconds since 1970.
    pub start: i64,
    pub end: i64,
    pub attributes: Vec<(&'static str, String)>,
    /// Each a trace and a span in it.
    pub links: Vec<(u128, u64)>,
    pub error: Option<&'static str>,
}

fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Json {
    pairs
        .into_iter()
        .map(|(key, text)| json!({ "key": key, "value": { "stringValue": text } }))
        .collect()
}

impl Span {
    /// OTLP's JSON has ids in hexadecimal, and 64-bit numbers as strings.
    fn to_json(&self) -> Json {
        let ids = |trace: u128, span: u64| json!({ "traceId": format!("{trace:032x}"), "spanId": format!("{span:016x}") });
        let nanos = |millis: i64| (i128::from(millis.max(0)) * 1_000_000).to_string();
        let mut span = ids(self.trace, self.id);
        span["parentSpanId"] = format!("{:016x}", self.parent).into();
        span["name"] = self.name.as_str().into();
        span["kind"] = (self.kind as u8).into();
        span["startTimeUnixNano"] = nanos(self.start).into();
        span["endTimeUnixNano"] = nanos(self.end.max(self.start)).into();
        span["attributes"] = attributes(self.attributes.iter().map(|(key, text)| (*key, &**text)));
        span["links"] = self.links.iter().map(|&(trace, id)| ids(trace, id)).collect();
        if let Some(error) = self.error {
            span["status"] = json!({ "code": 2, "message": error });
        }
        span
    }
}

enum Work {
    Send(Box<Span>),
    /// It is dropped once all before it is done with.
    Flush(crossbeam_channel::Sender<()>),
}

/// Sends spans from a thread of its own, which starts with the first. Nobody ever waits for it.
pub struct Exporter {
    spec: OtlpSpec,
    queue: OnceLock<mpsc::Sender<Work>>,
    dropped: Arc<AtomicU64>,
}

impl Exporter {
    pub fn new(spec: OtlpSpec) -> Self {
        Self { spec, queue: OnceLock::new(), dropped: Arc::default() }
    }

    /// `span` is not called if there is no room for it.
    pub fn export(&self, span: impl FnOnce() -> Span) {
        match self.queue.get_or_init(|| self.start()).try_reserve() {
            Ok(room) => room.send(Work::Send(Box::new(span()))),
            Err(_) => _ = self.dropped.fetch_add(1, Ordering::Relaxed),
        }
    }

    /// How many spans have not reached the collector.
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    /// Blocks for a moment, so that the end of the process loses no span.
    pub fn flush(&self) {
        let (done, wait) = crossbeam_channel::bounded(0);
        _ = self.queue.get().map(move |queue| queue.try_send(Work::Flush(done)));
        _ = wait.recv_timeout(FLUSH_TIME);
    }

    fn start(&self) -> mpsc::Sender<Work> {
        let ((sender, queue), spec, dropped) =
            (mpsc::channel(MAX_WAITING), self.spec.clone(), self.dropped.clone());
        let started = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(
            |runtime| {
                let thread = std::thread::Builder::new().name("spans".into());
                thread.spawn(move || runtime.block_on(send_all(spec, queue, dropped)))
            },
        );
        if let Err(error) = started {
            tracing::warn!("spans are dropped, as no thread can start for them: {error}");
        }
        sender
    }
}

async fn send_all(spec: OtlpSpec, mut queue: mpsc::Receiver<Work>, dropped: Arc<AtomicU64>) {
    let (client, mut batch, mut is_failing) = (spec.client(), Vec::new(), false);
    while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
        let (mut spans, mut flushes) = (Vec::new(), Vec::new());
        for work in batch.drain(..) {
            match work {
                Work::Send(span) => spans.push(span.to_json()),
                Work::Flush(done) => flushes.push(done),
            }
        }
        let count = spans.len();
        if count == 0 {
            continue;
        }
        let sent = async { spec.send(client.as_ref().map_err(String::clone)?, spans).await }.await;
        let origin = spec.url.origin().ascii_serialization();
        match (&sent, std::mem::replace(&mut is_failing, sent.is_err())) {
            (Err(error), false) => {
                tracing::warn!("spans are dropped until {origin} takes them: {error}")
            }
            (Ok(()), true) => tracing::info!("{origin} takes spans again"),
            _ => {}
        }
        dropped.fetch_add(if is_failing { count as u64 } else { 0 }, Ordering::Relaxed);
        drop(flushes);
        if count < MAX_BATCH || is_failing {
            tokio::time::sleep(GATHER_TIME).await;
        }
    }
}
