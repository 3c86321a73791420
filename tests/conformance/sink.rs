//! The cases for a sink. The queue `q` feeds it messages whose keys are their numbers.

use std::ops::RangeInclusive;

use super::*;
use crate::support::Http;

pub trait Sink: Outside {
    /// Whether a crash can repeat a delivery. If not, the sink delivers exactly once.
    const MAY_REPEAT: bool = false;
    /// Enough to last through an outage, which costs most sinks none.
    const ATTEMPTS: u32 = 2;

    fn value(&self, number: u64) -> String {
        value(number)
    }

    /// A value that can never be delivered, when it has no key.
    fn poison(&self) -> String;

    /// The number of each delivery so far.
    fn delivered(&self) -> Vec<u64>;
}

macro_rules! sink_suite {
    ($(#[$attribute:meta])* $name:ident: $adapter:ty) => {
        $crate::conformance::suite!(
            sink [kills, redelivery, outage, back_pressure, poison, reload, secrets],
            [$(#[$attribute])*] $name: $adapter
        );
    };
}
pub(crate) use sink_suite;

struct Rig<S> {
    folder: Folder,
    outside: S,
}

fn put(api: &Http, key: impl std::fmt::Display, value: String) {
    let reply = api.post(&format!("/v1/queues/q/messages?key={key}&wait=3m"), value);
    assert!(reply.status < 300, "{}", reply.text());
}

#[track_caller]
fn await_empty(host: &Running) {
    for name in ["q", "out"] {
        await_node(host, name, |node| node["held"] == 0);
    }
}

impl<S: Sink> Rig<S> {
    fn new(queue: &str) -> Self {
        let rig = Self { folder: Folder::with_config(""), outside: S::start() };
        rig.configure(&rig.outside.settings(), queue);
        rig
    }

    fn configure(&self, settings: &str, queue: &str) {
        let retry = format!("attempts = {}, delay = '10ms', max_delay = '50ms'", S::ATTEMPTS);
        let sink =
            declare("sinks", "out", &format!("{settings}, retry = {{ {retry} }}"), &self.outside);
        self.folder.configure(&format!("{sink}[queues.q]\nto = 'out'\n{queue}"));
    }

    fn put(&self, host: &Running, numbers: RangeInclusive<u64>) {
        numbers.for_each(|number| put(&host.socket(), number, self.outside.value(number)));
    }

    /// The numbers up to `last` are delivered once, or after a crash as the sink promises.
    #[track_caller]
    fn assert_delivers_up_to(&self, host: &Running, last: u64, has_crashed: bool) {
        await_empty(host);
        let mut delivered = self.outside.delivered();
        delivered.sort_unstable();
        if has_crashed && S::MAY_REPEAT {
            delivered.dedup();
        }
        assert_eq!(delivered, Vec::from_iter(1..=last));
    }
}

pub fn kills<S: Sink>() {
    let mut rig = Rig::<S>::new("");
    // With a backlog that it cannot deliver, as it starts, as it delivers, and after that.
    let host = rig.folder.serve();
    rig.outside.go_down();
    rig.put(&host, 1..=30);
    await_node(&host, "out", has_problem);
    host.kill();
    rig.outside.come_up();
    rig.folder.spawn(&["run"]).kill();
    rig.folder.serve().kill();
    let host = rig.folder.serve();
    rig.put(&host, 31..=50);
    host.kill();
    let host = rig.folder.serve();
    await_empty(&host);
    host.kill();
    let host = rig.folder.serve();
    rig.put(&host, 51..=51);
    rig.assert_delivers_up_to(&host, 51, true);
    assert_eq!(scrap(&rig.folder), [""; 0]);
}

/// A kill between a delivery and its commit, which no signal can aim at, leaves the store as it
/// was before the delivery. So this puts that store back.
pub fn redelivery<S: Sink>() {
    let mut rig = Rig::<S>::new("");
    let host = rig.folder.serve();
    rig.put(&host, 1..=2);
    await_empty(&host);
    rig.outside.go_down();
    rig.put(&host, 3..=3);
    await_node(&host, "out", has_problem);
    rig.folder.run(&["store", "backup", "before"]).ok();
    rig.outside.come_up();
    rig.assert_delivers_up_to(&host, 3, false);
    host.kill();

    let [backup, store] = ["before/store.redb", "data/store.redb"].map(|it| rig.folder.path(it));
    _ = std::fs::remove_file(store.with_extension("wal"));
    std::fs::rename(backup, store).unwrap();
    let host = rig.folder.serve();
    rig.put(&host, 4..=4);
    rig.assert_delivers_up_to(&host, 4, true);
    assert_eq!(rig.outside.delivered().len(), if S::MAY_REPEAT { 5 } else { 4 });
}

pub fn outage<S: Sink>() {
    let mut rig = Rig::<S>::new("");
    let host = rig.folder.serve();
    rig.put(&host, 1..=5);
    await_empty(&host);
    rig.outside.go_down();
    rig.put(&host, 6..=10);
    await_node(&host, "out", |node| has_problem(node) && node["errors"].as_u64() > Some(2));
    rig.outside.come_up();
    rig.assert_delivers_up_to(&host, 10, false);
    assert_eq!(scrap(&rig.folder), [""; 0]);
    await_node(&host, "out", |node| node["state"] == "running");
}

pub fn back_pressure<S: Sink>() {
    let mut rig = Rig::<S>::new("max_messages = 3");
    let host = rig.folder.serve();
    rig.outside.go_down();
    rig.put(&host, 1..=3);
    let (api, rest) =
        (host.socket(), Vec::from_iter((4..=12).map(|it| (it, rig.outside.value(it)))));
    let producer = std::thread::spawn(move || {
        rest.into_iter().for_each(|(key, value)| put(&api, key, value));
    });
    await_node(&host, "out", |node| has_problem(node) && node["errors"].as_u64() > Some(2));
    assert_eq!(node(&host, "q")["held"], 3);
    assert!(!producer.is_finished());
    rig.outside.come_up();
    producer.join().unwrap();
    rig.assert_delivers_up_to(&host, 12, false);
}

pub fn poison<S: Sink>() {
    let rig = Rig::<S>::new("on_failure = 'scrap'");
    let host = rig.folder.serve();
    rig.put(&host, 1..=2);
    put(&host.socket(), "", rig.outside.poison());
    rig.put(&host, 3..=4);
    rig.assert_delivers_up_to(&host, 4, false);
    assert_eq!(scrap(&rig.folder).len(), 1);
    assert_tells_no_secret(&rig.folder, host);
}

pub fn reload<S: Sink>() {
    let rig = Rig::<S>::new("");
    let host = rig.folder.serve();
    // The sink stays as it is, and then changes.
    for (setting, numbers) in [("", 1..=20), (", buffer = 7", 21..=40)] {
        rig.configure(&(rig.outside.settings() + setting), "[queues.added]");
        rig.put(&host, numbers);
        rig.folder.run(&["reload"]).ok();
    }
    rig.put(&host, 41..=41);
    rig.assert_delivers_up_to(&host, 41, false);
}

pub fn secrets<S: Sink>() {
    let mut rig = Rig::<S>::new("");
    let settings = rig.outside.secret_settings();
    rig.configure(&format!("{settings}, {MISTAKE}"), "");
    assert_refused_without_secret(&rig.folder);

    rig.configure(&settings, "");
    let host = rig.folder.serve();
    rig.outside.go_down();
    rig.put(&host, 1..=1);
    await_node(&host, "out", has_problem);
    assert_tells_no_secret(&rig.folder, host);
}
