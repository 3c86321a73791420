//! Commands and settings of a shared conveyor. Those that are not for one key go to every partition.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::deposit::all_applied;
use super::{Routable, shared};
use crate::cluster::Cluster;
use crate::cluster::calls::{Remote, uncertain};
use crate::cluster::lane::LogLane;
use crate::config::{Kind, Node};
use crate::engine::conveyor::{Action, Commanded, Selector, Target};
use crate::runtime::ops::{
    Accepted, Command, Consumer, ConsumerEdit, ListConsumers, SetResultConsumers,
    SetScrapConsumers, Suspend,
};
use crate::runtime::{Error, Pending};

pub(super) fn no_closures(conveyor: &str) -> Error {
    Error::invalid(format!(
        "`{conveyor}` is shared, and a closure cannot go to other hosts; use a glob, a plugin or \
         a node"
    ))
}

fn has_closure(target: Option<&Target>) -> bool {
    matches!(target, Some(Target::Each(Selector::Closure(_))))
}

impl Cluster {
    fn lanes_of(&self, target: Option<&Target>) -> &[Arc<LogLane>] {
        match target {
            Some(Target::Key(key)) => std::slice::from_ref(self.lane_of(key)),
            _ => &self.lanes,
        }
    }

    /// Refuses what `host check` would in the config's own `to`.
    fn check_consumers(&self, conveyor: &str, edit: Option<&ConsumerEdit>) -> Result<(), Error> {
        let (plan, added) = (
            self.plan.borrow().clone(),
            edit.into_iter().flat_map(|edit| edit.first.iter().flatten().chain(&edit.then)),
        );
        for consumer in added {
            let Consumer::Node(name) = consumer else { return Err(no_closures(conveyor)) };
            let graph = &plan.graph;
            let gathers = |node: &&Node| match &node.kind {
                Kind::Conveyor(_) => !node.shared,
                _ => plan.factory.capabilities(node).keeps,
            };
            if let Some(node) = graph.reached_from(name, |_| true).into_iter().find(gathers) {
                return Err(Error::invalid(format!(
                    "`{}` would get only this host's share of what `{conveyor}` makes; use a \
                     shared conveyor",
                    node.name
                )));
            }
            let passed = graph.reached_from(name, |node| !matches!(node.kind, Kind::Queue(_)));
            if passed.iter().any(|node| node.name == conveyor) {
                return Err(Error::closes_cycle(name));
            }
        }
        Ok(())
    }
}

fn join(mut all: Commanded, mut more: Commanded) -> Commanded {
    all.matched += more.matched;
    all.ending = all.ending.or(more.ending);
    all.keys.append(&mut more.keys);
    all.peeks.append(&mut more.peeks);
    all.mementos.append(&mut more.mementos);
    all.page.merge(more.page);
    all
}

impl Routable for Command {
    fn route(mut self, cluster: &Arc<Cluster>) -> Pending<Commanded> {
        if !cluster.has_conveyor(&self.conveyor) {
            return cluster.host.send_here(self);
        } else if has_closure(Some(&self.target)) {
            return Pending::ready(Err(no_closures(&self.conveyor)));
        }
        if let Action::List(from) = &mut self.action {
            from.order_by_key();
        }
        let reads = self.action.only_reads();
        let send = |lane: &Arc<LogLane>| if reads { lane.ask(&self) } else { lane.order(&self) };
        let answers = Vec::from_iter(cluster.lanes_of(Some(&self.target)).iter().map(send));
        cluster.answer(async {
            let mut all = try_join_all(answers).await?.into_iter().fold(Commanded::default(), join);
            // No order of age holds across partitions.
            all.keys.sort();
            all.peeks.sort_by(|a, b| a.key.cmp(&b.key));
            all.mementos.sort_by(|a, b| a.key.cmp(&b.key));
            Ok(all)
        })
    }
}

impl Routable for Suspend {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<bool> {
        if !cluster.has_conveyor(&self.conveyor) {
            return cluster.host.send_here(self);
        }
        cluster.ask_all(|lane| lane.ask(&self), |changed| changed.contains(&true))
    }
}

impl Routable for SetResultConsumers {
    fn route(mut self, cluster: &Arc<Cluster>) -> Pending<Accepted> {
        if !cluster.has_conveyor(&self.conveyor) {
            return cluster.host.send_here(self);
        }
        let checked = match has_closure(self.target.as_ref()) {
            true => Err(no_closures(&self.conveyor)),
            false => cluster.check_consumers(&self.conveyor, self.edit.as_ref()),
        };
        if let Err(error) = checked {
            return Pending::ready(Err(error));
        }
        let (call, mut stored, mut applied) = (self.call(), Vec::new(), Vec::new());
        for lane in cluster.lanes_of(self.target.as_ref()) {
            let (_, [on_stored, on_applied]) = lane.send(call.clone(), [true; 2], false);
            stored.extend(on_stored);
            applied.extend(on_applied);
        }
        cluster.reply_with(self.applied.take(), all_applied(applied));
        cluster.answer(async {
            let mut accepted = Accepted::default();
            for outcome in try_join_all(stored).await? {
                accepted = Self::FORM.read(outcome)?.ok_or_else(uncertain)?;
            }
            Ok(accepted)
        })
    }
}

impl Routable for SetScrapConsumers {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<()> {
        if !cluster.has_conveyor(&self.conveyor) {
            return cluster.host.send_here(self);
        }
        match cluster.check_consumers(&self.conveyor, self.edit.as_ref()) {
            Ok(()) => cluster.ask_all(|lane| lane.order(&self), drop),
            Err(error) => Pending::ready(Err(error)),
        }
    }
}

impl Routable for ListConsumers {
    fn route(self, cluster: &Arc<Cluster>) -> Pending<Self::Reply> {
        match shared(&cluster.graph(), &self.conveyor) {
            Some(_) => cluster.answer(cluster.lanes[0].ask(&self)),
            None => cluster.host.send_here(self),
        }
    }
}
