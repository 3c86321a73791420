//! `kill -9` at random moments: under load, and while the host recovers from the last one.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use super::plant::{Design, Plant, node};
use crate::support::{Folder, Http, setting};

/// The longest that a host works before it is killed.
const LIFE: Duration = Duration::from_millis(150);

fn survives(rounds: u32) {
    let mut plant = Plant::new(Design {
        rate: 500,
        remember: "{ count = 2000 }".into(),
        pairs: "",
        sinks: &["ledger", "files"],
        command: |number| match number % 50 {
            7 => "error",
            17 | 18 => "flaky:1",
            _ => "",
        },
    });
    let http = Http::socket(plant.folder.path("data/host.sock"));
    let (mut start_up, mut early) = (Duration::ZERO, 0);
    for round in 0..rounds {
        let (began, mut host) = (Instant::now(), plant.folder.spawn(&["run"]));
        let ended = if round % 8 == 7 {
            early += 1;
            thread::sleep(start_up.mul_f64(fastrand::f64()));
            host.kill()
        } else {
            host = host.serving();
            start_up = began.elapsed();
            thread::scope(|scope| {
                scope.spawn(|| {
                    while plant.reply(&http).is_ok() {
                        thread::sleep(Duration::from_millis(2));
                    }
                });
                thread::sleep(LIFE.mul_f64(fastrand::f64()));
                host.kill()
            })
        };
        assert_eq!(ended.code, None, "in round {round} it ended by itself: {}", ended.stderr);
    }

    let host = plant.folder.serve();
    let status = plant.finish(&http);
    let (finished, failed) = (plant.numbers(true), plant.numbers(false));
    assert!(!finished.is_empty(), "no work was done");

    // Each reply that failed is scrap once, and has left its build open.
    let scrap = http.get("/v1/scrap").json_lines();
    let mut scrapped: Vec<u64> =
        scrap.iter().map(|it| it["key"].as_str().unwrap().parse().unwrap()).collect();
    scrapped.sort_unstable();
    assert_eq!(scrapped, Vec::from_iter(failed.iter().copied()));
    assert_eq!(node(&status, "pairs").open_builds, Some(failed.len()));

    // A repeat under another id would be a second file for its key.
    let mut filed = BTreeSet::new();
    for file in std::fs::read_dir(plant.folder.path("files")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        if let Ok(number) = name.split('.').next().unwrap().parse::<u64>() {
            assert!(filed.insert(number), "{name} was also delivered under another id");
        }
    }
    assert_eq!(filed, finished);
    host.stop().ok();
    println!(
        "{rounds} kills, {early} of them in start-up: {} builds delivered, {} left open, \
         {} requests sent again, {} replies known as duplicates",
        finished.len(),
        failed.len(),
        plant.resends,
        node(&status, "replies").books.duplicates
    );
}

#[test]
fn a_few_kills_lose_and_double_nothing() {
    survives(8);
}

#[test]
#[ignore = "takes half a minute"]
fn after_many_kills_each_finished_build_is_delivered_under_one_id_and_no_open_one_is() {
    survives(setting("KILLS", 100));
}

/// Invoices, of which every seventh fails once it has taken a number, are numbered between kills.
fn numbers_without_a_gap(rounds: u32) {
    let last = 100 * rounds;
    let folder = Folder::with_config(&format!(
        r#"
        plugins.sequence = {{ path = "@sequence", config.last = {last} }}
        plugins.number = {{ path = "@invoice-number", config = {{ prefix = "", first = 1 }} }}
        loopers.orders = {{ plugin = "sequence", rate = "1000/s", to = "bill" }}
        stages.bill = {{ jq = "if . % 7 == 0 then {{}} else {{ customer: . }} end", to = "bills" }}
        queues.bills = {{ on_failure = "scrap", to = "numbers" }}
        stages.numbers = {{ plugin = "number", state = "stage", to = "ledger" }}
        sinks.ledger = {{ file = "ledger.jsonl", order = "input" }}
        "#
    ));
    for round in 0..rounds {
        let host = folder.serve();
        thread::sleep(LIFE.mul_f64(fastrand::f64()));
        let ended = host.kill();
        assert_eq!(ended.code, None, "in round {round} it ended by itself: {}", ended.stderr);
    }
    let ended = folder.run(&["run", "--once"]);
    assert!(matches!(ended.code, Some(0 | 3)), "{}", ended.stderr);
    let billed = (1..=last).filter(|customer| customer % 7 != 0).zip(1..);
    let line = |(customer, number): (u32, u32)| {
        format!(r#"{{"customer":{customer},"number":"{number}"}}"#)
    };
    assert_eq!(folder.lines("ledger.jsonl"), Vec::from_iter(billed.map(line)));
    let stored = folder.run(&["state", "get", "numbers", "last"]).ok().stdout;
    assert_eq!(stored.trim(), (last - last / 7).to_string());
}

#[test]
fn a_few_kills_leave_no_gap_in_a_stages_numbers() {
    numbers_without_a_gap(5);
}

#[test]
#[ignore = "takes a quarter of a minute"]
fn after_many_kills_a_stages_state_has_changed_once_for_each_message() {
    numbers_without_a_gap(setting("KILLS", 100) / 2);
}
