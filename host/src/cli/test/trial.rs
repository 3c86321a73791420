//! One test, on a host of its own.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::compare;
use super::stubs::{Deliveries, Stubs, confine};
use crate::cli::terminal::printable;
use crate::cli::{Exit, Failure, Outcome};
use crate::config::script::{Expect, FeedStep, Script, ScriptStep, Test};
use crate::config::{Graph, Kind, Naming};
use crate::connector::{FileSource, OwnFiles, name_batch};
use crate::engine::roles::{Fetched, Poll, Progress, Source};
use crate::message::{Batch, Id, Message, Millis, Scrap, ScrapView};
use crate::plugin::Plugins;
use crate::runtime::ops::inject::{EndInput, Inject};
use crate::runtime::ops::{GetStatus, Take};
use crate::runtime::{Mode, Options, Plan, Request, StandardFactory, Stepper};
use crate::store::Store;
use crate::{End, Error, NodeKind};

/// When the fake clock starts: 2030-01-01T00:00:00Z.
const START: Millis = 1_893_456_000_000;
/// A page of input takes some thousands of steps at most.
const MAX_STEPS: usize = 200_000;
const PAGE: usize = 4096;

/// Why a test has failed, and at which line.
pub struct Miss {
    pub line: usize,
    pub report: String,
}

/// The error is the report of a miss.
type Checked<T = ()> = Result<T, String>;

pub struct Trial<'a> {
    graph: &'a Graph,
    host: Stepper,
    deliveries: Deliveries,
    /// What no step has expected yet.
    scrap: Arc<Mutex<Vec<ScrapView>>>,
    /// How many messages were fed, which gives each an id that is the same in every run.
    fed: u64,
    _scratch: TempDir,
}

impl<'a> Trial<'a> {
    pub fn start(script: &'a Script, plugins: &Plugins) -> Outcome<Self> {
        let scratch = TempDir::new().map_err(|error| Failure::cannot("make a folder", &error))?;
        let graph = confine(&script.graph, scratch.path());
        let standard =
            StandardFactory::new(&graph, plugins, Mode::Serve).map_err(Error::invalid)?;
        let (deliveries, scrap) = (Deliveries::default(), Arc::<Mutex<Vec<_>>>::default());
        let factory =
            Stubs { standard, deliveries: deliveries.clone(), retries: script.retries.clone() };
        let seen = scrap.clone();
        let on_scrap = move |node: &str, piece: &Scrap| seen.lock().push(piece.view(node));
        let options = Options { mode: Mode::Serve, on_scrap: Some(Arc::new(on_scrap)) };
        let store = Store::on_simulated_disk();
        let store = store.map_err(|error| Failure::new(Exit::Failed, error))?;
        let plan = Plan { graph: Arc::new(graph), factory: Arc::new(factory) };
        let host = Stepper::start(plan, store, options, START, 0)?;
        Ok(Self { graph: &script.graph, host, deliveries, scrap, fed: 0, _scratch: scratch })
    }

    pub fn run(mut self, test: &Test) -> Result<(), Miss> {
        let mut last = 0;
        for &(line, ref step) in &test.steps {
            self.take(step).map_err(|report| Miss { line, report })?;
            last = line;
        }
        match self.scrap.lock().as_slice() {
            [] => Ok(()),
            left => {
                let report = format!("no step expects this scrap\n{}", compare::describe(left));
                Err(Miss { line: last, report })
            }
        }
    }

    /// The host is at rest before and after, with all that it has done committed.
    fn take(&mut self, step: &ScriptStep) -> Checked {
        self.advance(Duration::ZERO)?;
        match step {
            ScriptStep::Feed(feed) => self.feed(feed)?,
            ScriptStep::End(nodes) => self.ask(EndInput(nodes.clone()))?,
            ScriptStep::Advance(time) => self.advance(*time)?,
            ScriptStep::Restart(downtime) => {
                self.host.crash(*downtime).map_err(|it| it.to_string())?
            }
            ScriptStep::Expect(expect) => self.expect(expect)?,
            ScriptStep::Scrap(wanted) => {
                compare::scrap(wanted, std::mem::take(&mut self.scrap.lock()))?
            }
        }
        self.advance(Duration::ZERO)
    }

    fn advance(&mut self, time: Duration) -> Checked {
        if !self.host.advance_within(time, MAX_STEPS) {
            return Err("the host never comes to rest; messages go round a cycle for ever".into());
        }
        match self.host.summary().map(|summary| summary.end) {
            Some(End::Failed(error)) => Err(format!("the host has failed: {error}")),
            _ => Ok(()),
        }
    }

    fn ask<R: Request>(&mut self, request: R) -> Checked<R::Reply> {
        let mut answer = self.host.handle().send(request);
        self.advance(Duration::ZERO)?;
        answer.try_take().unwrap_or(Err(Error::Stopped)).map_err(|error| error.to_string())
    }

    fn feed(&mut self, feed: &FeedStep) -> Checked {
        let node = self.graph.node(&feed.node);
        let reading = node.and_then(|it| it.input()?.reading()).cloned().unwrap_or_default();
        let naming = node.and_then(|it| it.naming()).cloned().unwrap_or_default();
        let Some(path) = &feed.file else {
            let batch = feed.values.iter().map(|value| Message { value, ..Message::default() });
            let batch = name_batch(batch.collect(), naming.key.as_ref(), naming.label.as_deref());
            return self.inject(feed, Fetched { batch, ..Fetched::default() });
        };
        // A file need not have the column of a key that the step gives.
        let naming = match feed.key {
            Some(_) => Naming { key: None, conveyor_key: None, ..naming },
            None => naming,
        };
        let base = path.parent().unwrap_or(Path::new(""));
        let name = Vec::from_iter(path.file_name().map(|name| name.to_string_lossy().into_owned()));
        let own = OwnFiles::default();
        let mut file = FileSource::new(&feed.node, base, &name, &reading, &naming, false, own)?;
        loop {
            let poll = Poll { now: self.host.now(), limit: PAGE };
            let Fetched { batch, scrap, progress, .. } = file.poll(poll).map_err(|it| it.error)?;
            self.inject(feed, Fetched { batch, scrap, ..Fetched::default() })?;
            if progress != Progress::More {
                return Ok(());
            }
        }
    }

    fn inject(&mut self, feed: &FeedStep, page: Fetched) -> Checked {
        let named = page.batch.iter().zip(self.fed..).map(|(message, number)| Message {
            id: Id::of("test").child(Id::of(&feed.node), number),
            key: feed.key.as_deref().unwrap_or(message.key),
            label: feed.label.as_deref().unwrap_or(message.label),
            ..message
        });
        let batch: Batch = named.collect();
        self.fed += batch.len() as u64;
        self.ask(Inject { node: feed.node.clone(), page: Fetched { batch, ..page } })
    }

    fn expect(&mut self, expect: &Expect) -> Checked {
        let mut arrived = self.deliveries.lock().remove(&expect.node).unwrap_or_default();
        if self.graph.node(&expect.node).is_some_and(|node| matches!(node.kind, Kind::Queue(_))) {
            let (queue, wait) = (Some(expect.node.clone()), Some(Duration::ZERO));
            let take = Take { queue, max: PAGE, wait, lease: None };
            while let Some(handout) = self.ask(take.clone())?.pop() {
                arrived.extend(handout.messages.iter());
            }
        }
        compare::results(expect, &arrived).or_else(|report| Err(report + &self.whereabouts()?))
    }

    /// Where the messages are that have not arrived.
    fn whereabouts(&mut self) -> Checked<String> {
        let mut text = compare::describe(&self.scrap.lock());
        for node in self.ask(GetStatus::default())?.nodes.into_iter().filter(|node| node.held > 0) {
            let noun = if node.kind == NodeKind::Conveyor { "part" } else { "message" };
            let held = crate::cli::table::counted(node.held, noun);
            let problem =
                node.problem.map(|it| format!(": {}", printable(&it))).unwrap_or_default();
            text += &format!("the {} `{}` still holds {held}{problem}\n", node.kind, node.name);
        }
        Ok(text)
    }
}
