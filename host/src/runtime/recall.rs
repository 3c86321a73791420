//! Takes back messages that a queue has sent on, and that no worker has in hand.

use std::collections::{BTreeMap, BTreeSet};

use super::requests::Take;
use super::stations::{Duty, Post};
use super::{Core, Mode};
use crate::engine::backlog::Seq;
use crate::engine::lanes::KEYLESS;
use crate::engine::rows::{NodeId, Stored};

impl Core {
    fn posts(&self) -> impl Iterator<Item = &Post> {
        self.stations.iter().filter_map(|&id| self.nodes[id].post.as_deref())
    }

    /// The messages of a queue that can be taken back, each with its lane.
    fn recallable(&self, id: NodeId) -> BTreeMap<Seq, u64> {
        let tickets = self.posts().flat_map(|post| post.station.tickets());
        let mut found: BTreeMap<_, _> = tickets
            .filter(|(_, queue, _)| *queue == id)
            .map(|(.., ticket)| (ticket.seq, ticket.lane))
            .collect();
        for ticket in self.posts().flat_map(|post| post.station.tickets_in_use(id)) {
            found.remove(&ticket.seq);
        }
        found
    }

    fn recall(&mut self, id: NodeId, seqs: &BTreeSet<Seq>) -> Stored<()> {
        for station in self.stations.clone() {
            self.at_station(station, |station, desk| station.withdraw(id, seqs, desk))?;
        }
        self.nodes[id].line().queue.recall(&Vec::from_iter(seqs.iter().copied()), &mut self.draft)
    }

    /// Takes back what `take` asks for, so that its caller gets the true head. A halted key stays out.
    pub(super) fn recall_front(&mut self, id: NodeId, take: &Take) -> Stored<()> {
        let queue = &self.nodes[id].line().queue;
        if !queue.is_delivering() {
            return Ok(());
        }
        let halted: BTreeSet<_> = queue.halts.values().map(|halt| halt.ticket.lane).collect();
        let mut free = self.recallable(id).into_iter().filter(|(_, lane)| !halted.contains(lane));
        let (mut seqs, lanes): (BTreeSet<_>, BTreeSet<_>) = free.by_ref().take(take.max).unzip();
        if take.lease.is_some() {
            // The later messages of a leased key must wait for the lease.
            let of_leased_key = |(_, lane): &(Seq, u64)| *lane != KEYLESS && lanes.contains(lane);
            seqs.extend(free.filter(of_leased_key).map(|(seq, _)| seq));
        }
        self.recall(id, &seqs)
    }

    pub(super) fn recall_all(&mut self, id: NodeId) -> Stored<()> {
        self.recall(id, &self.recallable(id).into_keys().collect())
    }

    /// Whether a queue's messages go on to a conveyor or a queue, which must get none twice.
    fn reaches_storage(&self, queue: NodeId) -> bool {
        let senders = self.nodes.iter().filter(|it| it.id == queue || it.upstream.contains(&queue));
        let steps = senders.flat_map(|node| &node.routes).flat_map(|(_, chain)| chain.iter());
        steps.filter_map(|step| self.nodes.get(&step.node)).any(|node| node.post.is_none())
    }

    /// Takes back what waits at nodes that the config no longer has, before later messages overtake it.
    pub(super) fn recall_stranded(&mut self) -> Stored<()> {
        let is_removed =
            |post: &&Post| matches!(post.duty, Duty::Keep) && self.options.mode != Mode::Offline;
        let mut stranded = BTreeMap::<_, BTreeSet<_>>::new();
        for (_, queue, ticket) in
            self.posts().filter(is_removed).flat_map(|it| it.station.tickets())
        {
            stranded.entry(queue).or_default().insert(ticket.seq);
        }
        stranded.retain(|&queue, _| !self.reaches_storage(queue));
        stranded.into_iter().try_for_each(|(queue, seqs)| self.recall(queue, &seqs))
    }
}
