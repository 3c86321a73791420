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
use crate::engine::rows::{NodeId, Stored};
use crate::message::Millis;
use crate::runtime::Core;
use crate::runtime::exec::action::Action;
use crate::runtime::nodes::{Driver, conveyor, pool, queue, retry, source};

/// The most sleeping nodes that an audit polls in one pass.
const AUDITED: usize = 32;

/// A node's place in a pass.
type Rank = usize;

/// What any poll may go by, and what seldom changes.
#[derive(Clone, Copy, PartialEq)]
struct Conditions {
    phase: Phase,
    /// The phase of the nodes that a reload restarts.
    restart: Option<Phase>,
    is_congested: bool,
    has_disk_space: bool,
}

#[derive(Default)]
pub(super) struct Schedule {
    /// By rank, each node with what its last poll has said.
    slots: Vec<(NodeId, PassResult)>,
    ranks: HashMap<NodeId, Rank>,
    ready: BTreeSet<Rank>,
    timers: BTreeSet<(Millis, Rank)>,
    /// For each node, those that have read it and gone to sleep.
    readers: HashMap<NodeId, HashSet<Rank>>,
    /// How many slots expect work, are flowing, and await a commit.
    counts: [usize; 3],
    conditions: Option<Conditions>,
}

impl Schedule {
    /// A pool that has left the config is in it for the sweep of its state.
    fn new(nodes: &Nodes) -> Self {
        let removed = nodes.pools.iter().copied().filter(|&id| !nodes.is_active(id));
        let ids = Vec::from_iter(nodes.active_ids().into_iter().chain(removed));
        Self {
            slots: ids.iter().map(|&id| (id, PassResult::default())).collect(),
            ranks: ids.into_iter().zip(0..).collect(),
            ..Self::default()
        }
    }

    fn handle_time(&mut self, now: Millis) {
        self.ready.extend(self.timers.range(..=(now, Rank::MAX)).map(|&(_, rank)| rank));
    }

    fn handle_conditions(&mut self, conditions: Conditions) {
        if self.conditions.replace(conditions) != Some(conditions) {
            self.ready = (0..self.slots.len()).collect();
        }
    }

    fn handle_change(&mut self, id: NodeId) {
        self.ready.extend(self.ranks.get(&id));
        if let Some(readers) = self.readers.get_mut(&id) {
            self.ready.extend(readers.drain());
        }
    }

    fn handle_result(&mut self, rank: Rank, result: PassResult) {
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

    fn sleep(&mut self, rank: Rank, read: impl Iterator<Item = NodeId>) {
        self.ready.remove(&rank);
        read.for_each(|id| _ = self.readers.entry(id).or_default().insert(rank));
    }

    /// Adds what all the nodes have said to `pass`.
    fn report(&self, pass: &mut PassResult) {
        let [expects_work, flowing, awaits_commit] = self.counts.map(|count| count > 0);
        pass.wake_at(self.timers.first().map_or(NEVER, |&(time, _)| time));
        pass.expects_work |= expects_work;
        pass.flowing |= flowing;
        pass.awaits_commit |= awaits_commit;
    }
}

impl Core {
    /// Polls the nodes that are ready, in the order of the config. One that is woken after its turn
    /// waits for the next pass.
    pub(super) fn poll_nodes(&mut self) -> Stored<()> {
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
}
