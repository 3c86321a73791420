//! Puts and takes of 100-byte values.

use std::fs::File;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use millrace::Queue;
use millrace::message::Batch;

use crate::assembly::{lines, part};
use crate::host::{Job, Server, block_on, in_flight, scratch, stdout_of};
use crate::http::{Connection, NDJSON, post_all};
use crate::redis::Redis;
use crate::report::{Figure, median_of_runs, rate, timed};

const BULK: usize = 2_000_000;
const CONCURRENT: usize = 96_000;
const SINGLE: usize = 5000;
const COMMANDS: usize = 256;
const BACKLOG: usize = 10_000_000;
const PER_REQUEST: usize = 1000;
pub const LEASE: Duration = Duration::from_secs(60);
pub const MESSAGES: &str = "/v1/queues/q/messages";

pub fn rates() {
    let values: Vec<_> = (0..BULK).map(|key| part(key, 0)).collect();
    bulk_put(&values);
    bulk_consume(&values);
    single_puts(&values);
    single_consumers(&values);
    backlog(&values);
}

fn size(job: &Job) -> usize {
    stdout_of(&mut job.command("queue size q")).trim().parse().unwrap()
}

/// Times `work` on an embedded host whose queue starts with `before`, and must end with `after`.
pub fn embedded(before: &[String], after: usize, work: impl AsyncFnOnce(&Queue)) -> Duration {
    let job = Job::new("queues.q = {}");
    block_on(async {
        let host = job.embed().await;
        let queue = host.queue("q");
        in_flight(8, before.chunks(PER_REQUEST).map(|values| queue.put_all(values))).await;
        let began = Instant::now();
        work(&queue).await;
        let took = began.elapsed();
        assert_eq!(queue.size().await.unwrap(), after as u64);
        host.stop().await.unwrap();
        took
    })
}

/// The same with the host as a program.
pub fn served(before: &[String], after: usize, work: impl FnOnce(&Job, &Server)) -> Duration {
    let job = Job::new("queues.q = {}");
    let server = job.serve();
    block_on(post_all(
        server.address,
        1,
        MESSAGES,
        NDJSON,
        &before.chunks(10 * PER_REQUEST).map(lines).collect::<Vec<_>>(),
    ));
    let took = timed(|| work(&job, &server));
    assert_eq!(size(&job), after);
    took
}

pub fn rpush(name: &'static str, count: usize, per_command: usize, options: &str) -> Figure {
    let value = part(0, 0);
    let command = [vec!["RPUSH", "q"], vec![&*value; per_command]].concat();
    let run = || {
        let redis = Redis::start();
        let took = redis.benchmark(count / per_command, options, &command);
        assert!(redis.length("q") >= count);
        took
    };
    rate(name, count, run).show()
}

fn lmove(name: &'static str, count: usize, options: &str) -> Figure {
    let run = || {
        let redis = Redis::start();
        redis.benchmark(count, "-c 4 -P 1000", &["RPUSH", "q", &part(0, 0)]);
        let took = redis.benchmark(count, options, &["LMOVE", "q", "taken", "LEFT", "RIGHT"]);
        assert!(redis.length("taken") >= count);
        took
    };
    rate(name, count, run).show()
}

fn bulk_put(values: &[String]) {
    let pipelined = rpush("Redis pipelined RPUSH", BULK, 1, "-c 4 -P 1000");
    let bodies: Vec<_> = values.chunks(PER_REQUEST).map(lines).collect();
    let over_http = || {
        served(&[], BULK, |_, server| {
            block_on(post_all(server.address, 4, MESSAGES, NDJSON, &bodies))
        })
    };
    rate("Bulk put, HTTP", BULK, over_http).against(pipelined, 3.0);
    let (folder, name) = (scratch(), "values.jsonl");
    std::fs::write(folder.path().join(name), bodies.concat()).unwrap();
    let put = |job: &Job| {
        drop(stdout_of(
            job.command("queue put q").stdin(File::open(folder.path().join(name)).unwrap()),
        ))
    };
    rate("Bulk put, CLI", BULK, || served(&[], BULK, |job, _| put(job))).against(pipelined, 3.0);
    let of_thousand = rpush("Redis RPUSH of 1,000 values", BULK, PER_REQUEST, "-c 16");
    let put_all = async |queue: &Queue| {
        in_flight(16, values.chunks(PER_REQUEST).map(|values| queue.put_all(values))).await
    };
    rate("Bulk put, Rust API", BULK, || embedded(&[], BULK, put_all))
        .against(of_thousand, 2.0)
        .against(pipelined, 2.0);
}

/// Receives and acknowledges until the queue is empty, and returns how many bytes of values it got.
pub async fn consume(queue: &Queue, max: usize) -> usize {
    let mut bytes = 0;
    while let Some(lease) = queue.receive(max, LEASE).await.unwrap() {
        bytes += lease.messages().value_bytes();
        lease.acknowledge().await.unwrap();
    }
    bytes
}

pub async fn consume_over_http(server: &Server, max: usize) -> usize {
    let (mut connection, mut bytes) = (Connection::to(server.address).await, 0);
    let mut finished = String::new();
    loop {
        let path = format!("/v1/queues/q/receive?max={max}&form=batch{finished}");
        connection.post(&path, "", b"").await;
        let Some(end) = memchr::memchr(b'\n', &connection.body) else { return bytes };
        let frame: serde_json::Value = serde_json::from_slice(&connection.body[..end]).unwrap();
        bytes += Batch::decode(&connection.body[end + 1..]).unwrap().value_bytes();
        finished = format!("&acknowledge={}", frame[0]["lease"]);
    }
}

fn consumers(
    values: &[String],
    count: usize,
    max: usize,
) -> (impl FnMut() -> Duration, impl FnMut() -> Duration) {
    let check = |bytes: Vec<usize>| assert_eq!(bytes.iter().sum::<usize>(), 100 * values.len());
    (
        move || {
            embedded(values, 0, async |queue| {
                check(join_all((0..count).map(|_| consume(queue, max))).await)
            })
        },
        move || {
            served(values, 0, |_, server| {
                check(block_on(join_all((0..count).map(|_| consume_over_http(server, max)))))
            })
        },
    )
}

fn bulk_consume(values: &[String]) {
    let redis = lmove("Redis pipelined LMOVE", BULK, "-c 4 -P 1000");
    let (through_rust, over_http) = consumers(values, 4, PER_REQUEST);
    rate("Bulk receive and acknowledge, Rust API", BULK, through_rust).against(redis, 3.0);
    rate("Bulk receive and acknowledge, HTTP", BULK, over_http).against(redis, 3.0);
    let folder = scratch();
    let drained = folder.path().join("drained");
    let drain = || {
        let took = served(values, 0, |job, _| {
            drop(stdout_of(job.command("queue drain q").stdout(File::create(&drained).unwrap())))
        });
        assert!(std::fs::read_to_string(&drained).unwrap() == lines(values));
        took
    };
    rate("Bulk drain, CLI", BULK, drain).against(redis, 3.0);
}

fn single_puts(values: &[String]) {
    let through_rust = |count: usize, producers: usize| {
        let produce = async |queue: &Queue, values: &[String]| {
            for value in values {
                queue.put(value).await.unwrap();
            }
        };
        embedded(&[], count, async |queue| {
            drop(
                join_all(values[..count].chunks(count / producers).map(|it| produce(queue, it)))
                    .await,
            )
        })
    };
    let over_http = |count, producers| {
        served(&[], count, |_, server| {
            block_on(post_all(server.address, producers, MESSAGES, "", &values[..count]))
        })
    };
    let redis = rpush("Redis, 64 clients", CONCURRENT, 1, "-c 64");
    rate("64 producers, Rust API", CONCURRENT, || through_rust(CONCURRENT, 64)).against(redis, 1.5);
    rate("64 producers, HTTP", CONCURRENT, || over_http(CONCURRENT, 64)).against(redis, 0.8);
    let redis = rpush("Redis, one client", SINGLE, 1, "-c 1");
    rate("One producer, Rust API", SINGLE, || through_rust(SINGLE, 1)).against(redis, None);
    rate("One producer, HTTP", SINGLE, || over_http(SINGLE, 1)).against(redis, None);
    let by_redis_cli = rate("`redis-cli`, a process for each RPUSH", COMMANDS, || {
        let redis = Redis::start();
        timed(|| {
            values[..COMMANDS].iter().for_each(|value| drop(redis.call(&["RPUSH", "q", value])))
        })
    })
    .show();
    let by_cli = |producers: usize| {
        served(&[], COMMANDS, |job, _| {
            let produce = |values: &[String]| {
                values
                    .iter()
                    .for_each(|value| drop(stdout_of(job.command("queue put q").arg(value))))
            };
            std::thread::scope(|threads| {
                values[..COMMANDS]
                    .chunks(COMMANDS / producers)
                    .for_each(|values| drop(threads.spawn(move || produce(values))))
            });
        })
    };
    rate("One producer, CLI", COMMANDS, || by_cli(1)).against(by_redis_cli, None);
    rate("64 producers, CLI", COMMANDS, || by_cli(64)).against(by_redis_cli, None);
}

fn single_consumers(values: &[String]) {
    let redis = lmove("Redis LMOVE, 64 clients", CONCURRENT, "-c 64");
    let (through_rust, over_http) = consumers(&values[..CONCURRENT], 64, 1);
    rate("64 consumers, receive and acknowledge, Rust API", CONCURRENT, through_rust)
        .against(redis, None);
    rate("64 consumers, receive and acknowledge, HTTP", CONCURRENT, over_http).against(redis, 0.8);
    let redis = lmove("Redis LMOVE, one client", SINGLE, "-c 1");
    let (through_rust, over_http) = consumers(&values[..SINGLE], 1, 1);
    rate("One consumer, receive and acknowledge, Rust API", SINGLE, through_rust)
        .against(redis, None);
    rate("One consumer, receive and acknowledge, HTTP", SINGLE, over_http).against(redis, 0.8);
    let take_each = |job: &Job| {
        values[..COMMANDS]
            .iter()
            .for_each(|value| assert_eq!(stdout_of(&mut job.command("queue take q")).trim(), value))
    };
    rate("One consumer, CLI", COMMANDS, || served(&values[..COMMANDS], 0, |job, _| take_each(job)))
        .show();
}

/// Takes from a short queue and from a long one, and shows the memory that the long one needs.
fn backlog(values: &[String]) {
    let bodies: Vec<_> = values.chunks(PER_REQUEST).map(lines).collect();
    let takes = |name, held: usize| {
        let job = Job::new("queues.q = {}");
        let server = job.serve();
        let bodies: Vec<_> = bodies.iter().cycle().take(held / PER_REQUEST).collect();
        block_on(post_all(server.address, 4, MESSAGES, NDJSON, &bodies));
        let took = median_of_runs(|| {
            timed(|| block_on(post_all(server.address, 1, "/v1/queues/q/take", "", &[""; SINGLE])))
        });
        assert_eq!(size(&job), held - 3 * SINGLE);
        (Figure { name, per_second: SINGLE as f64 / took.as_secs_f64() }, server.peak_memory())
    };
    let short = takes("Take from a short queue, HTTP", 4 * SINGLE).0.show();
    let (long, memory) = takes("Take from ten million", BACKLOG);
    long.against(short, None);
    println!("| The host's peak memory with ten million | {memory} | | | under 256 MiB |");
}
