//! The AMQP source and sink, against RabbitMQ.

mod server;

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use lapin::BasicProperties;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde_json::json;

use self::server::{Client, LOGIN, RUNTIME, Rabbit};
use super::broker::*;
use super::retail::{self, Carrier};
use crate::conformance::{
    Outside, POISON, SECRET, Sink, Source, await_node, node, number_of, scrap, sink_suite,
    source_suite, value,
};
use crate::support::traffic::{assert_says, text};
use crate::support::{Folder, ReservedPort, eventually};

const MAX_BYTES: usize = 100_000;

static TLS_PORT: LazyLock<ReservedPort> = LazyLock::new(ReservedPort::new);

/// RabbitMQ is slow to start, so the tests that do not disturb it share one.
static SHARED: LazyLock<Rabbit> = LazyLock::new(|| {
    Rabbit::start(|folder| {
        write_certificates(folder);
        let (folder, port) = (folder.display(), TLS_PORT.address());
        format!(
            "max_message_size = {MAX_BYTES}
             listeners.ssl.1 = {port}
             ssl_options.cacertfile = {folder}/ca.pem
             ssl_options.certfile = {folder}/server.pem
             ssl_options.keyfile = {folder}/server.key
             ssl_options.verify = verify_peer
             ssl_options.fail_if_no_peer_cert = true
             ssl_cert_login_from = common_name
             auth_mechanisms.1 = PLAIN
             auth_mechanisms.2 = EXTERNAL"
        )
    })
});

/// A queue of its own on the shared server.
struct Queue {
    name: String,
    client: Client,
    proxy: Proxy,
    taken: RefCell<Vec<u64>>,
}

fn with_id(id: impl ToString) -> BasicProperties {
    BasicProperties::default().with_message_id(id.to_string().into())
}

fn table(entries: impl IntoIterator<Item = (&'static str, AMQPValue)>) -> FieldTable {
    let entries = entries.into_iter().map(|(name, value)| (name.into(), value));
    std::collections::BTreeMap::from_iter(entries).into()
}

impl Queue {
    fn with(arguments: FieldTable) -> Self {
        let (name, client) = (format!("q{}", fastrand::u64(..)), SHARED.client());
        client.declare(&name, arguments);
        Self { name, client, proxy: Proxy::to(SHARED.address()), taken: RefCell::default() }
    }

    fn url(&self) -> String {
        format!("amqp = 'amqp://{LOGIN}@{}'", self.proxy.address())
    }

    fn offer_without_ids(&self, numbers: RangeInclusive<u64>) {
        let messages = numbers.map(|it| (value(it), BasicProperties::default()));
        self.client.publish(&self.name, &Vec::from_iter(messages));
    }

    fn numbers(&self) -> Vec<u64> {
        let more = self.client.take(&self.name).into_iter().map(|it| number_of(&text(&it.data)));
        self.taken.borrow_mut().extend(more);
        self.taken.borrow().clone()
    }
}

impl Outside for Queue {
    fn start() -> Self {
        Self::with(FieldTable::default())
    }

    fn settings(&self) -> String {
        format!("{}, queue = '{}'", self.url(), self.name)
    }

    fn go_down(&mut self) {
        self.proxy.go_down();
    }

    fn come_up(&mut self) {
        self.proxy.come_up();
    }
}

impl Source for Queue {
    const IS_OPAQUE: bool = true;

    fn offer(&mut self, numbers: RangeInclusive<u64>) {
        self.client
            .publish(&self.name, &Vec::from_iter(numbers.map(|it| (value(it), with_id(it)))));
    }

    fn offer_again(&mut self, numbers: RangeInclusive<u64>) {
        self.offer(numbers);
    }

    fn offer_poison(&mut self) {
        self.client.publish(&self.name, &[(POISON, with_id(POISON))]);
    }
}

/// The same, as a sink reaches it: by each message's field `to`.
struct Routed(Queue);

impl Outside for Routed {
    fn start() -> Self {
        Self(Queue::start())
    }

    fn settings(&self) -> String {
        format!("{}, routing_key = '{{.to}}'", self.0.url())
    }

    fn go_down(&mut self) {
        self.0.go_down();
    }

    fn come_up(&mut self) {
        self.0.come_up();
    }
}

impl Sink for Routed {
    const MAY_REPEAT: bool = true;

    fn value(&self, number: u64) -> String {
        json!({ "n": number, "to": self.0.name }).to_string()
    }

    fn poison(&self) -> String {
        json!({ "to": "nowhere" }).to_string()
    }

    fn delivered(&self) -> Vec<u64> {
        self.0.numbers()
    }
}

source_suite!(#[ignore = "needs RabbitMQ"] source: Queue);
sink_suite!(#[ignore = "needs RabbitMQ"] sink: Routed);

impl Carrier for Rabbit {
    fn settings(&self) -> String {
        format!("amqp = '{}', queue = 'lines'", self.url())
    }

    fn send(&mut self, lines: &[String]) {
        let messages = lines.iter().map(|line| (line, with_id(fastrand::u128(..))));
        self.client().publish("lines", &Vec::from_iter(messages));
    }

    fn restart(&mut self) {
        Rabbit::restart(self);
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn retail_invoices_are_exact() {
    let mut rabbit = Rabbit::start(|_| String::new());
    rabbit.client().declare("lines", FieldTable::default());
    retail::through(&mut rabbit);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_stop_and_once_leave_nothing_to_come_again() {
    for kind in ["classic", "quorum"] {
        let queue = Queue::with(table([("x-queue-type", AMQPValue::LongString(kind.into()))]));
        queue.offer_without_ids(1..=2000);
        assert_stops_repeat_nothing(&queue.settings(), 2000);
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn without_ids_only_dedupe_knows_a_repeat() {
    for (setting, expected) in [("", &[1, 2, 2, 3][..]), (", dedupe.field = 'n'", &[1, 2, 3])] {
        let queue = Queue::start();
        let folder = Folder::with_config(&source_config(&(queue.settings() + setting)));
        for numbers in [1..=2, 2..=3] {
            queue.offer_without_ids(numbers);
            folder.run(&["run", "--once"]).ok();
        }
        assert_eq!(drain(&folder), expected);
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_source_gives_properties_and_keeps_other_messages_of_one_id() {
    let queue = Queue::start();
    let nested = AMQPValue::FieldTable(table([("count", AMQPValue::LongLongInt(2))]));
    let headers = table([("tenant", AMQPValue::LongString("é".into())), ("tries", nested)]);
    let rich = with_id("A").with_headers(headers).with_priority(3).with_type("paid".into());
    let messages = [(value(1), rich), (value(2), with_id("A")), (value(2), with_id("A"))];
    queue.client.publish(&queue.name, &messages);
    let read = read_once(&queue.settings());
    let properties = json!({
        "amqp.exchange": "", "amqp.routing_key": queue.name, "amqp.message_id": "A",
        "amqp.priority": "3", "amqp.type": "paid",
        "amqp.header.tenant": "é", "amqp.header.tries": r#"{"count":2}"#,
    });
    assert_eq!(read[0]["properties"], properties);
    assert_eq!(Vec::from_iter(read.iter().map(|it| &it["value"]["n"])), [1, 2]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_source_goes_on_after_its_queue_is_deleted_and_made_again() {
    let mut queue = Queue::start();
    let folder = Folder::with_config(&source_config(&queue.settings()));
    let host = folder.serve();
    queue.offer(1..=2);
    await_held(&host, 2);
    let deleted = queue.client.0.queue_delete(queue.name.as_str().into(), Default::default());
    RUNTIME.block_on(deleted).unwrap();
    await_problem(&host, "in", "no queue");
    queue.client.declare(&queue.name, FieldTable::default());
    queue.offer(3..=4);
    await_held(&host, 4);
    assert_eq!(drain(&folder), [1, 2, 3, 4]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn what_is_ahead_of_an_unreadable_message_is_acknowledged() {
    let mut queue = Queue::start();
    queue.offer(1..=2);
    SHARED.publish_with_id(&queue.name, &value(0), &[0xFF, 0xFE]);
    let folder = Folder::with_config(&source_config(&(queue.settings() + ", prefetch = 5")));
    let host = folder.serve();
    await_held(&host, 2);
    await_problem(&host, "in", "move the first message out");
    let (channel, name) = (queue.client.0.clone(), ShortString::from(queue.name.as_str()));
    eventually("it to be all that is left", || {
        let (options, arguments) = (QueueDeclareOptions::durable(), FieldTable::default());
        let state = RUNTIME.block_on(channel.queue_declare(name.clone(), options, arguments));
        state.ok().filter(|it| (it.message_count(), it.consumer_count()) == (1, 0))
    });
    eventually("it to be removed", || {
        let purged = RUNTIME.block_on(channel.queue_purge(name.clone(), Default::default()));
        (purged.unwrap() == 1).then_some(())
    });
    queue.offer(3..=20);
    await_held(&host, 20);
    assert_eq!(drain(&folder), Vec::from_iter(1..=20));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_deadline_waits_for_the_backlog_and_then_fires() {
    let queue = Queue::start();
    let parts = (0..50).map(|it| (json!({ "k": "a", "n": it }).to_string(), with_id(it)));
    queue.client.publish(&queue.name, &Vec::from_iter(parts));
    let folder = Folder::with_config(&format!(
        "sources.in = {{ {}, prefetch = 2, to = 'c' }}
         conveyors.c = {{ key = 'k', ready.count = 99, ttl = '1ms', on_timeout = 'emit', to = 'q' }}
         queues.q = {{}}",
        queue.settings()
    ));
    let host = folder.serve();
    await_held(&host, 1);
    assert_eq!(node(&host, "c")["books"]["received"], 50);
    assert_eq!(scrap(&folder), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn refusals_say_why() {
    let (address, url) = (SHARED.address(), SHARED.url());
    for (url, why) in [
        (format!("amqp://test:not{SECRET}@{address}"), "check the user and the password"),
        (format!("{url}/absent"), "check the virtual host"),
        (format!("{url}/%2f"), "no queue 'absent'"),
    ] {
        assert_cannot_fetch(&format!("amqp = '{url}', queue = 'absent'"), why);
    }
    let settings = format!("amqp = '{url}', exchange = 'absent', routing_key = 'a'");
    let folder = sink_folder(&settings, &[value(1), value(2)]);
    await_problem(&folder.serve(), "out", "no exchange 'absent'");
    assert_eq!(scrap(&folder), [""; 0]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn tls_checks_both_ends_and_a_certificate_logs_in() {
    let mut queue = Queue::start();
    queue.offer(1..=1);
    let settings = format!("amqp = 'amqps://{}', queue = '{}'", TLS_PORT.address(), queue.name);
    assert_cannot_fetch(&settings, "name the broker's authority in `tls.ca`");
    assert_eq!(read_once(&format!("{settings}, {}", tls(SHARED.folder()))).len(), 1);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn only_the_messages_that_are_returned_or_refused_fail() {
    let queue = Queue::start();
    let line = |number: u64| match number {
        7 | 8 | 30 => json!({ "n": number, "to": "nowhere" }),
        _ => json!({ "n": number, "to": queue.name }),
    };
    let settings = format!("{}, routing_key = '{{.to}}'", queue.url());
    let folder = sink_folder(&settings, &Vec::from_iter((1..=40).map(|it| line(it).to_string())));
    folder.run(&["run", "--once"]);
    let expected = Vec::from_iter((1..=40).filter(|it| ![7, 8, 30].contains(it)));
    assert_eq!(queue.numbers(), expected);
    assert_eq!(scrap(&folder).iter().filter(|it| it.contains("no queue takes")).count(), 3);

    let large = json!({ "n": 0, "to": queue.name, "text": "x".repeat(MAX_BYTES) });
    let folder = sink_folder(&settings, &[line(41), large, line(42)].map(|it| it.to_string()));
    folder.run(&["run", "--once"]);
    let mut numbers = queue.numbers().split_off(expected.len());
    numbers.dedup();
    assert_eq!(numbers, [41, 42]);
    let [refused] = &scrap(&folder)[..] else { panic!("one message is too large") };
    assert_says(refused, "larger than");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_sink_sets_properties_and_a_value_adds_no_word() {
    let queue = Queue::start();
    let (name, pattern) = (queue.name.as_str(), format!("{}.*", queue.name));
    let (options, arguments) = Default::default();
    let channel = &queue.client.0;
    let bound =
        channel.queue_bind(name.into(), "amq.topic".into(), pattern.into(), options, arguments);
    RUNTIME.block_on(bound).unwrap();
    let settings = format!(
        "{}, exchange = 'amq.topic', routing_key = '{name}.{{key}}', headers.number = '{{.n}}', \
         properties = {{ content_type = 'application/json', priority = '{{.n}}' }}",
        queue.url()
    );
    sink_folder(&settings, &[r#"{"n": 4, "k": "a.#é"}"#]).run(&["run", "--once"]).ok();
    let [sent] = &queue.client.take(name)[..] else { panic!("one message was sent") };
    assert_eq!(sent.routing_key.as_str(), format!("{name}.a%2E%23é"));
    let id = sent.properties.message_id().clone().unwrap();
    assert!(id.as_str().ends_with(".out"), "{id}");
    let headers = [("Millrace-Key", "a.#é"), ("number", "4")];
    let expected = with_id(id)
        .with_delivery_mode(2)
        .with_content_type("application/json".into())
        .with_priority(4)
        .with_headers(table(headers.map(|(name, it)| (name, AMQPValue::LongString(it.into())))));
    assert_eq!(sent.properties, expected);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_full_queue_pauses_the_sink() {
    let overflow = AMQPValue::LongString("reject-publish".into());
    let queue =
        Queue::with(table([("x-max-length", AMQPValue::LongInt(3)), ("x-overflow", overflow)]));
    let settings = format!("{}, routing_key = '{}'", queue.url(), queue.name);
    let folder = sink_folder(&settings, &Vec::from_iter((1..=20).map(value)));
    let host = folder.serve();
    await_problem(&host, "out", "as when full");
    let mut numbers = eventually("the rest", || Some(queue.numbers()).filter(|it| it.len() >= 20));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=20));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_blocked_sink_says_so_and_repeats_nothing() {
    let rabbit = Rabbit::start(|_| "vm_memory_high_watermark.absolute = 1".into());
    let client = rabbit.client();
    client.declare("out", FieldTable::default());
    let settings = format!("amqp = '{}', routing_key = 'out'", rabbit.url());
    let folder = sink_folder(&settings, &Vec::from_iter((1..=20).map(value)));
    let host = folder.serve();
    await_problem(&host, "out", "has blocked its publishers");
    await_node(&host, "out", |node| node["errors"].as_u64() > Some(3));
    rabbit.evaluate("vm_memory_monitor:set_vm_memory_high_watermark(0.9).");
    await_node(&host, "out", |node| node["held"] == 0);
    let numbers = client.take("out").into_iter().map(|it| number_of(&text(&it.data)));
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(1..=20));
}

#[test]
#[ignore = "it is with the tests that need RabbitMQ"]
fn mistaken_settings_are_refused() {
    let sink = |settings: &str| format!("sinks.out = {{ routing_key = 'a', {settings} }}");
    for (settings, why) in [
        (format!("amqp = 'amqp://test:1/{SECRET}@localhost'"), "percent-encode a login"),
        (format!("amqp = 'amqp://{LOGIN}@localhost', user = 'b'"), "a second login"),
        ("amqp = 'amqp://localhost?heartbeat=5'".into(), "with no query"),
        ("amqp = 'amqp://localhost', properties.colour = 'red'".into(), "move it to `headers`"),
        (format!("amqp = 'amqp://localhost', exchange = '{}'", "x".repeat(256)), "255 bytes"),
    ] {
        assert_refused(&sink(&settings), why);
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_trace_passes_through_a_queue() {
    let queue = Queue::start();
    let sink = format!("{}, routing_key = '{}'", queue.url(), queue.name);
    super::broker::assert_passes_traces_on(&sink, &queue.settings());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_status_has_what_waits_in_the_queue() {
    let queue = Queue::start();
    let sink = format!("{}, routing_key = '{}'", queue.url(), queue.name);
    super::broker::assert_shows_lag(&sink, &queue.settings());
}
