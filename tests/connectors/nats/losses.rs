//! Messages that a source cannot get: removed by their stream, unreadable, or taken for duplicates.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use super::*;

fn errors(folder: &Folder, reason: &str) -> Vec<String> {
    let all = scrap(folder);
    assert!(all.iter().all(|it| it["reason"] == reason), "{all:?}");
    all.iter().map(|it| it["error"].as_str().unwrap().to_owned()).collect()
}

fn whole_stream(nats: &Nats) -> String {
    source(nats, TO_FILE).replace("subject = 'in.>'", "stream = 'in'")
}

#[test]
#[ignore = "needs nats-server"]
fn what_a_limit_removes_between_runs_is_reported_once() {
    for nats in [Nats::start(1), Nats::recent(1)] {
        let stream = nats.add_stream("in", Config { max_messages: 10, ..Config::default() });
        let folder = Folder::with_config(&whole_stream(&nats));
        // Those from before the consumer was made were never the source's.
        publish(&nats, &numbers(0..15));
        folder.run(&["run", "--once"]).ok();
        publish(&nats, &numbers(15..50));
        folder.run(&["run", "--once"]).exits(3);
        assert_eq!(folder.lines("out.txt"), [numbers(5..15), numbers(40..50)].concat());

        publish(&nats, &numbers(50..53));
        block_on(stream.purge().into_future()).unwrap();
        folder.run(&["run", "--once"]).exits(3);
        folder.run(&["run", "--once"]);
        let errors = errors(&folder, "gone");
        assert_eq!(errors.len(), 2);
        assert_has(&errors[0], "removed 25 of its messages 16 to 40 unread;");
        assert_has(&errors[1], "removed 3 of its messages 51 to 53 unread;");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn what_a_limit_removes_while_there_is_no_room_is_reported() {
    let nats = Nats::start(1);
    let stream = nats.add_stream("in", Config { max_messages_per_subject: 2, ..Config::default() });
    let config = whole_stream(&nats).replace(TO_FILE, "to = 'q'\n[queues.q]\nmax_messages = 1");
    let folder = Folder::with_config(&config);
    let _host = folder.serve();
    until("the consumer", || progress(&stream).is_some_and(|it| it.num_waiting > 0));
    publish_on(&nats, "in.first", &numbers(0..1));
    until_acknowledged(&stream);
    publish(&nats, &numbers(1..8));
    let take = || folder.run(&["queue", "take", "q", "--wait", "2m"]).ok().lines().concat();
    assert_eq!([take(), take(), take()], ["0", "6", "7"]);
    assert_has(errors(&folder, "gone").concat(), "removed 5 of its messages");
}

#[test]
#[ignore = "needs nats-server"]
fn other_subjects_and_other_hosts_are_no_loss() {
    for nats in [Nats::start(1), Nats::recent(1)] {
        nats.add_stream("in", Config { max_messages: 10, ..Config::default() });
        let hosts = [(); 2].map(|()| Folder::with_config(&source(&nats, TO_FILE)));
        let run = |host: usize| hosts[host].run(&["run", "--once"]);
        run(0).ok();
        publish(&nats, &numbers(0..10));
        run(1).ok();
        for round in 0..3 {
            publish(&nats, &numbers(round..round + 1));
            publish_on(&nats, "in", &numbers(0..7));
            run(0).ok();
        }
        publish(&nats, &numbers(0..14));
        run(0).exits(3);
        let errors = errors(&hosts[0], "gone").concat();
        assert_has(errors, "removed 4 of its messages 35 to 38 unread, perhaps of other subjects");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_header_that_the_client_cannot_read_costs_only_its_message() {
    for nats in [Nats::start(1), Nats::recent(1)] {
        let stream = nats.add_stream("in", Config::default());
        let mut raw = TcpStream::connect(nats.urls()[0].trim_start_matches("nats://")).unwrap();
        raw.write_all(b"CONNECT {\"headers\":true,\"verbose\":false}\r\n").unwrap();
        let headers: [&[u8]; _] = [b"A: b", b"Name: Jos\xE9", b"A: b\r\n c", b"no colon", b"A: b"];
        for (value, header) in headers.into_iter().enumerate() {
            let block = [b"NATS/1.0\r\n", header, b"\r\n\r\n"].concat();
            write!(raw, "HPUB in.a {} {}\r\n", block.len(), block.len() + 1).unwrap();
            raw.write_all(&block).unwrap();
            write!(raw, "{value}\r\n").unwrap();
        }
        until("the messages", || block_on(stream.get_info()).unwrap().state.messages == 5);
        let folder = Folder::with_config(&source(&nats, &format!("ack_wait = '1s'\n{TO_FILE}")));
        let _host = folder.serve();
        until_acknowledged(&stream);
        assert_eq!(lines(&folder, "out.txt", 3), ["0", "2", "4"]);
        let errors = errors(&folder, "malformed");
        assert_eq!(errors.len(), 2);
        assert_has(&errors[0], "message 2 of the stream `in` has a header");
        let first = &scrap(&folder)[0]["messages"][0];
        assert_eq!(first["properties"]["nats.header.Name"], "Jos\u{FFFD}");
        folder.run(&["scrap", "replay", "--node", "in"]).ok();
        assert_eq!(lines(&folder, "out.txt", 5)[3..], ["1", "3"]);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn one_id_is_a_duplicate_only_on_one_subject() {
    let nats = Nats::start(1);
    let duplicate_window = Duration::from_millis(100);
    nats.add_stream("in", Config { duplicate_window, ..Config::default() });
    let jetstream = nats.jetstream();
    for (subject, value) in [("in.made", "made"), ("in.paid", "paid"), ("in.paid", "again")] {
        until("the stream to forget the id", || {
            let message = PublishMessage::build().message_id("order-1").payload(value.into());
            let answer = async { jetstream.send_publish(subject, message).await.unwrap().await };
            !block_on(answer).unwrap().duplicate
        });
    }
    let folder = Folder::with_config(&source(&nats, TO_FILE));
    folder.run(&["run", "--once"]).ok();
    assert_eq!(folder.lines("out.txt"), ["made", "paid"]);
}
