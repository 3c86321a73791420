//! The history of every open build, in one log of chunks.
//!
//! A chunk is two rows: a batch of events, and an index of records that says which build each
//! belongs to. Recovery reads only the indexes. A batch is deleted once none of its events is
//! alive. An index may hold the record that closes a build in an older chunk, so indexes are
//! deleted only from the old end of the log. When most of the log is dead, the oldest chunk's live
//! records are copied to the new end, so no build pins it.

pub(super) mod outline;
mod reader;
mod recovery;

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) use self::reader::Reader;
use super::build::{Build, Builds, Slot};
use super::ending::Limit;
use super::readiness::Verdicts;
use crate::engine::chain::{Chain, lasting};
use crate::engine::roles::EventKind;
use crate::engine::rows::{NodeId, Rows, Stored, Table};
use crate::message::{Batch, Id, Malformed, Message, Millis, Packer, PropertiesBuf};

/// It just fits one piece of a row.
const CHUNK_BYTES: usize = 60 << 10;
/// Reading one event from the disk reads its whole chunk, so those that are read back are small.
const READ_BACK_CHUNK_BYTES: usize = 14 << 10;
/// A smaller chunk stays open from turn to turn, so that single parts do not cost a row each.
const MIN_CHUNK_BYTES: usize = 8 << 10;
/// How many dead bytes are borne, beyond as many as are alive, before live records are moved.
const SLACK_BYTES: u64 = 4 << 20;

/// What an event was. Its tag is stored as the message's envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = Happening)]
pub enum JournalEventKind {
    Part,
    /// A part that the builder saw and refused. It is scrap of its own.
    Refused,
    StaticPart,
    Create,
    Properties,
    /// The timeout hook ran, and extended the build.
    Timeout,
}

impl JournalEventKind {
    const TAGS: [(Self, &str); 6] = [
        (Self::Part, ""),
        (Self::Refused, "r"),
        (Self::StaticPart, "s"),
        (Self::Create, "c"),
        (Self::Properties, "p"),
        (Self::Timeout, "t"),
    ];

    fn tag(self) -> &'static str {
        Self::TAGS[self as usize].1
    }

    pub(super) fn of(event: &Message<'_>) -> Self {
        let tagged = Self::TAGS.iter().skip(1).find(|(_, tag)| *tag == event.envelope);
        tagged.map_or(Self::Part, |(event_kind, _)| *event_kind)
    }

    /// What a builder is told that it is. A time-out goes to the hook instead.
    pub(super) fn event_kind(self) -> EventKind {
        match self {
            Self::Part | Self::Refused => EventKind::Part,
            Self::StaticPart => EventKind::StaticPart,
            Self::Create => EventKind::Create,
            Self::Properties | Self::Timeout => EventKind::Properties,
        }
    }

    /// Whether readiness counts it.
    pub(super) fn counts(self) -> bool {
        matches!(self, Self::Part | Self::StaticPart)
    }
}

/// Where an event is: its chunk's number, and its index in that chunk's batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct EventAddress(u64);

impl EventAddress {
    fn new(chunk: u64, index: usize) -> Self {
        Self(chunk << 16 | index as u64)
    }

    fn chunk(self) -> u64 {
        self.0 >> 16
    }

    fn index(self) -> usize {
        (self.0 & 0xffff) as usize
    }
}

#[derive(Serialize, Deserialize)]
enum Record<'a> {
    /// The next message of the chunk's batch is event number `ordinal` of this build.
    Event {
        slot: Slot,
        ordinal: u32,
        event_kind: JournalEventKind,
        label: &'a str,
        bytes: u32,
        time: Millis,
    },
    /// Replaces any earlier header of the build.
    Header {
        slot: Slot,
        header: Header<'a>,
    },
    Close {
        slot: Slot,
    },
    /// Belongs to the header just before it.
    Extension {
        slot: Slot,
        until: Millis,
    },
}

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    key: &'a str,
    id: Id,
    serial: u64,
    created: Millis,
    deadline: Option<Millis>,
    limit: Limit,
    verdicts: Verdicts,
    extra: Option<(PropertiesBuf, Option<Chain>, Option<&'a str>, u32)>,
}

#[derive(Debug, Default)]
struct Chunk {
    events: u32,
    live_events: u32,
    live_headers: u32,
    batch_bytes: u64,
    index_bytes: u64,
}

impl Chunk {
    fn is_dead(&self) -> bool {
        self.live_events == 0 && self.live_headers == 0
    }

    fn stored_bytes(&self) -> u64 {
        self.index_bytes + if self.live_events > 0 { self.batch_bytes } else { 0 }
    }
}

#[derive(Debug)]
pub(super) struct Journal {
    node: NodeId,
    /// Products are made from it, so its batches are worth keeping in memory.
    is_read_back: bool,
    first: u64,
    /// The last is open, and its content is `batch` and `index`.
    chunks: VecDeque<Chunk>,
    batch: Arc<Batch>,
    index: Vec<u8>,
    changed: bool,
    /// The size of the sealed chunks.
    stored_bytes: u64,
    /// About what the open builds would take, were they written afresh.
    live_bytes: u64,
    /// How many bytes may be moved. Work earns it, which bounds what moving adds to each turn.
    credit: u64,
    /// The builds whose header has to be written.
    stale: Vec<Slot>,
}

fn records(mut index: &[u8]) -> impl Iterator<Item = Result<Record<'_>, Malformed>> {
    std::iter::from_fn(move || {
        (!index.is_empty()).then(|| {
            let (record, rest) = postcard::take_from_bytes(std::mem::take(&mut index))?;
            index = rest;
            Ok(record)
        })
    })
}

/// Appends a [`Record::Event`].
#[inline(always)]
fn write_event(
    slot: Slot,
    ordinal: u32,
    event_kind: JournalEventKind,
    event: &Message<'_>,
    out: &mut Vec<u8>,
) {
    let (label, bytes) = (event.label.as_bytes(), event.value.len() as u32);
    Packer::append(out, |head| {
        head.fixed([0]).unsigned(slot).unsigned(ordinal).fixed([event_kind as u8]);
        head.unsigned(label.len() as u64);
    });
    out.extend_from_slice(label);
    Packer::append(out, |tail| _ = tail.unsigned(bytes).signed(event.time));
}

/// Notes an event in its build's counters.
#[inline]
fn count(build: &mut Build, event_kind: JournalEventKind, bytes: u32, time: Millis) {
    build.bytes = build.bytes.saturating_add(bytes);
    build.parts += u32::from(event_kind == JournalEventKind::Part);
    if matches!(event_kind, JournalEventKind::Part | JournalEventKind::Timeout) {
        build.updated = build.updated.max(time);
    }
}

impl Journal {
    #[inline]
    fn chunk_bytes(&self) -> usize {
        if self.is_read_back { READ_BACK_CHUNK_BYTES } else { CHUNK_BYTES }
    }

    fn open_number(&self) -> u64 {
        self.first + self.chunks.len() as u64 - 1
    }

    fn chunk(&mut self, number: u64) -> &mut Chunk {
        &mut self.chunks[(number - self.first) as usize]
    }

    #[inline]
    fn write(&mut self, record: &Record<'_>) {
        self.changed = true;
        postcard::to_io(record, &mut self.index).expect("a vector takes any write");
    }

    /// Adds an event to a build's history.
    #[inline]
    pub fn record(
        &mut self,
        slot: Slot,
        build: &mut Build,
        event_kind: JournalEventKind,
        event: Message<'_>,
        rows: &mut dyn Rows,
    ) {
        let before = build.weight();
        let place = self.append(
            slot,
            build.history.len(),
            Message { key: "", envelope: event_kind.tag(), ..event },
            event_kind,
            rows,
        );
        build.history.push(place);
        count(build, event_kind, event.value.len() as u32, event.time);
        self.live_bytes += build.weight() - before;
        self.credit += 32;
    }

    #[inline]
    fn append(
        &mut self,
        slot: Slot,
        ordinal: usize,
        event: Message<'_>,
        event_kind: JournalEventKind,
        rows: &mut dyn Rows,
    ) -> EventAddress {
        self.changed = true;
        write_event(slot, ordinal as u32, event_kind, &event, &mut self.index);
        let number = self.open_number();
        let place = EventAddress::new(number, self.batch.len());
        Arc::make_mut(&mut self.batch).push(event);
        let chunk = self.chunk(number);
        chunk.events += 1;
        chunk.live_events += 1;
        if self.batch.bytes() >= self.chunk_bytes() {
            self.seal(rows);
        }
        place
    }

    /// Notes that a build is new, or that something in its header has changed.
    #[inline]
    pub fn touch(&mut self, slot: Slot, build: &mut Build, is_new: bool) {
        match build.header.take() {
            Some(number) => self.chunk(number).live_headers -= 1,
            None if is_new => {}
            None => return,
        }
        self.stale.push(slot);
    }

    #[inline]
    pub fn close(&mut self, slot: Slot, build: &Build, rows: &mut dyn Rows) {
        self.write(&Record::Close { slot });
        self.live_bytes -= build.weight();
        self.credit += 2 * build.weight();
        if let Some(number) = build.header {
            self.chunk(number).live_headers -= 1;
        }
        build.history.iter().for_each(|place| self.forget(*place, rows));
    }

    #[inline]
    fn forget(&mut self, place: EventAddress, rows: &mut dyn Rows) {
        let number = place.chunk();
        let chunk = self.chunk(number);
        chunk.live_events -= 1;
        let (emptied, bytes) = (chunk.live_events == 0, chunk.batch_bytes);
        if emptied && number != self.open_number() {
            self.stored_bytes -= bytes;
            rows.delete(Table::JournalBatch.row(self.node, number));
        }
    }

    fn stage(&mut self, rows: &mut dyn Rows) {
        let (node, number) = (self.node, self.open_number());
        let (batch_bytes, index_bytes) = (self.batch.bytes() as u64, self.index.len() as u64);
        let chunk = self.chunk(number);
        (chunk.batch_bytes, chunk.index_bytes) = (batch_bytes, index_bytes);
        let row = Table::JournalBatch.row(node, number);
        if chunk.live_events == 0 {
            rows.delete(row);
        } else if self.is_read_back {
            rows.put_batch(row, self.batch.clone());
        } else {
            rows.put_cold_batch(row, self.batch.clone());
        }
        // As a batch of one, so that it can be read back before its commit.
        let index = Message { value: &self.index, line: batch_bytes, ..Message::default() };
        let index = Arc::new([index].into_iter().collect());
        rows.put_cold_batch(Table::Journal.row(node, number), index);
        self.changed = false;
    }

    fn seal(&mut self, rows: &mut dyn Rows) {
        self.stage(rows);
        self.stored_bytes += self.chunks.back().map_or(0, Chunk::stored_bytes);
        self.chunks.push_back(Chunk::default());
        let full = self.batch.bytes() >= self.chunk_bytes() && self.batch.len() > 16;
        let (count, bytes) =
            if full { (self.batch.len(), self.batch.value_bytes()) } else { (0, 0) };
        self.batch = Arc::new(Batch::with_capacity(
            count + count / 16,
            (bytes + bytes / 16).min(self.chunk_bytes()),
        ));
        self.index.clear();
    }

    /// Writes the headers that have changed, reclaims space, and puts the open chunk into `rows`.
    pub fn end_turn(&mut self, builds: &mut Builds, rows: &mut dyn Rows) -> Stored<()> {
        while self.chunks.len() > 1 {
            if !self.chunks[0].is_dead() {
                let cost = self.chunks[0].stored_bytes().min(SLACK_BYTES);
                if self.credit < cost || self.stored_bytes <= 2 * self.live_bytes + SLACK_BYTES {
                    break;
                }
                self.credit -= cost;
                self.move_oldest(builds, rows)?;
            }
            let dead = self.chunks.pop_front().expect("there is more than one");
            assert!(dead.is_dead(), "every live record of the oldest chunk was moved");
            self.stored_bytes -= dead.index_bytes;
            rows.delete(Table::Journal.row(self.node, self.first));
            self.first += 1;
        }
        for slot in std::mem::take(&mut self.stale) {
            if let Some(build) = builds.get_mut(slot).filter(|build| build.header.is_none()) {
                self.write_header(slot, build, rows);
            }
        }
        if self.batch.bytes() + self.index.len() >= MIN_CHUNK_BYTES {
            self.seal(rows);
        } else if self.changed {
            self.stage(rows);
        }
        self.credit = self.credit.min(SLACK_BYTES);
        Ok(())
    }

    fn write_header(&mut self, slot: Slot, build: &mut Build, rows: &mut dyn Rows) {
        let extra = build.extra.as_ref().map(|it| {
            (
                it.properties.clone(),
                it.consumers.as_ref().and_then(lasting),
                it.builder.as_deref(),
                it.snapshot,
            )
        });
        let Build { id, serial, created, limit, .. } = *build;
        let deadline = Some(build.deadline).filter(|&deadline| deadline != Millis::MAX);
        let header = Header {
            key: &build.key,
            id,
            serial,
            created,
            deadline,
            limit,
            verdicts: build.tally.verdicts,
            extra,
        };
        let before = self.index.len();
        self.write(&Record::Header { slot, header });
        if let Some(until) = build.extended() {
            self.write(&Record::Extension { slot, until });
        }
        self.credit += (self.index.len() - before) as u64;
        let number = self.open_number();
        self.chunk(number).live_headers += 1;
        build.header = Some(number);
        if self.index.len() >= self.chunk_bytes() {
            self.seal(rows);
        }
    }

    fn move_oldest(&mut self, builds: &mut Builds, rows: &mut dyn Rows) -> Stored<()> {
        let number = self.first;
        let row = rows.batch(Table::Journal.row(self.node, number))?;
        let index = row.iter().next().ok_or(Malformed)?.value;
        let mut reader = self.reader_of_sealed();
        let mut events = 0;
        for record in records(index) {
            match record? {
                Record::Event { slot, ordinal, event_kind, .. } => {
                    let (place, ordinal) = (EventAddress::new(number, events), ordinal as usize);
                    events += 1;
                    let entry =
                        builds.get_mut(slot).and_then(|build| build.history.get_mut(ordinal));
                    if let Some(entry) = entry.filter(|entry| **entry == place) {
                        let (batch, index) = reader.locate(place, rows)?;
                        *entry = self.append(slot, ordinal, batch.get(index), event_kind, rows);
                        self.forget(place, rows);
                    }
                }
                Record::Header { slot, .. } => {
                    if let Some(build) = builds.get_mut(slot).filter(|it| it.header == Some(number))
                    {
                        self.touch(slot, build, false);
                    }
                }
                Record::Close { .. } | Record::Extension { .. } => {}
            }
        }
        Ok(())
    }
}
