//! Joins a graph to what the store holds.

mod renames;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::PassResult;
use super::lifecycle::Phase;
use super::node::{Ledger, Node, NodeKind, Nodes, Record, in_force};
use super::node_set::{Part, any_name, parts_of};
use super::scrap::Losses;
use crate::config::{self, Route};
use crate::engine::backlog::{Backlog, NEVER};
use crate::engine::chain::{Chain, chain_of};
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::rows::{NodeId, Rows, Stored, Table, decode};
use crate::engine::settings::Memory;
use crate::engine::window::Window;
use crate::message::{Malformed, Millis};
use crate::runtime::nodes::conveyor::ConveyorDriver;
use crate::runtime::nodes::pool::PoolMode;
use crate::runtime::nodes::queue::{Callers, QueueDriver};
use crate::runtime::nodes::retry::RetryDriver;
use crate::runtime::nodes::source::SourceDriver;
use crate::runtime::{Core, Error, Mode, Options, Plan};
use crate::store::{Store, WriteSet};

impl Node {
    /// A node with its books and scrap, and as yet no engine.
    pub(in crate::runtime) fn load(
        id: NodeId,
        record: Record,
        is_stored: bool,
        rows: &dyn Rows,
    ) -> Stored<Self> {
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
            failure: None,
            losses: Losses::load(id, rows)?,
            set_aside: Default::default(),
            scrap: Backlog::load(id, (Table::Scrap, Table::ScrapBatch), rows)?,
            seen: Window::load(id, Table::SeenIds, Memory::default(), rows)?,
            routes: Vec::new(),
            scrap_route: Chain::default(),
            upstream: Vec::new(),
            source_driver: None,
            pool_driver: None,
            conveyor_driver: None,
            queue_driver: None,
            retry_driver: None,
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

    fn wire(&mut self, spec: Arc<config::Node>) {
        let chain = |(output, route): (&String, &Route)| match route {
            Route::Each(nodes) => (output.clone(), chain_of(nodes)),
            Route::Any(_) => (output.clone(), chain_of(&[any_name(&spec.name, output)])),
        };
        self.routes = spec.to.iter().map(chain).collect();
        let changed = in_force(&mut self.record.changed.scrap_consumers, &spec.scrap);
        self.scrap_route = chain_of(changed.as_ref().unwrap_or(&spec.scrap));
        self.spec = Some(spec);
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
            options,
            factory: plan.factory.clone(),
            write_set: WriteSet::new(store),
            nodes: Nodes::default(),
            active: Vec::new(),
            pools: Vec::new(),
            returning: Default::default(),
            callers: Callers::new(),
            actions: Vec::new(),
            jobs_out: 0,
            pass_result: PassResult::default(),
            commits: Default::default(),
            disk_space: Default::default(),
            remote_leases: Default::default(),
            read_up_to: NEVER,
            is_placeholder: false,
            phase: Phase::Starting,
            stopping: Default::default(),
        };
        let mut records = Vec::new();
        core.write_set.scan(0, Table::Record, &mut |id, json| {
            records.push((
                id as NodeId,
                serde_json::from_slice::<Record>(json).map_err(|_| Malformed)?,
            ));
            Ok(())
        })?;
        let mut parts = BTreeMap::new();
        for (id, record) in records {
            core.nodes.insert(Node::load(id, record, true, &core.write_set)?);
            parts.insert(id, Part::Stored);
        }
        core.follow_renames(&plan.graph)?;
        for (name, kind, part) in parts_of(&plan.graph, core.options.mode) {
            let id = core.nodes.id(&name).map_or_else(|| core.add_node(name, kind), Ok)?;
            let shared = match &part {
                Part::Elsewhere(spec) if !core.nodes[id].is_hidden() => {
                    Some(NodeKind::of(&spec.kind))
                }
                _ => None,
            };
            core.nodes[id].change_kind(kind, shared)?;
            let idles = matches!(&part, Part::Configured(spec) if kind == NodeKind::Queue && spec.to.is_empty());
            core.active.extend((!idles).then_some(id));
            parts.insert(id, part);
        }
        // A pool tells the queues that feed it what it holds, so they come first.
        let (queues, others): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|(id, _)| core.nodes[*id].record.kind == NodeKind::Queue);
        for (id, part) in queues.into_iter().chain(others) {
            core.load_engines(id, part)?;
        }
        core.map_upstream();
        core.map_losses(&plan.graph);
        core.reclaim_stranded()?;
        core.scrap_handovers()?;
        Ok(core)
    }

    pub(in crate::runtime) fn add_node(&mut self, name: String, kind: NodeKind) -> Stored<NodeId> {
        let id = self.nodes.next_id();
        let record = Record::new(name, kind);
        self.nodes.insert(Node::load(id, record, false, &no_rows())?);
        Ok(id)
    }

    fn load_engines(&mut self, id: NodeId, part: Part) -> Result<(), Error> {
        let node = &mut self.nodes[id];
        let mode = match part {
            Part::Configured(spec) => {
                (node.record.was_configured, node.record.input) = (true, spec.input_id());
                node.wire(spec);
                PoolMode::Work
            }
            Part::Hidden(mode) => mode,
            Part::Elsewhere(spec) => {
                node.scrap_route = chain_of(&spec.scrap);
                node.spec = Some(spec);
                PoolMode::Proxy
            }
            Part::Relay(target) => {
                node.routes = vec![(DEFAULT_OUTPUT.to_owned(), chain_of(&[target]))];
                PoolMode::Work
            }
            Part::Stored => {
                let is_offline = self.options.mode == Mode::Offline;
                node.record.was_configured &= is_offline || node.ledger.books.owed() > 0;
                PoolMode::Keep
            }
        };
        match node.record.kind {
            NodeKind::Queue => {
                QueueDriver::attach(node, self.options.mode == Mode::Offline, &self.write_set)?
            }
            NodeKind::Conveyor => ConveyorDriver::attach(node, &mut self.write_set)?,
            NodeKind::Retry => RetryDriver::attach(node),
            NodeKind::Source | NodeKind::Looper => {
                let memory = node.spec.as_ref().and_then(|spec| spec.remember());
                node.seen.memory = memory.unwrap_or_default();
                if node.http_source().is_none() {
                    SourceDriver::attach(node, self.options.mode, &self.write_set)?;
                }
            }
            NodeKind::Stage | NodeKind::Sink => {}
        }
        if node.record.kind.has_pool() {
            self.attach_pool(id, mode)?;
        }
        Ok(())
    }
}

/// What a new node is loaded from, without a look at the disk.
pub(in crate::runtime) fn no_rows() -> WriteSet {
    WriteSet::new(Store::in_memory())
}
