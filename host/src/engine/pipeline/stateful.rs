//! What a pool does for a stage that has durable state.
//!
//! A message's lane is then its scope, and no two jobs have messages of one scope. A result is
//! never kept waiting: one that follows a failure in its scope is dropped, and made again later.

use std::collections::{BTreeMap, BTreeSet};

use super::{Effect, PoolContext, WorkerPool};
use crate::engine::backlog::{Origin, Ticket};
use crate::engine::lanes::LaneId;
use crate::engine::roles::{Crash, Fault, Handled, Handler};
use crate::engine::rows::Stored;
use crate::engine::state::{Transaction, Writes};
use crate::message::Batch;

/// Calls a handler with the state of the messages in `batch`, and undoes any earlier try of them.
pub(super) fn handle(
    batch: &Batch,
    handler: &mut dyn Handler,
    state: Transaction,
    out: &mut Handled,
) -> Result<(), Crash> {
    if state.has_failed() {
        out.fail_from(0, batch, &Fault::deferred());
        return Ok(());
    }
    state.roll_back();
    out.state = Some(state.clone());
    let outcome = handler.handle(batch, out);
    out.state = None;
    let faults = state.faults();
    out.faults.retain(|(index, _)| !faults.contains_key(index));
    out.faults.extend(faults);
    if outcome.is_err() || (batch.len() == 1 && !out.faults.is_empty()) {
        state.roll_back();
    }
    outcome
}

/// Defers the messages that follow a fault in their scope, unless that is final and has left them
/// nothing to see.
pub(super) fn defer_followers(
    count: usize,
    handled: &mut Handled,
    writes: &Writes,
    lane: impl Fn(usize) -> LaneId,
) {
    let mut faults = BTreeMap::from_iter(handled.faults.drain(..));
    let Some(&first) = faults.keys().next() else { return };
    let mut stopped = BTreeSet::new();
    for index in first as usize..count {
        let (lane, fault) = (lane(index), faults.remove(&(index as u32)));
        if stopped.contains(&lane) {
            handled.fail(index, Fault::deferred());
        } else if let Some(fault) = fault {
            stopped.extend((!fault.is_final() || writes.has_any_of(index)).then_some(lane));
            handled.fail(index, fault);
        }
    }
}

impl WorkerPool {
    pub(super) fn has_state(&self) -> bool {
        self.settings.state.is_some()
    }

    /// The ticket that decides a message's lane. At a stage with state, its scope does that.
    pub(super) fn ordering<'a>(&self, ticket: Option<&'a Ticket>) -> Option<&'a Ticket> {
        ticket.filter(|_| !self.has_state())
    }

    /// Whether it holds a message of a queue that is marked in error, which nothing may overtake.
    pub(super) fn awaits_queue(&self) -> bool {
        let mut origins = self.inbox.segments(0).filter_map(|(_, it)| it.route.origin);
        self.has_state()
            && self.lanes.has_frozen()
            && origins.any(|origin| self.lanes.is_frozen(origin.queue))
    }

    /// Keeps tasks about as small as what gets done of them, so that little is done twice.
    pub(super) fn observe_progress(&mut self, tried: usize, untried: usize) {
        let base = if untried > 0 { tried } else { self.stride };
        if self.has_state() {
            self.stride = base.saturating_mul(2).max(1);
        }
    }
}

/// Stores the writes of each message that `passes`, and keeps its queue from recalling it.
pub(super) fn commit(
    writes: Option<&Writes>,
    (origin, tickets): (Option<Origin>, &[Ticket]),
    passes: impl Fn(usize) -> bool,
    cx: &mut PoolContext<'_>,
) -> Stored<()> {
    let Some(writes) = writes else { return Ok(()) };
    if let Some(Origin { queue, .. }) = origin {
        let changing = (0..tickets.len()).filter(|&it| passes(it) && writes.has_any_of(it));
        let seqs = changing.map(|index| tickets[index].seq).collect();
        cx.effects.push(Effect::ChangedState { queue, seqs });
    }
    cx.state.apply(writes, passes, cx.now, cx.rows)
}
