//! How a run starts and ends.

use super::node::Node;
use super::queues::Callers;
use crate::engine::clock::set_back;
use crate::engine::pipeline::WorkerPool;
use crate::engine::rows::NodeId;
use crate::message::Millis;
use crate::runtime::nodes::{conveyor, queue};
use crate::runtime::ops::status::{NodeState, NodeStatus};
use crate::runtime::request::failing_with;
use crate::runtime::{Core, Error, Mode};

/// How long a stop waits for work that no store would keep.
const DRAIN_MILLIS: Millis = 5000;
/// How long it then waits for the jobs that are out. As with a reload, that is longer than the
/// default timeout of a delivery.
const CLOSE_MILLIS: Millis = 60_000;
/// How long it waits for leases, whose messages a consumer may be just about to acknowledge.
const SETTLE_MILLIS: Millis = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::runtime) enum Phase {
    /// The first workers are being made.
    Starting,
    Running,
    /// Open builds have their time to finish, and callers may open no more.
    Finishing,
    /// Sources are no longer read, and only work that no store would keep goes on.
    Draining,
    /// The last jobs are coming in.
    Closing,
    Stopped,
}

impl Phase {
    pub fn takes_input(self) -> bool {
        matches!(self, Self::Running | Self::Finishing)
    }

    /// Whether work may start. It is `perishable` if a stop would cost its messages.
    pub fn lets_work(self, perishable: bool) -> bool {
        self.takes_input() || (self == Self::Draining && perishable)
    }

    pub fn is_closing(self) -> bool {
        self >= Self::Closing
    }
}

/// Why a run has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum End {
    /// It was told to stop.
    #[default]
    Stopped,
    /// Its sources are exhausted, and nothing more can move.
    Exhausted,
    /// The reader of standard output has gone.
    PipeClosed,
    Failed(Error),
}

/// What a run has done.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub end: End,
    /// Whether a store keeps what the nodes still hold.
    pub stored: bool,
    /// Whether no build was left open, and no part left waiting.
    pub builds_finished: bool,
    /// Each node as the run left it. Its books count this run alone, and balance with `carried`.
    pub nodes: Vec<NodeStatus>,
}

#[derive(Default)]
pub(in crate::runtime) struct Stopping {
    /// The first reason to stop, unless a failure came later.
    end: Option<End>,
    /// When the present phase is over.
    until: Millis,
    /// When leases are no longer waited for.
    settled_by: Option<Millis>,
    builds_finished: Option<bool>,
    /// It was aborted before any stop had begun.
    is_cut_short: bool,
}

impl Stopping {
    pub fn set_back(&mut self, by: Millis) {
        set_back(&mut self.until, by);
    }
}

impl Core {
    /// Lets open builds finish until `until`, and then stops. A second call can only hasten that.
    pub(in crate::runtime) fn stop(&mut self, until: Millis) {
        match self.phase {
            Phase::Starting => self.end_with(End::Stopped, Phase::Stopped),
            Phase::Running | Phase::Finishing if until <= self.now => {
                self.end_with(End::Stopped, Phase::Draining)
            }
            Phase::Running => (self.phase, self.stopping.until) = (Phase::Finishing, until),
            Phase::Finishing => self.stopping.until = self.stopping.until.min(until),
            _ => {}
        }
    }

    pub(super) fn stop_quietly(&mut self) {
        self.end_with(End::PipeClosed, Phase::Closing);
    }

    /// Halts one node of a host that serves, or fails the reload that is starting it. Any other run
    /// ends, and all else stops cleanly.
    pub(super) fn fail_node(&mut self, id: NodeId, kind: fn(String) -> Error, error: &str) {
        let is_starting = self.phase_of(id) == Phase::Starting;
        if self.options.mode != Mode::Once && !is_starting {
            return self.halt_node(id, error);
        }
        let node = &self.nodes[id];
        let error = kind(format!("{} `{}`: {error}", node.record.kind, node.shown_name()));
        if let Some(reload) = self.reload.as_mut().filter(|_| is_starting) {
            return reload.fail(error);
        }
        self.end_with(
            End::Failed(error),
            if self.phase == Phase::Starting { Phase::Stopped } else { Phase::Draining },
        );
    }

    fn halt_node(&mut self, id: NodeId, cause: &str) {
        let node = &mut self.nodes[id];
        if node.failure.is_some() {
            return;
        }
        tracing::error!(node = node.owner(), "it has halted, and waits for `host reload`: {cause}");
        node.failure = Some(cause.to_owned());
        if let Some((error, driver)) = node.halt_error().zip(node.driver.conveyor_mut()) {
            failing_with(error.clone(), || driver.turn_away(&error));
        }
    }

    /// Ends the run at once. Nothing more is committed, as memory may be ahead of the disk.
    pub(super) fn abort(&mut self, error: Error) {
        drop(self.jobs.take_actions());
        self.stopping.is_cut_short = self.phase <= Phase::Running;
        self.end_with(End::Failed(error), Phase::Stopped);
    }

    fn end_with(&mut self, end: End, phase: Phase) {
        let is_worse =
            matches!(end, End::Failed(_)) && !matches!(self.stopping.end, Some(End::Failed(_)));
        if self.stopping.end.is_none() || is_worse {
            self.stopping.end = Some(end);
        }
        if phase > self.phase {
            self.phase = phase;
            self.stopping.until =
                self.now + if phase == Phase::Closing { CLOSE_MILLIS } else { DRAIN_MILLIS };
        }
        self.pass_result.wake_at(self.now);
    }

    fn builds_finished(&self) -> bool {
        let mut conveyors = self.nodes.active().filter_map(|node| node.driver.conveyor());
        conveyors.all(|driver| driver.stats.open == 0 && driver.inbox.is_empty())
    }

    /// Whether no job is out, all is on disk, and the last pass found nothing to do now.
    pub(in crate::runtime) fn is_still(&self) -> bool {
        self.jobs.are_all_in()
            && self.commits.is_all_durable(&self.nodes, &self.write_set)
            && self.pass_result.wake > self.now
    }

    /// Whether there is nothing left for a run that ends with its input to wait for.
    fn is_exhausted(&self) -> bool {
        let nodes = || self.nodes.active();
        let all_read =
            || nodes().filter_map(|node| node.driver.source()).all(|it| it.puller.is_exhausted());
        // A source that is only held up by a full queue goes on when someone takes from that.
        let is_stuck = || {
            nodes().any(|node| {
                matches!(self.overview().state_of(node).0, NodeState::Halted | NodeState::Suspended)
            })
        };
        self.is_still() && !self.pass_result.expects_work && (all_read() || is_stuck())
    }

    pub(super) fn consider_stop(&mut self) -> Result<(), Error> {
        let is_overdue = self.stopping.until <= self.now;
        match self.phase {
            Phase::Starting if self.jobs.are_all_in() => {
                self.phase = Phase::Running;
                self.pass_result.wake_at(self.now);
            }
            Phase::Running | Phase::Finishing
                if self.options.mode == Mode::Once && self.is_exhausted() =>
            {
                self.end_with(End::Exhausted, Phase::Closing);
            }
            Phase::Finishing => {
                let has_flushed = self.commits.is_all_durable(&self.nodes, &self.write_set)
                    && !self.pass_result.flowing;
                if is_overdue || (self.builds_finished() && has_flushed) {
                    self.end_with(End::Stopped, Phase::Draining);
                }
                self.pass_result.wake_at(self.stopping.until);
            }
            Phase::Draining => {
                if is_overdue || self.is_still() {
                    self.end_with(End::Stopped, Phase::Closing);
                }
                self.pass_result.wake_at(self.stopping.until);
            }
            Phase::Closing if self.is_still() => match self.awaits_leases_until() {
                Some(time) => self.pass_result.wake_at(time),
                None => self.close()?,
            },
            Phase::Closing if is_overdue => self.give_up_on_jobs(),
            Phase::Closing => self.pass_result.wake_at(self.stopping.until),
            _ => {}
        }
        Ok(())
    }

    /// Leaves the work that is still out as a crash would: stored, and done again at the next start.
    /// A conveyor has the store open and must be waited for, and its plugins have timeouts.
    fn give_up_on_jobs(&mut self) {
        let is_stuck = |node: &Node| self.jobs.has_out(node.id) && node.driver.conveyor().is_none();
        for id in self.nodes.ids(is_stuck) {
            let (node, seconds) = (self.nodes[id].owner(), CLOSE_MILLIS / 1000);
            tracing::warn!(node, "it is still busy after {seconds}s, so the host stops without it");
            self.jobs.stop_workers(id);
            self.pass_result.wake_at(self.now);
        }
    }

    /// Without a host, the only leases are those of the command that is closing the store.
    fn awaits_leases_until(&mut self) -> Option<Millis> {
        let until = *self.stopping.settled_by.get_or_insert(self.now + SETTLE_MILLIS);
        let proxies =
            self.nodes.ids(|node| node.driver.queue().is_some_and(|it| it.queue.has_leases()));
        (self.options.mode != Mode::Offline && self.now < until && !proxies.is_empty())
            .then_some(until)
    }

    fn close(&mut self) -> Result<(), Error> {
        self.pass_result.wake_at(self.now);
        if self.stopping.builds_finished.is_some() {
            self.phase = Phase::Stopped;
            return Ok(());
        }
        self.stopping.builds_finished = Some(self.builds_finished());
        let abandons = !self.is_durable() && self.stopping.end != Some(End::PipeClosed);
        // What a `finish` hook has made must be downstream before the nodes there give up.
        for id in self.nodes.pools.clone() {
            while abandons && self.at_pool(id, WorkerPool::release_finished)? {}
        }
        for id in self.nodes.active_ids() {
            let node = &mut self.nodes[id];
            if node.driver.pool().is_some() {
                node.close_sink();
                if abandons {
                    self.at_pool(id, WorkerPool::abandon)?;
                }
            } else if abandons && node.driver.conveyor().is_some_and(|it| it.is_ready()) {
                self.drive(id, conveyor::abandon)?;
            }
        }
        let queues = self.nodes.ids(|node| abandons && node.driver.queue().is_some());
        Ok(queues.into_iter().try_for_each(|id| self.drive(id, queue::abandon))?)
    }

    /// Tells everyone who still waits that the host has stopped, as dropping the core would.
    pub(in crate::runtime) fn release_callers(&mut self) {
        (self.callers, self.replies) = (Callers::new(), Default::default());
        (self.long_polls, self.taps) = Default::default();
        for id in self.nodes.active_ids() {
            self.nodes[id].driver.release_callers();
        }
    }

    /// Whether it was aborted before any stop had begun.
    pub(in crate::runtime) fn is_cut_short(&self) -> bool {
        self.stopping.is_cut_short
    }

    /// How the run has ended, once it has.
    pub(in crate::runtime) fn summary(&self) -> Option<Summary> {
        (self.phase == Phase::Stopped).then(|| Summary {
            end: self.stopping.end.clone().unwrap_or_default(),
            stored: self.is_durable(),
            builds_finished: self
                .stopping
                .builds_finished
                .unwrap_or_else(|| self.builds_finished()),
            nodes: self.overview().node_statuses(true),
        })
    }
}
