//! The state machine that owns every node.

pub(super) mod commit;
pub(super) mod disk_space;
pub(super) mod lifecycle;
pub(super) mod load;
pub(super) mod long_poll;
pub(super) mod node;
pub(super) mod node_set;
pub(super) mod reload;
pub(super) mod routing;
pub(super) mod scrap;
pub(super) mod taps;
pub(super) mod topology;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::commit::Commits;
use self::disk_space::DiskSpace;
use self::lifecycle::{Phase, Stopping};
use self::node::Nodes;
use self::reload::Reloading;
use self::taps::Taps;
use super::exec::action::{Action, Event, Jobs};
use super::nodes::Driver;
use super::nodes::queue::Callers;
use super::ops::status::Overview;
use super::remote::leases::RemoteLeases;
use super::{Error, WorkerFactory};
use crate::config::Graph;
use crate::engine::backlog::NEVER;
use crate::engine::rows::NodeId;
use crate::message::{Millis, Scrap};
use crate::store::WriteSet;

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
/// Its driver hands it events, calls `advance`, carries out the actions that this returns, and
/// calls again at the next event or at `next_wake`.
pub struct Core {
    pub(super) now: Millis,
    pub(super) options: Options,
    pub(super) plan: Plan,
    pub(super) write_set: WriteSet,
    pub(super) nodes: Nodes,
    /// The nodes whose replayed scrap a conveyor still waits for.
    pub(super) returning: BTreeSet<NodeId>,
    pub(super) callers: Callers,
    pub(super) taps: Taps,
    pub(super) jobs: Jobs,
    pub(super) pass_result: PassResult,
    pub(super) commits: Commits,
    pub(super) disk_space: DiskSpace,
    pub(super) remote_leases: RemoteLeases,
    /// What entered a partition's log before this time has come in. `NEVER` if it has no log.
    pub(super) read_up_to: Millis,
    /// It has no nodes, and only waits for a stop while the store is out.
    pub(super) is_placeholder: bool,
    pub(super) phase: Phase,
    pub(super) stopping: Stopping,
    pub(super) reload: Option<Box<Reloading>>,
}

impl Core {
    /// The present, or in a partition the time up to which its log has been read.
    pub(super) fn input_time(&self) -> Millis {
        self.now.min(self.read_up_to)
    }

    /// The host's phase, unless a reload is restarting the node.
    pub(super) fn phase_of(&self, id: NodeId) -> Phase {
        let restarting = self.reload.as_ref().and_then(|reload| reload.phase_of(&self.nodes[id]));
        restarting.filter(|_| !self.phase.is_closing()).unwrap_or(self.phase)
    }

    pub(super) fn handle(&mut self, event: Event, now: Millis) {
        self.set_time(now);
        if self.phase != Phase::Stopped
            && let Err(error) = event(self)
        {
            self.abort(error);
        }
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
        self.remote_leases.set_back(by);
        for id in self.nodes.ids(|_| true) {
            self.nodes[id].driver.set_back(by, now, &mut self.write_set);
        }
    }

    pub(super) fn next_wake(&self) -> Millis {
        self.pass_result.wake
    }

    fn pass(&mut self) -> Result<(), Error> {
        self.pass_result.wake_at(self.disk_space.poll(&self.write_set, self.now)?);
        self.end_returns()?;
        for at in 0..self.nodes.active.len() {
            let id = self.nodes.active[at];
            match self.nodes[id].driver {
                _ if self.nodes[id].failure.is_some() => {}
                Driver::None => {}
                Driver::Source(_) => self.poll_source(id),
                Driver::Pool(_) => self.poll_pool(id)?,
                Driver::Looper(..) => {
                    self.poll_pool(id)?;
                    self.poll_source(id);
                }
                Driver::Conveyor(_) => self.poll_conveyor(id)?,
                Driver::Queue(_) => self.poll_queue(id)?,
                Driver::Retry(_) => self.poll_retry(id),
            }
        }
        if !self.phase.is_closing() {
            self.serve_leases()?;
        }
        self.serve_queues()?;
        self.serve_long_polls()?;
        self.poll_reload()?;
        self.consider_commit();
        self.consider_stop()
    }

    pub(super) fn overview(&self) -> Overview<'_> {
        let (mode, stored, disk) = (self.options.mode, self.is_durable(), self.disk_space.status());
        Overview { nodes: &self.nodes, now: self.now, mode, stored, disk }
    }

    pub(super) fn is_durable(&self) -> bool {
        self.write_set.store().is_durable()
    }
}
