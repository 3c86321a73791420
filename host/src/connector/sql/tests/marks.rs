//! A crash is a new sink, opened with an earlier checkpoint.

use super::*;

on_each!(
    a_crash_repeats_no_row_however_the_batches_fall,
    equal_messages_are_each_inserted,
    marks_go_once_their_checkpoint_is_committed,
    a_commit_that_lands_after_the_restart_is_not_repeated,
);

const TABLE: &str = "CREATE TABLE t (n integer CHECK (n > 0))";

fn open(db: &Db, checkpoint: Option<&[u8]>) -> (SqlSink, Vec<u8>) {
    let mut sink = db.sink("t", &[]);
    let checkpoint = sink.open(checkpoint, true).unwrap().unwrap();
    (sink, checkpoint)
}

fn numbers(numbers: &[i32]) -> Batch {
    let rows = Vec::from_iter(numbers.iter().map(|n| format!(r#"{{"n":{n}}}"#)));
    batch(&Vec::from_iter(rows.iter().map(String::as_str)))
}

/// Returns the checkpoint.
fn insert(sink: &mut SqlSink, rows: &[i32]) -> Vec<u8> {
    let handled = handle(sink, &numbers(rows));
    assert_eq!(handled.faults, []);
    handled.checkpoint.unwrap()
}

fn stored(db: &Db) -> String {
    db.column("SELECT n FROM t ORDER BY n").join(" ")
}

fn a_crash_repeats_no_row_however_the_batches_fall(db: &Db) {
    db.run(TABLE);
    let (mut sink, first) = open(db, None);
    insert(&mut sink, &[1, 2]);
    assert_eq!(handle(&mut sink, &numbers(&[3, -1, 4])).faults.len(), 1);

    let (mut sink, _) = open(db, Some(&first));
    let second = insert(&mut sink, &[1]);
    insert(&mut sink, &[2, 5]);

    let (mut sink, _) = open(db, Some(&second));
    assert!(sink.deliver_all(&numbers(&[2, 3, -1])).unwrap_err().is_final());
    sink.deliver_all(&numbers(&[2, 3, 4, 5, 6])).unwrap();
    assert_eq!(stored(db), "1 2 3 4 5 6");
}

fn equal_messages_are_each_inserted(db: &Db) {
    db.run(TABLE);
    let (mut sink, _) = open(db, None);
    let done = insert(&mut sink, &[1]);
    insert(&mut sink, &[2, 2]);
    insert(&mut open(db, Some(&done)).0, &[2, 2, 2, 1]);
    assert_eq!(stored(db), "1 1 2 2 2");
    // Another store's sink, or one that was of another kind, owes nothing to these marks.
    insert(&mut open(db, Some(b"other")).0, &[1]);
    assert_eq!(stored(db), "1 1 1 2 2 2");
}

fn marks_go_once_their_checkpoint_is_committed(db: &Db) {
    db.run(TABLE);
    let marks = || db.column("SELECT number FROM millrace_marks ORDER BY number");
    let (mut sink, _) = open(db, None);
    let first = insert(&mut sink, &[1]);
    insert(&mut sink, &[2]);
    assert_eq!(marks(), ["1", "2"]);
    sink.committed(&first);
    let last = insert(&mut sink, &[3]);
    assert_eq!(marks(), ["2", "3"]);
    open(db, Some(&last));
    assert!(marks().is_empty());
}

fn a_commit_that_lands_after_the_restart_is_not_repeated(db: &Db) {
    db.run(TABLE);
    let (mut dying, checkpoint) = open(db, None);
    let (mut sink, _) = open(db, Some(&checkpoint));
    insert(&mut dying, &[1]);
    assert_eq!(handle(&mut sink, &numbers(&[1])).faults[0].1.kind, FaultKind::Unavailable);
    insert(&mut sink, &[1, 2]);
    assert_eq!(stored(db), "1 2");
}

#[test]
#[ignore = "installs PostgreSQL"]
fn a_table_of_marks_that_cannot_be_made_is_refused_with_its_ddl() {
    let db = Db::postgres();
    db.run(&format!(
        "CREATE SCHEMA shop; CREATE TABLE shop.t (n integer); CREATE ROLE clerk LOGIN PASSWORD '{}';
         GRANT USAGE ON SCHEMA shop TO clerk; GRANT INSERT ON shop.t TO clerk",
        server::PASSWORD
    ));
    let spec = SqlSinkSpec { database: db.as_user("clerk"), ..db.sink_spec("shop.t", &[]) };
    let refusal = SqlSink::new(&spec).open(None, false).unwrap_err();
    assert_fault(&refusal, FaultKind::Failed, "`mark = false`");
    assert_eq!(
        SqlSink::new(&SqlSinkSpec { mark: false, ..spec.clone() }).open(None, false),
        Ok(None)
    );

    db.run(refusal.error.split('`').find(|part| part.starts_with("CREATE TABLE")).unwrap());
    db.run("GRANT SELECT, INSERT, DELETE ON shop.millrace_marks TO clerk");
    let mut sink = SqlSink::new(&spec);
    sink.open(None, false).unwrap();
    insert(&mut sink, &[1]);
    assert_eq!(db.column("SELECT number::text FROM shop.millrace_marks"), ["1"]);
}
