//! PostgreSQL's changes, and the copies that are kept by them.

mod copy;
mod crashes;
mod refusals;
mod stream;

use std::collections::BTreeMap;

use serde_json::Value;

use super::database::Database;
use super::{assert_has, json, lines, node, scrap, until};
use crate::support::Folder;

const TO_FILE: &str = "sinks.out.file = 'out.jsonl'";

/// Text that does not compress, and so is stored outside its row.
const LARGE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) AS n)";

/// A server with the tables that `sql` makes, and a host that writes the changes of `tables` to a file.
fn following(sql: &str, tables: &str) -> (Database, Folder) {
    let database = Database::logical();
    database.run(sql);
    let folder = Folder::with_config(&(source(&database, tables) + TO_FILE));
    (database, folder)
}

fn source(database: &Database, tables: &str) -> String {
    let (url, tables) = (database.url(), Vec::from_iter(tables.split(' ')));
    format!("sources.in = {{ sql = '{url}', changes = {tables:?}, slot = 'test', to = 'out' }}\n")
}

fn amend(folder: &Folder, from: &str, to: &str) {
    folder.configure(&folder.lines("host.toml").join("\n").replace(from, to));
}

/// The lines that a single run adds to the file.
#[track_caller]
fn run(folder: &Folder) -> Vec<String> {
    let before = folder.lines("out.jsonl").len();
    folder.run(&["run", "--once"]).ok();
    folder.lines("out.jsonl").split_off(before)
}

/// Each change as its operation, its table's own name and its `id`.
fn brief(lines: &[String]) -> Vec<String> {
    let brief = |change: Value| {
        let row = if change["after"].is_null() { &change["before"] } else { &change["after"] };
        let words = format!("{} {} {}", change["op"], change["table"], row["id"]);
        words.replace('"', "").replace("public.", "").replace(" null", "")
    };
    lines.iter().map(|line| brief(json(line))).collect()
}

/// The JSON of each row, as a looper has it.
fn rows(database: &Database, table: &str) -> Vec<String> {
    let folder = Folder::with_config(&format!(
        "loopers.in = {{ sql = '{}', table = '{table}', cursor = 'id', to = 'out' }}\n{TO_FILE}",
        database.url()
    ));
    run(&folder)
}

/// The changes make `table` as it is, and none is repeated or left out: each update adds 1 to `n`.
#[track_caller]
fn assert_exact(database: &Database, table: &str, changes: &[String]) {
    let mut copy = BTreeMap::new();
    let entry = |row: &Value| (row["id"].to_string(), row["n"].as_i64().unwrap_or_default());
    for change in changes.iter().map(|line| json(line)) {
        let ((old, _), (id, n)) = (entry(&change["before"]), entry(&change["after"]));
        match change["op"].as_str().unwrap() {
            "snapshot" | "insert" => assert_eq!(copy.insert(id, n), None, "{change}"),
            "update" => assert_eq!(copy.insert(id, n), Some(n - 1), "{change}"),
            "delete" => assert!(copy.remove(&old).is_some(), "{change}"),
            _ => copy.clear(),
        }
    }
    let sql = format!("SELECT json_build_object('id', id, 'n', n) FROM {table}");
    let rows =
        BTreeMap::from_iter(database.server().column(&sql).iter().map(|it| entry(&json(it))));
    assert!(copy == rows, "{:?}", rows.iter().zip(&copy).find(|(row, copied)| row != copied));
}
