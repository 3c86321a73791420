//! Takes back messages that a queue has sent on, and that no worker has in hand.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::backlog::{Seq, Ticket};
use crate::engine::rows::{NodeId, Stored};
use crate::runtime::core::context::NodeContext;
use crate::runtime::core::node::Nodes;
use crate::runtime::nodes::pool::{PoolDriver, PoolMode};
use crate::runtime::{Core, Mode};

impl Nodes {
    fn pools(&self) -> impl Iterator<Item = &PoolDriver> {
        self.pools.iter().filter_map(|&id| self[id].driver.pool())
    }

    /// The messages of a queue that a worker has in hand, or that have changed state.
    fn fixed(&self, id: NodeId) -> impl Iterator<Item = Ticket> {
        let in_use = self.pools().flat_map(move |driver| driver.pool.tickets_in_use(id)).copied();
        in_use.chain(self[id].driver.queue().into_iter().flat_map(|it| it.queue.changed_state()))
    }

    /// The messages of a queue that can be taken back, in order. One that is fixed
    /// cannot, and nor can the earlier ones of its lane, which it would overtake.
    pub fn reclaimable(&self, id: NodeId) -> impl Iterator<Item = Ticket> {
        let mut last_in_use = BTreeMap::new();
        for ticket in self.fixed(id) {
            let last = last_in_use.entry(ticket.lane).or_insert(ticket.seq);
            *last = ticket.seq.max(*last);
        }
        let delivering =
            self[id].driver.queue().into_iter().flat_map(|driver| driver.queue.delivering());
        delivering.filter(move |it| last_in_use.get(&it.lane) < Some(&it.seq))
    }

    /// Whether a queue's messages go on to a conveyor or a queue, which must get none twice.
    fn reaches_storage(&self, queue: NodeId) -> bool {
        let senders = self.iter().filter(|it| it.id == queue || it.upstream.contains(&queue));
        let steps = senders.flat_map(|node| &node.routes).flat_map(|(_, chain)| chain.iter());
        steps.filter_map(|step| self.get(&step.node)).any(|node| node.driver.pool().is_none())
    }
}

impl Core {
    pub(in crate::runtime) fn reclaim(&mut self, id: NodeId, seqs: &BTreeSet<Seq>) -> Stored<()> {
        if seqs.is_empty() {
            return Ok(());
        }
        let queue = &self.nodes[id].queue_driver().queue;
        let mut left = seqs.iter().map(|&seq| queue.offspring_of(seq)).sum();
        for pool in self.nodes.pools.clone() {
            left -= self.at_pool(pool, |it, cx| it.withdraw(id, seqs, left, cx))?;
        }
        self.nodes[id].queue_driver().queue.reclaim(seqs);
        Ok(())
    }

    /// Takes back the first `max` messages while `hand_out` runs, so that its caller gets the true
    /// head. A halted key stays out.
    pub(super) fn with_front_reclaimed<T>(
        &mut self,
        id: NodeId,
        max: usize,
        hand_out: impl FnOnce(&mut NodeContext<'_>) -> Stored<T>,
    ) -> Stored<T> {
        let queue = &self.nodes[id].queue_driver().queue;
        if !queue.is_delivering() || queue.error().is_some() {
            return self.drive(id, hand_out);
        }
        let halted: BTreeSet<_> = queue.halts.values().map(|halt| halt.ticket.lane).collect();
        let free = self.nodes.reclaimable(id).filter(|it| !halted.contains(&it.lane));
        let front = Vec::from_iter(free.take(max));
        self.reclaim(id, &front.iter().map(|it| it.seq).collect())?;
        let handed = self.drive(id, hand_out)?;
        // What was only leased, or not handed out after all, must not be overtaken.
        let messages = &self.nodes[id].queue_driver().queue.messages;
        let staying = front.iter().filter(|it| messages.is_pending(it.seq));
        let lanes: BTreeSet<_> = staying.map(|it| it.lane).collect();
        if !lanes.is_empty() {
            let behind = self.nodes.reclaimable(id).filter(|it| lanes.contains(&it.lane));
            self.reclaim(id, &behind.map(|it| it.seq).collect())?;
        }
        Ok(handed)
    }

    pub(in crate::runtime) fn reclaim_all(&mut self, id: NodeId) -> Stored<()> {
        self.reclaim(id, &self.nodes.reclaimable(id).map(|it| it.seq).collect())
    }

    /// Takes back what waits at nodes that the config no longer has, before later messages overtake it.
    pub(in crate::runtime) fn reclaim_stranded(&mut self) -> Stored<()> {
        let is_removed = |driver: &&PoolDriver| {
            matches!(driver.mode, PoolMode::Keep) && self.options.mode != Mode::Offline
        };
        let mut stranded = BTreeMap::<_, BTreeSet<_>>::new();
        for (_, queue, ticket) in
            self.nodes.pools().filter(is_removed).flat_map(|it| it.pool.tickets())
        {
            stranded.entry(queue).or_default().insert(ticket.seq);
        }
        stranded.retain(|&queue, _| !self.nodes.reaches_storage(queue));
        for (&queue, seqs) in &mut stranded {
            for ticket in self.nodes.fixed(queue) {
                seqs.remove(&ticket.seq);
            }
        }
        stranded.into_iter().try_for_each(|(queue, seqs)| self.reclaim(queue, &seqs))
    }
}
