//! A reload restarts the nodes that have changed, while all others work on.
//!
//! Those nodes get no new work, and the jobs that they have out are waited for and committed. Their
//! drivers are then made anew around the same inboxes, and their workers start. Nothing moves
//! through them until all have, so a node that fails to start can leave the old plan in force.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lifecycle::Phase;
use super::node::{Ledger, Node, Record, owner_of};
use super::node_set::{Part, parts_of};
use super::requests::ApplyRequest;
use crate::config::{self, ClusterSpec, Graph};
use crate::engine::chain::Chain;
use crate::engine::clock::set_back;
use crate::engine::retry::RetryState;
use crate::engine::rows::NodeId;
use crate::message::{Millis, millis};
use crate::runtime::exec::action::Jobs;
use crate::runtime::nodes::conveyor;
use crate::runtime::{
    Answer, Applied, Core, Error, Mode, NodeKind, NodeState, NodeStatus, Plan, Reply, Request,
    Scope,
};

/// How long a reload waits for jobs to end, and again for workers to start. It is longer than the
/// default timeout of a delivery, so that a sink whose server hangs can be given another.
const TIMEOUT: Duration = Duration::from_secs(60);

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

/// The settings of the cluster, less a login that its client can exchange.
fn without_password(graph: &Graph) -> Option<(ClusterSpec, bool)> {
    let mut spec = graph.cluster.clone()?;
    let can_rotate = spec.nats.login.can_rotate();
    if can_rotate {
        spec.nats.login = Default::default();
    }
    Some((spec, can_rotate))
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
    let after = next.by_name();
    let moves =
        |node: &config::Node| after.get(&*node.name).is_some_and(|it| it.shared != node.shared);
    let fixed = [
        ("`data`", running.data != next.data),
        ("`listen`", running.listen != next.listen),
        ("`tls`", running.tls != next.tls),
        ("whether there is a `token`", running.token.is_some() != next.token.is_some()),
        ("`[cluster]`", without_password(running) != without_password(next)),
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

/// Puts a plan in force, which [`check_change`] has passed. After an error the old one runs on.
pub struct Reload(pub Plan);

impl Request for Reload {
    type Reply = Reloaded;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<Reloaded>) -> Applied<Reloaded> {
        if core.phase != Phase::Running {
            return Err(Error::Stopped);
        } else if core.reload.is_some() {
            return Err(Error::conflict("another reload is under way"));
        }
        for spec in &self.0.graph.nodes {
            let kind = if spec.shared { NodeKind::Sink } else { NodeKind::of(&spec.kind) };
            core.nodes.get(&spec.name).map_or(Ok(()), |node| node.check_kind(kind, spec.shared))?;
        }
        let restarting = core.restarted_by(&self.0);
        let both = [&core.plan, &self.0].map(|plan| plan.graph.by_name());
        let stays = |name: &&String| both.iter().all(|nodes| nodes.contains_key(name.as_str()));
        let names = Vec::from_iter(restarting.iter().filter(stays).map(String::as_str));
        if !names.is_empty() {
            tracing::info!("the reload restarts `{}`", names.join("`, `"));
        }
        core.reload = Some(Box::new(Reloading {
            restarting,
            old: core.plan.clone(),
            next: self.0,
            reply: reply.take(),
            stage: Stage::Draining,
            busy: Vec::new(),
            until: core.now.saturating_add(millis(TIMEOUT)),
            deferred: Vec::new(),
            undo: Undo::default(),
        }));
        Ok(Answer::Later)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Stage {
    /// The jobs that are out are coming in.
    Draining,
    /// The conveyors' workers hand over what callers have attached to their builds.
    Collecting,
    /// Workers start from the store, so it waits for the commit with this number.
    Committing(u64),
    Starting,
    /// It waits for the executor's `Event::Replanned`.
    Started,
    /// A node has failed to start.
    Failed(Error),
}

/// A reload that is under way.
pub(super) struct Reloading {
    old: Plan,
    next: Plan,
    reply: Reply<Reloaded>,
    /// The names of the nodes that are added, changed or removed. Their hidden nodes go with them.
    restarting: BTreeSet<String>,
    stage: Stage,
    /// The nodes that were last found busy. No others are looked at while one of them still is.
    busy: Vec<NodeId>,
    /// When it gives up.
    until: Millis,
    /// The requests for those nodes, which wait until it is known what they have become.
    deferred: Vec<ApplyRequest>,
    undo: Undo,
}

/// What it takes to go back to the old plan.
#[derive(Default)]
struct Undo {
    /// The nodes that were given new drivers.
    rewired: BTreeSet<NodeId>,
    before: BTreeMap<NodeId, Saved>,
}

/// What a new plan can overwrite in a node.
struct Saved {
    record: Record,
    ledger: Ledger,
    scrap_route: Chain,
    consumers: Option<Chain>,
}

impl Reloading {
    pub fn set_back(&mut self, by: Millis) {
        set_back(&mut self.until, by);
    }

    /// The phase that a node is in, if it is one that restarts.
    pub fn phase_of(&self, node: &Node) -> Option<Phase> {
        self.restarting.contains(node.owner()).then_some(self.phase())
    }

    /// The phase of the nodes that restart.
    pub fn phase(&self) -> Phase {
        match self.stage {
            Stage::Draining | Stage::Collecting | Stage::Committing(_) => Phase::Closing,
            Stage::Starting | Stage::Started | Stage::Failed(_) => Phase::Starting,
        }
    }

    /// Where a request for the node `name` must wait, if it must.
    pub fn deferring(&mut self, name: &str) -> Option<&mut Vec<ApplyRequest>> {
        let waits = self.stage != Stage::Draining && self.restarting.contains(name);
        waits.then_some(&mut self.deferred)
    }

    pub fn fail(&mut self, error: Error) {
        if !matches!(self.stage, Stage::Failed(_)) {
            self.stage = Stage::Failed(error);
        }
    }
}

/// The phase of the `host`, unless a reload is restarting the node.
pub(super) fn phase_of(node: &Node, host: Phase, reload: Option<&Reloading>) -> Phase {
    let restarting = reload.and_then(|reload| reload.phase_of(node));
    restarting.filter(|_| !host.is_closing()).unwrap_or(host)
}

impl Node {
    /// Whether only a restart has it go on, or try again.
    fn awaits_restart(&self) -> bool {
        let retry = self.driver.retry().map(|driver| driver.retry.state());
        // Only its partition knows which files a shared source has set aside.
        let shares_files = self.spec.as_ref().is_some_and(|it| it.singleton && it.reads_files());
        self.failure.is_some()
            || shares_files
            || !self.set_aside.is_empty()
            || matches!(retry, Some(RetryState::Cancelled | RetryState::GaveUp))
    }

    /// Whether it has a job out, or something to do once a commit is done.
    fn is_busy(&self, jobs: &Jobs) -> bool {
        jobs.has_out(self.id) || (self.driver.awaits_commit() && self.failure.is_none())
    }
}

impl Core {
    /// The names of the nodes that cannot go on as they are under `next`.
    fn restarted_by(&self, next: &Plan) -> BTreeSet<String> {
        let [before, after] = [&self.plan, next].map(|plan| {
            let parts = parts_of(&plan.graph, self.options.mode).into_iter();
            BTreeMap::from_iter(parts.map(|(name, _, part)| (name, part)))
        });
        let changed =
            before.keys().chain(after.keys()).filter(|it| before.get(*it) != after.get(*it));
        let halted = self.nodes.iter().filter(|node| node.awaits_restart()).map(Node::name);
        let names = changed.map(String::as_str).chain(halted);
        let mut names = BTreeSet::from_iter(names.map(|name| owner_of(name).to_owned()));

        // A worker is also made from its plugins, and watches the keys of the conveyors after it.
        let plans = [&self.plan, next].map(|plan| (plan, plan.graph.conveyors_after()));
        let makings = |node: &config::Node| {
            plans.each_ref().map(|(plan, after)| {
                let watched =
                    after.get(&*node.name).filter(|_| NodeKind::of(&node.kind).has_pool());
                let keys = watched.into_iter().flatten().map(|(_, settings)| &settings.key);
                (plan.factory.fingerprint(node), Vec::from_iter(keys))
            })
        };
        let is_remade = |node| {
            let [before, after] = makings(node);
            before != after
        };
        for node in &next.graph.nodes {
            let was = node.was.as_ref().filter(|was| self.nodes.id(was).is_some());
            if was.is_some() || (!node.shared && !names.contains(&node.name) && is_remade(node)) {
                names.extend(was.into_iter().chain([&node.name]).cloned());
            }
        }
        // A worker was given the values of the retries that it needs.
        let mut needers = BTreeMap::<_, Vec<_>>::new();
        for node in &next.graph.nodes {
            node.needs().iter().for_each(|it| needers.entry(it).or_default().push(&node.name));
        }
        let needing = |name: &String| needers.get(name).cloned().unwrap_or_default();
        config::reach(names.iter().collect(), needing).into_iter().cloned().collect()
    }

    /// Whether a partition must start again for `next` to be in force. Of a node that is not shared,
    /// it goes only by the name and by where that sends.
    pub(in crate::runtime) fn is_outdated_by(&self, next: &Plan) -> bool {
        let [before, after] = [&self.plan, next].map(|plan| parts_of(&plan.graph, Mode::Partition));
        let is_same =
            |(before, after): (&(String, _, Part), &(String, _, Part))| match (&before.2, &after.2)
            {
                (Part::Elsewhere(a), Part::Elsewhere(b))
                    if !(a.shared || a.singleton || b.shared || b.singleton) =>
                {
                    (&a.name, &a.to, &a.scrap, a.conveyor())
                        == (&b.name, &b.to, &b.scrap, b.conveyor())
                }
                (Part::Configured(node), _) => {
                    before == after
                        && self.plan.factory.fingerprint(node) == next.factory.fingerprint(node)
                }
                _ => before == after,
            };
        let of_host = |plan: &Plan| (plan.graph.keep_scrap, plan.graph.tracing.clone());
        before.len() != after.len()
            || of_host(&self.plan) != of_host(next)
            || !before.iter().zip(&after).all(is_same)
            || self.nodes.iter().any(Node::awaits_restart)
    }

    /// Takes a reload as far as it can go. It comes after the nodes have had their turn in a pass.
    pub(super) fn poll_reload(&mut self) -> Result<(), Error> {
        let Some(reload) = &mut self.reload else { return Ok(()) };
        let restarting = |it: &Reloading| self.nodes.ids(|node| it.phase_of(node).is_some());
        let busy = |&id: &NodeId| self.nodes.find(id).filter(|node| node.is_busy(&self.jobs));
        while reload.busy.pop_if(|id| busy(id).is_none()).is_some() {}
        match reload.stage.clone() {
            Stage::Failed(error) => return self.end_reload(Err(error)),
            Stage::Draining if self.phase != Phase::Running => {
                return self.end_reload(Err(Error::Stopped));
            }
            Stage::Started => return Ok(()),
            Stage::Committing(commit) if self.commits.done() < commit => return Ok(()),
            _ if reload.busy.is_empty() => {
                reload.busy = restarting(reload);
                reload.busy.retain(|id| busy(id).is_some());
            }
            _ => {}
        }
        if !reload.busy.is_empty() {
            if self.now < reload.until {
                self.pass_result.expect_work_at(reload.until);
                return Ok(());
            }
            // A conveyor takes as long to start as its journal takes to read.
            let is_timed =
                |it: &&Node| reload.stage != Stage::Starting || it.driver.conveyor().is_none();
            let error = reload.busy.iter().filter_map(busy).find(is_timed).map(stuck);
            return error.map_or(Ok(()), |error| self.end_reload(Err(error)));
        }
        let ids = restarting(reload);
        let stage = match reload.stage {
            Stage::Draining => {
                ids.iter().try_for_each(|&id| self.change(id, conveyor::collect_attachments))?;
                Stage::Collecting
            }
            Stage::Collecting => {
                // This makes a commit begin, also when nothing has changed.
                self.commits.when_durable(|_| {});
                Stage::Committing(self.commits.next())
            }
            Stage::Committing(_) => match self.switch_plan(ids) {
                Err(error @ Error::Store { .. }) => return Err(error),
                Err(error) => return self.end_reload(Err(error)),
                Ok(()) => Stage::Starting,
            },
            Stage::Starting | Stage::Started | Stage::Failed(_) => Stage::Started,
        };
        self.reloading().stage = stage;
        self.pass_result.go_again();
        Ok(())
    }

    fn reloading(&mut self) -> &mut Reloading {
        self.reload.as_mut().expect("a reload is under way")
    }

    /// Gives the nodes that restart, which were `ids`, the drivers of the new plan.
    fn switch_plan(&mut self, ids: Vec<NodeId>) -> Result<(), Error> {
        let save = |node: &Node| Saved {
            record: node.record.clone(),
            ledger: node.ledger.clone(),
            scrap_route: node.scrap_route.clone(),
            consumers: node.driver.conveyor().and_then(|it| it.consumers.clone()),
        };
        let before = self.nodes.iter().map(|node| (node.id, save(node))).collect();
        let until = self.now.saturating_add(millis(TIMEOUT));
        let reload = self.reloading();
        (reload.undo.before, reload.until) = (before, until);
        let (next, restarting) = (reload.next.clone(), reload.restarting.clone());
        self.plan = next.clone();

        let added = self.nodes.follow_renames(&next.graph).and_then(|()| self.add_missing_nodes());
        let mut rewired = BTreeSet::from_iter(ids);
        rewired.extend(self.nodes.ids(|node| restarting.contains(node.owner())));
        self.reloading().undo.rewired = rewired.clone();
        added.and_then(|()| self.wire(&rewired))
    }

    /// The plan whose nodes have all started. The executor puts its own part of that in force, and
    /// says how that went with `Event::Replanned`.
    pub(in crate::runtime) fn started_plan(&self) -> Option<Plan> {
        let reload = self.reload.as_ref().filter(|reload| reload.stage == Stage::Started)?;
        Some(reload.next.clone())
    }

    /// Lets the nodes go on under the new plan, or after an error under the old.
    pub(super) fn end_reload(&mut self, outcome: Result<(), Error>) -> Result<(), Error> {
        let Some(reload) = self.reload.take() else { return Ok(()) };
        let Reloading { old, next, reply, deferred, mut undo, .. } = *reload;
        if outcome.is_err() {
            self.plan = old.clone();
            self.roll_back(&mut undo)?;
        }
        self.finish_wiring(&undo.rewired)?;
        self.pass_result.go_again();
        let answer = outcome.map(|()| self.reloaded(&old.graph, &next.graph));
        self.commits.reply_when_durable(reply, answer);
        deferred.into_iter().try_for_each(|apply| apply(self))
    }

    fn roll_back(&mut self, Undo { rewired, before }: &mut Undo) -> Result<(), Error> {
        let is_unused = |node: &Node| node.ledger.books.owed() == 0 && node.scrap.is_empty();
        for id in Vec::from_iter(rewired.iter().copied()) {
            if !before.contains_key(&id) && is_unused(&self.nodes[id]) {
                self.remove_node(id);
                rewired.remove(&id);
            }
        }
        for (&id, saved) in before.iter() {
            // A queue may have been deleted meanwhile.
            let Some(node) = self.nodes.unmarked(id) else { continue };
            if rewired.contains(&id) {
                node.record = saved.record.clone();
                node.ledger.checkpoint.clone_from(&saved.ledger.checkpoint);
                node.ledger.delivering = saved.ledger.delivering;
            } else if node.record.aliases != saved.record.aliases {
                self.nodes[id].record.aliases.clone_from(&saved.record.aliases);
            }
        }
        self.nodes.index_names();
        self.wire(rewired)?;
        for (id, saved) in std::mem::take(before).into_iter().filter(|(id, _)| rewired.contains(id))
        {
            let node = &mut self.nodes[id];
            node.scrap_route = saved.scrap_route;
            if let Some(driver) = node.driver.conveyor_mut() {
                driver.consumers = saved.consumers;
            }
        }
        Ok(())
    }

    fn reloaded(&self, before: &Graph, after: &Graph) -> Reloaded {
        let (added, removed) = (only_in(after, before), only_in(before, after));
        let mut kept = self.overview().node_statuses(false);
        kept.retain(|node| {
            (node.state == NodeState::Removed || removed.contains(&node.name))
                && node.held + node.scrap > 0
        });
        Reloaded { added, removed, kept }
    }
}

fn stuck(node: &Node) -> Error {
    Error::conflict(format!(
        "the {} `{}` must restart, and is still busy after {TIMEOUT:?}; \
         reload again once it has got on, or restart the host",
        node.shown_kind(),
        node.owner(),
    ))
}
