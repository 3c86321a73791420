//! Closed keys, and the replay and dropping of scrap.

use millrace::message::Reason;

use super::rig::*;

#[test]
fn a_part_for_a_key_that_closed_before_a_crash_is_late() {
    let mut rig = Rig::new(&["builder = 'unruly'\nready = 'always'"]);
    rig.put(1, &["a"]);
    assert_eq!(rig.products(), ["1=a"]);
    rig.crash();
    rig.put(1, &["b"]);
    assert_eq!(rig.products(), NOTHING);
    assert_eq!(rig.scrap(), ["1 late b"]);
    assert!(rig.scraps()[0].error.contains(r#"late = "reopen""#));
}

#[test]
fn a_closed_key_is_remembered_for_as_long_as_the_config_says() {
    let mut rig = Rig::new(&["builder = 'unruly'\nready = 'always'\nremember = '1m'"]);
    rig.put(1, &["a"]);
    rig.advance(seconds(59));
    rig.put(1, &["b"]);
    rig.advance(seconds(1));
    rig.put(1, &["c"]);
    assert_eq!(rig.products(), ["1=a", "1=c"]);
}

#[test]
fn a_key_that_lost_parts_stays_closed_until_its_scrap_is_replayed_whole() {
    let mut rig = Rig::new(&[THREE, "ttl = '5s'\nlate = 'reopen'\nremember = '1m'"]);
    (1..=2).for_each(|key| rig.put(key, &["a"]));
    rig.advance(seconds(3600));
    rig.crash();
    rig.put(1, &["b"]);
    assert_eq!(rig.scrap(), ["1 expired a", "2 expired a", "1 late b"]);
    assert_eq!(rig.ok(rig.host.scrap().reason(Reason::Late).replay()), 2);
    rig.crash();
    assert_eq!(rig.time_left(1), Some(5000));
    rig.put(1, &["c", "next"]);
    assert_eq!(rig.products(), ["1=a,b,c"]);
    assert_eq!(rig.so_far(1), "next");
    assert_eq!(rig.scrap(), ["2 expired a"]);
}

#[test]
fn dropping_all_of_a_keys_scrap_lets_it_open_again() {
    let mut rig = Rig::new(&[THREE, "late = 'reopen'"]);
    rig.put(1, &["error", "b"]);
    rig.settle();
    assert_eq!(rig.ok(rig.host.scrap().reason(Reason::Failed).discard()), 1);
    rig.put(1, &["c"]);
    assert_eq!(rig.scrap(), ["1 late b", "1 late c"]);
    assert_eq!(rig.ok(rig.host.scrap().node("c").key("1").discard()), 2);
    rig.put(1, &["d"]);
    assert_eq!(rig.so_far(1), "d");
    rig.crash();
    assert_eq!(rig.scrap(), NOTHING);
}

#[test]
fn many_keys_are_replayed_at_once() {
    let mut rig = Rig::new(&[THREE]);
    let each = |value| (0..1500).map(move |key: u32| (key.to_string(), value));
    rig.ok(rig.conveyor.part().place_all(each("a")));
    assert_eq!(rig.ok(rig.command("").foreach().cancel()), 1500);
    rig.ok(rig.conveyor.part().place_all(each("b").take(1200)));
    rig.settle();
    assert_eq!(rig.ok(rig.host.scrap().replay()), 2700);
    rig.ok(rig.conveyor.part().place_all(each("c")));
    assert_eq!((rig.products().len(), rig.open().len(), rig.scraps().len()), (1200, 300, 0));
}

#[test]
fn a_part_is_replayed_with_a_corrected_value() {
    let mut rig = Rig::new(&[THREE]);
    rig.put(1, &["a", "refuse", "c"]);
    rig.put(2, &["a", "error"]);
    let [part, build] = &rig.scraps()[..] else { panic!("there are two") };
    assert!(
        rig.error(rig.host.scrap().id(build.id).replay_as("b")).to_string().contains("2 messages")
    );
    assert_eq!(rig.ok(rig.host.scrap().id(part.id).replay_as("b")), 1);
    assert_eq!(rig.products(), ["1=a,c,b"]);
}

#[test]
fn a_replayed_build_has_the_consumers_and_properties_that_it_was_given() {
    let mut rig = Rig::new(&[THREE, "[queues.special]"]);
    rig.put(1, &["a"]);
    rig.ok(rig.conveyor.result_consumer().id(1).first("special").set());
    rig.ok(rig.command(1).add_property("tenant", "north"));
    rig.ok(rig.command(1).cancel());
    rig.crash();
    assert_eq!(rig.scraps()[0].view("c").messages.len(), 1);
    rig.ok(rig.host.scrap().replay());
    assert_eq!(rig.peek(1).properties["tenant"], "north");
    rig.put(1, &["b", "c"]);
    assert_eq!(rig.take("special"), ["1=a,b,c"]);
    assert_eq!(rig.products(), NOTHING);
}

#[test]
fn a_replay_behind_a_waiting_part_of_its_key_yields_no_short_product() {
    let mut rig = Rig::new(&["ready = { end_label = 'end' } # 'unruly' is at hand"]);
    rig.ok(rig.command(1).create_with("unruly"));
    rig.put_labels(1, &["a"]);
    rig.ok(rig.command(1).cancel());
    rig.suspend();
    rig.put_labels(1, &["b"]);
    rig.ok(rig.host.scrap().replay());
    rig.put_labels(1, &["end"]);
    rig.resume();
    assert_eq!(rig.products(), NOTHING);
    rig.ok(rig.host.scrap().replay());
    assert_eq!(rig.products(), ["1=b,a,end"]);
}

#[test]
fn the_replay_of_a_refused_first_part_makes_a_product_with_an_id_of_its_own() {
    let mut rig = Rig::new(&["builder = 'unruly'\nready = 'always'"]);
    rig.put(1, &["refuse"]);
    let first = rig.ok(rig.part(1, "a").place_for_product());
    let refused = rig.scraps()[0].id;
    rig.ok(rig.host.scrap().id(refused).replay_as("b"));
    assert_eq!(rig.scrap(), ["1 late b"]);
    rig.ok(rig.host.scrap().replay_with(None, true));
    rig.settle();
    let products = rig.ok(rig.host.queue("out").take_many(9)).unwrap();
    let ids = Vec::from_iter(products.iter().map(|product| product.id == first.id));
    assert_eq!(ids, [true, false]);
}
