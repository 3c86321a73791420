//! Which requests a cluster has a say in. One that names that scope compiles only once it is in the
//! list here, and the list only once the cluster can route it.

use std::sync::Arc;

use super::*;
use crate::runtime::{Pending, Plan, Request};

/// Where a request goes on a host that is in a cluster.
pub struct Scope<R: Request>(pub(in crate::runtime) Option<Routing<R>>);

type Routing<R> = fn(Arc<dyn Router>, R) -> Pending<<R as Request>::Reply>;

impl<R: Request> Scope<R> {
    /// To the core that it is sent to, as it can concern no shared node elsewhere.
    pub const LOCAL: Self = Self(None);

    /// To the cluster, which sends it to this host, to one partition or to all, and joins the answers.
    pub(crate) const fn cluster() -> Self
    where
        dyn Router: Route<R>,
    {
        Self(Some(|router, request| router.route(request)))
    }
}

pub(crate) trait Route<R: Request> {
    fn route(self: Arc<Self>, request: R) -> Pending<R::Reply>;
}

macro_rules! router {
    ($($request:ty),*) => {
        /// Takes the requests that this host's core cannot answer alone.
        pub(crate) trait Router: Send + Sync $(+ Route<$request>)* {
            /// The host has reloaded.
            fn replan(&self, plan: Plan);
        }
    };
}

router! {
    PlaceParts, Put, Submit, Take, Settle, ExtendLease, Claim, Peek, Watch, GetQueue, ListQueues,
    MarkError, ResolveError, ReadHalts, ResolveShown, DeleteQueue, Command, Suspend, SetResultConsumers, SetScrapConsumers,
    ListConsumers, Explain, SearchBuilds, ListHeld, OpenTap, ListScrap, ReplayScrap, DropScrap,
    ListNeighbours, ReadHeld, Diagnose, GetStatus, CheckReady, Stop, TuneLooper
}
