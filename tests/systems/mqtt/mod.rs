//! The MQTT source and sink, against Mosquitto and its own clients.

mod server;

use std::ops::RangeInclusive;

use serde_json::json;

use self::server::{Mosquitto, PASSWORD, PROGRAMS, USER};
use super::broker::*;
use super::retail::{self, Carrier};
use crate::conformance::{
    Outside, POISON, SECRET, Sink, Source, node, number_of, scrap, sink_suite, source_suite, value,
};
use crate::support::process::{Process, output_of};
use crate::support::traffic::assert_says;
use crate::support::{Folder, ReservedPort, eventually};

/// What lets a source know a message again, with its topic and its bytes.
const WITH_ID: [&str; 5] = ["-D", "publish", "user-property", "Millrace-Id", "1"];

fn start(settings: &str) -> Mosquitto {
    Mosquitto::start(|_| settings.to_owned())
}

fn values(numbers: RangeInclusive<u64>) -> Vec<String> {
    numbers.map(value).collect()
}

fn subscribing(server: &Mosquitto, topic: &str) -> String {
    format!("mqtt = '{}', topic = '{topic}', client_id = 'host'", server.url())
}

fn once(folder: &Folder) {
    folder.run(&["run", "--once"]).ok();
}

/// The topic `numbers`, for which the host has a session.
struct Topic {
    server: Mosquitto,
    proxy: Proxy,
}

impl Outside for Topic {
    fn start() -> Self {
        let server = start("");
        server.add_session("host", "numbers");
        Self { proxy: Proxy::to(server.address()), server }
    }

    fn settings(&self) -> String {
        subscribing(&self.server, "numbers").replace(&self.server.address(), &self.proxy.address())
    }

    fn go_down(&mut self) {
        self.proxy.go_down();
    }

    fn come_up(&mut self) {
        self.proxy.come_up();
    }
}

impl Source for Topic {
    const IS_OPAQUE: bool = true;

    fn offer(&mut self, numbers: RangeInclusive<u64>) {
        self.server.publish("numbers", &values(numbers), &WITH_ID);
    }

    fn offer_again(&mut self, numbers: RangeInclusive<u64>) {
        self.offer(numbers);
    }

    fn offer_poison(&mut self) {
        self.server.publish("numbers", &[POISON], &WITH_ID);
    }
}

/// A subscriber to the topics one level under `out`.
struct Listener {
    subscriber: Process,
    server: Mosquitto,
    proxy: Proxy,
}

impl Listener {
    fn on(server: Mosquitto) -> Self {
        server.add_session("far", "out/+");
        let log = server.folder().join("heard");
        let subscriber = Process::start(server.subscriber("far", "out/+").arg("-v"), &log);
        Self { subscriber, proxy: Proxy::to(server.address()), server }
    }

    /// The topic and the number of each message that the broker has taken.
    fn heard(&self) -> Vec<(String, u64)> {
        let end = format!("end-{}", fastrand::u64(..));
        self.server.publish("out/end", &[&end], &[]);
        let log =
            eventually("the end", || Some(self.subscriber.log()).filter(|it| it.contains(&end)));
        let lines = log.lines().filter_map(|line| line.split_once(' '));
        let messages = lines.filter(|(topic, _)| *topic != "out/end");
        messages.map(|(topic, value)| (topic.to_owned(), number_of(value))).collect()
    }
}

impl Outside for Listener {
    fn start() -> Self {
        Self::on(start(""))
    }

    fn settings(&self) -> String {
        format!("mqtt = 'mqtt://{USER}:{PASSWORD}@{}', topic = 'out/{{key}}'", self.proxy.address())
    }

    fn go_down(&mut self) {
        self.proxy.go_down();
    }

    fn come_up(&mut self) {
        self.proxy.come_up();
    }
}

impl Sink for Listener {
    const MAY_REPEAT: bool = true;

    fn poison(&self) -> String {
        value(0)
    }

    fn delivered(&self) -> Vec<u64> {
        self.heard().into_iter().map(|(_, number)| number).collect()
    }
}

source_suite!(#[ignore = "needs Mosquitto"] source: Topic);
sink_suite!(#[ignore = "needs Mosquitto"] sink: Listener);

/// Its lines have no ids, so only `dedupe` knows those that come again.
impl Carrier for Mosquitto {
    fn settings(&self) -> String {
        subscribing(self, "lines") + ", dedupe.field = 'Row'"
    }

    fn send(&mut self, lines: &[String]) {
        self.publish("lines", lines, &[]);
    }

    fn restart(&mut self) {
        self.stop();
        self.run();
    }
}

#[test]
#[ignore = "needs Mosquitto"]
fn retail_invoices_are_exact() {
    let mut server = start("");
    server.add_session("host", "lines");
    retail::through(&mut server);
}

#[test]
#[ignore = "needs Mosquitto"]
fn once_takes_a_backlog_and_a_retained_message_comes_once() {
    let server = start("");
    let settings = subscribing(&server, "in/#") + ", prefetch = 40";
    let folder = Folder::with_config(&source_config(&settings));
    server.publish("in/state", &[value(1)], &["-r"]);
    once(&folder);
    server.publish("in/events", &values(2..=300), &[]);
    once(&folder);
    once(&folder);
    assert_eq!(drain(&folder), Vec::from_iter(1..=300));
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_stop_leaves_nothing_to_come_again() {
    let server = start("");
    server.add_session("host", "in");
    server.publish("in", &values(1..=4000), &[]);
    assert_stops_repeat_nothing(&subscribing(&server, "in"), 4000);
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_changed_topic_ends_the_old_subscription_and_loses_nothing() {
    let server = start("");
    let folder = Folder::with_config(&source_config(&subscribing(&server, "old")));
    once(&folder);
    server.publish("old", &[value(1)], &[]);
    folder.configure(&source_config(&subscribing(&server, "new")));
    once(&folder);
    server.publish("old", &[value(2)], &[]);
    server.publish("new", &[value(3)], &[]);
    once(&folder);
    assert_eq!(drain(&folder), [1, 3]);
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_lost_session_is_reported_and_made_again() {
    let mut server = start("");
    let folder = Folder::with_config(&source_config(&subscribing(&server, "in")));
    once(&folder);
    server.stop();
    std::fs::remove_file(server.folder().join("mosquitto.db")).unwrap();
    server.run();
    let host = folder.serve();
    let report = eventually("a report", || scrap(&folder).pop());
    assert_says(report, "has lost the session");
    server.publish("in", &[value(1)], &["-q", "0"]);
    await_held(&host, 1);
}

#[test]
#[ignore = "needs Mosquitto"]
fn no_large_message_stops_the_source() {
    let server = start("");
    server.add_session("host", "in");
    for (number, bytes) in [(1, 1 << 20), (2, 64 << 20), (3, 0)] {
        let value = format!(r#"{{"n": {number}, "text": "{}"}}"#, "x".repeat(bytes));
        server.publish("in", &[value], &[]);
    }
    let folder = Folder::with_config(&source_config(&subscribing(&server, "in")));
    folder.run(&["run", "--once"]);
    assert_eq!(drain(&folder), [1, 3]);
    assert_says(folder.run(&["scrap", "replay", "--all"]).stderr, "past the limit for a message");
    let kept = scrap(&folder).concat();
    assert!(kept.contains("past the limit of 64 MiB") && kept.len() > 64 << 20);
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_source_with_no_room_keeps_its_connection() {
    let server = start("log_type all");
    server.add_session("host", "in");
    server.publish("in", &values(1..=9), &[]);
    let config = source_config(&(subscribing(&server, "in") + ", heartbeat = '2s'"));
    let folder = Folder::with_config(&config.replace("q = {}", "q.max_messages = 3"));
    let host = folder.serve();
    await_held(&host, 3);
    let pings = || server.log().matches("PINGREQ from host").count();
    let before = pings();
    eventually("more pings than the broker would wait for", || {
        (pings() > before + 4).then_some(())
    });
    let mut taken = Vec::new();
    eventually("the rest", || {
        taken.extend(drain(&folder));
        (taken.len() >= 9).then_some(())
    });
    assert_eq!(taken, Vec::from_iter(1..=9));
    assert_eq!(node(&host, "in")["errors"], 0);
}

#[test]
#[ignore = "needs Mosquitto"]
fn keys_and_properties_arrive_and_a_sink_displaces_no_source() {
    let server = start("");
    server.add_session("host", "out/#");
    let options = ["-D", "publish", "user-property", "unit", "°C"];
    server.publish("out/heat", &[value(1)], &options);
    let settings = format!("mqtt = '{}', topic = 'out/{{key}}', workers = 2", server.url());
    once(&sink_folder(&settings, &[r#"{"n": 2, "k": "a/+#%\n é"}"#]));
    let read = read_once(&subscribing(&server, "out/#"));
    assert_eq!(read[0]["properties"], json!({ "mqtt.topic": "out/heat", "mqtt.user.unit": "°C" }));
    assert_eq!(read[1]["properties"], json!({ "mqtt.topic": "out/a%2F%2B%23%25%0A é" }));
    assert_eq!(read[1]["key"], "a/+#%\n é");
}

#[test]
#[ignore = "needs Mosquitto"]
fn only_the_messages_that_are_refused_fail() {
    let far = Listener::on(Mosquitto::start(|folder| {
        let rules = format!("user {USER}\ntopic readwrite out/#\ntopic deny out/closed\n");
        std::fs::write(folder.join("rules"), rules).unwrap();
        "acl_file rules\nmessage_size_limit 1000\nmax_packet_size 5000".into()
    }));
    let line =
        |(number, (topic, bytes))| json!({ "n": number, "to": topic, "text": "x".repeat(bytes) });
    let kinds = [("a", 0), ("closed", 0), ("a", 2000), ("a", 6000), ("", 0), ("a", 0)];
    let lines = Vec::from_iter((1..).zip(kinds).map(|it: (u64, _)| line(it).to_string()));
    let folder = sink_folder(&far.settings().replace("{key}", "{.to}"), &lines);
    folder.run(&["run", "--once"]);
    let mut delivered = far.delivered();
    delivered.dedup();
    assert_eq!(delivered, [1, 6]);
    let scrap = scrap(&folder);
    assert_eq!(scrap.len(), 4, "{scrap:?}");
    for why in ["NotAuthorized", "PacketTooLarge", "limit of 5000", "a level would be empty"] {
        assert_says(scrap.concat(), why);
    }
}

#[test]
#[ignore = "needs Mosquitto"]
fn refusals_say_why() {
    let server = start("");
    let wrong = subscribing(&server, "in").replace(SECRET, &format!("not{SECRET}"));
    assert_cannot_fetch(&wrong, "check the user and the password");
    assert_cannot_fetch(&subscribing(&start("max_qos 0"), "in"), "allow QoS 1");

    // Only this plugin refuses a subscription. Its first user may have none outside its own topics.
    let guarded = Mosquitto::start(|folder| {
        let mut init = std::process::Command::new(PROGRAMS.join("mosquitto_ctrl"));
        output_of(init.args(["dynsec", "init", "rules.json", USER, PASSWORD]).current_dir(folder));
        let rules = std::fs::read_to_string(folder.join("rules.json")).unwrap();
        std::fs::write(folder.join("rules.json"), rules.replace(r##""#""##, r#""other""#)).unwrap();
        "plugin mosquitto_dynamic_security.so\nplugin_opt_config_file rules.json".into()
    });
    assert_cannot_fetch(&subscribing(&guarded, "in"), "refuses a subscription to `in`");
}

#[test]
#[ignore = "needs Mosquitto"]
fn tls_checks_both_ends() {
    let port = ReservedPort::new();
    let server = Mosquitto::start(|folder| {
        write_certificates(folder);
        format!(
            "listener {} 127.0.0.1\ncafile ca.pem\ncertfile server.pem\nkeyfile server.key\n\
             require_certificate true",
            port.address().rsplit(':').next().unwrap()
        )
    });
    server.publish("in", &[value(1)], &["-r"]);
    let settings = format!(
        "mqtt = 'mqtts://{}', user = '{USER}', password = '{PASSWORD}', topic = 'in', client_id = 'host'",
        port.address()
    );
    assert_cannot_fetch(&settings, "name the broker's authority in `tls.ca`");
    let read = read_once(&format!("{settings}, {}", tls(server.folder())));
    assert_eq!(read[0]["properties"]["mqtt.retained"], "true");
}

#[test]
#[ignore = "it is with the tests that need Mosquitto"]
fn mistaken_settings_are_refused() {
    let source = |topic| format!("mqtt = 'mqtt://localhost', client_id = 'a', topic = '{topic}'");
    for topic in ["a/#/b", "a+"] {
        assert_refused(&source_config(&source(topic)), "let `+` be a whole level");
    }
    assert_refused("sinks.out = { mqtt = 'mqtt://localhost', topic = 'a/+' }", "no wildcard");
    assert_refused("sinks.out = { mqtt = 'mqtt://localhost/a', topic = 'a' }", "mqtt://HOST:PORT");
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_trace_passes_through_a_topic() {
    let server = start("");
    server.add_session("host", "out");
    let sink = format!("mqtt = '{}', topic = 'out'", server.url());
    super::broker::assert_passes_traces_on(&sink, &subscribing(&server, "out"));
}
