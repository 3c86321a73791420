//! What is particular to the source.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::gateway::{framed, string};
use super::server::{Kafka, TIMEOUT};
use super::{await_problem, values};
use crate::conformance::{await_node, number_of, scrap, value};
use crate::support::traffic::assert_says;
use crate::support::{Folder, eventually};

fn to_file(settings: &str) -> String {
    format!("sources.in = {{ {settings}, to = 'out' }}\nsinks.out.file = 'out.jsonl'")
}

fn written(folder: &Folder) -> Vec<u64> {
    folder.lines("out.jsonl").iter().map(|line| number_of(line)).collect()
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn once_reads_committed_transactions_and_leaves_the_group_no_lag() {
    let kafka = Kafka::start(3);
    let mut config = kafka.producer_config();
    let producer: BaseProducer = config.set("transactional.id", &kafka.topic).create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    // The mock does not tell consumers what was aborted.
    let aborted = kafka.mock.is_none().then_some((100..=105, false));
    for (numbers, commits) in [(1..=4, true), (5..=8, true)].into_iter().chain(aborted) {
        producer.begin_transaction().unwrap();
        for number in numbers {
            let value = value(number);
            let record = BaseRecord::<(), _>::to(&kafka.topic).payload(&value);
            producer.send(record.partition(number as i32 % 2)).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();
        match commits {
            true => producer.commit_transaction(TIMEOUT).unwrap(),
            false => producer.abort_transaction(TIMEOUT).unwrap(),
        }
    }
    let folder = Folder::with_config(&to_file(&kafka.source()));
    folder.run(&["run", "--once"]).ok();
    let (even, odd): (Vec<_>, Vec<_>) = written(&folder).into_iter().partition(|it| it % 2 == 0);
    assert_eq!((odd, even), (vec![1, 3, 5, 7], vec![2, 4, 6, 8]));
    assert_eq!(kafka.committed(), kafka.bounds().1);

    // A host with another store goes on from the group's offsets.
    kafka.send(&values(9..=9));
    let other = Folder::with_config(&to_file(&kafka.source()));
    other.run(&["run", "--once"]).ok();
    assert_eq!(written(&other), [9]);
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn two_hosts_hand_partitions_over_while_records_flow() {
    let kafka = Kafka::start(4);
    // Unlike Kafka, the mock starts over if the leader syncs first, and then refuses commits. A round
    // trip for its metadata keeps the leader behind.
    if let Some(mock) = &kafka.mock {
        mock.broker_round_trip_time(-1, Duration::from_millis(200)).unwrap();
    }
    // A busy machine must not pass for a host that has died.
    let settings = format!("{}, group = '{}', session_timeout = '6s'", kafka.sink(), kafka.topic);
    let folders = [(); 2].map(|()| Folder::with_config(&to_file(&settings)));
    let producer: BaseProducer = kafka.producer_config().create().unwrap();
    let (topic, has_ended) = (&kafka.topic, AtomicBool::new(false));
    let partitions =
        |folder: &Folder| BTreeSet::from_iter(written(folder).into_iter().map(|it| it % 4)).len();
    let (count, _second) = std::thread::scope(|scope| {
        let feeder = scope.spawn(|| {
            let mut count = 0_u64;
            eventually("the hosts", || {
                let value = value(count);
                let record = BaseRecord::<(), _>::to(topic).payload(&value);
                producer.send(record.partition(count as i32 % 4)).unwrap();
                producer.poll(Duration::ZERO);
                count += 1;
                has_ended.load(Ordering::Relaxed).then_some(count)
            })
        });
        let first = folders[0].serve();
        eventually("the first to have all", || (partitions(&folders[0]) == 4).then_some(()));
        let second = folders[1].serve();
        eventually("the second to have half", || (partitions(&folders[1]) == 2).then_some(()));
        first.stop().ok();
        eventually("the second to have all", || (partitions(&folders[1]) == 4).then_some(()));
        has_ended.store(true, Ordering::Relaxed);
        (feeder.join().unwrap(), second)
    });
    producer.flush(TIMEOUT).unwrap();
    eventually("the group to catch up", || (kafka.committed() as u64 == count).then_some(()));
    // What the first had stored and not yet written, it writes at its next run.
    folders[0].run(&["run", "--once"]).ok();
    let both = || [written(&folders[0]), written(&folders[1])].concat();
    eventually("every record", || (both().len() as u64 >= count).then_some(()));
    for partition in 0..4 {
        let read = Vec::from_iter(both().into_iter().filter(|it| it % 4 == partition));
        assert_eq!(read, Vec::from_iter((partition..count).step_by(4)));
    }
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn a_host_with_no_room_leaves_its_partitions_to_another_and_comes_back() {
    let kafka = Kafka::start(1);
    kafka.send(&values(1..=6));
    let config = format!("sources.in = {{ {}, to = 'q' }}\n", kafka.source());
    let full = Folder::with_config(&format!("{config}queues.q.max_messages = 3"));
    let host = full.serve();
    await_node(&host, "q", |node| node["held"] == 3);
    // A group refuses commits while it rebalances, and the other host would then repeat these.
    eventually("the commit", || (kafka.committed() == 3).then_some(()));
    let other = Folder::with_config(&to_file(&kafka.source()));
    other.run(&["run", "--once"]).ok();
    assert_eq!(written(&other), [4, 5, 6]);

    kafka.send(&values(7..=7));
    let mut taken = Vec::new();
    eventually("the first host to go on", || {
        taken.extend(full.run(&["queue", "drain", "q"]).stdout.lines().map(number_of));
        (taken.len() >= 4).then_some(())
    });
    assert_eq!(taken, [1, 2, 3, 7]);
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn a_topic_that_is_made_again_is_read_from_its_start() {
    let (folder, mut sent) = (Folder::with_config(""), 0);
    // It comes back shorter than what was read, as long, and longer. The mock deletes no topic.
    for (round, count) in [5, 3, 3, 6].into_iter().enumerate() {
        let kafka = Kafka { topic: "again".into(), ..Kafka::mock(1) };
        kafka.create_topic("again");
        kafka.send(&values(sent + 1..=sent + count));
        sent += count;
        folder.configure(&to_file(&kafka.source()));
        folder.run(&["run", "--once"]).exits(if round == 0 { 0 } else { 3 });
        assert_eq!(written(&folder), Vec::from_iter(1..=sent));
        assert_eq!(kafka.committed(), count as i64);
        let scrap = scrap(&folder);
        assert_eq!(scrap.len(), round);
        scrap.iter().for_each(|it| assert_says(it, "was made again or cut short"));
    }
}

/// Sends eight records, which are more than the mock's 5 MiB, and returns the first offset that is left.
fn overfill(kafka: &Kafka, first: u64) -> i64 {
    let padding = " ".repeat(900_000);
    let large = |number| format!(r#"{{"n": {number}, "": "{padding}"}}"#);
    kafka.send(&Vec::from_iter((first..first + 8).map(large)));
    kafka.bounds().0
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn retention_is_noticed_in_a_partition_that_was_assigned_and_never_read() {
    let kafka = Kafka::mock(1);
    let (mock, first) = (kafka.mock.as_ref().unwrap(), overfill(&kafka, 0));
    let moved = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION;
    mock.request_errors(RDKafkaApiKey::Fetch, &[moved; 1000]);
    let folder = Folder::with_config(&to_file(&kafka.source()));
    let host = folder.serve();
    eventually("the start to be committed", || (kafka.committed() == first).then_some(()));
    host.kill();
    mock.clear_request_errors(RDKafkaApiKey::Fetch);
    let start = overfill(&kafka, 8);
    folder.run(&["run", "--once"]).exits(3);
    assert_eq!(written(&folder), Vec::from_iter(start as u64..16));
    let [report] = &scrap(&folder)[..] else { panic!("{:?}", scrap(&folder)) };
    assert_says(report, &format!("removed the offsets {first} to {} from", start - 1));
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn records_that_retention_removes_unread_are_scrap() {
    let kafka = Kafka::mock(1);
    kafka.send(&values(0..=1));
    let folder = Folder::with_config(&to_file(&kafka.source()));
    folder.run(&["run", "--once"]).ok();
    let start = overfill(&kafka, 2) as u64;
    let host = folder.serve();
    let expected = Vec::from_iter((0..=1).chain(start..=9));
    eventually("the rest", || (folder.lines("out.jsonl").len() == expected.len()).then_some(()));

    // An offset that is out of range amid a run has the source look again.
    let out_of_range = RDKafkaRespErr::RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE;
    kafka.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::Fetch, &[out_of_range]);
    kafka.send(&values(10..=10));
    eventually("one more", || (folder.lines("out.jsonl").len() > expected.len()).then_some(()));
    host.stop();
    assert_eq!(written(&folder), [expected, vec![10]].concat());
    let [report] = &scrap(&folder)[..] else { panic!("{:?}", scrap(&folder)) };
    assert_says(report, r#""reason":"gone""#);
    assert_says(report, &format!("removed the offsets 2 to {} from partition 0", start - 1));
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn a_missing_topic_and_a_refused_group_are_named_and_waited_for() {
    let kafka = Kafka { topic: "later".into(), ..Kafka::mock(1) };
    let folder = Folder::with_config(&to_file(&kafka.source()));
    let host = folder.serve();
    await_problem(&host, "in", "Kafka has no topic `later`");
    let (mock, denied) = (
        kafka.mock.as_ref().unwrap(),
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED,
    );
    mock.request_errors(RDKafkaApiKey::JoinGroup, &[denied; 100]);
    kafka.create_topic("later");
    kafka.send(&values(1..=2));
    await_problem(&host, "in", "Group authorization failed");
    mock.clear_request_errors(RDKafkaApiKey::JoinGroup);
    eventually("the records", || (written(&folder) == [1, 2]).then_some(()));
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn a_deadline_waits_for_what_the_topic_held() {
    let kafka = Kafka::start(2);
    kafka.send(&Vec::from_iter((0..10_000).map(|it| format!(r#"{{"n": {it}, "k": "all"}}"#))));
    let folder = Folder::with_config(&format!(
        "sources.in = {{ {}, to = 'c' }}
         sinks.out.file = 'out.jsonl'
         conveyors.c = {{ key = 'k', ready.count = 10001, ttl = '1ms', on_timeout = 'emit', to = 'out' }}",
        kafka.source()
    ));
    let _host = folder.serve();
    let product = eventually("the time-out", || {
        serde_json::from_str::<serde_json::Value>(&folder.lines("out.jsonl").pop()?).ok()
    });
    assert_eq!(product.to_string().matches(r#""n":"#).count(), 10_000);
}

/// Appends a record with one header, whose name the client could not send.
fn append_with_header(kafka: &Kafka, name: &[u8]) {
    let sized = |bytes: &[u8]| [&[2 * bytes.len() as u8], bytes].concat();
    // Its attributes, two deltas and no key; the value; one header with no value.
    let record = sized(&[&[0, 0, 0, 1][..], &sized(b"{}"), &[2], &sized(name), &[1]].concat());
    // The attributes, the last delta and two timestamps; no producer; one record.
    let checked = [&[0; 22][..], &[0xff; 14], &1_i32.to_be_bytes(), &record].concat();
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    let crc = !checked.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift));
    let batch = framed(&[&[0, 0, 0, 0, 2][..], &crc.to_be_bytes(), &checked].concat());
    // Produce version 3, with no client or transaction, for one acknowledgement within a second.
    let head = [0, 0, 0, 3, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff, 0, 1, 0, 0, 3, 232, 0, 0, 0, 1];
    let partition = [&[0, 0, 0, 1, 0, 0, 0, 0][..], &framed(&[&[0; 8][..], &batch].concat())];
    let request = [&head[..], &string(&kafka.topic), &partition.concat()].concat();
    let mut broker = TcpStream::connect(&kafka.brokers).unwrap();
    broker.write_all(&framed(&request)).unwrap();
    broker.read_exact(&mut [0; 4]).unwrap();
}

#[test]
#[ignore = "starts a Kafka cluster"]
fn a_header_whose_name_is_not_text_costs_only_its_record() {
    let kafka = Kafka::mock(1);
    kafka.send(&values(1..=1));
    append_with_header(&kafka, b"\xff");
    kafka.send(&values(2..=2));
    let folder = Folder::with_config(&to_file(&kafka.source()));
    folder.run(&["run", "--once"]).exits(3);
    assert_eq!(written(&folder), [1, 2]);
    assert_says(scrap(&folder).concat(), "offset 1 in partition 0");
}
