//! Keeps a stage that is down from holding up a split that can do without it.
//!
//! Once its pipe is full, the other branches would get nothing more. So the elements that their
//! conveyor no longer waits for become scrap, and make room.

use hashbrown::HashSet;

use super::{PoolContext, WorkerPool};
use crate::engine::backlog::Seq;
use crate::engine::rows::Stored;
use crate::message::share::Share;
use crate::message::{Reason, millis};

impl WorkerPool {
    pub(super) fn shed_expired(&mut self, cx: &mut PoolContext<'_>) -> Stored<()> {
        let Some(awaited_for) = self.settings.counting.as_ref().and_then(|it| it.awaited_for)
        else {
            return Ok(());
        };
        let cause = self.outage.as_ref().map(|outage| &*outage.error).or(self.next_error());
        let Some(cause) = cause.filter(|_| self.refill() == 0) else { return Ok(()) };
        if self.inbox.watermark().saturating_add(millis(awaited_for)) > cx.now {
            return Ok(());
        }
        let error = format!("its build has gone on without it, and this stage is full: {cause}");
        let in_jobs =
            HashSet::<Seq>::from_iter(self.jobs.values().flat_map(|job| &job.lease.seqs).copied());
        let waiting = self.inbox.pending(0).filter(|seq| !in_jobs.contains(seq));
        for seq in Vec::from_iter(waiting) {
            // Giving up one that had failed lets the results behind it go on.
            if self.inbox.pending(seq).next() != Some(seq) {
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
