use std::sync::Arc;
use std::time::Duration;

use super::{Accepted, Offer};
use crate::engine::backlog::Parcel;
use crate::engine::conveyor::Product;
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::rows::NodeId;
use crate::message::millis;
use crate::runtime::core::lifecycle::Phase;
use crate::runtime::core::node::Nodes;
use crate::runtime::{Answer, Core, Error, Flow, NodeKind, Reply, Request, Scope, Status};
use crate::store::Store;

#[derive(Clone, Debug, Default)]
pub struct GetStatus {
    /// The most queues that are not in the config: the halted first, and then the fullest.
    pub max_queues: Option<usize>,
    /// Of those queues, only the ones with this in their names.
    pub contains: Option<String>,
    /// The books count from the host's start, and not from the store's.
    pub this_run: bool,
}

impl Request for GetStatus {
    type Reply = Status;
    const SCOPE: Scope<Self> = Scope::cluster();
    const WHILE_STOPPING: bool = true;

    fn apply(self, core: &mut Core, _: &mut Reply<Status>) -> Result<Answer<Status>, Error> {
        Ok(Answer::Now(core.overview().status(&self)))
    }
}

/// Fails unless the host takes new messages.
#[derive(Clone, Copy, Debug)]
pub struct CheckReady;

impl Request for CheckReady {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Result<Answer<()>, Error> {
        match core.disk_space.status().filter(|disk| disk.full) {
            _ if core.phase != Phase::Running => Err(Error::Stopped),
            Some(disk) => Err(Error::DiskFull { error: disk.problem() }),
            None => Ok(Answer::Now(())),
        }
    }
}

/// The name that a node's ids derive from.
#[derive(Clone, Debug)]
pub struct GetFirstName {
    pub node: String,
}

impl Request for GetFirstName {
    type Reply = String;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn node(&self) -> Option<&str> {
        Some(&self.node)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<String>) -> Result<Answer<String>, Error> {
        let node = core.nodes.get(&self.node);
        Ok(Answer::Now(node.map_or(self.node, |node| node.first_name().to_owned())))
    }
}

/// The store, for work on it as a whole, which must not hold up the core.
#[derive(Clone, Copy, Debug)]
pub struct GetStore;

impl Request for GetStore {
    type Reply = Arc<Store>;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(
        self,
        core: &mut Core,
        _: &mut Reply<Arc<Store>>,
    ) -> Result<Answer<Arc<Store>>, Error> {
        let store = Some(core.write_set.store().clone()).filter(|store| store.is_durable());
        store.map(Answer::Now).ok_or_else(|| Error::not_found("this host has no store"))
    }
}

/// Begins a stop. For as long as `grace`, open builds may finish, and callers may open no more.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stop {
    pub grace: Duration,
}

impl Request for Stop {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::cluster();
    const WHILE_STOPPING: bool = true;
    const WITHOUT_STORE: bool = true;

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Result<Answer<()>, Error> {
        core.stop(core.now.saturating_add(millis(self.grace)));
        Ok(Answer::Now(()))
    }
}

/// Lets messages in at a source, as if it had read them. It is refused when there is no room.
#[derive(Debug)]
pub struct Submit {
    pub source: String,
    pub offer: Offer,
    /// Gets the product of the first message's build, if the source feeds just a conveyor.
    pub product: Reply<Product>,
}

impl Nodes {
    /// The source of this name, if it may take messages.
    pub(super) fn open_source(&self, name: &str) -> Result<NodeId, Error> {
        let id = self.configured(name, NodeKind::Source)?;
        match self.unmet_need(&self[id]) {
            Some((retry, _)) => Err(Error::conflict(format!("`{name}` needs the retry `{retry}`"))),
            None => Ok(id),
        }
    }
}

impl Request for Submit {
    type Reply = Accepted;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.source)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<Accepted>) -> Result<Answer<Accepted>, Error> {
        let id = core.nodes.open_source(&self.source)?;
        self.offer.check()?;
        core.disk_space.require_room(
            core.nodes.get(&self.source),
            &self.offer,
            &core.write_set,
            core.now,
        )?;
        if core.capacity_downstream(id) == 0 && !core.nodes[id].is_resend(&self.offer) {
            let error = format!("the nodes after `{}` are full; send it again later", self.source);
            return Err(Error::Full { error, refused: (0..self.offer.batch.len()).collect() });
        }
        let node = &mut core.nodes[id];
        let intake = node.take_in(self.offer, (core.now, core.now), &mut core.write_set);
        let accepted = intake.accepted;
        node.count_passing(accepted.accepted);
        let chain = node.route(DEFAULT_OUTPUT).cloned().unwrap_or_default();
        core.taps.show(&core.nodes[id], Flow::In, &intake.fresh);
        let conveyor = match &chain[..] {
            [only] => core.nodes.get(&only.node).filter(|node| node.driver.conveyor().is_some()),
            _ => None,
        };
        match conveyor.map(|node| node.id).filter(|_| self.product.is_awaited()) {
            Some(conveyor) => core.load_awaited(conveyor, intake, self.product)?,
            None => core.deliver_fetched(id, &chain, Parcel::new(intake.fresh))?,
        }
        Ok(Answer::Durable(accepted))
    }
}
