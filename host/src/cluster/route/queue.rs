//! The operations of a shared queue, and those on all queues, shared or not.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, join_all, select_all, try_join_all};
use tokio::sync::broadcast;
use tokio::time::{Instant, sleep};

use super::{Answered, Routable};
use crate::cluster::Cluster;
use crate::config::{Kind, Node};
use crate::runtime::ops::*;
use crate::runtime::{Error, Pending, Reclaim, Reply, channel};

/// The longest that one wait lasts at an owner. A longer one is made of several.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// Requests that the queue's partition answers as they are.
macro_rules! at_home {
    ($($request:ty: $send:ident),*) => {$(
        impl Routable for $request {
            fn route(self, cluster: &Arc<Cluster>) -> Pending<Self::Reply> {
                match cluster.queue_lane(&self.queue) {
                    Some(lane) => cluster.answer(lane.$send(&self)),
                    None => cluster.host.send_here(self),
                }
            }
        }
    )*};
}

at_home!(GetQueue: ask, MarkError: ask, ExtendLease: ask, Settle: order, ResolveError: order);
at_home!(ReadHalts: ask, ResolveShown: order);

impl Cluster {
    /// The shared queues that `name` chooses, and whether it chooses any of this host's own.
    fn queues(&self, name: Option<&str>, is_chosen: impl Fn(&Node) -> bool) -> (Vec<String>, bool) {
        let graph = self.graph();
        let queues = graph.nodes.iter().filter(|node| {
            let is_named = name.map_or_else(|| is_chosen(node), |name| name == node.name);
            node.shared && matches!(node.kind, Kind::Queue(_)) && is_named
        });
        let queues = Vec::from_iter(queues.map(|node| node.name.clone()));
        let has_local = name.is_none() || queues.is_empty();
        (queues, has_local)
    }

    fn takes_from(&self, take: &Take) -> (Vec<String>, bool) {
        let claims = self.claims.lock();
        self.queues(take.queue.as_deref(), |it| it.to.is_empty() && !claims.contains_key(&it.name))
    }

    /// Takes what is there now.
    fn take_once(&self, take: &Take) -> Vec<Answered<Vec<Handout>>> {
        let ((queues, has_local), graph) = (self.takes_from(take), self.graph());
        let now = Take { wait: Some(Duration::ZERO), ..take.clone() };
        let shared = queues.into_iter().map(|queue| {
            let lane = self.lane_of(&queue).clone();
            let delivers = graph.node(&queue).is_some_and(|node| !node.to.is_empty());
            let reclaim = delivers.then(|| lane.ask(&Reclaim { queue: queue.clone() }));
            let take = Take { queue: Some(queue), ..now.clone() };
            // A lease goes with its owner, so another can be asked for.
            let send =
                move || if take.lease.is_some() { lane.ask(&take) } else { lane.order(&take) };
            match reclaim {
                Some(reclaim) => Box::pin(async move { reclaim.await.map(|()| send())?.await }),
                None => send(),
            }
        });
        let local = has_local.then(|| self.host.send_here(now.clone()).boxed());
        shared.chain(local).collect()
    }

    /// Waits apart from taking, so that nothing is taken for a caller that has gone.
    async fn take(
        self: Arc<Self>,
        take: Take,
        mut tries: Vec<Answered<Vec<Handout>>>,
        reply: &mut Reply<Vec<Handout>>,
    ) -> Result<Vec<Handout>, Error> {
        let until = take.wait.and_then(|wait| Instant::now().checked_add(wait));
        loop {
            let (mut handouts, mut failure, mut halt) = (Vec::new(), None, None);
            for answer in join_all(tries).await {
                match answer {
                    Ok(more) => handouts.extend(more),
                    Err(error @ Error::Halted { .. }) => {
                        halt = take.queue.as_ref().and(Some(error))
                    }
                    Err(error) => failure = Some(error),
                }
            }
            let left = until.map_or(MAX_WAIT, |it| it.saturating_duration_since(Instant::now()));
            if !handouts.is_empty() {
                return Ok(handouts);
            } else if failure.is_some() || left.is_zero() {
                return failure.or(halt).map_or(Ok(handouts), Err);
            }
            let ((queues, has_local), wait) = (self.takes_from(&take), left.min(MAX_WAIT));
            let shared = queues
                .into_iter()
                .map(|queue| self.lane_of(&queue).ask(&AwaitMessages { queue: Some(queue), wait }));
            let local = || self.host.send_here(AwaitMessages { queue: take.queue.clone(), wait });
            tokio::select! {
                (ready, ..) = select_all(shared.chain(has_local.then(|| local().boxed()))) => ready?,
                () = sleep(wait) => {}
                () = reply.abandoned() => {}
            }
            tries = if reply.is_awaited() { self.take_once(&take) } else { return Ok(handouts) };
        }
    }
}

impl Routable for Take {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Vec<Handout>> {
        if cluster.queues(self.queue.as_deref(), |_| true).0.is_empty() {
            return cluster.host.send_here(self);
        }
        let (this, tries, (mut reply, pending)) =
            (cluster.clone(), cluster.take_once(&self), channel());
        cluster.runtime.spawn(async move {
            match this.clone().take(self, tries, &mut reply).await {
                Ok(handouts) if !reply.is_awaited() => {
                    let leases = handouts.into_iter().filter_map(|it| Some((it.queue, it.lease?)));
                    for (queue, lease) in leases {
                        let acknowledge = Some(Vec::new());
                        drop(Settle { queue, lease, acknowledge, release: true }.route(&this));
                    }
                }
                answer => reply.send(answer),
            }
        });
        pending
    }
}

impl Routable for Claim {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<()> {
        let Some(queue) = self.queue.clone().filter(|it| cluster.queue_lane(it).is_some()) else {
            return cluster.host.send_here(self);
        };
        let mut claims = cluster.claims.lock();
        let count = claims.entry(queue).or_default();
        *count = if self.claimed { *count + 1 } else { count.saturating_sub(1) };
        claims.retain(|_, count| *count > 0);
        Pending::ready(Ok(()))
    }
}

impl Routable for Peek {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Heads> {
        let (queues, has_local) = cluster.queues(self.queue.as_deref(), |_| true);
        let is_of_all = self.queue.is_none();
        let shared = queues.into_iter().map(|queue| {
            let heads = cluster.lane_of(&queue).ask(&Self { queue: Some(queue) });
            heads.map(move |heads| match heads {
                Err(Error::Halted { .. }) if is_of_all => Ok(Heads::new()),
                heads => heads,
            })
        });
        let local = has_local.then(|| cluster.host.send_here(self).boxed());
        let all = Vec::from_iter(shared.map(FutureExt::boxed).chain(local));
        cluster.answer(async {
            let mut heads = try_join_all(all).await?.concat();
            heads.sort_by(|a, b| a.0.cmp(&b.0));
            Ok(heads)
        })
    }
}

impl Routable for ListQueues {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Vec<QueueStatus>> {
        let queues = cluster.queues(None, |_| true).0.into_iter();
        let shared =
            Vec::from_iter(queues.map(|it| cluster.lane_of(&it).ask(&GetQueue { queue: it })));
        let local = cluster.host.send_here(self);
        cluster.answer(async {
            let mut all = [local.await?, try_join_all(shared).await?].concat();
            all.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(all)
        })
    }
}

impl Routable for DeleteQueue {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<u64> {
        match cluster.queue_lane(&self.queue) {
            Some(_) => Pending::ready(Err(self.in_config())),
            None => cluster.host.send_here(self),
        }
    }
}

impl Routable for Watch {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Self::Reply> {
        let (queues, has_local) = cluster.queues(self.queue.as_deref(), |_| true);
        if queues.is_empty() {
            return cluster.host.send_here(self);
        }
        let look = |queue: &String| {
            let now = AwaitHead { queue: queue.clone(), seen: None, wait: Duration::ZERO };
            cluster.lane_of(queue).ask(&now)
        };
        let firsts = try_join_all(Vec::from_iter(queues.iter().map(look)));
        let (local, this) = (has_local.then(|| cluster.host.send_here(self)), cluster.clone());
        cluster.answer(async move {
            let ((sender, receiver), mut heads) =
                (broadcast::channel(WATCH_CAPACITY), Heads::new());
            let mut followers = Vec::new();
            for (queue, (seen, head)) in queues.into_iter().zip(firsts.await?) {
                heads.extend(head.map(|head| (queue.clone(), Some(head))));
                followers.push(this.clone().follow_head(queue, seen, sender.clone()).boxed());
            }
            if let Some(local) = local {
                let ((own, mut changes), sender) = (local.await?, sender.clone());
                heads.extend(own);
                followers.push(Box::pin(async move {
                    while let Ok(changed) = changes.recv().await {
                        _ = sender.send(changed);
                    }
                }));
            }
            // If any of them ends, so does the channel, and its listener starts afresh.
            tokio::spawn(async move {
                tokio::select! { _ = select_all(followers) => {}, () = sender.closed() => {} }
            });
            Ok((heads, receiver))
        })
    }
}

impl Cluster {
    async fn follow_head(
        self: Arc<Self>,
        queue: String,
        mut seen: HeadMark,
        sender: broadcast::Sender<Heads>,
    ) {
        let next = |seen| AwaitHead { queue: queue.clone(), seen, wait: MAX_WAIT };
        while let Ok((mark, head)) = self.lane_of(&queue).ask(&next(seen)).await {
            if std::mem::replace(&mut seen, mark) != mark {
                _ = sender.send(vec![(queue.clone(), head)]);
            }
        }
    }
}
