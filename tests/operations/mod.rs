//! Seeing what is stuck, and mending it.

mod commands;
mod exactness;
mod idle;
mod logs;
mod metrics;
mod scrap;
mod taps;
mod why;

use millrace::NodeStatus;

use crate::support::{Folder, Ran, eventually};

/// Its stage fails for good on the value `error`, which halts the queue.
const HALTING: &str = r#"
    listen = "127.0.0.1:0"
    plugins.unruly.path = "@unruly"
    queues = { outbox.to = "erp", done = {} }
    stages.erp = { plugin = "unruly", to = "done" }
    conveyors.orders = { key = "id", label = "type", ready.labels = ["order", "payment"], ttl = "1h", to = "done" }
"#;

/// Runs a command line as a shell would split it.
#[track_caller]
fn typed(folder: &Folder, line: &str) -> Ran {
    let words = shlex::split(line).unwrap();
    assert_eq!(words[0], "host");
    folder.run(&Vec::from_iter(words[1..].iter().map(String::as_str)))
}

#[track_caller]
fn wait_until(folder: &Folder, name: &str, holds: impl Fn(&NodeStatus) -> bool) {
    eventually(name, || {
        let status = typed(folder, "host status --json").ok().stdout;
        let status: millrace::Status = serde_json::from_str(&status).unwrap();
        status.nodes.iter().any(|node| node.name == name && holds(node)).then_some(())
    });
}

/// What follows `heading` on the first line that has it.
#[track_caller]
fn after<'a>(text: &'a str, heading: &str) -> &'a str {
    let found = text.lines().find_map(|line| line.split_once(heading));
    found.unwrap_or_else(|| panic!("no {heading:?} in:\n{text}")).1.trim()
}
