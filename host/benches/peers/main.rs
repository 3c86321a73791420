//! Times Millrace beside its peers, in one run, on default settings, with every output checked.
//!
//! `make bench` puts the peers on the PATH. Arguments choose groups by name.

mod amqp;
mod api;
mod assembly;
mod builds;
mod changes;
mod cluster;
mod connectors;
mod flink;
mod flows;
mod host;
mod http;
mod kafka;
mod languages;
mod mqtt;
mod nats;
mod nodes;
mod operations;
mod pipelines;
mod plain;
mod queues;
mod redis;
mod remote;
mod report;
mod sql;
mod webhooks;
mod wide;
mod wrk;

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../../tests/support"]
mod support {
    mod port;
    pub mod process;

    pub use port::ReservedPort;
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    millrace::enable_jq();
    let groups: [(&str, fn()); _] = [
        ("flink", flink::rates),
        ("assembly", assembly::rates),
        ("commands", assembly::command_latency),
        ("operations", operations::costs),
        ("tracing", operations::untraced_assembly),
        ("restart", assembly::restart),
        ("builds", builds::rates),
        ("memory", builds::memory),
        ("queues", || {
            queues::rates();
            nats::queue_peer();
        }),
        ("webhooks", webhooks::rates),
        ("pipelines", pipelines::rates),
        ("languages", languages::rates),
        ("connectors", connectors::rates),
        ("changes", changes::rates),
        ("flows", flows::rates),
        ("nats", nats::connectors),
        ("kafka", kafka::rates),
        ("amqp", amqp::rates),
        ("mqtt", mqtt::rates),
        ("remote", remote::rates),
        ("sql", sql::rates),
        ("cluster", cluster::rates),
        ("nodes", nodes::costs),
        ("wide", wide::rates),
    ];
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = chosen.iter().find(|word| !groups.iter().any(|(name, _)| name == word)) {
        panic!("there is no group `{unknown}`; the groups are {:?}", groups.map(|(name, _)| name));
    }
    for (name, run) in groups {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            report::heading(name);
            run();
        }
    }
}
