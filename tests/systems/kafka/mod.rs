//! Kafka, on librdkafka's mock cluster unless `KAFKA_BROKERS` is set.

mod gateway;
mod server;
mod sink;
mod source;

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::{ClientContext, Message, Offset};

use self::server::Kafka;
use super::retail::{self, Carrier};
use crate::conformance::{
    Outside, POISON, SECRET, Sink, Source, await_node, number_of, sink_suite, source_suite, value,
};
use crate::support::{Running, eventually};

fn values(numbers: RangeInclusive<u64>) -> Vec<String> {
    numbers.map(value).collect()
}

fn numbers_in(kafka: &Kafka, topic: &str) -> Vec<u64> {
    let records = kafka.records(topic);
    records.iter().map(|it| number_of(it.payload_view().unwrap().unwrap())).collect()
}

#[track_caller]
fn await_problem(host: &Running, node: &str, text: &str) {
    await_node(host, node, |it| it["problem"].as_str().is_some_and(|it| it.contains(text)));
}

/// A topic that a source reads, or with `IS_SINK` one that a sink writes.
struct Topic<const IS_SINK: bool> {
    kafka: Kafka,
    is_down: bool,
}

impl<const IS_SINK: bool> Outside for Topic<IS_SINK> {
    fn start() -> Self {
        Self { kafka: Kafka::start(1), is_down: false }
    }

    fn settings(&self) -> String {
        match IS_SINK {
            true => format!("kafka = '{}', topic = '{{.to}}', timeout = '10s'", self.kafka.brokers),
            false => self.kafka.source(),
        }
    }

    fn go_down(&mut self) {
        self.kafka.set_up(false);
        self.is_down = true;
    }

    fn come_up(&mut self) {
        self.kafka.set_up(true);
        self.is_down = false;
    }

    fn secret_settings(&self) -> String {
        format!("{}, sasl = 'plain', user = 'test', password = '{SECRET}'", self.settings())
    }
}

/// Real brokers serve the next test too.
impl<const IS_SINK: bool> Drop for Topic<IS_SINK> {
    fn drop(&mut self) {
        if self.is_down {
            self.come_up();
        }
    }
}

#[derive(Default)]
struct HasJoined(AtomicBool);

impl ClientContext for HasJoined {}

impl ConsumerContext for HasJoined {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.0.store(matches!(rebalance, Rebalance::Assign(_)), Ordering::Relaxed);
    }
}

impl Source for Topic<false> {
    const IS_OPAQUE: bool = true;

    fn offer(&mut self, numbers: RangeInclusive<u64>) {
        self.kafka.send(&values(numbers));
    }

    /// Sets the group back to the start, which only a member can while it has others.
    fn offer_again(&mut self, _: RangeInclusive<u64>) {
        let kafka = &self.kafka;
        let member: BaseConsumer<HasJoined> = (kafka.consumer_config(&kafka.topic))
            .set("partition.assignment.strategy", "cooperative-sticky")
            .set("session.timeout.ms", format!("{}000", kafka.session_seconds()))
            .set("heartbeat.interval.ms", "200")
            .create_with_context(HasJoined::default())
            .unwrap();
        member.subscribe(&[&kafka.topic]).unwrap();
        let start = kafka.all_at(&kafka.topic, Offset::Offset(0));
        eventually("the group to be set back", || {
            member.poll(Duration::from_millis(50));
            let has_joined = member.context().0.load(Ordering::Relaxed);
            (has_joined && member.commit(&start, CommitMode::Sync).is_ok()).then_some(())
        });
    }

    fn offer_poison(&mut self) {
        self.kafka.send(&[POISON.into()]);
    }
}

impl Sink for Topic<true> {
    const MAY_REPEAT: bool = true;

    fn value(&self, number: u64) -> String {
        format!(r#"{{"n": {number}, "to": "{}"}}"#, self.kafka.topic)
    }

    fn poison(&self) -> String {
        r#"{"to": "no topic"}"#.into()
    }

    fn delivered(&self) -> Vec<u64> {
        numbers_in(&self.kafka, &self.kafka.topic)
    }
}

source_suite!(#[ignore = "starts a Kafka cluster"] source_conformance: Topic<false>);
sink_suite!(#[ignore = "starts a Kafka cluster"] sink_conformance: Topic<true>);

impl Carrier for Kafka {
    fn settings(&self) -> String {
        self.source()
    }

    fn send(&mut self, lines: &[String]) {
        Kafka::send(self, lines);
    }

    fn restart(&mut self) {
        self.set_up(false);
        self.set_up(true);
    }
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn invoices_come_out_right_through_kills_and_a_restart() {
    // The mock keeps 5 MiB of each partition, and a month of real invoices must fit.
    retail::through(&mut Kafka::start(12));
}
