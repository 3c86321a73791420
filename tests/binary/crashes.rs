//! Work that `kill -9` interrupts, again and again.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

use super::{json_values, lines_of};
use crate::support::{Folder, Http, Request, eventually};

/// Runs the config until it ends by itself. Runs are killed in turn at a random time, which grows,
/// and as soon as they add to `output`.
fn run_through_kills(folder: &Folder, output: &str) {
    folder.host("check").ok();
    let written = || folder.path(output).metadata().map_or(0, |file| file.len());
    let (mut random, mut most_written) = (Rng::with_seed(1), 0);
    for kills in 0.. {
        let (mut run, began) = (folder.background("run --once"), Instant::now());
        let life = Duration::from_millis(random.u64(..20 + 15 * kills));
        eventually("the time to kill", || {
            let is_due = match kills {
                ..24 if kills % 4 == 3 => written() > most_written,
                _ => began.elapsed() > life,
            };
            (is_due || run.has_ended()).then_some(())
        });
        let ran = run.kill();
        most_written = most_written.max(written());
        if ran.code.is_some() {
            ran.ok();
            return assert!(kills > 0);
        }
    }
}

#[track_caller]
fn assert_same_lines(found: &str, expected: &str) {
    let first_difference = found.lines().zip(expected.lines()).find(|(one, other)| one != other);
    assert_eq!(first_difference, None);
    assert_eq!(found.lines().count(), expected.lines().count());
}

#[test]
fn each_invoice_is_written_once() {
    const INVOICES: usize = 5000;
    let folder = Folder::with_config(
        r#"
        plugins.invoice.path = "@invoice"
        sources.lines = { file = "in/*.csv", to = "invoices" }
        conveyors.invoices = { key = "InvoiceNo", builder = "invoice", to = "out" }
        sinks.out.file = "out.jsonl"
        "#,
    );
    for file in 1..=4 {
        let rows = lines_of((0..INVOICES * 2).map(|row| format!("{},{file},0.25", row % INVOICES)));
        folder.write(&format!("in/{file}.csv"), format!("InvoiceNo,Quantity,UnitPrice\n{rows}"));
    }
    run_through_kills(&folder, "out.jsonl");
    let total = |key| format!(r#"{{"invoice":"{key}","lines":8,"total":"5.00"}}"#);
    assert_same_lines(&lines_of(folder.lines("out.jsonl")), &lines_of((0..INVOICES).map(total)));
}

#[test]
fn a_parallel_pipeline_gives_each_output_once_and_in_order() {
    let folder = Folder::with_config(
        r#"
        plugins.slow = { path = "@unruly", config.burn = 20000 }
        plugins.uppercase.path = "@uppercase"
        sources.lines = { file = "in.txt", to = "think" }
        stages.think = { plugin = "slow", workers = 4, buffer = 500, to = "shout" }
        stages.shout = { plugin = "uppercase", workers = 3, to = "out" }
        sinks.out.file = "out.txt"
        "#,
    );
    let input = lines_of((0..12_000).map(|number| format!("line {number}")));
    folder.write("in.txt", &input);
    run_through_kills(&folder, "out.txt");
    assert_same_lines(&lines_of(folder.lines("out.txt")), &input.to_uppercase());
}

#[test]
fn a_build_whose_time_ran_out_while_the_host_was_dead_expires_with_its_parts() {
    let folder = Folder::with_config("conveyors.trios = { ready = { count = 3 }, ttl = '2s' }");
    let host = folder.serve();
    folder.host_with("conveyor part trios --id 7", "first\nsecond\n").ok();
    host.kill();
    sleep(Duration::from_secs(2));
    let _host = folder.serve();
    let pieces = eventually("the scrap", || {
        Some(json_values(&folder.output_of("scrap list --json"))).filter(|it| !it.is_empty())
    });
    let [piece] = &pieces[..] else { panic!("{pieces:?}") };
    assert_eq!(piece["reason"], "expired");
    let parts = piece["messages"].as_array().unwrap().iter().map(|part| &part["value"]);
    assert_eq!(Vec::from_iter(parts), ["first", "second"]);
}

fn disturb_a_looper(tasks: usize, disturbances: usize, most_limit: usize) {
    let folder = Folder::with_config(&format!(
        r#"
        plugins.sequence = {{ path = "@sequence", config.last = {tasks} }}
        plugins.echo.path = "@echo"
        loopers.numbers = {{ plugin = "sequence", task = "echo", limit = 5, to = "done" }}
        queues.done = {{}}
        "#
    ));
    let (mut host, mut random) = (folder.serve(), Rng::with_seed(2));
    for _ in 0..disturbances {
        let (workers, limit, buffer) =
            (random.usize(1..=4), random.usize(1..=most_limit), random.usize(..=most_limit));
        let verb = match random.u8(..8) {
            0 | 1 => {
                host.kill();
                host = folder.serve();
                continue;
            }
            2 => "stop".to_owned(),
            3 | 4 => "start".to_owned(),
            _ => format!("set?workers={workers}&limit={limit}&buffer={buffer}"),
        };
        host.socket().post(&format!("/v1/loopers/numbers/{verb}"), "").is(200);
        sleep(Duration::from_millis(random.u64(..30)));
    }
    folder.host("looper set numbers --limit 2000 --buffer 4000").ok();
    folder.host("looper start numbers").ok();
    host.kill();
    folder.host("run --once").ok();
    assert_same_lines(&folder.output_of("queue drain done"), &lines_of(1..=tasks));
}

#[test]
fn a_looper_that_is_retuned_stopped_and_killed_delivers_each_task_once() {
    disturb_a_looper(10_000, 30, 30);
}

#[test]
#[ignore = "takes long"]
fn so_does_one_of_a_million_tasks() {
    disturb_a_looper(1_000_000, 200, 2000);
}

const PRODUCERS: usize = 16;
const PUTS: usize = 60;

/// What the consumers of a queue have seen.
#[derive(Default)]
struct Ledger {
    /// For each producer, how many of its messages have come.
    seen: [usize; PRODUCERS],
    acknowledged: HashMap<(usize, usize), Instant>,
}

/// The reply, unless the host is dead or has died since it gave a lease.
fn attempt(request: Request) -> Option<Value> {
    let reply = request.try_send().ok().filter(|reply| ![204, 404].contains(&reply.status))?;
    Some(reply.is(200).json())
}

fn produce(http: &Http, producer: usize, puts: &AtomicUsize) {
    for number in 0..PUTS {
        let value = format!("[{producer},{number}]");
        eventually("a put", || {
            let put = http.request("POST", &format!("/v1/queues/work/messages?key={producer}"));
            attempt(put.header("Idempotency-Key", &value).body(&value))
        });
        puts.fetch_add(1, Ordering::Relaxed);
    }
}

fn consume_some(http: &Http, ledger: &Mutex<Ledger>) -> Option<()> {
    let asked = Instant::now();
    let lease = attempt(http.request("POST", "/v1/queues/work/receive?max=20&time=1h&wait=50ms"))?;
    let messages = lease["messages"].as_array().unwrap().iter();
    let values: Vec<(usize, usize)> =
        messages.map(|it| serde_json::from_value(it["value"].clone()).unwrap()).collect();
    for value @ &(producer, number) in &values {
        let Ledger { seen, acknowledged } = &mut *ledger.lock().unwrap();
        assert!(acknowledged.get(value).is_none_or(|time| *time > asked), "{value:?} came back");
        assert!(number <= seen[producer], "{value:?} came before an earlier message");
        seen[producer] = seen[producer].max(number + 1);
    }
    attempt(
        http.request("POST", &format!("/v1/queues/work/acknowledge?lease={}", lease["lease"])),
    )?;
    ledger.lock().unwrap().acknowledged.extend(values.iter().map(|&it| (it, Instant::now())));
    Some(())
}

#[test]
fn many_producers_and_consumers_lose_reorder_and_repeat_nothing() {
    let folder = Folder::with_config("[queues.work]");
    let mut host = Some(folder.serve());
    let http = &host.as_ref().unwrap().socket();
    let (ledger, puts) = (&Mutex::<Ledger>::default(), &AtomicUsize::new(0));
    let is_empty =
        || attempt(http.request("GET", "/v1/queues/work")).is_some_and(|it| it["size"] == 0);
    thread::scope(|scope| {
        for producer in 0..PRODUCERS {
            scope.spawn(move || produce(http, producer, puts));
        }
        for _ in 0..4 {
            scope.spawn(|| {
                eventually("an empty queue", || {
                    while consume_some(http, ledger).is_some() {}
                    (puts.load(Ordering::Relaxed) == PRODUCERS * PUTS && is_empty()).then_some(())
                });
            });
        }
        for mark in (1..=PRODUCERS * PUTS).step_by(97) {
            eventually("more puts", || (puts.load(Ordering::Relaxed) >= mark).then_some(()));
            host.take().unwrap().kill();
            host = Some(folder.serve());
        }
    });
    assert_eq!(ledger.lock().unwrap().seen, [PUTS; PRODUCERS]);
}
