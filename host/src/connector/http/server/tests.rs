//! Requests to a site whose host is a fake, which keeps what it is given.

use std::future::{pending, ready};
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use ring::hmac;
use serde_json::{Value, json};

use super::site::Site;
use super::{Asked, Intake, Outcome, Receipt, Rejection, Stored, Webhook};
use crate::codec::gzip;
use crate::config;
use crate::message::{Batch, Id, Message, PropertiesBuf, TIMED_OUT_PROPERTY};

const FORM: (&str, &str) = ("Content-Type", "application/x-www-form-urlencoded");
const GZIP: (&str, &str) = ("Content-Encoding", "gzip");
const LINES: (&str, &str) = ("Content-Type", "application/x-ndjson");

#[derive(Default)]
struct Host {
    /// Each request's source and messages, and whether their ids are the sender's.
    taken: Mutex<Vec<(String, Batch, bool)>>,
    /// Without one, no answer ever comes.
    outcome: Mutex<Option<Outcome>>,
}

impl Host {
    fn keep(&self, source: &str, batch: Batch, identified: bool) -> Receipt {
        let receipt = Receipt { accepted: batch.len(), duplicates: 0, id: batch.get(0).id };
        self.taken.lock().push((source.to_owned(), batch, identified));
        receipt
    }
}

type Answered<T> = BoxFuture<'static, Result<T, Rejection>>;

impl Intake for Host {
    fn first_name(&self, source: &str) -> Answered<String> {
        ready(Ok(source.to_owned())).boxed()
    }

    fn submit(&self, source: &str, batch: Batch, identified: bool, _: bool) -> Answered<Stored> {
        let receipt = self.keep(source, batch, identified);
        ready(Ok(Stored { receipt, product: pending().boxed() })).boxed()
    }

    fn request(&self, source: &str, batch: Batch, identified: bool) -> Answered<Asked> {
        let receipt = self.keep(source, batch, identified);
        let answer = self.outcome.lock().take().map_or(pending().boxed(), |it| ready(it).boxed());
        ready(Ok(Asked { receipt, answer })).boxed()
    }
}

fn parse(path: &str, settings: &str) -> Result<config::Graph, String> {
    let text = format!(
        "stages.shape = {{ jq = '.', to = [] }}
         [sources.in]\nhttp = '127.0.0.1:1{path}'\nto = 'shape'\n{settings}"
    );
    let graph = config::parse(&text, "host.toml", Path::new("/"), &|_| Ok(Vec::new()));
    graph.map_err(|errors| errors.to_string())
}

struct Rig {
    site: Site,
    host: Arc<Host>,
}

impl Rig {
    fn new(path: &str, settings: &str) -> Self {
        let graph = parse(path, settings).unwrap_or_else(|errors| panic!("{errors}"));
        let webhooks = Vec::from_iter(graph.http_sources().map(|(node, spec)| Webhook {
            name: node.name.clone(),
            spec: spec.clone(),
            naming: node.naming().unwrap().clone(),
        }));
        let host = Arc::<Host>::default();
        Self { site: Site::new(webhooks.iter(), None, host.clone()), host }
    }

    /// `line` is a method and a path.
    #[track_caller]
    fn send(&self, line: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Sent {
        let (method, uri) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(uri);
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let request = request.body(Full::new(Bytes::copy_from_slice(body.as_ref()))).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let response = runtime.block_on(async {
            let (parts, body) = self.site.answer(request).await.into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            Response::from_parts(parts, String::from_utf8(body.into()).unwrap())
        });
        let (source, batch, identified) = self.host.taken.lock().pop().unwrap_or_default();
        Sent { response, source, batch, identified }
    }
}

struct Sent {
    response: Response<String>,
    source: String,
    batch: Batch,
    identified: bool,
}

impl Sent {
    #[track_caller]
    fn is(self, status: u16) -> Self {
        assert_eq!(self.response.status(), status, "{}", self.response.body());
        self
    }

    #[track_caller]
    fn unstored(self, status: u16, cause: &str) -> Self {
        assert!(self.response.body().contains(cause), "{}", self.response.body());
        assert!(self.batch.is_empty());
        self.is(status)
    }

    fn header(&self, name: &str) -> &str {
        self.response.headers()[name].to_str().unwrap()
    }

    fn values(&self) -> Vec<&str> {
        self.batch.iter().map(|message| str::from_utf8(message.value).unwrap()).collect()
    }

    fn names(&self) -> Vec<(&str, &str)> {
        self.batch.iter().map(|message| (message.key, message.label)).collect()
    }

    fn ids(&self) -> Vec<Id> {
        self.batch.iter().map(|message| message.id).collect()
    }

    fn properties(&self) -> Value {
        json!(self.batch.get(0).properties.to_map())
    }
}

fn sign(text: impl AsRef<[u8]>) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"mill"), text.as_ref()))
}

#[test]
fn a_login_or_a_token_in_another_header_lets_a_sender_in_and_is_never_kept() {
    let keep = "keep_headers = ['Authorization', 'Cookie', 'X-Api-Key', 'Stripe-Signature', 'X-A']";
    let rig =
        Rig::new("/in", &format!("token = ['new', 'old']\ntoken_header = 'X-Api-Key'\n{keep}"));
    for wrong in [("X-Api-Key", "ne"), ("X-Api-Key", ""), ("Authorization", "Bearer new")] {
        rig.send("POST /in", &[wrong], "1").unstored(401, "`X-Api-Key`");
    }
    for token in ["new", "old"] {
        let others = ["authorization", "cookie", "stripe-signature", "x-a"].map(|it| (it, "a"));
        let headers = [&others[..], &[("x-api-key", token)]].concat();
        let sent = rig.send("POST /in?Token=t&access_token=t", &headers, "1").is(202);
        assert_eq!(sent.properties(), json!({ "http.header.x-a": "a" }));
    }

    let rig = Rig::new("/in", "basic = { user = 'shop', password = 'pä:ss' }");
    let log_in = |login: &str| {
        let header = format!("basic {}", BASE64_STANDARD.encode(login));
        rig.send("POST /in", &[("Authorization", &header)], "1")
    };
    log_in("shop:pä:ss").is(202);
    for wrong in ["shop:pä", "other:pä:ss", ""] {
        assert!(log_in(wrong).is(401).header("www-authenticate").starts_with("Basic realm="));
    }
}

#[test]
fn the_path_query_and_headers_give_properties_keys_and_labels() {
    let settings = "key.path = 'tenant'\nas.header = 'X-Topic'\nkeep_headers = 'X-Shop'
                    [sources.own]\nhttp = '127.0.0.1:1/shop/own'\nkey.query = 'k'\nto = []";
    let rig = Rig::new("/shop/{tenant}", settings);
    let headers = [("x-topic", "orders/paid"), ("x-shop", "a"), ("x-shop", "b"), ("x-other", "c")];
    let sent = rig.send("POST /shop/caf%C3%A9%2F1/?page=1&q=a+%26&page=2", &headers, "1").is(202);
    assert_eq!(sent.names(), [("café/1", "orders/paid")]);
    let properties = json!({
        "http.header.x-shop": "a, b", "http.path.tenant": "café/1",
        "http.query.page": "2", "http.query.q": "a &",
    });
    assert_eq!(sent.properties(), properties);
    assert_eq!(rig.send("POST /shop/a", &[], "1").names(), [("a", "")]);
    let own = rig.send("POST /shop/own?k=7", &[], "1");
    assert_eq!((&*own.source, own.names()), ("own", vec![("7", "")]));
    for path in ["POST /shop", "POST /shop//", "POST /shop/a/b"] {
        rig.send(path, &[], "1").is(404);
    }
    rig.send("POST /shop/%ff", &[], "1").unstored(400, "`tenant`");
}

#[test]
fn tenants_do_not_share_ids() {
    let rig = Rig::new("/{tenant}", "dedupe.field = 'n'");
    let ids = ["POST /a", "POST /b", "POST /%61"].map(|it| rig.send(it, &[], r#"{"n":1}"#).ids());
    assert!(ids[0] != ids[1] && ids[0] == ids[2]);
}

#[test]
fn a_form_is_an_object_and_what_only_has_its_type_is_left_alone() {
    let rig = Rig::new("/in", "key = 'From'");
    let sent = rig.send("POST /in", &[FORM], "From=%2B44&Body=a+b&n=1&n=2");
    assert_eq!(sent.values(), [r#"{"From":"+44","Body":"a b","n":["1","2"]}"#]);
    assert_eq!(sent.names(), [("+44", "")]);
    for body in [r#"{"a":"b=c"}"#, "hello", "<a b='c'/>", "a=1\nb=2", "latin=%E9"] {
        assert_eq!(rig.send("POST /in", &[FORM], body).values(), [body]);
    }
    rig.send("POST /in", &[FORM], "a=&".repeat(10_000)).unstored(413, "10000 fields");
    assert_eq!(Rig::new("/in", "raw = true").send("POST /in", &[FORM], "a=1").values(), ["a=1"]);
}

#[test]
fn gzip_is_bounded_after_inflation_and_signed_before_or_after() {
    let rig = Rig::new("/in", "max_body = 600_000\nhmac = { header = 'X-Sig', secret = 'mill' }");
    let send = |signed: &[u8], body: &[u8]| {
        rig.send("POST /in", &[GZIP, LINES, ("X-Sig", &sign(signed))], body)
    };
    let members = [gzip(b"1\n"), gzip(b"2\n")].concat();
    assert_eq!(send(&members, &members).values(), ["1", "2"]);
    assert_eq!(send(b"1\n2\n", &members).values(), ["1", "2"]);
    send(b"1\n", &members).unstored(401, "does not match");
    send(b"1\n2\n", &members[..members.len() - 1]).unstored(400, "not gzip");
    let long = vec![b'x'; 600_001];
    assert_eq!(send(&long[1..], &gzip(&long[1..])).values()[0].len(), 600_000);
    send(&long, &gzip(&long)).unstored(413, "`max_body`");
}

#[test]
fn a_cloud_event_is_the_same_message_in_every_mode() {
    let structured = [("Content-Type", "application/cloudevents+json; charset=utf-8")];
    let batch = [("Content-Type", "application/cloudevents-batch+json")];
    let binary = [
        ("Content-Type", "application/json"),
        ("ce-specversion", "1.0"),
        ("ce-id", "1"),
        ("ce-source", "/shop"),
        ("ce-type", "paid"),
        ("ce-subject", r#""%E2%82%AC \"5\"""#),
        ("ce-rank", "3"),
    ];
    let event = |more: Value| {
        let mut event = json!({
            "specversion": "1.0", "id": "1", "source": "/shop", "type": "paid", "rank": 3,
            "subject": "€ \"5\"", "datacontenttype": "application/json", "data": { "n": 1 },
        });
        event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        event.to_string()
    };
    let (plain, other) = (event(json!({})), event(json!({ "source": "/other" })));
    let rig = Rig::new("/in", "event_data = true\nkey = 'n'\nas.attribute = 'type'");
    let first = rig.send("POST /in", &binary, r#"{"n":1}"#);
    assert_eq!((first.names(), first.identified), (vec![("1", "paid")], true));
    assert_eq!(first.properties()["ce.subject"], "€ \"5\"");
    assert_eq!(rig.send("POST /in", &structured, &plain).batch, first.batch);
    let two = rig.send("POST /in", &batch, format!("[{other}, {plain}]"));
    assert_eq!(two.batch.get(1), first.batch.get(0));
    assert_ne!(two.ids()[0], two.ids()[1]);

    let text = event(json!({ "datacontenttype": "text/xml", "data": "<a/>" }));
    let bytes = event(json!({ "data": null, "data_base64": "aGk=" }));
    assert_eq!(rig.send("POST /in", &batch, format!("[{text},{bytes}]")).values(), ["<a/>", "hi"]);
    assert_eq!(rig.send("POST /in", &binary, "").values(), [""]);
    assert!(rig.send("POST /in", &batch, "[]").is(202).batch.is_empty());
    let broken = format!("[{plain},{}]", event(json!({ "id": null })));
    rig.send("POST /in", &batch, broken).unstored(400, "event 2: the event has no `id`");
    assert_eq!(Rig::new("/in", "").send("POST /in", &structured, &plain).values(), [&plain]);
}

#[test]
fn each_makes_a_message_of_every_element_or_refuses_them_all() {
    let rig = Rig::new("/in", "each = 'a.events'\nkey = 'k'");
    let body = r#"{"k":0,"a":{"events":[ {"k":1} , {"k":2},3]}}"#;
    let send = |id| rig.send("POST /in", &[("Idempotency-Key", id)], body);
    let sent = send("x");
    assert_eq!(sent.values(), [r#"{"k":1}"#, r#"{"k":2}"#, "3"]);
    assert_eq!(sent.names(), [("1", ""), ("2", ""), ("", "")]);
    assert!(sent.ids() == send("x").ids() && sent.ids() != send("y").ids());
    assert_ne!(sent.ids()[0], sent.ids()[1]);
    let empty = rig.send("POST /in", &[], r#"{"a":{"events":[]}}"#).is(202);
    assert!(empty.response.body().contains(r#""accepted":0"#));
    rig.send("POST /in", &[LINES], format!("{body}\n{{}}")).unstored(400, "line 2: `a.events` is");
    rig.send("POST /in", &[], r#"{"a":{"events":{}}}"#).unstored(400, "not a list");

    let rig = Rig::new("/in", "each = '.'\ndedupe.field = 'n'");
    rig.send("POST /in", &[], r#"[{"n":1},{}]"#).unstored(400, "element 2: `n` is missing");
    let rig = Rig::new("/in", "each = '.'");
    let many = |count: usize| format!("[{}0]", "0,".repeat(count - 1));
    rig.send("POST /in", &[], many(100_001)).unstored(413, "100000");
    let long_query = format!("POST /in?a={}", "x".repeat(10_000));
    rig.send(&long_query, &[], many(20_000)).unstored(413, "128 MiB");
}

#[test]
fn a_delivery_is_known_by_its_senders_own_id() {
    let rig = Rig::new("/in", "hmac = { scheme = 'github', secret = 'mill' }");
    let signature = format!("sha256={}", sign("1"));
    let send = |id| {
        rig.send("POST /in", &[("X-Hub-Signature-256", &signature), ("X-GitHub-Delivery", id)], "1")
    };
    assert!(send("a").identified && send("a").ids() == send("a").ids());
    assert_ne!(send("a").ids(), send("b").ids());
    assert!(!send("").is(202).identified);

    // Stripe signs each attempt anew.
    let rig = Rig::new("/in", "hmac = { scheme = 'stripe', secret = 'mill' }");
    let send = |age: i64, body: &str| {
        let time = jiff::Timestamp::now().as_second() - age;
        let header = format!("t={time},v1={}", sign(format!("{time}.{body}")));
        rig.send("POST /in", &[("Stripe-Signature", &header)], body)
    };
    let first = send(9, r#"{"id":"a","pending_webhooks":2}"#).is(202);
    assert_eq!(first.ids(), send(0, r#"{"id":"a","pending_webhooks":1}"#).ids());
    assert_ne!(first.ids(), send(0, r#"{"id":"b"}"#).is(202).ids());
    send(400, "{}").unstored(401, "`tolerance`");
}

#[test]
fn handshakes_are_answered_and_not_stored_and_each_sender_gets_a_receipt_that_it_takes() {
    let rig = Rig::new("/in", "hmac = { scheme = 'slack', secret = 'mill' }");
    let time = jiff::Timestamp::now().as_second().to_string();
    let send = |media, signed: &str, body: &str| {
        let signature = format!("v0={}", sign(format!("v0:{time}:{signed}")));
        let headers =
            [("X-Slack-Request-Timestamp", &*time), ("X-Slack-Signature", &signature), media];
        rig.send("POST /in", &headers, body)
    };
    let json = ("Content-Type", "application/json");
    let handshake = r#"{"type":"url_verification","challenge":"abc"}"#;
    assert_eq!(send(json, handshake, handshake).unstored(200, "").response.body(), "abc");
    send(json, "other", handshake).is(401);
    send(FORM, "ssl_check=1", "ssl_check=1").unstored(200, "");
    let command = send(FORM, "text=hi", "text=hi").is(200);
    assert_eq!((command.values(), &**command.response.body()), (vec![r#"{"text":"hi"}"#], ""));
    let event = r#"{"type":"event_callback","event_id":"Ev1","challenge":"abc"}"#;
    assert!(send(json, event, event).is(202).identified);

    // Each answer and signature below is what the sender's Python library makes of these inputs.
    let rig =
        Rig::new("/in", "hmac = { scheme = 'standard', secret = 'bWlsbHJhY2UgdGVzdCBrZXk=' }");
    let tried = rig.send("POST /in", &[("webhook-challenge", "try me")], "{}").unstored(204, "");
    let answer = "v1,yon7iTysf1tCU2tQqpDyI8w9BQ8N8o3QKU5nTqwGpSU=";
    assert_eq!(tried.header("webhook-challenge-response"), answer);

    let rig = Rig::new("/in/a", "hmac = { scheme = 'twilio', secret = 'mill' }\nmethods = 'GET'");
    let headers =
        [("Host", "hooks.example.com"), ("X-Twilio-Signature", "1RwCk5WxUuCSr9gA75UGfkOyab4=")];
    let sent = rig.send("GET /in/a?Body=hi", &headers, "").is(200);
    assert_eq!((sent.header("content-type"), &**sent.response.body()), ("text/xml", "<Response/>"));
    assert_eq!(sent.values(), [r#"{"Body":"hi"}"#]);
}

#[test]
fn a_get_has_its_query_for_a_value_and_no_web_page_can_send_one() {
    let rig = Rig::new("/in", "methods = ['GET', 'DELETE']");
    let sent = rig.send("GET /in?sku=a+1&n=2", &[], "ignored").is(202);
    assert_eq!(sent.values(), [r#"{"sku":"a 1","n":"2"}"#]);
    assert_eq!(sent.properties()["http.method"], "GET");
    assert_eq!(rig.send("DELETE /in", &[], "").values(), ["{}"]);
    assert_eq!(rig.send("POST /in", &[], "1").is(405).header("allow"), "GET, DELETE");
    rig.send("GET /in?a=%ff", &[], "").unstored(400, "UTF-8");
    rig.send("GET /in", &[("Sec-Fetch-Site", "cross-site")], "").unstored(403, "web page");
    rig.send("GET /in", &[("Sec-Fetch-Site", "none")], "").is(202);
}

#[test]
fn a_reply_is_the_output_or_a_status_that_says_why_there_is_none() {
    let rig = Rig::new("/in", "reply = { from = 'shape', within = '50ms' }");
    let ask = |outcome| {
        *rig.host.outcome.lock() = outcome;
        let sent = rig.send("POST /in", &[], "1");
        assert_eq!(sent.values(), ["1"]);
        sent
    };
    let output = |properties: &[(&str, &str)]| {
        let properties = PropertiesBuf::from_iter(properties.iter().copied());
        let message = Message { value: b"{}", properties: properties.view(), ..Message::default() };
        ask(Some(Outcome::Output([message].into_iter().collect())))
    };
    let plain = output(&[]).is(200);
    assert_eq!(
        (plain.header("content-type"), &**plain.response.body()),
        ("application/json", "{}")
    );
    let own = [("http.status", "404"), ("http.content-type", "a/b"), (TIMED_OUT_PROPERTY, "ttl")];
    let own = output(&own).is(404);
    assert_eq!((own.header("content-type"), own.header("millrace-timed-out")), ("a/b", "ttl"));
    for wrong in [("http.status", "101"), ("http.status", "ok"), ("http.content-type", "a\r\nb: c")]
    {
        output(&[wrong]).is(502);
    }

    let failed = ask(Some(Outcome::Failed)).is(502);
    let error = format!("request {} has failed", failed.ids()[0]);
    assert_eq!(*failed.response.body(), json!({ "error": error }).to_string());
    assert!(ask(Some(Outcome::Unknown)).is(202).response.body().contains(r#""accepted":1"#));
    assert!(ask(None).is(504).response.body().contains("within 50ms"));
    rig.send("POST /in", &[LINES], "1\n2").unstored(400, "one message");
}

#[test]
fn settings_that_cannot_work_are_refused_with_one_error_and_no_secret() {
    let cases = [
        ("/a{b}", "key.path = 'b'", "a whole segment"),
        ("/{a}/{a}", "", "a name of its own"),
        ("/{a}", "key.path = 'b'", "no segment of this name"),
        ("/{a}", "[sources.b]\nhttp = '127.0.0.1:1/{b}'\nto = []", "the same address and path"),
        ("", "as.header = 'Cookie'", "never kept"),
        ("", "key = { header = 'A', query = 'b' }", "keep one of them"),
        ("", "token_header = 'X-Key'", "only for a source with `token`"),
        ("", "basic = 'shop:hunter2'", "`basic` cannot be text"),
        ("", "hmac = { secret = ['hunter2'] }", "no `scheme` or `header`"),
        ("", "hmac = { scheme = 'strip', secret = 'hunter2' }", "`stripe`"),
        ("", "hmac = { scheme = 'standard', secret = 'hunter2!' }", "base64"),
        ("", "hmac = { scheme = 'github', secret = 'hunter2', tolerance = '1m' }", "signs a time"),
        ("", "hmac = { scheme = 'twilio', secret = 'hunter2', url = 'a.com' }", "write a URL"),
        ("", "hmac = { scheme = 'github', secret = 'hunter2' }\nmethods = 'GET'", "does not cover"),
        ("", "reply.from = 'shape'\neach = '.'", "one answer"),
        ("", "reply.within = '1s'", "no `from`"),
        ("", "dedupe.header = 'X Id'", "header's name"),
    ];
    for (path, settings, cause) in cases {
        let errors = parse(path, settings).map(drop).expect_err(settings);
        assert!(errors.contains(cause) && !errors.contains("hunter2"), "{errors}");
        assert_eq!(errors.matches("error: ").count(), 1, "{errors}");
    }
    let both = parse("", "reply.from = 'shape'\nwait = '1s'").map(drop).unwrap_err();
    assert!(both.contains("both `wait` and `reply`"), "{both}");
}
