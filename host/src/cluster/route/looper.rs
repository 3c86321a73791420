//! Commands for a shared looper. They go to its partition, and the host that runs it follows.

use std::sync::Arc;

use super::Routable;
use crate::cluster::{Cluster, singleton};
use crate::config::Kind;
use crate::runtime::Pending;
use crate::runtime::ops::{LooperChange, LooperStatus, TuneLooper};
use crate::runtime::singleton::TuneShared;

impl Routable for TuneLooper {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<LooperStatus> {
        let graph = cluster.graph();
        let node = graph.node(&self.looper);
        if !node.is_some_and(|node| node.singleton && matches!(node.kind, Kind::Looper(_))) {
            return cluster.host.send_here(self);
        }
        let lane = &cluster.lanes[singleton::PARTITION as usize];
        let (only_reads, tune) = (self.change == LooperChange::default(), TuneShared::from(self));
        cluster.answer(if only_reads { lane.ask(&tune) } else { lane.order(&tune) })
    }
}
