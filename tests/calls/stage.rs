//! The `http` stage.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};

use axum::response::IntoResponse;
use serde_json::json;

use super::server::{Server, ok, status};
use super::*;
use crate::support::traffic::assert_says;

fn flow(api: &Server, stage: &str) -> Folder {
    Folder::with_config(&api.fill(&format!(
        "sources.in = {{ stdin = true, to = 'call' }}
         sinks.out.file = 'out.jsonl'
         [stages.call]\n{stage}"
    )))
}

#[test]
fn an_answer_goes_into_a_field_and_a_status_picks_the_output() {
    let api = Server::start(|call| match &call.path[1..] {
        "gone" => status(404, "no such product"),
        "bad" => status(400, "what?"),
        "moved" => status(303, "see other"),
        "cut" => ([("content-type", "application/json")], r#"{"price":"#).into_response(),
        "large" => status(200, "x".repeat(2000)),
        sku => ok(json!({ "sku": sku })),
    });
    let folder = flow(
        &api,
        "http = 'URL/{.sku}'\nmethod = 'GET'\ninto = 'product'\nmax_answer = '1KiB'\nworkers = 4
         status = { 404 = 'unknown' }\nto = { default = 'out', unknown = 'review' }
         [sinks.review]\nfile = 'review.jsonl'",
    );
    let skus = ["a/b", "gone", "bad", "moved", "cut", "large", "c"];
    folder.run_with(&["run", "--once"], lines(skus.map(|sku| json!({ "sku": sku })))).exits(3);
    assert_eq!(
        folder.lines("out.jsonl"),
        [r#"{"sku":"a/b","product":{"sku":"a%2Fb"}}"#, r#"{"sku":"c","product":{"sku":"c"}}"#]
    );
    assert_eq!(values(&folder, "review.jsonl"), [json!({ "sku": "gone" })]);
    let errors = scrap_errors(&folder);
    assert_eq!(errors.len(), 4);
    for why in ["400 Bad Request: what?", "not followed", "not JSON", "`max_answer`"] {
        assert_says(errors.join("\n"), why);
    }
    assert!(
        api.calls().iter().all(|it| it.body.is_empty() && it.header("content-type").is_empty())
    );
}

#[test]
fn body_makes_the_request_and_the_answer_replaces_the_value() {
    let api = Server::start(|call| ok(json!({ "ok": call.body != "refused", "got": call.body })));
    let folder =
        flow(&api, "http = 'URL'\nmethod = 'POST'\nbody = '.[]'\nsuccess = '.ok'\nto = 'out'");
    let input = "[{\"n\":1.50}]\n[]\n[1,2]\n[\"refused\"]\n[\"a=1\"]\n";
    folder.run_with(&["run", "--once"], input).exits(3);
    let got = Vec::from_iter(values(&folder, "out.jsonl").iter().map(|it| it["got"].clone()));
    assert_eq!(got, [r#"{"n":1.50}"#, "a=1"]);
    for (error, why) in scrap_errors(&folder).iter().zip(["0 values", "2 values", "not true"]) {
        assert_says(error, why);
    }
    let types = Vec::from_iter(api.calls().iter().map(|it| it.header("content-type").to_owned()));
    assert_eq!(
        types,
        ["application/json", "text/plain; charset=utf-8", "text/plain; charset=utf-8"]
    );
}

#[test]
fn xml_in_another_encoding_is_decoded_from_an_answer_or_from_a_field() {
    const HEAD: &str = r#"<?xml version="1.0" encoding="ISO-8859-1"?>"#;
    let api = Server::start(|call| {
        let charset = if call.path == "/stated" { "; charset=latin1" } else { "" };
        let body = [HEAD.as_bytes(), b"<a>\xe9</a>"].concat();
        ([("content-type", format!("text/xml{charset}"))], body).into_response()
    });
    let text = format!("{HEAD}<a>é</a>");
    let input = lines(["stated", "declared"].map(|path| json!({ "path": path, "text": text })));
    for stage in ["http = 'URL/{.path}'\nmethod = 'GET'", "jq = '.text'"] {
        let rest = "to = 'xml'\n[stages.xml]\ndecode = 'xml'\nto = 'out'";
        let folder = flow(&api, &format!("{stage}\n{rest}"));
        folder.run_with(&["run", "--once"], input.clone()).ok();
        assert_eq!(values(&folder, "out.jsonl"), vec![json!({ "a": "é" }); 2], "{stage}");
    }
}

#[test]
fn a_call_with_an_effect_is_not_made_if_its_answer_can_go_nowhere() {
    let api = Server::start(|_| status(204, ""));
    let folder = flow(&api, "http = 'URL'\nmethod = 'POST'\ninto = 'a'\nto = 'out'");
    folder.run_with(&["run", "--once"], "[1]\n{}\n").exits(3);
    assert_eq!((values(&folder, "out.jsonl"), api.calls().len()), (vec![json!({ "a": null })], 1));
}

#[test]
fn all_workers_call_at_once_on_a_few_threads_and_order_holds() {
    const WORKERS: usize = 100;
    let barrier = Barrier::new(WORKERS);
    let api = Server::start(move |call| {
        barrier.wait();
        status(200, &call.path[1..])
    });
    let stage = format!("http = 'URL/{{.n}}'\nmethod = 'GET'\nworkers = {WORKERS}\nto = 'out'");
    let folder = flow(&api, &stage);
    let mut host = folder.serve();
    host.write(lines((1..WORKERS).map(|n| json!({ "n": n }))));
    eventually("all calls but one", || (api.calls().len() == WORKERS - 1).then_some(()));
    let threads = std::fs::read_dir(format!("/proc/{}/task", host.id())).unwrap().count();
    assert!(threads < WORKERS, "{threads} threads");
    host.write(lines([json!({ "n": WORKERS })]));
    assert_eq!(await_values(&folder, WORKERS), Vec::from_iter(1..=WORKERS));
}

#[test]
fn the_cache_keeps_only_successes_and_tells_requests_apart() {
    let api = Server::start(|call| match call.path.as_str() {
        "/gone" => status(404, ""),
        path => ok(json!([path, call.header("x-tenant"), call.body])),
    });
    let folder = flow(
        &api,
        "http = 'URL/{.p}'\nmethod = 'POST'\nheaders.X-Tenant = '{.t}'\nbody = '.b'\ncache = '1h'
         status = { 404 = 'gone' }\nworkers = 8\nto = { default = 'out', gone = [] }",
    );
    let requests = [["a", "1", "x"], ["b", "1", "x"], ["a", "2", "x"], ["a", "1", "y"]].repeat(20);
    let gone = std::iter::once(&["gone", "1", "x"]);
    let input = || requests.iter().map(|[p, t, b]| json!({ "p": p, "t": t, "b": b }));
    let gone = lines(gone.map(|[p, t, b]| json!({ "p": p, "t": t, "b": b })));
    let mut host = folder.serve();
    for round in 1..=2 {
        host.write(gone.clone() + &lines(input()));
        await_values(&folder, round * requests.len());
    }
    let answers = requests.repeat(2).into_iter().map(|[p, t, b]| json!([format!("/{p}"), t, b]));
    assert_eq!(values(&folder, "out.jsonl"), Vec::from_iter(answers));
    assert_eq!((api.calls().len(), api.calls_to("/gone").len()), (6, 2));
}

#[test]
fn a_call_that_a_kill_interrupts_is_made_again_with_its_key() {
    let (release, released) = crossbeam_channel::unbounded::<()>();
    let api = Server::start(move |_| {
        released.recv().ok();
        ok(json!("done"))
    });
    let folder = flow(&api, "http = 'URL'\nmethod = 'POST'\nto = 'out'");
    let mut host = folder.serve();
    host.write("1\n");
    eventually("the call", || api.calls().pop());
    host.kill();
    drop(release);
    folder.run(&["run", "--once"]).ok();
    let [first, second] = &api.calls()[..] else { panic!("{:?}", api.calls()) };
    assert_eq!(first.header("idempotency-key").len(), 32);
    assert_eq!(first.header("idempotency-key"), second.header("idempotency-key"));
    assert_eq!(values(&folder, "out.jsonl"), ["done"]);
}

#[test]
fn check_refuses_a_stage_that_cannot_work() {
    for (settings, why) in [
        ("into = 'a'", "has no `method`"),
        ("method = 'PUT', cache = '1m'", "has an effect"),
        ("method = 'GET', body = '{'", "`body` does not compile"),
        ("method = 'GET', status = { 404 = 'unknown' }", "unknown"),
        ("method = 'GET', headers.A = '{cursor}'", "a placeholder is"),
    ] {
        let stage = format!("stages.s = {{ http = 'http://a.test/hunter2', {settings}, to = [] }}");
        assert_refused(&format!("queues.q.to = 's'\n{stage}"), why);
    }
}

#[test]
fn answers_from_the_cache_do_not_make_an_outage_cost_other_messages_their_tries() {
    let is_down = Arc::new(AtomicBool::new(false));
    let refuses = is_down.clone();
    let api = Server::start(move |_| match refuses.load(SeqCst) {
        true => status(503, "down"),
        false => ok(json!(1)),
    });
    let folder = flow(
        &api,
        "http = 'URL/{.id}'\nmethod = 'GET'\ncache = '1h'\norder = 'none'\nto = 'out'
         retry = { attempts = 1, delay = '5ms', max_delay = '5ms' }",
    );
    let mut host = folder.serve();
    host.write("{\"id\":\"kept\"}\n");
    await_values(&folder, 1);
    is_down.store(true, SeqCst);
    host.write("{\"id\":\"new\"}\n");
    for count in 1..5 {
        let tries = api.calls_to("/new").len();
        eventually("another try", || (api.calls_to("/new").len() > tries).then_some(()));
        host.write("{\"id\":\"kept\"}\n");
        await_values(&folder, 1 + count);
    }
    is_down.store(false, SeqCst);
    await_values(&folder, 6);
}
