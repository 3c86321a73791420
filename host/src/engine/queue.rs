//! The FIFO queue: order, leases, error marks, and the messages that are out for delivery.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashbrown::HashMap;
use roaring::RoaringTreemap;

use super::backlog::{Backlog, NEVER, Origin, Parcel, Seq, Ticket};
use super::clock::set_back;
use super::lanes::{KEYLESS, LaneId, Lanes, Lease, Want, lane_of};
use super::rows::{NodeId, Rows, Stored, Table};
use super::settings::{OnFailure, Order, QueueSettings};
use crate::message::{Batch, Malformed, Millis};

/// About the most that one `take` or `receive` hands out, beyond a single large message.
const MAX_HANDOUT_SIZE: usize = 4 << 20;
const MAX_FORWARD_SIZE: usize = 128 << 10;

pub type LeaseId = u64;

/// A delivery that has failed for good, and holds its key until someone resolves it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Halt {
    pub ticket: Ticket,
    pub error: String,
}

#[derive(Debug)]
struct OpenLease {
    lease: Lease,
    /// Which messages were acknowledged, and so must not be again.
    settled: Vec<bool>,
    until: Millis,
}

#[derive(Debug)]
pub struct Queue {
    id: NodeId,
    pub settings: QueueSettings,
    pub messages: Backlog,
    lanes: Lanes,
    /// Why someone marked it in error.
    pub mark: Option<String>,
    leases: HashMap<LeaseId, OpenLease>,
    /// The leases by when they lapse.
    lapses: BTreeSet<(Millis, LeaseId)>,
    /// For each message out for delivery, its lane, and how many unfinished messages have come of it.
    offspring: BTreeMap<Seq, (u64, u32)>,
    /// Those of them that have changed a stage's state, and would do so again if they were recalled.
    changed_state: RoaringTreemap,
    is_saved: bool,
    /// By the node that holds the failed message, and its number there.
    pub halts: BTreeMap<(NodeId, Seq), Halt>,
    /// Those of them that have no key, and so halt the whole queue.
    keyless_halts: BTreeSet<(NodeId, Seq)>,
}

impl Queue {
    pub fn load(
        id: NodeId,
        messages: Backlog,
        settings: QueueSettings,
        mark: Option<String>,
        rows: &dyn Rows,
    ) -> Stored<Self> {
        let mut changed_state = RoaringTreemap::new();
        rows.scan(id, Table::ChangedState, &mut |_, row| {
            changed_state = RoaringTreemap::deserialize_from(row).map_err(|_| Malformed)?;
            Ok(())
        })?;
        let (lanes, leases, lapses, offspring, halts, keyless_halts) = Default::default();
        Ok(Self {
            id,
            settings,
            messages,
            lanes,
            mark,
            leases,
            lapses,
            offspring,
            changed_state,
            is_saved: true,
            halts,
            keyless_halts,
        })
    }

    /// Puts what has changed into `rows`.
    pub fn save(&mut self, rows: &mut dyn Rows) {
        self.messages.save(rows);
        if std::mem::replace(&mut self.is_saved, true) {
            return;
        }
        let (key, mut row) = (Table::ChangedState.row(self.id, 0), Vec::new());
        self.changed_state.serialize_into(&mut row).expect("memory takes any write");
        if self.changed_state.is_empty() { rows.delete(key) } else { rows.put(key, row) }
    }

    /// Why it hands out nothing, if it is in error.
    pub fn error(&self) -> Option<&str> {
        let keyless = || self.keyless_halts.first().map(|at| self.halts[at].error.as_str());
        self.mark.as_deref().or_else(keyless)
    }

    /// Notes that the message `at` a node has halted its key, or with `None`, no longer does.
    pub fn set_halt(&mut self, at: (NodeId, Seq), halt: Option<Halt>) {
        self.halts.remove(&at);
        self.keyless_halts.remove(&at);
        if let Some(halt) = halt {
            if halt.ticket.lane == KEYLESS {
                self.keyless_halts.insert(at);
            }
            self.halts.insert(at, halt);
        }
    }

    /// How many more messages it takes before its limit holds producers back.
    pub fn capacity(&self) -> usize {
        let by_count =
            self.settings.max_messages.map(|max| max.saturating_sub(self.messages.len()));
        let full = self.settings.max_bytes.is_some_and(|max| self.messages.value_bytes() >= max);
        if full { 0 } else { by_count.map_or(usize::MAX, |capacity| capacity as usize) }
    }

    /// How many messages are leased or out for delivery.
    pub fn in_flight(&self) -> usize {
        let unsettled = |open: &OpenLease| open.settled.iter().filter(|settled| !**settled).count();
        self.leases.values().map(unsettled).sum::<usize>() + self.offspring.len()
    }

    pub fn has_leases(&self) -> bool {
        !self.leases.is_empty()
    }

    /// Whether a handout that came up empty should be tried again at once.
    pub fn has_more(&self) -> bool {
        self.error().is_none() && self.lanes.has_more(&self.messages, Seq::MAX)
    }

    pub fn head(&self) -> Option<Seq> {
        self.messages.pending(0).next().filter(|_| self.error().is_none())
    }

    fn pick(
        &mut self,
        max: usize,
        max_size: usize,
        exclusive: bool,
        rows: &mut dyn Rows,
    ) -> Stored<Option<(Lease, Arc<Batch>)>> {
        if self.error().is_some() {
            return Ok(None);
        }
        let (below, order) = (Seq::MAX, Order::Key);
        let want = Want { max, max_size, below, order, exclusive, ignores_tickets: false };
        let lease = self.lanes.pick(&mut self.messages, &want, rows)?;
        if lease.seqs.is_empty() {
            return Ok(None);
        }
        let batch = self.messages.read(&lease.seqs, rows)?.join();
        Ok(Some((lease, batch)))
    }

    /// Removes and returns the next messages.
    pub fn take(&mut self, max: usize, rows: &mut dyn Rows) -> Stored<Option<Arc<Batch>>> {
        let Some((lease, batch)) = self.pick(max, MAX_HANDOUT_SIZE, false, rows)? else {
            return Ok(None);
        };
        self.messages.finish(&lease.seqs, rows);
        Ok(Some(batch))
    }

    /// Leases the next messages, and says whether they are all on disk yet. Until the lease is
    /// over, nobody gets later messages of their keys.
    pub fn receive(
        &mut self,
        id: LeaseId,
        max: usize,
        until: Millis,
        rows: &mut dyn Rows,
    ) -> Stored<Option<(Arc<Batch>, bool)>> {
        let Some((lease, batch)) = self.pick(max, MAX_HANDOUT_SIZE, true, rows)? else {
            return Ok(None);
        };
        let durable = lease.seqs.iter().all(|&seq| seq < self.messages.durable);
        self.leases.insert(id, OpenLease { settled: vec![false; lease.seqs.len()], lease, until });
        self.lapses.insert((until, id));
        Ok(Some((batch, durable)))
    }

    /// How many messages a lease was given, if it is still running.
    pub fn lease_size(&self, id: LeaseId) -> Option<usize> {
        self.leases.get(&id).map(|open| open.settled.len())
    }

    /// Removes the messages at these indexes of a running lease, and returns how many that was.
    pub fn acknowledge(
        &mut self,
        id: LeaseId,
        indexes: impl Iterator<Item = usize>,
        rows: &mut dyn Rows,
    ) -> Stored<usize> {
        let Some(open) = self.leases.get_mut(&id) else { return Ok(0) };
        let fresh = indexes.filter(|&index| !std::mem::replace(&mut open.settled[index], true));
        let seqs: Vec<_> = fresh.map(|index| open.lease.seqs[index]).collect();
        self.lanes.forget(&seqs);
        self.messages.finish(&seqs, rows);
        if open.settled.iter().all(|settled| *settled) {
            self.release(id, rows)?;
        }
        Ok(seqs.len())
    }

    /// Ends a lease. What was not acknowledged returns to its place; this says how much that was.
    pub fn release(&mut self, id: LeaseId, rows: &mut dyn Rows) -> Stored<usize> {
        let Some(mut open) = self.leases.remove(&id) else { return Ok(0) };
        self.lapses.remove(&(open.until, id));
        let unsettled = open.lease.seqs.iter().zip(&open.settled).filter(|(_, settled)| !**settled);
        let seqs: Vec<_> = unsettled.map(|(seq, _)| *seq).collect();
        let batch = self.messages.read(&seqs, rows)?.join();
        for (&seq, message) in seqs.iter().zip(batch.iter()) {
            self.lanes.put_back(seq, LaneId(0, lane_of(message.key)));
        }
        self.lanes.end(&mut open.lease);
        Ok(seqs.len())
    }

    pub fn extend(&mut self, id: LeaseId, until: Millis) {
        if let Some(open) = self.leases.get_mut(&id) {
            self.lapses.remove(&(std::mem::replace(&mut open.until, until), id));
            self.lapses.insert((until, id));
        }
    }

    pub fn set_back(&mut self, by: Millis) {
        self.leases.values_mut().for_each(|open| set_back(&mut open.until, by));
        self.lapses = self.leases.iter().map(|(&id, open)| (open.until, id)).collect();
    }

    /// When the next lease lapses.
    pub fn next_wake(&self) -> Millis {
        self.lapses.first().map_or(NEVER, |(until, _)| *until)
    }

    /// Ends the leases that have lapsed, and returns how many messages that gave back.
    pub fn handle_timeout(&mut self, now: Millis, rows: &mut dyn Rows) -> Stored<usize> {
        let lapsed = self.lapses.iter().take_while(|(until, _)| *until <= now).map(|(_, id)| *id);
        lapsed.collect::<Vec<_>>().into_iter().map(|id| self.release(id, rows)).sum()
    }

    /// Hands the next messages to `to`. They stay here until all that comes of them is finished:
    /// count each that a node holds with `add_offspring`, then call `finish_forwarded`.
    pub fn forward(&mut self, max: usize, rows: &mut dyn Rows) -> Stored<Option<Parcel>> {
        let Some((lease, batch)) = self.pick(max, MAX_FORWARD_SIZE, false, rows)? else {
            return Ok(None);
        };
        let ticket = |(&seq, key)| Ticket { seq, lane: lane_of(key) };
        let tickets = lease.seqs.iter().zip(batch.iter().map(|it| it.key)).map(ticket).collect();
        let origin = Origin { queue: self.id, halts: self.settings.on_failure == OnFailure::Halt };
        Ok(Some(Parcel { batch, floor: lease.floor, origin: Some((origin, tickets)) }))
    }

    pub fn add_offspring(&mut self, tickets: &[Ticket]) {
        for ticket in tickets {
            self.offspring.entry(ticket.seq).or_insert((ticket.lane, 0)).1 += 1;
        }
    }

    /// Counts a message that a node held when the host started.
    pub fn recover_offspring(&mut self, ticket: Ticket) {
        self.lanes.take_out(ticket.seq, LaneId(0, ticket.lane));
        self.add_offspring(&[ticket]);
    }

    /// Removes the forwarded messages that no node had to hold, and returns how many they were.
    pub fn finish_forwarded(&mut self, tickets: &[Ticket], rows: &mut dyn Rows) -> usize {
        let seqs = tickets.iter().map(|ticket| ticket.seq);
        self.remove(seqs.filter(|seq| !self.offspring.contains_key(seq)).collect(), rows)
    }

    /// Counts messages as finished, and returns how many of its own that let it remove.
    pub fn finish_offspring(&mut self, tickets: &[Ticket], rows: &mut dyn Rows) -> usize {
        let last = tickets.iter().map(|ticket| ticket.seq).filter(|seq| {
            let (_, left) =
                self.offspring.get_mut(seq).expect("a ticket is counted before it ends");
            *left -= 1;
            *left == 0 && self.offspring.remove(seq).is_some()
        });
        let seqs = last.collect();
        self.remove(seqs, rows)
    }

    fn remove(&mut self, seqs: Vec<Seq>, rows: &mut dyn Rows) -> usize {
        if !self.changed_state.is_empty() {
            seqs.iter().for_each(|&seq| self.is_saved &= !self.changed_state.remove(seq));
        }
        self.lanes.forget(&seqs);
        self.messages.finish(&seqs, rows);
        seqs.len()
    }

    /// Notes that what came of these messages, which are out for delivery, has changed state.
    pub fn handle_changed_state(&mut self, seqs: &[Seq]) {
        seqs.iter().for_each(|&seq| self.is_saved &= !self.changed_state.insert(seq));
    }

    /// The messages out for delivery that have changed state.
    pub fn changed_state(&self) -> impl Iterator<Item = Ticket> {
        self.changed_state
            .iter()
            .filter_map(|seq| Some(Ticket { seq, lane: self.offspring.get(&seq)?.0 }))
    }

    /// Whether any message is out for delivery.
    pub fn is_delivering(&self) -> bool {
        !self.offspring.is_empty()
    }

    pub fn is_out(&self, seq: Seq) -> bool {
        self.offspring.contains_key(&seq)
    }

    /// Whether a key waits behind a message that has failed.
    pub fn is_held(&self, lane: u64) -> bool {
        self.lanes.is_blocked(LaneId(0, lane))
    }

    /// Removes messages that wait, each of which is given with its lane.
    pub fn discard(&mut self, messages: impl Iterator<Item = (Seq, u64)>, rows: &mut dyn Rows) {
        let taken = messages.inspect(|&(seq, lane)| self.lanes.take_out(seq, LaneId(0, lane)));
        let seqs = taken.map(|(seq, _)| seq).collect();
        self.remove(seqs, rows);
    }

    /// The messages that are out for delivery, in order.
    pub fn delivering(&self) -> impl Iterator<Item = Ticket> {
        self.offspring.iter().map(|(&seq, &(lane, _))| Ticket { seq, lane })
    }

    /// How many unfinished messages have come of one that is out for delivery.
    pub fn offspring_of(&self, seq: Seq) -> usize {
        self.offspring.get(&seq).map_or(0, |(_, count)| *count as usize)
    }

    /// Takes back messages whose offspring were all withdrawn, so that a caller can have them.
    pub fn reclaim(&mut self, seqs: &BTreeSet<Seq>) {
        for &seq in seqs {
            if let Some((lane, _)) = self.offspring.remove(&seq) {
                self.lanes.put_back(seq, LaneId(0, lane));
            }
        }
    }

    /// Removes and returns its first messages, leased or not, as the host stops without a store.
    /// None may be out for delivery.
    pub fn abandon(&mut self, rows: &mut dyn Rows) -> Stored<Option<Arc<Batch>>> {
        (self.leases, self.lapses, self.lanes) = Default::default();
        let seqs = self.messages.front(0, usize::MAX, MAX_HANDOUT_SIZE);
        let batch = self.messages.read(&seqs, rows)?.join();
        self.messages.finish(&seqs, rows);
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }

    /// Holds back a key while one of its messages waits for another try, or lets it go on.
    pub fn hold(&mut self, lane: u64, held: bool) {
        if held { self.lanes.block(LaneId(0, lane)) } else { self.lanes.unblock(LaneId(0, lane)) }
    }
}
