//! The Kafka source and sink beside plain clients, on librdkafka's mock cluster.

use std::time::Duration;

use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use self::server::{Kafka, TIMEOUT};
use crate::assembly::{lines, part};
use crate::host::Job;
use crate::plain::SyncedFile;
use crate::report::{rate, timed};

#[expect(dead_code, reason = "the tests use more of it")]
#[path = "../../../tests/systems/kafka/server.rs"]
mod server;

const RECORDS: usize = 600_000;
/// The mock keeps 5 MiB of each.
const PARTITIONS: i32 = 16;
/// As many as the host asks for at once.
const PER_SYNC: usize = 4096;
/// For so long the mock keeps a new group's first member waiting. It is left out of the times.
const JOIN_DELAY: Duration = Duration::from_secs(3);

fn new_group() -> String {
    fastrand::u64(..).to_string()
}

fn consume(kafka: &Kafka) {
    let mut config = kafka.consumer_config(&new_group());
    let consumer: BaseConsumer = config.set("check.crcs", "true").create().unwrap();
    consumer.subscribe(&[&kafka.topic]).unwrap();
    let mut file = SyncedFile::new();
    while file.count < RECORDS {
        let Some(record) = consumer.poll(Duration::from_millis(100)) else { continue };
        file.push(record.unwrap().payload().unwrap());
        if file.count.is_multiple_of(PER_SYNC) || file.count == RECORDS {
            file.sync();
            consumer.commit_consumer_state(CommitMode::Async).unwrap();
        }
    }
}

/// Sends the records that the sink does, each once it is in the synced file.
fn produce(kafka: &Kafka, values: &[String]) {
    let mut config = kafka.producer_config();
    let producer: BaseProducer = config.set("compression.type", "lz4").create().unwrap();
    producer.client().fetch_metadata(Some(&kafka.topic), TIMEOUT).unwrap();
    let mut file = SyncedFile::new();
    for values in values.chunks(PER_SYNC) {
        values.iter().for_each(|value| file.push(value.as_bytes()));
        file.sync();
        for value in values {
            let id = format!("{:032x}", fastrand::u128(..));
            let headers =
                OwnedHeaders::new().insert(Header { key: "millrace-id", value: Some(&id) });
            let record = BaseRecord::<(), _>::to(&kafka.topic).payload(value).headers(headers);
            producer.send(record).unwrap();
        }
        producer.poll(Duration::from_millis(0));
    }
    while producer.in_flight_count() > 0 {
        producer.poll(Duration::from_millis(1));
    }
}

pub fn rates() {
    let values = Vec::from_iter((0..RECORDS).map(|it| part(it % 1000, it / 1000)));
    let kafka = Kafka::mock(PARTITIONS);
    kafka.send(&values);
    assert_eq!(kafka.bounds(), (0, RECORDS as i64));
    let peer = rate("A plain consumer", RECORDS, || timed(|| consume(&kafka)) - JOIN_DELAY);
    let to_file = || {
        let job = Job::new(&format!(
            "sinks.out.file = 'out.jsonl'
            sources.in = {{ {}, group = '{}', to = 'out' }}",
            kafka.sink(),
            new_group()
        ));
        let took = job.run_once() - JOIN_DELAY;
        let written = std::fs::metadata(job.path("out.jsonl")).unwrap().len();
        assert_eq!(written, 101 * RECORDS as u64);
        took
    };
    let peer = peer.show();
    rate("A Kafka source to a file", RECORDS, to_file).against(peer, 0.8);

    let to_new_topic = |send: &dyn Fn(&Kafka) -> Duration| {
        let kafka = Kafka::mock(PARTITIONS);
        let took = send(&kafka);
        assert_eq!(kafka.bounds().1, RECORDS as i64);
        took
    };
    let plain = |kafka: &Kafka| timed(|| produce(kafka, &values));
    let peer = rate("A plain producer", RECORDS, || to_new_topic(&plain)).show();
    let from_file = |kafka: &Kafka| {
        let job = Job::new(&format!(
            "sources.in = {{ file = 'in.jsonl', to = 'out' }}
            sinks.out = {{ {} }}",
            kafka.sink()
        ));
        std::fs::write(job.path("in.jsonl"), lines(&values)).unwrap();
        job.run_once()
    };
    rate("A file to a Kafka sink", RECORDS, || to_new_topic(&from_file)).against(peer, 0.8);
}
