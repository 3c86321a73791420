//! What the core asks of its executor.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::engine::backlog::Seq;
use crate::engine::rows::{NodeId, Stored};
use crate::runtime::Error;
use crate::runtime::core::commit::Commit;
use crate::runtime::core::requests::ApplyRequest;
use crate::runtime::nodes::{conveyor, pool, retry, source};
use crate::runtime::ops::CheckedCursor;

/// Something for the core to handle. An error ends the run.
pub(in crate::runtime) enum Event {
    Request(ApplyRequest),
    Done(JobId, JobResult),
    /// How far each inbox is on disk now.
    Committed(Stored<Vec<(NodeId, Seq)>>),
    /// How the executor has fared with its part of `Core::started_plan`.
    Replanned(Result<(), Error>),
    /// The executor cannot go on.
    Failed(Error),
}

/// What has come of a job, or of making a worker.
pub(in crate::runtime) enum JobResult {
    Source(source::Done),
    Pool(pool::Done),
    Conveyor(conveyor::Done),
    Retry(retry::Done),
    CursorChecked(Box<CheckedCursor>),
    NotStarted(Error),
    Panicked,
}

/// Goes out with a job, and comes back with its result.
#[derive(Clone, Copy)]
pub(in crate::runtime) struct JobId {
    pub node: NodeId,
    generation: u32,
    /// Whether a stop or a reload waits for it.
    is_awaited: bool,
}

/// A source, a handler or a conveyor. Only one thread ever uses it.
pub(in crate::runtime) type AnyWorker = Box<dyn Any + Send>;

/// Says how long the job has taken so far.
pub(in crate::runtime) type Stopwatch<'a> = &'a dyn Fn() -> Duration;

pub(in crate::runtime) type Job = Box<dyn FnOnce(&mut AnyWorker, Stopwatch<'_>) -> Event + Send>;

pub(in crate::runtime) type MakeWorker = Box<dyn FnOnce() -> (Option<AnyWorker>, Event) + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::runtime) enum WorkerKind {
    Source,
    Pool,
    Conveyor,
    Retry,
    /// Searches the store for requests, on behalf of no node.
    Reader,
}

/// The workers that share one queue of jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::runtime) struct WorkerGroup(pub NodeId, pub WorkerKind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::runtime) enum JobPriority {
    Normal,
    /// Ahead of the group's other jobs.
    Urgent,
}

pub(in crate::runtime) enum Action {
    Spawn(WorkerGroup, MakeWorker),
    /// One worker leaves, once the jobs before this have been taken.
    Stop(WorkerGroup),
    /// Every worker of the node leaves once it is free, and its other jobs are dropped.
    StopAll(NodeId),
    Work(WorkerGroup, JobPriority, Job),
    /// A job that needs no thread, as it mostly waits.
    Await(WorkerGroup, BoxFuture<'static, Event>),
    Commit(Commit),
}

/// How far a node's first worker has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::runtime) enum SpawnState {
    #[default]
    NotSpawned,
    Spawning,
    Ready,
}

/// The panic's own message is in the log.
pub(in crate::runtime) const PANICKED: &str =
    "its worker has hit a bug; what it was working on is stored";

/// Takes the place of a worker that has panicked, whose state cannot be trusted.
struct Poisoned;

/// The work that the core has for its executor, and what of it has yet to come back.
#[derive(Default)]
pub(in crate::runtime) struct Jobs {
    actions: Vec<Action>,
    by_node: BTreeMap<NodeId, Tally>,
    /// The sum of those that are out.
    out: usize,
    has_reader: bool,
}

#[derive(Default)]
struct Tally {
    /// The spawns and jobs whose outcome has yet to come.
    out: usize,
    /// Counts the node's restarts, so that the outcome of a worker that was given up is dropped.
    generation: u32,
}

impl Jobs {
    pub fn push(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn are_all_in(&self) -> bool {
        self.out == 0
    }

    pub fn has_out(&self, id: NodeId) -> bool {
        self.by_node.get(&id).is_some_and(|tally| tally.out > 0)
    }

    /// Counts a job of the node as out.
    fn begin(&mut self, node: NodeId, is_awaited: bool) -> JobId {
        let tally = self.by_node.entry(node).or_default();
        tally.out += usize::from(is_awaited);
        self.out += usize::from(is_awaited);
        JobId { node, generation: tally.generation, is_awaited }
    }

    /// Counts a job as back, and returns whether its result still matters.
    pub fn end(&mut self, job: JobId) -> bool {
        let tally = self.by_node.entry(job.node).or_default();
        let matters = tally.generation == job.generation;
        if matters && job.is_awaited {
            tally.out -= 1;
            self.out -= 1;
        }
        matters
    }

    /// Stops a node's workers, and forgets the jobs that they have out.
    pub fn stop_workers(&mut self, id: NodeId) {
        if let Some(tally) = self.by_node.get_mut(&id) {
            tally.generation += 1;
            self.out -= std::mem::take(&mut tally.out);
            self.actions.push(Action::StopAll(id));
        }
    }

    /// Has a worker made on its own thread. If that fails, so does its node.
    pub fn spawn_worker<W: Send + 'static>(
        &mut self,
        group: WorkerGroup,
        make: impl FnOnce() -> Result<(W, JobResult), Error> + Send + 'static,
    ) {
        let id = self.begin(group.0, true);
        let make_worker = move || {
            let made = catch_unwind(AssertUnwindSafe(make));
            match made.unwrap_or_else(|_| Err(Error::invalid(PANICKED))) {
                Ok((worker, result)) => {
                    (Some(Box::new(worker) as AnyWorker), Event::Done(id, result))
                }
                Err(error) => (None, Event::Done(id, JobResult::NotStarted(error))),
            }
        };
        self.actions.push(Action::Spawn(group, Box::new(make_worker)));
    }

    /// Has a worker of `group` do `work`.
    pub fn assign<W: 'static>(
        &mut self,
        group: WorkerGroup,
        priority: JobPriority,
        work: impl FnOnce(&mut W, Stopwatch<'_>) -> JobResult + Send + 'static,
    ) {
        // A named retry stores nothing, so a stop need not wait for it.
        let id = self.begin(group.0, group.1 != WorkerKind::Retry);
        let job = move |worker: &mut AnyWorker, stopwatch: Stopwatch<'_>| {
            let done = worker
                .downcast_mut()
                .and_then(|worker| catch_unwind(AssertUnwindSafe(|| work(worker, stopwatch))).ok());
            if done.is_none() {
                *worker = Box::new(Poisoned);
            }
            Event::Done(id, done.unwrap_or(JobResult::Panicked))
        };
        self.actions.push(Action::Work(group, priority, Box::new(job)));
    }

    /// Has the reader do `read`, whose event must [`end`](Self::end) the job. The first makes the reader.
    pub fn assign_read(&mut self, read: impl FnOnce(JobId) -> Event + Send + 'static) {
        let group = WorkerGroup(0, WorkerKind::Reader);
        if !std::mem::replace(&mut self.has_reader, true) {
            let make = || (Some(Box::new(()) as AnyWorker), Event::Request(Box::new(|_| Ok(()))));
            self.actions.push(Action::Spawn(group, Box::new(make)));
        }
        let id = self.begin(group.0, true);
        let job = move |_: &mut AnyWorker, _: Stopwatch<'_>| read(id);
        self.actions.push(Action::Work(group, JobPriority::Normal, Box::new(job)));
    }

    /// Has `work` awaited.
    pub fn assign_future(
        &mut self,
        group: WorkerGroup,
        work: impl Future<Output = JobResult> + Send + 'static,
    ) {
        let (id, done) = (self.begin(group.0, true), AssertUnwindSafe(work).catch_unwind());
        let job = done.map(move |done| Event::Done(id, done.unwrap_or(JobResult::Panicked)));
        self.actions.push(Action::Await(group, job.boxed()));
    }
}
