//! Keeps a product that only a caller waits for, until the caller has had time to get it.

use std::collections::VecDeque;
use std::ops::Range;

use crate::engine::backlog::{Backlog, NEVER, Seq};
use crate::engine::rows::{NodeId, Rows, Stored, Table};
use crate::message::{Batch, Millis, Reason, Scrap};

/// Time for an answer to leave the process. It also lets the removal share a later commit.
const GRACE: Millis = 100;

pub(super) struct Handover {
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

    /// Stores products whose callers the commit with this number answers.
    pub fn keep(&mut self, products: Batch, commit: u64, rows: &mut dyn Rows) -> Stored<()> {
        if !products.is_empty() {
            self.commits.push_back((commit, self.products.push(products, rows)?, None));
        }
        Ok(())
    }

    /// Drops the products whose callers have had their time, or with `is_closing`, their answer.
    /// `done` counts the commits. Returns when the next is due.
    pub fn poll(
        &mut self,
        done: u64,
        is_closing: bool,
        now: Millis,
        rows: &mut dyn Rows,
    ) -> Millis {
        let unnoted = self.commits.iter_mut().rev().take_while(|(.., sent)| sent.is_none());
        unnoted.filter(|it| it.0 <= done).for_each(|it| it.2 = Some(now));
        while let Some(&(_, ref seqs, Some(sent))) = self.commits.front() {
            if (sent..sent + GRACE).contains(&now) && !is_closing {
                return sent + GRACE;
            }
            self.products.finish(&Vec::from_iter(seqs.clone()), rows);
            self.commits.pop_front();
        }
        NEVER
    }

    /// Gives up, as scrap, the products whose callers a crash may have left without them.
    pub fn recover(&mut self, rows: &mut dyn Rows) -> Stored<Vec<Scrap>> {
        let error = "the host died as it gave this product to a caller, who may not have got it; \
                     if not, give the conveyor a `to`, and replay the scrap";
        let left = self.products.read(&Vec::from_iter(self.products.pending(0)), rows)?.join();
        self.products.clear(rows);
        Ok(left.iter().map(|it| Scrap::of(it, Reason::Unclaimed, error)).collect())
    }
}
