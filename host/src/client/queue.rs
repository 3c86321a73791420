use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryFutureExt, stream};

use super::item::{Item, Template};
use super::{HaltFilter, Halts, PeekListener, TakeListener};
use crate::message::{Batch, Id, Message};
use crate::runtime::ops::{
    Accepted, DeleteQueue, ExtendLease, GetQueue, Handout, Heads, ListQueues, MarkError, Peek, Put,
    QueueStatus, ResolveError, ResolveShown, Settle, Shown, Take,
};
use crate::runtime::{Error, Handle, Pending};

/// One message of a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueMessage(pub(crate) Arc<Batch>);

impl QueueMessage {
    pub fn value(&self) -> &[u8] {
        self.message().value
    }

    /// It whole, with its id, key, label and properties.
    pub fn message(&self) -> Message<'_> {
        self.0.get(0)
    }

    pub(super) fn by_queue(heads: Heads) -> BTreeMap<String, Self> {
        heads.into_iter().filter_map(|(queue, head)| Some((queue, Self(head?)))).collect()
    }

    pub(super) fn taken(handouts: Vec<Handout>) -> BTreeMap<String, Self> {
        handouts.into_iter().map(|handout| (handout.queue, Self(handout.messages))).collect()
    }
}

/// A durable FIFO queue. Like a loader it is immutable, and a setting gives a changed copy.
///
/// While it is marked in error, whatever would hand out a message fails with [`Error::Halted`].
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let host = millrace::Setup::store(folder.path()).start().await?;
/// let orders = host.queue("orders");
/// orders.put_all(["first", "second"]).await?;
///
/// let lease = orders.receive(1, Duration::from_secs(30)).await?.unwrap();
/// assert_eq!(lease.messages().get(0).value, b"first");
/// lease.acknowledge().await?;
///
/// assert_eq!(orders.take().await?.unwrap().value(), b"second");
/// # host.stop().await?; Ok(()) }
/// ```
#[derive(Clone)]
pub struct Queue {
    handle: Handle,
    name: Arc<str>,
    template: Template,
    wait: Option<Duration>,
}

impl Queue {
    pub(super) fn new(handle: &Handle, name: &str) -> Self {
        Self {
            handle: handle.clone(),
            name: name.into(),
            template: Template::default(),
            wait: None,
        }
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut copy = self.clone();
        change(&mut copy);
        copy
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Gives this key to what it puts. Each key's order holds among parallel consumers.
    #[must_use]
    pub fn key(&self, key: &str) -> Self {
        self.with(|it| it.template.key = key.into())
    }

    #[must_use]
    pub fn label(&self, label: &str) -> Self {
        self.with(|it| it.template.label = label.into())
    }

    #[must_use]
    pub fn property(&self, name: &str, value: &str) -> Self {
        self.with(|it| it.template.add_property(name, value))
    }

    #[must_use]
    pub fn properties<'a>(&self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        self.with(|it| it.template.add_properties(pairs))
    }

    /// Makes a resend harmless: what was put under this key before is only counted.
    #[must_use]
    pub fn idempotency_key(&self, key: impl AsRef<[u8]>) -> Self {
        self.idempotency_key_from(key, 0)
    }

    /// The same, for one of several puts that share a key. Messages are known by the key and their
    /// number, and `first` is the number of this put's first.
    #[must_use]
    pub fn idempotency_key_from(&self, key: impl AsRef<[u8]>, first: u64) -> Self {
        self.with(|it| it.template.identity = Some((Id::of(key), first)))
    }

    /// How long a take or receive waits for a message, and a put for room. Without this, a take
    /// does not wait, and a put waits for as long as it must.
    #[must_use]
    pub fn wait(&self, wait: Duration) -> Self {
        self.with(|it| it.wait = Some(wait))
    }

    /// Resolves once the message is on disk.
    pub fn put(&self, value: impl AsRef<[u8]>) -> Pending<Accepted> {
        self.put_all([value.as_ref()])
    }

    /// Puts many in one request. For the best rate, send a few thousand a request, with a few
    /// requests in flight.
    pub fn put_all(&self, messages: impl IntoIterator<Item: Item>) -> Pending<Accepted> {
        match self.template.offer(&self.name, "", [None, None], messages) {
            Ok(offer) => {
                self.handle.send(Put { queue: self.name.to_string(), offer, wait: self.wait })
            }
            Err(error) => Pending::ready(Err(error)),
        }
    }

    fn hand_out(&self, max: usize, lease: Option<Duration>) -> answer!(Option<Handout>) {
        let take = Take {
            queue: Some(self.name.to_string()),
            max,
            wait: Some(self.wait.unwrap_or_default()),
            lease,
        };
        self.handle.send(take).map_ok(|mut handouts| handouts.pop())
    }

    /// Removes and returns the head. A message is lost if this future is dropped, or the process
    /// dies, just as it is taken: [`Queue::receive`] is the safe form.
    pub fn take(&self) -> answer!(Option<QueueMessage>) {
        self.take_many(1).map_ok(|messages| messages.map(QueueMessage))
    }

    /// Takes at most `max` messages, and fewer past about 4 MiB.
    pub fn take_many(&self, max: usize) -> answer!(Option<Arc<Batch>>) {
        self.hand_out(max, None).map_ok(|handout| handout.map(|handout| handout.messages))
    }

    /// Leases at most `max` messages for the time `lease`. Until that is over, nobody gets later
    /// messages of their keys.
    pub fn receive(&self, max: usize, lease: Duration) -> answer!(Option<Lease>) {
        let handle = self.handle.clone();
        self.hand_out(max, Some(lease)).map_ok(move |handout| Lease::new(&handle, handout?))
    }

    /// Takes the messages that the queue holds now, a batch at a time, as the stream is read.
    pub fn drain(&self) -> impl Stream<Item = Result<Arc<Batch>, Error>> + use<> {
        stream::try_unfold(
            (self.wait(Duration::ZERO), None),
            async |(queue, left): (Self, Option<usize>)| {
                let left = match left {
                    Some(0) => return Ok(None),
                    Some(left) => left,
                    None => (queue.size().await? as usize).max(1),
                };
                Ok(queue
                    .take_many(left)
                    .await?
                    .map(|batch| (batch.clone(), (queue, Some(left - batch.len())))))
            },
        )
    }

    /// The head, which stays where it is.
    pub fn peek(&self) -> answer!(Option<QueueMessage>) {
        let heads = self.handle.send(Peek { queue: Some(self.name.to_string()) });
        heads.map_ok(|heads| QueueMessage::by_queue(heads).into_values().next())
    }

    pub fn status(&self) -> Pending<QueueStatus> {
        self.handle.send(GetQueue { queue: self.name.to_string() })
    }

    /// How many messages it holds, in error or not.
    pub fn size(&self) -> answer!(u64) {
        self.status().map_ok(|status| status.size)
    }

    /// Stops it handing out messages. Puts go on.
    pub fn mark_error(&self, reason: &str) -> Pending<()> {
        self.handle.send(MarkError { queue: self.name.to_string(), reason: reason.to_owned() })
    }

    fn resolve(&self, skip: bool) -> Pending<usize> {
        let key = Some(self.template.key.to_string()).filter(|key| !key.is_empty());
        self.handle.send(ResolveError { queue: self.name.to_string(), key, skip })
    }

    /// Clears the mark, and tries again the deliveries that have failed for good. With a
    /// [`key`](Queue::key), it tries only that key's. The answer is how many things it resolved.
    pub fn resolve_error(&self) -> Pending<usize> {
        self.resolve(false)
    }

    /// The same, but the mark stays and those messages become scrap. If none has failed for good, so
    /// do those that are failing and would be tried again.
    pub fn skip_error(&self) -> Pending<usize> {
        self.resolve(true)
    }

    /// Clears the mark and nothing else, and answers whether there was one. If it has another
    /// reason than this, that is [`Error::Conflict`].
    pub fn clear_mark(&self, reason: &str) -> Pending<bool> {
        let (queue, shown) = (self.name.to_string(), Shown::Mark(reason.to_owned()));
        self.handle.send(ResolveShown { queue, shown }).and_then(|it| Ok(it.count > 0))
    }

    /// The deliveries that have failed for good, of those that `filter` chooses.
    pub fn halts(&self, filter: HaltFilter) -> Halts {
        Halts { handle: self.handle.clone(), queue: self.name.to_string(), filter }
    }

    /// Deletes a queue that is not in the config. Without `force`, it must be empty. The answer is
    /// how many messages went with it.
    pub fn delete(&self, force: bool) -> Pending<u64> {
        self.handle.send(DeleteQueue { queue: self.name.to_string(), force })
    }

    /// Is shown the head now, at each put and at each change of head.
    pub async fn peek_listener(&self) -> Result<PeekListener, Error> {
        PeekListener::new(&self.handle, Some(self.name.to_string())).await
    }

    /// Takes each message as it comes. While it lasts, listeners of all queues leave this one alone.
    pub async fn take_listener(&self) -> Result<TakeListener, Error> {
        TakeListener::new(&self.handle, Some(self.name.to_string())).await
    }
}

/// Messages that stay in their queue until they are acknowledged. If the lease lapses or is
/// dropped, they return to their places.
pub struct Lease {
    handle: Handle,
    queue: String,
    id: u64,
    messages: Arc<Batch>,
    is_over: bool,
}

impl Lease {
    pub(crate) fn new(
        handle: &Handle,
        Handout { queue, messages, lease }: Handout,
    ) -> Option<Self> {
        Some(Self { handle: handle.clone(), queue, id: lease?, messages, is_over: false })
    }

    pub fn queue(&self) -> &str {
        &self.queue
    }

    pub fn messages(&self) -> &Batch {
        &self.messages
    }

    pub(crate) fn handout(&self) -> Handout {
        Handout { queue: self.queue.clone(), messages: self.messages.clone(), lease: None }
    }

    fn settle(&self, acknowledge: Option<Vec<usize>>, release: bool) -> Pending<usize> {
        self.handle.send(Settle { queue: self.queue.clone(), lease: self.id, acknowledge, release })
    }

    /// Removes every message for good. It fails with [`Error::NotFound`] if the lease has lapsed.
    pub fn acknowledge(mut self) -> Pending<usize> {
        self.is_over = true;
        self.settle(None, false)
    }

    /// Removes the messages at these indexes, and keeps the lease on the others.
    pub fn acknowledge_some(&self, indexes: impl IntoIterator<Item = usize>) -> Pending<usize> {
        self.settle(Some(indexes.into_iter().collect()), false)
    }

    /// Returns to their places the messages that were not acknowledged.
    pub fn release(mut self) -> answer!(()) {
        self.is_over = true;
        self.settle(Some(Vec::new()), true).map_ok(drop)
    }

    /// Has the lease last for `time` from now.
    pub fn extend(&self, time: Duration) -> Pending<()> {
        self.handle.send(ExtendLease { queue: self.queue.clone(), lease: self.id, time })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.is_over {
            drop(self.settle(Some(Vec::new()), true));
        }
    }
}

/// Every queue at once. Those in error show no head and give no message.
#[derive(Clone)]
pub struct Queues {
    pub(super) handle: Handle,
}

impl Queues {
    /// In the order of their names.
    pub fn list(&self) -> Pending<Vec<QueueStatus>> {
        self.handle.send(ListQueues)
    }

    /// The head of each queue that has one.
    pub fn peek(&self) -> answer!(BTreeMap<String, QueueMessage>) {
        self.handle.send(Peek { queue: None }).map_ok(QueueMessage::by_queue)
    }

    /// Takes the head of each queue that has one, and has neither a `to` nor a take listener.
    pub fn take(&self) -> answer!(BTreeMap<String, QueueMessage>) {
        self.handle
            .send(Take { queue: None, max: 1, wait: Some(Duration::ZERO), lease: None })
            .map_ok(QueueMessage::taken)
    }

    /// Drains each queue in turn, as the stream is read. Every queue comes at least once: one that
    /// gives nothing, with an empty batch.
    pub fn drain(&self) -> impl Stream<Item = Result<(String, Arc<Batch>), Error>> + use<> {
        let handle = self.handle.clone();
        let drain = move |QueueStatus { name, size, ok, .. }| {
            let batches =
                stream::iter((size > 0 && ok).then(|| Queue::new(&handle, &name).drain()));
            let padded = batches.flatten().chain(stream::iter([Ok(Arc::default())])).enumerate();
            padded.filter_map(move |(index, batch)| {
                let is_padding = index > 0 && batch.as_ref().is_ok_and(|batch| batch.is_empty());
                std::future::ready((!is_padding).then(|| batch.map(|batch| (name.clone(), batch))))
            })
        };
        self.list().map_ok(move |queues| stream::iter(queues).flat_map(drain)).try_flatten_stream()
    }

    /// Is shown every head now, at each put and at each change of head.
    pub async fn peek_listener(&self) -> Result<PeekListener, Error> {
        PeekListener::new(&self.handle, None).await
    }

    /// Takes each message as it comes, from every queue that has no taker of its own.
    pub async fn take_listener(&self) -> Result<TakeListener, Error> {
        TakeListener::new(&self.handle, None).await
    }
}
