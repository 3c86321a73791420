use std::collections::BTreeMap;

use millrace::{Error, PeekListener, QueueMessage, TakeListener};

use super::{BARE, FIVE};
use crate::support::Simulation;
use crate::support::traffic::*;

fn shown(heads: &BTreeMap<String, QueueMessage>) -> String {
    let each = heads.iter().map(|(queue, head)| format!("{queue}={}", text(head.value())));
    Vec::from_iter(each).join(" ")
}

/// All that it is shown before the host comes to rest.
fn peeked(host: &mut Simulation, listener: &mut PeekListener) -> Vec<String> {
    std::iter::from_fn(|| host.run(listener.next()).map(|it| shown(it.unwrap()))).collect()
}

fn taken(host: &mut Simulation, listener: &mut TakeListener) -> Vec<String> {
    std::iter::from_fn(|| host.run(listener.next()).map(|it| shown(&it.unwrap()))).collect()
}

fn peeker(host: &mut Simulation, queue: &str) -> PeekListener {
    host.wait(host.host.queue(queue).peek_listener()).unwrap()
}

fn taker(host: &mut Simulation, queue: &str) -> TakeListener {
    host.wait(host.host.queue(queue).take_listener()).unwrap()
}

#[test]
fn a_peek_listener_is_shown_the_head_at_each_put_and_each_change_of_head() {
    let mut host = Simulation::new(BARE);
    let mut listeners = [peeker(&mut host, "q"), peeker(&mut host, "q")];
    for value in ["m0", "m1", "m2"] {
        put(&mut host, "q", [value]);
        put(&mut host, "other", [value]);
    }
    (0..3).for_each(|_| drop(take(&mut host, "q")));
    for listener in &mut listeners {
        assert_eq!(peeked(&mut host, listener), ["q=m0", "q=m0", "q=m0", "q=m1", "q=m2"]);
    }
}

#[test]
fn a_take_listener_gets_the_backlog_and_then_each_put() {
    let mut host = Simulation::new(BARE);
    put(&mut host, "q", &FIVE[..2]);
    let mut listener = taker(&mut host, "q");
    assert_eq!(taken(&mut host, &mut listener), ["q=m0", "q=m1"]);
    put(&mut host, "q", &FIVE[2..]);
    assert_eq!(taken(&mut host, &mut listener), ["q=m2", "q=m3", "q=m4"]);
    assert_eq!(size(&mut host, "q"), 0);
}

#[test]
fn listeners_of_all_queues_get_a_map_and_leave_a_queue_to_its_own_taker() {
    let mut host = Simulation::new(BARE);
    let (_peeker, own) = (peeker(&mut host, "q1"), taker(&mut host, "q2"));
    for name in ["q1", "q2", "q3", "q4"] {
        put(&mut host, name, FIVE);
    }
    let mut peek_all = host.wait(host.host.queues().peek_listener()).unwrap();
    assert_eq!(peeked(&mut host, &mut peek_all), ["q1=m0 q2=m0 q3=m0 q4=m0"]);

    let mut take_all = host.wait(host.host.queues().take_listener()).unwrap();
    assert_eq!(taken(&mut host, &mut take_all), FIVE.map(|m| format!("q1={m} q3={m} q4={m}")));
    assert_eq!(peeked(&mut host, &mut peek_all).last().unwrap(), "q2=m0");

    drop(own);
    assert_eq!(taken(&mut host, &mut take_all), FIVE.map(|m| format!("q2={m}")));
    put(&mut host, "q5", ["new"]);
    assert_eq!(taken(&mut host, &mut take_all), ["q5=new"]);
}

#[test]
fn resolving_wakes_every_listener_and_the_whole_backlog_flows() {
    let mut host = Simulation::new(BARE);
    let (mut peek, mut own) = (peeker(&mut host, "a"), taker(&mut host, "a"));
    let mut all = host.wait(host.host.queues().take_listener()).unwrap();
    for name in ["a", "b"] {
        ask(&mut host, |it| it.queue(name).mark_error("wait"));
        put(&mut host, name, FIVE);
    }
    assert_eq!(peeked(&mut host, &mut peek), NOTHING);
    assert_eq!([taken(&mut host, &mut own), taken(&mut host, &mut all)].concat(), NOTHING);
    for name in ["a", "b"] {
        ask(&mut host, |it| it.queue(name).resolve_error());
    }
    assert_eq!(taken(&mut host, &mut own), FIVE.map(|m| format!("a={m}")));
    assert_eq!(taken(&mut host, &mut all), FIVE.map(|m| format!("b={m}")));
    assert_eq!(peeked(&mut host, &mut peek), FIVE.map(|m| format!("a={m}")));
}

#[test]
fn a_listener_that_fails_or_leaves_loses_no_leased_message() {
    let mut host = Simulation::new(BARE);
    let mut listener = taker(&mut host, "q");
    assert!(host.run(listener.receive(5, HOUR)).is_none());
    put(&mut host, "q", FIVE);
    drop(listener);
    let mut listener = taker(&mut host, "q");
    let leases = host.wait(listener.receive(5, HOUR)).unwrap();
    assert_eq!(texts(leases[0].messages()), FIVE);
    drop(leases);
    assert_eq!(drain(&mut host, "q"), FIVE);
}

#[test]
fn a_peek_listener_that_falls_far_behind_skips_to_the_present() {
    let mut host = Simulation::new(BARE);
    let mut listener = peeker(&mut host, "q");
    (0..2000).for_each(|_| drop(host.host.queue("q").put("old")));
    put(&mut host, "q", ["new"]);
    ask(&mut host, |it| it.queue("q").take_many(2000));
    assert_eq!(peeked(&mut host, &mut listener), ["q=new"]);
}

#[test]
fn a_stop_ends_every_listener() {
    let mut host = Simulation::new(BARE);
    let (mut peek, mut own) = (peeker(&mut host, "q"), taker(&mut host, "q"));
    assert_eq!(taken(&mut host, &mut own), NOTHING);
    host.host.begin_stop(std::time::Duration::ZERO);
    host.settle();
    assert_eq!(host.wait(own.next()), Err(Error::Stopped));
    assert_eq!(host.wait(peek.next()), Err(Error::Stopped));
}
