//! Proxies: pools that stand for a node of another core. They keep their messages, and lease them
//! to whoever can take them there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::relay::Relayed;
use crate::config::Kind;
use crate::engine::backlog::{NEVER, Seq};
use crate::engine::clock::set_back;
use crate::engine::lanes::KeyChoice;
use crate::engine::pipeline::{Capabilities, Delivery};
use crate::engine::roles::{Fault, FaultKind};
use crate::engine::rows::{NodeId, Stored};
use crate::engine::settings::{OnFailure, Order, Policy, WorkSettings};
use crate::message::{Batch, Millis, millis};
use crate::runtime::core::node::hidden_name;
use crate::runtime::nodes::pool::PoolMode;
use crate::runtime::{Answer, Applied, Core, Reply, Request, Scope};

/// The leases of one pool that a holder works on at once: one in hand, and the next.
const MAX_MOVING: usize = 2;
const MIN_LEASE_SIZE: usize = 8;
const MAX_LEASE_SIZE: usize = 16 << 10;
/// Leases are sized to take about this long, so that a slow node's work spreads over the hosts.
const LEASE_TARGET_MILLIS: Millis = 1000;
/// How long a [`Reclaim`] waits for leases, and how long it then keeps the messages in.
const RECLAIM_WAIT: Duration = Duration::from_secs(2);
const RECLAIM_MILLIS: Millis = 250;

/// The name of the pool that stands for `node` in a partition.
pub(in crate::runtime) fn proxy_name(node: &str) -> String {
    hidden_name(node, "shared")
}

/// What follows a node's name in the name that users see for its proxy.
pub const PROXY_SUFFIX: &str = "/shared";

/// The settings and capabilities of a proxy. One that is `in_order` has one lease out at a time.
pub(in crate::runtime) fn proxy_work(in_order: bool) -> (WorkSettings, Capabilities) {
    let settings = WorkSettings {
        workers: if in_order { 1 } else { 1 << 16 },
        order: if in_order { Order::Input } else { Order::Key },
        buffer: 2 * MAX_LEASE_SIZE,
        // The node itself has done the trying.
        retry: Policy { attempts: Some(1), ..Policy::default() },
        ..WorkSettings::default()
    };
    let delivery = Delivery::Bulk;
    (settings, Capabilities { sink: true, outward: true, delivery, ..Capabilities::default() })
}

struct GrantedLease {
    pool: NodeId,
    job: u64,
    holder: u64,
    count: usize,
    since: Millis,
    term: Millis,
    until: Millis,
    is_stuck: bool,
    /// The keys whose failing messages an operator is skipping.
    skipping: Option<KeyChoice>,
}

#[derive(Default)]
pub(in crate::runtime) struct RemoteLeases {
    leases: BTreeMap<u64, GrantedLease>,
    sizes: BTreeMap<NodeId, usize>,
    /// Until these times, these proxies grant no leases and want theirs back.
    reclaims: BTreeMap<NodeId, Millis>,
    /// The same goes for all of them, for good.
    is_closed: bool,
    /// The messages that a cluster has leased to this core, by lease.
    pub(super) relayed: BTreeMap<u64, Relayed>,
}

impl RemoteLeases {
    /// Grants no more leases, and wants the others back. Returns whether any is still out.
    pub fn revoke_all(&mut self) -> bool {
        self.is_closed = true;
        !self.leases.is_empty()
    }

    /// Ends the leases of a pool that is replaced. The next one leases their messages again.
    pub fn forget(&mut self, pool: NodeId) {
        self.leases.retain(|_, lease| lease.pool != pool);
    }

    pub fn set_back(&mut self, by: Millis) {
        let ends = self.leases.values_mut().map(|lease| &mut lease.until);
        ends.chain(self.reclaims.values_mut()).for_each(|until| set_back(until, by));
    }

    /// Whether a lease of `pool` that [`reclaim_failing`] has reclaimed is still out.
    pub fn awaits_failing(&self, pool: NodeId) -> bool {
        self.leases.values().any(|lease| lease.pool == pool && lease.skipping.is_some())
    }

    fn reclaims(&self, pool: NodeId) -> bool {
        self.is_closed || self.reclaims.contains_key(&pool)
    }

    fn learn(&mut self, lease: &GrantedLease, now: Millis) {
        let size = self.sizes.entry(lease.pool).or_insert(MIN_LEASE_SIZE);
        let took = usize::try_from(now - lease.since).unwrap_or(0).max(1);
        let fits = lease.count * LEASE_TARGET_MILLIS as usize / took;
        *size = match took > LEASE_TARGET_MILLIS as usize {
            true => fits.max(*size / 4),
            false => fits.min(lease.count * 8).max(*size),
        }
        .clamp(MIN_LEASE_SIZE, MAX_LEASE_SIZE);
    }
}

/// Waits for messages to take to other nodes. The answer is empty if none came in time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FetchLease {
    pub holder: u64,
    /// How long a lease lasts without an [`AckLease`].
    pub term: Duration,
    pub wait: Duration,
    /// As many messages as keep the workers of any node busy.
    pub least: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteLease {
    pub id: u64,
    /// Where its messages are going.
    pub node: String,
    pub seqs: Vec<Seq>,
    pub batch: Arc<Batch>,
}

impl FetchLease {
    fn lease_out(&self, core: &mut Core, id: NodeId) -> Stored<Option<RemoteLease>> {
        let driver = core.nodes()[id].driver.pool().expect("the node has a worker pool");
        let pool = &driver.pool;
        if driver.mode != PoolMode::Proxy || pool.inbox.is_empty() || core.owes_notices(id) {
            return Ok(None);
        }
        let (order, awaits_commit) =
            (pool.settings.order, pool.awaits_commit() && pool.busy_workers() == 0);
        let (now, remote_leases) = (core.now(), core.remote_leases());
        let is_moving =
            |it: &&GrantedLease| (it.pool, it.holder) == (id, self.holder) && !it.is_stuck;
        if remote_leases.reclaims(id)
            || remote_leases.leases.values().filter(is_moving).count() >= MAX_MOVING
        {
            return Ok(None);
        }
        let size = match order {
            Order::Input => MAX_LEASE_SIZE,
            _ => remote_leases.sizes.get(&id).map_or(MIN_LEASE_SIZE, |size| *size).max(self.least),
        };
        core.pass_result().awaits_commit |= awaits_commit;
        let Some((job, batch)) = core.at_pool(id, |pool, cx| pool.lease_out(size, cx))? else {
            let wake = core.node_mut(id).pool_driver().pool.next_wake(now);
            core.pass_result().wake_at(wake);
            return Ok(None);
        };
        let (holder, count, since, term) =
            (self.holder, batch.len(), core.now(), millis(self.term));
        let until = since + term;
        let leased = GrantedLease {
            pool: id,
            job,
            holder,
            count,
            since,
            term,
            until,
            is_stuck: false,
            skipping: None,
        };
        let node = core.node_mut(id);
        let lease = RemoteLease {
            // A lease of an earlier owner must not name one of this.
            id: fastrand::u64(..),
            seqs: node.pool_driver().pool.leased(job).to_vec(),
            node: node.owner().to_owned(),
            batch,
        };
        core.remote_leases().leases.insert(lease.id, leased);
        core.pass_result().go_again();
        Ok(Some(lease))
    }
}

impl Request for FetchLease {
    type Reply = Vec<RemoteLease>;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<Self::Reply>) -> Applied<Self::Reply> {
        core.start_long_poll(reply, self.wait, move |core, is_overdue| {
            let mut leases = Vec::new();
            if core.phase().takes_input() {
                for at in 0..core.nodes().pools.len() {
                    leases.extend(self.lease_out(core, core.nodes().pools[at])?);
                }
            }
            Ok(if leases.is_empty() && !is_overdue { Answer::Later } else { Answer::Now(leases) })
        })
    }
}

/// A message that has failed for good, at `node` or in what came of it there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failed {
    pub seq: Seq,
    pub node: String,
    pub error: String,
}

/// What has become of some of a lease's messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LeaseProgress {
    pub done: Vec<Seq>,
    pub failed: Vec<Failed>,
    /// They go back to their places.
    pub returned: Vec<Seq>,
    /// All the others wait behind a failure, so the holder has room for another lease.
    pub is_stuck: bool,
}

/// Settles messages of a lease, and renews it for the rest. Sending it twice does no harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AckLease {
    pub lease: u64,
    pub progress: LeaseProgress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Terms {
    Renewed,
    /// What no worker has in hand is wanted back.
    Reclaimed,
    /// It is all settled, or has lapsed.
    Over,
    /// It is reclaimed, and what is failing of these keys counts as failed for good.
    Skipping(KeyChoice),
}

fn return_leased(core: &mut Core, pool: NodeId, job: u64, seqs: Vec<Seq>) -> Stored<()> {
    let fault = Fault::new(FaultKind::Deferred, "it was lent, and has come back");
    core.at_pool(pool, |it, cx| it.settle_leased(job, seqs, Some(&fault), cx))
}

/// If it becomes scrap, those who are told are the ones that the node at fault names.
fn fail_leased(core: &mut Core, pool: NodeId, job: u64, failed: Failed) -> Stored<()> {
    let Failed { seq, node, error } = failed;
    let is_here = node == core.nodes()[pool].owner();
    let fault = Fault::failed(if is_here { error } else { format!("at `{node}`: {error}") });
    let origin = core.node_mut(pool);
    origin.pool_driver().pool.settings.on_failure = match origin.spec.as_ref().map(|it| &it.kind) {
        Some(Kind::Looper(looper)) if is_here => looper.work.on_failure,
        _ => OnFailure::Scrap,
    };
    let own = origin.scrap_route.clone();
    if let Some(route) = core.nodes().get(&proxy_name(&node)).map(|it| it.scrap_route.clone()) {
        core.node_mut(pool).scrap_route = route;
    }
    core.at_pool(pool, |it, cx| it.settle_leased(job, vec![seq], Some(&fault), cx))?;
    core.node_mut(pool).scrap_route = own;
    Ok(())
}

/// Reclaims the leases that have these keys of `queue`, with a report of what is failing.
/// Returns their pools.
pub(in crate::runtime) fn reclaim_failing(
    core: &mut Core,
    queue: NodeId,
    keys: KeyChoice,
) -> Vec<NodeId> {
    let leases = core.remote_leases().leases.iter();
    let mut leases = Vec::from_iter(leases.map(|(&id, lease)| (id, lease.pool, lease.job)));
    leases.retain(|&(_, pool, job)| {
        let pool = &core.node_mut(pool).pool_driver().pool;
        // What goes to a shared node is only logged, and cannot fail.
        pool.settings.order != Order::Input && pool.has_leased(job, queue, keys)
    });
    for (id, ..) in &leases {
        core.remote_leases().leases.entry(*id).and_modify(|lease| lease.skipping = Some(keys));
    }
    leases.into_iter().map(|(_, pool, _)| pool).collect()
}

pub(in crate::runtime) fn take_back_lapsed(core: &mut Core) -> Stored<()> {
    let now = core.now();
    core.remote_leases().reclaims.retain(|_, until| *until > now);
    let lapsed =
        Vec::from_iter(core.remote_leases().leases.extract_if(.., |_, it| it.until <= now));
    for (_, GrantedLease { pool, job, .. }) in lapsed {
        let seqs = core.node_mut(pool).pool_driver().pool.leased(job).to_vec();
        return_leased(core, pool, job, seqs)?;
    }
    let RemoteLeases { leases, reclaims, .. } = core.remote_leases();
    let ends = leases.values().map(|lease| &lease.until).chain(reclaims.values());
    let next = *ends.min().unwrap_or(&NEVER);
    core.pass_result().wake_at(next);
    Ok(())
}

impl Request for AckLease {
    type Reply = Terms;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, _: &mut Reply<Terms>) -> Applied<Terms> {
        let Some(mut leased) = core.remote_leases().leases.remove(&self.lease) else {
            return Ok(Answer::Now(Terms::Over));
        };
        let (GrantedLease { pool, job, .. }, LeaseProgress { done, failed, returned, is_stuck }) =
            (&leased, self.progress);
        let (pool, job, went_well) = (*pool, *job, failed.is_empty() && returned.is_empty());
        core.at_pool(pool, |it, cx| it.settle_leased(job, done, None, cx))?;
        failed.into_iter().try_for_each(|failed| fail_leased(core, pool, job, failed))?;
        return_leased(core, pool, job, returned)?;

        let (now, origin) = (core.now(), &core.node_mut(pool).pool_driver().pool);
        if origin.leased(job).is_empty() {
            if went_well && !leased.is_stuck {
                core.remote_leases().learn(&leased, now);
            }
            return Ok(Answer::Now(Terms::Over));
        }
        let is_reclaimed = origin.is_frozen(job) || core.remote_leases().reclaims(pool);
        (leased.until, leased.is_stuck) = (now + leased.term, is_stuck);
        let terms = if is_reclaimed { Terms::Reclaimed } else { Terms::Renewed };
        let terms = leased.skipping.map_or(terms, Terms::Skipping);
        core.remote_leases().leases.insert(self.lease, leased);
        Ok(Answer::Now(terms))
    }
}

/// Has the leases of a queue's `to` come back and stay in for a moment, so that a caller can take
/// the true head.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reclaim {
    pub queue: String,
}

impl Request for Reclaim {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<()>) -> Applied<()> {
        let Some(queue) = core.nodes().id(&self.queue) else { return Ok(Answer::Now(())) };
        let pools = core.nodes().ids(|node| node.upstream.contains(&queue));
        core.start_long_poll(reply, RECLAIM_WAIT, move |core, is_overdue| {
            let until = core.now() + RECLAIM_MILLIS;
            core.pass_result().wake_at(until);
            let RemoteLeases { leases, reclaims, .. } = core.remote_leases();
            reclaims.extend(pools.iter().map(|&id| (id, until)));
            let is_out = leases.values().any(|lease| pools.contains(&lease.pool));
            Ok(Answer::once(!is_out || is_overdue))
        })
    }
}
