//! What the messages say.

use super::*;

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_snapshot_is_followed_by_each_change_in_commit_order() {
    let (database, folder) = following(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer, twice integer GENERATED ALWAYS AS (n * 2) STORED);
         INSERT INTO t VALUES (2, 0), (1, 0)",
        "t",
    );
    let change = |op, before, after| {
        format!(r#"{{"op":"{op}","table":"public.t","before":{before},"after":{after}}}"#)
    };
    let rows = [r#"{"id":1,"n":0}"#, r#"{"id":2,"n":0}"#];
    assert_eq!(run(&folder), rows.map(|row| change("snapshot", "null", row)));
    let slow = database.session();
    slow("BEGIN; INSERT INTO t VALUES (3, NULL)");
    database.run("BEGIN; INSERT INTO t VALUES (9, 9); ROLLBACK; UPDATE t SET n = 1 WHERE id = 1");
    assert_eq!(run(&folder), [change("update", "null", r#"{"id":1,"n":1}"#)]);
    database.run("UPDATE t SET id = 4 WHERE id = 2");
    slow("COMMIT; ALTER TABLE t ADD note text, REPLICA IDENTITY FULL");
    database.run("UPDATE t SET note = 'new' WHERE id = 4; DELETE FROM t WHERE id = 1; TRUNCATE t");
    let expected = [
        change("delete", r#"{"id":2}"#, "null"),
        change("insert", "null", r#"{"id":4,"n":0}"#),
        change("insert", "null", r#"{"id":3,"n":null}"#),
        change("update", r#"{"id":4,"n":0,"note":null}"#, r#"{"id":4,"n":0,"note":"new"}"#),
        change("delete", r#"{"id":1,"n":1,"note":null}"#, "null"),
        change("truncate", "null", "null"),
    ];
    assert_eq!(run(&folder), expected);
    assert_eq!(run(&folder), [""; 0]);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn values_are_those_that_a_looper_gives() {
    let (database, folder) = following(
        r#"ALTER DATABASE postgres SET datestyle = 'German';
           CREATE EXTENSION hstore;
           CREATE TYPE mood AS ENUM ('so so');
           CREATE TYPE pair AS (at timestamptz, numbers float8[]);
           CREATE DOMAIN price AS numeric;
           CREATE DOMAIN low_price AS price;
           CREATE TABLE t (id serial PRIMARY KEY, a bool, b int8, c float8, d low_price, e text, f char(3),
               g bytea, h date, i timestamp, j timestamptz, k timetz, l interval, m json, n jsonb, o uuid,
               p text[], q pair, r mood, s hstore, u inet, v money, w int4range, x point, y oid,
               z bit(2)[], "Odd ""name""" mood[]);
           INSERT INTO t VALUES
               (1, true, 9223372036854775807, 0.1234567890123456, 1.10, E'"é\\\n\t\b\f\001\177/', 'a', '\x00ff',
                '2020-02-29', '2020-01-02 03:04:05.6', '2020-01-02 03:04:05+09', '01:02+03', '1 day 2s',
                '{"a": [1, 1e999]}', '{"b":1.0}', gen_random_uuid(), '{{"a,b",NULL},{"''\\",""}}',
                ('2020-01-01', '{NaN,1e100}'), 'so so', 'a=>1', '10.0.0.1', 1.5, '[1,5)', '(1,2)', 7, '{01}', '{so so}');
           INSERT INTO t (id, a, c, d, e, h, i, j, m, n, p) VALUES
               (2, false, '-Infinity', 'NaN', '', '0044-03-15 BC', '0044-03-15 BC', '0044-03-15 BC', 'null', '""', '{}'),
               (3, NULL, 1e-300, -0.0, NULL, 'infinity', '-infinity', 'infinity', '1', 'null', NULL)"#,
        "t",
    );
    let afters = |lines: Vec<String>| {
        let after = |line: &String| {
            line.split_once(r#""after":"#).unwrap().1.strip_suffix('}').unwrap().to_owned()
        };
        Vec::from_iter(lines.iter().map(after))
    };
    let polled = rows(&database, "t");
    assert_eq!(afters(run(&folder)), polled);
    database.run("UPDATE t SET id = id");
    assert_eq!(afters(run(&folder)), polled);

    database.run(
        "INSERT INTO t (id, q) VALUES (4, (NULL, '{1}')); ALTER TYPE pair ADD ATTRIBUTE later text",
    );
    assert_eq!(json(&run(&folder)[0])["after"]["q"], "(,{1})");
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_change_has_its_primary_key_and_its_table() {
    let (database, folder) = following(
        "CREATE TABLE one (id text PRIMARY KEY); INSERT INTO one VALUES ('a\"b');
         CREATE TABLE two (n integer, id text, other text, PRIMARY KEY (id, n)); ALTER TABLE two REPLICA IDENTITY FULL",
        "one two",
    );
    amend(
        &folder,
        "to = 'out' }",
        "to = 'name' }\nstages.name = { jq = '[$label, $key]', to = 'out' }",
    );
    assert_eq!(run(&folder), [r#"["public.one","a\"b"]"#]);
    database.run("INSERT INTO two VALUES (1, 'x', ''); DELETE FROM two; TRUNCATE one");
    let key = r#"["public.two","[\"x\",1]"]"#;
    assert_eq!(run(&folder)[..2], [key, key]);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_large_value_that_an_update_leaves_is_named_or_supplied() {
    let (database, folder) = following(
        &format!(
            "CREATE TABLE t (id integer PRIMARY KEY, n integer, body text); INSERT INTO t VALUES (1, 0, {LARGE})"
        ),
        "t",
    );
    let body = json(&run(&folder)[0])["after"]["body"].clone();
    database.run("UPDATE t SET n = 1; UPDATE t SET id = 2; ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET n = 2");
    let changes = run(&folder);
    assert_eq!(brief(&changes), ["update t 1", "delete t 1", "insert t 2", "update t 2"]);
    assert_has(&changes[0], r#""after":{"id":1,"n":1},"unchanged":["body"]}"#);
    for change in changes[2..].iter().map(|line| json(line)) {
        assert!(change["after"]["body"] == body && change["unchanged"].is_null());
    }
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_table_that_is_added_gets_a_snapshot_and_one_that_returns_starts_again() {
    let (database, folder) = following(
        "CREATE TABLE a (id integer PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO b VALUES (1)",
        "a",
    );
    let follow = |tables| folder.configure(&(source(&database, tables) + TO_FILE));
    assert_eq!(run(&folder), [""; 0]);
    database.run("INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)");
    // Its row is written before the table is published, so the log will never have it.
    let slow = database.session();
    slow("BEGIN; INSERT INTO b VALUES (3)");
    follow("a b");
    let host = folder.serve();
    until("the wait to show", || {
        node(&folder, "in")["problem"].to_string().contains("open transactions")
    });
    slow("COMMIT");
    assert_eq!(
        brief(&lines(&folder, "out.jsonl", 4)),
        ["snapshot b 1", "snapshot b 2", "snapshot b 3", "insert a 1"]
    );
    host.stop().ok();

    follow("a");
    database.run("DELETE FROM b WHERE id > 1; INSERT INTO a VALUES (2)");
    assert_eq!(brief(&run(&folder)), ["insert a 2"]);
    database.run("INSERT INTO b VALUES (4); ALTER TABLE a RENAME TO c; INSERT INTO c VALUES (3)");
    follow("b c");
    assert_eq!(brief(&run(&folder)), ["truncate b", "snapshot b 1", "snapshot b 4", "insert c 3"]);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn partitions_are_one_table() {
    let (database, folder) = following(
        "CREATE TABLE t (id integer PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1)",
        "t",
    );
    assert_eq!(brief(&run(&folder)), ["snapshot t 1"]);
    database.run("CREATE TABLE high PARTITION OF t DEFAULT; UPDATE t SET id = 11; TRUNCATE t");
    assert_eq!(brief(&run(&folder)), ["delete t 1", "insert t 11", "truncate t"]);
    folder.configure(&(source(&database, "t low") + TO_FILE));
    for _ in 0..2 {
        assert_has(folder.run(&["run", "--once"]).stderr, "or its partitions but not both");
    }
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn the_slot_moves_on_while_its_table_is_quiet() {
    let (database, folder) =
        following("CREATE TABLE t (id integer PRIMARY KEY); CREATE TABLE busy (id integer)", "t");
    run(&folder);
    let _host = folder.serve();
    database.run("INSERT INTO busy SELECT generate_series(1, 10000)");
    let end = database.server().column("SELECT pg_current_wal_lsn()").concat();
    until("the log to be let go", || {
        database.run("CHECKPOINT");
        database
            .server()
            .column(&format!("SELECT restart_lsn >= '{end}' FROM pg_replication_slots"))
            == ["t"]
    });
    assert_eq!(folder.lines("out.jsonl"), [""; 0]);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_long_backlog_is_read_in_stretches() {
    let (database, folder) = following("CREATE TABLE t (id integer PRIMARY KEY)", "t");
    run(&folder);
    let slow = database.session();
    slow("BEGIN; INSERT INTO t VALUES (21)");
    // Each switch passes 16 MiB of the log.
    (1..=20).for_each(|id| {
        database.run(&format!("INSERT INTO t VALUES ({id}); SELECT pg_switch_wal()"))
    });
    slow("INSERT INTO t VALUES (22); COMMIT");
    assert_eq!(brief(&run(&folder)), Vec::from_iter((1..=22).map(|id| format!("insert t {id}"))));
}
