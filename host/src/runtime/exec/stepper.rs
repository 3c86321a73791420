//! Runs the core on the caller's thread and a fake clock, so that a seed fixes all that happens.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crossbeam_channel::Receiver;
use tokio::runtime::Runtime;

use super::action::{Action, AnyWorker, Event, Job, JobPriority, WorkerGroup};
use super::threaded::{CoreInput, TellEnd};
use super::threads;
use crate::message::{Millis, millis};
use crate::runtime::core::commit::Commit;
use crate::runtime::core::lifecycle::Phase;
use crate::runtime::{Core, End, Error, Handle, Options, Plan, Summary};
use crate::store::Store;

/// More steps than this without coming to rest is a livelock.
const MAX_STEPS: usize = 10_000_000;

#[derive(Default)]
struct Bench {
    workers: VecDeque<AnyWorker>,
    jobs: VecDeque<Job>,
    /// What has come of its jobs, which the core has yet to hear.
    events: VecDeque<Event>,
}

/// A host without threads. Nothing happens between calls.
///
/// Each step does one thing that a thread could do next, chosen by the seed.
pub struct Stepper {
    plan: Plan,
    options: Options,
    core: Core,
    now: Millis,
    random: fastrand::Rng,
    groups: BTreeMap<WorkerGroup, Bench>,
    /// The time as the job that runs sees it.
    job_clock: Arc<AtomicI64>,
    jobs_run: u64,
    /// What has come of the jobs that take time, each with the time at which it ends.
    slow: Vec<(Millis, WorkerGroup, Event)>,
    commit: Option<Commit>,
    mailbox: (Handle, Receiver<CoreInput>, TellEnd),
    reactor: Runtime,
}

impl Stepper {
    /// Starts every node, and does no work yet. It must not be called from async code.
    pub fn start(
        plan: Plan,
        store: Arc<Store>,
        options: Options,
        now: Millis,
        seed: u64,
    ) -> Result<Self, Error> {
        let (core, reactor) =
            (Core::load(&plan, store, options.clone(), now)?.audited(), threads::reactor(1)?);
        let (random, mailbox) = (fastrand::Rng::with_seed(seed), Handle::new(plan.graph.clone()));
        let mut stepper = Self {
            plan,
            options,
            core,
            now,
            random,
            groups: BTreeMap::new(),
            job_clock: Arc::default(),
            jobs_run: 0,
            slow: Vec::new(),
            commit: None,
            mailbox,
            reactor,
        };
        stepper.begin().map(|()| stepper)
    }

    fn begin(&mut self) -> Result<(), Error> {
        self.mailbox.2.send_replace(None);
        while self.core.phase() == Phase::Starting {
            self.step();
        }
        match self.summary().map(|summary| summary.end) {
            Some(End::Failed(error)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Loses all that is not committed, and starts again from the store after `downtime`. Its
    /// handles stay good, and the requests that were not answered get [`Error::Stopped`].
    pub fn crash(&mut self, downtime: Duration) -> Result<(), Error> {
        self.restart(self.core.store().clone(), downtime)
    }

    /// The same, from another store.
    pub fn restart(&mut self, store: Arc<Store>, downtime: Duration) -> Result<(), Error> {
        (self.groups, self.slow, self.commit) = (BTreeMap::new(), Vec::new(), None);
        self.mailbox.1.try_iter().for_each(drop);
        self.skip(downtime);
        self.core = Core::load(&self.plan, store, self.options.clone(), self.now)?.audited();
        self.begin()
    }

    /// What is sent through it is applied at the next step.
    pub fn handle(&self) -> &Handle {
        &self.mailbox.0
    }

    pub fn now(&self) -> Millis {
        self.now
    }

    /// Sets `clock` to the time before each job. A job that moves it on takes that long: it runs at
    /// once, but the core hears of it only then.
    pub fn share_clock(&mut self, clock: Arc<AtomicI64>) {
        self.job_clock = clock;
    }

    pub fn has_slow_jobs(&self) -> bool {
        !self.slow.is_empty()
    }

    pub fn jobs_run(&self) -> u64 {
        self.jobs_run
    }

    /// How many times the core has polled a node since it last started.
    pub fn nodes_polled(&self) -> u64 {
        self.core.nodes_polled()
    }

    /// How the run has ended, once it has.
    pub fn summary(&self) -> Option<Summary> {
        self.core.summary()
    }

    /// Steps until `future` is ready. `None` means that the host came to rest first.
    pub fn run<T>(&mut self, future: impl Future<Output = T>) -> Option<T> {
        let (mut future, mut is_moving) = (pin!(future), true);
        for _ in 0..MAX_STEPS {
            match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(value) => return Some(value),
                Poll::Pending if is_moving || !self.mailbox.1.is_empty() => is_moving = self.step(),
                Poll::Pending => break,
            }
        }
        None
    }

    /// Returns whether there may be more to do at the present time.
    pub fn step(&mut self) -> bool {
        let reactor = self.reactor.handle().clone();
        let _context = reactor.enter();
        while self.core.phase() != Phase::Starting
            && let Ok(CoreInput::Request(event)) = self.mailbox.1.try_recv()
        {
            self.core.handle(event, self.now);
        }
        if let Some(plan) = self.core.started_plan() {
            self.handle().set_graph(plan.graph.clone());
            self.plan = plan;
            self.core.handle(Event::Replanned(Ok(())), self.now);
        }
        for action in self.core.advance(self.now) {
            self.take(action);
        }
        if let Some(summary) = self.summary() {
            self.core.release_callers();
            self.mailbox.2.send_replace(Some(Arc::new(summary)));
            return false;
        }
        for (_, group, event) in self.slow.extract_if(.., |(end, ..)| *end <= self.now) {
            self.groups.entry(group).or_default().events.push_back(event);
        }
        let working =
            self.groups.iter().filter(|(_, it)| !it.jobs.is_empty() && !it.workers.is_empty());
        let reporting = self.groups.iter().filter(|(_, it)| !it.events.is_empty());
        let mut choices: Vec<_> = working.map(|(group, _)| Some((*group, true))).collect();
        choices.extend(
            reporting
                .map(|(group, _)| Some((*group, false)))
                .chain(self.commit.is_some().then_some(None)),
        );
        let Some(choice) = self.random.choice(choices) else {
            return self.core.next_wake() <= self.now;
        };
        let event = match choice {
            None => self.commit.take().map(Commit::run),
            Some((group, true)) => {
                self.run_job(group, |it| it.groups.get_mut(&group)?.work(&mut it.random));
                None
            }
            Some((group, false)) => {
                self.groups.get_mut(&group).and_then(|bench| bench.report(&mut self.random))
            }
        };
        event.into_iter().for_each(|event| self.core.handle(event, self.now));
        true
    }

    fn run_job(&mut self, group: WorkerGroup, job: impl FnOnce(&mut Self) -> Option<Event>) {
        self.job_clock.store(self.now, Relaxed);
        self.jobs_run += 1;
        let Some(event) = job(self) else { return };
        match self.job_clock.load(Relaxed) {
            end if end > self.now => self.slow.push((end, group, event)),
            _ => self.groups.entry(group).or_default().events.push_back(event),
        }
    }

    fn take(&mut self, action: Action) {
        match action {
            Action::Commit(commit) => self.commit = Some(commit),
            Action::Spawn(group, make_worker) => {
                let (bench, (worker, report)) =
                    (self.groups.entry(group).or_default(), make_worker());
                bench.workers.extend(worker);
                bench.events.push_back(report);
            }
            Action::Stop(group) => _ = self.groups.entry(group).or_default().workers.pop_back(),
            Action::StopAll(node) => {
                self.groups.retain(|group, _| group.0 != node);
                self.slow.retain(|(_, group, _)| group.0 != node);
            }
            Action::Await(group, job) => self.run_job(group, |it| Some(it.reactor.block_on(job))),
            Action::Work(group, JobPriority::Normal, job) => {
                self.groups.entry(group).or_default().jobs.push_back(job)
            }
            Action::Work(group, JobPriority::Urgent, job) => {
                self.groups.entry(group).or_default().jobs.push_front(job)
            }
        }
    }

    /// Steps until nothing more happens at the present time.
    ///
    /// # Panics
    /// If the host never comes to rest.
    pub fn settle(&mut self) {
        self.advance(Duration::ZERO);
    }

    /// Moves the clock on, stopping at each time when something is due.
    pub fn advance(&mut self, duration: Duration) {
        assert!(self.advance_within(duration, MAX_STEPS), "the host does not come to rest");
    }

    /// The same. It returns false if at some time the host has not come to rest after `steps`.
    pub fn advance_within(&mut self, duration: Duration, steps: usize) -> bool {
        let until = self.now.saturating_add(millis(duration));
        while (0..steps).any(|_| !self.step()) {
            if self.now >= until || self.core.phase() == Phase::Stopped {
                return true;
            }
            let ends = self.slow.iter().map(|(end, ..)| *end);
            self.now = ends.fold(self.core.next_wake(), Millis::min).clamp(self.now + 1, until);
        }
        false
    }

    /// Sets the clock, forwards or back, as an administrator might.
    pub fn set_clock(&mut self, now: Millis) {
        self.now = now;
    }

    /// Moves the clock on, and lets nothing happen meanwhile.
    pub fn skip(&mut self, duration: Duration) {
        self.now = self.now.saturating_add(millis(duration));
    }
}

impl Bench {
    /// Has a worker do a job.
    fn work(&mut self, random: &mut fastrand::Rng) -> Option<Event> {
        let (mut worker, job) = (self.workers.pop_front()?, self.jobs.pop_front()?);
        // Batches are sized by the time that they take, so this makes them vary.
        let took = Duration::from_micros(1 << random.u32(6..14));
        let event = job(&mut worker, &|| took);
        self.workers.push_back(worker);
        Some(event)
    }

    /// An event for the core. Parallel workers can finish in any order.
    fn report(&mut self, random: &mut fastrand::Rng) -> Option<Event> {
        self.events.remove(random.usize(..self.events.len().min(self.workers.len().max(1))))
    }
}
