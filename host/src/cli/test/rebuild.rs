//! Builds each product of a test again, alone on a fresh instance, as a restart would have to.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use super::compare::{MAX_DIFF_LINES, show_value};
use super::outside::Outside;
use crate::engine::conveyor::Toolbox;
use crate::engine::roles::{
    Answer, Builder, Crash, Decision, Event, EventKind, Events, KeyFilter, Predicate, Products,
};
use crate::message::{Batch, Id, Millis};

/// A conveyor's plugins, with each builder checked.
#[derive(Clone)]
pub struct Rebuilding {
    node: String,
    tools: Arc<Mutex<Box<dyn Toolbox>>>,
    outside: Arc<Outside>,
    /// Keeps the second build's log lines from doubling the first's.
    silence: Dispatch,
}

impl Rebuilding {
    pub fn new(node: &str, tools: Box<dyn Toolbox>, outside: Arc<Outside>) -> Self {
        let (tools, silence) = (Arc::new(Mutex::new(tools)), Dispatch::new(NoSubscriber::new()));
        Self { node: node.to_owned(), tools, outside, silence }
    }
}

impl Toolbox for Rebuilding {
    fn builder(&mut self, name: &str) -> Result<Box<dyn Builder>, String> {
        let builder = self.tools.lock().builder(name)?;
        let (plugin, histories) = (name.to_owned(), BTreeMap::new());
        Ok(Box::new(Checked { builder, plugin, histories, toolbox: self.clone() }))
    }

    fn predicate(&mut self, name: &str) -> Result<Box<dyn Predicate>, String> {
        self.tools.lock().predicate(name)
    }

    fn key_filter(&mut self, name: &str) -> Result<Box<dyn KeyFilter>, String> {
        self.tools.lock().key_filter(name)
    }
}

/// All that a builder was told of one build.
#[derive(Default)]
struct History {
    key: String,
    messages: Batch,
    steps: Vec<Step>,
}

enum Step {
    Load(Vec<u8>),
    /// With the index of its message.
    Event(EventKind, usize),
    Timeout(Millis),
}

impl History {
    /// Each event has a call of its own, which suits a builder that reads the clock too.
    fn build_on(&self, builder: &mut dyn Builder) -> Result<Result<Vec<u8>, String>, Crash> {
        for (at, step) in self.steps.iter().enumerate() {
            match *step {
                Step::Load(ref state) => _ = builder.load(0, &self.key, state)?,
                Step::Event(kind, index) => {
                    let message = self.messages.get(index);
                    builder.apply(&vec![Event { build: 0, first: at == 0, kind, message }])?;
                }
                Step::Timeout(now) => _ = builder.on_timeout(&[0], now)?,
            }
        }
        Ok(builder.build(&[0], false)?.into_values().remove(0))
    }
}

struct Checked {
    builder: Box<dyn Builder>,
    plugin: String,
    histories: BTreeMap<u32, History>,
    toolbox: Rebuilding,
}

impl Checked {
    fn check(&self, history: &History, product: &[u8]) {
        let Rebuilding { node, tools, outside, silence } = &self.toolbox;
        let again = tracing::dispatcher::with_default(silence, || {
            let mut fresh = tools.lock().builder(&self.plugin)?;
            history.build_on(&mut *fresh).map_err(|crash| crash.error)?
        });
        if again.as_deref() == Ok(product) {
            return;
        }
        let first = show_value(product);
        let again = again.map_or_else(|error| format!("error: {error}"), |it| show_value(&it));
        if first == again {
            return;
        }
        let marked = |mark: char, text: &str| -> String {
            text.lines().take(MAX_DIFF_LINES).map(|line| format!("{mark}{line}\n")).collect()
        };
        _ = outside.unrepeatable.set(format!(
            "the builder `{}` of `{node}` gives another product for the key {:?} on a fresh instance\n\
             --- in this run\n+++ on a fresh instance\n{}{}\
             a restart would change it too, so a build must depend only on its own parts, and on no global variable\n\
             to number products, add a stage after the conveyor that counts in its durable state: see docs/state.md\n",
            self.plugin,
            history.key,
            marked('-', &first),
            marked('+', &again),
        ));
    }
}

impl Builder for Checked {
    fn apply(&mut self, events: &dyn Events) -> Result<Vec<Answer>, Crash> {
        for event in (0..events.count()).map(|index| events.event(index)) {
            let history = self.histories.entry(event.build).or_default();
            if event.first {
                *history = History { key: event.message.key.to_owned(), ..History::default() };
            }
            history.steps.push(Step::Event(event.kind, history.messages.len()));
            history.messages.push(event.message);
        }
        self.builder.apply(events)
    }

    fn build(&mut self, builds: &[u32], keep: bool) -> Result<Products, Crash> {
        let made = self.builder.build(builds, keep)?;
        for (build, product) in builds.iter().zip(&made.products).filter(|_| !keep) {
            if let (Some(history), Ok(span)) = (self.histories.remove(build), product)
                && self.toolbox.outside.unrepeatable.get().is_none()
            {
                self.check(&history, &made.data[span.clone()]);
            }
        }
        Ok(made)
    }

    fn discard(&mut self, builds: &[u32]) -> Result<(), Crash> {
        builds.iter().for_each(|build| _ = self.histories.remove(build));
        self.builder.discard(builds)
    }

    fn has_timeout_hook(&self) -> bool {
        self.builder.has_timeout_hook()
    }

    fn on_timeout(&mut self, builds: &[u32], now: Millis) -> Result<Vec<Decision>, Crash> {
        for &build in builds {
            self.histories.entry(build).or_default().steps.push(Step::Timeout(now));
        }
        self.builder.on_timeout(builds, now)
    }

    fn snapshot_version(&self) -> Option<Id> {
        self.builder.snapshot_version()
    }

    fn save(&mut self, build: u32) -> Result<Option<Vec<u8>>, Crash> {
        self.builder.save(build)
    }

    fn load(&mut self, build: u32, key: &str, state: &[u8]) -> Result<bool, Crash> {
        let (key, steps) = (key.to_owned(), vec![Step::Load(state.to_vec())]);
        let is_loaded = self.builder.load(build, &key, state)?;
        self.histories.insert(build, History { key, messages: Batch::new(), steps });
        Ok(is_loaded)
    }

    fn evict(&mut self, held: &mut dyn Iterator<Item = (u32, u64)>) -> Result<Vec<u32>, Crash> {
        self.builder.evict(held)
    }

    fn lacks_memory(&self) -> bool {
        self.builder.lacks_memory()
    }
}
