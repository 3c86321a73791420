use std::time::Duration;

use super::*;

on_each!(
    an_upsert_changes_only_the_columns_given_and_the_last_wins,
    a_bad_row_fails_alone,
    names_and_values_are_never_read_as_sql,
    a_table_that_is_not_ready_blames_no_row,
    an_upsert_of_some_columns_works_beside_required_ones,
    an_empty_cell_is_null_unless_its_column_is_text,
);

fn an_upsert_changes_only_the_columns_given_and_the_last_wins(db: &Db) {
    db.run("CREATE TABLE t (id integer PRIMARY KEY, a text, b varchar(4) DEFAULT 'none')");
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
    db.run(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer CHECK (n > 0), parent integer,
             twice integer GENERATED ALWAYS AS (n * 2) STORED, FOREIGN KEY (parent) REFERENCES t (id) {})",
        db.either("DEFERRABLE INITIALLY DEFERRED", "")
    ));
    let bad = [
        (r#"{"id":1}"#, db.either("unique", "duplicate")),
        (r#"{"id":90,"n":0}"#, db.either("check", "constraint")),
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
    db.run(
        r#"CREATE TABLE "order ""x""; --" ("select" varchar(40) PRIMARY KEY, "a""b ?1 $1" text)"#,
    );
    let table = r#"order "x"; --"#;
    let row = |n| format!(r#"{{"select":"{n}'); DROP TABLE t; --\\","a\"b ?1 $1":"é\n"}}"#);
    let rows = [1, 2, 3].map(row);
    assert_eq!(write(&mut db.sink(table, &["select"]), &rows.each_ref().map(|row| &**row)), []);
    assert_eq!(Looper::new(db.spec(table, &["select"])).drain(0), rows);
}

fn a_table_that_is_not_ready_blames_no_row(db: &Db) {
    let mut sink = db.sink("t", &["id"]);
    for (step, why) in [
        ("CREATE TABLE other (id integer)", "no table"),
        ("CREATE TABLE t (id integer)", db.either("on conflict", "no unique key of `id`")),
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

fn an_upsert_of_some_columns_works_beside_required_ones(db: &Db) {
    db.run(
        "CREATE TABLE t (id integer NOT NULL PRIMARY KEY, code varchar(9) NOT NULL UNIQUE, name text NOT NULL, n integer);
         INSERT INTO t VALUES (1, 'a', 'Alder', 0), (2, 'b', 'Birch', 0)",
    );
    let faults = write(&mut db.sink("t", &["id"]), &[r#"{"id":1,"n":5}"#, r#"{"id":3,"n":6}"#]);
    assert_eq!((faults.len(), faults[0].0), (1, 1));
    assert_fault(&faults[0].1, FaultKind::Failed, db.either("null", "default value"));
    assert_eq!(write(&mut db.sink("t", &["code"]), &[r#"{"code":"b","n":7}"#]), []);
    assert_eq!(
        db.rows("t"),
        [
            r#"{"id":1,"code":"a","name":"Alder","n":5}"#,
            r#"{"id":2,"code":"b","name":"Birch","n":7}"#
        ]
    );
}

fn an_empty_cell_is_null_unless_its_column_is_text(db: &Db) {
    let (uuid, json) = db.either(("uuid", "jsonb"), ("binary(16)", "json"));
    for type_name in ["integer", "real", "numeric(4,2)", "date", "boolean", uuid, json] {
        assert_eq!(round_trip(db, type_name, r#""""#).unwrap(), "null");
        assert_eq!(db.column("SELECT 'x' FROM t WHERE v IS NULL").len(), 1);
    }
    for type_name in ["text", "varchar(3)"] {
        assert_eq!(round_trip(db, type_name, r#""""#).unwrap(), r#""""#);
    }
}

/// Makes two tables of `columns`, fills `t` with `rows`, and has a looper and a sink copy it to `copy`.
pub fn copy(db: &Db, columns: &str, rows: &str) {
    db.run(&format!(
        "CREATE TABLE t ({columns}); CREATE TABLE copy ({columns}); INSERT INTO t {rows}"
    ));
    let mut looper = Looper { limit: 100, ..Looper::new(db.spec("t", &[])) };
    let rows = looper.poll(0).unwrap().batch;
    for upsert in [&[][..], &["id"]] {
        assert_eq!(handle(&mut db.sink("copy", upsert), &rows).faults, []);
    }
}

#[test]
fn a_sqlite_blob_is_copied_as_one_whatever_its_column() {
    let db = Db::sqlite();
    copy(
        &db,
        "id integer PRIMARY KEY, a TEXT, b INTEGER, c UUID, d BLOB, e",
        r"VALUES (1, x'00ff', x'', x'31', x'02', x'03'), (2, '\x00ff', '\x', '\x31', '\x02', '\x03')",
    );
    let quoted =
        "SELECT concat_ws(' ', quote(a), quote(b), quote(c), quote(d), quote(e)) FROM copy";
    assert_eq!(
        db.column(quoted),
        ["X'00FF' X'' X'31' X'02' X'03'", r"'\x00ff' '\x' '\x31' '\x02' '\x03'"]
    );
    round_trip(&db, "BINARY(2)", r#""\\x00ff""#).unwrap();
    assert_eq!(db.column("SELECT quote(v) FROM t"), ["X'00FF'"]);
}

#[test]
#[ignore = "installs PostgreSQL"]
fn postgres_identities_and_json_nulls_are_copied_as_they_are() {
    let db = Db::postgres();
    copy(
        &db,
        "id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n integer GENERATED ALWAYS AS IDENTITY, a jsonb, b json",
        r#"OVERRIDING SYSTEM VALUE VALUES (7, 70, 'null', NULL), (8, 80, NULL, 'null'), (9, 90, '"x"', '[null]')"#,
    );
    assert_eq!(
        db.column("SELECT copy::text FROM copy ORDER BY id"),
        ["(7,70,null,)", "(8,80,,null)", r#"(9,90,"""x""",[null])"#]
    );
    assert_eq!(round_trip(&db, "jsonb NOT NULL", "null").unwrap(), "null");
}

#[test]
#[ignore = "installs PostgreSQL"]
fn postgres_blames_a_row_for_any_code_but_the_table_for_a_privilege() {
    let db = Db::postgres();
    db.run(&format!(
        "CREATE EXTENSION ltree; CREATE TABLE t (id integer PRIMARY KEY, path ltree);
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN RAISE 'not three' USING ERRCODE = 'ZX001'; END $$;
         CREATE TRIGGER refuse BEFORE INSERT ON t FOR EACH ROW WHEN (new.id = 3) EXECUTE FUNCTION refuse();
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY some_ids ON t USING (id <> 2);
         CREATE ROLE clerk LOGIN PASSWORD '{}'",
        server::PASSWORD
    ));
    let mut sink =
        SqlSink::new(&SqlSinkSpec { database: db.as_user("clerk"), ..db.sink_spec("t", &[]) });
    let rows =
        [r#"{"id":1}"#, r#"{"id":2}"#, r#"{"id":3}"#, r#"{"id":4,"path":"a..b"}"#, r#"{"id":5}"#];
    let faults = write(&mut sink, &rows);
    assert_eq!(faults.len(), rows.len());
    faults.iter().for_each(|(_, it)| assert_fault(it, FaultKind::Unavailable, "permission denied"));
    db.run("GRANT INSERT ON t TO clerk");
    let faults = write(&mut sink, &rows);
    assert_eq!(Vec::from_iter(faults.iter().map(|fault| fault.0)), [1, 2, 3]);
    for ((_, fault), why) in faults.iter().zip(["row-level security", "not three", "ltree"]) {
        assert_fault(fault, FaultKind::Failed, why);
    }
    assert_eq!(db.column("SELECT id::text FROM t ORDER BY id"), ["1", "5"]);
}

#[test]
#[ignore = "installs PostgreSQL"]
fn a_slow_batch_is_halved_but_a_locked_table_is_waited_for() {
    let db = Db::postgres();
    db.run(
        "CREATE TABLE t (id integer PRIMARY KEY); CREATE SEQUENCE timeouts;
         CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             PERFORM nextval('timeouts'), pg_sleep(600) FROM added HAVING count(*) > 2 OR min(id) < 0;
             RETURN NULL; END $$;
         CREATE TRIGGER dawdle AFTER INSERT ON t REFERENCING NEW TABLE AS added EXECUTE FUNCTION dawdle()",
    );
    let mut sink =
        SqlSink::new(&SqlSinkSpec { timeout: Duration::from_secs(2), ..db.sink_spec("t", &[]) });
    assert_eq!(write(&mut sink, &[r#"{"id":1}"#, r#"{"id":2}"#, r#"{"id":3}"#]), []);
    assert_eq!(
        (db.rows("t").len(), &*db.column("SELECT last_value::text FROM timeouts")[0]),
        (3, "1")
    );
    assert_fault(&write(&mut sink, &[r#"{"id":-1}"#])[0].1, FaultKind::Retry, "statement timeout");
    let other = db.server.as_ref().unwrap().session();
    other("BEGIN; LOCK t");
    assert_fault(&write(&mut sink, &[r#"{"id":4}"#])[0].1, FaultKind::Unavailable, "lock timeout");
}

/// Writes a row that has `json` in a column of `type_name`, and reads that column back.
pub fn round_trip(db: &Db, type_name: &str, json: &str) -> Result<String, Fault> {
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

#[test]
#[ignore = "installs PostgreSQL"]
fn postgres_writes_many_rows_as_it_does_few() {
    let db = Db::postgres();
    db.run(&format!(
        "CREATE TABLE few (id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a text, b bytea, c json,
             d numeric(4,1), e boolean, f integer[], g text DEFAULT 'none');
         CREATE TABLE many (LIKE few INCLUDING ALL); CREATE VIEW seen AS SELECT * FROM many;
         CREATE ROLE clerk LOGIN PASSWORD '{}'",
        server::PASSWORD
    ));
    let values = [
        r#""a":"\t\n\r\\.\\N é","b":"\\x00ff","c":{"k":
           "\\\n"},"d":1.25,"e":true,"f":"{1}""#,
        r#""a":"\\N","b":null,"c":"null","d":"","e":"no","f":null"#,
        r#""f":null,"e":null,"d":1e2,"c":null,"b":"","a":1,"a":"""#,
    ];
    let row = |id: usize| match id {
        700 => r#"{"id":700,"a":"\ud800","b":null,"c":null,"d":null,"e":null,"f":null}"#.to_owned(),
        1400 => r#"{"id":1400,"a":"","b":null,"c":null,"d":"x","e":null,"f":null}"#.to_owned(),
        2000 => r#"{"id":2000,"a":"","b":null,"c":null,"d":null,"e":null,"f":[1]}"#.to_owned(),
        _ => format!(r#"{{"id":{id},{}}}"#, values[id % 3]),
    };
    let rows = Vec::from_iter((0..=2000).map(row));
    let rows = Vec::from_iter(rows.iter().map(String::as_str));
    let failed = |table, rows: &[&str]| {
        Vec::from_iter(
            write(&mut db.sink(table, &[]), rows).into_iter().map(|(at, it)| (at, it.kind)),
        )
    };
    assert_eq!(failed("few", &rows[..3]), []);
    assert_eq!(failed("seen", &rows[1500..2000]), []);
    assert_eq!(
        failed("many", &rows[..1500]),
        [(700, FaultKind::Failed), (1400, FaultKind::Failed)]
    );
    let stored = |table| db.column(&format!("SELECT t::text FROM {table} AS t ORDER BY id"));
    assert_eq!((stored("many").len(), &stored("many")[..3]), (1998, &stored("few")[..]));
    assert_eq!(failed("few", &rows[1500..]), []);

    let mut sink =
        SqlSink::new(&SqlSinkSpec { database: db.as_user("clerk"), ..db.sink_spec("few", &[]) });
    assert_fault(
        &write(&mut sink, &rows[3..600])[0].1,
        FaultKind::Unavailable,
        "permission denied",
    );
}
