//! What a user is told of a bad config, a bad plugin or a bad command.

use super::{assert_mentions, bare_folder, json_values, lines_of};
use crate::support::Folder;

#[test]
fn a_plugin_that_errs_panics_or_spins_on_one_message_of_ten_scraps_just_that() {
    for (command, cause) in
        [("error", "told to error"), ("panic", "told to panic"), ("spin", "limits.time")]
    {
        let folder = Folder::with_config(
            r#"
            plugins.picky = { path = "@unruly", limits.time = "500ms" }
            sources.orders = { file = "in.jsonl", key = "order", to = "work" }
            stages.work = { plugin = "picky", to = "print" }
            sinks.print.stdout = true
            "#,
        );
        let order = |number| {
            let command = if number == 5 { command } else { "pass" };
            format!(r#"{{"order":"A{number}","do":"{command}"}}"#)
        };
        folder.write("in.jsonl", lines_of((1..=10).map(order)));
        let ran = folder.host("run --once").exits(3);
        assert_eq!(ran.stdout, lines_of((1..=10).filter(|&number| number != 5).map(order)));
        assert_mentions(&ran.stderr, &["key `A5`", cause, "in.jsonl"]);
        assert!(command == "error" || ran.stderr.contains("picky"), "{}", ran.stderr);
        assert_eq!(json_values(&folder.output_of("scrap list --json")).len(), 1);
    }
}

#[test]
fn a_builders_panic_is_shown_with_its_plugin_key_and_parts() {
    let parts = r#"{"id":"good"} {"id":"bad","note":"kept"} {"id":"bad","do":"panic"}"#;
    let folder = Folder::with_config(
        r#"
        data = false
        plugins.joiner.path = "@unruly"
        sources.parts = { stdin = true, to = "join" }
        conveyors.join = { key = "id", builder = "joiner", to = "print" }
        sinks.print.stdout = true
        "#,
    );
    let ran = folder.host_with("run --once", parts.replace(' ', "\n")).exits(3);
    assert_eq!(ran.lines(), [r#"{"id":"good"}"#]);
    assert_mentions(&ran.stderr, &["joiner", "key `bad`", "told to panic", "kept", "not stored"]);
}

#[test]
fn a_plugin_that_cannot_load_is_refused_with_the_file_the_cause_and_the_fix() {
    let folder = bare_folder();
    let old = r#"(component (instance $it) (export "millrace:plugin/stage@0.1.0" (instance $it)))"#;
    folder.write("module.wasm", wat::parse_str("(module)").unwrap());
    folder.write("old.wasm", wat::parse_str(old).unwrap());
    folder.write("reach.wasm", std::fs::read(crate::support::plugin("reach")).unwrap());
    for (file, phrases) in [
        ("module.wasm", &["core WebAssembly module", "wasm32-wasip2"][..]),
        ("old.wasm", &["0.1.0", "1.x", "build it again"]),
        ("reach.wasm", &["wasi:http", "allow.http"]),
        ("absent.wasm", &[]),
    ] {
        folder.configure(&format!(
            "plugins.it.path = '{file}'
             sources.lines = {{ stdin = true, to = 'work' }}
             stages.work = {{ plugin = 'it', to = [] }}"
        ));
        for line in [&format!("run --plugin {file}"), "run --once", "check"] {
            assert_mentions(&folder.host(line).exits(2).stderr, &[&[file], phrases].concat());
        }
    }
}

#[test]
fn check_shows_every_mistake_with_its_place_and_runs_nothing() {
    let folder = Folder::with_config("[queues.outbox]\nto = 'nowhere'\nwrokers = 2\n");
    for line in ["check", "run"] {
        let told = folder.host(line).exits(2).stderr;
        assert_mentions(&told, &["host.toml:2:6", "nowhere", "host.toml:3:1", "`workers`"]);
    }
    let report = folder.host("check --json").exits(2).json();
    assert_eq!(report["errors"].as_array().unwrap().len(), 2);

    folder.configure("[queues.outbox]");
    assert_mentions(&folder.output_of("check"), &["host.toml is valid"]);
    assert!(!folder.path("data").exists());
}

#[test]
fn a_run_that_fails_says_why_once() {
    let told = bare_folder().host("run --plugin @uppercase --input absent.txt").exits(1).stderr;
    assert_eq!(told.matches("no file matches `absent.txt`").count(), 1, "{told}");
}

#[test]
fn inspect_shows_a_plugins_roles() {
    let folder = bare_folder();
    assert_mentions(&folder.output_of("plugin inspect @tally"), &["builder", "key-filter"]);
    assert_eq!(folder.host("plugin inspect @uppercase --json").ok().json()["roles"][0], "stage");
    assert_mentions(&folder.host("plugin inspect absent.wasm").exits(2).stderr, &["absent.wasm"]);
}

#[test]
fn a_command_that_cannot_work_says_why_and_leaves_nothing_behind() {
    let folder = bare_folder();
    for (line, code, cause) in [
        ("run", 2, "host.toml"),
        ("queue size orders", 2, "--data DIR"),
        ("queue shove orders", 2, "shove"),
        ("run --plugin @invoice --input absent/*.csv", 2, "--key"),
        ("conveyor ids orders --data data", 1, "no host is running"),
        ("queue receive orders --data data", 1, "no host is running"),
        ("queue take orders --data data", 4, "no store in data"),
        ("conveyor complete orders --id 7 --data data", 2, "no value"),
    ] {
        let ran = folder.host(line);
        assert!(ran.code == Some(code) && ran.stderr.contains(cause), "{line}: {ran:?}");
        assert_eq!(folder.root().read_dir().unwrap().count(), 0, "{line}");
    }
}
