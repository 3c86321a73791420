//! Inputs that nothing was tuned to, each beside its nearest ordinary neighbour.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use millrace::{Host, Queue};

use crate::assembly::{lines, part};
use crate::host::{Job, block_on, in_flight, plugin, scratch, stdout_of};
use crate::http::{NDJSON, post_all};
use crate::pipelines::through_stage;
use crate::queues::{LEASE, MESSAGES, consume, consume_over_http, embedded, served};
use crate::report::{rate, timed};

const SMALL: usize = 500_000;
const LARGE: usize = 100;
const CALLS: usize = 2000;
const CROWD: usize = 10_000;
const SCRAP: usize = 100_000;
const IDLE: Duration = Duration::from_secs(5);

pub fn rates() {
    let values: Vec<_> = (0..SMALL).map(|key| part(key, 0)).collect();
    sizes(&values);
    keys(&values);
    crowds(&values);
    scrap();
    idle();
}

/// Values of one size go through each of these ways.
type Way = fn(&[String]) -> Duration;

/// About 100 kB a request.
fn requests(values: &[String]) -> impl Iterator<Item = &[String]> {
    values.chunks(100_000_usize.div_ceil(values[0].len()))
}

fn bytes(values: &[String]) -> usize {
    values.iter().map(String::len).sum()
}

fn queue_through_rust(values: &[String]) -> Duration {
    embedded(&[], 0, async |queue| {
        in_flight(16, requests(values).map(|values| queue.put_all(values))).await;
        assert_eq!(consume(queue, 10_000).await, bytes(values));
    })
}

fn queue_over_http(values: &[String]) -> Duration {
    let bodies: Vec<_> = requests(values).map(lines).collect();
    served(&[], 0, |_, server| {
        block_on(post_all(server.address, 4, MESSAGES, NDJSON, &bodies));
        assert_eq!(block_on(consume_over_http(server, 10_000)), bytes(values));
    })
}

/// Times `work` from a file of `values` to a file that must then be the same.
fn file_to_file(values: &[String], work: impl FnOnce(File, File) -> Duration) -> Duration {
    let (folder, text) = (scratch(), lines(values));
    let (input, output) = (folder.path().join("in"), folder.path().join("out"));
    std::fs::write(&input, &text).unwrap();
    let took = work(File::open(input).unwrap(), File::create(&output).unwrap());
    assert!(std::fs::read_to_string(output).unwrap() == text);
    took
}

fn queue_by_cli(values: &[String]) -> Duration {
    file_to_file(values, |input, output| {
        served(&[], 0, |job, _| {
            stdout_of(job.command("queue put q").stdin(input));
            stdout_of(job.command("queue drain q").stdout(output));
        })
    })
}

fn stage(values: &[String]) -> Duration {
    let (folder, text) = (scratch(), lines(values));
    std::fs::write(folder.path().join("in.txt"), &text).unwrap();
    let (took, output) = through_stage(&folder.path().join("in.txt"), "echo", 1);
    assert!(output == text.as_bytes());
    took
}

fn sizes(usual: &[String]) {
    let tiny: Vec<_> = (0..SMALL).map(|number| format!("{number:010}")).collect();
    let large: Vec<_> = (0..LARGE).map(|number| format!("{number:010}").repeat(100_000)).collect();
    let synced = rate("Writing and syncing 1 MB at a time", LARGE, || {
        let folder = scratch();
        let mut file = File::create(folder.path().join("plain")).unwrap();
        let write = |value: &String| file.write_all(value.as_bytes()).and(file.sync_data());
        timed(|| large.iter().try_for_each(write).unwrap())
    })
    .show();
    let ways: [(&str, Way); 4] = [
        ("Put and consume, Rust API", queue_through_rust),
        ("Put and consume, HTTP", queue_over_http),
        ("Put and drain, CLI", queue_by_cli),
        ("A pass-through plugin, file to file", stage),
    ];
    for (name, way) in ways {
        let usual = rate(name, SMALL, || way(usual)).show();
        rate("The same with 10-byte values", SMALL, || way(&tiny)).against(usual, None);
        rate("The same with 1 MB values", LARGE, || way(&large)).against(synced, None);
    }
}

/// Times `work` on an embedded host that `prepare` has filled.
fn prepared<T>(
    config: &str,
    prepare: impl AsyncFnOnce(&Host) -> T,
    work: impl AsyncFnOnce(&Host, &Job),
) -> Duration {
    let job = Job::new(config);
    block_on(async {
        let host = job.embed().await;
        let kept = prepare(&host).await;
        let began = Instant::now();
        work(&host, &job).await;
        let took = began.elapsed();
        drop(kept);
        host.stop().await.unwrap();
        took
    })
}

async fn fill(queue: &Queue, values: &[String], key: fn(usize) -> String) {
    let messages: Vec<_> = (0..values.len()).map(key).zip(values).collect();
    in_flight(8, messages.chunks(1000).map(|messages| queue.put_all(messages))).await;
}

fn keys(values: &[String]) {
    let by_consumers = |key| {
        let work = async |host: &Host, _: &Job| {
            let queue = host.queue("q");
            let consumed = join_all((0..4).map(|_| consume(&queue, 1000))).await;
            assert_eq!(consumed.iter().sum::<usize>(), bytes(values));
        };
        prepared("queues.q = {}", async |host| fill(&host.queue("q"), values, key).await, work)
    };
    let config = format!(
        "plugins.echo.path = {:?}
        queues.q.to = 'echo'
        stages.echo = {{ plugin = 'echo', workers = 4, order = 'key', to = 'out' }}
        sinks.out.file = 'out.jsonl'",
        plugin("echo")
    );
    let by_workers = |key| {
        let held_back = async |host: &Host| {
            host.queue("q").mark_error("it is being filled").await.unwrap();
            fill(&host.queue("q"), values, key).await;
        };
        prepared(&config, held_back, async |host, job| {
            host.queue("q").resolve_error().await.unwrap();
            while host.queue("q").size().await.unwrap() > 0 {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            let written = job.path("out.jsonl").metadata().unwrap().len();
            assert_eq!(written as usize, bytes(values) + values.len());
        })
    };
    let compare = |name, run: &dyn Fn(fn(usize) -> String) -> Duration| {
        let keyless = rate(name, SMALL, || run(|_| String::new())).show();
        rate("The same with one key", SMALL, || run(|_| "hot".into())).against(keyless, None);
        rate("The same with a key each", SMALL, || run(|it| it.to_string())).against(keyless, None);
    };
    compare("Four consumers of a queue", &by_consumers);
    compare("A queue through four workers to a file", &by_workers);
}

/// Single takes, which should not feel what else the host holds.
fn crowds(values: &[String]) {
    let takes = |name, config, leases: usize, queues: usize| {
        let prepare = async |host: &Host| {
            fill(&host.queue("q"), &values[..2 * CROWD], |_| String::new()).await;
            let empty = (0..queues).map(|name| host.queue(&name.to_string()).put_all([""; 0]));
            in_flight(1000, empty).await;
            join_all((0..leases).map(|_| host.queue("q").receive(1, LEASE))).await
        };
        let take_each = async |host: &Host, _: &Job| {
            for _ in 0..CALLS {
                assert!(match queues {
                    0 => host.queue("q").take().await.unwrap().is_some(),
                    _ => host.queues().take().await.unwrap().len() == 1,
                });
            }
        };
        rate(name, CALLS, || prepared(config, prepare, take_each))
    };
    let bare = "queues.q = {}";
    let slow_sink = "queues.q.to = 'out'\nsinks.out = { file = 'out.jsonl', rate = '1/1h' }";
    let alone = takes("One take, Rust API", bare, 0, 0).show();
    takes("The same with 10,000 leases out", bare, CROWD, 0).against(alone, None);
    takes("The same from all of 10,000 queues", bare, 0, CROWD).against(alone, None);
    takes("The same ahead of a slow `to`", slow_sink, 0, 0).against(alone, None);
}

fn scrap() {
    let job = Job::new(
        "sources.in = { file = 'in.txt', to = 'parse' }
        stages.parse = { jq = '.', to = 'out' }
        sinks.out.file = 'out.jsonl'",
    );
    std::fs::write(job.path("in.txt"), "not JSON\n".repeat(SCRAP)).unwrap();
    assert_eq!(job.command("run --once").output().unwrap().status.code(), Some(3));
    let _server = job.serve();
    let listed = || stdout_of(&mut job.command("scrap list --json")).lines().count();
    let list = rate("Listing scrap, CLI", SCRAP, || timed(|| assert_eq!(listed(), SCRAP))).show();
    let replay = || {
        timed(|| {
            stdout_of(&mut job.command("scrap replay --all"));
            while job.status().nodes.iter().any(|node| node.held > 0) {}
        })
    };
    rate("Replaying it until it is scrap again", SCRAP, replay).against(list, None);
    assert_eq!(listed(), SCRAP);
}

fn idle() {
    let job = Job::new(&format!(
        "plugins.echo.path = {:?}
        sources.in = {{ file = 'in/*.csv', to = 'echo' }}
        stages.echo = {{ plugin = 'echo', to = 'pairs' }}
        conveyors.pairs = {{ key = 'id', ready.count = 2, ttl = '1h', to = 'q' }}
        queues.q.to = 'out'
        sinks.out.file = 'out.jsonl'",
        plugin("echo")
    ));
    let server = job.serve();
    let before = server.processor_time();
    std::thread::sleep(IDLE);
    let share = 100.0 * (server.processor_time() - before).div_duration_f64(IDLE);
    println!("| An idle host that watches a folder | {share:.2}% of a core | | | |");
}
