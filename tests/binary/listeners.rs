//! The four listeners: take and peek, of one queue and of all.

use serde_json::{Value, json};

use super::lines_of;
use super::queues::with_and_without_a_host;
use crate::support::{Folder, Http, Streamed, eventually};

#[test]
fn a_take_listener_gets_the_backlog_and_waits_out_an_error_mark() {
    with_and_without_a_host(|folder| {
        folder.host("queue put orders early").ok();
        let mut listener = folder.background("queue listen orders");
        listener.wait_for_stdout("early\n");
        folder.host("queue mark-error orders").ok();
        folder.host("queue put orders held").ok();
        assert_eq!(listener.stdout(), "early\n");
        folder.host("queue resolve-error orders").ok();
        listener.wait_for_stdout("held\n");
        assert_eq!(listener.stop().ok().lines(), ["early", "held"]);
        assert_eq!(folder.output_of("queue size orders"), "0\n");
    });
}

#[test]
fn a_peek_listener_is_shown_the_head_at_each_put_and_change() {
    with_and_without_a_host(|folder| {
        folder.host("queue put orders a").ok();
        let mut listener = folder.background("queue listen orders --peek --max 3");
        listener.wait_for_stdout("a\n");
        folder.host("queue put orders b").ok();
        listener.wait_for_stdout("a\na\n");
        folder.host("queue take orders").ok();
        assert_eq!(listener.wait().ok().lines(), ["a", "a", "b"]);
        assert_eq!(folder.output_of("queue size orders"), "1\n");
    });
}

#[test]
fn listeners_of_all_queues_print_maps_and_find_new_queues() {
    with_and_without_a_host(|folder| {
        folder.host("queue put orders a").ok();
        let mut peeker = folder.background("queue listen --all --peek --json --max 2");
        peeker.wait_for_stdout("\n");
        folder.host("queue put notes b").ok();
        let both = r#"{"notes":"b","orders":"a"}"#;
        assert_eq!(peeker.wait().ok().lines(), [r#"{"orders":"a"}"#, both]);

        let mut taker = folder.background("queue listen --all --json --max 2");
        taker.wait_for_stdout("\n");
        folder.host("queue put new c").ok();
        assert_eq!(taker.wait().ok().lines(), [both, r#"{"new":"c"}"#]);
        assert_eq!(folder.output_of("queue size --all"), "0\n");
    });
}

#[test]
fn a_listener_carries_on_as_hosts_come_and_go() {
    let folder = Folder::with_config("[queues.orders]");
    let mut listener = folder.background("queue listen orders --max 5");
    let mut put = |number| {
        folder.host(&format!("queue put orders {number}")).ok();
        listener.wait_for_stdout(&format!("{number}\n"));
    };
    put(1);
    let host = folder.serve();
    put(2);
    host.stop().ok();
    put(3);
    let host = folder.serve();
    put(4);
    host.kill();
    put(5);
    assert_eq!(listener.wait().ok().stdout, lines_of(1..=5));
}

fn open(http: &Http, method: &str, path: &str) -> Streamed {
    let stream = http.request(method, path).stream().unwrap();
    assert_eq!(stream.reply.status, 200);
    stream
}

fn put(http: &Http, queue: &str, value: &str) {
    http.post(&format!("/v1/queues/{queue}/messages"), value).is(200);
}

/// A map of queues to messages, with only their values.
fn values(heads: Value) -> Value {
    let heads = heads.as_object().unwrap().iter();
    heads.map(|(queue, head)| (queue.clone(), head["value"].clone())).collect()
}

#[test]
fn peek_listeners_stream_over_http() {
    let folder = Folder::with_config("[queues.orders]");
    let host = folder.serve();
    let http = host.socket();
    let mut one = open(&http, "GET", "/v1/queues/orders/watch");
    let mut all = open(&http, "GET", "/v1/all-queues/watch");
    put(&http, "orders", "a");
    assert_eq!(one.next_json().unwrap()["value"], "a");
    assert_eq!(values(all.next_json().unwrap()), json!({ "orders": "a" }));
    put(&http, "notes", "b");
    let both = json!({ "notes": "b", "orders": "a" });
    assert_eq!(values(all.next_json().unwrap()), both);
    assert_eq!(values(http.get("/v1/all-queues/peek").is(200).json()), both);
    assert_eq!(values(http.post("/v1/all-queues/take", "").is(200).json()), both);

    host.stop().ok();
    assert_eq!(one.next_json().unwrap()["kind"], "stopped");
}

#[test]
fn over_http_a_queues_own_taker_comes_before_the_taker_of_all() {
    let folder = Folder::with_config("[queues.orders]");
    let host = folder.serve();
    let http = host.socket();
    let mut all = open(&http, "POST", "/v1/all-queues/listen");
    let mut own = open(&http, "POST", "/v1/queues/orders/listen?max=1");
    put(&http, "orders", "a");
    put(&http, "notes", "b");
    assert_eq!(own.next_json().unwrap()["value"], "a");
    assert_eq!(own.next_json(), None);
    assert_eq!(values(all.next_json().unwrap()), json!({ "notes": "b" }));
    put(&http, "orders", "c");
    assert_eq!(values(all.next_json().unwrap()), json!({ "orders": "c" }));
    eventually("empty queues", || (folder.output_of("queue size --all") == "0\n").then_some(()));
}

#[test]
fn a_caller_that_has_hung_up_takes_nothing() {
    let folder = Folder::with_config("[queues.orders]");
    let host = folder.serve();
    let http = host.socket();
    drop(open(&http, "POST", "/v1/queues/orders/listen"));
    put(&http, "orders", "precious");
    assert_eq!(folder.output_of("queue take orders --wait 2m"), "precious\n");
}
