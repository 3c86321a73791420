//! A thread for each worker, and one that commits.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, select_biased, unbounded};
use tokio::runtime::Runtime;

use super::action::{Action, Event, Job, JobPriority, MakeWorker, WorkerGroup, WorkerKind};
use super::threaded::CoreInput;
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

/// A group's jobs. The worker that takes a `None` exits.
struct Lines {
    in_turn: (Sender<Option<Job>>, Receiver<Option<Job>>),
    urgent: (Sender<Option<Job>>, Receiver<Option<Job>>),
}

pub(in crate::runtime) struct Threads {
    outbox: Outbox,
    groups: BTreeMap<WorkerGroup, Lines>,
    commits: Option<Sender<Commit>>,
    /// The threads that have the store open.
    store_users: Vec<JoinHandle<()>>,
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
            commits: None,
            store_users: Vec::new(),
            reactor: reactor(processors.min(MAX_IO_THREADS))?.into(),
        })
    }

    /// Returns what came of the action, if that is known at once.
    pub fn carry_out(&mut self, action: Action) -> Option<Event> {
        let begun = match action {
            Action::Commit(commit) if commit.is_lone => return Some(commit.run()),
            Action::Commit(commit) => self.commit(commit),
            Action::Spawn(group, make_worker) => self.spawn_worker(group, make_worker),
            Action::Stop(group) => Ok(_ = self.lines(group).in_turn.0.send(None)),
            Action::StopAll(node) => {
                self.groups.retain(|group, _| group.0 != node);
                self.store_users.retain(|thread| !thread.is_finished());
                Ok(())
            }
            Action::Await(_, job) => {
                let outbox = self.outbox.clone();
                self.reactor.spawn(async move { outbox.send(job.await) });
                Ok(())
            }
            Action::Work(group, JobPriority::Normal, job) => {
                Ok(_ = self.lines(group).in_turn.0.send(Some(job)))
            }
            Action::Work(group, JobPriority::Urgent, job) => {
                Ok(_ = self.lines(group).urgent.0.send(Some(job)))
            }
        };
        begun.err().map(Event::Failed)
    }

    fn lines(&mut self, group: WorkerGroup) -> &Lines {
        self.groups
            .entry(group)
            .or_insert_with(|| Lines { in_turn: unbounded(), urgent: unbounded() })
    }

    fn spawn(
        &self,
        name: &str,
        run: impl FnOnce(&Outbox) + Send + 'static,
    ) -> Result<JoinHandle<()>, Error> {
        let (outbox, reactor) = (self.outbox.clone(), self.reactor.clone());
        let guarded = move || {
            let _context = reactor.enter();
            if catch_unwind(AssertUnwindSafe(|| run(&outbox))).is_err() {
                let error = "a worker has hit a bug; what the host acknowledged is stored";
                outbox.send(Event::Failed(Error::failed(error)));
            }
        };
        let builder = thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
        builder.spawn(guarded).map_err(|error| no_thread(&error))
    }

    fn commit(&mut self, commit: Commit) -> Result<(), Error> {
        if self.commits.is_none() {
            let (sender, commits) = unbounded::<Commit>();
            let writer = self.spawn("writer", move |outbox| {
                commits.iter().for_each(|commit| outbox.send(commit.run()))
            })?;
            self.store_users.push(writer);
            self.commits = Some(sender);
        }
        if let Some(commits) = &self.commits {
            _ = commits.send(commit);
        }
        Ok(())
    }

    fn spawn_worker(&mut self, group: WorkerGroup, make_worker: MakeWorker) -> Result<(), Error> {
        let lines = self.lines(group);
        let (in_turn, urgent) = (lines.in_turn.1.clone(), lines.urgent.1.clone());
        let work = move |outbox: &Outbox| {
            let (worker, report) = make_worker();
            outbox.send(report);
            let Some(mut worker) = worker else { return };
            while let Ok(Some(job)) =
                select_biased! { recv(urgent) -> job => job, recv(in_turn) -> job => job }
            {
                let began = Instant::now();
                outbox.send(job(&mut worker, &|| began.elapsed()));
            }
        };
        let thread = self.spawn(&format!("{:?}", group.1).to_lowercase(), work)?;
        self.store_users.extend((group.1 == WorkerKind::Conveyor).then_some(thread));
        Ok(())
    }

    /// Stops every worker, and waits for those that have the store open. What it returns lives
    /// until the others have left too.
    pub fn finish(self) -> Weak<Runtime> {
        drop((self.groups, self.commits));
        self.store_users.into_iter().for_each(|thread| _ = thread.join());
        Arc::downgrade(&self.reactor)
    }
}
