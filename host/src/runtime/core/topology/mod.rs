//! What lies upstream of a node, and what that means for its deadlines and its end of input.

mod holdback;

use std::collections::{BTreeMap, BTreeSet};

use super::node::{Node, Nodes};
use crate::config;
use crate::engine::backlog::NEVER;
use crate::engine::chain::Hop;
use crate::engine::rows::NodeId;
use crate::message::Millis;
use crate::runtime::nodes::pool::PoolMode;

pub(in crate::runtime) use self::holdback::{Holdback, Holds};

impl Node {
    /// Every chain that its messages or its scrap can go along.
    fn chains(&self) -> Vec<Vec<&str>> {
        let routes = self.routes.iter().map(|(_, chain)| chain).chain([&self.scrap_route]);
        let routes =
            routes.chain(self.driver.conveyor().into_iter().flat_map(|driver| &driver.consumers));
        let mut chains: Vec<_> =
            routes.map(|chain| chain.iter().map(|step| &*step.node).collect()).collect();
        let any = match self.driver.pool().map(|driver| &driver.mode) {
            Some(PoolMode::Any { targets, .. }) => &targets[..],
            _ => &[],
        };
        chains.extend(
            any.iter().chain(&self.record.changed.build_consumers).map(|name| vec![&**name]),
        );
        chains
    }

    /// Whether it has something to do at the end of input.
    pub fn heeds_end(&self) -> bool {
        self.driver.conveyor().is_some_and(|driver| driver.heeds_end)
            || self.driver.pool().is_some_and(|driver| driver.pool.capabilities.keeps)
    }
}

/// The nodes that `next` leads to from `start`, in one step or more.
fn reach(start: NodeId, next: &BTreeMap<NodeId, Vec<NodeId>>) -> BTreeSet<NodeId> {
    let after = |id| next.get(&id).cloned().unwrap_or_default();
    config::reach(after(start), after)
}

impl Nodes {
    /// Each node that acts by itself, with each of its chains.
    fn edges(&self) -> impl Iterator<Item = (NodeId, Vec<NodeId>)> {
        let ids = |chain: Vec<&str>| chain.into_iter().filter_map(|name| self.id(name)).collect();
        self.active()
            .flat_map(move |node| node.chains().into_iter().map(move |chain| (node.id, ids(chain))))
    }

    pub fn map_upstream(&mut self) {
        let mut senders = BTreeMap::<_, Vec<_>>::new();
        // A pool earlier on a chain holds messages that are on their way to the later nodes.
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for (sender, chain) in self.edges() {
            for (at, &id) in chain.iter().enumerate() {
                senders.entry(id).or_default().push(sender);
                let earlier =
                    chain[..at].iter().copied().filter(|&it| self[it].driver.pool().is_some());
                holders.entry(id).or_default().extend(earlier);
            }
        }
        self.mark_rewired();
        for id in self.active_ids() {
            let mut upstream = reach(id, &senders);
            let held: Vec<_> =
                upstream.iter().chain([&id]).filter_map(|it| holders.get(it)).flatten().collect();
            upstream.extend(held);
            upstream.remove(&id);
            self[id].upstream = upstream.into_iter().collect();
        }
    }

    /// The nodes whose messages can reach `id`, and those that its own can reach, each list in the
    /// order that messages flow. One on a cycle counts as after it, and so does a removed one that
    /// holds messages, as nothing says where that lay.
    pub fn around(&self, id: NodeId) -> (Vec<NodeId>, Vec<NodeId>) {
        let (mut senders, mut receivers) = <(BTreeMap<_, Vec<_>>, BTreeMap<_, Vec<_>>)>::default();
        for (sender, chain) in self.edges() {
            for (at, &receiver) in chain.iter().enumerate() {
                receivers.entry(sender).or_default().push(receiver);
                senders.entry(receiver).or_default().extend([sender].iter().chain(&chain[..at]));
            }
        }
        let mut after = reach(id, &receivers);
        let is_stranded = |node: &Node| {
            node.spec.is_none()
                && node.driver.pool().is_some_and(|it| !it.pool.inbox.is_empty())
                && !self.is_active(node.id)
        };
        after.extend(self.ids(is_stranded));
        let before = self[id].upstream.iter().copied().filter(|it| !after.contains(it));
        // A node has more ancestors than any that sends to it.
        let in_order = |mut ids: Vec<NodeId>| {
            ids.retain(|&other| other != id);
            ids.sort_by_cached_key(|&id| reach(id, &senders).len());
            ids
        };
        (in_order(before.collect()), in_order(after.into_iter().collect()))
    }

    /// A node of `chain` that would lead back to `from` without passing through a queue.
    pub fn closes_cycle<'a>(&self, from: NodeId, chain: &'a [Hop]) -> Option<&'a str> {
        let mut receivers = BTreeMap::<_, Vec<_>>::new();
        for (sender, chain) in
            self.edges().filter(|(sender, _)| self[*sender].driver.queue().is_none())
        {
            receivers.entry(sender).or_default().extend(chain);
        }
        let leads_back = |id| id == from || reach(id, &receivers).contains(&from);
        chain.iter().map(|step| &*step.node).find(|name| self.id(name).is_some_and(leads_back))
    }

    fn upstream(&self, id: NodeId) -> impl Iterator<Item = &Node> {
        self[id].upstream.iter().map(|&id| &self[id])
    }

    /// Whether a stage from `from` on, on the way to `to`, has been seen to change keys.
    pub fn changes_keys(&self, from: NodeId, to: NodeId) -> bool {
        let mut changing = self.upstream(to).filter(|node| node.record.changed.changes_keys);
        changing.any(|stage| stage.id == from || stage.upstream.contains(&from))
    }

    /// Nothing that is on its way to `id` was waiting before this time.
    pub fn upstream_watermark(&self, id: NodeId) -> Millis {
        let watermark = |node: &Node| {
            let unread = node.driver.source().map_or(NEVER, |driver| driver.puller.watermark());
            unread.min(node.inbox().map_or(NEVER, |inbox| inbox.watermark()))
        };
        self.upstream(id).map(watermark).fold(NEVER, Millis::min)
    }

    /// The inflow upstream, if that has grown since the end of input last reached `id`.
    fn unended_inflow(&self, id: NodeId) -> Option<u64> {
        let node = &self[id];
        let inflow = self.upstream(id).chain([node]).map(|node| node.ledger.inflow).sum();
        (inflow != node.ledger.ended_at).then_some(inflow)
    }

    /// If the end of input has just reached `id`, the inflow that it ends.
    ///
    /// It has when every source upstream has raised it and nothing is left in between, which is
    /// when a marker that travelled in order would arrive. HTTP and NATS sources never raise it.
    pub fn end_of_input(&self, id: NodeId) -> Option<u64> {
        let node = &self[id];
        let mut feeds =
            self.upstream(id).chain([node]).filter_map(|node| node.driver.source()).peekable();
        if feeds.peek().is_none() || !feeds.all(|driver| driver.puller.at_end()) {
            return None;
        }
        if self
            .upstream(id)
            .any(|other| other.spec.as_ref().is_some_and(|it| it.endless().is_some()))
        {
            return None;
        }
        let is_drained = |other: &Node| {
            // Of two nodes on one cycle, the older goes first.
            let goes_later = other.id > id && other.upstream.contains(&id);
            let ending =
                other.heeds_end() && !goes_later && self.unended_inflow(other.id).is_some();
            !ending && other.inbox().is_none_or(|inbox| inbox.is_empty())
        };
        self.unended_inflow(id).filter(|_| self.upstream(id).all(is_drained))
    }
}
