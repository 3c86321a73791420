//! Builders that refuse, fail and trap, and builds that have one of their own.

use millrace::Error;
use millrace::message::Reason;

use super::rig::*;
use super::watched::Watched;

#[test]
fn a_refused_part_is_scrap_and_its_build_and_futures_go_on() {
    let mut rig = Rig::new(&["builder = 'tally'\nlate = 'reopen'"]);
    rig.put(1, &["refuse:1"]);
    let product = rig.conveyor.future().id(1).get();
    rig.put(1, &["refuse:1"]);
    assert!(rig.ok(rig.command(1).check()));
    rig.put(2, &["1", "nonsense"]);
    assert!(!rig.ok(rig.command(2).check()));
    rig.put(1, &["1", "ready"]);
    assert_eq!(text(&rig.ok(product).value), r#"{"key":"1","parts":2,"sum":3,"refused":2}"#);
    assert_eq!(rig.scrap(), ["1 refused refuse:1", "1 refused refuse:1", "2 failed 1,nonsense"]);
}

#[test]
fn a_refused_part_does_not_count_even_if_it_opened_the_build() {
    let mut rig = Rig::new(&["builder = 'unruly'\nready = { labels = ['a', 'b'] }"]);
    rig.ok(rig.conveyor.part().place_all([("1", "a", "refuse"), ("1", "b", "b")]));
    rig.settle();
    rig.crash();
    assert_eq!(rig.peek(1).missing, ["a"]);
    rig.put_labels(1, &["a"]);
    assert_eq!(rig.products(), ["1=b,a"]);
}

#[test]
fn a_trap_on_one_key_leaves_the_other_99_builds_intact() {
    for (poison, lost) in [
        ("panic", "trapped a,panic"),
        ("recurse", "trapped a,recurse"),
        ("hoard", "trapped a,hoard"),
        ("build:panic", "trapped a,build:panic,c"),
        ("build:error", "failed a,build:error,c"),
    ] {
        let mut rig = Rig::new(&[THREE]);
        let product = rig.conveyor.future().id(50).get();
        for value in ["a", "b", "c"] {
            let part = |key: u32| {
                (key.to_string(), if (key, value) == (50, "b") { poison } else { value })
            };
            rig.ok(rig.conveyor.part().place_all((0..100).map(part)));
        }
        let intact = (0..100).filter(|&key| key != 50).map(|key| format!("{key}=a,b,c"));
        assert_eq!(rig.products(), intact.collect::<Vec<_>>());
        assert_eq!(rig.scrap()[0], format!("50 {lost}"));
        assert!(lost.starts_with(reason(rig.error(product)).as_str()));
    }
}

#[test]
fn a_build_can_have_another_builder_through_a_crash_a_memento_and_a_replay() {
    let mut rig = Rig::new(&["ready = { count = 2 } # 'tally' and 'unruly' are at hand"]);
    rig.ok(rig.conveyor.build().id(1).supplier("tally").create());
    rig.ok(rig.command(2).create_with("unruly"));
    rig.ok(rig.command(4).create_with("unruly"));
    rig.put(4, &["refuse"]);
    rig.ok(rig.conveyor.part().place_all(["1", "2", "3", "4"].map(|key| (key, "1"))));
    let memento = rig.ok(rig.command(2).memento()).unwrap();
    rig.ok(rig.command(5).restore(memento));
    rig.ok(rig.command(4).cancel());
    rig.crash();
    rig.ok(rig.host.scrap().replay());
    rig.ok(rig.part("", "2").foreach().place());
    let (tallied, collected) = (r#""sum":3"#, r#"3={"key":"3","parts":{"part":[1,2]}}"#);
    let products = rig.products();
    assert!(products[0].contains(tallied), "{products:?}");
    assert_eq!(products[1..], ["2=1,2", collected, "5=1,2", "4=1,2"]);
}

#[test]
fn a_builder_that_the_config_lacks_is_refused() {
    let mut rig = Rig::new(&["# 'audit' is no builder"]);
    for name in ["absent", "audit"] {
        let errors = [
            rig.error(rig.conveyor.build().id(1).supplier(name).create_future()),
            rig.error(rig.command(1).create_with(name)),
        ];
        for error in errors {
            assert!(matches!(&error, Error::Invalid { error } if error.contains(name)), "{error}");
        }
    }
    assert_eq!(rig.open(), NOTHING);
}

#[test]
fn a_snapshot_shortens_replay_and_the_parts_are_kept() {
    for (first, has_snapshot) in [("1", true), ("unsaveable", false)] {
        let (mut rig, watched) = Watched::start(&["builder = 'tally'"]);
        rig.put(1, &[first]);
        (0..30).for_each(|_| rig.put(1, &["1"; 100]));
        let (product, before) = (rig.so_far(1), watched.events());
        rig.settle();
        rig.crash();
        assert_eq!(rig.so_far(1), product);
        assert_eq!(watched.events() - before < 1024, has_snapshot);
        rig.ok(rig.command(1).cancel());
        let scrap = rig.scraps().remove(0);
        assert_eq!((scrap.reason, scrap.messages.len()), (Reason::Cancelled, 3001));
    }
}

#[test]
fn a_changed_builder_replays_open_builds_and_ignores_their_snapshots() {
    let (mut rig, watched) = Watched::start(&["builder = 'tally'"]);
    rig.put(1, &["1"; 2000]);
    rig.settle();
    drop(rig);
    let doubling = "[plugins.tally]\npath = \"@tally\"\nconfig = { factor = 2 }";
    let mut rig = watched.start_again(&["builder = 'tally'", doubling]);
    assert_eq!(rig.so_far(1), r#"{"key":"1","parts":2000,"sum":4000}"#);
}
