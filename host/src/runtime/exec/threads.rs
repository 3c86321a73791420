//! Runs workers' jobs on threads, and commits on one more.
//!
//! A worker has a thread only while it has jobs, so an idle node holds none.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use crossbeam_channel::{Sender, unbounded};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::action::{
    Action, AnyWorker, Event, Job, JobPriority, MakeWorker, WorkerGroup, WorkerKind,
};
use super::thread_pool::ThreadPool;
use super::threaded::CoreInput;
use crate::engine::rows::NodeId;
use crate::runtime::Error;
use crate::runtime::core::commit::Commit;

/// Room for parsers that recurse.
pub(crate) const STACK_BYTES: usize = 8 << 20;

/// The most threads for connectors' I/O, where TLS can keep several busy.
const MAX_IO_THREADS: usize = 8;

/// Where a core's threads send what has come of their work.
#[derive(Clone)]
pub(in crate::runtime) struct Outbox {
    pub input: Sender<CoreInput>,
    pub serial: u64,
}

impl Outbox {
    fn send(&self, event: Event) {
        _ = self.input.send(CoreInput::Outcome(self.serial, event));
    }
}

/// The jobs of a [`WorkerGroup`], and its workers that have none.
#[derive(Default)]
struct Group {
    urgent: VecDeque<Job>,
    /// The worker that takes a `None` leaves.
    in_turn: VecDeque<Option<Job>>,
    idle: Vec<AnyWorker>,
    is_stopped: bool,
}

/// Has `worker` do the jobs of its group, until there are none or it must leave.
fn work(group: &Mutex<Group>, mut worker: AnyWorker, outbox: &Outbox) {
    loop {
        let mut group = group.lock();
        let job = match group.urgent.pop_front().map(Some).or_else(|| group.in_turn.pop_front()) {
            Some(Some(job)) => job,
            None if !group.is_stopped => return group.idle.push(worker),
            _ => return,
        };
        drop(group);
        let began = Instant::now();
        outbox.send(job(&mut worker, &|| began.elapsed()));
    }
}

pub(in crate::runtime) struct Threads {
    outbox: Outbox,
    groups: BTreeMap<WorkerGroup, Arc<Mutex<Group>>>,
    /// One for each kind, so that a thread's name says what it does.
    pools: BTreeMap<WorkerKind, ThreadPool>,
    writer: Option<(Sender<Commit>, JoinHandle<()>)>,
    /// Drives the timers and I/O of plugins and connectors, whatever runtime the caller has. It lasts
    /// until the last worker has left.
    reactor: Arc<Runtime>,
}

pub(super) fn no_thread(error: &std::io::Error) -> Error {
    Error::failed(format!(
        "cannot start a thread: {error}; lower `workers`, or raise the system's limit"
    ))
}

pub(in crate::runtime) fn reactor(threads: usize) -> Result<Runtime, Error> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .worker_threads(threads)
        .thread_name("reactor")
        .enable_all()
        .build()
        .map_err(|error| no_thread(&error))
}

impl Threads {
    pub fn new(outbox: Outbox) -> Result<Self, Error> {
        let processors = thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            outbox,
            groups: BTreeMap::new(),
            pools: BTreeMap::new(),
            writer: None,
            reactor: reactor(processors.min(MAX_IO_THREADS))?.into(),
        })
    }

    /// Returns what came of the action, if that is known at once.
    pub fn carry_out(&mut self, action: Action) -> Option<Event> {
        let begun = match action {
            Action::Commit(commit) if commit.is_lone => return Some(commit.run()),
            Action::Commit(commit) => self.commit(commit),
            Action::Spawn(group, make_worker) => self.spawn_worker(group, make_worker),
            Action::Stop(group) => self.assign(group, |it| it.in_turn.push_back(None)),
            Action::StopAll(node) => self.stop_node(node),
            Action::Await(_, job) => {
                let outbox = self.outbox.clone();
                self.reactor.spawn(async move { outbox.send(job.await) });
                Ok(())
            }
            Action::Work(group, JobPriority::Normal, job) => {
                self.assign(group, |it| it.in_turn.push_back(Some(job)))
            }
            Action::Work(group, JobPriority::Urgent, job) => {
                self.assign(group, |it| it.urgent.push_back(job))
            }
        };
        begun.err().map(Event::Failed)
    }

    /// `run` with the reactor at hand, and with a panic reported.
    fn guarded<F: FnOnce(&Outbox) + Send + 'static>(
        &self,
        run: F,
    ) -> impl FnOnce() + Send + use<F> {
        let (outbox, reactor) = (self.outbox.clone(), self.reactor.clone());
        move || {
            let _context = reactor.enter();
            if catch_unwind(AssertUnwindSafe(|| run(&outbox))).is_err() {
                let error = "a worker has hit a bug; what the host acknowledged is stored";
                outbox.send(Event::Failed(Error::failed(error)));
            }
        }
    }

    fn run(
        &mut self,
        kind: WorkerKind,
        task: impl FnOnce(&Outbox) + Send + 'static,
    ) -> Result<(), Error> {
        let task = self.guarded(task);
        let new = || ThreadPool::new(format!("{kind:?}").to_lowercase());
        self.pools.entry(kind).or_insert_with(new).run(task).map_err(|error| no_thread(&error))
    }

    fn commit(&mut self, commit: Commit) -> Result<(), Error> {
        if self.writer.is_none() {
            let (sender, commits) = unbounded::<Commit>();
            let write = self
                .guarded(move |outbox| commits.iter().for_each(|commit| outbox.send(commit.run())));
            let builder = thread::Builder::new().name("writer".into()).stack_size(STACK_BYTES);
            self.writer = Some((sender, builder.spawn(write).map_err(|error| no_thread(&error))?));
        }
        if let Some((commits, _)) = &self.writer {
            _ = commits.send(commit);
        }
        Ok(())
    }

    fn spawn_worker(&mut self, id: WorkerGroup, make_worker: MakeWorker) -> Result<(), Error> {
        let group = self.groups.entry(id).or_default().clone();
        self.run(id.1, move |outbox| {
            let (worker, report) = make_worker();
            outbox.send(report);
            worker.into_iter().for_each(|worker| work(&group, worker, outbox));
        })
    }

    /// Gives a group the job that `add` adds, and sets an idle worker to it, if there is one.
    fn assign(&mut self, id: WorkerGroup, add: impl FnOnce(&mut Group)) -> Result<(), Error> {
        let group = self.groups.entry(id).or_default().clone();
        let mut locked = group.lock();
        add(&mut locked);
        let Some(worker) = locked.idle.pop() else { return Ok(()) };
        drop(locked);
        self.run(id.1, move |outbox| work(&group, worker, outbox))
    }

    fn stop_node(&mut self, node: NodeId) -> Result<(), Error> {
        let of_node = self.groups.range(WorkerGroup(node, WorkerKind::Source)..).map(|(id, _)| *id);
        let ids = Vec::from_iter(of_node.take_while(|id| id.0 == node));
        ids.into_iter().try_for_each(|id| self.stop_group(id))
    }

    /// Dropping a worker may block, so that is not done on the caller's thread.
    fn stop_group(&mut self, id: WorkerGroup) -> Result<(), Error> {
        let Some(group) = self.groups.remove(&id) else { return Ok(()) };
        let left =
            std::mem::replace(&mut *group.lock(), Group { is_stopped: true, ..Group::default() });
        self.run(id.1, move |_| drop(left))
    }

    /// Stops every worker, and waits for the threads that have the store open. What it returns lives
    /// until the other workers have left too.
    pub fn finish(mut self) -> Weak<Runtime> {
        while let Some(&id) = self.groups.keys().next() {
            // Without a thread, the workers are dropped with their pool.
            _ = self.stop_group(id);
        }
        if let Some((commits, writer)) = self.writer {
            drop(commits);
            _ = writer.join();
        }
        for kind in [WorkerKind::Conveyor, WorkerKind::Reader] {
            self.pools.remove(&kind).into_iter().for_each(ThreadPool::join);
        }
        Arc::downgrade(&self.reactor)
    }
}
