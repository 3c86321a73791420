//! The hosts of a cluster and its partitions, as a status shows them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ClusterStatus {
    pub name: String,
    /// The host that answers.
    pub host: String,
    /// Why it cannot keep its lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    pub hosts: Vec<HostStatus>,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct HostStatus {
    pub name: String,
    /// How many it owns.
    pub partitions: usize,
    /// The lag of all of those.
    pub lag: u64,
    /// One that does not is listed until its lease lapses.
    pub answers: bool,
    /// The shared sources and loopers that it runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PartitionState {
    Working,
    /// Its owner is reading its log.
    Loading,
    /// Its owner cannot run it, and `problem` says why.
    Stopped,
    Unowned,
    /// Its owner does not answer.
    Unreachable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct PartitionStatus {
    pub number: u32,
    pub owner: Option<String>,
    pub state: PartitionState,
    /// The entries of its log that no owner has applied yet. Each is a batch of requests.
    pub lag: u64,
    /// The messages that it holds, if it is working.
    pub held: u64,
    /// Why its owner cannot run it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}
