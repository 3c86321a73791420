//! Plain JetStream as a peer, and the NATS source and sink beside it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{self, Context};
use bytes::Bytes;
use futures_util::StreamExt;

use crate::assembly::{lines, part};
use crate::host::{Job, block_on};
use crate::report::{rate, timed};

#[expect(dead_code, reason = "the tests use more of it")]
#[path = "../../../tests/support/nats.rs"]
mod server;

pub use server::Nats;

const BULK: usize = 300_000;
const CONCURRENT: usize = 96_000;
const SINGLE: usize = 5000;
/// As many as four requests of a thousand have.
pub const IN_FLIGHT: usize = 4000;
const PER_PULL: usize = 1000;

/// New servers with the stream `lines`, on file storage and replicated on all of them.
fn with_stream(servers: usize) -> Nats {
    let nats = Nats::start(servers);
    nats.add_stream("lines", jetstream::stream::Config::default());
    nats
}

async fn connect(nats: &Nats) -> Context {
    let mut context = jetstream::new(nats.client().await);
    context.set_timeout(Duration::from_secs(60));
    context
}

fn held(nats: &Nats) -> usize {
    let stream = server::block_on(nats.jetstream().get_stream("lines")).unwrap();
    stream.cached_info().state.messages as usize
}

/// Publishes each value as a message, and awaits the stream's answer to it.
async fn publish(context: &Context, values: &[String], in_flight: usize) {
    let mut answers = VecDeque::new();
    for value in values {
        let answer = context.publish("lines", Bytes::copy_from_slice(value.as_bytes())).await;
        answers.push_back(answer.unwrap());
        if answers.len() == in_flight {
            answers.pop_front().unwrap().await.unwrap();
        }
    }
    for answer in answers {
        answer.await.unwrap();
    }
}

async fn consumer(context: &Context) -> PullConsumer {
    let config = pull::Config {
        durable_name: Some("peer".into()),
        max_ack_pending: 100_000,
        ..pull::Config::default()
    };
    context.create_consumer_on_stream(config, "lines").await.unwrap()
}

/// Receives and acknowledges each of `values`.
async fn consume(consumer: &PullConsumer, values: &[String]) {
    let messages = consumer.stream().max_messages_per_batch(PER_PULL).messages().await.unwrap();
    let (mut messages, mut bytes) = (messages.take(values.len()), 0);
    while let Some(message) = messages.next().await {
        let message = message.unwrap();
        bytes += message.payload.len();
        message.ack().await.unwrap();
    }
    assert_eq!(bytes, values.iter().map(String::len).sum::<usize>());
}

/// The time from the first publication until the last value is consumed.
pub fn publish_and_consume(servers: usize, values: &[String], in_flight: usize) -> Duration {
    let nats = with_stream(servers);
    block_on(async {
        let (sender, receiver) = (connect(&nats).await, connect(&nats).await);
        let (consumer, began) = (consumer(&receiver).await, Instant::now());
        tokio::join!(publish(&sender, values, in_flight), consume(&consumer, values));
        began.elapsed()
    })
}

/// Also returns the server, whose stream then holds the values.
fn published(values: &[String], in_flight: usize) -> (Duration, Nats) {
    let nats = with_stream(1);
    let took =
        timed(|| block_on(async { publish(&connect(&nats).await, values, in_flight).await }));
    assert_eq!(held(&nats), values.len());
    (took, nats)
}

fn consumed(values: &[String]) -> Duration {
    let (_, nats) = published(values, IN_FLIGHT);
    timed(|| block_on(async { consume(&consumer(&connect(&nats).await).await, values).await }))
}

fn values() -> Vec<String> {
    (0..BULK).map(|number| part(number % 1000, number / 1000)).collect()
}

/// JetStream's rows in the table of queues.
pub fn queue_peer() {
    let values = values();
    for (name, count, in_flight) in [
        ("JetStream pipelined publish, not synced", BULK, IN_FLIGHT),
        ("JetStream, 64 producers, not synced", CONCURRENT, 64),
        ("JetStream, one producer, not synced", SINGLE, 1),
    ] {
        rate(name, count, || published(&values[..count], in_flight).0).show();
    }
    rate("JetStream bulk receive and acknowledge, not synced", BULK, || consumed(&values)).show();
}

pub fn connectors() {
    let values = values();
    let peer = rate("A plain consumer", BULK, || consumed(&values)).show();
    let to_file = || {
        let (_, nats) = published(&values, IN_FLIGHT);
        let job = Job::new(&format!(
            "sinks.out.file = 'out.jsonl'
            sources.in = {{ {}, stream = 'lines', consumer = 'host', to = 'out' }}",
            nats.toml()
        ));
        let took = job.run_once();
        assert_eq!(std::fs::metadata(job.path("out.jsonl")).unwrap().len(), 101 * BULK as u64);
        took
    };
    rate("A NATS source to a file", BULK, to_file).against(peer, None);

    let peer = rate("A plain publisher", BULK, || published(&values, IN_FLIGHT).0).show();
    let from_file = |route: &str| {
        let nats = with_stream(1);
        let job = Job::new(&format!(
            "sources.in = {{ file = 'in.jsonl', to = '{route}' }}
            queues.outbox = {{ key = 'InvoiceNo', to = 'out' }}
            sinks.out = {{ {}, subject = 'lines' }}",
            nats.toml()
        ));
        std::fs::write(job.path("in.jsonl"), lines(&values)).unwrap();
        let took = job.run_once();
        assert_eq!(held(&nats), BULK);
        took
    };
    rate("A file to a NATS sink", BULK, || from_file("out")).against(peer, None);
    rate("The same through a queue, in order for 1,000 keys", BULK, || from_file("outbox"))
        .against(peer, None);
}
