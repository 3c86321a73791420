//! Drives sources, and the fetching half of loopers.

pub(crate) mod singleton;

use std::collections::{BTreeMap, VecDeque};

use xxhash_rust::xxh3::xxh3_64;

use super::retry::context_if_ready;
use crate::config::{self, Kind};
use crate::engine::backlog::{NEVER, Parcel};
use crate::engine::chain::Hop;
use crate::engine::looper::Puller;
use crate::engine::roles::{DEFAULT_OUTPUT, Fault, Fetched, Source};
use crate::engine::rows::{Rows, Stored, Table, decode, encode};
use crate::engine::settings::{LooperSettings, Policy};
use crate::message::{Millis, Reason};
use crate::runtime::core::context::{Effect, NodeContext};
use crate::runtime::core::node::{Node, in_force};
use crate::runtime::exec::action::{
    JobPriority, JobResult, SpawnState, Stopwatch, WorkerGroup, WorkerKind,
};
use crate::runtime::ops::Offer;
use crate::runtime::{Error, Flow, Mode};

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
    /// Its source is endless, and has yet to be closed.
    needs_closing: bool,
}

/// Each number is the generation in which the job began.
pub(in crate::runtime) enum Done {
    Opened(u32, Result<(), Fault>),
    Polled(u32, Box<Result<Fetched, Fault>>),
    Acknowledged,
    Closed,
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
            needs_closing: spec.endless().is_some(),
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

pub(in crate::runtime) fn poll(cx: &mut NodeContext<'_>) {
    let group = WorkerGroup(cx.id, WorkerKind::Source);
    let done = cx.commits.done();
    while cx.node.source_driver().unacknowledged.pop_front_if(|it| *it <= done).is_some() {
        let acknowledge = |source: &mut Box<dyn Source>, _: Stopwatch<'_>| {
            source.acknowledge();
            JobResult::Source(Done::Acknowledged)
        };
        cx.jobs.assign(group, JobPriority::Urgent, acknowledge);
    }
    let (phase, now) = (cx.phase(), cx.now);
    let driver = cx.node.source_driver();
    match driver.spawn_state {
        _ if matches!(driver.role, Role::Stores) => return,
        SpawnState::NotSpawned => return spawn(cx),
        SpawnState::Ready if phase.takes_input() && !driver.has_bad_cursor => {}
        SpawnState::Ready if phase.is_closing() => return close(cx),
        _ => return,
    }
    if matches!(driver.role, Role::Whole) && driver.puller.skip_fetch(now) {
        // Its watermark has moved.
        return cx.pass.go_again();
    }
    let capacity = match driver.role {
        // A source that rests reads no other node, so that none wakes it.
        Role::Whole if driver.puller.next_wake(now) > now => 0,
        Role::Whole => capacity_to_fetch(cx),
        // The partition confirms a poll only once it has room for the next.
        _ if driver.is_owned() => usize::MAX,
        _ => return driver.disown(),
    };
    while let Some(poll) = cx.node.source_driver().puller.poll_fetch(capacity, now) {
        let generation = cx.node.source_driver().generation;
        let fetch = move |source: &mut Box<dyn Source>, _: Stopwatch<'_>| {
            JobResult::Source(Done::Polled(generation, Box::new(source.poll(poll))))
        };
        cx.jobs.assign(group, JobPriority::Normal, fetch);
    }
    let puller = &cx.node.source_driver().puller;
    cx.pass.flowing |= puller.is_streaming() && puller.is_polling();
    cx.pass.expect_work_at(Some(puller.next_wake(now)).filter(|&wake| wake > now).unwrap_or(NEVER));
}

/// Closes the source once its last page has been acknowledged.
fn close(cx: &mut NodeContext<'_>) {
    let driver = cx.node.source_driver();
    if !driver.needs_closing || driver.puller.is_polling() || driver.owes_acknowledgement() {
        return;
    }
    driver.needs_closing = false;
    let close = |source: &mut Box<dyn Source>, _: Stopwatch<'_>| {
        source.close();
        JobResult::Source(Done::Closed)
    };
    cx.jobs.assign(WorkerGroup(cx.id, WorkerKind::Source), JobPriority::Normal, close);
}

pub(in crate::runtime) fn capacity_to_fetch(cx: &NodeContext<'_>) -> usize {
    match cx.node.driver.pool() {
        _ if !cx.has_disk_space() => 0,
        Some(driver) if !cx.is_congested() => driver.pool.refill(),
        _ => cx.capacity_downstream(),
    }
}

fn spawn(cx: &mut NodeContext<'_>) {
    let Some((spec, context)) = context_if_ready(cx) else { return };
    let factory = cx.factory().clone();
    let driver = cx.node.source_driver();
    driver.spawn_state = SpawnState::Spawning;
    let positions = if driver.keeps_positions() {
        driver.positions.clone()
    } else {
        std::mem::take(&mut driver.positions)
    };
    let generation = driver.generation;
    let make = move || {
        let mut source = factory.source(&spec, &context).map_err(Error::invalid)?;
        let opened = source.open(Vec::from_iter(positions));
        Ok((source, JobResult::Source(Done::Opened(generation, opened))))
    };
    cx.jobs.spawn_worker(WorkerGroup(cx.id, WorkerKind::Source), make);
}

fn handle_opened(cx: &mut NodeContext<'_>, generation: u32, opened: Result<(), Fault>) {
    let mode = cx.mode();
    let driver = cx.node.source_driver();
    if generation != driver.generation {
        return reopen_source(cx);
    }
    (driver.spawn_state, driver.has_bad_cursor) = (SpawnState::Ready, opened.is_err());
    driver.puller.error = opened.err().map(|fault| fault.error);
    // A looper's cursor can be mended only while the host runs.
    let can_wait = driver.puller.looper.is_some() && mode != Mode::Once;
    if let Some(error) = driver.puller.error.clone().filter(|_| !can_wait) {
        cx.fail(Error::invalid, &error);
    }
}

pub(in crate::runtime) fn handle_done(cx: &mut NodeContext<'_>, done: Done) {
    let driver = cx.node.source_driver();
    match done {
        Done::Acknowledged | Done::Closed => {}
        Done::Opened(generation, opened) => handle_opened(cx, generation, opened),
        Done::Polled(generation, _) if generation != driver.generation => {
            driver.puller.handle_stale()
        }
        Done::Polled(_, mut polled) if matches!(driver.role, Role::Fetches(_)) => {
            if let Ok(fetched) = &mut *polled
                && cx.node.driver.pool().is_none()
            {
                fetched.batch.set_time(cx.now);
                cx.show(Flow::In, &fetched.batch);
            }
            cx.node.source_driver().send(*polled);
        }
        Done::Polled(_, polled) => match *polled {
            Ok(fetched) => _ = store_fetched(cx, fetched),
            Err(fault) => handle_source_fault(cx, &fault),
        },
    }
}

/// Stores a page with its positions, and returns how many of its messages are new.
pub(in crate::runtime) fn store_fetched(cx: &mut NodeContext<'_>, mut fetched: Fetched) -> usize {
    let node = &mut *cx.node;
    let is_looper = node.driver.pool().is_some();
    let dedupes = node.spec.as_ref().is_some_and(|spec| spec.dedupes());
    let remembers = node.spec.as_ref().is_some_and(|spec| spec.remember().is_some());
    let may_repeat = is_looper || (fetched.awaits_ack && remembers);
    let (found, identified) = (fetched.batch.len(), may_repeat || dedupes);
    let offer = Offer { batch: std::mem::take(&mut fetched.batch), identified };
    let mut batch = node.take_in(offer, (cx.now, cx.now), cx.rows).fresh;
    let naming = node.spec.as_ref().and_then(|spec| spec.naming());
    if may_repeat && (dedupes || naming.is_some_and(|it| it.each.is_some())) {
        // A record that is fetched again is scrap only once.
        fetched
            .scrap
            .retain(|it| it.reason != Reason::Malformed || node.seen.first_sight(it.id, cx.now));
    }
    let driver = node.source_driver();
    // What was read may have been waiting since the source last caught up.
    let floor = driver.puller.watermark();
    if fetched.awaits_ack && !matches!(driver.role, Role::Stores) {
        driver.unacknowledged.push_back(cx.commits.next());
    }
    driver.handle_page(&mut fetched, found, batch.len(), cx.now);
    let chain = if is_looper {
        node.ledger.inflow += batch.len() as u64;
        [Hop::node(node.name())].into()
    } else {
        node.count_passing(batch.len());
        node.chain_of(DEFAULT_OUTPUT)
    };
    fetched.positions.into_iter().for_each(|(name, position)| store_position(cx, name, position));
    if !is_looper {
        cx.spans().originate(&mut batch);
    }
    let parcel = Parcel { batch: batch.into(), floor, origin: None };
    if !is_looper {
        cx.show(Flow::In, &parcel.batch);
    }
    // Conveyors must hear of what is lost before a later part can end the build.
    cx.push(Effect::Unread { scrap: fetched.scrap, mended: fetched.mended });
    let new = parcel.batch.len();
    cx.push(Effect::DeliverFetched(chain, parcel));
    new
}

fn store_position(cx: &mut NodeContext<'_>, name: String, position: Option<Vec<u8>>) {
    let row = Table::Position.row(cx.id, xxh3_64(name.as_bytes()));
    match &position {
        Some(position) => cx.rows.put(row, encode(&(&name, position))),
        None => cx.rows.delete(row),
    }
    let driver = cx.node.source_driver();
    if driver.keeps_positions() {
        driver.positions.remove(&name);
        driver.positions.extend(position.map(|position| (name, position)));
    }
}

fn handle_source_fault(cx: &mut NodeContext<'_>, fault: &Fault) {
    let (is_once, node) = (cx.mode() == Mode::Once, &mut *cx.node);
    let policy =
        node.driver.pool().map_or_else(Policy::default, |driver| driver.pool.settings.retry);
    node.errors += 1;
    let source_driver = node.source_driver();
    let known = source_driver.puller.error.clone();
    let failing_for = cx.now.saturating_sub(*source_driver.failing_since.get_or_insert(cx.now));
    let timed_out = is_once && policy.timeout().is_some_and(|it| failing_for >= it);
    if source_driver.puller.handle_fault(fault, cx.now) || timed_out {
        cx.fail(Error::failed, &fault.error);
    } else if source_driver.puller.error != known {
        tracing::warn!(node = node.name(), "cannot fetch, and will try again: {fault}");
    }
}

/// Has a looper fetch from `cursor`, or from the start, and take again the tasks it has seen.
pub(in crate::runtime) fn set_cursor(cx: &mut NodeContext<'_>, cursor: Option<Vec<u8>>) {
    cx.node.seen.clear(cx.rows);
    replace_positions(cx, cursor.map(|it| (CURSOR.to_owned(), it)).into_iter().collect());
}

/// Has a source that keeps its positions go on from these.
fn replace_positions(cx: &mut NodeContext<'_>, positions: BTreeMap<String, Vec<u8>>) {
    let driver = cx.node.source_driver();
    let gone = driver.positions.keys().filter(|name| !positions.contains_key(*name));
    let mut changes = Vec::from_iter(gone.map(|name| (name.clone(), None)));
    let moved = positions.into_iter().filter(|(name, at)| driver.position(name) != Some(at));
    changes.extend(moved.map(|(name, position)| (name, Some(position))));
    changes.into_iter().for_each(|(name, position)| store_position(cx, name, position));
    let driver = cx.node.source_driver();
    driver.generation += 1;
    driver.puller.wake();
    if driver.spawn_state == SpawnState::Ready {
        reopen_source(cx);
    }
}

fn reopen_source(cx: &mut NodeContext<'_>) {
    let driver = cx.node.source_driver();
    driver.spawn_state = SpawnState::Spawning;
    let (positions, generation) = (Vec::from_iter(driver.positions.clone()), driver.generation);
    let open = move |source: &mut Box<dyn Source>, _: Stopwatch<'_>| {
        JobResult::Source(Done::Opened(generation, source.open(positions)))
    };
    cx.jobs.assign(WorkerGroup(cx.id, WorkerKind::Source), JobPriority::Normal, open);
}
