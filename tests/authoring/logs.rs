//! What a guest says, and how it fails, as the person who runs it sees that.

use super::assert_says;
use crate::support::Folder;

/// Runs `rows`, each a key and a command, through the node `work`, and returns standard error.
fn run(work: &str, rows: &[(String, &str)]) -> String {
    let folder = Folder::with_config(&format!(
        r#"data = false
        plugins.mine.path = "@unruly"
        sources.rows = {{ stdin = true, format = "jsonl", key = "id", to = "work" }}
        sinks.out.stdout = true
        {work}"#
    ));
    let lines =
        rows.iter().map(|(id, command)| format!("{{\"id\":\"{id}\",\"do\":\"{command}\"}}\n"));
    folder.run_with(&["run", "--once"], lines.collect::<String>()).stderr
}

fn among_others(commands: &[&'static str]) -> Vec<(String, &'static str)> {
    let others = |from| (from..from + 100).map(|n| (format!("k{n}"), "fine"));
    let named = commands.iter().map(|command| (format!("key-{command}"), *command));
    others(0).chain(named).chain(others(100)).collect()
}

#[track_caller]
fn line_with<'a>(log: &'a str, text: &str) -> &'a str {
    log.lines().find(|line| line.contains(text)).unwrap_or_else(|| panic!("no {text:?} in:\n{log}"))
}

#[test]
fn errors_traces_and_logs_name_the_plugin_and_the_key() {
    for work in [
        r#"stages.work = { plugin = "mine", retry.delay = "1ms", to = "out" }"#,
        r#"conveyors.work = { builder = "mine", ready = "end-of-input", to = "out" }"#,
    ] {
        let log = run(work, &among_others(&["error", "panic", "shout:1"]));
        assert_says(line_with(&log, "told to error"), &["plugin `mine`", "key `key-error`"]);
        let trace = ["plugin `mine`", "key `key-panic`", "src/lib.rs", "(in ", "Unruly"];
        assert_says(line_with(&log, "told to panic"), &trace);
        assert_says(line_with(&log, "shout 1"), &[r#"plugin="mine""#, r#"key="key-shout:1""#]);
    }
}

#[test]
fn what_a_builder_says_as_it_builds_has_the_key_too() {
    let work = r#"conveyors.work = { builder = "mine", ready = "end-of-input", to = "out" }"#;
    let log = run(work, &among_others(&["build:shout:1", "build:panic"]));
    assert_says(line_with(&log, "shout 1"), &[r#"plugin="mine""#, r#"key="key-build:shout:1""#]);
    assert_says(line_with(&log, "told to panic"), &["plugin `mine`", "key `key-build:panic`"]);
}

#[test]
fn a_guest_that_prints_has_each_line_shown_with_its_key() {
    let folder = Folder::with_config(
        r#"plugins.mine.path = "@reach-local"
        queues.in.to = "work"
        stages.work = { plugin = "mine", retry.delay = "1ms", to = "out" }
        queues.out = {}"#,
    );
    let commands = (0..200).map(|n| (format!("k{n}"), format!("stderr line {n}.")));
    let commands = commands.chain([("last".to_owned(), "crash my last words".to_owned())]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let host = millrace::Setup::store(folder.path("data")).start().await.unwrap();
        host.queue("in").put_all(commands).await.unwrap();
        host.stop().await.unwrap();
    });
    let log = folder.run(&["run", "--once"]).stderr;
    for n in 0..200 {
        let line = line_with(&log, &format!("line {n}."));
        assert_says(line, &[r#"plugin="mine""#, &format!(r#"key="k{n}""#)]);
    }
    assert_says(line_with(&log, "my last words"), &[r#"plugin="mine""#, r#"key="last""#]);
}
