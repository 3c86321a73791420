//! Drives queues: what is put, delivered to `to`, handed out and shown to listeners.

use std::sync::Arc;
use std::time::Duration;

use super::Driver;
use crate::config::Kind;
use crate::connector::naming::{name_batch, scoped_id};
use crate::engine::backlog::{Backlog, Parcel, Seq, Ticket};
use crate::engine::chain::Chain;
use crate::engine::lanes::KEYLESS;
use crate::engine::queue::{Halt, Queue};
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::rows::{NodeId, Rows, Stored};
use crate::engine::settings::{Memory, QueueSettings};
use crate::message::field::FieldPath;
use crate::message::{Batch, Id, Message, Millis, Reason, Scrap, millis};
use crate::runtime::core::context::{Effect, NodeContext};
use crate::runtime::core::node::{Node, QueueRecord};
use crate::runtime::ops::{Accepted, Handout, Offer};
use crate::runtime::{Error, Flow, Mode, Reply};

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
            (_, Some(record)) if is_offline => QueueSettings {
                key: record.key.as_deref().map(FieldPath::new),
                label: record.label,
                dedupe: record.dedupe.as_deref().map(FieldPath::new),
                max_messages: record.max_messages,
                max_bytes: record.max_bytes,
                remember: Memory { time: record.remember.0, count: record.remember.1 },
                ..QueueSettings::default()
            },
            _ => QueueSettings::default(),
        };
        node.record.queue = (settings != QueueSettings::default()).then(|| QueueRecord {
            key: settings.key.as_ref().map(FieldPath::to_string),
            label: settings.label.clone(),
            dedupe: settings.dedupe.as_ref().map(FieldPath::to_string),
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
        let queue = Queue::load(node.id, inbox, settings, node.record.changed.mark.clone(), rows)?;
        Ok(Box::new(Self { queue, shown: None }))
    }
}

/// What has become of messages that a queue has sent on.
pub(in crate::runtime) enum QueueNews {
    /// The nodes of its `to` have them.
    Forwarded(Vec<Ticket>),
    /// A pool has found a descendant of each in the store.
    Recovered(Vec<Ticket>),
    /// Each has one unfinished descendant less.
    Finished(Vec<Ticket>),
    /// What came of each has changed state.
    ChangedState(Vec<Seq>),
    /// A key must wait, or may go on.
    Held { lane: u64, held: bool },
    /// The message `at` a pool has halted its key, or with no error, no longer does.
    Halted { at: (NodeId, Seq), ticket: Ticket, error: Option<String> },
}

impl Node {
    /// A queue's `dedupe`, and the id that those of its messages then derive from.
    fn dedupe_field(&self) -> Option<(FieldPath, Id)> {
        Some((self.driver.queue()?.queue.settings.dedupe.clone()?, Id::of(self.first_name())))
    }

    /// A caller's messages with the ids that a queue's `dedupe` gives them.
    pub fn identify(&self, offer: Offer) -> Result<Offer, Error> {
        let Some((field, queue)) = self.dedupe_field() else { return Ok(offer) };
        let identify = |(message, number): (Message<'_>, usize)| {
            scoped_id(message.value, &field, queue)
                .map_err(|cause| Error::invalid(format!("message {number}: {cause}")))
        };
        let ids: Vec<_> = offer.batch.iter().zip(1..).map(identify).collect::<Result<_, _>>()?;
        let batch = offer.batch.iter().zip(ids).map(|(message, id)| Message { id, ..message });
        Ok(Offer { batch: batch.collect(), identified: true })
    }

    pub fn refuse_if_halted(&self) -> Result<(), Error> {
        let Some(cause) = self.driver.queue().and_then(|it| it.queue.error()) else {
            return Ok(());
        };
        let name = self.name();
        let error = format!(
            "the queue `{name}` is marked in error: {cause}; mend the cause, and run `host queue resolve-error`"
        );
        Err(Error::Halted { error })
    }
}

pub(in crate::runtime) struct Producer {
    pub offer: Offer,
    pub until: Millis,
    pub reply: Reply<Accepted>,
    /// How many of its messages have been taken in, and how many of those were new.
    pub done: (usize, usize),
}

pub(in crate::runtime) fn set_mark(cx: &mut NodeContext<'_>, mark: Option<String>) {
    let node = &mut *cx.node;
    node.queue_driver().queue.mark.clone_from(&mark);
    node.record.changed.mark = mark;
    cx.push(Effect::ErrorChanged);
    cx.mark_dirty();
}

/// Takes messages from another node. With `dedupe`, one that lacks its field is scrap.
pub(in crate::runtime) fn receive(cx: &mut NodeContext<'_>, mut parcel: Parcel) -> Stored<()> {
    let node = &mut *cx.node;
    let Some((field, queue)) = node.dedupe_field() else { return enqueue(cx, parcel) };
    node.seen.trim(cx.now, cx.rows);
    let (mut fresh, mut scrap) = (Batch::new(), Vec::new());
    for message in parcel.batch.iter() {
        match scoped_id(message.value, &field, queue) {
            Ok(id) if node.seen.first_sight(id, cx.now) => fresh.push(Message { id, ..message }),
            Ok(_) => node.count_duplicates(1),
            Err(cause) => scrap.push(Scrap::of(message, Reason::Failed, cause)),
        }
    }
    node.ledger.books.received += scrap.len() as u64;
    node.ledger.books.scrapped += scrap.len() as u64;
    cx.scrap(scrap);
    parcel.batch = fresh.into();
    if parcel.batch.is_empty() { Ok(()) } else { enqueue(cx, parcel) }
}

fn enqueue(cx: &mut NodeContext<'_>, mut parcel: Parcel) -> Stored<()> {
    cx.spans().begin(&mut parcel.batch);
    let node = &mut *cx.node;
    node.ledger.books.received += parcel.batch.len() as u64;
    let queue = &mut node.queue_driver().queue;
    let QueueSettings { key, label, .. } = &queue.settings;
    if key.is_some() || label.is_some() {
        parcel.batch =
            name_batch(Arc::unwrap_or_clone(parcel.batch), key.as_ref(), label.as_deref()).into();
    }
    let batch = parcel.batch.clone();
    queue.messages.append(parcel, Chain::default(), None, cx.rows)?;
    cx.show(Flow::In, &batch);
    cx.mark_dirty();
    show_head(cx, true)
}

/// Sends a queue's next messages to its `to`.
pub(in crate::runtime) fn poll(cx: &mut NodeContext<'_>) -> Stored<()> {
    let node = &*cx.node;
    if !cx.phase().lets_work(!cx.is_durable())
        || !node.driver.queue().is_some_and(|driver| driver.queue.has_more())
    {
        return Ok(());
    }
    let (capacity, chain) = (cx.capacity_downstream(), node.chain_of(DEFAULT_OUTPUT));
    if capacity == 0 {
        return Ok(());
    }
    cx.pass.go_again();
    let Some(parcel) = cx.node.queue_driver().queue.forward(capacity.min(MAX_FORWARD), cx.rows)?
    else {
        return Ok(());
    };
    let tickets = parcel.origin.as_ref().map(|(_, tickets)| tickets.clone()).unwrap_or_default();
    cx.spans().end(&parcel.batch);
    cx.push(Effect::Deliver(chain, parcel));
    cx.push(Effect::Tell(cx.id, QueueNews::Forwarded(tickets)));
    Ok(())
}

/// Scraps all that a queue holds, because a host without a store is stopping.
pub(in crate::runtime) fn abandon(cx: &mut NodeContext<'_>) -> Stored<()> {
    while let Some(messages) = cx.node.queue_driver().queue.abandon(cx.rows)? {
        cx.node.ledger.books.scrapped += messages.len() as u64;
        let error = "the host stopped before this was taken, and has no store to keep it in";
        cx.scrap(messages.iter().map(|it| Scrap::of(it, Reason::Stopped, error)).collect());
    }
    Ok(())
}

pub(in crate::runtime) fn handle_news(cx: &mut NodeContext<'_>, news: QueueNews) -> Stored<()> {
    let queue = &mut cx.node.queue_driver().queue;
    match news {
        QueueNews::Recovered(tickets) => {
            tickets.into_iter().for_each(|it| queue.recover_offspring(it))
        }
        QueueNews::Forwarded(tickets) => {
            let passed = queue.finish_forwarded(&tickets, cx.rows);
            cx.node.ledger.books.passed += passed as u64;
        }
        QueueNews::Finished(tickets) => {
            let passed = queue.finish_offspring(&tickets, cx.rows);
            cx.node.ledger.books.passed += passed as u64;
        }
        QueueNews::ChangedState(seqs) => queue.handle_changed_state(&seqs),
        QueueNews::Held { lane, held } => queue.hold(lane, held),
        QueueNews::Halted { at, ticket, error } => {
            queue.set_halt(at, error.clone().map(|error| Halt { ticket, error }));
            if let Some(error) = error {
                tell_of_halt(cx, at.0, ticket, &error)?;
            }
            if ticket.lane == KEYLESS {
                cx.push(Effect::ErrorChanged);
            }
        }
    }
    cx.mark_dirty();
    Ok(())
}

fn tell_of_halt(cx: &mut NodeContext<'_>, pool: NodeId, ticket: Ticket, error: &str) -> Stored<()> {
    if cx.mode() != Mode::Offline && !cx.node.is_relay() {
        let ancestor = cx.node.queue_driver().queue.messages.read(&[ticket.seq], cx.rows)?.join();
        cx.fail_requests(pool, &ancestor);
        tracing::warn!(
            node = cx.nodes()[pool].owner(),
            key = Some(ancestor.get(0).key).filter(|key| !key.is_empty()),
            queue = cx.node.name(),
            "a delivery has failed for good, and waits for `host queue resolve-error`: {error}"
        );
    }
    Ok(())
}

/// Takes in what fits, if it is this producer's turn. Returns it if it must wait on.
pub(in crate::runtime) fn serve_producer(
    cx: &mut NodeContext<'_>,
    mut producer: Producer,
    is_first: bool,
) -> Stored<Option<Producer>> {
    let is_overdue = producer.until <= cx.now;
    let Producer { offer, done: (taken, new), .. } = &mut producer;
    let node = &mut *cx.node;
    node.seen.trim(cx.now, cx.rows);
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
        let share = node.take_in(share, (cx.now, cx.now), cx.rows).fresh;
        (*taken, *new) = (*taken + count, *new + share.len());
        if !share.is_empty() {
            enqueue(cx, Parcel::new(share))?;
        }
    }
    let answer = if *taken == all {
        Ok(accepted.keeping(*new))
    } else if is_overdue {
        let stored =
            if *taken == 0 { String::new() } else { format!(" after the first {taken} messages") };
        let name = cx.node.name();
        let error = format!(
            "the queue `{name}` is full{stored}; take messages from it, or raise its limit"
        );
        Err(Error::Full { error, refused: (*taken..all).collect() })
    } else {
        return Ok(producer.reply.is_awaited().then_some(producer));
    };
    cx.commits.reply_when_durable(producer.reply, answer);
    Ok(None)
}

/// At most `max` of the next messages, and whether handing them out needs no commit. It may find
/// none while the queue has more to look through.
pub(in crate::runtime) fn hand_out(
    cx: &mut NodeContext<'_>,
    max: usize,
    lease: Option<Duration>,
) -> Stored<Option<(Handout, bool)>> {
    let node = &mut *cx.node;
    let (queue, rows) = (&mut node.queue_driver().queue, &mut *cx.rows);
    if !queue.has_more() {
        return Ok(None);
    }
    let lease = lease.map(|time| (cx.callers.new_lease(), cx.now.saturating_add(millis(time))));
    let found = match lease {
        Some((lease, until)) => queue.receive(lease, max, until, rows)?,
        None => queue.take(max, rows)?.map(|batch| (batch, false)),
    };
    let Some((messages, is_durable)) = found else { return Ok(None) };
    if lease.is_none() {
        node.ledger.books.passed += messages.len() as u64;
    }
    let handout =
        Handout { queue: node.name().to_owned(), messages, lease: lease.map(|(lease, _)| lease) };
    cx.spans().end(&handout.messages);
    cx.mark_dirty();
    Ok(Some((handout, is_durable)))
}

/// A copy of a queue's head. There is none while it is in error.
pub(in crate::runtime) fn head(cx: &mut NodeContext<'_>) -> Stored<Option<Arc<Batch>>> {
    let queue = &mut cx.node.queue_driver().queue;
    queue.head().map(|seq| Ok(queue.messages.read(&[seq], cx.rows)?.join())).transpose()
}

/// Shows a queue's head to its peek listeners, if it has changed or `always`.
pub(in crate::runtime) fn show_head(cx: &mut NodeContext<'_>, always: bool) -> Stored<()> {
    if !cx.callers.has_watchers() || cx.node.is_hidden() {
        return Ok(());
    }
    let (name, driver) = (cx.node.name().to_owned(), cx.node.queue_driver());
    let first = driver.queue.head();
    let is_news =
        std::mem::replace(&mut driver.shown, first) != first || (always && first.is_some());
    let watchers = cx.callers.watchers_of(&name);
    if is_news && !watchers.is_empty() {
        let heads = vec![(name, head(cx)?)];
        cx.commits.when_durable(move |outcome| {
            watchers
                .iter()
                .filter(|_| outcome.is_ok())
                .for_each(|watcher| _ = watcher.send(heads.clone()));
        });
    }
    Ok(())
}

/// A copy of the head for a new peek listener, who is taken to have been shown it.
pub(in crate::runtime) fn peek(cx: &mut NodeContext<'_>) -> Stored<Option<Arc<Batch>>> {
    show_head(cx, false)?;
    let driver = cx.node.queue_driver();
    driver.shown = driver.queue.head();
    head(cx)
}
