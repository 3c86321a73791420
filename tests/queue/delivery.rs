//! Queues as nodes.

use futures_util::TryStreamExt;
use millrace::NodeState;

use super::FIVE;
use crate::support::Simulation;
use crate::support::traffic::*;

/// Its sink takes one message an hour, so the rest wait on their way there.
const SLOW: &str = r#"
    queues.q.to = "out"
    sinks.out = { file = "out.txt", rate = "1/1h" }
"#;

#[test]
fn take_and_drain_get_what_is_not_yet_delivered() {
    let mut host = Simulation::new(SLOW);
    put(&mut host, "q", FIVE);
    assert_eq!(ask(&mut host, |it| it.queue("q").peek()).unwrap().value(), b"m1");
    assert_eq!(take(&mut host, "q").unwrap(), "m1");
    host.advance(HOUR);
    host.crash(SECOND).unwrap();
    ask(&mut host, |it| it.queue("q").mark_error("hold on"));
    let (resolved, drained) = (host.host.queue("q").resolve_error(), host.host.queue("q").take());
    assert_eq!(host.wait(resolved), Ok(1));
    assert_eq!(host.wait(drained).unwrap().unwrap().value(), b"m3");
    host.advance(HOUR);
    put(&mut host, "q", ["m5", "m6", "m7"]);
    assert_eq!(drain(&mut host, "q"), ["m6", "m7"]);
    host.advance(10 * HOUR);
    assert_eq!(host.folder.lines("out.txt"), ["m0", "m2", "m4", "m5"]);
    host.assert_balanced();
}

#[test]
fn no_delivery_overtakes_a_leased_message_of_its_key() {
    let mut host = Simulation::new(SLOW);
    put(&mut host, "q", [("b", "b1"), ("a", "a1"), ("a", "a2"), ("b", "b2")]);
    let lease = ask(&mut host, |it| it.queue("q").receive(1, 10 * HOUR)).unwrap();
    assert_eq!(texts(lease.messages()), ["a1"]);
    host.advance(20 * HOUR);
    assert_eq!(host.folder.lines("out.txt"), ["b1", "b2", "a1", "a2"]);
    host.assert_balanced();
}

#[test]
fn a_drain_gets_a_failing_message_and_all_that_waits_behind_it() {
    let mut host = Simulation::new(
        r#"
        plugins.unruly.path = "@unruly"
        queues = { q.to = "step", out = {} }
        stages.step = { plugin = "unruly", to = "out" }
    "#,
    );
    put(&mut host, "q", numbers(1..=100));
    put(&mut host, "q", ["retry", "a", "b"]);
    assert_eq!(drain(&mut host, "q"), ["retry", "a", "b"]);
    assert_eq!(drain(&mut host, "out"), numbers(1..=100));
    host.assert_balanced();
}

#[test]
fn a_mark_also_stops_the_messages_that_are_on_their_way() {
    let mut host = Simulation::new(SLOW);
    put(&mut host, "q", FIVE);
    ask(&mut host, |it| it.queue("q").mark_error("hold on"));
    for _ in 0..2 {
        host.advance(10 * HOUR);
        assert_eq!(host.folder.lines("out.txt"), ["m0"]);
        crash(&mut host);
    }
    ask(&mut host, |it| it.queue("q").resolve_error());
    host.advance(10 * HOUR);
    assert_eq!(host.folder.lines("out.txt"), FIVE);
}

#[test]
fn a_sink_that_replaces_another_gets_what_that_one_had_not_delivered() {
    let mut host = Simulation::new(SLOW);
    put(&mut host, "q", &FIVE[..4]);
    let mut host = reconfigured(host, "queues.q.to = 'new'\nsinks.new.file = 'new.txt'");
    put(&mut host, "q", &FIVE[4..]);
    assert_eq!(host.folder.lines("new.txt"), FIVE[1..]);
    assert_eq!(size(&mut host, "q"), 0);
    host.assert_balanced();
}

#[test]
fn replacing_a_sink_gives_a_queue_before_it_nothing_twice() {
    let config = |sink: &str| {
        format!(
            "queues = {{ q.to = ['archive', '{sink}'], archive = {{}} }}
             sinks.{sink} = {{ file = 'out.txt', rate = '1/1h' }}"
        )
    };
    let mut host = Simulation::new(&config("old"));
    put(&mut host, "q", FIVE);
    let mut host = reconfigured(host, &config("new"));
    assert_eq!(drain(&mut host, "archive"), FIVE);
    let old = node(&mut host, "old");
    assert_eq!((old.state, old.held), (NodeState::Removed, 4));
}

#[test]
fn a_move_through_stages_happens_once_whichever_step_it_crashes_at() {
    let config = r#"
        plugins.unruly.path = "@unruly"
        queues.q = { workers = 3, to = "split" }
        stages.split = { plugin = "unruly", to = "pass" }
        stages.pass = { plugin = "unruly", to = ["copies", "threes"] }
        conveyors.threes = { ready = { count = 3 }, to = "products" }
        queues.copies = {}
        queues.products = {}
    "#;
    for seed in 0..2 {
        let mut host = seeded(config, seed);
        for count in 0.. {
            let keys = ["a", "b", "c", "d"].map(|key| format!("{key}{count}"));
            ask(&mut host, |it| it.queue("q").put_all(keys.iter().map(|key| (key, "times:3"))));
            let is_cut_short = steps(&mut host, count);
            crash(&mut host);
            assert_eq!(drain(&mut host, "copies"), ["1", "2", "3"].repeat(4), "step {count}");
            let expected =
                keys.map(|key| format!(r#"{{"key":"{key}","parts":{{"part":[1,2,3]}}}}"#));
            assert_eq!(drain(&mut host, "products"), expected, "step {count}");
            if !is_cut_short {
                break;
            }
        }
        assert_eq!((size(&mut host, "q"), scrap(&mut host)), (0, vec![]));
        host.assert_balanced();
    }
}

#[test]
fn a_conveyors_results_and_scrap_land_in_queues() {
    let mut host = Simulation::new(
        r#"
        conveyors.pairs = { ready = { count = 2 }, ttl = "1m", to = "results", scrap = "alerts" }
        queues = { q.to = "pairs", results = {}, alerts = {} }
    "#,
    );
    put(&mut host, "q", [("a", "1"), ("b", "2"), ("a", "3")]);
    host.crash(HOUR).unwrap();
    assert_eq!(drain(&mut host, "results"), [r#"{"key":"a","parts":{"part":[1,3]}}"#]);
    let alerts: Vec<_> = ask(&mut host, |it| it.queue("alerts").drain().try_collect());
    let alert = alerts[0].get(0);
    assert_eq!((alerts[0].len(), alert.key, alert.label), (1, "b", "expired"));
    host.assert_balanced();
}
