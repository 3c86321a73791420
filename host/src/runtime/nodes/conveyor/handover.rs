//! Keeps a product that only a caller waits for, until the caller has had time to get it.

use std::collections::VecDeque;
use std::ops::Range;

use crate::engine::backlog::{Backlog, Seq};
use crate::engine::rows::{NodeId, Rows, Stored, Table};
use crate::message::{Batch, Millis, Reason, Scrap};
use crate::runtime::Core;

/// Time for an answer to leave the process. It also lets the removal share a later commit.
const GRACE: Millis = 100;

pub(in crate::runtime) struct Handover {
    products: Backlog,
    /// The products that each commit answers with, and when it was found to be done.
    commits: VecDeque<(u64, Range<Seq>, Option<Millis>)>,
}

impl Handover {
    pub fn load(node: NodeId, rows: &dyn Rows) -> Stored<Self> {
        let products = Backlog::load(node, (Table::Kept, Table::KeptBatch), rows)?;
        Ok(Self { products, commits: VecDeque::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.commits.is_empty()
    }

    pub fn save(&mut self, rows: &mut dyn Rows) {
        self.products.save(rows);
    }
}

impl Core {
    /// Stores products whose callers the next commit answers.
    pub(super) fn hand_over(&mut self, id: NodeId, products: Batch) -> Stored<()> {
        if self.is_durable() && !products.is_empty() {
            let handover = &mut self.nodes[id].conveyor_driver().handover;
            let seqs = handover.products.push(products, &mut self.write_set)?;
            handover.commits.push_back((self.commits.begun + 1, seqs, None));
        }
        Ok(())
    }

    pub(super) fn end_handovers(&mut self, id: NodeId) {
        let is_closing = self.phase_of(id).is_closing();
        let Handover { products, commits } = &mut self.nodes[id].conveyor_driver().handover;
        let unnoted = commits.iter_mut().rev().take_while(|(.., sent)| sent.is_none());
        unnoted.filter(|it| it.0 <= self.commits.done).for_each(|it| it.2 = Some(self.now));
        while let Some(&(_, ref seqs, Some(sent))) = commits.front() {
            if (sent..sent + GRACE).contains(&self.now) && !is_closing {
                return self.pass_result.wake_at(sent + GRACE);
            }
            products.finish(&Vec::from_iter(seqs.clone()), &mut self.write_set);
            commits.pop_front();
        }
    }

    /// Makes scrap of the products whose callers a crash may have left without them.
    pub(in crate::runtime) fn scrap_handover(&mut self, id: NodeId) -> Stored<()> {
        let error = "the host died as it gave this product to a caller, who may not have got it; \
                     if not, give the conveyor a `to`, and replay the scrap";
        if let Some(driver) = self.nodes[id].driver.conveyor_mut() {
            let products = &mut driver.handover.products;
            let seqs = Vec::from_iter(products.pending(0));
            let left = products.read(&seqs, &mut self.write_set)?.join();
            products.clear(&mut self.write_set);
            self.store_scrap(
                id,
                left.iter().map(|it| Scrap::of(it, Reason::Unclaimed, error)).collect(),
            )?;
        }
        Ok(())
    }
}
