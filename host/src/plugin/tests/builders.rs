use super::*;
use crate::engine::roles::{Answer, Builder, Decision, Event, EventKind};

const ACCEPTED: Answer = Answer::Accepted { ready: false, deadline: None };

fn start(name: &str) -> Box<dyn Builder> {
    load(name).builder(&context()).unwrap()
}

/// Applies parts by build number. A build's first in the list starts it anew, if `anew`.
fn apply(
    builder: &mut dyn Builder,
    anew: bool,
    parts: &[(u32, &str)],
) -> Result<Vec<Answer>, Crash> {
    let events = parts.iter().enumerate().map(|(index, &(build, value))| Event {
        build,
        first: anew && parts[..index].iter().all(|earlier| earlier.0 != build),
        kind: EventKind::Part,
        message: Message {
            id: Id::of(value),
            time: 1000 + index as i64,
            key: "K",
            value: value.as_bytes(),
            ..Message::default()
        },
    });
    builder.apply(&events.collect::<Vec<_>>())
}

fn products(builder: &mut dyn Builder, builds: &[u32]) -> Vec<Result<String, String>> {
    let built = builder.build(builds, true).unwrap();
    let text = |range| String::from_utf8_lossy(&built.data[range]).into_owned();
    built.products.iter().map(|product| product.clone().map(text)).collect()
}

#[test]
fn each_part_gets_its_own_answer() {
    let mut builder = start("tally");
    let parts =
        [(0, "2"), (1, "deadline:5"), (0, "ready"), (1, "refuse:1"), (2, "x"), (3, "spoil")];
    let answers = apply(&mut *builder, true, &parts).unwrap();
    let expected = [
        ACCEPTED,
        Answer::Accepted { ready: false, deadline: Some(1006) },
        Answer::Accepted { ready: true, deadline: None },
        Answer::Refused("plugin `tally`: told to refuse".into()),
    ];
    assert_eq!(answers[..4], expected);
    assert!(matches!(&answers[4], Answer::Failed(why) if why.contains("is not a number")));
    let spoiled = Err("plugin `tally`: told to spoil the product".into());
    let sum = Ok(r#"{"key":"K","parts":2,"sum":2}"#.into());
    assert_eq!(products(&mut *builder, &[3, 0]), [spoiled, sum]);
}

#[test]
fn after_a_trap_on_one_key_a_replay_finishes_the_other_builds_intact() {
    let mut builder = start("unruly");
    let keys: Vec<_> = (0..100).map(|build| build.to_string()).collect();
    let mut history: Vec<_> = (0..).zip(keys.iter().map(String::as_str)).collect();
    apply(&mut *builder, true, &history).unwrap();
    assert_says(apply(&mut *builder, false, &[(7, "panic")]).unwrap_err(), &["told to panic"]);

    history.remove(7);
    apply(&mut *builder, true, &history).unwrap();
    for (build, key) in history {
        apply(&mut *builder, false, &[(build, "last")]).unwrap();
        assert_eq!(products(&mut *builder, &[build]), [Ok(format!("{key},last"))]);
    }
}

#[test]
fn parts_too_large_for_one_call_arrive_whole_and_in_order() {
    let mut builder = start("unruly");
    let parts = ["a", "b", "c", "d", "e"].map(|letter| letter.repeat(600_000));
    let answers = apply(&mut *builder, true, &parts.each_ref().map(|part| (0, &**part)));
    assert_eq!(answers.unwrap(), [ACCEPTED; 5]);
    assert!(products(&mut *builder, &[0]) == [Ok(parts.join(","))]);
}

#[test]
fn a_bad_answer_or_product_is_a_crash() {
    let mut builder = start("raw");
    for bad in ["bad-span", "bad-utf8", "too-few", "too-many"] {
        assert_says(apply(&mut *builder, true, &[(0, bad)]).unwrap_err(), &["bad reply"]);
        apply(&mut *builder, true, &[(0, &format!("build:{bad}"))]).unwrap();
        assert_says(builder.build(&[0], false).unwrap_err(), &["bad reply"]);
    }
}

#[test]
fn the_timeout_hook_decides_for_each_build() {
    let mut builder = start("tally");
    let parts =
        [(0, "1"), (1, "timeout:finish"), (2, "extend:50"), (3, "extend:0"), (4, "timeout:fail")];
    apply(&mut *builder, true, &parts).unwrap();
    let failed = Decision::Fail("plugin `tally`: told to fail at the time-out".into());
    let expected =
        [Decision::Expire, Decision::Finish, Decision::Extend(2050), Decision::Expire, failed];
    assert_eq!(builder.on_timeout(&[0, 1, 2, 3, 4], 2000).unwrap(), expected);
    assert_eq!(start("unruly").on_timeout(&[0], 2000).unwrap(), [Decision::Expire]);
}

#[test]
fn a_snapshot_restores_a_build_under_the_same_code_and_config() {
    let (mut saver, mut loader) = (start("tally"), start("tally"));
    apply(&mut *saver, true, &[(0, "40"), (1, "unsaveable")]).unwrap();
    assert_eq!(saver.save(1).unwrap(), None);
    let state = saver.save(0).unwrap().unwrap();
    assert!(!loader.load(5, "K", &state[..state.len() - 1]).unwrap());
    assert!(loader.load(5, "K", &state).unwrap());
    apply(&mut *loader, false, &[(5, "2")]).unwrap();
    assert_eq!(products(&mut *loader, &[5]), [Ok(r#"{"key":"K","parts":2,"sum":42}"#.into())]);

    let doubling = configured("tally", r#"{"factor":2}"#).builder(&context()).unwrap();
    assert_eq!(saver.snapshot_version(), loader.snapshot_version());
    assert_ne!(saver.snapshot_version(), doubling.snapshot_version());
    assert_eq!(start("unruly").snapshot_version(), None);
}

#[test]
fn a_replay_sees_the_same_clock_and_randomness() {
    let parts = [(0, "a"), (0, "b")];
    let replay = || {
        let mut builder = start("reach-local");
        assert!(
            apply(&mut *builder, true, &parts).unwrap_err().reused,
            "it is found to need single calls"
        );
        apply(&mut *builder, true, &parts).unwrap();
        products(&mut *builder, &[0]).remove(0).unwrap()
    };
    let first = replay();
    assert_eq!(first, replay());
    let readings: serde_json::Value = serde_json::from_str(&first).unwrap();
    assert_eq!([&readings[0]["clock"], &readings[1]["clock"]], [1000, 1001]);
    assert_ne!(readings[0]["random"], readings[1]["random"]);
}
