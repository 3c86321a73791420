//! The conveyor on inputs that nothing was tuned to, and its memory.

use std::time::{Duration, Instant};

use bytesize::ByteSize;

use crate::assembly::{lines, part};
use crate::host::{Job, Server, block_on, in_flight, passed, plugin, stdout_of};
use crate::http::{Connection, NDJSON, post_all};
use crate::report::{Figure, median, rate, timed};

const PARTS: usize = 600_000;
const PATH: &str = "/v1/conveyors/c/parts";
const TOTALLED: &str = "builder = 'invoice'\nready.count = 3";
const COLLECTED: &str = "ready.count = 3";

type Part = (String, &'static str, String);

/// The conveyor `c`, whose products end in the queue `out`.
fn job(settings: &str) -> Job {
    let to = if settings.contains("to = ") { "" } else { "to = 'out'" };
    let plugins = ["invoice", "paid", "audit", "unruly"]
        .into_iter()
        .filter(|name| settings.contains(&format!("'{name}'")))
        .map(|name| format!("plugins.{name}.path = {:?}\n", plugin(name)));
    let plugins: String = plugins.collect();
    Job::new(&format!("{plugins}[queues.out]\n[conveyors.c]\nkey = 'InvoiceNo'\n{to}\n{settings}"))
}

/// Builds of three parts, with this many open at a time.
fn interleaved(count: usize, open: usize, value: impl Fn(usize, usize) -> String) -> Vec<Part> {
    let nth = |at: usize| {
        let (key, line) = (at / (3 * open) * open + at % open, at / open % 3);
        (key.to_string(), ["order", "payment", "payment"][line], value(key, line))
    };
    (0..count).map(nth).collect()
}

/// Through the Rust API, until `products` are in the queue and nothing is scrap.
fn assemble(name: &'static str, settings: &str, parts: &[Part], products: usize) -> Figure {
    let per_request = (100_000 / parts[0].2.len()).clamp(1, 1000);
    rate(name, parts.len(), || {
        block_on(async {
            let job = job(settings);
            let host = job.embed().await;
            let (loader, began) = (host.conveyor("c").unwrap().part(), Instant::now());
            let requests = parts.chunks(per_request).zip(0..).map(|(parts, number)| {
                let priority = if settings.contains("priority") { number % 5 } else { 0 };
                loader.priority(priority).place_all(parts)
            });
            in_flight(4, requests).await;
            while (host.queue("out").size().await.unwrap() as usize) < products {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            let (took, status) = (began.elapsed(), host.status().await.unwrap());
            assert_eq!(passed(&status, "c"), parts.len());
            host.stop().await.unwrap();
            took
        })
    })
}

pub fn rates() {
    let (parts, builds) = (interleaved(PARTS, 10_000, part), PARTS / 3);
    let usual = assemble("The usual builds, into a queue", TOTALLED, &parts, builds).show();
    let beside = |name, settings: &str, parts: &[Part], products| {
        assemble(name, settings, parts, products).against(usual, None)
    };
    beside(
        "With a `ttl` and `idle`",
        &format!("{TOTALLED}\nttl = '1h'\nidle = '1m'"),
        &parts,
        builds,
    );
    beside("In priority order", &format!("{TOTALLED}\norder = 'priority'"), &parts, builds);
    let audited = format!("{TOTALLED}\nto = ['log', 'out']\n[sinks.log]\nplugin = 'audit'");
    beside("With a result consumer plugin", &audited, &parts, builds);
    let hot: Vec<_> = parts.iter().map(|(_, label, it)| ("1".into(), *label, it.clone())).collect();
    beside("One hot key", &format!("builder = 'invoice'\nready.count = {PARTS}"), &hot, 1);
    beside("Collected, with no plugin", COLLECTED, &parts, builds);
    beside(
        "Collected, 10-byte values",
        COLLECTED,
        &interleaved(PARTS, 10_000, |key, _| format!("{:10}", key)),
        builds,
    );
    let paid = |_, line| if line == 0 { r#"{"total":2}"# } else { r#"{"amount":1}"# }.to_owned();
    beside(
        "Collected, with a predicate plugin",
        "ready.plugin = 'paid'",
        &interleaved(PARTS, 10_000, paid),
        builds,
    );
    let mut scattered = interleaved(3 * PARTS, PARTS, part);
    scattered.chunks_mut(PARTS).for_each(|round| fastrand::Rng::with_seed(1).shuffle(round));
    fastrand::Rng::with_seed(2).shuffle(&mut scattered[2 * PARTS..]);
    assemble("Collected, 600,000 open, ending in random order", COLLECTED, &scattered, PARTS)
        .against(usual, 0.5);
    assemble(
        "Collected, 1 MB values",
        COLLECTED,
        &interleaved(300, 10, |_, _| "x".repeat(1_000_000)),
        100,
    )
    .show();
    let (few, many) = (all_at_once(100_000), all_at_once(1_000_000));
    for (few, many) in few.into_iter().zip(many) {
        many.against(Figure { name: "The same with 100,000", ..few }, None);
    }
}

fn wait_until(job: &Job, is_done: impl Fn(&millrace::NodeStatus) -> bool) {
    while !job.status().nodes.iter().any(|node| node.name == "c" && is_done(node)) {
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Opens this many builds of two parts, over HTTP.
fn fill(job: &Job, server: &Server, builds: usize) {
    let parts: Vec<_> = (0..2 * builds).map(|at| part(at % builds, at / builds)).collect();
    let bodies: Vec<_> = parts.chunks(1000).map(lines).collect();
    block_on(post_all(server.address, 4, PATH, NDJSON, &bodies));
    wait_until(job, |node| node.held == parts.len() as u64 && node.oldest.is_none());
}

/// The rates, in builds, of what acts on every build, through the command line.
fn all_at_once(builds: usize) -> Vec<Figure> {
    let names = [
        "A million builds: a part for each",
        "A million builds: all expire together",
        "A million builds: list their scrap",
        "A million builds: replay their scrap",
        "A million builds: cancel all",
    ];
    let count = builds as u64;
    let run = |_| {
        let job = job("builder = 'invoice'\nready.count = 4");
        let server = job.serve();
        let host = |words: &str| stdout_of(&mut job.command(words));
        fill(&job, &server, builds);
        let each = timed(|| {
            host(r#"conveyor part c --all {"Quantity":1,"UnitPrice":1}"#);
            wait_until(&job, |node| node.held == 3 * count);
        });
        host("conveyor suspend c");
        host("conveyor reschedule c --all --ttl 500ms");
        std::thread::sleep(Duration::from_millis(500));
        let expire = timed(|| {
            host("conveyor resume c");
            wait_until(&job, |node| node.scrap == count);
        });
        let list = timed(|| assert_eq!(host("scrap list --json").lines().count(), builds));
        let replay = timed(|| {
            host("scrap replay --all");
            wait_until(&job, |node| node.held == 3 * count && node.oldest.is_none());
        });
        let cancel = timed(|| drop(host("conveyor cancel c --all")));
        wait_until(&job, |node| node.scrap == count && node.held == 0);
        [each, expire, list, replay, cancel]
    };
    let runs: Vec<_> = (0..3).map(run).collect();
    let figure = |(at, name)| {
        let took = median(runs.iter().map(|run: &[Duration; 5]| run[at]).collect());
        Figure { name, per_second: builds as f64 / took.as_secs_f64() }
    };
    names.into_iter().enumerate().map(figure).collect()
}

fn show_peak(name: &str, server: &Server, most: ByteSize) {
    let peak = server.peak_memory();
    println!("| {name} | {peak} | | | under {most}{} |", if peak < most { "" } else { ", missed" });
}

/// The most that the whole process has held.
pub fn memory() {
    for (name, settings) in
        [("A million builds of two parts", TOTALLED), ("The same, collected", COLLECTED)]
    {
        let job = job(settings);
        let server = job.serve();
        fill(&job, &server, 1_000_000);
        show_peak(name, &server, ByteSize::mib(512));
        stdout_of(&mut job.command("conveyor timeout c --all"));
        show_peak("And after all have timed out at once", &server, ByteSize::gib(1));
    }
    // This builder keeps every part, so its builds do not fit in its memory either.
    let (builds, job) = (50_000, job("builder = 'unruly'\nready.count = 3"));
    let (server, value) = (job.serve(), "x".repeat(100_000));
    let next = std::cell::Cell::new(0);
    let client = async || {
        let mut connection = Connection::to(server.address).await;
        while let at = next.replace(next.get() + 1)
            && at < 2 * builds
        {
            connection.post(&format!("{PATH}?id={}", at % builds), "", value.as_bytes()).await;
        }
    };
    block_on(futures_util::future::join_all((0..64).map(|_| client())));
    wait_until(&job, |node| node.held == 2 * builds as u64 && node.oldest.is_none());
    stdout_of(&mut job.command("conveyor part c --id 7 last"));
    let product = stdout_of(&mut job.command("queue take out --wait 10s"));
    assert!(product == format!("{value},{value},last\n"));
    show_peak("Ten gigabytes of open parts", &server, ByteSize::gb(1));
}
