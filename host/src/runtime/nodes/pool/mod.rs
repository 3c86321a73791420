//! Drives stages, sinks, the working half of loopers, and the hidden worker pools.

mod key_watch;

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::key_watch::changes_keys;
use super::Driver;
use super::queue::QueueNews;
use super::retry::context_if_ready;
use super::source::SourceDriver;
use crate::config::Kind;
use crate::engine::backlog::{Backlog, NEVER};
use crate::engine::chain::{Callback, chain_of};
use crate::engine::pipeline::{
    self, Capabilities, Outcome, PoolContext, Task, WorkerPool, WorkerSetup, perform,
    perform_concurrently,
};
use crate::engine::roles::{Concurrent, Crash, DEFAULT_OUTPUT, Fault, Handled, Handler};
use crate::engine::rows::Stored;
use crate::engine::settings::{self, WorkSettings};
use crate::message::field::FieldPath;
use crate::message::{Batch, Id};
use crate::runtime::core::context::{Effect, NodeContext};
use crate::runtime::core::node::{Node, in_force};
use crate::runtime::exec::action::{
    Action, JobPriority, JobResult, SpawnState, Stopwatch, WorkerGroup, WorkerKind,
};
use crate::runtime::remote::leases::proxy_work;
use crate::runtime::{Error, Mode};

/// Under `--once`, the longest that a batch which is not full waits for more.
const ONCE_BATCH_TIME: Duration = Duration::from_millis(100);

/// What a pool does with its messages.
#[derive(PartialEq)]
pub(in crate::runtime) enum PoolMode {
    /// Gives them to the handlers that the config names.
    Work,
    /// Gives them to the closures that came with them.
    Closures,
    /// Sends them on as they are, as a looper without a task function does.
    Relay,
    /// Gives each to the first of these that is free. `buffer` is the smallest of theirs.
    Any { targets: Vec<String>, buffer: Option<usize> },
    /// Leases them to whoever takes them to the node, which is in another core.
    Proxy,
    /// Keeps them, as the config no longer has the node.
    Keep,
}

pub(in crate::runtime) struct PoolDriver {
    pub pool: WorkerPool,
    pub mode: PoolMode,
    spawn_state: SpawnState,
    workers: usize,
    /// What does the work of all its workers, if they need no threads.
    concurrent: Option<Arc<Worker<Arc<dyn Concurrent>>>>,
    tasks_out: usize,
    /// No task goes out until this many commits are done, the last with the sink's checkpoint.
    opens_at: u64,
    /// The checkpoints that the sink has not heard are on disk, each with the number of its commit.
    checkpoints: VecDeque<(u64, Vec<u8>)>,
}

impl PoolDriver {
    /// Whether it holds messages for the first of several readers that is free.
    pub fn waits_for_reader(&self) -> bool {
        matches!(self.mode, PoolMode::Any { .. }) && !self.pool.inbox.is_empty()
    }
}

pub(in crate::runtime) enum Done {
    /// A worker has opened. A sink says where it stands.
    Started {
        is_first: bool,
        checkpoint: Option<Vec<u8>>,
        concurrent: Option<Arc<Worker<Arc<dyn Concurrent>>>>,
    },
    /// With whether the stage has been seen to change keys.
    Task(Box<Outcome>, bool),
}

/// Without a handler, it runs closures.
pub(in crate::runtime) struct Worker<H = Option<Box<dyn Handler>>> {
    handler: H,
    setup: WorkerSetup,
    /// The `key` of each conveyor after it.
    key_fields: Vec<Option<FieldPath>>,
}

impl<H> Worker<H> {
    fn report(&self, outcome: Outcome) -> JobResult {
        let changes_keys = changes_keys(&outcome, &self.key_fields);
        JobResult::Pool(Done::Task(Box::new(outcome), changes_keys))
    }
}

struct Closure(Option<Callback>);

impl Handler for Closure {
    fn max_batch(&self) -> usize {
        1
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        for (index, message) in batch.iter().enumerate() {
            let consumed = match &self.0 {
                Some(Callback(consume)) => catch_unwind(AssertUnwindSafe(|| consume(message)))
                    .map_err(|_| Crash {
                        error: "the closure that consumes it panicked".into(),
                        reused: false,
                    })?,
                None => Err(Fault::failed(
                    "the closure that was to consume it did not outlive its process",
                )),
            };
            consumed.unwrap_or_else(|fault| out.fail(index, fault));
        }
        Ok(())
    }
}

impl Node {
    /// Notes whether the next start must look into deliveries that were cut short.
    pub fn close_sink(&mut self) {
        let driver = self.pool_driver();
        // A sink that never opened has yet to look into what an earlier run left half done.
        let is_clean = driver.spawn_state == SpawnState::Ready && driver.pool.inbox.is_empty();
        self.ledger.delivering &= !is_clean;
    }
}

/// Has the queues forget what the pool holds, as it is to be replaced. No task may be out.
pub(in crate::runtime) fn unload(cx: &mut NodeContext<'_>) -> Stored<()> {
    call(cx, WorkerPool::unload)?;
    cx.node.close_sink();
    cx.node.errors = cx.node.all_errors();
    Ok(())
}

/// Without the `inbox` of an earlier driver, it reads the one in the store.
pub(in crate::runtime) fn load(
    cx: &mut NodeContext<'_>,
    mut mode: PoolMode,
    source: Option<Box<SourceDriver>>,
    inbox: Option<Backlog>,
) -> Stored<()> {
    let is_recovering = inbox.is_none();
    let inbox = inbox.map_or_else(|| Backlog::inbox(cx.id, cx.rows), Ok)?;
    let mut capabilities =
        cx.node.spec.as_ref().map(|spec| cx.factory().capabilities(spec)).unwrap_or_default();
    let node = &mut *cx.node;
    let mut settings = WorkSettings::default();
    match (node.spec.as_ref().map(|spec| &spec.kind), &mode) {
        // A shared node keeps the order of all that it gets, and the others that of each key.
        (_, PoolMode::Proxy) => {
            (settings, capabilities) = proxy_work(node.spec.as_ref().is_some_and(|it| it.shared))
        }
        (Some(Kind::Stage(stage)), _) => settings = stage.work.clone(),
        (Some(Kind::Sink(sink)), _) => settings = sink.work.clone(),
        (Some(Kind::Looper(looper)), _) => {
            let (work, changed) = (&looper.work, &mut node.record.changed);
            let workers = in_force(&mut changed.workers, &work.workers).unwrap_or(work.workers);
            let buffer = in_force(&mut changed.buffer, &work.buffer).unwrap_or(work.buffer);
            settings = WorkSettings { workers, buffer, ..work.clone() };
            mode = if looper.task_function.is_some() { PoolMode::Work } else { PoolMode::Relay };
        }
        (_, PoolMode::Any { buffer, .. }) => settings.buffer = buffer.unwrap_or(settings.buffer),
        (_, PoolMode::Closures) => {
            capabilities = Capabilities { sink: true, outward: true, ..Capabilities::default() };
            settings.order = settings::Order::None;
        }
        _ => {}
    }
    let (books, state, mut effects) = (&mut node.ledger.books, &mut node.state, Vec::new());
    let mut pool_cx =
        PoolContext { now: cx.now, rows: cx.rows, books, state, effects: &mut effects };
    let pool = WorkerPool::load(cx.id, inbox, settings, capabilities, &mut pool_cx)?;
    let mut recovered = BTreeMap::<_, Vec<_>>::new();
    for (_, queue, ticket) in pool.tickets().take_while(|_| is_recovering) {
        recovered.entry(queue).or_default().push(ticket);
    }
    for (queue, tickets) in recovered {
        cx.push(Effect::Tell(queue, QueueNews::Recovered(tickets)));
    }
    let spawn_state = if matches!(mode, PoolMode::Work | PoolMode::Closures) {
        SpawnState::NotSpawned
    } else {
        SpawnState::Ready
    };
    let pool = Box::new(PoolDriver {
        pool,
        mode,
        spawn_state,
        workers: 0,
        concurrent: None,
        tasks_out: 0,
        opens_at: 0,
        checkpoints: VecDeque::new(),
    });
    cx.node.driver = match source {
        Some(source) => Driver::Looper(source, pool),
        None => Driver::Pool(pool),
    };
    pass_on(cx, effects);
    Ok(())
}

/// Calls the node's pool, and passes on what that asks for.
pub(in crate::runtime) fn call<T>(
    cx: &mut NodeContext<'_>,
    work: impl FnOnce(&mut WorkerPool, &mut PoolContext<'_>) -> Stored<T>,
) -> Stored<T> {
    let (node, mut effects) = (&mut *cx.node, Vec::new());
    let pool = &mut node.driver.pool_mut().expect("the node has a worker pool").pool;
    let (books, state) = (&mut node.ledger.books, &mut node.state);
    let returned = work(
        pool,
        &mut PoolContext { now: cx.now, rows: cx.rows, books, state, effects: &mut effects },
    )?;
    pass_on(cx, effects);
    Ok(returned)
}

fn pass_on(cx: &mut NodeContext<'_>, effects: Vec<pipeline::Effect>) {
    // Conveyors must hear of what is lost before a later output can end the build.
    let (mut scrap, mut others) = (Vec::new(), Vec::new());
    for effect in effects {
        match effect {
            pipeline::Effect::Scrap(one) => scrap.push(one),
            pipeline::Effect::Passed(batch) => note_passed(cx, &batch),
            pipeline::Effect::Emit { output, parcel } => {
                if output != pipeline::GATHER_OUTPUT {
                    cx.show_outputs(&parcel.batch);
                }
                others.push(Effect::Deliver(cx.node.chain_of(&output), parcel));
            }
            pipeline::Effect::Continue { chain, parcel } => {
                others.push(Effect::Deliver(chain, parcel))
            }
            pipeline::Effect::Release { queue, tickets } => {
                others.push(Effect::Tell(queue, QueueNews::Finished(tickets)))
            }
            pipeline::Effect::ChangedState { queue, seqs } => {
                others.push(Effect::Tell(queue, QueueNews::ChangedState(seqs)))
            }
            pipeline::Effect::Hold { queue, lane, held } => {
                others.push(Effect::Tell(queue, QueueNews::Held { lane, held }))
            }
            pipeline::Effect::Halt { queue, seq, ticket, error } => {
                let at = (cx.id, seq);
                others.push(Effect::Tell(queue, QueueNews::Halted { at, ticket, error }));
            }
            pipeline::Effect::Checkpoint(checkpoint) => {
                let (commit, driver) = (cx.commits.next(), cx.node.pool_driver());
                driver.checkpoints.pop_back_if(|(earlier, _)| *earlier == commit);
                driver.checkpoints.push_back((commit, checkpoint.clone()));
                cx.node.ledger.checkpoint = Some(checkpoint);
            }
            pipeline::Effect::PipeClosed => others.push(Effect::PipeClosed),
            pipeline::Effect::Broken(error) => others.push(Effect::Fail(Error::failed, error)),
        }
    }
    cx.scrap(scrap);
    others.into_iter().for_each(|effect| cx.push(effect));
}

fn note_passed(cx: &mut NodeContext<'_>, batch: &Batch) {
    cx.spans().end(batch);
    if cx.node.is_sink() {
        let ages =
            batch.times().map(|entered| cx.now.saturating_sub(entered).max(0).unsigned_abs());
        let times = cx.node.delivery_times.get_or_insert_default();
        ages.for_each(|millis| times.observe(millis.saturating_mul(1000)));
    }
}

pub(in crate::runtime) fn poll(cx: &mut NodeContext<'_>) -> Stored<()> {
    let node = &*cx.node;
    let driver = node.driver.pool().expect("the node has a worker pool");
    let is_closures = matches!(driver.mode, PoolMode::Closures);
    cx.pass.flowing |= driver.tasks_out > 0;
    if driver.spawn_state == SpawnState::NotSpawned
        && !(is_closures && driver.pool.inbox.is_empty())
    {
        spawn_worker(cx);
        return Ok(());
    }
    if matches!(driver.mode, PoolMode::Proxy) {
        return Ok(());
    }
    let idles = driver.pool.inbox.is_empty()
        && !driver.pool.awaits_end()
        && !driver.pool.capabilities.keeps;
    let works =
        cx.phase().lets_work(is_closures || !cx.is_durable()) && !node.record.changed.suspended;
    if idles || !works || driver.spawn_state != SpawnState::Ready {
        return Ok(());
    }
    if cx.commits.done() < driver.opens_at {
        cx.pass.awaits_commit = true;
        return Ok(());
    }
    let (room, tasks_out) = (driver.pool.refill(), driver.tasks_out);
    // A pool without workers sends its messages on as they are.
    let onward = match &driver.mode {
        PoolMode::Relay => Some((cx.capacity_downstream(), node.chain_of(DEFAULT_OUTPUT))),
        PoolMode::Any { targets, .. } => {
            let mut offers = targets.iter().map(|name| (appetite_of(cx, name), name));
            let free = offers.find(|(appetite, _)| *appetite > 0);
            let Some((appetite, name)) = free else { return Ok(()) };
            Some((appetite, chain_of(std::slice::from_ref(name))))
        }
        _ => None,
    };
    let has_capacity = match onward {
        Some((capacity, chain)) => {
            call(cx, |pool, cx| pool.relay(capacity, chain, cx))?;
            capacity > 0
        }
        None => give_tasks(cx)?,
    };
    if has_capacity {
        look_ahead(cx);
    }
    let driver = cx.node.pool_driver();
    if driver.pool.refill() > room && (room == 0 || driver.tasks_out == tasks_out) {
        // Its senders may have had their turn in this pass. Room also comes without a task to wake
        // them, when messages are set aside behind one that has failed.
        cx.pass.go_again();
    }
    Ok(())
}

/// How many messages the node `name` would start on at once.
fn appetite_of(cx: &NodeContext<'_>, name: &str) -> usize {
    let node = cx.nodes().get(name);
    match node.and_then(|node| node.driver.pool()) {
        _ if node.is_some_and(|node| cx.is_restarting(node)) => 0,
        Some(driver) if driver.spawn_state != SpawnState::Ready || driver.pool.waiting() > 0 => 0,
        Some(driver) if driver.pool.outage().is_some() => 0,
        Some(driver) => driver.pool.appetite().min(cx.nodes().capacity_at(cx.id, name)),
        None => cx.nodes().capacity_at(cx.id, name),
    }
}

/// Returns whether there was room.
fn give_tasks(cx: &mut NodeContext<'_>) -> Stored<bool> {
    let capacity = cx.capacity_downstream();
    if capacity == 0 {
        return Ok(false);
    }
    if call(cx, WorkerPool::release_finished)? {
        cx.pass.go_again();
        return Ok(true);
    }
    // A looper's worker takes at most a page, which bounds what the looper holds.
    let fetching = cx.node.driver.source().and_then(|driver| driver.puller.looper);
    let capacity = fetching.map_or(capacity, |looper| capacity.min(looper.limit));
    if !cx.host_phase().takes_input() {
        cx.node.pool_driver().pool.hurry(Duration::ZERO);
    } else if cx.mode() == Mode::Once {
        cx.node.pool_driver().pool.hurry(ONCE_BATCH_TIME);
    }
    let ending = cx.node.heeds_end().then(|| cx.nodes().end_of_input(cx.id)).flatten();
    while let Some(task) = call(cx, |pool, cx| pool.poll_task(capacity, ending.is_some(), cx))? {
        assign_task(cx, task);
    }
    let node = &mut *cx.node;
    if let Some(inflow) = ending.filter(|_| {
        node.pool_driver().pool.inbox.is_empty() && !node.pool_driver().pool.awaits_end()
    }) {
        node.ledger.ended_at = inflow;
        cx.pass.go_again();
    }
    Ok(true)
}

fn assign_task(cx: &mut NodeContext<'_>, task: Task) {
    let group = WorkerGroup(cx.id, WorkerKind::Pool);
    let driver = cx.node.pool_driver();
    driver.tasks_out += 1;
    cx.pass.flowing = true;

    if let Some(worker) = driver.concurrent.clone() {
        let work = async move {
            let began = Instant::now();
            let (handler, elapsed) = (&*worker.handler, || began.elapsed());
            worker.report(perform_concurrently(task, handler, &worker.setup, elapsed).await)
        };
        return cx.jobs.assign_future(group, work);
    }
    let stored = driver.checkpoints.partition_point(|(commit, _)| *commit <= cx.commits.done());
    let committed = driver.checkpoints.drain(..stored).next_back();
    // A `finish` hook's state is in one instance.
    let most = if driver.pool.capabilities.keeps { 1 } else { driver.pool.settings.workers };
    if driver.workers > most {
        (most..driver.workers).for_each(|_| cx.jobs.push(Action::Stop(group)));
        driver.workers = most;
    } else if driver.workers < driver.tasks_out.min(most) {
        spawn_worker(cx);
    }
    let work = move |worker: &mut Worker, stopwatch: Stopwatch<'_>| {
        let outcome = match (&mut worker.handler, &task) {
            (Some(handler), _) => {
                committed.iter().for_each(|(_, checkpoint)| handler.committed(checkpoint));
                perform(task, &mut **handler, &worker.setup, stopwatch)
            }
            (None, Task::Handle { route, .. }) => {
                let mut closure = Closure(route.callback.clone());
                perform(task, &mut closure, &worker.setup, stopwatch)
            }
            (None, _) => perform(task, &mut Closure(None), &worker.setup, stopwatch),
        };
        worker.report(outcome)
    };
    cx.jobs.assign(group, JobPriority::Normal, work);
}

pub(in crate::runtime) fn handle_done(cx: &mut NodeContext<'_>, done: Done) -> Stored<()> {
    let driver = cx.node.pool_driver();
    match done {
        Done::Started { is_first: false, .. } => {}
        Done::Started { checkpoint, concurrent, .. } => {
            (driver.spawn_state, driver.concurrent) = (SpawnState::Ready, concurrent);
            if driver.pool.capabilities.sink && driver.mode != PoolMode::Closures {
                driver.opens_at = cx.commits.next();
                let ledger = &mut cx.node.ledger;
                ledger.checkpoint = checkpoint.or(ledger.checkpoint.take());
                ledger.delivering = true;
            }
        }
        Done::Task(outcome, changes_keys) => {
            driver.tasks_out -= 1;
            if outcome.awaits_commit() {
                driver.opens_at = cx.commits.next();
            }
            let was_paused = driver.pool.outage().is_some();
            cx.node.record.changed.changes_keys |= changes_keys;
            call(cx, |pool, cx| pool.handle_outcome(*outcome, cx))?;
            let outage = cx.node.driver.pool().and_then(|driver| driver.pool.outage());
            if let Some(error) = outage.filter(|_| !was_paused).map(|it| &it.error) {
                let node = cx.node.name();
                tracing::warn!(node, "the destination is unavailable, so deliveries wait: {error}");
            }
        }
    }
    Ok(())
}

/// Notes what the pool waits for.
fn look_ahead(cx: &mut NodeContext<'_>) {
    let driver = cx.node.driver.pool().expect("the node has a worker pool");
    let pool = &driver.pool;
    let starved = driver.tasks_out < pool.settings.workers && pool.awaits_commit();
    cx.pass.awaits_commit |= starved && !pool.capabilities.is_bulk();
    let wake = pool.next_wake(cx.now);
    // A message in back-off delays no stop.
    if wake <= cx.now || cx.host_phase().takes_input() {
        cx.pass.expect_work_at(wake);
    }
    let is_impatient = cx.mode() == Mode::Once && cx.host_phase().takes_input();
    let Some(outage) = pool.outage().filter(|_| is_impatient) else { return };
    let gives_up =
        pool.settings.retry.timeout().map_or(NEVER, |timeout| outage.since.saturating_add(timeout));
    if gives_up <= cx.now {
        let error = format!("the destination is still unavailable: {}", outage.error);
        cx.fail(Error::failed, &error);
    } else {
        cx.pass.wake_at(gives_up);
    }
}

fn spawn_worker(cx: &mut NodeContext<'_>) {
    let is_closures = matches!(cx.node.pool_driver().mode, PoolMode::Closures);
    let spawning = context_if_ready(cx);
    if spawning.is_none() && !is_closures {
        return;
    }
    let node = &mut *cx.node;
    let outputs = (!node.routes.is_empty())
        .then(|| node.routes.iter().map(|(name, _)| name.clone()).collect());
    let (maker, checkpoint, interrupted) =
        (Id::of(node.first_name()), node.ledger.checkpoint.clone(), node.ledger.delivering);
    let key_fields = node.losses.key_fields();
    let driver = node.pool_driver();
    let setup = WorkerSetup {
        node: maker,
        capabilities: driver.pool.capabilities,
        order: driver.pool.settings.order,
        counting: driver.pool.settings.counting.clone(),
        outputs,
    };
    let is_first = driver.spawn_state == SpawnState::NotSpawned;
    driver.workers += 1;
    if is_first {
        driver.spawn_state = SpawnState::Spawning;
    }
    let factory = cx.factory().clone();
    let make = move || {
        let handler = spawning.map(|(spec, context)| factory.handler(&spec, &context));
        let mut handler = handler.transpose().map_err(Error::invalid)?;
        let opened =
            handler.as_mut().map(|handler| handler.open(checkpoint.as_deref(), interrupted));
        let checkpoint = opened.transpose().map_err(Error::invalid)?.flatten();
        let concurrent = handler.as_ref().and_then(|it| it.as_concurrent()).map(|handler| {
            Arc::new(Worker { handler, setup: setup.clone(), key_fields: key_fields.clone() })
        });
        let started = Done::Started { is_first, checkpoint, concurrent };
        Ok((Worker { handler, setup, key_fields }, JobResult::Pool(started)))
    };
    cx.jobs.spawn_worker(WorkerGroup(cx.id, WorkerKind::Pool), make);
}
