//! Each source, format and sink, on a small input and on one a hundred times larger.

use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use flate2::write::GzEncoder;
use tokio::runtime::Runtime;

use crate::assembly::{lines, part};
use crate::host::{Job, block_on, passed, stdout_of};
use crate::http::{NDJSON, post_all};
use crate::report::{median_of_runs, row, timed, whole};
use crate::support::process::installed;

#[expect(dead_code, reason = "the tests use more of it")]
#[path = "../../src/connector/sql/tests/server.rs"]
pub mod postgres;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

const TO_FILE: &str = "sinks.out.file = 'out.jsonl'";
const FROM_FILE: &str = "sources.in = { file = 'in.jsonl', to = 'out' }";
const TABLE: &str = r#"CREATE TABLE lines ("InvoiceNo" text PRIMARY KEY, "Quantity" integer, "UnitPrice" numeric, "Description" text)"#;

/// Times `run` on `small` order lines and on a hundred times as many. Start-up is included.
fn scaling(name: &str, small: usize, run: impl Fn(&[String]) -> Duration) {
    let parts: Vec<_> = (0..100 * small).map(|key| part(key, 0)).collect();
    let [few, many] = [&parts[..small], &parts].map(|parts| median_of_runs(|| run(parts)));
    let result = format!("{}/s", whole(parts.len() as f64 / many.as_secs_f64()));
    let name = format!("{name}, {}", whole(parts.len() as f64));
    row(
        &name,
        &result,
        &format!("{} in {few:.0?}", whole(small as f64)),
        100.0 * few.div_duration_f64(many),
        None,
    );
}

fn count_lines(job: &Job, name: &str) -> usize {
    std::fs::read_to_string(job.path(name)).unwrap().lines().count()
}

fn to_file(job: &Job, count: usize) -> Duration {
    let took = job.run_once();
    assert_eq!(count_lines(job, "out.jsonl"), count);
    took
}

fn with_input(config: &str, name: &str, content: impl AsRef<[u8]>) -> Job {
    let job = Job::new(config);
    std::fs::write(job.path(name), content).unwrap();
    job
}

/// The cells of each line, with `quote` around those that are text.
fn cells(parts: &[String], quote: &str) -> Vec<String> {
    let row = |part: &String| {
        millrace::message::field::members(part.as_bytes())
            .unwrap()
            .into_iter()
            .map(|(_, json)| json.replace('"', quote))
            .collect::<Vec<_>>()
            .join(",")
    };
    parts.iter().map(row).collect()
}

fn gzip(parts: &[String]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(lines(parts).as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn file_sources() {
    let format = |name, file: &str, content: fn(&[String]) -> Vec<u8>| {
        let config = format!("sources.in = {{ file = '{file}', to = 'out' }}\n{TO_FILE}");
        scaling(name, 5000, |parts| {
            to_file(&with_input(&config, file, content(parts)), parts.len())
        });
    };
    format("JSON Lines to a file", "in.jsonl", |parts| lines(parts).into());
    format("Lines to a file", "in.txt", |parts| lines(parts).into());
    format("CSV to a file", "in.csv", |parts| {
        format!("InvoiceNo,Quantity,UnitPrice,Description\n{}", lines(&cells(parts, ""))).into()
    });
    format("A JSON array to a file", "in.json", |parts| format!("[{}]", parts.join(",")).into());
    format("Gzipped JSON Lines to a file", "in.jsonl.gz", gzip);
    scaling("Whole files to a file", 100, |parts| {
        let job = Job::new(&format!(
            "sources.in = {{ file = '*.bin', format = 'whole', to = 'out' }}\n{TO_FILE}"
        ));
        parts.iter().enumerate().for_each(|(name, part)| {
            std::fs::write(job.path(&format!("{name}.bin")), part).unwrap()
        });
        to_file(&job, parts.len())
    });
    scaling("Standard input to standard output", 5000, |parts| {
        let job = with_input(
            "sources.in = { stdin = true, to = 'out' }\nsinks.out.stdout = true",
            "in",
            lines(parts),
        );
        let (input, output) =
            (File::open(job.path("in")).unwrap(), File::create(job.path("out")).unwrap());
        let took = timed(|| drop(stdout_of(job.command("run --once").stdin(input).stdout(output))));
        assert_eq!(count_lines(&job, "out"), parts.len());
        took
    });
}

fn file_sinks() {
    scaling("JSON Lines to CSV", 5000, |parts| {
        let job = with_input(
            &format!("{FROM_FILE}\nsinks.out.file = 'out.csv'"),
            "in.jsonl",
            lines(parts),
        );
        let took = job.run_once();
        assert_eq!(count_lines(&job, "out.csv"), 1 + parts.len());
        took
    });
    scaling("JSON Lines to a file for each", 50, |parts| {
        let job = with_input(
            &format!("{FROM_FILE}\nsinks.out.file = 'out/{{id}}.json'"),
            "in.jsonl",
            lines(parts),
        );
        let took = job.run_once();
        assert_eq!(job.path("out").read_dir().unwrap().count(), parts.len());
        took
    });
    scaling("JSON Lines through a `jq` stage", 5000, |parts| {
        let config = "sources.in = { file = 'in.jsonl', to = 'pick' }
            stages.pick = { jq = '{invoice: .InvoiceNo, price: .UnitPrice}', to = 'out' }";
        to_file(&with_input(&format!("{config}\n{TO_FILE}"), "in.jsonl", lines(parts)), parts.len())
    });
}

fn http() {
    let webhooks = |parts: &[String], connections, headers, bodies: &[String]| {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let job = Job::new(&format!(
            "sources.in = {{ http = '{address}/in', to = 'out' }}\nqueues.out = {{}}"
        ));
        let _server = job.serve();
        let took = timed(|| block_on(post_all(address, connections, "/in", headers, bodies)));
        assert_eq!(passed(&job.status(), "in"), parts.len());
        took
    };
    scaling("Webhooks from 64 senders to a queue", 640, |parts| webhooks(parts, 64, "", parts));
    scaling("NDJSON webhooks to a queue", 5000, |parts| {
        webhooks(parts, 4, NDJSON, &parts.chunks(1000).map(lines).collect::<Vec<_>>())
    });

    let received = Arc::new(AtomicUsize::new(0));
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, count) = (listener.local_addr().unwrap(), received.clone());
    let api = axum::Router::new().fallback(move |_: bytes::Bytes| {
        std::future::ready(_ = count.fetch_add(1, Ordering::Relaxed))
    });
    RUNTIME.spawn(axum::serve(listener, api).into_future());
    scaling("JSON Lines to an HTTP sink with 8 workers", 200, |parts| {
        let config =
            format!("{FROM_FILE}\nsinks.out = {{ http = 'http://{address}/', workers = 8 }}");
        let took = with_input(&config, "in.jsonl", lines(parts)).run_once();
        assert_eq!(received.swap(0, Ordering::Relaxed), parts.len());
        took
    });
}

/// `execute` runs statements in the database at `url`.
fn sql(database: &str, url: &str, execute: &dyn Fn(&str)) {
    let read = |count| {
        let config = format!(
            "loopers.in = {{ sql = '{url}', table = 'lines', cursor = 'InvoiceNo', to = 'out' }}\n{TO_FILE}"
        );
        to_file(&Job::new(&config), count)
    };
    let empty = || execute(&format!("DROP TABLE IF EXISTS lines; {TABLE}"));
    scaling(&format!("A {database} table to a file"), 1000, |parts| {
        empty();
        execute(&format!("INSERT INTO lines VALUES ({})", cells(parts, "'").join("),(")));
        read(parts.len())
    });
    scaling(&format!("JSON Lines to a {database} table"), 1000, |parts| {
        empty();
        let config = format!(
            "{FROM_FILE}\nsinks.out = {{ sql = '{url}', table = 'lines', upsert = 'InvoiceNo' }}"
        );
        let took = with_input(&config, "in.jsonl", lines(parts)).run_once();
        read(parts.len());
        took
    });
}

pub fn rates() {
    file_sources();
    file_sinks();
    http();
    let folder = crate::host::scratch();
    let path = folder.path().join("lines.db");
    let sqlite = rusqlite::Connection::open(&path).unwrap();
    sql("SQLite", &format!("sqlite:{}", path.display()), &|statements| {
        sqlite.execute_batch(statements).unwrap()
    });
    let folder = tempfile::tempdir().unwrap();
    let server = postgres::Server::start(folder.path());
    sql("PostgreSQL", &server.url(), &server.session());
}
