//! What the tests of AMQP and MQTT share.

use std::path::Path;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::conformance::{SECRET, await_node, number_of};
pub use crate::support::certificates::write_certificates;
use crate::support::traffic::assert_says;
use crate::support::{Folder, ReservedPort, Running};

/// The way from a host to a broker, which can be cut while the broker serves others.
pub struct Proxy {
    port: ReservedPort,
    broker: String,
    runtime: Option<Runtime>,
}

impl Proxy {
    pub fn to(broker: String) -> Self {
        let mut proxy = Self { port: ReservedPort::new(), broker, runtime: None };
        proxy.come_up();
        proxy
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn go_down(&mut self) {
        self.runtime = None;
    }

    pub fn come_up(&mut self) {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = self.runtime.insert(builder.worker_threads(1).enable_io().build().unwrap());
        let listener = runtime.block_on(TcpListener::bind(self.port.address())).unwrap();
        let broker = self.broker.clone();
        runtime.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut far = TcpStream::connect(&broker).await.unwrap();
                near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                tokio::spawn(
                    async move { tokio::io::copy_bidirectional(&mut near, &mut far).await },
                );
            }
        });
    }
}

/// The `tls` setting of a client that has those files.
pub fn tls(folder: &Path) -> String {
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|name| folder.join(name));
    format!("tls = {{ ca = {ca:?}, cert = {cert:?}, key = {key:?} }}")
}

/// The source `in` feeds the queue `q`.
pub fn source_config(settings: &str) -> String {
    format!("sources.in = {{ {settings}, to = 'q' }}\nqueues.q = {{}}")
}

/// The sink `out` is given these lines, with the field `k` as their key if they have it.
pub fn sink_folder(settings: &str, lines: &[impl AsRef<str>]) -> Folder {
    let key = if lines[0].as_ref().contains(r#""k":"#) { "key = 'k'," } else { "" };
    let folder = Folder::with_config(&format!(
        "sources.lines = {{ file = 'in.jsonl', {key} to = 'out' }}
         sinks.out = {{ {settings}, retry = {{ attempts = 2, delay = '10ms', max_delay = '50ms' }} }}"
    ));
    folder.write("in.jsonl", String::from_iter(lines.iter().flat_map(|it| [it.as_ref(), "\n"])));
    folder
}

pub fn drain(folder: &Folder) -> Vec<u64> {
    folder.run(&["queue", "drain", "q"]).stdout.lines().map(number_of).collect()
}

#[track_caller]
pub fn await_held(host: &Running, count: u64) {
    await_node(host, "q", |node| node["held"].as_u64() >= Some(count));
}

#[track_caller]
pub fn await_problem(host: &Running, name: &str, part: &str) {
    await_node(host, name, |node| node["problem"].as_str().is_some_and(|it| it.contains(part)));
}

/// A source with these settings cannot fetch, and says why with no secret, even in its fullest log.
#[track_caller]
pub fn assert_cannot_fetch(settings: &str, why: &str) {
    let folder = Folder::with_config(&source_config(settings));
    let mut host = Running::start(folder.command(&["run"]).env("HOST_LOG", "trace"));
    host.wait_for_stderr("cannot fetch");
    let said = host.kill().stderr;
    assert_says(&said, why);
    assert!(!said.contains(SECRET), "{said}");
}

#[track_caller]
pub fn assert_refused(config: &str, why: &str) {
    let said = Folder::with_config(config).run(&["check"]).exits(2).stderr;
    assert_says(&said, why);
    assert!(!said.contains(SECRET), "{said}");
}

/// Each message that a source with these settings reads, as its key, properties and value.
pub fn read_once(settings: &str) -> Vec<serde_json::Value> {
    let folder = Folder::with_config(&format!(
        "sources.in = {{ {settings}, to = 'show' }}
         stages.show = {{ jq = '{{ key: $key, properties: $properties, value: . }}', to = 'out' }}
         sinks.out.stdout = true"
    ));
    let ran = folder.run(&["run", "--once"]).ok();
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A source that has the numbers up to `last` waiting, with no ids, is stopped again and again amid them.
pub fn assert_stops_repeat_nothing(settings: &str, last: u64) {
    let config = source_config(&format!("{settings}, prefetch = 50"));
    let folder = Folder::with_config(&config);
    for part in 1..=3 {
        let host = folder.serve();
        await_held(&host, part * last / 4);
        host.stop().ok();
    }
    for _ in 0..2 {
        folder.run(&["run", "--once"]).ok();
    }
    let mut numbers = drain(&folder);
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=last));
}

/// A sink with these settings sends a message's trace on, and a source takes it up again.
pub fn assert_passes_traces_on(sink: &str, source: &str) {
    let parent = "00-000000000000000000000000000000a1-00000000000000b2-01";
    let folder = Folder::with_config(&format!("queues.q.to = 'out'\nsinks.out = {{ {sink} }}"));
    let properties =
        [format!("--property=traceparent={parent}"), "--property=tracestate=a=1".into()];
    folder.run(&["queue", "put", "q", "1", &properties[0], &properties[1]]).ok();
    folder.run(&["run", "--once"]).ok();
    let properties = &read_once(source)[0]["properties"];
    assert_eq!([&properties["traceparent"], &properties["tracestate"]], [parent, "a=1"]);
}

/// A source whose queue is full shows what it has left at the broker, and then that nothing is left.
pub fn assert_shows_lag(sink: &str, source: &str) {
    let lines = Vec::from_iter((0..5000).map(|number| format!("\"{number:0500}\"")));
    sink_folder(sink, &lines).run(&["run", "--once"]).ok();
    let folder =
        Folder::with_config(&source_config(source).replace("q = {}", "q.max_messages = 500"));
    let host = folder.serve();
    let lag = || host.socket().node("in")["lag"].as_u64();
    crate::support::eventually("some lag", || {
        host.socket().post("/v1/queues/q/drain?max=50", "").is(200);
        lag().filter(|lag| (1..=5000).contains(lag))
    });
    crate::support::eventually("no lag", || {
        host.socket().post("/v1/queues/q/drain", "").is(200);
        lag().filter(|lag| *lag == 0)
    });
}
