//! A node, and what the store keeps of it.

mod table;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(in crate::runtime) use self::table::Nodes;
use super::scrap::LossTracker;
use crate::config::{self, Kind};
use crate::connector::HttpSourceSpec;
use crate::engine::backlog::Backlog;
use crate::engine::books::Books;
use crate::engine::chain::Chain;
use crate::engine::growth::Growth;
use crate::engine::histogram::Histogram;
use crate::engine::rows::{NodeId, Rows, Table, encode};
use crate::engine::scrap_list::ScrapList;
use crate::engine::state::State;
use crate::engine::window::Window;
use crate::message::Id;
use crate::runtime::Error;
use crate::runtime::nodes::Driver;
use crate::runtime::nodes::conveyor::ConveyorDriver;
use crate::runtime::nodes::pool::PoolDriver;
use crate::runtime::nodes::queue::QueueDriver;
use crate::runtime::nodes::retry::RetryDriver;
use crate::runtime::nodes::source::SourceDriver;

/// Parts the name of a hidden node from its owner's. No name that a user gives can have it.
const HIDDEN: char = '\x1f';

/// The name of a node that the host adds to serve `owner`.
pub(in crate::runtime) fn hidden_name(owner: &str, purpose: &str) -> String {
    format!("{owner}{HIDDEN}{purpose}")
}

/// The name that users know a node by, which for a hidden node is its owner's.
pub(super) fn owner_of(name: &str) -> &str {
    name.split(HIDDEN).next().unwrap_or_default()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeKind {
    Source,
    Stage,
    Conveyor,
    Queue,
    Looper,
    Sink,
    Retry,
}

impl NodeKind {
    pub fn of(kind: &Kind) -> Self {
        match kind {
            Kind::Source(_) => Self::Source,
            Kind::Stage(_) => Self::Stage,
            Kind::Conveyor(_) => Self::Conveyor,
            Kind::Queue(_) => Self::Queue,
            Kind::Looper(_) => Self::Looper,
            Kind::Sink(_) => Self::Sink,
            Kind::Retry(_) => Self::Retry,
        }
    }

    pub(super) fn has_pool(self) -> bool {
        matches!(self, Self::Stage | Self::Looper | Self::Sink)
    }
}

impl fmt::Display for NodeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A setting changed at run time. It holds until the config's own value changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::runtime) struct Override<T> {
    pub configured: T,
    pub set: T,
}

/// Drops `stored` if the config has changed since, and otherwise returns what it set.
pub(in crate::runtime) fn in_force<T: PartialEq + Clone>(
    stored: &mut Option<Override<T>>,
    configured: &T,
) -> Option<T> {
    stored.take_if(|stored| stored.configured != *configured);
    stored.as_ref().map(|stored| stored.set.clone())
}

/// A queue's settings, which hold also when the store is opened without the config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::runtime) struct QueueRecord {
    pub key: Option<String>,
    pub label: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dedupe: Option<String>,
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
    pub remember: (Duration, usize),
}

/// What was set at run time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::runtime) struct Changed {
    /// Why a queue is marked in error.
    pub mark: Option<String>,
    /// A conveyor is suspended, or a looper stopped.
    pub suspended: bool,
    pub consumers: Option<Override<Vec<String>>>,
    pub scrap_consumers: Option<Override<Vec<String>>>,
    /// Every node that open builds may have as a consumer of their own.
    pub build_consumers: BTreeSet<String>,
    /// A stage has been seen to give an output another key than its input had.
    pub changes_keys: bool,
    pub workers: Option<Override<usize>>,
    pub buffer: Option<Override<usize>>,
    pub limit: Option<Override<usize>>,
    pub idle: Option<Override<Duration>>,
}

impl Changed {
    /// In format 1 a table's looper had other defaults. What was set over those stays in force.
    pub fn migrate(&mut self, limit: usize, buffer: usize) {
        for (stored, was, is) in [(&mut self.limit, 100, limit), (&mut self.buffer, 1000, buffer)] {
            stored.iter_mut().filter(|it| it.configured == was).for_each(|it| it.configured = is);
        }
    }
}

/// What seldom changes. It is stored as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::runtime) struct Record {
    pub name: String,
    pub kind: NodeKind,
    /// The kind of the shared node that this sink takes messages to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<NodeKind>,
    pub queue: Option<QueueRecord>,
    pub changed: Changed,
    /// The config had it when it last held nothing, or has had it since.
    #[serde(default)]
    pub was_configured: bool,
    /// The name that it was first stored under, if that is not `name`. Its ids derive from that.
    #[serde(default)]
    pub first_name: Option<String>,
    /// Its earlier names, under which stored messages may still be on their way to it.
    #[serde(default)]
    pub aliases: BTreeSet<String>,
    /// What a source or a looper reads.
    #[serde(default)]
    pub input: Option<Id>,
}

impl Record {
    pub fn new(name: String, kind: NodeKind) -> Self {
        let (shared, queue, changed, was_configured, first_name, aliases, input) =
            Default::default();
        Self { name, kind, shared, queue, changed, was_configured, first_name, aliases, input }
    }
}

/// What changes with nearly every commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::runtime) struct Ledger {
    pub books: Books,
    /// A sink's own position.
    pub checkpoint: Option<Vec<u8>>,
    /// A sink is open. At start-up it means that the last run died.
    pub delivering: bool,
    /// The messages that have entered the graph here, from a source or by a replay.
    pub inflow: u64,
    /// The inflow upstream when the end of input last reached it.
    pub ended_at: u64,
}

pub(in crate::runtime) struct Node {
    pub id: NodeId,
    /// `None` for a hidden node, a queue that a put made, and a node that the config has dropped.
    pub spec: Option<Arc<config::Node>>,
    pub record: Record,
    pub ledger: Ledger,
    /// As they were last saved.
    pub saved: (Option<Record>, Ledger),
    pub books_at_start: Books,
    /// The attempts and fetches that have failed in this run, less those that its pool counts.
    pub errors: u64,
    /// The pieces that `scrap.keep` has deleted in this run.
    pub scrap_expired: u64,
    /// Of a queue's backlog.
    pub growth: Growth,
    /// How long the messages that a sink has delivered in this run were in the host.
    pub delivery_times: Option<Box<Histogram>>,
    /// The fault that has halted it until the next reload.
    pub failure: Option<String>,
    pub scrap: ScrapList,
    pub losses: LossTracker,
    /// The files that a source has found in this run that it cannot read.
    pub set_aside: BTreeSet<String>,
    /// The ids that senders gave.
    pub seen: Window,
    /// What a stage with `state` keeps, or has kept.
    pub state: State,
    /// Where each named output goes.
    pub routes: Vec<(String, Chain)>,
    pub scrap_route: Chain,
    /// The nodes whose messages can reach it.
    pub upstream: Vec<NodeId>,
    pub driver: Driver,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// The name that its ids derive from, which a rename does not change.
    pub fn first_name(&self) -> &str {
        self.record.first_name.as_ref().unwrap_or(&self.record.name)
    }

    pub fn owner(&self) -> &str {
        owner_of(self.name())
    }

    pub fn is_hidden(&self) -> bool {
        self.name().contains(HIDDEN)
    }

    /// Whether it is a sink of the config, and not one that the host has added.
    pub fn is_sink(&self) -> bool {
        self.spec.is_some() && self.shown_kind() == NodeKind::Sink && !self.is_hidden()
    }

    /// The kind that users know it as.
    pub fn shown_kind(&self) -> NodeKind {
        self.record.shared.unwrap_or(self.record.kind)
    }

    pub fn is_shared_error(&self) -> Error {
        Error::conflict(format!(
            "the {} `{}` is shared, so only a host of its cluster can reach it; start one with `host run`",
            self.shown_kind(),
            self.name()
        ))
    }

    pub fn halt_error(&self) -> Option<Error> {
        let (kind, name, cause) = (self.record.kind, self.name(), self.failure.as_ref()?);
        Some(Error::conflict(format!(
            "the {kind} `{name}` has halted: {cause}; mend the cause, and run `host reload`"
        )))
    }

    /// Tells those who wait on its conveyor or retry that a reload has removed that.
    pub fn turn_away_as_removed(&mut self) {
        let kind = if self.driver.retry().is_some() { NodeKind::Retry } else { NodeKind::Conveyor };
        let name = self.name();
        let error = format!("a reload has removed the {kind} `{name}`; what it had stored is kept");
        self.driver.turn_away(&Error::not_found(error));
    }

    pub fn shown_name(&self) -> String {
        self.name().replace(HIDDEN, "/")
    }

    pub fn all_errors(&self) -> u64 {
        self.errors + self.driver.pool().map_or(0, |driver| driver.pool.errors)
    }

    pub fn route(&self, output: &str) -> Option<&Chain> {
        self.routes.iter().find(|(name, _)| name == output).map(|(_, chain)| chain)
    }

    /// Where an output goes, which may be nowhere.
    pub fn chain_of(&self, output: &str) -> Chain {
        self.route(output).cloned().unwrap_or_default()
    }

    pub fn http_source(&self) -> Option<&HttpSourceSpec> {
        self.spec.as_ref()?.http_source()
    }

    pub fn source_driver(&mut self) -> &mut SourceDriver {
        self.driver.source_mut().expect("the node is a source or a looper")
    }

    pub fn pool_driver(&mut self) -> &mut PoolDriver {
        self.driver.pool_mut().expect("the node has a worker pool")
    }

    pub fn conveyor_driver(&mut self) -> &mut ConveyorDriver {
        self.driver.conveyor_mut().expect("the node is a conveyor")
    }

    pub fn queue_driver(&mut self) -> &mut QueueDriver {
        self.driver.queue_mut().expect("the node is a queue")
    }

    pub fn retry_driver(&mut self) -> &mut RetryDriver {
        self.driver.retry_mut().expect("the node is a retry")
    }

    pub fn inbox(&self) -> Option<&Backlog> {
        self.driver.inbox()
    }

    pub fn inbox_mut(&mut self) -> Option<&mut Backlog> {
        self.driver.inbox_mut()
    }

    /// Puts what has changed into `rows`.
    pub fn save(&mut self, rows: &mut dyn Rows) {
        if self.saved.0.as_ref() != Some(&self.record) {
            let json = serde_json::to_vec(&self.record).expect("a record is plain data");
            rows.put(Table::Record.row(0, self.id.into()), json);
            self.saved.0 = Some(self.record.clone());
        }
        if self.saved.1 != self.ledger {
            rows.put(Table::Books.row(self.id, 0), encode(&self.ledger));
            self.saved.1.clone_from(&self.ledger);
        }
        self.scrap.save(rows);
        self.seen.save(rows);
        self.driver.save(rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_default_drops_no_setting_of_format_1() {
        let stored = r#"{"limit":{"configured":100,"set":7},"buffer":{"configured":5,"set":9}}"#;
        let mut changed: Changed = serde_json::from_str(stored).unwrap();
        changed.migrate(4096, 8192);
        assert_eq!(in_force(&mut changed.limit, &4096), Some(7));
        assert_eq!(in_force(&mut changed.buffer, &8192), None);
    }
}
