use millrace::End;

use super::through;
use crate::support::traffic::*;
use crate::support::{Folder, Simulation};

/// The order in which four workers let out a1, which fails at first, b1, a2 and b2.
fn let_out(order: &str) -> Vec<u8> {
    let config = through("unruly", &format!("workers = 4\norder = '{order}'"));
    let config = config.replace(r#""in.txt""#, r#""in.txt", format = "jsonl", key = "k""#);
    let lines = [
        r#"{"n":1,"k":"a","do":"flaky:1"}"#,
        r#"{"n":2,"k":"b"}"#,
        r#"{"n":3,"k":"a"}"#,
        r#"{"n":4,"k":"b"}"#,
    ];
    let mut host = once(&config, &lines, 0);
    host.advance(HOUR);
    host.folder.lines("out.txt").iter().map(|line| line[5..6].parse().unwrap()).collect()
}

#[test]
fn a_failing_message_holds_back_all_or_its_key_or_nothing() {
    assert_eq!(let_out("input"), [1, 2, 3, 4]);
    assert_eq!(let_out("key"), [2, 4, 1, 3]);
    assert_eq!(let_out("none").last(), Some(&1));
}

#[test]
fn a_parallel_pipeline_crashed_at_random_gives_each_output_once_in_order() {
    for (seed, buffer) in [0, 10, 300, 8192].into_iter().enumerate() {
        let folder = Folder::with_config(&format!(
            r#"
            plugins.sequence = {{ path = "@sequence", config = {{ last = 3000 }} }}
            plugins.flaky = {{ path = "@unruly", config.fail_on = {{ value = "700", kind = "flaky:1" }} }}
            plugins.echo.path = "@echo"
            sources.numbers = {{ plugin = "sequence", to = "first" }}
            stages.first = {{ plugin = "flaky", workers = 4, buffer = {buffer}, to = "second" }}
            stages.second = {{ plugin = "echo", workers = 3, buffer = {buffer}, to = "out" }}
            sinks.out.file = "out.txt"
        "#
        ));
        let mut host = Simulation::start(&folder.setup().once(), folder, seed as u64);
        crash_at_random(&mut host, seed as u64, 15, 50);
        host.advance(HOUR);
        assert_eq!(host.summary().unwrap().end, End::Exhausted);
        assert!(host.folder.lines("out.txt") == numbers(1..=3000), "with a buffer of {buffer}");
    }
}

#[test]
fn each_key_keeps_its_order_through_failures_and_crashes() {
    let config = r#"
        plugins.unruly.path = "@unruly"
        queues = { q = { workers = 3, to = "first" }, out = {} }
        stages.first = { plugin = "unruly", order = "ORDER", buffer = 40, retry.attempts = 999, to = "second" }
        stages.second = { plugin = "unruly", order = "ORDER", retry.attempts = 999, to = "out" }
    "#;
    for (seed, order) in (0..).zip(["input", "key", "none"].repeat(2)) {
        let (mut host, mut random) =
            (seeded(&config.replace("ORDER", order), seed), fastrand::Rng::with_seed(seed));
        let mut message = |number: usize| {
            let (key, command) =
                (random.char('a'..='e'), if random.u8(..15) == 0 { "flaky:1" } else { "" });
            (key.to_string(), format!(r#"{{"k":"{key}","n":{number},"do":"{command}"}}"#))
        };
        let mut sent = Vec::from_iter((0..300).map(&mut message));
        ask(&mut host, |it| it.queue("q").put_all(&sent));
        crash_at_random(&mut host, seed, 10, 80);
        host.advance(HOUR);
        let mut received = drain(&mut host, "out");
        received.sort_by_key(|value| value[..8].to_owned());
        sent.sort_by_key(|(key, _)| key.clone());
        assert_eq!(
            received,
            Vec::from_iter(sent.into_iter().map(|it| it.1)),
            "{order}, seed {seed}"
        );
        host.assert_balanced();
    }
}
