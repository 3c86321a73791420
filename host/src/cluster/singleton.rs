//! Runs a shared source or looper on this host, for as long as it owns the partition that has them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::Cluster;
use super::owner::ShardHandle;
use crate::config::Graph;
use crate::engine::roles::{Fault, Fetched};
use crate::runtime::Error;
use crate::runtime::singleton::*;

/// Part of the format: the partition of every singleton. With one for all, a source that is renamed
/// finds its position. A host gives up its lowest partition last, so a join moves none.
pub const PARTITION: u32 = 0;

const RESTART_DELAY: Duration = Duration::from_secs(1);
/// How far the status on other hosts may be behind.
const HEALTH_INTERVAL: Duration = Duration::from_millis(250);

struct Singleton {
    cluster: Arc<Cluster>,
    shard: ShardHandle,
    node: String,
}

pub fn names(graph: &Graph) -> Vec<String> {
    graph.nodes.iter().filter(|node| node.singleton).map(|node| node.name.clone()).collect()
}

/// The source stops when this is dropped.
pub async fn run(cluster: Arc<Cluster>, shard: ShardHandle, node: String) {
    tracing::info!(node, "this host now runs it for the cluster");
    let singleton = Singleton { cluster, shard, node };
    loop {
        if let Err(error) = singleton.run_until_tuned().await {
            tracing::debug!(node = singleton.node, "it starts again: {error}");
            sleep(RESTART_DELAY).await;
        }
    }
}

impl Singleton {
    /// It fails when the host reloads, or has to open its store again.
    async fn run_until_tuned(&self) -> Result<(), Error> {
        let (host, node) = (&self.cluster.host, || self.node.clone());
        let local = host.send_here(ExportSource(node())).await?;
        let (state, generation) = self.shard.ask(ClaimSource { node: node(), local }).await?;
        let (polls, polled) = mpsc::unbounded_channel();
        host.send_here(RunSource { node: node(), state, polls }).await?;
        tokio::select! {
            ended = self.store_pages(polled, generation) => ended,
            ended = self.shard.ask(AwaitRetune { node: node(), generation }) => ended,
            ended = self.report_health() => ended,
        }
    }

    async fn store_pages(
        &self,
        mut polled: mpsc::UnboundedReceiver<Result<Fetched, Fault>>,
        generation: u32,
    ) -> Result<(), Error> {
        let node = || self.node.clone();
        loop {
            let outcome = match polled.recv().await.ok_or(Error::Stopped)? {
                Ok(page) => {
                    let stored = self.shard.ask(StorePage { node: node(), generation, page });
                    let Some(receipt) = stored.await? else { return Ok(()) };
                    self.shard.ask(AwaitFetch(node())).await?;
                    Ok(receipt)
                }
                Err(fault) => Err(fault),
            };
            self.cluster.host.send_here(ConfirmPoll { node: node(), outcome }).await?;
        }
    }

    async fn report_health(&self) -> Result<(), Error> {
        let mut shown = None;
        loop {
            let health = self.cluster.host.send_here(CheckSource(self.node.clone())).await?;
            if shown.as_ref() != Some(&health) {
                shown = Some(health.clone());
                self.shard.call(|shard| shard.handle_health(health));
            }
            sleep(HEALTH_INTERVAL).await;
        }
    }
}
