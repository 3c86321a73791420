//! What a driver is given for each call, and the effects that it leaves for the core.

use std::borrow::Borrow;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::PassResult;
use super::commit::{Commits, is_congested};
use super::disk_space::DiskSpace;
use super::lifecycle::Phase;
use super::node::{Node, Nodes};
use super::queues::Callers;
use super::reload::{Reloading, phase_of};
use super::replies::Replies;
use super::spans::Spans;
use super::taps::Taps;
use super::topology::{Holdback, Holds};
use crate::engine::backlog::Parcel;
use crate::engine::chain::Chain;
use crate::engine::conveyor::MadeWhole;
use crate::engine::pipeline::{PoolContext, WorkerPool};
use crate::engine::rows::{NodeId, Stored};
use crate::message::{Batch, Millis, Scrap};
use crate::runtime::exec::action::Jobs;
use crate::runtime::nodes::conveyor::placements::Admitted;
use crate::runtime::nodes::pool;
use crate::runtime::nodes::queue::{self, QueueNews};
use crate::runtime::{Core, Error, Flow, Mode, WorkerFactory};
use crate::store::WriteSet;

/// What a driver wants done beyond its own node. The core does each in turn, once the call is over.
pub(in crate::runtime) enum Effect {
    Deliver(Chain, Parcel),
    /// The same for what a source has read, which may have a conveyor's keys already.
    DeliverFetched(Chain, Parcel),
    /// Store scrap whose messages the node's books already count as scrapped.
    Scrap(Vec<Scrap>),
    /// Store what a source could not read, and drop the scrap of the files that are `mended`.
    Unread {
        scrap: Vec<Scrap>,
        mended: Vec<String>,
    },
    /// Add a caller's messages to the conveyor. Any scrap that they bring back goes in first.
    Place(Box<Admitted>),
    /// Replay the conveyor's `incomplete` builds that lack nothing any more.
    MadeWhole(Vec<MadeWhole>),
    /// Tell a queue of messages that it has sent on.
    Tell(NodeId, QueueNews),
    /// The queue may have come into error, or out of it.
    ErrorChanged,
    /// Its messages can reach other nodes than before.
    RoutesChanged,
    PipeClosed,
    /// The node cannot go on, with this kind of error and this cause.
    Fail(fn(String) -> Error, String),
}

/// The one node that a driver may change.
pub(in crate::runtime) struct OwnNode<'a> {
    nodes: &'a mut Nodes,
    id: NodeId,
}

impl Deref for OwnNode<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.nodes[self.id]
    }
}

impl DerefMut for OwnNode<'_> {
    fn deref_mut(&mut self) -> &mut Node {
        &mut self.nodes[self.id]
    }
}

pub(in crate::runtime) struct NodeContext<'a> {
    pub id: NodeId,
    pub now: Millis,
    pub node: OwnNode<'a>,
    pub rows: &'a mut WriteSet,
    pub jobs: &'a mut Jobs,
    pub commits: &'a mut Commits,
    pub callers: &'a mut Callers,
    pub pass: &'a mut PassResult,
    effects: Vec<Effect>,
    pub replies: &'a mut Replies,
    taps: &'a mut Taps,
    disk_space: &'a DiskSpace,
    factory: &'a Arc<dyn WorkerFactory>,
    reload: Option<&'a Reloading>,
    host_phase: Phase,
    mode: Mode,
    input_time: Millis,
}

impl NodeContext<'_> {
    pub fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn scrap(&mut self, all: Vec<Scrap>) {
        self.effects.extend((!all.is_empty()).then_some(Effect::Scrap(all)));
    }

    pub fn fail(&mut self, kind: fn(String) -> Error, cause: &str) {
        self.push(Effect::Fail(kind, cause.to_owned()));
    }

    pub fn spans(&self) -> Spans<'_> {
        Spans::new(&**self.factory, &self.node, self.now)
    }

    /// Shows messages to the node's taps.
    pub fn show<B: Borrow<Batch> + Clone + Into<Arc<Batch>>>(&mut self, flow: Flow, batch: &B) {
        self.taps.show(&self.node, flow, batch);
    }

    /// Shows what a stage or a conveyor has made to its taps, and to the requests that wait for it.
    pub fn show_outputs<B: Borrow<Batch> + Clone + Into<Arc<Batch>>>(&mut self, batch: &B) {
        self.replies.handle_outputs(self.id, batch.borrow(), self.commits);
        self.show(Flow::Out, batch);
    }

    /// Tells the requests that these messages came of that they have failed `at` a node.
    pub fn fail_requests(&mut self, at: NodeId, failed: &Batch) {
        self.replies.handle_failures(at, failed.iter(), self.node.nodes, self.commits);
    }

    /// Has the queue's callers served at the end of this pass.
    pub fn mark_dirty(&mut self) {
        self.callers.mark_dirty(self.node.name());
    }

    pub fn nodes(&self) -> &Nodes {
        self.node.nodes
    }

    /// What waits upstream of a conveyor.
    pub fn look_upstream(&mut self, holds: &mut Holds) -> Stored<Holdback> {
        let (way, field) = (self.node.upstream.clone(), self.node.key_field().cloned());
        holds.look(&way, (self.id, field.as_ref()), self.node.nodes, self.rows, self.now, self.pass)
    }

    pub fn factory(&self) -> &Arc<dyn WorkerFactory> {
        self.factory
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn host_phase(&self) -> Phase {
        self.host_phase
    }

    /// The host's phase, unless a reload is restarting the node.
    pub fn phase(&self) -> Phase {
        phase_of(&self.node, self.host_phase, self.reload)
    }

    pub fn is_restarting(&self, node: &Node) -> bool {
        phase_of(node, self.host_phase, self.reload) != self.host_phase
    }

    /// See [`Core::input_time`].
    pub fn input_time(&self) -> Millis {
        self.input_time
    }

    pub fn is_durable(&self) -> bool {
        self.rows.store().is_durable()
    }

    pub fn is_congested(&self) -> bool {
        is_congested(self.rows)
    }

    pub fn has_disk_space(&self) -> bool {
        self.disk_space.has_room(0, self.rows)
    }

    /// How many messages the node may send, whichever of its outputs they take. Scrap never waits.
    pub fn capacity_downstream(&self) -> usize {
        let capacities =
            self.node.routes.iter().map(|(_, chain)| self.nodes().capacity_along(self.id, chain));
        if self.is_congested() { 0 } else { capacities.min().unwrap_or(usize::MAX) }
    }
}

impl Core {
    /// Has `call` work on the node `id`, and then does what that has asked for.
    pub(in crate::runtime) fn drive<T>(
        &mut self,
        id: NodeId,
        call: impl FnOnce(&mut NodeContext<'_>) -> Stored<T>,
    ) -> Stored<T> {
        let mut cx = NodeContext {
            id,
            now: self.now,
            input_time: self.input_time(),
            node: OwnNode { nodes: &mut self.nodes, id },
            rows: &mut self.write_set,
            jobs: &mut self.jobs,
            commits: &mut self.commits,
            callers: &mut self.callers,
            pass: &mut self.pass_result,
            effects: Vec::new(),
            replies: &mut self.replies,
            taps: &mut self.taps,
            disk_space: &self.disk_space,
            factory: &self.plan.factory,
            reload: self.reload.as_deref(),
            host_phase: self.phase,
            mode: self.options.mode,
        };
        let returned = call(&mut cx)?;
        cx.effects.into_iter().try_for_each(|effect| self.apply_effect(id, effect))?;
        Ok(returned)
    }

    /// The same for a call that cannot fail.
    pub(in crate::runtime) fn change<T>(
        &mut self,
        id: NodeId,
        call: impl FnOnce(&mut NodeContext<'_>) -> T,
    ) -> Stored<T> {
        self.drive(id, |cx| Ok(call(cx)))
    }

    /// The same for a call of the node's worker pool.
    pub(in crate::runtime) fn at_pool<T>(
        &mut self,
        id: NodeId,
        call: impl FnOnce(&mut WorkerPool, &mut PoolContext<'_>) -> Stored<T>,
    ) -> Stored<T> {
        self.drive(id, |cx| pool::call(cx, call))
    }

    fn apply_effect(&mut self, id: NodeId, effect: Effect) -> Stored<()> {
        self.effects_applied += 1;
        match effect {
            Effect::Deliver(chain, parcel) => self.deliver(&chain, parcel)?,
            Effect::DeliverFetched(chain, parcel) => self.deliver_fetched(id, &chain, parcel)?,
            Effect::Scrap(all) => self.store_scrap(id, all)?,
            Effect::Unread { scrap, mended } => self.scrap_fetched(id, scrap, &mended)?,
            Effect::Place(admitted) => {
                self.make_way_for_returns(id, &admitted.batch)?;
                self.drive(id, |cx| admitted.append(cx))?;
            }
            Effect::MadeWhole(all) => self.replay_made_whole(id, all)?,
            Effect::Tell(to, news) => self.drive(to, |cx| queue::handle_news(cx, news))?,
            Effect::ErrorChanged => self.spread_error(id),
            Effect::RoutesChanged => self.nodes.map_upstream(),
            Effect::PipeClosed => self.stop_quietly(),
            Effect::Fail(kind, cause) => self.fail_node(id, kind, &cause),
        }
        Ok(())
    }
}
