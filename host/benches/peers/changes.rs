//! PostgreSQL's changes to a file, beside `pg_recvlogical`, which writes the same stream unparsed.

use std::time::Duration;

use crate::connectors::postgres::Server;
use crate::host::{Job, stdout_of};
use crate::report::{Figure, RUNS, median, timed};

const ROWS: usize = 1_000_000;
const TRANSACTION_ROWS: usize = 100;

const TABLE: &str = "CREATE TABLE lines (id bigint PRIMARY KEY, invoice text, quantity integer, \
    price numeric, description text, at timestamptz)";

/// The times that the peer and the host take to read one backlog, each from a slot of its own.
fn run() -> (Duration, Duration) {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start_logical(folder.path());
    let (url, execute) = (server.url(), server.session());
    execute(TABLE);
    let job = Job::new(&format!(
        "sources.in = {{ sql = '{url}', changes = ['lines'], slot = 'host', to = 'out' }}
         sinks.out.file = 'out.jsonl'"
    ));
    job.run_once();
    execute("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')");
    for first in (0..ROWS).step_by(TRANSACTION_ROWS) {
        execute(&format!(
            "INSERT INTO lines SELECT n, 'INV-' || n / 10, n % 12, n % 1000 / 100.0, \
             'A description of item ' || n, now() FROM generate_series({first}, {}) AS n",
            first + TRANSACTION_ROWS - 1
        ));
    }
    let end = server.column("SELECT pg_current_wal_flush_lsn()").concat();
    let mut peer = server.command("pg_recvlogical");
    peer.args(["--dbname", &url, "--slot=peer", "--start", "--endpos", &end, "--file=peer.out"]);
    peer.args(["--option=proto_version=1", "--option=publication_names=host"]);
    let times = (timed(|| drop(stdout_of(&mut peer))), job.run_once());

    let received = std::fs::read(folder.path().join("peer.out")).unwrap();
    assert_eq!(memchr::memmem::find_iter(&received, "A description").count(), ROWS);
    assert_eq!(std::fs::read_to_string(job.path("out.jsonl")).unwrap().lines().count(), ROWS);
    times
}

pub fn rates() {
    let (peer, host) = (0..RUNS).map(|_| run()).unzip();
    let figure =
        |name, times| Figure { name, per_second: ROWS as f64 / median(times).as_secs_f64() };
    let peer = figure("`pg_recvlogical` to a file", peer).show();
    figure("PostgreSQL's changes to a file", host).against(peer, 0.5);
}
