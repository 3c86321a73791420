//! What is wrong with a server, a table or a slot is said, and no gap goes unnoticed.

use super::*;

const TABLE: &str = "CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)";

#[track_caller]
fn assert_fails(folder: &Folder, why: &str) {
    let ran = folder.run(&["run", "--once"]);
    assert_has(&ran.stderr, why);
    assert_eq!(ran.stdout, "");
}

#[test]
fn mistakes_in_the_config_are_found_without_a_server() {
    for (settings, why) in [
        ("sql = 'sqlite:a.db', changes = ['t'], slot = 's'", "changes come from `postgres://"),
        ("sql = 'postgres://h/d', slot = 's'", "add `changes = ["),
        ("sql = 'postgres://h/d', changes = [], slot = 's'", "empty"),
        ("sql = 'postgres://h/d', changes = ['t'], slot = 'My-Slot'", "lower-case letters"),
        ("sql = 'postgres://h/d', changes = ['a.millrace_marks'], slot = 's'", "its own records"),
    ] {
        let folder =
            Folder::with_config(&format!("sources.in = {{ {settings}, to = 'out' }}\n{TO_FILE}"));
        assert_has(folder.run(&["check"]).exits(2).stderr, why);
    }
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_server_without_a_logical_log_stops_the_start() {
    let database = Database::postgres();
    let folder = Folder::with_config(&(source(&database, "t") + TO_FILE));
    assert_has(folder.run(&["run"]).exits(2).stderr, "ALTER SYSTEM SET wal_level = logical");
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn an_unfit_table_is_refused_before_any_is_published() {
    let (database, folder) = following(TABLE, "t bad");
    for (sql, why) in [
        ("", "has no table `bad`"),
        ("CREATE TABLE bad (id integer)", "`bad` needs a primary key"),
        ("ALTER TABLE bad ADD PRIMARY KEY (id) DEFERRABLE", "`bad` needs a primary key"),
        ("DROP TABLE bad; CREATE UNLOGGED TABLE bad (id integer PRIMARY KEY)", "logged table"),
        (
            "ALTER TABLE bad SET LOGGED, REPLICA IDENTITY NOTHING",
            "ALTER TABLE bad REPLICA IDENTITY DEFAULT",
        ),
        (
            "DROP TABLE bad; CREATE TABLE bad (id integer PRIMARY KEY) PARTITION BY LIST (id);
             CREATE TABLE part PARTITION OF bad DEFAULT; ALTER TABLE part REPLICA IDENTITY NOTHING",
            "ALTER TABLE part REPLICA IDENTITY DEFAULT",
        ),
    ] {
        database.run(sql);
        assert_has(folder.run(&["run"]).exits(2).stderr, why);
    }
    let made =
        "SELECT pubname FROM pg_publication UNION SELECT slot_name FROM pg_replication_slots";
    assert_eq!(database.server().column(made), [""; 0]);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn each_missing_privilege_comes_with_the_statement_that_mends_it() {
    let (database, folder) = following(
        &format!(
            "{TABLE}; CREATE ROLE reader LOGIN PASSWORD 'hunter2'; ALTER TABLE t ENABLE ROW LEVEL SECURITY"
        ),
        "t",
    );
    amend(&folder, "//test:", "//reader:");
    for start in [
        "ALTER ROLE reader REPLICATION",
        "GRANT SELECT",
        "ALTER ROLE reader BYPASSRLS",
        "CREATE PUBLICATION",
    ] {
        let error = folder.run(&["run", "--once"]).stderr;
        let statement = error.split('`').find(|it| it.starts_with(start));
        database.run(statement.unwrap_or_else(|| panic!("{error}")));
    }
    assert_eq!(brief(&run(&folder)), ["snapshot t 1"]);
    database.run("DELETE FROM t");
    assert_eq!(brief(&run(&folder)), ["delete t 1"]);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_slot_and_a_publication_that_exist_are_used_if_they_have_all() {
    let (database, folder) = following(TABLE, "t");
    database.run("SELECT pg_create_logical_replication_slot('test', 'pgoutput')");
    database.run("INSERT INTO t VALUES (2); CREATE PUBLICATION test FOR TABLE t WHERE (id > 1)");
    assert_fails(&folder, "leaves out some changes");
    database.run(
        "DROP PUBLICATION test; CREATE PUBLICATION test FOR ALL TABLES; INSERT INTO t VALUES (3)",
    );
    assert_eq!(brief(&run(&folder)), ["snapshot t 1", "snapshot t 2", "snapshot t 3"]);
    database.run("CREATE TABLE millrace_marks (id integer); INSERT INTO millrace_marks VALUES (1); INSERT INTO t VALUES (4)");
    assert_eq!(brief(&run(&folder)), ["insert t 4"]);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_gap_stops_the_source_until_it_gets_a_new_slot() {
    let (database, folder) = following(TABLE, "t");
    run(&folder);
    let gaps: [(&[&str], _); 7] = [
        (&["SELECT pg_drop_replication_slot('SLOT')"], "is gone"),
        (
            &[
                "SELECT pg_drop_replication_slot('SLOT')",
                "SELECT pg_create_logical_replication_slot('SLOT', 'pgoutput')",
            ],
            "is ahead",
        ),
        (
            &[
                "UPDATE t SET id = 1",
                "SELECT pg_replication_slot_advance('SLOT', pg_current_wal_lsn())",
            ],
            "is ahead",
        ),
        (&["DROP PUBLICATION SLOT"], "has left the publication"),
        (
            &["ALTER PUBLICATION SLOT DROP TABLE t; ALTER PUBLICATION SLOT ADD TABLE t"],
            "has left the publication",
        ),
        (&["DROP TABLE t", TABLE], "was replaced"),
        (
            &[
                "ALTER SYSTEM SET max_slot_wal_keep_size = 0",
                "SELECT pg_reload_conf()",
                "SELECT pg_switch_wal(); UPDATE t SET id = 1; SELECT pg_switch_wal()",
                "CHECKPOINT",
            ],
            "was invalidated",
        ),
    ];
    let mut slot = "test".to_owned();
    for (statements, why) in gaps {
        statements.iter().for_each(|sql| database.run(&sql.replace("SLOT", &slot)));
        assert_fails(&folder, why);
        amend(&folder, &format!("'{slot}'"), &format!("'{slot}x'"));
        slot.push('x');
        assert_eq!(brief(&run(&folder)), ["truncate t", "snapshot t 1"], "{why}");
    }
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_running_host_shows_a_gap_and_goes_on_after_a_reload() {
    let (database, folder) = following(TABLE, "t");
    let _host = folder.serve();
    lines(&folder, "out.jsonl", 1);
    database.run("ALTER PUBLICATION test DROP TABLE t; UPDATE t SET id = 2");
    until("the gap to show", || {
        node(&folder, "in")["problem"].to_string().contains("changes may be missing")
    });
    amend(&folder, "'test'", "'other'");
    folder.run(&["reload"]).ok();
    assert_eq!(
        brief(&lines(&folder, "out.jsonl", 3)),
        ["snapshot t 1", "truncate t", "snapshot t 2"]
    );
}
