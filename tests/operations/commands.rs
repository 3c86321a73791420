//! An operator at the command line.

use std::process::Command;

use serde_json::json;

use super::{HALTING, after, typed, wait_until};
use crate::support::traffic::assert_says;
use crate::support::{Folder, Running};

#[test]
fn the_commands_that_status_prints_show_a_halted_message_and_mend_its_queue() {
    let folder = Folder::with_config(HALTING);
    let _host = folder.serve();
    folder.run_with(&["queue", "put", "outbox"], "error\nnext\n").ok();
    wait_until(&folder, "outbox", |node| node.halted == 1);
    let status = typed(&folder, "host status --data data").ok().stdout;
    let seen = typed(&folder, after(&status, "see:")).ok().stdout;
    assert_says(&seen, "\"error\"");
    assert_says(&seen, "failed at `erp` (1 attempt, halted)");
    let mend = after(&status, "mend:");
    assert_eq!(mend, "host queue resolve-error outbox --data=data");
    typed(&folder, &format!("{mend} --skip")).ok();
    wait_until(&folder, "done", |node| node.held == 1);
    let status = typed(&folder, "host status").ok().stdout;
    assert!(!status.contains("mend:"), "{status}");
    assert_says(status, "1 piece of scrap: see `host scrap summary`");
    typed(&folder, "host messages outbox").exits(4);
}

#[test]
fn a_mend_is_one_command_whatever_the_name_has_in_it() {
    let folder = Folder::with_config(HALTING);
    let _host = folder.serve();
    for name in ["-x", "a b; echo $HOME", "it's", "a -- b"] {
        folder.run(&["queue", "mark-error", "--", name]).ok();
        let status = typed(&folder, "host status --data data").ok().stdout;
        typed(&folder, after(&status, "mend:")).ok();
        assert_eq!(folder.run(&["queue", "status", "--json", "--", name]).ok().json()["ok"], true);
    }
    typed(&folder, "host conveyor suspend orders").ok();
    let status = typed(&folder, "host status").ok().stdout;
    assert_eq!(after(&status, "mend:"), "host conveyor resume orders");
}

#[test]
fn status_has_the_graph_and_of_many_queues_those_that_matter() {
    let folder = Folder::with_config(HALTING);
    let host = folder.serve();
    let http = host.tcp();
    for name in ["small", "large", "large", "other"] {
        http.post(&format!("/v1/queues/{name}/messages"), "x").is(200);
    }
    typed(&folder, "host queue mark-error marked").ok();
    let status = http.get("/v1/status?max_queues=2").is(200).json();
    let nodes = status["nodes"].as_array().unwrap();
    let made = nodes.iter().filter(|it| it["configured"] == false).map(|it| &it["name"]);
    assert_eq!(Vec::from_iter(made), ["marked", "large"]);
    assert_eq!((&status["queues_left_out"], &status["backlog_left_out"]), (&json!(2), &json!(2)));
    let outbox = nodes.iter().find(|it| it["name"] == "outbox").unwrap();
    assert_eq!(outbox["to"], json!([{ "node": "erp", "output": "default" }]));
    let found = typed(&folder, "host status --contains mal").ok().stdout;
    assert!(found.contains("small") && !found.contains("large"), "{found}");
}

#[test]
fn why_tells_of_one_build_or_lists_them() {
    let folder = Folder::with_config(HALTING);
    let host = folder.serve();
    typed(&folder, r#"host conveyor part orders --applied '{"id":-7,"type":"order"}'"#).ok();
    let why = typed(&folder, "host why orders -7").ok().stdout;
    assert_says(&why, "`-7` at `orders`: its build is open, and lacks `payment`");
    assert_says(after(&why, "deadline"), "(ttl)");
    assert_eq!(after(&why, "parts"), "1 order");
    assert_says(typed(&folder, "host why orders --missing payment").ok().stdout, "1 open build");
    typed(&folder, "host why orders --missing order").exits(4);
    assert_eq!(typed(&folder, "host why orders 8 --json").exits(4).json()["state"], "unknown");
    assert_says(typed(&folder, "host why order 8").exits(4).stderr, "the config has `orders`");
    let exact = host.tcp().get("/v1/conveyors/orders/why?id=-7&form=base64").is(200).json();
    assert_eq!(exact["build"]["seen"][0]["value_base64"], "eyJpZCI6LTcsInR5cGUiOiJvcmRlciJ9");
    host.tcp().get("/v1/conveyors/orders/why").is(400);
}

#[test]
fn a_tap_lasts_through_a_reload_says_what_it_skipped_and_ends_with_the_host() {
    let folder = Folder::with_config(HALTING);
    let host = folder.serve();
    let [mut tap, mut one] =
        [&["tap", "done"][..], &["tap", "done", "--key=k", "--max=1", "--json"]]
            .map(|args| folder.spawn(args));
    [&mut tap, &mut one].into_iter().for_each(|tap| tap.wait_for_stderr("tapping"));
    typed(&folder, "host reload").ok();
    let many = host.tcp().request("POST", "/v1/queues/done/messages").body("x\n".repeat(1500));
    many.header("Content-Type", "application/x-ndjson").send().is(200);
    tap.wait_for_stderr("skipped 500 messages");
    typed(&folder, "host queue put done --key k last").ok();
    assert_eq!(one.wait().ok().json()["value"], "last");
    host.stop().ok();
    assert_eq!(tap.wait().ok().lines().len(), 1001);
}

#[test]
fn top_gives_rates_that_add_up_to_what_has_passed() {
    let folder = Folder::with_config(HALTING);
    let _host = folder.serve();
    let mut top = folder.spawn(&["top", "--interval=50ms", "--json"]);
    top.wait_for_stdout("\n");
    folder.run_with(&["queue", "put", "outbox"], "a\nb\nc\nerror\n").ok();
    top.wait_for_stdout(r#""errors":1"#);
    let (mut received, mut before) = (0.0, None::<jiff::Timestamp>);
    for line in top.kill().lines() {
        let look: serde_json::Value = line.parse().unwrap();
        let time: jiff::Timestamp = look["time"].as_str().unwrap().parse().unwrap();
        let outbox = look["nodes"].as_array().unwrap().iter().find(|it| it["name"] == "outbox");
        let seconds = time.duration_since(before.replace(time).unwrap_or(time)).as_secs_f64();
        received += outbox.unwrap()["received_per_second"].as_f64().unwrap() * seconds;
    }
    assert_eq!(received.round(), 4.0);
    let table = typed(&folder, "host top --interval 10ms --count 1").ok().stdout;
    assert_says(&table, "in/s  out/s  backlog  oldest");
    assert_says(after(&table, "queue `outbox`:"), "told to error");
}

#[test]
#[ignore = "needs util-linux's script"]
fn a_terminal_gets_no_control_sequence_from_a_value_and_a_pipe_gets_the_value_as_it_is() {
    let folder = Folder::with_config(HALTING);
    let _host = folder.serve();
    let nasty = "a\x1b]0;title\x07\u{9b}2J";
    for _ in 0..3 {
        folder.run(&["queue", "put", "done", "--key", nasty, nasty]).ok();
    }
    for key in [nasty, "gone"] {
        folder.run(&["conveyor", "part", "orders", "--applied", "--id", key, nasty]).ok();
    }
    folder.run(&["conveyor", "fail", "orders", "--id", "gone", nasty]).ok();
    folder.run(&["queue", "mark-error", "outbox", nasty]).ok();
    assert_eq!(typed(&folder, "host queue take done").ok().stdout, format!("{nasty}\n"));
    folder.write("in.txt", nasty);
    let one_line = format!("run --plugin {:?} --input in.txt", crate::support::plugin("unruly"));
    for line in [
        "status",
        "top --count 1 --interval 10ms",
        "why orders",
        "why orders gone --json",
        "messages done",
        "conveyor ids orders --all",
        "conveyor peek orders --all",
        "scrap list",
        "scrap list --json",
        "scrap summary",
        "store export",
        "queue peek done",
        "queue peek outbox",
        "queue take done --raw",
        "queue drain --all --json",
        &one_line,
    ] {
        let mut script = Command::new("script");
        let line = format!("{:?} {line}", env!("CARGO_BIN_EXE_host"));
        script.args(["-qc", &line, "/dev/null"]).env("NO_COLOR", "1").current_dir(folder.root());
        script.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped());
        let shown = Running::start(&mut script).wait().stdout;
        assert!(shown.contains("title"), "{line}: {shown:?}");
        assert!(!shown.contains(['\x1b', '\x07', '\u{9b}']), "{line}: {shown:?}");
    }
}
