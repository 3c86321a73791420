//! `dedupe` on a queue.

use millrace::Error;

use crate::support::Simulation;
use crate::support::traffic::*;

const CONFIG: &str = "queues.first.to = 'q'\nqueues.q = { dedupe.field = 'id', remember = '1s' }";
const ONE: &str = r#"{"id":1}"#;
const TWO: &str = r#"{"id":2}"#;

#[test]
fn an_id_counts_once_whether_it_is_put_or_delivered_until_it_is_forgotten() {
    let mut host = Simulation::new(CONFIG);
    let put_both = |host: &mut Simulation| {
        let accepted = host.host.queue("q").put_all([ONE, r#"{"id":"1","again":true}"#]);
        host.wait(accepted).unwrap().duplicates
    };
    assert_eq!(put_both(&mut host), 1);
    host.crash(Default::default()).unwrap();
    put(&mut host, "first", [ONE, TWO, TWO]);
    host.settle();
    assert_eq!(put_both(&mut host), 2);
    assert_eq!(drain(&mut host, "q"), [ONE, TWO]);
    host.advance(3 * SECOND);
    put(&mut host, "first", [TWO]);
    host.settle();
    assert_eq!(drain(&mut host, "q"), [TWO]);
    host.assert_balanced();
}

#[test]
fn a_message_without_the_field_is_refused_to_a_caller_and_from_a_node_is_scrap() {
    let mut host = Simulation::new(CONFIG);
    let refused = host.host.queue("q").put_all([ONE, "{}"]);
    let refused = host.wait(refused);
    assert!(matches!(refused, Err(Error::Invalid { error }) if error.contains("message 2: `id`")));
    put(&mut host, "first", [ONE, "{}"]);
    host.settle();
    let scrap = host.host.scrap();
    let (_, piece) = host.wait(scrap.list()).unwrap().remove(0);
    let replayed = scrap.id(piece.id).replay_as(TWO);
    assert_eq!(host.wait(replayed).unwrap(), 1);
    assert_eq!(drain(&mut host, "q"), [ONE, TWO]);
    host.assert_balanced();
}
