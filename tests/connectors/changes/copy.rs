//! A sink with `changes = true`.

use super::*;

const COLUMNS: &str = "(id integer PRIMARY KEY, name text UNIQUE, body text NOT NULL)";

fn sink(target: &Database) -> String {
    format!("sinks.out = {{ sql = '{}', table = 'copy', changes = true }}", target.url())
}

/// The copy is in the same database, or in `target`.
fn a_copy_follows(target: Option<Database>) {
    let (database, folder) = following(
        &format!(
            "CREATE TABLE t {COLUMNS}; INSERT INTO t SELECT n, n, n || {LARGE} FROM generate_series(1, 9) AS n"
        ),
        "t",
    );
    let target = target.as_ref().unwrap_or(&database);
    target.run(&format!("CREATE TABLE copy {COLUMNS}"));
    folder.configure(&(source(&database, "t") + &sink(target)));
    for sql in [
        "",
        "UPDATE t SET name = 'x' WHERE id = 1; UPDATE t SET name = '1' WHERE id = 2; UPDATE t SET id = id",
        "UPDATE t SET id = 0 WHERE id = 3; UPDATE t SET id = 3 WHERE id = 4; UPDATE t SET id = 4 WHERE id = 0",
        "UPDATE t SET id = 15 WHERE id = 5; UPDATE t SET name = NULL WHERE id = 15; DELETE FROM t WHERE id > 7",
        "INSERT INTO t VALUES (20, '', ''); TRUNCATE t; INSERT INTO t VALUES (1, '', 'a'); UPDATE t SET body = 'b'",
    ] {
        database.run(sql);
        run(&folder);
        assert!(rows(target, "copy") == rows(&database, "t"), "{sql}");
    }

    let _host = folder.serve();
    database.run("UPDATE t SET body = 'c'; ALTER TABLE t ADD n integer; UPDATE t SET n = 1");
    until("the sink to pause", || {
        node(&folder, "out")["problem"].to_string().contains("add the column")
    });
    database.run("DELETE FROM t; INSERT INTO t VALUES (2, '', '', 0); UPDATE t SET n = 2");
    until("the changes to wait", || node(&folder, "out")["held"] == 4);
    target.run("ALTER TABLE copy ADD n integer");
    until("the sink to go on", || node(&folder, "out")["held"] == 0);
    assert_eq!(rows(target, "copy"), rows(&database, "t"));
    assert_eq!(scrap(&folder).len(), 0);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_postgres_copy_follows() {
    a_copy_follows(None);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_sqlite_copy_follows() {
    a_copy_follows(Some(Database::sqlite()));
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_copy_tells_json_null_from_null() {
    let (database, folder) = following(
        r#"CREATE TABLE t (id integer PRIMARY KEY, value jsonb); CREATE TABLE copy (LIKE t INCLUDING ALL);
           INSERT INTO t VALUES (1, 'null'), (2, NULL), (3, '""')"#,
        "t",
    );
    folder.configure(&(source(&database, "t") + &sink(&database)));
    run(&folder);
    database.run("INSERT INTO t SELECT id + 3, value FROM t");
    run(&folder);
    let values =
        database.server().column("SELECT coalesce(value::text, '-') FROM copy ORDER BY id");
    assert_eq!(values, ["null", "-", r#""""#].repeat(2));
}

#[test]
fn a_copy_needs_a_key_and_scraps_only_what_is_no_change() {
    let target = Database::sqlite();
    target.run("CREATE TABLE copy (id integer UNIQUE, n integer)");
    let folder = Folder::with_config(&format!(
        "sources.in = {{ file = 'in.jsonl', to = 'out' }}\n{}",
        sink(&target)
    ));
    let changes = [
        r#"{"op":"insert","after":{"id":1,"n":1}}"#,
        r#"{"op":"insert","after":{"id":2,"n":2}}"#,
        r#"{"id":3}"#,
        r#"{"op":"delete","before":{"n":1}}"#,
        r#"{"op":"delete","before":{"id":2,"gone":0}}"#,
    ];
    folder.write("in.jsonl", changes.join("\n") + "\n");
    assert_has(folder.run(&["run", "--once"]).exits(2).stderr, "has no primary key");
    amend(&folder, "changes = true", "changes = true, upsert = 'id'");
    folder.run(&["run", "--once"]);
    assert_eq!(rows(&target, "copy"), [r#"{"id":1,"n":1}"#]);
    assert_eq!(scrap(&folder).len(), 2);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn each_table_reaches_its_own_copy_by_its_label() {
    let (database, folder) = following(
        "CREATE TABLE a (id integer PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO a VALUES (1)",
        "a b",
    );
    let target = Database::sqlite();
    target.run("CREATE TABLE a (id integer PRIMARY KEY); CREATE TABLE b (id integer PRIMARY KEY)");
    let sink = |name| {
        format!("sinks.{name} = {{ sql = '{}', table = '{name}', changes = true }}\n", target.url())
    };
    let stage =
        r#"stages.out = { route = '$label | ltrimstr("public.")', to = { a = "a", b = "b" } }"#;
    folder.configure(&(source(&database, "a b") + &sink("a") + &sink("b") + stage));
    run(&folder);
    database.run("INSERT INTO b VALUES (2); TRUNCATE a, b; INSERT INTO a VALUES (3); INSERT INTO b VALUES (4)");
    run(&folder);
    assert_eq!([rows(&target, "a"), rows(&target, "b")], [[r#"{"id":3}"#], [r#"{"id":4}"#]]);
}
