//! What the core asks of its executor.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::engine::rows::NodeId;
use crate::runtime::core::commit::Commit;
use crate::runtime::{Core, Error};

/// Something for the core to handle. An error ends the run.
pub(in crate::runtime) type Event = Box<dyn FnOnce(&mut Core) -> Result<(), Error> + Send>;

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
const PANICKED: &str = "its worker has hit a bug; what it was working on is stored";

/// Takes the place of a worker that has panicked, whose state cannot be trusted.
struct Poisoned;

/// The work that the core has for its executor, and what of it has yet to come back.
#[derive(Default)]
pub(in crate::runtime) struct Jobs {
    actions: Vec<Action>,
    by_node: BTreeMap<NodeId, Tally>,
    /// The sum of those that are out.
    out: usize,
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

    /// Counts a job of the node, and returns what must be called with its outcome. That says
    /// whether the outcome still matters.
    fn begin(&mut self, id: NodeId, count: usize) -> impl FnOnce(&mut Self) -> bool + use<> {
        let tally = self.by_node.entry(id).or_default();
        let generation = tally.generation;
        tally.out += count;
        self.out += count;
        move |jobs| {
            let tally = jobs.by_node.entry(id).or_default();
            let matters = tally.generation == generation;
            if matters {
                tally.out -= count;
                jobs.out -= count;
            }
            matters
        }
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
    pub fn spawn_worker<W: Send + 'static, R: Send + 'static>(
        &mut self,
        group: WorkerGroup,
        make: impl FnOnce() -> Result<(W, R), Error> + Send + 'static,
        then: impl FnOnce(&mut Core, R) -> Result<(), Error> + Send + 'static,
    ) {
        let end_job = self.begin(group.0, 1);
        let make_worker = move || {
            let made = catch_unwind(AssertUnwindSafe(make));
            let (worker, report) = match made.unwrap_or_else(|_| Err(Error::invalid(PANICKED))) {
                Ok((worker, report)) => (Some(Box::new(worker) as AnyWorker), Ok(report)),
                Err(error) => (None, Err(error)),
            };
            let event = move |core: &mut Core| {
                match report {
                    _ if !end_job(&mut core.jobs) => {}
                    Ok(report) => return then(core, report),
                    Err(Error::Invalid { error }) => {
                        core.fail_node(group.0, Error::invalid, &error)
                    }
                    Err(error) => return Err(error),
                }
                Ok(())
            };
            (worker, Box::new(event) as Event)
        };
        self.actions.push(Action::Spawn(group, Box::new(make_worker)));
    }

    /// Has a worker of `group` do `work`, and hands what came of it to `then`.
    pub fn assign<W: 'static, R: Send + 'static>(
        &mut self,
        group: WorkerGroup,
        priority: JobPriority,
        work: impl FnOnce(&mut W, Stopwatch<'_>) -> R + Send + 'static,
        then: impl FnOnce(&mut Core, R) -> Result<(), Error> + Send + 'static,
    ) {
        let report = self.report(group, then);
        let job = move |worker: &mut AnyWorker, stopwatch: Stopwatch<'_>| {
            let done = worker
                .downcast_mut()
                .and_then(|worker| catch_unwind(AssertUnwindSafe(|| work(worker, stopwatch))).ok());
            if done.is_none() {
                *worker = Box::new(Poisoned);
            }
            report(done)
        };
        self.actions.push(Action::Work(group, priority, Box::new(job)));
    }

    /// Has `work` awaited, and hands what came of it to `then`.
    pub fn assign_future<R: Send + 'static>(
        &mut self,
        group: WorkerGroup,
        work: impl Future<Output = R> + Send + 'static,
        then: impl FnOnce(&mut Core, R) -> Result<(), Error> + Send + 'static,
    ) {
        let report = self.report(group, then);
        let job = AssertUnwindSafe(work).catch_unwind().map(|done| report(done.ok()));
        self.actions.push(Action::Await(group, job.boxed()));
    }

    /// Counts a job, and returns what makes an event of its outcome, which is `None` after a panic.
    fn report<R, T>(
        &mut self,
        group: WorkerGroup,
        then: T,
    ) -> impl FnOnce(Option<R>) -> Event + use<R, T>
    where
        R: Send + 'static,
        T: FnOnce(&mut Core, R) -> Result<(), Error> + Send + 'static,
    {
        // A named retry stores nothing, so a stop need not wait for it.
        let end_job = self.begin(group.0, usize::from(group.1 != WorkerKind::Retry));
        move |done| {
            Box::new(move |core: &mut Core| {
                match done {
                    _ if !end_job(&mut core.jobs) => {}
                    Some(done) => return then(core, done),
                    None => core.fail_node(group.0, Error::failed, PANICKED),
                }
                Ok(())
            })
        }
    }
}
