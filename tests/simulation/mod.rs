//! A deterministic simulation of the real engines and the real store, on a fake clock and a disk
//! that fails. One seed fixes the graph, the workload, the faults and the order of all work.
//!
//! `SEEDS=FIRST..END` chooses the seeds, so `SEEDS=7..8` replays seed 7 and prints its history.

mod callers;
mod checker;
mod clock;
mod disk;
mod history;
mod operator;
mod scenario;
mod store;
mod whole;
mod workers;
mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use self::checker::{Breach, check};
use self::history::Fact;
use self::scenario::{Bug, Scenario};
use self::world::simulate;
use crate::support::setting;

fn seeds() -> std::ops::Range<u64> {
    let seeds = setting("SEEDS", "0..100".to_owned());
    let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_seed_keeps_the_promises() {
    let seeds = seeds();
    let (mut counts, mut failures) = (BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds.clone() {
        let scenario = Scenario::new(seed, None);
        let facts = catch_unwind(|| simulate(&scenario));
        if seeds.end - seeds.start == 1 {
            println!("{}", scenario.config);
            facts.iter().flatten().for_each(|fact| println!("{fact:?}"));
        }
        facts.iter().flatten().for_each(|fact| *counts.entry(fact.kind()).or_default() += 1);
        let failure = match facts.map(|facts| check(&scenario, &facts)) {
            Ok(Ok(())) => continue,
            Ok(Err(breach)) => format!("{breach:?}"),
            Err(_) => "a panic".to_owned(),
        };
        let replay = format!("SEEDS={seed}..{} cargo test every_seed -- --nocapture", seed + 1);
        println!("seed {seed}: {failure}; replay it with `{replay}`");
        failures.push(seed);
    }
    println!("seeds {seeds:?}: {counts:?}");
    assert!(failures.is_empty(), "these seeds failed: {failures:?}");
}

/// In these a stage with state sets messages aside while its source has a fetch out.
#[test]
fn room_that_comes_without_a_task_wakes_the_senders() {
    for scenario in [1898, 3240].map(|seed| Scenario::new(seed, None)) {
        assert_eq!(check(&scenario, &simulate(&scenario)), Ok(()));
    }
}

#[test]
fn a_seed_replays_to_the_same_ids_and_the_same_writes() {
    for seed in 0..setting("REPLAYS", 10) {
        let [first, second] = [(); 2].map(|()| simulate(&Scenario::new(seed, None)));
        assert!(first.iter().any(|fact| matches!(fact, Fact::Wrote(_))));
        assert_eq!(first.iter().zip(&second).find(|(a, b)| a != b), None, "seed {seed}");
    }
}

/// Some seed that is sound without `bug` must show the `expected` breach with it.
fn catches(bug: Bug, expected: fn(&Breach) -> bool) {
    let verdict = |seed, bug| {
        let scenario = Scenario::new(seed, bug);
        check(&scenario, &simulate(&scenario))
    };
    let seed = (0..100).find(|&seed| verdict(seed, Some(bug)).is_err_and(|it| expected(&it)));
    assert_eq!(verdict(seed.expect("no seed caught it"), None), Ok(()));
}

#[test]
fn it_catches_a_disk_that_lies_about_its_syncs() {
    catches(Bug::LyingSync, |breach| matches!(breach, Breach::Lost(_)));
}

#[test]
fn it_catches_a_store_that_drops_the_rows_of_seen_ids() {
    catches(Bug::ForgottenIds, |breach| matches!(breach, Breach::Doubled(_)));
}

#[test]
fn it_catches_a_store_that_drops_a_stages_state() {
    catches(Bug::ForgottenState, |breach| matches!(breach, Breach::Miscounted(_)));
}

#[test]
fn it_catches_a_source_that_commits_its_position_ahead_of_its_messages() {
    catches(Bug::EarlyPosition, |breach| matches!(breach, Breach::Lost(_)));
}

#[test]
fn it_catches_a_stage_that_turns_its_outputs_round() {
    catches(Bug::ReversedOutputs, |breach| matches!(breach, Breach::Overtaken(_)));
}
