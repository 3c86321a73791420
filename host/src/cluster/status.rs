//! What a host knows of its own partitions, and the status of the whole cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::membership::{HostId, Membership};
use super::wire::Note;
use super::{Cluster, singleton};
use crate::runtime::{
    ClusterStatus, Error, HostStatus, NodeState, NodeStatus, PartitionState, PartitionStatus,
    Status,
};

/// How long a status waits for another host, or for JetStream.
const TIMEOUT: Duration = Duration::from_secs(1);

pub struct Figures {
    pub lag: u64,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Default)]
pub struct StatusCache {
    /// As this host last wrote it.
    membership: Option<Membership>,
    problem: Option<String>,
    working: BTreeMap<u32, Figures>,
    /// Why these partitions last stopped, until they work again.
    failures: BTreeMap<u32, String>,
    asked: BTreeMap<u64, oneshot::Sender<Report>>,
}

/// One host's share of a status.
#[derive(Default, Serialize, Deserialize)]
struct Report {
    /// The lag of each partition that works, and the messages that it holds.
    working: BTreeMap<u32, (u64, u64)>,
    failures: BTreeMap<u32, String>,
    nodes: Vec<NodeStatus>,
}

/// Adds one partition's figures, or one host's, to those of others.
fn add(sums: &mut Vec<NodeStatus>, node: &NodeStatus) {
    let Some(sum) = sums.iter_mut().find(|sum| sum.name == node.name) else {
        return sums.push(node.clone());
    };
    if sum.state == NodeState::Running {
        (sum.state, sum.mend) = (node.state, node.mend.clone());
    }
    sum.problem = sum.problem.take().or_else(|| node.problem.clone());
    sum.null_cursors = sum.null_cursors.or(node.null_cursors);
    sum.growing_since = sum.growing_since.take().or_else(|| node.growing_since.clone());
    sum.next_run = sum.next_run.take().or_else(|| node.next_run.clone());
    (sum.lag, sum.set_aside) = (sum.lag.or(node.lag), sum.set_aside.max(node.set_aside));
    sum.delivering += node.delivering;
    sum.books = sum.books.plus(&node.books);
    sum.progress = sum.progress.or(node.progress);
    sum.errors += node.errors;
    sum.held += node.held;
    sum.backlog += node.backlog;
    sum.failing += node.failing;
    sum.halted += node.halted;
    sum.scrap += node.scrap;
    sum.scrap_expired += node.scrap_expired;
    sum.open_builds = sum.open_builds.into_iter().chain(node.open_builds).reduce(|a, b| a + b);
    let times = sum.oldest.take().into_iter().chain(node.oldest.clone());
    sum.oldest = times.min_by_key(|time| time.parse::<jiff::Timestamp>().ok());
}

impl Cluster {
    pub(super) fn show(&self, number: u32, figures: Figures) {
        self.status_cache.send_if_modified(|status_cache| {
            status_cache.failures.remove(&number);
            status_cache.working.insert(number, figures).is_none()
        });
    }

    pub(super) fn hide(&self, number: u32) {
        self.status_cache.send_modify(|status_cache| _ = status_cache.working.remove(&number));
    }

    pub(super) fn show_failure(&self, number: u32, error: &Error) {
        self.status_cache.send_modify(|status_cache| {
            status_cache.working.remove(&number);
            if status_cache.failures.insert(number, error.to_string()) != Some(error.to_string()) {
                tracing::warn!(partition = number, "the partition has stopped: {error}");
            }
        });
    }

    pub(super) fn show_membership(&self, membership: Membership) {
        self.status_cache.send_modify(|status_cache| {
            if status_cache.problem.take().is_some() {
                tracing::info!("this host's lease is renewed");
            }
            status_cache.membership = Some(membership);
        });
    }

    pub(super) fn show_problem(&self, problem: String) {
        self.status_cache.send_modify(|status_cache| {
            if status_cache.problem.is_none() {
                tracing::warn!("{problem}");
            }
            status_cache.problem = Some(problem);
        });
    }

    pub(super) fn problem(&self) -> Option<String> {
        self.status_cache.borrow().problem.clone()
    }

    pub(super) fn runs(&self, number: u32) -> bool {
        self.status_cache.borrow().working.contains_key(&number)
    }

    /// Waits until the host has a lease, and none of its partitions is loading.
    pub(super) async fn until_working(&self) {
        let is_working = |status_cache: &StatusCache| {
            let is_up = |it| {
                status_cache.working.contains_key(it) || status_cache.failures.contains_key(it)
            };
            status_cache
                .membership
                .as_ref()
                .is_some_and(|it| it.hosts[&self.id].partitions.iter().all(is_up))
        };
        _ = self.status_cache.subscribe().wait_for(is_working).await;
    }

    pub(super) fn report(&self) -> Bytes {
        let status_cache = self.status_cache.borrow();
        let mut report = Report { failures: status_cache.failures.clone(), ..Report::default() };
        for (&number, Figures { lag, nodes }) in &status_cache.working {
            report.working.insert(number, (*lag, nodes.iter().map(|node| node.held).sum()));
            nodes.iter().for_each(|node| add(&mut report.nodes, node));
        }
        serde_json::to_vec(&report).expect("it is plain data").into()
    }

    pub(super) fn handle_report(&self, id: u64, json: &[u8]) {
        self.status_cache.send_if_modified(|status_cache| {
            if let Some((asker, report)) =
                status_cache.asked.remove(&id).zip(serde_json::from_slice(json).ok())
            {
                _ = asker.send(report);
            }
            false
        });
    }

    async fn report_of(&self, host: HostId) -> Option<Report> {
        let (id, (asker, report)) = (fastrand::u64(..), oneshot::channel());
        self.status_cache.send_if_modified(|status_cache| {
            status_cache.asked.retain(|_, asker| !asker.is_closed());
            status_cache.asked.insert(id, asker).is_some()
        });
        self.tell(host, Note::AskReport { id });
        timeout(TIMEOUT, report).await.ok()?.ok()
    }

    /// What has entered a partition's log since its last decision.
    async fn undecided(&self, number: u32) -> Option<u64> {
        let topic = &self.jetstream.logs[number as usize].commits;
        let (decided, info) = tokio::join!(topic.last(), topic.stream.get_info());
        let decided = decided.ok()?.map_or(0, |(seq, _)| seq);
        Some(info.ok()?.state.last_sequence.saturating_sub(decided))
    }

    async fn partition_status(
        &self,
        number: u32,
        membership: &Membership,
        reports: &BTreeMap<HostId, Report>,
    ) -> PartitionStatus {
        let owner = membership.owner_of(number);
        let report = owner.and_then(|(id, _)| reports.get(&id));
        let figures = report.and_then(|report| report.working.get(&number)).copied();
        let problem = report.and_then(|report| report.failures.get(&number).cloned());
        let state = match (owner, report, figures) {
            // What is known of it is from before, and nothing is decided without JetStream.
            _ if self.problem().is_some() => PartitionState::Unreachable,
            (None, ..) => PartitionState::Unowned,
            (_, None, _) => PartitionState::Unreachable,
            (_, _, None) if problem.is_some() => PartitionState::Stopped,
            (_, _, None) => PartitionState::Loading,
            _ => PartitionState::Working,
        };
        let (lag, held) = match figures {
            Some(figures) => figures,
            None => (timeout(TIMEOUT, self.undecided(number)).await.ok().flatten().unwrap_or(0), 0),
        };
        let owner = owner.map(|(_, lease)| lease.name.clone());
        PartitionStatus { number, owner, state, lag, held, problem }
    }

    /// Puts the whole cluster's figures into this host's own status.
    pub(super) async fn complete(self: Arc<Self>, mut status: Status) -> Status {
        let read = timeout(TIMEOUT, self.jetstream.read_membership(&self.spec)).await;
        let membership = read.ok().and_then(Result::ok).map(|(membership, _)| membership);
        let membership = membership
            .or_else(|| self.status_cache.borrow().membership.clone())
            .unwrap_or_default();
        let reports = join_all(membership.hosts.keys().map(|&id| self.report_of(id))).await;
        let reports: BTreeMap<_, _> =
            membership.hosts.keys().zip(reports).filter_map(|(id, it)| Some((*id, it?))).collect();
        let numbers = 0..self.spec.partitions;
        let partitions =
            join_all(numbers.map(|it| self.partition_status(it, &membership, &reports))).await;

        let missing = partitions.iter().filter(|it| it.state != PartitionState::Working).count();
        let sources = singleton::names(&self.graph());
        for node in status.nodes.iter_mut().filter(|node| sources.contains(&node.name)) {
            // How it fares is for the host that runs it to say, in its report.
            (node.state, node.problem, node.mend) = (NodeState::Running, None, None);
            (node.shared, node.errors, node.progress) = (true, 0, None);
        }
        for node in status.nodes.iter_mut().filter(|node| node.shared) {
            // Of what this host's nodes have sent, only what is still here is not counted there.
            node.books = crate::Books { received: node.held, ..Default::default() };
            node.carried = 0;
        }
        for node in reports.values().flat_map(|report| &report.nodes) {
            add(&mut status.nodes, &NodeStatus { shared: true, ..node.clone() });
        }
        status.nodes.retain(|it| !it.shared || it.configured || it.held > 0 || it.scrap > 0);
        for node in status.nodes.iter_mut().filter(|node| node.shared && missing > 0) {
            let all = partitions.len();
            node.problem.get_or_insert(format!(
                "its figures leave out {missing} of the {all} partitions, which are not working"
            ));
        }
        let hosts = membership.hosts.iter().map(|(id, lease)| HostStatus {
            name: lease.name.clone(),
            partitions: lease.partitions.len(),
            lag: lease
                .partitions
                .iter()
                .flat_map(|&it| partitions.get(it as usize))
                .map(|it| it.lag)
                .sum(),
            answers: reports.contains_key(id),
            sources: match lease.partitions.contains(&singleton::PARTITION) {
                true => sources.clone(),
                false => Vec::new(),
            },
        });
        let mut hosts = Vec::from_iter(hosts);
        hosts.sort_by(|a, b| a.name.cmp(&b.name));
        let (name, host, problem) = (self.spec.name.clone(), self.name.clone(), self.problem());
        Status { cluster: Some(ClusterStatus { name, host, problem, hosts, partitions }), ..status }
            .summarized()
    }
}
