//! Webhooks, HTTP delivery, SQL, NATS, jq and files, through the whole host.

mod api;
mod changes;
pub mod database;
mod delivery;
mod files;
mod formats;
mod jobs;
mod jq;
mod nats;
mod nats_logins;
mod openapi;
mod schedule;
mod sql;
mod webhooks;

use std::net::SocketAddr;

use serde_json::Value;

use crate::support::{Folder, Running, eventually};

/// Where an HTTP source of a running host listens.
fn address_of(host: &Running, source: &str) -> SocketAddr {
    let log = host.stderr();
    let (_, rest) = log.split_once(&format!("`{source}` listens on http://")).unwrap();
    rest.split(['/', '\n']).next().unwrap().parse().unwrap()
}

fn sign(secret: &str, body: &str) -> Vec<u8> {
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret.as_bytes());
    ring::hmac::sign(&key, body.as_bytes()).as_ref().to_vec()
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

fn scrap(folder: &Folder) -> Vec<Value> {
    folder.run(&["scrap", "list", "--json"]).stdout.lines().map(json).collect()
}

fn node(folder: &Folder, name: &str) -> Value {
    let status = folder.run(&["status", "--json"]).json();
    status["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).unwrap().clone()
}

#[track_caller]
fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// The lines of a file, once it has at least `count`.
#[track_caller]
fn lines(folder: &Folder, name: &str, count: usize) -> Vec<String> {
    eventually(name, || Some(folder.lines(name)).filter(|lines| lines.len() >= count))
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
