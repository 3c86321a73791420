use millrace::{Error, Lease};

use super::{BARE, FIVE};
use crate::support::Simulation;
use crate::support::traffic::*;

fn lease(host: &mut Simulation, max: usize) -> Lease {
    ask(host, |it| it.queue("q").receive(max, 10 * SECOND)).unwrap()
}

#[test]
fn what_is_not_acknowledged_returns_to_its_place() {
    let mut host = Simulation::new(BARE);
    put(&mut host, "q", FIVE);
    let (first, second) = (lease(&mut host, 3), lease(&mut host, 1));
    assert_eq!(texts(second.messages()), ["m3"]);
    assert_eq!(ask(&mut host, |it| it.queue("q").status()).in_flight, 4);
    assert_eq!(host.wait(first.acknowledge_some([1, 1])), Ok(1));
    assert!(matches!(host.wait(first.acknowledge_some([0, 3])), Err(Error::Invalid { .. })));
    drop(second);
    host.wait(first.release()).unwrap();
    assert_eq!(drain(&mut host, "q"), ["m0", "m2", "m3", "m4"]);
    host.assert_balanced();
}

#[test]
fn a_lease_lapses_unless_it_is_extended_and_then_wakes_a_taker() {
    let mut host = Simulation::new(BARE);
    put(&mut host, "q", ["m0"]);
    let leased = lease(&mut host, 1);
    let mut taker = Box::pin(host.host.queue("q").wait(HOUR).take());
    host.advance(9 * SECOND);
    host.wait(leased.extend(5 * SECOND)).unwrap();
    host.advance(5 * SECOND - MILLI);
    assert_eq!(host.run(&mut taker), None);
    host.advance(MILLI);
    assert_eq!(host.wait(taker).unwrap().unwrap().value(), b"m0");
    assert!(matches!(host.wait(leased.acknowledge()), Err(Error::NotFound { .. })));
}

#[test]
fn a_leased_key_holds_back_only_its_own_messages() {
    let mut host = Simulation::new(BARE);
    put(&mut host, "q", [("a", "a1"), ("a", "a2"), ("b", "b1")]);
    let leased = lease(&mut host, 1);
    assert_eq!(drain(&mut host, "q"), ["b1"]);
    assert_eq!(host.wait(leased.acknowledge()), Ok(1));
    assert_eq!(drain(&mut host, "q"), ["a2"]);
}

#[test]
fn a_crash_ends_every_lease_and_keeps_every_acknowledgement() {
    let mut host = Simulation::new(BARE);
    put(&mut host, "q", FIVE);
    let old = lease(&mut host, 2);
    host.wait(old.acknowledge_some([1])).unwrap();
    crash(&mut host);
    let new = lease(&mut host, 2);
    assert_eq!(texts(new.messages()), ["m0", "m2"]);
    assert!(matches!(host.wait(old.acknowledge()), Err(Error::NotFound { .. })));
    assert_eq!(size(&mut host, "q"), 4);
}
