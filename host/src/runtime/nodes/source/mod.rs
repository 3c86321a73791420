//! Drives sources, and the fetching half of loopers.

pub(crate) mod singleton;

use std::collections::{BTreeMap, VecDeque};

use xxhash_rust::xxh3::xxh3_64;

use crate::config::{self, Kind};
use crate::engine::backlog::{NEVER, Parcel};
use crate::engine::chain::Hop;
use crate::engine::looper::Puller;
use crate::engine::roles::{DEFAULT_OUTPUT, Fault, Fetched, Source};
use crate::engine::rows::{NodeId, Rows, Stored, Table, decode, encode};
use crate::engine::settings::{LooperSettings, Policy};
use crate::message::Millis;
use crate::runtime::core::node::{Node, in_force};
use crate::runtime::exec::action::{JobPriority, SpawnState, Stopwatch, WorkerGroup, WorkerKind};
use crate::runtime::ops::Offer;
use crate::runtime::{Core, Error, Flow, Mode};

/// The name of the position that is a looper's cursor.
const CURSOR: &str = "cursor";

/// How much of a source's work a core does.
enum Role {
    Whole,
    /// A host's half of a singleton. It polls only while it has an outbox.
    Fetches(Option<singleton::Outbox>),
    /// A partition's half of a singleton, which has no worker.
    Stores,
}

pub(in crate::runtime) struct SourceDriver {
    role: Role,
    pub puller: Puller,
    spawn_state: SpawnState,
    /// A source's are handed to its worker. Those that can be shown or moved stay here too.
    positions: BTreeMap<String, Vec<u8>>,
    /// Counts the changes of cursor, so that a page fetched from an old one is dropped.
    generation: u32,
    /// Its source has refused the cursor, so it fetches nothing until it gets another.
    has_bad_cursor: bool,
    failing_since: Option<Millis>,
    /// For each page that awaits its acknowledgement, the number of the commit that stores it.
    unacknowledged: VecDeque<u64>,
}

impl SourceDriver {
    pub fn load(
        node: &mut Node,
        spec: &config::Node,
        mode: Mode,
        rows: &dyn Rows,
    ) -> Stored<Box<Self>> {
        let changed = &mut node.record.changed;
        let looper = match &spec.kind {
            Kind::Looper(looper) => {
                let LooperSettings { limit, idle } = looper.settings;
                let limit = in_force(&mut changed.limit, &limit).unwrap_or(limit);
                let idle = in_force(&mut changed.idle, &idle).unwrap_or(idle);
                Some(LooperSettings { limit, idle })
            }
            _ => None,
        };
        let mut puller = Puller::new(looper, spec.holds_deadlines(), mode == Mode::Once);
        puller.running = !changed.suspended;
        let mut positions = BTreeMap::new();
        rows.scan(node.id, Table::Position, &mut |_, bytes| {
            decode(bytes).map(|(name, position)| _ = positions.insert(name, position))
        })?;
        if positions.is_empty() {
            puller.start_afresh();
        }
        let spawn_state = SpawnState::NotSpawned;
        let role = match mode {
            Mode::Partition => Role::Stores,
            _ if spec.singleton => Role::Fetches(None),
            _ => Role::Whole,
        };
        Ok(Box::new(Self {
            role,
            puller,
            spawn_state,
            positions,
            generation: 0,
            has_bad_cursor: false,
            failing_since: None,
            unacknowledged: VecDeque::new(),
        }))
    }

    pub fn owes_acknowledgement(&self) -> bool {
        !self.unacknowledged.is_empty()
    }

    pub fn cursor(&self) -> Option<&[u8]> {
        self.position(CURSOR)
    }

    fn position(&self, name: &str) -> Option<&[u8]> {
        self.positions.get(name).map(Vec::as_slice)
    }

    fn keeps_positions(&self) -> bool {
        self.puller.looper.is_some() || !matches!(self.role, Role::Whole)
    }

    /// Of the `found` messages, `new` were not seen before. It leaves a looper's page only the
    /// positions that have changed.
    fn handle_page(&mut self, page: &mut Fetched, found: usize, new: usize, now: Millis) {
        if self.puller.looper.is_some() {
            page.positions.retain(|(name, position)| self.position(name) != position.as_deref());
        }
        self.failing_since = None;
        self.puller.handle_fetched(page, found, new, now);
    }
}

impl Core {
    pub(in crate::runtime) fn poll_source(&mut self, id: NodeId) {
        let group = WorkerGroup(id, WorkerKind::Source);
        let done = self.commits.done;
        while self.nodes[id].source_driver().unacknowledged.pop_front_if(|it| *it <= done).is_some()
        {
            let acknowledge = |source: &mut Box<dyn Source>, _: Stopwatch<'_>| source.acknowledge();
            self.jobs.assign(group, JobPriority::Urgent, acknowledge, |_, ()| Ok(()));
        }
        let phase = self.phase_of(id);
        let driver = self.nodes[id].source_driver();
        match driver.spawn_state {
            _ if matches!(driver.role, Role::Stores) => return,
            SpawnState::NotSpawned => return self.spawn_source(group),
            SpawnState::Ready if phase.takes_input() && !driver.has_bad_cursor => {}
            _ => return,
        }
        let capacity = match driver.role {
            Role::Whole => self.capacity_to_fetch(id),
            // The partition confirms a poll only once it has room for the next.
            _ if driver.is_owned() => usize::MAX,
            _ => return driver.disown(),
        };
        let now = self.now;
        while let Some(poll) = self.nodes[id].source_driver().puller.poll_fetch(capacity, now) {
            let generation = self.nodes[id].source_driver().generation;
            let fetch = move |source: &mut Box<dyn Source>, _: Stopwatch<'_>| source.poll(poll);
            self.jobs.assign(group, JobPriority::Normal, fetch, move |core, fetched| {
                core.handle_poll(id, generation, fetched)
            });
        }
        let puller = &self.nodes[id].source_driver().puller;
        self.pass_result.flowing |= puller.is_streaming() && puller.is_polling();
        self.pass_result.expect_work_at(
            Some(puller.next_wake(now)).filter(|&wake| wake > now).unwrap_or(NEVER),
        );
    }

    fn capacity_to_fetch(&self, id: NodeId) -> usize {
        match self.nodes[id].driver.pool() {
            _ if !self.disk_space.has_room(0, &self.write_set) => 0,
            Some(driver) if !self.is_congested() => driver.pool.refill(),
            _ => self.capacity_downstream(id),
        }
    }

    fn spawn_source(&mut self, group: WorkerGroup) {
        let Some((spec, context)) = self.context_if_ready(group.0) else { return };
        let driver = self.nodes[group.0].source_driver();
        driver.spawn_state = SpawnState::Spawning;
        let positions = if driver.keeps_positions() {
            driver.positions.clone()
        } else {
            std::mem::take(&mut driver.positions)
        };
        let (factory, generation) = (self.plan.factory.clone(), driver.generation);
        let make = move || {
            let mut source = factory.source(&spec, &context).map_err(Error::invalid)?;
            let opened = source.open(Vec::from_iter(positions));
            Ok((source, opened))
        };
        self.jobs.spawn_worker(group, make, move |core, opened| {
            core.handle_opened(group.0, generation, opened);
            Ok(())
        });
    }

    fn handle_opened(&mut self, id: NodeId, generation: u32, opened: Result<(), Fault>) {
        let driver = self.nodes[id].source_driver();
        if generation != driver.generation {
            return self.reopen_source(id);
        }
        (driver.spawn_state, driver.has_bad_cursor) = (SpawnState::Ready, opened.is_err());
        driver.puller.error = opened.err().map(|fault| fault.error);
        // A looper's cursor can be mended only while the host runs.
        let can_wait = driver.puller.looper.is_some() && self.options.mode != Mode::Once;
        if let Some(error) = driver.puller.error.clone().filter(|_| !can_wait) {
            self.fail_node(id, Error::invalid, &error);
        }
    }

    fn handle_poll(
        &mut self,
        id: NodeId,
        generation: u32,
        fetched: Result<Fetched, Fault>,
    ) -> Result<(), Error> {
        let driver = self.nodes[id].source_driver();
        match fetched {
            _ if generation != driver.generation => driver.puller.handle_stale(),
            polled if matches!(driver.role, Role::Fetches(_)) => self.send_poll(id, polled),
            Ok(fetched) => self.store_fetched(id, fetched)?,
            Err(fault) => self.handle_source_fault(id, &fault),
        }
        Ok(())
    }

    fn send_poll(&mut self, id: NodeId, mut polled: Result<Fetched, Fault>) {
        if let Ok(fetched) = &mut polled
            && self.nodes[id].driver.pool().is_none()
        {
            fetched.batch.set_time(self.now);
            self.taps.show(&self.nodes[id], Flow::In, &fetched.batch);
        }
        self.nodes[id].source_driver().send(polled);
    }

    pub(in crate::runtime) fn store_fetched(
        &mut self,
        id: NodeId,
        mut fetched: Fetched,
    ) -> Stored<()> {
        let node = &mut self.nodes[id];
        let is_looper = node.driver.pool().is_some();
        let dedupes = node.spec.as_ref().is_some_and(|spec| spec.dedupes());
        let (found, identified) = (fetched.batch.len(), is_looper || dedupes || fetched.awaits_ack);
        let offer = Offer { batch: std::mem::take(&mut fetched.batch), identified };
        let batch = node.take_in(offer, (self.now, self.now), &mut self.write_set).fresh;
        let driver = node.source_driver();
        // What was read may have been waiting since the source last caught up.
        let floor = driver.puller.watermark();
        if fetched.awaits_ack && !matches!(driver.role, Role::Stores) {
            driver.unacknowledged.push_back(self.commits.begun + 1);
        }
        driver.handle_page(&mut fetched, found, batch.len(), self.now);
        let chain = if is_looper {
            node.ledger.inflow += batch.len() as u64;
            [Hop::node(node.name())].into()
        } else {
            node.count_passing(batch.len());
            node.route(DEFAULT_OUTPUT).cloned().unwrap_or_default()
        };
        fetched
            .positions
            .into_iter()
            .for_each(|(name, position)| self.store_position(id, name, position));
        let parcel = Parcel { batch: batch.into(), floor, origin: None };
        if !is_looper {
            self.taps.show(&self.nodes[id], Flow::In, &parcel.batch);
        }
        // Conveyors must hear of what is lost before a later part can end the build.
        self.scrap_fetched(id, fetched.scrap, &fetched.mended)?;
        self.deliver_fetched(id, &chain, parcel)
    }

    fn store_position(&mut self, id: NodeId, name: String, position: Option<Vec<u8>>) {
        let row = Table::Position.row(id, xxh3_64(name.as_bytes()));
        match &position {
            Some(position) => self.write_set.put(row, encode(&(&name, position))),
            None => self.write_set.delete(row),
        }
        let driver = self.nodes[id].source_driver();
        if driver.keeps_positions() {
            driver.positions.remove(&name);
            driver.positions.extend(position.map(|position| (name, position)));
        }
    }

    fn handle_source_fault(&mut self, id: NodeId, fault: &Fault) {
        let node = &mut self.nodes[id];
        let policy =
            node.driver.pool().map_or_else(Policy::default, |driver| driver.pool.settings.retry);
        node.errors += 1;
        let source_driver = node.source_driver();
        let known = source_driver.puller.error.clone();
        let failing_for =
            self.now.saturating_sub(*source_driver.failing_since.get_or_insert(self.now));
        let timed_out =
            self.options.mode == Mode::Once && policy.timeout().is_some_and(|it| failing_for >= it);
        if source_driver.puller.handle_fault(fault, self.now) || timed_out {
            self.fail_node(id, Error::failed, &fault.error);
        } else if source_driver.puller.error != known {
            tracing::warn!(node = node.name(), "cannot fetch, and will try again: {fault}");
        }
    }

    /// Has a looper fetch from `cursor`, or from the start, and take again the tasks it has seen.
    pub(in crate::runtime) fn set_cursor(&mut self, id: NodeId, cursor: Option<Vec<u8>>) {
        self.nodes[id].seen.clear(&mut self.write_set);
        self.replace_positions(id, cursor.map(|it| (CURSOR.to_owned(), it)).into_iter().collect());
    }

    /// Has a source that keeps its positions go on from these.
    fn replace_positions(&mut self, id: NodeId, positions: BTreeMap<String, Vec<u8>>) {
        let driver = self.nodes[id].source_driver();
        let gone = driver.positions.keys().filter(|name| !positions.contains_key(*name));
        let mut changes = Vec::from_iter(gone.map(|name| (name.clone(), None)));
        let moved = positions.into_iter().filter(|(name, at)| driver.position(name) != Some(at));
        changes.extend(moved.map(|(name, position)| (name, Some(position))));
        changes.into_iter().for_each(|(name, position)| self.store_position(id, name, position));
        let driver = self.nodes[id].source_driver();
        driver.generation += 1;
        driver.puller.wake();
        if driver.spawn_state == SpawnState::Ready {
            self.reopen_source(id);
        }
    }

    fn reopen_source(&mut self, id: NodeId) {
        let driver = self.nodes[id].source_driver();
        driver.spawn_state = SpawnState::Spawning;
        let (positions, generation) = (Vec::from_iter(driver.positions.clone()), driver.generation);
        let open = move |source: &mut Box<dyn Source>, _: Stopwatch<'_>| source.open(positions);
        self.jobs.assign(
            WorkerGroup(id, WorkerKind::Source),
            JobPriority::Normal,
            open,
            move |core, opened| {
                core.handle_opened(id, generation, opened);
                Ok(())
            },
        );
    }
}
