//! The cases for a source. It feeds the queue `q`, where each message must arrive once, in order.

use std::ops::RangeInclusive;

use super::*;

pub const POISON: &str = "not json";

pub trait Source: Outside {
    const TABLE: &str = "sources";
    /// Whether the host can tell that the outside is down, and not merely quiet.
    const SEES_OUTAGES: bool = true;
    /// Whether the host takes any bytes from it, and so passes [`POISON`] on like the rest.
    const IS_OPAQUE: bool = false;

    /// Has the outside hold these for the host, whether or not either is running.
    fn offer(&mut self, numbers: RangeInclusive<u64>);

    /// Presents again what the host has stored, as after a lost acknowledgement.
    fn offer_again(&mut self, numbers: RangeInclusive<u64>);

    /// Offers one that cannot be read. It must become scrap, or be refused.
    fn offer_poison(&mut self);

    /// How many messages the outside was told to keep, as the host will not have them.
    fn refused(&self) -> usize {
        0
    }
}

macro_rules! source_suite {
    ($(#[$attribute:meta])* $name:ident: $adapter:ty) => {
        $crate::conformance::suite!(
            source [kills, redelivery, outage, back_pressure, poison, reload, secrets],
            [$(#[$attribute])*] $name: $adapter
        );
    };
}
pub(crate) use source_suite;

struct Rig<S> {
    folder: Folder,
    outside: S,
}

fn source<S: Source>(name: &str, settings: &str, to: &str, outside: &S) -> String {
    let pace = if S::TABLE == "loopers" { ", idle = '20ms'" } else { "" };
    declare(S::TABLE, name, &format!("{settings}, key = 'n', to = '{to}'{pace}"), outside)
}

impl<S: Source> Rig<S> {
    fn new() -> Self {
        let rig = Self { folder: Folder::with_config(""), outside: S::start() };
        rig.configure(&rig.outside.settings(), "queues.q = {}");
        rig
    }

    fn configure(&self, settings: &str, rest: &str) {
        self.folder.configure(&(source("in", settings, "q", &self.outside) + rest));
    }

    /// Adds a second source of the same kind. Once that has read what it is offered, the first has
    /// had as long to, which shows that something has not happened without a sleep.
    fn witness(&self, queue: &str) -> S {
        let witness = S::start();
        let declared = source("witness", &witness.settings(), "seen", &witness);
        let rest = format!("{declared}queues.seen = {{}}\nqueues.q = {{ {queue} }}");
        self.configure(&self.outside.settings(), &rest);
        witness
    }

    fn drain(&self) -> Vec<u64> {
        self.folder.run(&["queue", "drain", "q"]).stdout.lines().map(number_of).collect()
    }

    /// The queue comes to hold the numbers up to `last`, and there is no scrap.
    #[track_caller]
    fn assert_has_up_to(&self, host: &Running, last: u64) {
        await_size(host, "q", last);
        assert_eq!(self.drain(), Vec::from_iter(1..=last));
        assert_eq!(scrap(&self.folder), [""; 0]);
    }
}

#[track_caller]
fn await_size(host: &Running, queue: &str, size: u64) {
    await_node(host, queue, |node| node["held"].as_u64() >= Some(size));
}

pub fn kills<S: Source>() {
    let mut rig = Rig::<S>::new();
    rig.outside.offer(1..=20);
    // As it starts, before it has read, as it reads, amid what it has stored, and after that.
    rig.folder.spawn(&["run"]).kill();
    rig.folder.serve().kill();
    let host = rig.folder.serve();
    await_size(&host, "q", 20);
    rig.outside.offer(21..=40);
    host.kill();
    let host = rig.folder.serve();
    rig.outside.offer(41..=80);
    await_size(&host, "q", 41);
    host.kill();
    let host = rig.folder.serve();
    await_size(&host, "q", 80);
    host.kill();
    rig.outside.offer(81..=81);
    rig.assert_has_up_to(&rig.folder.serve(), 81);
}

pub fn redelivery<S: Source>() {
    let mut rig = Rig::<S>::new();
    rig.outside.offer(1..=5);
    let host = rig.folder.serve();
    await_size(&host, "q", 5);
    rig.outside.offer_again(1..=5);
    rig.outside.offer(6..=6);
    await_size(&host, "q", 6);
    host.kill();
    rig.outside.offer_again(1..=6);
    rig.outside.offer(7..=7);
    rig.assert_has_up_to(&rig.folder.serve(), 7);
}

pub fn outage<S: Source>() {
    let mut rig = Rig::<S>::new();
    let mut witness = rig.witness("");
    rig.outside.offer(1..=5);
    let host = rig.folder.serve();
    await_size(&host, "q", 5);
    rig.outside.go_down();
    witness.offer(1..=5);
    await_size(&host, "seen", 5);
    await_node(&host, "in", |node| has_problem(node) || !S::SEES_OUTAGES);
    rig.outside.come_up();
    rig.outside.offer(6..=10);
    rig.assert_has_up_to(&host, 10);
    await_node(&host, "in", |node| node["state"] == "running");
}

pub fn back_pressure<S: Source>() {
    let mut rig = Rig::<S>::new();
    let mut witness = rig.witness("max_messages = 3");
    rig.folder.run_with(&["queue", "put", "q"], [1, 2, 3].map(value).join("\n")).ok();
    rig.outside.offer(4..=12);
    let host = rig.folder.serve();
    witness.offer(1..=5);
    await_size(&host, "seen", 5);
    assert_eq!(node(&host, "q")["held"], 3);
    host.kill();

    let _host = rig.folder.serve();
    let mut taken = Vec::new();
    eventually("the rest to come as room is made", || {
        taken.extend(rig.drain());
        (taken.len() >= 12).then_some(())
    });
    assert_eq!(taken, Vec::from_iter(1..=12));
}

pub fn poison<S: Source>() {
    let mut rig = Rig::<S>::new();
    rig.outside.offer(1..=2);
    rig.outside.offer_poison();
    rig.outside.offer(3..=4);
    let (host, passed) = (rig.folder.serve(), u64::from(S::IS_OPAQUE));
    await_size(&host, "q", 4 + passed);
    host.kill();
    rig.outside.offer(5..=5);
    let host = rig.folder.serve();
    await_size(&host, "q", 5 + passed);
    let drained = rig.folder.run(&["queue", "drain", "q"]);
    let (poison, sound): (Vec<_>, Vec<_>) = drained.stdout.lines().partition(|it| *it == POISON);
    assert_eq!(Vec::from_iter(sound.into_iter().map(number_of)), [1, 2, 3, 4, 5]);
    let scrap = scrap(&rig.folder);
    assert_eq!(scrap.len() + rig.outside.refused() + poison.len(), 1, "{scrap:?}");
}

pub fn reload<S: Source>() {
    let mut rig = Rig::<S>::new();
    rig.outside.offer(1..=20);
    let host = rig.folder.serve();
    await_size(&host, "q", 20);
    // The source stays as it is, and then changes.
    for (setting, numbers) in [("", 21..=40), (", as = 'changed'", 41..=60)] {
        rig.configure(&(rig.outside.settings() + setting), "queues.q = {}\nqueues.added = {}");
        rig.outside.offer(numbers);
        rig.folder.run(&["reload"]).ok();
    }
    rig.outside.offer(61..=61);
    rig.assert_has_up_to(&host, 61);
}

pub fn secrets<S: Source>() {
    let mut rig = Rig::<S>::new();
    rig.outside.offer(1..=1);
    let settings = rig.outside.secret_settings();
    rig.configure(&format!("{settings}, {MISTAKE}"), "queues.q = {}");
    assert_refused_without_secret(&rig.folder);

    rig.configure(&settings, "queues.q = {}");
    let host = rig.folder.serve();
    rig.outside.go_down();
    await_node(&host, "in", |node| has_problem(node) || !S::SEES_OUTAGES);
    assert_tells_no_secret(&rig.folder, host);
}
