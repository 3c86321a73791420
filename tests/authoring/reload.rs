//! `host reload`, with the real binary.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use millrace::runtime::Reload;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::assert_says;
use crate::support::{Folder, Simulation, eventually, plugin};

pub fn tally(factor: u32) -> String {
    format!(
        r#"plugins.tally = {{ path = "@tally", config.factor = {factor} }}
        conveyors.sums = {{ builder = "tally", ready.count = 2, to = "done" }}
        queues.done = {{}}
        "#
    )
}

pub fn part(folder: &Folder, key: &str, value: &str) {
    folder.run(&["conveyor", "part", "sums", "--id", key, value]).ok();
}

pub fn next_sum(folder: &Folder) -> Value {
    folder.run(&["queue", "take", "done", "--wait", "2m"]).ok().json()["sum"].clone()
}

#[test]
fn open_builds_are_replayed_through_the_new_plugin_however_the_reload_is_asked_for() {
    let folder = Folder::with_config(&tally(1));
    let mut host = folder.serve();
    ["a", "b", "c"].iter().for_each(|key| part(&folder, key, "1"));

    folder.configure(&tally(10));
    host.signal(Signal::HUP);
    host.wait_for_stderr("the host has reloaded");
    part(&folder, "a", "2");
    assert_eq!(next_sum(&folder), 30);

    folder.configure(&(tally(100) + "queues.more = {}"));
    assert_eq!(folder.run(&["reload"]).ok().stdout, "reloaded; added `more`\n");
    part(&folder, "b", "2");
    assert_eq!(next_sum(&folder), 300);

    folder.configure(&tally(1000));
    let reply = host.socket().post("/v1/reload", "").is(200).json();
    assert_eq!(reply, json!({ "added": [], "removed": ["more"], "kept": [] }));
    part(&folder, "c", "2");
    assert_eq!(next_sum(&folder), 3000);

    let summary = host.stop().ok().stderr;
    let row = summary.lines().find(|line| line.starts_with("sums")).unwrap();
    assert_eq!(
        Vec::from_iter(row.split_whitespace())[2],
        "6",
        "it counts the whole run: {summary}"
    );
}

#[test]
fn what_is_bad_or_cannot_change_is_refused_and_the_host_runs_on() {
    let folder = Folder::with_config(&tally(1));
    let mut host = folder.serve();
    part(&folder, "a", "1");
    let waiting = folder.spawn(&["conveyor", "wait", "sums", "--id", "a"]);
    folder.write("cut.wasm", &std::fs::read(plugin("tally")).unwrap()[..5000]);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let hook =
        format!("sources.hook = {{ http = '{}/', to = 'done' }}", taken.local_addr().unwrap());
    for (config, error) in [
        (tally(2) + "queues.q.too = 'done'", "host.toml:4:"),
        (tally(2).replace("@tally", "cut.wasm"), "cannot be compiled"),
        (tally(2).replace("factor", "facter"), "refused to start"),
        (tally(2) + "data = 'elsewhere'", "`data` cannot change"),
        (tally(2) + "listen = '127.0.0.1:0'", "`listen` cannot change"),
        (tally(2) + "listen = '127.0.0.1:0'\ntoken = 'a-long-secret-text'", "is a `token` cannot"),
        ("queues.sums = {}".to_owned(), "the store has a conveyor of that name"),
        (tally(2) + &hook, "cannot listen on"),
    ] {
        folder.configure(&config);
        let stderr = folder.run(&["reload", "--data", "data"]).exits(2).stderr;
        assert_says(&stderr, &["the reload is refused", error]);
        assert!(!stderr.contains("a-long-secret"));
    }
    folder.configure(&(tally(2) + "sources.typed = { stdin = true, to = 'done' }"));
    assert_says(&folder.run(&["reload"]).exits(1).stderr, &["standard input"]);
    host.signal(Signal::HUP);
    host.wait_for_stderr("the reload is refused");

    part(&folder, "a", "2");
    assert_eq!(waiting.wait().ok().json()["sum"], 3);
}

#[test]
fn a_host_without_a_store_says_why_it_cannot_reload() {
    let folder = Folder::with_config("data = false\nqueues.q = {}");
    let mut host = folder.serve();
    host.signal(Signal::HUP);
    host.wait_for_stderr("without a store");
    host.stop().ok();
    assert_says(&folder.run(&["run", "--watch"]).exits(2).stderr, &["without a store"]);
}

#[test]
fn a_data_folder_from_the_command_line_still_overrides_the_config() {
    let folder = Folder::with_config("queues.q = {}");
    let _host = folder.spawn(&["run", "--data", "other"]).serving();
    folder.run(&["reload", "--data", "other"]).ok();
}

#[test]
fn a_removed_nodes_messages_are_kept_and_reported_and_move_when_it_is_back() {
    let folder = Folder::with_config(&tally(1));
    let _host = folder.serve();
    part(&folder, "a", "1");
    folder.configure("queues.done = {}");
    assert_eq!(
        folder.run(&["reload"]).ok().lines(),
        ["reloaded; removed `sums`", "the store keeps 1 message of the removed conveyor `sums`"]
    );
    let status = folder.run(&["status", "--json"]).ok().json();
    let node = status["nodes"].as_array().unwrap().iter().find(|it| it["name"] == "sums").unwrap();
    assert_eq!((&node["state"], &node["held"]), (&json!("removed"), &json!(1)));

    folder.configure(&tally(1));
    folder.run(&["reload"]).ok();
    part(&folder, "a", "2");
    assert_eq!(next_sum(&folder), 3);
}

#[test]
fn results_that_wait_for_a_wrong_sink_arrive_once_it_is_mended() {
    let config = |sink: &str| tally(1).replace("done = {}", "done.to = 'out'") + sink;
    let folder = Folder::with_config(&config("sinks.out.file = 'blocked/{key}'"));
    let host = folder.serve();
    folder.write("blocked", "a file where a folder must be");
    for key in (0..150).chain(0..100) {
        host.socket().post(&format!("/v1/conveyors/sums/parts?id={key}"), "1").is(200);
    }
    folder.configure(&config("sinks.out.file = 'out.jsonl'"));
    folder.run(&["reload"]).ok();
    eventually("every result", || (folder.lines("out.jsonl").len() == 100).then_some(()));
    assert_eq!(folder.run(&["conveyor", "ids", "sums", "--all"]).ok().lines().len(), 50);
}

#[test]
fn a_stuck_sink_holds_up_only_a_reload_that_changes_it() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let config = |timeout: &str, file: &str| {
        format!(
            "queues = {{ a.to = 'stuck', b.to = 'sound' }}
            sinks.stuck = {{ http = 'http://{address}', timeout = '{timeout}' }}
            sinks.sound.file = '{file}'"
        )
    };
    let folder = Folder::with_config(&config("1h", "first"));
    let mut host = folder.serve();
    let delivers_to = |file: &str, lines: &[&str]| {
        folder.run(&["queue", "put", "b", lines[lines.len() - 1]]).ok();
        eventually("the delivery", || (folder.lines(file) == lines).then_some(()));
    };
    folder.run(&["queue", "put", "a", "x"]).ok();
    let (mut delivery, _) = server.accept().unwrap();

    folder.configure(&config("1h", "second"));
    folder.run(&["reload"]).ok();
    delivers_to("second", &["1"]);

    folder.configure(&config("2h", "second"));
    let mut reload = folder.spawn(&["reload"]);
    host.wait_for_stderr("the reload restarts `stuck`\n");
    folder.run(&["status"]).ok();
    host.socket().get("/healthz?ready=true").is(200);
    delivers_to("second", &["1", "2"]);
    assert!(!reload.has_ended());

    std::io::Write::write_all(&mut delivery, b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    reload.wait().ok();
    assert_eq!(folder.run(&["queue", "size", "a"]).ok().stdout, "0\n");
}

#[test]
fn a_reload_gives_up_on_a_busy_sink_after_a_minute_and_nothing_is_repeated() {
    let config = |file: &str| format!("queues.q.to = 'out'\nsinks.out.file = '{file}'");
    let mut refusals = 0;
    // The minute passes at each step of a delivery, and at each of the reload.
    for (before, after) in (0..8).flat_map(|before| (1..4).map(move |after| (before, after))) {
        let mut host = Simulation::new(&config("old"));
        host.folder.configure(&config("new"));
        let (plan, _) = host.folder.setup().plan().unwrap();
        let queue = host.host.queue("q");
        drop(queue.put("1"));
        (0..before).for_each(|_| _ = host.step());
        let reload = host.handle().send(Reload(plan));
        (0..after).for_each(|_| _ = host.step());
        host.skip(Duration::from_secs(60));
        let refusal = host.wait(reload).err();
        host.wait(queue.put("2")).unwrap();
        host.assert_balanced();
        let (old, new) = (host.folder.lines("old"), host.folder.lines("new"));
        assert_eq!(new.is_empty(), refusal.is_some());
        assert_eq!([old, new].concat(), ["1", "2"]);
        if let Some(error) = refusal {
            assert_says(&error.to_string(), &["the sink `out`", "still busy after 60s"]);
            refusals += 1;
        }
    }
    assert!(refusals > 0);
}

#[test]
fn a_new_plugin_file_restarts_its_nodes_and_no_others() {
    let folder = Folder::with_config(
        &(tally(1)
            + "plugins.mine.path = 'mine.wasm'\nstages.pass = { plugin = 'mine', to = 'done' }"),
    );
    let wasm = std::fs::read(plugin("echo")).unwrap();
    folder.write("mine.wasm", &wasm);
    let mut host = folder.serve();
    folder.run(&["reload"]).ok();
    // A custom section named `x`, which changes the file and not what it does.
    folder.write("mine.wasm", [&wasm[..], b"\0\x02\x01x"].concat());
    folder.run(&["reload"]).ok();
    host.wait_for_stderr("the reload restarts `pass`\n");
    assert_eq!(host.stderr().matches("the reload restarts").count(), 1);
}

#[test]
fn a_source_that_has_set_a_file_aside_restarts_and_one_that_has_not_does_not() {
    let folder = Folder::with_config(
        "sources = { bad = { file = 'a.csv', to = 'q' }, good = { file = 'b.csv', to = 'q' } }
        queues.q = {}",
    );
    folder.write("a.csv", b"\0\x01\x02\xff\0\x03\n\0\0\n");
    folder.write("b.csv", "id,n\n1,2\n");
    let mut host = folder.serve();
    let status = || folder.run(&["status"]).stdout;
    eventually("a file set aside", || status().contains("set aside").then_some(()));
    folder.run(&["reload"]).ok();
    host.wait_for_stderr("the reload restarts `bad`\n");
}

#[test]
fn a_node_that_fails_to_start_undoes_a_rename_and_leaves_no_new_node() {
    let folder = Folder::with_config(&tally(1));
    let _host = folder.serve();
    part(&folder, "a", "1");
    let waiting = folder.spawn(&["conveyor", "wait", "sums", "--id", "a"]);
    folder.write("blocked", "a file where a folder must be");
    let renamed = tally(2).replace("sums = {", "totals = { was = 'sums',");
    folder.configure(&(renamed + "queues.new.to = 'out'\nsinks.out.file = 'blocked/out'"));
    assert_says(&folder.run(&["reload"]).exits(2).stderr, &["is refused", "sink `out`"]);

    let status = folder.run(&["status", "--json"]).ok().json();
    let names = status["nodes"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    assert_eq!(BTreeSet::from_iter(names), ["done", "sums"].into());
    part(&folder, "a", "2");
    assert_eq!(waiting.wait().ok().json()["sum"], 3);
}

#[test]
fn reloads_under_load_lose_and_repeat_nothing() {
    let config = |workers: usize| {
        format!(
            r#"plugins.echo.path = "@echo"
            plugins.tally.path = "@tally"
            plugins.sequence = {{ path = "@sequence", config.last = 20000 }}
            sources.hook = {{ http = "127.0.0.1:0/in", key = "id", to = "pass" }}
            stages.pass = {{ plugin = "echo", workers = {workers}, to = "sums" }}
            conveyors.sums = {{ builder = "tally", ready.count = 2, to = ["done", "file"] }}
            queues.done = {{}}
            sinks.file.file = "sums.jsonl"
            loopers.tasks = {{ plugin = "sequence", to = "numbers" }}
            sinks.numbers = {{ file = "numbers.txt", rate = "500/100ms" }}"#
        )
    };
    let folder = Folder::with_config(&config(1));
    let host = folder.serve();
    let log = host.stderr();
    let hook = log.split_once("listens on http://").unwrap().1.split_once('/').unwrap().0;
    let hook = crate::support::Http::tcp(hook.parse().unwrap());
    let mut listener = folder.spawn(&["queue", "listen", "done"]);
    let is_over = AtomicBool::new(false);
    let send = |keys: std::ops::Range<usize>| {
        let lines: String = keys.map(|id| format!("{{\"id\":{id},\"n\":1}}\n")).collect();
        let request = hook.request("POST", "/in").header("Content-Type", "application/x-ndjson");
        let reply = request.body(lines).send();
        assert!((200..300).contains(&reply.status), "{}", reply.text());
    };
    let keys = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let mut keys = 50;
            send(0..keys);
            while !is_over.load(Ordering::Relaxed) {
                send(keys - 50..keys + 50);
                keys += 50;
            }
            send(keys - 50..keys);
            keys
        });
        let reload = |round: usize| {
            folder.configure(&config(1 + round % 3));
            folder.run(&["reload"])
        };
        let reloads = Vec::from_iter((0..20).map(reload));
        is_over.store(true, Ordering::Relaxed);
        reloads.into_iter().for_each(|ran| drop(ran.ok()));
        sender.join().unwrap()
    });
    eventually("every result", || {
        let counts = [listener.stdout().lines().count(), folder.lines("sums.jsonl").len()];
        (counts.iter().all(|&it| it >= keys) && folder.lines("numbers.txt").len() >= 20000)
            .then_some(())
    });
    assert!(!listener.has_ended());
    assert_eq!(folder.run(&["scrap", "list", "--json"]).stdout, "");
    let heard = listener.stop().stdout;
    host.stop().ok();
    let wanted =
        BTreeSet::from_iter((0..keys).map(|it| format!(r#"{{"key":"{it}","parts":2,"sum":2}}"#)));
    for lines in [heard.lines().map(str::to_owned).collect(), folder.lines("sums.jsonl")] {
        assert_eq!(lines.len(), keys);
        assert_eq!(BTreeSet::from_iter(lines), wanted);
    }
    let numbers = folder.lines("numbers.txt");
    assert_eq!((numbers.len(), BTreeSet::from_iter(&numbers).len()), (20000, 20000));
}
