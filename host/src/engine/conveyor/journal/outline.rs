//! Which builds a journal holds, for a reader that has no conveyor and may lack some chunks.

use std::collections::BTreeMap;

use super::{JournalEventKind, Record, Slot, records};
use crate::message::{Batch, Malformed};

#[derive(Debug, Default)]
pub struct OutlinedBuild {
    /// Empty if its header is in a chunk that is missing.
    pub key: String,
    /// By their place in its history: each part's chunk, and its index in that chunk's batch.
    pub parts: BTreeMap<u32, (u64, usize)>,
}

#[derive(Debug, Default)]
pub struct Outline {
    open: BTreeMap<Slot, OutlinedBuild>,
    /// Those that were open before a missing chunk, which may have given their slots to others.
    cut_off: Vec<OutlinedBuild>,
    next: u64,
}

impl Outline {
    /// Takes the index rows in order.
    pub fn add(&mut self, number: u64, row: &[u8]) -> Result<(), Malformed> {
        let row = Batch::decode(row)?;
        if std::mem::replace(&mut self.next, number.wrapping_add(1)) != number {
            self.cut_off.extend(std::mem::take(&mut self.open).into_values());
        }
        let mut events = 0;
        for record in records(row.iter().next().ok_or(Malformed)?.value) {
            match record? {
                Record::Event { slot, ordinal, event_kind, .. } => {
                    if event_kind == JournalEventKind::Part {
                        self.open.entry(slot).or_default().parts.insert(ordinal, (number, events));
                    }
                    events += 1;
                }
                Record::Header { slot, header } => {
                    header.key.clone_into(&mut self.open.entry(slot).or_default().key);
                }
                Record::Extension { .. } => {}
                Record::Close { slot } => drop(self.open.remove(&slot)),
            }
        }
        Ok(())
    }

    pub fn builds(self) -> impl Iterator<Item = OutlinedBuild> {
        self.cut_off.into_iter().chain(self.open.into_values())
    }
}
