//! An adapter for each sink.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::*;
use crate::support::endpoint::Endpoint;

/// One file, or a file for each message.
struct Files<const EACH: bool>(Share);

impl<const EACH: bool> Outside for Files<EACH> {
    fn start() -> Self {
        Self(Share::new())
    }

    fn settings(&self) -> String {
        format!("file = '{}/{}.jsonl'", self.0.path(), if EACH { "{key}" } else { "all" })
    }

    fn go_down(&mut self) {
        self.0.mount(false);
    }

    fn come_up(&mut self) {
        self.0.mount(true);
    }
}

impl<const EACH: bool> Sink for Files<EACH> {
    fn poison(&self) -> String {
        "two\nlines".into()
    }

    fn delivered(&self) -> Vec<u64> {
        let paths = self.0.contents().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let finished = paths.filter(|path| path.extension().is_some_and(|it| it == "jsonl"));
        let texts = Vec::from_iter(finished.map(|path| std::fs::read_to_string(path).unwrap()));
        texts.iter().flat_map(|text| text.lines()).map(number_of).collect()
    }
}

/// An HTTP server, for the `http` sink or for the guest `reach`, which posts to it.
struct Server<const BY_PLUGIN: bool> {
    endpoint: Endpoint,
    is_down: Arc<AtomicBool>,
    /// The bodies that it has answered with 200.
    accepted: Arc<parking_lot::Mutex<Vec<String>>>,
}

impl<const BY_PLUGIN: bool> Outside for Server<BY_PLUGIN> {
    fn start() -> Self {
        let (is_down, accepted) = <(Arc<AtomicBool>, Arc<parking_lot::Mutex<Vec<_>>>)>::default();
        let (down, kept) = (is_down.clone(), accepted.clone());
        // Some servers quote the login that they were sent. A plugin's errors are its own text.
        let quote = if BY_PLUGIN { String::new() } else { format!("you sent Bearer {SECRET}") };
        let endpoint = Endpoint::closed().serve(move |body, _| match body {
            _ if down.load(SeqCst) => (503, quote.clone()),
            "poison" => (400, quote.clone()),
            _ => {
                kept.lock().push(body.to_owned());
                (200, String::new())
            }
        });
        Self { endpoint, is_down, accepted }
    }

    fn settings(&self) -> String {
        let http = format!("http = 'URL?key={SECRET}', headers.Authorization = 'Bearer {SECRET}'");
        if BY_PLUGIN { "plugin = 'NODE'".into() } else { self.endpoint.fill(&http) }
    }

    fn plugin(&self) -> Option<String> {
        let plugin =
            format!("path = \"@reach\", config.token = '{SECRET}', allow.http = 'ADDRESS'");
        BY_PLUGIN.then(|| self.endpoint.fill(&plugin))
    }

    fn go_down(&mut self) {
        self.is_down.store(true, SeqCst);
    }

    fn come_up(&mut self) {
        self.is_down.store(false, SeqCst);
    }
}

impl<const BY_PLUGIN: bool> Sink for Server<BY_PLUGIN> {
    const MAY_REPEAT: bool = true;
    /// The guest asks for a retry, and does not say that its destination is at fault.
    const ATTEMPTS: u32 = if BY_PLUGIN { 10_000 } else { 2 };

    fn value(&self, number: u64) -> String {
        let command = if BY_PLUGIN { "post URL " } else { "" };
        format!(r#"{}{{"n":{number}}}"#, self.endpoint.fill(command))
    }

    fn poison(&self) -> String {
        "poison".into()
    }

    /// A message must come with the same `Idempotency-Key` each time, which the guest does not send.
    fn delivered(&self) -> Vec<u64> {
        let requests = self.endpoint.deliveries();
        let delivery = |body: &String| {
            let mut ids = requests.iter().filter(|it| it.1 == *body).map(|it| &it.0);
            let id = ids.next().unwrap();
            assert!(ids.all(|other| other == id) && id.is_empty() == BY_PLUGIN, "{requests:?}");
            number_of(body)
        };
        self.accepted.lock().iter().map(delivery).collect()
    }
}

impl Sink for Stream {
    fn poison(&self) -> String {
        // It is past the server's `max_payload`.
        "x".repeat(2 << 20)
    }

    fn delivered(&self) -> Vec<u64> {
        let mut stream = block_on(self.0.jetstream().get_stream("numbers")).unwrap();
        let count = block_on(stream.info()).unwrap().state.messages;
        let message = |sequence| block_on(stream.get_raw_message(sequence)).unwrap().payload;
        (1..=count).map(|it| number_of(str::from_utf8(&message(it)).unwrap())).collect()
    }
}

impl Sink for Table {
    fn poison(&self) -> String {
        r#"{"n": null}"#.into()
    }

    fn delivered(&self) -> Vec<u64> {
        let mut query = self.connection.prepare("SELECT n FROM numbers").unwrap();
        let rows = query.query_map([], |row| row.get::<_, u32>(0)).unwrap();
        rows.map(|number| number.unwrap().into()).collect()
    }
}

/// A copy that is kept by changes.
struct Copied(Table);

impl Outside for Copied {
    fn start() -> Self {
        Self(Table::start())
    }

    fn settings(&self) -> String {
        self.0.settings() + ", changes = true"
    }

    fn go_down(&mut self) {
        self.0.go_down();
    }

    fn come_up(&mut self) {
        self.0.come_up();
    }

    fn secret_settings(&self) -> String {
        self.0.secret_settings() + ", changes = true"
    }
}

impl Sink for Copied {
    fn value(&self, number: u64) -> String {
        format!(r#"{{"op":"insert","after":{{"id":{number},"n":{number}}}}}"#)
    }

    fn poison(&self) -> String {
        r#"{"op":"delete","before":null}"#.into()
    }

    fn delivered(&self) -> Vec<u64> {
        self.0.delivered()
    }
}

sink_suite!(file: Files<false>);
sink_suite!(file_for_each: Files<true>);
sink_suite!(http: Server<false>);
sink_suite!(#[ignore = "needs nats-server"] nats: Stream);
sink_suite!(sql: Table);
sink_suite!(changes: Copied);
sink_suite!(plugin: Server<true>);
