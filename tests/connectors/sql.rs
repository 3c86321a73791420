//! SQL loopers and sinks.

use super::database::Database;
use super::{assert_has, json, lines, node, scrap, until};
use crate::support::Folder;

const ORDERS: &str = "CREATE TABLE orders (id integer PRIMARY KEY, n integer CHECK (n >= 0))";

fn polling(database: &Database, settings: &str) -> Folder {
    Folder::with_config(&format!(
        r#"loopers.rows = {{ sql = "{}", idle = "20ms", to = "out", {settings} }}
           sinks.out.file = "out.jsonl""#,
        database.url()
    ))
}

fn ids(lines: &[String]) -> Vec<u64> {
    lines.iter().map(|line| json(line)["id"].as_u64().unwrap()).collect()
}

/// `commit` makes row 100 visible, after row 101 has been polled.
fn a_late_commit_is_taken_once(database: &Database, commit: impl FnOnce()) {
    database.run("INSERT INTO orders VALUES (101, 0)");
    let folder = polling(database, r#"table = "orders", look_back = "10m""#);
    let host = folder.serve();
    assert_eq!(ids(&lines(&folder, "out.jsonl", 1)), [101]);
    commit();
    lines(&folder, "out.jsonl", 2);
    host.kill();
    folder.run(&["run", "--once"]).ok();
    assert_eq!(ids(&folder.lines("out.jsonl")), [101, 100]);
}

#[test]
fn a_sqlite_row_that_comes_behind_the_cursor_is_taken_once() {
    let database = Database::sqlite();
    database.run(ORDERS);
    a_late_commit_is_taken_once(&database, || database.run("INSERT INTO orders VALUES (100, 0)"));
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_postgres_row_that_commits_behind_the_cursor_is_taken_once() {
    let database = Database::postgres();
    database.run(ORDERS);
    let slow = database.session();
    slow("BEGIN; INSERT INTO orders VALUES (100, 0)");
    a_late_commit_is_taken_once(&database, || slow("COMMIT"));
}

#[test]
fn a_single_run_looks_back_past_many_rows_that_it_has_seen() {
    let database = Database::sqlite();
    let rows = (1..10_000).filter(|id| *id != 9000).map(|id| format!("({id}, 0)"));
    database
        .run(&format!("{ORDERS}; INSERT INTO orders VALUES {}", Vec::from_iter(rows).join(",")));
    let folder = polling(&database, r#"table = "orders", look_back = "10m""#);
    folder.run(&["run", "--once"]).ok();
    database.run("INSERT INTO orders VALUES (9000, 0)");
    folder.run(&["run", "--once"]).ok();
    assert_eq!(ids(&folder.lines("out.jsonl"))[9997..], [9999, 9000]);
}

#[tokio::test]
async fn a_reset_cursor_delivers_the_rows_again() {
    let database = Database::sqlite();
    database.run(&format!("{ORDERS}; INSERT INTO orders VALUES (1, 0), (2, 0), (3, 0)"));
    let folder = polling(&database, r#"table = "orders""#);
    let host = folder.setup().start().await.unwrap();
    for (count, cursor) in [(3, Some(r#"{"id":2}"#)), (4, None)] {
        lines(&folder, "out.jsonl", count);
        host.looper("rows").reset_cursor(cursor).await.unwrap();
    }
    assert_eq!(ids(&lines(&folder, "out.jsonl", 7)), [1, 2, 3, 3, 1, 2, 3]);
}

#[test]
fn a_wrong_name_stops_the_start_and_says_what_there_is() {
    let database = Database::sqlite();
    let refusal = |folder: Folder| folder.run(&["run"]).exits(2).stderr;
    assert_has(refusal(polling(&database, r#"table = "orders""#)), "there is no database at");
    database.run(ORDERS);
    assert_has(refusal(polling(&database, r#"table = "order""#)), "no table `order`");
    for setting in ["cursor", "key"] {
        let folder = polling(&database, &format!(r#"table = "orders", {setting} = "at""#));
        assert_has(refusal(folder), "no column `at`; it has `id`, `n`");
    }
    let sink =
        format!("sinks.db = {{ sql = '{}', table = 'orders', upsert = 'no' }}", database.url());
    assert_has(refusal(Folder::with_config(&sink)), "sink `db`: table `orders` has no column `no`");
}

/// Each transaction of a sink, counted by SQLite in the file's header.
fn transactions(database: &Database) -> u32 {
    let file = std::fs::read(database.url().strip_prefix("sqlite:").unwrap()).unwrap();
    u32::from_be_bytes(file[24..28].try_into().unwrap())
}

#[test]
fn a_sink_behind_a_queue_writes_batches_and_nothing_overtakes_a_refused_row() {
    let database = Database::sqlite();
    database.run(ORDERS);
    let folder = Folder::with_config(&format!(
        r#"sources.in = {{ file = "in.jsonl", to = "outbox" }}
           queues.outbox = {{ key = "id", workers = 8, to = "db" }}
           sinks.db = {{ sql = "{}", table = "orders", upsert = "id" }}"#,
        database.url()
    ));
    let row = |at: i32| {
        let n = if at == 507 { -1 } else { at / 100 };
        format!("{{\"id\":{},\"n\":{n}}}\n", at % 100)
    };
    folder.write("in.jsonl", String::from_iter((0..2000).map(row)));
    let latest = || {
        let copy = polling(&database, r#"table = "orders""#);
        copy.run(&["run", "--once"]).ok();
        Vec::from_iter(copy.lines("out.jsonl").iter().map(|row| json(row)["n"].as_i64().unwrap()))
    };
    folder.run(&["run", "--once"]).exits(5);
    assert_eq!(latest(), Vec::from_iter((0..100).map(|id| if id == 7 { 4 } else { 19 })));
    assert!(transactions(&database) < 100, "{}", transactions(&database));

    let _host = folder.serve();
    folder.run(&["queue", "resolve-error", "outbox", "--key", "7", "--skip"]).ok();
    until("the outbox to empty", || node(&folder, "outbox")["held"] == 0);
    assert_eq!(latest(), [19; 100]);
    assert_has(&scrap(&folder)[0]["error"], "CHECK constraint failed");
}
