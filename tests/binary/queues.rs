//! What `host queue` reads and prints, and how it shares a store.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use rustix::process::Signal;
use serde_json::json;

use super::scenario::encoded;
use super::{assert_mentions, bare_folder, lines_of, words};
use crate::support::{Folder, Running, eventually};

pub fn with_and_without_a_host(test: impl Fn(&Folder)) {
    for has_host in [true, false] {
        let folder = Folder::with_config("[queues.orders]");
        let _host = has_host.then(|| folder.serve());
        test(&folder);
    }
}

#[test]
fn values_are_printed_a_line_each() {
    with_and_without_a_host(|folder| {
        assert_eq!(folder.output_of("queue size orders"), "0\n");
        assert_eq!(folder.host_with("queue put orders", "a\r\n\n{\"n\":1.50}\n-1").ok().stdout, "");
        assert_eq!(folder.output_of("queue size orders"), "4\n");
        assert_eq!(folder.output_of("queue peek orders"), "a\n");
        assert_eq!(folder.output_of("queue take orders"), "a\n");
        assert_eq!(folder.output_of("queue drain orders"), "\n{\"n\":1.50}\n-1\n");
        for verb in ["take", "peek", "drain"] {
            assert_eq!(folder.host(&format!("queue {verb} orders")).exits(4).stdout, "");
        }
    });
}

#[test]
fn all_stands_for_every_queue_that_is_not_in_error() {
    with_and_without_a_host(|folder| {
        for queue in ["broken", "notes", "orders"] {
            folder.host_with(&format!("queue put {queue}"), "first\n2\n{\"n\":3}\n").ok();
        }
        folder.host("queue mark-error broken").ok();
        assert_eq!(folder.output_of("queue size --all"), "9\n");
        assert_eq!(folder.output_of("queue size broken"), "3\n");
        assert_eq!(folder.output_of("queue peek --all"), "notes\tfirst\norders\tfirst\n");
        let heads = folder.host("queue take --all --json").ok().json();
        assert_eq!(heads, json!({ "notes": "first", "orders": "first" }));
        let drained = folder.host("queue drain --all --json").ok();
        let rest = json!([2, { "n": 3 }]);
        assert_eq!(drained.json(), json!({ "broken": [], "notes": rest, "orders": rest }));
        assert_mentions(&drained.stderr, &["`broken` is marked in error"]);
        folder.host("queue take --all").exits(4);

        folder.host("queue mark-error --all stocktaking").ok();
        assert_mentions(&folder.host("queue take notes").exits(5).stderr, &["stocktaking"]);
        folder.host("queue resolve-error --all").ok();
        assert_mentions(&folder.host("queue resolve-error --all").exits(4).stderr, &["nothing"]);
        assert_eq!(folder.output_of("queue take --all"), "broken\tfirst\n");
    });
}

#[test]
fn any_bytes_pass_between_the_command_line_and_http_unchanged() {
    let folder = Folder::with_config("[queues.orders]");
    let host = folder.serve();
    let every_byte = Vec::from_iter((0..=255).cycle().take(100_000));
    for value in [&b""[..], b"\n", b"\xef\xbb\xbfa\r\n", b" \"text\" ", b"\0\xff", &every_byte] {
        folder.host_with("queue put orders --whole", value).ok();
        assert_eq!(host.socket().post("/v1/queues/orders/take", "").is(200).body, value);
        host.socket().post("/v1/queues/orders/messages", value).is(200);
        assert_eq!(folder.host("queue take orders --raw").ok().stdout_bytes, value);
    }
}

#[test]
fn awkward_names_are_queues_of_their_own() {
    let long = "n".repeat(1024);
    let names =
        ["-", ".", "..", "../up", "a/b", "a%2Fb", "a b+c?d#e&f", "Orders", "заказы 📦", &long];
    let folder = Folder::with_config("listen = '127.0.0.1:0'\n[queues.orders]");
    for name in names {
        folder.run_with(&["queue", "put", "--", name], lines_of([name; 3])).ok();
    }
    let host = folder.serve();
    let (url, token) = (format!("http://{}", host.address()), &folder.lines("data/token")[0]);
    for name in names {
        for place in [&[][..], &["--url", &url, "--token", token]] {
            let taken = folder.run(&[&["queue", "take"], place, &["--", name]].concat());
            assert_eq!(taken.ok().lines(), [name]);
        }
        let path = format!("/v1/queues/{}/take", encoded(name));
        assert_eq!(host.socket().post(&path, "").is(200).text(), name);
    }
    for name in ["", "two\nlines", &format!("{long}n")] {
        assert_mentions(&folder.run(&["queue", "put", name, "x"]).exits(2).stderr, &["name"]);
    }
}

#[test]
fn commands_at_once_and_a_starting_host_wait_their_turn() {
    let folder = Folder::with_config("[queues.orders]");
    let put = |number| folder.background(&format!("queue put orders {number} --data data"));
    let mut puts = Vec::from_iter((0..6).map(put));
    let host = folder.background("run");
    puts.extend((6..12).map(put));
    for put in puts {
        put.wait().ok();
    }
    let host = host.serving();
    let takes = Vec::from_iter((0..12).map(|_| folder.background("queue take orders --wait 2m")));
    host.stop().ok();
    let mut taken: Vec<u8> =
        takes.into_iter().map(|take| take.wait().ok().stdout.trim().parse().unwrap()).collect();
    taken.sort();
    assert_eq!(taken, Vec::from_iter(0..12));
    assert_eq!(folder.output_of("queue size orders"), "0\n");
}

#[test]
fn a_stopping_host_still_hears_a_consumer_and_a_caller_that_it_has_let_in() {
    let folder = Folder::with_config("[queues.orders]");
    let host = folder.serve();
    let http = host.socket();
    folder.host("queue put orders shipped").ok();
    let lease = http.post("/v1/queues/orders/receive?time=1h", "").is(200).json();
    let mut caller = UnixStream::connect(folder.path("data/host.sock")).unwrap();

    host.signal(Signal::TERM);
    eventually("the stop", || (http.get("/v1/queues/orders/peek").status == 503).then_some(()));
    http.post(&format!("/v1/queues/orders/acknowledge?lease={}", lease["lease"]), "").is(200);

    eventually("the end", || (!folder.path("data/host.sock").exists()).then_some(()));
    caller.write_all(b"POST /v1/queues/orders/messages HTTP/1.1\r\nHost: it\r\n\r\n").unwrap();
    assert_mentions(&std::io::read_to_string(caller).unwrap(), &["503", "stopped"]);
    host.wait().ok();
    assert_eq!(folder.output_of("queue size orders"), "0\n");
}

#[test]
fn one_command_can_feed_another_on_the_same_store() {
    let (folder, input) = (bare_folder(), lines_of(0..20_000));
    folder.host_with("queue put from --data data", &input).ok();
    let (reader, writer) = std::io::pipe().unwrap();
    let drain =
        Running::start(folder.command(&words("queue drain from --data data")).stdout(writer));
    let put = Running::start(folder.command(&words("queue put to --data data")).stdin(reader));
    drain.wait().ok();
    put.wait().ok();
    assert!(folder.output_of("queue drain --all --data data") == input);
}

#[test]
fn a_closed_pipe_or_a_full_disk_loses_nothing() {
    with_and_without_a_host(|folder| {
        folder.host("queue put orders precious").ok();
        for verb in ["take", "drain", "listen"] {
            let mut command = folder.command(&["queue", verb, "orders"]);
            let closed = std::io::pipe().unwrap().1;
            assert_eq!(Running::start(command.stdout(closed)).wait().ok().stderr, "");
            if cfg!(target_os = "linux") {
                let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
                Running::start(command.stdout(full)).wait().exits(1);
            }
        }
        assert_eq!(folder.output_of("queue take orders"), "precious\n");
    });
}

#[test]
fn a_drain_that_is_signalled_behind_a_stalled_reader_keeps_what_it_did_not_write() {
    with_and_without_a_host(|folder| {
        let input = lines_of(100_000..120_000);
        folder.host_with("queue put orders", &input).ok();
        let (mut reader, writer) = std::io::pipe().unwrap();
        let drain = Running::start(folder.command(&words("queue drain orders")).stdout(writer));
        eventually("a start", || {
            (folder.output_of("queue size orders") != "20000\n").then_some(())
        });
        drain.stop().exits(1);
        let mut written = String::new();
        reader.read_to_string(&mut written).unwrap();
        assert!(written + &folder.output_of("queue drain orders") == input);
    });
}

#[test]
fn a_put_waits_for_room_and_keeps_its_order() {
    let folder = Folder::with_config("queues.orders.max_messages = 10");
    let _host = folder.serve();
    let listener = folder.background("queue listen orders --max 200");
    folder.host_with("queue put orders", lines_of(0..200)).ok();
    assert_eq!(listener.wait().ok().stdout, lines_of(0..200));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "writes more than a gigabyte"]
fn a_backlog_of_ten_million_messages_keeps_the_host_under_256_mib() {
    let folder = Folder::with_config("[queues.orders]");
    let host = folder.serve();
    let mut put = folder.background("queue put orders");
    let lines = lines_of((0..100_000).map(|number| format!("{number:0100}")));
    (0..100).for_each(|_| put.write(&lines));
    put.wait().ok();
    assert_eq!(folder.output_of("queue size orders"), "10000000\n");
    assert!(folder.output_of("queue drain orders --max 100000") == lines);
    let status = std::fs::read_to_string(format!("/proc/{}/status", host.id())).unwrap();
    let peak = status.lines().map(words).find(|line| line[0] == "VmHWM:").unwrap();
    assert!(peak[1].parse::<u64>().unwrap() < 256 << 10, "{peak:?}");
}
