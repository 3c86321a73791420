//! What callers attach to open builds, and no store can hold: their futures and their closures.

use super::Conveyor;
use super::build::Slot;
use crate::engine::backlog::Seq;
use crate::engine::chain::Chain;

#[derive(Debug)]
pub struct BuildAttachment {
    slot: Slot,
    waiters: Vec<Seq>,
    consumers: Option<Chain>,
}

impl Conveyor {
    pub fn attachments(&self) -> Vec<BuildAttachment> {
        let attachments = self.builds.iter().filter_map(|(slot, build)| {
            let extra = build.extra.as_ref()?;
            let (waiters, consumers) = (extra.waiters.clone(), extra.consumers.clone());
            (!waiters.is_empty() || consumers.is_some()).then_some(BuildAttachment {
                slot,
                waiters,
                consumers,
            })
        });
        attachments.collect()
    }

    /// Takes the attachments of the conveyor whose last commit it was loaded from.
    pub fn reattach(&mut self, attachments: Vec<BuildAttachment>) {
        for BuildAttachment { slot, waiters, consumers } in attachments {
            let extra = self.builds[slot].extra();
            (extra.waiters, extra.consumers) = (waiters, consumers);
        }
    }
}
