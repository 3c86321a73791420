//! Shared conveyors and queues, beside plain JetStream publish-and-consume of the same messages.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;

use crate::assembly::{lines, part};
use crate::host::{Job, Server, block_on, plugin, stdout_of};
use crate::http::{NDJSON, post_all};
use crate::nats::{IN_FLIGHT, Nats, publish_and_consume};
use crate::report::{rate, timed};

const PARTS: usize = 300_000;
const SINGLE_PARTS: usize = 30_000;
const OPEN: usize = 10_000;
const PER_REQUEST: usize = 1000;
const SENDERS: usize = 64;
const TARGET: f64 = 0.5;

const TO_CONVEYOR: &str = "/v1/conveyors/invoices/parts";
const TO_QUEUE: &str = "/v1/queues/q/messages";

fn nodes(shared: bool) -> String {
    format!(
        "plugins.invoice.path = {:?}
        sinks.out.file = 'out.jsonl'
        queues.q = {{ shared = {shared}, to = 'out' }}
        [conveyors.invoices]
        shared = {shared}
        key = 'InvoiceNo'
        builder = 'invoice'
        ready = {{ count = 3 }}
        to = 'out'",
        plugin("invoice")
    )
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines
}

/// What one host by itself makes of the parts.
fn products(parts: &[String]) -> String {
    let job =
        Job::new(&format!("sources.in = {{ file = 'in', to = 'invoices' }}\n{}", nodes(false)));
    std::fs::write(job.path("in"), lines(parts)).unwrap();
    job.run_once();
    let products = std::fs::read_to_string(job.path("out.jsonl")).unwrap();
    assert_eq!(products.lines().count(), parts.len() / 3);
    products
}

/// Whether every partition works, and each host has about its share.
fn is_settled(job: &Job, hosts: usize) -> bool {
    let status: Value =
        serde_json::from_str(&stdout_of(&mut job.command("status --json"))).unwrap();
    let [members, partitions] =
        ["hosts", "partitions"].map(|it| status["cluster"][it].as_array().unwrap());
    let share = (partitions.len() / hosts) as u64;
    members.len() == hosts
        && members.iter().all(|host| host["partitions"].as_u64() >= Some(share))
        && partitions.iter().all(|partition| partition["state"] == "working")
}

/// Posts the bodies to `size` hosts on as many servers, until their files hold just `expected`.
fn shared(size: usize, senders: usize, path: &str, bodies: &[String], expected: &str) -> Duration {
    let nats = Nats::start(size);
    let config = format!("cluster = {{ {}, name = 'bench' }}\n{}", nats.toml(), nodes(true));
    let jobs = Vec::from_iter((0..size).map(|_| Job::new(&config)));
    let hosts = Vec::from_iter(jobs.iter().map(Job::serve));
    while !jobs.iter().all(|job| is_settled(job, size)) {
        std::thread::sleep(Duration::from_millis(100));
    }
    let files = Vec::from_iter(jobs.iter().map(|job| job.path("out.jsonl")));
    let written = || files.iter().flat_map(std::fs::metadata).map(|it| it.len()).sum::<u64>();
    let took = timed(|| {
        let feed = async |(index, host): (usize, &Server)| {
            let bodies = Vec::from_iter(bodies.iter().skip(index).step_by(size));
            post_all(host.address, senders.div_ceil(size), path, NDJSON, &bodies).await
        };
        block_on(join_all(hosts.iter().enumerate().map(feed)));
        while written() < expected.len() as u64 {
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    let found: String = files.iter().flat_map(std::fs::read_to_string).collect();
    assert!(sorted(&found) == sorted(expected));
    took
}

pub fn rates() {
    let part_at = |at| part(at / (3 * OPEN) * OPEN + at % OPEN, at / OPEN % 3);
    let parts = Vec::from_iter((0..PARTS).map(part_at));
    let bodies = Vec::from_iter(parts.chunks(PER_REQUEST).map(lines));
    let (invoices, senders) = (products(&parts), IN_FLIGHT / PER_REQUEST);
    let names = [
        [
            "JetStream, one server",
            "JetStream, one server, 1,000 lines a message",
            "Shared conveyor, one host",
            "Shared queue, one host",
        ],
        [
            "JetStream, three servers",
            "JetStream, three servers, 1,000 lines a message",
            "Shared conveyor, three hosts",
            "Shared queue, three hosts",
        ],
    ];
    for (size, [plain, packed, conveyor, queue]) in [1, 3].into_iter().zip(names) {
        let plain = rate(plain, PARTS, || publish_and_consume(size, &parts, IN_FLIGHT)).show();
        rate(packed, PARTS, || publish_and_consume(size, &bodies, senders)).show();
        rate(conveyor, PARTS, || shared(size, senders, TO_CONVEYOR, &bodies, &invoices))
            .against(plain, TARGET);
        rate(queue, PARTS, || shared(size, senders, TO_QUEUE, &bodies, &lines(&parts)))
            .against(plain, TARGET);
    }
    let parts = &parts[..SINGLE_PARTS];
    let invoices = products(parts);
    let plain = || publish_and_consume(3, parts, SENDERS);
    let plain = rate("JetStream, three servers, 64 producers", SINGLE_PARTS, plain).show();
    let singly = || shared(3, SENDERS, TO_CONVEYOR, parts, &invoices);
    rate("Shared conveyor, three hosts, 64 producers", SINGLE_PARTS, singly).against(plain, TARGET);
}
