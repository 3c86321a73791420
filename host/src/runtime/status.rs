//! What each node holds, and whether it is moving.

use serde::{Deserialize, Serialize};

use super::node::{Node, NodeKind};
use super::work::Staffing;
use super::{Core, DiskStatus, Mode};
use crate::engine::books::Books;
use crate::engine::retry::RetryState;
use crate::message::rfc3339;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Running,
    /// It waits for a retry that it needs.
    Waiting,
    /// Its destination or its source is at fault, and it probes.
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct NodeStatus {
    pub name: String,
    pub kind: NodeKind,
    pub state: NodeState,
    /// Why it is not moving, or its latest error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    pub books: Books,
    /// The messages that it held before `books` began to count.
    pub carried: u64,
    /// The messages that it holds, the parts of open builds included.
    pub held: u64,
    /// Of those, the ones that have failed and wait for another try.
    pub failing: usize,
    /// The pieces of scrap that it keeps.
    pub scrap: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_builds: Option<usize>,
    /// About when the oldest message that waits there entered the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oldest: Option<String>,
    /// For a source of files, the bytes that it has read and the bytes in all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<u64>>)]
    pub progress: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Status {
    /// Whether a store keeps what the nodes hold.
    pub stored: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<DiskStatus>,
    pub nodes: Vec<NodeStatus>,
}

impl Core {
    pub(super) fn state_of(&self, node: &Node) -> (NodeState, Option<String>) {
        let queue = node.line.as_ref().map(|line| &line.queue);
        let (station, puller) =
            (node.post.as_ref().map(|it| &it.station), node.feed.as_ref().map(|it| &it.puller));
        let fetch_error = puller.and_then(|puller| puller.error.clone());
        let is_offline = self.options.mode == Mode::Offline;
        if let Some(error) = queue
            .and_then(|queue| queue.error().or(queue.halts.values().next().map(|it| &*it.error)))
        {
            (NodeState::Halted, Some(error.to_owned()))
        } else if node.record.changed.suspended {
            (NodeState::Suspended, fetch_error)
        } else if is_offline {
            (NodeState::Offline, None)
        } else if queue.is_none() && !self.active.contains(&node.id) {
            (
                NodeState::Removed,
                Some(
                    "the config no longer has this node; put it back to move what it holds".into(),
                ),
            )
        } else if let Some((name, retry)) = self.unmet_need(node) {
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
        } else if let Some(retry) = node.trier.as_ref().map(|trier| &trier.retry) {
            let state = match retry.state() {
                RetryState::Trying => NodeState::Running,
                RetryState::Succeeded => NodeState::Ended,
                RetryState::Cancelled | RetryState::GaveUp => NodeState::Halted,
            };
            (state, retry.last().and_then(Result::err).map(str::to_owned))
        } else if let Some(error) =
            station.and_then(|it| it.outage()).map(|it| it.error.clone()).or(fetch_error)
        {
            (NodeState::Paused, Some(error))
        } else if node.http_source().is_some() && self.options.mode == Mode::Once {
            (NodeState::Ended, Some("it does not listen under `--once`".into()))
        } else if puller.is_some_and(|puller| puller.is_exhausted())
            && node.inbox().is_none_or(|it| it.is_empty())
        {
            (NodeState::Ended, None)
        } else if matches!(node.record.kind, NodeKind::Source | NodeKind::Looper)
            && self.room.disk.is_some_and(|disk| disk.full)
        {
            (NodeState::Paused, Some("the store's disk is full".into()))
        } else {
            (
                NodeState::Running,
                station.and_then(|station| station.next_error()).map(str::to_owned),
            )
        }
    }

    fn node_status(&self, node: &Node, this_run: bool) -> NodeStatus {
        let (state, problem) = self.state_of(node);
        let books = node.ledger.books;
        let waiting = node.inbox().map_or(0, |inbox| inbox.len());
        let census = node
            .belt
            .as_ref()
            .filter(|belt| belt.staffing == Staffing::Ready)
            .map(|belt| belt.census);
        let held = match (&node.post, census) {
            (Some(post), _) => post.station.held(),
            (_, Some(census)) => waiting + census.parts,
            // Only its books know of the builds of a conveyor that is not running.
            _ if node.belt.is_some() => books.owed(),
            _ => waiting,
        };
        NodeStatus {
            name: node.shown_name(),
            kind: node.record.kind,
            state,
            problem,
            books: if this_run { books.since(&node.books_at_start) } else { books },
            carried: if this_run { node.books_at_start.owed() } else { 0 },
            held,
            failing: node.post.as_ref().map_or(0, |post| post.station.failing()),
            scrap: node.scrap.len(),
            open_builds: census.map(|census| census.open),
            oldest: node.inbox().and_then(|inbox| inbox.oldest()).map(rfc3339),
            progress: node.feed.as_ref().and_then(|feed| feed.puller.bytes),
        }
    }

    /// Every node but those that are hidden or removed and hold nothing.
    pub(super) fn node_statuses(&self, this_run: bool) -> Vec<NodeStatus> {
        let shown = self.nodes.iter().filter_map(|node| {
            let status = self.node_status(node, this_run);
            let is_plain = !node.is_hidden() && status.state != NodeState::Removed;
            (is_plain || status.held > 0 || status.scrap > 0).then_some(status)
        });
        shown.collect()
    }
}
