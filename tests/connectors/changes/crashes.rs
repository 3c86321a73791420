//! Each change comes once, whatever stops when.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

/// Its order is not that of bytes.
const TABLE: &str =
    r#"CREATE TABLE t (id text COLLATE "und-x-icu" PRIMARY KEY, n integer DEFAULT 0)"#;

fn insert(first: u32, last: u32) -> String {
    format!(
        "INSERT INTO t SELECT substr('aB''c', n % 4 + 1, 1) || n FROM generate_series({first}, {last}) AS n"
    )
}

/// Kills a host that is held up by a queue of `total` messages.
fn kill_after(database: &Database, folder: &Folder, total: u64) {
    let queue = format!("queues.out.max_messages = {total}");
    folder.configure(&(source(database, "t") + &queue));
    let host = folder.serve();
    until("the queue to fill", || node(folder, "out")["held"].as_u64() >= Some(total));
    host.kill();
}

fn drain(database: &Database, folder: &Folder) -> Vec<String> {
    folder.configure(&(source(database, "t") + "queues.out = {}"));
    folder.run(&["run", "--once"]).ok();
    folder.run(&["queue", "drain", "out"]).stdout.lines().map(str::to_owned).collect()
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_snapshot_goes_on_after_a_kill_and_no_change_is_lost_or_repeated() {
    let (database, folder) = following(&format!("{TABLE}; {}", insert(1, 1000)), "t");
    for round in 1..=3 {
        kill_after(&database, &folder, u64::from(round) * 200);
        database.run(&format!(
            "UPDATE t SET n = n + 1 WHERE id LIKE '%3'; DELETE FROM t WHERE id LIKE '%{round}0';
             UPDATE t SET id = translate(id, 'ac', 'ca') || 'x' WHERE id LIKE '%{round}4' OR id LIKE '%{round}7'; {}",
            insert(round * 1000 + 1, round * 1000 + 20)
        ));
    }
    database.server().crash();
    database.server().restart();
    let changes = drain(&database, &folder);
    assert!(!changes.iter().any(|it| it.contains("truncate")));
    assert!(changes.iter().any(|it| it.contains("update")));
    assert_exact(&database, "t", &changes);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_snapshot_starts_again_if_its_table_was_truncated_meanwhile() {
    let (database, folder) = following(&format!("{TABLE}; {}", insert(1, 100)), "t");
    kill_after(&database, &folder, 50);
    database.run(&format!("TRUNCATE t; {}", insert(90, 110)));
    assert_exact(&database, "t", &drain(&database, &folder));
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_transaction_goes_on_after_a_kill_and_the_slot_waits_for_it() {
    let (database, folder) = following(TABLE, "t");
    assert_eq!(drain(&database, &folder), [""; 0]);
    database.run(&insert(1, 10));
    database.run(&format!("{}; UPDATE t SET n = 1; UPDATE t SET id = id || 'x'", insert(11, 1000)));
    for total in [5, 10, 700, 1500, 2501] {
        kill_after(&database, &folder, total);
    }
    let peek = "SELECT count(*) > 2990 FROM pg_logical_slot_peek_binary_changes('test', NULL, NULL, \
                'proto_version', '1', 'publication_names', 'test')";
    assert_eq!(database.server().column(peek), ["t"]);
    let changes = drain(&database, &folder);
    assert_eq!(changes.len(), 4000);
    assert_exact(&database, "t", &changes);
    assert_eq!(database.server().column(&peek.replace("> 2990", "")), ["0"]);
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn kills_and_restarts_amid_writers_change_nothing() {
    let (database, folder) = following(&format!("{TABLE}; {}", insert(1, 30_000)), "t");
    let (url, is_over) = (database.url(), AtomicBool::new(false));
    let write = |writer: u32| {
        let mut rng = fastrand::Rng::with_seed(writer.into());
        for round in (0..).take_while(|_| !is_over.load(Ordering::SeqCst)) {
            let [a, b, c] = [(); 3].map(|()| rng.u32(..3750) * 8 + writer * 4);
            let new = 100_000 + (round * 2 + writer) * 4;
            let sql = format!(
                "UPDATE t SET n = n + 1 WHERE id IN ('a{a}', 'c{}'); DELETE FROM t WHERE id = 'B{}';
                 UPDATE t SET id = 'z' || id WHERE id = 'a{c}'; SELECT pg_sleep(0.02); {}",
                a + 3,
                b + 1,
                insert(new, new + 3)
            );
            // It fails while the server is down.
            database.server().command("psql").args([&url, "-Xc", &sql]).output().unwrap();
        }
    };
    std::thread::scope(|scope| {
        for writer in 0..2 {
            scope.spawn(move || write(writer));
        }
        let crashes = std::panic::AssertUnwindSafe(|| {
            for round in 0..10 {
                let (written, host) = (folder.lines("out.jsonl").len(), folder.serve());
                if round % 4 == 1 {
                    database.server().crash();
                    database.server().restart();
                }
                lines(&folder, "out.jsonl", written + 1);
                host.kill();
            }
        });
        let outcome = std::panic::catch_unwind(crashes);
        is_over.store(true, Ordering::SeqCst);
        outcome.unwrap();
    });
    run(&folder);
    assert_exact(&database, "t", &folder.lines("out.jsonl"));
}

#[test]
#[ignore = "installs and starts PostgreSQL"]
fn a_transaction_need_not_fit_in_memory() {
    let (database, folder) = following("CREATE TABLE t (id integer PRIMARY KEY, body text)", "t");
    run(&folder);
    amend(&folder, "'out.jsonl'", "'/dev/null'");
    database.run("INSERT INTO t SELECT n, repeat('x', 100000) FROM generate_series(1, 6000) AS n");
    let host = folder.serve();
    until("all to be read", || node(&folder, "out")["books"]["passed"] == 6000);
    let status = std::fs::read_to_string(format!("/proc/{}/status", host.id())).unwrap();
    let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    assert!(peak.unwrap().parse::<u64>().unwrap() < 400_000, "{peak:?} KiB");
}
