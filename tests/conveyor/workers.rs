//! Several instances of one builder, and builds that outgrow their memory.

use std::collections::BTreeSet;

use millrace::message::Id;

use super::rig::*;
use super::watched::Watched;
use crate::support::Folder;

/// A builder that takes about a fifth of a millisecond for a part.
const SLOW: &str = "[plugins.unruly]\npath = \"@unruly\"\nconfig.burn = 100_000";
/// Its memory holds about 30,000 of the parts that `feed` places.
const SMALL: &str = "[plugins.unruly]\npath = \"@unruly\"\nlimits.memory = '32MiB'";

/// The products with their ids, and the scrap, of uneven builds with every mishap and a restart.
fn outcome(workers: &str) -> (Vec<(Id, String, String)>, Vec<String>) {
    let mut rig =
        Rig::new(&[THREE, "late = 'reopen'\nttl = '1m'\non_timeout = 'emit'", workers, SLOW]);
    let mut random = fastrand::Rng::with_seed(1);
    let mishaps = ["refuse", "error", "panic", "build:error", "build:panic"];
    for request in 0..4 {
        let parts = Vec::from_iter((0..500).map(|number| {
            let is_mishap = request > 0 && number % 100 == 50;
            let value = if is_mishap { mishaps[number / 100].into() } else { number.to_string() };
            (random.u32(..300).to_string(), value)
        }));
        rig.ok(rig.conveyor.part().idempotency_key(request.to_string()).place_all(parts));
        rig.settle();
        if request == 2 {
            rig.crash();
        }
    }
    rig.advance(seconds(61));
    let batch = rig.ok(rig.host.queue("out").take_many(10_000)).unwrap();
    let products = batch.iter().map(|it| (it.id, it.key.to_owned(), text(it.value))).collect();
    (products, rig.scrap())
}

#[test]
fn products_their_order_their_ids_and_scrap_are_as_with_one_worker() {
    let one = outcome("workers = 1");
    assert!(one.0.len() > 600 && one.1.len() >= 15, "{one:?}");
    assert_eq!(outcome("workers = 3"), one);
    assert_eq!(outcome(""), one);
}

#[test]
fn each_kind_of_call_finds_the_worker_that_holds_the_build() {
    let mut rig = Rig::new(&["builder = 'tally'\nworkers = 3\nttl = '1m'"]);
    let each = |value: &'static str| (0..6).map(move |key| (key.to_string(), value));
    rig.ok(rig.conveyor.part().place_all((0..1100).flat_map(|_| each("1"))));
    rig.ok(rig.conveyor.part().place_all(each("extend:1000").chain(each("timeout:finish"))));
    rig.advance(millis(60_500));
    rig.crash();
    assert!(rig.so_far(4).contains(r#""sum":1100"#));
    rig.advance(seconds(1));
    let product = |key| format!(r#"{key}={{"key":"{key}","parts":1102,"sum":1100,"timeouts":2}}"#);
    assert_eq!(rig.products(), Vec::from_iter((0..6).map(product)));
}

/// How many instances end up with 100 builds that were opened before `parts` more came for each.
fn instances(settings: &[&str], parts: usize) -> usize {
    let mut rig = Rig::new(&[&["builder = 'unruly'\nready = 'never'"], settings].concat());
    let part = |number: usize| ((number % 100).to_string(), "build:count");
    rig.ok(rig.conveyor.part().place_all((0..100 * (1 + parts)).map(part)));
    (0..100).filter(|key| rig.so_far(key) == "1").count()
}

#[test]
fn workers_are_as_many_as_the_config_says_or_else_as_the_work_needs() {
    assert_eq!(instances(&["workers = 3"], 0), 3);
    assert_eq!(instances(&["workers = 1", SLOW], 10), 1);
    assert_eq!(instances(&[SLOW], 0), 1);
    let processors = std::thread::available_parallelism().unwrap().get();
    assert_eq!(instances(&[SLOW], 100), processors.min(8));
}

#[test]
fn workers_are_refused_where_they_would_do_nothing() {
    for (settings, cause) in [
        ("ready = 'never'", "`workers` is only for a conveyor with a `builder`"),
        ("builder = 'unruly'\nready = 'split'", "`workers` is only for a conveyor whose `ready`"),
    ] {
        let ran = Folder::with_config(&config(&[settings, "workers = 2"])).run(&["check"]).exits(2);
        assert!(ran.stderr.contains(cause), "{ran:?}");
    }
}

#[test]
fn a_leak_on_several_workers_fails_no_build() {
    let leaky = format!("{SMALL}\nconfig.leak = 200_000");
    let mut rig = Rig::new(&[THREE, "workers = 2", &leaky]);
    rig.ok(rig.conveyor.part().place_all((0..600).map(|it| ((it / 3).to_string(), "a"))));
    assert_eq!(rig.products(), Vec::from_iter((0..200).map(|key| format!("{key}=a,a,a"))));
}

/// Places a part of 1,000 bytes for each key, `times` over, and returns the builder's events for each.
fn feed(rig: &mut Rig, watched: &Watched, keys: std::ops::Range<usize>, times: usize) -> usize {
    let (value, before) = ("x".repeat(1000), watched.events());
    for _ in 0..times {
        rig.ok(rig.conveyor.part().place_all(keys.clone().map(|key| (key.to_string(), &value))));
        rig.settle();
    }
    (watched.events() - before) / (keys.len() * times)
}

fn assert_whole(rig: &mut Rig, keys: std::ops::Range<usize>, parts: usize) {
    let lengths = BTreeSet::from_iter(keys.map(|key| rig.so_far(key).len()));
    assert_eq!(lengths, [parts * 1001 - 1].into());
    assert_eq!(rig.scrap(), NOTHING);
}

#[test]
fn where_keys_come_in_turn_only_the_builds_that_do_not_fit_are_replayed() {
    let (mut rig, watched) = Watched::start(&["builder = 'unruly'\nworkers = 1", SMALL]);
    assert_eq!(feed(&mut rig, &watched, 0..800, 25), 1);
    assert_eq!(rig.node("c").problem, None);
    feed(&mut rig, &watched, 0..800, 15);
    // To evict the coldest, or to start afresh, would replay all 40 parts of every build.
    let events = feed(&mut rig, &watched, 0..800, 3);
    assert!((2..20).contains(&events), "{events}");
    assert!(rig.node("c").problem.unwrap().contains("raise that plugin's `limits.memory`"));
    assert_whole(&mut rig, 0..800, 43);
    rig.advance(seconds(61));
    assert_eq!(rig.node("c").problem, None);
}

#[test]
fn idle_builds_make_room_for_busy_ones() {
    let (mut rig, watched) = Watched::start(&["builder = 'unruly'\nworkers = 1", SMALL]);
    feed(&mut rig, &watched, 0..800, 28);
    assert_eq!(feed(&mut rig, &watched, 800..1400, 25), 1);
    assert_whole(&mut rig, 0..800, 28);
}

#[test]
fn a_builder_that_lacks_memory_is_in_the_log_once_and_in_the_status() {
    let folder =
        Folder::with_config(&config(&["builder = 'unruly'\nkey = 'k'\nworkers = 1", SMALL]));
    let host = folder.serve();
    let part = |number| format!("{{\"k\":{},\"p\":\"{}\"}}\n", number / 10, "x".repeat(10_000));
    let parts = String::from_iter((0..4000).map(part));
    folder.run_with(&["conveyor", "part", "c", "--applied"], parts).ok();
    let problem = "its open builds do not fit in the memory of the plugin `unruly`";
    assert!(folder.run(&["status"]).stdout.contains(&format!("conveyor `c`: {problem}")));
    assert_eq!(host.stop().stderr.matches("WARN its open builds do not fit").count(), 1);
}

#[test]
fn host_test_fails_a_builder_whose_product_depends_on_other_builds() {
    let folder = Folder::with_config(&config(&["builder = 'unruly'\nready = { count = 2 }"]));
    folder.write(
        "host.test.toml",
        r#"[tests.repeatable]
        steps = [
          { feed = "c", key = 1, values = ["a", "b"] },
          { feed = "c", key = 2, values = ["c"] },
          { restart = true },
          { feed = "c", key = 2, values = ["d"] },
          { expect = "out", values = ["a,b", "c,d"] },
        ]
        [tests.numbered]
        steps = [
          { feed = "c", key = 1, values = ["a", "build:count"] },
          { feed = "c", key = 2, values = ["a", "build:count"] },
          { expect = "out", values = [1, 2] },
        ]"#,
    );
    let report = folder.run(&["test"]).exits(1).stdout;
    let expected = r#"ok      repeatable
FAILED  numbered
  host.test.toml:12: the builder `unruly` of `c` gives another product for the key "2" on a fresh instance
  --- in this run
  +++ on a fresh instance
  -2
  +1
"#;
    assert!(report.starts_with(expected) && report.contains("docs/state.md"), "{report}");
}
