use std::time::Duration;

use millrace::End;
use millrace::message::Reason;

use crate::support::Simulation;
use crate::support::endpoint::Endpoint;
use crate::support::traffic::*;

const POLICY: &str = r#"retry = { attempts = 4, delay = "1m", max_delay = "3m" }"#;

#[test]
fn attempts_and_due_times_survive_crashes_on_a_stage_a_sink_and_a_looper() {
    let source = "sources.one = { plugin = 'one', to = 'it' }";
    for node_config in [
        format!("{source}\nstages.it = {{ plugin = 'failing', to = [], {POLICY} }}"),
        format!("{source}\nsinks.it = {{ plugin = 'failing', {POLICY} }}"),
        format!("loopers.it = {{ plugin = 'one', task = 'failing', idle = '1h', {POLICY} }}"),
    ] {
        let mut host = Simulation::new(&format!(
            r#"
            plugins.one = {{ path = "@sequence", config.last = 1 }}
            plugins.failing = {{ path = "@unruly", config.fail_on = {{ value = "1", kind = "retry" }} }}
            {node_config}
        "#
        ));
        // The waits are 60 s, 90 to 120 s, and 135 to 180 s.
        for _ in 0..28 {
            host.advance(10 * SECOND);
            crash(&mut host);
        }
        let waiting = node(&mut host, "it");
        assert_eq!((waiting.failing, waiting.scrap), (1, 0), "{node_config}");
        assert_says(waiting.problem.unwrap(), "told to retry");
        host.advance(81 * SECOND);
        assert_says(&scrap(&mut host)[0].2, "after 4 attempts");
        host.assert_balanced();
    }
}

fn posting(server: &Endpoint, retry: &str) -> Simulation {
    Simulation::new(&server.fill(&format!(
        r#"
        plugins.post = {{ path = "@reach", allow.http = "ADDRESS" }}
        queues.q = {{ to = "erp", on_failure = "scrap" }}
        sinks.erp = {{ plugin = "post", {retry} }}
    "#
    )))
}

#[test]
fn waits_double_up_to_the_most_with_jitter() {
    let server = Endpoint::with_status(|_, _| 500);
    let mut host = posting(&server, POLICY);
    put(&mut host, "q", numbers(1..=10).iter().map(|n| (n, server.fill(&format!("post URL {n}")))));
    let mut seconds = 0;
    let mut tries_by = |time: u32| {
        host.advance((time - std::mem::replace(&mut seconds, time)) * SECOND);
        server.bodies().len()
    };
    assert_eq!([59, 60, 149].map(&mut tries_by), [10, 20, 20]);
    let spread: Vec<_> = (150..=180).map(&mut tries_by).collect();
    assert!(spread.iter().any(|tries| (21..30).contains(tries)), "{spread:?}");
    assert_eq!([284, 360, 9999].map(&mut tries_by), [30, 40, 40]);
}

#[test]
fn it_can_go_on_for_ever() {
    let server = Endpoint::with_status(|_, times| if times < 70 { 500 } else { 200 });
    let mut host = posting(&server, "retry.attempts = 'forever'");
    put(&mut host, "q", [server.fill("post URL x")]);
    host.advance(2 * HOUR);
    assert_eq!((server.bodies().len(), node(&mut host, "erp").books.passed), (70, 1));
}

const ONE_WORKER: &str = r#"
    plugins.unruly.path = "@unruly"
    queues = { q = { to = "step", on_failure = "scrap" }, out = {} }
    stages.step = { plugin = "unruly", to = "out" }
"#;

#[test]
fn a_permanent_error_fails_at_once_and_a_trap_after_three_tries() {
    let mut host = Simulation::new(ONE_WORKER);
    put(&mut host, "q", ["error", "panic", "retry"]);
    assert_eq!(scrap(&mut host).len(), 1);
    host.advance(HOUR);
    let [(_, Reason::Failed, _), (_, Reason::Trapped, trap), (_, Reason::Failed, retry)] =
        &scrap(&mut host)[..]
    else {
        panic!("three pieces of scrap")
    };
    assert_says(trap, "after 3 attempts");
    assert_says(retry, "after 20 attempts");
}

#[test]
fn a_plugin_can_ask_for_a_longer_wait() {
    let mut host =
        Simulation::new(&ONE_WORKER.replace("plugin = ", "retry.attempts = 2, plugin = "));
    put(&mut host, "q", ["retry:60000"]);
    host.advance(60 * SECOND - MILLI);
    assert_eq!(scrap(&mut host), []);
    host.advance(MILLI);
    assert_eq!(scrap(&mut host).len(), 1);
}

#[test]
fn a_message_in_back_off_holds_no_worker_and_delays_no_stop() {
    let mut host = Simulation::new(ONE_WORKER);
    put(&mut host, "q", [("a", "retry:3600000"), ("b", "b1")]);
    put(&mut host, "q", [("c", "c1")]);
    assert_eq!(drain(&mut host, "out"), ["b1", "c1"]);
    host.host.begin_stop(Duration::ZERO);
    host.settle();
    assert_eq!(host.summary().unwrap().end, End::Stopped);
    crash(&mut host);
    assert_eq!(node(&mut host, "step").failing, 1);
}
