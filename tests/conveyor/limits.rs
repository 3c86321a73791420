//! `max_open`, `max_parts` and `max_bytes`, and the parts that wait for room.

use millrace::message::{Id, Message, Reason};
use millrace::runtime::ops::{Offer, PlaceParts};
use millrace::{Accepted, Error, Pending};

use super::rig::*;
use crate::support::Simulation;

#[test]
fn at_max_open_a_new_key_is_refused_to_its_caller_and_open_builds_go_on() {
    let mut rig = Rig::new(&[THREE, "max_open = 2"]);
    let oldest = rig.conveyor.future().id(1).get();
    rig.put(2, &["a"]);
    let resendable = rig.part(3, "a").idempotency_key("third");
    let errors = [
        rig.error(resendable.place()),
        rig.error(rig.conveyor.future().id(3).get()),
        rig.error(rig.conveyor.build().id(3).create()),
        rig.error(rig.command(3).create()),
    ];
    for error in errors {
        assert!(
            matches!(&error, Error::Full { error, .. } if error.contains("`max_open` of 2")),
            "{error}"
        );
    }
    rig.put(1, &["a", "b", "c"]);
    assert_eq!(rig.ok(oldest).value, b"a,b,c");
    assert_eq!(rig.ok(resendable.place()).accepted, 1);
    assert_eq!(rig.open(), ["2", "3"]);
    assert_eq!(rig.scrap(), NOTHING);
}

#[test]
fn a_request_of_many_parts_says_which_were_refused() {
    let mut rig = Rig::new(&[THREE, "max_open = 1"]);
    let parts = [("1", "a"), ("2", "a"), ("1", "b"), ("1", "c"), ("3", "a"), ("4", "a")];
    let error = rig.error(rig.conveyor.part().place_all(parts));
    assert!(matches!(&error, Error::Full { refused, .. } if *refused == [1, 5]), "{error:?}");
    assert_eq!(rig.products(), ["1=a,b,c"]);
    assert_eq!(rig.open(), ["3"]);
}

#[test]
fn a_part_does_not_overtake_a_refused_one_of_its_request() {
    let mut rig = Rig::new(&[THREE, "max_open = 1"]);
    let parts = [("1", "a"), ("2", "a"), ("1", "b"), ("1", "c"), ("2", "b")];
    let error = rig.error(rig.conveyor.part().place_all(parts));
    assert!(matches!(&error, Error::Full { refused, .. } if *refused == [1, 4]), "{error:?}");
    assert_eq!(rig.open(), NOTHING);
}

#[test]
fn a_crash_does_not_let_in_the_rest_of_a_refused_request() {
    for (order, steps) in
        ["fifo", "priority"].into_iter().flat_map(|it| (0..16).map(move |n| (it, n)))
    {
        let mut rig = Rig::new(&[THREE, &format!("max_open = 1\norder = '{order}'")]);
        rig.put(1, &["a"]);
        let parts = [&[("2", "a"); 100][..], &[("1", "b"), ("1", "c"), ("2", "b")]].concat();
        let _receipt = rig.conveyor.part().place_all(parts);
        (0..steps).for_each(|_| _ = rig.step());
        rig.crash();
        rig.settle();
        // Either nothing of it was decided, and its first part is scrap, or all of it was.
        assert!(!rig.open().contains(&"2".to_owned()), "{order}, after {steps} steps");
    }
}

#[test]
fn a_resend_is_not_called_a_duplicate_of_a_part_that_is_then_refused() {
    let mut rig = Rig::new(&[THREE, "max_open = 1"]);
    rig.put(1, &["a"]);
    let part = rig.part(2, "a").idempotency_key("twice");
    for receipt in [part.place(), part.place()] {
        assert!(matches!(rig.error(receipt), Error::Full { .. }));
    }
}

#[test]
fn a_part_that_does_not_fit_is_scrap_if_nobody_waits_to_be_told() {
    let mut rig = Rig::new(&[THREE, "max_open = 1"]);
    rig.put(1, &["a"]);
    drop(rig.part(2, "a").place());
    assert_eq!(rig.scrap(), ["2 limit a"]);
}

#[test]
fn a_flood_of_keys_from_a_node_is_scrap_and_blocks_no_open_build() {
    const KEYS: u64 = 50_000;
    let rows: String = (0..KEYS).chain(0..=500).map(|key| format!("{key},x\n")).collect();
    let settings = "key = 'id'\nready = { count = 2 }\nmax_open = 500\n[sources.in]\nfile = 'in.csv'\nto = 'c'";
    let mut rig = Rig::with_files(&[settings], &[("in.csv", &format!("id,n\n{rows}"))]);
    while rig.node("c").books.received < KEYS {
        let node = rig.node("c");
        assert!(node.open_builds <= Some(500) && node.held < 40_000, "{node:?}");
        rig.skip(millis(1));
    }
    assert_eq!(rig.products().len(), 500);
    assert_eq!((rig.open().len(), rig.node("c").scrap), (0, KEYS - 499));
    rig.ok(rig.host.scrap().key("500").reason(Reason::Limit).replay());
    assert_eq!(rig.products().len(), 1);
}

#[test]
fn a_build_that_would_pass_a_limit_is_scrap_with_all_its_parts() {
    for (limit, name) in [("max_parts = 3", "`max_parts`"), ("max_bytes = 6", "`max_bytes`")] {
        let mut rig = Rig::new(&["ready = 'never'\nlate = 'reopen'", limit]);
        rig.put("fits", &["aa", "bb", "cc"]);
        rig.put("big", &["aa", "bb", "cc", "dd", "ee"]);
        assert_eq!(rig.open(), ["fits"]);
        assert_eq!(rig.scrap(), ["big limit aa,bb,cc,dd", "big late ee"]);
        assert!(rig.scraps()[0].error.contains(name));
    }
}

/// Places a part as the HTTP API does.
fn place_remote(rig: &Rig, key: &str, bytes: usize) -> Pending<Accepted> {
    let part = Message { id: Id::fresh(), key, value: &vec![b'x'; bytes], ..Message::default() };
    let offer = Offer { batch: [part].into_iter().collect(), identified: false };
    let place = PlaceParts { conveyor: "c".into(), offer, is_remote: true, ..Default::default() };
    rig.handle().send(place)
}

#[test]
fn a_part_that_waits_for_room_is_dropped_only_if_its_remote_sender_has_gone() {
    let mut rig = Rig::new(&["ready = 'never'"]);
    // It fills a commit, so the others wait.
    drop(place_remote(&rig, "first", 33 << 20));
    drop(place_remote(&rig, "gone", 1));
    drop(rig.part("unawaited", "a").place());
    let awaited = place_remote(&rig, "awaited", 1);
    rig.ok(awaited);
    assert_eq!(rig.open(), ["first", "unawaited", "awaited"]);
}

#[test]
fn remote_senders_are_refused_once_too_much_waits_behind_a_backlog() {
    let config = format!("data = false\n{}", config(&["ready = 'never'"]));
    let mut rig = Rig::of(Simulation::new(&config));
    rig.suspend();
    rig.put("backlog", &vec![""; 2_000_000]);
    let mut waiting = [(); 2].map(|()| place_remote(&rig, "a", 32 << 20));
    assert!(waiting.iter_mut().all(|it| rig.run(it).is_none()));
    let refused = place_remote(&rig, "a", 1);
    assert!(matches!(rig.error(refused), Error::Busy { .. }));
    let local = rig.part("a", "a").place();
    assert!(rig.run(local).is_none());
    drop(waiting);
    let next = place_remote(&rig, "a", 1);
    assert!(rig.run(next).is_none());
}
