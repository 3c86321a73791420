use millrace::message::Reason;

use crate::support::Simulation;
use crate::support::traffic::*;

/// The most that a stage which takes 100 messages a second holds, behind a source of millions.
fn most_held(buffer: usize) -> u64 {
    let mut host = Simulation::new(&format!(
        r#"
        plugins.sequence = {{ path = "@sequence", config = {{ last = 100_000_000 }} }}
        plugins.echo.path = "@echo"
        sources.numbers = {{ plugin = "sequence", to = "fast" }}
        stages.fast = {{ plugin = "echo", buffer = {buffer}, to = "slow" }}
        stages.slow = {{ plugin = "echo", buffer = {buffer}, rate = "100/s", to = "out" }}
        queues.out = {{}}
    "#
    ));
    let held = (0..20).map(|_| {
        host.advance(100 * MILLI);
        node(&mut host, "numbers").books.passed - size(&mut host, "out")
    });
    let most = held.max().unwrap();
    assert_eq!(drain(&mut host, "out"), numbers(1..=201));
    most
}

#[test]
fn a_fast_source_before_a_slow_stage_fills_the_pipes_and_no_more() {
    let held = most_held(50);
    assert!((50..=200).contains(&held), "{held}");
}

#[test]
fn a_synchronous_pipe_holds_no_more_than_a_hand_over() {
    let held = most_held(0);
    assert!(held <= 50, "{held}");
}

#[test]
fn a_synchronous_pipe_takes_one_message_while_its_reader_must_wait() {
    let mut host = Simulation::new(
        r#"
        plugins.sequence = { path = "@sequence", config = { last = 100 } }
        sources.numbers = { plugin = "sequence", to = "slow" }
        sinks.slow = { file = "out/{key}", buffer = 0, rate = "1/1h" }
    "#,
    );
    host.advance(SECOND);
    assert_eq!(node(&mut host, "numbers").books.passed, 2);
}

#[test]
fn many_writers_and_competing_readers_lose_and_repeat_nothing() {
    for (seed, buffer) in [0, 1, 7, 1000].into_iter().enumerate() {
        let config = format!(
            r#"
            plugins.sequence = {{ path = "@sequence", config = {{ last = 150 }} }}
            plugins.echo.path = "@echo"
            sources.a = {{ plugin = "sequence", to = {{ any = ["left", "right"] }} }}
            sources.b = {{ plugin = "sequence", to = {{ any = ["left", "right"] }} }}
            stages.left = {{ plugin = "echo", buffer = {buffer}, to = "join" }}
            stages.right = {{ plugin = "echo", buffer = {buffer}, workers = 2, to = "join" }}
            stages.join = {{ plugin = "echo", buffer = {buffer}, to = "out" }}
            queues.out = {{}}
        "#
        );
        let mut host = seeded(&config, seed as u64);
        crash_at_random(&mut host, 1, 5, 60);
        let mut all = drain(&mut host, "out");
        all.sort_by_key(|it| it.parse::<u32>().unwrap());
        assert_eq!(
            all,
            Vec::from_iter(numbers(1..=150).into_iter().flat_map(|it| [it.clone(), it]))
        );
        assert!(["left", "right"].iter().all(|name| node(&mut host, name).books.passed > 0));
        host.assert_balanced();
    }
}

#[test]
fn a_reader_whose_destination_is_away_leaves_the_rest_to_the_others() {
    let mut host = Simulation::new(
        r#"
        plugins.away = { path = "@unruly", config.fail_on = { value = "m", kind = "unavailable" } }
        queues.q.to = { any = ["main", "spare"] }
        sinks = { main.plugin = "away", spare.file = "spare.txt" }
    "#,
    );
    for key in numbers(1..=5) {
        put(&mut host, "q", [(key, "m")]);
        host.advance(SECOND);
    }
    assert_eq!(host.folder.lines("spare.txt").len(), 4);
}

#[test]
fn a_source_that_feeds_two_pipes_is_read_once() {
    let mut host = Simulation::new(
        r#"
        plugins.sequence = { path = "@sequence", config = { last = 20 } }
        sources.numbers = { plugin = "sequence", to = ["a", "b"] }
        sinks = { a.file = "a.txt", b.file = "b.txt" }
    "#,
    );
    host.settle();
    crash(&mut host);
    assert_eq!(
        ["a.txt", "b.txt"].map(|it| host.folder.lines(it)),
        [(); 2].map(|()| numbers(1..=20))
    );
}

#[test]
fn a_message_yields_any_number_on_named_outputs() {
    let mut host = Simulation::new(
        r#"
        plugins.unruly.path = "@unruly"
        queues = { q = { to = "sort", on_failure = "scrap" }, good = {}, review = {} }
        stages.sort = { plugin = "unruly", to = { default = "good", odd = "review", noise = [] } }
    "#,
    );
    put(&mut host, "q", ["times:2", "emit:odd:x", "drop", "emit:noise:y", "emit:typo:z", "end"]);
    assert_eq!(drain(&mut host, "good"), ["1", "2", "end"]);
    assert_eq!(drain(&mut host, "review"), ["x"]);
    let [(_, Reason::Failed, error)] = &scrap(&mut host)[..] else { panic!("one piece of scrap") };
    assert_says(error, "add `typo` to its `to` table");
    host.assert_balanced();
}
