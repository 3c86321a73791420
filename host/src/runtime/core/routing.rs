//! Moves messages from node to node, and says how many more there is room for.

use std::ops::Range;
use std::sync::Arc;

use super::node::{Node, Nodes};
use super::spans::Spans;
use crate::engine::backlog::{Parcel, Seq};
use crate::engine::chain::Hop;
use crate::engine::rows::{NodeId, Rows, Stored};
use crate::message::field::FieldPath;
use crate::message::{Batch, Millis, Reason, Scrap};
use crate::runtime::nodes::conveyor::{self, placements};
use crate::runtime::nodes::pool::PoolMode;
use crate::runtime::nodes::queue;
use crate::runtime::ops::{Accepted, Offer};
use crate::runtime::{Core, Flow};

impl Node {
    /// Where a conveyor or a queue finds the key of a message.
    pub fn key_field(&self) -> Option<&FieldPath> {
        let of_queue = || self.driver.queue()?.queue.settings.key.as_ref();
        self.driver.conveyor().map_or_else(of_queue, |driver| driver.settings.key.as_ref())
    }

    /// Counts messages that enter the graph at a source, and go straight on.
    pub fn count_passing(&mut self, count: usize) {
        self.ledger.inflow += count as u64;
        self.ledger.books.received += count as u64;
        self.ledger.books.passed += count as u64;
    }

    /// For each message, whether it has its sender's id and that has been seen.
    pub fn resent(&self, offer: &Offer) -> impl Iterator<Item = bool> {
        offer.batch.iter().map(|it| offer.identified && self.seen.get(it.id).is_some())
    }

    /// Whether it has stored all of `offer` before. That must be acknowledged even without room.
    pub fn is_resend(&self, offer: &Offer) -> bool {
        offer.identified && self.resent(offer).all(|is_seen| is_seen)
    }

    /// Stamps messages with `time`, and leaves out and counts those whose ids it has seen.
    pub fn take_in(
        &mut self,
        Offer { mut batch, identified }: Offer,
        (time, now): (Millis, Millis),
        rows: &mut dyn Rows,
    ) -> Intake {
        batch.set_time(time);
        let mut intake = Intake { accepted: Accepted::of(&batch), fresh: batch, offered: None };
        if !identified {
            return intake;
        }
        self.seen.trim(now, rows);
        let all = &intake.fresh;
        let is_new = |&index: &usize| self.seen.first_sight(all.get(index).id, now);
        let kept = Vec::from_iter((0..all.len()).filter(is_new));
        intake.accepted = intake.accepted.keeping(kept.len());
        self.count_duplicates(intake.accepted.duplicates);
        if intake.accepted.duplicates > 0 {
            let fresh = kept.iter().map(|&index| all.get(index)).collect();
            intake.offered = Some((std::mem::replace(&mut intake.fresh, fresh), kept));
        }
        intake
    }

    pub fn count_duplicates(&mut self, count: usize) {
        self.ledger.books.received += count as u64;
        self.ledger.books.duplicates += count as u64;
    }
}

/// What a node has taken in.
pub(in crate::runtime) struct Intake {
    pub fresh: Batch,
    pub accepted: Accepted,
    /// If there were duplicates: all that was offered, and the indexes there of the fresh messages.
    pub offered: Option<(Batch, Vec<usize>)>,
}

impl Nodes {
    /// How many messages `from` may send to the node `name`.
    pub fn capacity_at(&self, from: NodeId, name: &str) -> usize {
        let Some(node) = self.resolve(name).map(|id| &self[id]) else {
            return usize::MAX;
        };
        if let Some(pool_driver) =
            node.driver.pool().filter(|driver| !matches!(driver.mode, PoolMode::Keep))
        {
            let pool = &pool_driver.pool;
            // The one message that waits before a synchronous pipe is the one in its sender's hand.
            let in_hand = usize::from(pool.settings.buffer == 0 && pool.waiting() == 0);
            pool.refill().max(in_hand)
        } else if let Some(conveyor_driver) = node.driver.conveyor().filter(|_| node.spec.is_some())
        {
            conveyor_driver.capacity()
        } else if let Some(queue_driver) = node.driver.queue() {
            // Holding back a producer on the queue's own cycle would stop its consumer too.
            let on_cycle = from == node.id || self[from].upstream.contains(&node.id);
            if on_cycle { usize::MAX } else { queue_driver.queue.capacity() }
        } else {
            usize::MAX
        }
    }

    pub fn capacity_along(&self, from: NodeId, chain: &[Hop]) -> usize {
        chain.iter().map(|step| self.capacity_at(from, &step.node)).min().unwrap_or(usize::MAX)
    }
}

impl Core {
    /// Gives messages to the nodes of `chain` in turn. A conveyor or a queue has finished with a
    /// message once it has stored it. A pool sends it on when its work is done.
    pub(in crate::runtime) fn deliver(&mut self, chain: &[Hop], parcel: Parcel) -> Stored<()> {
        self.deliver_keyed(chain, parcel, false)
    }

    /// With `is_keyed`, the messages have the keys that the nodes would give them.
    fn deliver_keyed(
        &mut self,
        mut chain: &[Hop],
        mut parcel: Parcel,
        is_keyed: bool,
    ) -> Stored<()> {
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
            if node.driver.pool().is_some() {
                if let Some((origin, tickets)) = &parcel.origin {
                    self.nodes[origin.queue].queue_driver().queue.add_offspring(tickets);
                }
                self.taps.show(&self.nodes[id], Flow::In, &parcel.batch);
                Spans::new(&*self.plan.factory, &self.nodes[id], self.now).begin(&mut parcel.batch);
                let node = &mut self.nodes[id];
                node.ledger.books.received += parcel.batch.len() as u64;
                node.pool_driver().pool.inbox.append(
                    parcel,
                    then.into(),
                    step.callback.clone(),
                    &mut self.write_set,
                )?;
                break;
            } else if node.driver.conveyor().is_some() {
                let parcel = plain();
                self.make_way_for_returns(id, &parcel.batch)?;
                self.append_to_conveyor(id, parcel)?;
            } else if node.driver.queue().is_some() {
                let parcel = plain();
                self.drive(id, |cx| queue::receive(cx, parcel))?;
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

    pub(super) fn append_to_conveyor(&mut self, id: NodeId, parcel: Parcel) -> Stored<Range<Seq>> {
        self.drive(id, |cx| conveyor::append(cx, parcel))
    }

    /// Takes in the requests that wait at a conveyor, as far as there is room.
    pub(in crate::runtime) fn admit_placements(&mut self, id: NodeId) -> Stored<()> {
        while self.change(id, placements::admit_next)? {}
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
}
