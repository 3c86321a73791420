//! Drives sources, and the fetching half of loopers.

pub(crate) mod singleton;

use std::collections::{BTreeMap, VecDeque};

use xxhash_rust::xxh3::xxh3_64;

use crate::config::{Input, Kind};
use crate::engine::backlog::{NEVER, Parcel};
use crate::engine::chain::Step;
use crate::engine::looper::Puller;
use crate::engine::roles::{DEFAULT_OUTPUT, Fault, Fetched, Source};
use crate::engine::rows::{NodeId, Rows, Stored, Table, decode, encode};
use crate::engine::settings::{LooperSettings, Policy};
use crate::message::Millis;
use crate::runtime::core::node::{Node, in_force};
use crate::runtime::exec::action::{Crew, Lane, Staffing, Stopwatch, Trade};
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

pub(in crate::runtime) struct Feed {
    role: Role,
    pub puller: Puller,
    pub staffing: Staffing,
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

impl Feed {
    pub fn attach(node: &mut Node, mode: Mode, rows: &dyn Rows) -> Stored<()> {
        let changed = &mut node.record.changed;
        let (looper, holds_deadlines) = match node.spec.as_ref().map(|spec| &spec.kind) {
            Some(Kind::Looper(looper)) => {
                node.seen.memory = looper.remember;
                let LooperSettings { limit, idle } = looper.settings;
                let limit = in_force(&mut changed.limit, &limit).unwrap_or(limit);
                let idle = in_force(&mut changed.idle, &idle).unwrap_or(idle);
                (Some(LooperSettings { limit, idle }), false)
            }
            Some(Kind::Source(source)) => {
                if let Input::Nats(spec) = &source.input {
                    node.seen.memory = spec.remember;
                }
                (None, !matches!(source.input, Input::Plugin(_)))
            }
            _ => return Ok(()),
        };
        let mut puller = Puller::new(looper, holds_deadlines, mode == Mode::Once);
        puller.running = !changed.suspended;
        let mut positions = BTreeMap::new();
        rows.scan(node.id, Table::Position, &mut |_, bytes| {
            decode(bytes).map(|(name, position)| _ = positions.insert(name, position))
        })?;
        let staffing = Staffing::Vacant;
        let role = match mode {
            Mode::Partition => Role::Stores,
            _ if node.spec.as_ref().is_some_and(|spec| spec.singleton) => Role::Fetches(None),
            _ => Role::Whole,
        };
        node.feed = Some(Box::new(Self {
            role,
            puller,
            staffing,
            positions,
            generation: 0,
            has_bad_cursor: false,
            failing_since: None,
            unacknowledged: VecDeque::new(),
        }));
        Ok(())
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
    pub(in crate::runtime) fn pump_feed(&mut self, id: NodeId) {
        let crew = Crew(id, Trade::Feed);
        let done = self.commits.done;
        while self.nodes[id].feed().unacknowledged.pop_front_if(|it| *it <= done).is_some() {
            let acknowledge = |source: &mut Box<dyn Source>, _: Stopwatch<'_>| source.acknowledge();
            self.assign(crew, Lane::Urgent, acknowledge, |_, ()| Ok(()));
        }
        let feed = self.nodes[id].feed();
        match feed.staffing {
            _ if matches!(feed.role, Role::Stores) => return,
            Staffing::Vacant => return self.hire_source(crew),
            Staffing::Ready if self.phase.takes_input() && !feed.has_bad_cursor => {}
            _ => return,
        }
        let room = match feed.role {
            Role::Whole => self.room_to_fetch(id),
            // The partition confirms a poll only once it has room for the next.
            _ if feed.is_owned() => usize::MAX,
            _ => return feed.disown(),
        };
        let now = self.now;
        while let Some(poll) = self.nodes[id].feed().puller.poll_fetch(room, now) {
            let generation = self.nodes[id].feed().generation;
            let fetch = move |source: &mut Box<dyn Source>, _: Stopwatch<'_>| source.poll(poll);
            self.assign(crew, Lane::InTurn, fetch, move |core, fetched| {
                core.handle_poll(id, generation, fetched)
            });
        }
        let puller = &self.nodes[id].feed().puller;
        self.outlook.flowing |= puller.is_streaming() && puller.is_polling();
        self.outlook.expect_work_at(
            Some(puller.next_wake(now)).filter(|&wake| wake > now).unwrap_or(NEVER),
        );
    }

    fn room_to_fetch(&self, id: NodeId) -> usize {
        match &self.nodes[id].post {
            _ if !self.has_room_for(0) => 0,
            Some(post) if !self.is_congested() => post.station.refill(),
            _ => self.room_downstream(id),
        }
    }

    fn hire_source(&mut self, crew: Crew) {
        let Some((spec, context)) = self.context_if_ready(crew.0) else { return };
        let feed = self.nodes[crew.0].feed();
        feed.staffing = Staffing::Hiring;
        let positions = if feed.keeps_positions() {
            feed.positions.clone()
        } else {
            std::mem::take(&mut feed.positions)
        };
        let (staff, generation) = (self.staff.clone(), feed.generation);
        let make = move || {
            let mut source = staff.source(&spec, &context).map_err(Error::invalid)?;
            let opened = source.open(Vec::from_iter(positions));
            Ok((source, opened))
        };
        self.hire(crew, make, move |core, opened| {
            core.handle_opened(crew.0, generation, opened);
            Ok(())
        });
    }

    fn handle_opened(&mut self, id: NodeId, generation: u32, opened: Result<(), Fault>) {
        let feed = self.nodes[id].feed();
        if generation != feed.generation {
            return self.reopen_source(id);
        }
        (feed.staffing, feed.has_bad_cursor) = (Staffing::Ready, opened.is_err());
        feed.puller.error = opened.err().map(|fault| fault.error);
        // A looper's cursor can be mended only while the host runs.
        let can_wait = feed.puller.looper.is_some() && self.options.mode != Mode::Once;
        if let Some(error) = feed.puller.error.clone().filter(|_| !can_wait) {
            self.fail_node(id, Error::invalid, &error);
        }
    }

    fn handle_poll(
        &mut self,
        id: NodeId,
        generation: u32,
        fetched: Result<Fetched, Fault>,
    ) -> Result<(), Error> {
        let feed = self.nodes[id].feed();
        match fetched {
            _ if generation != feed.generation => feed.puller.handle_stale(),
            polled if matches!(feed.role, Role::Fetches(_)) => self.send_poll(id, polled),
            Ok(fetched) => self.store_fetched(id, fetched)?,
            Err(fault) => self.handle_source_fault(id, &fault),
        }
        Ok(())
    }

    pub(in crate::runtime) fn store_fetched(
        &mut self,
        id: NodeId,
        mut fetched: Fetched,
    ) -> Stored<()> {
        let node = &mut self.nodes[id];
        let is_looper = node.post.is_some();
        let mut batch = std::mem::take(&mut fetched.batch);
        batch.set_time(self.now);
        let found = batch.len();
        if is_looper || fetched.awaits_ack {
            node.drop_duplicates(&mut batch, self.now);
        }
        let feed = node.feed();
        // What was read may have been waiting since the source last caught up.
        let floor = feed.puller.horizon();
        feed.unacknowledged.extend(fetched.awaits_ack.then_some(self.commits.begun + 1));
        feed.handle_page(&mut fetched, found, batch.len(), self.now);
        let chain = if is_looper {
            node.ledger.inflow += batch.len() as u64;
            [Step::node(node.name())].into()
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
            self.show_taps(id, Flow::In, &parcel.batch);
        }
        // Conveyors must hear of what is lost before a later part can end the build.
        self.scrap_fetched(id, fetched.scrap, &fetched.mended)?;
        self.deliver_fetched(id, &chain, parcel)
    }

    fn store_position(&mut self, id: NodeId, name: String, position: Option<Vec<u8>>) {
        let row = Table::Position.row(id, xxh3_64(name.as_bytes()));
        match &position {
            Some(position) => self.draft.put(row, encode(&(&name, position))),
            None => self.draft.delete(row),
        }
        let feed = self.nodes[id].feed();
        if feed.keeps_positions() {
            feed.positions.remove(&name);
            feed.positions.extend(position.map(|position| (name, position)));
        }
    }

    fn handle_source_fault(&mut self, id: NodeId, fault: &Fault) {
        let node = &mut self.nodes[id];
        let policy =
            node.post.as_ref().map_or_else(Policy::default, |post| post.station.settings.retry);
        node.errors += 1;
        let feed = node.feed();
        let known = feed.puller.error.clone();
        let failing_for = self.now.saturating_sub(*feed.failing_since.get_or_insert(self.now));
        let out_of_patience = self.options.mode == Mode::Once
            && policy.patience().is_some_and(|it| failing_for >= it);
        if feed.puller.handle_fault(fault, self.now) || out_of_patience {
            self.fail_node(id, Error::failed, &fault.error);
        } else if feed.puller.error != known {
            tracing::warn!(node = node.name(), "cannot fetch, and will try again: {fault}");
        }
    }

    /// Has a looper fetch from `cursor`, or from the start, and take again the tasks it has seen.
    pub(in crate::runtime) fn set_cursor(&mut self, id: NodeId, cursor: Option<Vec<u8>>) {
        self.nodes[id].seen.clear(&mut self.draft);
        self.replace_positions(id, cursor.map(|it| (CURSOR.to_owned(), it)).into_iter().collect());
    }

    /// Has a source that keeps its positions go on from these.
    fn replace_positions(&mut self, id: NodeId, positions: BTreeMap<String, Vec<u8>>) {
        let feed = self.nodes[id].feed();
        let gone = feed.positions.keys().filter(|name| !positions.contains_key(*name));
        let mut changes = Vec::from_iter(gone.map(|name| (name.clone(), None)));
        let moved = positions.into_iter().filter(|(name, at)| feed.position(name) != Some(at));
        changes.extend(moved.map(|(name, position)| (name, Some(position))));
        changes.into_iter().for_each(|(name, position)| self.store_position(id, name, position));
        let feed = self.nodes[id].feed();
        feed.generation += 1;
        feed.puller.wake();
        if feed.staffing == Staffing::Ready {
            self.reopen_source(id);
        }
    }

    fn reopen_source(&mut self, id: NodeId) {
        let feed = self.nodes[id].feed();
        feed.staffing = Staffing::Hiring;
        let (positions, generation) = (Vec::from_iter(feed.positions.clone()), feed.generation);
        let open = move |source: &mut Box<dyn Source>, _: Stopwatch<'_>| source.open(positions);
        self.assign(Crew(id, Trade::Feed), Lane::InTurn, open, move |core, opened| {
            core.handle_opened(id, generation, opened);
            Ok(())
        });
    }
}
