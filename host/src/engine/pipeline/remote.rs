//! A pool whose work is done elsewhere leases its messages out, and settles them a few at a time.

use std::sync::Arc;

use hashbrown::HashSet;

use super::settle::Finished;
use super::{Job, PoolContext, WorkerPool};
use crate::engine::backlog::Seq;
use crate::engine::lanes::{KEYLESS, KeyChoice, LaneId, Lease, lane_for};
use crate::engine::roles::{Fault, Handled};
use crate::engine::rows::{NodeId, Stored};
use crate::engine::settings::Order;
use crate::message::{Batch, Id};

fn lanes_of<'a>(lease: &'a Lease, batch: &'a Batch) -> impl Iterator<Item = LaneId> + 'a {
    (0..batch.len()).map(|index| {
        lane_for(&lease.route, lease.tickets.get(index), Order::Key, || batch.get(index).key)
    })
}

impl WorkerPool {
    /// Makes a job of the next messages. Until they are settled, no other job gets later messages
    /// of their keys, and those without a key count as one key.
    pub fn lease_out(
        &mut self,
        max: usize,
        cx: &mut PoolContext<'_>,
    ) -> Stored<Option<(u64, Arc<Batch>)>> {
        let Some((id, _)) = self.lease(max, cx)? else { return Ok(None) };
        let job = self.jobs.get_mut(&id).expect("it was just leased");
        let batch = self.inbox.read(&job.lease.seqs, cx.rows)?.join();
        if job.exclusive {
            let keyless = lanes_of(&job.lease, &batch).find(|lane| lane.1 == KEYLESS);
            keyless.into_iter().for_each(|lane| self.lanes.occupy(&mut job.lease, lane));
        }
        Ok(Some((id, batch)))
    }

    /// How many messages its jobs have.
    pub fn leased_out(&self) -> usize {
        self.jobs.values().map(|job| job.lease.seqs.len()).sum()
    }

    /// The messages that a job still has. It is over when there are none.
    pub fn leased(&self, id: u64) -> &[Seq] {
        self.jobs.get(&id).map_or(&[], |job| &job.lease.seqs)
    }

    /// Whether a job has messages of these keys of `queue`.
    pub fn has_leased(&self, id: u64, queue: NodeId, keys: KeyChoice) -> bool {
        self.jobs.get(&id).is_some_and(|Job { lease, .. }| {
            lease.route.origin.is_some_and(|origin| origin.queue == queue)
                && lease.tickets.iter().any(|ticket| keys.has(ticket))
        })
    }

    /// Whether a job's messages are of a queue that has since been marked in error.
    pub fn is_frozen(&self, id: u64) -> bool {
        let origin = self.jobs.get(&id).and_then(|job| job.lease.route.origin);
        origin.is_some_and(|origin| self.lanes.is_frozen(origin.queue))
    }

    /// Settles those of `seqs` that the job still has, as done or else with `fault`. The keys that
    /// it has no more of go on.
    pub fn settle_leased(
        &mut self,
        id: u64,
        mut seqs: Vec<Seq>,
        fault: Option<&Fault>,
        cx: &mut PoolContext<'_>,
    ) -> Stored<()> {
        let Some(job) = self.jobs.get_mut(&id).filter(|_| !seqs.is_empty()) else { return Ok(()) };
        seqs.sort_unstable();
        let part = job.lease.split_off(|seq| seqs.binary_search(&seq).is_ok());
        self.at_workers.1 -= part.seqs.len();
        let batch = self.inbox.read(&part.seqs, cx.rows)?.join();
        let mut handled = Handled::new(Id::default());
        fault.into_iter().for_each(|fault| handled.fail_from(0, &batch, fault));
        self.settle(Finished::new(&part, batch, handled, None, cx.now), cx)?;

        let lease = &mut self.jobs.get_mut(&id).expect("settling ends no job").lease;
        let rest = self.inbox.read(&lease.seqs, cx.rows)?.join();
        let in_use: HashSet<_> = lanes_of(lease, &rest).collect();
        self.lanes.end_but(lease, |lane| in_use.contains(&lane));
        if rest.is_empty() {
            self.end_job(id);
        }
        Ok(())
    }
}
