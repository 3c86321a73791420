//! `host store`, and who may open a store.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use millrace::store::{OpenError, Store};
use serde_json::{Value, json};

use super::json_lines;
use crate::support::traffic::{assert_says, numbers};
use crate::support::{Folder, Running};

/// A running host with something of each kind that an export has, beside finished work.
fn stocked() -> (Folder, Running) {
    let folder = Folder::with_config("conveyors.pairs.ready = { count = 3 }");
    let host = folder.serve();
    folder.run_with(&["queue", "put", "q", "--key", "k"], "taken\n{\"n\":1}\n").ok();
    host.socket().post("/v1/queues/q/messages", b"\xff");
    for line in [
        "queue take q",
        "conveyor static-part pairs GBP --label currency",
        "conveyor part pairs open --id 1 --applied",
        "conveyor part pairs dropped --id 2 --applied",
        "conveyor cancel pairs --id 2",
    ] {
        folder.line(line).ok();
    }
    (folder, host)
}

fn outline(line: &Value) -> Value {
    let message = line["messages"].get(0).unwrap_or(line);
    json!([
        line["type"],
        line["node"],
        line["key"],
        message.get("value").or(line.get("value_base64"))
    ])
}

#[test]
fn check_and_export_say_the_same_of_a_running_host_and_of_a_killed_one() {
    let (folder, host) = stocked();
    let (export, report) = (folder.line("store export").ok(), folder.line("store check --json"));
    assert_eq!(
        Value::from_iter(json_lines(&export.stdout).iter().map(outline)),
        json!([
            ["static-part", "pairs", "", "GBP"],
            ["part", "pairs", "1", "open"],
            ["scrap", "pairs", "2", "dropped"],
            ["message", "q", "k", {"n": 1}],
            ["message", "q", "", "/w=="],
        ])
    );
    let report = report.ok().json();
    let counts = ["damage", "messages", "parts", "scrap"].map(|field| &report[field]);
    assert_eq!(json!(counts), json!([[], 2, 2, 1]));

    host.kill();
    let before = folder.store_bytes();
    assert_eq!(folder.line("store export").ok().stdout, export.stdout);
    let with_report = json_lines(&folder.line("store export --json").ok().stdout);
    assert_eq!(with_report.last().unwrap()["messages"], 2);
    assert_says(folder.line("store check").ok().stdout, "sound, and holds 2 messages, 2 parts");
    assert!(folder.store_bytes() == before);
}

#[test]
fn a_backup_is_a_data_folder_with_the_same_contents() {
    let (folder, host) = stocked();
    let export = folder.line("store export").ok().stdout;
    assert!(folder.line("store backup live --json").ok().json()["rows"].as_u64() > Some(5));
    host.stop().ok();
    assert_says(folder.line("store backup copies/still").ok().stdout, "copies/still");
    for copy in ["live", "copies/still"] {
        assert_eq!(folder.line(&format!("store export --data {copy}")).ok().stdout, export);
    }
    assert_says(folder.line("store backup live").exits(1).stderr, "exists already");

    folder.configure("data = 'live'\nconveyors.pairs.ready = { count = 3 }");
    let _host = folder.serve();
    let product = folder.line("conveyor part pairs last --id 1 --wait 2m").ok().json();
    assert_eq!(product["parts"], json!({"currency": ["GBP"], "part": ["open", "last"]}));
}

#[test]
fn a_backup_under_load_has_each_message_in_exactly_one_place() {
    let config = r#"
        queues.first.to = "second"
        queues.second.to = "third"
        queues.third = {}
    "#;
    let (folder, is_done) = (Folder::with_config(config), AtomicBool::new(false));
    let host = folder.serve();
    let http = host.socket();
    let put = |number: usize| http.post("/v1/queues/first/messages", number.to_string());
    put(1);
    let exports = std::thread::scope(|scope| {
        scope.spawn(|| (2..).take_while(|_| !is_done.load(Relaxed)).for_each(|it| _ = put(it)));
        let exports = [0, 1, 2, 3].map(|copy| {
            folder.line(&format!("store backup {copy}"));
            folder.line(&format!("store export --data {copy}"))
        });
        is_done.store(true, Relaxed);
        exports
    });
    for export in exports {
        let lines = json_lines(&export.ok().stdout);
        let mut values = Vec::from_iter(lines.iter().map(|line| line["value"].as_u64().unwrap()));
        values.sort_unstable();
        assert_eq!(values, Vec::from_iter(1..=values.len().max(1) as u64));
    }
}

#[test]
fn compacting_gives_back_what_was_taken_and_keeps_the_rest() {
    let folder = Folder::with_config("queues.q = {}");
    for is_running in [false, true] {
        let host = is_running.then(|| folder.serve());
        folder.run_with(&["queue", "put", "bulk"], format!("{:9999}\n", 1).repeat(2000)).ok();
        folder.run_with(&["queue", "put", "q"], numbers(1..=30_000).join("\n")).ok();
        folder.line("queue delete bulk --force").ok();
        let sizes = folder.line("store compact --json").ok().json();
        assert!(sizes["bytes_after"].as_u64() < Some(4 << 20), "{sizes}");
        assert_eq!(folder.line("queue drain q").ok().lines(), numbers(1..=30_000));
        drop(host);
    }
}

#[test]
fn without_a_store_there_is_nothing_to_work_on() {
    let folder = Folder::with_config("queues.q = {}");
    for verb in ["check", "export", "compact", "backup copy"] {
        assert_says(folder.line(&format!("store {verb}")).exits(4).stderr, "there is no store");
    }
    assert!(!folder.path("data").exists() && !folder.path("copy").exists());
}

#[test]
fn a_second_host_is_told_who_holds_the_folder() {
    let folder = Folder::with_config("queues.q = {}");
    let first = folder.serve();
    let holder = format!("(process {}, since 2", first.id());
    assert_says(folder.line("run").exits(1).stderr, &holder);
    assert_says(Store::open(&folder.path("data")).err().unwrap(), &holder);

    std::fs::remove_file(folder.path("data/store.lock")).unwrap();
    assert!(matches!(Store::open(&folder.path("data")), Err(OpenError::InUse { .. })));
    first.kill();
    folder.serve().stop().ok();
}

#[test]
fn a_store_of_a_newer_release_is_refused_untouched() {
    let folder = Folder::with_config("queues.q = {}");
    folder.line("queue put q kept").ok();
    let database = redb::Database::open(folder.path("data/store.redb")).unwrap();
    let write = database.begin_write().unwrap();
    let meta = redb::TableDefinition::<&str, u32>::new("meta");
    write.open_table(meta).unwrap().insert("format", 99).unwrap();
    write.commit().unwrap();
    let crashed = folder.store_bytes();
    drop(database);
    for bytes in [folder.store_bytes(), crashed] {
        folder.write("data/store.redb", &bytes);
        for line in ["run", "queue size q", "store check", "store compact", "store export"] {
            assert_says(folder.line(line).exits(1).stderr, "has format 99");
            assert!(folder.store_bytes() == bytes, "`{line}` has changed it");
        }
    }
}
