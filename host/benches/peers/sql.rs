//! SQL loopers and sinks, beside plain clients of the same servers.

#[cfg(feature = "mysql")]
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../../tests/systems/mysql/server.rs"]
mod server;

use std::time::Duration;

use crate::connectors::postgres;
use crate::host::{Job, stdout_of};
use crate::report::{rate, timed};
#[cfg(feature = "mysql")]
use crate::support::{ReservedPort, process::Process, process::installed, process::output_of};

const ROWS: usize = 300_000;

const COLUMNS: [&str; 6] = ["id", "invoice", "quantity", "price", "description", "day"];

const EMPTY_TABLE: &str = "DROP TABLE IF EXISTS sales; CREATE TABLE sales (id bigint PRIMARY KEY, \
    invoice varchar(16), quantity integer, price decimal(10, 2), description varchar(64), day date)";

const COUNT: &str = "SELECT count(*) FROM sales";

/// The JSON of each value.
fn cells(n: usize) -> [String; 6] {
    [
        n.to_string(),
        format!(r#""INV-{}""#, n / 10),
        (n % 12).to_string(),
        format!("{}.{:02}", n % 10, n % 100),
        format!(r#""A description of item {n}""#),
        format!(r#""2026-03-{:02}""#, 1 + n % 28),
    ]
}

fn json_lines() -> String {
    let line = |n| {
        let fields = COLUMNS.iter().zip(cells(n)).map(|(name, json)| format!(r#""{name}":{json}"#));
        format!("{{{}}}\n", Vec::from_iter(fields).join(","))
    };
    (1..=ROWS).map(line).collect()
}

fn sink(url: &str, lines: &str) -> Duration {
    let job = Job::new(&format!(
        "sources.in = {{ file = 'in.jsonl', to = 'out' }}
         sinks.out = {{ sql = '{url}', table = 'sales' }}"
    ));
    std::fs::write(job.path("in.jsonl"), lines).unwrap();
    job.run_once()
}

fn postgres_sink(lines: &str) {
    let folder = tempfile::tempdir().unwrap();
    let server = postgres::Server::start(folder.path());
    server.put("in.csv", &String::from_iter((1..=ROWS).map(|n| cells(n).join(",") + "\n")));
    let filling = |name, fill: &dyn Fn() -> Duration| {
        rate(name, ROWS, || {
            server.session()(EMPTY_TABLE);
            let took = fill();
            assert_eq!(server.column(COUNT), [ROWS.to_string()]);
            took
        })
    };
    let peer = filling(r"`psql`'s `\copy` of the rows as CSV", &|| {
        let mut psql = server.command("psql");
        psql.args([&server.url(), "-Xc", r"\copy sales FROM 'in.csv' CSV"]);
        timed(|| drop(stdout_of(&mut psql)))
    });
    let host = filling("JSON Lines to a PostgreSQL table", &|| sink(&server.url(), lines));
    host.against(peer.show(), 0.5);
}

#[cfg(feature = "mysql")]
mod mysql {
    use std::io::{BufRead, BufReader};
    use std::path::Path;

    use mysql_async::prelude::Queryable;
    use mysql_async::{Conn, TxOpts, Value};

    use super::server::{Flavor, Server};
    use super::*;
    use crate::host::{block_on, scratch};
    use crate::plain::SyncedFile;

    /// How many rows a plain client reads or writes at once.
    const BATCH: usize = 1000;

    async fn connect(url: &str) -> Conn {
        Conn::from_url(format!("{url}?prefer_socket=false")).await.unwrap()
    }

    async fn plain_sink(url: &str, path: &Path) {
        let mut conn = connect(url).await;
        let insert = format!("INSERT INTO sales VALUES {}", ["(?,?,?,?,?,?)"; BATCH].join(","));
        let mut values = Vec::new();
        for line in BufReader::new(std::fs::File::open(path).unwrap()).lines() {
            let row: serde_json::Value = serde_json::from_str(&line.unwrap()).unwrap();
            values.extend(COLUMNS.map(|name| match &row[name] {
                serde_json::Value::String(text) => Value::from(text),
                number => number.as_i64().map_or_else(|| number.to_string().into(), Value::Int),
            }));
            if values.len() == BATCH * COLUMNS.len() {
                let mut transaction = conn.start_transaction(TxOpts::default()).await.unwrap();
                transaction.exec_drop(&*insert, std::mem::take(&mut values)).await.unwrap();
                transaction.commit().await.unwrap();
            }
        }
    }

    /// Each page is synced before the cursor moves past it.
    async fn plain_looper(url: &str) {
        let (mut conn, mut file, mut cursor) = (connect(url).await, SyncedFile::new(), 0);
        let fields = COLUMNS.map(|name| format!("'{name}', {name}")).join(", ");
        let page = format!(
            "SELECT id, JSON_OBJECT({fields}) FROM sales WHERE id > ? ORDER BY id LIMIT {BATCH}"
        );
        loop {
            let rows: Vec<(u64, Vec<u8>)> = conn.exec(&*page, (cursor,)).await.unwrap();
            let Some((last, _)) = rows.last() else { break };
            rows.iter().for_each(|(_, record)| file.push(record));
            file.sync();
            cursor = *last;
        }
        assert_eq!(file.count, ROWS);
    }

    pub fn rates(lines: &str) {
        let server = Server::start_in(scratch(), Flavor::Mariadb, &[]);
        let (url, path) = (server.url(), server.path("in.jsonl"));
        std::fs::write(&path, lines).unwrap();
        let filling = |name, fill: &dyn Fn() -> Duration| {
            rate(name, ROWS, || {
                server.run(EMPTY_TABLE);
                let took = fill();
                assert_eq!(server.column(COUNT), [ROWS.to_string()]);
                took
            })
        };
        let peer = filling("A plain client, JSON Lines to MariaDB", &|| {
            timed(|| block_on(plain_sink(&url, &path)))
        });
        filling("JSON Lines to a MariaDB table", &|| sink(&url, lines)).against(peer.show(), 0.8);

        let peer = rate("A plain client, MariaDB to a synced file", ROWS, || {
            timed(|| block_on(plain_looper(&url)))
        });
        let host = rate("A MariaDB table to a file", ROWS, || {
            let job = Job::new(&format!(
                "loopers.in = {{ sql = '{url}', table = 'sales', to = 'out' }}
                 sinks.out.file = 'out.jsonl'"
            ));
            let took = job.run_once();
            assert!(std::fs::read_to_string(job.path("out.jsonl")).unwrap() == lines);
            took
        });
        host.against(peer.show(), 0.8);
    }
}

pub fn rates() {
    let lines = json_lines();
    postgres_sink(&lines);
    #[cfg(feature = "mysql")]
    mysql::rates(&lines);
}
