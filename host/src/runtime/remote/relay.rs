//! Takes leased messages through this host's nodes, and says what has become of each.
//!
//! They enter by a hidden queue before their node. So all that comes of a message carries its
//! ticket, its key keeps its order, and a failure for good halts where it can be found.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::leases::{Failed, LeaseProgress, RemoteLease};
use crate::engine::backlog::{Parcel, Seq};
use crate::engine::lanes::{KeyChoice, lane_of};
use crate::engine::rows::{NodeId, Stored};
use crate::runtime::core::node::{Node, hidden_name};
use crate::runtime::nodes::queue;
use crate::runtime::{Answer, Applied, Core, Error, Reply, Request, Scope};

pub(in crate::runtime) fn relay_name(node: &str) -> String {
    hidden_name(node, "relay")
}

impl Node {
    pub fn is_relay(&self) -> bool {
        self.driver.queue().is_some() && self.is_hidden()
    }
}

/// A leased message that is not settled.
#[derive(Clone, Copy)]
struct Unsettled {
    /// Its number in the relay.
    here: Seq,
    /// Its number in the core that it came from.
    there: Seq,
    lane: u64,
}

pub(in crate::runtime) struct Relayed {
    relay: NodeId,
    left: Vec<Unsettled>,
}

/// Sends a lease's messages on their way. [`Follow`] it until none is left.
#[derive(Debug)]
pub struct Relay(pub RemoteLease);

impl Request for Relay {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn node(&self) -> Option<&str> {
        Some(&self.0.node)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        let RemoteLease { id, node, seqs, batch } = self.0;
        let relay = core.nodes().get(&relay_name(&node)).filter(|it| !it.routes.is_empty());
        let relay = relay.map(|it| it.id).ok_or_else(|| {
            Error::not_found(format!("this host's config has no stage, sink or queue `{node}`"))
        })?;
        if let Some(disk) = core.disk_without_room(batch.bytes()) {
            return Err(Error::DiskFull { error: disk.problem() });
        }
        let numbers = (core.node_mut(relay).queue_driver().queue.messages.end()..).zip(seqs);
        let left = numbers.zip(batch.iter()).map(|((here, there), message)| Unsettled {
            here,
            there,
            lane: lane_of(message.key),
        });
        core.remote_leases().relayed.insert(id, Relayed { relay, left: left.collect() });
        core.drive(relay, |cx| queue::receive(cx, Parcel::new(batch)))?;
        Ok(Answer::Now(()))
    }
}

/// Waits until a lease is finished or a message of it fails, or for at most `wait`. The answer is
/// what has been settled since the last, and whether that was all.
#[derive(Debug)]
pub struct Follow {
    pub lease: u64,
    pub wait: Duration,
    /// Withdraw every message that no worker has in hand.
    pub gives_back: bool,
    /// The keys whose failing messages are withdrawn as failed for good.
    pub skipping: Option<KeyChoice>,
}

impl Request for Follow {
    type Reply = (LeaseProgress, bool);
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<Self::Reply>) -> Applied<Self::Reply> {
        let mut progress = LeaseProgress::default();
        core.start_long_poll(reply, self.wait, move |core, is_overdue| {
            let mut relayed =
                core.remote_leases().relayed.remove(&self.lease).ok_or(Error::Stopped)?;
            let gives_back = self.gives_back || core.nodes()[relayed.relay].routes.is_empty();
            if is_overdue || gives_back || relayed.has_news(core) {
                relayed.settle(core, gives_back, self.skipping, &mut progress)?;
            }
            let is_over = relayed.left.is_empty();
            if !is_over {
                core.remote_leases().relayed.insert(self.lease, relayed);
            }
            // A message that has reached a queue is done only once that is on disk.
            Ok(match is_over || is_overdue || !progress.failed.is_empty() {
                true => Answer::Durable((std::mem::take(&mut progress), is_over)),
                false => Answer::Later,
            })
        })
    }
}

impl Relayed {
    fn find(&self, here: Seq) -> Option<Unsettled> {
        self.left.binary_search_by_key(&here, |it| it.here).ok().map(|at| self.left[at])
    }

    fn has_news(&self, core: &Core) -> bool {
        let queue = &core.nodes()[self.relay].driver.queue().expect("a relay is a queue").queue;
        let first = self.left.first().and_then(|it| queue.messages.pending(it.here).next());
        first.and_then(|seq| self.find(seq)).is_none()
            || queue.halts.values().any(|halt| self.find(halt.ticket.seq).is_some())
    }

    fn settle(
        &mut self,
        core: &mut Core,
        gives_back: bool,
        skipping: Option<KeyChoice>,
        progress: &mut LeaseProgress,
    ) -> Stored<()> {
        let queue = &core.nodes()[self.relay].driver.queue().expect("a relay is a queue").queue;
        let first = self.left.first().map_or(Seq::MAX, |it| it.here);
        let mut pending = queue.messages.pending(first).peekable();
        let done = self.left.extract_if(.., |it| pending.next_if_eq(&it.here).is_none());
        progress.done.extend(done.map(|it| it.there));
        drop(pending);

        if gives_back || !queue.halts.is_empty() {
            let reclaimable =
                BTreeSet::from_iter(core.nodes().reclaimable(self.relay).map(|it| it.seq));
            let is_free = |seq: Seq| reclaimable.contains(&seq) || !queue.is_out(seq);
            // A failed message goes back with the later ones of its key, which must not pass it.
            let (mut failed, mut first_failed) = (BTreeSet::new(), BTreeMap::new());
            let skipped =
                skipping.map(|keys| core.nodes().failing(self.relay, keys)).unwrap_or_default();
            let skipped = skipped.iter().map(|(held, halt)| (held, halt));
            for (&(pool, _), halt) in queue.halts.iter().chain(skipped) {
                if let Some(it) = self.find(halt.ticket.seq).filter(|it| is_free(it.here))
                    && failed.insert(it.here)
                {
                    let (node, error) = (core.nodes()[pool].owner().into(), halt.error.clone());
                    progress.failed.push(Failed { seq: it.there, node, error });
                    let first = first_failed.entry(it.lane).or_insert(it.here);
                    *first = it.here.min(*first);
                }
            }
            let goes = |it: &mut Unsettled| {
                let follows = first_failed.get(&it.lane).is_some_and(|first| *first <= it.here);
                (gives_back || follows) && is_free(it.here)
            };
            let going = Vec::from_iter(self.left.extract_if(.., goes));
            let returned = going.iter().filter(|it| !failed.contains(&it.here));
            progress.returned.extend(returned.map(|it| it.there));
            if !going.is_empty() {
                let out = going.iter().map(|it| it.here).filter(|&seq| queue.is_out(seq));
                let out = out.collect();
                core.reclaim(self.relay, &out)?;
                core.change(self.relay, |cx| {
                    cx.node.ledger.books.received -= going.len() as u64;
                    let going = going.iter().map(|it| (it.here, it.lane));
                    cx.node.queue_driver().queue.discard(going, cx.rows);
                    cx.pass.go_again();
                })?;
            }
        }
        let queue = &core.node_mut(self.relay).queue_driver().queue;
        progress.is_stuck = self.left.iter().all(|it| queue.is_held(it.lane));
        Ok(())
    }
}

/// Drops the messages that an earlier run had leased, which their origins have taken back.
pub(in crate::runtime) fn clear_relays(core: &mut Core) -> Stored<()> {
    for id in core.nodes().ids(Node::is_relay) {
        core.reclaim_all(id)?;
        while let Some(dropped) =
            core.drive(id, |cx| cx.node.queue_driver().queue.abandon(cx.rows))?
        {
            core.node_mut(id).ledger.books.received -= dropped.len() as u64;
        }
    }
    Ok(())
}
