//! Keeps a stage that is down from holding up a split that can do without it.
//!
//! Once its pipe is full, the other branches would get nothing more. So the elements that their
//! conveyor no longer waits for become scrap, and make room.

use std::time::Duration;

use hashbrown::HashSet;

use super::{PoolContext, WorkerPool};
use crate::engine::backlog::Seq;
use crate::engine::rows::Stored;
use crate::message::share::Share;
use crate::message::{Reason, millis};

impl WorkerPool {
    /// If it is down and full: for how long its elements are awaited, and why it is down.
    fn shedding(&self) -> Option<(Duration, &str)> {
        let awaited_for = self.settings.counting.as_ref()?.awaited_for?;
        let cause = self.outage.as_ref().map(|outage| &*outage.error).or(self.next_error())?;
        (self.refill() == 0).then_some((awaited_for, cause))
    }

    /// Whether elements may become scrap as time passes, which `next_wake` does not foresee.
    pub fn may_shed(&self) -> bool {
        self.shedding().is_some()
    }

    pub(super) fn shed_expired(&mut self, cx: &mut PoolContext<'_>) -> Stored<()> {
        let Some((awaited_for, cause)) = self.shedding() else { return Ok(()) };
        if self.inbox.watermark().saturating_add(millis(awaited_for)) > cx.now {
            return Ok(());
        }
        let error = format!("its build has gone on without it, and this stage is full: {cause}");
        let in_jobs =
            HashSet::<Seq>::from_iter(self.jobs.values().flat_map(|job| &job.lease.seqs).copied());
        let waiting = self.inbox.pending(0).filter(|seq| !in_jobs.contains(seq));
        for seq in Vec::from_iter(waiting) {
            // Giving up one that had failed lets the results behind it go on.
            if !self.inbox.is_pending(seq) {
                continue;
            }
            let batch = self.inbox.read(&[seq], cx.rows)?.join();
            let element = batch.get(0);
            if element.time.saturating_add(millis(awaited_for)) > cx.now {
                break;
            }
            if Share::of(&element).is_some() {
                let lane = self.lane_at(seq, cx.rows)?;
                self.drop_result(seq, lane);
                self.lanes.take_out(seq, lane);
                self.scrap(seq, element, Reason::Expired, error.clone(), cx);
                let (origin, ticket) = self.inbox.ticket(seq).unzip();
                self.retire(&[seq], origin, ticket.into_iter().collect(), cx)?;
            }
        }
        Ok(())
    }
}
