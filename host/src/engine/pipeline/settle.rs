//! What becomes of each message once a worker is finished with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Effect, GATHER_OUTPUT, PoolContext, WorkerPool, stateful};
use crate::engine::backlog::{MessageRetryState, NEVER, OnwardRoute, Origin, Parcel, Seq, Ticket};
use crate::engine::clock::set_back;
use crate::engine::lanes::{LaneId, Lease, lane_for};
use crate::engine::roles::{Fault, FaultKind, Handled, Output};
use crate::engine::rows::{Rows, Stored};
use crate::engine::settings::OnFailure;
use crate::engine::state::Writes;
use crate::message::{Batch, Message, Millis, Reason, Scrap};

/// Messages that a worker is finished with, and what came of them.
#[derive(Debug)]
pub(super) struct Finished {
    seqs: Vec<Seq>,
    route: OnwardRoute,
    floor: Millis,
    tickets: Vec<Ticket>,
    batch: Arc<Batch>,
    outputs: Vec<Output>,
    faults: BTreeMap<usize, Fault>,
    checkpoint: Option<Vec<u8>>,
    cached: usize,
    writes: Option<Writes>,
    at: Millis,
}

impl Finished {
    pub fn new(
        lease: &Lease,
        batch: Arc<Batch>,
        handled: Handled,
        writes: Option<Writes>,
        at: Millis,
    ) -> Self {
        Self {
            seqs: lease.seqs.clone(),
            route: lease.route.clone(),
            floor: lease.floor,
            tickets: lease.tickets.clone(),
            batch,
            outputs: handled.outputs,
            faults: handled
                .faults
                .into_iter()
                .map(|(index, fault)| (index as usize, fault))
                .collect(),
            checkpoint: handled.checkpoint,
            cached: handled.cached,
            writes,
            at,
        }
    }

    /// The messages at these indexes, which are in ascending order.
    fn select(&self, indexes: &[usize]) -> Self {
        let outputs = self.outputs.iter().map(|output| {
            let (mut batch, mut parents) = (Batch::new(), Vec::new());
            for (new, &old) in indexes.iter().enumerate() {
                let first = output.parents.partition_point(|&parent| (parent as usize) < old);
                let count =
                    output.parents[first..].iter().take_while(|&&it| it as usize == old).count();
                batch.extend((first..first + count).map(|index| output.batch.get(index)));
                parents.resize(batch.len(), new as u32);
            }
            Output { name: output.name.clone(), batch, parents }
        });
        let fault = |(new, old)| Some((new, self.faults.get(old)?.clone()));
        Self {
            seqs: indexes.iter().map(|&index| self.seqs[index]).collect(),
            route: self.route.clone(),
            floor: self.floor,
            tickets: indexes.iter().filter_map(|&index| self.tickets.get(index).copied()).collect(),
            batch: Arc::new(indexes.iter().map(|&index| self.batch.get(index)).collect()),
            outputs: outputs.collect(),
            faults: indexes.iter().enumerate().filter_map(fault).collect(),
            checkpoint: None,
            cached: self.cached,
            writes: None,
            at: self.at,
        }
    }
}

impl WorkerPool {
    pub(super) fn settle(
        &mut self,
        mut finished: Finished,
        cx: &mut PoolContext<'_>,
    ) -> Stored<()> {
        cx.effects.extend(finished.checkpoint.take().map(Effect::Checkpoint));
        let got_through = finished.faults.len() + finished.cached < finished.seqs.len();
        // A destination that turns a message down is there.
        let is_refusal = |fault: &Fault| {
            matches!(fault.kind, FaultKind::Retry | FaultKind::Throttled | FaultKind::Failed)
        };
        if finished.at == cx.now && (got_through || finished.faults.values().any(is_refusal)) {
            self.successes += u64::from(got_through);
            self.resume(cx.now);
        }
        let ancestors = (finished.route.origin, &finished.tickets[..]);
        if finished.faults.is_empty() && (self.failed.is_empty() || self.capabilities.sink) {
            stateful::commit(finished.writes.as_ref(), ancestors, |_| true, cx)?;
            return self.pass(finished, cx);
        }
        let lane_of = |index: usize| {
            let ticket = self.ordering(finished.tickets.get(index));
            lane_for(&finished.route, ticket, self.settings.order, || finished.batch.get(index).key)
        };
        let lanes = Vec::from_iter((0..finished.seqs.len()).map(lane_of));
        let deferred = finished.faults.values().filter(|fault| fault.kind == FaultKind::Deferred);
        let is_plain = self.capabilities.sink && self.failed.is_empty() && self.skipping.is_empty();
        if is_plain && deferred.count() == lanes.len() {
            // A sink of remote files defers each batch once, so this is its usual way.
            let mut seqs = finished.seqs.into_iter();
            for run in lanes.chunk_by(PartialEq::eq) {
                self.lanes.put_all_back(seqs.by_ref().take(run.len()), run[0]);
            }
            return Ok(());
        }
        let mut passing = Vec::new();
        let mut given_up = Vec::new();
        let mut behind = BTreeMap::<LaneId, Vec<usize>>::new();
        for (index, (&seq, lane)) in finished.seqs.iter().zip(lanes).enumerate() {
            let message = finished.batch.get(index);
            let is_behind = self.lanes.is_blocked(lane) && !self.failed.contains_key(&seq);
            match (finished.faults.get(&index), is_behind, self.capabilities.sink) {
                (None, false, _) | (None, true, true) => passing.push(index),
                (Some(_), true, true) => self.lanes.put_back(seq, lane),
                (_, true, false) if self.has_state() => self.lanes.put_back(seq, lane),
                (_, true, false) => behind.entry(lane).or_default().push(index),
                (Some(fault), false, _) => {
                    if self.fail(seq, lane, message, fault, finished.at, cx) {
                        given_up.push(index);
                    }
                }
            }
        }
        for (lane, indexes) in behind {
            self.behind_count += indexes.len();
            self.behind.entry(lane).or_default().push(finished.select(&indexes));
        }
        let passes = |index: usize| passing.binary_search(&index).is_ok();
        stateful::commit(finished.writes.as_ref(), ancestors, passes, cx)?;
        self.pass(finished.select(&passing), cx)?;
        let given_up = finished.select(&given_up);
        self.retire(&given_up.seqs, given_up.route.origin, given_up.tickets, cx)
    }

    /// Sends on all that came of messages that are done.
    fn pass(&mut self, finished: Finished, cx: &mut PoolContext<'_>) -> Stored<()> {
        let Finished { seqs, route, floor, tickets, batch, outputs, .. } = finished;
        for Output { name, batch, parents } in outputs.into_iter().filter(|it| !it.batch.is_empty())
        {
            let inherited = || parents.iter().map(|&parent| tickets[parent as usize]).collect();
            let origin = route.origin.map(|origin| (origin, inherited()));
            cx.books.emitted += if name == GATHER_OUTPUT { 0 } else { batch.len() as u64 };
            cx.effects.push(Effect::Emit {
                output: name,
                parcel: Parcel { batch: batch.into(), floor, origin },
            });
        }
        match self.finish_state.as_mut().filter(|_| self.capabilities.keeps) {
            Some(finish_state) => {
                finish_state.keep(Parcel { batch: batch.clone(), floor, origin: None }, cx.rows)?
            }
            None => cx.books.passed += seqs.len() as u64,
        }
        cx.effects.push(Effect::Passed(batch.clone()));
        if !route.then.is_empty() && !batch.is_empty() {
            let origin = route.origin.map(|origin| (origin, tickets.clone()));
            cx.effects.push(Effect::Continue {
                chain: route.then,
                parcel: Parcel { batch, floor, origin },
            });
        }
        self.retire(&seqs, route.origin, tickets, cx)
    }

    /// Removes messages from the inbox, and lets go on whatever waited for them.
    pub(super) fn retire(
        &mut self,
        seqs: &[Seq],
        origin: Option<Origin>,
        tickets: Vec<Ticket>,
        cx: &mut PoolContext<'_>,
    ) -> Stored<()> {
        let mut freed = Vec::new();
        if !self.failed.is_empty() {
            freed.extend(seqs.iter().filter_map(|&seq| self.let_go(seq, cx)));
        }
        self.lanes.forget(seqs);
        self.inbox.finish(seqs, cx.rows);
        if self.inbox.is_empty() {
            self.outage = None;
        }
        if let Some(origin) = origin.filter(|_| !tickets.is_empty()) {
            cx.effects.push(Effect::Release { queue: origin.queue, tickets });
        }
        for lane in freed {
            for finished in self.behind.remove(&lane).unwrap_or_default() {
                self.behind_count -= finished.seqs.len();
                self.settle(finished, cx)?;
            }
        }
        Ok(())
    }

    /// Drops the result of `seq` if that waits in `lane`, and has the others there made again.
    pub(super) fn drop_result(&mut self, seq: Seq, lane: LaneId) {
        let last = self.behind.get(&lane).and_then(|results| results.last()?.seqs.last());
        // Results wait in their order, unless they keep none.
        if last < Some(&seq) && !self.frees_elements() {
            return;
        }
        for seq in self.behind.remove(&lane).into_iter().flatten().flat_map(|it| it.seqs) {
            self.behind_count -= 1;
            self.lanes.put_back(seq, lane);
        }
    }

    /// Deals with a fault that came at time `at`, and returns whether the message is given up.
    fn fail(
        &mut self,
        seq: Seq,
        lane: LaneId,
        message: Message<'_>,
        fault: &Fault,
        at: Millis,
        cx: &mut PoolContext<'_>,
    ) -> bool {
        let attempts = self.inbox.retry_state(seq).map_or(0, |retry_state| retry_state.attempts);
        self.errors += u64::from(fault.kind != FaultKind::Deferred);
        let blameless = match fault.kind {
            FaultKind::Deferred => true,
            FaultKind::PipeClosed => {
                cx.effects.push(Effect::PipeClosed);
                true
            }
            FaultKind::Unavailable => !self.handle_unavailable(seq, fault, at, cx.now),
            FaultKind::Throttled => {
                self.throttle(fault, at);
                false
            }
            FaultKind::Retry | FaultKind::Failed | FaultKind::Crashed => false,
        };
        // A message that had no turn this time still has its earlier error.
        let earlier = self.inbox.retry_state(seq).filter(|_| fault.kind == FaultKind::Deferred);
        let error = earlier.map_or(&fault.error, |retry_state| &retry_state.error).clone();
        if self.skipping.contains(&seq) {
            self.scrap(seq, message, Reason::Failed, error, cx);
            return true;
        }
        if blameless {
            // Later results of its lane may be on their way, unless this is its only lease.
            let nothing_overtakes = self.capabilities.sink
                || self.capabilities.keeps
                || self.has_state()
                || lane == LaneId::FREE;
            let tried = fault.kind == FaultKind::Unavailable && !self.capabilities.is_bulk();
            if nothing_overtakes && !tried && !self.failed.contains_key(&seq) {
                self.lanes.put_back(seq, lane);
            } else {
                let due =
                    at.saturating_add(fault.delay.map_or(0, crate::message::millis)).min(NEVER - 1);
                self.set_retry_state(seq, lane, MessageRetryState { attempts, due, error }, cx);
            }
            return false;
        }
        let attempts = attempts.saturating_add(1);
        let seed = u128::from(message.id) as u64 ^ u64::from(attempts);
        let halts = self.inbox.ticket(seq).is_some_and(|(origin, _)| origin.halts);
        if let Some(due) =
            self.settings.retry.next_try(attempts, fault, seed, at).or(halts.then_some(NEVER))
        {
            self.set_retry_state(seq, lane, MessageRetryState { attempts, due, error }, cx);
            return false;
        }
        if self.settings.on_failure == OnFailure::Ignore {
            cx.books.ignored += 1;
        } else {
            let reason =
                if fault.kind == FaultKind::Crashed { Reason::Trapped } else { Reason::Failed };
            let error =
                if attempts > 1 { format!("{error} (after {attempts} attempts)") } else { error };
            self.scrap(seq, message, reason, error, cx);
        }
        true
    }

    pub(super) fn scrap(
        &self,
        seq: Seq,
        message: Message<'_>,
        reason: Reason,
        error: String,
        cx: &mut PoolContext<'_>,
    ) {
        let then = &self.inbox.segment_of(seq).1.route.then;
        let onward =
            then.iter().filter(|it| it.callback.is_none()).map(|it| it.node.clone()).collect();
        cx.books.scrapped += 1;
        cx.effects.push(Effect::Scrap(Scrap { onward, ..Scrap::of(message, reason, error) }));
    }

    pub(super) fn set_retry_state(
        &mut self,
        seq: Seq,
        lane: LaneId,
        retry_state: MessageRetryState,
        cx: &mut PoolContext<'_>,
    ) {
        self.hold_failed(seq, lane, &retry_state, cx);
        self.inbox.set_retry_state(seq, retry_state, cx.rows);
    }

    /// Moves the next tries and the next probe along with a clock that has been set back.
    pub fn set_back(&mut self, by: Millis, rows: &mut dyn Rows) {
        self.gate.iter_mut().for_each(|gate| gate.set_back(by));
        self.outage.iter_mut().for_each(|outage| outage.set_back(by));
        self.throttled_until.iter_mut().for_each(|until| set_back(until, by));
        for (_, seq) in std::mem::take(&mut self.due) {
            let mut retry_state = self.inbox.retry_state(seq).expect("it has failed").clone();
            set_back(&mut retry_state.due, by);
            self.due.insert((retry_state.due, seq));
            self.inbox.set_retry_state(seq, retry_state, rows);
        }
    }

    /// Holds a failed message, and its lane, until it is due or resolved.
    pub(super) fn hold_failed(
        &mut self,
        seq: Seq,
        lane: LaneId,
        retry_state: &MessageRetryState,
        cx: &mut PoolContext<'_>,
    ) {
        let ticket = self.inbox.ticket(seq);
        if self.failed.insert(seq, lane).is_none() {
            // A result that waited would be lost to a `finish` hook's replay, so there none waits.
            if !self.capabilities.keeps {
                self.lanes.block(lane);
            }
            let hold = |(origin, ticket): (Origin, Ticket)| Effect::Hold {
                queue: origin.queue,
                lane: ticket.lane,
                held: true,
            };
            cx.effects.extend(ticket.map(hold));
        }
        match ticket.filter(|_| retry_state.due == NEVER) {
            Some((Origin { queue, .. }, ticket)) => {
                cx.effects.push(Effect::Halt {
                    queue,
                    seq,
                    ticket,
                    error: Some(retry_state.error.clone()),
                });
            }
            None => _ = self.due.insert((retry_state.due, seq)),
        }
    }

    /// The effects take back all that it holds at queues, so that another pool can load its inbox.
    pub fn unload(&mut self, cx: &mut PoolContext<'_>) -> Stored<()> {
        for seq in Vec::from_iter(self.inbox.retry_states().map(|(seq, _)| seq)) {
            self.let_go(seq, cx);
        }
        Ok(())
    }

    /// Undoes `hold_failed`, and returns the lane if the message had failed.
    fn let_go(&mut self, seq: Seq, cx: &mut PoolContext<'_>) -> Option<LaneId> {
        let lane = self.failed.remove(&seq)?;
        self.suspects.remove(&seq);
        self.skipping.remove(&seq);
        self.due.remove(&(self.inbox.retry_state(seq)?.due, seq));
        if !self.capabilities.keeps {
            self.lanes.unblock(lane);
        }
        if let Some((Origin { queue, .. }, ticket)) = self.inbox.ticket(seq) {
            cx.effects.push(Effect::Hold { queue, lane: ticket.lane, held: false });
            cx.effects.push(Effect::Halt { queue, seq, ticket, error: None });
        }
        Some(lane)
    }

    /// Scraps all that it holds, because a host without a store is stopping. No task may be out.
    pub fn abandon(&mut self, cx: &mut PoolContext<'_>) -> Stored<()> {
        let cause = self.outage.as_ref().map(|outage| outage.error.clone());
        (self.behind, self.behind_count) = Default::default();
        for seq in self.inbox.pending(0).collect::<Vec<_>>() {
            let batch = self.inbox.read(&[seq], cx.rows)?.join();
            let error = match self.inbox.retry_state(seq).map(|it| &it.error).or(cause.as_ref()) {
                Some(cause) => format!("the host stopped before this was done: {cause}"),
                None => "the host stopped before this was done".to_owned(),
            };
            self.scrap(seq, batch.get(0), Reason::Stopped, error, cx);
            let (origin, ticket) = self.inbox.ticket(seq).unzip();
            self.retire(&[seq], origin, ticket.into_iter().collect(), cx)?;
        }
        self.lanes = Default::default();
        self.finish_state.as_mut().map_or(Ok(()), |finish_state| finish_state.abandon(cx))
    }
}
