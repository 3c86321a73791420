//! `kill -9` at random moments: under load, and while the host recovers from the last one.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use super::plant::{Design, Plant, node};
use crate::support::{Http, setting};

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
