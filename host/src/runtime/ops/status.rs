//! What each node holds, and whether it is moving.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::GetStatus;
use crate::config::{Route, owner_of_copier};
use crate::engine::books::Books;
use crate::engine::chain::Chain;
use crate::engine::pipeline::GATHER_OUTPUT;
use crate::engine::retry::RetryState;
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::message::{Millis, rfc3339};
use crate::runtime::core::node::{Node, NodeKind, Nodes};
use crate::runtime::{ClusterStatus, DiskStatus, Mode, PROXY_SUFFIX};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Running,
    /// It waits for a retry that it needs.
    Waiting,
    /// Its destination or its source is at fault, and it probes; or a retry's last attempt has failed.
    Paused,
    /// A command has suspended the conveyor, or stopped the looper.
    Suspended,
    /// It, or some key of it, does not go on until someone acts.
    Halted,
    /// The source is exhausted, or the retry has succeeded.
    Ended,
    /// The config no longer has it. What it holds is kept.
    Removed,
    /// No host is running.
    Offline,
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A way that messages go from a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Edge {
    pub node: String,
    /// The output's name, or `scrap` for the reports of scrap.
    pub output: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct NodeStatus {
    pub name: String,
    pub kind: NodeKind,
    pub state: NodeState,
    /// Why it is not moving, or its latest error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The command that has it go on, once the cause is put right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mend: Option<String>,
    /// False for a queue that a put made, and for a node that is removed or serves another.
    pub configured: bool,
    /// It is in a cluster, and its figures are those of all the partitions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    pub to: Vec<Edge>,
    /// The retries that it needs.
    pub needs: Vec<String>,
    pub books: Books,
    /// The attempts and fetches that have failed since the host started.
    pub errors: u64,
    /// The messages that it held before `books` began to count.
    pub carried: u64,
    /// The messages that it holds, the parts of open builds included.
    pub held: u64,
    /// Of those, the ones in its inbox, or in the queue.
    pub backlog: u64,
    /// Of the backlog, the ones that are out for delivery, and so in a later node's backlog too.
    #[serde(default)]
    pub delivering: u64,
    /// Of the backlog, the ones that have failed, and wait for another try or have halted a queue.
    pub failing: usize,
    /// A queue's deliveries that have failed for good, and wait to be resolved.
    pub halted: usize,
    /// The pieces of scrap that it keeps.
    pub scrap: u64,
    /// The pieces that `scrap.keep` has deleted since the host started.
    #[serde(default)]
    pub scrap_expired: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_builds: Option<usize>,
    /// About when the oldest message that waits there entered the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oldest: Option<String>,
    /// For a source of files, the bytes that it has read and the bytes in all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<u64>>)]
    pub progress: Option<(u64, u64)>,
    /// For a looper on a table, the rows that it does not take, as their cursor is NULL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub null_cursors: Option<u64>,
    /// Since when a queue's backlog has kept growing, if that is a minute or more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growing_since: Option<String>,
    /// The node after such a queue that holds it up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bottleneck: Option<String>,
    /// What a stage asks about each message: `http` or `sql`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<String>,
    /// When its schedule is next due.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_run: Option<String>,
    /// How many files a source cannot read, and has set aside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<usize>,
    /// About how many messages its broker has yet to send, if that says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<u64>,
    /// How many names a stage's state has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_names: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Status {
    pub version: String,
    /// The host's clock, by which to work out rates and ages.
    pub time: String,
    /// Whether a store keeps what the nodes hold.
    pub stored: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<DiskStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterStatus>,
    pub nodes: Vec<NodeStatus>,
    /// How many more queues there are, past the most that was asked for.
    pub queues_left_out: usize,
    /// The messages in those.
    pub backlog_left_out: u64,
    /// The messages that wait in the whole host, each counted once.
    #[serde(default)]
    pub backlog: u64,
}

impl Status {
    /// Works out what follows from the figures of several nodes.
    pub(crate) fn summarized(mut self) -> Self {
        let own = self.nodes.iter().map(|node| node.backlog.saturating_sub(node.delivering));
        self.backlog = own.sum::<u64>() + self.backlog_left_out;
        let by_name = BTreeMap::from_iter(self.nodes.iter().map(|node| (&*node.name, node)));
        let found = Vec::from_iter(self.nodes.iter().map(|node| bottleneck(node, &by_name)));
        self.nodes.iter_mut().zip(found).for_each(|(node, name)| node.bottleneck = name);
        self
    }

    /// How long the oldest message that waits at `node` has been in the host.
    pub fn age_at(&self, node: &NodeStatus) -> Option<Duration> {
        self.since(node.oldest.as_ref()?)
    }

    /// How long ago an RFC 3339 time was, by the host's clock.
    pub(crate) fn since(&self, earlier: &str) -> Option<Duration> {
        let now: jiff::Timestamp = self.time.parse().ok()?;
        now.duration_since(earlier.parse().ok()?).try_into().ok()
    }
}

/// The nodes before a slow one fill up too, so it is the last that has much waiting.
fn bottleneck(queue: &NodeStatus, nodes: &BTreeMap<&str, &NodeStatus>) -> Option<String> {
    queue.growing_since.as_ref()?;
    let (mut after, mut seen) = (vec![queue], BTreeSet::from([&queue.name]));
    let mut next = 0;
    while let Some(node) = after.get(next) {
        let edges = node.to.iter().filter(|edge| edge.output != "scrap");
        let targets = edges.filter_map(|edge| nodes.get(&*edge.node).copied());
        after.extend(targets.filter(|it| it.kind != NodeKind::Queue && seen.insert(&it.name)));
        next += 1;
    }
    let most = after[1..].iter().map(|node| node.backlog).max().filter(|most| *most > 0)?;
    after[1..].iter().rfind(|node| node.backlog * 2 >= most).map(|node| node.name.clone())
}

impl Node {
    /// With the chains in force, and without the closures on them.
    fn edges(&self) -> Vec<Edge> {
        let on = |chain: &Chain| {
            let steps = chain.iter().filter(|step| step.callback.is_none());
            Vec::from_iter(steps.map(|step| step.node.clone()))
        };
        let outputs = match self.driver.conveyor().and_then(|driver| driver.consumers.as_ref()) {
            Some(chain) => vec![(DEFAULT_OUTPUT, on(chain))],
            None => Vec::from_iter(self.spec.iter().flat_map(|spec| &spec.to).map(
                |(output, Route::Each(nodes) | Route::Any(nodes))| (&**output, nodes.clone()),
            )),
        };
        let outputs = outputs.into_iter().filter(|(output, _)| *output != GATHER_OUTPUT);
        let all = outputs.chain([("scrap", on(&self.scrap_route))]);
        all.flat_map(|(output, nodes)| {
            nodes.into_iter().map(move |node| Edge { node, output: output.to_owned() })
        })
        .collect()
    }
}

/// What a status is read from.
#[derive(Clone, Copy)]
pub(in crate::runtime) struct Overview<'a> {
    pub nodes: &'a Nodes,
    pub now: Millis,
    pub mode: Mode,
    pub stored: bool,
    pub disk: Option<DiskStatus>,
}

impl Overview<'_> {
    pub fn state_of(&self, node: &Node) -> (NodeState, Option<String>) {
        let queue = node.driver.queue().map(|driver| &driver.queue);
        let (pool, puller) =
            (node.driver.pool().map(|it| &it.pool), node.driver.source().map(|it| &it.puller));
        let fetch_error = puller.and_then(|puller| puller.error.clone());
        let is_offline = self.mode == Mode::Offline;
        // A queue that a put has made was never in the config.
        let is_removed = || match queue {
            Some(queue) => {
                node.spec.is_none() && node.record.was_configured && !queue.messages.is_empty()
            }
            None => !self.nodes.is_active(node.id),
        };
        if let Some(error) = &node.failure {
            (NodeState::Halted, Some(error.clone()))
        } else if let Some(error) = queue
            .and_then(|queue| queue.error().or(queue.halts.values().next().map(|it| &*it.error)))
        {
            (NodeState::Halted, Some(error.to_owned()))
        } else if node.record.changed.suspended {
            (NodeState::Suspended, fetch_error)
        } else if is_offline {
            let note = "it is shared, so only a running host can show what JetStream has for it";
            (NodeState::Offline, node.record.shared.map(|_| note.into()))
        } else if is_removed() {
            let problem = match owner_of_copier(node.name()) {
                Some(owner) => format!("the `to` of `{owner}` no longer has this `all`; put it back until this is empty"),
                None => "the config no longer has this node; put it back, or name it in the `was` of another, to move what it holds".into(),
            };
            (NodeState::Removed, Some(problem))
        } else if let Some((name, retry)) = self.nodes.unmet_need(node) {
            match retry.state() {
                RetryState::Trying => {
                    (NodeState::Waiting, Some(format!("it needs the retry `{name}`")))
                }
                _ => (
                    NodeState::Halted,
                    Some(format!(
                        "it needs the retry `{name}`, which has ended; run `host retry start {name}`"
                    )),
                ),
            }
        } else if let Some(retry) = node.driver.retry().map(|driver| &driver.retry) {
            let state = match retry.state() {
                RetryState::Trying if retry.last().is_some_and(|it| it.is_err()) => {
                    NodeState::Paused
                }
                RetryState::Trying => NodeState::Running,
                RetryState::Succeeded => NodeState::Ended,
                RetryState::Cancelled | RetryState::GaveUp => NodeState::Halted,
            };
            (state, retry.last().and_then(Result::err).map(str::to_owned))
        } else if let Some(error) =
            pool.and_then(|it| it.outage()).map(|it| it.error.clone()).or(fetch_error)
        {
            (NodeState::Paused, Some(error))
        } else if node.http_source().is_some() && self.mode == Mode::Once {
            (NodeState::Ended, Some("it does not listen under `--once`".into()))
        } else if puller.is_some_and(|puller| puller.is_exhausted())
            && node.inbox().is_none_or(|it| it.is_empty())
        {
            (NodeState::Ended, None)
        } else if matches!(node.record.kind, NodeKind::Source | NodeKind::Looper)
            && self.disk.is_some_and(|disk| disk.full)
        {
            (NodeState::Paused, Some("the store's disk is full".into()))
        } else {
            let error = pool.and_then(|pool| pool.next_error()).map(str::to_owned);
            let set_aside = node.set_aside.first().map(|name| match node.set_aside.len() - 1 {
                0 => format!("{name} cannot be read, and is set aside as scrap"),
                more => {
                    format!("{name} and {more} more cannot be read, and are set aside as scrap")
                }
            });
            let passed_over = puller.and_then(|it| it.null_cursors).filter(|rows| *rows > 0);
            let passed_over = passed_over
                .map(|rows| format!("rows that are not taken, as their cursor is NULL: {rows}"));
            let problem = error.or(set_aside).or(passed_over).or_else(|| self.why_overdue(node));
            let shortage = || node.driver.conveyor()?.shortage.problem(self.now);
            (NodeState::Running, problem.or_else(shortage))
        }
    }

    pub fn node_status(&self, node: &Node, this_run: bool) -> NodeStatus {
        let (state, problem) = self.state_of(node);
        let books = node.ledger.books;
        let waiting = node.inbox().map_or(0, |inbox| inbox.len());
        let stats =
            node.driver.conveyor().filter(|driver| driver.is_ready()).map(|driver| driver.stats);
        let held = match (node.driver.pool(), stats) {
            (Some(pool_driver), _) => pool_driver.pool.held(),
            (_, Some(stats)) => waiting + stats.parts,
            // Only its books know of the builds of a conveyor that is not running.
            _ if node.driver.conveyor().is_some() => books.owed(),
            _ => waiting,
        };
        let delivering = match (node.driver.queue(), node.driver.pool()) {
            (Some(driver), _) => driver.queue.delivering().count(),
            (_, Some(driver)) if node.shown_name().ends_with(PROXY_SUFFIX) => {
                driver.pool.leased_out()
            }
            _ => 0,
        };
        let puller = node.driver.source().map(|driver| &driver.puller);
        NodeStatus {
            name: node.shown_name(),
            kind: node.shown_kind(),
            shared: node.record.shared.is_some(),
            state,
            problem,
            mend: self.nodes.mend(node, state),
            configured: node.spec.is_some() && !node.is_hidden(),
            to: if node.is_hidden() { Vec::new() } else { node.edges() },
            needs: node.spec.iter().flat_map(|spec| spec.needs()).cloned().collect(),
            errors: node.all_errors(),
            backlog: waiting,
            halted: node.driver.queue().map_or(0, |driver| driver.queue.halts.len()),
            books: if this_run { books.since(&node.books_at_start) } else { books },
            carried: if this_run { node.books_at_start.owed() } else { 0 },
            held,
            failing: node.driver.pool().map_or(0, |driver| driver.pool.failing()),
            scrap: node.scrap.len(),
            scrap_expired: node.scrap_expired,
            open_builds: stats.map(|stats| stats.open),
            oldest: node.inbox().and_then(|inbox| inbox.oldest()).map(rfc3339),
            progress: puller.and_then(|it| it.bytes),
            null_cursors: puller.and_then(|it| it.null_cursors),
            delivering: delivering as u64,
            growing_since: node.growth.since(self.now).filter(|_| waiting > 0).map(rfc3339),
            bottleneck: None,
            calls: node.spec.as_ref().and_then(|spec| spec.calls()).map(str::to_owned),
            next_run: puller.and_then(|it| it.next_run).map(rfc3339),
            set_aside: Some(node.set_aside.len()).filter(|count| *count > 0),
            lag: puller.and_then(|it| it.lag),
            state_names: Some(node.state.names()).filter(|count| *count > 0),
        }
    }

    /// It leaves out the nodes that are hidden or removed and hold nothing.
    fn statuses<'a>(
        &self,
        nodes: impl Iterator<Item = &'a Node>,
        this_run: bool,
    ) -> Vec<NodeStatus> {
        let shown = nodes.filter_map(|node| {
            let status = self.node_status(node, this_run);
            let is_plain = !node.is_hidden() && status.state != NodeState::Removed;
            (is_plain || status.held > 0 || status.scrap > 0).then_some(status)
        });
        shown.collect()
    }

    pub fn node_statuses(&self, this_run: bool) -> Vec<NodeStatus> {
        self.statuses(self.nodes.iter().filter(|node| !node.is_relay()), this_run)
    }

    /// It reads only counters, and so costs the same however much the nodes hold.
    pub fn status(&self, asked: &GetStatus) -> Status {
        let (mut queues, others): (Vec<_>, Vec<_>) = self
            .nodes
            .iter()
            .partition(|node| node.spec.is_none() && node.driver.queue().is_some());
        queues.retain(|node| !node.is_relay());
        queues.retain(|node| asked.contains.as_deref().is_none_or(|it| node.name().contains(it)));
        let mut left_out = Vec::new();
        if let Some(max) = asked.max_queues {
            queues.sort_by_cached_key(|&node| {
                let queue = &node.driver.queue().expect("it is a queue").queue;
                let is_halted = queue.mark.is_some() || !queue.halts.is_empty();
                (Reverse((is_halted, !node.scrap.is_empty(), queue.messages.len())), node.name())
            });
            left_out = queues.split_off(max.min(queues.len()));
        }
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            time: rfc3339(self.now),
            stored: self.stored,
            disk: self.disk,
            cluster: None,
            nodes: self.statuses(others.into_iter().chain(queues), asked.this_run),
            queues_left_out: left_out.len(),
            backlog_left_out: left_out.iter().filter_map(|it| it.inbox()).map(|it| it.len()).sum(),
            backlog: 0,
        }
        .summarized()
    }
}
