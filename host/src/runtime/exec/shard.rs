//! Runs the core of one partition. It has no threads: its caller runs it for a moment, and
//! makes its commits durable.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::{Action, AnyWorker, Job, JobPriority, WorkerGroup};
use crate::engine::backlog::NEVER;
use crate::engine::rows::Rows;
use crate::message::Millis;
use crate::runtime::core::commit::Commit;
use crate::runtime::core::lifecycle::Phase;
use crate::runtime::core::requests::event_of;
use crate::runtime::singleton::SourceHealth;
use crate::runtime::{Core, End, Error, Mode, NodeStatus, Options, Pending, Plan, Request, now};
use crate::store::{Changes, Store};

/// How long it works before it commits, and lets other partitions have the thread.
const SLICE: Duration = Duration::from_millis(25);

pub struct Shard {
    core: Core,
    workers: BTreeMap<WorkerGroup, AnyWorker>,
    jobs: VecDeque<(WorkerGroup, Job)>,
    /// Of each singleton that this host runs.
    health: BTreeMap<String, SourceHealth>,
}

/// Changes that nobody hears of until they are handed to [`Shard::handle_durable`].
pub struct PendingCommit(Commit);

impl PendingCommit {
    pub fn changes(&self) -> &Changes {
        self.0.changes()
    }
}

impl Shard {
    /// Starts the shared nodes of `plan`. No deadline fires until it is told how far it has read.
    pub fn load(plan: &Plan, store: Arc<Store>) -> Result<Self, Error> {
        let options = Options { mode: Mode::Partition, ..Options::default() };
        let core = Core::load(plan, store, options, now())?;
        let (workers, jobs, health) = Default::default();
        let mut shard = Self { core, workers, jobs, health };
        while shard.core.phase() == Phase::Starting {
            shard.advance(false)?;
        }
        Ok(shard)
    }

    pub fn send<R: Request>(&mut self, request: R) -> Pending<R::Reply> {
        let (event, pending) = event_of(request);
        self.core.handle(event, now());
        pending
    }

    /// What is put here is committed together with what the requests so far have done.
    pub fn rows(&mut self) -> &mut dyn Rows {
        self.core.rows()
    }

    pub fn when_durable(&mut self, notice: impl FnOnce() + Send + 'static) {
        self.core.commits().when_durable(|outcome| outcome.iter().next().map_or((), |()| notice()));
    }

    /// Says that what entered its log before `time` has been sent, so deadlines up to then may fire.
    pub fn handle_read(&mut self, time: Millis) {
        self.core.handle_read(time.min(now()));
    }

    /// Whether a deadline has passed that waits for [`Self::handle_read`].
    pub fn is_held_back(&self) -> bool {
        let nodes = self.core.nodes().active();
        let conveyors =
            nodes.filter(|it| !it.record.changed.suspended).flat_map(|it| it.driver.conveyor());
        let deadlines = conveyors.map(|driver| driver.stats.next_deadline);
        deadlines.filter(|&it| it > self.core.input_time()).min().unwrap_or(NEVER)
            <= self.core.now()
    }

    /// Works for a moment. It commits only afterwards, so what is over by then is never written.
    pub fn work(&mut self, may_commit: bool) -> Result<Option<PendingCommit>, Error> {
        let began = Instant::now();
        self.advance(false)?;
        while self.next_wake() <= self.core.now() && began.elapsed() < SLICE {
            if let Some((group, job)) = self.jobs.pop_front() {
                let worker = self.workers.get_mut(&group).expect("a job is for a worker");
                let taken = Instant::now();
                self.core.handle(job(worker, &|| taken.elapsed()), now());
            }
            self.advance(false)?;
        }
        if may_commit { self.advance(true) } else { Ok(None) }
    }

    pub fn handle_durable(&mut self, PendingCommit(commit): PendingCommit) {
        self.core.handle(commit.run(), now());
    }

    fn advance(&mut self, may_commit: bool) -> Result<Option<PendingCommit>, Error> {
        self.core.allow_commits(may_commit);
        let mut pending = None;
        for action in self.core.advance(now()) {
            match action {
                Action::Commit(commit) => pending = Some(PendingCommit(commit)),
                Action::Spawn(group, make_worker) => {
                    let (worker, report) = make_worker();
                    self.workers.extend(worker.map(|worker| (group, worker)));
                    self.core.handle(report, now());
                }
                Action::Stop(group) => _ = self.workers.remove(&group),
                Action::StopAll(node) => {
                    self.workers.retain(|group, _| group.0 != node);
                    self.jobs.retain(|(group, _)| group.0 != node);
                }
                Action::Await(..) => unreachable!("a partition has no stage or sink"),
                Action::Work(group, JobPriority::Normal, job) => self.jobs.push_back((group, job)),
                Action::Work(group, JobPriority::Urgent, job) => self.jobs.push_front((group, job)),
            }
        }
        match self.core.summary().map(|summary| summary.end) {
            None => Ok(pending),
            Some(End::Failed(error)) => Err(error),
            Some(_) => Err(Error::Stopped),
        }
    }

    pub fn next_wake(&self) -> Millis {
        if self.jobs.is_empty() { self.core.next_wake() } else { Millis::MIN }
    }

    /// Whether so much waits for a commit that it should be sent no more.
    pub fn is_congested(&self) -> bool {
        self.core.is_congested()
    }

    /// Grants no more leases, and revokes the others. Returns whether any is still out.
    pub fn revoke_leases(&mut self) -> bool {
        self.core.remote_leases().revoke_all()
    }

    /// Whether it has nothing to do now, and all that it has done is durable.
    pub fn is_still(&self) -> bool {
        self.core.is_still()
    }

    /// Whether it must be loaded again for `plan` to be in force.
    pub fn is_outdated_by(&self, plan: &Plan) -> bool {
        self.core.is_outdated_by(plan)
    }

    pub fn handle_health(&mut self, health: SourceHealth) {
        if let Ok(id) = self.core.nodes().singleton(&health.status.name) {
            health.share_error(self.core.node_mut(id));
        }
        self.health.insert(health.status.name.clone(), health);
    }

    /// The shared nodes, and every other that has ever had a message.
    pub fn nodes(&self) -> Vec<NodeStatus> {
        let nodes =
            self.core.nodes().iter().filter(|it| !it.is_hidden() || it.ledger.books.received > 0);
        let statuses = nodes.map(|node| self.core.overview().node_status(node, false));
        let complete = |status: NodeStatus| match self.health.get(&status.name) {
            Some(health) => health.complete(status),
            None => status,
        };
        statuses.map(complete).collect()
    }
}
