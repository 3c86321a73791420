//! The HTTP source.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::api::Api;
use super::{address_of, assert_has, node, scrap, sign, until};
use crate::support::{Folder, Http, Reply, Running};

fn config(settings: &str, nodes: &str) -> String {
    format!("{nodes}\n[sources.in]\nhttp = '127.0.0.1:0/in'\nto = 'next'\n{settings}")
}

fn serve(settings: &str, nodes: &str) -> (Folder, Running, Http) {
    let folder = Folder::with_config(&config(settings, nodes));
    let host = folder.serve();
    let http = Http::tcp(address_of(&host, "in"));
    (folder, host, http)
}

const QUEUE: &str = "queues.next = {}";

fn drain(folder: &Folder) -> Vec<String> {
    folder.run(&["queue", "drain", "next"]).stdout.lines().map(str::to_owned).collect()
}

fn post_with(http: &Http, (name, value): (&str, &str), body: &str) -> Reply {
    http.request("POST", "/in").header(name, value).body(body).send()
}

fn post_lines(http: &Http, body: &str) -> Reply {
    post_with(http, ("Content-Type", "application/x-ndjson; charset=utf-8"), body)
}

#[track_caller]
fn counts(reply: Reply) -> (u64, u64) {
    let json = reply.is(202).json();
    (json["accepted"].as_u64().unwrap(), json["duplicates"].as_u64().unwrap())
}

#[test]
fn only_the_token_lets_a_message_in_and_it_opens_nothing_else() {
    let (folder, host, http) = serve("token = 'hunter2'", QUEUE);
    for wrong in [None, Some(""), Some("hunter"), Some("hunter22")] {
        http.token(wrong).post("/in", "1").is(401);
    }
    let http = http.token(Some("hunter2"));
    http.post("/v1/queues/next/messages", "2").is(404);
    assert_eq!(http.get("/in").is(405).header("allow"), Some("POST, PUT"));
    http.post("/in", " \n").is(400);
    post_with(&http, ("Content-Encoding", "br"), "3").is(415);
    http.post("/in/?from=shop", "4").is(202);
    assert!(!host.kill().stderr.contains("hunter2"));
    assert_eq!(drain(&folder), ["4"]);
}

#[test]
fn a_signature_is_hex_or_base64_and_must_match_the_body() {
    let (folder, _host, http) = serve("hmac = { header = 'X-Sig', secret = 'Jefe' }", QUEUE);
    // The second test case of RFC 4231.
    let body = "what do ya want for nothing?";
    let hex = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    let base64 = BASE64_STANDARD.encode(sign("Jefe", body));
    for signature in [hex, &hex.to_uppercase(), &format!("sha256={hex}"), &base64] {
        post_with(&http, ("x-sig", signature), body).is(202);
        post_with(&http, ("x-sig", signature), "another body").is(401);
    }
    for signature in ["", "sha256=", &hex[..62], &hex::encode(sign("other", body))] {
        post_with(&http, ("x-sig", signature), body).is(401);
    }
    assert_has(http.post("/in", body).is(401).text(), "`X-Sig`");
    assert_eq!(drain(&folder), [body; 4]);
}

#[test]
fn a_web_page_reaches_an_unguarded_source_only_if_the_config_allows_anyone() {
    for (settings, status) in [("", 403), ("unauthenticated = true", 202)] {
        let (_folder, _host, http) = serve(settings, QUEUE);
        post_with(&http, ("Origin", "https://example.com"), "1").is(status);
    }
}

#[test]
fn duplicates_by_field_are_acknowledged_and_counted_also_after_a_kill() {
    let (folder, host, http) = serve("dedupe.field = 'e.id'", QUEUE);
    let event = |id: &str| format!(r#"{{"e":{{"id":{id}}}}}"#);
    let body = format!("\u{feff}{}\r\n\r\n{}\n{}", event("1"), event("2"), event("\"1\""));
    assert_eq!(counts(post_lines(&http, &body)), (2, 1));
    assert_has(
        post_lines(&http, &format!("{}\n\n{{}}", event("3"))).is(400).text(),
        "line 3: `e.id`",
    );
    host.kill();
    let host = folder.serve();
    let http = Http::tcp(address_of(&host, "in"));
    assert_eq!(counts(http.post("/in", event("2"))), (0, 1));
    assert_eq!(counts(http.post("/in", event("3"))), (1, 0));
    assert_eq!(node(&folder, "in")["books"]["duplicates"], 2);
    assert_eq!(drain(&folder), ["1", "2", "3"].map(event));
}

#[test]
fn duplicates_are_known_by_a_header_and_never_by_content() {
    for (settings, header) in [("dedupe.header = 'X-Id'", "X-Id"), ("", "Idempotency-Key")] {
        let (_folder, _host, http) = serve(settings, QUEUE);
        let sent = ["a", "b", "a"].map(|id| counts(post_with(&http, (header, id), "same")));
        assert_eq!(sent, [(1, 0), (1, 0), (0, 1)]);
        match settings {
            "" => assert_eq!([0, 1].map(|_| counts(http.post("/in", "same"))), [(1, 0); 2]),
            _ => assert_has(http.post("/in", "same").is(400).text(), "`X-Id` is missing"),
        }
    }
}

#[test]
fn a_full_host_says_when_to_come_back_and_then_takes_the_same_id() {
    let (folder, _host, http) = serve("", "queues.next.max_messages = 1");
    let send = |id| post_with(&http, ("Idempotency-Key", id), id);
    send("a").is(202);
    assert_eq!(send("b").is(429).header("retry-after"), Some("1"));
    assert_eq!(counts(send("a")), (0, 1));
    assert_eq!(drain(&folder), ["a"]);
    assert_eq!(counts(send("b")), (1, 0));
}

/// Sends `request` as it is, and reads until the host hangs up.
fn exchange(host: &Running, request: &str) -> String {
    let mut stream = TcpStream::connect(address_of(host, "in")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn a_body_past_a_limit_is_refused_however_it_is_sent() {
    let (folder, host, http) = serve("max_body = 300_000", QUEUE);
    http.post("/in", vec![b'x'; 300_000]).is(202);
    assert_has(http.post("/in", vec![b'x'; 300_001]).is(413).text(), "`max_body`");
    let chunks = format!("1000\r\n{}\r\n", "x".repeat(0x1000)).repeat(100);
    let head = "POST /in HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
    assert_has(exchange(&host, &format!("{head}{chunks}")), " 413 ");
    assert_has(post_lines(&http, &"1\n".repeat(100_001)).is(413).text(), "100000 lines");
    assert_eq!(drain(&folder).len(), 1);
}

#[test]
fn slow_clients_are_dropped_and_others_wait_for_their_places() {
    let (_folder, host, http) = serve("timeout = '2s'\nmax_connections = 2", QUEUE);
    let began = Instant::now();
    let _idle = [0, 1].map(|_| TcpStream::connect(address_of(&host, "in")).unwrap());
    http.post("/in", "1").is(202);
    assert!(began.elapsed() >= Duration::from_secs(2), "it passed `max_connections`");
    assert_eq!(exchange(&host, "POST /in HTTP/1.1\r\nHo"), "");
    assert_has(
        exchange(&host, "POST /in HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n1"),
        " 408 ",
    );
}

#[test]
fn a_sender_that_waits_gets_the_product_or_why_there_is_none() {
    let conveyor = "conveyors.next = { key = 'k', ready.count = 2 }";
    let (folder, _host, http) = serve("wait = '3m'\ndedupe.field = 'n'", conveyor);
    let part = |n: u32| json!({ "k": "a", "n": n });
    let send = |n| http.post("/in", part(n).to_string());
    let product = json!({ "key": "a", "parts": { "part": [part(1), part(2)] } });
    std::thread::scope(|scope| {
        let waiting = [0, 1].map(|_| scope.spawn(|| send(1)));
        until("both copies", || node(&folder, "in")["books"]["received"] == 2);
        assert_eq!(send(2).is(200).json(), product);
        waiting.into_iter().for_each(|it| assert_eq!(it.join().unwrap().is(200).json(), product));
    });
    assert_eq!(counts(send(2)), (0, 1));
    assert_has(send(3).is(422).text(), "scrap");
    assert_has(http.post("/in", r#"{"n":4}"#).is(422).text(), "`k` is missing");
    assert_eq!(
        Vec::from_iter(scrap(&folder).iter().map(|it| it["reason"].clone())),
        ["late", "no-key"]
    );
    assert_eq!(node(&folder, "next")["held"], 0);

    let (_folder, _host, http) = serve("wait = '10ms'", conveyor);
    assert_eq!(counts(http.post("/in", part(1).to_string())), (1, 0));
}

#[test]
fn the_end_of_a_file_does_not_end_builds_that_webhooks_also_feed() {
    let nodes = "sources.file = { file = 'in.jsonl', to = 'next' }
                 conveyors.next = { key = 'k', to = 'out' }
                 queues.out = {}";
    let folder = Folder::with_config(&config("", nodes));
    folder.write("in.jsonl", "{\"k\":1}\n");
    assert_has(folder.run(&["run", "--once"]).ok().stderr, "the store keeps 1 open build");
}

#[test]
fn a_source_takes_nothing_until_what_it_needs_has_succeeded() {
    let mut api = Api::down();
    let nodes = format!(
        r#"{QUEUE}
           plugins.connect = {{ path = "@connect", config.url = "http://{0}", allow.http = "{0}" }}
           retries.up = {{ plugin = "connect", delay = "20ms" }}"#,
        api.address
    );
    let (_folder, _host, http) = serve("needs = 'up'", &nodes);
    assert_eq!(http.post("/in", "1").is(503).header("retry-after"), Some("1"));
    api.serve(|_| 200);
    until("it to take a message", || http.post("/in", "1").status == 202);
}

#[test]
fn a_port_in_use_stops_the_start() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = holder.local_addr().unwrap().to_string();
    let folder = Folder::with_config(&config("", QUEUE).replace("127.0.0.1:0", &address));
    assert_has(
        folder.run(&["run"]).exits(1).stderr,
        &format!("source `in`: cannot listen on {address}"),
    );
}

#[tokio::test]
async fn an_embedded_host_refuses_no_sender_while_it_reloads() {
    let folder = Folder::with_config(&config("", QUEUE));
    let host = folder.setup().start().await.unwrap();
    let address = host.address_of("in").unwrap();
    let reload = |config: &str| {
        folder.configure(config);
        host.reload()
    };
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let http = Http::tcp(address);
    http.post("/in", "1").is(202);
    let sender = std::thread::spawn(move || {
        let sends = std::iter::repeat_with(|| Http::tcp(address).post("/in", "1").is(202));
        sends.take_while(|_| !IS_DONE.load(Ordering::SeqCst)).count() as u64 + 1
    });
    for _ in 0..5 {
        reload(&config("", QUEUE)).await.unwrap();
        // The store has a queue of this name, so the plan fails and its token never counts.
        reload(&config("token = 'new'", "conveyors.next = {}")).await.unwrap_err();
    }
    IS_DONE.store(true, Ordering::SeqCst);
    let sent = 1 + sender.join().unwrap();
    assert_eq!(host.queue("next").size().await.unwrap(), sent);

    reload(&config("token = 'new'", QUEUE)).await.unwrap();
    http.post("/in", "1").is(401);
    http.token(Some("new")).post("/in", "1").is(202);
    reload(QUEUE).await.unwrap();
    assert_eq!(host.address_of("in"), None);
    until("the port to be free", || TcpListener::bind(address).is_ok());
}
