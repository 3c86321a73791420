//! The NATS source and sink, with a real server.

mod consumers;
mod losses;

use std::collections::BTreeSet;

use async_nats::jetstream::consumer::{self, AckPolicy};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{Config, DiscardPolicy, Stream};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;

use super::{assert_has, lines, node, scrap, until};
use crate::support::nats::block_on;
use crate::support::{Folder, Nats, eventually};

fn source(nats: &Nats, settings: &str) -> String {
    format!("[sources.in]\n{}\nsubject = 'in.>'\nconsumer = 'test'\n{settings}\n", nats.toml())
}

fn sink(nats: &Nats, subject: &str) -> String {
    format!("[sinks.out]\n{}\nsubject = '{subject}'\n", nats.toml())
}

const TO_FILE: &str = "to = 'file'\n[sinks.file]\nfile = 'out.txt'";

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn publish(nats: &Nats, values: &[String]) {
    publish_on(nats, "in.a", values);
}

fn publish_on(nats: &Nats, subject: &'static str, values: &[String]) {
    let jetstream = nats.jetstream();
    for values in values.chunks(1000) {
        block_on(async {
            let mut answers = Vec::new();
            for value in values {
                answers.push(jetstream.publish(subject, value.clone().into()).await.unwrap());
            }
            for answer in answers {
                answer.await.unwrap();
            }
        });
    }
}

/// All that a stream holds, once that is at least `count`.
fn stored(stream: &Stream, count: u64) -> Vec<async_nats::Message> {
    let held = || Some(block_on(stream.get_info()).ok()?.state.messages);
    let count = eventually("the stream to fill", || held().filter(|held| *held >= count));
    block_on(async {
        let reader = stream.create_consumer(consumer::pull::OrderedConfig::default()).await;
        let messages = reader.unwrap().messages().await.unwrap().take(count as usize);
        messages.map_ok(|it| it.message).try_collect().await.unwrap()
    })
}

fn progress(stream: &Stream) -> Option<consumer::Info> {
    block_on(stream.consumer_info("test")).ok()
}

#[track_caller]
fn until_acknowledged(stream: &Stream) {
    until("all to be acknowledged", || {
        progress(stream).is_some_and(|it| it.num_pending == 0 && it.num_ack_pending == 0)
    });
}

#[track_caller]
fn assert_no_scrap(folder: &Folder) {
    assert_eq!(scrap(folder), Vec::<serde_json::Value>::new());
}

#[track_caller]
fn until_problem(folder: &Folder, name: &str, text: &str) {
    until(text, || node(folder, name)["problem"].as_str().is_some_and(|it| it.contains(text)));
}

#[test]
#[ignore = "needs nats-server"]
fn a_source_gives_each_message_once_and_in_order_through_kills_of_host_and_server() {
    let mut nats = Nats::start(1);
    let stream = nats.add_stream("in", Config::default());
    let values = numbers(0..40_000);
    let folder = Folder::with_config(&source(&nats, &format!("ack_wait = '1s'\n{TO_FILE}")));
    for values in values[..30_000].chunks(10_000) {
        publish(&nats, values);
        let delivered = || progress(&stream).map_or(0, |it| it.delivered.consumer_sequence);
        let (before, host) = (delivered(), folder.serve());
        until("a delivery", || delivered() > before);
        host.kill();
    }
    let _host = folder.serve();
    lines(&folder, "out.txt", 30_000);
    nats.kill(0);
    until_problem(&folder, "in", "cannot connect to NATS");
    nats.restart(0);
    publish(&nats, &values[30_000..]);
    until_acknowledged(&stream);
    assert!(lines(&folder, "out.txt", values.len()) == values);
    assert_no_scrap(&folder);
}

#[test]
#[ignore = "needs nats-server"]
fn what_is_delivered_again_is_a_duplicate_and_once_ends_with_the_stream() {
    let nats = Nats::start(1);
    let stream = nats.add_stream("in", Config::default());
    // Together they are past the bytes of one pull.
    let values = Vec::from_iter((0..10).map(|number| number.to_string().repeat(900_000)));
    publish(&nats, &values);
    let folder = Folder::with_config(&source(&nats, TO_FILE));
    folder.run(&["run", "--once"]).ok();
    assert_eq!(progress(&stream).unwrap().ack_floor.stream_sequence, 10);
    block_on(stream.delete_consumer("test")).unwrap();
    folder.run(&["run", "--once"]).ok();
    assert_eq!(node(&folder, "in")["books"]["duplicates"], 10);
    assert!(folder.lines("out.txt") == values);

    // A new stream of the same name starts again at number 1.
    block_on(nats.jetstream().delete_stream("in")).unwrap();
    nats.add_stream("in", Config::default());
    publish(&nats, &numbers(0..1));
    folder.run(&["run", "--once"]).ok();
    assert_eq!(folder.lines("out.txt").len(), 11);
}

#[test]
#[ignore = "needs nats-server"]
fn a_full_queue_leaves_messages_in_the_stream() {
    let nats = Nats::start(1);
    let stream = nats.add_stream("in", Config::default());
    publish(&nats, &numbers(0..100));
    let folder = Folder::with_config(&source(&nats, "to = 'q'\n[queues.q]\nmax_messages = 10"));
    let _host = folder.serve();
    for taken in [10, 20] {
        until("acknowledgements", || {
            progress(&stream).is_some_and(|it| it.ack_floor.stream_sequence >= taken)
        });
        assert_eq!(progress(&stream).unwrap().num_pending, 100 - taken);
        let drained = folder.run(&["queue", "drain", "q", "--max", "10"]).ok();
        assert_eq!(drained.lines(), numbers(taken as usize - 10..taken as usize));
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_deadline_waits_for_what_the_stream_held_and_the_input_never_ends() {
    let nats = Nats::start(1);
    nats.add_stream("in", Config::default());
    let nodes = "key = 'k'\nto = ['pairs', 'open']\n[conveyors]\nopen = { to = 'done' }\n\
                 pairs = { ready = { count = 2 }, ttl = '3s', to = 'done' }\n[queues.done]";
    let folder = Folder::with_config(&source(&nats, nodes));
    let part = [r#"{"k":1}"#.to_owned()];
    publish(&nats, &part);
    let host = folder.serve();
    until("the first part", || node(&folder, "pairs")["books"]["received"] == 1);
    host.stop();
    publish(&nats, &part);
    std::thread::sleep(std::time::Duration::from_secs(3));
    folder.run(&["run", "--once"]).ok();
    let products = folder.run(&["queue", "drain", "done"]).ok();
    assert_eq!(products.lines(), [r#"{"key":"1","parts":{"part":[{"k":1},{"k":1}]}}"#]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_source_waits_for_its_stream_and_refuses_a_consumer_that_could_lose_messages() {
    let nats = Nats::start(1);
    let folder = Folder::with_config(&source(&nats, TO_FILE));
    let host = folder.serve();
    until_problem(&folder, "in", "no JetStream stream has the subject `in.>`");
    let stream = nats.add_stream("in", Config::default());
    publish(&nats, &numbers(0..1));
    lines(&folder, "out.txt", 1);
    host.stop();

    let sound = consumer::Config {
        durable_name: Some("test".into()),
        filter_subject: "in.>".into(),
        ..Default::default()
    };
    let replace = |config: consumer::Config| {
        block_on(stream.delete_consumer("test")).unwrap();
        block_on(stream.create_consumer(config)).unwrap();
        folder.run(&["run", "--once"])
    };
    for (config, flaw) in [
        (consumer::Config { ack_policy: AckPolicy::All, ..sound.clone() }, "explicit"),
        (consumer::Config { max_deliver: 3, ..sound.clone() }, "`max_deliver`"),
        (consumer::Config { headers_only: true, ..sound.clone() }, "only headers"),
        (consumer::Config { filter_subject: "in.b".into(), ..sound.clone() }, "reads `in.b`"),
    ] {
        assert_has(replace(config).exits(1).stderr, flaw);
    }
    publish(&nats, &numbers(1..20));
    replace(consumer::Config { max_batch: 3, max_ack_pending: 4, max_bytes: 999, ..sound }).ok();
    assert_eq!(folder.lines("out.txt"), numbers(0..20));
}

#[test]
#[ignore = "needs nats-server"]
fn the_status_has_what_waits_in_the_stream() {
    let nats = Nats::start(1);
    nats.add_stream("in", Config::default());
    publish(&nats, &numbers(0..100));
    let folder =
        Folder::with_config(&(source(&nats, "to = 'q'") + "[queues]\nq.max_messages = 10"));
    let host = folder.serve();
    host.socket().wait_for("q", "backlog", 10);
    assert_eq!(host.socket().node("in")["lag"], 90);
}

#[test]
#[ignore = "needs nats-server"]
fn keys_labels_and_headers_stay_text() {
    let nats = Nats::start(1);
    let stream = nats.add_stream("in", Config::default());
    let config = source(&nats, "to = 'back'") + &sink(&nats, "in.{label}.{key}");
    let folder = Folder::with_config(&(config + "[queues]\nq.to = 'out'\nback = {}"));
    let _host = folder.serve();
    let take = || folder.run(&["queue", "take", "back", "--wait", "2m", "--json"]).ok().json();
    let key = "a.b >\r\nNats-Msg-Id: {label} é";
    folder.run(&["queue", "put", "q", "1", "--key", key, "--label", "*"]).ok();
    let subject = "in.%2A.a%2Eb%20%3E%0D%0ANats-Msg-Id%3A%20%7Blabel%7D%20%C3%A9";
    let back = take();
    assert_eq!([&back["key"], &back["label"]], [key, "*"]);
    assert_eq!(back["properties"], json!({ "nats.subject": subject }));
    let headers = stored(&stream, 1).remove(0).headers.unwrap();
    assert_eq!(headers.len(), 3);
    assert!(!headers.get("Millrace-Key").unwrap().as_str().contains("Nats-"));

    let foreign = PublishMessage::build().header("Trace", "7").payload("2".into());
    block_on(async { nats.jetstream().send_publish("in.b", foreign).await.unwrap().await })
        .unwrap();
    assert_eq!(take()["properties"], json!({ "nats.subject": "in.b", "nats.header.Trace": "7" }));

    let parent = "00-000000000000000000000000000000a1-00000000000000b2-01";
    folder
        .run(&[
            "queue",
            "put",
            "q",
            "3",
            "--key=k",
            "--label=l",
            &format!("--property=traceparent={parent}"),
        ])
        .ok();
    assert_eq!(take()["properties"]["traceparent"], parent);
}

#[test]
#[ignore = "needs nats-server"]
fn a_sink_stores_each_message_once_and_in_its_keys_order_through_kills_of_host_and_server() {
    let mut nats = Nats::start(1);
    let duplicate_window = std::time::Duration::from_secs(3600);
    let stream = nats.add_stream("out", Config { duplicate_window, ..Config::default() });
    let folder =
        Folder::with_config(&(sink(&nats, "out.{key}") + "[queues.q]\nkey = 'k'\nto = 'out'"));
    let values = Vec::from_iter((0..20_000).map(|n| format!(r#"{{"k":{},"n":{n}}}"#, n % 50)));
    let held = || block_on(stream.get_info()).unwrap().state.messages;
    let host = folder.serve();
    let put = host
        .socket()
        .request("POST", "/v1/queues/q/messages")
        .header("Content-Type", "application/x-ndjson");
    assert_eq!(put.body(values.join("\n")).send().json()["accepted"], values.len());
    until("a publication", || held() > 0);
    host.kill();
    let (before, _host) = (held(), folder.serve());
    until("a publication", || held() > before || before == 20_000);
    nats.restart(0);
    until("an empty queue", || folder.run(&["queue", "size", "q"]).stdout.trim() == "0");
    let mut found = stored(&stream, 20_000);
    found.sort_by_key(|it| it.subject["out.".len()..].parse::<usize>().unwrap());
    let expected = (0..50).flat_map(|key| values.iter().skip(key).step_by(50));
    assert!(found.iter().map(|it| &it.payload[..]).eq(expected.map(String::as_bytes)));
}

#[test]
#[ignore = "needs nats-server"]
fn a_sink_and_a_source_carry_on_when_the_leader_of_three_servers_dies() {
    assert_survives_the_leader(Nats::start(3));
    assert_survives_the_leader(Nats::recent(3));
}

fn assert_survives_the_leader(mut nats: Nats) {
    let stream = nats.add_stream("in", Config::default());
    let stdin = "[sources.lines]\nstdin = true\nto = 'out'";
    let folder = Folder::with_config(&(source(&nats, TO_FILE) + &sink(&nats, "in.a") + stdin));
    let (mut host, mut values) = (folder.serve(), numbers(0..20_000));
    host.write(values[..10_000].join("\n") + "\n");
    lines(&folder, "out.txt", 1);
    let leader = block_on(stream.get_info()).unwrap().cluster.unwrap().leader.unwrap();
    nats.kill(leader["n".len()..].parse().unwrap());
    host.write(values[10_000..].join("\n") + "\n");
    let mut found = lines(&folder, "out.txt", values.len());
    found.sort();
    values.sort();
    assert!(found == values);
    assert_no_scrap(&folder);
}

#[test]
#[ignore = "needs nats-server"]
fn two_sinks_to_one_stream_both_arrive() {
    let nats = Nats::start(1);
    let stream = nats.add_stream("out", Config::default());
    let copy = sink(&nats, "out.b").replace("sinks.out", "sinks.copy");
    let stdin = "[sources.in]\nstdin = true\nto = ['out', 'copy']";
    let folder = Folder::with_config(&(sink(&nats, "out.a") + &copy + stdin));
    folder.run_with(&["run", "--once"], "1\n").ok();
    let subjects = BTreeSet::from_iter(stored(&stream, 0).iter().map(|it| it.subject.to_string()));
    assert_eq!(Vec::from_iter(subjects), ["out.a", "out.b"]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_message_past_a_limit_is_scrap_and_the_rest_go_on() {
    let nats = Nats::with(1, "max_payload: 8192");
    let stream = nats.add_stream("out", Config { max_message_size: 4096, ..Config::default() });
    let stdin = "[sources.in]\nstdin = true\nkey = 'k'\nto = 'out'";
    let folder = Folder::with_config(&(sink(&nats, "out.{key}") + stdin));
    let long_key = json!({ "k": "k".repeat(3000) }).to_string();
    let input = ["first".into(), "x".repeat(8190), "x".repeat(5000), long_key, "last".into()];
    folder.run_with(&["run", "--once"], input.join("\n")).exits(3);
    assert_eq!(
        Vec::from_iter(stored(&stream, 0).into_iter().map(|it| it.payload)),
        ["first", "last"]
    );
    let scrap = scrap(&folder);
    assert_has(&scrap[0], "8190 bytes and its headers are over the NATS server's limit of 8.0 KiB");
    assert_has(&scrap[1], "raise its `max_msg_size`");
    assert_has(&scrap[2], "its subject would be over 2048 bytes");
}

#[test]
#[ignore = "needs nats-server"]
fn a_sink_pauses_while_its_stream_is_missing_or_full_and_keeps_the_order() {
    let nats = Nats::start(1);
    let retry = "retry = { attempts = 2, delay = '10ms', max_delay = '100ms' }\n";
    let folder = Folder::with_config(&(sink(&nats, "out") + retry + "[queues.q]\nto = 'out'"));
    let _host = folder.serve();
    folder.run_with(&["queue", "put", "q"], numbers(0..300).join("\n")).ok();
    until_problem(&folder, "out", "no JetStream stream has the subject `out`");
    let small = Config { max_messages: 5, discard: DiscardPolicy::New, ..Config::default() };
    let stream = nats.add_stream("out", small);
    until_problem(&folder, "out", "maximum messages exceeded");
    let roomy = Config { max_messages: -1, ..stream.cached_info().config.clone() };
    block_on(nats.jetstream().update_stream(roomy)).unwrap();
    assert_eq!(
        Vec::from_iter(stored(&stream, 300).into_iter().map(|it| it.payload)),
        numbers(0..300)
    );
}
