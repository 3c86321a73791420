//! Chooses which messages of a backlog go out next, keeping the order of each lane.
//!
//! A cursor passes over the backlog once. A message whose lane cannot go waits in that lane, so a
//! stuck key costs the others nothing. While no lane is in use, no key is looked at.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::backlog::{Backlog, NEVER, OnwardRoute, Seq, Ticket};
use super::rows::{NodeId, Rows, Stored};
use super::settings::Order;
use crate::message::Millis;

/// How many messages one `pick` looks at, so that a long stuck run does not hold up the host.
const MAX_SCAN: usize = 1 << 17;
/// The same for the size of the messages that it reads and passes over.
const MAX_SCAN_BYTES: usize = 8 << 20;

/// The lane of messages that have no key.
pub const KEYLESS: u64 = 1;

/// Messages that must keep their order: a key's hash, and the queue that the key belongs to or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LaneId(pub NodeId, pub u64);

impl LaneId {
    /// For messages that keep no order. It is never blocked or busy.
    pub const FREE: Self = Self(0, 0);
    /// For a node whose whole input keeps its order.
    pub const SINGLE: Self = Self(0, KEYLESS);
}

pub fn lane_of(key: &str) -> u64 {
    if key.is_empty() { KEYLESS } else { xxh3_64(key.as_bytes()).max(KEYLESS + 1) }
}

/// One key of a queue, or all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyChoice(Option<u64>);

impl KeyChoice {
    pub fn new(key: Option<&str>) -> Self {
        Self(key.map(lane_of))
    }

    pub fn has(self, ticket: &Ticket) -> bool {
        self.0.is_none_or(|lane| lane == ticket.lane)
    }
}

#[derive(Debug, Default)]
struct KeyLane {
    waiting: RoaringTreemap,
    /// A lease has some of its messages.
    busy: bool,
    /// How many of its messages have failed and are still held.
    blocks: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub max: usize,
    /// No further segment is begun after this much.
    pub max_size: usize,
    /// Only messages numbered below this.
    pub below: Seq,
    pub order: Order,
    /// Whether a key's later messages must wait until this lease is over.
    pub exclusive: bool,
    /// Whether `order` decides the lanes even of messages that came from a queue.
    pub ignores_tickets: bool,
}

/// Messages that are out of the backlog's hands, and not yet done.
#[derive(Debug)]
pub struct Lease {
    pub seqs: Vec<Seq>,
    pub route: OnwardRoute,
    pub floor: Millis,
    /// One for each message, if the route has an origin.
    pub tickets: Vec<Ticket>,
    size: usize,
    busy: Vec<LaneId>,
}

impl Lease {
    pub fn new() -> Self {
        let (seqs, route, tickets, busy) = Default::default();
        Self { seqs, route, floor: NEVER, tickets, size: 0, busy }
    }

    /// Adds one message, unless the lease is full or goes another way.
    pub fn try_add(&mut self, seq: Seq, backlog: &Backlog, want: &Want) -> bool {
        let (first, segment) = backlog.segment_of(seq);
        if !self.admits(&segment.route, want) {
            return false;
        }
        self.floor = self.floor.min(segment.floor);
        self.size += segment.size() / segment.count();
        self.tickets.extend(segment.tickets.get((seq - first) as usize));
        self.seqs.push(seq);
        true
    }

    /// Takes out the messages that are `chosen`. Their lanes stay with this lease.
    pub fn split_off(&mut self, chosen: impl Fn(Seq) -> bool) -> Self {
        let mut seqs = self.seqs.iter();
        let tickets = self.tickets.extract_if(.., |_| seqs.next().is_some_and(|&seq| chosen(seq)));
        let (tickets, seqs) = (tickets.collect(), self.seqs.extract_if(.., |seq| chosen(*seq)));
        Self {
            seqs: seqs.collect(),
            route: self.route.clone(),
            floor: self.floor,
            tickets,
            ..Self::new()
        }
    }

    fn admits(&mut self, route: &OnwardRoute, want: &Want) -> bool {
        if self.seqs.is_empty() {
            self.route = route.clone();
        }
        self.seqs.len() < want.max && self.size < want.max_size && self.route == *route
    }
}

impl Default for Lease {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Debug, Default)]
pub struct Lanes {
    /// Messages from here on have not been looked at.
    cursor: Seq,
    /// Messages ahead of the cursor that are already out, as after a restart.
    out: BTreeSet<Seq>,
    lanes: HashMap<LaneId, KeyLane>,
    /// The first waiting message of each lane that can go.
    ready: BTreeSet<(Seq, LaneId)>,
    /// Queues that are marked in error, whose messages stay where they are.
    frozen: BTreeSet<NodeId>,
    stuck: u64,
}

impl Lanes {
    /// How many messages wait behind a failure of their own key or queue. They take no room.
    pub fn stuck(&self) -> u64 {
        self.stuck
    }

    /// Whether `pick` has something left to look at.
    pub fn has_more(&self, backlog: &Backlog, below: Seq) -> bool {
        !self.ready.is_empty() || backlog.pending(self.cursor).next().is_some_and(|seq| seq < below)
    }

    pub fn is_frozen(&self, queue: NodeId) -> bool {
        self.frozen.contains(&queue)
    }

    pub fn has_frozen(&self) -> bool {
        !self.frozen.is_empty()
    }

    pub fn is_blocked(&self, lane: LaneId) -> bool {
        self.lanes.get(&lane).is_some_and(|lane| lane.blocks > 0)
    }

    /// Leases the next messages that can go. The lease is empty if it found none.
    pub fn pick(
        &mut self,
        backlog: &mut Backlog,
        want: &Want,
        rows: &mut dyn Rows,
    ) -> Stored<Lease> {
        let mut lease = Lease::new();
        let mut taken = Vec::new();
        while let Some(&(_, lane)) = self.ready.first() {
            // All that a lane has before the next one's turn goes in one step.
            let turn_ends = self.ready.iter().nth(1).map_or(Seq::MAX, |(seq, _)| *seq);
            let waiting = self.lanes[&lane].waiting.iter();
            let run = waiting.take_while(|&it| it <= turn_ends && lease.try_add(it, backlog, want));
            let Some(last) = run.last() else { break };
            self.update(lane, |lane| _ = lane.waiting.remove_range(..=last));
            taken.push(lane);
        }
        let (mut scanned, mut passed_over) = (0, 0);
        while self.ready.is_empty() && scanned < MAX_SCAN && passed_over < MAX_SCAN_BYTES {
            let Some((first, segment)) = backlog.segments(self.cursor).next() else { break };
            let seqs = self.cursor.max(first)..(first + segment.count() as u64).min(want.below);
            if seqs.is_empty() || !lease.admits(&segment.route, want) {
                break;
            }
            let in_use = want.exclusive || !self.lanes.is_empty() || !self.frozen.is_empty();
            let by_ticket = segment.route.origin.is_some() && !want.ignores_tickets;
            let needs_keys = in_use && want.order == Order::Key && !by_ticket;
            let batch = needs_keys.then(|| backlog.batch(first, rows)).transpose()?;
            let (_, segment) = backlog.segment_of(first);
            let (before, mut held) = (lease.seqs.len(), Vec::new());
            for seq in seqs {
                if lease.seqs.len() == want.max {
                    break;
                }
                self.cursor = seq + 1;
                scanned += 1;
                let index = (seq - first) as usize;
                if segment.is_done(index) || (!self.out.is_empty() && self.out.remove(&seq)) {
                    continue;
                }
                let ticket = segment.tickets.get(index);
                if in_use {
                    let key = || batch.as_ref().map_or("", |batch| batch.get(index).key);
                    let lane =
                        lane_for(&segment.route, ticket.filter(|_| by_ticket), want.order, key);
                    if self.is_frozen(lane.0) || self.lanes.contains_key(&lane) {
                        held.push((lane, seq));
                        continue;
                    }
                    taken.push(lane);
                }
                lease.seqs.push(seq);
                lease.tickets.extend(ticket);
            }
            if needs_keys {
                passed_over += segment.size() * held.len() / segment.count();
            }
            for run in held.chunk_by(|a, b| a.0 == b.0) {
                self.update(run[0].0, |lane| lane.waiting.extend(run.iter().map(|(_, seq)| *seq)));
            }
            lease.floor = lease.floor.min(segment.floor);
            lease.size += (segment.size() * (lease.seqs.len() - before)).div_ceil(segment.count());
        }
        if want.exclusive {
            taken.retain(|lane| lane.1 > KEYLESS);
            taken.sort_unstable();
            taken.dedup();
            taken.iter().for_each(|&lane| self.update(lane, |lane| lane.busy = true));
            lease.busy = taken;
        }
        Ok(lease)
    }

    /// Lets the lanes of a lease go on. Put back what is not done first.
    pub fn end(&mut self, lease: &mut Lease) {
        self.end_but(lease, |_| false);
    }

    /// The same, for all but the lanes that it `keeps`.
    pub fn end_but(&mut self, lease: &mut Lease, keeps: impl Fn(LaneId) -> bool) {
        for lane in lease.busy.extract_if(.., |lane| !keeps(*lane)) {
            self.update(lane, |lane| lane.busy = false);
        }
    }

    /// Keeps a further lane from other leases.
    pub fn occupy(&mut self, lease: &mut Lease, lane: LaneId) {
        self.update(lane, |lane| lane.busy = true);
        lease.busy.push(lane);
    }

    /// Returns a message that was out to its place.
    pub fn put_back(&mut self, seq: Seq, lane: LaneId) {
        if !self.out.remove(&seq) {
            self.update(lane, |lane| _ = lane.waiting.insert(seq));
        }
    }

    /// The same for many, in one change of their lane.
    pub fn put_all_back(&mut self, seqs: impl Iterator<Item = Seq>, lane: LaneId) {
        let seqs = Vec::from_iter(seqs.filter(|seq| self.out.is_empty() || !self.out.remove(seq)));
        self.update(lane, |lane| lane.waiting.extend(seqs));
    }

    /// Takes a message out, wherever it waits.
    pub fn take_out(&mut self, seq: Seq, lane: LaneId) {
        if seq >= self.cursor {
            self.out.insert(seq);
        } else {
            self.update(lane, |lane| _ = lane.waiting.remove(seq));
        }
    }

    /// Forgets messages that are done before the cursor has reached them.
    pub fn forget(&mut self, seqs: &[Seq]) {
        if !self.out.is_empty() {
            seqs.iter().for_each(|seq| _ = self.out.remove(seq));
        }
    }

    pub fn block(&mut self, lane: LaneId) {
        if lane != LaneId::FREE {
            self.update(lane, |lane| lane.blocks += 1);
        }
    }

    pub fn unblock(&mut self, lane: LaneId) {
        if lane != LaneId::FREE {
            self.update(lane, |lane| lane.blocks -= 1);
        }
    }

    pub fn freeze(&mut self, queue: NodeId, frozen: bool) {
        if frozen == self.is_frozen(queue) {
            return;
        }
        let affected: Vec<_> = self.lanes.keys().copied().filter(|lane| lane.0 == queue).collect();
        affected.iter().for_each(|&lane| self.count(lane, false));
        _ = if frozen { self.frozen.insert(queue) } else { self.frozen.remove(&queue) };
        affected.iter().for_each(|&lane| self.count(lane, true));
    }

    fn update(&mut self, id: LaneId, change: impl FnOnce(&mut KeyLane)) {
        self.count(id, false);
        let lane = self.lanes.entry(id).or_default();
        change(lane);
        if lane.waiting.is_empty() && !lane.busy && lane.blocks == 0 {
            self.lanes.remove(&id);
        }
        self.count(id, true);
    }

    /// Adds a lane to `ready` and `stuck` as its state says, or takes it off them.
    fn count(&mut self, id: LaneId, add: bool) {
        let Some(lane) = self.lanes.get(&id) else { return };
        let Some(next) = lane.waiting.min() else { return };
        if lane.blocks > 0 || self.frozen.contains(&id.0) {
            // Behind a failure in the single lane nothing can move, so senders must wait too.
            let waiting = if id == LaneId::SINGLE { 0 } else { lane.waiting.len() };
            self.stuck = if add { self.stuck + waiting } else { self.stuck - waiting };
        } else if !lane.busy {
            _ = if add { self.ready.insert((next, id)) } else { self.ready.remove(&(next, id)) };
        }
    }
}

/// A message's lane. One from a queue keeps the order of its key there, whatever the node's order.
pub fn lane_for<'a>(
    route: &OnwardRoute,
    ticket: Option<&Ticket>,
    order: Order,
    key: impl FnOnce() -> &'a str,
) -> LaneId {
    match (route.origin.zip(ticket), order) {
        (Some((origin, ticket)), _) => LaneId(origin.queue, ticket.lane),
        (None, Order::Input) => LaneId::SINGLE,
        (None, Order::Key) => LaneId(0, lane_of(key())),
        (None, Order::None) => LaneId::FREE,
    }
}
