//! Listeners on one queue or on all. Each yields a map of queue name to head.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::broadcast::{self, error::RecvError};

use super::{Lease, QueueMessage};
use crate::runtime::ops::{Claim, Handout, Heads, Take, Watch};
use crate::runtime::{Error, Handle, Pending};

/// Is shown heads, and competes with nobody.
pub struct PeekListener {
    handle: Handle,
    queue: Option<String>,
    changes: broadcast::Receiver<Heads>,
    heads: BTreeMap<String, QueueMessage>,
    has_news: bool,
}

impl PeekListener {
    pub(super) async fn new(handle: &Handle, queue: Option<String>) -> Result<Self, Error> {
        let (heads, changes) = handle.send(Watch { queue: queue.clone() }).await?;
        Ok(Self {
            handle: handle.clone(),
            queue,
            changes,
            heads: QueueMessage::by_queue(heads),
            has_news: true,
        })
    }

    /// The heads after the next put or change of head, of the queues that have one. A listener that
    /// falls far behind skips to the present.
    ///
    /// It is cancel-safe.
    pub async fn next(&mut self) -> Result<&BTreeMap<String, QueueMessage>, Error> {
        while !std::mem::take(&mut self.has_news) || self.heads.is_empty() {
            match self.changes.recv().await {
                Ok(changed) => {
                    changed.iter().for_each(|(queue, _)| _ = self.heads.remove(queue));
                    self.heads.extend(QueueMessage::by_queue(changed));
                    self.has_news = true;
                }
                // What was missed is gone, so it starts afresh, or finds that the host has stopped.
                Err(RecvError::Lagged(_) | RecvError::Closed) => {
                    self.changes = broadcast::channel(1).1;
                    *self = Self::new(&self.handle, self.queue.clone()).await?;
                }
            }
        }
        Ok(&self.heads)
    }
}

/// Takes messages as they come. It waits while a queue is in error, and goes on once it is resolved.
pub struct TakeListener {
    handle: Handle,
    queue: Option<String>,
    pending: Option<Pending<Vec<Handout>>>,
}

impl TakeListener {
    pub(super) async fn new(handle: &Handle, queue: Option<String>) -> Result<Self, Error> {
        let listener = Self { handle: handle.clone(), queue, pending: None };
        listener.claim(true).await.map(|()| listener)
    }

    fn claim(&self, claimed: bool) -> Pending<()> {
        self.handle.send(Claim { queue: self.queue.clone(), claimed })
    }

    async fn hand_out(
        &mut self,
        max: usize,
        lease: Option<Duration>,
    ) -> Result<Vec<Handout>, Error> {
        let take = || self.handle.send(Take { queue: self.queue.clone(), max, wait: None, lease });
        let answer = self.pending.get_or_insert_with(take).await;
        self.pending = None;
        answer
    }

    /// Removes and returns the next head of each queue that has one.
    ///
    /// It is cancel-safe, but like [`Queue::take`](crate::Queue::take), it can lose a message to a
    /// crash, or to dropping the listener in the middle of a call.
    pub async fn next(&mut self) -> Result<BTreeMap<String, QueueMessage>, Error> {
        self.hand_out(1, None).await.map(QueueMessage::taken)
    }

    /// The safe form: a lease of at most `max` messages from each queue that has any. Use either
    /// this or `next` on one listener.
    ///
    /// It is cancel-safe.
    pub async fn receive(&mut self, max: usize, lease: Duration) -> Result<Vec<Lease>, Error> {
        let handouts = self.hand_out(max, Some(lease)).await?;
        Ok(handouts.into_iter().filter_map(|handout| Lease::new(&self.handle, handout)).collect())
    }
}

impl Drop for TakeListener {
    fn drop(&mut self) {
        let unread = self.pending.take().and_then(Pending::give_up).unwrap_or_default();
        unread.into_iter().for_each(|handout| drop(Lease::new(&self.handle, handout)));
        drop(self.claim(false));
    }
}
