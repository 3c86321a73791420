//! More builds than one step ends, or than a builder's memory holds.

use millrace::Keys;
use millrace::message::Reason;

use super::rig::*;

const MANY: usize = 5000;

fn open_many(rig: &mut Rig) {
    let parts = (0..MANY).map(|key| (key.to_string(), "a"));
    rig.ok(rig.conveyor.part().place_all(parts));
    rig.settle();
}

#[test]
fn nothing_comes_between_the_steps_of_a_command_on_many_builds() {
    let mut rig = Rig::new(&[THREE]);
    open_many(&mut rig);
    let last = MANY - 1;
    let cancelled = rig.conveyor.command().foreach().cancel();
    let created = rig.command(last).create();
    let placed = rig.part(last - 1, "").place_all(["b", "c"]);
    assert_eq!(rig.ok(cancelled), MANY);
    assert!(rig.ok(created));
    rig.ok(placed);
    rig.crash();
    assert_eq!(rig.open(), [last.to_string()]);
    assert_eq!(rig.products(), NOTHING);
    let reasons: Vec<_> = rig.scraps().iter().map(|scrap| scrap.reason).collect();
    assert_eq!(reasons, [vec![Reason::Cancelled; MANY], vec![Reason::Late; 2]].concat());
}

#[test]
fn a_timeout_of_many_builds_emits_them_oldest_first() {
    let mut rig = Rig::new(&[THREE, "on_timeout = 'emit'"]);
    open_many(&mut rig);
    assert_eq!(rig.ok(rig.conveyor.command().foreach_in(Keys::glob("*")).timeout()), MANY);
    assert_eq!(rig.products(), (0..MANY).map(|key| format!("{key}=a")).collect::<Vec<_>>());
}

#[test]
fn a_part_whose_copies_would_not_fit_is_scrap_and_no_build_gets_it() {
    let mut rig = Rig::new(&[THREE]);
    open_many(&mut rig);
    rig.ok(rig.conveyor.part().foreach().value("x".repeat(256 << 10)).place());
    let [scrap] = &rig.scraps()[..] else { panic!("one part is scrap") };
    assert!(scrap.error.contains("choose fewer builds"), "{}", scrap.error);
    assert_eq!(rig.so_far(0), "a");
}

#[test]
fn builds_that_together_outgrow_the_builders_memory_all_complete() {
    let plugin = "[plugins.unruly]\npath = \"@unruly\"\nlimits.memory = '4MiB'";
    let mut rig = Rig::new(&[THREE, plugin]);
    let parts = ["a", "b", "c"].map(|letter| letter.repeat(32 << 10));
    for part in &parts {
        (0..200).for_each(|key| rig.put(key, &[part]));
    }
    assert_eq!(rig.scrap(), NOTHING);
    let expected: Vec<_> = (0..200).map(|key| format!("{key}={}", parts.join(","))).collect();
    assert!(rig.products() == expected);
}

#[test]
fn a_listing_reads_a_step_at_a_time_while_the_conveyor_goes_on() {
    let mut rig = Rig::new(&["ready = 'never'"]);
    (0..12).for_each(|key| rig.put(key, &[&"x".repeat(1 << 20)]));
    let (mut last, mut keys) = (Some(rig.command(11)), Vec::new());
    let copied = rig.conveyor.command().foreach().memento_with(|memento| {
        drop(last.take().map(|last| last.cancel()));
        keys.push(memento.key);
    });
    assert_eq!(rig.ok(copied), 11);
    assert_eq!(keys, rig.open());
}

#[test]
fn a_listing_of_several_pages_has_each_chosen_build_once_and_no_later_one() {
    let mut rig = Rig::new(&["ready = 'never'"]);
    let key = |number: usize| format!("{number:060000}");
    (0..200).rev().for_each(|number| rig.put(key(number), &["a"]));
    // The newest builds get the lowest slots.
    (190..200).for_each(|number| assert!(rig.ok(rig.command(key(number)).cancel())));
    (200..210).for_each(|number| rig.put(key(number), &["a"]));
    for glob in ["*", "*7", "*209", "none"] {
        let chosen = rig.conveyor.command().foreach_in(Keys::glob(glob));
        let (expected, mut keys) = (rig.ok(chosen.ids()), Vec::new());
        assert_eq!(rig.ok(chosen.peek_with(|peek| keys.push(peek.key))), expected.len());
        assert!(keys == expected, "{glob}");
    }
    let (conveyor, mut later) = (rig.conveyor.clone(), 0);
    let listed = conveyor.command().foreach().peek_id(|_| {
        later += 1;
        drop(conveyor.command().id(format!("later-{later}")).create());
    });
    assert_eq!(rig.ok(listed), 200);
}
