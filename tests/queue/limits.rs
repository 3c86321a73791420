use millrace::Error;

use super::FIVE;
use crate::support::Simulation;
use crate::support::traffic::*;

const THREE: &str = "queues.q.max_messages = 3";

#[test]
fn producers_wait_their_turn_for_room() {
    let mut host = Simulation::new(THREE);
    let queue = host.host.queue("q");
    put(&mut host, "q", ["a", "b"]);
    let (mut pair, mut single) = (queue.put_all(["c", "d"]), queue.put("e"));
    assert_eq!((host.run(&mut pair), host.run(&mut single)), (None, None));
    assert_eq!(take(&mut host, "q").unwrap(), "a");
    assert_eq!(host.wait(pair).unwrap().accepted, 2);
    assert_eq!(drain(&mut host, "q"), ["b", "c", "d"]);
    assert_eq!(host.wait(single).unwrap().accepted, 1);
}

#[test]
fn a_put_larger_than_the_limit_says_what_it_has_stored_when_its_time_is_up() {
    let mut host = Simulation::new(THREE);
    let answer = host.host.queue("q").wait(SECOND).put_all(FIVE);
    host.advance(SECOND);
    assert!(matches!(host.wait(answer), Err(Error::Full { refused, .. }) if refused == [3, 4]));
    assert_eq!(drain(&mut host, "q"), FIVE[..3]);
}

#[test]
fn a_resend_is_answered_though_its_first_sending_filled_the_queue() {
    let mut host = Simulation::new("queues.q.max_bytes = 4");
    let queue = host.host.queue("q").idempotency_key("once");
    assert_eq!([(); 2].map(|()| host.wait(queue.put("four")).unwrap().duplicates), [0, 1]);
    assert_eq!(host.run(queue.idempotency_key("other").put("x")), None);
}

#[test]
fn a_full_queue_holds_back_the_nodes_before_it() {
    let mut host = Simulation::new(
        r#"
        plugins.sequence = { path = "@sequence", config = { last = 200 } }
        sources.numbers = { plugin = "sequence", to = "first" }
        queues.first = { max_messages = 20, to = "second" }
        queues.second.max_messages = 30
    "#,
    );
    host.advance(HOUR);
    assert_eq!(node(&mut host, "numbers").books.received, 50);
    let all = Vec::from_iter((0..7).flat_map(|_| drain(&mut host, "second")));
    assert_eq!(all, numbers(1..=200));
}

#[test]
fn a_limit_does_not_hold_back_the_queues_own_cycle() {
    let mut host = Simulation::new(
        r#"
        plugins.unruly.path = "@unruly"
        queues.work = { max_messages = 2, to = "step" }
        stages.step = { plugin = "unruly", to = { again = "work", default = "done" } }
        queues.done = {}
    "#,
    );
    put(&mut host, "work", ["emit:again:emit:again:a", "emit:again:times:3"]);
    assert_eq!(drain(&mut host, "done"), ["1", "2", "3", "a"]);
    host.assert_balanced();
}
