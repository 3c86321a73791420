//! Asks the ready predicate about builds.

use super::build::Slot;
use super::calls::Cause;
use super::ending::Ending;
use super::{Conveyor, Turn};
use crate::engine::backlog::NEVER;
use crate::engine::roles::{BuildState, Crash, Verdict};
use crate::engine::rows::Stored;
use crate::message::Reason;

/// A build, and its product so far. The lack of one matters only if the predicate wants it.
type Asked = (Slot, Option<Result<Vec<u8>, Cause>>);

impl Conveyor {
    /// Returns those of these builds that are now ready.
    pub(super) fn ask_predicate(
        &mut self,
        slots: Vec<Slot>,
        turn: &mut Turn<'_>,
    ) -> Stored<Vec<Slot>> {
        let with_product = self.predicate_wants_product;
        let products =
            if with_product { self.products(&slots, true, false, turn)? } else { Vec::new() };
        let mut products = products.into_iter();
        let asked: Vec<Asked> = slots.iter().map(|&slot| (slot, products.next())).collect();
        let verdicts = self.verdicts(&asked);
        if !with_product && verdicts.contains(&Ok(Verdict::NeedProduct)) {
            self.predicate_wants_product = true;
            return self.ask_predicate(slots, turn);
        }
        let mut ready = Vec::new();
        for ((slot, product), verdict) in asked.into_iter().zip(verdicts) {
            let word = match (verdict, product) {
                (Ok(Verdict::Failed(error)), _) => Err((Reason::Failed, error)),
                (Ok(Verdict::NeedProduct), Some(Err(loss))) => Err(loss),
                (verdict, _) => verdict.map(|verdict| verdict == Verdict::Ready),
            };
            match word {
                Ok(word) => {
                    let build = &mut self.builds[slot];
                    if std::mem::replace(&mut build.tally.verdicts.predicate, word) != word {
                        self.journal.touch(slot, build, false);
                    }
                    ready.extend(self.readiness.is_met(&build.tally, None).then_some(slot));
                }
                Err((reason, error)) => {
                    self.scrap_build(slot, reason, error, Some(Ending::Failed), turn)?
                }
            }
        }
        Ok(ready)
    }

    /// One verdict for each build. A crash is pinned on the build that causes it.
    fn verdicts(&mut self, asked: &[Asked]) -> Vec<Result<Verdict, Cause>> {
        let mut answer = self.check(asked);
        if asked.len() == 1 && answer.as_ref().is_err_and(|crash| crash.reused) {
            answer = self.check(asked);
        }
        match answer {
            Ok(verdicts) => verdicts.into_iter().map(Ok).collect(),
            Err(crash) if asked.len() == 1 => vec![Err((Reason::Trapped, crash.error))],
            Err(_) => asked.chunks(1).flat_map(|one| self.verdicts(one)).collect(),
        }
    }

    fn check(&mut self, asked: &[Asked]) -> Result<Vec<Verdict>, Crash> {
        let Some(predicate) = self.predicate.as_mut().filter(|_| !asked.is_empty()) else {
            return Ok(Vec::new());
        };
        let states = asked.iter().map(|(slot, product)| {
            let build = &self.builds[*slot];
            let labels = build.extra.iter().flat_map(|extra| &extra.labels);
            BuildState {
                key: &build.key,
                counts: labels.map(|(label, count)| (label.as_str(), *count)).collect(),
                properties: build.properties(),
                created: build.created,
                updated: build.updated,
                deadline: Some(build.due(&self.settings).0).filter(|&due| due != NEVER),
                product: product.as_ref().and_then(|product| product.as_deref().ok()),
            }
        });
        predicate.check(&states.collect::<Vec<_>>())
    }
}
