//! The state machine that owns every node.

pub(super) mod commit;
pub(super) mod context;
pub(super) mod disk_space;
pub(super) mod lifecycle;
pub(super) mod load;
pub(super) mod node;
pub(super) mod node_set;
pub(super) mod queues;
pub(super) mod reader;
pub(super) mod reload;
pub(super) mod replies;
pub(super) mod requests;
pub(super) mod routing;
mod schedule;
pub(super) mod scrap;
pub(super) mod spans;
pub(super) mod taps;
pub(super) mod topology;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::commit::Commits;
use self::disk_space::DiskSpace;
use self::lifecycle::{Phase, Stopping};
use self::node::Nodes;
use self::queues::Callers;
use self::reload::Reloading;
use self::replies::Replies;
use self::requests::LongPoll;
use self::schedule::{Conditions, Schedule};
use self::taps::Taps;
use super::exec::action::{Action, Event, JobResult, Jobs, PANICKED};
use super::nodes::{Driver, conveyor, pool, queue, retry, source};
use super::ops::status::Overview;
use super::remote::leases::{self, RemoteLeases};
use super::{Error, WorkerFactory};
use crate::config::Graph;
use crate::engine::backlog::NEVER;
use crate::engine::growth::SAMPLE_INTERVAL;
use crate::engine::rows::{NodeId, Stored};
use crate::message::{Millis, Scrap};
use crate::store::WriteSet;

/// The most sleeping nodes that an audit polls in one pass.
const AUDITED: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Run until told to stop.
    #[default]
    Serve,
    /// Stop when the sources are exhausted and nothing more can move.
    Once,
    /// Only answer requests about a store, whose config is not at hand.
    Offline,
    /// Run the shared nodes, for the keys of one partition of a cluster.
    Partition,
}

/// Is shown each piece of scrap as it is made, with its node's name. It must not block.
pub type ScrapObserver = Arc<dyn Fn(&str, &Scrap) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Options {
    pub mode: Mode,
    /// With one, a host without a store does not also keep its scrap in memory.
    pub on_scrap: Option<ScrapObserver>,
}

/// A graph, and what makes its workers.
#[derive(Clone)]
pub struct Plan {
    pub graph: Arc<Graph>,
    pub factory: Arc<dyn WorkerFactory>,
}

/// What one pass over the nodes has found.
#[derive(Clone, Copy)]
pub(super) struct PassResult {
    pub wake: Millis,
    /// Some node will have work at a later time, without any input from outside.
    pub expects_work: bool,
    /// More changes are on their way, so a commit gains by waiting for them.
    pub flowing: bool,
    /// A worker stands idle until the next commit.
    pub awaits_commit: bool,
}

impl Default for PassResult {
    fn default() -> Self {
        Self { wake: NEVER, expects_work: false, flowing: false, awaits_commit: false }
    }
}

impl PassResult {
    pub fn wake_at(&mut self, time: Millis) {
        self.wake = self.wake.min(time);
    }

    pub fn expect_work_at(&mut self, time: Millis) {
        self.wake_at(time);
        self.expects_work |= time != NEVER;
    }

    /// Something has moved, which may let something else move.
    pub fn go_again(&mut self) {
        self.expect_work_at(Millis::MIN);
        self.flowing = true;
    }
}

/// Every node and every message that waits between them. Only this writes to the store, so each
/// commit is a consistent cut through the whole graph.
///
/// Its executor hands it events, calls `advance`, carries out the actions that this returns, and
/// calls again at the next event or at `next_wake`. A driver gets a [`context::NodeContext`] of it,
/// and a request the methods in [`requests`].
pub struct Core {
    now: Millis,
    options: Options,
    plan: Plan,
    write_set: WriteSet,
    nodes: Nodes,
    /// The nodes whose replayed scrap a conveyor still waits for.
    returning: BTreeSet<NodeId>,
    callers: Callers,
    long_polls: Vec<LongPoll>,
    replies: Replies,
    taps: Taps,
    /// When old scrap was last looked for.
    expired_at: Option<Millis>,
    /// When the queues' backlogs were last measured.
    sampled_at: Millis,
    jobs: Jobs,
    schedule: Schedule,
    nodes_polled: u64,
    effects_applied: u64,
    /// Whether each pass checks the schedule, and panics if that is wrong.
    audits: bool,
    pass_result: PassResult,
    commits: Commits,
    disk_space: DiskSpace,
    remote_leases: RemoteLeases,
    /// What entered a partition's log before this time has come in. `NEVER` if it has no log.
    read_up_to: Millis,
    /// It has no nodes, and only waits for a stop while the store is out.
    is_placeholder: bool,
    phase: Phase,
    stopping: Stopping,
    reload: Option<Box<Reloading>>,
}

impl Core {
    /// The present, or in a partition the time up to which its log has been read.
    pub(super) fn input_time(&self) -> Millis {
        self.now.min(self.read_up_to)
    }

    /// The host's phase, unless a reload is restarting the node.
    fn phase_of(&self, id: NodeId) -> Phase {
        reload::phase_of(&self.nodes[id], self.phase, self.reload.as_deref())
    }

    pub(super) fn handle(&mut self, event: Event, now: Millis) {
        self.set_time(now);
        if self.phase != Phase::Stopped
            && let Err(error) = self.handle_event(event)
        {
            self.abort(error);
        }
    }

    fn handle_event(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Request(apply) => apply(self),
            Event::Done(job, result) if self.jobs.end(job) => self.handle_result(job.node, result),
            Event::Done(..) => Ok(()),
            Event::Committed(ends) => {
                self.commits.handle_done(&ends?, &mut self.nodes);
                self.disk_space.handle_commit_done();
                Ok(())
            }
            Event::Replanned(outcome) => self.end_reload(outcome),
            Event::Failed(error) => Err(error),
        }
    }

    fn handle_result(&mut self, id: NodeId, result: JobResult) -> Result<(), Error> {
        match result {
            JobResult::Source(done) => self.change(id, |cx| source::handle_done(cx, done))?,
            JobResult::Pool(done) => self.drive(id, |cx| pool::handle_done(cx, done))?,
            JobResult::Conveyor(done) => self.drive(id, |cx| conveyor::handle_done(cx, done))?,
            JobResult::Retry(done) => self.change(id, |cx| retry::handle_done(cx, done))?,
            JobResult::CursorChecked(checked) => self.change(id, |cx| checked.apply(cx))??,
            JobResult::NotStarted(Error::Invalid { error }) => {
                self.fail_node(id, Error::invalid, &error)
            }
            JobResult::NotStarted(error) => return Err(error),
            JobResult::Panicked => self.fail_node(id, Error::failed, PANICKED),
        }
        Ok(())
    }

    /// Starts whatever can start.
    pub(super) fn advance(&mut self, now: Millis) -> Vec<Action> {
        self.set_time(now);
        self.pass_result = PassResult::default();
        if self.phase != Phase::Stopped
            && let Err(error) = self.pass()
        {
            self.abort(error);
        }
        self.jobs.take_actions()
    }

    /// A clock that is set back must not make a wait longer, so each wait moves back with it. A
    /// build's deadline is a moment and not a wait, and stays where it is. A leap forwards cannot be
    /// told from time in which the host was not running, and counts as that.
    fn set_time(&mut self, now: Millis) {
        let by = std::mem::replace(&mut self.now, now).saturating_sub(now);
        if by <= 0 {
            return;
        }
        self.stopping.set_back(by);
        self.reload.iter_mut().for_each(|reload| reload.set_back(by));
        self.callers.set_back(by);
        self.long_polls.iter_mut().for_each(|long_poll| long_poll.set_back(by));
        self.remote_leases.set_back(by);
        for id in self.nodes.ids(|_| true) {
            self.nodes[id].driver.set_back(by, now, &mut self.write_set);
        }
    }

    pub(super) fn next_wake(&self) -> Millis {
        self.pass_result.wake
    }

    /// It sets no timer, as no backlog grows without a pass.
    fn sample_backlogs(&mut self) {
        if (self.sampled_at..self.sampled_at + SAMPLE_INTERVAL).contains(&self.now) {
            return;
        }
        self.sampled_at = self.now;
        for id in self.nodes.ids(|node| node.driver.queue().is_some()) {
            if let Some(node) = self.nodes.unmarked(id) {
                let backlog = node.inbox().map_or(0, |inbox| inbox.len());
                node.growth.handle_sample(backlog, self.now);
            }
        }
    }

    fn pass(&mut self) -> Result<(), Error> {
        self.pass_result.wake_at(self.disk_space.poll(&self.write_set, self.now)?);
        self.end_returns()?;
        self.expire_scrap()?;
        self.poll_nodes()?;
        if !self.phase.is_closing() {
            leases::take_back_lapsed(self)?;
        }
        self.serve_queues()?;
        self.serve_long_polls()?;
        self.sample_backlogs();
        self.poll_reload()?;
        if self.phase != Phase::Starting
            && let Some(commit) = self.commits.poll(
                &mut self.nodes,
                &mut self.write_set,
                &mut self.pass_result,
                self.now,
            )
        {
            self.disk_space.handle_commit_begun(commit.changes().bytes());
            self.jobs.push(Action::Commit(commit));
        }
        self.consider_stop()
    }

    /// Polls the nodes that are ready, in the order of the config. One that is woken after its turn
    /// waits for the next pass.
    fn poll_nodes(&mut self) -> Stored<()> {
        if self.nodes.take_rewired() {
            self.schedule = Schedule::new(&self.nodes);
        }
        self.schedule.handle_time(self.now);
        self.wake_changed(None);
        let (mut next, mut actions) = (0, self.jobs.take_actions());
        while let Some(&rank) = self.schedule.ready.range(next..).next() {
            let id = self.schedule.slots[rank].0;
            self.nodes_polled += 1;
            self.nodes.record_reads(id);
            let (result, has_acted) = self.poll_node(id, &mut actions)?;
            self.schedule.handle_result(rank, result);
            if has_acted || result.awaits_commit || self.is_restless(id) {
                drop(self.nodes.take_reads());
            } else {
                self.schedule.sleep(rank, self.nodes.take_reads());
            }
            // A poll borrows its own node whether or not it changes that.
            self.wake_changed((!has_acted).then_some(id));
            next = rank + 1;
        }
        self.schedule.report(&mut self.pass_result);
        if self.audits {
            self.audit()?;
        }
        actions.into_iter().for_each(|action| self.jobs.push(action));
        Ok(())
    }

    /// Wakes the nodes that have changed, other than `unchanged`, and those that have read them.
    fn wake_changed(&mut self, unchanged: Option<NodeId>) {
        while let Some(id) = self.nodes.pop_changed() {
            if Some(id) != unchanged {
                self.schedule.handle_change(id);
            }
        }
        self.schedule.handle_conditions(Conditions {
            phase: self.phase,
            restart: self.reload.as_ref().map(|reload| reload.phase()),
            is_congested: self.is_congested(),
            has_disk_space: self.disk_space.has_room(0, &self.write_set),
        });
    }

    /// Whether the node waits for something that wakes nobody, and so must be polled in each pass.
    fn is_restless(&self, id: NodeId) -> bool {
        let driver = &self.nodes[id].driver;
        // In a partition, a deadline that is past waits for the log to be read up to it.
        let awaits_log = |deadline| self.input_time() < deadline && deadline <= self.now;
        driver.awaits_commit()
            || driver.conveyor().is_some_and(|it| awaits_log(it.stats.next_deadline))
            || driver.pool().is_some_and(|it| it.pool.may_shed())
    }

    /// Returns what the node has said, and whether it has done anything. Its jobs go to `actions`.
    fn poll_node(&mut self, id: NodeId, actions: &mut Vec<Action>) -> Stored<(PassResult, bool)> {
        let before = (self.effects_applied, actions.len());
        let of_others = std::mem::take(&mut self.pass_result);
        self.poll_driver(id)?;
        self.sweep_state(id)?;
        let result = std::mem::replace(&mut self.pass_result, of_others);
        actions.extend(self.jobs.take_actions());
        let after = (self.effects_applied, actions.len());
        Ok((result, result.wake <= self.now || after != before))
    }

    fn poll_driver(&mut self, id: NodeId) -> Stored<()> {
        match &self.nodes[id].driver {
            _ if self.nodes[id].failure.is_some() || !self.nodes.is_active(id) => Ok(()),
            Driver::None => Ok(()),
            Driver::Source(_) => self.change(id, source::poll),
            Driver::Pool(_) => self.drive(id, pool::poll),
            Driver::Looper(..) => {
                self.drive(id, pool::poll)?;
                self.change(id, source::poll)
            }
            Driver::Conveyor(driver) => {
                if driver.has_blocked_callers()
                    && driver.is_ready()
                    && self.phase_of(id).lets_work(true)
                {
                    self.admit_placements(id)?;
                }
                self.drive(id, conveyor::poll)
            }
            Driver::Queue(_) => self.drive(id, queue::poll),
            Driver::Retry(_) => self.change(id, retry::poll),
        }
    }

    /// Removes state that has expired or was cleared.
    fn sweep_state(&mut self, id: NodeId) -> Stored<()> {
        let next = self.nodes[id].state.next_sweep();
        if next == NEVER || self.phase != Phase::Running || self.is_congested() {
            return Ok(());
        }
        if next <= self.now {
            self.nodes[id].state.sweep(self.now, &mut self.write_set)?;
        }
        self.pass_result.wake_at(self.nodes[id].state.next_sweep());
        Ok(())
    }

    /// Checks that sleeping nodes have nothing to do. One that has goes by something that does not
    /// wake it.
    fn audit(&mut self) -> Stored<()> {
        let count = self.schedule.slots.len();
        for offset in 0..count.min(AUDITED) {
            let rank = (self.nodes_polled as usize + offset) % count;
            if !self.schedule.ready.contains(&rank) {
                let (id, last) = self.schedule.slots[rank];
                let (result, has_acted) = self.poll_node(id, &mut Vec::new())?;
                assert!(
                    !has_acted && !result.awaits_commit && result.flowing == last.flowing,
                    "nothing has woken `{}`",
                    self.nodes[id].shown_name()
                );
                self.wake_changed(Some(id));
            }
        }
        Ok(())
    }

    /// Has it check its schedule in each pass, if this is a debug build.
    pub(super) fn audited(self) -> Self {
        Self { audits: cfg!(debug_assertions), ..self }
    }

    pub(super) fn nodes_polled(&self) -> u64 {
        self.nodes_polled
    }

    /// Lets it begin commits, or has them wait for an executor that is not ready for another.
    pub(super) fn allow_commits(&mut self, are_allowed: bool) {
        self.commits.are_held = !are_allowed;
    }

    /// Says that a partition has been sent what entered its log before `time`.
    pub(super) fn handle_read(&mut self, time: Millis) {
        self.read_up_to = self.read_up_to.max(time);
    }

    pub(super) fn is_congested(&self) -> bool {
        commit::is_congested(&self.write_set)
    }

    pub(super) fn overview(&self) -> Overview<'_> {
        let (mode, stored, disk) = (self.options.mode, self.is_durable(), self.disk_space.status());
        Overview { nodes: &self.nodes, now: self.now, mode, stored, disk }
    }

    pub(super) fn is_durable(&self) -> bool {
        self.write_set.store().is_durable()
    }
}
