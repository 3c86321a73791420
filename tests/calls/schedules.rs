//! `schedule` on a looper or a file source.

use serde_json::json;

use super::server::{Server, ok};
use super::*;

const NEVER_SOON: &str = "schedule = '0 0 29 2 *', zone = 'Asia/Tokyo',";

#[test]
fn a_node_waits_for_its_run_and_holds_no_deadline_but_looks_at_once_in_a_single_run() {
    let api = Server::start(|_| ok(json!([{ "time": "api" }])));
    let config = |when: &str, to: &str| {
        api.fill(&format!(
            "sources.drop = {{ file = 'in/*.jsonl', {when} to = '{to}' }}
             loopers.items = {{ http = 'URL', {when} to = '{to}' }}
             sources.tick = {{ every = '50ms', to = 'builds' }}
             conveyors.builds = {{ key = 'time', ttl = '20ms', on_timeout = 'emit', to = 'out' }}
             sinks.out.file = 'out.jsonl'
             sinks.read.file = 'read.jsonl'"
        ))
    };
    let folder = Folder::with_config(&config(NEVER_SOON, "builds"));
    folder.write("in/a.jsonl", "{\"time\":\"file\"}\n");
    let host = folder.serve();
    await_values(&folder, 3);
    host.stop().ok();
    assert!(api.calls().is_empty());

    // What the schedule has stored is no trouble to a node that no longer has one.
    for when in [NEVER_SOON, ""] {
        folder.configure(&config(when, "read"));
        folder.run(&["run", "--once"]).ok();
        let mut read = folder.lines("read.jsonl");
        read.sort();
        assert_eq!(read, [r#"{"time":"api"}"#, r#"{"time":"file"}"#]);
    }
}

#[test]
fn each_run_reads_what_has_come_since_the_last() {
    let api = Server::start(|_| ok(json!(["listed"])));
    let folder = Folder::with_config(&api.fill(
        "sources.drop = { file = 'in/*.jsonl', every = '300ms', to = 'out' }
         loopers.items = { http = 'URL', every = '100ms', idle = '10ms', snapshot = true, to = 'q' }
         sinks.out.file = 'out.jsonl'\nqueues.q = {}",
    ));
    let _host = folder.serve();
    for number in 1..=3 {
        folder.write(&format!("in/{number}.jsonl"), format!("{number}\n"));
        assert_eq!(await_values(&folder, number), Vec::from_iter(1..=number));
    }
    let mut taken = 0;
    eventually("three listings", || {
        taken += folder.run(&["queue", "drain", "q"]).lines().len();
        (taken >= 3).then_some(())
    });
}

#[test]
fn a_file_that_came_just_before_a_run_is_moved_in_that_run() {
    let run = jiff::Timestamp::now() + std::time::Duration::from_secs(8);
    let folder = Folder::with_config(&format!(
        "sources.drop = {{ file = 'in/*.jsonl', schedule = '{}', done.move = 'done/', to = 'out' }}
         sinks.out.file = 'out.jsonl'",
        run.strftime("%S %M %H * * *")
    ));
    folder.write("in/other.txt", "");
    let _host = folder.serve();
    folder.write("in/a.jsonl", "1\n");
    eventually("the move", || folder.path("done/a.jsonl").exists().then_some(()));
    assert_eq!(await_values(&folder, 1), [1]);
}

#[test]
fn check_refuses_a_schedule_that_cannot_apply() {
    for (node, why) in [
        ("sources.a = { stdin = true, every = '1m'", "`every` is only for"),
        ("sources.a = { file = 'a', every = '1m', schedule = '@daily'", "has both"),
        ("sources.a = { file = 'a', schedule = 'noon'", "minute, hour"),
        ("loopers.a = { http = 'http://a.test', missed = 'skip'", "`missed` is only for"),
    ] {
        assert_refused(&format!("{node}, to = [] }}"), why);
    }
}
