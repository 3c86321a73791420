use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, Method, header};
use jiff::tz::TimeZone;
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::*;
use crate::connector::http::call::secrets::Secrets;
use crate::connector::http::call::status;
use crate::engine::roles::{FaultKind, Handler};
use crate::message::Id;
use crate::net::excerpt::EXCERPT_BYTES;
use crate::net::http_client;
use crate::net::http_client::test_server::{RUNTIME, Server, closed_port};
use crate::template::Piece;

fn try_spec(url: &str, headers: &[(&str, &str)]) -> Result<CallSpec, String> {
    let parse = |text| Template::parse(&[Piece::Written(text)], &TimeZone::UTC).unwrap();
    let headers = headers.iter().map(|&(name, value)| HttpSinkSpec::header(name, parse(value)));
    let headers = headers.collect::<Result<_, _>>()?;
    Ok(CallSpec { headers, ..HttpSinkSpec::new(UrlTemplate::new(parse(url))?).call })
}

fn spec(url: String, headers: &[(&str, &str)]) -> CallSpec {
    try_spec(&url, headers).unwrap()
}

fn sink(spec: &CallSpec) -> HttpSink {
    sink_with(spec, http_client::new().unwrap())
}

fn sink_with(spec: &CallSpec, client: Client) -> HttpSink {
    HttpSink::new(&HttpSinkSpec { call: spec.clone(), batch: None }, client).unwrap()
}

fn deliver(sink: &mut HttpSink, value: &[u8]) -> Result<(), Fault> {
    let _runtime = RUNTIME.enter();
    let batch = Batch::from_iter([Message { id: Id::of(value), value, ..Message::default() }]);
    let mut out = Handled::new(Id::default());
    sink.handle(&batch, &mut out).unwrap();
    out.faults.pop().map_or(Ok(()), |(_, fault)| Err(fault))
}

fn answer_to(server: &Server, query: &str) -> Result<(), Fault> {
    deliver(&mut sink(&spec(server.url(query), &[])), b"no such\ncustomer")
}

#[test]
fn a_request_carries_the_value_its_id_and_the_headers() {
    let server = Server::start();
    let headers = [("X-Token", "abc\n"), ("Content-Type", "text/csv")];
    let spec = CallSpec { method: Method::PUT, ..spec(server.url("a=1"), &headers) };
    deliver(&mut sink(&spec), b"1,2").unwrap();
    let request = server.received().remove(0);
    assert_eq!(
        (request.head.method, request.head.uri),
        (Method::PUT, "/path?a=1".parse().unwrap())
    );
    assert_eq!(request.body, "1,2");
    assert_eq!(request.head.headers["idempotency-key"], Id::of("1,2").to_string());
    assert_eq!(request.head.headers["x-token"], "abc");
    assert_eq!(Vec::from_iter(request.head.headers.get_all("content-type")), ["text/csv"]);
}

#[test]
fn the_content_type_follows_the_value_and_connections_are_reused() {
    let server = Server::start();
    let mut sink = sink(&spec(server.url(""), &[]));
    for value in [&b"{}"[..], b"hello", b"\xff"].repeat(10) {
        deliver(&mut sink, value).unwrap();
    }
    let received = server.received();
    let types: Vec<_> = received[..3].iter().map(|r| &r.head.headers["content-type"]).collect();
    assert_eq!(
        types,
        ["application/json", "text/plain; charset=utf-8", "application/octet-stream"]
    );
    assert!(received.windows(2).any(|pair| pair[0].peer == pair[1].peer));
}

#[test]
fn the_status_says_who_is_at_fault() {
    let server = Server::start();
    for (kind, statuses) in [
        (None, &[200, 202, 204][..]),
        (Some(FaultKind::Unavailable), &[401, 403, 407, 429, 502, 503, 504]),
        (Some(FaultKind::Retry), &[404, 408, 409, 423, 425, 500, 507]),
        (Some(FaultKind::Failed), &[400, 410, 413, 422]),
    ] {
        for status in statuses {
            let fault = answer_to(&server, &format!("status={status}")).err();
            assert_eq!(fault.map(|fault| fault.kind), kind, "{status}");
        }
    }
    let expected = format!("http://{} answered 400 Bad Request: no such customer", server.address);
    assert_eq!(answer_to(&server, "status=400").unwrap_err().error, expected);
}

#[test]
fn a_redirect_is_never_followed() {
    let (server, other) = (Server::start(), Server::start());
    let (waits, fails) = (Some(FaultKind::Unavailable), Some(FaultKind::Failed));
    for (status, kind) in [(301, waits), (302, fails), (303, None), (307, waits), (308, waits)] {
        let query = format!("status={status}&location=http://{}/", other.address);
        assert_eq!(answer_to(&server, &query).err().map(|fault| fault.kind), kind, "{status}");
    }
    assert!(other.received().is_empty());
}

#[test]
fn an_answer_can_ask_the_whole_sink_to_wait() {
    let server = Server::start();
    for (query, kind, seconds) in [
        ("status=429&retry-after=7", FaultKind::Unavailable, Some(7)),
        ("status=429", FaultKind::Unavailable, Some(0)),
        ("status=503", FaultKind::Unavailable, None),
        ("status=500&retry-after=7", FaultKind::Throttled, Some(7)),
        ("status=413&retry-after=7", FaultKind::Throttled, Some(7)),
        ("status=400&retry-after=7", FaultKind::Failed, None),
    ] {
        let fault = answer_to(&server, query).unwrap_err();
        assert_eq!((fault.kind, fault.delay), (kind, seconds.map(Duration::from_secs)), "{query}");
    }
}

#[test]
fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
    let now = httpdate::parse_http_date("Sun, 01 Nov 2026 07:28:00 GMT").unwrap();
    for (text, seconds) in [
        ("Sun, 01 Nov 2026 07:28:30 GMT", Some(30)),
        ("Sunday, 01-Nov-26 07:28:30 GMT", Some(30)),
        ("Sun Nov  1 07:28:30 2026", Some(30)),
        ("Sun, 01 Nov 2026 07:00:00 GMT", Some(0)),
        ("2.0", Some(2)),
        ("999999999999999999999999", Some(3600)),
        ("soon", None),
        ("NaN", None),
    ] {
        let headers = HeaderMap::from_iter([(header::RETRY_AFTER, text.parse().unwrap())]);
        assert_eq!(status::retry_after(&headers, now), seconds.map(Duration::from_secs), "{text}");
    }
    let of_a_slow_clock = HeaderMap::from_iter([
        (header::DATE, "Sun, 01 Nov 2026 07:00:00 GMT".parse().unwrap()),
        (header::RETRY_AFTER, "Sun, 01 Nov 2026 07:00:05 GMT".parse().unwrap()),
    ]);
    assert_eq!(status::retry_after(&of_a_slow_clock, now), Some(Duration::from_secs(5)));
}

#[test]
fn success_judges_the_body_of_a_2xx() {
    let server = Server::start();
    let judge = |query: &str, success: &str, answer: &[u8]| {
        let mut spec = spec(server.url(query), &[("X-Token", "hunter2")]);
        (spec.success, spec.timeout) = (Some(success.into()), Duration::from_secs(2));
        deliver(&mut sink(&spec), answer)
    };
    judge("", ".ok", b"\xef\xbb\xbf{\"ok\":true}").unwrap();
    judge("", ".id", br#"{"id":"false"}"#).unwrap();
    judge("", r#". == "OK""#, b"OK").unwrap();
    judge("status=303", ".ok", b"moved").unwrap();
    let filler = vec![b' '; 1 << 16];
    for (query, success, answer, kind, why) in [
        ("", ".ok", &br#"{"ok":false}"#[..], FaultKind::Failed, r#"true of it: {"ok":false}"#),
        ("", ".ok", b"{}", FaultKind::Failed, "not true"),
        ("", ".[]", b"[]", FaultKind::Failed, "not true"),
        ("", ".[]", b"[true,false]", FaultKind::Failed, "not true"),
        ("", ".ok", b"hunter2", FaultKind::Failed, "has no result"),
        ("reply=endless", "true", &filler, FaultKind::Failed, "`max_answer`"),
        ("reply=stalled", "true", b"1", FaultKind::Retry, "broke off"),
        ("status=500", "true", b"1", FaultKind::Retry, "500"),
    ] {
        let Fault { kind: found, error, .. } = judge(query, success, answer).unwrap_err();
        assert!(found == kind && error.contains(why) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_message_that_cannot_fill_in_its_request_fails_unsent() {
    let server = Server::start();
    let mut sink = sink(&spec(server.url("hunter2={.a}{.a}"), &[("X-B", "hunter2 {.b}")]));
    let long = format!(r#"{{"a":"{}","b":1}}"#, "/".repeat(16_000));
    for (value, why) in [
        ("{}", "cannot fill in the URL: the value has no field `a`"),
        (r#"{"a":1}"#, "cannot fill in the header `x-b`: the value has no field `b`"),
        (&long, "cannot make the request"),
    ] {
        let Fault { kind, error, .. } = deliver(&mut sink, value.as_bytes()).unwrap_err();
        assert_eq!(kind, FaultKind::Failed, "{error}");
        assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
    }
    assert!(server.received().is_empty());
}

#[test]
fn a_server_that_is_down_or_silent_is_unavailable() {
    let (server, (_socket, closed)) = (Server::start(), closed_port());
    let down = spec(format!("http://user:hunter2@{closed}/hunter2?key=hunter2"), &[]);
    let timeout = Duration::from_millis(200);
    let silent = CallSpec { timeout, ..spec(server.url("reply=silent&key=hunter2"), &[]) };
    for (spec, why) in [(down, "refused"), (silent, "timed out")] {
        let Fault { kind, error, .. } = deliver(&mut sink(&spec), b"1").unwrap_err();
        assert_eq!(kind, FaultKind::Unavailable);
        assert!(error.contains(why) && !format!("{error} {spec:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn a_response_without_end_changes_no_outcome() {
    let server = Server::start();
    for reply in ["endless", "stalled"] {
        answer_to(&server, &format!("reply={reply}")).unwrap();
        let fault = answer_to(&server, &format!("reply={reply}&status=400")).unwrap_err();
        assert!(fault.error.contains("no such customer") && fault.error.len() < 600, "{fault}");
    }
}

#[test]
fn secrets_that_a_server_quotes_are_hidden() {
    let server = Server::start();
    let url = format!(
        "http://user:p%40ssword@{}/hooks/0123456789abcdefgh?status=400&reply=mirror&key=in-query",
        server.address
    );
    let mut sink = sink(&spec(url.clone(), &[("X-Auth", "Bearer in-header")]));
    let error = deliver(&mut sink, b"1").unwrap_err().error;
    let basic = BASE64_STANDARD.encode("user:p@ssword");
    assert_eq!(server.received()[0].head.headers["authorization"], format!("Basic {basic}"));
    assert!(error.contains("/hooks/") && error.contains("x-auth"), "{error}");
    for secret in ["0123456789", "in-query", "in-header", &basic] {
        assert!(!error.contains(secret), "{error}");
    }
    let across_the_cut = format!("{}p@ssword", "x".repeat(EXCERPT_BYTES - 4));
    let secrets = Secrets { url: &url.parse().unwrap(), headers: &HeaderMap::new() };
    assert!(secrets.quote(across_the_cut.as_bytes()).ends_with("x****…"));
}

#[test]
fn bad_settings_are_refused_without_being_quoted() {
    let url = "http://example.test/";
    for (spec, why) in [
        (try_spec("ftp://user:hunter2@example.test/", &[]), "must begin with"),
        (try_spec("example.test/?key=hunter2", &[]), "relative URL"),
        (try_spec(url, &[("Authorization: hunter2", "")]), "no space or colon"),
        (try_spec(url, &[("X-Token", "hunter2\r\nX-Other: 1")]), "line break"),
        (try_spec(url, &[("Idempotency-Key", "hunter2")]), "set for each message"),
    ] {
        let error = spec.unwrap_err();
        assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn https_delivers_only_to_a_server_that_is_trusted() {
    let system = http_client::new().unwrap();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let crypto = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let config = rustls::ServerConfig::builder_with_provider(crypto);
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let spec = spec(format!("https://{}/", listener.local_addr().unwrap()), &[]);
    std::thread::spawn(move || {
        for socket in listener.incoming().take(2) {
            let connection = rustls::ServerConnection::new(Arc::new(config.clone())).unwrap();
            let mut stream = rustls::StreamOwned::new(connection, socket.unwrap());
            if stream.read(&mut [0; 4096]).is_ok() {
                stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
                stream.read_to_end(&mut Vec::new()).ok();
            }
        }
    });
    let fault = deliver(&mut sink_with(&spec, system), b"1").unwrap_err();
    assert!(fault.kind == FaultKind::Unavailable && fault.error.contains("certificate"), "{fault}");

    let root = reqwest::Certificate::from_der(identity.cert.der()).unwrap();
    let trusting = Client::builder().tls_certs_only([root]).build().unwrap();
    deliver(&mut sink_with(&spec, trusting), b"1").unwrap();
}
