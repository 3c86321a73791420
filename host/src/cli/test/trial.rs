//! One test, on a host of its own.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::feed::{Feed, PAGE};
use super::outside::{Outside, START};
use super::replies::Replies;
use super::stubs::{Stubs, confine};
use super::{calls, compare};
use crate::cli::terminal::printable;
use crate::cli::{Exit, Failure, Outcome};
use crate::config::script::{Expect, FeedStep, Script, ScriptStep, Secrets, Test};
use crate::config::{Graph, Kind};
use crate::engine::roles::Fetched;
use crate::message::{Batch, Id, Message, REQUEST_PROPERTY, Scrap, ScrapView, millis};
use crate::plugin::Plugins;
use crate::runtime::ops::inject::{AwaitOutput, EndInput, Flush, Inject};
use crate::runtime::ops::{GetStatus, Take};
use crate::runtime::{Mode, Options, Plan, Request, StandardFactory, Stepper};
use crate::store::Store;
use crate::{End, Error, NodeKind};

/// A page of input takes some thousands of steps at most.
const MAX_STEPS: usize = 200_000;
/// A message takes a commit for each sink or call on its way.
const MAX_FLUSHES: usize = 10_000;
const RESTLESS: &str = "the host never comes to rest; messages go round a cycle for ever";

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
    secrets: &'a Secrets,
    outside: Arc<Outside>,
    replies: Replies,
    /// What no step has expected yet.
    scrap: Arc<Mutex<Vec<ScrapView>>>,
    /// How many messages were fed, which gives each an id that is the same in every run.
    fed: u64,
    _scratch: TempDir,
}

impl<'a> Trial<'a> {
    pub fn start(script: &'a Script, test: &Test, plugins: &Plugins) -> Outcome<Self> {
        let scratch = TempDir::new().map_err(|error| Failure::cannot("make a folder", &error))?;
        let graph = confine(&script.graph, scratch.path());
        let standard =
            StandardFactory::new(&graph, plugins, Mode::Serve).map_err(Error::invalid)?;
        let (outside, scrap) = (Arc::new(Outside::new()), Arc::<Mutex<Vec<_>>>::default());
        let factory = Stubs::new(standard, outside.clone(), script.retries.clone(), test);
        let seen = scrap.clone();
        let on_scrap = move |node: &str, piece: &Scrap| seen.lock().push(piece.view(node));
        let options = Options { mode: Mode::Serve, on_scrap: Some(Arc::new(on_scrap)) };
        let store = Store::on_simulated_disk();
        let store = store.map_err(|error| Failure::new(Exit::Failed, error))?;
        let plan = Plan { graph: Arc::new(graph), factory: Arc::new(factory) };
        let mut host = Stepper::start(plan, store, options, START, 0)?;
        host.share_clock(outside.clock.clone());
        let (Script { graph, secrets, .. }, replies) = (script, Replies::default());
        Ok(Self { graph, host, secrets, outside, replies, scrap, fed: 0, _scratch: scratch })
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
                self.replies.hang_up();
                self.host.crash(*downtime).map_err(|it| it.to_string())?
            }
            ScriptStep::Answer(stub) => self.outside.of(&stub.node).stubs.push(stub.clone()),
            ScriptStep::Fail(failing) => {
                self.outside.of(&failing.node).failing.push(failing.clone())
            }
            ScriptStep::Recover(node) => self.outside.of(node).failing.clear(),
            ScriptStep::Expect(expect) => self.expect(expect)?,
            ScriptStep::ExpectRequests(expect) => {
                let made = std::mem::take(&mut self.outside.of(&expect.node).requests);
                let compared = calls::compare(expect, &made, "requests", self.secrets);
                compared.or_else(|report| Err(report + &self.whereabouts()?))?
            }
            ScriptStep::ExpectReplies(expect) => {
                let given = self.replies.take(&expect.node);
                let compared = calls::compare(expect, &given, "replies", self.secrets);
                compared.or_else(|report| Err(report + &self.whereabouts()?))?
            }
            ScriptStep::Scrap(wanted) => {
                compare::scrap(wanted, std::mem::take(&mut self.scrap.lock()))?
            }
        }
        self.advance(Duration::ZERO)
    }

    fn advance(&mut self, time: Duration) -> Checked {
        let until = self.host.now().saturating_add(millis(time));
        loop {
            self.replies.collect(self.host.now());
            let stop = self.replies.next_deadline().map_or(until, |deadline| deadline.min(until));
            self.run_for(Duration::from_millis(stop.abs_diff(self.host.now())))?;
            self.flush()?;
            if stop == until {
                self.replies.collect(until);
                return Ok(());
            }
        }
    }

    /// While a call is under way the host puts off its commits, for which the clock would have to move.
    fn flush(&mut self) -> Checked {
        let mut jobs_run = None;
        for _ in 0..MAX_FLUSHES {
            if !self.host.has_slow_jobs() || jobs_run == Some(self.host.jobs_run()) {
                return Ok(());
            }
            jobs_run = Some(self.host.jobs_run());
            let _flushed = self.host.handle().send(Flush);
            self.run_for(Duration::ZERO)?;
        }
        Err(RESTLESS.into())
    }

    fn run_for(&mut self, time: Duration) -> Checked {
        let has_rested = self.host.advance_within(time, MAX_STEPS);
        if let Some((node, call)) = self.outside.unanswered.get() {
            return Err(calls::unanswered(node, call, self.secrets));
        }
        if let Some(report) = self.outside.unrepeatable.get() {
            return Err(report.clone());
        }
        if !has_rested {
            return Err(RESTLESS.into());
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

    fn feed(&mut self, step: &FeedStep) -> Checked {
        let mut feed = Feed::open(self.graph, step)?;
        let source = self.graph.node(&step.node).and_then(|node| node.http_source());
        while let Some(page) = feed.next_page(self.host.now(), &mut self.fed)? {
            match source.and_then(|source| source.reply.as_ref()) {
                Some(reply) => self.request(&step.node, page, &reply.from, reply.within)?,
                None => _ = self.ask(Inject { node: step.node.clone(), page })?,
            }
        }
        Ok(())
    }

    /// Gives each message of `page` to the webhook `node` as a request that awaits its reply.
    fn request(&mut self, node: &str, page: Fetched, from: &str, within: Duration) -> Checked {
        let Fetched { batch, scrap, .. } = page;
        self.ask(Inject { node: node.into(), page: Fetched { scrap, ..Fetched::default() } })?;
        for message in batch.iter() {
            // A duplicate has the id of a request that may still be waiting.
            let request = Id::of("request").child(message.id, self.replies.asked());
            let outcome = self.host.handle().send(AwaitOutput { request, from: from.into() });
            let marked =
                message.properties.to_buf().with([(REQUEST_PROPERTY, &*request.to_string())]);
            let batch = Batch::from_iter([Message { properties: marked.view(), ..message }]);
            let page = Fetched { batch, ..Fetched::default() };
            let is_new = self.ask(Inject { node: node.into(), page })? > 0;
            let deadline = self.host.now().saturating_add(millis(within));
            self.replies.wait(node, is_new.then_some(outcome), deadline);
        }
        Ok(())
    }

    fn expect(&mut self, expect: &Expect) -> Checked {
        let mut arrived = std::mem::take(&mut self.outside.of(&expect.node).delivered);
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
