//! When a build's time is up, and what happens then.

use millrace::Limit;
use millrace::message::TIMED_OUT_PROPERTY;

use super::rig::*;
use crate::support::{Folder, Simulation};

const TALLY: &str = "builder = 'tally'";
const FILES: &str = "[sources.in]\nfile = 'in/*'\nto = 'c'";

#[test]
fn the_deadline_is_the_builders_else_the_first_messages_else_the_conveyors() {
    let mut rig = Rig::new(&[TALLY, "ttl = '1s'"]);
    rig.ok(rig.part(1, "deadline:3000").ttl(seconds(2)).place());
    rig.ok(rig.part(2, "1").ttl(seconds(2)).place());
    rig.put(3, &["1"]);
    rig.ok(rig.part("", "1").foreach().ttl(seconds(9)).place());
    rig.ok(rig.part(3, "1").ttl(seconds(9)).place());
    assert_eq!([1, 2, 3].map(|key| rig.time_left(key).unwrap()), [3000, 2000, 1000]);
    rig.advance(millis(999));
    assert_eq!(rig.open().len(), 3);
    rig.advance(millis(2001));
    let errors: Vec<_> = rig.scraps().into_iter().map(|scrap| scrap.error).collect();
    for (error, cause) in
        errors.iter().zip(["ttl of 1s", "ttl of 2s", "the builder's own deadline"])
    {
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(errors.len(), 3);
}

#[test]
fn a_deadline_that_passed_during_a_crash_fires_at_once() {
    let mut rig = Rig::new(&[PERSON, "ttl = '5s'"]);
    rig.put_labels(1, &["first", "last"]);
    rig.crash_for(seconds(10));
    assert_eq!(rig.scrap(), ["1 expired first,last"]);
    assert_eq!(rig.scraps()[0].missing, ["year"]);
}

#[test]
fn a_busy_build_ends_at_its_ttl_and_a_quiet_one_when_idle() {
    let mut rig = Rig::new(&["ready = 'never'\nidle = '5s'\nttl = '10s'"]);
    rig.put("quiet", &["a"]);
    for _ in 0..10 {
        rig.put("busy", &["a"]);
        assert!(rig.ok(rig.command("busy").check()));
        rig.advance(seconds(1));
    }
    let [quiet, busy] = &rig.scraps()[..] else { panic!("both have ended") };
    assert!(quiet.error.contains("idle for 5s") && busy.error.contains("ttl of 10s"));
    assert_eq!((quiet.time, busy.time, busy.messages.len()), (rig.now() - 5000, rig.now(), 10));
}

#[test]
fn with_postpone_each_part_moves_the_deadline_once() {
    let mut rig = Rig::new(&[PERSON, "postpone = true\nttl = '100ms'"]);
    (1..=3).for_each(|key| rig.put_labels(key, &["first"]));
    rig.ok(rig.labelled(1, "last").ttl(millis(150)).place());
    rig.ok(rig.labelled(3, "last").ttl(millis(20)).place());
    rig.advance(millis(50));
    assert_eq!(rig.scrap(), ["3 expired first,last"]);
    rig.put_labels(2, &["last"]);
    rig.crash();
    rig.advance(millis(60));
    rig.put_labels(1, &["year"]);
    assert_eq!(rig.products(), ["1=first,last,year"]);
    assert_eq!(rig.open(), ["2"]);
    rig.advance(millis(40));
    assert_eq!(rig.open(), NOTHING);
}

#[test]
fn a_builder_moves_its_own_deadline_and_parts_do_not() {
    let mut rig = Rig::new(&[TALLY, "postpone = true"]);
    rig.put(1, &["deadline:100", "deadline:200"]);
    rig.ok(rig.part(1, "1").ttl(seconds(9)).place());
    assert_eq!(rig.time_left(1), Some(200));
    rig.advance(millis(110));
    rig.put(1, &["ready"]);
    assert_eq!(rig.products().len(), 1);
}

#[test]
fn the_timeout_hook_extends_a_build_and_then_finishes_it() {
    let mut rig = Rig::new(&[TALLY]);
    rig.put(1, &["deadline:1000", "extend:1000", "timeout:finish"]);
    rig.advance(millis(1500));
    rig.crash();
    assert_eq!(rig.time_left(1), Some(500));
    let product = rig.conveyor.future().id(1).get();
    rig.advance(millis(500));
    let product = rig.ok(product);
    assert_eq!(text(&product.value), r#"{"key":"1","parts":3,"sum":0,"timeouts":2}"#);
    assert_eq!(product.timed_out, Some(Limit::Builder));
}

#[test]
fn the_timeout_hook_extends_an_idle_build_or_fails_it() {
    let mut rig = Rig::new(&[TALLY, "idle = '1s'\non_timeout = 'emit'"]);
    rig.put(1, &["extend:500"]);
    rig.put(2, &["timeout:fail"]);
    rig.put(3, &["spoil"]);
    rig.advance(millis(1499));
    assert_eq!(rig.scrap(), ["2 failed timeout:fail", "3 failed spoil"]);
    assert_eq!(rig.open(), ["1"]);
    rig.advance(millis(1));
    assert_eq!(rig.products().len(), 1);
}

#[test]
fn a_product_that_is_emitted_at_a_timeout_is_marked() {
    let mut rig = Rig::new(&["idle = '1s'\non_timeout = 'emit'"]);
    rig.put(1, &["5"]);
    rig.advance(seconds(1));
    let product = rig.ok(rig.host.queue("out").take()).unwrap();
    assert_eq!(text(product.value()), r#"{"key":"1","parts":{"part":[5]},"timed_out":true}"#);
    assert_eq!(product.message().properties.get(TIMED_OUT_PROPERTY), Some("idle"));
}

#[test]
fn builds_time_out_in_the_order_of_their_deadlines() {
    let mut rig = Rig::new(&["builder = 'unruly'\non_timeout = 'emit'"]);
    for (key, ttl) in [(1, 110), (4, 140), (2, 120), (3, 130)] {
        rig.ok(rig.part(key, "x").ttl(millis(ttl)).place());
    }
    let last = rig.conveyor.future().id(5).ttl(millis(150)).get();
    rig.put(5, &["five"]);
    rig.skip(seconds(1));
    assert_eq!(rig.products(), ["1=x", "2=x", "3=x", "4=x", "5=five"]);
    assert_eq!(text(&rig.ok(last).value), "five");
}

#[test]
fn a_finished_builds_timer_does_not_end_the_next_of_its_key() {
    let mut rig = Rig::new(&[THREE, "late = 'reopen'"]);
    rig.ok(rig.part(1, "a").ttl(seconds(1)).place());
    rig.put(1, &["b", "c", "again"]);
    rig.advance(seconds(5));
    assert_eq!(rig.so_far(1), "again");
}

#[test]
fn a_waiting_part_counts_only_if_it_came_before_the_deadline() {
    for settings in ["ttl = '5s'", "idle = '5s'", "ttl = '5s'\norder = 'priority'"] {
        let mut rig = Rig::new(&[THREE, settings]);
        // The conveyor learns that it may take many parts at once.
        (0..100).for_each(|key| rig.put(key, &["a", "b", "c"]));
        rig.products();
        rig.suspend();
        ["prompt", "tardy"].into_iter().for_each(|key| rig.put(key, &["a", "b"]));
        rig.advance(millis(4999));
        rig.put("prompt", &["c"]);
        rig.advance(millis(1));
        rig.put("tardy", &["c"]);
        rig.advance(seconds(60));
        rig.resume();
        assert_eq!(rig.products(), ["prompt=a,b,c"], "{settings}");
        assert_eq!(rig.scrap(), ["tardy expired a,b", "tardy late c"], "{settings}");
    }
}

#[test]
fn a_deadline_waits_for_an_earlier_part_that_is_held_up_upstream() {
    let mut rig = Rig::new(&[THREE, "ttl = '5s'\n[queues.in]\nto = 'c'"]);
    rig.put(1, &["a", "b"]);
    let upstream = rig.host.queue("in");
    rig.ok(upstream.mark_error("held up"));
    rig.ok(upstream.key("1").put("c"));
    rig.advance(seconds(60));
    rig.ok(upstream.resolve_error());
    assert_eq!(rig.products(), ["1=a,b,c"]);
}

#[test]
fn a_restart_that_outlasts_idle_in_mid_file_gives_no_short_invoice() {
    let (invoices, lines) = (50, 400);
    let settings = "key = 'InvoiceNo'\nbuilder = 'invoice'\nidle = '5s'\non_timeout = 'emit'";
    let folder = Folder::with_config(&config(&[settings, FILES]));
    let rows: String =
        (0..invoices * lines).map(|row| format!("{},1,1\n", row % invoices)).collect();
    folder.write("in/lines.csv", format!("InvoiceNo,Quantity,UnitPrice\n{rows}"));
    let mut rig = Rig::of(Simulation::start(&folder.setup(), folder, 0));
    for read in [2000, 10_000] {
        // A put forces a commit.
        while rig.node("c").books.received < read {}
        rig.ok(rig.host.queue("other").put("x"));
        rig.crash_for(seconds(60));
        assert!((read..invoices * lines).contains(&rig.node("in").books.received));
    }
    rig.advance(seconds(20));
    let whole = |key| format!(r#"{key}={{"invoice":"{key}","lines":400,"total":"400.00"}}"#);
    let (mut products, mut expected) = (rig.products(), Vec::from_iter((0..invoices).map(whole)));
    products.sort();
    expected.sort();
    assert_eq!(products, expected);
}

#[test]
fn a_file_that_came_during_downtime_is_read_before_deadlines_fire() {
    let settings = "key = 'id'\nttl = '5s'\nready = { count = 2 }";
    let mut rig = Rig::with_files(&[settings, FILES], &[("in/a.csv", "id,n\n1,a\n2,a\n")]);
    rig.advance(seconds(3));
    assert_eq!(rig.open(), ["1", "2"]);
    rig.folder.write("in/b.csv", "id,n\n1,b\n");
    rig.crash_for(seconds(60));
    rig.advance(seconds(5));
    assert_eq!(rig.products().len(), 1);
    assert_eq!(rig.scrap(), [r#"2 expired {"id":"2","n":"a"}"#]);
}
