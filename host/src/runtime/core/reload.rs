//! What passes from one core to the next in a reload.
//!
//! The old core commits all that it has, so the new one finds the messages in the store. What the
//! store does not hold is handed over here: the callers who wait, their leases and their closures.

use serde::{Deserialize, Serialize};

use super::node::Node;
use crate::config::{Graph, Kind};
use crate::engine::backlog::NEVER;
use crate::engine::retry::RetryState;
use crate::engine::rows::NodeId;
use crate::message::Millis;
use crate::runtime::exec::action::{JobPriority, SpawnState};
use crate::runtime::{Core, Error, NodeKind, NodeState, NodeStatus};

/// What a reload has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Reloaded {
    /// The nodes that are new.
    pub added: Vec<String>,
    /// The nodes that the config no longer has.
    pub removed: Vec<String>,
    /// The removed nodes, also of earlier reloads, whose messages or scrap the store keeps.
    pub kept: Vec<NodeStatus>,
}

/// The names of the nodes that `graph` has and `other` lacks.
fn only_in(graph: &Graph, other: &Graph) -> Vec<String> {
    let others = other.by_name();
    let names = graph.nodes.iter().map(|node| &node.name);
    names.filter(|name| !others.contains_key(name.as_str())).cloned().collect()
}

/// Refuses a change that only a restart can make.
pub fn check_change(running: &Graph, next: &Graph) -> Result<(), Error> {
    if running.data.is_none() {
        return Err(Error::conflict(
            "a host without a store would lose what it holds; give it a data folder",
        ));
    }
    if let Some(node) = running.nodes.iter().chain(&next.nodes).find(|it| it.reads_stdin()) {
        return Err(Error::conflict(format!(
            "the source `{}` reads standard input, which cannot be handed over; restart the host to change it",
            node.name
        )));
    }
    let moves = |node: &crate::config::Node| {
        next.node(&node.name).is_some_and(|it| it.shared != node.shared)
    };
    let fixed = [
        ("`data`", running.data != next.data),
        ("`listen`", running.listen != next.listen),
        ("`token`", running.token != next.token),
        ("`[cluster]`", running.cluster != next.cluster),
        ("`shared`", running.nodes.iter().any(moves)),
    ];
    let changed = Vec::from_iter(fixed.iter().filter(|it| it.1).map(|it| it.0));
    if changed.is_empty() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{} cannot change while the host runs; undo that, or restart the host",
        changed.join(" and ")
    )))
}

impl Core {
    /// Stops as soon as the jobs that are out have come in, unless `next` cannot take over the store.
    pub(in crate::runtime) fn make_way(&mut self, next: &Graph, now: Millis) -> Result<(), Error> {
        self.set_time(now);
        for spec in &next.nodes {
            if let Some(node) = self.nodes.get(&spec.name) {
                node.check_kind(
                    if spec.shared { NodeKind::Sink } else { NodeKind::of(&spec.kind) },
                    spec.shared,
                )?;
            }
        }
        self.stop_for_reload();
        Ok(())
    }

    /// Fetches from a conveyor's worker what callers have attached to its builds.
    pub(super) fn collect_attachments(&mut self, id: NodeId) {
        self.give_turn(
            id,
            JobPriority::Normal,
            |conveyor, _, _| Ok(conveyor.attachments()),
            move |core, attachments, report| {
                core.nodes[id].conveyor_driver().attachments = attachments;
                core.take_report(id, report, NEVER)
            },
        );
    }

    /// Keeps each retry that has succeeded and is unchanged. This comes before any node starts, so
    /// that those that need one do not wait for it again.
    pub(in crate::runtime) fn inherit_retries(
        &mut self,
        graph: &Graph,
        old: &Core,
        old_graph: &Graph,
    ) {
        for node in old.nodes.iter() {
            let (Some(spec), Some(driver)) = (&node.spec, &node.retry_driver) else { continue };
            let Kind::Retry(retry) = &spec.kind else { continue };
            if driver.retry.state() == RetryState::Succeeded
                && self.nodes[node.id].spec == node.spec
                && graph.plugins.get(&retry.plugin) == old_graph.plugins.get(&retry.plugin)
            {
                self.nodes[node.id].retry_driver().retry = driver.retry.clone();
            }
        }
    }

    /// Takes over the callers of `old`. This comes once every node has started, so that a plan that
    /// fails leaves them to the next, and before anything moves.
    pub(in crate::runtime) fn inherit(&mut self, mut old: Core) {
        let pause = self.now - old.stopping.paused_since.unwrap_or(self.now);
        std::mem::swap(&mut self.callers, &mut old.callers);
        for id in old.nodes.ids(|_| true) {
            let before = &mut old.nodes[id];
            self.inherit_node(before, pause.max(0));
            self.inherit_conveyor(before);
            self.inherit_retry(before);
        }
        self.map_upstream();
    }

    fn inherit_node(&mut self, old: &mut Node, pause: Millis) {
        let node = &mut self.nodes[old.id];
        node.books_at_start = old.books_at_start;
        node.errors += old.all_errors();
        if let Some((inbox, before)) = node.inbox_mut().zip(old.inbox()) {
            inbox.inherit(before);
        }
        // What was set at run time holds until the config's own value changes.
        if node.spec.as_ref().zip(old.spec.as_ref()).is_some_and(|(a, b)| a.scrap == b.scrap) {
            node.scrap_route = old.scrap_route.clone();
        }
        if let Some((driver, before)) = node.queue_driver.as_mut().zip(old.queue_driver.take()) {
            driver.shown = before.shown;
            driver.queue.inherit_leases(before.queue, pause);
            self.mark_dirty(old.id);
        }
    }

    fn inherit_conveyor(&mut self, old: &mut Node) {
        let (id, Some(mut before)) = (old.id, old.conveyor_driver.take()) else { return };
        let node = &mut self.nodes[id];
        if node.spec.is_none() || node.conveyor_driver.is_none() {
            return before.placements.turn_away(&removed(old));
        }
        if node.configured_consumers() == old.configured_consumers() {
            node.conveyor_driver().consumers = before.consumers.take();
        }
        let attachments = std::mem::take(&mut before.attachments);
        node.conveyor_driver().inherit_callers(*before);
        if !attachments.is_empty() && node.conveyor_driver().spawn_state == SpawnState::Ready {
            // No command may end a build ahead of this.
            self.give_turn(
                id,
                JobPriority::Urgent,
                move |conveyor, _, _| {
                    conveyor.reattach(attachments);
                    Ok(())
                },
                move |core, (), report| core.take_report(id, report, NEVER),
            );
        }
    }

    fn inherit_retry(&mut self, old: &mut Node) {
        let Some(before) = old.retry_driver.take() else { return };
        let Some(driver) = &mut self.nodes[old.id].retry_driver else {
            let waiting = before.awaiting_end.into_iter().chain(before.awaiting_attempt);
            return waiting.for_each(|reply| reply.send(Err(removed(old))));
        };
        driver.awaiting_end = before.awaiting_end;
        driver.awaiting_attempt = before.awaiting_attempt;
    }

    pub(in crate::runtime) fn reloaded(&self, before: &Graph, after: &Graph) -> Reloaded {
        let (added, removed) = (only_in(after, before), only_in(before, after));
        let mut kept = self.node_statuses(false);
        kept.retain(|node| {
            (node.state == NodeState::Removed || removed.contains(&node.name))
                && node.held + node.scrap > 0
        });
        Reloaded { added, removed, kept }
    }
}

fn removed(node: &Node) -> Error {
    let (kind, name) = (node.record.kind, node.name());
    Error::not_found(format!(
        "a reload has removed the {kind} `{name}`; what it had stored is kept"
    ))
}
