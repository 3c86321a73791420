use millrace::engine::looper::Puller;
use millrace::engine::roles::{Fetched, Progress};
use millrace::{End, LooperChange, LooperStatus, NodeState};

use super::counting_to;
use crate::support::Simulation;
use crate::support::endpoint::Endpoint;
use crate::support::traffic::*;

/// A looper whose fetches go to a server, as `CURSOR LIMIT`.
const POLLING: &str = r#"
    plugins.poll = { path = "@poll", config.url = "URL", allow.http = "ADDRESS" }
    loopers.it = { plugin = "poll", limit = 4, buffer = 6, idle = "1m", retry.attempts = 12, to = "out" }
    queues.out.max_messages = 3
"#;

/// Answers each fetch with the next of these pages, where `None` is an error, and then with the last.
fn pages(pages: &'static [Option<&str>]) -> Endpoint {
    let next = std::sync::atomic::AtomicUsize::new(0);
    Endpoint::closed().serve(move |_, _| {
        let at = next.fetch_add(1, std::sync::atomic::Ordering::Relaxed).min(pages.len() - 1);
        pages[at].map_or((500, String::new()), |page| (200, page.to_owned()))
    })
}

fn status(host: &mut Simulation) -> LooperStatus {
    ask(host, |it| it.looper("it").status())
}

#[test]
fn it_asks_only_for_what_there_is_room_for() {
    let server = Endpoint::closed().serve(|asked, _| {
        let [cursor, limit] =
            [0, 1].map(|at| asked.split(' ').nth(at).unwrap().parse().unwrap_or(0));
        (200, (cursor + 1..=cursor + limit).map(|n: u32| format!("k{n} {n}\n")).collect())
    });
    let mut host = Simulation::new(&server.fill(POLLING));
    host.advance(HOUR);
    assert_eq!(server.bodies(), ["- 4", "4 4"]);
    assert_eq!(drain(&mut host, "out"), ["k1 1", "k2 2", "k3 3"]);
    host.advance(HOUR);
    assert_eq!((server.bodies().len(), status(&mut host).held), (3, 6));
}

#[test]
fn an_empty_page_or_an_error_costs_one_sleep_and_leaves_the_cursor_alone() {
    let server = pages(&[Some("a 1"), Some(""), None, None, Some("b 2"), Some("")]);
    let mut host = Simulation::new(&server.fill(POLLING));
    host.advance(120 * SECOND - MILLI);
    assert_eq!(server.bodies(), ["- 4", "1 4", "1 4"]);
    assert_says(status(&mut host).error.unwrap(), "500");
    assert_eq!(node(&mut host, "it").state, NodeState::Paused);
    host.advance(60 * SECOND + MILLI);
    assert_eq!(drain(&mut host, "out"), ["a 1", "b 2"]);
    assert_eq!(status(&mut host).error, None);
}

#[test]
fn a_shorter_idle_cuts_a_sleep_short() {
    let server = pages(&[Some("")]);
    let mut host = Simulation::new(&server.fill(POLLING));
    host.advance(SECOND);
    ask(&mut host, |it| {
        it.looper("it").set(LooperChange { idle: Some(2 * SECOND), ..Default::default() })
    });
    host.advance(3 * SECOND);
    assert_eq!(server.bodies().len(), 3);
}

#[test]
fn a_task_is_taken_once_and_a_page_that_repeats_is_an_empty_one() {
    let server = pages(&[Some("a 1\nb 2"), Some("b 2\na 3")]);
    let mut host = Simulation::new(&server.fill(POLLING));
    assert!(!steps(&mut host, 200), "it comes to rest");
    assert_eq!(server.bodies().len(), 3);
    crash(&mut host);
    assert_eq!(drain(&mut host, "out"), ["a 1", "b 2", "a 3"]);
    host.assert_balanced();
}

#[test]
fn a_run_ends_at_the_first_empty_page_and_the_next_goes_on_from_there() {
    let mut host = once(&counting_to(250, ""), &NOTHING, 0);
    host.settle();
    assert_eq!(host.summary().unwrap().end, End::Exhausted);
    let mut host = reconfigured(host, &counting_to(300, ""));
    assert_eq!(drain(&mut host, "out"), numbers(1..=300));
}

#[test]
fn a_run_whose_fetches_all_fail_gives_up_as_its_policy_would() {
    let mut host = once(&pages(&[None]).fill(POLLING), &NOTHING, 0);
    host.advance(150 * SECOND);
    assert!(host.summary().is_none());
    host.advance(60 * SECOND);
    assert!(matches!(host.summary().unwrap().end, End::Failed(_)));
}

#[test]
fn the_cursor_is_shown_kept_and_reset() {
    let mut host = Simulation::new(&counting_to(5, ""));
    let looper = host.host.looper("it");
    assert_eq!(drain(&mut host, "out"), numbers(1..=5));
    crash(&mut host);
    assert_eq!((status(&mut host).cursor.unwrap(), size(&mut host, "out")), ("5".into(), 0));

    host.wait(looper.reset_cursor(Some("3"))).unwrap();
    assert_eq!(drain(&mut host, "out"), ["4", "5"]);
    host.wait(looper.reset_cursor(Some("nonsense"))).unwrap();
    host.advance(10 * SECOND);
    assert_says(status(&mut host).error.unwrap(), "not a number");
    assert_eq!(host.wait(looper.reset_cursor(None)).unwrap().cursor, None);
    host.crash(SECOND).unwrap();
    assert_eq!(drain(&mut host, "out"), numbers(1..=5));
}

#[test]
fn of_several_resets_at_once_the_last_holds() {
    for seed in 0..8 {
        let mut host = seeded(&counting_to(9, "limit = 2"), seed);
        drain(&mut host, "out");
        let looper = host.host.looper("it");
        ["1", "8", "5"].into_iter().for_each(|cursor| drop(looper.reset_cursor(Some(cursor))));
        assert_eq!(drain(&mut host, "out"), numbers(6..=9));
    }
}

#[test]
fn a_page_that_was_fetched_before_a_reset_does_not_undo_it() {
    for count in 0..12 {
        let mut host = seeded(&counting_to(1000, "limit = 10"), count as u64);
        steps(&mut host, count);
        ask(&mut host, |it| it.looper("it").reset_cursor(Some("995")));
        let all = drain(&mut host, "out");
        assert_eq!(all, [numbers(1..=all.len() - 5), numbers(996..=1000)].concat());
        assert!(all.len() < 100);
    }
}

#[test]
fn a_task_that_fails_is_scrapped_or_only_counted() {
    for (on_failure, scrapped, ignored) in [("scrap", 1, 0), ("ignore", 0, 1)] {
        let settings = format!("task = 'picky'\nworkers = 3\non_failure = '{on_failure}'");
        let mut host = Simulation::new(&counting_to(5, &settings));
        assert_eq!(drain(&mut host, "out"), ["1", "2", "4", "5"]);
        assert_eq!((scrap(&mut host).len(), status(&mut host).books.ignored), (scrapped, ignored));
        host.assert_balanced();
    }
}

#[test]
fn a_source_that_is_still_looking_has_not_come_to_its_end() {
    let mut puller = Puller::new(Some(Default::default()), false, true);
    for (progress, has_ended) in [(Progress::More, false), (Progress::CaughtUp(SECOND), true)] {
        puller.poll_fetch(10, 0).unwrap();
        puller.handle_fetched(&Fetched { progress, ..Fetched::default() }, 0, 0, 0);
        assert_eq!(puller.is_exhausted(), has_ended);
    }
}

#[test]
fn a_task_is_known_for_as_long_as_the_config_says() {
    let server = pages(&[Some("k1 1")]);
    let config = server.fill(POLLING).replace("limit = 4", "limit = 4, remember = '10m'");
    let mut host = Simulation::new(&config);
    host.advance(9 * 60 * SECOND);
    assert_eq!(drain(&mut host, "out"), ["k1 1"]);
    host.advance(3 * 60 * SECOND);
    assert_eq!(drain(&mut host, "out"), ["k1 1"]);
}
