use std::time::Duration;

use millrace::{End, Error, NodeState, RetryState};

use crate::support::endpoint::Endpoint;
use crate::support::traffic::*;
use crate::support::{Folder, Simulation};

/// The retry `up`, with these settings, and a stage that needs it and emits what it was given.
fn config(server: &Endpoint, settings: &str) -> String {
    server.fill(&format!(
        r#"
        plugins.connect = {{ path = "@connect", config.url = "URL", allow.http = "ADDRESS" }}
        plugins.reach.path = "@reach-local"
        plugins.give-up = {{ path = "@give-up", config.after = 10 }}
        queues = {{ q.to = ["copy", "step"], copy = {{}}, out = {{}} }}
        stages.step = {{ plugin = "reach", needs = "up", to = "out" }}
        [retries.up]
        plugin = "connect"
        {settings}
    "#
    ))
}

fn up_after(failures: usize) -> Endpoint {
    Endpoint::closed()
        .serve(move |_, times| (if times > failures { 200 } else { 503 }, "123".into()))
}

fn state(host: &mut Simulation) -> (RetryState, u32) {
    let status = ask(host, |it| it.retry("up").status());
    (status.state, status.attempts)
}

#[test]
fn it_tries_at_once_and_after_each_delay_until_it_has_a_value() {
    let server = up_after(2);
    let mut host = Simulation::new(&config(&server, "delay = '5s'"));
    let retry = host.host.retry("up");
    let mut value = Box::pin(retry.wait());
    host.advance(10 * SECOND - MILLI);
    assert_eq!((host.run(&mut value), server.bodies().len()), (None, 2));
    host.advance(MILLI);
    assert_eq!(host.wait(value).unwrap(), "123");

    let last = host.wait(retry.last_attempt()).unwrap();
    assert_eq!((last.value.unwrap(), last.error), ("123".into(), None));
    assert_eq!((host.wait(retry.cancel()), host.wait(retry.start())), (Ok(false), Ok(false)));
    host.advance(HOUR);
    assert_eq!((state(&mut host), server.bodies().len()), ((RetryState::Succeeded, 3), 3));
}

#[test]
fn the_last_attempt_waits_for_the_first_and_not_for_the_delay() {
    let mut host = Simulation::new(&config(&up_after(1), "delay = '24h'"));
    let last = ask(&mut host, |it| it.retry("up").last_attempt());
    assert_eq!((last.attempts, last.value, last.next_attempt.is_some()), (1, None, true));
    assert_says(last.error.unwrap(), "503");
}

#[test]
fn a_cancel_ends_the_attempts_whenever_it_comes() {
    let server = up_after(usize::MAX);
    let mut host = Simulation::new(&config(&server, ""));
    let retry = host.host.retry("up");
    for count in 0..6 {
        let waiting = retry.wait();
        steps(&mut host, count);
        assert_eq!(host.wait(retry.cancel()), Ok(true));
        assert_says(host.wait(waiting).unwrap_err(), "was cancelled");
        host.settle();
        let requests = server.bodies().len();
        host.advance(HOUR);
        assert_eq!((state(&mut host).0, server.bodies().len()), (RetryState::Cancelled, requests));
        assert_eq!([(); 2].map(|()| host.wait(retry.start()).unwrap()), [true, false]);
    }
}

#[test]
fn the_error_callback_can_cancel() {
    let server = up_after(10);
    let mut host = Simulation::new(&config(&server, "on_error = 'give-up'"));
    host.advance(HOUR);
    assert_eq!((state(&mut host), server.bodies().len()), ((RetryState::Cancelled, 10), 10));
}

#[test]
fn an_error_callback_that_crashes_stops_nothing() {
    let plugin = r#"on_error = "broken"
        [plugins.broken]
        path = "@unruly"
        config.fail_on = { value = "", kind = "panic" }"#;
    let mut host = Simulation::new(&config(&up_after(4), plugin));
    host.advance(HOUR);
    assert_eq!(state(&mut host), (RetryState::Succeeded, 5));
}

#[test]
fn attempts_that_run_out_of_time_do_not_end_it() {
    let server = Endpoint::with_status(|_, times| {
        std::thread::sleep(if times <= 3 { 2 * SECOND } else { Duration::ZERO });
        200
    });
    let config = config(&server, "").replace("allow.http", "limits.time = '300ms', allow.http");
    let mut host = Simulation::new(&config);
    host.advance(HOUR);
    let (state, attempts) = state(&mut host);
    assert!(state == RetryState::Succeeded && attempts > 3, "{state:?} after {attempts}");
}

#[test]
fn it_gives_up_after_its_attempts_and_starts_afresh_with_the_host() {
    let mut host = Simulation::new(&config(&up_after(3), "attempts = 3"));
    host.advance(HOUR);
    let error = host.wait(host.host.retry("up").wait()).unwrap_err();
    assert_says(error, "gave up after 3 attempts");
    assert_eq!(node(&mut host, "step").state, NodeState::Halted);
    crash(&mut host);
    assert_eq!(state(&mut host), (RetryState::Succeeded, 1));
}

#[test]
fn a_node_waits_for_what_it_needs_and_gets_its_value_while_the_rest_run() {
    let mut host = Simulation::new(&config(&up_after(1), ""));
    put(&mut host, "q", ["needs"]);
    assert_eq!(drain(&mut host, "copy"), ["needs"]);
    assert_eq!(node(&mut host, "step").state, NodeState::Waiting);

    ask(&mut host, |it| it.retry("up").cancel());
    host.advance(HOUR);
    let step = node(&mut host, "step");
    assert_eq!((step.state, step.held), (NodeState::Halted, 1));
    assert_says(step.problem.unwrap(), "host retry start up");

    ask(&mut host, |it| it.retry("up").start());
    assert_eq!(drain(&mut host, "out"), [r#"{"up":"123"}"#]);
}

#[test]
fn a_stop_answers_those_who_wait() {
    let mut host = Simulation::new(&config(&Endpoint::closed(), ""));
    let waiting = host.host.retry("up").wait();
    assert!(matches!(host.wait(host.host.retry("down").wait()), Err(Error::NotFound { .. })));
    host.host.begin_stop(Duration::ZERO);
    assert_eq!(host.wait(waiting), Err(Error::Stopped));
}

const SHOP: &str = r#"
    plugins.connect = { path = "@connect", config.url = "URL", allow.http = "ADDRESS" }
    retries.up = { plugin = "connect", delay = "20ms" }
    sources.orders = { file = "in.txt", to = { any = ["a", "b"] } }
    sinks.a = { file = "a.txt", needs = "up" }
    sinks.b = { file = "b.txt", needs = "up" }
"#;

#[test]
fn a_run_waits_for_a_retry_only_while_some_work_does() {
    for (orders, attempts) in [(&[][..], 1), (&["order"], 5)] {
        let server = up_after(4);
        let mut host = once(&server.fill(SHOP), orders, 0);
        host.advance(HOUR);
        assert_eq!(host.summary().unwrap().end, End::Exhausted);
        assert_eq!([host.folder.lines("a.txt"), host.folder.lines("b.txt")].concat(), orders);
        assert!(server.bodies().len() <= attempts);
    }
}

#[tokio::test]
async fn the_connect_plugin_waits_for_a_server_that_starts_late() {
    let server = Endpoint::closed();
    let folder = Folder::with_config(&server.fill(SHOP));
    folder.write("in.txt", "order\n");
    let host = folder.setup().once().start().await.unwrap();
    assert!(host.retry("up").last_attempt().await.unwrap().error.is_some());
    let value = host.retry("up").wait();
    assert_eq!(host.retry("up").status().await.unwrap().state, RetryState::Trying);

    let _server = server.serve(|_, _| (200, "ready".into()));
    assert_eq!(value.await.unwrap(), "ready");
    host.ended().await.unwrap();
    assert_eq!([folder.lines("a.txt"), folder.lines("b.txt")].concat(), ["order"]);
}
