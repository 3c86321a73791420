//! Commands, on one build and on many.

use std::collections::BTreeMap;

use millrace::message::Reason;
use millrace::{Error, Keys, Limit, Memento, NodeState};

use super::rig::*;

#[test]
fn builds_are_cancelled_failed_and_completed_for_good() {
    let mut rig = Rig::new(&[THREE]);
    [6, 7, 10, 11].into_iter().for_each(|key| rig.put(key, &["a"]));
    let [cancelled, failed, completed] = [6, 7, 11].map(|key| rig.conveyor.future().id(key).get());
    assert!(rig.ok(rig.command(6).cancel()));
    assert!(rig.ok(rig.command(7).complete_exceptionally("out of stock")));
    assert!(rig.ok(rig.command(11).complete("by hand")));
    rig.crash();
    assert_eq!(reason(rig.error(cancelled)), Reason::Cancelled);
    assert_eq!(
        rig.error(failed),
        Error::Scrapped { reason: Reason::Failed, error: "out of stock".into() }
    );
    assert_eq!(text(&rig.ok(completed).value), "by hand");
    assert_eq!(rig.open(), ["10"]);
    assert_eq!(rig.products(), ["11=by hand"]);
    assert_eq!(rig.scrap(), ["6 cancelled a", "7 failed a"]);
}

#[test]
fn a_command_on_a_missing_key_says_so_and_changes_nothing() {
    let mut rig = Rig::new(&[THREE]);
    let missing = rig.command(1);
    let answers = [
        rig.ok(missing.cancel()),
        rig.ok(missing.timeout()),
        rig.ok(missing.ttl(seconds(1)).reschedule()),
        rig.ok(missing.check()),
        rig.ok(missing.complete("x")),
        rig.ok(missing.complete_exceptionally("x")),
        rig.ok(missing.add_property("a", "b")),
        rig.ok(missing.peek_with(|_| panic!("there is no build"))),
        rig.ok(missing.peek_id(|_| panic!("there is no build"))),
        rig.ok(missing.memento_with(|_| panic!("there is no build"))),
        rig.ok(missing.peek()).is_some(),
        rig.ok(missing.memento()).is_some(),
    ];
    assert_eq!(answers, [false; 12]);
    assert_eq!(rig.ok(missing.foreach().cancel()), 0);
    assert!(rig.error(rig.conveyor.command().cancel()).to_string().contains("give it an id"));
    rig.put(1, &["a", "b", "c"]);
    assert_eq!(rig.products(), ["1=a,b,c"]);
    assert_eq!(rig.scrap(), NOTHING);
}

#[test]
fn create_opens_a_build_even_of_a_closed_key() {
    let mut rig = Rig::new(&[THREE]);
    (1..=2).for_each(|key| rig.put(key, &["a", "b", "c"]));
    assert!(rig.ok(rig.command(1).ttl(seconds(5)).create()));
    rig.ok(rig.conveyor.build().id(2).expiration_time(rig.now() + 7000).create());
    rig.crash();
    assert_eq!([rig.time_left(1), rig.time_left(2)], [Some(5000), Some(7000)]);
    (1..=2).for_each(|key| rig.put(key, &["d", "e", "f"]));
    assert_eq!(rig.products(), ["1=a,b,c", "2=a,b,c", "1=d,e,f", "2=d,e,f"]);
}

#[test]
fn a_rescheduled_build_outlives_its_first_deadline() {
    let mut rig = Rig::new(&[PERSON]);
    rig.ok(rig.labelled(1, "first").ttl(seconds(5)).place());
    rig.put_labels(1, &["last"]);
    assert!(rig.ok(rig.command(1).ttl(seconds(10)).reschedule()));
    rig.crash();
    rig.advance(millis(5100));
    rig.put_labels(1, &["year"]);
    assert_eq!(rig.products(), ["1=first,last,year"]);
}

#[test]
fn reschedule_shortens_or_removes_a_deadline_and_sets_the_creation_time() {
    let mut rig = Rig::new(&[THREE, "ttl = '10s'"]);
    (1..=4).for_each(|key| rig.put(key, &["a"]));
    let earlier = rig.now() - 3000;
    rig.ok(rig.command(1).expiration_time(rig.now() + 1000).reschedule());
    rig.ok(rig.command(2).reschedule());
    rig.ok(rig.command(3).creation_time(earlier).reschedule());
    rig.ok(rig.command(4).ttl(seconds(5)).creation_time(earlier).reschedule());
    rig.crash();
    assert_eq!(
        [1, 2, 3, 4].map(|key| rig.time_left(key)),
        [Some(1000), None, Some(10_000), Some(2000)]
    );
    assert_eq!([rig.peek(3).created, rig.peek(4).created], [earlier; 2]);
    rig.advance(seconds(10));
    assert_eq!(rig.scrap(), ["1 expired a", "4 expired a", "3 expired a"]);
}

#[test]
fn commands_on_builds_without_a_deadline_do_not_stop_others_expiring() {
    let mut rig = Rig::new(&[THREE]);
    (1..=3).for_each(|key| rig.put(key, &["a"]));
    rig.ok(rig.command(1).reschedule());
    assert!(rig.ok(rig.command(2).timeout()));
    rig.ok(rig.command(3).ttl(seconds(2)).reschedule());
    rig.ok(rig.part(4, "a").ttl(seconds(1)).place());
    rig.advance(seconds(2));
    assert_eq!(rig.scrap(), ["2 expired a", "4 expired a", "3 expired a"]);
}

#[test]
fn a_timeout_that_the_builder_finishes_gives_its_futures_the_product() {
    let mut rig = Rig::new(&["builder = 'tally'"]);
    rig.put(1, &["5", "timeout:finish"]);
    let product = rig.conveyor.future().id(1).get();
    assert!(rig.ok(rig.command(1).timeout()));
    let product = rig.ok(product);
    assert_eq!(text(&product.value), r#"{"key":"1","parts":2,"sum":5,"timeouts":1}"#);
    assert_eq!(product.timed_out, Some(Limit::Command));
}

#[test]
fn added_properties_reach_the_builder_and_outlast_a_crash() {
    let mut rig = Rig::new(&["builder = 'tally'"]);
    (1..=2).for_each(|key| rig.put(key, &["1"]));
    let both = BTreeMap::from([("a".into(), "old".into()), ("b".into(), "2".into())]);
    assert_eq!(rig.ok(rig.command("").foreach().add_properties(both)), 2);
    assert!(rig.ok(rig.command(1).add_property("a", "1")));
    let error = rig.error(rig.command(1).add_property("huge", &"x".repeat(2 << 20)));
    assert!(matches!(error, Error::Invalid { .. }));
    rig.crash();
    assert_eq!(rig.so_far(1), r#"{"key":"1","parts":1,"sum":1,"properties":{"a":"1","b":"2"}}"#);
    assert_eq!(rig.peek(2).properties["a"], "old");
}

#[test]
fn check_peek_and_memento_change_nothing() {
    let mut rig = Rig::new(&["builder = 'unruly'\nready = { labels = ['a'] }\nidle = '5s'"]);
    rig.put_static("a", "enough");
    rig.ok(rig.command(1).create());
    rig.advance(seconds(1));
    let before = rig.ok(rig.command(1).memento());
    assert!(rig.ok(rig.command(1).check()));
    assert_eq!(rig.so_far(1), "enough");
    assert_eq!(rig.ok(rig.command(1).memento()), before);
    assert_eq!(rig.time_left(1), Some(4000));
    assert_eq!(rig.products(), NOTHING);
}

#[test]
fn while_suspended_parts_are_stored_commands_run_and_nothing_expires() {
    let mut rig = Rig::new(&["builder = 'unruly'\nready = { labels = ['a', 'b'] }\nttl = '5s'"]);
    (1..=2).for_each(|key| rig.put_labels(key, &["a"]));
    assert!(rig.ok(rig.command("").suspend()));
    assert!(!rig.ok(rig.conveyor.suspend()));
    rig.put_labels(1, &["b"]);
    rig.crash();
    rig.advance(seconds(60));
    assert_eq!(rig.node("c").state, NodeState::Suspended);
    let peek = rig.peek(1);
    assert_eq!((peek.missing, peek.counts), (vec!["b".into()], BTreeMap::from([("a".into(), 1)])));
    assert_eq!(rig.scrap(), NOTHING);
    assert!(rig.ok(rig.command("").resume()));
    rig.crash();
    assert_eq!(rig.products(), ["1=a,b"]);
    assert_eq!(rig.scrap(), ["2 expired a"]);
}

#[test]
fn a_command_sees_the_parts_before_it_unless_they_are_a_backlog() {
    for (parts, sees_all) in [(1000, true), (40_000, false)] {
        let mut rig = Rig::new(&["ready = 'never'"]);
        rig.suspend();
        rig.put(1, &vec!["a"; parts]);
        rig.put(2, &["last"]);
        drop(rig.conveyor.resume());
        assert_eq!(rig.ok(rig.command(2).check()), sees_all);
    }
}

#[test]
fn peeking_at_a_build_that_has_no_product_yet_does_not_harm_it() {
    for spoiler in ["build:error", "build:panic"] {
        let mut rig = Rig::new(&[THREE]);
        (1..).zip(["a", spoiler, "a"]).for_each(|(key, value)| rig.put(key, &[value]));
        let peeks = rig.ok(rig.command("").foreach().peek());
        assert_eq!(
            peeks.iter().map(|it| it.product.is_ok()).collect::<Vec<_>>(),
            [true, false, true]
        );
        rig.put(2, &["build:well", "c"]);
        assert_eq!(rig.products(), [format!("2={spoiler},build:well,c")]);
    }
}

#[test]
fn callbacks_are_shown_each_chosen_build() {
    let mut rig = Rig::new(&[THREE, "# 'tally' chooses even keys"]);
    [4, 1, 2].into_iter().for_each(|key| rig.put(key, &["a"]));
    let (one, even) = (rig.command(1), rig.command(1).foreach_in(Keys::plugin("tally")));
    let mut seen = Vec::new();
    assert!(rig.ok(one.peek_id(|key| seen.push(key))));
    assert!(rig.ok(one.peek_with(|peek| seen.push(peek.key))));
    assert!(rig.ok(even.id(1).memento_with(|memento| seen.push(memento.key))));
    assert_eq!(rig.ok(even.peek_id(|key| seen.push(key))), 2);
    assert_eq!(rig.ok(even.peek_with(|peek| seen.push(peek.key))), 2);
    assert_eq!(rig.ok(even.memento_with(|memento| seen.push(memento.key))), 2);
    seen.extend(rig.ok(even.memento()).into_iter().map(|memento| memento.key));
    assert_eq!(seen.concat(), "11142424242");
}

#[test]
fn a_family_of_builds_is_ended_or_rescheduled_at_once() {
    let mut rig = Rig::new(&[THREE]);
    ["a1", "a2", "b1", "c1", "d1"].into_iter().for_each(|key| rig.put(key, &["x"]));
    let family = |glob| rig.command("").foreach_in(Keys::glob(glob));
    let (a, b, c) = (family("a*"), family("b*"), family("c?"));
    assert_eq!(rig.ok(a.cancel()), 2);
    assert_eq!(rig.ok(b.timeout()), 1);
    assert_eq!(rig.ok(c.complete_exceptionally("no")), 1);
    assert_eq!(rig.ok(a.foreach().ttl(seconds(3)).reschedule()), 1);
    rig.crash();
    assert_eq!(rig.scrap(), ["a1 cancelled x", "a2 cancelled x", "b1 expired x", "c1 failed x"]);
    assert_eq!(rig.time_left("d1"), Some(3000));
}

#[test]
fn a_memento_restores_on_another_host_with_its_deadline() {
    let mut home = Rig::new(&["builder = 'tally'"]);
    home.put_static("rate", "7");
    home.ok(home.part(1, "5").ttl(seconds(60)).property("a", "b").place());
    home.put(1, &["refuse:2", "extend:30000"]);
    home.ok(home.command(1).timeout());
    let (memento, peek) = (home.ok(home.command(1).memento()).unwrap(), home.peek(1));
    home.put(1, &["100"]);
    let copy: Memento = serde_json::from_str(&serde_json::to_string(&memento).unwrap()).unwrap();

    let mut away = Rig::new(&["builder = 'tally'\nttl = '1s'"]);
    away.put_static("rate", "not for the copy");
    assert!(away.ok(away.conveyor.command().restore(copy.clone())));
    assert!(away.ok(away.command(2).restore(copy)));
    away.crash();
    assert_eq!(away.peek(1), peek);
    away.put(1, &["ready"]);
    let expected = r#"1={"key":"1","parts":3,"sum":7,"refused":1,"static":["7"],"timeouts":1}"#;
    assert_eq!(away.products(), [expected]);
    away.advance(seconds(30));
    assert_eq!(away.scrap(), ["2 expired 5,extend:30000"]);
}

#[test]
fn restoring_over_an_open_build_keeps_its_futures_and_loses_no_part() {
    let mut rig = Rig::new(&[THREE]);
    rig.put(1, &["a"]);
    let memento = rig.ok(rig.command(1).memento()).unwrap();
    let product = rig.part(1, "wrong").place_for_product();
    rig.ok(rig.command(1).restore(memento.clone()));
    rig.put(1, &["b", "c"]);
    assert_eq!(text(&rig.ok(product).value), "a,b,c");
    assert_eq!(rig.scrap(), ["1 cancelled wrong"]);
    rig.ok(rig.command(1).restore(memento));
    assert_eq!(rig.so_far(1), "a");
}

#[test]
fn a_memento_that_cannot_be_restored_is_refused_with_the_cause() {
    let mut rig = Rig::new(&[THREE]);
    rig.put(1, &["a"]);
    let json = serde_json::to_string(&rig.ok(rig.command(1).memento())).unwrap();
    for (good, bad, cause) in [
        (r#""version":1"#, r#""version":2"#, "version 2"),
        ("YQ==", "?", "not Base64"),
        (r#""builder":null"#, r#""builder":"absent""#, "no plugin `absent`"),
    ] {
        let memento = serde_json::from_str(&json.replace(good, bad)).unwrap();
        let error = rig.error(rig.command(1).restore(memento));
        assert!(matches!(&error, Error::Invalid { error } if error.contains(cause)), "{error}");
    }
    assert_eq!(rig.so_far(1), "a");
}
