//! Parts and puts. They are stored once JetStream has them, whether or not they have an owner.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::timeout;

use super::{Answered, Routable, shared};
use crate::cluster::Cluster;
use crate::cluster::calls::{Form, Remote, uncertain};
use crate::cluster::lane::{LogLane, Logged, Ticket};
use crate::config::{self, Kind, Node};
use crate::connector::name_batch;
use crate::engine::conveyor::{Product, name_parts};
use crate::engine::settings::QueueSettings;
use crate::message::{Batch, Message};
use crate::runtime::ops::{Accepted, CountAccepted, Deposit, Offer, PlaceParts, Put, Submit};
use crate::runtime::{Error, NodeKind, Pending, Reply, awaiting, now};

/// Only the owner can count duplicates, so a sender that has given ids waits this long for it.
const OWNER_TIMEOUT: Duration = Duration::from_secs(2);

/// The messages of one request, on their way.
pub struct Sent {
    /// What the answer is, but for duplicates.
    accepted: Accepted,
    identified: bool,
    shares: Vec<(Logged, Ticket)>,
    /// Every partition gets them all.
    is_copied: bool,
    /// The answer of a queue that has a limit, which only its owner can give.
    limited: Option<Answered<Accepted>>,
}

impl Sent {
    /// Resolves once JetStream has them all.
    pub async fn logged(self) -> Result<(), Error> {
        Self { identified: false, ..self }.stored().await.map(drop)
    }

    async fn stored(self) -> Result<Accepted, Error> {
        let Self { accepted, identified, shares, is_copied, limited } = self;
        if let Some(answer) = limited {
            return answer.await;
        }
        let duplicates = try_join_all(shares.into_iter().map(|(logged, ticket)| async move {
            logged.await.map_err(|_| Error::Stopped)??;
            let counted = match identified {
                true => timeout(OWNER_TIMEOUT, ticket).await.ok().and_then(Result::ok),
                false => None,
            };
            let counted = counted.map(|it| Deposit::FORM.read::<Accepted>(it)).transpose()?;
            Ok::<_, Error>(counted.flatten().map_or(0, |it| it.duplicates))
        }));
        let duplicates = duplicates.await?.into_iter();
        let duplicates = if is_copied { duplicates.min().unwrap_or(0) } else { duplicates.sum() };
        Ok(Accepted { accepted: accepted.accepted - duplicates, duplicates, ..accepted })
    }
}

pub(super) async fn all_applied(tickets: Vec<Ticket>) -> Result<(), Error> {
    let applied =
        |ticket: Ticket| async { Form::Packed.read(ticket.await?)?.ok_or_else(uncertain) };
    try_join_all(tickets.into_iter().map(applied)).await.map(|_: Vec<()>| ())
}

fn deposit(node: &str, kind: NodeKind, offer: Offer, wants: [bool; 2]) -> Deposit {
    let (node, applied, product) = (node.to_owned(), Reply::default(), Reply::default());
    Deposit { node, kind, offer, wants, applied, product }
}

/// Awaits a product, and asks each new owner for it again with `again`.
async fn await_product(
    lane: Arc<LogLane>,
    mut ticket: Ticket,
    again: Deposit,
) -> Result<Product, Error> {
    loop {
        if let Some(product) = Form::Packed.read(ticket.await?)? {
            // The owner keeps it until it hears that it has arrived.
            lane.flush();
            return Ok(product);
        }
        let (_, [.., asked]) = lane.send(again.call(), [false, false, true], false);
        ticket = asked.expect("it is wanted");
    }
}

impl Cluster {
    /// Gives a shared node messages from another node. `wait` is for room in a queue.
    pub(in crate::cluster) fn forward(
        &self,
        node: &Node,
        mut offer: Offer,
        wait: Option<Duration>,
        product: Reply<Product>,
    ) -> Sent {
        match &node.kind {
            Kind::Conveyor(settings) => {
                offer.batch = offer.batch.keyed_by(settings.key.as_ref()).unwrap_or(offer.batch);
                offer.batch = name_parts(&offer.batch, settings).unwrap_or(offer.batch);
                self.place(&node.name, offer, true, Reply::default(), product)
            }
            Kind::Queue(settings) => {
                offer.batch = offer.batch.keyed_by(settings.key.as_ref()).unwrap_or(offer.batch);
                self.put(&node.name, settings, offer, wait)
            }
            _ => unreachable!("only conveyors and queues are shared"),
        }
    }

    fn put(
        &self,
        queue: &str,
        settings: &QueueSettings,
        mut offer: Offer,
        wait: Option<Duration>,
    ) -> Sent {
        // This is work that the owner need not do alone.
        offer.batch = name_batch(offer.batch, settings.key.as_ref(), settings.label.as_deref());
        let (accepted, identified) = (Accepted::of(&offer.batch), offer.identified);
        let mut sent =
            Sent { accepted, identified, shares: vec![], is_copied: false, limited: None };
        let lane = self.lane_of(queue);
        if settings.max_messages.is_none() && settings.max_bytes.is_none() {
            let call = deposit(queue, NodeKind::Queue, offer, [false; 2]).call();
            let (logged, [stored]) = lane.send(call, [true], true);
            sent.shares.extend(stored.map(|stored| (logged, stored)));
        } else {
            // It may have to be sent to a second owner, who must know what the first took in.
            let offer = Offer { identified: true, ..offer };
            let answer = lane.ask(&Put { queue: queue.to_owned(), offer, wait });
            sent.limited = Some(Box::pin(async move {
                answer.await.map(|counted| if identified { counted } else { accepted })
            }));
        }
        sent
    }

    /// Sends each message to the partition of its key, or unless `by_key`, to every partition.
    fn place(
        &self,
        conveyor: &str,
        Offer { batch, identified }: Offer,
        by_key: bool,
        applied: Reply<()>,
        mut product: Reply<Product>,
    ) -> Sent {
        let accepted = Accepted::of(&batch);
        let mut sent =
            Sent { accepted, identified, shares: vec![], is_copied: !by_key, limited: None };
        let first = batch.iter().next().map(|first| self.partition_of(first.key));
        let mut tickets = Vec::new();
        for (number, batch) in self.split(batch, by_key) {
            let wants = [applied.is_awaited(), product.is_awaited() && Some(number) == first];
            let again = wants[1].then(|| Offer { batch: awaiting(&batch), identified: false });
            let call = deposit(conveyor, NodeKind::Conveyor, Offer { batch, identified }, wants);
            let lane = &self.lanes[number as usize];
            let (logged, [stored, on_applied, on_product]) =
                lane.send(call.call(), [true, wants[0], wants[1]], true);
            sent.shares.extend(stored.map(|stored| (logged, stored)));
            if let Some(mut ticket) = on_applied {
                // Most callers drop this at once.
                ticket.is_quiet = true;
                tickets.push(ticket);
            }
            if let Some((ticket, offer)) = on_product.zip(again) {
                let again = deposit(conveyor, NodeKind::Conveyor, offer, [false, true]);
                self.reply_with(product.take(), await_product(lane.clone(), ticket, again));
            }
        }
        self.reply_with(applied, all_applied(tickets));
        sent
    }

    fn split(&self, batch: Batch, by_key: bool) -> Vec<(u32, Batch)> {
        let count = self.lanes.len();
        // Word that some part of a file is lost concerns every partition.
        let is_for_all = |it: &Message<'_>| it.key.is_empty() && it.is_errand();
        if !by_key {
            return (0..count as u32).map(|number| (number, batch.clone())).collect();
        } else if batch.len() == 1 && !is_for_all(&batch.get(0)) {
            return vec![(self.partition_of(batch.get(0).key), batch)];
        }
        let mut shares = vec![Batch::new(); count];
        for message in batch.iter() {
            match is_for_all(&message) {
                true => shares.iter_mut().for_each(|share| share.push(message)),
                false => shares[self.partition_of(message.key) as usize].push(message),
            }
        }
        (0..).zip(shares).filter(|(_, share)| !share.is_empty()).collect()
    }
}

impl Routable for PlaceParts {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Accepted> {
        let plan = cluster.plan.borrow().clone();
        let Some(Kind::Conveyor(settings)) = shared(&plan.graph, &self.conveyor).map(|it| &it.kind)
        else {
            return cluster.host.send_here(self);
        };
        let checked = match self.envelope.has_closure() {
            true => Err(super::conveyor::no_closures(&self.conveyor)),
            false => self.check_for(settings, &*plan.factory, now()),
        };
        if let Err(error) = checked {
            return Pending::ready(Err(self.refuse(error)));
        }
        let Self { conveyor, offer, envelope, applied, product, .. } = self;
        let by_key = envelope.op.needs_key();
        cluster.answer(cluster.place(&conveyor, offer, by_key, applied, product).stored())
    }
}

impl Routable for Put {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Accepted> {
        let graph = cluster.graph();
        let Some(Kind::Queue(settings)) = shared(&graph, &self.queue).map(|it| &it.kind) else {
            return cluster.host.send_here(self);
        };
        match self.offer.check() {
            Ok(()) => {
                cluster.answer(cluster.put(&self.queue, settings, self.offer, self.wait).stored())
            }
            Err(error) => Pending::ready(Err(error)),
        }
    }
}

impl Routable for Submit {
    /// An HTTP source that feeds just a shared node answers for JetStream, and not for this disk.
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Accepted> {
        let graph = cluster.graph();
        let routes = Vec::from_iter(graph.node(&self.source).iter().flat_map(|it| it.to.values()));
        let target = match routes[..] {
            [config::Route::Each(nodes)] if nodes.len() == 1 => shared(&graph, &nodes[0]).cloned(),
            _ => None,
        };
        let Some(target) = target else { return cluster.host.send_here(self) };
        let (Self { source, offer, product, .. }, this) = (self, cluster.clone());
        cluster.answer(async move {
            let count = |accepted| CountAccepted { source: source.clone(), accepted };
            offer.check()?;
            this.host.send_here(count(Accepted::default())).await?;
            let sent = this.forward(&target, offer, Some(Duration::ZERO), product);
            let accepted = sent.stored().await?;
            drop(this.host.send_here(count(accepted)));
            Ok(accepted)
        })
    }
}
