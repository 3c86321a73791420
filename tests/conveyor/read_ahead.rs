//! Builds whose parts outgrow the store's cache, and are read in another order than they came.

use super::rig::*;
use super::watched::Watched;

/// With parts of this size, they are over 100 MB.
const BUILDS: usize = 120_000;
const PART_BYTES: usize = 900;

fn shuffled(seed: u64) -> Vec<usize> {
    let mut keys = Vec::from_iter(0..BUILDS);
    fastrand::Rng::with_seed(seed).shuffle(&mut keys);
    keys
}

fn large(key: usize) -> String {
    format!(r#"{{"n":{key}}}"#) + &" ".repeat(PART_BYTES)
}

fn place(rig: &mut Rig, keys: &[usize], value: impl Fn(usize) -> String) {
    for keys in keys.chunks(4000) {
        rig.ok(rig.conveyor.part().place_all(keys.iter().map(|&it| (it.to_string(), value(it)))));
    }
}

/// Reading a chunk for each part that is not in memory would come to six times the parts, or more.
#[track_caller]
fn assert_few_reads(bytes: usize) {
    let times = bytes as f64 / (BUILDS * PART_BYTES) as f64;
    assert!((0.1..3.0).contains(&times), "the parts were read {times:.1} times over");
}

#[test]
fn the_collector_reads_ahead_for_the_parts_that_wait() {
    let (mut rig, watched) = Watched::start(&["ready = { count = 3 }"]);
    place(&mut rig, &shuffled(1), large);
    rig.settle();
    // Both further parts of a build wait at once, so neither alone shows that it will end.
    let ending = shuffled(2);
    rig.suspend();
    for keys in ending.chunks(2000) {
        place(&mut rig, keys, |_| "2".into());
        place(&mut rig, keys, |_| "3".into());
    }
    let before = watched.bytes_read();
    rig.resume();
    let product =
        |key| format!(r#"{key}={{"key":"{key}","parts":{{"part":[{{"n":{key}}},2,3]}}}}"#);
    assert!(rig.products().into_iter().eq(ending.into_iter().map(product)));
    assert_few_reads(watched.bytes_read() - before);
}

#[test]
fn a_builder_replays_with_reads_ahead_after_a_restart() {
    let (mut rig, watched) = Watched::start(&["builder = 'tally'\nready = { count = 2 }"]);
    place(&mut rig, &shuffled(1), large);
    rig.settle();
    rig.suspend();
    let ending = shuffled(2);
    place(&mut rig, &ending, |_| "1".into());
    rig.crash();
    let before = watched.bytes_read();
    rig.resume();
    let product = |key| format!(r#"{key}={{"key":"{key}","parts":2,"sum":{}}}"#, key + 1);
    assert!(rig.products().into_iter().eq(ending.into_iter().map(product)));
    assert_few_reads(watched.bytes_read() - before);
}

#[test]
fn a_command_on_all_builds_reads_ahead() {
    let (mut rig, watched) = Watched::start(&["ready = { count = 3 }\non_timeout = 'emit'"]);
    let opening = shuffled(1);
    place(&mut rig, &opening, |_| "1".into());
    place(&mut rig, &shuffled(2), large);
    rig.settle();
    let before = watched.bytes_read();
    assert_eq!(rig.ok(rig.conveyor.command().foreach().timeout()), BUILDS);
    let product = |key| {
        format!(r#"{key}={{"key":"{key}","parts":{{"part":[1,{{"n":{key}}}]}},"timed_out":true}}"#)
    };
    assert!(rig.products().into_iter().eq(opening.into_iter().map(product)));
    assert_few_reads(watched.bytes_read() - before);
}
