//! What a cluster asks of a core, beyond what users do.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Accepted, Offer, PlaceParts};
use crate::engine::backlog::{Parcel, Seq};
use crate::engine::conveyor::Product;
use crate::message::{Batch, Message, PropertiesBuf, Reason, Scrap};
use crate::runtime::core::routing::Intake;
use crate::runtime::nodes::conveyor::placements::admit;
use crate::runtime::nodes::queue;
use crate::runtime::{Answer, Applied, Core, NodeKind, Reply, Request, Scope};

/// Takes in messages from a partition's log. Their sender may have been told that they are stored,
/// so it refuses nothing and waits for nothing: a node that this config lacks is made, and keeps
/// them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Deposit {
    pub node: String,
    pub kind: NodeKind,
    pub offer: Offer,
    /// Whether the sender waits for `applied`, and for `product`.
    pub wants: [bool; 2],
    #[serde(skip)]
    pub applied: Reply<()>,
    #[serde(skip)]
    pub product: Reply<Product>,
}

impl Request for Deposit {
    type Reply = Accepted;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<Accepted>) -> Applied<Accepted> {
        let Self { node: name, kind, offer, applied, product, .. } = self;
        let id = match core.nodes().resolve(&name) {
            Some(id) => id,
            None if kind == NodeKind::Queue => core.add_queue(&name)?,
            None => core.add_conveyor(&name)?,
        };
        if core.nodes()[id].driver.conveyor().is_some() {
            let place = PlaceParts { offer, applied, product, ..PlaceParts::default() };
            core.change(id, |cx| admit(cx, place, reply.take()))?;
            return Ok(Answer::Later);
        }
        let Intake { fresh: batch, accepted, .. } = core.change(id, |cx| {
            let times = (cx.input_time(), cx.now);
            cx.node.take_in(offer, times, cx.rows)
        })?;
        if core.nodes()[id].driver.queue().is_none() {
            let unclaimed = |it| Scrap::of(it, Reason::Unclaimed, "the node takes no messages");
            core.scrap_received(id, batch.iter().map(unclaimed).collect())?;
        } else if !batch.is_empty() {
            core.drive(id, |cx| queue::receive(cx, Parcel::new(batch)))?;
        }
        Ok(Answer::Durable(accepted))
    }
}

/// Keeps as scrap a product that was sent to a caller who has died, unless it went elsewhere too.
#[derive(Debug)]
pub struct Disown {
    pub conveyor: String,
    pub product: Product,
}

impl Request for Disown {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        let node = core.nodes().configured(&self.conveyor, NodeKind::Conveyor)?;
        if core.nodes()[node].consumers().is_none() {
            let Product { id, key, value, properties, .. } = &self.product;
            let (id, time, properties) = (*id, core.now(), PropertiesBuf::from_iter(properties));
            let product = Message {
                id,
                time,
                key,
                value,
                properties: properties.view(),
                ..Message::default()
            };
            let error = "the host that waited for the product has gone, and the conveyor has no \
                         `to`; give it one, and replay the scrap";
            core.store_scrap(node, vec![Scrap::of(product, Reason::Unclaimed, error)])?;
        }
        Ok(Answer::Durable(()))
    }
}

/// Answers once a conveyor is not so far behind that its senders should wait.
#[derive(Debug)]
pub struct AwaitCapacity {
    pub node: String,
}

impl Request for AwaitCapacity {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<()>) -> Applied<()> {
        core.start_long_poll(reply, Duration::MAX, move |core, _| {
            let driver = core.nodes().get(&self.node).and_then(|node| node.driver.conveyor());
            Ok(Answer::once(!driver.is_some_and(|it| it.is_backlogged(core.is_durable()))))
        })
    }
}

/// Answers once a take may get something, or after `wait`. It takes nothing itself, so a caller
/// that has gone meanwhile costs no message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitMessages {
    /// `None` is any queue that a taker of all may take from.
    pub queue: Option<String>,
    pub wait: Duration,
}

impl Request for AwaitMessages {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<()>) -> Applied<()> {
        core.start_long_poll(reply, self.wait, move |core, is_overdue| {
            let has_more =
                |id| core.nodes()[id].driver.queue().is_some_and(|it| it.queue.has_more());
            let is_ready = match &self.queue {
                Some(name) => core.nodes().id(name).is_some_and(has_more),
                None => core.nodes().iter().any(|it| has_more(it.id) && !core.has_own_taker(it)),
            };
            Ok(Answer::once(is_ready || is_overdue))
        })
    }
}

/// The number of a queue's head and that of its next message, or `None` while it shows no head.
pub type HeadMark = Option<(Seq, Seq)>;

/// A queue's head, once a put or a change of head has come after `seen`, or after `wait`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitHead {
    pub queue: String,
    pub seen: HeadMark,
    pub wait: Duration,
}

impl Request for AwaitHead {
    type Reply = (HeadMark, Option<Arc<Batch>>);
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<Self::Reply>) -> Applied<Self::Reply> {
        let id = core.nodes().configured(&self.queue, NodeKind::Queue)?;
        core.start_long_poll(reply, self.wait, move |core, is_overdue| {
            let queue = &core.nodes()[id].driver.queue().expect("it is a queue").queue;
            Ok(match queue.head().map(|head| (head, queue.messages.end())) {
                mark if mark != self.seen => Answer::Durable((mark, core.drive(id, queue::head)?)),
                mark if is_overdue => Answer::Now((mark, None)),
                _ => Answer::Later,
            })
        })
    }
}

/// Counts messages that a source has given straight to a shared node. It is refused while the
/// source may take none.
#[derive(Debug)]
pub struct CountAccepted {
    pub source: String,
    pub accepted: Accepted,
}

impl Request for CountAccepted {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        let id = core.nodes().open_source(&self.source)?;
        let (node, Accepted { accepted, duplicates, .. }) = (core.node_mut(id), self.accepted);
        node.count_passing(accepted);
        node.count_duplicates(duplicates);
        Ok(Answer::Now(()))
    }
}
