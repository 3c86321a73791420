use super::*;
use crate::connector::sql::query::Query;
use crate::connector::sql::stage::{Rows, Shared, SqlStage, SqlStageSpec};
use crate::message::field::FieldPath;

on_each!(
    parameters_are_bound_and_the_row_goes_into_a_field,
    a_bad_message_fails_alone,
    no_row_is_routed_or_fails,
    all_rows_come_in_order_within_a_bound,
    a_query_that_cannot_run_is_refused_at_the_start,
    a_table_that_goes_is_an_outage,
    only_rows_that_were_found_are_cached,
    a_slow_query_is_stopped_and_tried_again,
);

const PEOPLE: &str = "CREATE TABLE people (id integer PRIMARY KEY, name text);
    INSERT INTO people VALUES (1, 'Ann'), (2, 'O''Neil'), (3, NULL)";
const BY_ID: &str = "SELECT name FROM people WHERE id = :id";

pub fn spec(db: &Db, query: &str) -> SqlStageSpec {
    SqlStageSpec {
        database: db.database.clone(),
        query: Query::parse(query, &*db.database.0).unwrap(),
        into: None,
        rows: Rows::First,
        routes_missing: false,
        timeout: TIMEOUT,
        shared: Shared::new(None),
    }
}

/// For each message, its output's name and value, or its fault's kind and text.
pub fn run(stage: &mut SqlStage, values: &[&str]) -> Vec<String> {
    let mut out = Handled::new(Id::default());
    stage.handle(&batch(values), &mut out).unwrap();
    let mut found = vec![String::new(); values.len()];
    for output in &out.outputs {
        for (message, parent) in output.batch.iter().zip(&output.parents) {
            let value = str::from_utf8(message.value).unwrap();
            found[*parent as usize] += &format!("{} {value}", output.name);
        }
    }
    for (index, fault) in &out.faults {
        found[*index as usize] += &format!("{:?} {fault}", fault.kind);
    }
    found
}

#[track_caller]
pub fn assert_starts(found: Vec<String>, starts: &[&str]) {
    assert_eq!(found.len(), starts.len());
    assert!(found.iter().zip(starts).all(|(found, start)| found.starts_with(start)), "{found:#?}");
}

fn parameters_are_bound_and_the_row_goes_into_a_field(db: &Db) {
    db.run(PEOPLE);
    let query = "SELECT id, ':id' AS tag FROM people -- by :either
                 WHERE id = :id OR name = :who.name ORDER BY id;";
    let into = Some(FieldPath::new("found.person"));
    let spec = SqlStageSpec { into, routes_missing: true, ..spec(db, query) };
    let values = [
        r#"{"id":"3","who":{"name":null},"n":1.10}"#,
        r#"{"id":null,"who.name":"O'Neil"}"#,
        r#"{"id":0,"who":{"name":"x' OR '1'='1"}}"#,
    ];
    let expected = [
        r#"default {"id":"3","who":{"name":null},"n":1.10,"found":{"person":{"id":3,"tag":":id"}}}"#,
        r#"default {"id":null,"who.name":"O'Neil","found":{"person":{"id":2,"tag":":id"}}}"#,
        &format!("missing {}", values[2]),
    ];
    assert_eq!(run(&mut SqlStage::new(&spec), &values), expected);
}

fn a_bad_message_fails_alone(db: &Db) {
    db.run(PEOPLE);
    let integer = db.either("bigint", "signed");
    let query = &format!("SELECT name FROM people WHERE id = abs(CAST(:id AS {integer}))");
    let values = ["{}", "[1]", "{", r#"{"id":-9223372036854775808}"#, r#"{"id":-1}"#];
    let starts = [
        "Failed the value has no field `id`",
        "Failed cannot bind `:id`: the value is not a JSON object",
        "Failed cannot bind `:id`: the value is not JSON",
        "Failed ",
        r#"default {"name":"Ann"}"#,
    ];
    assert_starts(run(&mut SqlStage::new(&spec(db, query)), &values), &starts);
}

fn no_row_is_routed_or_fails(db: &Db) {
    db.run(PEOPLE);
    for (rows, routes_missing, start) in [
        (
            Rows::First,
            false,
            "Failed the query found no row; to send such messages on, add `missing`",
        ),
        (Rows::First, true, r#"missing {"id": 9}"#),
        (Rows::All, false, "default []"),
        (Rows::All, true, r#"missing {"id": 9}"#),
    ] {
        let spec = SqlStageSpec { rows, routes_missing, ..spec(db, BY_ID) };
        assert_starts(run(&mut SqlStage::new(&spec), &[r#"{"id": 9}"#]), &[start]);
    }
}

fn all_rows_come_in_order_within_a_bound(db: &Db) {
    db.run(PEOPLE);
    let query = series("n", 1, 20_000) + " WHERE n <= :most ORDER BY n DESC";
    let mut stage = SqlStage::new(&SqlStageSpec { rows: Rows::All, ..spec(db, &query) });
    let found = run(&mut stage, &[r#"{"most":10001}"#, r#"{"most":10000}"#, r#"{"most":2}"#]);
    let starts = [
        "Failed the query gives more than 10000 rows",
        r#"default [{"n":10000},"#,
        r#"default [{"n":2},{"n":1}]"#,
    ];
    assert_starts(found, &starts);
}

fn a_query_that_cannot_run_is_refused_at_the_start(db: &Db) {
    db.run(PEOPLE);
    let deletes = match db.is_sqlite() {
        true => "WITH n AS (SELECT 1) DELETE FROM people RETURNING id",
        false => db.either(
            "WITH n AS (DELETE FROM people RETURNING id) SELECT * FROM n",
            "WITH n AS (SELECT 1) DELETE FROM people",
        ),
    };
    let unnamed = db.either("SELECT ?", "SELECT :a, @b:c");
    for query in ["SELECT nmae FROM people", "SELECT * FROM nobody", "SELECT 'a", unnamed, deletes]
    {
        let fault = SqlStage::new(&spec(db, query)).open(None, false).unwrap_err();
        assert_fault(&fault, FaultKind::Failed, "cannot run `query`");
    }
    assert_eq!(db.rows("people").len(), 3);
}

fn a_table_that_goes_is_an_outage(db: &Db) {
    db.run(PEOPLE);
    let spec = SqlStageSpec { shared: Shared::new(Some(Duration::MAX)), ..spec(db, BY_ID) };
    let (mut stage, known, new) = (SqlStage::new(&spec), r#"{"id":1}"#, r#"{"id":2}"#);
    stage.open(None, false).unwrap();
    assert_starts(run(&mut stage, &[known]), &["default"]);
    db.run("ALTER TABLE people RENAME TO gone");
    assert_starts(run(&mut stage, &[new, known]), &["Unavailable cannot run", "Deferred"]);

    let mut late_worker = SqlStage::new(&spec);
    late_worker.open(None, false).unwrap();
    assert_starts(run(&mut late_worker, &[known, new]), &["default", "Unavailable"]);
    db.run("ALTER TABLE gone RENAME TO people");
    assert_starts(run(&mut stage, &[new, known]), &["default", "default"]);
}

fn only_rows_that_were_found_are_cached(db: &Db) {
    db.run(PEOPLE);
    let spec = SqlStageSpec { shared: Shared::new(Some(Duration::MAX)), ..spec(db, BY_ID) };
    run(&mut SqlStage::new(&spec), &[r#"{"id":1}"#, r#"{"id":4}"#]);
    db.run("INSERT INTO people VALUES (4, ''); UPDATE people SET name = 'new'");
    let found = run(&mut SqlStage::new(&spec), &[r#"{"id":1,"other":0}"#, r#"{"id":4}"#]);
    assert_eq!(found, [r#"default {"name":"Ann"}"#, r#"default {"name":"new"}"#]);
}

fn a_slow_query_is_stopped_and_tried_again(db: &Db) {
    db.run(PEOPLE);
    let query = "WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n FROM s WHERE :endless)
                 SELECT count(*) AS n FROM s";
    let mut stage =
        SqlStage::new(&SqlStageSpec { timeout: Duration::from_secs(2), ..spec(db, query) });
    let (endless, quick) = (r#"{"endless":true}"#, r#"{"endless":false}"#);
    assert_starts(run(&mut stage, &[endless, quick]), &["Retry", "Deferred"]);
    assert_eq!(run(&mut stage, &[quick]), [r#"default {"n":1}"#]);
}

#[test]
fn a_sqlite_file_that_is_renamed_over_the_old_one_is_read() {
    let db = Db::sqlite();
    db.run(PEOPLE);
    let mut stage = SqlStage::new(&spec(&db, BY_ID));
    assert_eq!(run(&mut stage, &[r#"{"id":1}"#]), [r#"default {"name":"Ann"}"#]);
    db.replace(&PEOPLE.replace("Ann", "Bo"));
    assert_eq!(run(&mut stage, &[r#"{"id":1}"#]), [r#"default {"name":"Bo"}"#]);
    std::fs::remove_file(db.folder.path().join("shop.db")).unwrap();
    assert_starts(run(&mut stage, &[r#"{"id":1}"#]), &["Unavailable"]);
}

#[test]
#[ignore = "installs PostgreSQL"]
fn postgres_reads_parameters_as_their_columns_types_and_never_writes() {
    let db = Db::postgres();
    db.run(
        "CREATE TABLE t (at timestamptz, price numeric, doc jsonb); CREATE SEQUENCE s;
         INSERT INTO t VALUES ('2026-03-01 10:00Z', 1.10, '{\"a\":1}')",
    );
    let query = "SELECT * FROM t WHERE at = :at AND price = :price AND doc @> :doc";
    let value = r#"{"at":"2026-03-01T10:00:00","price":1.1,"doc":{"a":1}}"#;
    let row = r#"default {"at":"2026-03-01T10:00:00+00:00","price":1.10,"doc":{"a": 1}}"#;
    let mut stage = SqlStage::new(&spec(&db, query));
    assert_eq!(run(&mut stage, &[value]), [row]);
    db.server.as_ref().unwrap().restart();
    assert_starts(run(&mut stage, &[value]), &["Unavailable"]);
    assert_eq!(run(&mut stage, &[value]), [row]);

    let found = run(&mut SqlStage::new(&spec(&db, "SELECT nextval('s')")), &["{}"]);
    assert!(found[0].contains("read-only transaction"), "{found:?}");
}

#[test]
fn only_a_colon_outside_quotes_comments_and_casts_begins_a_parameter() {
    let parse = |url, text| {
        let query = Query::parse(text, &*Database::parse(url, Path::new(""), None).unwrap().0)?;
        Ok::<_, String>(format!("{} {:?}", query.sql, query.fields))
    };
    let (sqlite, postgres, mysql) = ("sqlite:a", "postgres://host/a", "mysql://host/a");
    for (url, text, expected) in [
        (sqlite, "select :a, :é.b_1, :a; -- :c", r#"select ?1, ?2, ?1 ["a", "é.b_1"]"#),
        (
            sqlite,
            r#"select ':a'':b;', ":c", [:d], `:e`"#,
            r#"select ':a'':b;', ":c", [:d], `:e` []"#,
        ),
        (sqlite, "/* /* :a */ select '\\', :b", r#"select '\', ?1 ["b"]"#),
        (
            postgres,
            "select :a::int, b[lo:hi], c[:d]",
            r#"select $1::int, b[lo:hi], c[$2] ["a", "d"]"#,
        ),
        (postgres, "/* /* */ :a */ select $$:b$$, $x$ $$ :c$x$", "select $$:b$$, $x$ $$ :c$x$ []"),
        (postgres, r"select E'\':a''\':b', a$b$ = :c", r#"select E'\':a''\':b', a$b$ = $1 ["c"]"#),
        (postgres, "select 1 # :a", r#"select 1 # $1 ["a"]"#),
        (mysql, r#"select '\':a', "\":b", `\`, :c # :d"#, r#"select '\':a', "\":b", `\`, ? ["c"]"#),
        (mysql, "select :a--:a -- :b", r#"select ?--? ["a", "a"]"#),
    ] {
        assert_eq!(parse(url, text).unwrap(), expected);
    }
    for (text, fix) in [
        ("delete from t", "only reads"),
        ("-- select", "only reads"),
        ("select 1; select 2", "one statement"),
        ("select :a, $1", "as in `:id`"),
    ] {
        assert!(parse(postgres, text).unwrap_err().contains(fix), "{text}");
    }
}
