//! A simulated host with one conveyor, and short ways to feed it and to see what came of that.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use millrace::message::{Reason, Scrap};
use millrace::{CommandLoader, Conveyor, Error, NodeStatus, PartLoader, Peek};

use crate::support::{Folder, Simulation};

/// A builder that joins its parts with commas, and a build of it is ready at three.
pub const THREE: &str = "builder = 'unruly'\nready = { count = 3 }";
/// The same builder, ready with a part under each of three labels.
pub const PERSON: &str = "builder = 'unruly'\nready = { labels = ['first', 'last', 'year'] }";
pub const NOTHING: [&str; 0] = [];

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

/// Why a future or a receipt says that it is scrap.
#[track_caller]
pub fn reason(error: Error) -> Reason {
    match error {
        Error::Scrapped { reason, .. } => reason,
        other => panic!("it is not scrap: {other:?}"),
    }
}

/// The conveyor `c`, whose products go to the queue `out`. Other tables may follow its settings.
pub fn config(settings: &[&str]) -> String {
    with_plugins(&format!("[queues.out]\n[conveyors.c]\nto = 'out'\n{}", settings.join("\n")))
}

/// Adds each plugin that a config names in quotes.
pub fn with_plugins(config: &str) -> String {
    let named = ["unruly", "tally", "paid", "audit", "invoice"].into_iter().filter(|name| {
        config.contains(&format!("'{name}'")) && !config.contains(&format!("[plugins.{name}]"))
    });
    named.fold(config.to_owned(), |config, name| {
        format!("{config}\n[plugins.{name}]\npath = \"@{name}\"")
    })
}

/// Its books are checked when it is dropped.
pub struct Rig {
    simulation: Simulation,
    pub conveyor: Conveyor,
}

impl Rig {
    pub fn new(settings: &[&str]) -> Self {
        Self::of(Simulation::new(&config(settings)))
    }

    pub fn with_files(settings: &[&str], files: &[(&str, &str)]) -> Self {
        let folder = Folder::with_config(&config(settings));
        files.iter().for_each(|(name, content)| folder.write(name, content));
        Self::of(Simulation::start(&folder.setup(), folder, 0))
    }

    pub fn of(simulation: Simulation) -> Self {
        Self { conveyor: simulation.host.conveyor("c").unwrap(), simulation }
    }

    #[track_caller]
    pub fn ok<T>(&mut self, answer: impl Future<Output = Result<T, Error>>) -> T {
        self.simulation.wait(answer).unwrap()
    }

    #[track_caller]
    pub fn error<T: std::fmt::Debug>(
        &mut self,
        answer: impl Future<Output = Result<T, Error>>,
    ) -> Error {
        self.simulation.wait(answer).unwrap_err()
    }

    pub fn part(&self, key: impl ToString, value: &str) -> PartLoader {
        self.conveyor.part().id(key.to_string()).value(value)
    }

    /// A part whose value is its label.
    pub fn labelled(&self, key: impl ToString, label: &str) -> PartLoader {
        self.part(key, label).label(label)
    }

    pub fn command(&self, key: impl ToString) -> CommandLoader {
        self.conveyor.command().id(key.to_string())
    }

    /// Places each value, and waits until it is stored.
    #[track_caller]
    pub fn put(&mut self, key: impl ToString, values: &[&str]) {
        self.ok(self.part(key, "").place_all(values));
    }

    /// The same, with each value as its own label.
    #[track_caller]
    pub fn put_labels(&mut self, key: impl ToString, labels: &[&str]) {
        self.ok(self.part(key, "").place_all(labels.iter().map(|label| ("", label, label))));
    }

    pub fn put_static(&mut self, label: &str, value: &str) {
        self.ok(self.conveyor.static_part().label(label).value(value).place());
    }

    /// Takes all that has reached a queue, as `KEY=VALUE`.
    pub fn take(&mut self, queue: &str) -> Vec<String> {
        self.settle();
        let mut taken = Vec::new();
        while let Some(batch) = self.ok(self.host.queue(queue).take_many(10_000)) {
            taken.extend(batch.iter().map(|it| format!("{}={}", it.key, text(it.value))));
        }
        taken
    }

    pub fn products(&mut self) -> Vec<String> {
        self.take("out")
    }

    pub fn scraps(&mut self) -> Vec<Scrap> {
        self.settle();
        self.ok(self.host.scrap().list()).into_iter().map(|(_, scrap)| scrap).collect()
    }

    /// All stored scrap, as `KEY REASON VALUE,VALUE`.
    pub fn scrap(&mut self) -> Vec<String> {
        let show = |scrap: &Scrap| {
            let values: Vec<_> = scrap.contents().map(|message| text(message.value)).collect();
            format!("{} {} {}", scrap.key, scrap.reason, values.join(",")).trim_end().to_owned()
        };
        self.scraps().iter().map(show).collect()
    }

    /// All stored scrap, as `KEY REASON`.
    pub fn reasons(&mut self) -> Vec<String> {
        let mut all =
            Vec::from_iter(self.scraps().iter().map(|it| format!("{} {}", it.key, it.reason)));
        all.sort();
        all
    }

    /// The first piece of scrap with this reason.
    #[track_caller]
    pub fn piece(&mut self, reason: Reason) -> Scrap {
        self.scraps().into_iter().find(|it| it.reason == reason).expect("there is such a piece")
    }

    /// Lets time pass, and takes the products of the invoice plugin as `KEY=TOTAL`.
    pub fn totals(&mut self) -> Vec<String> {
        self.advance(seconds(3));
        let total = |product: &String| {
            let (key, value) = product.split_once('=').unwrap();
            format!(
                "{key}={}",
                serde_json::from_str::<serde_json::Value>(value).unwrap()["total"]
                    .as_str()
                    .unwrap()
            )
        };
        self.products().iter().map(total).collect()
    }

    /// The keys of the open builds, oldest first.
    pub fn open(&mut self) -> Vec<String> {
        self.settle();
        self.ok(self.conveyor.command().foreach().ids())
    }

    #[track_caller]
    pub fn peek(&mut self, key: impl ToString) -> Peek {
        self.ok(self.command(key).peek()).expect("the build is open")
    }

    #[track_caller]
    pub fn so_far(&mut self, key: impl ToString) -> String {
        text(&self.peek(key).product.unwrap())
    }

    /// How many milliseconds a build has left.
    #[track_caller]
    pub fn time_left(&mut self, key: impl ToString) -> Option<i64> {
        self.peek(key).deadline.map(|(deadline, _)| deadline - self.now())
    }

    pub fn node(&mut self, name: &str) -> NodeStatus {
        self.ok(self.host.status()).nodes.into_iter().find(|node| node.name == name).unwrap()
    }

    pub fn crash(&mut self) {
        self.crash_for(Duration::ZERO);
    }

    pub fn crash_for(&mut self, downtime: Duration) {
        self.simulation.crash(downtime).unwrap();
    }

    pub fn suspend(&mut self) {
        self.ok(self.conveyor.suspend());
    }

    pub fn resume(&mut self) {
        self.ok(self.conveyor.resume());
    }
}

impl Deref for Rig {
    type Target = Simulation;

    fn deref(&self) -> &Simulation {
        &self.simulation
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Simulation {
        &mut self.simulation
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() && self.summary().is_none() {
            self.assert_balanced();
        }
    }
}
