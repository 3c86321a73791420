//! Stages, sinks and loopers that call HTTP servers.

mod batches;
mod logins;
mod looper;
mod schedules;
pub mod server;
mod stage;

use serde_json::Value;

use crate::support::{Folder, eventually};

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

fn values(folder: &Folder, file: &str) -> Vec<Value> {
    folder.lines(file).iter().map(|line| json(line)).collect()
}

/// The values in `out.jsonl`, once it has at least `count`.
#[track_caller]
fn await_values(folder: &Folder, count: usize) -> Vec<Value> {
    let text = || std::fs::read_to_string(folder.path("out.jsonl")).ok();
    let is_whole = |text: &String| text.ends_with('\n') && text.lines().count() >= count;
    eventually("the values", || text().filter(is_whole)).lines().map(json).collect()
}

fn scrap_errors(folder: &Folder) -> Vec<String> {
    let pieces = folder.run(&["scrap", "list", "--json"]).stdout;
    pieces.lines().map(|piece| json(piece)["error"].as_str().unwrap().to_owned()).collect()
}

/// A line for each of `values`.
fn lines(values: impl IntoIterator<Item = Value>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}

#[track_caller]
fn assert_refused(config: &str, why: &str) {
    let refusal = Folder::with_config(config).run(&["check"]).exits(2).stderr;
    assert!(refusal.contains(why) && !refusal.contains("hunter2"), "{config}\n{refusal}");
}
