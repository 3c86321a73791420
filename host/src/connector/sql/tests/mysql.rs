//! What is peculiar to MySQL and MariaDB.

use std::time::Duration;

use super::fixture::{Flavor, PASSWORD};
use super::sink::{copy, round_trip};
use super::stage::{assert_starts, run, spec};
use super::*;
use crate::connector::sql::stage::SqlStage;

on_mysql!(
    a_value_is_kept_exactly_or_refused,
    times_are_read_and_written_in_utc,
    a_copy_has_the_same_values,
    any_type_of_key_is_a_cursor,
    cursors_that_differ_only_in_case_lose_no_row,
    an_upsert_never_overwrites_the_row_of_another_key,
    changes_are_applied_in_one_transaction,
    a_table_without_transactions_is_refused,
    statements_keep_within_the_servers_limits,
    a_privilege_or_a_lock_blames_no_row,
    a_deadlock_costs_no_row,
    a_stage_binds_exactly_and_never_writes,
);

fn a_value_is_kept_exactly_or_refused(db: &Db) {
    for (type_name, json) in [
        ("bigint unsigned", "18446744073709551615"),
        ("bigint", "-9223372036854775808"),
        ("decimal(65,30)", "12345678901234567890123456789012345.123456789012345678901234567890"),
        ("decimal(6,2) zerofill", "0.50"),
        ("float", "0.1"),
        ("double", "0.30000000000000004"),
        ("tinyint(1)", "2"),
        ("bit(64)", "18446744073709551615"),
        ("year", "2026"),
        ("varchar(4)", r#""😀\\'\u0000""#),
        ("varchar(4) CHARACTER SET latin1", r#""é""#),
        ("text", r#""\\x00ff""#),
        ("binary(2)", r#""\\x00ff""#),
        ("blob", r#""\\x""#),
        ("json", r#"{"a": [1, "é"]}"#),
        ("json", r#""text""#),
        ("json NOT NULL", "null"),
        ("enum('a','b')", r#""b""#),
        ("set('a','b')", r#""""#),
        ("date", r#""0000-00-00""#),
        ("datetime(6)", r#""9999-12-31T23:59:59.99999""#),
        ("timestamp NULL", r#""0000-00-00T00:00:00""#),
        ("time(1)", r#""-838:59:58.5""#),
    ] {
        assert_eq!(round_trip(db, type_name, json).as_deref(), Ok(json), "{type_name}");
    }
    for (type_name, json, stored) in [
        ("boolean", "true", "1"),
        ("bit(1)", r#""false""#, "0"),
        ("integer", r#""1.0e2""#, "100"),
        ("json", "[1,\n2]", "[1, 2]"),
    ] {
        assert_eq!(round_trip(db, type_name, json).as_deref(), Ok(stored), "{type_name}");
    }
    for (type_name, json) in [
        ("varchar(2)", r#""abc""#),
        ("varchar(2) CHARACTER SET utf8mb3", r#""😀""#),
        ("integer", "1.5"),
        ("tinyint", "128"),
        ("bigint unsigned", "-1"),
        ("bit(2)", "4"),
        ("decimal(3,1)", "100"),
        ("decimal(3,1)", r#""1x""#),
        ("enum('a')", r#""b""#),
        ("date", r#""2026-02-30""#),
        ("datetime", "1701011200"),
    ] {
        let refusal = round_trip(db, type_name, json).map_err(|fault| fault.kind);
        assert_eq!(refusal, Err(FaultKind::Failed), "{type_name}");
    }
}

fn times_are_read_and_written_in_utc(db: &Db) {
    for json in
        [r#""2026-03-01T19:00:00+09:00""#, r#""2026-03-01T10:00:00Z""#, r#""2026-03-01 10:00:00""#]
    {
        assert_eq!(round_trip(db, "datetime", json).unwrap(), r#""2026-03-01T10:00:00""#);
        assert_eq!(round_trip(db, "timestamp", json).unwrap(), r#""2026-03-01T10:00:00+00:00""#);
        assert_eq!(db.column("SELECT UNIX_TIMESTAMP(v) FROM t"), ["1772359200"]);
    }
}

fn a_copy_has_the_same_values(db: &Db) {
    copy(
        db,
        "id integer AUTO_INCREMENT PRIMARY KEY, a json, b json, p point",
        "VALUES (7, 'null', NULL, POINT(1, 2))",
    );
    assert_eq!(write(&mut db.sink("copy", &[]), &[r#"{"id":0}"#]), []);
    let rows = "SELECT CONCAT_WS(' ', id, a, b, ST_AsText(p)) FROM copy ORDER BY id";
    assert_eq!(db.column(rows), ["0", "7 null POINT(1 2)"]);
}

fn any_type_of_key_is_a_cursor(db: &Db) {
    for (type_name, values) in [
        ("bigint unsigned", "18446744073709551613, 18446744073709551614, 18446744073709551615"),
        (
            "decimal(30,25)",
            "1.0000000000000000000000001, 1.0000000000000000000000002, 1.0000000000000000000000003",
        ),
        ("float", "0.1, 0.2, 0.3"),
        ("bit(9)", "1, 49, 300"),
        ("binary(2)", "x'0001', x'80ff', x'ff00'"),
        ("varchar(3)", "'a', 'B', 'c'"),
        ("enum('c','b','a')", "'a', 'b', 'c'"),
        ("date", "'0000-00-00', '2026-00-00', '2026-03-01'"),
        (
            "timestamp(6)",
            "'0000-00-00', '2026-03-01 10:00:00.000001', '2026-03-01 10:00:00.000002'",
        ),
    ] {
        let rows = values
            .split(", ")
            .zip([1, 3, 5])
            .map(|(it, id)| format!("({id}, {it}), ({id} + 1, {it})"));
        db.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id integer, v {type_name} NOT NULL, PRIMARY KEY (v, id));
             INSERT INTO t VALUES {}",
            table::list(rows, |row| row)
        ));
        let mut looper = Looper { limit: 1, ..Looper::new(db.spec("shop.t", &["v"])) };
        let first = looper.poll(0).unwrap().batch.len();
        assert_eq!((first, looper.drain_ids(0)), (1, vec![2, 3, 4, 5, 6]), "{type_name}");
    }
}

fn cursors_that_differ_only_in_case_lose_no_row(db: &Db) {
    db.run("CREATE TABLE t (id integer, code varchar(3)); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'B')");
    let refusal = Looper::new(db.spec("t", &["code"])).poll(0).unwrap_err();
    assert_fault(&refusal, FaultKind::Unavailable, "add a column to `cursor`");
    assert_eq!(Looper::new(db.spec("t", &["code", "id"])).drain_ids(0), [1, 2, 3]);
}

fn an_upsert_never_overwrites_the_row_of_another_key(db: &Db) {
    db.run("CREATE TABLE t (id integer PRIMARY KEY, code varchar(3) UNIQUE, n integer); INSERT INTO t VALUES (1, 'a', 0)");
    let rows = [r#"{"id":2,"code":"A","n":2}"#, r#"{"id":3,"code":"c","n":3}"#];
    let faults = write(&mut db.sink("t", &["id"]), &rows);
    assert_eq!((faults.len(), faults[0].0), (1, 0));
    assert_fault(&faults[0].1, FaultKind::Failed, "other unique keys");
    assert_eq!(db.rows("t"), [r#"{"id":1,"code":"a","n":0}"#, rows[1]]);
}

fn changes_are_applied_in_one_transaction(db: &Db) {
    db.run("CREATE TABLE t (id integer PRIMARY KEY, a text, n integer CHECK (n > 0)); INSERT INTO t VALUES (9, '', 9)");
    let mut sink = SqlSink::new(&SqlSinkSpec { changes: true, ..db.sink_spec("t", &[]) });
    sink.open(None, false).unwrap();
    let changes = [
        r#"{"op":"truncate"}"#,
        r#"{"op":"snapshot","after":{"id":1,"a":"kept","n":1}}"#,
        r#"{"op":"insert","after":{"id":2,"a":"","n":2}}"#,
        r#"{"op":"insert","after":{"id":3,"a":"","n":3}}"#,
        r#"{"op":"update","after":{"id":1,"n":5},"unchanged":["a"]}"#,
        r#"{"op":"update","after":{"id":4,"n":5},"unchanged":["a"]}"#,
        r#"{"op":"delete","before":{"id":2,"a":""}}"#,
        r#"{"op":"delete","before":{"id":3}}"#,
        r#"{"op":"insert","after":{"id":5,"n":0}}"#,
    ];
    assert!(sink.deliver_all(&batch(&changes)).unwrap_err().is_final());
    assert_eq!(db.column("SELECT id FROM t"), ["9"]);
    sink.deliver_all(&batch(&changes[..8])).unwrap();
    assert_eq!(db.rows("t"), [r#"{"id":1,"a":"kept","n":5}"#]);
}

fn a_table_without_transactions_is_refused(db: &Db) {
    db.run(
        "CREATE TABLE t (id integer PRIMARY KEY) ENGINE = MyISAM; CREATE VIEW v AS SELECT * FROM t;
         INSERT INTO t VALUES (1); CREATE TABLE millrace_marks (sink text) ENGINE = MyISAM",
    );
    assert_eq!(Looper::new(db.spec("v", &["id"])).drain_ids(0), [1]);
    let refusal = |table| db.sink(table, &[]).open(None, false).unwrap_err();
    assert_fault(&refusal("v"), FaultKind::Failed, "is a view");
    assert_fault(&refusal("t"), FaultKind::Failed, "`alter table t engine = innodb`");
    db.run("ALTER TABLE t ENGINE = InnoDB");
    assert_fault(&refusal("t"), FaultKind::Failed, "`alter table millrace_marks engine = innodb`");
}

fn statements_keep_within_the_servers_limits(db: &Db) {
    let columns = table::list(0..70, |at| format!("c{at} integer"));
    db.run(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY, a longtext, b longtext, {columns});
         SET GLOBAL max_allowed_packet = 1048576"
    ));
    let mut sink = db.sink("t", &[]);
    sink.open(None, false).unwrap();
    let fields = table::list(0..70, |at| format!(r#""c{at}":1"#));
    let long = |id, bytes| format!(r#"{{"id":{id},"a":"{}"}}"#, "x".repeat(bytes));
    let wide = (10..1010).map(|id| format!(r#"{{"id":{id},{fields}}}"#));
    let rows = Vec::from_iter(
        [long(1, 700_000), long(2, 1 << 20), long(3, 700_000)].into_iter().chain(wide),
    );
    let faults = write(&mut sink, &Vec::from_iter(rows.iter().map(String::as_str)));
    assert_eq!((faults.len(), faults[0].0), (1, 1));
    assert_fault(&faults[0].1, FaultKind::Failed, "max_allowed_packet");
    db.run("UPDATE t SET b = a");
    assert_eq!(Looper { limit: 1000, ..Looper::new(db.spec("t", &[])) }.drain(0).len(), 1002);
    db.run("SET GLOBAL max_allowed_packet = DEFAULT");
}

fn a_privilege_or_a_lock_blames_no_row(db: &Db) {
    db.run(&format!(
        "CREATE TABLE t (id integer PRIMARY KEY); CREATE USER clerk IDENTIFIED BY '{PASSWORD}';
         GRANT SELECT ON t TO clerk;
         CREATE TRIGGER refuse BEFORE INSERT ON t FOR EACH ROW IF new.id = 2 THEN SIGNAL SQLSTATE 'ZX001'; END IF"
    ));
    let url = db.mysql().url().replace("//test:", "//clerk:");
    let (database, timeout) =
        (Database::parse(&url, Path::new(""), None).unwrap(), Duration::from_secs(3));
    let mut sink = SqlSink::new(&SqlSinkSpec { database, timeout, ..db.sink_spec("t", &[]) });
    let refusal = sink.open(None, false).unwrap_err();
    db.run(refusal.error.split('`').find(|part| part.starts_with("CREATE TABLE")).unwrap());
    db.run("GRANT SELECT, INSERT, DELETE ON millrace_marks TO clerk");
    let rows = [r#"{"id":1}"#, r#"{"id":2}"#];
    assert_fault(&write(&mut sink, &rows)[0].1, FaultKind::Unavailable, "insert command denied");
    db.run("GRANT INSERT ON t TO clerk");
    let mut other = db.session();
    other("BEGIN; INSERT INTO t VALUES (1)");
    assert_fault(&write(&mut sink, &rows)[0].1, FaultKind::Unavailable, "lock wait timeout");
    other("ROLLBACK");
    let faults = write(&mut sink, &rows);
    assert_eq!((faults.len(), faults[0].0, faults[0].1.kind), (1, 1, FaultKind::Failed));
    assert_eq!(db.column("SELECT id FROM t"), ["1"]);
}

fn a_deadlock_costs_no_row(db: &Db) {
    db.run("CREATE TABLE t (id integer PRIMARY KEY, n integer)");
    // The server rolls back the smaller transaction, which is the sink's.
    let mut other = db.session();
    other(&format!("BEGIN; INSERT INTO t {}", series("n, 0", 2, 100)));
    let mut sink = db.sink("t", &["id"]);
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let _runtime = RUNTIME.enter();
            write(&mut sink, &[r#"{"id":1,"n":1}"#, r#"{"id":2,"n":1}"#])
        });
        let first = "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; SELECT n FROM t WHERE id = 1";
        while db.column(first).is_empty() && !writing.is_finished() {}
        other("INSERT INTO t VALUES (1, 0); COMMIT");
        assert_eq!(writing.join().unwrap(), []);
    });
    assert_eq!(db.column("SELECT id FROM t WHERE n = 1 ORDER BY id"), ["1", "2"]);
}

fn a_stage_binds_exactly_and_never_writes(db: &Db) {
    db.run(
        "CREATE TABLE t (id bigint unsigned, code varchar(3), price decimal(30,25), at timestamp, bin binary(2), doc json);
         INSERT INTO t VALUES (18446744073709551615, 'a', 1.0000000000000000000000001, '2026-03-01 10:00', x'00ff', '[1]');
         CREATE FUNCTION wipe() RETURNS integer DETERMINISTIC BEGIN DELETE FROM t; RETURN 1; END",
    );
    let ask = |query: &str, value: &str| run(&mut SqlStage::new(&spec(db, query)), &[value]);
    let (found, none) = (r#"default {"doc":[1]}"#, "Failed the query found no row");
    for (column, json, start) in [
        ("id", "18446744073709551615", found),
        ("id", "18446744073709551614", none),
        ("id", r#""18446744073709551615x""#, "Failed MySQL: Truncated incorrect"),
        ("code", "0", none),
        ("price", "1.0000000000000000000000001", found),
        ("price", "1.0000000000000000000000002", none),
        ("at", r#""2026-03-01T19:00:00+09:00""#, found),
        ("bin", r#""\\x00ff""#, found),
    ] {
        let query = format!("SELECT doc FROM t WHERE {column} = :v LIMIT :n");
        let answer = ask(&query, &format!(r#"{{"v":{json},"n":1}}"#));
        assert!(answer[0].starts_with(start), "{column} = {json}: {answer:?}");
    }
    let quoted = r#"SELECT 'a\':b' AS `:c`, ":d" AS e, CONCAT(:f, :f) AS g # :h"#;
    assert_eq!(ask(quoted, r#"{"f":"x"}"#), [r#"default {":c":"a':b","e":":d","g":"xx"}"#]);

    let file = db.mysql().path("out");
    for query in ["SELECT wipe()", &format!("SELECT 1 INTO OUTFILE '{}'", file.display())] {
        let answer = ask(query, "{}");
        assert!(answer[0].contains("READ ONLY") || answer[0].contains("only reads"), "{answer:?}");
    }
    assert!(!file.exists());
    assert_starts(ask("SELECT count(*) AS n FROM t", "{}"), &[r#"default {"n":1}"#]);
}

#[test]
#[ignore = "installs MariaDB and MySQL"]
fn each_ssl_mode_checks_what_it_says_and_no_refusal_has_the_password() {
    let _runtime = RUNTIME.enter();
    let expect = |server: &fixture::Server, parameters: &str, expected: Result<bool, &str>| {
        let url = format!("{}?{parameters}", server.url());
        let connection = Database::parse(&url, &server.path(""), None).unwrap().connect();
        let cipher = connection.and_then(|mut it| it.query("SHOW STATUS LIKE 'Ssl_cipher'"));
        match (cipher.map(|rows| !rows[0][1].is_empty()), expected) {
            (Err(fault), Err(why)) => assert!(fault.error.contains(why), "{parameters}: {fault}"),
            (got, _) => assert_eq!(
                got.map_err(|fault| fault.error),
                expected.map_err(String::from),
                "{parameters}"
            ),
        }
    };
    let mut server = fixture::Server::start(Flavor::Mariadb);
    expect(&server, "", Ok(false));
    expect(&server, "ssl-mode=REQUIRED", Err("does not have this capability"));
    let wrong =
        Database::parse(&server.url().replace('@', "-wrong@"), Path::new(""), None).unwrap();
    let refusal = wrong.connect().err().unwrap();
    assert_fault(&refusal, FaultKind::Unavailable, "access denied");
    assert!(!refusal.error.contains(PASSWORD));

    let (certificate, key) = server::self_signed("127.0.0.1", false);
    let other = server::self_signed("127.0.0.1", false).0;
    for (name, text) in [("cert", certificate), ("key", key), ("other", other)] {
        std::fs::write(server.path(name), text).unwrap();
    }
    server.options =
        ["cert", "key"].map(|it| format!("--ssl-{it}={}", server.path(it).display())).into();
    server.restart();
    for trusted in [
        "",
        "ssl-mode=preferred",
        "ssl-mode=REQUIRED",
        "ssl-ca=cert",
        "ssl-mode=VERIFY_CA&ssl-ca=cert",
    ] {
        expect(&server, trusted, Ok(true));
    }
    for untrusted in ["ssl-ca=other", "ssl-mode=VERIFY_IDENTITY", "ssl-mode=REQUIRED&ssl-ca=other"]
    {
        expect(&server, untrusted, Err("ssl-ca=FILE"));
    }
    expect(&server, "ssl-ca=key", Err("no certificate"));

    let server = fixture::Server::start(Flavor::Mysql);
    expect(&server, "", Ok(true));
    expect(&server, "ssl-mode=DISABLED", Ok(false));
    expect(&server, "ssl-ca=data/ca.pem", Err("ssl-ca=FILE"));
}

#[test]
#[ignore = "installs MariaDB"]
fn a_nodes_own_tls_checks_the_server_and_shows_a_certificate() {
    let _runtime = RUNTIME.enter();
    let mut server = fixture::Server::start(Flavor::Mariadb);
    for name in ["server", "client"] {
        let (certificate, key) = server::self_signed("127.0.0.1", false);
        std::fs::write(server.path(&format!("{name}.crt")), certificate).unwrap();
        std::fs::write(server.path(&format!("{name}.key")), key).unwrap();
    }
    let files = [("cert", "server.crt"), ("key", "server.key"), ("ca", "client.crt")];
    server.options =
        files.map(|(it, name)| format!("--ssl-{it}={}", server.path(name).display())).into();
    server.restart();
    server.run("ALTER USER test REQUIRE X509");
    let connect = |ca, identifies| {
        let own = super::tls::own_tls(&server.path(""), ca, identifies);
        let database = Database::parse(&server.url(), Path::new(""), own).unwrap();
        database.connect().map(drop).map_err(|fault| fault.error)
    };
    assert_eq!(connect("server.crt", true), Ok(()));
    assert!(connect("server.crt", false).unwrap_err().contains("denied"));
    assert!(connect("client.crt", true).unwrap_err().contains("`tls.ca`"));
}
