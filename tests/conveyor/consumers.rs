//! Where products and scrap go.

use std::sync::Arc;

use millrace::message::{Message, Reason};
use millrace::{Error, Fault, Keys};
use parking_lot::Mutex;

use super::rig::*;
use crate::support::Simulation;

const QUEUES: &str = "[queues.a]\n[queues.b]";
const WHOLE: &[&str] = &["x", "y", "z"];

/// What closures have been given, in order.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    /// It notes each try, and answers its first `failures` with `fault`.
    fn failing(
        &self,
        name: &'static str,
        failures: usize,
        fault: Fault,
    ) -> impl Fn(Message<'_>) -> Result<(), Fault> + use<> {
        let log = self.0.clone();
        move |product| {
            let (mut log, entry) = (log.lock(), format!("{name} {}", product.key));
            let tries = log.iter().filter(|it| **it == entry).count();
            log.push(entry);
            if tries < failures { Err(fault.clone()) } else { Ok(()) }
        }
    }

    fn consumer(&self, name: &'static str) -> impl Fn(Message<'_>) -> Result<(), Fault> + use<> {
        self.failing(name, 0, Fault::failed("it never fails"))
    }

    fn entries(&self) -> Vec<String> {
        self.0.lock().clone()
    }
}

fn without_to(settings: &str) -> Rig {
    Rig::of(Simulation::new(&with_plugins(&format!("[queues.out]\n[conveyors.c]\n{settings}"))))
}

#[test]
fn the_conveyors_chain_is_for_the_builds_that_open_after_it_is_set() {
    let mut rig = Rig::new(&[THREE, QUEUES]);
    rig.ok(rig.part(1, "x").place().applied());
    rig.ok(rig.conveyor.result_consumer().first("a").set());
    rig.ok(rig.part(2, "x").place().applied());
    rig.ok(rig.conveyor.result_consumer().and_then("b").set());
    rig.crash();
    assert_eq!(rig.ok(rig.conveyor.consumers()).results, ["a", "b"]);
    rig.ok(rig.part(3, "x").place().applied());
    rig.ok(rig.conveyor.result_consumer().reset().set());
    rig.crash();
    rig.put(4, &["x"]);
    (1..=4).for_each(|key| rig.put(key, &["y", "z"]));
    assert_eq!(rig.products(), ["1=x,y,z", "4=x,y,z"]);
    assert_eq!(rig.take("a"), ["2=x,y,z", "3=x,y,z"]);
    assert_eq!(rig.take("b"), ["3=x,y,z"]);
}

#[test]
fn one_build_or_a_family_has_a_chain_of_its_own() {
    let mut rig = Rig::new(&[THREE, QUEUES]);
    ["eu-1", "eu-2", "us-1"].into_iter().for_each(|key| rig.put(key, &["x"]));
    rig.ok(rig.conveyor.result_consumer().foreach_in(Keys::glob("eu-*")).first("a").set());
    rig.ok(rig.conveyor.result_consumer().id("new").ttl(seconds(5)).first("b").set());
    rig.settle();
    rig.crash();
    assert_eq!(rig.time_left("new"), Some(5000));
    ["eu-3", "new"].into_iter().for_each(|key| rig.put(key, &["x"]));
    rig.ok(rig.conveyor.part().foreach().place_all(["y", "z"]));
    assert_eq!(rig.take("a"), ["eu-1=x,y,z", "eu-2=x,y,z"]);
    assert_eq!(rig.take("b"), ["new=x,y,z"]);
    assert_eq!(rig.products(), ["us-1=x,y,z", "eu-3=x,y,z"]);
}

#[test]
fn a_builds_consumer_follows_the_conveyors_and_adds_its_properties() {
    let mut rig = Rig::new(&[PERSON, QUEUES]);
    rig.put_labels(1, &["first", "last"]);
    rig.ok(rig.conveyor.result_consumer().id(1).property("B", "b").and_then("a").set());
    rig.ok(rig.labelled(1, "year").property("A", "a").place());
    assert_eq!(rig.products().len(), 1);
    let product = rig.ok(rig.host.queue("a").take()).unwrap();
    assert_eq!(product.message().properties.iter().collect::<Vec<_>>(), [("A", "a"), ("B", "b")]);
}

#[test]
fn closures_plugins_and_nodes_get_a_product_in_turn() {
    let (mut rig, log) = (Rig::new(&[THREE, "[sinks.log]\nplugin = 'audit'"]), Log::default());
    let chain =
        rig.conveyor.result_consumer().first_with(log.failing("first", 2, Fault::retry("busy")));
    rig.ok(chain.and_then("log").and_then_with(log.consumer("second")).and_then("out").set());
    assert_eq!(rig.ok(rig.conveyor.consumers()).results, ["(closure)", "log", "(closure)", "out"]);
    rig.put(1, WHOLE);
    assert_eq!(rig.products(), NOTHING);
    rig.advance(seconds(5));
    assert_eq!(log.entries(), ["first 1", "first 1", "first 1", "second 1"]);
    assert_eq!(rig.products(), ["1=x,y,z"]);
    rig.crash();
    rig.put(2, WHOLE);
    assert_eq!(rig.products(), ["2=x,y,z"]);
    assert_eq!((log.entries().len(), rig.node("log").books.passed), (4, 2));
}

#[test]
fn a_plugin_that_keeps_failing_is_retried_and_then_the_product_is_scrap() {
    let sink = "[sinks.flaky]\nplugin = 'unruly'\nretry = { attempts = 3 }";
    let mut rig = without_to(&format!("builder = 'unruly'\nto = ['flaky', 'out']\n{sink}"));
    let product = rig.conveyor.future().id(3).get();
    for (key, value) in [(1, "flaky:2"), (2, "flaky:3"), (3, "error")] {
        rig.ok(rig.command(key).create());
        assert!(rig.ok(rig.command(key).complete(value)));
    }
    rig.advance(seconds(5));
    assert_eq!(rig.ok(product).value, b"error");
    assert_eq!(rig.products(), ["1=flaky:2"]);
    assert_eq!(rig.scrap(), ["3 failed error", "2 failed flaky:3"]);
    rig.ok(rig.host.scrap().key("2").replay());
    assert_eq!(rig.products(), ["2=flaky:3"]);
}

#[test]
fn what_a_closure_fails_on_is_scrap_and_replays_from_there() {
    let (mut rig, log) = (Rig::new(&[THREE, QUEUES]), Log::default());
    let chain =
        rig.conveyor.result_consumer().and_then_with(log.failing("try", 1, Fault::failed("no")));
    rig.ok(chain.and_then("a").set());
    rig.put(1, WHOLE);
    assert_eq!(rig.scrap(), ["1 failed x,y,z"]);
    assert_eq!(rig.ok(rig.host.scrap().node("c").replay()), 1);
    assert_eq!([rig.products(), rig.take("a")], [["1=x,y,z"]; 2]);
    assert_eq!(log.entries(), ["try 1"; 2]);
}

#[test]
fn a_product_that_waits_for_a_closure_at_a_crash_is_scrap() {
    let (mut rig, log) = (Rig::new(&[THREE]), Log::default());
    rig.ok(rig
        .conveyor
        .result_consumer()
        .first_with(log.failing("try", 9, Fault::retry("busy")))
        .set());
    rig.put(1, WHOLE);
    rig.settle();
    rig.crash_for(seconds(5));
    assert_eq!(rig.scrap(), ["1 failed x,y,z"]);
    rig.ok(rig.host.scrap().replay());
    assert_eq!(rig.products(), ["1=x,y,z"]);
}

#[test]
fn a_product_that_nobody_takes_is_scrap_until_someone_does() {
    let mut rig = without_to(THREE);
    let (awaited, abandoned) =
        (rig.conveyor.future().id(1).get(), rig.conveyor.future().id(2).get());
    rig.settle();
    drop(abandoned);
    (1..=3).for_each(|key| rig.put(key, WHOLE));
    assert_eq!(rig.ok(awaited).value, b"x,y,z");
    assert_eq!(rig.scrap(), ["2 unclaimed x,y,z", "3 unclaimed x,y,z"]);
    assert!(matches!(rig.error(rig.host.scrap().replay()), Error::Conflict { .. }));
    rig.ok(rig.conveyor.result_consumer().first("out").set());
    rig.ok(rig.host.scrap().replay());
    assert_eq!(rig.products(), ["2=x,y,z", "3=x,y,z"]);
}

#[test]
fn a_consumer_that_is_no_node_or_leads_back_is_refused() {
    let mut rig = Rig::new(&[THREE, "[conveyors.before]\nto = 'c'"]);
    for (node, cause) in
        [("absent", "there is no node"), ("before", "leads back"), ("c", "leads back")]
    {
        let errors = [
            rig.error(rig.conveyor.result_consumer().and_then(node).set()),
            rig.error(rig.conveyor.scrap_consumer().first(node).set()),
        ];
        assert!(errors.iter().all(|error| error.to_string().contains(cause)), "{errors:?}");
    }
    assert_eq!(rig.ok(rig.conveyor.consumers()).results, ["out"]);
}

#[test]
fn scrap_consumers_are_told_in_turn_and_the_scrap_is_kept() {
    let mut rig = Rig::new(&[THREE, "scrap = 'log'\n[sinks.log]\nplugin = 'audit'", QUEUES]);
    let (sender, told) = std::sync::mpsc::channel();
    let chain = rig.conveyor.scrap_consumer().and_then("a");
    rig.ok(chain.and_then_with(move |scrap| sender.send(scrap).map_err(Fault::failed)).set());
    rig.put(1, &["x", "error"]);
    rig.settle();
    let scrap = told.try_recv().unwrap();
    assert_eq!(
        (&*scrap.node, &*scrap.key, scrap.reason, scrap.messages.len()),
        ("c", "1", Reason::Failed, 2)
    );
    rig.crash();
    rig.put(2, &["error"]);
    assert_eq!((rig.take("a").len(), rig.node("log").books.passed), (2, 2));
    rig.ok(rig.conveyor.scrap_consumer().first("b").set());
    assert_eq!(rig.ok(rig.conveyor.consumers()).scraps, ["b"]);
    rig.ok(rig.conveyor.scrap_consumer().reset().set());
    assert_eq!(rig.ok(rig.conveyor.consumers()).scraps, ["log"]);
    assert_eq!(rig.scraps().len(), 2);
}

#[test]
fn a_scrap_consumer_that_fails_loses_nothing_and_stops_nothing() {
    let mut rig = Rig::new(&[THREE, "scrap = 'broken'\n[sinks.broken]\nplugin = 'unruly'"]);
    rig.ok(rig.conveyor.scrap_consumer().and_then_with(|_| panic!("the consumer is broken")).set());
    let keys = ["error", "panic", "unavailable", "closure"];
    for key in keys {
        rig.put(key, &["error"]);
        rig.advance(seconds(5));
    }
    rig.put(1, WHOLE);
    assert_eq!(rig.products(), ["1=x,y,z"]);
    let kept = rig.scraps().into_iter().filter(|scrap| !scrap.is_of_report());
    assert_eq!(kept.map(|scrap| scrap.key).collect::<Vec<_>>(), keys);
}

#[test]
fn a_product_goes_into_another_conveyor_under_its_key_with_a_fresh_deadline() {
    let next = format!("[conveyors.next]\n{THREE}\nttl = '5s'\nto = 'out'");
    let mut rig =
        without_to(&format!("{THREE}\nttl = '5s'\non_timeout = 'emit'\nto = 'next'\n{next}"));
    rig.put(1, &["x"]);
    rig.advance(seconds(9));
    rig.crash();
    rig.ok(rig.host.conveyor("next").unwrap().part().id(1).place_all(["y", "z"]));
    assert_eq!(rig.products(), ["1=x,y,z"]);
}

#[test]
fn another_conveyor_takes_its_own_key_from_a_product_that_has_it() {
    let next =
        "[conveyors.next]\nbuilder = 'unruly'\nkey = 'group'\nready = { count = 2 }\nto = 'out'";
    for to in ["'next'", "['log', 'next']"] {
        let log = "[sinks.log]\nplugin = 'audit'";
        let mut rig =
            without_to(&format!("builder = 'unruly'\nready = 'always'\nto = {to}\n{next}\n{log}"));
        [1, 2].into_iter().for_each(|key| rig.put(key, &[r#"{"group":"g"}"#]));
        rig.put(3, &["plain"]);
        assert_eq!(rig.products(), [r#"g={"group":"g"},{"group":"g"}"#]);
        assert_eq!(rig.ok(rig.host.conveyor("next").unwrap().command().foreach().ids()), ["3"]);
        assert_eq!(rig.scrap(), NOTHING);
    }
}

#[test]
fn a_full_consumer_holds_the_conveyor_back_until_it_is_replaced() {
    let mut rig = without_to(&format!("{THREE}\nto = 'small'\n[queues.small]\nmax_messages = 1"));
    rig.put("older", &["x"]);
    for key in [1, 2] {
        rig.put(key, WHOLE);
        rig.settle();
    }
    assert_eq!((rig.node("small").held, rig.node("c").held), (1, 4));
    rig.ok(rig.conveyor.result_consumer().first("out").set());
    assert_eq!(rig.products(), ["2=x,y,z"]);
    rig.put("older", &["y", "z"]);
    rig.settle();
    rig.put(3, WHOLE);
    assert_eq!(rig.products(), NOTHING);
    assert_eq!(rig.take("small"), ["1=x,y,z", "older=x,y,z"]);
    assert_eq!(rig.products(), ["3=x,y,z"]);
}
