//! What is particular to the sink, and records that pass from a source to a sink.

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::BaseRecord;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::server::Kafka;
use super::{await_problem, numbers_in, values};
use crate::conformance::{await_node, scrap};
use crate::support::Folder;
use crate::support::traffic::assert_says;

fn from_file(sink: &str, lines: &[String]) -> Folder {
    let folder = Folder::with_config(&format!(
        "sources.in = {{ file = 'in.jsonl', key = 'k', to = 'out' }}\nsinks.out = {{ {sink} }}"
    ));
    folder.write("in.jsonl", lines.join("\n") + "\n");
    folder
}

fn keyed(keys: &[&str]) -> Vec<String> {
    (1..).zip(keys).map(|(number, key)| format!(r#"{{"n": {number}, "k": "{key}"}}"#)).collect()
}

fn headers(record: &OwnedMessage) -> Vec<(&str, &[u8])> {
    let headers = record.headers().unwrap().iter();
    let mut pairs = Vec::from_iter(headers.map(|it| (it.key, it.value.unwrap())));
    pairs.sort();
    pairs
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn keys_headers_and_tombstones_pass_from_topic_to_topic() {
    let kafka = Kafka::start(1);
    let copy = format!("{}.copy", kafka.topic);
    kafka.create_topic(&copy);
    let sent: [(&str, &[u8]); 3] = [("bin", b"\xff\0"), ("millrace-label", b"l"), ("t", b"text")];
    let with_headers = (sent.iter()).fold(OwnedHeaders::new(), |all, &(key, value)| {
        all.insert(Header { key, value: Some(value) })
    });
    let record = || BaseRecord::<[u8], [u8]>::to(&kafka.topic);
    kafka.produce([
        record().key(b"a").payload(b"\x00\xfe").headers(with_headers).timestamp(1234),
        record().key(b"\x80\x01"),
        record().payload(b"null"),
        record().key(b"b").payload(b""),
    ]);
    let folder = Folder::with_config(&format!(
        "sources.in = {{ {}, metadata = true, to = ['out', 'q'] }}
         sinks.out = {{ kafka = '{}', topic = '{{$kafka.topic}}.copy', compression = 'zstd' }}
         queues.q = {{}}",
        kafka.source(),
        kafka.brokers
    ));
    folder.run(&["run", "--once"]).ok();
    let (originals, copies) = (kafka.records(&kafka.topic), kafka.records(&copy));
    assert_eq!(copies.len(), 4);
    for (original, copy) in originals.iter().zip(&copies) {
        assert_eq!((copy.key(), copy.payload()), (original.key(), original.payload()));
    }
    let mut copied = headers(&copies[0]);
    assert_eq!(copied.remove(1).0, "millrace-id");
    assert_eq!(copied, sent);
    let held = folder.run(&["queue", "drain", "q", "--json"]).ok().stdout;
    for property in [
        r#""kafka.header.t":"text""#,
        r#""kafka.base64.header.bin":"/wA=""#,
        r#""kafka.timestamp":"1234""#,
        r#""kafka.offset":"3""#,
        r#""kafka.tombstone":"true""#,
    ] {
        assert_says(&held, property);
    }
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn keys_go_to_the_partitions_that_java_chooses_with_every_compression() {
    let kafka = Kafka::start(7);
    // The hashes in Kafka's own test of its `murmur2`.
    let hashes = [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)];
    let lines = keyed(&hashes.map(|(key, _)| key));
    for compression in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let sink = format!("{}, compression = '{compression}'", kafka.sink());
        from_file(&sink, &lines).run(&["run", "--once"]).ok();
    }
    let records = kafka.records(&kafka.topic);
    for (key, hash) in hashes {
        let of_key = records.iter().filter(|it| it.key() == Some(key.as_bytes()));
        assert_eq!(Vec::from_iter(of_key.map(Message::partition)), [(hash & i32::MAX) % 7; 5]);
    }
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn a_refused_batch_costs_no_record_but_one_that_is_refused_alone() {
    let kafka = Kafka::mock(1);
    let refuse = |errors: &[_]| {
        kafka.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::Produce, errors);
    };
    let too_large = RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
    refuse(&[too_large]);
    let folder = from_file(&kafka.sink(), &keyed(&["a"]));
    folder.run(&["run", "--once"]);
    assert_says(scrap(&folder).concat(), "raise its `max.message.bytes`");

    // A connection then breaks, after which the producer sends again by itself.
    let invalid = RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_RECORD;
    refuse(&[invalid, RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT]);
    let folder = from_file(&kafka.sink(), &keyed(&["a"; 200]));
    folder.run(&["run", "--once"]);
    let mut delivered = numbers_in(&kafka, &kafka.topic);
    delivered.sort_unstable();
    // On a busy machine the first record may have gone alone.
    let first = 1 + u64::from(!scrap(&folder).is_empty());
    assert_eq!(delivered, Vec::from_iter(first..=200));
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn a_missing_topic_is_not_created_and_holds_up_only_its_own_messages() {
    let kafka = Kafka::start(1);
    let missing = format!("{}.later", kafka.topic);
    let sink = |topic: &str| format!("kafka = '{}', topic = '{topic}'", kafka.brokers);
    let settings = sink("{key}") + ", retry = { attempts = 2, delay = '10ms' }";
    let folder = from_file(&settings, &keyed(&[&missing, &kafka.topic, "a/b"]));
    folder.run(&["run", "--once"]);
    assert_eq!(numbers_in(&kafka, &kafka.topic), [2]);
    let reports = scrap(&folder).concat();
    assert_says(&reports, &format!("Kafka has no topic `{missing}`"));
    assert_says(&reports, "`a/b` cannot be a topic");

    let folder =
        Folder::with_config(&format!("queues.q.to = 'out'\nsinks.out = {{ {} }}", sink(&missing)));
    let host = folder.serve();
    folder.run_with(&["queue", "put", "q"], values(1..=3).join("\n")).ok();
    await_problem(&host, "out", "Kafka has no topic");
    kafka.create_topic(&missing);
    await_node(&host, "q", |node| node["held"] == 0);
    assert_eq!(numbers_in(&kafka, &missing), [1, 2, 3]);
}

#[test]
#[ignore = "is part of the Kafka tests"]
fn mistakes_in_the_settings_are_refused_with_their_fix() {
    for (settings, fix) in [
        ("kafka = 'me:hunter2@localhost:9092', topic = 't'", "a login goes in `user`"),
        ("kafka = 'localhost:9092', topic = 'a b'", "letters, digits"),
        ("kafka = 'localhost:9092', topic = 't', user = 'me', password = 'hunter2'", "add `sasl ="),
    ] {
        let error = from_file(settings, &[]).run(&["check"]).exits(2).stderr;
        assert_says(&error, fix);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn a_trace_passes_through_a_topic() {
    let kafka = Kafka::start(1);
    crate::systems::broker::assert_passes_traces_on(&kafka.sink(), &kafka.source());
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn the_status_has_what_waits_in_the_topic() {
    let kafka = Kafka::start(1);
    crate::systems::broker::assert_shows_lag(&kafka.sink(), &kafka.source());
}
