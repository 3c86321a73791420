//! Input past a limit is refused with its cause, and the host's memory does not follow its size.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use millrace::Error;

use crate::support::traffic::assert_says;
use crate::support::{Folder, Running, Simulation, eventually};

const MEBIBYTE: usize = 1 << 20;
const PUT: &str = "POST /v1/queues/q/messages HTTP/1.1\r\nHost: a\r\n";

fn connect(folder: &Folder, head: &str) -> UnixStream {
    let mut stream = UnixStream::connect(folder.path("data/host.sock")).unwrap();
    stream.set_read_timeout(Some(std::time::Duration::from_secs(180))).unwrap();
    _ = stream.write_all(head.as_bytes());
    stream
}

/// All that the host says before it hangs up.
fn answer(mut stream: UnixStream) -> String {
    let mut reply = Vec::new();
    if let Err(error) = stream.read_to_end(&mut reply) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8(reply).unwrap()
}

#[track_caller]
fn assert_memory_below(host: &Running, mebibytes: usize) {
    let peak = match std::fs::read_to_string(format!("/proc/{}/status", host.id())) {
        Ok(status) => status.split_once("VmHWM:").unwrap().1.to_owned(),
        // Other systems tell only what it has now.
        Err(_) => {
            let now =
                Command::new("ps").args(["-o", "rss=", "-p", &host.id().to_string()]).output();
            String::from_utf8(now.unwrap().stdout).unwrap()
        }
    };
    let kibibytes: usize = peak.split_whitespace().next().unwrap().parse().unwrap();
    assert!(kibibytes < mebibytes << 10, "{} MiB", kibibytes >> 10);
}

#[test]
fn a_request_past_a_limit_is_refused_before_it_is_all_sent() {
    let folder = Folder::with_config("queues.q = {}");
    let host = folder.serve();
    let lines = "Content-Type: application/x-ndjson\r\n";
    for (headers, limit) in [("", "64.0 MiB"), (lines, "128.0 MiB")] {
        let head = format!("{PUT}{headers}Content-Length: {}\r\n\r\n", 1u64 << 40);
        assert_says(answer(connect(&folder, &head)), &format!("past the limit of {limit}"));
    }
    let long_head = format!("{PUT}Padding: {}", "x".repeat(MEBIBYTE));
    assert_says(answer(connect(&folder, &long_head)), " 431 ");
    let packed = format!("{PUT}Content-Encoding: gzip\r\nContent-Length: {MEBIBYTE}\r\n\r\n");
    assert_says(answer(connect(&folder, &packed)), "send it uncompressed");

    let mut endless = connect(&folder, &format!("{PUT}Transfer-Encoding: chunked\r\n\r\n"));
    let chunk = format!("{MEBIBYTE:x}\r\n{}\r\n", "x".repeat(MEBIBYTE));
    let sent = (0..1024).take_while(|_| endless.write_all(chunk.as_bytes()).is_ok()).count();
    assert!(sent < 100, "{sent} MiB");
    assert_says(answer(endless), " 413 ");
    assert_memory_below(&host, 384);
    assert_eq!(folder.line("queue size q").ok().lines(), ["0"]);
}

#[test]
fn slow_callers_are_dropped_and_those_past_the_limit_of_connections_wait() {
    let folder = Folder::with_config("queues.q = {}");
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 90 && exec "$0" run"#, env!("CARGO_BIN_EXE_host")]);
    let command = command.current_dir(folder.root()).env_remove("HOST_LOG").stderr(Stdio::piped());
    let _host = Running::start(command).serving();
    let began = std::time::Instant::now();
    let stalled = connect(&folder, &format!("{PUT}Content-Length: 9\r\n\r\n1"));
    let idle = Vec::from_iter((1..30).map(|_| connect(&folder, "GET /hea")));
    let next = connect(&folder, "GET /healthz HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
    assert_says(answer(next), " 200 ");
    assert!(began.elapsed().as_secs() >= 29, "it was let in past the limit");
    assert_says(answer(stalled), "the body stalled");
    assert!(idle.into_iter().all(|stream| answer(stream).is_empty()));
}

#[test]
fn a_line_without_end_is_scrap_and_is_never_held_whole() {
    let folder = Folder::with_config("sources.in = { stdin = true, to = 'q' }\nqueues.q = {}");
    let (mut host, piece) = (folder.serve(), vec![b'x'; MEBIBYTE]);
    (0..640).for_each(|_| host.write(&piece));
    host.write("\nnext\n");
    let taken = eventually("the next line", || {
        Some(folder.line("queue take q")).filter(|it| it.code == Some(0))
    });
    assert_eq!(taken.lines(), ["next"]);
    assert_says(folder.line("scrap list --json").ok().stdout, "64 MiB");
    assert_memory_below(&host, 512);
}

#[test]
fn a_part_that_nests_too_deep_or_is_too_large_is_refused() {
    let mut host = Simulation::new("conveyors.all = { key = 'id', ready.count = 2 }");
    let part = host.host.conveyor("all").unwrap().part();
    for (part, cause) in [
        (part.value(format!(r#"{{"id":1,"a":{}"#, "[".repeat(MEBIBYTE))), "128 levels"),
        (part.id(1).value(vec![b'x'; 64 * MEBIBYTE + 1]), "64 MiB"),
        (part.id("k".repeat(MEBIBYTE)).value("a"), "64 KiB"),
    ] {
        let error = host.wait(part.place()).unwrap_err();
        assert!(matches!(error, Error::Invalid { .. }), "{error:?}");
        assert_says(error, cause);
    }
}

#[test]
fn a_large_request_is_turned_away_while_others_have_all_the_room_for_bodies() {
    let folder = Folder::with_config("queues.q = {}");
    let host = folder.serve();
    let lines = "Content-Type: application/x-ndjson\r\nExpect: 100-continue\r\n";
    let holders = [(); 2].map(|()| {
        let mut stream =
            connect(&folder, &format!("{PUT}{lines}Content-Length: {}\r\n\r\n", 128 * MEBIBYTE));
        // The host asks for a body once it has room for it.
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 100");
        stream
    });
    let (path, large) = ("/v1/queues/q/messages", vec![b'x'; 4 * MEBIBYTE]);
    let mut command = folder.spawn(&["queue", "put", "q", "--whole"]);
    command.take_stdin().write_all(&large).unwrap();
    host.socket().post(path, "small").is(200);
    let chunked = "Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n";
    let chunks = format!("{PUT}{chunked}{MEBIBYTE:x}\r\n{}\r\n0\r\n\r\n", "x".repeat(MEBIBYTE));
    std::thread::scope(|scope| {
        scope.spawn(|| assert_says(answer(connect(&folder, &chunks)), " 429 "));
        let refused = host.socket().post(path, &large).is(429);
        assert_eq!(refused.json()["kind"], "busy");
        assert_eq!(refused.header("retry-after"), Some("1"));
    });
    drop(holders);
    command.wait().ok();
    assert_says(answer(connect(&folder, &chunks)), " 200 ");
    assert_eq!(folder.line("queue size q").ok().lines(), ["3"]);
}

#[test]
fn a_receive_does_not_load_the_messages_that_it_takes_back_from_the_route() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = Folder::with_config(&format!(
        "queues.q.to = 'count'\nstages.count = {{ jq = 'length', to = 'out' }}\n\
         sinks.out.http = 'http://{}'",
        silent.local_addr().unwrap()
    ));
    let (host, value) = (folder.serve(), format!("\"{}\"", "x".repeat(MEBIBYTE)));
    let http = host.socket();
    (0..300).for_each(|_| _ = http.post("/v1/queues/q/messages", &value).is(200));
    eventually("all to reach the sink", || {
        let held = http.get("/v1/nodes/out/messages?max=300").json();
        (held.as_array().unwrap().len() == 300).then_some(())
    });
    let received = http.post("/v1/queues/q/receive?wait=1m", "").is(200).json();
    assert_eq!(received["messages"].as_array().unwrap().len(), 1);
    assert_memory_below(&host, 448);
}
