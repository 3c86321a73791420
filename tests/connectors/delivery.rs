//! The HTTP sink.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use millrace::{NodeState, Setup};
use serde_json::{Value, json};

use super::api::Api;
use super::{assert_has, scrap};
use crate::support::endpoint::Endpoint;
use crate::support::{Folder, eventually};

#[test]
fn a_rejected_message_is_scrap_and_one_that_meets_an_outage_arrives() {
    let mut outages = 0..2;
    let api = Api::up(move |value| match value.as_u64().unwrap() {
        3 => 400,
        5 if outages.next().is_some() => 503,
        _ => 200,
    });
    let folder = Folder::with_config(&format!(
        r#"sources.in = {{ stdin = true, to = "api" }}
           sinks.api = {{ http = "http://{}/?k=hunter2", method = "PUT", headers.X-Key = "hunter2" }}"#,
        api.address
    ));
    let ran = folder.run_with(&["run", "--once"], "1\n2\n3\n4\n5\n6\n7\n8\n").exits(3);
    let mut taken = api.taken();
    taken.sort_by_key(Value::as_u64);
    assert_eq!(taken, [1, 2, 4, 5, 6, 7, 8]);
    assert!(
        api.deliveries().iter().all(|it| it.method == "PUT" && it.headers["x-key"] == "hunter2")
    );
    let [piece] = &scrap(&folder)[..] else { panic!("{}", ran.stderr) };
    assert_has(&piece["error"], "400 Bad Request: the API says 400");
    assert!(!format!("{piece}{}", ran.stderr).contains("hunter2"));
}

#[test]
fn a_single_run_keeps_its_messages_when_the_destination_stays_down() {
    let mut api = Api::down();
    let folder = Folder::with_config(&format!(
        r#"sources.in = {{ stdin = true, to = "api" }}
           sinks.api = {{ http = "http://{}", retry = {{ attempts = 3 }} }}"#,
        api.address
    ));
    assert_has(folder.run_with(&["run", "--once"], "1\n").exits(1).stderr, "still unavailable");
    api.serve(|_| 200);
    folder.run(&["run", "--once"]).ok();
    assert_eq!(api.taken(), [1]);
}

#[test]
fn status_and_success_say_what_is_delivered() {
    let erp = Endpoint::closed().serve(|body, times| match (body, times) {
        ("200", _) => (200, r#"{"ok":false,"error":"no stock"}"#.into()),
        ("422", 2) | ("201", _) => (201, r#"{"ok":true}"#.into()),
        (status, _) => (status.parse().unwrap(), String::new()),
    });
    let folder = Folder::with_config(&erp.fill(
        r#"sources.in = { stdin = true, to = "erp" }
           [sinks.erp]
           http = "URL"
           status = { 409 = "ok", 422 = "retry", 404 = "fail" }
           success = ".ok""#,
    ));
    folder.run_with(&["run", "--once"], "200\n201\n302\n303\n404\n409\n422\n").exits(3);
    let mut sent = erp.bodies();
    sent.sort();
    assert_eq!(sent, ["200", "201", "302", "303", "404", "409", "422", "422"]);
    let pieces = scrap(&folder);
    assert_eq!(pieces.len(), 3);
    for (piece, why) in pieces.iter().zip(["no stock", "302 Found", "404 Not Found"]) {
        assert_has(&piece["error"], why);
    }
}

#[test]
fn a_message_fills_in_the_url_and_the_headers_and_a_variable_is_only_text() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = Folder::with_config(&format!(
        r#"zone = "Etc/GMT-9"
           sources.in = {{ stdin = true, format = "jsonl", key = "id", to = "api" }}
           [sinks.api]
           http = "http://{}/orders/{{key}}?zone={{time:%z}}"
           headers = {{ X-Note = "${{NOTE}} $${{id}} {{{{{{.to.name}}}}}}" }}"#,
        listener.local_addr().unwrap()
    ));
    let server = std::thread::spawn(move || {
        let mut socket = listener.accept().unwrap().0;
        let lines = BufReader::new(&socket).lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        (head, socket)
    });
    folder.write("in.jsonl", r#"{"id":"a/b c","to":{"name":"Ann"}}"#);
    let mut run = folder.command(&["run", "--once"]);
    let input = std::fs::File::open(folder.path("in.jsonl")).unwrap();
    assert!(run.env("NOTE", "{key}{{").stdin(input).status().unwrap().success());
    let (head, _) = server.join().unwrap();
    assert_eq!(head[0], "POST /orders/a%2Fb%20c?zone=%2B0900 HTTP/1.1");
    assert!(head.contains(&"x-note: {key}{{ ${id} {Ann}".to_owned()), "{head:?}");
}

#[test]
fn check_refuses_bad_templates_and_rules_and_shows_no_secret() {
    for (settings, why) in [
        ("http = 'http://a.test/hunter2/{ky}'", "`{{`"),
        ("http = 'http://{key}.test/hunter2'", "only in its path or query"),
        ("http = 'http://a.test', headers.A = '{\"hunter2\":1}'", "`{{`"),
        ("http = 'http://a.test', status = { 4xx = 'ok' }", "not an HTTP status"),
        ("http = 'http://a.test', status = { 404 = 'skip' }", "`wait`"),
        ("http = 'http://a.test', success = '.ok |'", "`success` does not compile"),
    ] {
        let folder = Folder::with_config(&format!("queues.q.to = 'a'\nsinks.a = {{ {settings} }}"));
        let refusal = folder.run(&["check"]).exits(2).stderr;
        assert!(refusal.contains(why) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[tokio::test]
async fn a_message_that_is_skipped_during_a_try_is_scrap_only_if_that_fails() {
    for (last_status, scrapped) in [(503, 1), (200, 0)] {
        let (answer, answers) = crossbeam_channel::unbounded();
        let erp = Endpoint::with_status(move |body, times| match (body, times) {
            ("stuck", 1) => 503,
            ("stuck", _) => answers.recv().unwrap(),
            _ => 200,
        });
        let folder = Folder::with_config("");
        let config = erp.fill("queues.q.to = 'erp'\nsinks.erp.http = 'URL'");
        let host = Setup::parse(&config, folder.root()).unwrap().start().await.unwrap();
        let queue = host.queue("q");
        queue.put_all(["stuck", "next"]).await.unwrap();
        eventually("a second try", || (erp.bodies().len() == 2).then_some(()));
        let skipped = queue.skip_error();
        assert_eq!(queue.size().await, Ok(2));
        answer.send(last_status).unwrap();
        assert_eq!(skipped.await, Ok(1));
        assert_eq!(host.scrap().list().await.unwrap().len(), scrapped);
        eventually("the next message", || (erp.bodies().len() == 3).then_some(()));
        assert_eq!(erp.bodies(), ["stuck", "stuck", "next"]);
    }
}

#[tokio::test]
async fn a_reload_mends_a_wrong_url_and_leaves_builds_as_they_were() {
    let (wrong, right) = (Api::up(|_| 401), Api::up(|_| 200));
    let folder = Folder::with_config("");
    let setup = |api: &Api, extra: &str| {
        let config = format!(
            r#"conveyors.pairs = {{ ready.count = 2, ttl = "1h", to = "api" }}
               sinks.api.http = "http://{}"
               {extra}"#,
            api.address
        );
        Setup::parse(&config, folder.root())
    };
    let host = setup(&wrong, "").unwrap().start().await.unwrap();
    let pairs = host.conveyor("pairs").unwrap();
    let parts = (0..150).chain(0..100).map(|key| pairs.part().id(key).value("1").place());
    for part in Vec::from_iter(parts) {
        part.await.unwrap();
    }
    let sink = async || host.status().await.unwrap().nodes.into_iter().find(|it| it.name == "api");
    while sink().await.is_none_or(|it| (it.state, it.held) != (NodeState::Paused, 100)) {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let deadline = async || pairs.command().id(120).peek().await.unwrap().unwrap().deadline;
    let before = deadline().await;
    assert!(before.is_some());

    assert_has(setup(&right, "queues.q.to = 'nowhere'").err().unwrap(), "no node is named");
    let taken = format!("sources.s = {{ http = '{}', to = 'pairs' }}", right.address);
    let reload = |setup: Setup| host.reload_with(setup);
    assert_has(reload(setup(&right, &taken).unwrap()).await.unwrap_err(), "cannot listen");
    assert_eq!(sink().await.unwrap().held, 100);
    assert!(right.deliveries().is_empty());

    reload(setup(&right, "").unwrap()).await.unwrap();
    assert_eq!(right.await_taken(100).len(), 100);
    assert_eq!(deadline().await, before);
    pairs.part().id(120).value("2").place().await.unwrap();
    assert_eq!(right.await_taken(101)[100], json!({ "key": "120", "parts": { "part": [1, 2] } }));
    assert!(host.scrap().list().await.unwrap().is_empty());
}
