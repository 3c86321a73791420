//! Runs the core on threads and the real clock.

mod commit_delay;
mod outage;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use parking_lot::RwLock;
use tokio::sync::watch;

use self::commit_delay::CommitDelay;
use self::outage::Aftermath;
use super::action::Event;
use super::threads::{Outbox, Threads, no_thread};
use crate::config::Graph;
use crate::message::Millis;
use crate::runtime::core::lifecycle::Phase;
use crate::runtime::core::requests::event_of;
use crate::runtime::ports::Ports;
use crate::runtime::remote::relay::clear_relays;
use crate::runtime::request::failing_with;
use crate::runtime::{
    Core, End, Error, Mode, Options, Pending, Plan, Reply, Request, Router, Summary, channel,
};
use crate::store::Store;

/// The most events between two passes, so that a flood of requests still gets its commits.
const MAX_EVENTS: usize = 1024;
/// The longest sleep, so that a change of the system's clock is noticed.
const MAX_SLEEP_MILLIS: Millis = 1000;

pub fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

pub(in crate::runtime) enum CoreInput {
    Request(Event),
    /// From a worker of the core with this number.
    Outcome(u64, Event),
}

/// Reaches a running host. It is cheap to clone, and does not keep the host running.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    router: OnceLock<Weak<dyn Router>>,
    input: Sender<CoreInput>,
    graph: RwLock<Arc<Graph>>,
    addresses: RwLock<BTreeMap<String, SocketAddr>>,
    ended: watch::Receiver<Option<Arc<Summary>>>,
}

impl Shared {
    fn router(&self) -> Option<Arc<dyn Router>> {
        self.router.get()?.upgrade()
    }
}

pub(in crate::runtime) type TellEnd = watch::Sender<Option<Arc<Summary>>>;

impl Handle {
    pub(in crate::runtime) fn new(graph: Arc<Graph>) -> (Self, Receiver<CoreInput>, TellEnd) {
        let ((input, received), (tell_end, ended)) = (unbounded(), watch::channel(None));
        (
            Self(Arc::new(Shared {
                router: OnceLock::new(),
                input,
                graph: RwLock::new(graph),
                addresses: RwLock::default(),
                ended,
            })),
            received,
            tell_end,
        )
    }

    /// Sends a request at once. Those that one thread sends are applied in that order.
    pub fn send<R: Request>(&self, request: R) -> Pending<R::Reply> {
        match R::SCOPE.0.zip(self.0.router()) {
            Some((route, router)) => route(router, request),
            None => self.send_here(request),
        }
    }

    pub(crate) fn route_by(&self, router: Weak<dyn Router>) {
        _ = self.0.router.set(router);
    }

    /// Sends a request to this host's own core.
    pub(crate) fn send_here<R: Request>(&self, request: R) -> Pending<R::Reply> {
        let (event, pending) = event_of(request);
        _ = self.0.input.send(CoreInput::Request(event));
        pending
    }

    pub(super) fn set_graph(&self, graph: Arc<Graph>) {
        *self.0.graph.write() = graph;
    }

    pub fn graph(&self) -> Arc<Graph> {
        self.0.graph.read().clone()
    }

    pub fn address_of(&self, source: &str) -> Option<SocketAddr> {
        self.0.addresses.read().get(source).copied()
    }

    pub fn has_ended(&self) -> bool {
        self.0.ended.borrow().is_some()
    }

    /// Waits until the run has ended and the store is closed.
    pub async fn ended(&self) -> Arc<Summary> {
        let mut ended = self.0.ended.clone();
        ended
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|summary| summary.clone())
            .unwrap_or_default()
    }
}

/// Starts a host on threads of its own. The answer comes once every node has started, or once
/// the host has failed to start and has closed its store.
pub fn start(plan: Plan, store: Arc<Store>, options: Options) -> (Handle, Pending<()>) {
    let (handle, input, tell_end) = Handle::new(plan.graph.clone());
    let shared = handle.0;
    let (mut started, pending) = channel();
    let mut driver = Driver {
        shared: shared.clone(),
        input,
        held: VecDeque::new(),
        store,
        options,
        serial: 0,
        aftermath: Aftermath::default(),
        ports: Ports::default(),
    };
    let run = move || {
        let ran = catch_unwind(AssertUnwindSafe(|| driver.run_through_outages(plan, &mut started)));
        let summary = ran.unwrap_or_else(|_| {
            failure(Error::failed("the host has hit a bug; what it acknowledged is stored"))
        });
        drop(driver);
        started.send(Err(error_of(&summary)));
        tell_end.send_replace(Some(Arc::new(summary)));
    };
    match thread::Builder::new().name("core".into()).spawn(run) {
        Ok(_) => (Handle(shared), pending),
        Err(error) => (Handle(shared), Pending::ready(Err(no_thread(&error)))),
    }
}

fn failure(error: Error) -> Summary {
    Summary { end: End::Failed(error), ..Summary::default() }
}

fn error_of(summary: &Summary) -> Error {
    match &summary.end {
        End::Failed(error) => error.clone(),
        _ => Error::Stopped,
    }
}

struct Driver {
    shared: Arc<Shared>,
    input: Receiver<CoreInput>,
    /// What came while no core could take it.
    held: VecDeque<CoreInput>,
    store: Arc<Store>,
    options: Options,
    serial: u64,
    aftermath: Aftermath,
    /// It is dropped after the inputs, whose senders it can then tell that the host has stopped.
    ports: Ports,
}

impl Driver {
    /// Runs one core to its end. `plan` follows its reloads.
    fn run(&mut self, plan: &mut Plan, started: &mut Reply<()>) -> Summary {
        let (mut core, mut threads) = match self.load(plan) {
            Ok(both) => both,
            Err(error) => return failure(error),
        };
        let (mut began, mut commit_delay) = (false, CommitDelay::default());
        loop {
            let mut has_news = false;
            for action in core.advance(now()) {
                let (callers, started) = (action.callers(), Instant::now());
                if let Some(event) = threads.carry_out(action) {
                    commit_delay.handle_commit(callers, self.input.len(), started, Instant::now());
                    core.handle(event, now());
                    has_news = true;
                }
            }
            if let Some(summary) = core.summary() {
                let was_ending = began && !core.is_cut_short();
                self.aftermath = Aftermath { was_ending, workers: threads.finish() };
                if let End::Failed(error @ Error::Store { .. }) = &summary.end {
                    failing_with(error.clone(), || drop(core));
                }
                return summary;
            }
            if !began && core.phase() != Phase::Starting {
                began = true;
                self.serve(&plan.graph);
                started.take().send(Ok(()));
            }
            if let Some(next) = core.started_plan() {
                let outcome = self.replan(plan, next);
                core.handle(Event::Replanned(outcome), now());
            }
            let mut timeout = if has_news {
                commit_delay.timeout(Instant::now)
            } else {
                let sleep = core.next_wake().saturating_sub(now()).clamp(0, MAX_SLEEP_MILLIS);
                Duration::from_millis(sleep.unsigned_abs())
            };
            for _ in 0..MAX_EVENTS {
                let held = self.held.pop_front_if(|_| began);
                let Some(input) = held.or_else(|| self.receive(timeout)) else { break };
                commit_delay.handle_request();
                timeout = commit_delay.timeout(Instant::now);
                match input {
                    CoreInput::Outcome(serial, event) if serial == self.serial => {
                        core.handle(event, now())
                    }
                    CoreInput::Outcome(..) => {}
                    CoreInput::Request(event) if began => core.handle(event, now()),
                    request => self.held.push_back(request),
                }
            }
            commit_delay.end();
        }
    }

    fn load(&mut self, plan: &Plan) -> Result<(Core, Threads), Error> {
        self.serial += 1;
        self.bind(&plan.graph)?;
        let mut core = Core::load(plan, self.store.clone(), self.options.clone(), now())?;
        clear_relays(&mut core)?;
        Ok((core, Threads::new(Outbox { input: self.shared.input.clone(), serial: self.serial })?))
    }

    fn bind(&mut self, graph: &Graph) -> Result<(), Error> {
        // A run that ends with its input could not wait for senders.
        if self.options.mode == Mode::Serve { self.ports.bind(graph) } else { Ok(()) }
    }

    /// Shows `graph` to clients, and opens its ports to senders.
    fn serve(&self, graph: &Arc<Graph>) {
        let handle = Handle(self.shared.clone());
        handle.set_graph(graph.clone());
        *self.shared.addresses.write() = self.ports.serve(graph, &handle);
    }

    /// Moves the ports and the cluster from `plan` to `next`, unless a port is taken.
    fn replan(&mut self, plan: &mut Plan, next: Plan) -> Result<(), Error> {
        let bound = self.bind(&next.graph);
        if bound.is_ok() {
            *plan = next;
        } else if let Err(error) = self.bind(&plan.graph) {
            tracing::error!("{error}");
        }
        self.serve(&plan.graph);
        if let Some(router) = self.shared.router().filter(|_| bound.is_ok()) {
            router.replan(plan.clone());
        }
        bound
    }

    fn receive(&self, timeout: Duration) -> Option<CoreInput> {
        if timeout.is_zero() {
            self.input.try_recv().ok()
        } else {
            self.input.recv_timeout(timeout).ok()
        }
    }
}
