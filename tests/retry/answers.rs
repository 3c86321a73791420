//! What an HTTP destination's answers cost the messages that they are not about.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};

use millrace::NodeState;

use crate::support::Simulation;
use crate::support::endpoint::Endpoint;
use crate::support::traffic::*;

fn delivering(erp: &Endpoint, workers: usize) -> Simulation {
    Simulation::new(&erp.fill(&format!(
        "queues.q = {{ to = 'erp', workers = {workers} }}
         sinks.erp = {{ http = 'URL', retry = {{ attempts = 3, delay = '1s', max_delay = '1s' }} }}"
    )))
}

/// Puts `count` messages whose values are their keys, and begin with `name`.
fn put_keys(host: &mut Simulation, name: &str, count: usize) {
    let keys = Vec::from_iter((0..count).map(|n| format!("{name}{n}")));
    put(host, "q", keys.iter().map(|key| (key, key)));
}

fn delivered(host: &mut Simulation) -> u64 {
    node(host, "erp").books.passed
}

#[test]
fn keys_that_are_turned_away_keep_no_other_waiting() {
    for (status, workers) in [(404, 4), (403, 1), (403, 4), (503, 4)] {
        let erp = Endpoint::with_status(move |body, _| if body < "sound" { status } else { 200 });
        let mut host = delivering(&erp, workers);
        put_keys(&mut host, "gone", 40);
        put_keys(&mut host, "sound", 50);
        assert_eq!(delivered(&mut host), 50, "{status}");
        host.advance(5 * SECOND);
        put_keys(&mut host, "sound again", 5);
        assert_eq!(delivered(&mut host), 55, "{status}");
        host.assert_balanced();
    }
}

#[test]
fn a_404_uses_up_attempts() {
    let erp = Endpoint::with_status(|_, _| 404);
    let mut host = delivering(&erp, 1);
    put(&mut host, "q", ["gone"]);
    host.advance(HOUR);
    assert_eq!((erp.bodies().len(), node(&mut host, "q").state), (3, NodeState::Halted));
}

#[test]
fn after_an_outage_one_round_finds_the_keys_that_are_sound() {
    let is_up = Arc::new(AtomicBool::new(false));
    let erp = Endpoint::with_status({
        let is_up = is_up.clone();
        move |body, _| if is_up.load(SeqCst) && body >= "sound" { 200 } else { 503 }
    });
    let mut host = delivering(&erp, 1);
    put_keys(&mut host, "gone", 20);
    put_keys(&mut host, "sound", 5);
    host.advance(3 * SECOND);
    assert_eq!(erp.bodies().len(), 4 * 25);
    is_up.store(true, SeqCst);
    host.advance(SECOND);
    assert_eq!(delivered(&mut host), 5);
}

#[test]
fn a_destination_that_is_down_is_not_sent_the_whole_backlog() {
    for (status, round) in [(503, 128), (429, 1), (407, 1)] {
        let erp = Endpoint::with_status(move |_, _| status);
        let mut host = delivering(&erp, 1);
        put_keys(&mut host, "key", 1000);
        host.advance(SECOND - MILLI);
        assert_eq!(erp.bodies().len(), round, "{status}");
        host.advance(MILLI);
        assert_eq!(erp.bodies().len(), 2 * round, "{status}");
        assert_eq!(node(&mut host, "erp").state, NodeState::Paused);
    }
}

#[test]
fn retry_after_holds_the_whole_sink_whatever_else_gets_through() {
    for status in [429, 503, 500] {
        let erp = Endpoint::closed().retry_after(60).serve(move |body, times| {
            (if (body, times) == ("first0", 1) { status } else { 200 }, String::new())
        });
        let mut host = delivering(&erp, 8);
        put_keys(&mut host, "first", 8);
        let sent = erp.bodies().len();
        put_keys(&mut host, "later", 20);
        host.advance(60 * SECOND - MILLI);
        assert_eq!(erp.bodies().len(), sent, "{status}");
        host.advance(MILLI);
        assert_eq!((erp.bodies().len(), delivered(&mut host)), (29, 28), "{status}");
    }
}

#[test]
fn a_limit_on_the_rate_uses_up_no_attempts() {
    let allowed = Arc::new(AtomicI32::new(0));
    let erp = Endpoint::closed().retry_after(10).serve({
        let allowed = allowed.clone();
        move |_, _| (if allowed.fetch_sub(1, SeqCst) > 0 { 200 } else { 429 }, String::new())
    });
    let mut host = delivering(&erp, 4);
    put_keys(&mut host, "key", 30);
    for _ in 0..30 {
        allowed.store(1, SeqCst);
        host.advance(10 * SECOND);
    }
    assert_eq!(delivered(&mut host), 30);
}

#[test]
fn a_message_that_always_meets_retry_after_is_at_fault_in_the_end() {
    let erp = Endpoint::closed()
        .retry_after(10)
        .serve(|body, _| (if body == "bad0" { 503 } else { 200 }, String::new()));
    let mut host = delivering(&erp, 1);
    put_keys(&mut host, "bad", 1);
    put_keys(&mut host, "sound", 50);
    host.advance(100 * SECOND);
    assert_eq!(delivered(&mut host), 50);
    assert_eq!(ask(&mut host, |it| it.queue("q").status()).halted[0].key, "bad0");
}
