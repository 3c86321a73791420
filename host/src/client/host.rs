use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Conveyor, Looper, Node, Queue, Queues, Retry, Scraps, Setup, registry};
use crate::runtime::ops::{CheckReady, GetStatus, ScrapFilter, Stop};
use crate::runtime::{End, Error, Handle, Pending, Request, Status, Summary};

/// A running host. Dropping it begins a clean stop; [`Host::stop`] also waits for that.
///
/// It has every method of a [`Client`].
pub struct Host(Client);

/// Reaches a running host. It is cheap to clone, and does not keep the host running.
#[derive(Clone)]
pub struct Client {
    pub(super) handle: Handle,
    /// What the host is running, and a reload reads again.
    pub(super) setup: Option<Arc<Mutex<Setup>>>,
}

impl Host {
    pub(super) fn new(handle: Handle, setup: Setup) -> Self {
        registry::add(&Client::of(&handle));
        Self(Client { handle, setup: Some(Arc::new(Mutex::new(setup))) })
    }

    pub fn client(&self) -> Client {
        self.0.clone()
    }

    /// Stops now. Open builds and waiting messages stay in the store, or without one become scrap.
    pub async fn stop(&self) -> Result<Arc<Summary>, Error> {
        self.stop_within(Duration::ZERO).await
    }

    /// Lets open builds finish for at most `grace`, and then stops. Meanwhile a caller's part for
    /// a new key is refused. [`Summary::builds_finished`] says whether they all did.
    pub async fn stop_within(&self, grace: Duration) -> Result<Arc<Summary>, Error> {
        self.begin_stop(grace);
        self.ended().await
    }
}

impl Deref for Host {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.begin_stop(Duration::ZERO);
    }
}

impl Client {
    /// A conveyor of the config.
    pub fn conveyor(&self, name: &str) -> Result<Conveyor, Error> {
        Conveyor::find(&self.handle, name)
    }

    /// A queue, which the first put makes if the config does not.
    pub fn queue(&self, name: &str) -> Queue {
        Queue::new(&self.handle, name)
    }

    /// All queues at once.
    pub fn queues(&self) -> Queues {
        Queues { handle: self.handle.clone() }
    }

    pub fn looper(&self, name: &str) -> Looper {
        Looper { handle: self.handle.clone(), name: name.into() }
    }

    pub fn retry(&self, name: &str) -> Retry {
        Retry { handle: self.handle.clone(), name: name.into() }
    }

    /// A node of any kind, to look into.
    pub fn node(&self, name: &str) -> Node {
        Node { handle: self.handle.clone(), name: name.into() }
    }

    /// A stage's durable state, to be narrowed down.
    pub fn state(&self, stage: &str) -> super::StageState {
        let (handle, stage) = (self.handle.clone(), stage.to_owned());
        super::StageState { handle, stage, chosen: Default::default() }
    }

    /// All scrap, to be narrowed down.
    pub fn scrap(&self) -> Scraps {
        Scraps { handle: self.handle.clone(), filter: ScrapFilter::default() }
    }

    /// Where an HTTP source listens, which tells the port if the config says 0.
    pub fn address_of(&self, source: &str) -> Option<SocketAddr> {
        self.handle.address_of(source)
    }

    pub fn status(&self) -> Pending<Status> {
        self.handle.send(GetStatus::default())
    }

    /// The status, with at most `max_queues` of the queues that are not in the config: the halted
    /// first, and then the fullest.
    pub fn overview(&self, max_queues: usize) -> Pending<Status> {
        self.handle.send(GetStatus { max_queues: Some(max_queues), ..GetStatus::default() })
    }

    /// Fails while the host takes no new messages: it is stopping, or its store is out or full.
    pub fn ready(&self) -> Pending<()> {
        self.handle.send(CheckReady)
    }

    /// Begins what [`Host::stop_within`] does, and returns at once.
    pub fn begin_stop(&self, grace: Duration) {
        drop(self.handle.send(Stop { grace }));
    }

    /// Waits until the run has ended and the store is closed. It fails if the run did.
    pub async fn ended(&self) -> Result<Arc<Summary>, Error> {
        let summary = self.handle.ended().await;
        if let End::Failed(error) = &summary.end { Err(error.clone()) } else { Ok(summary) }
    }

    pub(crate) fn send<R: Request>(&self, request: R) -> Pending<R::Reply> {
        self.handle.send(request)
    }

    #[doc(hidden)]
    pub fn of(handle: &Handle) -> Self {
        Self { handle: handle.clone(), setup: None }
    }

    #[doc(hidden)]
    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}
