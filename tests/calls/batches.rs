//! An `http` sink with `batch`.

use serde_json::json;

use super::server::{Server, status};
use super::*;

fn flow(api: &Server, sink: &str) -> Folder {
    let source = "sources.in = { stdin = true, to = 'bulk' }";
    Folder::with_config(&api.fill(&format!("{source}\n[sinks.bulk]\n{sink}")))
}

fn elements(body: &str) -> Vec<Value> {
    serde_json::from_str(body).unwrap()
}

#[test]
fn a_refused_message_is_found_and_all_others_arrive_once_in_order() {
    let is_refused = |body: &str| elements(body).contains(&json!(13));
    let api = Server::start(move |call| status(if is_refused(&call.body) { 422 } else { 200 }, ""));
    let folder = flow(&api, "http = 'URL'\nbody = '.n'\norder = 'input'\nbatch = { count = 10 }");
    let input = lines((1..=20).map(|n| json!({ "n": n }))) + "not json\n{\"n\":21}\n";
    folder.run_with(&["run", "--once"], input).exits(3);
    let taken = api.calls().into_iter().filter(|call| !is_refused(&call.body));
    let taken = Vec::from_iter(taken.map(|call| elements(&call.body)));
    assert_eq!(taken.concat(), Vec::from_iter((1..=21).filter(|n| *n != 13)));
    assert_eq!(taken.iter().map(Vec::len).max(), Some(10));
    assert_eq!(scrap_errors(&folder).len(), 2);
}

#[test]
fn an_array_keeps_to_its_size_and_to_one_url() {
    let api = Server::start(|_| status(200, ""));
    let folder = flow(&api, "http = 'URL/{.to}'\nbody = '.text * 10'\nbatch = { bytes = 100 }");
    let input = ["a", "a", "a", "b", "a"].map(|to| json!({ "to": to, "text": "1234" }));
    folder.run_with(&["run", "--once"], lines(input)).ok();
    let count = |path| api.calls_to(path).iter().map(|it| elements(&it.body).len()).sum::<usize>();
    assert_eq!((count("/a"), count("/b")), (4, 1));
    let longest = api.calls().iter().map(|call| call.body.len()).max();
    assert_eq!(longest, Some(87), "two elements fit, and three do not");
}

#[test]
fn an_outage_splits_no_array_and_time_sends_one_that_is_not_full() {
    let (outages, down) = crossbeam_channel::unbounded();
    outages.send(()).unwrap();
    let api = Server::start(move |_| status(if down.try_recv().is_ok() { 503 } else { 200 }, ""));
    let folder = flow(&api, "http = 'URL'\norder = 'input'\nbatch = { time = '200ms' }");
    let mut host = folder.serve();
    host.write("1\ntwo\n");
    let taken = || Vec::from_iter(api.calls().iter().skip(1).flat_map(|call| elements(&call.body)));
    let taken = eventually("both messages", || Some(taken()).filter(|it| it.len() == 2));
    assert_eq!(taken, [json!(1), json!("two")]);
    assert_eq!(api.calls()[0].body, r#"[1,"two"]"#);
}
