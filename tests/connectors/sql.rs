//! SQL loopers and sinks.

use super::database::Database;
use super::database::server::PASSWORD;
use super::{assert_has, json, lines, node, scrap, until};
use crate::conformance::{Outside, SECRET, Sink, sink_suite};
use crate::support::{Folder, ReservedPort};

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

#[test]
fn a_cursor_that_does_not_fit_leaves_the_good_one() {
    let database = Database::sqlite();
    database.run(&format!("{ORDERS}; CREATE TABLE live (id integer PRIMARY KEY)"));
    database.run("INSERT INTO orders VALUES (1, 0), (2, 0); INSERT INTO live VALUES (1)");
    let folder = polling(&database, r#"table = "orders""#);
    let cursor = |words: &[&str]| folder.run(&[&["looper", "cursor", "rows"], words].concat());
    let host = folder.serve();
    lines(&folder, "out.jsonl", 2);
    for (bad, why) in [("1", "JSON object"), (r#"{"n":1}"#, "`id`"), (r#"{"id":"x"}"#, "a number")]
    {
        assert_has(cursor(&[bad]).exits(2).stderr, why);
    }
    assert_eq!(cursor(&[]).ok().stdout.trim(), r#"{"id":2}"#);
    host.stop().ok();

    folder.configure(&folder.lines("host.toml").join("\n").replace("\"orders\"", "\"live\""));
    assert_has(
        folder.run(&["run", "--once"]).exits(2).stderr,
        r#"the cursor {"id":2} is of `orders`"#,
    );
    let _host = folder.serve();
    cursor(&["{}"]).ok();
    assert_eq!(ids(&lines(&folder, "out.jsonl", 3)), [1, 2, 1]);
}

/// A sink without `upsert`, fed directly or through a queue, of a table that would take a row twice.
fn inserting(database: &Database, through: &str) -> Folder {
    let id = if database.url().starts_with("sqlite") { "integer" } else { "serial" };
    database.run(&format!(
        "DROP TABLE IF EXISTS millrace_marks; DROP TABLE IF EXISTS copy;
         CREATE TABLE copy (place {id} PRIMARY KEY, id integer)"
    ));
    let queue = if through == "db" {
        ""
    } else {
        r#"queues.outbox = { key = "id", workers = 64, to = "db" }"#
    };
    Folder::with_config(&format!(
        r#"sources.in = {{ file = "*.jsonl", to = "{through}" }}
           {queue}
           sinks.db = {{ sql = "{}", table = "copy" }}"#,
        database.url()
    ))
}

fn rows(database: &Database, settings: &str) -> Vec<String> {
    let folder = polling(database, settings);
    folder.run(&["run", "--once"]).ok();
    folder.lines("out.jsonl")
}

/// Putting the store back as it was before the transaction is a crash just after that.
fn a_crash_inserts_no_row_twice(database: &Database) {
    for through in ["db", "outbox"] {
        let folder = inserting(database, through);
        let host = folder.serve();
        database.run("ALTER TABLE copy RENAME TO away");
        folder.write("a.jsonl", String::from_iter((0..20).map(|id| format!("{{\"id\":{id}}}\n"))));
        until("the rows to wait", || node(&folder, "db")["held"] == 20);
        host.stop();
        database.run("ALTER TABLE away RENAME TO copy");
        let before = std::fs::read(folder.path("data/store.redb")).unwrap();
        folder.run(&["run", "--once"]).ok();
        folder.write("data/store.redb", before);
        folder.write("b.jsonl", "{\"id\":20}\n");
        folder.run(&["run", "--once"]).ok();
        let mut copied = ids(&rows(database, r#"table = "copy""#));
        copied.sort_unstable();
        assert_eq!(copied, Vec::from_iter(0..=20), "through {through}");
    }
}

#[test]
fn a_crash_inserts_no_sqlite_row_twice() {
    a_crash_inserts_no_row_twice(&Database::sqlite());
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_crash_inserts_no_postgres_row_twice() {
    a_crash_inserts_no_row_twice(&Database::postgres());
}

#[test]
fn a_running_sink_clears_the_marks_that_the_host_has_committed() {
    let database = Database::sqlite();
    for through in ["db", "outbox"] {
        let folder = inserting(&database, through);
        let _host = folder.serve();
        for id in 1..=3 {
            folder.write(&format!("{id}.jsonl"), format!("{{\"id\":{id}}}\n"));
            until("the row", || node(&folder, "db")["books"]["passed"] == id);
        }
        let marks = rows(&database, r#"table = "millrace_marks", cursor = "number""#);
        assert_eq!((marks.len(), &json(&marks[0])["number"]), (1, &3.into()), "through {through}");
    }
}

/// The table `numbers` in PostgreSQL.
struct Numbers(Database);

impl Outside for Numbers {
    fn start() -> Self {
        let database = Database::postgres();
        database.run(&format!(
            "CREATE TABLE numbers (n integer NOT NULL);
             CREATE ROLE writer LOGIN SUPERUSER PASSWORD '{SECRET}'"
        ));
        Self(database)
    }

    fn settings(&self) -> String {
        let url = self.0.url().replace(&format!("test:{PASSWORD}"), &format!("writer:{SECRET}"));
        format!("sql = '{url}', table = 'numbers'")
    }

    fn go_down(&mut self) {
        self.0.server().crash();
    }

    fn come_up(&mut self) {
        self.0.server().restart();
    }
}

impl Sink for Numbers {
    fn poison(&self) -> String {
        r#"{"n": null}"#.into()
    }

    fn delivered(&self) -> Vec<u64> {
        let numbers = self.0.server().column("SELECT n FROM numbers");
        numbers.iter().map(|number| number.parse().unwrap()).collect()
    }
}

sink_suite!(#[ignore = "installs and starts PostgreSQL"] postgres_sink: Numbers);

#[test]
fn mysql_is_refused_only_by_a_host_without_its_feature() {
    let database = format!("sql = 'mysql://test:{SECRET}@{}/shop'", ReservedPort::new().address());
    for nodes in [
        format!("loopers.in = {{ {database}, table = 't', to = 'q' }}\nqueues.q = {{}}"),
        format!("queues.q.to = 'out'\nsinks.out = {{ {database}, table = 't' }}"),
        format!(
            "queues.q.to = 'ask'\nstages.ask = {{ {database}, query = 'select 1', to = 'r' }}\nqueues.r = {{}}"
        ),
    ] {
        let folder = Folder::with_config(&nodes);
        if cfg!(feature = "mysql") {
            folder.run(&["check"]).ok();
        } else {
            for command in ["check", "run"] {
                let error = folder.run(&[command]).exits(2).stderr;
                assert!(error.contains("--features mysql") && !error.contains(SECRET), "{error}");
            }
        }
    }
}
