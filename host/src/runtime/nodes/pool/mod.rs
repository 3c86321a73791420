//! Drives stages, sinks, the working half of loopers, and the hidden stations.

mod key_watch;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use self::key_watch::KeyWatch;
use crate::config::Kind;
use crate::engine::backlog::NEVER;
use crate::engine::chain::{Callback, Chain, chain_of};
use crate::engine::lanes::KEYLESS;
use crate::engine::pipeline::{Desk, Effect, Nature, Station, Task, WorkerSetup, perform};
use crate::engine::queue::Halt;
use crate::engine::roles::{Crash, DEFAULT_OUTPUT, Fault, Handled, Handler};
use crate::engine::rows::{NodeId, Stored};
use crate::engine::settings::{self, WorkSettings};
use crate::message::{Batch, Id};
use crate::runtime::core::node::{Node, in_force};
use crate::runtime::exec::action::{Crew, Lane, Order, Staffing, Stopwatch, Trade};
use crate::runtime::remote::leases::lender_work;
use crate::runtime::{Core, Error, Flow, Mode};

/// What a station does with its messages.
pub(in crate::runtime) enum Duty {
    /// Gives them to the handlers that the config names.
    Work,
    /// Gives them to the closures that came with them.
    Closures,
    /// Sends them on as they are, as a looper without a task function does.
    Relay,
    /// Gives each to the first of these that is free. `buffer` is the smallest of theirs.
    Any { targets: Vec<String>, buffer: Option<usize> },
    /// Lends them to whoever takes them to the node, which is in another core.
    Lend,
    /// Keeps them, as the config no longer has the node.
    Keep,
}

pub(in crate::runtime) struct Post {
    pub station: Station,
    pub duty: Duty,
    pub staffing: Staffing,
    workers: usize,
    tasks_out: usize,
    /// No task goes out until this many commits are done, the last with the sink's checkpoint.
    opens_at: u64,
    /// The checkpoints that the sink has not heard are on disk, each with the number of its commit.
    checkpoints: VecDeque<(u64, Vec<u8>)>,
}

impl Post {
    /// Whether it holds messages for the first of several readers that is free.
    pub fn waits_for_reader(&self) -> bool {
        matches!(self.duty, Duty::Any { .. }) && !self.station.inbox.is_empty()
    }
}

struct Hand {
    /// `None` runs closures.
    handler: Option<Box<dyn Handler>>,
    setup: WorkerSetup,
    changes_keys: Arc<AtomicBool>,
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
                        worn: false,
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

impl Core {
    pub(in crate::runtime) fn attach_station(&mut self, id: NodeId, mut duty: Duty) -> Stored<()> {
        let node = &mut self.nodes[id];
        let mut nature = node.spec.as_ref().map(|spec| self.staff.nature(spec)).unwrap_or_default();
        let mut settings = WorkSettings::default();
        match (node.spec.as_ref().map(|spec| &spec.kind), &duty) {
            // A shared node keeps the order of all that it gets, and the others that of each key.
            (_, Duty::Lend) => {
                (settings, nature) = lender_work(node.spec.as_ref().is_some_and(|it| it.shared))
            }
            (Some(Kind::Stage(stage)), _) => settings = stage.work.clone(),
            (Some(Kind::Sink(sink)), _) => settings = sink.work.clone(),
            (Some(Kind::Looper(looper)), _) => {
                let (work, changed) = (&looper.work, &mut node.record.changed);
                let workers = in_force(&mut changed.workers, &work.workers).unwrap_or(work.workers);
                let buffer = in_force(&mut changed.buffer, &work.buffer).unwrap_or(work.buffer);
                settings = WorkSettings { workers, buffer, ..work.clone() };
                duty = if looper.task_function.is_some() { Duty::Work } else { Duty::Relay };
            }
            (_, Duty::Any { buffer, .. }) => settings.buffer = buffer.unwrap_or(settings.buffer),
            (_, Duty::Closures) => {
                nature = Nature { sink: true, outward: true, ..Nature::default() };
                settings.order = settings::Order::None;
            }
            _ => {}
        }
        let mut effects = Vec::new();
        let mut desk = Desk {
            now: self.now,
            rows: &mut self.draft,
            books: &mut node.ledger.books,
            effects: &mut effects,
        };
        let mut station = Station::load(id, settings, nature, &mut desk)?;
        for (_, queue, ticket) in station.tickets() {
            self.nodes[queue].line().queue.recover_offspring(ticket);
        }
        let in_error =
            |node: &&Node| node.line.as_ref().is_some_and(|it| it.queue.error().is_some());
        for queue in self.nodes.iter().filter(in_error) {
            station.freeze(queue.id, true);
        }
        let staffing = if matches!(duty, Duty::Work | Duty::Closures) {
            Staffing::Vacant
        } else {
            Staffing::Ready
        };
        self.nodes[id].post = Some(Box::new(Post {
            station,
            duty,
            staffing,
            workers: 0,
            tasks_out: 0,
            opens_at: 0,
            checkpoints: VecDeque::new(),
        }));
        self.stations.push(id);
        self.apply_effects(id, effects)
    }

    /// Calls a station, and then does what it asks.
    pub(in crate::runtime) fn at_station<T>(
        &mut self,
        id: NodeId,
        call: impl FnOnce(&mut Station, &mut Desk<'_>) -> Stored<T>,
    ) -> Stored<T> {
        let node = &mut self.nodes[id];
        let mut effects = Vec::new();
        let mut desk = Desk {
            now: self.now,
            rows: &mut self.draft,
            books: &mut node.ledger.books,
            effects: &mut effects,
        };
        let returned =
            call(&mut node.post.as_mut().expect("the node has a station").station, &mut desk)?;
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
                    self.show_taps(id, Flow::Out, &parcel.batch);
                    let chain = self.nodes[id].route(&output).cloned().unwrap_or_default();
                    self.deliver(&chain, parcel)?;
                }
                Effect::Continue { chain, parcel } => self.deliver(&chain, parcel)?,
                Effect::Scrap(_) => unreachable!("scrap is stored first"),
                Effect::Release { queue, tickets } => {
                    let node = &mut self.nodes[queue];
                    node.ledger.books.passed +=
                        node.line().queue.finish_offspring(&tickets, &mut self.draft) as u64;
                    self.stir(queue);
                }
                Effect::Hold { queue, lane, held } => {
                    self.nodes[queue].line().queue.hold(lane, held);
                    self.stir(queue);
                }
                Effect::Halt { queue, seq, ticket, error } => {
                    let is_news =
                        self.options.mode != Mode::Offline && !self.nodes[queue].is_relay();
                    if let Some(error) = error.as_ref().filter(|_| is_news) {
                        let key = self.key_at(queue, ticket.seq)?;
                        let queue = self.nodes[queue].name();
                        tracing::warn!(
                            node = self.nodes[id].owner(),
                            key = Some(&*key).filter(|key| !key.is_empty()),
                            queue,
                            "a delivery has failed for good, and waits for `host queue resolve-error`: {error}"
                        );
                    }
                    let halts = &mut self.nodes[queue].line().queue.halts;
                    _ = match error {
                        Some(error) => halts.insert((id, seq), Halt { ticket, error }),
                        None => halts.remove(&(id, seq)),
                    };
                    if ticket.lane == KEYLESS {
                        self.spread_error(queue);
                    }
                    self.stir(queue);
                }
                Effect::Checkpoint(checkpoint) => {
                    let (commit, post) = (self.commits.begun + 1, self.nodes[id].post());
                    post.checkpoints.pop_back_if(|(earlier, _)| *earlier == commit);
                    post.checkpoints.push_back((commit, checkpoint.clone()));
                    self.nodes[id].ledger.checkpoint = Some(checkpoint)
                }
                Effect::PipeClosed => self.stop_quietly(),
                Effect::Broken(error) => self.fail_node(id, Error::failed, &error),
            }
        }
        Ok(())
    }

    pub(in crate::runtime) fn pump_station(&mut self, id: NodeId) -> Stored<()> {
        let node = &self.nodes[id];
        let post = node.post.as_ref().expect("the node has a station");
        let is_closures = matches!(post.duty, Duty::Closures);
        self.outlook.flowing |= post.tasks_out > 0;
        if post.staffing == Staffing::Vacant && !(is_closures && post.station.inbox.is_empty()) {
            self.hire_hand(id);
            return Ok(());
        }
        if matches!(post.duty, Duty::Lend) {
            return Ok(());
        }
        let idles = post.station.inbox.is_empty()
            && !post.station.awaits_end()
            && !post.station.nature.keeps;
        let works = self.phase.lets_work(is_closures || !self.is_durable())
            && !node.record.changed.suspended;
        if idles || !works || post.staffing != Staffing::Ready {
            return Ok(());
        }
        if self.commits.done < post.opens_at {
            self.outlook.awaits_commit = true;
            return Ok(());
        }
        let was_full = post.station.refill() == 0;
        let has_room = match &post.duty {
            Duty::Relay => {
                let chain = node.route(DEFAULT_OUTPUT).cloned().unwrap_or_default();
                self.relay(id, self.room_downstream(id), chain)?
            }
            Duty::Any { targets, .. } => {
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
        if has_room {
            self.look_ahead(id);
        }
        if was_full && self.nodes[id].post().station.refill() > 0 {
            // Its senders may have had their turn in this pass.
            self.outlook.go_again();
        }
        Ok(())
    }

    /// How many messages the node `name` would start on at once.
    fn appetite_of(&self, from: NodeId, name: &str) -> usize {
        match self.nodes.get(name).and_then(|node| node.post.as_ref()) {
            Some(post) if post.staffing != Staffing::Ready || post.station.waiting() > 0 => 0,
            Some(post) if post.station.outage().is_some() => 0,
            Some(post) => post.station.appetite().min(self.room_at(from, name)),
            None => self.room_at(from, name),
        }
    }

    /// Returns whether there was room.
    fn relay(&mut self, id: NodeId, room: usize, chain: Chain) -> Stored<bool> {
        self.at_station(id, |station, desk| station.relay(room, chain, desk))?;
        Ok(room > 0)
    }

    /// Returns whether there was room.
    fn give_tasks(&mut self, id: NodeId) -> Stored<bool> {
        let room = self.room_downstream(id);
        if room == 0 {
            return Ok(false);
        }
        if self.at_station(id, Station::release_finished)? {
            self.outlook.go_again();
            return Ok(true);
        }
        // A looper's worker takes at most a page, which bounds what the looper holds.
        let fetching = self.nodes[id].feed.as_ref().and_then(|feed| feed.puller.looper);
        let room = fetching.map_or(room, |looper| room.min(looper.limit));
        let ending = self.nodes[id].heeds_end().then(|| self.end_of_input(id)).flatten();
        while let Some(task) =
            self.at_station(id, |station, desk| station.poll_task(room, ending.is_some(), desk))?
        {
            self.assign_task(id, task);
        }
        let node = &mut self.nodes[id];
        if let Some(inflow) = ending
            .filter(|_| node.post().station.inbox.is_empty() && !node.post().station.awaits_end())
        {
            node.ledger.ended_at = inflow;
            self.outlook.go_again();
        }
        Ok(true)
    }

    fn assign_task(&mut self, id: NodeId, task: Task) {
        let crew = Crew(id, Trade::Station);
        let post = self.nodes[id].post();
        post.tasks_out += 1;
        let stored = post.checkpoints.partition_point(|(commit, _)| *commit <= self.commits.done);
        let committed = post.checkpoints.drain(..stored).next_back();
        // A `finish` hook's state is in one instance.
        let most = if post.station.nature.keeps { 1 } else { post.station.settings.workers };
        if post.workers > most {
            self.orders.extend((most..post.workers).map(|_| Order::Dismiss(crew)));
            post.workers = most;
        } else if post.workers < post.tasks_out.min(most) {
            self.hire_hand(id);
        }
        self.outlook.flowing = true;
        let work = move |hand: &mut Hand, stopwatch: Stopwatch<'_>| {
            let outcome = match (&mut hand.handler, &task) {
                (Some(handler), _) => {
                    committed.iter().for_each(|(_, checkpoint)| handler.committed(checkpoint));
                    perform(task, &mut **handler, &hand.setup, stopwatch)
                }
                (None, Task::Handle { route, .. }) => {
                    let mut closure = Closure(route.callback.clone());
                    perform(task, &mut closure, &hand.setup, stopwatch)
                }
                (None, _) => perform(task, &mut Closure(None), &hand.setup, stopwatch),
            };
            (outcome, hand.changes_keys.load(Relaxed))
        };
        self.assign(crew, Lane::InTurn, work, move |core, (outcome, changes_keys)| {
            core.nodes[id].record.changed.changes_keys |= changes_keys;
            let post = core.nodes[id].post();
            post.tasks_out -= 1;
            let was_paused = post.station.outage().is_some();
            core.at_station(id, |station, desk| station.handle_outcome(outcome, desk))?;
            let node = &mut core.nodes[id];
            if let Some(error) =
                node.post().station.outage().filter(|_| !was_paused).map(|it| it.error.clone())
            {
                tracing::warn!(
                    node = node.name(),
                    "the destination is unavailable, so deliveries wait: {error}"
                );
            }
            Ok(())
        });
    }

    /// Notes what the station waits for.
    fn look_ahead(&mut self, id: NodeId) {
        let post = self.nodes[id].post();
        let station = &post.station;
        let starved = post.tasks_out < station.settings.workers && station.awaits_commit();
        self.outlook.awaits_commit |= starved && !station.nature.bulk;
        let wake = station.next_wake(self.now);
        // A message in back-off delays no stop.
        if wake <= self.now || self.phase.takes_input() {
            self.outlook.expect_work_at(wake);
        }
        let is_impatient = self.options.mode == Mode::Once && self.phase.takes_input();
        let Some(outage) = station.outage().filter(|_| is_impatient) else { return };
        let gives_up = station
            .settings
            .retry
            .patience()
            .map_or(NEVER, |patience| outage.since.saturating_add(patience));
        if gives_up <= self.now {
            let error = format!("the destination is still unavailable: {}", outage.error);
            self.fail_node(id, Error::failed, &error);
        } else {
            self.outlook.wake_at(gives_up);
        }
    }

    fn hire_hand(&mut self, id: NodeId) {
        let is_closures = matches!(self.nodes[id].post().duty, Duty::Closures);
        let hiring = self.context_if_ready(id);
        if hiring.is_none() && !is_closures {
            return;
        }
        let node = &mut self.nodes[id];
        let outputs = (!node.routes.is_empty())
            .then(|| node.routes.iter().map(|(name, _)| name.clone()).collect());
        let (maker, checkpoint, interrupted) =
            (Id::of(node.first_name()), node.ledger.checkpoint.clone(), node.ledger.delivering);
        let key_fields = node.losses.key_fields();
        let post = node.post();
        let setup = WorkerSetup {
            node: maker,
            nature: post.station.nature,
            order: post.station.settings.order,
            outputs,
        };
        let is_first = post.staffing == Staffing::Vacant;
        post.workers += 1;
        if is_first {
            post.staffing = Staffing::Hiring;
        }
        let staff = self.staff.clone();
        let make = move || {
            let handler = hiring.map(|(spec, context)| staff.handler(&spec, &context));
            let mut handler = handler.transpose().map_err(Error::invalid)?;
            let changes_keys = Arc::new(AtomicBool::new(false));
            if !key_fields.is_empty() {
                let seen = changes_keys.clone();
                handler = handler.map(|stage| Box::new(KeyWatch { stage, key_fields, seen }) as _);
            }
            let opened =
                handler.as_mut().map(|handler| handler.open(checkpoint.as_deref(), interrupted));
            Ok((
                Hand { handler, setup, changes_keys },
                opened.transpose().map_err(Error::invalid)?.flatten(),
            ))
        };
        self.hire(Crew(id, Trade::Station), make, move |core, checkpoint: Option<Vec<u8>>| {
            let node = &mut core.nodes[id];
            if is_first {
                node.post().staffing = Staffing::Ready;
                if node.post().station.nature.sink && !is_closures {
                    node.ledger.checkpoint = checkpoint.or(node.ledger.checkpoint.take());
                    node.ledger.delivering = true;
                    node.post().opens_at = core.commits.begun + 1;
                }
            }
            Ok(())
        });
    }
}
