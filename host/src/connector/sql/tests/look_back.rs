//! Rows that appear at or behind the cursor.

use std::collections::HashSet;

use super::*;

on_each!(
    rows_keep_coming_after_one_that_is_dated_in_the_future,
    rows_keep_coming_after_thousands_that_are_dated_in_the_future,
    rows_keep_coming_after_a_stray_high_id,
    each_change_within_one_second_is_taken,
    a_date_can_hide_no_change_while_it_lasts,
    a_change_that_a_key_cannot_show_is_not_taken,
);

/// 2026-03-01 10:00 UTC.
const NOW: Millis = 1_772_359_200_000;

fn changes(db: &Db, type_name: &str) -> Looper {
    // MySQL's `timestamp` ends in 2038.
    let type_name = type_name.replace("timestamp", db.either("timestamp", "datetime"));
    db.run(&format!("CREATE TABLE t (id integer PRIMARY KEY, at {type_name}, note text)"));
    Looper { limit: 1000, ..Looper::new(db.spec("t", &["at"])) }
}

/// Lets the look-back of all that was taken run out, and restarts.
fn rest(looper: &mut Looper, now: &mut Millis) {
    for _ in 0..2 {
        *now += 5 * MINUTE;
        assert_eq!(looper.drain(*now), [""; 0]);
        looper.restart();
    }
}

fn insert(db: &Db, first: i64, last: i64, at: &str) {
    db.run(&format!("INSERT INTO t (id, at) {}", series(&format!("n, '{at}'"), first, last)));
}

fn rows_keep_coming_after_one_that_is_dated_in_the_future(db: &Db) {
    let (mut looper, mut now) = (changes(db, "timestamp"), NOW);
    insert(db, 0, 0, "2099-01-01 00:00:00");
    assert_eq!(looper.drain_ids(now), [0]);
    for round in 0..4 {
        rest(&mut looper, &mut now);
        let (first, last) = (round * 1500 + 1, round * 1500 + 1500);
        insert(db, first, last, &format!("2026-03-01 10:0{round}:00"));
        assert_eq!(looper.drain_ids(now), Vec::from_iter(first..=last));
    }
    rest(&mut looper, &mut now);
    assert!(looper.positions.values().map(Vec::len).sum::<usize>() < 30_000);
}

fn rows_keep_coming_after_thousands_that_are_dated_in_the_future(db: &Db) {
    let (mut looper, mut now) = (changes(db, "timestamp"), NOW);
    insert(db, 1, 3000, "2026-03-01 12:00:00");
    assert_eq!(looper.drain(now).len(), 3000);
    rest(&mut looper, &mut now);
    insert(db, 3001, 3001, "2026-03-01 10:10:00");
    assert_eq!(looper.drain_ids(now), [3001]);
}

fn rows_keep_coming_after_a_stray_high_id(db: &Db) {
    db.run("CREATE TABLE t (id bigint PRIMARY KEY); INSERT INTO t VALUES (1), (999999)");
    let (mut looper, mut now) = (Looper::new(db.spec("t", &[])), NOW);
    assert_eq!(looper.drain_ids(now), [1, 999_999]);
    rest(&mut looper, &mut now);
    db.run("INSERT INTO t VALUES (2)");
    assert_eq!(looper.drain_ids(now), [2]);
}

fn each_change_within_one_second_is_taken(db: &Db) {
    let (mut looper, mut now) = (changes(db, "timestamp"), NOW);
    insert(db, 1, 3, "2026-03-01 10:00:00");
    looper.drain(now);
    for note in ["a", "b", "a"] {
        db.run(&format!("UPDATE t SET note = '{note}' WHERE id = 2"));
        looper.restart();
        let taken = looper.drain(now);
        assert!(
            taken.len() == 1 && taken[0].ends_with(&format!(r#""note":"{note}"}}"#)),
            "{taken:?}"
        );
    }
    assert_eq!(HashSet::<&Id>::from_iter(&looper.ids).len(), 6);
    rest(&mut looper, &mut now);
    db.run("UPDATE t SET note = 'long after'");
    rest(&mut looper, &mut now);
}

fn a_date_can_hide_no_change_while_it_lasts(db: &Db) {
    let (mut looper, mut now) = (changes(db, "date"), NOW);
    insert(db, 1, 2000, "2026-03-01");
    looper.drain(now);
    rest(&mut looper, &mut now);
    db.run("UPDATE t SET note = 'later that day' WHERE id = 1");
    assert_eq!(looper.drain_ids(now), [1]);
}

fn a_change_that_a_key_cannot_show_is_not_taken(db: &Db) {
    let key = if db.is_sqlite() { "AUTOINCREMENT" } else { "" };
    db.run(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY {key}, note text); INSERT INTO t VALUES (1, 'a')"
    ));
    let mut looper = Looper::new(db.spec("t", &[]));
    assert_eq!(looper.drain_ids(NOW), [1]);
    db.run("UPDATE t SET note = 'b'");
    assert!(looper.drain(NOW).is_empty());
}

fn outbox(db: &Db, rows: i64) -> Looper {
    db.run("CREATE TABLE t (id integer PRIMARY KEY, item text)");
    db.run(&format!("INSERT INTO t {}", series("n, 'old ' || n", 1, rows)));
    let mut looper = Looper { limit: 1000, ..Looper::new(db.spec("t", &[])) };
    assert_eq!(looper.drain_ids(NOW), Vec::from_iter(1..=rows));
    looper
}

fn append(db: &Db, item: &str, count: i64) {
    db.run(&format!("INSERT INTO t (item) {}", series(&format!("'{item} ' || n"), 1, count)));
}

#[test]
fn ids_that_sqlite_gives_out_again_are_taken_in_order() {
    let db = Db::sqlite();
    let (mut looper, mut now) = (outbox(&db, 3), NOW);
    for (round, (kept, added)) in [(0, 2), (0, 5), (4, 1), (2, 3), (0, 5)].into_iter().enumerate() {
        if round % 2 == 1 {
            rest(&mut looper, &mut now);
        }
        db.run(&format!("DELETE FROM t WHERE id > {kept}"));
        append(&db, &round.to_string(), added);
        assert_eq!(looper.drain_ids(now), Vec::from_iter(kept + 1..=kept + added));
    }
    // An equal row is new too, if a poll has seen its place empty.
    for _ in 0..2 {
        db.run("DELETE FROM t");
        assert!(looper.drain(now).is_empty());
        append(&db, "ping", 1);
        assert_eq!(looper.drain_ids(now), [1]);
    }
    assert_eq!(HashSet::<&Id>::from_iter(&looper.ids).len(), looper.ids.len());
}

#[test]
fn other_changes_to_a_table_of_rowids_repeat_nothing() {
    let db = Db::sqlite();
    let (mut looper, mut now) = (outbox(&db, 3000), NOW);
    for change in [
        "UPDATE t SET item = 'edited' WHERE id < 3000",
        "DELETE FROM t WHERE id < 100",
        "DELETE FROM t WHERE id > 2990",
        "ALTER TABLE t ADD COLUMN n integer DEFAULT 7",
        "ALTER TABLE t DROP COLUMN item; VACUUM",
    ] {
        db.run(change);
        rest(&mut looper, &mut now);
    }
}

#[test]
fn reused_ids_below_the_tail_are_all_taken_with_few_repeats() {
    let db = Db::sqlite();
    let (mut looper, mut now) = (outbox(&db, 20_000), NOW);
    rest(&mut looper, &mut now);
    db.run("DELETE FROM t WHERE id > 15000");
    append(&db, "new", 10);
    let taken = looper.drain_ids(now);
    assert!(
        taken.ends_with(&Vec::from_iter(15_001..=15_010)) && taken.len() < 1250,
        "{}",
        taken.len()
    );
    rest(&mut looper, &mut now);
    db.run("DELETE FROM t");
    append(&db, "newer", 16_000);
    assert_eq!(looper.drain_ids(now), Vec::from_iter(1..=16_000));
}

#[test]
fn a_bare_cursor_of_rowids_repeats_nothing_and_then_notices_reuse() {
    let db = Db::sqlite();
    let mut looper = outbox(&db, 2000);
    looper.positions = [("cursor".to_owned(), br#"{"id":2001}"#.to_vec())].into();
    looper.restart();
    assert!(looper.drain(NOW).is_empty());
    db.run("DELETE FROM t WHERE id = 2000");
    append(&db, "new", 2);
    assert_eq!(looper.drain_ids(NOW), [2000, 2001]);
}

#[test]
fn random_deletions_and_restarts_give_each_row_of_an_outbox_once() {
    let db = Db::sqlite();
    let (mut looper, mut random) = (outbox(&db, 1), fastrand::Rng::with_seed(3));
    looper.limit = 7;
    let mut taken = Vec::new();
    for step in 0..150 {
        let operator = [">", ">", "<", "="][random.usize(..4)];
        db.run(&format!("DELETE FROM t WHERE id {operator} {}", random.u8(0..40)));
        append(&db, &step.to_string(), random.i64(1..15));
        for _ in 0..random.u8(0..4) {
            let batch = looper.poll(NOW + step * 9000).unwrap().batch;
            taken.extend(batch.iter().map(|task| str::from_utf8(task.value).unwrap().to_owned()));
        }
        if random.bool() {
            looper.restart();
            taken.extend(looper.drain(NOW + step * 9000));
            let missed =
                db.rows("t").into_iter().find(|row| !taken.contains(row) && !row.contains("old"));
            assert_eq!(missed, None);
        }
    }
    assert_eq!(HashSet::<&String>::from_iter(&taken).len(), taken.len());
}
