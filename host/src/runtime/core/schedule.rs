//! Polls only the nodes that may have something to do, so that an idle one costs a pass nothing.
//!
//! A poll goes by the node itself, the others that it reads, the time, and a few [`Conditions`]. A
//! node whose poll has done nothing therefore sleeps until one of those changes, and what that poll
//! has said holds meanwhile. Reads and changes are noted as nodes are borrowed, so a driver need
//! only say at what time it wants to be woken.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};

use super::PassResult;
use super::lifecycle::Phase;
use super::node::Nodes;
use crate::engine::backlog::NEVER;
use crate::engine::rows::NodeId;
use crate::message::Millis;

/// A node's place in a pass.
type Rank = usize;

/// What any poll may go by, and what seldom changes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Conditions {
    pub phase: Phase,
    /// The phase of the nodes that a reload restarts.
    pub restart: Option<Phase>,
    pub is_congested: bool,
    pub has_disk_space: bool,
}

#[derive(Default)]
pub(super) struct Schedule {
    /// By rank, each node with what its last poll has said.
    pub slots: Vec<(NodeId, PassResult)>,
    ranks: HashMap<NodeId, Rank>,
    pub ready: BTreeSet<Rank>,
    timers: BTreeSet<(Millis, Rank)>,
    /// For each node, those that have read it and gone to sleep.
    readers: HashMap<NodeId, HashSet<Rank>>,
    /// How many slots expect work, are flowing, and await a commit.
    counts: [usize; 3],
    conditions: Option<Conditions>,
}

impl Schedule {
    /// A pool that has left the config is in it for the sweep of its state.
    pub fn new(nodes: &Nodes) -> Self {
        let removed = nodes.pools.iter().copied().filter(|&id| !nodes.is_active(id));
        let ids = Vec::from_iter(nodes.active_ids().into_iter().chain(removed));
        Self {
            slots: ids.iter().map(|&id| (id, PassResult::default())).collect(),
            ranks: ids.into_iter().zip(0..).collect(),
            ..Self::default()
        }
    }

    pub fn handle_time(&mut self, now: Millis) {
        self.ready.extend(self.timers.range(..=(now, Rank::MAX)).map(|&(_, rank)| rank));
    }

    pub fn handle_conditions(&mut self, conditions: Conditions) {
        if self.conditions.replace(conditions) != Some(conditions) {
            self.ready = (0..self.slots.len()).collect();
        }
    }

    pub fn handle_change(&mut self, id: NodeId) {
        self.ready.extend(self.ranks.get(&id));
        if let Some(readers) = self.readers.get_mut(&id) {
            self.ready.extend(readers.drain());
        }
    }

    pub fn handle_result(&mut self, rank: Rank, result: PassResult) {
        let last = std::mem::replace(&mut self.slots[rank].1, result);
        if last.wake != result.wake {
            self.timers.remove(&(last.wake, rank));
            self.timers.extend((result.wake != NEVER).then_some((result.wake, rank)));
        }
        let flags = |it: PassResult| [it.expects_work, it.flowing, it.awaits_commit];
        for ((count, was), is) in self.counts.iter_mut().zip(flags(last)).zip(flags(result)) {
            *count = *count + usize::from(is) - usize::from(was);
        }
    }

    pub fn sleep(&mut self, rank: Rank, read: impl Iterator<Item = NodeId>) {
        self.ready.remove(&rank);
        read.for_each(|id| _ = self.readers.entry(id).or_default().insert(rank));
    }

    /// Adds what all the nodes have said to `pass`.
    pub fn report(&self, pass: &mut PassResult) {
        let [expects_work, flowing, awaits_commit] = self.counts.map(|count| count > 0);
        pass.wake_at(self.timers.first().map_or(NEVER, |&(time, _)| time));
        pass.expects_work |= expects_work;
        pass.flowing |= flowing;
        pass.awaits_commit |= awaits_commit;
    }
}
