//! Finds the open builds again, from the journal's indexes.

use std::collections::{BTreeMap, VecDeque};

use super::{Chunk, EventAddress, Journal, Record, count, records};
use crate::engine::conveyor::build::{Build, Builds};
use crate::engine::conveyor::readiness::Readiness;
use crate::engine::rows::{NodeId, Rows, Stored, Table};
use crate::engine::slots::Slots;
use crate::message::{Batch, Id, Malformed, Message, Millis};

/// By slot, the events that came before an earlier one of their build, with their ordinals.
type Early = BTreeMap<u32, Vec<(usize, EventAddress)>>;

impl Journal {
    pub fn recover(
        node: NodeId,
        readiness: &Readiness,
        is_read_back: bool,
        rows: &mut dyn Rows,
    ) -> Stored<(Self, Builds)> {
        let (mut slots, mut early) = (Slots::default(), Early::new());
        let mut chunks = VecDeque::new();
        let mut first = None;
        rows.scan(node, Table::Journal, &mut |number, bytes| {
            if number != *first.get_or_insert(number) + chunks.len() as u64 {
                return Err(Malformed.into());
            }
            let row = Batch::decode(bytes)?;
            let Message { value: index, line: batch_bytes, .. } =
                row.iter().next().ok_or(Malformed)?;
            let mut chunk =
                Chunk { batch_bytes, index_bytes: index.len() as u64, ..Chunk::default() };
            for record in records(index) {
                restore(record?, (number, &mut chunk), &mut slots, &mut early, readiness)?;
            }
            chunks.push_back(chunk);
            Ok(())
        })?;
        for (slot, mut events) in early {
            let history = &mut slots.get_mut(slot).ok_or(Malformed)?.history;
            events.sort_unstable_by_key(|(ordinal, _)| *ordinal);
            for (ordinal, address) in events {
                if ordinal != history.len() {
                    return Err(Malformed.into());
                }
                history.push(address);
            }
        }
        let first = first.unwrap_or(0);
        let mut live_bytes = 0;
        for (_, build) in slots.iter() {
            chunks[(build.header.ok_or(Malformed)? - first) as usize].live_headers += 1;
            build
                .history
                .iter()
                .for_each(|it| chunks[(it.chunk() - first) as usize].live_events += 1);
            live_bytes += build.weight();
        }
        let stored_bytes = chunks.iter().map(Chunk::stored_bytes).sum();
        chunks.push_back(Chunk::default());
        let (batch, index, stale) = Default::default();
        let journal = Self {
            node,
            is_read_back,
            first,
            chunks,
            batch,
            index,
            changed: false,
            stored_bytes,
            live_bytes,
            credit: 0,
            stale,
        };
        Ok((journal, Builds::from_slots(slots)))
    }
}

/// Applies one record in recovery. A build's records may come in any order until it is closed.
fn restore(
    record: Record<'_>,
    (number, chunk): (u64, &mut Chunk),
    slots: &mut Slots<Build>,
    early: &mut Early,
    readiness: &Readiness,
) -> Result<(), Malformed> {
    let (Record::Event { slot, .. }
    | Record::Header { slot, .. }
    | Record::Close { slot }
    | Record::Extension { slot, .. }) = record;
    if slot == u32::MAX {
        return Err(Malformed);
    }
    let entry = slots.entry(slot);
    let blank = || Build::new("", Id::default(), Millis::MIN);
    match record {
        Record::Close { .. } => (*entry, _) = (None, early.remove(&slot)),
        Record::Event { ordinal, event_kind, label, bytes, time, .. } => {
            let (build, ordinal) = (entry.get_or_insert_with(blank), ordinal as usize);
            let address = EventAddress::new(number, chunk.events as usize);
            match ordinal == build.history.len() {
                true => build.history.push(address),
                false => early.entry(slot).or_default().push((ordinal, address)),
            }
            chunk.events += 1;
            count(build, event_kind, bytes, time);
            if ordinal == 0 {
                build.updated = build.updated.max(time);
            }
            if event_kind.counts() {
                build.tally.add(readiness.label(label));
                if readiness.predicate().is_some() {
                    build.count_label(label);
                }
            }
        }
        Record::Extension { until, .. } => {
            entry.as_mut().ok_or(Malformed)?.extra().extended = Some(until);
        }
        Record::Header { header, .. } => {
            let build = entry.get_or_insert_with(blank);
            build.extra.iter_mut().for_each(|extra| extra.extended = None);
            build.key = header.key.into();
            (build.id, build.serial, build.created) = (header.id, header.serial, header.created);
            (build.deadline, build.limit) = (header.deadline.unwrap_or(Millis::MAX), header.limit);
            build.tally.verdicts = header.verdicts;
            build.header = Some(number);
            if let Some((properties, consumers, builder, snapshot)) = header.extra {
                let extra = build.extra();
                (extra.properties, extra.consumers, extra.snapshot) =
                    (properties, consumers, snapshot);
                extra.builder = builder.map(str::to_owned);
            }
        }
    }
    Ok(())
}
