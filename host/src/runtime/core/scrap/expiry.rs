//! Deletes old scrap, a step at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::ScrapScan;
use crate::engine::scrap_list::{Lookup, awaited_by};
use crate::message::{Message, Millis, Reason, millis};
use crate::runtime::{Answer, Applied, Core, Reply};

/// How often scrap that is kept for `keep` is looked through.
pub(super) fn interval(keep: Duration) -> Millis {
    (millis(keep) / 100).clamp(1000, 3_600_000)
}

/// A file that is set aside has only its piece to show for it, and an incomplete build goes on once
/// what it lacks is mended.
fn can_expire(packed: Message<'_>) -> bool {
    let is_pending =
        [Reason::Unreadable, Reason::Incomplete].iter().any(|it| it.as_str() == packed.label);
    !is_pending && awaited_by(packed).is_ok_and(|subjects| subjects.is_empty())
}

pub(super) fn begin(core: &mut Core, before: Millis, reply: &mut Reply<()>) -> Applied<()> {
    let old = core.nodes().iter().filter_map(|node| {
        let segments = node.scrap.segments(0).filter(|(_, segment)| segment.oldest < before);
        Some((node.id, 0..segments.map(|(first, it)| first + it.count() as u64).max()?))
    });
    let scan = ScrapScan {
        rest: old.collect(),
        lookup: Lookup::default(),
        test: Arc::new(move |packed| packed.time < before && can_expire(packed)),
        newest: false,
    };
    if scan.is_over() { Ok(Answer::Now(())) } else { step(scan, BTreeMap::new(), core, reply) }
}

fn step(
    mut scan: ScrapScan,
    mut counts: BTreeMap<String, u64>,
    core: &mut Core,
    reply: &mut Reply<()>,
) -> Applied<()> {
    scan.advance(core).run_then(core, reply, move |core, mut all, reply| {
        core.retain_held(&mut all);
        for mut found in all {
            let node = &core.nodes()[found.node];
            // Without the piece that it lacks, a build would give a product that is short.
            found.pieces.retain(|&(_, index)| !node.losses.is_lacked(found.batch.get(index).id));
            let count = found.pieces.len() as u64;
            if count > 0 {
                *counts.entry(node.owner().to_owned()).or_default() += count;
                core.node_mut(found.node).scrap_expired += count;
                core.drop_scrap(&found)?;
            }
        }
        if !scan.is_over() {
            return core.after_commit(reply, move |core, reply| step(scan, counts, core, reply));
        }
        for (node, count) in counts {
            tracing::info!(node, count, "scrap that was older than `scrap.keep` is deleted");
        }
        Ok(Answer::Now(()))
    })
}
