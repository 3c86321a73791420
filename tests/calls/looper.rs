//! The looper over an API.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::json;

use super::server::{Call, Server, ok, status};
use super::*;
use crate::support::Cluster;
use crate::support::traffic::assert_says;

const BY_CURSOR: &str = "http = 'URL/items?since={cursor}'\nstart = 0\ncursor = 'at'\nkey = 'id'
    each = 'data'\nnext = { query = 'page', from = '.next' }";

fn flow(api: &Server, looper: &str) -> Folder {
    let rest = "sinks.out.file = 'out.jsonl'\n[loopers.items]\nto = 'out'\nidle = '20ms'";
    Folder::with_config(&api.fill(&format!("{rest}\n{looper}")))
}

fn item(id: usize, at: usize) -> Value {
    json!({ "id": id, "at": at })
}

/// Three of the `items` at or after the call's cursor.
fn page(items: &[Value], call: &Call) -> Response {
    let (since, number) = (call.number("since").unwrap() as u64, call.number("page").unwrap_or(0));
    let items = Vec::from_iter(items.iter().filter(|item| item["at"].as_u64() >= Some(since)));
    let next = (items.len() > number * 3 + 3).then_some(number + 1);
    ok(json!({ "data": items.chunks(3).nth(number).unwrap_or_default(), "next": next }))
}

#[test]
fn a_kill_at_each_page_skips_and_repeats_nothing() {
    // The newest come first, so a cursor that moved early would skip the rest.
    let items = Vec::from_iter((1..=12).rev().map(|n| item(n, n)));
    let (held_page, (held, holds)) = (Arc::new(Mutex::new(None)), crossbeam_channel::bounded(0));
    let (served, to_hold) = (items.clone(), held_page.clone());
    let api = Server::start(move |call| {
        if call.number("page").is_some() && *to_hold.lock() == call.number("page") {
            let (release, released) = crossbeam_channel::bounded::<()>(0);
            held.send(release).unwrap();
            released.recv().ok();
        }
        page(&served, call)
    });
    let folder = flow(&api, BY_CURSOR);
    for number in 1..=3 {
        *held_page.lock() = Some(number);
        let host = folder.serve();
        let _release = holds.recv().unwrap();
        await_values(&folder, number * 3);
        host.kill();
    }
    *held_page.lock() = None;
    folder.run(&["run", "--once"]).ok();
    assert_eq!(values(&folder, "out.jsonl"), items);
    let pages = Vec::from_iter(api.calls().iter().map(|call| call.number("page").unwrap_or(0)));
    assert_eq!(pages, [0, 1, 1, 2, 2, 3, 3]);
}

#[test]
fn a_later_run_takes_only_what_is_new_and_the_cursor_can_be_set() {
    let items = Arc::new(Mutex::new(vec![item(1, 9), item(2, 10)]));
    let served = items.clone();
    let api = Server::start(move |call| page(&served.lock(), call));
    let folder = flow(&api, BY_CURSOR);
    for new in [vec![], vec![], vec![item(3, 10)], vec![item(1, 11)]] {
        items.lock().extend(new);
        folder.run(&["run", "--once"]).ok();
        assert_eq!(values(&folder, "out.jsonl"), *items.lock());
    }
    let cursors = Vec::from_iter(api.calls().iter().map(|call| call.number("since").unwrap()));
    assert_eq!(cursors, [0, 10, 10, 10]);

    let _host = folder.serve();
    folder.run(&["looper", "cursor", "items", "10"]).ok();
    assert_eq!(await_values(&folder, 7)[4..], items.lock()[1..]);
}

#[test]
fn each_way_of_paging_reaches_the_last_page_with_the_login() {
    let api = Server::start(|call| {
        let number = call.number("p").unwrap_or(1);
        let next = (number < 3).then(|| format!("?p={}&x=a,b", number + 1));
        let link = next.as_ref().map_or(String::new(), |it| format!(r#"<{it}>; rel="next""#));
        let data = Vec::from_iter((number <= 3).then_some(number));
        match call.header("authorization") {
            "Bearer t" => {
                ([("link", link)], ok(json!({ "data": data, "next": next }))).into_response()
            }
            _ => status(400, ""),
        }
    });
    for next in ["", "next.url = '.next'", "next.query = 'p'"] {
        let looper =
            format!("http = 'URL/a'\neach = 'data'\nauth = 'a'\n{next}\n[auth.a]\nbearer = 't'");
        let folder = flow(&api, &looper);
        folder.run(&["run", "--once"]).ok();
        assert_eq!(values(&folder, "out.jsonl"), [1, 2, 3], "{next}");
    }
}

#[test]
fn a_cycle_or_a_link_to_another_server_is_an_error_and_repeats_nothing() {
    let other = Server::start(|_| ok(json!([])));
    for (last_link, why) in [("/1".to_owned(), "cycle"), (other.fill("URL/3"), "another origin")] {
        let api = Server::start(move |call| {
            let next = if call.path == "/1" { "/2" } else { &last_link };
            ok(json!({ "data": [call.path], "next": next }))
        });
        let looper = "http = 'URL/1'\neach = 'data'\nnext.url = '.next'\nretry.attempts = 3";
        let folder = flow(&api, looper);
        assert_says(&folder.run(&["run", "--once"]).exits(1).stderr, why);
        let _host = folder.serve();
        assert_eq!(await_values(&folder, 2), ["/1", "/2"]);
    }
    assert!(other.calls().is_empty());
}

#[test]
fn a_page_that_fails_is_tried_again_and_an_expired_one_begins_the_listing_again() {
    let items = Vec::from_iter((1..=9).map(|n| item(n, n)));
    for (code, body) in [(503, "down"), (200, r#"{"error":"busy"}"#), (410, "expired")] {
        let (served, has_failed) = (items.clone(), AtomicBool::new(false));
        let api = Server::start(move |call| match call.number("page") {
            Some(2) if !has_failed.swap(true, SeqCst) => status(code, body),
            _ => page(&served, call),
        });
        let folder = flow(&api, BY_CURSOR);
        folder.run(&["run", "--once"]).ok();
        assert_eq!(values(&folder, "out.jsonl"), items, "{body}");
        assert_eq!(api.calls().len(), if code == 503 { 4 } else { 6 }, "{body}");
    }
}

#[test]
fn items_that_fill_a_counted_page_after_it_was_read_are_not_skipped() {
    let items = Mutex::new(vec![item(1, 1)]);
    let api = Server::start(move |call| {
        let (mut items, since) = (items.lock(), call.number("since").unwrap());
        let number = call.number("page").unwrap_or(1);
        let answer = ok(json!(items[since - 1..].chunks(3).nth(number - 1).unwrap_or_default()));
        *items = Vec::from_iter((1..=5).map(|n| item(n, n)));
        answer
    });
    let folder =
        flow(&api, "http = 'URL?since={cursor}'\nstart = 1\ncursor = 'at'\nnext.query = 'page'");
    for _ in 0..3 {
        folder.run(&["run", "--once"]).ok();
    }
    assert_eq!(values(&folder, "out.jsonl"), [1, 4, 5, 2, 3].map(|n| item(n, n)));
    assert_eq!(api.calls().pop().unwrap().number("since"), Some(5));
}

#[test]
fn a_misspelt_field_is_an_error_and_takes_nothing() {
    let api = Server::start(|call| page(&[item(1, 1)], call));
    for (right, wrong) in [("'at'", "'ta'"), ("'data'", "'dta'")] {
        let folder = flow(&api, &(BY_CURSOR.replace(right, wrong) + "\nretry.attempts = 2"));
        let told = folder.run(&["run", "--once"]).exits(1).stderr;
        assert_says(&told, &format!("field {}", wrong.replace('\'', "`")));
        assert!(folder.lines("out.jsonl").is_empty());
    }
}

#[test]
#[ignore = "needs nats-server"]
fn in_a_cluster_another_host_goes_on_from_the_cursor() {
    let items = Arc::new(Mutex::new(Vec::from_iter((1..=7).map(|n| item(n, n)))));
    let served = items.clone();
    let api = Server::start(move |call| match call.path.as_str() {
        "/items" => page(&served.lock(), call),
        _ => status(204, ""),
    });
    let config = api.fill(&format!(
        "sinks.out.http = 'URL/out'
         [loopers.items]\n{BY_CURSOR}\nevery = '200ms'\nidle = '50ms'\nto = 'out'
         [cluster]\nlease = '2s'\npartitions = 2"
    ));
    // A delivery that the kill cuts short is repeated, with the same id.
    let delivered = || {
        let calls = api.calls_to("/out").into_iter();
        BTreeSet::from_iter(
            calls.map(|call| (call.header("idempotency-key").to_owned(), call.body)),
        )
    };
    let mut cluster = Cluster::start(1, 2, &config);
    eventually("a second listing", || {
        api.calls().into_iter().find(|it| it.number("since") == Some(7))
    });
    let runner = eventually("a host to run it", || {
        let status = cluster.http(cluster.members.keys().next()?).get("/v1/status").json();
        let mut hosts = status["cluster"]["hosts"].as_array()?.iter();
        Some(hosts.find(|host| host["sources"].is_array())?["name"].as_str()?.to_owned())
    });
    cluster.members.remove(&runner);
    items.lock().push(item(8, 7));
    eventually("every item", || (delivered().len() >= 8).then_some(()));
    let values = Vec::from_iter(delivered().iter().map(|(_, body)| json(body)));
    assert!(values.len() == 8 && items.lock().iter().all(|it| values.contains(it)), "{values:?}");
}

#[test]
fn check_refuses_a_looper_that_cannot_work() {
    for (settings, why) in [
        ("http = 'http://a.test/hunter2?a={cursor}', cursor = 'at'", "has no `start`"),
        ("http = 'http://a.test/hunter2?a={cursor}', start = '1'", "has no `cursor`"),
        ("http = 'http://a.test/hunter2', start = '1'", "`start` is only for"),
        ("http = 'http://a.test/hunter2/{key}'", "a looper's placeholder"),
        ("http = 'http://a.test', cursor = 'at', snapshot = true", "`snapshot` is only for"),
        ("http = 'http://a.test', next = { url = '.a', from = '.b' }", "`from` is only for"),
    ] {
        assert_refused(&format!("loopers.l = {{ {settings}, to = [] }}"), why);
    }
}
