//! Scraps the messages of a queue that an operator has given up on, wherever they are failing.

use std::collections::BTreeMap;
use std::time::Duration;

use super::inspect::STEP_BYTES;
use crate::engine::backlog::Seq;
use crate::engine::lanes::KeyChoice;
use crate::engine::queue::Halt;
use crate::engine::rows::{NodeId, Stored};
use crate::runtime::core::node::Nodes;
use crate::runtime::remote::leases::reclaim_failing;
use crate::runtime::{Answer, Applied, Core, Reply};

/// A message at a pool.
pub type Held = (NodeId, Seq);

/// A skip that may have to wait for the disk, for a worker's try, or for a holder's report.
pub(in crate::runtime) struct Skip {
    queue: NodeId,
    keys: KeyChoice,
    skipped: Vec<Held>,
    /// How many of those have had their step.
    done: usize,
    /// The pools whose leases it has reclaimed, and how many messages each had scrapped before.
    proxies: BTreeMap<NodeId, u64>,
}

impl Skip {
    pub fn begin(core: &mut Core, queue: NodeId, keys: KeyChoice) -> Stored<Self> {
        let (mut skipped, mut proxies) = (core.nodes().halted(queue, keys), BTreeMap::new());
        // Whoever skips a halt does not mean the messages that may yet get through.
        if skipped.is_empty() {
            skipped.extend(core.nodes().failing(queue, keys).into_iter().map(|(held, _)| held));
            let pools = reclaim_failing(core, queue, keys).into_iter();
            proxies.extend(pools.map(|id| (id, core.nodes()[id].ledger.books.scrapped)));
        }
        let done = skip_some(core, &skipped)?;
        Ok(Self { queue, keys, skipped, done, proxies })
    }

    /// A skip of just these halted deliveries.
    pub fn of(core: &mut Core, queue: NodeId, skipped: Vec<Held>) -> Stored<Self> {
        let done = skip_some(core, &skipped)?;
        Ok(Self { queue, keys: KeyChoice::new(None), skipped, done, proxies: BTreeMap::new() })
    }

    /// Once it is over, answers with what `reply_of` makes of its count.
    pub fn answer<T: Send + 'static>(
        mut self,
        core: &mut Core,
        reply: &mut Reply<T>,
        reply_of: impl Fn(usize) -> T + Send + 'static,
    ) -> Applied<T> {
        let answer = move |count| Answer::Durable(reply_of(count));
        match self.poll(core)? {
            Some(count) => Ok(answer(count)),
            None => core.start_long_poll(reply, Duration::MAX, move |core, _| {
                Ok(self.poll(core)?.map_or(Answer::Later, &answer))
            }),
        }
    }

    /// How many messages it has skipped, once it is over.
    fn poll(&mut self, core: &mut Core) -> Stored<Option<usize>> {
        if self.done < self.skipped.len() {
            if !core.change(self.queue, |cx| cx.is_congested())? {
                self.done += skip_some(core, &self.skipped[self.done..])?;
            }
            return Ok(None);
        }
        if !self.proxies.is_empty() {
            let reported = core.nodes().halted(self.queue, self.keys);
            if skip_some(core, &reported)? < reported.len() {
                return Ok(None);
            }
        }
        let is_in_hand = |&(id, seq): &Held| {
            core.nodes()[id].driver.pool().is_some_and(|driver| driver.pool.is_skipping(seq))
        };
        if self.skipped.iter().any(is_in_hand)
            || self.proxies.keys().any(|&id| core.remote_leases().awaits_failing(id))
        {
            return Ok(None);
        }
        let since =
            |(&id, before): (&NodeId, &u64)| core.nodes()[id].ledger.books.scrapped - before;
        Ok(Some(self.skipped.len() + self.proxies.iter().map(since).sum::<u64>() as usize))
    }
}

impl Nodes {
    /// The deliveries that have halted these keys of a queue.
    pub fn halted(&self, queue: NodeId, keys: KeyChoice) -> Vec<Held> {
        let halts = self[queue].driver.queue().into_iter().flat_map(|driver| &driver.queue.halts);
        halts.filter(|(_, halt)| keys.has(&halt.ticket)).map(|(held, _)| *held).collect()
    }

    /// Those that are failing, each as the halt that it would be if it had failed for good.
    pub fn failing(&self, queue: NodeId, keys: KeyChoice) -> Vec<(Held, Halt)> {
        let mut found = Vec::new();
        for &id in &self.pools {
            let failing =
                self[id].driver.pool().into_iter().flat_map(|it| it.pool.failing_from(queue));
            for (seq, ticket, error) in failing.filter(|(_, ticket, _)| keys.has(ticket)) {
                found.push(((id, seq), Halt { ticket, error: error.to_owned() }));
            }
        }
        found
    }
}

/// Skips a step's worth of messages from the front, and returns how many of them it got through.
fn skip_some(core: &mut Core, messages: &[Held]) -> Stored<usize> {
    let mut bytes = 0;
    for (done, &(id, seq)) in messages.iter().enumerate() {
        if bytes >= STEP_BYTES {
            return Ok(done);
        }
        // The next message of its key may have had its turn in this pass.
        core.pass_result().go_again();
        // It may have moved on since it was chosen.
        let inbox = core.nodes()[id].driver.pool().map(|driver| &driver.pool.inbox);
        if let Some(inbox) = inbox.filter(|inbox| inbox.is_pending(seq)) {
            let (_, segment) = inbox.segment_of(seq);
            bytes += segment.size() / segment.count();
            core.at_pool(id, |pool, cx| pool.skip(seq, cx))?;
        }
    }
    Ok(messages.len())
}
