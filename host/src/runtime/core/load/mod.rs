//! Joins a graph to what the store holds.

mod renames;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::PassResult;
use super::disk_space::DiskSpace;
use super::lifecycle::Phase;
use super::node::{Ledger, Node, NodeKind, Nodes, Record, in_force};
use super::node_set::{Part, any_name, parts_of};
use super::queues::Callers;
use super::scrap::LossTracker;
use crate::config::{Kind, Route};
use crate::engine::backlog::{Backlog, NEVER};
use crate::engine::chain::{Chain, chain_of};
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::rows::{NodeId, Rows, Stored, Table, decode};
use crate::engine::scrap_list::ScrapList;
use crate::engine::settings::Memory;
use crate::engine::state::State;
use crate::engine::window::Window;
use crate::message::{Malformed, Millis};
use crate::runtime::nodes::Driver;
use crate::runtime::nodes::conveyor::ConveyorDriver;
use crate::runtime::nodes::pool::{self, PoolMode};
use crate::runtime::nodes::queue::QueueDriver;
use crate::runtime::nodes::retry::RetryDriver;
use crate::runtime::nodes::source::SourceDriver;
use crate::runtime::{Core, Error, Mode, Options, Plan};
use crate::store::{Store, WriteSet};

impl Node {
    /// A node with its books and scrap, and as yet no engine.
    pub fn load(id: NodeId, record: Record, is_stored: bool, rows: &dyn Rows) -> Stored<Self> {
        let mut ledger = Ledger::default();
        rows.scan(id, Table::Books, &mut |_, bytes| decode(bytes).map(|stored| ledger = stored))?;
        Ok(Self {
            id,
            spec: None,
            saved: (is_stored.then(|| record.clone()), ledger.clone()),
            record,
            books_at_start: ledger.books,
            ledger,
            errors: 0,
            scrap_expired: 0,
            growth: Default::default(),
            delivery_times: None,
            failure: None,
            losses: LossTracker::load(id, rows)?,
            set_aside: Default::default(),
            scrap: ScrapList::load(id, rows)?,
            seen: Window::load(id, Table::SeenIds, Memory::default(), rows)?,
            state: State::load(id, rows)?,
            routes: Vec::new(),
            scrap_route: Chain::default(),
            upstream: Vec::new(),
            driver: Driver::None,
        })
    }

    /// Refuses a kind that could not keep what the node holds.
    pub(super) fn check_kind(&self, kind: NodeKind, is_shared: bool) -> Result<(), Error> {
        let (name, before, held) = (self.name(), self.record.kind, self.ledger.books.owed());
        if held > 0 && is_shared != self.record.shared.is_some() {
            let (was, fix) = if is_shared { ("not ", "without") } else { ("", "with") };
            return Err(Error::invalid(format!(
                "the store has {held} messages for `{name}` from when it was {was}shared; \
                 run the host {fix} `shared = true` there until it is empty, or give it another name"
            )));
        }
        if before != kind && self.state.names() > 0 {
            return Err(Error::invalid(format!(
                "`{name}` is a {kind} in the config, but the store has a stage of that name that has state; \
                 give the {kind} another name, or run `host state clear` with `--all` first"
            )));
        }
        if before != kind && held > 0 && !(before.has_pool() && kind.has_pool()) {
            return Err(Error::invalid(format!(
                "`{name}` is a {kind} in the config, but the store has a {before} of that name that holds {held} messages; \
                 give the {kind} another name, or empty the {before} first"
            )));
        }
        Ok(())
    }

    fn change_kind(&mut self, kind: NodeKind, shared: Option<NodeKind>) -> Result<(), Error> {
        if (self.record.kind, self.record.shared) == (kind, shared) {
            return Ok(());
        }
        self.check_kind(kind, shared.is_some())?;
        let name = self.name().to_owned();
        self.record = Record { shared, ..Record::new(name, kind) };
        self.ledger.checkpoint = None;
        Ok(())
    }

    /// Gives it its place in the graph, and returns what its pool does, if it has one.
    fn take_part(&mut self, part: Part, is_offline: bool) -> PoolMode {
        let (before, consumers) = (self.spec.take(), self.configured_consumers());
        let scrap_route = std::mem::take(&mut self.scrap_route);
        self.routes.clear();
        let mode = match part {
            Part::Configured(spec) => {
                // Only a record of format 1 does not say what its looper reads.
                if let (Kind::Looper(looper), None) = (&spec.kind, self.record.input)
                    && looper.input.bounds_pages()
                {
                    self.record.changed.migrate(looper.settings.limit, looper.work.buffer);
                }
                (self.record.was_configured, self.record.input) = (true, spec.input_id());
                let chain = |(output, route): (&String, &Route)| match route {
                    Route::Each(nodes) => (output.clone(), chain_of(nodes)),
                    Route::Any(_) => (output.clone(), chain_of(&[any_name(&spec.name, output)])),
                };
                self.routes = spec.to.iter().map(chain).collect();
                let changed = in_force(&mut self.record.changed.scrap_consumers, &spec.scrap);
                self.scrap_route = chain_of(changed.as_ref().unwrap_or(&spec.scrap));
                self.spec = Some(spec);
                PoolMode::Work
            }
            Part::Hidden(mode) => mode,
            Part::Elsewhere(spec) => {
                self.scrap_route = chain_of(&spec.scrap);
                self.spec = Some(spec);
                PoolMode::Proxy
            }
            Part::Relay(target) => {
                self.routes = vec![(DEFAULT_OUTPUT.to_owned(), chain_of(&[target]))];
                PoolMode::Work
            }
            Part::Stored => {
                self.record.was_configured &= is_offline || self.ledger.books.owed() > 0;
                PoolMode::Keep
            }
        };
        // Chains that were set at run time, with their closures, hold until the config's own change.
        let both = before.as_ref().zip(self.spec.as_ref());
        if both.is_some_and(|(before, now)| before.scrap == now.scrap) {
            self.scrap_route = scrap_route;
        }
        let keeps_consumers = both.is_some() && consumers == self.configured_consumers();
        if let Some(driver) = self.driver.conveyor_mut().filter(|_| !keeps_consumers) {
            driver.consumers = None;
        }
        mode
    }
}

impl Core {
    /// Recovers every node. Nothing moves, and nothing is committed, until every worker has started.
    pub(in crate::runtime) fn load(
        plan: &Plan,
        store: Arc<Store>,
        options: Options,
        now: Millis,
    ) -> Result<Self, Error> {
        store.roll_back();
        let mut core = Self {
            now,
            disk_space: DiskSpace::new(options.mode),
            // No deadline of a partition fires until it is told how far it has read.
            read_up_to: if options.mode == Mode::Partition { Millis::MIN } else { NEVER },
            options,
            plan: plan.clone(),
            write_set: WriteSet::new(store),
            nodes: Nodes::default(),
            returning: Default::default(),
            callers: Callers::new(),
            long_polls: Vec::new(),
            replies: Default::default(),
            taps: Default::default(),
            expired_at: None,
            sampled_at: 0,
            jobs: Default::default(),
            schedule: Default::default(),
            nodes_polled: 0,
            effects_applied: 0,
            audits: false,
            pass_result: PassResult::default(),
            commits: Default::default(),
            remote_leases: Default::default(),

            is_placeholder: false,
            phase: Phase::Starting,
            stopping: Default::default(),
            reload: None,
        };
        let mut records = Vec::new();
        core.write_set.scan(0, Table::Record, &mut |id, json| {
            records.push((
                id as NodeId,
                serde_json::from_slice::<Record>(json).map_err(|_| Malformed)?,
            ));
            Ok(())
        })?;
        for (id, record) in records {
            core.nodes.insert(Node::load(id, record, true, &core.write_set)?);
        }
        core.nodes.follow_renames(&plan.graph)?;
        core.add_missing_nodes()?;
        let all = core.nodes.iter().map(|node| node.id).collect();
        core.wire(&all)?;
        core.finish_wiring(&all)?;
        Ok(core)
    }

    /// A core without nodes, which only waits for a stop while the store is out.
    pub(in crate::runtime) fn placeholder(
        plan: &Plan,
        options: Options,
        now: Millis,
    ) -> Result<Self, Error> {
        let plan = Plan { graph: Arc::default(), ..plan.clone() };
        Ok(Self { is_placeholder: true, ..Self::load(&plan, Store::in_memory(), options, now)? })
    }

    pub(super) fn add_missing_nodes(&mut self) -> Result<(), Error> {
        for (name, kind, _) in parts_of(&self.plan.graph, self.options.mode) {
            if self.nodes.id(&name).is_none() {
                self.add_node(name, kind)?;
            }
        }
        Ok(())
    }

    /// Gives these nodes the drivers that the plan has for them. Their workers start at the next
    /// pass, and any that they had are stopped.
    pub(super) fn wire(&mut self, ids: &BTreeSet<NodeId>) -> Result<(), Error> {
        let mut parts = BTreeMap::from_iter(ids.iter().map(|&id| (id, Part::Stored)));
        let mut active = Vec::new();
        for (name, kind, part) in parts_of(&self.plan.graph, self.options.mode) {
            let id = self.nodes.id(&name).expect("the missing nodes were added");
            let idles = matches!(&part, Part::Configured(spec) if kind == NodeKind::Queue && spec.to.is_empty());
            active.extend((!idles).then_some(id));
            if ids.contains(&id) {
                let shared = match &part {
                    Part::Elsewhere(spec) if !self.nodes[id].is_hidden() => {
                        Some(NodeKind::of(&spec.kind))
                    }
                    _ => None,
                };
                self.nodes[id].change_kind(kind, shared)?;
                parts.insert(id, part);
            }
        }
        self.nodes.set_active(active);
        // A pool tells the queues that feed it what it holds, so they come first.
        let (queues, others): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|(id, _)| self.nodes[*id].record.kind == NodeKind::Queue);
        for (id, part) in queues.into_iter().chain(others) {
            self.attach_driver(id, part)?;
        }
        let in_error =
            |node: &Node| node.driver.queue().is_some_and(|it| it.queue.error().is_some());
        self.nodes.ids(in_error).into_iter().for_each(|queue| self.spread_error(queue));
        self.map_losses(&self.plan.graph.clone());
        Ok(())
    }

    /// Does what cannot be undone, once the nodes that `wire` was given are certain to stay so.
    pub(super) fn finish_wiring(&mut self, ids: &BTreeSet<NodeId>) -> Stored<()> {
        for &id in ids {
            let node = &mut self.nodes[id];
            node.upstream.clear();
            if node.spec.is_none() {
                node.turn_away_as_removed();
                node.driver = match std::mem::take(&mut node.driver) {
                    Driver::Source(_) | Driver::Retry(_) => Driver::None,
                    holder => holder,
                };
            }
        }
        self.nodes.map_upstream();
        self.reclaim_stranded()?;
        for &id in ids {
            if let Some(driver) = self.nodes[id].driver.conveyor_mut() {
                let scrap = driver.recover(&mut self.write_set)?;
                self.store_scrap(id, scrap)?;
            }
        }
        Ok(())
    }

    pub(in crate::runtime) fn remove_node(&mut self, id: NodeId) {
        self.jobs.stop_workers(id);
        self.returning.remove(&id);
        self.write_set.delete(Table::Record.row(0, id.into()));
        self.write_set.delete(Table::Books.row(id, 0));
        self.nodes.remove(id);
    }

    fn add_node(&mut self, name: String, kind: NodeKind) -> Stored<NodeId> {
        let id = self.nodes.next_id();
        let record = Record::new(name, kind);
        self.nodes.insert(Node::load(id, record, false, &no_rows())?);
        Ok(id)
    }

    /// Adds a queue that is in no config.
    pub(in crate::runtime) fn add_queue(&mut self, name: &str) -> Stored<NodeId> {
        let id = self.add_node(name.to_owned(), NodeKind::Queue)?;
        let node = &mut self.nodes[id];
        node.driver = Driver::Queue(QueueDriver::load(node, Driver::None, false, &no_rows())?);
        Ok(id)
    }

    /// Adds a conveyor that is in no config, and so only keeps what it gets.
    pub(in crate::runtime) fn add_conveyor(&mut self, name: &str) -> Stored<NodeId> {
        let id = self.add_node(name.to_owned(), NodeKind::Conveyor)?;
        let node = &mut self.nodes[id];
        node.driver =
            Driver::Conveyor(ConveyorDriver::load(node, Driver::None, &mut self.write_set)?);
        Ok(id)
    }

    /// The new driver takes over the inbox of the old one, and does not read it from the store: other
    /// nodes may have added to it since the last commit.
    fn attach_driver(&mut self, id: NodeId, part: Part) -> Stored<()> {
        self.jobs.stop_workers(id);
        if self.nodes[id].driver.pool().is_some() {
            self.drive(id, pool::unload)?;
            self.nodes.pools.retain(|&pool| pool != id);
            self.remote_leases.forget(id);
        }
        let (node, rows) = (&mut self.nodes[id], &mut self.write_set);
        let is_offline = self.options.mode == Mode::Offline;
        let (kind, mode) = (node.record.kind, node.take_part(part, is_offline));
        (node.failure, node.set_aside) = Default::default();
        if !matches!(
            (kind, &node.driver),
            (NodeKind::Conveyor, Driver::Conveyor(_)) | (NodeKind::Retry, Driver::Retry(_))
        ) {
            node.turn_away_as_removed();
        }
        node.driver.save(rows);
        if let Some(memory) = node.spec.as_ref().and_then(|spec| spec.remember()) {
            node.seen.memory = memory;
        }
        let spec = node.spec.clone();
        node.driver = match (kind, spec, std::mem::take(&mut node.driver)) {
            (NodeKind::Queue, _, old) => {
                Driver::Queue(QueueDriver::load(node, old, is_offline, rows)?)
            }
            (NodeKind::Conveyor, _, old) => {
                Driver::Conveyor(ConveyorDriver::load(node, old, rows)?)
            }
            // A source that is removed holds deadlines, and a retry its callers, until that is certain.
            (NodeKind::Source | NodeKind::Retry, None, old) => old,
            (NodeKind::Retry, Some(spec), old) => Driver::Retry(RetryDriver::new(&spec, old)),
            (NodeKind::Source, Some(spec), _) if spec.http_source().is_some() => Driver::None,
            (NodeKind::Source, Some(spec), _) => {
                Driver::Source(SourceDriver::load(node, &spec, self.options.mode, rows)?)
            }
            (NodeKind::Looper, Some(spec), old) => {
                let source = SourceDriver::load(node, &spec, self.options.mode, rows)?;
                return self.attach_pool(id, mode, Some(source), old.into_inbox());
            }
            (NodeKind::Looper | NodeKind::Stage | NodeKind::Sink, _, old) => {
                return self.attach_pool(id, mode, None, old.into_inbox());
            }
        };
        if kind == NodeKind::Queue {
            self.callers.mark_dirty(node.name());
        }
        Ok(())
    }

    fn attach_pool(
        &mut self,
        id: NodeId,
        mode: PoolMode,
        source: Option<Box<SourceDriver>>,
        inbox: Option<Backlog>,
    ) -> Stored<()> {
        self.nodes.pools.push(id);
        self.drive(id, |cx| pool::load(cx, mode, source, inbox))
    }
}

/// What a new node is loaded from, without a look at the disk.
fn no_rows() -> WriteSet {
    WriteSet::new(Store::in_memory())
}
