//! What it costs to watch a host, and how quick an operator's questions are of a large one.

use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use crate::assembly::{self, BUILDS, CLIENTS, OPEN, PARTS, PER_REQUEST, lines, parts};
use crate::host::{block_on, scratch, stdout_of};
use crate::http::{Connection, NDJSON, post_all};
use crate::report::{Figure, median, median_of_runs, timed};

/// Eight times as often as the dashboard asks, so that a short run has several rounds.
const INTERVAL: Duration = Duration::from_millis(250);
/// A scrape, and what the dashboard's page of builds polls.
const POLLED: [&str; 3] =
    ["/metrics", "/v1/status?max_queues=100", "/v1/conveyors/invoices/builds?max=50"];
/// A loss of 5% is less than single runs differ by, so there are many, taking turns.
const PAIRS: usize = 9;

/// Polls until what it returns is dropped.
fn watch(address: SocketAddr) -> impl Drop {
    struct Watcher(Option<(mpsc::Sender<()>, std::thread::JoinHandle<()>)>);
    impl Drop for Watcher {
        fn drop(&mut self) {
            let (running, thread) = self.0.take().unwrap();
            drop(running);
            thread.join().unwrap();
        }
    }
    let (running, stopped) = mpsc::channel();
    let poll = async move {
        let mut connection = Connection::to(address).await;
        loop {
            for path in POLLED {
                connection.send("GET", path, "", b"").await;
            }
            if stopped.recv_timeout(INTERVAL) == Err(mpsc::RecvTimeoutError::Disconnected) {
                return;
            }
        }
    };
    Watcher(Some((running, std::thread::spawn(|| block_on(poll)))))
}

fn figure(name: &'static str, times: Vec<Duration>) -> Figure {
    Figure { name, per_second: PARTS as f64 / median(times).as_secs_f64() }
}

fn watched_assembly() {
    let bodies: Vec<_> = parts(OPEN).chunks(PER_REQUEST).map(lines).collect();
    let pair = |_| (assembly::over_http(&bodies, drop), assembly::over_http(&bodies, watch));
    let (alone, watched) = (0..PAIRS).map(pair).unzip();
    let alone = figure("Assembly over HTTP", alone).show();
    figure("The same, scraped and with the dashboard polling", watched).against(alone, 0.95);
}

/// No message has a trace, so nothing is sent to the collector.
pub fn untraced_assembly() {
    let folder = scratch();
    let input = folder.path().join("in.jsonl");
    assembly::write_parts(&input, BUILDS);
    let run = |top: &str| {
        let source = format!("sources.lines = {{ file = {input:?}, to = 'invoices' }}");
        assembly::job(&format!("{top}\n{source}"), 3).run_once()
    };
    let (plain, tracing) =
        (0..PAIRS).map(|_| (run(""), run("tracing.otlp = 'http://127.0.0.1:4318'"))).unzip();
    let plain = figure("Assembly, file to file", plain).show();
    figure("The same with `tracing`, and no message traced", tracing).against(plain, 0.97);
}

fn questions() {
    let job = assembly::job("", 3);
    let server = job.serve();
    let bodies: Vec<_> = parts(BUILDS)[..BUILDS].chunks(PER_REQUEST).map(lines).collect();
    block_on(post_all(server.address, CLIENTS, "/v1/conveyors/invoices/parts", NDJSON, &bodies));
    let count = || stdout_of(&mut job.command("why invoices --max 1"));
    while !count().contains(&format!("{BUILDS} open builds")) {
        std::thread::sleep(Duration::from_millis(100));
    }
    let run = |words| timed(|| drop(stdout_of(job.command(words).stdout(Stdio::null()))));
    let show = |words, of, took: Duration| println!("| `host {words}`, {of} | {took:.0?} | | | |");
    for words in ["status", "why invoices 500000", "why invoices --contains 77"] {
        show(words, "a million builds open", median_of_runs(|| run(words)));
    }
    run("conveyor cancel invoices --all");
    assert_eq!(stdout_of(&mut job.command("scrap list")).lines().count(), BUILDS);
    for words in ["scrap list", "scrap summary", "scrap list --newest 50"] {
        show(words, "a million pieces", median_of_runs(|| run(words)));
    }
    show("scrap replay --all", "a million pieces", run("scrap replay --all"));
}

pub fn costs() {
    watched_assembly();
    questions();
}
