//! Steady load with a plugin that leaks, traps, spins and floods. It reads Linux's `/proc`.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::plant::{Design, Plant, node};
use crate::support::setting;

const RATE: u32 = 100;
const PAUSE: Duration = Duration::from_millis(200);
/// How many pauses pass between two drops of the scrap.
const TIDY_EVERY: usize = 25;

/// Each gauge, and how far its peak may rise from the middle third of the run to the last.
const GAUGES: [(&str, u64); 4] =
    [("memory, KiB", 8 << 10), ("store, KiB", 1 << 10), ("threads", 2), ("descriptors", 2)];

fn command(number: u64) -> &'static str {
    match (number % 2000, number % 200) {
        (500, _) => "spin",
        (1000, _) => "hoard",
        (1500, _) => "flood",
        (_, 10) => "panic",
        (_, 50) => "recurse",
        (_, 90) => "error",
        (_, 130) => "shout:20",
        (_, 170) => "flaky:1",
        _ => "",
    }
}

fn gauges(process: u32, plant: &Plant) -> [u64; 4] {
    let count = |what| fs::read_dir(format!("/proc/{process}/{what}")).unwrap().count() as u64;
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let resident = status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap();
    let store = fs::metadata(plant.folder.path("data/store.redb")).unwrap().len();
    [resident.parse().unwrap(), store >> 10, count("task"), count("fd")]
}

fn processor_time(process: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let ticks = stat.split_whitespace().skip(13).take(2).map(|it| it.parse::<u64>().unwrap());
    Duration::from_millis(10 * ticks.sum::<u64>())
}

#[test]
#[ignore = "takes two minutes"]
fn memory_the_store_threads_and_descriptors_level_off_beside_an_unruly_plugin() {
    let seconds = setting("LOAD_SECONDS", 120);
    let mut plant = Plant::new(Design {
        rate: RATE,
        remember: format!("'{}s'", seconds / 6),
        pairs: "ttl = '30s'",
        sinks: &["ledger"],
        command,
    });
    // The run that is measured then takes its plugins from the cache, and holds no compiler's memory.
    plant.folder.run(&["check"]).ok();
    let host = plant.folder.serve();
    let (http, began) = (host.socket(), Instant::now());
    let mut thirds = Vec::new();
    for third in 1..=3 {
        let mut samples = Vec::new();
        while began.elapsed().as_secs() < seconds * third / 3 {
            plant.reply(&http).unwrap();
            if samples.len() % TIDY_EVERY == 0 {
                http.post("/v1/scrap/drop?all=true", "").is(200);
            }
            sleep(PAUSE);
            samples.push(gauges(host.id(), &plant));
        }
        // A sample may fall on a moment when the plugin hoards, so the top tenth is left out.
        let peaks = [0, 1, 2, 3].map(|gauge| {
            samples.sort_by_key(|sample| sample[gauge]);
            samples[samples.len() * 9 / 10][gauge]
        });
        println!("third {third}: {:?}", Vec::from_iter(GAUGES.iter().map(|it| it.0).zip(peaks)));
        thirds.push(peaks);
    }
    let busy = processor_time(host.id()).div_duration_f64(began.elapsed());

    let status = plant.finish(&http);
    let (finished, failed) = (plant.numbers(true).len(), plant.numbers(false).len());
    println!("{finished} builds delivered, {failed} replies scrapped, {busy:.2} of a core");
    assert!(failed > 0, "the plugin never misbehaved");
    assert_eq!(node(&status, "unruly").books.scrapped, failed as u64);
    for (at, (gauge, slack)) in GAUGES.into_iter().enumerate() {
        let (middle, last) = (thirds[1][at], thirds[2][at]);
        assert!(last <= middle + slack, "{gauge} grew from {middle} to {last}");
    }
    host.stop().ok();
}
