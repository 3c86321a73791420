use super::*;

on_both!(
    an_upsert_changes_only_the_columns_given_and_the_last_wins,
    a_bad_row_fails_alone,
    names_and_values_are_never_read_as_sql,
    a_table_that_is_not_ready_blames_no_row,
);

fn an_upsert_changes_only_the_columns_given_and_the_last_wins(db: &Db) {
    db.run("CREATE TABLE t (id integer PRIMARY KEY, a text, b text DEFAULT 'none')");
    let rows = [
        r#"{"id":1,"a":"x"}"#,
        r#"{"id":1,"a":"y"}"#,
        r#"{"ID":"2","b":null}"#,
        r#"{"id":2,"a":"z"}"#,
        r#"{"id":1}"#,
    ];
    let mut sink = db.sink("t", &["id"]);
    for _ in 0..2 {
        assert_eq!(write(&mut sink, &rows), []);
        assert_eq!(
            db.rows("t"),
            [r#"{"id":1,"a":"y","b":"none"}"#, r#"{"id":2,"a":"z","b":null}"#]
        );
    }
    assert_fault(&write(&mut sink, &[r#"{"a":"x"}"#])[0].1, FaultKind::Failed, "no value for `id`");
}

fn a_bad_row_fails_alone(db: &Db) {
    db.run(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer CHECK (n > 0),
             parent integer REFERENCES t (id) DEFERRABLE INITIALLY DEFERRED,
             twice integer GENERATED ALWAYS AS (n * 2) STORED)",
    );
    let bad = [
        (r#"{"id":1}"#, "unique"),
        (r#"{"id":90,"n":0}"#, "check"),
        (r#"{"id":91,"parent":404}"#, "foreign key"),
        (r#"{"id":"ninety"}"#, "type"),
        (r#"{"id":92,"twice":2}"#, "computes"),
        (r#"{"id":93,"m":1}"#, "no column `m`; it has `id`, `n`"),
        (r#"{"id":94,"ID":95}"#, "two fields"),
        ("[1]", "json object"),
        ("{}", "json object"),
    ];
    let good: Vec<_> = (1..=bad.len()).map(|id| format!(r#"{{"id":{id}}}"#)).collect();
    let mixed: Vec<_> = good.iter().zip(bad).flat_map(|(good, (bad, _))| [good, bad]).collect();
    let faults = write(&mut db.sink("t", &[]), &mixed);
    assert_eq!(Vec::from_iter(faults.iter().map(|fault| fault.0)), [1, 3, 5, 7, 9, 11, 13, 15, 17]);
    for ((_, fault), (_, why)) in faults.iter().zip(bad) {
        assert_fault(fault, FaultKind::Failed, why);
    }
    assert_eq!(db.rows("t").len(), good.len());
}

fn names_and_values_are_never_read_as_sql(db: &Db) {
    db.run(r#"CREATE TABLE "order ""x""; --" ("select" text PRIMARY KEY, "a""b ?1 $1" text)"#);
    let table = r#"order "x"; --"#;
    let row = |n| format!(r#"{{"select":"{n}'); DROP TABLE t; --\\","a\"b ?1 $1":"é\n"}}"#);
    let rows = [1, 2, 3].map(row);
    assert_eq!(write(&mut db.sink(table, &["select"]), &rows.each_ref().map(|row| &**row)), []);
    assert_eq!(db.rows(table), rows);
}

fn a_table_that_is_not_ready_blames_no_row(db: &Db) {
    let mut sink = db.sink("t", &["id"]);
    for (step, why) in [
        ("CREATE TABLE other (id integer)", "no table"),
        ("CREATE TABLE t (id integer)", "on conflict"),
    ] {
        db.run(step);
        let faults = write(&mut sink, &[r#"{"id":1}"#, r#"{"id":2}"#]);
        assert_eq!(faults.len(), 2);
        faults.iter().for_each(|(_, fault)| assert_fault(fault, FaultKind::Unavailable, why));
    }
    db.run("CREATE UNIQUE INDEX by_id ON t (id)");
    assert_eq!(write(&mut sink, &[r#"{"id":1}"#]), []);
    db.run("ALTER TABLE t ADD COLUMN added text");
    assert_eq!(write(&mut sink, &[r#"{"id":1,"added":"x"}"#]), []);
}

/// Writes a row that has `json` in a column of `type_name`, and reads that column back.
fn round_trip(db: &Db, type_name: &str, json: &str) -> Result<String, Fault> {
    db.run(&format!(
        "DROP TABLE IF EXISTS t; CREATE TABLE t (id integer PRIMARY KEY, v {type_name})"
    ));
    match write(&mut db.sink("t", &[]), &[&format!(r#"{{"id":1,"v":{json}}}"#)]).pop() {
        Some((_, fault)) => Err(fault),
        None => Ok(db.rows("t")[0]
            .strip_prefix(r#"{"id":1,"v":"#)
            .unwrap()
            .strip_suffix('}')
            .unwrap()
            .into()),
    }
}

#[test]
fn sqlite_keeps_a_value_exactly_or_refuses_it() {
    let db = Db::sqlite();
    for (type_name, json) in [
        ("INTEGER", "9223372036854775807"),
        ("INTEGER", "null"),
        ("NUMERIC(10,2)", "1234567.89"),
        ("REAL", "0.30000000000000004"),
        ("REAL", "-9e999"),
        ("TEXT", r#""007""#),
        ("", r#""007""#),
        ("DATETIME", r#""2026-01-01T00:00:00.000001+09:00""#),
        ("BLOB", r#""\\x00ff""#),
    ] {
        assert_eq!(round_trip(&db, type_name, json).unwrap(), json);
    }
    for long in ["12345678901234567890.10", "9223372036854775809", "1234567890123456800.0"] {
        assert_eq!(round_trip(&db, "TEXT", long).unwrap(), format!(r#""{long}""#));
        for json in [long, &format!(r#""{long}""#)] {
            assert_fault(
                &round_trip(&db, "DECIMAL", json).unwrap_err(),
                FaultKind::Failed,
                "round",
            );
        }
    }
    let unparsed = round_trip(&db, "TEXT CHECK (json(v) NOT NULL)", r#""{""#).unwrap_err();
    assert_fault(&unparsed, FaultKind::Failed, "malformed json");
    assert_eq!(round_trip(&db, "BOOLEAN", "true").unwrap(), "1");
    assert_eq!(round_trip(&db, "TEXT", r#"{"a":1.0}"#).unwrap(), r#""{\"a\":1.0}""#);
}

#[test]
#[ignore = "installs PostgreSQL"]
fn postgres_keeps_a_value_exactly_or_refuses_it() {
    let db = Db::postgres();
    for (type_name, json) in [
        ("bigint", "9223372036854775807"),
        ("bigint", "null"),
        ("numeric", "123456789012345678901234567890.123456789012345678900"),
        ("numeric(10,2)", "19.90"),
        ("float8", "0.30000000000000004"),
        ("boolean", "true"),
        ("timestamptz", r#""2026-01-01T00:00:00.000001+00:00""#),
        ("timestamp", r#""2026-01-01T23:59:59.999999""#),
        ("date", r#""2026-02-28""#),
        ("interval", r#""P1DT2H""#),
        ("bytea", r#""\\x00ff""#),
        ("integer[]", "[1,null,3]"),
        ("jsonb", r#"{"a": 1.10}"#),
    ] {
        assert_eq!(round_trip(&db, type_name, json).unwrap(), json);
    }
    for (type_name, json) in
        [("varchar(2)", r#""abc""#), ("integer", "1.5"), ("text", r#""\u0000""#)]
    {
        assert_eq!(round_trip(&db, type_name, json).unwrap_err().kind, FaultKind::Failed);
    }
}
