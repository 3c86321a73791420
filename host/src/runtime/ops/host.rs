use std::sync::Arc;
use std::time::Duration;

use super::{Accepted, Offer};
use crate::connector::http::server::Outcome;
use crate::engine::backlog::Parcel;
use crate::engine::conveyor::Product;
use crate::engine::histogram::Histogram;
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::rows::NodeId;
use crate::message::millis;
use crate::runtime::core::lifecycle::Phase;
use crate::runtime::core::node::Nodes;
use crate::runtime::nodes::conveyor::placements::admit_awaited;
use crate::runtime::{Answer, Applied, Core, Error, Flow, NodeKind, Reply, Request, Scope, Status};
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

    fn apply(self, core: &mut Core, _: &mut Reply<Status>) -> Applied<Status> {
        Ok(Answer::Now(core.overview().status(&self)))
    }
}

/// What has been measured in this run, beyond the status.
#[derive(Clone, Copy, Debug)]
pub struct GetMeasurements;

pub struct Measurements {
    pub commit_times: Histogram,
    /// By sink.
    pub delivery_times: Vec<(String, Histogram)>,
    pub spans_dropped: u64,
}

impl Request for GetMeasurements {
    type Reply = Measurements;
    const SCOPE: Scope<Self> = Scope::LOCAL;
    const WHILE_STOPPING: bool = true;

    fn apply(self, core: &mut Core, _: &mut Reply<Measurements>) -> Applied<Measurements> {
        let sinks = core.nodes().iter().filter(|node| node.is_sink()).map(|sink| {
            (sink.name().to_owned(), sink.delivery_times.as_deref().cloned().unwrap_or_default())
        });
        Ok(Answer::Now(Measurements {
            delivery_times: sinks.collect(),
            spans_dropped: core.factory().exporter().map_or(0, |exporter| exporter.dropped()),
            commit_times: core.commits().times.lock().clone(),
        }))
    }
}

/// Fails unless the host takes new messages.
#[derive(Clone, Copy, Debug)]
pub struct CheckReady;

impl Request for CheckReady {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        match core.overview().disk.filter(|disk| disk.full) {
            _ if core.phase() != Phase::Running => Err(Error::Stopped),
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

    fn apply(self, core: &mut Core, _: &mut Reply<String>) -> Applied<String> {
        let node = core.nodes().get(&self.node);
        Ok(Answer::Now(node.map_or(self.node, |node| node.first_name().to_owned())))
    }
}

/// The store, for work on it as a whole, which must not hold up the core.
#[derive(Clone, Copy, Debug)]
pub struct GetStore;

impl Request for GetStore {
    type Reply = Arc<Store>;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, _: &mut Reply<Arc<Store>>) -> Applied<Arc<Store>> {
        let store = Some(core.store().clone()).filter(|store| store.is_durable());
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

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        core.stop(core.now().saturating_add(millis(self.grace)));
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
    /// Gets what comes of the one message, if the source has a `reply`.
    pub answer: Reply<Outcome>,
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

    fn apply(self, core: &mut Core, _: &mut Reply<Accepted>) -> Applied<Accepted> {
        let id = core.nodes().open_source(&self.source)?;
        self.offer.check()?;
        core.require_room(&self.source, &self.offer)?;
        if core.change(id, |cx| cx.capacity_downstream())? == 0
            && !core.nodes()[id].is_resend(&self.offer)
        {
            let error = format!("the nodes after `{}` are full; send it again later", self.source);
            return Err(Error::Full { error, refused: (0..self.offer.batch.len()).collect() });
        }
        let reply = core.nodes()[id].http_source().and_then(|spec| spec.reply.as_ref());
        let from = reply.and_then(|reply| core.nodes().id(&reply.from));
        let intake = core.change(id, |cx| {
            let mut intake = cx.node.take_in(self.offer, (cx.now, cx.now), cx.rows);
            cx.spans().originate(&mut intake.fresh);
            cx.node.count_passing(intake.accepted.accepted);
            cx.show(Flow::In, &intake.fresh);
            if let Some((request, from)) = intake.fresh.iter().next().zip(from) {
                cx.replies.expect(request.id, from, self.answer);
            }
            intake
        })?;
        let (accepted, chain) = (intake.accepted, core.nodes()[id].chain_of(DEFAULT_OUTPUT));
        let conveyor = match &chain[..] {
            [only] => core.nodes().get(&only.node).filter(|node| node.driver.conveyor().is_some()),
            _ => None,
        };
        match conveyor.map(|node| node.id).filter(|_| self.product.is_awaited()) {
            Some(conveyor) => {
                core.change(conveyor, |cx| admit_awaited(cx, intake, self.product))?
            }
            None => core.deliver_fetched(id, &chain, Parcel::new(intake.fresh))?,
        }
        Ok(Answer::Durable(accepted))
    }
}
