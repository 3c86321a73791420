//! Carries messages from the core that holds them to the node that they are for.
//!
//! They are only leased until that node has finished with them, so a host can die at any moment,
//! and its disk with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::calls::Remote;
use super::owner::ShardHandle;
use super::{Cluster, Task};
use crate::config::{Graph, Kind, Node};
use crate::runtime::ops::Offer;
use crate::runtime::{
    AckLease, Error, FetchLease, Follow, LeaseProgress, Relay, RemoteLease, Reply, Terms,
};

/// How often an unfinished lease is renewed.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// How long a lease that cannot be worked on is kept, so that it is not passed to and fro.
const FAILURE_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum LeaseOrigin {
    /// This host's own core, with what its nodes have for shared ones.
    Host,
    /// A partition that this host owns.
    Own(ShardHandle),
    /// The partition of a shared queue, whoever owns it.
    Far(u32),
}

impl LeaseOrigin {
    async fn ask<R: Remote>(&self, cluster: &Cluster, request: R) -> Result<R::Reply, Error> {
        match self {
            Self::Host => cluster.host.send_here(request).await,
            Self::Own(shard) => shard.ask(request).await,
            Self::Far(number) => cluster.lanes[*number as usize].ask(&request).await,
        }
    }
}

fn most_workers(graph: &Graph) -> usize {
    let workers = graph.nodes.iter().filter_map(|node| match &node.kind {
        Kind::Stage(stage) => Some(stage.work.workers),
        Kind::Sink(sink) => Some(sink.work.workers),
        Kind::Looper(looper) if node.singleton => Some(looper.work.workers),
        _ => None,
    });
    workers.max().unwrap_or(1)
}

/// Fetches leases from `origin` for as long as it has messages.
pub async fn run(cluster: Arc<Cluster>, origin: LeaseOrigin) {
    let (holder, term) = (cluster.id, cluster.spec.lease);
    // What the host's own nodes have made goes out to the last.
    while matches!(origin, LeaseOrigin::Host) || !*cluster.leaving.borrow() {
        if matches!(origin, LeaseOrigin::Far(number) if cluster.runs(number)) {
            sleep(REPORT_INTERVAL).await;
            continue;
        }
        let least = most_workers(&cluster.graph());
        // A lease to a host that has died as it waited is stuck for a term, so it waits briefly.
        let asked = origin.ask(&cluster, FetchLease { holder, term, wait: term / 2, least });
        let leases = tokio::select! {
            leases = asked => leases,
            () = cluster.until_leaving(), if matches!(origin, LeaseOrigin::Far(_)) => return,
        };
        match leases {
            Ok(leases) => leases.into_iter().for_each(|lease| {
                let held =
                    HeldLease { cluster: cluster.clone(), origin: origin.clone(), id: lease.id };
                cluster.held_leases.send_modify(|held_leases| *held_leases += 1);
                tokio::spawn(held.work_off(lease));
            }),
            Err(_) => sleep(FAILURE_DELAY).await,
        }
    }
}

/// Fetches leases from each shared queue that has a `to`, so that its work spreads over all hosts.
pub async fn serve_queues(cluster: Arc<Cluster>) {
    let (mut plans, mut holders) = (cluster.plan.subscribe(), BTreeMap::new());
    loop {
        let graph = plans.borrow_and_update().graph.clone();
        let queues = graph.nodes.iter().filter(|node| {
            node.shared && matches!(node.kind, Kind::Queue(_)) && !node.to.is_empty()
        });
        let homes = BTreeSet::from_iter(queues.map(|node| cluster.partition_of(&node.name)));
        // A holder that was started anew would lose the leases that are on their way to it.
        holders.retain(|home, _| homes.contains(home));
        for home in homes {
            holders
                .entry(home)
                .or_insert_with(|| Task::spawn(run(cluster.clone(), LeaseOrigin::Far(home))));
        }
        _ = plans.changed().await;
    }
}

struct HeldLease {
    cluster: Arc<Cluster>,
    origin: LeaseOrigin,
    id: u64,
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        self.cluster.held_leases.send_modify(|held_leases| *held_leases -= 1);
    }
}

impl HeldLease {
    async fn work_off(self, lease: RemoteLease) {
        let (graph, node, seqs) = (self.cluster.graph(), lease.node.clone(), lease.seqs.clone());
        let worked = match graph.node(&node).filter(|node| node.shared) {
            Some(shared) => self.forward(shared, lease).await,
            None => self.relay(lease).await,
        };
        if let Err(error) = worked {
            if error != Error::Stopped {
                tracing::warn!(node, "cannot take messages there, and will try again: {error}");
                sleep(FAILURE_DELAY).await;
            }
            self.acknowledge(LeaseProgress { returned: seqs, ..LeaseProgress::default() }).await;
        }
    }

    /// An origin that is silent for a term has taken the lease back.
    async fn acknowledge(&self, progress: LeaseProgress) -> Terms {
        let answer = self.origin.ask(&self.cluster, AckLease { lease: self.id, progress });
        let answer = timeout(self.cluster.spec.lease, answer).await;
        answer.ok().and_then(Result::ok).unwrap_or(Terms::Over)
    }

    /// Gives the messages to a shared node, which knows by their ids those that it has had.
    async fn forward(&self, node: &Node, lease: RemoteLease) -> Result<(), Error> {
        let offer = Offer { batch: Arc::unwrap_or_clone(lease.batch), identified: true };
        let sent = self.cluster.forward(node, offer, None, Reply::default());
        let mut logged = std::pin::pin!(sent.logged());
        loop {
            if let Ok(logged) = timeout(REPORT_INTERVAL, &mut logged).await {
                logged?;
                self.acknowledge(LeaseProgress { done: lease.seqs, ..LeaseProgress::default() })
                    .await;
                return Ok(());
            } else if self.acknowledge(LeaseProgress::default()).await == Terms::Over {
                return Ok(());
            }
        }
    }

    async fn relay(&self, lease: RemoteLease) -> Result<(), Error> {
        let (host, mut terms) = (&self.cluster.host, Terms::Renewed);
        host.send_here(Relay(lease)).await?;
        loop {
            let gives_back = terms != Terms::Renewed || *self.cluster.leaving.borrow();
            let skipping = if let Terms::Skipping(keys) = terms { Some(keys) } else { None };
            let follow = Follow { lease: self.id, wait: REPORT_INTERVAL, gives_back, skipping };
            let (progress, is_over) = host.send_here(follow).await?;
            if terms != Terms::Over {
                terms = self.acknowledge(progress).await;
            }
            if is_over {
                return Ok(());
            }
        }
    }
}
