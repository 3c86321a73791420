//! Drives stages, sinks, the working half of loopers, and the hidden worker pools.

mod key_watch;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::key_watch::changes_keys;
use super::Driver;
use super::source::SourceDriver;
use crate::config::Kind;
use crate::engine::backlog::{Backlog, NEVER};
use crate::engine::chain::{Callback, Chain, chain_of};
use crate::engine::lanes::KEYLESS;
use crate::engine::pipeline::{
    Capabilities, Effect, Outcome, PoolContext, Task, WorkerPool, WorkerSetup, perform,
    perform_concurrently,
};
use crate::engine::queue::Halt;
use crate::engine::roles::{Concurrent, Crash, DEFAULT_OUTPUT, Fault, Handled, Handler};
use crate::engine::rows::{NodeId, Stored};
use crate::engine::settings::{self, WorkSettings};
use crate::message::field::FieldPath;
use crate::message::{Batch, Id};
use crate::runtime::core::node::{Node, in_force};
use crate::runtime::exec::action::{
    Action, JobPriority, SpawnState, Stopwatch, WorkerGroup, WorkerKind,
};
use crate::runtime::remote::leases::proxy_work;
use crate::runtime::{Core, Error, Flow, Mode};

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

/// Without a handler, it runs closures.
struct Worker<H = Option<Box<dyn Handler>>> {
    handler: H,
    setup: WorkerSetup,
    /// The `key` of each conveyor after it.
    key_fields: Vec<Option<FieldPath>>,
}

impl<H> Worker<H> {
    /// The outcome, and whether it shows that the stage changes keys.
    fn report(&self, outcome: Outcome) -> (Outcome, bool) {
        let changes_keys = changes_keys(&outcome, &self.key_fields);
        (outcome, changes_keys)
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
    pub(in crate::runtime) fn close_sink(&mut self) {
        let driver = self.pool_driver();
        // A sink that never opened has yet to look into what an earlier run left half done.
        let is_clean = driver.spawn_state == SpawnState::Ready && driver.pool.inbox.is_empty();
        self.ledger.delivering &= !is_clean;
    }
}

impl Core {
    /// Has the rest of the core forget a node's pool, if it has one. No task may be out.
    pub(in crate::runtime) fn unload_pool(&mut self, id: NodeId) -> Stored<()> {
        if self.nodes[id].driver.pool().is_none() {
            return Ok(());
        }
        self.at_pool(id, WorkerPool::unload)?;
        self.nodes.pools.retain(|&pool| pool != id);
        self.remote_leases.forget(id);
        let node = &mut self.nodes[id];
        node.close_sink();
        node.errors = node.all_errors();
        Ok(())
    }

    /// Without the `inbox` of an earlier driver, it reads the one in the store.
    pub(in crate::runtime) fn attach_pool(
        &mut self,
        id: NodeId,
        mut mode: PoolMode,
        source: Option<Box<SourceDriver>>,
        inbox: Option<Backlog>,
    ) -> Stored<()> {
        let is_recovering = inbox.is_none();
        let inbox = inbox.map_or_else(|| Backlog::inbox(id, &self.write_set), Ok)?;
        let node = &mut self.nodes[id];
        let mut capabilities =
            node.spec.as_ref().map(|spec| self.plan.factory.capabilities(spec)).unwrap_or_default();
        let mut settings = WorkSettings::default();
        match (node.spec.as_ref().map(|spec| &spec.kind), &mode) {
            // A shared node keeps the order of all that it gets, and the others that of each key.
            (_, PoolMode::Proxy) => {
                (settings, capabilities) =
                    proxy_work(node.spec.as_ref().is_some_and(|it| it.shared))
            }
            (Some(Kind::Stage(stage)), _) => settings = stage.work.clone(),
            (Some(Kind::Sink(sink)), _) => settings = sink.work.clone(),
            (Some(Kind::Looper(looper)), _) => {
                let (work, changed) = (&looper.work, &mut node.record.changed);
                let workers = in_force(&mut changed.workers, &work.workers).unwrap_or(work.workers);
                let buffer = in_force(&mut changed.buffer, &work.buffer).unwrap_or(work.buffer);
                settings = WorkSettings { workers, buffer, ..work.clone() };
                mode =
                    if looper.task_function.is_some() { PoolMode::Work } else { PoolMode::Relay };
            }
            (_, PoolMode::Any { buffer, .. }) => {
                settings.buffer = buffer.unwrap_or(settings.buffer)
            }
            (_, PoolMode::Closures) => {
                capabilities =
                    Capabilities { sink: true, outward: true, ..Capabilities::default() };
                settings.order = settings::Order::None;
            }
            _ => {}
        }
        let mut effects = Vec::new();
        let mut cx = PoolContext {
            now: self.now,
            rows: &mut self.write_set,
            books: &mut node.ledger.books,
            effects: &mut effects,
        };
        let mut pool = WorkerPool::load(id, inbox, settings, capabilities, &mut cx)?;
        for (_, queue, ticket) in pool.tickets().take_while(|_| is_recovering) {
            self.nodes[queue].queue_driver().queue.recover_offspring(ticket);
        }
        let in_error =
            |node: &&Node| node.driver.queue().is_some_and(|it| it.queue.error().is_some());
        for queue in self.nodes.iter().filter(in_error) {
            pool.freeze(queue.id, true);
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
        self.nodes[id].driver = match source {
            Some(source) => Driver::Looper(source, pool),
            None => Driver::Pool(pool),
        };
        self.nodes.pools.push(id);
        self.apply_effects(id, effects)
    }

    /// Calls a pool, and then does what it asks.
    pub(in crate::runtime) fn at_pool<T>(
        &mut self,
        id: NodeId,
        call: impl FnOnce(&mut WorkerPool, &mut PoolContext<'_>) -> Stored<T>,
    ) -> Stored<T> {
        let node = &mut self.nodes[id];
        let mut effects = Vec::new();
        let mut cx = PoolContext {
            now: self.now,
            rows: &mut self.write_set,
            books: &mut node.ledger.books,
            effects: &mut effects,
        };
        let returned =
            call(&mut node.driver.pool_mut().expect("the node has a worker pool").pool, &mut cx)?;
        self.apply_effects(id, effects)?;
        Ok(returned)
    }

    fn apply_effects(&mut self, id: NodeId, effects: Vec<Effect>) -> Stored<()> {
        // Conveyors must hear of what is lost before a later output can end the build.
        let (mut scrap, mut others) = (Vec::new(), Vec::new());
        for effect in effects {
            match effect {
                Effect::Scrap(one) => scrap.push(one),
                other => others.push(other),
            }
        }
        self.store_scrap(id, scrap)?;
        for effect in others {
            match effect {
                Effect::Emit { output, parcel } => {
                    self.taps.show(&self.nodes[id], Flow::Out, &parcel.batch);
                    let chain = self.nodes[id].route(&output).cloned().unwrap_or_default();
                    self.deliver(&chain, parcel)?;
                }
                Effect::Continue { chain, parcel } => self.deliver(&chain, parcel)?,
                Effect::Scrap(_) => unreachable!("scrap is stored first"),
                Effect::Release { queue, tickets } => {
                    let node = &mut self.nodes[queue];
                    node.ledger.books.passed +=
                        node.queue_driver().queue.finish_offspring(&tickets, &mut self.write_set)
                            as u64;
                    self.mark_dirty(queue);
                }
                Effect::Hold { queue, lane, held } => {
                    self.nodes[queue].queue_driver().queue.hold(lane, held);
                    self.mark_dirty(queue);
                }
                Effect::Halt { queue, seq, ticket, error } => {
                    let is_news =
                        self.options.mode != Mode::Offline && !self.nodes[queue].is_relay();
                    if let Some(error) = error.as_ref().filter(|_| is_news) {
                        let key = self.nodes.key_at(queue, ticket.seq, &mut self.write_set)?;
                        let queue = self.nodes[queue].name();
                        tracing::warn!(
                            node = self.nodes[id].owner(),
                            key = Some(&*key).filter(|key| !key.is_empty()),
                            queue,
                            "a delivery has failed for good, and waits for `host queue resolve-error`: {error}"
                        );
                    }
                    let halts = &mut self.nodes[queue].queue_driver().queue.halts;
                    _ = match error {
                        Some(error) => halts.insert((id, seq), Halt { ticket, error }),
                        None => halts.remove(&(id, seq)),
                    };
                    if ticket.lane == KEYLESS {
                        self.spread_error(queue);
                    }
                    self.mark_dirty(queue);
                }
                Effect::Checkpoint(checkpoint) => {
                    let (commit, driver) = (self.commits.begun + 1, self.nodes[id].pool_driver());
                    driver.checkpoints.pop_back_if(|(earlier, _)| *earlier == commit);
                    driver.checkpoints.push_back((commit, checkpoint.clone()));
                    self.nodes[id].ledger.checkpoint = Some(checkpoint)
                }
                Effect::PipeClosed => self.stop_quietly(),
                Effect::Broken(error) => self.fail_node(id, Error::failed, &error),
            }
        }
        Ok(())
    }

    pub(in crate::runtime) fn poll_pool(&mut self, id: NodeId) -> Stored<()> {
        let node = &self.nodes[id];
        let driver = node.driver.pool().expect("the node has a worker pool");
        let is_closures = matches!(driver.mode, PoolMode::Closures);
        self.pass_result.flowing |= driver.tasks_out > 0;
        if driver.spawn_state == SpawnState::NotSpawned
            && !(is_closures && driver.pool.inbox.is_empty())
        {
            self.spawn_pool_worker(id);
            return Ok(());
        }
        if matches!(driver.mode, PoolMode::Proxy) {
            return Ok(());
        }
        let idles = driver.pool.inbox.is_empty()
            && !driver.pool.awaits_end()
            && !driver.pool.capabilities.keeps;
        let works = self.phase_of(id).lets_work(is_closures || !self.is_durable())
            && !node.record.changed.suspended;
        if idles || !works || driver.spawn_state != SpawnState::Ready {
            return Ok(());
        }
        if self.commits.done < driver.opens_at {
            self.pass_result.awaits_commit = true;
            return Ok(());
        }
        let was_full = driver.pool.refill() == 0;
        let has_capacity = match &driver.mode {
            PoolMode::Relay => {
                let chain = node.route(DEFAULT_OUTPUT).cloned().unwrap_or_default();
                self.relay(id, self.capacity_downstream(id), chain)?
            }
            PoolMode::Any { targets, .. } => {
                let mut offers = targets.iter().map(|name| (self.appetite_of(id, name), name));
                match offers.find(|(appetite, _)| *appetite > 0) {
                    Some((appetite, name)) => {
                        self.relay(id, appetite, chain_of(std::slice::from_ref(name)))?
                    }
                    None => false,
                }
            }
            _ => self.give_tasks(id)?,
        };
        if has_capacity {
            self.look_ahead(id);
        }
        if was_full && self.nodes[id].pool_driver().pool.refill() > 0 {
            // Its senders may have had their turn in this pass.
            self.pass_result.go_again();
        }
        Ok(())
    }

    /// How many messages the node `name` would start on at once.
    fn appetite_of(&self, from: NodeId, name: &str) -> usize {
        let node = self.nodes.get(name);
        match node.and_then(|node| node.driver.pool()) {
            _ if node.is_some_and(|node| self.phase_of(node.id) != self.phase) => 0,
            Some(driver)
                if driver.spawn_state != SpawnState::Ready || driver.pool.waiting() > 0 =>
            {
                0
            }
            Some(driver) if driver.pool.outage().is_some() => 0,
            Some(driver) => driver.pool.appetite().min(self.nodes.capacity_at(from, name)),
            None => self.nodes.capacity_at(from, name),
        }
    }

    /// Returns whether there was room.
    fn relay(&mut self, id: NodeId, capacity: usize, chain: Chain) -> Stored<bool> {
        self.at_pool(id, |pool, cx| pool.relay(capacity, chain, cx))?;
        Ok(capacity > 0)
    }

    /// Returns whether there was room.
    fn give_tasks(&mut self, id: NodeId) -> Stored<bool> {
        let capacity = self.capacity_downstream(id);
        if capacity == 0 {
            return Ok(false);
        }
        if self.at_pool(id, WorkerPool::release_finished)? {
            self.pass_result.go_again();
            return Ok(true);
        }
        // A looper's worker takes at most a page, which bounds what the looper holds.
        let fetching = self.nodes[id].driver.source().and_then(|driver| driver.puller.looper);
        let capacity = fetching.map_or(capacity, |looper| capacity.min(looper.limit));
        if !self.phase.takes_input() {
            self.nodes[id].pool_driver().pool.hurry(Duration::ZERO);
        } else if self.options.mode == Mode::Once {
            self.nodes[id].pool_driver().pool.hurry(ONCE_BATCH_TIME);
        }
        let ending = self.nodes[id].heeds_end().then(|| self.nodes.end_of_input(id)).flatten();
        while let Some(task) =
            self.at_pool(id, |pool, cx| pool.poll_task(capacity, ending.is_some(), cx))?
        {
            self.assign_task(id, task);
        }
        let node = &mut self.nodes[id];
        if let Some(inflow) = ending.filter(|_| {
            node.pool_driver().pool.inbox.is_empty() && !node.pool_driver().pool.awaits_end()
        }) {
            node.ledger.ended_at = inflow;
            self.pass_result.go_again();
        }
        Ok(true)
    }

    fn assign_task(&mut self, id: NodeId, task: Task) {
        let group = WorkerGroup(id, WorkerKind::Pool);
        let driver = self.nodes[id].pool_driver();
        driver.tasks_out += 1;
        self.pass_result.flowing = true;
        let then = move |core: &mut Core, (outcome, changes_keys)| {
            Ok(core.handle_task_outcome(id, outcome, changes_keys)?)
        };
        if let Some(worker) = driver.concurrent.clone() {
            let work = async move {
                let began = Instant::now();
                let (handler, elapsed) = (&*worker.handler, || began.elapsed());
                worker.report(perform_concurrently(task, handler, &worker.setup, elapsed).await)
            };
            return self.jobs.assign_future(group, work, then);
        }
        let stored = driver.checkpoints.partition_point(|(commit, _)| *commit <= self.commits.done);
        let committed = driver.checkpoints.drain(..stored).next_back();
        // A `finish` hook's state is in one instance.
        let most = if driver.pool.capabilities.keeps { 1 } else { driver.pool.settings.workers };
        if driver.workers > most {
            (most..driver.workers).for_each(|_| self.jobs.push(Action::Stop(group)));
            driver.workers = most;
        } else if driver.workers < driver.tasks_out.min(most) {
            self.spawn_pool_worker(id);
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
        self.jobs.assign(group, JobPriority::Normal, work, then);
    }

    fn handle_task_outcome(
        &mut self,
        id: NodeId,
        outcome: Outcome,
        changes_keys: bool,
    ) -> Stored<()> {
        self.nodes[id].record.changed.changes_keys |= changes_keys;
        let driver = self.nodes[id].pool_driver();
        driver.tasks_out -= 1;
        if outcome.awaits_commit() {
            driver.opens_at = self.commits.begun + 1;
        }
        let was_paused = driver.pool.outage().is_some();
        self.at_pool(id, |pool, cx| pool.handle_outcome(outcome, cx))?;
        let node = &self.nodes[id];
        if let Some(outage) =
            node.driver.pool().and_then(|it| it.pool.outage()).filter(|_| !was_paused)
        {
            let (node, error) = (node.name(), &outage.error);
            tracing::warn!(node, "the destination is unavailable, so deliveries wait: {error}");
        }
        Ok(())
    }

    /// Notes what the pool waits for.
    fn look_ahead(&mut self, id: NodeId) {
        let driver = self.nodes[id].pool_driver();
        let pool = &driver.pool;
        let starved = driver.tasks_out < pool.settings.workers && pool.awaits_commit();
        self.pass_result.awaits_commit |= starved && !pool.capabilities.is_bulk();
        let wake = pool.next_wake(self.now);
        // A message in back-off delays no stop.
        if wake <= self.now || self.phase.takes_input() {
            self.pass_result.expect_work_at(wake);
        }
        let is_impatient = self.options.mode == Mode::Once && self.phase.takes_input();
        let Some(outage) = pool.outage().filter(|_| is_impatient) else { return };
        let gives_up = pool
            .settings
            .retry
            .timeout()
            .map_or(NEVER, |timeout| outage.since.saturating_add(timeout));
        if gives_up <= self.now {
            let error = format!("the destination is still unavailable: {}", outage.error);
            self.fail_node(id, Error::failed, &error);
        } else {
            self.pass_result.wake_at(gives_up);
        }
    }

    fn spawn_pool_worker(&mut self, id: NodeId) {
        let is_closures = matches!(self.nodes[id].pool_driver().mode, PoolMode::Closures);
        let spawning = self.context_if_ready(id);
        if spawning.is_none() && !is_closures {
            return;
        }
        let node = &mut self.nodes[id];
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
        let factory = self.plan.factory.clone();
        let make = move || {
            let handler = spawning.map(|(spec, context)| factory.handler(&spec, &context));
            let mut handler = handler.transpose().map_err(Error::invalid)?;
            let opened =
                handler.as_mut().map(|handler| handler.open(checkpoint.as_deref(), interrupted));
            let checkpoint = opened.transpose().map_err(Error::invalid)?.flatten();
            let concurrent = handler.as_ref().and_then(|it| it.as_concurrent()).map(|handler| {
                Arc::new(Worker { handler, setup: setup.clone(), key_fields: key_fields.clone() })
            });
            Ok((Worker { handler, setup, key_fields }, (checkpoint, concurrent)))
        };
        self.jobs.spawn_worker(
            WorkerGroup(id, WorkerKind::Pool),
            make,
            move |core, (checkpoint, concurrent): (Option<Vec<u8>>, _)| {
                let node = &mut core.nodes[id];
                if is_first {
                    node.pool_driver().spawn_state = SpawnState::Ready;
                    node.pool_driver().concurrent = concurrent;
                    if node.pool_driver().pool.capabilities.sink && !is_closures {
                        node.ledger.checkpoint = checkpoint.or(node.ledger.checkpoint.take());
                        node.ledger.delivering = true;
                        node.pool_driver().opens_at = core.commits.begun + 1;
                    }
                }
                Ok(())
            },
        );
    }
}
