use std::time::Duration;

use super::*;

on_each!(
    pages_through_ties_and_takes_a_changed_row_again,
    a_task_keeps_its_id_and_a_new_version_gets_another,
    a_row_that_commits_behind_the_cursor_is_taken_once,
    downtime_does_not_close_the_look_back,
    a_long_backlog_keeps_only_its_window,
    random_late_commits_and_restarts_give_each_row_once,
    the_cursor_can_be_read_and_reset,
    a_cursor_that_cannot_tell_rows_apart_stops_before_losing_one,
    a_mistaken_name_is_reported_until_it_is_mended,
    large_rows_come_in_small_batches,
    the_default_cursor_is_a_key_that_grows,
    rows_whose_cursor_is_null_are_counted,
    a_cursor_belongs_to_its_table_and_columns,
    a_cursor_that_does_not_fit_is_refused,
    a_cursor_of_format_1_is_adopted_without_repeats,
);

fn orders(db: &Db, rows: &str) -> Looper {
    let text = db.either("text", "mediumtext");
    db.run(&format!(
        "CREATE TABLE orders (id integer PRIMARY KEY, version integer, customer {text})"
    ));
    add(db, rows);
    Looper::new(SqlSourceSpec { key: Some("Customer".into()), ..db.spec("orders", &["version"]) })
}

fn add(db: &Db, rows: &str) {
    db.run(&format!("INSERT INTO orders (id, version) VALUES {rows}"));
}

fn numbered(ids: impl Iterator<Item = i64>) -> String {
    table::list(ids, |id| format!("({id}, {id})"))
}

fn pages_through_ties_and_takes_a_changed_row_again(db: &Db) {
    let mut looper = orders(db, "(1, 5), (2, 5), (3, 5), (4, 5), (5, 1), (6, NULL)");
    assert_eq!(looper.drain_ids(0), [5, 1, 2, 3, 4]);
    assert!(looper.drain(0).is_empty());
    db.run("UPDATE orders SET version = 6 WHERE id IN (2, 6)");
    looper.restart();
    assert_eq!(looper.drain_ids(0), [2, 6]);
}

fn a_task_keeps_its_id_and_a_new_version_gets_another(db: &Db) {
    let mut looper = orders(db, "(1, 1)");
    db.run("UPDATE orders SET customer = 'O''Neil \"Ltd\"'");
    let first = looper.poll(0).unwrap().batch;
    assert_eq!(first.get(0).key, "O'Neil \"Ltd\"");
    assert_eq!(Looper::new(looper.spec.clone()).poll(9).unwrap().batch.get(0).id, first.get(0).id);
    db.run("UPDATE orders SET version = 2");
    assert_ne!(looper.poll(0).unwrap().batch.get(0).id, first.get(0).id);
}

fn a_row_that_commits_behind_the_cursor_is_taken_once(db: &Db) {
    let mut looper = orders(db, "(99, 99), (101, 101)");
    let insert = "INSERT INTO orders VALUES (100, 100, '')";
    let mut slow = (!db.is_sqlite()).then(|| db.session());
    slow.iter_mut().for_each(|session| session(&format!("BEGIN; {insert}")));
    assert_eq!(looper.drain_ids(0), [99, 101]);
    slow.map_or_else(|| db.run(insert), |mut session| session("COMMIT"));
    assert_eq!(looper.drain_ids(1000), [100]);
    looper.restart();
    for now in [2000, MINUTE, 2 * MINUTE, 3 * MINUTE] {
        assert!(looper.drain(now).is_empty());
    }
}

fn downtime_does_not_close_the_look_back(db: &Db) {
    let mut looper = orders(db, "(2, 2)");
    looper.drain(0);
    add(db, "(1, 1), (3, 3)");
    looper.restart();
    assert_eq!(looper.drain_ids(1000 * MINUTE), [1, 3]);
}

fn a_long_backlog_keeps_only_its_window(db: &Db) {
    let mut looper = orders(db, &numbered((1..=20_000).filter(|&id| id != 5000)));
    looper.limit = 1000;
    let mut taken = 0;
    for step in 0.. {
        if step == 6 {
            add(db, "(5000, 5000)");
        }
        let fetched = looper.poll(step * MINUTE / 4).unwrap();
        taken += fetched.batch.len();
        assert!(looper.positions.len() <= 20);
        if fetched.progress != Progress::More {
            break;
        }
    }
    assert_eq!(taken, 20_000);
    assert!(looper.drain(60 * MINUTE).is_empty());
    assert!(looper.positions.values().map(Vec::len).sum::<usize>() < 30_000);
}

fn random_late_commits_and_restarts_give_each_row_once(db: &Db) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut looper = orders(db, "(0, 0)");
    looper.spec.look_back = Duration::from_secs(10);
    looper.restart();
    let commits: Vec<_> = (1..=200).map(|id| (id, id / 4 + random.i64(0..10))).collect();
    let mut taken = Vec::new();
    for second in 0..70 {
        let due =
            numbered(commits.iter().filter(|commit| commit.1 == second).map(|commit| commit.0));
        if !due.is_empty() {
            add(db, &due);
        }
        for _ in 0..random.u8(0..6) {
            let batch = looper.poll(second * 1000).unwrap().batch;
            taken.extend(batch.iter().map(|task| str::from_utf8(task.value).unwrap().to_owned()));
        }
        if random.u8(0..5) == 0 {
            looper.restart();
        }
    }
    taken.extend(looper.drain(2 * MINUTE));
    let mut all = db.rows("orders");
    taken.sort();
    all.sort();
    assert_eq!((all.len(), taken), (201, all));
}

fn the_cursor_can_be_read_and_reset(db: &Db) {
    let mut looper = orders(db, "(1, 10), (2, 20), (3, 20), (4, 30)");
    looper.drain(0);
    assert_eq!(looper.positions["cursor"], br#"{"version":30,"id":4}"#);
    let mut reset = |cursor: &str| {
        looper.positions.insert("cursor".into(), cursor.into());
        looper.restart();
        looper.source.poll(Poll { now: 0, limit: 1 }).map(|_| {
            looper.restart();
            looper.drain_ids(0)
        })
    };
    assert_eq!(reset(r#"{"id": 2, "version": 20}"#).unwrap(), [3, 4]);
    assert_eq!(reset(r#"{"version":20}"#).unwrap(), [4]);
    assert_eq!(reset("{ }").unwrap(), [1, 2, 3, 4]);
    for bad in [r#"{"id":2}"#, r#"{"version":null}"#, r#"{"version":1,"other":1}"#] {
        assert_fault(&reset(bad).unwrap_err(), FaultKind::Unavailable, "`version`, `id`; reset it");
    }
    let refusal = looper.source.open(vec![("cursor".into(), b"7".to_vec())]).unwrap_err();
    assert_fault(&refusal, FaultKind::Failed, "json object");
}

fn a_cursor_that_cannot_tell_rows_apart_stops_before_losing_one(db: &Db) {
    db.run("CREATE TABLE t (id integer); INSERT INTO t VALUES (1), (2), (2)");
    let mut looper = Looper::new(db.spec("t", &["id"]));
    assert_fault(&looper.poll(0).unwrap_err(), FaultKind::Unavailable, r#"the cursor {"id":2}"#);
    assert!(looper.positions.is_empty());
}

fn a_mistaken_name_is_reported_until_it_is_mended(db: &Db) {
    db.run("CREATE TABLE other (id integer)");
    let mut looper = Looper::new(db.spec("t", &["changed"]));
    assert_fault(&looper.poll(0).unwrap_err(), FaultKind::Unavailable, "no table `t`");
    db.run("CREATE TABLE t (id integer, at integer); INSERT INTO t VALUES (1, 1)");
    assert_fault(
        &looper.poll(0).unwrap_err(),
        FaultKind::Unavailable,
        "`changed`; it has `id`, `at`",
    );
    db.run("ALTER TABLE t RENAME COLUMN at TO changed");
    assert_eq!(looper.drain_ids(0), [1]);
}

fn large_rows_come_in_small_batches(db: &Db) {
    let mut looper = orders(db, &numbered(1..=9));
    db.run(&format!("UPDATE orders SET customer = '{}'", "x".repeat(200_000)));
    looper.limit = 100;
    assert_eq!(looper.poll(0).unwrap().batch.len(), 2);
    assert_eq!(looper.drain_ids(0), [3, 4, 5, 6, 7, 8, 9]);
}

fn the_default_cursor_is_a_key_that_grows(db: &Db) {
    let check = |columns: &str, cursor: &[&str]| {
        db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})"));
        SqlSource::new(&db.spec("t", cursor), "node").check_names()
    };
    for key in ["id bigint PRIMARY KEY", "at timestamp, id varchar(9), PRIMARY KEY (at, id)"] {
        assert_eq!(check(key, &[]), Ok(()));
    }
    for (key, fix) in [
        (db.either("id uuid PRIMARY KEY", "id binary(16) PRIMARY KEY"), r#"`cursor = ["id"]`"#),
        ("id varchar(9) PRIMARY KEY", r#"`cursor = ["id"]`"#),
        ("shop integer, id integer, PRIMARY KEY (shop, id)", r#"`cursor = ["shop", "id"]`"#),
        ("id integer", "no primary key, set `cursor`"),
    ] {
        let refusal = check(key, &[]).unwrap_err();
        assert!(refusal.contains(fix), "{refusal}");
        assert_eq!(check(key, &["id"]), Ok(()));
    }
}

fn rows_whose_cursor_is_null_are_counted(db: &Db) {
    let mut looper = orders(db, "(1, NULL), (2, 2), (3, NULL)");
    assert_eq!(looper.poll(0).unwrap().null_cursors, Some(2));
    db.run("UPDATE orders SET version = 3 WHERE id = 1");
    assert_eq!(looper.poll(MINUTE).unwrap().null_cursors, Some(1));
}

fn a_cursor_belongs_to_its_table_and_columns(db: &Db) {
    let mut looper = orders(db, "(1, 1)");
    db.run("CREATE TABLE live (id integer PRIMARY KEY, version integer, customer text)");
    looper.drain(0);
    let (stored, spec) = (looper.positions.clone(), looper.spec.clone());
    for (other, names) in [
        (db.spec("live", &["version"]), "`live` by `version`, `id`"),
        (db.spec("orders", &["version", "id", "customer"]), "`id`, `customer`"),
    ] {
        looper.spec = other;
        looper.restart();
        let refusal = looper.poll(0).unwrap_err();
        assert_fault(&refusal, FaultKind::Unavailable, "is of `orders` by `version`, `id`, but");
        assert_fault(&refusal, FaultKind::Unavailable, names);
    }
    assert_eq!(looper.positions, stored);
    add(db, "(2, 2)");
    looper.spec = spec;
    looper.restart();
    assert_eq!(looper.drain_ids(0), [2]);
}

fn a_cursor_that_does_not_fit_is_refused(db: &Db) {
    db.run("CREATE TABLE t (id integer PRIMARY KEY, at timestamp); INSERT INTO t VALUES (1, '2026-03-01 10:00:00')");
    let spec = db.spec("t", &["at"]);
    for good in ["{}", r#"{"at":"2026-03-01"}"#, r#"{"at":"2026-03-01 10:00:00","id":"7"}"#] {
        assert_eq!(spec.check_cursor(good), Ok(()));
    }
    for (bad, why) in [
        ("7", "json object"),
        (r#"{"id":7}"#, "`at`, `id`"),
        (r#"{"at":1772359200}"#, "must be a time, such as \"2026-03-01"),
        (r#"{"at":"2026-02-30"}"#, "must be a time"),
        (r#"{"at":"2026-03-01","id":"seven"}"#, "must be a number"),
        (r#"{"at":["2026-03-01"]}"#, "a single value"),
    ] {
        assert_fault(&spec.check_cursor(bad).unwrap_err(), FaultKind::Failed, why);
    }
}

fn a_cursor_of_format_1_is_adopted_without_repeats(db: &Db) {
    // As that release stored them. Rows 1 and 2 had left its look-back, and 3 and 5 were in it.
    let page = "00868989e1da68147b2276657273696f6e223a322c226964223a327d147b2276657273696f6e223a352c\
                226964223a357d028886bae1448e4aa7e723bd4c977cfd0af72e348e83fe056f6f107710e36da547";
    let mut looper = orders(db, &numbered(1..=6));
    looper.positions.insert("cursor".into(), br#"{"version":5,"id":5}"#.into());
    looper.positions.insert("seen.0".into(), hex::decode(page).unwrap());
    looper.restart();
    let now = 1_800_000_000_000;
    assert_eq!(looper.drain_ids(now), [4, 6]);
    assert!(!looper.positions.contains_key("seen.0"));
    looper.restart();
    assert!(looper.drain(now + 10 * MINUTE).is_empty());
}

#[test]
fn a_sqlite_file_that_is_replaced_is_opened_again() {
    for mode in ["DELETE", "WAL"] {
        let table =
            format!("PRAGMA journal_mode = {mode}; CREATE TABLE t (id integer PRIMARY KEY)");
        let db = Db::sqlite();
        db.run(&table);
        let (mut sink, mut looper) = (db.sink("t", &[]), Looper::new(db.spec("t", &[])));
        sink.open(None, false).unwrap();
        assert_eq!(write(&mut sink, &[r#"{"id":1}"#]), []);
        assert_eq!(looper.drain_ids(0), [1]);
        db.replace(&format!("{table}; INSERT INTO t VALUES (1), (2)"));
        assert_eq!(write(&mut sink, &[r#"{"id":3}"#]), []);
        assert_eq!(looper.drain_ids(0), [2, 3], "{mode}");
        assert_eq!(db.column("PRAGMA integrity_check"), ["ok"]);
    }
}

#[test]
fn a_sqlite_row_that_is_not_text_is_scrap_and_the_rest_go_on() {
    let db = Db::sqlite();
    let mut looper = orders(&db, "(1, 1), (2, 2)");
    db.run("UPDATE orders SET customer = CAST(x'ff' AS TEXT) WHERE id = 1");
    let fetched = looper.poll(0).unwrap();
    let expected = r#"cannot read the row {"version":1,"id":1} of `orders`: the text in `customer` is not UTF-8"#;
    assert_eq!((fetched.batch.len(), fetched.scrap[0].error.as_str()), (1, expected));
    assert!(looper.drain(0).is_empty());
}

#[test]
#[ignore = "installs PostgreSQL"]
fn a_postgres_cursor_keeps_microseconds_and_any_type_of_key() {
    let db = Db::postgres();
    db.run(
        "CREATE SCHEMA shop;
         CREATE TABLE shop.t (id integer, at timestamptz, code char(3), u uuid DEFAULT gen_random_uuid(),
             t real DEFAULT 0.1, PRIMARY KEY (code, t, u));
         INSERT INTO shop.t SELECT n, '2026-01-01 00:00Z'::timestamptz + n / 3 * interval '1 us', 'a' || n
             FROM generate_series(1, 7) AS n",
    );
    let mut looper = Looper::new(db.spec("shop.t", &["at"]));
    assert_eq!(looper.drain_ids(0), [1, 2, 3, 4, 5, 6, 7]);
    let start = br#"{"at":"2026-01-01T00:00:00.000002+00:00","code":"a7 ","t":0.1,"u":""#;
    assert!(looper.positions["cursor"].starts_with(start));
}
