//! Drives queues: delivery to `to`, and the callers who wait on them.

pub(in crate::runtime) mod reclaim;
pub(in crate::runtime) mod skip;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use tokio::sync::broadcast;

use super::Driver;
use crate::config::Kind;
use crate::connector::name_batch;
use crate::engine::backlog::{Backlog, NEVER, Parcel, Seq};
use crate::engine::chain::Chain;
use crate::engine::clock::set_back;
use crate::engine::queue::{LeaseId, Queue};
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::rows::{NodeId, Rows, Stored};
use crate::engine::settings::{Memory, QueueSettings};
use crate::message::field::FieldPath;
use crate::message::{Batch, Millis, millis};
use crate::runtime::core::load::no_rows;
use crate::runtime::core::long_poll::LongPoll;
use crate::runtime::core::node::{Node, NodeKind, QueueRecord};
use crate::runtime::ops::{Accepted, Handout, Heads, Offer, Take};
use crate::runtime::remote::relay::Relayed;
use crate::runtime::{Core, Error, Flow, Reply};

/// The most that a queue sends on in one pass, so that it cannot hold up the other nodes.
const MAX_FORWARD: usize = 8192;

pub(in crate::runtime) struct QueueDriver {
    pub queue: Queue,
    /// The head that peek listeners were last shown.
    shown: Option<Seq>,
}

impl QueueDriver {
    /// A queue that has a driver keeps it, with its leases and deliveries, and takes new settings.
    pub fn load(
        node: &mut Node,
        old: Driver,
        is_offline: bool,
        rows: &dyn Rows,
    ) -> Stored<Box<Self>> {
        let settings = match (node.spec.as_ref().map(|spec| &spec.kind), node.record.queue.clone())
        {
            (Some(Kind::Queue(settings)), _) => settings.clone(),
            (
                _,
                Some(QueueRecord { key, label, max_messages, max_bytes, remember: (time, count) }),
            ) if is_offline => {
                let (key, remember) = (key.as_deref().map(FieldPath::new), Memory { time, count });
                QueueSettings {
                    key,
                    label,
                    max_messages,
                    max_bytes,
                    remember,
                    ..QueueSettings::default()
                }
            }
            _ => QueueSettings::default(),
        };
        node.record.queue = (settings != QueueSettings::default()).then(|| QueueRecord {
            key: settings.key.as_ref().map(FieldPath::to_string),
            label: settings.label.clone(),
            max_messages: settings.max_messages,
            max_bytes: settings.max_bytes,
            remember: (settings.remember.time, settings.remember.count),
        });
        node.seen.memory = settings.remember;
        if let Driver::Queue(mut driver) = old {
            driver.queue.settings = settings;
            return Ok(driver);
        }
        let inbox = old.into_inbox().map_or_else(|| Backlog::inbox(node.id, rows), Ok)?;
        let queue = Queue::new(node.id, inbox, settings, node.record.changed.mark.clone());
        Ok(Box::new(Self { queue, shown: None }))
    }
}

pub(in crate::runtime) struct Taker {
    pub take: Take,
    pub until: Millis,
    pub reply: Reply<Vec<Handout>>,
}

pub(in crate::runtime) struct Producer {
    pub offer: Offer,
    pub until: Millis,
    pub reply: Reply<Accepted>,
    /// How many of its messages have been taken in, and how many of those were new.
    pub done: (usize, usize),
}

/// Who waits on one queue, which need not exist yet.
#[derive(Default)]
pub(in crate::runtime) struct Waiting {
    pub takers: VecDeque<Taker>,
    pub producers: VecDeque<Producer>,
    /// How many listeners take from it alone, and so come before those of all queues.
    pub claims: usize,
    alarm: Option<Millis>,
}

pub(in crate::runtime) struct Callers {
    pub waiting: BTreeMap<String, Waiting>,
    /// Who waits to take from any queue.
    pub takers: VecDeque<Taker>,
    /// The peek listeners, each of one queue or of all.
    pub watchers: Vec<(Option<String>, broadcast::Sender<Heads>)>,
    pub long_polls: Vec<LongPoll>,
    /// The messages that a cluster has leased to this host, by lease.
    pub relayed: BTreeMap<u64, Relayed>,
    /// The queues where something has changed.
    pub dirty: BTreeSet<String>,
    alarms: BTreeSet<(Millis, String)>,
    next_lease: LeaseId,
}

impl Callers {
    pub fn new() -> Self {
        let (waiting, takers, watchers, dirty, alarms) = Default::default();
        // A lease of an earlier run must not name one of this run, and JSON keeps 53 bits.
        Self {
            waiting,
            takers,
            watchers,
            long_polls: Vec::new(),
            relayed: BTreeMap::new(),
            dirty,
            alarms,
            next_lease: fastrand::u64(..1 << 52),
        }
    }

    pub fn set_back(&mut self, by: Millis) {
        self.long_polls.iter_mut().for_each(|long_poll| set_back(&mut long_poll.until, by));
        self.takers.iter_mut().for_each(|taker| set_back(&mut taker.until, by));
        for (name, waiting) in &mut self.waiting {
            waiting.takers.iter_mut().for_each(|taker| set_back(&mut taker.until, by));
            waiting.producers.iter_mut().for_each(|producer| set_back(&mut producer.until, by));
            // Tending the queue sets its alarm anew.
            self.dirty.insert(name.clone());
        }
    }
}

impl Core {
    pub(in crate::runtime) fn add_queue(&mut self, name: &str) -> Stored<NodeId> {
        let id = self.add_node(name.to_owned(), NodeKind::Queue)?;
        let node = &mut self.nodes[id];
        node.driver = Driver::Queue(QueueDriver::load(node, Driver::None, false, &no_rows())?);
        Ok(id)
    }

    pub(in crate::runtime) fn mark_dirty(&mut self, id: NodeId) {
        let name = self.nodes[id].name();
        if !self.callers.dirty.contains(name) {
            self.callers.dirty.insert(name.to_owned());
        }
    }

    pub(in crate::runtime) fn set_mark(&mut self, id: NodeId, mark: Option<String>) {
        let node = &mut self.nodes[id];
        node.queue_driver().queue.mark.clone_from(&mark);
        node.record.changed.mark = mark;
        self.spread_error(id);
        self.mark_dirty(id);
    }

    /// Stops or resumes the messages that a queue has sent on, as it is in error or not.
    pub(super) fn spread_error(&mut self, id: NodeId) {
        let in_error = self.nodes[id].queue_driver().queue.error().is_some();
        for pool in self.nodes.pools.clone() {
            self.nodes[pool].pool_driver().pool.freeze(id, in_error);
        }
    }

    pub(in crate::runtime) fn enqueue(&mut self, id: NodeId, mut parcel: Parcel) -> Stored<()> {
        let node = &mut self.nodes[id];
        node.ledger.books.received += parcel.batch.len() as u64;
        let queue = &mut node.queue_driver().queue;
        let QueueSettings { key, label, .. } = &queue.settings;
        if key.is_some() || label.is_some() {
            parcel.batch =
                name_batch(Arc::unwrap_or_clone(parcel.batch), key.as_ref(), label.as_deref())
                    .into();
        }
        let batch = parcel.batch.clone();
        queue.messages.append(parcel, Chain::default(), None, &mut self.write_set)?;
        self.taps.show(&self.nodes[id], Flow::In, &batch);
        self.mark_dirty(id);
        self.show_head(id, true)
    }

    /// Sends a queue's next messages to its `to`.
    pub(in crate::runtime) fn poll_queue(&mut self, id: NodeId) -> Stored<()> {
        let node = &self.nodes[id];
        if !self.phase_of(id).lets_work(!self.is_durable())
            || !node.driver.queue().is_some_and(|driver| driver.queue.has_more())
        {
            return Ok(());
        }
        let (capacity, chain) =
            (self.capacity_downstream(id), node.route(DEFAULT_OUTPUT).cloned().unwrap_or_default());
        if capacity == 0 {
            return Ok(());
        }
        self.pass_result.go_again();
        let Some(parcel) = self.nodes[id]
            .queue_driver()
            .queue
            .forward(capacity.min(MAX_FORWARD), &mut self.write_set)?
        else {
            return Ok(());
        };
        let tickets =
            parcel.origin.as_ref().map(|(_, tickets)| tickets.clone()).unwrap_or_default();
        self.deliver(&chain, parcel)?;
        let node = &mut self.nodes[id];
        node.ledger.books.passed +=
            node.queue_driver().queue.finish_forwarded(&tickets, &mut self.write_set) as u64;
        self.mark_dirty(id);
        Ok(())
    }

    /// Serves the callers of every queue where something has changed, or whose time is up.
    pub(in crate::runtime) fn serve_queues(&mut self) -> Stored<()> {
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
                waiting.producers.extend(self.serve_producer(id, producer, is_first)?);
                is_first = waiting.producers.is_empty();
            }
        }
        for taker in std::mem::take(&mut waiting.takers) {
            waiting.takers.extend(self.serve_taker(id, taker)?);
        }
        if let Some(id) = id {
            self.show_head(id, false)?;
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

    /// Takes in what fits, if it is this producer's turn. Returns it if it must wait on.
    pub(in crate::runtime) fn serve_producer(
        &mut self,
        id: NodeId,
        mut producer: Producer,
        is_first: bool,
    ) -> Stored<Option<Producer>> {
        let is_overdue = producer.until <= self.now;
        let Producer { offer, done: (taken, new), .. } = &mut producer;
        let node = &mut self.nodes[id];
        node.seen.trim(self.now, &mut self.write_set);
        let (all, accepted) = (offer.batch.len(), Accepted::of(&offer.batch));
        let queue = &node.queue_driver().queue;
        let (capacity, limit) =
            (if is_first { queue.capacity() } else { 0 }, queue.settings.max_messages);
        let count = match all - *taken {
            left if left <= capacity || node.is_resend(offer) => left,
            // It could never fit whole, so it goes in as room is made.
            _ if limit.is_some_and(|limit| all as u64 > limit) => capacity,
            _ => 0,
        };
        if count > 0 {
            let batch = match count == all {
                true => std::mem::take(&mut offer.batch),
                false => offer.batch.slice(*taken..*taken + count),
            };
            let share = Offer { batch, identified: offer.identified };
            let share = node.take_in(share, (self.now, self.now), &mut self.write_set).fresh;
            (*taken, *new) = (*taken + count, *new + share.len());
            if !share.is_empty() {
                self.enqueue(id, Parcel::new(share))?;
            }
        }
        let answer = if *taken == all {
            Ok(accepted.keeping(*new))
        } else if is_overdue {
            let stored = if *taken == 0 {
                String::new()
            } else {
                format!(" after the first {taken} messages")
            };
            let name = self.nodes[id].name();
            let error = format!(
                "the queue `{name}` is full{stored}; take messages from it, or raise its limit"
            );
            Err(Error::Full { error, refused: (*taken..all).collect() })
        } else {
            return Ok(producer.reply.is_awaited().then_some(producer));
        };
        self.commits.reply_when_durable(producer.reply, answer);
        Ok(None)
    }

    /// A host that is closing hands out nothing more, as it might not hear what became of it.
    fn is_served(&self, taker: &Taker) -> bool {
        taker.reply.is_awaited() && !self.phase.is_closing()
    }

    /// Returns the taker if it must wait on.
    pub(in crate::runtime) fn serve_taker(
        &mut self,
        id: Option<NodeId>,
        taker: Taker,
    ) -> Stored<Option<Taker>> {
        if !self.is_served(&taker) {
            return Ok(None);
        }
        let handouts = id
            .map(|id| self.hand_out(id, &taker.take))
            .transpose()?
            .flatten()
            .into_iter()
            .collect();
        match id.filter(|_| taker.until <= self.now).map(|id| self.refuse_if_halted(id)) {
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
    pub(in crate::runtime) fn serve_taker_of_all(
        &mut self,
        taker: Taker,
        queues: Vec<NodeId>,
    ) -> Stored<Option<Taker>> {
        if !self.is_served(&taker) {
            return Ok(None);
        }
        let mut handouts = Vec::new();
        for id in queues {
            let node = &self.nodes[id];
            let is_taken = self.has_own_taker(node);
            if !is_taken
                && node.driver.queue().is_some_and(|driver| !driver.queue.messages.is_empty())
            {
                handouts.extend(self.hand_out(id, &taker.take)?);
            }
        }
        Ok(self.answer_taker(taker, handouts))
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

    pub(in crate::runtime) fn refuse_if_halted(&self, id: NodeId) -> Result<(), Error> {
        let (name, driver) = (self.nodes[id].name(), self.nodes[id].driver.queue());
        let Some(cause) = driver.and_then(|driver| driver.queue.error()) else { return Ok(()) };
        let error = format!(
            "the queue `{name}` is marked in error: {cause}; mend the cause, and run `host queue resolve-error`"
        );
        Err(Error::Halted { error })
    }

    /// The next messages of a queue, and whether handing them out needs no commit.
    fn hand_out(&mut self, id: NodeId, take: &Take) -> Stored<Option<(Handout, bool)>> {
        self.show_head(id, false)?;
        self.with_front_reclaimed(id, take.max, |core| core.hand_out_held(id, take))
    }

    fn hand_out_held(&mut self, id: NodeId, take: &Take) -> Stored<Option<(Handout, bool)>> {
        let node = &mut self.nodes[id];
        while node.queue_driver().queue.has_more() {
            let (queue, rows) = (&mut node.queue_driver().queue, &mut self.write_set);
            let lease = take
                .lease
                .map(|time| (self.callers.next_lease, self.now.saturating_add(millis(time))));
            let found = match lease {
                Some((lease, until)) => queue.receive(lease, take.max, until, rows)?,
                None => queue.take(take.max, rows)?.map(|batch| (batch, false)),
            };
            let Some((messages, is_durable)) = found else { continue };
            match lease {
                Some(_) => self.callers.next_lease += 1,
                None => node.ledger.books.passed += messages.len() as u64,
            }
            let handout = Handout {
                queue: node.name().to_owned(),
                messages,
                lease: lease.map(|(lease, _)| lease),
            };
            self.mark_dirty(id);
            return Ok(Some((handout, is_durable)));
        }
        Ok(None)
    }

    /// A copy of a queue's head. There is none while it is in error.
    pub(in crate::runtime) fn head(&mut self, id: NodeId) -> Stored<Option<Arc<Batch>>> {
        let queue = &mut self.nodes[id].queue_driver().queue;
        queue
            .head()
            .map(|seq| Ok(queue.messages.read(&[seq], &mut self.write_set)?.join()))
            .transpose()
    }

    /// Shows a queue's head to its peek listeners, if it has changed or `always`.
    pub(in crate::runtime) fn show_head(&mut self, id: NodeId, always: bool) -> Stored<()> {
        if self.callers.watchers.is_empty() || self.nodes[id].is_hidden() {
            return Ok(());
        }
        self.callers.watchers.retain(|(_, watcher)| watcher.receiver_count() > 0);
        let node = &mut self.nodes[id];
        let (name, driver) = (node.name().to_owned(), node.queue_driver());
        let head = driver.queue.head();
        let is_news =
            std::mem::replace(&mut driver.shown, head) != head || (always && head.is_some());
        let watching = self
            .callers
            .watchers
            .iter()
            .filter(|(queue, _)| queue.as_ref().is_none_or(|queue| *queue == name));
        let watchers: Vec<_> = watching.map(|(_, watcher)| watcher.clone()).collect();
        if is_news && !watchers.is_empty() {
            let heads = vec![(name, self.head(id)?)];
            self.commits.when_durable(move |outcome| {
                watchers
                    .iter()
                    .filter(|_| outcome.is_ok())
                    .for_each(|watcher| _ = watcher.send(heads.clone()));
            });
        }
        Ok(())
    }

    /// The heads of these queues, which peek listeners are taken to have been shown.
    pub(in crate::runtime) fn heads(&mut self, queues: Vec<NodeId>) -> Stored<Heads> {
        let mut heads = Heads::new();
        for id in queues {
            self.show_head(id, false)?;
            let driver = self.nodes[id].queue_driver();
            driver.shown = driver.queue.head();
            heads.extend(self.head(id)?.map(|head| (self.nodes[id].name().to_owned(), Some(head))));
        }
        Ok(heads)
    }
}
