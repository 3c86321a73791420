//! Webhooks as senders send them, and what any source can do with its records.

mod records;
mod replies;
mod senders;

use serde_json::Value;

use crate::support::{Folder, Http, Running};

fn client(host: &Running) -> Http {
    let log = host.stderr();
    let (_, rest) = log.split_once("listens on http://").unwrap();
    Http::tcp(rest.split('/').next().unwrap().parse().unwrap())
}

fn scrap_errors(folder: &Folder) -> Vec<String> {
    let pieces = folder.run(&["scrap", "list", "--json"]).ok();
    let error = |line| serde_json::from_str::<Value>(line).unwrap()["error"].take();
    pieces.stdout.lines().map(|line| error(line).as_str().unwrap().to_owned()).collect()
}

fn duplicates(folder: &Folder, name: &str) -> Value {
    let status = folder.run(&["status", "--json"]).json();
    let node = status["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name);
    node.unwrap()["books"]["duplicates"].clone()
}
