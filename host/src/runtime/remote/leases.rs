//! Stations that stand for a node of another core. They keep their messages, and lend them to
//! whoever can take them there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Kind;
use crate::engine::backlog::{NEVER, Seq};
use crate::engine::clock::set_back;
use crate::engine::lanes::KeyChoice;
use crate::engine::pipeline::Capabilities;
use crate::engine::roles::{Fault, FaultKind};
use crate::engine::rows::{NodeId, Stored};
use crate::engine::settings::{OnFailure, Order, Policy, WorkSettings};
use crate::message::{Batch, Millis, millis};
use crate::runtime::core::node::hidden_name;
use crate::runtime::nodes::pool::PoolMode;
use crate::runtime::{Answer, Core, Error, Reply, Request};

/// The loans of one station that a borrower works on at once: one in hand, and the next.
const MAX_MOVING: usize = 2;
const MIN_LOAN: usize = 8;
const MAX_LOAN: usize = 16 << 10;
/// Loans are sized to take about this long, so that a slow node's work spreads over the hosts.
const LOAN_MILLIS: Millis = 1000;
/// How long a recall waits for loans, and how long it then keeps the messages in.
const RECALL_WAIT: Duration = Duration::from_secs(2);
const RECALL_MILLIS: Millis = 250;

/// The name of the station that stands for `node` in a partition.
pub(in crate::runtime) fn stand_in_name(node: &str) -> String {
    hidden_name(node, "shared")
}

/// What follows a node's name in the name that users see for its stand-in.
pub const STAND_IN: &str = "/shared";

/// What such a station is like. One that is `in_order` has one loan out at a time.
pub(in crate::runtime) fn lender_work(in_order: bool) -> (WorkSettings, Capabilities) {
    let settings = WorkSettings {
        workers: if in_order { 1 } else { 1 << 16 },
        order: if in_order { Order::Input } else { Order::Key },
        buffer: 2 * MAX_LOAN,
        // The node itself has done the trying.
        retry: Policy { attempts: Some(1), ..Policy::default() },
        ..WorkSettings::default()
    };
    (settings, Capabilities { sink: true, outward: true, bulk: true, ..Capabilities::default() })
}

struct Lent {
    pool: NodeId,
    job: u64,
    borrower: u64,
    count: usize,
    since: Millis,
    term: Millis,
    until: Millis,
    is_stuck: bool,
    /// The keys whose failing messages an operator is skipping.
    skipping: Option<KeyChoice>,
}

#[derive(Default)]
pub(in crate::runtime) struct Lending {
    loans: BTreeMap<u64, Lent>,
    sizes: BTreeMap<NodeId, usize>,
    /// Until these times, these stations lend nothing and want their loans back.
    recalls: BTreeMap<NodeId, Millis>,
    /// The same goes for all of them, for good.
    pub is_closed: bool,
}

impl Lending {
    pub fn has_loans(&self) -> bool {
        !self.loans.is_empty()
    }

    pub fn set_back(&mut self, by: Millis) {
        let ends = self.loans.values_mut().map(|loan| &mut loan.until);
        ends.chain(self.recalls.values_mut()).for_each(|until| set_back(until, by));
    }

    /// Whether a loan of `station` that [`Core::recall_failing`] has recalled is still out.
    pub fn awaits_failing(&self, pool: NodeId) -> bool {
        self.loans.values().any(|loan| loan.pool == pool && loan.skipping.is_some())
    }

    fn recalls(&self, pool: NodeId) -> bool {
        self.is_closed || self.recalls.contains_key(&pool)
    }

    fn learn(&mut self, loan: &Lent, now: Millis) {
        let size = self.sizes.entry(loan.pool).or_insert(MIN_LOAN);
        let took = usize::try_from(now - loan.since).unwrap_or(0).max(1);
        let fits = loan.count * LOAN_MILLIS as usize / took;
        *size = match took > LOAN_MILLIS as usize {
            true => fits.max(*size / 4),
            false => fits.min(loan.count * 8).max(*size),
        }
        .clamp(MIN_LOAN, MAX_LOAN);
    }
}

/// Waits for messages to take to other nodes. The answer is empty if none came in time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Borrow {
    pub borrower: u64,
    /// How long a loan lasts without a [`Repay`].
    pub term: Duration,
    pub wait: Duration,
    /// As many messages as keep the workers of any node busy.
    pub least: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loan {
    pub id: u64,
    /// Where its messages are going.
    pub node: String,
    pub seqs: Vec<Seq>,
    pub batch: Arc<Batch>,
}

impl Borrow {
    fn lend(&self, core: &mut Core, id: NodeId) -> Stored<Option<Loan>> {
        let driver = core.nodes[id].pool_driver.as_ref().expect("the node has a station");
        let (pool, lending) = (&driver.pool, &core.lending);
        let is_moving = |it: &&Lent| (it.pool, it.borrower) == (id, self.borrower) && !it.is_stuck;
        if !matches!(driver.mode, PoolMode::Lend)
            || pool.inbox.is_empty()
            || lending.recalls(id)
            || core.owes_notices(id)
            || lending.loans.values().filter(is_moving).count() >= MAX_MOVING
        {
            return Ok(None);
        }
        core.pass_result.awaits_commit |= pool.awaits_commit() && pool.busy_workers() == 0;
        let size = match pool.settings.order {
            Order::Input => MAX_LOAN,
            _ => lending.sizes.get(&id).map_or(MIN_LOAN, |size| *size).max(self.least),
        };
        let Some((job, batch)) = core.at_pool(id, |pool, cx| pool.lend(size, cx))? else {
            core.pass_result.wake_at(core.nodes[id].pool_driver().pool.next_wake(core.now));
            return Ok(None);
        };
        let (borrower, count, since, term) =
            (self.borrower, batch.len(), core.now, millis(self.term));
        let until = since + term;
        let lent = Lent {
            pool: id,
            job,
            borrower,
            count,
            since,
            term,
            until,
            is_stuck: false,
            skipping: None,
        };
        let node = &mut core.nodes[id];
        let loan = Loan {
            // A loan of an earlier owner must not name one of this.
            id: fastrand::u64(..),
            seqs: node.pool_driver().pool.lent(job).to_vec(),
            node: node.owner().to_owned(),
            batch,
        };
        core.lending.loans.insert(loan.id, lent);
        core.pass_result.go_again();
        Ok(Some(loan))
    }
}

impl Request for Borrow {
    type Reply = Vec<Loan>;

    fn apply(
        self,
        core: &mut Core,
        reply: &mut Reply<Vec<Loan>>,
    ) -> Result<Answer<Vec<Loan>>, Error> {
        core.start_long_poll(reply, self.wait, move |core, is_overdue| {
            let mut loans = Vec::new();
            for at in 0..core.pools.len() * usize::from(core.phase.takes_input()) {
                loans.extend(self.lend(core, core.pools[at])?);
            }
            Ok(if loans.is_empty() && !is_overdue { Answer::Later } else { Answer::Now(loans) })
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

/// What has become of some of a loan's messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub done: Vec<Seq>,
    pub failed: Vec<Failed>,
    /// They go back to their places.
    pub returned: Vec<Seq>,
    /// All the others wait behind a failure, so the borrower has room for another loan.
    pub is_stuck: bool,
}

/// Settles messages of a loan, and renews it for the rest. Sending it twice does no harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repay {
    pub loan: u64,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Terms {
    Renewed,
    /// What no worker has in hand is wanted back.
    Recalled,
    /// It is all settled, or has lapsed.
    Over,
    /// It is recalled, and what is failing of these keys counts as failed for good.
    Skipping(KeyChoice),
}

impl Core {
    fn return_lent(&mut self, pool: NodeId, job: u64, seqs: Vec<Seq>) -> Stored<()> {
        let fault = Fault::new(FaultKind::Deferred, "it was lent, and has come back");
        self.at_pool(pool, |it, cx| it.settle_lent(job, seqs, Some(&fault), cx))
    }

    /// If it becomes scrap, those who are told are the ones that the node at fault names.
    fn fail_lent(&mut self, pool: NodeId, job: u64, failed: Failed) -> Stored<()> {
        let Failed { seq, node, error } = failed;
        let is_here = node == self.nodes[pool].owner();
        let fault = Fault::failed(if is_here { error } else { format!("at `{node}`: {error}") });
        let lender = &mut self.nodes[pool];
        lender.pool_driver().pool.settings.on_failure =
            match lender.spec.as_ref().map(|it| &it.kind) {
                Some(Kind::Looper(looper)) if is_here => looper.work.on_failure,
                _ => OnFailure::Scrap,
            };
        let own = lender.scrap_route.clone();
        if let Some(route) = self.nodes.get(&stand_in_name(&node)).map(|it| it.scrap_route.clone())
        {
            self.nodes[pool].scrap_route = route;
        }
        self.at_pool(pool, |it, cx| it.settle_lent(job, vec![seq], Some(&fault), cx))?;
        self.nodes[pool].scrap_route = own;
        Ok(())
    }

    /// Recalls the loans that have these keys of `queue`, with word of what is failing. Returns
    /// their stations.
    pub(in crate::runtime) fn recall_failing(
        &mut self,
        queue: NodeId,
        keys: KeyChoice,
    ) -> Vec<NodeId> {
        let mut pools = Vec::new();
        for loan in self.lending.loans.values_mut() {
            let pool = &self.nodes[loan.pool].pool_driver().pool;
            // What goes to a shared node is only logged, and cannot fail.
            if pool.settings.order != Order::Input && pool.has_lent(loan.job, queue, keys) {
                loan.skipping = Some(keys);
                pools.push(loan.pool);
            }
        }
        pools
    }

    /// Takes back the loans that have lapsed.
    pub(in crate::runtime) fn serve_loans(&mut self) -> Stored<()> {
        let now = self.now;
        self.lending.recalls.retain(|_, until| *until > now);
        let lapsed = Vec::from_iter(self.lending.loans.extract_if(.., |_, it| it.until <= now));
        for (_, Lent { pool, job, .. }) in lapsed {
            let seqs = self.nodes[pool].pool_driver().pool.lent(job).to_vec();
            self.return_lent(pool, job, seqs)?;
        }
        let ends = self.lending.loans.values().map(|loan| &loan.until);
        self.pass_result
            .wake_at(*ends.chain(self.lending.recalls.values()).min().unwrap_or(&NEVER));
        Ok(())
    }
}

impl Request for Repay {
    type Reply = Terms;

    fn apply(self, core: &mut Core, _: &mut Reply<Terms>) -> Result<Answer<Terms>, Error> {
        let Some(mut lent) = core.lending.loans.remove(&self.loan) else {
            return Ok(Answer::Now(Terms::Over));
        };
        let (Lent { pool, job, .. }, Progress { done, failed, returned, is_stuck }) =
            (&lent, self.progress);
        let (pool, job, went_well) = (*pool, *job, failed.is_empty() && returned.is_empty());
        core.at_pool(pool, |it, cx| it.settle_lent(job, done, None, cx))?;
        failed.into_iter().try_for_each(|failed| core.fail_lent(pool, job, failed))?;
        core.return_lent(pool, job, returned)?;

        let lender = &core.nodes[pool].pool_driver().pool;
        if lender.lent(job).is_empty() {
            if went_well && !lent.is_stuck {
                core.lending.learn(&lent, core.now);
            }
            return Ok(Answer::Now(Terms::Over));
        }
        let is_recalled = lender.is_frozen(job) || core.lending.recalls(pool);
        (lent.until, lent.is_stuck) = (core.now + lent.term, is_stuck);
        let terms = if is_recalled { Terms::Recalled } else { Terms::Renewed };
        let terms = lent.skipping.map_or(terms, Terms::Skipping);
        core.lending.loans.insert(self.loan, lent);
        Ok(Answer::Now(terms))
    }
}

/// Has the loans of a queue's `to` come back and stay in for a moment, so that a caller can take
/// the true head.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recall {
    pub queue: String,
}

impl Request for Recall {
    type Reply = ();

    fn apply(self, core: &mut Core, reply: &mut Reply<()>) -> Result<Answer<()>, Error> {
        let Some(queue) = core.nodes.id(&self.queue) else { return Ok(Answer::Now(())) };
        let pools = core.nodes.ids(|node| node.upstream.contains(&queue));
        core.start_long_poll(reply, RECALL_WAIT, move |core, is_overdue| {
            let Lending { loans, recalls, .. } = &mut core.lending;
            recalls.extend(pools.iter().map(|&id| (id, core.now + RECALL_MILLIS)));
            core.pass_result.wake_at(core.now + RECALL_MILLIS);
            let is_out = loans.values().any(|loan| pools.contains(&loan.pool));
            Ok(if is_out && !is_overdue { Answer::Later } else { Answer::Now(()) })
        })
    }
}
