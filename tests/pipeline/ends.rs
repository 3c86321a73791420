//! How a message, and a run, can end.

use std::sync::Arc;
use std::time::Duration;

use millrace::engine::looper::Puller;
use millrace::engine::roles::{Fetched, Progress};
use millrace::message::Reason;
use millrace::{End, Fault};
use parking_lot::Mutex;

use super::through;
use crate::support::traffic::*;
use crate::support::{Folder, Simulation};

#[test]
fn one_bad_message_of_ten_costs_only_itself() {
    for (command, reason, cause) in [
        ("error", Reason::Failed, "told to error"),
        ("panic", Reason::Trapped, "told to panic"),
        ("spin", Reason::Trapped, "time"),
    ] {
        let mut lines = numbers(1..=10);
        lines[4] = command.into();
        let mut host = once(&through("unruly", "workers = 2"), &lines, 0);
        host.advance(HOUR);
        assert_eq!(host.summary().unwrap().end, End::Exhausted);
        lines.remove(4);
        assert_eq!(host.folder.lines("out.txt"), lines);

        let pieces = scrap(&mut reconfigured(host, &through("unruly", "")));
        assert_eq!((pieces.len(), &*pieces[0].0, pieces[0].1), (1, command, reason));
        assert_says(&pieces[0].2, cause);
    }
}

#[test]
fn a_run_without_input_ends_by_itself() {
    let mut host = once(&through("count", ""), &NOTHING, 0);
    host.advance(HOUR);
    assert_eq!(host.summary().unwrap().end, End::Exhausted);
}

#[test]
fn a_run_ends_when_all_that_is_left_is_halted() {
    let config = r#"
        plugins.unruly.path = "@unruly"
        sources.lines = { file = "in.txt", to = "q" }
        queues.q = { max_messages = 2, to = "out" }
        sinks.out.plugin = "unruly"
    "#;
    let mut host = once(config, &["error", "2", "3", "4"], 0);
    host.advance(HOUR);
    let summary = host.summary().unwrap();
    assert_eq!(summary.end, End::Exhausted);
    assert_eq!(summary.nodes.iter().find(|node| node.name == "q").unwrap().held, 2);
}

#[test]
fn a_plugin_source_that_fails_for_good_halts() {
    let server = crate::support::endpoint::Endpoint::with_status(|_, _| 500);
    let mut host = Simulation::new(&server.fill(
        r#"
        plugins.poll = { path = "@poll", config.url = "URL", allow.http = "elsewhere.invalid" }
        sources.tasks = { plugin = "poll", to = "out" }
        queues.out = {}
    "#,
    ));
    host.advance(HOUR);
    let source = &ask(&mut host, |it| it.status()).nodes[0];
    assert_eq!((&*source.name, source.state), ("tasks", millrace::NodeState::Halted));
    assert_eq!(server.bodies(), NOTHING);
}

/// Runs a host, with these values put on `q`, and stops it. It must then hold nothing.
pub fn scrapped_by_a_stop(config: &str, values: &[&str]) -> Vec<(String, Reason)> {
    let (folder, seen) = (Folder::with_config(config), Arc::new(Mutex::new(Vec::new())));
    let record = seen.clone();
    let setup = folder.setup().on_scrap(move |_, scrap| {
        record.lock().extend(texts(&scrap.messages).into_iter().map(|it| (it, scrap.reason)));
    });
    let mut host = Simulation::start(&setup, folder, 0);
    put(&mut host, "q", values);
    host.advance(SECOND);
    host.host.begin_stop(Duration::ZERO);
    host.settle();
    assert!(host.summary().unwrap().nodes.iter().all(|node| node.held == 0));
    seen.lock().clone()
}

#[test]
fn a_host_without_a_store_scraps_what_it_holds_when_it_is_stopped() {
    let config = r#"
        data = false
        plugins.unruly.path = "@unruly"
        queues = { q.to = "step", waiting = {} }
        stages.step = { plugin = "unruly", buffer = 2, to = "waiting" }
    "#;
    let values = ["1", "2", "retry", "4", "5", "6", "7", "8", "9"];
    let mut scrapped = scrapped_by_a_stop(config, &values);
    scrapped.sort_by_key(|(value, _)| values.iter().position(|it| it == value));
    assert_eq!(scrapped, values.map(|value| (value.to_owned(), Reason::Stopped)));
}

#[test]
fn a_stop_scraps_the_result_of_a_hook_that_had_no_room_to_go_on() {
    let config = r#"
        data = false
        plugins.sequence = { path = "@sequence", config = { last = 3 } }
        plugins.count.path = "@count"
        plugins.away = { path = "@unruly", config.fail_on = { value = "1 1", kind = "retry" } }
        sources.numbers = { plugin = "sequence", to = "tally" }
        stages.a_stuck = { plugin = "away", buffer = 1, to = [] }
        stages.tally = { plugin = "count", to = "a_stuck" }
    "#;
    let scrapped = scrapped_by_a_stop(config, &[]);
    assert_eq!(scrapped, ["1 1", "2 1", "3 1"].map(|it| (it.into(), Reason::Stopped)));
}

#[test]
fn a_fault_of_a_poll_that_was_sent_ahead_does_not_undo_the_end_of_input() {
    for fault in [Fault::retry("away"), Fault::failed("gone")] {
        let mut source = Puller::new(None, false, false);
        source.poll_fetch(10, 0).unwrap();
        source.handle_fetched(&Fetched::default(), 1, 1, 0);
        assert_eq!(std::iter::from_fn(|| source.poll_fetch(100_000, 0)).count(), 2);
        source.handle_fetched(
            &Fetched { progress: Progress::Ended, ..Fetched::default() },
            0,
            0,
            0,
        );
        assert!(!source.handle_fault(&fault, 0));
        assert_eq!((source.at_end(), source.error), (true, None));
    }
}
