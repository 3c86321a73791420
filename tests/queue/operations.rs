use futures_util::TryStreamExt;
use millrace::{Error, Setup};

use super::{BARE, FIVE};
use crate::support::Simulation;
use crate::support::traffic::*;

#[test]
fn peek_leaves_the_head_and_take_removes_it() {
    let mut host = Simulation::new(BARE);
    put(&mut host, "new", FIVE);
    for _ in FIVE {
        assert_eq!(ask(&mut host, |it| it.queue("new").peek()).unwrap().value(), b"m0");
    }
    assert_eq!(size(&mut host, "new"), 5);
    assert_eq!(FIVE.map(|_| take(&mut host, "new").unwrap()), FIVE);
    assert_eq!((size(&mut host, "new"), take(&mut host, "new")), (0, None));
    host.assert_balanced();
}

#[test]
fn a_marked_queue_takes_puts_and_hands_out_nothing_even_after_a_crash() {
    let mut host = Simulation::new(BARE);
    let queue = host.host.queue("q");
    put(&mut host, "q", ["m0"]);
    host.wait(queue.mark_error("first")).unwrap();
    host.wait(queue.mark_error("the ERP is down")).unwrap();
    put(&mut host, "q", ["m1"]);
    crash(&mut host);

    let refusals = [
        host.wait(queue.take()).err(),
        host.wait(queue.peek()).err(),
        host.wait(queue.receive(1, SECOND)).err(),
        host.wait(queue.drain().try_collect::<Vec<_>>()).err(),
    ];
    for refusal in refusals {
        assert!(matches!(&refusal, Some(Error::Halted { error }) if error.contains("ERP is down")));
    }
    let status = host.wait(queue.status()).unwrap();
    assert_eq!(
        (status.ok, status.size, status.error.unwrap()),
        (false, 2, "the ERP is down".into())
    );

    assert_eq!([(); 2].map(|()| host.wait(queue.resolve_error()).unwrap()), [1, 0]);
    crash(&mut host);
    assert!(host.wait(queue.status()).unwrap().ok);
    assert_eq!(drain(&mut host, "q"), ["m0", "m1"]);
}

#[test]
fn any_bytes_and_any_reasonable_name_survive_a_crash() {
    let mut host = Simulation::new(BARE);
    let names = ["a:::b", "a", "../up", "Zürich 発注", &"n".repeat(1024)];
    let values = [&b""[..], b"\0\xff\n", &vec![7; 3 << 20]];
    for name in names {
        ask(&mut host, |it| it.queue(name).key("k").label("l").property("p", name).put_all(values));
    }
    crash(&mut host);
    for (name, value) in names.into_iter().flat_map(|name| values.map(|value| (name, value))) {
        let taken = ask(&mut host, |it| it.queue(name).take()).unwrap();
        let it = taken.message();
        assert!(
            (it.value, it.key, it.label, it.properties.get("p")) == (value, "k", "l", Some(name))
        );
    }
}

#[test]
fn a_bad_name_or_count_is_refused() {
    let mut host = Simulation::new("sinks.out.file = 'out'");
    for name in ["", "a\nb", &"n".repeat(1025), "out"] {
        let refusal = host.wait(host.host.queue(name).put("x"));
        assert!(matches!(refusal, Err(Error::Invalid { .. })), "{name}");
    }
    assert!(matches!(host.wait(host.host.queue("q").take_many(0)), Err(Error::Invalid { .. })));
    assert_eq!(ask(&mut host, |it| it.queues().list()), []);
}

#[test]
fn a_put_that_is_answered_is_on_disk() {
    let mut host = Simulation::new(BARE);
    for count in 0..6 {
        let mut answer = host.host.queue("q").put("m");
        steps(&mut host, count);
        let was_answered = matches!(answer.try_take(), Some(Ok(_)));
        crash(&mut host);
        assert_eq!(drain(&mut host, "q").len(), usize::from(was_answered));
        assert!(was_answered || count < 5);
    }
}

#[test]
fn a_take_waits_for_a_message_or_until_its_time_is_up() {
    let mut host = Simulation::new(BARE);
    let queue = host.host.queue("later").wait(10 * SECOND);
    let (first, mut second) = (queue.take(), Box::pin(queue.take()));
    host.advance(9 * SECOND);
    put(&mut host, "later", ["m0"]);
    assert_eq!(host.wait(first).unwrap().unwrap().value(), b"m0");
    assert_eq!(host.run(&mut second), None);
    host.advance(SECOND);
    assert_eq!(host.wait(second), Ok(None));
}

#[test]
fn a_taker_that_has_left_gets_nothing() {
    let mut host = Simulation::new(BARE);
    let waiting = host.host.queue("q").wait(HOUR).take();
    host.settle();
    drop(waiting);
    put(&mut host, "q", ["m0"]);
    assert_eq!(drain(&mut host, "q"), ["m0"]);
}

#[test]
fn all_queues_at_once_leave_out_those_that_give_nothing() {
    let mut host = Simulation::new(BARE);
    for name in ["b", "a", "marked", "leased"] {
        put(&mut host, name, [format!("{name}1"), format!("{name}2")]);
    }
    ask(&mut host, |it| it.queue("marked").mark_error(""));
    let heads = ask(&mut host, |it| it.queues().peek());
    assert_eq!(Vec::from_iter(heads.keys()), ["a", "b", "leased"]);

    let _lease = ask(&mut host, |it| it.queue("leased").receive(2, HOUR));
    let taken = ask(&mut host, |it| it.queues().take());
    assert_eq!(Vec::from_iter(taken.values().map(|it| text(it.value()))), ["a1", "b1"]);

    let drained: Vec<_> = ask(&mut host, |it| it.queues().drain().try_collect());
    let drained = drained.iter().map(|(name, batch)| format!("{name}:{}", texts(batch).concat()));
    assert_eq!(Vec::from_iter(drained), ["a:a2", "b:b2", "leased:", "marked:", "q:"]);
    let sizes = ask(&mut host, |it| it.queues().list()).into_iter().map(|it| it.size);
    assert_eq!(Vec::from_iter(sizes), [0, 0, 2, 2, 0]);
}

#[test]
fn a_drain_ends_though_puts_go_on() {
    let mut host = Simulation::new(BARE);
    put(&mut host, "q", vec![vec![b'x'; 1 << 20]; 10]);
    let (mut batches, mut drained) = (Box::pin(host.host.queue("q").drain()), Vec::new());
    while let Some(batch) = host.wait(batches.try_next()).unwrap() {
        drained.push(batch.len());
        put(&mut host, "q", ["later"]);
    }
    assert!(drained.len() > 1, "it comes in several batches");
    assert_eq!((drained.iter().sum(), size(&mut host, "q")), (10, drained.len() as u64));
}

#[test]
fn a_resend_counts_for_nothing_until_it_is_forgotten() {
    let mut host = Simulation::new("queues.q.remember = '1h'");
    let send = |host: &mut Simulation, key| {
        let answer = ask(host, |it| it.queue("q").idempotency_key(key).put_all(["x", "x"]));
        (answer.accepted, answer.duplicates)
    };
    assert_eq!(send(&mut host, "a"), (2, 0));
    assert_eq!(drain(&mut host, "q").len(), 2);
    crash(&mut host);
    assert_eq!([send(&mut host, "a"), send(&mut host, "b")], [(0, 2), (2, 0)]);
    host.advance(2 * HOUR);
    assert_eq!(send(&mut host, "a"), (2, 0));
    host.assert_balanced();
}

#[test]
fn only_a_queue_outside_the_config_is_deleted_and_only_by_force_if_it_holds_messages() {
    let mut host = Simulation::new(BARE);
    let made = host.host.queue("made").idempotency_key("k");
    host.wait(made.put_all(FIVE)).unwrap();
    host.wait(made.mark_error("")).unwrap();
    assert!(matches!(host.wait(host.host.queue("q").delete(true)), Err(Error::Conflict { .. })));
    assert!(matches!(host.wait(made.delete(false)), Err(Error::Conflict { .. })));
    assert_eq!(host.wait(made.delete(true)), Ok(5));
    crash(&mut host);
    assert!(matches!(host.wait(made.delete(true)), Err(Error::NotFound { .. })));
    host.wait(made.put("again")).unwrap();
    crash(&mut host);
    assert_eq!(drain(&mut host, "made"), ["again"]);
}

#[test]
fn a_store_opened_without_its_config_keeps_the_settings_of_its_queues() {
    let folder = {
        let mut host = Simulation::new("queues.q = { key = 'id', as = 'order', max_messages = 1 }");
        host.settle();
        host.folder
    };
    let mut host = Simulation::start(&Setup::store(folder.path("data")), folder, 0);
    let queue = host.host.queue("q").wait(std::time::Duration::ZERO);
    host.wait(queue.put(r#"{"id":7}"#)).unwrap();
    assert!(matches!(host.wait(queue.put("{}")), Err(Error::Full { .. })));
    let head = host.wait(queue.peek()).unwrap().unwrap();
    assert_eq!((head.message().key, head.message().label), ("7", "order"));
}
