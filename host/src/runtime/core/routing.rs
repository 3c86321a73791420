//! Moves messages from node to node, and says how many more there is room for.

use std::sync::Arc;

use super::node::Node;
use crate::engine::backlog::Parcel;
use crate::engine::chain::Hop;
use crate::engine::rows::{NodeId, Stored};
use crate::message::field::FieldPath;
use crate::message::{Batch, Millis, Reason, Scrap};
use crate::runtime::nodes::pool::PoolMode;
use crate::runtime::{Core, Flow};

impl Node {
    /// Where a conveyor or a queue finds the key of a message.
    pub(in crate::runtime) fn key_field(&self) -> Option<&FieldPath> {
        let of_queue = || self.queue_driver.as_ref()?.queue.settings.key.as_ref();
        self.conveyor_driver.as_ref().map_or_else(of_queue, |driver| driver.settings.key.as_ref())
    }

    /// Counts messages that enter the graph at a source, and go straight on.
    pub(in crate::runtime) fn count_passing(&mut self, count: usize) {
        self.ledger.inflow += count as u64;
        self.ledger.books.received += count as u64;
        self.ledger.books.passed += count as u64;
    }

    pub(in crate::runtime) fn drop_duplicates(&mut self, batch: &mut Batch, now: Millis) {
        if let Some((fresh, _)) = self.without_duplicates(batch, now) {
            *batch = fresh;
        }
    }

    /// Leaves out the messages whose ids it has seen, and counts them. `None` if there were none.
    pub(in crate::runtime) fn without_duplicates(
        &mut self,
        batch: &Batch,
        now: Millis,
    ) -> Option<(Batch, Vec<usize>)> {
        let fresh: Vec<_> = (0..batch.len())
            .filter(|&index| self.seen.first_sight(batch.get(index).id, now))
            .collect();
        let duplicates = (batch.len() - fresh.len()) as u64;
        self.ledger.books.received += duplicates;
        self.ledger.books.duplicates += duplicates;
        (duplicates > 0).then(|| (fresh.iter().map(|&index| batch.get(index)).collect(), fresh))
    }
}

impl Core {
    /// Gives messages to the nodes of `chain` in turn. A conveyor or a queue has finished with a
    /// message once it has stored it. A pool sends it on when its work is done.
    pub(in crate::runtime) fn deliver(&mut self, chain: &[Hop], parcel: Parcel) -> Stored<()> {
        self.deliver_keyed(chain, parcel, false)
    }

    /// With `is_keyed`, the messages have the keys that the nodes would give them.
    fn deliver_keyed(&mut self, mut chain: &[Hop], parcel: Parcel, is_keyed: bool) -> Stored<()> {
        if parcel.batch.is_empty() {
            return Ok(());
        }
        self.pass_result.go_again();
        while let Some((step, then)) = chain.split_first() {
            // Only a queue can have been deleted since the chain was stored.
            let id =
                self.nodes.resolve(&step.node).map_or_else(|| self.add_queue(&step.node), Ok)?;
            let node = &self.nodes[id];
            let plain = || {
                let keyed = parcel.batch.keyed_by(node.key_field().filter(|_| !is_keyed));
                let batch = keyed.map_or_else(|| parcel.batch.clone(), Arc::new);
                Parcel { batch, floor: parcel.floor, origin: None }
            };
            if node.pool_driver.is_some() {
                if let Some((origin, tickets)) = &parcel.origin {
                    self.nodes[origin.queue].queue_driver().queue.add_offspring(tickets);
                }
                self.show_taps(id, Flow::In, &parcel.batch);
                let node = &mut self.nodes[id];
                node.ledger.books.received += parcel.batch.len() as u64;
                node.pool_driver().pool.inbox.append(
                    parcel,
                    then.into(),
                    step.callback.clone(),
                    &mut self.write_set,
                )?;
                break;
            } else if node.conveyor_driver.is_some() {
                self.load_conveyor_driver(id, plain())?;
            } else if node.queue_driver.is_some() {
                self.enqueue(id, plain())?;
            } else {
                let error = format!(
                    "`{}` is now a {}, which takes no messages",
                    step.node, node.record.kind
                );
                let unclaimed = |message| Scrap::of(message, Reason::Unclaimed, &error);
                self.scrap_received(id, parcel.batch.iter().map(unclaimed).collect())?;
            }
            chain = then;
        }
        Ok(())
    }

    /// Sends on what a source has read.
    pub(in crate::runtime) fn deliver_fetched(
        &mut self,
        source: NodeId,
        chain: &[Hop],
        parcel: Parcel,
    ) -> Stored<()> {
        // Looking for the conveyor's key a second time would cost as much as reading the row.
        let is_keyed = self.nodes[source].spec.as_ref().is_some_and(|it| it.gives_conveyor_key());
        self.deliver_keyed(chain, parcel, is_keyed)
    }

    /// How many messages `from` may send to the node `name`.
    pub(in crate::runtime) fn capacity_at(&self, from: NodeId, name: &str) -> usize {
        let Some(node) = self.nodes.resolve(name).map(|id| &self.nodes[id]) else {
            return usize::MAX;
        };
        if let Some(pool_driver) = node
            .pool_driver
            .as_ref()
            .filter(|pool_driver| !matches!(pool_driver.mode, PoolMode::Keep))
        {
            let pool = &pool_driver.pool;
            // The one message that waits before a synchronous pipe is the one in its sender's hand.
            let in_hand = usize::from(pool.settings.buffer == 0 && pool.waiting() == 0);
            pool.refill().max(in_hand)
        } else if let Some(conveyor_driver) =
            node.conveyor_driver.as_ref().filter(|_| node.spec.is_some())
        {
            conveyor_driver.capacity()
        } else if let Some(queue_driver) = &node.queue_driver {
            // Holding back a producer on the queue's own cycle would stop its consumer too.
            let on_cycle = from == node.id || self.nodes[from].upstream.contains(&node.id);
            if on_cycle { usize::MAX } else { queue_driver.queue.capacity() }
        } else {
            usize::MAX
        }
    }

    pub(in crate::runtime) fn capacity_along(&self, from: NodeId, chain: &[Hop]) -> usize {
        chain.iter().map(|step| self.capacity_at(from, &step.node)).min().unwrap_or(usize::MAX)
    }

    /// How many messages a node may send, whichever of its outputs they take. Scrap never waits.
    pub(in crate::runtime) fn capacity_downstream(&self, id: NodeId) -> usize {
        let capacities =
            self.nodes[id].routes.iter().map(|(_, chain)| self.capacity_along(id, chain));
        if self.is_congested() { 0 } else { capacities.min().unwrap_or(usize::MAX) }
    }
}
