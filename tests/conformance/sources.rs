//! An adapter for each source.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::*;
use crate::calls::server::{Server, status};
use crate::connectors::database::{Database, server::PASSWORD};
use crate::support::Http;
use crate::support::endpoint::Endpoint;

/// One file that grows.
struct Log(Share);

impl Log {
    fn append(&self, lines: impl IntoIterator<Item = String>) {
        let path = self.0.contents().join("in.jsonl");
        let mut file = std::fs::File::options().append(true).create(true).open(path).unwrap();
        file.write_all(String::from_iter(lines.into_iter().map(|it| it + "\n")).as_bytes())
            .unwrap();
    }
}

impl Outside for Log {
    fn start() -> Self {
        Self(Share::new())
    }

    fn settings(&self) -> String {
        format!("file = '{}/*.jsonl'", self.0.path())
    }

    fn go_down(&mut self) {
        self.0.mount(false);
    }

    fn come_up(&mut self) {
        self.0.mount(true);
    }
}

impl Source for Log {
    const SEES_OUTAGES: bool = false;

    fn offer(&mut self, numbers: RangeInclusive<u64>) {
        self.append(numbers.map(value));
    }

    /// A copy takes the file's place, as `rsync` does it.
    fn offer_again(&mut self, _: RangeInclusive<u64>) {
        let [file, copy] = ["in.jsonl", "copy"].map(|name| self.0.contents().join(name));
        std::fs::copy(&file, &copy).unwrap();
        std::fs::rename(copy, file).unwrap();
    }

    fn offer_poison(&mut self) {
        self.append([POISON.to_owned()]);
    }
}

/// Posts each body in turn, again and again until the host has stored or refused it.
struct Webhook {
    port: ReservedPort,
    bodies: mpsc::Sender<Option<String>>,
    state: Arc<SenderState>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct SenderState {
    is_down: AtomicBool,
    has_ended: AtomicBool,
    refused: AtomicUsize,
}

impl SenderState {
    /// Whether the sender is done with `body`.
    fn post(&self, address: SocketAddr, body: &str) -> bool {
        if self.is_down.load(SeqCst) {
            let head =
                format!("POST /in HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {SECRET}");
            let broken_off = format!("{head}\r\nContent-Length: 99\r\n\r\n{body}");
            _ = TcpStream::connect(address).and_then(|mut it| it.write_all(broken_off.as_bytes()));
            return false;
        }
        let request = Http::tcp(address).token(Some(SECRET)).request("POST", "/in");
        let Ok(reply) = request.body(body).try_send() else { return false };
        if reply.status == 400 {
            self.refused.fetch_add(1, SeqCst);
        }
        matches!(reply.status, 202 | 400)
    }
}

impl Outside for Webhook {
    fn start() -> Self {
        let (port, state) = (ReservedPort::new(), Arc::<SenderState>::default());
        let (bodies, due) = mpsc::channel::<Option<String>>();
        let (address, sender) = (port.address().parse().unwrap(), state.clone());
        let thread = std::thread::spawn(move || {
            while let Ok(Some(body)) = due.recv() {
                let is_done = || sender.has_ended.load(SeqCst) || sender.post(address, &body);
                eventually("the host to answer", || is_done().then_some(()));
            }
        });
        Self { port, bodies, state, thread: Some(thread) }
    }

    fn settings(&self) -> String {
        format!("http = '{}/in', token = '{SECRET}', dedupe.field = 'n'", self.port.address())
    }

    /// Its connections break in the middle of a body, which must then count for nothing.
    fn go_down(&mut self) {
        self.state.is_down.store(true, SeqCst);
        self.offer(6..=6);
    }

    fn come_up(&mut self) {
        self.state.is_down.store(false, SeqCst);
    }
}

impl Source for Webhook {
    const SEES_OUTAGES: bool = false;

    fn offer(&mut self, numbers: RangeInclusive<u64>) {
        numbers.for_each(|number| self.bodies.send(Some(value(number))).unwrap());
    }

    fn offer_again(&mut self, numbers: RangeInclusive<u64>) {
        self.offer(numbers);
    }

    fn offer_poison(&mut self) {
        self.bodies.send(Some(POISON.into())).unwrap();
    }

    fn refused(&self) -> usize {
        self.state.refused.load(SeqCst)
    }
}

/// The sender ends before its port is free for another test.
impl Drop for Webhook {
    fn drop(&mut self) {
        self.state.has_ended.store(true, SeqCst);
        _ = self.bodies.send(None);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Subject(Stream);

impl Outside for Subject {
    fn start() -> Self {
        Self(Stream::start())
    }

    fn settings(&self) -> String {
        format!("{}, consumer = 'test', ack_wait = '1s'", self.0.settings())
    }

    fn go_down(&mut self) {
        self.0.go_down();
    }

    fn come_up(&mut self) {
        self.0.come_up();
    }
}

impl Source for Subject {
    fn offer(&mut self, numbers: RangeInclusive<u64>) {
        let jetstream = self.0.0.jetstream();
        for value in numbers.map(value) {
            block_on(async { jetstream.publish("numbers", value.into()).await?.await }).unwrap();
        }
    }

    /// Without its consumer, the stream is read again from its start.
    fn offer_again(&mut self, _: RangeInclusive<u64>) {
        block_on(self.0.0.jetstream().delete_consumer_from_stream("test", "numbers")).unwrap();
    }

    fn offer_poison(&mut self) {
        // The client library sends no header that is not UTF-8.
        let mut server = TcpStream::connect(self.0.0.urls()[0].replace("nats://", "")).unwrap();
        let publish = b"CONNECT {\"headers\":true,\"verbose\":false}\r\n\
            HPUB numbers 18 19\r\nNATS/1.0\r\nA: \xff\r\n\r\n0\r\nPING\r\n";
        server.write_all(publish).unwrap();
        assert!(BufReader::new(server).lines().any(|line| line.unwrap() == "PONG"));
    }
}

impl Source for Table {
    const TABLE: &str = "loopers";

    fn offer(&mut self, numbers: RangeInclusive<u64>) {
        let rows = Vec::from_iter(numbers.map(|number| format!("({number})"))).join(", ");
        self.connection.execute_batch(&format!("INSERT INTO numbers (n) VALUES {rows}")).unwrap();
    }

    /// The rows are written again as they were, where the looper looks back at them.
    fn offer_again(&mut self, _: RangeInclusive<u64>) {
        self.connection.execute_batch("REPLACE INTO numbers SELECT * FROM numbers").unwrap();
    }

    fn offer_poison(&mut self) {
        let not_utf8 = "INSERT INTO numbers (n) VALUES (CAST(x'ff' AS TEXT))";
        self.connection.execute_batch(not_utf8).unwrap();
    }
}

/// The changes of a table in PostgreSQL.
struct Changes(Database);

impl Outside for Changes {
    fn start() -> Self {
        let database = Database::logical();
        database.run(&format!(
            "CREATE TABLE numbers (n integer PRIMARY KEY, text text);
             CREATE ROLE reader LOGIN SUPERUSER PASSWORD '{SECRET}'"
        ));
        Self(database)
    }

    fn settings(&self) -> String {
        let url = self.0.url().replace(&format!("test:{PASSWORD}"), &format!("reader:{SECRET}"));
        format!("sql = '{url}', changes = ['numbers'], slot = 'numbers'")
    }

    fn go_down(&mut self) {
        self.0.server().crash();
    }

    fn come_up(&mut self) {
        self.0.server().restart();
    }
}

impl Source for Changes {
    fn offer(&mut self, numbers: RangeInclusive<u64>) {
        let (first, last) = numbers.into_inner();
        self.0.run(&format!("INSERT INTO numbers SELECT generate_series({first}, {last})"));
    }

    /// After a crash, a slot is back where it was at the last checkpoint.
    fn offer_again(&mut self, _: RangeInclusive<u64>) {
        self.go_down();
        self.come_up();
    }

    fn offer_poison(&mut self) {
        self.0.run("INSERT INTO numbers VALUES (0, repeat('x', 65 << 20))");
    }
}

/// The server that the guest `poll` asks for its pages. A task's cursor is what follows its space.
struct Pages {
    endpoint: Endpoint,
    state: Arc<Mutex<PagesState>>,
}

#[derive(Default)]
struct PagesState {
    tasks: Vec<String>,
    is_down: bool,
    /// The next page starts from the first task, whatever the cursor.
    rewinds: bool,
}

impl Outside for Pages {
    fn start() -> Self {
        let state = Arc::<Mutex<PagesState>>::default();
        let served = state.clone();
        let endpoint = Endpoint::closed().serve(move |asked, _| {
            let (mut state, (cursor, limit)) = (served.lock(), asked.split_once(' ').unwrap());
            let last = state.tasks.iter().position(|it| it.ends_with(&format!(" {cursor}")));
            let first = last.filter(|_| !std::mem::take(&mut state.rewinds)).map_or(0, |it| it + 1);
            let page = state.tasks[first..].iter().take(limit.parse().unwrap());
            (if state.is_down { 503 } else { 200 }, page.map(|task| format!("{task}\n")).collect())
        });
        Self { endpoint, state }
    }

    fn settings(&self) -> String {
        "plugin = 'NODE'".into()
    }

    fn plugin(&self) -> Option<String> {
        let plugin =
            format!("path = \"@poll\", config.url = 'URL?{SECRET}', allow.http = 'ADDRESS'");
        Some(self.endpoint.fill(&plugin))
    }

    fn go_down(&mut self) {
        self.state.lock().is_down = true;
    }

    fn come_up(&mut self) {
        self.state.lock().is_down = false;
    }
}

impl Source for Pages {
    const IS_OPAQUE: bool = true;
    const TABLE: &str = "loopers";

    fn offer(&mut self, numbers: RangeInclusive<u64>) {
        self.state.lock().tasks.extend(numbers.map(value));
    }

    fn offer_again(&mut self, _: RangeInclusive<u64>) {
        self.state.lock().rewinds = true;
    }

    fn offer_poison(&mut self) {
        self.state.lock().tasks.push(POISON.into());
    }
}

/// An API that lists its items in pages, from the one at the cursor on.
struct Listed {
    server: Server,
    state: Arc<Mutex<PagesState>>,
}

impl Outside for Listed {
    fn start() -> Self {
        let state = Arc::<Mutex<PagesState>>::default();
        let served = state.clone();
        let server = Server::start(move |call| {
            let mut state = served.lock();
            let (since, page) = (call.number("since").unwrap(), call.number("page").unwrap_or(1));
            let at_cursor = state.tasks.iter().position(|it| *it == value(since as u64));
            let first = at_cursor.filter(|_| !state.rewinds).unwrap_or(0);
            let items = state.tasks[first..].chunks(7).nth(page - 1).unwrap_or_default().join(",");
            let next = (state.tasks.len() > first + page * 7).then_some(page + 1);
            state.rewinds &= next.is_some();
            match state.is_down {
                true => status(503, format!("{call:?}")),
                false => {
                    status(200, format!(r#"{{"data":[{items}],"next":{}}}"#, Value::from(next)))
                }
            }
        });
        Self { server, state }
    }

    fn settings(&self) -> String {
        self.server.fill(&format!(
            "http = 'URL/?since={{cursor}}&key={SECRET}', start = 0, cursor = 'n', each = 'data', \
             next = {{ query = 'page', from = '.next' }}"
        ))
    }

    fn go_down(&mut self) {
        self.state.lock().is_down = true;
    }

    fn come_up(&mut self) {
        self.state.lock().is_down = false;
    }
}

impl Source for Listed {
    const TABLE: &str = "loopers";

    fn offer(&mut self, numbers: RangeInclusive<u64>) {
        self.state.lock().tasks.extend(numbers.map(value));
    }

    fn offer_again(&mut self, _: RangeInclusive<u64>) {
        self.state.lock().rewinds = true;
    }

    fn offer_poison(&mut self) {
        self.state.lock().tasks.push(format!("{POISON:?}"));
    }
}

source_suite!(file: Log);
source_suite!(http: Webhook);
source_suite!(#[ignore = "needs nats-server"] nats: Subject);
source_suite!(sql: Table);
source_suite!(#[ignore = "installs and starts PostgreSQL"] changes: Changes);
source_suite!(plugin: Pages);
source_suite!(api: Listed);
