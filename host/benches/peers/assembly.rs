//! Builds of three 100-byte JSON parts, totalled by the `invoice` plugin or by a Lua script.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::host::{Job, block_on, in_flight, passed, plugin, scratch, stdout_of};
use crate::http::{NDJSON, post_all};
use crate::redis::Redis;
use crate::report::{median, median_of_runs, rate, row, timed};

pub const BUILDS: usize = 1_000_000;
pub const PARTS: usize = 3 * BUILDS;
pub const OPEN: usize = 10_000;
/// As `redis-benchmark -c 4 -P 1000` has.
pub const CLIENTS: usize = 4;
pub const PER_REQUEST: usize = 1000;

const LUA: &str = "
    if redis.call('RPUSH', KEYS[1], ARGV[1]) < 3 then return 0 end
    local total = 0
    for _, part in ipairs(redis.call('LRANGE', KEYS[1], 0, -1)) do
        local line = cjson.decode(part)
        total = total + line.Quantity * line.UnitPrice
    end
    redis.call('DEL', KEYS[1])
    return redis.call('RPUSH', 'products', cjson.encode{invoice = KEYS[1], lines = 3, total = total})";

pub fn quantity_and_pence(key: usize, line: usize) -> (usize, usize) {
    (1 + (key + line) % 12, 100 + (key * 7 + line * 31) % 900)
}

/// An order line of exactly 100 bytes.
pub fn part(key: usize, line: usize) -> String {
    let (quantity, pence) = quantity_and_pence(key, line);
    let fields = format!(
        r#""InvoiceNo":"{key}","Quantity":{quantity},"UnitPrice":{}.{:02}"#,
        pence / 100,
        pence % 100
    );
    format!(r#"{:.<98}"}}"#, format!(r#"{{{fields},"Description":"Enamel mug"#))
}

/// The parts of these builds, in an order that keeps `open` of them open.
fn in_turn(builds: usize, open: usize) -> impl Iterator<Item = String> {
    (0..3 * builds).map(move |at| part(at / (3 * open) * open + at % open, at / open % 3))
}

pub fn parts(open: usize) -> Vec<String> {
    in_turn(BUILDS, open).collect()
}

/// Synced, so that no run competes with its writing.
pub fn write_parts(path: &Path, builds: usize) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    in_turn(builds, OPEN).for_each(|part| writeln!(file, "{part}").unwrap());
    file.into_inner().unwrap().sync_all().unwrap();
}

pub fn lines(parts: &[String]) -> String {
    parts.join("\n") + "\n"
}

pub fn invoice(key: usize) -> String {
    let pence: usize = (0..3).map(|line| quantity_and_pence(key, line)).map(|(n, p)| n * p).sum();
    format!(r#"{{"invoice":"{key}","lines":3,"total":"{}.{:02}"}}"#, pence / 100, pence % 100)
}

pub fn check_products(products: &str, builds: usize) {
    let mut seen = vec![false; builds];
    for product in products.lines() {
        let key: usize = product.split('"').nth(3).unwrap().parse().unwrap();
        assert_eq!(product, invoice(key));
        assert!(!std::mem::replace(&mut seen[key], true));
    }
    assert!(!seen.contains(&false));
}

fn check(job: &Job) {
    check_products(&std::fs::read_to_string(job.path("out.jsonl")).unwrap(), BUILDS);
}

pub fn job(top: &str, ready: usize) -> Job {
    Job::new(&format!(
        "{top}
        plugins.invoice.path = {:?}
        conveyors.invoices = {{ key = 'InvoiceNo', builder = 'invoice', ready = {{ count = {ready} }}, to = 'out' }}
        sinks.out.file = 'out.jsonl'",
        plugin("invoice")
    ))
}

fn in_redis(redis: &Redis, count: usize, keys: usize, script: &str) -> Duration {
    let script = redis.call(&["SCRIPT", "LOAD", script]);
    let options = format!("-c {CLIENTS} -P {PER_REQUEST} -r {keys}");
    redis.benchmark(count, &options, &["EVALSHA", &script, "1", "build:__rand_int__", &part(0, 0)])
}

pub fn job_on(input: &Path) -> Job {
    job(&format!("sources.lines = {{ file = {input:?}, to = 'invoices' }}"), 3)
}

fn file_to_file(input: &Path) -> Duration {
    let job = job_on(input);
    let took = job.run_once();
    check(&job);
    took
}

/// What `beside` returns is kept until the host has finished.
pub fn over_http<T>(bodies: &[String], beside: fn(SocketAddr) -> T) -> Duration {
    let job = job("", 3);
    let server = job.serve();
    let _beside = beside(server.address);
    let took = timed(|| {
        block_on(post_all(server.address, CLIENTS, "/v1/conveyors/invoices/parts", NDJSON, bodies));
        while passed(&job.status(), "out") < BUILDS {
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    check(&job);
    took
}

fn through_rust(parts: &[String]) -> Duration {
    let job = job("", 3);
    let took = block_on(async {
        let host = job.embed().await;
        let (loader, began) = (host.conveyor("invoices").unwrap().part(), Instant::now());
        in_flight(CLIENTS, parts.chunks(PER_REQUEST).map(|parts| loader.place_all(parts))).await;
        while passed(&host.status().await.unwrap(), "out") < BUILDS {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let took = began.elapsed();
        host.stop().await.unwrap();
        took
    });
    check(&job);
    took
}

pub fn rates() {
    let redis = rate("Redis Lua", PARTS, || {
        let redis = Redis::start();
        let took = in_redis(&redis, PARTS, OPEN, LUA);
        assert!(redis.length("products") >= BUILDS - OPEN);
        took
    })
    .show();
    let (folder, usual) = (scratch(), parts(OPEN));
    let input = folder.path().join("parts.jsonl");
    write_parts(&input, BUILDS);
    let from_file = rate("File to file", PARTS, || file_to_file(&input)).against(redis, 10.0);
    let bodies: Vec<_> = usual.chunks(PER_REQUEST).map(lines).collect();
    rate("NDJSON over HTTP", PARTS, || over_http(&bodies, drop)).against(redis, 6.0);
    rate("Rust API", PARTS, || through_rust(&usual)).against(redis, None);
    std::fs::write(&input, lines(&parts(500_000))).unwrap();
    rate("File to file, 500,000 builds open", PARTS, || file_to_file(&input))
        .against(from_file, 0.6);
}

/// The time of a `check`, on an idle conveyor and on one that is working through a backlog.
pub fn command_latency() {
    let (job, parts) = (job("", 3), parts(OPEN));
    let (idle, busy) = block_on(async {
        let host = job.embed().await;
        let conveyor = host.conveyor("invoices").unwrap();
        let check = async || {
            let began = Instant::now();
            conveyor.command().id("absent").check().await.unwrap();
            began.elapsed()
        };
        let (mut idle, mut busy) = (Vec::new(), Vec::new());
        for _ in 0..200 {
            idle.push(check().await);
        }
        conveyor.suspend().await.unwrap();
        in_flight(CLIENTS, parts.chunks(PER_REQUEST).map(|parts| conveyor.part().place_all(parts)))
            .await;
        conveyor.resume().await.unwrap();
        while passed(&host.status().await.unwrap(), "invoices") < PARTS - 1_100_000 {
            busy.push(check().await);
        }
        host.stop().await.unwrap();
        (median(idle), median(busy))
    });
    let allowed = (10 * idle).max(millrace::engine::pace::BATCH_TIME);
    println!("| `check` on an idle conveyor | {idle:.0?} | | | |");
    let against = "10 times idle, or a batch's 4 ms";
    row(
        "`check` behind over a million parts",
        &format!("{busy:.1?}"),
        against,
        allowed.div_duration_f64(busy),
        Some(1.0),
    );
}

/// From `kill -9` with a million builds open, until it serves.
pub fn restart() {
    let mut redis = Redis::start();
    let fill = "for key = 1, 1000 do redis.call('RPUSH', redis.call('INCR', 'next'), ARGV[1], ARGV[1]) end";
    redis.benchmark(BUILDS / 1000, "-c 1", &["EVAL", fill, "0", &part(0, 0)]);
    while redis.call(&["INFO", "persistence"]).contains("aof_rewrite_in_progress:1") {
        std::thread::sleep(Duration::from_millis(100));
    }
    let theirs = median_of_runs(|| redis.restart());
    assert_eq!(redis.call(&["DBSIZE"]), (BUILDS + 1).to_string());
    drop(redis);
    println!("| Redis | {theirs:.2?} | | | |");

    let job = job("", 3);
    let bodies: Vec<_> = parts(BUILDS)[..2 * BUILDS].chunks(PER_REQUEST).map(lines).collect();
    let mut server = Some(job.serve());
    block_on(post_all(
        server.as_ref().unwrap().address,
        CLIENTS,
        "/v1/conveyors/invoices/parts",
        NDJSON,
        &bodies,
    ));
    let is_applied = || {
        job.status()
            .nodes
            .iter()
            .any(|node| node.open_builds == Some(BUILDS) && node.oldest.is_none())
    };
    while !is_applied() {
        std::thread::sleep(Duration::from_millis(100));
    }
    // A change is answered only once all before it is on disk.
    stdout_of(&mut job.command("conveyor resume invoices"));
    let ours = median_of_runs(|| {
        server = None;
        timed(|| server = Some(job.serve()))
    });
    assert!(is_applied());
    row(
        "A million builds of two parts",
        &format!("{ours:.2?}"),
        "Redis",
        theirs.div_duration_f64(ours),
        Some(2.0),
    );
}
