//! Deliveries that fail.

use millrace::message::Reason;
use millrace::{Error, NodeState, Setup};

use crate::support::Simulation;
use crate::support::endpoint::Endpoint;
use crate::support::traffic::*;

/// Its stage reads the file that a message names, and fails for good while that is missing.
const READER: &str = r#"
    plugins.reader = { path = "@reach-local", allow.read = "in" }
    queues.q = { workers = 4, to = "read" }
    stages.read = { plugin = "reader", to = "out" }
    queues.out = {}
"#;

/// Puts a message for each name, with the name's first `key_len` bytes as its key. A name with
/// `!` has no file until it is mended.
fn reading(config: &str, key_len: usize, names: &[&str]) -> Simulation {
    let folder = crate::support::Folder::with_config(config);
    folder.write("in/.keep", "");
    let mut host = Simulation::start(&folder.setup(), folder, 0);
    names.iter().filter(|name| !name.contains('!')).for_each(|name| mend(&host, name));
    put(&mut host, "q", names.iter().map(|name| (&name[..key_len], format!("read in/{name}"))));
    host
}

fn mend(host: &Simulation, name: &str) {
    host.folder.write(&format!("in/{name}"), name);
}

fn halted_keys(host: &mut Simulation) -> Vec<String> {
    ask(host, |it| it.queue("q").status()).halted.into_iter().map(|it| it.key).collect()
}

#[test]
fn a_message_without_a_key_halts_the_queue_until_it_is_mended_and_resolved() {
    let mut host = reading(READER, 0, &["1", "2!", "3", "4"]);
    let queue = host.host.queue("q");
    assert_eq!(drain(&mut host, "out"), ["1"]);
    for _ in 0..2 {
        assert!(matches!(host.wait(queue.take()), Err(Error::Halted { .. })));
        assert_eq!(node(&mut host, "q").state, NodeState::Halted);
        assert_eq!(host.wait(queue.resolve_error()), Ok(1));
        host.advance(HOUR);
        crash(&mut host);
    }
    mend(&host, "2!");
    host.advance(HOUR);
    assert_eq!(size(&mut host, "q"), 3);
    host.wait(queue.resolve_error()).unwrap();
    host.crash(SECOND).unwrap();
    assert_eq!(drain(&mut host, "out"), ["2!", "3", "4"]);
    assert!(host.wait(queue.status()).unwrap().ok);
    host.assert_balanced();
}

#[test]
fn a_halt_of_the_whole_queue_also_holds_messages_that_have_keys() {
    let mut host = Simulation::new(
        r#"
        plugins.unruly.path = "@unruly"
        queues = { q.to = "step", out = {} }
        stages.step = { plugin = "unruly", rate = "1/s", to = "out" }
    "#,
    );
    put(&mut host, "q", [("", "error"), ("a", "a1")]);
    for _ in 0..2 {
        host.advance(HOUR);
        assert_eq!(drain(&mut host, "out"), NOTHING);
        crash(&mut host);
    }
    ask(&mut host, |it| it.queue("q").skip_error());
    assert_eq!(drain(&mut host, "out"), ["a1"]);
}

#[test]
fn each_key_halts_and_is_resolved_alone() {
    let mut host = reading(READER, 1, &["a1!", "b1!", "c1", "a2", "b2", "c2"]);
    let queue = host.host.queue("q");
    assert_eq!(drain(&mut host, "out"), ["c1", "c2"]);
    crash(&mut host);
    assert_eq!(halted_keys(&mut host), ["a", "b"]);
    assert_eq!(host.wait(queue.take()), Ok(None));

    ["a1!", "b1!"].into_iter().for_each(|name| mend(&host, name));
    assert_eq!(host.wait(queue.key("c").resolve_error()), Ok(0));
    assert_eq!(host.wait(queue.key("b").resolve_error()), Ok(1));
    assert_eq!(drain(&mut host, "out"), ["b1!", "b2"]);
    assert_eq!(halted_keys(&mut host), ["a"]);

    assert_eq!(host.wait(queue.key("a").skip_error()), Ok(1));
    host.crash(SECOND).unwrap();
    assert_eq!(drain(&mut host, "out"), ["a2"]);
    let [(value, Reason::Failed, _)] = &scrap(&mut host)[..] else { panic!("one piece of scrap") };
    assert_eq!(value, "read in/a1!");
    assert_eq!(ask(&mut host, |it| it.scrap().replay()), 1);
    assert_eq!(drain(&mut host, "out"), ["a1!"]);
    host.assert_balanced();
}

#[test]
fn a_halt_is_resolved_while_no_host_runs() {
    let folder = { reading(READER, 1, &["a1!", "a2"]) }.folder;
    let mut offline = Simulation::start(&Setup::store(folder.path("data")), folder, 0);
    assert_eq!(halted_keys(&mut offline), ["a"]);
    assert_eq!(ask(&mut offline, |it| it.queue("q").skip_error()), 1);
    assert_eq!(drain(&mut reconfigured(offline, READER), "out"), ["a2"]);
}

const ERRATIC: &str = r#"
    plugins.unruly.path = "@unruly"
    queues = { q.to = "step", out = {} }
    stages.step = { plugin = "unruly", retry = { delay = "1m" }, to = "out" }
"#;

#[test]
fn a_message_that_is_still_being_tried_can_be_skipped() {
    for value in ["retry", "unavailable"] {
        let mut host = Simulation::new(ERRATIC);
        put(&mut host, "q", [value, "next"]);
        assert_eq!(ask(&mut host, |it| it.queue("q").resolve_error()), 0);
        assert_eq!(ask(&mut host, |it| it.queue("q").key("other").skip_error()), 0);
        assert_eq!(ask(&mut host, |it| it.queue("q").skip_error()), 1);
        assert_eq!(drain(&mut host, "out"), ["next"]);
        crash(&mut host);
        let [(skipped, Reason::Failed, error)] = &scrap(&mut host)[..] else { panic!("{value}") };
        assert_eq!(skipped, value);
        assert_says(error, "told to");
        host.assert_balanced();
    }
}

#[test]
fn skipping_a_halt_spares_the_messages_that_may_yet_get_through() {
    let mut host = Simulation::new(ERRATIC);
    put(&mut host, "q", [("a", "retry"), ("b", "error")]);
    for skipped in [&["error"][..], &["error", "retry"]] {
        assert_eq!(ask(&mut host, |it| it.queue("q").skip_error()), 1);
        assert_eq!(Vec::from_iter(scrap(&mut host).into_iter().map(|it| it.0)), skipped);
    }
}

#[test]
fn a_queue_that_scraps_moves_on() {
    let config = READER.replace("workers = 4", "on_failure = 'scrap'");
    let mut host = reading(&config, 0, &["1", "2!", "3"]);
    assert_eq!(drain(&mut host, "out"), ["1", "3"]);
    assert_eq!((scrap(&mut host).len(), size(&mut host, "q")), (1, 0));
    host.assert_balanced();
}

#[test]
fn a_failure_two_nodes_on_reaches_the_queue() {
    let mut host = Simulation::new(
        r#"
        plugins.unruly = { path = "@unruly" }
        plugins.picky = { path = "@unruly", config.fail_on.value = "2" }
        queues.q.to = "split"
        stages.split = { plugin = "unruly", to = "check" }
        sinks.check.plugin = "picky"
    "#,
    );
    put(&mut host, "q", [("a", "times:3"), ("a", "1"), ("b", "1")]);
    crash(&mut host);
    assert_eq!((halted_keys(&mut host), size(&mut host, "q")), (vec!["a".to_owned()], 2));
    ask(&mut host, |it| it.queue("q").skip_error());
    host.assert_balanced();
    assert_eq!((node(&mut host, "check").books.passed, size(&mut host, "q")), (4, 0));
}

#[test]
fn a_key_waits_for_its_failing_message_and_other_keys_do_not() {
    let erp =
        Endpoint::with_status(|body, times| if body == "A1" && times < 3 { 500 } else { 200 });
    let mut host = Simulation::new(&erp.fill(
        r#"
        plugins.post = { path = "@reach", allow.http = "ADDRESS" }
        queues.q = { workers = 8, to = "erp" }
        sinks.erp = { plugin = "post", retry = { delay = "1s" } }
    "#,
    ));
    let post = |body: &'static str| (&body[..1], erp.fill(&format!("post URL {body}")));
    put(&mut host, "q", ["A1", "A2", "B1"].map(post));
    assert_eq!(erp.bodies(), ["A1", "B1"]);
    for _ in 0..2 {
        crash(&mut host);
        host.advance(2 * SECOND);
    }
    assert_eq!(erp.bodies(), ["A1", "B1", "A1", "A1", "A2"]);
    assert_eq!(size(&mut host, "q"), 0);
}

const FLAKY: &str = r#"
    plugins.unruly.path = "@unruly"
    queues = { q = { workers = 8, to = "step" }, out = {} }
    stages.step = { plugin = "unruly", retry = { attempts = 100, delay = "1s" }, to = "out" }
"#;

#[test]
fn a_key_does_not_wait_behind_200_000_messages_of_a_failing_one() {
    let mut host = Simulation::new(FLAKY);
    let mut expected = numbers(1..=200_000);
    expected[0] = "flaky:2".into();
    put(&mut host, "q", expected.iter().map(|value| ("A", &**value)).chain([("B", "B1")]));
    assert_eq!(drain(&mut host, "out"), ["B1"]);
    crash(&mut host);
    put(&mut host, "q", [("B", "B2")]);
    assert_eq!(drain(&mut host, "out"), ["B2"]);
    host.advance(HOUR);
    assert!(drain(&mut host, "out") == expected);
    host.assert_balanced();
}

#[test]
fn results_that_wait_behind_a_failure_leave_room_for_other_keys() {
    let mut host = Simulation::new(&FLAKY.replace("retry =", "buffer = 8, retry ="));
    put(&mut host, "q", numbers(1..=100));
    drain(&mut host, "out");
    put(
        &mut host,
        "q",
        [[("A", "error")].as_slice(), &[("A", "later"); 50], &[("B", "B1")]].concat(),
    );
    assert_eq!(drain(&mut host, "out"), ["B1"]);
}

#[test]
fn a_skip_of_more_than_a_step_scraps_each_halted_message_once() {
    let mut host = Simulation::new(ERRATIC);
    let keys = (0..200).map(|number| format!("{number:060000}"));
    put(&mut host, "q", keys.map(|key| (key, "error")));
    let (skipped, status) = (host.host.queue("q").skip_error(), host.host.queue("q").status());
    let left = host.wait(status).unwrap().size;
    assert!((1..200).contains(&left), "{left} are left after the first step");
    assert_eq!(host.wait(skipped), Ok(200));
    crash(&mut host);
    assert_eq!((size(&mut host, "q"), scrap(&mut host).len()), (0, 200));
    host.assert_balanced();
}
