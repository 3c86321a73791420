//! Drives named retries, and the nodes that need them.

use std::sync::Arc;

use super::Driver;
use crate::config::{self, Kind};
use crate::engine::backlog::NEVER;
use crate::engine::retry::{AttemptId, Retry, RetryState};
use crate::engine::roles::{Crash, Fault};
use crate::engine::rows::NodeId;
use crate::message::{Millis, rfc3339};
use crate::plugin::Context;
use crate::runtime::core::context::NodeContext;
use crate::runtime::core::node::{Node, Nodes};
use crate::runtime::exec::action::{
    JobPriority, JobResult, SpawnState, Stopwatch, WorkerGroup, WorkerKind,
};
use crate::runtime::ops::RetryStatus;
use crate::runtime::{Attempter, Error, Mode, Reply};

pub(in crate::runtime) struct RetryDriver {
    pub retry: Retry,
    spawn_state: SpawnState,
    /// Who waits for it to end.
    awaiting_end: Vec<Reply<RetryStatus>>,
    /// Who waits for its first outcome.
    awaiting_attempt: Vec<Reply<RetryStatus>>,
}

pub(in crate::runtime) enum Done {
    Started,
    /// With its outcome, and whether the `on_error` plugin cancels the retry.
    Attempted(AttemptId, Result<String, Fault>, Result<bool, Crash>),
}

impl RetryDriver {
    /// It takes over the callers of the node's `old` driver.
    pub fn new(spec: &config::Node, old: Driver) -> Box<Self> {
        let Kind::Retry(spec) = &spec.kind else { unreachable!("the node is a retry") };
        let (awaiting_end, awaiting_attempt) = match old {
            Driver::Retry(old) => (old.awaiting_end, old.awaiting_attempt),
            _ => Default::default(),
        };
        let (retry, spawn_state) = (Retry::new(spec.policy), SpawnState::NotSpawned);
        Box::new(Self { retry, spawn_state, awaiting_end, awaiting_attempt })
    }

    pub fn await_end(&mut self, reply: Reply<RetryStatus>) {
        self.awaiting_end.push(reply);
    }

    pub fn await_attempt(&mut self, reply: Reply<RetryStatus>) {
        self.awaiting_attempt.push(reply);
    }

    pub fn turn_away(&mut self, error: &Error) {
        let waiting = self.awaiting_end.drain(..).chain(self.awaiting_attempt.drain(..));
        waiting.for_each(|reply| reply.send(Err(error.clone())));
    }
}

impl Nodes {
    fn needs_of<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a str, &'a Retry)> {
        let names = node.spec.iter().flat_map(|spec| spec.needs());
        names.filter_map(|name| Some((&**name, &self.get(name)?.driver.retry()?.retry)))
    }

    /// The first retry that `node` needs and that has not succeeded, one that has ended first.
    pub fn unmet_need<'a>(&'a self, node: &'a Node) -> Option<(&'a str, &'a Retry)> {
        let unmet = self.needs_of(node).filter(|(_, retry)| retry.state() != RetryState::Succeeded);
        unmet.min_by_key(|(_, retry)| retry.state() == RetryState::Trying)
    }

    /// Whether a run that would otherwise end should wait for this retry.
    fn is_wanted(&self, name: &str) -> bool {
        let needs_it = |node: &&Node| self.needs_of(node).any(|(needed, _)| needed == name);
        let mut needing = self.active().filter(needs_it).peekable();
        // Under `any`, its work waits upstream until it is ready.
        let holds = |&id: &NodeId| self[id].driver.pool().is_some_and(|it| it.waits_for_reader());
        let has_work = |node: &Node| {
            node.driver.source().is_some()
                || node.inbox().is_none_or(|inbox| !inbox.is_empty())
                || node.upstream.iter().any(holds)
        };
        needing.peek().is_none() || needing.any(has_work)
    }
}

impl Node {
    /// The status of its retry, which also goes to the callers whose wait that ends.
    pub fn report_retry(&mut self, now: Millis) -> RetryStatus {
        let name = self.name().to_owned();
        let RetryDriver { retry, awaiting_end, awaiting_attempt, .. } = self.retry_driver();
        let status = RetryStatus {
            name,
            state: retry.state(),
            attempts: retry.attempts(),
            value: retry.last().and_then(Result::ok).map(str::to_owned),
            error: retry.last().and_then(Result::err).map(str::to_owned),
            next_attempt: Some(retry.next_wake())
                .filter(|&due| due != NEVER)
                .map(|due| rfc3339(due.max(now))),
            changed: None,
        };
        awaiting_end.retain(Reply::is_awaited);
        awaiting_attempt.retain(Reply::is_awaited);
        let has_ended = status.state != RetryState::Trying;
        if has_ended || status.attempts > 0 {
            awaiting_attempt.drain(..).for_each(|reply| reply.send(Ok(status.clone())));
        }
        if has_ended {
            awaiting_end.drain(..).for_each(|reply| reply.send(status.clone().succeeded()));
        }
        status
    }
}

/// What a node's workers are made from, once all that it needs has succeeded.
pub(super) fn context_if_ready(cx: &NodeContext<'_>) -> Option<(Arc<config::Node>, Context)> {
    let node = &*cx.node;
    if cx.nodes().unmet_need(node).is_some() || cx.phase().is_closing() {
        return None;
    }
    let needs = cx
        .nodes()
        .needs_of(node)
        .filter_map(|(name, retry)| Some((name.to_owned(), retry.last()?.ok()?.to_owned())));
    let mut spec = node.spec.clone()?;
    if node.record.first_name.is_some() {
        // Workers derive ids from the name, and work that is done again must get the same.
        node.first_name().clone_into(&mut Arc::make_mut(&mut spec).name);
    }
    Some((spec, Context { node: node.name().to_owned(), needs: needs.collect() }))
}

pub(in crate::runtime) fn poll(cx: &mut NodeContext<'_>) {
    let group = WorkerGroup(cx.id, WorkerKind::Retry);
    let driver = cx.node.driver.retry().expect("the node is a retry");
    if driver.spawn_state == SpawnState::NotSpawned {
        return spawn(cx);
    }
    if driver.spawn_state != SpawnState::Ready
        || driver.retry.state() != RetryState::Trying
        || !cx.phase().takes_input()
    {
        return;
    }
    // Only a run that ends by itself asks, and the answer takes a look at every node.
    cx.pass.expects_work |= cx.mode() == Mode::Once && cx.nodes().is_wanted(cx.node.name());
    let retry = &mut cx.node.retry_driver().retry;
    let Some(attempt) = retry.poll_attempt(cx.now) else {
        return cx.pass.wake_at(retry.next_wake());
    };
    let work = move |attempter: &mut Attempter, _: Stopwatch<'_>| {
        let outcome = attempter.attempt.attempt(attempt.number);
        let told = attempter.on_error.as_mut().zip(outcome.as_ref().err());
        let cancel = told.map(|(callback, fault)| callback.on_error(attempt.number, &fault.error));
        JobResult::Retry(Done::Attempted(attempt, outcome, cancel.unwrap_or(Ok(false))))
    };
    cx.jobs.assign(group, JobPriority::Normal, work);
}

pub(in crate::runtime) fn handle_done(cx: &mut NodeContext<'_>, done: Done) {
    let node = &mut *cx.node;
    let Done::Attempted(attempt, outcome, cancel) = done else {
        return node.retry_driver().spawn_state = SpawnState::Ready;
    };
    let (number, retry) = (attempt.number, &node.retry_driver().retry);
    let previous = retry.last().and_then(Result::err).map(str::to_owned);
    node.errors += u64::from(outcome.is_err());
    match &outcome {
        Ok(_) => tracing::info!(node = node.name(), "attempt {number} has succeeded"),
        Err(fault) if previous.as_ref() == Some(&fault.error) => {}
        Err(fault) => tracing::warn!(node = node.name(), "attempt {number} has failed: {fault}"),
    }
    if let Err(crash) = &cancel {
        tracing::warn!(node = node.name(), "its `on_error` plugin has failed: {crash}");
    }
    node.retry_driver().retry.handle_outcome(attempt, outcome, cancel == Ok(true), cx.now);
    node.report_retry(cx.now);
}

fn spawn(cx: &mut NodeContext<'_>) {
    let Some((spec, context)) = context_if_ready(cx) else { return };
    cx.node.retry_driver().spawn_state = SpawnState::Spawning;
    let factory = cx.factory().clone();
    cx.jobs.spawn_worker(WorkerGroup(cx.id, WorkerKind::Retry), move || {
        let attempter = factory.attempter(&spec, &context).map_err(Error::invalid)?;
        Ok((attempter, JobResult::Retry(Done::Started)))
    });
}
