//! A worker pool: the inbox of a stage, sink or looper, and the workers that empty it.
//!
//! Call [`WorkerPool::poll_task`] until it gives nothing, have a worker [`perform`] each task, and
//! hand each outcome to [`WorkerPool::handle_outcome`]. Call again at [`WorkerPool::next_wake`]. What
//! comes of the work is returned as [`Effect`]s, which must be committed together with `rows`.

mod counting;
mod finish;
mod outage;
mod remote;
mod resolve;
mod settle;
mod shed;
mod stateful;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

pub use self::counting::GATHER_OUTPUT;
pub use self::finish::FinishProgress;
use self::finish::FinishState;
pub use self::outage::Outage;
use self::settle::Finished;
pub use self::worker::{Outcome, Task, WorkerSetup, perform, perform_concurrently};
use super::backlog::{Backlog, NEVER, Parcel, Seq, Ticket};
use super::books::Books;
use super::chain::Chain;
use super::lanes::{LaneId, Lanes, Lease, Want, lane_for};
use super::pace::{Gate, Pace};
use super::roles::{Fault, FaultKind};
use super::rows::{NodeId, Rows, Stored};
use super::settings::{Batching, Order, WorkSettings};
use super::state::State;
use crate::message::{Batch, Millis, Scrap, millis};

/// The most bytes that may wait in a pipe, whatever its `buffer`.
const MAX_WAITING_SIZE: u64 = 32 << 20;
/// The most messages that a pool holds, those that wait for another try included.
const MAX_HELD: u64 = 1_000_000;
const MAX_HELD_SIZE: u64 = 1 << 30;
/// How many messages share their syncs, even on a disk where one takes all of a batch's time.
const LEAST_GROUP: usize = 128;

/// What a pool's handlers can do, and how they must be called.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    /// Its work is the delivery itself, so there is no result to hold back.
    pub sink: bool,
    /// It has effects outside the host, so it gets only what is on disk.
    pub outward: bool,
    pub delivery: Delivery,
    pub batch: Option<Batching>,
    /// It has a `finish` hook.
    pub keeps: bool,
}

/// How a handler works through the batch that it is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// A message at a time.
    #[default]
    Each,
    /// The same, as a [`Concurrent`](super::roles::Concurrent), whose workers need no thread each.
    Concurrent,
    /// In order, with syncs in common. It defers all that follows a fault.
    Grouped,
    /// All at once, at about the same cost whatever the size, as when a call ends in a sync.
    Bulk,
    /// In bulk, and all are sent before it learns of a failure. So a call gets no two messages that
    /// must keep their order.
    Pipelined,
    /// In bulk, as a [`Transactional`](super::roles::Transactional).
    Transactional,
}

impl Capabilities {
    pub fn is_bulk(&self) -> bool {
        matches!(self.delivery, Delivery::Bulk | Delivery::Pipelined | Delivery::Transactional)
    }
}

/// What the runtime must do for a pool.
#[derive(Debug)]
pub enum Effect {
    /// Send these by a named output.
    Emit {
        output: String,
        parcel: Parcel,
    },
    /// Send these on along their chain.
    Continue {
        chain: Chain,
        parcel: Parcel,
    },
    Scrap(Scrap),
    /// These messages are done, and none has failed.
    Passed(Arc<Batch>),
    /// These messages of a queue have one unfinished descendant less.
    Release {
        queue: NodeId,
        tickets: Vec<Ticket>,
    },
    /// What came of these messages of a queue has changed state, so it must not recall them.
    ChangedState {
        queue: NodeId,
        seqs: Vec<Seq>,
    },
    /// A key of a queue must wait, or may go on.
    Hold {
        queue: NodeId,
        lane: u64,
        held: bool,
    },
    /// The message `seq` has halted its key, or with no error, no longer does.
    Halt {
        queue: NodeId,
        seq: Seq,
        ticket: Ticket,
        error: Option<String>,
    },
    Checkpoint(Vec<u8>),
    PipeClosed,
    /// The pool cannot go on, and the run fails.
    Broken(String),
}

/// What a pool is given for each call: the time, and where its changes go.
pub struct PoolContext<'a> {
    pub now: Millis,
    pub rows: &'a mut dyn Rows,
    pub books: &'a mut Books,
    pub state: &'a mut State,
    pub effects: &'a mut Vec<Effect>,
}

#[derive(Debug)]
struct Job {
    lease: Lease,
    /// Whether its results wait for those of earlier jobs.
    in_order: bool,
    /// Whether it keeps its keys from other jobs.
    exclusive: bool,
    finished: Option<Finished>,
}

#[derive(Debug)]
pub struct WorkerPool {
    pub settings: WorkSettings,
    pub capabilities: Capabilities,
    pub inbox: Backlog,
    lanes: Lanes,
    jobs: BTreeMap<u64, Job>,
    next_job: u64,
    /// How many jobs are not finished, and the messages in those.
    at_workers: (usize, usize),
    /// How many jobs do not keep their keys from other jobs.
    sharing_jobs: usize,
    /// Since when messages have waited for a batch to fill.
    gathering_since: Option<Millis>,
    /// The failed messages that will be tried again, by when.
    due: BTreeSet<(Millis, Seq)>,
    /// The lane of each failed message, which it blocks.
    failed: HashMap<Seq, LaneId>,
    /// Results that wait behind a failed message of their lane.
    behind: HashMap<LaneId, Vec<Finished>>,
    /// How many messages those are the results of.
    behind_count: usize,
    /// The failed messages that become scrap if the try that they are in fails too.
    skipping: BTreeSet<Seq>,
    outage: Option<Outage>,
    /// The destination has asked to be sent nothing before this.
    throttled_until: Option<Millis>,
    successes: u64,
    /// How many attempts have failed since it was loaded.
    pub errors: u64,
    /// For each message that found the destination unavailable, `successes` at that time.
    suspects: HashMap<Seq, u64>,
    pace: Pace,
    /// The most messages in a task, at a stage with state.
    stride: usize,
    /// Some lane has several failed messages, from before its stage had state. They must not be
    /// tried side by side.
    is_serial: bool,
    gate: Option<Gate>,
    finish_state: Option<FinishState>,
}

impl WorkerPool {
    /// The effects put the queues that feed it back as they were.
    pub fn load(
        id: NodeId,
        inbox: Backlog,
        settings: WorkSettings,
        capabilities: Capabilities,
        cx: &mut PoolContext<'_>,
    ) -> Stored<Self> {
        let mut pool = Self {
            gate: settings.rate.map(Gate::new),
            settings,
            capabilities,
            inbox,
            lanes: Lanes::default(),
            jobs: BTreeMap::new(),
            next_job: 0,
            at_workers: (0, 0),
            sharing_jobs: 0,
            gathering_since: None,
            due: BTreeSet::new(),
            failed: HashMap::new(),
            behind: HashMap::new(),
            behind_count: 0,
            skipping: BTreeSet::new(),
            outage: None,
            throttled_until: None,
            successes: 0,
            errors: 0,
            suspects: HashMap::new(),
            pace: Pace::default(),
            stride: usize::MAX,
            is_serial: false,
            finish_state: FinishState::load(id, capabilities.keeps, cx.rows)?,
        };
        let retry_states: Vec<_> =
            pool.inbox.retry_states().map(|(seq, it)| (seq, it.clone())).collect();
        for (seq, retry_state) in retry_states {
            let lane = pool.lane_at(seq, cx.rows)?;
            pool.is_serial |= pool.has_state() && pool.lanes.is_blocked(lane);
            pool.lanes.take_out(seq, lane);
            pool.hold_failed(seq, lane, &retry_state, cx);
        }
        Ok(pool)
    }

    /// How many messages it holds, with the input that a `finish` hook keeps.
    pub fn held(&self) -> u64 {
        self.inbox.len() + self.finish_state.as_ref().map_or(0, FinishState::held)
    }

    /// How many messages wait for another try, or for someone to resolve them.
    pub fn failing(&self) -> usize {
        self.failed.len()
    }

    /// The error of the message that is next to be tried again.
    pub fn next_error(&self) -> Option<&str> {
        Some(&self.inbox.retry_state(self.due.first()?.1)?.error)
    }

    pub fn outage(&self) -> Option<&Outage> {
        self.outage.as_ref()
    }

    pub fn busy_workers(&self) -> usize {
        self.at_workers.0
    }

    /// How many messages wait in its pipe. One that is stuck behind its own key's failure is left
    /// out, so that it cannot keep other keys out.
    pub fn waiting(&self) -> u64 {
        let (_, working) = self.at_workers;
        let stuck = self.failed.len() + self.behind_count;
        let set_aside = if self.lanes.is_blocked(LaneId::SINGLE) { 0 } else { stuck };
        self.inbox.len().saturating_sub((working + set_aside) as u64 + self.lanes.stuck())
    }

    /// How many more messages senders may give it.
    pub fn capacity(&self) -> usize {
        let mut waiting = self.waiting();
        let waiting_size = u128::from(self.inbox.size()) * u128::from(waiting)
            / u128::from(self.inbox.len().max(1));
        if self.inbox.len() >= MAX_HELD.max(2 * self.settings.buffer as u64)
            || self.inbox.size() >= MAX_HELD_SIZE
            || waiting_size >= MAX_WAITING_SIZE.into()
        {
            return 0;
        }
        if self.settings.buffer == 0 {
            return if waiting == 0 { self.appetite() } else { 0 };
        }
        if self.capabilities.is_bulk() {
            // These wait for a commit and not for the sink, and larger commits are cheaper.
            waiting -= (self.inbox.end() - self.inbox.durable).min(waiting) / 16 * 15;
        }
        self.settings.buffer.saturating_sub(waiting as usize)
    }

    /// Its room, once that is worth a fetch.
    pub fn refill(&self) -> usize {
        Some(self.capacity())
            .filter(|capacity| *capacity >= self.settings.buffer / 2 || *capacity >= 2048)
            .unwrap_or(0)
    }

    /// How many messages its free workers would take now.
    pub fn appetite(&self) -> usize {
        let free = self.settings.workers.saturating_sub(self.busy_workers());
        if self.outage.is_some() { free.min(1) } else { free * self.batch_size() }
    }

    fn batch_size(&self) -> usize {
        let size = match self.capabilities {
            Capabilities { batch: Some(batch), .. } => batch.count,
            it if it.is_bulk() => 1 << 16,
            Capabilities { delivery: Delivery::Grouped, .. } => self.pace.size().max(LEAST_GROUP),
            _ => self.pace.size().min(self.stride),
        };
        self.gate.map_or(size, |gate| size.min(gate.burst()))
    }

    /// Whether it has messages that only a commit stands in the way of.
    pub fn awaits_commit(&self) -> bool {
        self.capabilities.outward && self.inbox.durable < self.inbox.end()
    }

    fn may_start(&self) -> bool {
        let Capabilities { sink, outward, keeps, .. } = self.capabilities;
        let settings = &self.settings;
        let takes_turns = (sink || self.has_state()) && settings.order == Order::Input;
        let serial = self.outage.is_some() || keeps || takes_turns || self.is_serial;
        // A spare job keeps a worker busy while its last outcome is being settled.
        let spare = !outward
            && !self.has_state()
            && !self.is_exclusive()
            && settings.buffer > 0
            && self.pace.size() > 16;
        let most = if serial { 1 } else { settings.workers + usize::from(spare) };
        // After a change from one worker to more, nothing says which keys the earlier jobs have.
        let could_overtake = self.is_exclusive() && self.sharing_jobs > 0;
        self.busy_workers() < most
            && self.jobs.len() < 4 * most
            && !could_overtake
            && !self.awaits_queue()
    }

    fn is_exclusive(&self) -> bool {
        self.settings.workers > 1
            && !self.frees_elements()
            && (self.capabilities.outward || self.settings.order == Order::Key)
    }

    /// Whether the elements of a split keep no order here, even behind a queue.
    fn frees_elements(&self) -> bool {
        self.settings.order == Order::None
            && self.settings.counting.as_ref().is_some_and(|it| !it.splits)
    }

    fn visible(&self) -> Seq {
        if self.capabilities.outward { self.inbox.durable } else { Seq::MAX }
    }

    /// The failed messages whose queue is not marked in error, by when they are due.
    fn retries(&self) -> impl Iterator<Item = (Millis, Seq)> {
        self.due.iter().copied().filter(|(_, seq)| !self.lanes.is_frozen(self.failed[seq].0))
    }

    /// When a failed message that is due at `due` may go.
    fn retry_time(&self, due: Millis) -> Millis {
        self.outage.as_ref().map_or(due, |outage| outage.admits_retry_at(due))
    }

    /// When the messages that wait may go as a batch: once it is full, or its time is up.
    fn batch_due(&self, now: Millis) -> Millis {
        let Some(batch) = self.capabilities.batch else { return now };
        // What is not yet on disk cannot be in a batch.
        let stored = self.inbox.len().saturating_sub(self.inbox.end() - self.inbox.durable);
        let ready = stored.saturating_sub(self.inbox.len() - self.waiting());
        let bytes = self.inbox.value_bytes() / self.inbox.len().max(1) * ready;
        let is_stalled = self.refill() == 0 && !self.awaits_commit();
        if ready >= batch.count as u64 || bytes >= batch.bytes as u64 || is_stalled {
            return now;
        }
        self.gathering_since.unwrap_or(now).min(now).saturating_add(millis(batch.time))
    }

    /// Has a batch that is not full wait no longer than `most`, as the run is about to end.
    pub fn hurry(&mut self, most: Duration) {
        self.capabilities.batch.iter_mut().for_each(|batch| batch.time = batch.time.min(most));
    }

    /// When it next has a task to give, if there is room downstream.
    pub fn next_wake(&self, now: Millis) -> Millis {
        if !self.may_start() || self.finish_state.as_ref().is_some_and(FinishState::is_occupied) {
            return NEVER;
        }
        let fresh = self.lanes.has_more(&self.inbox, self.visible());
        let admitted = self.outage.as_ref().map_or(now, Outage::admits_fresh_at);
        let fresh = if fresh { admitted.max(self.batch_due(now)) } else { NEVER };
        let retry = self.retries().next().map_or(NEVER, |(due, _)| self.retry_time(due));
        let gate = self.gate.map_or(now, |gate| gate.opens(now));
        fresh.min(retry).max(gate).max(self.throttled_until.unwrap_or(now)).max(now)
    }

    /// The next task, of at most `max` messages. `at_end` says that the end of input has reached it.
    pub fn poll_task(
        &mut self,
        max: usize,
        at_end: bool,
        cx: &mut PoolContext<'_>,
    ) -> Stored<Option<Task>> {
        self.shed_expired(cx)?;
        let has_input = !self.inbox.is_empty();
        if let Some(finish_state) = &mut self.finish_state
            && self.jobs.is_empty()
            && let Some(task) = finish_state.poll_task(has_input, at_end, self.pace.size(), cx)?
        {
            return Ok(Some(task));
        }
        let Some((id, lease)) = self.lease(max.min(self.batch_size()), cx)? else {
            return Ok(None);
        };
        let (route, tickets) = (lease.route.clone(), lease.tickets.clone());
        let seqs = lease.seqs.clone();
        let pieces = self.inbox.read(&seqs, cx.rows)?;
        let state = self.settings.state.map(|it| cx.state.begin(it, cx.now, cx.rows));
        Ok(Some(Task::Handle { id, pieces, route, tickets, state }))
    }

    /// Sends the next messages along `chain` as they are. It is the whole work of a pool without
    /// workers. Returns whether there were any.
    pub fn relay(&mut self, max: usize, chain: Chain, cx: &mut PoolContext<'_>) -> Stored<bool> {
        let Some((id, _)) = self.lease(max, cx)? else { return Ok(false) };
        let mut lease = self.end_job(id).lease;
        self.lanes.end(&mut lease);
        let batch = self.inbox.read(&lease.seqs, cx.rows)?.join();
        let origin = lease.route.origin.map(|origin| (origin, lease.tickets.clone()));
        let parcel = Parcel { batch, floor: lease.floor, origin };
        let chain = chain.iter().chain(&*lease.route.then).cloned().collect();
        cx.books.passed += lease.seqs.len() as u64;
        cx.effects.push(Effect::Continue { chain, parcel });
        self.retire(&lease.seqs, lease.route.origin, lease.tickets, cx)?;
        Ok(true)
    }

    fn lease(&mut self, max: usize, cx: &mut PoolContext<'_>) -> Stored<Option<(u64, &Lease)>> {
        let now = cx.now;
        let since = self.gathering_since.unwrap_or(now).min(now);
        self.gathering_since = (self.waiting() > 0).then_some(since);
        if max == 0 || self.next_wake(now) > now {
            return Ok(None);
        }
        let probing = self.outage.is_some() && !self.capabilities.is_bulk();
        let alone = probing || self.finish_state.as_mut().is_some_and(FinishState::wants_one);
        let allowance = self.gate.map_or(usize::MAX, |gate| gate.allowance(now));
        let want = Want {
            max: if alone { 1 } else { max.min(allowance) },
            max_size: match self.capabilities {
                // A size counts more than the values, so the handler sees to `bytes` itself.
                Capabilities { batch: Some(batch), .. } => batch.bytes + (8 << 20),
                it if it.is_bulk() => 8 << 20,
                _ => 128 << 10,
            },
            below: self.visible(),
            order: self.settings.order,
            exclusive: self.is_exclusive(),
            ignores_tickets: self.has_state(),
        };
        // A probe tries another message if there is one, in case the last was at fault after all.
        let fresh_first = probing && !self.outage.as_ref().is_some_and(Outage::repeats_first);
        let mut lease = if fresh_first { Lease::new() } else { self.lease_retries(&want, now) };
        if lease.seqs.is_empty() {
            lease = self.lanes.pick(&mut self.inbox, &want, cx.rows)?;
        }
        if lease.seqs.is_empty() && fresh_first {
            lease = self.lease_retries(&want, now);
        }
        if lease.seqs.is_empty() {
            return Ok(None);
        }
        if let Some(gate) = &mut self.gate {
            gate.spend(lease.seqs.len(), now);
        }
        let keyed =
            want.order == Order::Key || (lease.route.origin.is_some() && !self.frees_elements());
        let in_order =
            !self.capabilities.sink && (want.order == Order::Input || (keyed && !want.exclusive));
        let id = self.next_job;
        self.next_job += 1;
        self.at_workers = (self.at_workers.0 + 1, self.at_workers.1 + lease.seqs.len());
        self.sharing_jobs += usize::from(!want.exclusive);
        self.gathering_since = None;
        let job = Job { lease, in_order, exclusive: want.exclusive, finished: None };
        Ok(Some((id, &self.jobs.entry(id).or_insert(job).lease)))
    }

    fn lease_retries(&mut self, want: &Want, now: Millis) -> Lease {
        let mut lease = Lease::new();
        let due = self.retries().take_while(|&(due, seq)| {
            self.retry_time(due) <= now && lease.try_add(seq, &self.inbox, want)
        });
        due.collect::<Vec<_>>().iter().for_each(|entry| _ = self.due.remove(entry));
        lease
    }

    pub fn handle_outcome(&mut self, outcome: Outcome, cx: &mut PoolContext<'_>) -> Stored<()> {
        let awaits_commit = outcome.awaits_commit();
        let (id, batch, mut handled, writes, took) = match outcome {
            Outcome::Handled { id, batch, handled, writes, took } => {
                (id, batch, handled, writes.transpose()?, took)
            }
            Outcome::Kept(progress) => {
                return self
                    .finish_state
                    .as_mut()
                    .map_or(Ok(()), |it| it.handle_progress(progress, cx));
            }
        };
        // Counting what was not tried would make batches that mostly come back ever larger.
        let faults = handled.iter().flat_map(|handled| &handled.faults);
        let untried = faults.filter(|(_, fault)| fault.kind == FaultKind::Deferred).count();
        self.pace.observe(batch.len() - untried, took);
        self.observe_progress(batch.len() - untried, untried);
        if let Ok(handled) = &mut handled
            && writes.as_ref().is_some_and(|writes| cx.state.outdates(writes))
        {
            handled.faults.clear();
            handled.fail_from(0, &batch, &Fault::deferred());
        }
        let job = self.jobs.get_mut(&id).expect("an outcome answers a task");
        let handled = handled.unwrap_or_else(|crash| {
            let finish_state =
                self.finish_state.as_mut().expect("other workers pin a crash themselves");
            finish_state.handle_crash(crash, &batch)
        });
        if awaits_commit && handled.faults.len() == batch.len() {
            // The batch has had its wait, and comes back only for the sink's checkpoint.
            self.gathering_since = Some(Millis::MIN);
        }
        job.finished = Some(Finished::new(&job.lease, batch, handled, writes, cx.now));
        self.at_workers = (self.at_workers.0 - 1, self.at_workers.1 - job.lease.seqs.len());
        if !job.in_order {
            return self.settle_job(id, cx);
        }
        while let Some((&id, job)) = self.jobs.iter().find(|(_, job)| job.in_order)
            && job.finished.is_some()
        {
            self.settle_job(id, cx)?;
        }
        Ok(())
    }

    fn settle_job(&mut self, id: u64, cx: &mut PoolContext<'_>) -> Stored<()> {
        let Job { mut lease, finished, .. } = self.end_job(id);
        self.settle(finished.expect("the job is finished"), cx)?;
        self.lanes.end(&mut lease);
        Ok(())
    }

    fn end_job(&mut self, id: u64) -> Job {
        let job = self.jobs.remove(&id).expect("the job exists");
        self.sharing_jobs -= usize::from(!job.exclusive);
        if job.finished.is_none() {
            self.at_workers = (self.at_workers.0 - 1, self.at_workers.1 - job.lease.seqs.len());
        }
        job
    }

    /// Stops or resumes the messages of a queue, as it is marked in error or resolved.
    pub fn freeze(&mut self, queue: NodeId, frozen: bool) {
        self.lanes.freeze(queue, frozen);
    }

    /// Every message that it holds for a queue.
    pub fn tickets(&self) -> impl Iterator<Item = (Seq, NodeId, Ticket)> {
        let held =
            self.inbox.segments(0).filter_map(|(first, it)| Some((first, it, it.route.origin?)));
        held.flat_map(|(first, segment, origin)| {
            let pending =
                segment.tickets.iter().enumerate().filter(|(at, _)| !segment.is_done(*at));
            pending.map(move |(at, ticket)| (first + at as u64, origin.queue, *ticket))
        })
    }

    /// The messages of `queue` whose offspring are in a job, and so cannot be withdrawn.
    pub fn tickets_in_use(&self, queue: NodeId) -> impl Iterator<Item = &Ticket> {
        let leases = self.jobs.values().map(|job| &job.lease);
        leases
            .filter(move |lease| lease.route.origin.is_some_and(|it| it.queue == queue))
            .flat_map(|lease| &lease.tickets)
    }

    /// Drops what came of these messages of `queue`, which has taken them back. It looks for at most
    /// `most`, and returns how many it found.
    pub fn withdraw(
        &mut self,
        queue: NodeId,
        reclaimed: &BTreeSet<Seq>,
        most: usize,
        cx: &mut PoolContext<'_>,
    ) -> Stored<usize> {
        let found = self
            .tickets()
            .filter(|(_, from, ticket)| *from == queue && reclaimed.contains(&ticket.seq));
        let found: Vec<_> = found.take(most).map(|(seq, _, ticket)| (seq, ticket)).collect();
        for &(seq, ticket) in &found {
            let lane = match self.ordering(Some(&ticket)) {
                Some(ticket) => LaneId(queue, ticket.lane),
                None => self.lane_at(seq, cx.rows)?,
            };
            self.drop_result(seq, lane);
            self.lanes.take_out(seq, lane);
        }
        cx.books.received -= found.len() as u64;
        self.retire(&found.iter().map(|(seq, _)| *seq).collect::<Vec<_>>(), None, Vec::new(), cx)?;
        Ok(found.len())
    }

    /// Whether the end of input still has work to do here.
    pub fn awaits_end(&self) -> bool {
        self.finish_state.as_ref().is_some_and(FinishState::is_holding)
    }

    /// Sends on what a `finish` hook has made. Returns whether there was any.
    pub fn release_finished(&mut self, cx: &mut PoolContext<'_>) -> Stored<bool> {
        self.finish_state.as_mut().map_or(Ok(false), |finish_state| finish_state.release(cx))
    }

    fn lane_at(&mut self, seq: Seq, rows: &mut dyn Rows) -> Stored<LaneId> {
        let batch = self.inbox.read(&[seq], rows)?.join();
        let ticket = self.inbox.ticket(seq).map(|(_, ticket)| ticket);
        let route = &self.inbox.segment_of(seq).1.route;
        Ok(lane_for(route, self.ordering(ticket.as_ref()), self.settings.order, || {
            batch.get(0).key
        }))
    }

    pub fn save(&mut self, rows: &mut dyn Rows) {
        self.inbox.save(rows);
        if let Some(finish_state) = &mut self.finish_state {
            finish_state.save(rows);
        }
    }
}
