//! The recipes of docs/cookbook.md that depend on time, run on a fake clock as the page has them.

use serde_json::{Value, json};

use super::rig::{millis, seconds};
use crate::support::{Folder, Simulation, root};

/// A host with the first config under a heading, which has read these files.
fn cook(heading: &str, files: &[(&str, &[Value])]) -> Simulation {
    let page = std::fs::read_to_string(root().join("docs/cookbook.md")).unwrap();
    let (_, section) = page.split_once(&format!("\n### {heading}\n")).unwrap();
    let (config, _) = section.split_once("```toml\n").unwrap().1.split_once("```").unwrap();
    let folder = Folder::with_config(config);
    for (name, values) in files {
        folder.write(name, values.iter().map(|value| format!("{value}\n")).collect::<String>());
    }
    let mut host = Simulation::start(&folder.setup(), folder, 0);
    host.advance(seconds(2));
    host
}

fn results(host: &Simulation) -> Vec<Value> {
    host.folder.lines("out.jsonl").iter().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_join() {
    let (order, payment) = (json!({ "order_id": 1, "total": 5 }), json!({ "order_id": "1" }));
    let orders = [order.clone(), json!({ "order_id": 2 })];
    let mut host = cook(
        "A join",
        &[("orders/a.jsonl", &orders), ("payments/a.jsonl", std::slice::from_ref(&payment))],
    );
    assert_eq!(
        results(&host),
        [json!({ "key": "1", "parts": { "order": [order], "payment": [payment] } })]
    );
    host.crash(seconds(15 * 60)).unwrap();
    host.advance(seconds(5));
    let scrap = host.host.scrap();
    let [(_, unpaid)] = &host.wait(scrap.list()).unwrap()[..] else { panic!("one has expired") };
    assert_eq!((&*unpaid.key, &unpaid.missing[..]), ("2", &["payment".to_owned()][..]));
}

#[test]
fn a_batch_by_size_or_time() {
    let events: Vec<_> = (0..1002).map(|n| json!({ "tenant": "north", "n": n })).collect();
    let mut host = cook("A batch by size or time", &[("in/a.jsonl", &events)]);
    assert_eq!(results(&host).len(), 10);
    host.advance(seconds(10));
    let batches: Vec<_> = results(&host).iter().map(|it| it["parts"]["part"].clone()).collect();
    assert_eq!(batches, events.chunks(100).map(Value::from).collect::<Vec<_>>());
}

#[test]
fn a_delay_line() {
    let reminder = json!({ "id": "a" });
    let mut host = cook("A delay line", &[("in/a.jsonl", std::slice::from_ref(&reminder))]);
    let early = host.host.conveyor("delay").unwrap().part().id("b").value("1").ttl(millis(500));
    host.wait(early.place()).unwrap();
    host.advance(seconds(25));
    assert_eq!(results(&host).len(), 1);
    host.advance(seconds(10));
    assert_eq!(results(&host)[1]["parts"]["part"], json!([reminder]));
}

#[test]
fn a_counter() {
    let (done, total) = (|job| json!({ "job": job }), |job| json!({ "job": job, "expected": 3 }));
    let host =
        cook("A counter", &[("in/a.jsonl", &[done(1), total(2), total(1), done(2), done(1)])]);
    assert_eq!(
        results(&host),
        [json!({ "key": "1", "parts": { "part": [done(1), total(1), done(1)] } })]
    );
}
