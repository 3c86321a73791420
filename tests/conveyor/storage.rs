//! What a conveyor costs the disk, and what a failing disk costs it.

use millrace::{End, Error};

use super::rig::*;
use super::watched::{Failing, Watched};

#[test]
fn after_a_failed_commit_a_resend_counts_once() {
    for (failing, is_new) in [(Failing::Write, true), (Failing::Sync, false)] {
        let (mut rig, watched) = Watched::start(&[THREE]);
        rig.put(1, &["a"]);
        rig.settle();
        watched.fail(failing);
        let error = rig.error(rig.part(1, "b").idempotency_key("b").place());
        assert!(
            matches!(&error, Error::Store { error } if error.contains("the disk is broken")),
            "{error}"
        );
        rig.settle();
        assert!(matches!(rig.summary().unwrap().end, End::Failed(Error::Store { .. })));
        drop(rig);

        let mut rig = watched.start_again(&[THREE]);
        let resend = rig.part(1, "b").idempotency_key("b");
        assert_eq!(rig.ok(resend.place()).accepted, usize::from(is_new));
        assert_eq!(rig.ok(resend.place()).duplicates, 1);
        rig.put(1, &["c"]);
        assert_eq!(rig.products(), ["1=a,b,c"]);
    }
}

#[test]
fn a_part_costs_the_same_whatever_the_size_of_its_build() {
    for builder in ["builder = 'tally'", "builder = 'unruly'", ""] {
        let [small, large] = [1000, 10_000].map(|parts| {
            let (mut rig, watched) =
                Watched::start(&[builder, &format!("ready = {{ count = {parts} }}")]);
            rig.settle();
            let before = watched.bytes_written();
            (0..parts / 50).for_each(|_| rig.put(1, &["1"; 50]));
            assert_eq!(rig.products().len(), 1);
            assert_eq!(watched.events(), if builder.is_empty() { 0 } else { parts });
            watched.bytes_written() - before
        });
        assert!(large < small * 15, "{builder}: {small} bytes, and then {large}");
    }
}

#[test]
fn space_is_reclaimed_though_one_old_build_has_parts_all_over_the_journal() {
    let (mut rig, watched) = Watched::start(&["builder = 'tally'"]);
    let heavy = format!(r#"{{"n":1,"padding":"{}"}}"#, "x".repeat(16 << 10));
    for round in 0..96 {
        let keys = || (0..64).map(|key| format!("{round}-{key}"));
        let parts = keys().flat_map(|key| [(key, heavy.as_str()), ("old".to_owned(), "1")]);
        rig.ok(rig.conveyor.part().place_all(parts).applied());
        rig.ok(rig.conveyor.part().place_all(keys().map(|key| (key, "ready"))));
        assert_eq!(rig.products().len(), 64);
        if round % 40 == 39 {
            rig.crash();
        }
    }
    assert!(watched.bytes_written() > 96 << 20);
    assert!(watched.file_size() < 40 << 20, "{} bytes", watched.file_size());
    rig.crash();
    rig.ok(rig.command("old").cancel());
    assert_eq!(rig.scraps()[0].messages.len(), 96 * 64);
}

#[test]
fn space_is_reclaimed_when_only_a_builds_deadline_changes() {
    let (mut rig, watched) = Watched::start(&[THREE]);
    rig.ok(rig.part(1, "a").property("note", &"x".repeat(512 << 10)).place());
    for ttl in 1..=128 {
        rig.ok(rig.command(1).ttl(seconds(ttl)).reschedule());
    }
    assert!(watched.file_size() < 40 << 20, "{} bytes", watched.file_size());
    rig.crash();
    assert_eq!((rig.so_far(1), rig.time_left(1)), ("a".into(), Some(128_000)));
}
