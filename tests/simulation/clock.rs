//! The system's clock is set back, or leaps forwards, under a running host.

use std::io::Write;

use std::time::Duration;

use millrace::message::{Reason, millis};
use millrace::{End, Error, RetryState};

use crate::support::Simulation;
use crate::support::endpoint::Endpoint;
use crate::support::traffic::*;

const DAY: i64 = 24 * 3_600_000;

fn jump(host: &mut Simulation, by: i64) {
    host.settle();
    let now = host.now();
    host.set_clock(now + by);
    host.settle();
}

/// `has_happened` must turn true after exactly `time`.
#[track_caller]
fn takes(
    host: &mut Simulation,
    time: Duration,
    mut has_happened: impl FnMut(&mut Simulation) -> bool,
) {
    host.advance(time - MILLI);
    assert!(!has_happened(host), "it is early");
    host.advance(MILLI);
    assert!(has_happened(host), "it is late");
}

fn stage(settings: &str) -> Simulation {
    Simulation::new(&format!(
        r#"
        plugins.unruly.path = "@unruly"
        queues = {{ q.to = "step", out = {{}} }}
        stages.step = {{ plugin = "unruly", to = "out", {settings} }}
    "#
    ))
}

fn conveyor() -> Simulation {
    Simulation::new("queues.out = {}\nconveyors.c = { ready.count = 2, ttl = '1m', to = 'out' }")
}

fn place(host: &mut Simulation, key: &str) {
    ask(host, |it| it.conveyor("c").unwrap().part().id(key).value(key).place());
    host.settle();
}

#[test]
fn set_back_it_makes_no_lease_longer() {
    let mut host = Simulation::new("");
    put(&mut host, "q", ["1"]);
    let _lease = ask(&mut host, |it| it.queue("q").receive(1, 30 * SECOND));
    host.advance(10 * SECOND);
    jump(&mut host, -DAY);
    takes(&mut host, 20 * SECOND, |host| take(host, "q").is_some());
}

#[test]
fn set_back_it_keeps_no_caller_waiting_longer() {
    let mut host = Simulation::new("queues.full.max_messages = 1");
    put(&mut host, "full", ["1"]);
    let mut taken = Box::pin(host.host.queue("empty").wait(SECOND).take());
    let mut put = host.host.queue("full").wait(2 * SECOND).put("2");
    jump(&mut host, -DAY);
    takes(&mut host, SECOND, |host| host.run(&mut taken) == Some(Ok(None)));
    takes(&mut host, SECOND, |_| matches!(put.try_take(), Some(Err(Error::Full { .. }))));
}

#[test]
fn set_back_it_makes_no_back_off_or_pause_longer_even_across_a_crash() {
    let policy = "retry = { attempts = 2, delay = '10s', max_delay = '10s' }";
    let mut host = stage(policy);
    put(&mut host, "q", ["retry"]);
    jump(&mut host, -DAY);
    crash(&mut host);
    takes(&mut host, 10 * SECOND, |host| !ask(host, |it| it.queue("q").status()).ok);

    let mut host = Simulation::new(&format!(
        "queues.q.to = 'out'\nsinks.out = {{ file = 'out/{{id}}', {policy} }}"
    ));
    host.folder.write("out", "in the way");
    put(&mut host, "q", ["1"]);
    std::fs::remove_file(host.folder.path("out")).unwrap();
    jump(&mut host, -DAY);
    takes(&mut host, 10 * SECOND, |host| size(host, "q") == 0);
}

#[test]
fn set_back_it_delays_no_named_retry() {
    let server = Endpoint::with_status(|_, times| if times == 1 { 503 } else { 200 });
    let mut host = Simulation::new(&server.fill(
        r#"
        plugins.connect = { path = "@connect", config.url = "URL", allow.http = "ADDRESS" }
        retries.up = { plugin = "connect", delay = "5s" }
    "#,
    ));
    jump(&mut host, -DAY);
    let state = |host: &mut Simulation| ask(host, |it| it.retry("up").status()).state;
    takes(&mut host, 5 * SECOND, |host| state(host) == RetryState::Succeeded);
}

#[test]
fn set_back_it_makes_no_stop_longer() {
    let mut host = conveyor();
    place(&mut host, "open");
    host.host.begin_stop(5 * SECOND);
    jump(&mut host, -DAY);
    takes(&mut host, 5 * SECOND, |host| host.summary().is_some());
}

#[test]
fn a_stop_gives_up_on_a_busy_sink_after_a_minute_and_its_message_stays_stored() {
    let names = ["a", "b", "c", "d"];
    let config =
        names.map(|it| format!("queues.{it}.to = '{it}_out'\nsinks.{it}_out.file = '{it}'\n"));
    let mut given_up = 0;
    // The stop comes at each step of the deliveries, and a minute passes at each step of the stop.
    for before in 1..12 {
        let mut host = Simulation::new(&config.concat());
        host.settle();
        names.iter().for_each(|name| drop(host.host.queue(name).put("1")));
        (0..before).for_each(|_| _ = host.step());
        host.host.begin_stop(Duration::ZERO);
        while host.summary().is_none() {
            host.step();
            host.skip(60 * SECOND);
        }
        let summary = host.summary().unwrap();
        assert_eq!(summary.end, End::Stopped);
        // Only a sink that was given up can have written what its queue still holds.
        let held = summary.nodes.iter().filter(|it| names.contains(&&*it.name) && it.held == 1);
        given_up += held
            .filter(|it| host.folder.path(&it.name).metadata().is_ok_and(|it| it.len() > 0))
            .count();
        host.crash(SECOND).unwrap();
        host.assert_balanced();
        names.iter().for_each(|name| assert_eq!(host.folder.lines(name), ["1"]));
    }
    assert!(given_up > 0);
}

#[test]
fn a_rate_neither_stalls_nor_bursts() {
    for by in [-DAY, DAY] {
        let mut host = stage("rate = '1/s'");
        put(&mut host, "q", numbers(1..=50));
        jump(&mut host, by);
        host.advance(10 * SECOND);
        assert_eq!(size(&mut host, "out"), if by < 0 { 11 } else { 12 });
    }
}

#[test]
fn a_deadline_is_a_moment_and_new_builds_go_by_the_new_clock() {
    let mut host = conveyor();
    place(&mut host, "old");
    jump(&mut host, -millis(HOUR));
    place(&mut host, "new");
    takes(&mut host, 60 * SECOND, |host| scrap(host).len() == 1);
    takes(&mut host, HOUR, |host| scrap(host).len() == 2);
}

#[test]
fn a_leap_ends_builds_and_leases_and_loses_none_of_their_messages() {
    let mut host = conveyor();
    place(&mut host, "early");
    put(&mut host, "q", ["1"]);
    let lease = ask(&mut host, |it| it.queue("q").receive(1, HOUR)).unwrap();
    jump(&mut host, DAY);
    assert!(matches!(host.wait(lease.acknowledge()), Err(Error::NotFound { .. })));
    assert_eq!(drain(&mut host, "q"), ["1"]);
    assert_eq!(scrap(&mut host)[0].1, Reason::Expired);

    jump(&mut host, -DAY);
    ask(&mut host, |it| it.scrap().replay());
    place(&mut host, "early");
    assert_eq!(size(&mut host, "out"), 1);
}

#[test]
fn a_resend_is_known_after_any_jump_that_stays_inside_the_window() {
    let mut host = Simulation::new("");
    let duplicates = |host: &mut Simulation| {
        ask(host, |it| it.queue("q").idempotency_key("once").put("1")).duplicates
    };
    assert_eq!(duplicates(&mut host), 0);
    for by in [-100 * DAY, 100 * DAY, DAY - 1] {
        jump(&mut host, by);
        crash(&mut host);
        assert_eq!(duplicates(&mut host), 1);
    }
    jump(&mut host, 1);
    assert_eq!(duplicates(&mut host), 0);
}

#[test]
fn no_jump_cuts_a_line_that_is_being_written_or_holds_up_a_finished_one() {
    for by in [-DAY, DAY] {
        let mut host =
            Simulation::new("queues.q = {}\nsources.lines = { file = 'in.txt', to = 'q' }");
        // The file must not seem older than it is.
        host.set_clock(millrace::runtime::now() - 10 * DAY);
        let mut writer = std::fs::File::create(host.folder.path("in.txt")).unwrap();
        writer.write_all(b"one\ntw").unwrap();
        host.advance(2 * SECOND);
        jump(&mut host, by);
        host.advance(2 * SECOND);
        writer.write_all(b"o\nthree").unwrap();
        drop(writer);
        host.advance(2 * SECOND);
        jump(&mut host, by);
        host.advance(11 * SECOND);
        assert_eq!(drain(&mut host, "q"), ["one", "two", "three"]);
    }
}
