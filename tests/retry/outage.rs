//! The destination is at fault.

use millrace::{End, NodeState};

use crate::support::Simulation;
use crate::support::traffic::*;

/// Its sink cannot write while a file stands where its folder should be.
const BLOCKED: &str = r#"
    sources.lines = { file = "in.txt", to = "out" }
    queues.q.to = "out"
    sinks.out = { file = "out/{id}", workers = 2, retry = { attempts = 3, delay = "1m", max_delay = "1m" } }
"#;

fn delivered(host: &Simulation) -> usize {
    host.folder.path("out").read_dir().unwrap().count()
}

#[test]
fn the_sink_pauses_and_probes_and_uses_up_no_attempts() {
    let mut host = Simulation::new(BLOCKED);
    host.folder.write("out", "in the way");
    put(&mut host, "q", numbers(1..=20).iter().map(|n| (n, n)));
    for _ in 0..2 {
        host.advance(HOUR / 4);
        let sink = node(&mut host, "out");
        assert_eq!((sink.state, sink.held, sink.scrap), (NodeState::Paused, 20, 0));
        assert_says(sink.problem.unwrap(), "cannot write");
        crash(&mut host);
    }
    std::fs::remove_file(host.folder.path("out")).unwrap();
    host.advance(60 * SECOND);
    assert_eq!((delivered(&host), node(&mut host, "out").state), (20, NodeState::Running));
    host.assert_balanced();
}

#[test]
fn a_run_waits_as_long_as_its_policy_would_and_then_fails_with_the_messages_kept() {
    let mut host = once(BLOCKED, &numbers(1..=5), 0);
    host.folder.write("out", "in the way");
    host.advance(119 * SECOND);
    assert!(host.summary().is_none());
    host.advance(SECOND);
    let End::Failed(error) = host.summary().unwrap().end else { panic!("the run has not failed") };
    assert_says(error, "sink `out`: the destination is still unavailable");

    std::fs::remove_file(host.folder.path("out")).unwrap();
    crash(&mut host);
    assert_eq!((host.summary().unwrap().end, delivered(&host)), (End::Exhausted, 5));
}

#[test]
fn without_a_store_such_a_run_ends_as_promptly_with_the_messages_scrapped() {
    let mut host = once(&format!("data = false\n{BLOCKED}"), &numbers(1..=5), 0);
    host.folder.write("out", "in the way");
    host.advance(120 * SECOND);
    let summary = host.summary().unwrap();
    assert!(matches!(summary.end, End::Failed(_)));
    assert_eq!(summary.nodes.iter().map(|node| node.books.scrapped).sum::<u64>(), 5);
}

const UNRULY: &str = r#"
    plugins.unruly.path = "@unruly"
    queues.q = { to = "out", on_failure = "scrap" }
    sinks.out = { plugin = "unruly", retry = { attempts = 3, delay = "1s", max_delay = "1s" } }
"#;

#[test]
fn a_message_is_at_fault_itself_while_others_get_through() {
    let mut host = Simulation::new(UNRULY);
    put(&mut host, "q", [("a", "unavailable")]);
    for key in numbers(1..=10) {
        put(&mut host, "q", [(key, "fine")]);
        host.advance(SECOND);
    }
    assert_says(&scrap(&mut host)[0].2, "after 3 attempts");
    assert_eq!(node(&mut host, "out").books.passed, 10);
}

#[test]
fn a_pause_ends_with_the_last_message_that_it_held() {
    let mut host = Simulation::new(UNRULY);
    put(&mut host, "q", ["unavailable"]);
    assert_eq!(take(&mut host, "q").unwrap(), "unavailable");
    put(&mut host, "q", ["fine"]);
    assert_eq!(node(&mut host, "out").books.passed, 1);
}
