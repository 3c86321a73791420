//! Sends each request for a shared node to the partitions that it concerns, and joins their answers.

mod conveyor;
mod deposit;
mod inspect;
mod looper;
mod queue;

use std::sync::Arc;

use futures_util::future::{BoxFuture, try_join_all};

use super::Cluster;
use super::lane::LogLane;
use crate::config::{Graph, Kind, Node};
use crate::runtime::ops::*;
use crate::runtime::{Error, Pending, Plan, Reply, Request, Route, Router, channel};

type Answered<T> = BoxFuture<'static, Result<T, Error>>;

/// A request that may concern a shared node.
pub(crate) trait Routable: Request {
    /// It is sent before this returns, so requests keep their order in each partition.
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Self::Reply>;
}

impl<R: Routable> Route<R> for Cluster {
    fn route(self: Arc<Self>, request: R) -> Pending<R::Reply> {
        request.route(&self)
    }
}

impl Router for Cluster {
    fn replan(&self, plan: Plan) {
        if let Some(spec) = &plan.graph.cluster {
            self.jetstream.login.lock().clone_from(&spec.nats.login);
        }
        self.plan.send_replace(plan);
    }
}

fn shared<'a>(graph: &'a Graph, name: &str) -> Option<&'a Node> {
    graph.node(name).filter(|node| node.shared)
}

impl Cluster {
    fn has_conveyor(&self, name: &str) -> bool {
        shared(&self.graph(), name).is_some_and(|node| matches!(node.kind, Kind::Conveyor(_)))
    }

    /// The way to a shared queue, which is whole in one partition.
    fn queue_lane(&self, name: &str) -> Option<&Arc<LogLane>> {
        let is_queue = |node: &Node| matches!(node.kind, Kind::Queue(_));
        shared(&self.graph(), name).is_some_and(is_queue).then(|| self.lane_of(name))
    }

    /// Gives `reply` what `work` comes to, and drops that if the caller goes.
    fn reply_with<T: Send + 'static>(
        &self,
        mut reply: Reply<T>,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) {
        if reply.is_awaited() {
            self.runtime.spawn(async move {
                tokio::select! {
                    answer = work => reply.send(answer),
                    () = reply.abandoned() => {}
                }
            });
        }
    }

    fn answer<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Pending<T> {
        let (reply, pending) = channel();
        self.reply_with(reply, work);
        pending
    }

    /// Sends something to every partition, and answers with what `join` makes of their answers.
    fn ask_all<T: Send + 'static, U: Send + 'static>(
        &self,
        send: impl FnMut(&Arc<LogLane>) -> Answered<T>,
        join: impl FnOnce(Vec<T>) -> U + Send + 'static,
    ) -> Pending<U> {
        let answers = try_join_all(Vec::from_iter(self.lanes.iter().map(send)));
        self.answer(async { answers.await.map(join) })
    }
}

impl Routable for GetStatus {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Self::Reply> {
        let (own, all) = (cluster.host.send_here(self), cluster.clone());
        cluster.answer(async { Ok(all.complete(own.await?).await) })
    }
}

impl Routable for CheckReady {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<()> {
        match cluster.problem() {
            _ if *cluster.leaving.borrow() => Pending::ready(Err(Error::Stopped)),
            Some(error) => Pending::ready(Err(Error::Store { error })),
            None => cluster.host.send_here(self),
        }
    }
}

impl Routable for Stop {
    /// The host's nodes run on until it has left, to finish their leased messages.
    fn route(self, cluster: &Arc<Cluster>) -> Pending<()> {
        cluster.leaving.send_replace(true);
        let (host, mut has_left) = (cluster.host.clone(), cluster.has_left.subscribe());
        cluster.runtime.spawn(async move {
            _ = has_left.wait_for(|has_left| *has_left).await;
            drop(host.send_here(self));
        });
        Pending::ready(Ok(()))
    }
}
