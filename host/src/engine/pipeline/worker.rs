//! What a worker does with a task: it calls its handler, and pins a crash on one message.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::counting::share_out;
use super::finish::FinishProgress;
use super::{Capabilities, Delivery, stateful};
use crate::engine::backlog::{OnwardRoute, Pieces, Seq, Ticket};
use crate::engine::lanes::{LaneId, lane_for};
use crate::engine::roles::{Concurrent, Crash, Fault, FaultKind, Handled, Handler, Transactional};
use crate::engine::rows::Stored;
use crate::engine::settings::{Counting, Order};
use crate::engine::state::{Transaction, Writes};
use crate::message::{Batch, Id};

const FINISH_PAGE: usize = 1024;
/// The most round trips in one task, so that a distant destination cannot hold up a stop.
const MAX_WAVES: usize = 128;

#[derive(Debug)]
pub enum Task {
    Handle {
        id: u64,
        pieces: Pieces,
        route: OnwardRoute,
        tickets: Vec<Ticket>,
        state: Option<Transaction>,
    },
    /// Give a new instance the input that a `finish` hook's stage has kept.
    Replay {
        pieces: Pieces,
        up_to: Seq,
    },
    Finish,
}

#[derive(Debug)]
pub enum Outcome {
    /// It is a crash only for a stage with a `finish` hook, whose state went with the instance.
    Handled {
        id: u64,
        batch: Arc<Batch>,
        handled: Result<Handled, Crash>,
        /// At a stage with state. It is an error if the store could not be read.
        writes: Option<Stored<Writes>>,
        took: Duration,
    },
    Kept(FinishProgress),
}

impl Outcome {
    /// Whether the handler has deferred messages until its checkpoint is on disk.
    pub fn awaits_commit(&self) -> bool {
        let Self::Handled { handled: Ok(handled), .. } = self else { return false };
        let defers = handled.faults.last().is_some_and(|(_, it)| it.kind == FaultKind::Deferred);
        defers && handled.checkpoint.is_some()
    }
}

/// What a worker knows of its pool.
#[derive(Clone, Debug)]
pub struct WorkerSetup {
    pub node: Id,
    pub capabilities: Capabilities,
    pub order: Order,
    pub counting: Option<Counting>,
    /// The outputs that lead somewhere. `None` if all are dropped.
    pub outputs: Option<Vec<String>>,
}

/// Does a task. `elapsed` says how long it has taken so far.
pub fn perform(
    task: Task,
    handler: &mut dyn Handler,
    setup: &WorkerSetup,
    elapsed: impl Fn() -> Duration,
) -> Outcome {
    match task {
        Task::Handle { id, pieces, route, tickets, state } => {
            let batch = pieces.join();
            let state = state.map(|state| state.over(batch.clone()));
            let tickets = if state.is_some() { Vec::new() } else { tickets };
            let lane = |index: usize| {
                lane_for(&route, tickets.get(index), setup.order, || batch.get(index).key)
            };
            let mut handled = if setup.capabilities.keeps {
                in_slices(&batch, handler, setup, None)
            } else {
                Ok(pinning_crashes(&batch, handler, setup, state.as_ref(), &lane))
            };
            let writes = state.map(Transaction::end);
            if let Ok(handled) = &mut handled {
                review(&batch, handled, setup);
                if let Some(Ok(writes)) = &writes {
                    stateful::defer_followers(batch.len(), handled, writes, lane);
                }
            }
            let waited = handled.as_ref().map_or(Duration::ZERO, |it| it.waited);
            Outcome::Handled { id, batch, handled, writes, took: elapsed().saturating_sub(waited) }
        }
        Task::Replay { pieces, up_to } => {
            Outcome::Kept(match in_slices(&pieces.join(), handler, setup, None) {
                Ok(handled) => match handled.faults.first() {
                    None => FinishProgress::Replayed { up_to },
                    Some((_, fault)) => start_over(
                        handler,
                        setup,
                        format!("input that it took before now fails: {fault}"),
                    ),
                },
                Err(crash) => FinishProgress::Crashed(crash),
            })
        }
        Task::Finish => {
            let mut handled = Handled::new(setup.node);
            let finished = handler.finish(FINISH_PAGE, &mut handled);
            fail_stray_outputs(&mut handled, setup);
            Outcome::Kept(match (finished, handled.faults.pop()) {
                (Ok(more), None) => FinishProgress::Page { handled, more },
                (Ok(_), Some((_, fault))) => start_over(handler, setup, fault.error),
                (Err(crash), _) => FinishProgress::Crashed(crash),
            })
        }
    }
}

/// Does a task of a node whose handler is [`Concurrent`], and so has no `finish` hook.
pub async fn perform_concurrently(
    task: Task,
    handler: &dyn Concurrent,
    setup: &WorkerSetup,
    elapsed: impl Fn() -> Duration,
) -> Outcome {
    let Task::Handle { id, pieces, route, tickets, .. } = task else {
        unreachable!("only a `finish` hook has other tasks")
    };
    let batch = pieces.join();
    let lane =
        |index: usize| lane_for(&route, tickets.get(index), setup.order, || batch.get(index).key);
    let mut handled = Handled::new(setup.node);
    if batch.len() == 1 || setup.capabilities.batch.is_some() {
        handler.call(&batch, &mut handled).await;
    } else {
        let mut calls = OneByOne::new(&batch, setup, &lane);
        while let Some(one) = calls.next_message() {
            let mut handled = Handled::new(setup.node);
            handler.call(&one, &mut handled).await;
            calls.record(Ok(handled));
        }
        handled = calls.all;
    }
    review(&batch, &mut handled, setup);
    Outcome::Handled { id, batch, handled: Ok(handled), writes: None, took: elapsed() }
}

/// Empties a handler whose state can no longer be trusted.
fn start_over(handler: &mut dyn Handler, setup: &WorkerSetup, error: String) -> FinishProgress {
    while handler.finish(FINISH_PAGE, &mut Handled::new(setup.node)) == Ok(true) {}
    FinishProgress::Crashed(Crash { error, reused: false })
}

fn call(
    batch: &Batch,
    handler: &mut dyn Handler,
    setup: &WorkerSetup,
    state: Option<Transaction>,
) -> Result<Handled, Crash> {
    let mut handled = Handled::new(setup.node);
    match state {
        Some(state) => stateful::handle(batch, handler, state, &mut handled)?,
        None => handler.handle(batch, &mut handled)?,
    }
    Ok(handled)
}

fn in_slices(
    batch: &Batch,
    handler: &mut dyn Handler,
    setup: &WorkerSetup,
    state: Option<&Transaction>,
) -> Result<Handled, Crash> {
    let size = handler.max_batch().max(1);
    if batch.len() <= size {
        return call(batch, handler, setup, state.cloned());
    }
    let mut all = Handled::new(setup.node);
    for start in (0..batch.len()).step_by(size) {
        let slice = batch.slice(start..batch.len().min(start + size));
        all.absorb(call(&slice, handler, setup, state.map(|it| it.slice(start)))?, start);
    }
    Ok(all)
}

fn pinning_crashes(
    batch: &Batch,
    handler: &mut dyn Handler,
    setup: &WorkerSetup,
    state: Option<&Transaction>,
    lane: &dyn Fn(usize) -> LaneId,
) -> Handled {
    let Capabilities { sink, outward, delivery, .. } = setup.capabilities;
    let (bulk, grouped) = (setup.capabilities.is_bulk(), delivery == Delivery::Grouped);
    // A delivery must not overtake a failed one of its lane, so ordered ones go one at a time.
    let ordered_deliveries = sink && !bulk && !grouped && lane(0) != LaneId::FREE;
    if lane(0) != LaneId::FREE
        && delivery == Delivery::Transactional
        && let Some(sink) = handler.as_transactional()
    {
        return in_transactions(batch, sink, setup, lane);
    }
    if lane(0) != LaneId::FREE && delivery == Delivery::Pipelined {
        return in_waves(batch, handler, setup, lane);
    }
    let batched = handler.max_batch() > 1 && !ordered_deliveries && (batch.len() > 1 || bulk);
    if batched && let Ok(handled) = in_slices(batch, handler, setup, state) {
        return handled;
    }
    let mut calls = OneByOne::new(batch, setup, lane);
    while let Some(one) = calls.next_message() {
        let state = state.map(|it| it.slice(calls.index));
        let mut result = call(&one, handler, setup, state.clone());
        if result.as_ref().is_err_and(|crash| crash.reused) && !outward {
            result = call(&one, handler, setup, state);
        }
        calls.record(result);
    }
    calls.all
}

/// Gives out a batch a message at a time, and defers those that must not follow a fault.
struct OneByOne<'a, L> {
    batch: &'a Batch,
    lane: L,
    outward: bool,
    index: usize,
    stopped_lanes: Vec<LaneId>,
    all: Handled,
}

impl<'a, L: Fn(usize) -> LaneId> OneByOne<'a, L> {
    fn new(batch: &'a Batch, setup: &WorkerSetup, lane: L) -> Self {
        let (outward, all) = (setup.capabilities.outward, Handled::new(setup.node));
        Self { batch, lane, outward, index: 0, stopped_lanes: Vec::new(), all }
    }

    fn next_message(&mut self) -> Option<Batch> {
        while self.index < self.batch.len() {
            if self.stopped_lanes.is_empty()
                || !self.stopped_lanes.contains(&(self.lane)(self.index))
            {
                return Some(self.batch.slice(self.index..self.index + 1));
            }
            self.all.fail(self.index, Fault::deferred());
            self.index += 1;
        }
        None
    }

    /// Takes what came of the last message.
    fn record(&mut self, result: Result<Handled, Crash>) {
        let (index, faults) = (self.index, self.all.faults.len());
        self.index += 1;
        match result {
            Ok(handled) => self.all.absorb(handled, index),
            Err(crash) => self.all.fail(index, crash.into()),
        }
        match self.all.faults.get(faults).map(|(_, fault)| fault.kind) {
            Some(FaultKind::Unavailable | FaultKind::Throttled | FaultKind::PipeClosed) => {
                self.all.fail_from(self.index, self.batch, &Fault::deferred());
                self.index = self.batch.len();
            }
            Some(_) if self.outward => {
                self.stopped_lanes.extend(Some((self.lane)(index)).filter(|it| *it != LaneId::FREE))
            }
            _ => {}
        }
    }
}

/// Delivers in as few transactions as keep each lane's order. Halving finds a message that fails.
fn in_transactions(
    batch: &Batch,
    sink: &mut dyn Transactional,
    setup: &WorkerSetup,
    lane: &dyn Fn(usize) -> LaneId,
) -> Handled {
    let mut all = Handled::new(setup.node);
    let deferred = Fault::deferred();
    let (mut stopped_lanes, mut is_down) = (HashSet::new(), false);
    let mut pending = vec![Vec::from_iter(0..batch.len())];
    while let Some(mut indexes) = pending.pop() {
        let waits = |index: &mut usize| is_down || stopped_lanes.contains(&lane(*index));
        indexes.extract_if(.., waits).for_each(|index| all.fail(index, deferred.clone()));
        let Some(&first) = indexes.first() else { continue };
        match sink.deliver_all(&indexes.iter().map(|&index| batch.get(index)).collect()) {
            Ok(()) => {}
            Err(fault) if fault.is_final() && indexes.len() > 1 => {
                let second = indexes.split_off(indexes.len() / 2);
                pending.extend([second, indexes]);
            }
            Err(fault) => {
                is_down = !fault.is_final();
                stopped_lanes.insert(lane(first));
                all.fail(first, fault);
                pending.push(indexes.split_off(1));
            }
        }
    }
    all.checkpoint = sink.checkpoint();
    all
}

/// Delivers the first message of every lane together, then the second, and so on.
fn in_waves(
    batch: &Batch,
    sink: &mut dyn Handler,
    setup: &WorkerSetup,
    lane: &dyn Fn(usize) -> LaneId,
) -> Handled {
    let (mut waves, mut lengths) = (vec![Vec::new(); MAX_WAVES + 1], HashMap::<_, usize>::new());
    for index in 0..batch.len() {
        let length = lengths.entry(lane(index)).or_default();
        waves[MAX_WAVES.min(*length)].push(index);
        *length += 1;
    }
    let mut all = Handled::new(setup.node);
    let deferred = Fault::new(FaultKind::Deferred, "an earlier message has yet to be delivered");
    let mut stopped_lanes = HashSet::new();
    for (number, mut wave) in waves.into_iter().enumerate() {
        let waits =
            |index: &mut usize| number == MAX_WAVES || stopped_lanes.contains(&lane(*index));
        wave.extract_if(.., waits).for_each(|index| all.fail(index, deferred.clone()));
        if wave.is_empty() {
            continue;
        }
        let faults =
            match call(&wave.iter().map(|&index| batch.get(index)).collect(), sink, setup, None) {
                Ok(handled) => handled.faults,
                Err(crash) => (0..wave.len() as u32).map(|at| (at, crash.clone().into())).collect(),
            };
        for (at, fault) in faults {
            stopped_lanes.insert(lane(wave[at as usize]));
            all.fail(wave[at as usize], fault);
        }
    }
    all
}

/// Makes a handler's outputs fit to be sent on.
fn review(batch: &Batch, handled: &mut Handled, setup: &WorkerSetup) {
    fail_stray_outputs(handled, setup);
    if let Some(counting) = &setup.counting {
        share_out(batch, handled, counting, setup.node);
    }
}

/// An output that leads nowhere fails its parent, which can be replayed once the config is mended.
fn fail_stray_outputs(handled: &mut Handled, setup: &WorkerSetup) {
    let Some(known) = &setup.outputs else { return handled.outputs.clear() };
    for output in handled.outputs.extract_if(.., |output| !known.contains(&output.name)) {
        let name = output.name;
        let error = format!(
            "it emitted on the output `{name}`, which leads nowhere; add `{name}` to its `to` table"
        );
        handled.faults.extend(output.parents.iter().map(|&parent| (parent, Fault::failed(&error))));
    }
}
