//! Stages that hold state until the end of input.

use millrace::End;
use millrace::message::Reason;

use super::through;
use crate::support::Simulation;
use crate::support::traffic::*;

#[test]
fn hooks_run_upstream_first() {
    let config = r#"
        plugins.count.path = "@count"
        sinks.out.file = "out.txt"
        stages.a_last = { plugin = "count", to = "out" }
        stages.b_first = { plugin = "count", to = "a_last" }
        sources.lines = { file = "in.txt", to = "b_first" }
    "#;
    for seed in 0..4 {
        let mut host = once(config, &["x", "y", "x"], seed);
        host.advance(HOUR);
        assert_eq!(host.folder.lines("out.txt"), ["x 2 1", "y 1 1"]);
        assert_eq!(host.summary().unwrap().end, End::Exhausted);
    }
}

#[test]
fn a_lost_instance_is_given_its_input_again() {
    let lines = [vec!["a"; 300], vec!["panic"], vec!["a", "b"]].concat();
    let mut host = once(&through("count", ""), &lines, 0);
    host.advance(HOUR);
    assert_eq!(host.folder.lines("out.txt"), ["a 301", "b 1"]);
    let step = host.summary().unwrap().nodes.into_iter().find(|node| node.name == "step").unwrap();
    assert_eq!((step.books.passed, step.books.scrapped), (302, 1));
}

#[test]
fn a_hook_that_fails_fails_the_run_and_lets_nothing_out() {
    for last in ["finish:panic", "finish:error"] {
        let mut host = once(&through("count", ""), &["a", "b", last], 0);
        host.advance(HOUR);
        let summary = host.summary().unwrap();
        let End::Failed(error) = summary.end else { panic!("the run has not failed") };
        assert_says(error, "none of its result was sent on");
        assert_eq!(host.folder.lines("out.txt"), NOTHING);
        assert_eq!(summary.nodes.iter().map(|node| node.held).sum::<u64>(), 3);
    }
}

#[test]
fn crashes_never_give_a_partial_result() {
    let lines = Vec::from_iter((0..600).map(|number| format!("{:02}", number % 30)));
    for seed in 0..6 {
        let mut host = once(&through("count", "buffer = 100"), &lines, seed);
        crash_at_random(&mut host, seed, 25, 30 + 20 * seed as usize);
        host.advance(HOUR);
        let expected = Vec::from_iter((0..30).map(|number| format!("{number:02} 20")));
        assert_eq!(host.folder.lines("out.txt"), expected, "seed {seed}");
    }
}

const UNENDING: &str = r#"
    plugins.sequence = { path = "@sequence", config = { last = 3 } }
    plugins.count.path = "@count"
    loopers.numbers = { plugin = "sequence", to = "tally" }
    stages.tally = { plugin = "count", to = "out" }
    sinks.out.file = "out.txt"
"#;

#[test]
fn a_stop_is_not_the_end_of_input() {
    let mut host = Simulation::new(UNENDING);
    host.advance(SECOND);
    host.host.begin_stop(SECOND);
    host.advance(HOUR);
    assert_eq!(host.folder.lines("out.txt"), NOTHING);

    let folder = { host }.folder;
    let mut host = Simulation::start(&folder.setup().once(), folder, 0);
    host.advance(HOUR);
    assert_eq!(host.folder.lines("out.txt"), ["1 1", "2 1", "3 1"]);
}

#[test]
fn without_a_store_a_stop_scraps_the_input_that_was_kept() {
    let config = format!("data = false\n{UNENDING}");
    assert_eq!(
        super::ends::scrapped_by_a_stop(&config, &[]),
        ["1", "2", "3"].map(|it| (it.into(), Reason::Stopped))
    );
}
