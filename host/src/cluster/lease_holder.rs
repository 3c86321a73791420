//! Carries messages from the core that holds them to the node that they are for.
//!
//! They are only on loan until that node has finished with them, so a host can die at any moment,
//! and its disk with it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::calls::Remote;
use super::owner::ShardHandle;
use super::{Cluster, Task};
use crate::config::{Graph, Kind, Node};
use crate::runtime::ops::Offer;
use crate::runtime::{Borrow, Error, Follow, Loan, Progress, Relay, Repay, Reply, Terms};

/// How often a lender hears of a loan that is not finished.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// How long a loan that cannot be worked on is kept, so that it is not passed to and fro.
const FAILURE_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Lender {
    /// This host's own core, with what its nodes have for shared ones.
    Host,
    /// A partition that this host owns.
    Own(ShardHandle),
    /// The partition of a shared queue, whoever owns it.
    Far(u32),
}

impl Lender {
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

/// Borrows from `lender` for as long as it has anything to lend.
pub async fn run(cluster: Arc<Cluster>, lender: Lender) {
    let (borrower, term) = (cluster.id, cluster.spec.lease);
    // What the host's own nodes have made goes out to the last.
    while matches!(lender, Lender::Host) || !*cluster.leaving.borrow() {
        if matches!(lender, Lender::Far(number) if cluster.runs(number)) {
            sleep(REPORT_INTERVAL).await;
            continue;
        }
        let least = most_workers(&cluster.graph());
        // A loan to a host that has died as it waited is stuck for a term, so it waits briefly.
        let asked = lender.ask(&cluster, Borrow { borrower, term, wait: term / 2, least });
        let loans = tokio::select! {
            loans = asked => loans,
            () = cluster.until_leaving(), if matches!(lender, Lender::Far(_)) => return,
        };
        match loans {
            Ok(loans) => loans.into_iter().for_each(|loan| {
                let debt = Debt { cluster: cluster.clone(), lender: lender.clone(), id: loan.id };
                cluster.debts.send_modify(|debts| *debts += 1);
                tokio::spawn(debt.work_off(loan));
            }),
            Err(_) => sleep(FAILURE_DELAY).await,
        }
    }
}

/// Borrows from each shared queue that has a `to`, so that its work spreads over all hosts.
pub async fn serve_queues(cluster: Arc<Cluster>) {
    let mut plans = cluster.plan.subscribe();
    loop {
        let graph = plans.borrow_and_update().graph.clone();
        let queues = graph.nodes.iter().filter(|node| {
            node.shared && matches!(node.kind, Kind::Queue(_)) && !node.to.is_empty()
        });
        let homes = BTreeSet::from_iter(queues.map(|node| cluster.partition_of(&node.name)));
        let borrowers = homes.into_iter().map(|home| run(cluster.clone(), Lender::Far(home)));
        let _borrowers = Vec::from_iter(borrowers.map(Task::spawn));
        _ = plans.changed().await;
    }
}

struct Debt {
    cluster: Arc<Cluster>,
    lender: Lender,
    id: u64,
}

impl Drop for Debt {
    fn drop(&mut self) {
        self.cluster.debts.send_modify(|debts| *debts -= 1);
    }
}

impl Debt {
    async fn work_off(self, loan: Loan) {
        let (graph, node, seqs) = (self.cluster.graph(), loan.node.clone(), loan.seqs.clone());
        let worked = match graph.node(&node).filter(|node| node.shared) {
            Some(shared) => self.forward(shared, loan).await,
            None => self.relay(loan).await,
        };
        if let Err(error) = worked {
            if error != Error::Stopped {
                tracing::warn!(node, "cannot take messages there, and will try again: {error}");
                sleep(FAILURE_DELAY).await;
            }
            self.repay(Progress { returned: seqs, ..Progress::default() }).await;
        }
    }

    /// A lender that is silent for a term has taken the loan back.
    async fn repay(&self, progress: Progress) -> Terms {
        let answer = self.lender.ask(&self.cluster, Repay { loan: self.id, progress });
        let answer = timeout(self.cluster.spec.lease, answer).await;
        answer.ok().and_then(Result::ok).unwrap_or(Terms::Over)
    }

    /// Gives the messages to a shared node, which knows by their ids those that it has had.
    async fn forward(&self, node: &Node, loan: Loan) -> Result<(), Error> {
        let offer = Offer { batch: Arc::unwrap_or_clone(loan.batch), identified: true };
        let sent = self.cluster.forward(node, offer, None, Reply::default());
        let mut logged = std::pin::pin!(sent.logged());
        loop {
            if let Ok(logged) = timeout(REPORT_INTERVAL, &mut logged).await {
                logged?;
                self.repay(Progress { done: loan.seqs, ..Progress::default() }).await;
                return Ok(());
            } else if self.repay(Progress::default()).await == Terms::Over {
                return Ok(());
            }
        }
    }

    async fn relay(&self, loan: Loan) -> Result<(), Error> {
        let (host, mut terms) = (&self.cluster.host, Terms::Renewed);
        host.send_here(Relay(loan)).await?;
        loop {
            let gives_back = terms != Terms::Renewed || *self.cluster.leaving.borrow();
            let skipping = if let Terms::Skipping(keys) = terms { Some(keys) } else { None };
            let follow = Follow { loan: self.id, wait: REPORT_INTERVAL, gives_back, skipping };
            let (progress, is_over) = host.send_here(follow).await?;
            if terms != Terms::Over {
                terms = self.repay(progress).await;
            }
            if is_over {
                return Ok(());
            }
        }
    }
}
