//! Reads what a broker pushes, and acknowledges each message once the host has stored it.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::timeout;

use super::{TIMEOUT, lost};
use crate::codec::Naming;
use crate::connector::{SourceCx, name_batch};
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::message::{Id, MAX_MESSAGE_BYTES, Message, Millis, Properties, Reason, Scrap};

/// How long a poll waits for its first message.
const WAIT: Duration = Duration::from_millis(100);
/// The same while an acknowledgement is to come, which shares the thread, and for which the broker
/// may be waiting.
const BRIEF_WAIT: Duration = Duration::from_millis(2);
const PAGE_BYTES: usize = 256 << 10;
/// How often a busy source asks whether the broker holds more.
const PROBE_INTERVAL: Millis = 500;

/// How often a source asks how many it holds, for the status.
const LAG_INTERVAL: Millis = 2_000;

/// Makes subscriptions, and knows what outlasts them.
pub trait Subscriber: Send {
    type Subscription: Subscription;

    fn open(&mut self, _positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        Ok(())
    }

    /// `after` is the fault that ended the last subscription or attempt.
    async fn subscribe(&mut self, after: Option<&Fault>) -> Result<Self::Subscription, Fault>;

    /// Adds to a page the positions and the scrap that have come of subscribing.
    fn report(&mut self, _page: &mut Fetched) {}
}

/// One connection, which is dropped at the first fault of `receive`.
pub trait Subscription: Send {
    /// Waits up to `wait` for a message, and adds what has come until `page` is full. A fault after
    /// a message is left for the next call.
    async fn receive(&mut self, page: &mut Page<'_>, wait: Duration) -> Result<(), Fault>;

    /// Is given each receipt once, in order.
    async fn acknowledge(&mut self, receipts: &[u64]) -> Result<(), Fault>;

    /// A round trip, after which the broker has seen every acknowledgement. If it says no, all that
    /// the broker held has come, and waits for `receive`.
    async fn has_backlog(&mut self) -> Result<bool, Fault>;

    /// How many messages the broker has yet to send, if it can say.
    async fn lag(&mut self) -> Result<Option<u64>, Fault> {
        Ok(None)
    }

    /// Ends the connection, and waits until the broker has.
    async fn close(&mut self) -> Result<(), Fault>;
}

/// A message as a broker delivers it.
pub struct Record<'a> {
    /// What acknowledges it, if anything does.
    pub receipt: Option<u64>,
    /// The id that its publisher gave it, if any.
    pub id: &'a str,
    /// Its topic or routing key.
    pub route: &'a str,
    pub key: &'a str,
    pub label: &'a str,
    pub value: &'a [u8],
    pub properties: Properties<'a>,
}

pub struct Page<'a> {
    node: Id,
    naming: &'a Naming,
    limit: usize,
    fetched: Fetched,
    receipts: Vec<u64>,
}

impl Page<'_> {
    fn len(&self) -> usize {
        self.fetched.batch.len() + self.fetched.scrap.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_full(&self) -> bool {
        self.len() >= self.limit || self.fetched.batch.value_bytes() >= PAGE_BYTES
    }

    pub fn push(&mut self, record: Record<'_>) {
        let Record { receipt, id, route, key, label, value, properties } = record;
        self.receipts.extend(receipt);
        let Naming { key: own_key, conveyor_key, conveyor_label, .. } = self.naming;
        let message = Message {
            // No broker checks ids, and publishers give one, such as an order's, to several messages.
            id: match id {
                "" => Id::fresh(),
                id => [Id::of(route), Id::of(value), self.node]
                    .into_iter()
                    .fold(Id::of(id), |id, part| id.child(part, 0)),
            },
            key: if own_key.is_some() || conveyor_key.is_some() { "" } else { key },
            label: if conveyor_label.is_some() { "" } else { label },
            value,
            properties,
            ..Message::default()
        };
        if value.len() <= MAX_MESSAGE_BYTES {
            return self.fetched.batch.push(message);
        }
        let error = format!(
            "its {} bytes are past the limit of {} MiB for a message; have it published in parts",
            value.len(),
            MAX_MESSAGE_BYTES >> 20
        );
        // It is kept whole, as the broker forgets what is acknowledged.
        self.fetched.scrap.push(Scrap::of(message, Reason::Malformed, error));
    }
}

pub struct BrokerSource<S: Subscriber> {
    subscriber: S,
    node: Id,
    naming: Naming,
    /// Whether it waits for more, or ends when the broker has no more.
    watches: bool,
    connected: Option<(S::Subscription, Pace)>,
    last_fault: Option<Fault>,
    /// The receipts of each page that has yet to be stored. A page of an earlier connection has
    /// none, as on this one they would name other messages.
    unstored: VecDeque<Vec<u64>>,
}

/// Works out how far a subscription has read, as a broker does not say which message is its last.
#[derive(Default)]
struct Pace {
    /// Whether the last page took all that had come.
    is_drained: bool,
    /// Whether it was empty too, with every message acknowledged.
    is_idle: bool,
    /// Whether it has been idle since before the broker last had no backlog.
    is_caught_up: bool,
    last_probe: Millis,
    last_lag: Millis,
    /// When the broker had no backlog, until all that had come by then is taken.
    mark: Option<Millis>,
}

impl Pace {
    fn wants_probe(&self, now: Millis) -> bool {
        let is_due = now.abs_diff(self.last_probe) >= PROBE_INTERVAL.unsigned_abs();
        self.is_drained && !self.is_caught_up && (is_due || self.is_idle)
    }

    fn handle_probe(&mut self, has_backlog: bool, now: Millis) {
        self.last_probe = now;
        self.mark = (!has_backlog).then_some(now);
        self.is_caught_up = !has_backlog && self.is_idle;
    }

    /// Returns the time up to which all has been read, if that has moved.
    fn handle_page(&mut self, is_drained: bool, is_idle: bool, now: Millis) -> Option<Millis> {
        (self.is_drained, self.is_idle) = (is_drained, is_idle);
        self.is_caught_up &= is_idle;
        let mark = self.mark.take_if(|_| is_drained);
        if self.is_caught_up { Some(now) } else { mark }
    }
}

impl<S: Subscriber> BrokerSource<S> {
    /// It connects at its first poll.
    pub fn new(subscriber: S, cx: &SourceCx) -> Self {
        Self {
            subscriber,
            node: Id::of(cx.node),
            naming: cx.naming.clone(),
            watches: cx.watches,
            connected: None,
            last_fault: None,
            unstored: VecDeque::new(),
        }
    }

    async fn fetch(&mut self, Poll { now, limit }: Poll) -> Result<Fetched, Fault> {
        let (subscription, pace) = match &mut self.connected {
            Some(connected) => connected,
            absent => {
                let subscription = self.subscriber.subscribe(self.last_fault.as_ref()).await?;
                absent.insert((subscription, Pace::default()))
            }
        };
        if pace.wants_probe(now) {
            let probe = timeout(TIMEOUT, subscription.has_backlog()).await;
            pace.handle_probe(probe.map_err(|_| lost(format!("no answer in {TIMEOUT:?}")))??, now);
        }
        let mut lag = None;
        if now.abs_diff(pace.last_lag) >= LAG_INTERVAL.unsigned_abs() {
            pace.last_lag = now;
            // A fault is left for `receive`, which knows its cause.
            lag = timeout(TIMEOUT, subscription.lag()).await.ok().and_then(Result::ok).flatten();
        }
        let is_settled = self.unstored.is_empty();
        // A run that is to end asks the broker as soon as messages stop.
        let has_time = is_settled && pace.mark.is_none() && (self.watches || pace.is_idle);
        let wait = if has_time { WAIT } else { BRIEF_WAIT };
        let (node, naming) = (self.node, &self.naming);
        let mut page = Page { node, naming, limit, fetched: Fetched::default(), receipts: vec![] };
        subscription.receive(&mut page, wait).await?;

        let read_up_to = pace.handle_page(!page.is_full(), is_settled && page.is_empty(), now);
        let progress = match pace.is_drained {
            true if pace.is_caught_up && !self.watches => Progress::Ended,
            true => Progress::Paused(Duration::ZERO),
            false => Progress::More,
        };
        let awaits_ack = !page.is_empty();
        self.unstored.extend(awaits_ack.then_some(page.receipts));
        self.subscriber.report(&mut page.fetched);
        let key = naming.key.as_ref().or(naming.conveyor_key.as_ref());
        let batch = name_batch(page.fetched.batch, key, naming.label.as_deref());
        Ok(Fetched { batch, progress, read_up_to, lag, awaits_ack, ..page.fetched })
    }
}

impl<S: Subscriber> Source for BrokerSource<S> {
    /// Pages that were fetched before a reset are never stored, so the broker must send them again.
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        self.connected = None;
        self.unstored.clear();
        self.subscriber.open(positions)
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        Handle::current().block_on(self.fetch(poll)).inspect_err(|fault| {
            (self.connected, self.last_fault) = (None, Some(fault.clone()));
            self.unstored.iter_mut().for_each(Vec::clear);
        })
    }

    /// A fault is left for the next poll to find.
    fn acknowledge(&mut self) {
        let receipts = self.unstored.pop_front().unwrap_or_default();
        if let Some((subscription, _)) = &mut self.connected {
            _ = Handle::current().block_on(timeout(TIMEOUT, subscription.acknowledge(&receipts)));
        }
    }

    /// A broker can overlook acknowledgements that came just before a hang-up.
    fn close(&mut self) {
        self.unstored.iter_mut().for_each(Vec::clear);
        if let Some((mut subscription, _)) = self.connected.take() {
            _ = Handle::current().block_on(timeout(TIMEOUT, subscription.close()));
        }
    }
}
