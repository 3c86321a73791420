//! Serves the callers who wait on queues. A queue need not exist to have some, and a taker may get
//! messages that are out at other nodes, so this is no driver's work.

mod reclaim;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::sync::broadcast;

use super::node::Node;
use crate::engine::backlog::NEVER;
use crate::engine::clock::set_back;
use crate::engine::queue::LeaseId;
use crate::engine::rows::{NodeId, Stored};
use crate::message::Millis;
use crate::runtime::nodes::queue::{self, Producer};
use crate::runtime::ops::{Handout, Heads, Take};
use crate::runtime::{Core, Reply};

/// About the most that a taker of all queues gets, beyond one message of each.
const MAX_HANDOUTS_SIZE: u64 = 32 << 20;

pub(in crate::runtime) struct Taker {
    pub take: Take,
    pub until: Millis,
    pub reply: Reply<Vec<Handout>>,
}

/// Who waits on one queue, which need not exist yet.
#[derive(Default)]
struct Waiting {
    takers: VecDeque<Taker>,
    producers: VecDeque<Producer>,
    /// How many listeners take from it alone, and so come before those of all queues.
    claims: usize,
    alarm: Option<Millis>,
}

pub(in crate::runtime) struct Callers {
    waiting: BTreeMap<String, Waiting>,
    /// Who waits to take from any queue.
    takers: VecDeque<Taker>,
    /// The peek listeners, each of one queue or of all.
    watchers: Vec<(Option<String>, broadcast::Sender<Heads>)>,
    /// The queues where something has changed.
    dirty: BTreeSet<String>,
    alarms: BTreeSet<(Millis, String)>,
    next_lease: LeaseId,
}

impl Callers {
    pub fn new() -> Self {
        let (waiting, takers, watchers, dirty, alarms) = Default::default();
        // A lease of an earlier run must not name one of this run, and JSON keeps 53 bits.
        Self { waiting, takers, watchers, dirty, alarms, next_lease: fastrand::u64(..1 << 52) }
    }

    pub fn set_back(&mut self, by: Millis) {
        self.takers.iter_mut().for_each(|taker| set_back(&mut taker.until, by));
        for (name, waiting) in &mut self.waiting {
            waiting.takers.iter_mut().for_each(|taker| set_back(&mut taker.until, by));
            waiting.producers.iter_mut().for_each(|producer| set_back(&mut producer.until, by));
            // Tending the queue sets its alarm anew.
            self.dirty.insert(name.clone());
        }
    }

    /// Has the queue's callers served at the end of this pass.
    pub fn mark_dirty(&mut self, queue: &str) {
        if !self.dirty.contains(queue) {
            self.dirty.insert(queue.to_owned());
        }
    }

    /// Counts one more listener that takes from this queue alone, or one less.
    pub fn claim(&mut self, queue: String, claimed: bool) {
        self.mark_dirty(&queue);
        let claims = &mut self.waiting.entry(queue).or_default().claims;
        *claims = if claimed { *claims + 1 } else { claims.saturating_sub(1) };
    }

    pub fn watch(&mut self, queue: Option<String>, watcher: broadcast::Sender<Heads>) {
        self.watchers.push((queue, watcher));
    }

    pub fn has_watchers(&self) -> bool {
        !self.watchers.is_empty()
    }

    pub fn watchers_of(&mut self, name: &str) -> Vec<broadcast::Sender<Heads>> {
        self.watchers.retain(|(_, watcher)| watcher.receiver_count() > 0);
        let watching = self.watchers.iter().filter(|it| it.0.as_ref().is_none_or(|it| it == name));
        watching.map(|(_, watcher)| watcher.clone()).collect()
    }

    pub fn new_lease(&mut self) -> LeaseId {
        self.next_lease += 1;
        self.next_lease
    }
}

impl Core {
    /// Takes in a put, or has it wait for room behind the others.
    pub(in crate::runtime) fn put(&mut self, id: NodeId, producer: Producer) -> Stored<()> {
        let waiting = self.callers.waiting.get(self.nodes[id].name());
        let is_first = waiting.is_none_or(|waiting| waiting.producers.is_empty());
        if let Some(producer) =
            self.drive(id, |cx| queue::serve_producer(cx, producer, is_first))?
        {
            let name = self.nodes[id].name();
            self.callers.mark_dirty(name);
            self.callers.waiting.entry(name.to_owned()).or_default().producers.push_back(producer);
        }
        Ok(())
    }

    /// Gives a taker what `queues` have, or has it wait.
    pub(in crate::runtime) fn take(&mut self, queues: Vec<NodeId>, taker: Taker) -> Stored<()> {
        let Some(name) = taker.take.queue.clone() else {
            let waits = self.serve_taker_of_all(taker, queues)?;
            self.callers.takers.extend(waits);
            return Ok(());
        };
        if let Some(taker) = self.serve_taker(queues.first().copied(), taker)? {
            self.callers.mark_dirty(&name);
            self.callers.waiting.entry(name).or_default().takers.push_back(taker);
        }
        Ok(())
    }

    /// Serves the callers of every queue where something has changed, or whose time is up.
    pub(super) fn serve_queues(&mut self) -> Stored<()> {
        while self.callers.alarms.first().is_some_and(|(time, _)| *time <= self.now) {
            self.callers.dirty.extend(self.callers.alarms.pop_first().map(|(_, name)| name));
        }
        let dirty = std::mem::take(&mut self.callers.dirty);
        dirty.iter().try_for_each(|name| self.serve_queue(name))?;
        for taker in std::mem::take(&mut self.callers.takers) {
            let queues = dirty.iter().filter_map(|name| self.nodes.id(name)).collect();
            let waits = self.serve_taker_of_all(taker, queues)?;
            self.pass_result.wake_at(waits.as_ref().map_or(NEVER, |taker| taker.until));
            self.callers.takers.extend(waits);
        }
        if !self.callers.dirty.is_empty() {
            self.pass_result.wake_at(self.now);
        }
        self.pass_result.wake_at(self.callers.alarms.first().map_or(NEVER, |(time, _)| *time));
        Ok(())
    }

    fn serve_queue(&mut self, name: &str) -> Stored<()> {
        let id =
            self.nodes.get(name).filter(|node| node.driver.queue().is_some()).map(|node| node.id);
        let (name, mut waiting) = self
            .callers
            .waiting
            .remove_entry(name)
            .unwrap_or_else(|| (name.to_owned(), Waiting::default()));
        let mut wake = NEVER;
        if let Some(id) = id {
            if self.nodes[id].queue_driver().queue.handle_timeout(self.now, &mut self.write_set)?
                > 0
            {
                // Its `to` has had its turn in this pass.
                self.pass_result.go_again();
            }
            let mut is_first = true;
            for producer in std::mem::take(&mut waiting.producers) {
                waiting
                    .producers
                    .extend(self.drive(id, |cx| queue::serve_producer(cx, producer, is_first))?);
                is_first = waiting.producers.is_empty();
            }
        }
        for taker in std::mem::take(&mut waiting.takers) {
            waiting.takers.extend(self.serve_taker(id, taker)?);
        }
        if let Some(id) = id {
            self.drive(id, |cx| queue::show_head(cx, false))?;
            wake = self.nodes[id].queue_driver().queue.next_wake();
        }
        let ends = waiting
            .takers
            .iter()
            .map(|taker| taker.until)
            .chain(waiting.producers.iter().map(|it| it.until));
        let alarm = Some(ends.fold(wake, Millis::min)).filter(|&time| time != NEVER);
        if let Some(old) = std::mem::replace(&mut waiting.alarm, alarm) {
            self.callers.alarms.remove(&(old, name.clone()));
        }
        self.callers.alarms.extend(alarm.map(|time| (time, name.clone())));
        if alarm.is_some()
            || waiting.claims > 0
            || !waiting.takers.is_empty()
            || !waiting.producers.is_empty()
        {
            self.callers.waiting.insert(name, waiting);
        }
        Ok(())
    }

    /// A host that is closing hands out nothing more, as it might not hear what became of it.
    fn is_served(&self, taker: &Taker) -> bool {
        taker.reply.is_awaited() && !self.phase.is_closing()
    }

    /// Returns the taker if it must wait on.
    fn serve_taker(&mut self, id: Option<NodeId>, taker: Taker) -> Stored<Option<Taker>> {
        if !self.is_served(&taker) {
            return Ok(None);
        }
        let mut handouts = Vec::new();
        if let Some(id) = id {
            handouts.extend(self.hand_out(id, taker.take.max, taker.take.lease)?);
            if handouts.is_empty() && self.looks_further(id) {
                return Ok(Some(taker));
            }
        }
        match id.filter(|_| taker.until <= self.now).map(|id| self.nodes[id].refuse_if_halted()) {
            Some(Err(error)) => {
                taker.reply.send(Err(error));
                Ok(None)
            }
            _ => Ok(self.answer_taker(taker, handouts)),
        }
    }

    pub(in crate::runtime) fn has_own_taker(&self, queue: &Node) -> bool {
        let has_own = |waiting: &Waiting| {
            waiting.claims > 0 || waiting.takers.iter().any(|it| it.reply.is_awaited())
        };
        !queue.routes.is_empty()
            || queue.is_hidden()
            || self.callers.waiting.get(queue.name()).is_some_and(has_own)
    }

    /// Gives a taker of all queues what these have, and returns it if it must wait on.
    fn serve_taker_of_all(
        &mut self,
        taker: Taker,
        mut queues: Vec<NodeId>,
    ) -> Stored<Option<Taker>> {
        if !self.is_served(&taker) {
            return Ok(None);
        }
        queues.retain(|&id| {
            let node = &self.nodes[id];
            !self.has_own_taker(node)
                && node.driver.queue().is_some_and(|driver| !driver.queue.messages.is_empty())
        });
        let (mut handouts, mut looks_further) = (Vec::new(), false);
        for &id in &queues {
            let messages = &self.nodes[id].driver.queue().expect("it is a queue").queue.messages;
            let average_size = (messages.size() / messages.len()).max(1);
            let share = MAX_HANDOUTS_SIZE / queues.len() as u64 / average_size;
            match self.hand_out(id, taker.take.max.min(share.max(1) as usize), taker.take.lease)? {
                Some(handout) => handouts.push(handout),
                None => looks_further |= self.looks_further(id),
            }
        }
        if handouts.is_empty() && looks_further {
            return Ok(Some(taker));
        }
        Ok(self.answer_taker(taker, handouts))
    }

    /// Whether a queue that gave nothing has more to look through, as behind a long run of a leased
    /// key. That goes on in the next pass, so that it holds up nothing else.
    fn looks_further(&mut self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        let has_more = node.driver.queue().is_some_and(|driver| driver.queue.has_more());
        if has_more {
            self.callers.mark_dirty(node.name());
        }
        has_more
    }

    fn answer_taker(&mut self, taker: Taker, handouts: Vec<(Handout, bool)>) -> Option<Taker> {
        if handouts.is_empty() && self.now < taker.until {
            return Some(taker);
        }
        let (handouts, durable): (Vec<_>, Vec<_>) = handouts.into_iter().unzip();
        if durable.contains(&false) {
            self.commits.reply_when_durable(taker.reply, Ok(handouts));
        } else {
            taker.reply.send(Ok(handouts));
        }
        None
    }

    /// The next messages of a queue, and whether handing them out needs no commit.
    fn hand_out(
        &mut self,
        id: NodeId,
        max: usize,
        lease: Option<Duration>,
    ) -> Stored<Option<(Handout, bool)>> {
        self.drive(id, |cx| queue::show_head(cx, false))?;
        self.with_front_reclaimed(id, max, |cx| queue::hand_out(cx, max, lease))
    }

    /// Stops or resumes the messages that a queue has sent on, as it is in error or not.
    pub(super) fn spread_error(&mut self, id: NodeId) {
        let in_error = self.nodes[id].queue_driver().queue.error().is_some();
        for pool in self.nodes.pools.clone() {
            self.nodes[pool].pool_driver().pool.freeze(id, in_error);
        }
    }
}
