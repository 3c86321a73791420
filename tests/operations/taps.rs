//! Watching messages pass, and looking at those that wait.

use millrace::{Error, Flow};

use crate::support::Simulation;
use crate::support::traffic::*;

const PLANT: &str = r#"
    plugins.unruly.path = "@unruly"
    sources.files = { file = "in/*.txt", to = "in" }
    queues = { in = { to = "step", workers = 2 }, out = {} }
    stages.step = { plugin = "unruly", to = "out" }
    conveyors.pairs = { key = "id", ready.count = 2, to = "out" }
"#;

#[test]
fn each_kind_of_node_shows_what_it_gets_and_what_it_makes() {
    let mut host = Simulation::new(PLANT);
    let (one, two) = (r#"{"id":1}"#, r#"{"id":2}"#);
    let product = r#"{"key":"1","parts":{"part":[{"id":1},{"id":1}]}}"#;
    let taps = [
        ("files", Flow::Out, None, vec!["times:2"]),
        ("in", Flow::In, None, vec!["times:2"]),
        ("step", Flow::In, None, vec!["times:2"]),
        ("step", Flow::Out, None, vec!["1", "2"]),
        ("pairs", Flow::In, Some("2"), vec![two]),
        ("pairs", Flow::Out, None, vec![product]),
    ]
    .map(|(node, flow, key, seen)| (ask(&mut host, |it| it.node(node).tap(flow, key)), seen));
    host.folder.write("in/a.txt", "times:2\n");
    ask(&mut host, |it| it.conveyor("pairs").unwrap().part().place_all([one, two, one]));
    host.advance(10 * SECOND);
    for (mut tap, seen) in taps {
        assert_eq!(texts(&tap.take().unwrap().messages), seen);
    }
    assert_eq!(size(&mut host, "out"), 3);
}

#[test]
fn a_tap_that_nobody_reads_holds_nothing_up_and_counts_all_that_it_skips() {
    let mut host = Simulation::new(PLANT);
    let mut tap = ask(&mut host, |it| it.node("out").tap(Flow::In, None));
    (0..3).for_each(|_| put(&mut host, "out", numbers(1..=2500)));
    assert_eq!(size(&mut host, "out"), 7500);
    let tapped = tap.take().unwrap();
    assert_eq!((texts(&tapped.messages), tapped.skipped), (numbers(1..=1000), 6500));
    put(&mut host, "out", ["again"]);
    let tapped = tap.take().unwrap();
    assert_eq!((texts(&tapped.messages), tapped.skipped), (vec!["again".into()], 0));
    drop(host);
    assert_eq!(tap.take().unwrap_err(), Error::Stopped);
}

#[test]
fn taps_are_limited_and_a_closed_one_makes_room() {
    let mut host = Simulation::new(PLANT);
    let out = host.host.node("out");
    let mut taps = Vec::from_iter((0..64).map(|_| host.wait(out.tap(Flow::In, None)).unwrap()));
    assert_says(host.wait(out.tap(Flow::In, None)).unwrap_err(), "64 taps");
    taps.pop();
    host.wait(out.tap(Flow::In, None)).unwrap();
}

#[test]
fn a_halted_queue_shows_the_message_that_failed_and_those_behind_it() {
    let mut host = Simulation::new(PLANT);
    let large = "é".repeat(10_000);
    put(&mut host, "in", [("a", "fine"), ("b", "error"), ("b", &*format!("x{large}"))]);
    let failing = ask(&mut host, |it| it.node("in").failing(10));
    let failure = failing[0].failure.as_ref().unwrap();
    assert_eq!((failing.len(), &*failure.node, failure.key.as_deref()), (1, "step", Some("b")));
    assert_eq!(failing[0].message.value.as_ref().unwrap().get(), r#""error""#);

    let held = ask(&mut host, |it| it.node("in").messages(10));
    assert_eq!(Vec::from_iter(held.iter().map(|it| it.failure.is_some())), [true, false]);
    let cut = &held[1].message;
    assert_eq!((cut.cut, cut.bytes), (true, Some(20_001)));
    assert!(cut.value.as_ref().unwrap().get().ends_with("éé\""));
    let (queue, stage) = (node(&mut host, "in"), node(&mut host, "step"));
    assert_eq!((queue.halted, queue.backlog, stage.errors), (1, 2, 1));
}
