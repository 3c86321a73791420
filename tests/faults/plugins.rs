//! In the real host, a plugin that misbehaves costs only the message that it does so on.

use std::os::unix::fs::symlink;

use super::json_lines;
use crate::support::endpoint::Endpoint;
use crate::support::traffic::{assert_says, numbers};
use crate::support::{Folder, Running, eventually};

/// The plugin `suspect` between the queues `in` and `out`, and a sound lane beside it.
fn folder_with(suspect: &str) -> Folder {
    Folder::with_config(&format!(
        r#"
        plugins.suspect = {{ {suspect} }}
        queues.in = {{ to = "suspect", on_failure = "scrap" }}
        stages.suspect = {{ plugin = "suspect", retry = {{ attempts = 3, delay = "1ms" }}, to = "out" }}
        queues.out = {{}}

        plugins.echo.path = "@echo"
        queues.beside.to = "echo"
        stages.echo = {{ plugin = "echo", to = "echoed" }}
        queues.echoed = {{}}
        "#
    ))
}

fn put(folder: &Folder, queue: &str, values: &[impl AsRef<str>]) {
    let lines = Vec::from_iter(values.iter().map(AsRef::as_ref)).join("\n");
    folder.run_with(&["queue", "put", queue], lines).ok();
}

/// Waits until `from` is empty, and takes what has come to `to`.
fn flow(folder: &Folder, host: &Running, from: &str, to: &str) -> Vec<String> {
    let size = || host.socket().get(&format!("/v1/queues/{from}")).is(200).json()["size"].clone();
    eventually("the queue to empty", || (size() == 0).then_some(()));
    folder.run(&["queue", "drain", to]).stdout.lines().map(str::to_owned).collect()
}

fn assert_others_carry_on(folder: &Folder, host: &Running) {
    put(folder, "beside", &numbers(1..=100));
    assert_eq!(flow(folder, host, "beside", "echoed"), numbers(1..=100));
}

/// Puts each bad value between good ones. It alone must become scrap, with an error that says so.
fn assert_each_costs_itself(folder: &Folder, good: (&str, &str), cases: &[(&str, &str)]) {
    let host = folder.serve();
    put(folder, "in", &Vec::from_iter(cases.iter().flat_map(|(bad, _)| [good.0, bad, good.0])));
    assert_others_carry_on(folder, &host);
    assert_eq!(flow(folder, &host, "in", "out"), vec![good.1; 2 * cases.len()]);
    let scrap = json_lines(&folder.line("scrap list --json").ok().stdout);
    assert_eq!(scrap.len(), cases.len(), "{scrap:?}");
    for (bad, cause) in cases {
        let piece = scrap.iter().find(|piece| piece["messages"][0]["value"] == *bad).unwrap();
        assert_says(&piece["error"], cause);
    }
    host.stop().ok();
}

const ECHOED: (&str, &str) = ("fine", "fine");
const SLEPT: (&str, &str) = ("sleep 0", "ok");

#[test]
fn using_up_stack_or_memory_costs_one_message() {
    let cases = [
        ("panic", "told to panic"),
        ("recurse", "overflowed its stack"),
        ("hoard", "`limits.memory`"),
        ("flood", "`limits.memory`"),
    ];
    let folder = folder_with(r#"path = "@unruly", limits.memory = "16MiB""#);
    assert_each_costs_itself(&folder, ECHOED, &cases);
}

#[test]
fn spinning_or_sleeping_costs_one_message() {
    for (name, good, bad) in [("unruly", ECHOED, "spin"), ("reach-local", SLEPT, "sleep 9999999")] {
        let folder = folder_with(&format!(r#"path = "@{name}", limits.time = "1s""#));
        assert_each_costs_itself(&folder, good, &[(bad, "`limits.time`")]);
    }
}

#[test]
fn the_api_and_other_nodes_carry_on_while_a_plugin_is_stuck() {
    for (name, bad) in [("unruly", "spin"), ("reach-local", "sleep 9999999")] {
        let folder = folder_with(&format!(r#"path = "@{name}", limits.time = "1h""#));
        let host = folder.serve();
        put(&folder, "in", &[bad]);
        assert_others_carry_on(&folder, &host);
        host.kill();
        assert_eq!(folder.line("queue size in").ok().lines(), ["1"]);
    }
}

#[test]
fn a_reply_with_a_bad_span_or_bad_text_costs_one_message() {
    let cases = [
        ("bad-span", "outside its buffer"),
        ("wrapping-span", "outside its buffer"),
        ("bad-properties", "outside its buffer"),
        ("bad-utf8", "not UTF-8"),
        ("bad-parent", "bad reply"),
        ("bad-failure", "bad reply"),
    ];
    assert_each_costs_itself(&folder_with(r#"path = "@raw""#), ECHOED, &cases);
}

#[test]
fn exiting_or_reaching_outside_a_granted_folder_costs_one_message() {
    let folder =
        folder_with(r#"path = "@reach-local", allow = { read = ["in"], write = ["out"] }"#);
    folder.write("private", "unseen");
    for name in ["in", "out"] {
        folder.write(&format!("{name}/plain"), "seen");
        symlink(folder.path("private"), folder.path(name).join("absolute")).unwrap();
        symlink("..", folder.path(name).join("parent")).unwrap();
    }
    let refused = [
        "read in/../private",
        "read in/absolute",
        "read in/parent/private",
        "write in/plain x",
        "write out/../private x",
        "write out/absolute x",
        "write out/parent/private x",
    ];
    let mut cases = refused.map(|command| (command, "not-permitted")).to_vec();
    cases.extend([
        ("exit", "called exit"),
        ("exit 0", "called exit"),
        ("read private", "no folder"),
    ]);
    assert_each_costs_itself(&folder, ("read in/plain", "seen"), &cases);
    assert_eq!(folder.lines("private"), ["unseen"]);
}

#[test]
fn calling_a_host_that_is_not_granted_costs_one_message() {
    let [granted, other] = [(); 2].map(|()| Endpoint::with_status(|_, _| 200));
    let folder = folder_with(&granted.fill(r#"path = "@reach", allow.http = ["ADDRESS"]"#));
    let good = granted.fill("post URL hello");
    assert_each_costs_itself(&folder, (&good, "200 hello"), &[(&other.fill("get URL"), "denied")]);
    assert!(other.bodies().is_empty());
}

#[test]
fn a_flood_of_log_lines_is_cut_off_and_costs_nothing() {
    let folder = folder_with(r#"path = "@unruly", limits.time = "1h""#);
    let host = folder.serve();
    put(&folder, "in", &["before", "shout:20000", "after"]);
    assert_eq!(flow(&folder, &host, "in", "out"), ["before", "shout:20000", "after"]);
    let log = host.stop().ok().stderr;
    assert!(log.len() < 1 << 20, "{} bytes", log.len());
    assert_says(log, "more lines");
}

#[test]
fn a_builder_that_misbehaves_costs_one_build() {
    for (name, cases) in [
        ("unruly", &["panic", "recurse", "hoard", "build:hoard", "spin"][..]),
        ("raw", &["bad-span", "bad-utf8", "too-few", "build:bad-span", "build:too-many"]),
    ] {
        let folder = Folder::with_config(&format!(
            r#"
            plugins.suspect = {{ path = "@{name}", limits = {{ memory = "16MiB", time = "2s" }} }}
            conveyors.pairs = {{ builder = "suspect", ready.count = 2, to = "out" }}
            queues.out = {{}}
            "#
        ));
        let host = folder.serve();
        let place = |key: &str, value: &str| {
            host.socket().post(&format!("/v1/conveyors/pairs/parts?id={key}&applied=true"), value)
        };
        for (number, bad) in cases.iter().enumerate() {
            let (good_key, bad_key) = (format!("good{number}"), format!("bad{number}"));
            place(&good_key, "a");
            place(&bad_key, "a");
            place(&bad_key, bad);
            place(&good_key, "b");
        }
        assert_eq!(folder.line("queue drain out").ok().lines(), vec!["a,b"; cases.len()]);
        assert_eq!(folder.line("scrap list --json").ok().lines().len(), cases.len());
    }
}
