//! A shared source or looper, which one host of a cluster runs at a time.
//!
//! The node is in two cores. A host's has the worker, and sends each page to a partition's, which
//! stores it as a lone host would. So a position and its messages are in one fenced commit, and
//! nobody sees a message before that. This file has the host's half, and `partition` the other.

mod mounts;
mod partition;

use std::collections::BTreeMap;

use tokio::sync::mpsc;

use super::{Role, SourceDriver, handle_source_fault, replace_positions, store_position};
use crate::engine::roles::{Fault, Fetched};
use crate::engine::rows::{NodeId, Table};
use crate::engine::settings::LooperSettings;
use crate::runtime::core::context::NodeContext;
use crate::runtime::core::node::{Changed, Node, Nodes};
use crate::runtime::{Answer, Applied, Core, Error, NodeStatus, Reply, Request, Scope};

pub(crate) use self::partition::{AwaitFetch, AwaitRetune, ClaimSource, StorePage, TuneShared};

/// Where a host sends what it polls. It polls only while the other end is open.
pub(super) struct Outbox {
    polls: mpsc::UnboundedSender<Result<Fetched, Fault>>,
    /// The polls that await a [`ConfirmPoll`]. The puller counts them as out, which bounds them.
    unconfirmed: usize,
}

/// Where a source stands, and how a looper is tuned.
pub struct SourceState {
    positions: BTreeMap<String, Vec<u8>>,
    changed: Changed,
    fetching: Option<LooperSettings>,
    workers_and_buffer: Option<(usize, usize)>,
}

impl SourceState {
    fn of(node: &mut Node) -> Self {
        let work = node.driver.pool().map(|driver| &driver.pool.settings);
        Self {
            workers_and_buffer: work.map(|work| (work.workers, work.buffer)),
            changed: node.record.changed.clone(),
            positions: node.source_driver().positions.clone(),
            fetching: node.source_driver().puller.looper,
        }
    }

    fn restore(self, cx: &mut NodeContext<'_>) {
        replace_positions(cx, self.positions);
        let node = &mut *cx.node;
        let Some((driver, work)) = node.driver.pool_mut().zip(self.workers_and_buffer) else {
            return;
        };
        (driver.pool.settings.workers, driver.pool.settings.buffer) = work;
        let Changed { suspended, workers, buffer, limit, idle, .. } = self.changed;
        let others = std::mem::take(&mut node.record.changed);
        node.record.changed = Changed { suspended, workers, buffer, limit, idle, ..others };
        let puller = &mut node.source_driver().puller;
        (puller.looper, puller.running) = (self.fetching.or(puller.looper), !suspended);
    }
}

/// What a host's own store has of a source.
pub struct LocalState {
    state: SourceState,
    /// The rows of the tasks that it remembers.
    seen: Vec<(u64, Vec<u8>)>,
}

impl SourceDriver {
    /// Whether it is a singleton that this host runs now.
    pub(super) fn is_owned(&self) -> bool {
        matches!(&self.role, Role::Fetches(Some(outbox)) if !outbox.polls.is_closed())
    }

    /// Sends what it has polled to the partition.
    pub(super) fn send(&mut self, polled: Result<Fetched, Fault>) {
        if let Role::Fetches(Some(outbox)) = &mut self.role {
            outbox.unconfirmed += 1;
            _ = outbox.polls.send(polled);
        }
    }

    /// Forgets the polls that were on their way. The next owner makes them again.
    pub(super) fn disown(&mut self) {
        if let Role::Fetches(outbox) = &mut self.role
            && let Some(outbox) = outbox.take()
        {
            (0..outbox.unconfirmed).for_each(|_| self.puller.handle_stale());
            self.generation += 1;
        }
    }
}

impl Nodes {
    pub fn singleton(&self, name: &str) -> Result<NodeId, Error> {
        let is_singleton =
            |node: &&Node| node.driver.source().is_some_and(|it| !matches!(it.role, Role::Whole));
        let found = self.get(name).filter(is_singleton).map(|node| node.id);
        found.ok_or_else(|| Error::not_found(format!("there is no shared source `{name}`")))
    }
}

/// Reads what the first owner of a source adopts.
pub struct ExportSource(pub String);

impl Request for ExportSource {
    type Reply = LocalState;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn node(&self) -> Option<&str> {
        Some(&self.0)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<LocalState>) -> Applied<LocalState> {
        let (id, mut seen) = (core.nodes().singleton(&self.0)?, Vec::new());
        core.rows().scan(id, Table::SeenIds, &mut |number, row| {
            seen.push((number, row.to_vec()));
            Ok(())
        })?;
        Ok(Answer::Now(LocalState { state: SourceState::of(core.node_mut(id)), seen }))
    }
}

/// Has this host poll a source from `state` on, until `polls` is closed.
pub struct RunSource {
    pub node: String,
    pub state: SourceState,
    pub polls: mpsc::UnboundedSender<Result<Fetched, Fault>>,
}

impl Request for RunSource {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn node(&self) -> Option<&str> {
        Some(&self.node)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        let id = core.nodes().singleton(&self.node)?;
        let driver = core.node_mut(id).source_driver();
        driver.disown();
        driver.role = Role::Fetches(Some(Outbox { polls: self.polls, unconfirmed: 0 }));
        core.change(id, |cx| self.state.restore(cx))?;
        Ok(Answer::Now(()))
    }
}

/// A page that JetStream has.
pub struct Receipt {
    /// Without its messages and scrap.
    page: Fetched,
    found: usize,
    /// How many of those found were not seen before.
    new: usize,
}

/// Ends the oldest poll that a source has sent, so that it makes another.
pub struct ConfirmPoll {
    pub node: String,
    pub outcome: Result<Receipt, Fault>,
}

impl Request for ConfirmPoll {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn node(&self) -> Option<&str> {
        Some(&self.node)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        let id = core.nodes().singleton(&self.node)?;
        let driver = core.node_mut(id).source_driver();
        let Role::Fetches(Some(outbox)) = &mut driver.role else { return Err(Error::Stopped) };
        outbox.unconfirmed -= 1;
        core.change(id, |cx| match self.outcome {
            Ok(Receipt { mut page, found, new }) => {
                let driver = cx.node.source_driver();
                // The partition has committed the page, so it waits for no commit here.
                driver.unacknowledged.extend(page.awaits_ack.then_some(0));
                driver.handle_page(&mut page, found, new, cx.now);
                // With this copy the host can go on alone, if the source stops being shared.
                page.positions.into_iter().for_each(|(name, at)| store_position(cx, name, at));
            }
            Err(fault) => handle_source_fault(cx, &fault),
        })?;
        Ok(Answer::Now(()))
    }
}

/// How a source fares on the host that runs it.
#[derive(Clone, PartialEq)]
pub struct SourceHealth {
    pub(in crate::runtime) status: NodeStatus,
    fetch_error: Option<String>,
}

pub struct CheckSource(pub String);

impl Request for CheckSource {
    type Reply = SourceHealth;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, _: &mut Reply<SourceHealth>) -> Applied<SourceHealth> {
        let node = &core.nodes()[core.nodes().singleton(&self.0)?];
        let fetch_error = node.driver.source().and_then(|driver| driver.puller.error.clone());
        Ok(Answer::Now(SourceHealth {
            status: core.overview().node_status(node, false),
            fetch_error,
        }))
    }
}
