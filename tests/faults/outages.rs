//! After an I/O error a serving host opens its store again. These run on threads and the real clock.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::TryStreamExt;
use millrace::{Error, Host, Setup};
use tokio::runtime::Runtime;

use super::small_disk::{SmallDisk, TOTAL};
use crate::support::traffic::{assert_says, numbers, texts};
use crate::support::{Folder, eventually};

struct Rig {
    host: Host,
    disk: SmallDisk,
    runtime: Runtime,
}

impl Rig {
    fn start(setup: Setup) -> Self {
        let (disk, runtime) = (SmallDisk::default(), Runtime::new().unwrap());
        Self { host: runtime.block_on(setup.start_on(disk.store())).unwrap(), disk, runtime }
    }

    fn put(&self, value: &str) -> Result<usize, Error> {
        let put = self.host.queue("q").idempotency_key(value).put(value);
        self.runtime.block_on(put).map(|accepted| accepted.accepted)
    }

    fn put_at_last(&self, value: &str) -> usize {
        eventually("the store to open again", || self.put(value).ok())
    }

    fn drain(&self) -> Vec<String> {
        let drained = self.host.queue("q").drain().try_collect::<Vec<_>>();
        self.runtime.block_on(drained).unwrap().iter().flat_map(|batch| texts(batch)).collect()
    }
}

#[track_caller]
fn assert_broken<T: std::fmt::Debug>(outcome: Result<T, Error>) {
    let error = outcome.unwrap_err();
    assert!(matches!(error, Error::Store { .. }), "{error:?}");
    assert_says(error, "the disk is broken");
}

#[test]
fn callers_hear_of_the_failure_until_the_disk_works_and_nothing_is_lost_or_doubled() {
    let folder = Folder::with_config("conveyors.pairs.ready = { count = 2 }");
    let rig = Rig::start(folder.setup());
    let pairs = rig.host.conveyor("pairs").unwrap();
    rig.runtime.block_on(pairs.part().id(1).value("a").place()).unwrap();
    rig.put("before").unwrap();
    for (switch, value, is_new) in
        [(&rig.disk.0.fails_writes, "unwritten", 1), (&rig.disk.0.fails_syncs, "unsynced", 0)]
    {
        let waiting = rig.host.queue("empty").wait(Duration::MAX).take();
        switch.store(true, Relaxed);
        assert_broken(rig.put(value));
        assert_broken(rig.runtime.block_on(waiting));
        assert_broken(rig.runtime.block_on(rig.host.status()));
        assert_broken(rig.put("refused"));
        switch.store(false, Relaxed);
        assert_eq!(rig.put_at_last(value), is_new);
    }
    assert_eq!(rig.drain(), ["before", "unwritten", "unsynced"]);
    let product = pairs.future().id(1).get();
    rig.runtime.block_on(pairs.part().id(1).value("b").place()).unwrap();
    let product = rig.runtime.block_on(product).unwrap();
    assert_eq!(product.value, br#"{"key":"1","parts":{"part":["a","b"]}}"#);
}

#[test]
fn a_file_sink_repeats_nothing_across_outages() {
    let folder = Folder::with_config("queues.q.to = 'out'\nsinks.out.file = 'out.txt'");
    let (rig, values) = (Rig::start(folder.setup()), numbers(1..=40));
    for (index, value) in values.iter().enumerate() {
        rig.disk.0.fails_writes.store(index % 10 == 5, Relaxed);
        _ = rig.put(value);
        rig.disk.0.fails_writes.store(false, Relaxed);
        rig.put_at_last(value);
    }
    eventually("the last line", || (folder.lines("out.txt").last() == values.last()).then_some(()));
    assert_eq!(folder.lines("out.txt"), values);
}

#[test]
fn a_disk_that_others_fill_to_the_last_byte_costs_nothing_acknowledged() {
    let rig = Rig::start(Folder::with_config("queues.q = {}").setup());
    rig.put("before").unwrap();
    rig.disk.0.others.store(TOTAL, Relaxed);
    let large = "x".repeat(1 << 20);
    assert!(matches!(rig.put(&large), Err(Error::Store { .. } | Error::DiskFull { .. })));
    rig.disk.0.others.store(0, Relaxed);
    rig.put_at_last(&large);
    assert!(rig.drain() == ["before", &large]);
}

#[test]
fn a_host_can_be_stopped_during_an_outage() {
    let rig = Rig::start(Folder::with_config("queues.q = {}").setup());
    rig.disk.0.fails_writes.store(true, Relaxed);
    assert_broken(rig.put("a"));
    assert_broken(rig.runtime.block_on(rig.host.stop()));
}

#[test]
fn a_run_that_ends_with_its_input_ends_with_the_error() {
    let config = r#"
        plugins.connect = { path = "@connect", config.url = "URL", allow.http = ["ADDRESS"] }
        retries.up = { plugin = "connect", delay = "1h" }
        sources.lines = { file = "in.txt", needs = ["up"], to = "q" }
        queues.q = {}
    "#;
    let closed = crate::support::endpoint::Endpoint::closed();
    let folder = Folder::with_config(&closed.fill(config));
    folder.write("in.txt", "a\n");
    let rig = Rig::start(folder.setup().once());
    rig.disk.0.fails_writes.store(true, Relaxed);
    assert!(rig.put("a").is_err());
    assert_broken(rig.runtime.block_on(rig.host.ended()));
}
