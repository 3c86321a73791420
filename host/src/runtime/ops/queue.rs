use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use super::halts::retry;
use super::skip::Skip;
use super::{Accepted, Offer};
use crate::engine::backlog::NEVER;
use crate::engine::lanes::{KEYLESS, KeyChoice};
use crate::engine::queue::{LeaseId, Queue};
use crate::engine::rows::{NodeId, Stored};
use crate::message::{Batch, Millis, millis};
use crate::runtime::core::node::Nodes;
use crate::runtime::core::queues::Taker;
use crate::runtime::core::reader::Reader;
use crate::runtime::nodes::queue::{self, Producer};
use crate::runtime::{Answer, Applied, Core, Error, NodeKind, Reply, Request, Scope};

const MAX_QUEUE_NAME_BYTES: usize = 1024;
/// How many notices a peek listener can be behind before it misses some.
pub(crate) const WATCH_CAPACITY: usize = 1024;
const MAX_HALTS_SHOWN: usize = 100;

fn until(now: Millis, wait: Option<Duration>) -> Millis {
    wait.map_or(NEVER, |wait| now.saturating_add(millis(wait)))
}

impl Nodes {
    /// The queue of this name, if it exists. One that does not is taken to be empty.
    pub(super) fn find_queue(&self, name: &str) -> Result<Option<NodeId>, Error> {
        if name.is_empty() || name.len() > MAX_QUEUE_NAME_BYTES || name.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "a queue's name is 1 to {MAX_QUEUE_NAME_BYTES} bytes of text, without control characters"
            )));
        }
        match self.get(name) {
            Some(node) if node.record.shared == Some(NodeKind::Queue) => {
                Err(node.is_shared_error())
            }
            Some(node) if node.driver.queue().is_none() => {
                Err(Error::invalid(format!("`{name}` is a {}, not a queue", node.shown_kind())))
            }
            found => Ok(found.map(|node| node.id)),
        }
    }

    /// One queue if it exists, or with no name, all in the order of their names.
    fn choose_queues(&self, name: Option<&str>) -> Result<Vec<NodeId>, Error> {
        self.choose_among(name, |_| true)
    }

    /// The same, but of all queues only those that hold something.
    fn choose_filled(&self, name: Option<&str>) -> Result<Vec<NodeId>, Error> {
        self.choose_among(name, |queue| !queue.messages.is_empty())
    }

    fn choose_among(
        &self,
        name: Option<&str>,
        counts: fn(&Queue) -> bool,
    ) -> Result<Vec<NodeId>, Error> {
        let Some(name) = name else {
            let mut all = self.ids(|node| {
                !node.is_hidden() && node.driver.queue().is_some_and(|it| counts(&it.queue))
            });
            all.sort_by_key(|&id| self[id].name());
            return Ok(all);
        };
        Ok(self.find_queue(name)?.into_iter().collect())
    }

    fn find_lease(&self, queue: &str, lease: LeaseId) -> Result<(NodeId, usize), Error> {
        let size = |id: NodeId| Some((id, self[id].driver.queue()?.queue.lease_size(lease)?));
        self.find_queue(queue)?.and_then(size).ok_or_else(|| {
            Error::not_found(format!("the lease {lease} is over, so what it had not acknowledged is back in the queue; ask for a longer one"))
        })
    }
}

impl Reader<'_> {
    fn queue_status(&mut self, id: NodeId) -> Stored<QueueStatus> {
        let halts = self[id].driver.queue().into_iter().flat_map(|it| it.queue.halts.values());
        let halts = halts.filter(|halt| halt.ticket.lane != KEYLESS).take(MAX_HALTS_SHOWN);
        let mut halted = Vec::new();
        for (seq, error) in Vec::from_iter(halts.map(|it| (it.ticket.seq, it.error.clone()))) {
            halted.push(HaltedKey { key: self.key_at(id, seq)?, error });
        }
        let name = self[id].name().to_owned();
        let queue = &self[id].driver.queue().expect("it is a queue").queue;
        Ok(QueueStatus {
            name,
            size: queue.messages.len(),
            bytes: queue.messages.value_bytes(),
            in_flight: queue.in_flight(),
            ok: queue.error().is_none(),
            error: queue.error().map(str::to_owned),
            halted,
        })
    }
}

/// The heads of these queues, which peek listeners are taken to have been shown.
fn heads(core: &mut Core, queues: Vec<NodeId>) -> Stored<Heads> {
    let mut heads = Heads::new();
    for id in queues {
        let head = core.drive(id, queue::peek)?;
        heads.extend(head.map(|head| (core.nodes()[id].name().to_owned(), Some(head))));
    }
    Ok(heads)
}

/// Appends messages, making the queue if need be. The answer means stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Put {
    pub queue: String,
    pub offer: Offer,
    /// How long to wait for room in a queue that has a limit. `None` is for ever.
    pub wait: Option<Duration>,
}

impl Request for Put {
    type Reply = Accepted;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<Accepted>) -> Applied<Accepted> {
        self.offer.check()?;
        core.require_room(&self.queue, &self.offer)?;
        let id = core
            .nodes()
            .find_queue(&self.queue)?
            .map_or_else(|| core.add_queue(&self.queue), Ok)?;
        let producer = Producer {
            offer: core.nodes()[id].identify(self.offer)?,
            until: until(core.now(), self.wait),
            reply: reply.take(),
            done: (0, 0),
        };
        core.put(id, producer)?;
        Ok(Answer::Later)
    }
}

/// Hands out the next messages. The answer is empty if none came in time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Take {
    /// `None` takes from every queue that is not in error and has no taker of its own.
    pub queue: Option<String>,
    /// The most messages from each queue. It gives fewer past about 4 MiB, or 32 MiB in all.
    pub max: usize,
    /// How long to wait for the first. `None` is for ever.
    pub wait: Option<Duration>,
    /// With a lease, the messages stay until they are acknowledged. Without, they are removed.
    pub lease: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handout {
    pub queue: String,
    pub messages: Arc<Batch>,
    pub lease: Option<LeaseId>,
}

impl Request for Take {
    type Reply = Vec<Handout>;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        self.queue.as_deref()
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<Self::Reply>) -> Applied<Self::Reply> {
        if self.max == 0 || self.lease.is_some_and(|lease| lease.is_zero()) {
            return Err(Error::invalid(
                "the number of messages, and the length of a lease, must be above zero",
            ));
        }
        if let Some(node) = self.queue.as_ref().and_then(|name| core.nodes().get(name))
            && let Some(conveyor) = node.losses.gatherer()
        {
            return Err(Error::conflict(format!(
                "`{conveyor}` would wait for the elements that are taken from `{}`; to give up one \
                 that fails, run `host queue resolve-error --skip`",
                node.name()
            )));
        }
        let queues = core.nodes().choose_filled(self.queue.as_deref())?;
        let taker = Taker { until: until(core.now(), self.wait), take: self, reply: reply.take() };
        core.take(queues, taker)?;
        Ok(Answer::Later)
    }
}

/// Acknowledges leased messages, or gives them back. The answer is how many were removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settle {
    pub queue: String,
    pub lease: LeaseId,
    /// The messages to remove, by their place in the handout. `None` is all.
    pub acknowledge: Option<Vec<usize>>,
    /// Whether the rest return to their places now.
    pub release: bool,
}

impl Request for Settle {
    type Reply = usize;
    const SCOPE: Scope<Self> = Scope::cluster();
    const WHILE_STOPPING: bool = true;

    fn node(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<usize>) -> Applied<usize> {
        let (id, size) = core.nodes().find_lease(&self.queue, self.lease)?;
        if let Some(index) = self.acknowledge.iter().flatten().find(|&&index| index >= size) {
            return Err(Error::invalid(format!(
                "the lease has {size} messages, counted from 0, so there is no message {index}"
            )));
        }
        let removed = core.drive(id, |cx| {
            let queue = &mut cx.node.queue_driver().queue;
            let removed = match self.acknowledge {
                Some(indexes) => queue.acknowledge(self.lease, indexes.into_iter(), cx.rows)?,
                None => queue.acknowledge(self.lease, 0..size, cx.rows)?,
            };
            if self.release {
                queue.release(self.lease, cx.rows)?;
            }
            cx.node.ledger.books.passed += removed as u64;
            cx.mark_dirty();
            Ok(removed)
        })?;
        Ok(if removed > 0 { Answer::Durable(removed) } else { Answer::Now(0) })
    }
}

/// Has a lease last for `time` from now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExtendLease {
    pub queue: String,
    pub lease: LeaseId,
    pub time: Duration,
}

impl Request for ExtendLease {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        let ((id, _), until) =
            (core.nodes().find_lease(&self.queue, self.lease)?, until(core.now(), Some(self.time)));
        core.node_mut(id).queue_driver().queue.extend(self.lease, until);
        core.callers().mark_dirty(&self.queue);
        Ok(Answer::Now(()))
    }
}

/// Says that a queue has a take listener of its own, or with `false`, one less. Takers of all
/// queues leave such a queue alone.
#[derive(Clone, Debug)]
pub struct Claim {
    /// `None` is a listener of all queues, which claims none.
    pub queue: Option<String>,
    pub claimed: bool,
}

impl Request for Claim {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        let Some(queue) = self.queue else { return Ok(Answer::Now(())) };
        core.nodes().find_queue(&queue)?;
        core.callers().claim(queue, self.claimed);
        Ok(Answer::Now(()))
    }
}

/// Queues by name, each with its head as a batch of one, or `None` if it now shows none.
pub type Heads = Vec<(String, Option<Arc<Batch>>)>;

/// The head of one queue, or with no name, of every queue that has one and is not in error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peek {
    pub queue: Option<String>,
}

impl Request for Peek {
    type Reply = Heads;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        self.queue.as_deref()
    }

    fn apply(self, core: &mut Core, _: &mut Reply<Heads>) -> Applied<Heads> {
        let queues = core.nodes().choose_filled(self.queue.as_deref())?;
        queues
            .iter()
            .filter(|_| self.queue.is_some())
            .try_for_each(|&id| core.nodes()[id].refuse_if_halted())?;
        Ok(Answer::Durable(heads(core, queues)?))
    }
}

/// The heads as they are, and then a queue's head at each put and each change of head.
#[derive(Clone, Debug)]
pub struct Watch {
    pub queue: Option<String>,
}

impl Request for Watch {
    type Reply = (Heads, broadcast::Receiver<Heads>);
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<Self::Reply>) -> Applied<Self::Reply> {
        let queues = core.nodes().choose_queues(self.queue.as_deref())?;
        let heads = heads(core, queues)?;
        let (sender, receiver) = broadcast::channel(WATCH_CAPACITY);
        core.callers().watch(self.queue, sender);
        Ok(Answer::Durable((heads, receiver)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct QueueStatus {
    pub name: String,
    /// Its messages, with those in flight.
    pub size: u64,
    /// About how large their values are in all.
    pub bytes: u64,
    /// The messages that are leased, or out for delivery.
    pub in_flight: usize,
    /// False while it is marked in error.
    pub ok: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The first hundred keys that a failed delivery has halted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub halted: Vec<HaltedKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct HaltedKey {
    pub key: String,
    pub error: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetQueue {
    pub queue: String,
}

impl Request for GetQueue {
    type Reply = QueueStatus;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<QueueStatus>) -> Applied<QueueStatus> {
        Ok(Answer::Now(match core.nodes().find_queue(&self.queue)? {
            Some(id) => core.reader().queue_status(id)?,
            None => QueueStatus {
                name: self.queue,
                size: 0,
                bytes: 0,
                in_flight: 0,
                ok: true,
                error: None,
                halted: Vec::new(),
            },
        }))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ListQueues;

impl Request for ListQueues {
    type Reply = Vec<QueueStatus>;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<Self::Reply>) -> Applied<Self::Reply> {
        let queues = core.nodes().choose_queues(None)?.into_iter();
        Ok(Answer::Now(queues.map(|id| core.reader().queue_status(id)).collect::<Stored<_>>()?))
    }
}

/// Stops a queue handing out messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MarkError {
    pub queue: String,
    pub reason: String,
}

impl Request for MarkError {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        let id = core
            .nodes()
            .find_queue(&self.queue)?
            .map_or_else(|| core.add_queue(&self.queue), Ok)?;
        let reason =
            if self.reason.is_empty() { "no reason was given".into() } else { self.reason };
        core.change(id, |cx| queue::set_mark(cx, Some(reason)))?;
        Ok(Answer::Durable(()))
    }
}

/// Clears the mark, and lets halted deliveries go on. The answer is how many things were resolved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolveError {
    pub queue: String,
    /// Only the delivery that has halted this key.
    pub key: Option<String>,
    /// Scrap the halted messages, rather than try them again, or if there are none, those that
    /// are failing. The mark then stays.
    pub skip: bool,
}

impl Request for ResolveError {
    type Reply = usize;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<usize>) -> Applied<usize> {
        let Some(id) = core.nodes().find_queue(&self.queue)? else { return Ok(Answer::Now(0)) };
        let keys = KeyChoice::new(self.key.as_deref());
        if self.skip {
            return Skip::begin(core, id, keys)?.answer(core, reply, |count| count);
        }
        let unmarks = self.key.is_none() && core.node_mut(id).queue_driver().queue.mark.is_some();
        if unmarks {
            core.change(id, |cx| queue::set_mark(cx, None))?;
        }
        let halted = core.nodes().halted(id, keys);
        let count = halted.len() + usize::from(unmarks);
        retry(core, halted)?;
        Ok(Answer::Durable(count))
    }
}

/// Deletes a queue that is not in the config. The answer is how many messages went with it.
#[derive(Clone, Debug)]
pub struct DeleteQueue {
    pub queue: String,
    /// Delete it even if it holds messages.
    pub force: bool,
}

impl DeleteQueue {
    pub(crate) fn in_config(&self) -> Error {
        let name = &self.queue;
        Error::conflict(format!(
            "the queue `{name}` is in the config; drain it, or remove it there first"
        ))
    }
}

impl Request for DeleteQueue {
    type Reply = u64;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<u64>) -> Applied<u64> {
        let name = &self.queue;
        let id = core
            .nodes()
            .find_queue(name)?
            .ok_or_else(|| Error::not_found(format!("there is no queue `{name}`")))?;
        let node = core.node_mut(id);
        let size = node.queue_driver().queue.messages.len();
        if node.spec.is_some() {
            return Err(self.in_config());
        } else if !node.scrap.is_empty() {
            return Err(Error::conflict(format!("`{name}` has scrap; replay or drop that first")));
        } else if size > 0 && !self.force {
            return Err(Error::conflict(format!(
                "the queue `{name}` holds {size} messages; drain it first, or use `force` to lose them"
            )));
        }
        core.reclaim_all(id)?;
        if core.node_mut(id).queue_driver().queue.is_delivering() {
            return Err(Error::conflict(format!(
                "a message of `{name}` is being delivered; try again"
            )));
        }
        core.change(id, |cx| queue::set_mark(cx, None))?;
        core.drive(id, |cx| {
            cx.node.queue_driver().queue.messages.clear(cx.rows);
            cx.node.seen.clear(cx.rows);
            queue::show_head(cx, false)
        })?;
        core.remove_node(id);
        core.map_upstream();
        Ok(Answer::Durable(size))
    }
}
