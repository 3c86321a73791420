//! A durable list of messages, each of which is finished on its own, in any order.
//!
//! Queues, scrap and every node's inbox are backlogs. Messages are numbered as they come, and are
//! stored in segments of two rows: the batch, and a small head that says which of it is done. Only
//! the heads stay in memory. A segment is deleted when its last message is done.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::chain::{Callback, Chain};
use super::rows::{NodeId, RowKey, Rows, Stored, Table, decode, encode};
use crate::message::{Batch, Malformed, Millis};

/// A segment below this size takes in the next small batch. Rewriting it costs about one page,
/// and it keeps a long run of single messages from costing a segment each.
const SMALL_SEGMENT_BYTES: usize = 12 << 10;
/// A larger batch is cut up, as a segment is read, and kept, whole.
const MAX_SEGMENT_BYTES: usize = 2 << 20;

/// The time that never comes.
pub const NEVER: Millis = Millis::MAX;

/// A message's number in its backlog.
pub type Seq = u64;

/// The queue that holds a message's ancestor until the message is finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub queue: NodeId,
    /// Whether a failure halts the key, rather than making scrap.
    pub halts: bool,
}

/// The ancestor's place in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub seq: Seq,
    /// The hash of the ancestor's key, whose order must hold.
    pub lane: u64,
}

/// What the messages of one segment, or of one lease, have in common.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OnwardRoute {
    /// The nodes that get each message once this node has finished with it.
    pub then: Chain,
    pub origin: Option<Origin>,
    #[serde(skip)]
    pub callback: Option<Callback>,
}

/// Messages on their way to a node.
#[derive(Clone, Debug)]
pub struct Parcel {
    pub batch: Arc<Batch>,
    /// The earliest time at which they may have been waiting outside the host, or `NEVER`.
    pub floor: Millis,
    /// With one ticket for each message.
    pub origin: Option<(Origin, Vec<Ticket>)>,
}

impl Parcel {
    pub fn new(batch: impl Into<Arc<Batch>>) -> Self {
        Self { batch: batch.into(), floor: NEVER, origin: None }
    }
}

/// The state of a message that has failed and is still held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageRetryState {
    pub attempts: u32,
    /// When to try again. `NEVER` means that it has halted its key.
    pub due: Millis,
    pub error: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Segment {
    len: u32,
    left: u32,
    value_bytes: u64,
    size: u64,
    pub oldest: Millis,
    pub floor: Millis,
    pub route: OnwardRoute,
    pub tickets: Vec<Ticket>,
    /// A bit for each message. Words past the end are all zero.
    done: Vec<u64>,
    retry_states: BTreeMap<u32, MessageRetryState>,
}

impl Segment {
    pub fn count(&self) -> usize {
        self.len as usize
    }

    /// How many of its messages are not done.
    pub fn left(&self) -> usize {
        self.left as usize
    }

    /// The memory that its batch takes.
    pub fn size(&self) -> usize {
        self.size as usize
    }

    #[inline]
    pub fn is_done(&self, index: usize) -> bool {
        self.done.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    /// Whether what was read agrees with itself, so that nothing that relies on it can panic.
    fn is_sound(&self) -> bool {
        let done: u64 = self.done.iter().map(|word| u64::from(word.count_ones())).sum();
        self.left > 0
            && done + u64::from(self.left) == u64::from(self.len)
            && self.size.max(self.value_bytes) <= u32::MAX.into()
            && self.retry_states.keys().all(|&index| index < self.len)
    }

    /// None of its messages was waiting, in the host or outside it, before this time.
    pub fn watermark(&self) -> Millis {
        self.oldest.min(self.floor)
    }

    /// Its share of a total for the messages that are left, taken to be of average size.
    fn share(&self, total: u64) -> u64 {
        total * u64::from(self.left) / u64::from(self.len)
    }
}

/// Parts of batches, which a worker joins on its own thread.
#[derive(Clone, Debug, Default)]
pub struct Pieces(Vec<(Arc<Batch>, Range<usize>)>);

impl From<Batch> for Pieces {
    fn from(batch: Batch) -> Self {
        let all = 0..batch.len();
        Self(vec![(batch.into(), all)])
    }
}

impl Pieces {
    pub fn join(&self) -> Arc<Batch> {
        if let [(batch, range)] = &*self.0
            && range.len() == batch.len()
        {
            return batch.clone();
        }
        let count = self.0.iter().map(|(_, range)| range.len()).sum();
        let bytes = self.0.iter().map(|(all, range)| all.value_bytes() * range.len() / all.len());
        let mut joined = Batch::with_capacity(count, bytes.sum());
        for (batch, range) in &self.0 {
            joined.extend(range.clone().map(|index| batch.get(index)));
        }
        Arc::new(joined)
    }
}

#[derive(Debug)]
pub struct Backlog {
    node: NodeId,
    tables: (Table, Table),
    /// By the number of their first message.
    segments: BTreeMap<Seq, Segment>,
    /// The segments by their watermark.
    watermarks: BTreeSet<(Millis, Seq)>,
    end: Seq,
    len: u64,
    value_bytes: u64,
    size: u64,
    /// The last segment's batch, while small batches are being added to it.
    growing: Option<(Seq, Batch)>,
    unsaved: BTreeSet<Seq>,
    /// Messages numbered below this are on disk.
    pub durable: Seq,
}

impl Backlog {
    pub fn inbox(node: NodeId, rows: &dyn Rows) -> Stored<Self> {
        Self::load(node, (Table::Inbox, Table::InboxBatch), rows)
    }

    /// `tables` are those of the heads and of the batches.
    pub fn load(node: NodeId, tables: (Table, Table), rows: &dyn Rows) -> Stored<Self> {
        let mut segments = BTreeMap::new();
        let (mut end, mut len, mut value_bytes, mut size) = (0, 0, 0, 0);
        rows.scan(node, tables.0, &mut |first, bytes| {
            let segment: Segment = decode(bytes)?;
            if first < end || !segment.is_sound() {
                return Err(Malformed.into());
            }
            end = first + u64::from(segment.len);
            len += u64::from(segment.left);
            value_bytes += segment.share(segment.value_bytes);
            size += segment.share(segment.size);
            segments.insert(first, segment);
            Ok(())
        })?;
        let (growing, unsaved) = (None, BTreeSet::new());
        let watermarks = segments.iter().map(|(first, it)| (it.watermark(), *first)).collect();
        Ok(Self {
            node,
            tables,
            segments,
            watermarks,
            end,
            len,
            value_bytes,
            size,
            growing,
            unsaved,
            durable: end,
        })
    }

    /// How many messages are not done.
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// About how large their values are in all.
    pub fn value_bytes(&self) -> u64 {
        self.value_bytes
    }

    /// About how much memory they would take.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The number that the next message will get.
    pub fn end(&self) -> Seq {
        self.end
    }

    /// Adds messages at the end, and returns their numbers.
    pub fn append(
        &mut self,
        parcel: Parcel,
        then: Chain,
        callback: Option<Callback>,
        rows: &mut dyn Rows,
    ) -> Stored<Range<Seq>> {
        let Parcel { batch, floor, origin } = parcel;
        let seqs = self.end..self.end + batch.len() as u64;
        if batch.bytes() > MAX_SEGMENT_BYTES && batch.len() > 1 {
            let step = (batch.len() * (MAX_SEGMENT_BYTES / 4) / batch.bytes()).max(1);
            for start in (0..batch.len()).step_by(step) {
                let range = start..batch.len().min(start + step);
                let origin = origin
                    .as_ref()
                    .map(|(origin, tickets)| (*origin, tickets[range.clone()].to_vec()));
                let piece = Parcel { batch: batch.slice(range).into(), floor, origin };
                self.append(piece, then.clone(), callback.clone(), rows)?;
            }
            return Ok(seqs);
        }
        let Some(oldest) = batch.times().min() else { return Ok(seqs) };
        let (origin, tickets) = origin.unzip();
        let route = OnwardRoute { then, origin, callback };
        let small = |size: usize| size < SMALL_SEGMENT_BYTES;
        let last = self.segments.last_key_value().filter(|(first, last)| {
            let adjoins = **first + u64::from(last.len) == self.end;
            adjoins && small(last.size()) && small(batch.bytes()) && last.route == route
        });
        let first = last.map_or(self.end, |(first, _)| *first);
        if first == self.end {
            self.stage_growing(rows);
            rows.put_batch(self.batch_key(first), batch.clone());
            let (done, retry_states, tickets) = Default::default();
            let (len, left, value_bytes, size) = (0, 0, 0, 0);
            let segment = Segment {
                len,
                left,
                value_bytes,
                size,
                oldest,
                floor,
                route,
                tickets,
                done,
                retry_states,
            };
            self.segments.insert(first, segment);
        } else {
            let key = self.batch_key(first);
            let (_, growing) = match &mut self.growing {
                Some(growing) => growing,
                none => none.insert((first, Batch::clone(&*rows.batch(key)?))),
            };
            growing.extend(batch.iter());
        }
        self.change(first, rows, |segment| {
            segment.len += batch.len() as u32;
            segment.left += batch.len() as u32;
            segment.value_bytes += batch.value_bytes() as u64;
            segment.size += batch.bytes() as u64;
            segment.oldest = segment.oldest.min(oldest);
            segment.floor = segment.floor.min(floor);
            segment.tickets.extend(tickets.unwrap_or_default());
        });
        self.end = seqs.end;
        Ok(seqs)
    }

    /// Adds messages that go nowhere afterwards.
    pub fn push(
        &mut self,
        batch: impl Into<Arc<Batch>>,
        rows: &mut dyn Rows,
    ) -> Stored<Range<Seq>> {
        self.append(Parcel::new(batch), Chain::default(), None, rows)
    }

    /// Marks messages as done. Each must be held, and be named once.
    pub fn finish(&mut self, mut seqs: &[Seq], rows: &mut dyn Rows) {
        while let Some(&seq) = seqs.first() {
            let (first, segment) = self.segment_of(seq);
            let inside = first..first + u64::from(segment.len);
            let run;
            (run, seqs) = seqs.split_at(seqs.iter().take_while(|seq| inside.contains(seq)).count());
            self.change(first, rows, |segment| {
                segment.left -= run.len() as u32;
                if segment.left == 0 {
                    return;
                }
                segment.done.resize(segment.count().div_ceil(64), 0);
                for index in run.iter().map(|seq| (seq - first) as usize) {
                    assert!(!segment.is_done(index), "a message is finished once");
                    segment.done[index / 64] |= 1 << (index % 64);
                    if !segment.retry_states.is_empty() {
                        segment.retry_states.remove(&(index as u32));
                    }
                }
            });
        }
    }

    pub fn clear(&mut self, rows: &mut dyn Rows) {
        while let Some((&first, _)) = self.segments.first_key_value() {
            self.change(first, rows, |segment| segment.left = 0);
        }
    }

    /// Changes a segment, keeps the totals right, and deletes it if that emptied it.
    fn change(&mut self, first: Seq, rows: &mut dyn Rows, change: impl FnOnce(&mut Segment)) {
        let segment = self.segments.get_mut(&first).expect("the segment was just found");
        if segment.len > 0 {
            self.len -= u64::from(segment.left);
            self.value_bytes -= segment.share(segment.value_bytes);
            self.size -= segment.share(segment.size);
        }
        let before = (segment.len > 0).then(|| (segment.watermark(), first));
        change(segment);
        let after = (segment.left > 0).then(|| (segment.watermark(), first));
        if before != after {
            before.inspect(|entry| _ = self.watermarks.remove(entry));
            self.watermarks.extend(after);
        }
        self.len += u64::from(segment.left);
        self.value_bytes += segment.share(segment.value_bytes);
        self.size += segment.share(segment.size);
        if segment.left > 0 {
            self.unsaved.insert(first);
            return;
        }
        self.segments.remove(&first);
        self.unsaved.remove(&first);
        self.growing.take_if(|(growing, _)| *growing == first);
        rows.delete(self.tables.0.row(self.node, first));
        rows.delete(self.batch_key(first));
    }

    /// The segment of a message that is held, and the number of its first message.
    pub fn segment_of(&self, seq: Seq) -> (Seq, &Segment) {
        let found = self.segments.range(..=seq).next_back();
        let (first, segment) = found.expect("the message is held");
        assert!(seq < first + u64::from(segment.len), "the message is held");
        (*first, segment)
    }

    /// The segments that hold messages numbered `from` or later.
    pub fn segments(&self, from: Seq) -> impl Iterator<Item = (Seq, &Segment)> {
        let around = self.segments.range(..=from).next_back();
        let start = around.filter(|(first, it)| from < *first + u64::from(it.len));
        self.segments
            .range(start.map_or(from, |(first, _)| *first)..)
            .map(|(first, it)| (*first, it))
    }

    /// The numbers of the messages that are not done, from `from` on.
    pub fn pending(&self, from: Seq) -> impl Iterator<Item = Seq> {
        self.segments(from).flat_map(move |(first, segment)| {
            let indexes = from.saturating_sub(first) as usize..segment.count();
            indexes.filter(|&index| !segment.is_done(index)).map(move |index| first + index as u64)
        })
    }

    /// Whether the message `seq` is here, and not done.
    pub fn is_pending(&self, seq: Seq) -> bool {
        self.pending(seq).next() == Some(seq)
    }

    /// The last segment that starts at or before `seq`.
    pub fn segment_up_to(&self, seq: Seq) -> Option<(Seq, &Segment)> {
        self.segments.range(..=seq).next_back().map(|(first, segment)| (*first, segment))
    }

    /// The batch of the segment that starts at `first`.
    pub fn batch(&mut self, first: Seq, rows: &mut dyn Rows) -> Stored<Arc<Batch>> {
        if self.growing.as_ref().is_some_and(|(growing, _)| *growing == first) {
            self.stage_growing(rows);
        }
        let batch = rows.batch(self.batch_key(first))?;
        if batch.len() != self.segments[&first].count() {
            return Err(Malformed.into());
        }
        Ok(batch)
    }

    /// These messages, in the order given.
    pub fn read(&mut self, mut seqs: &[Seq], rows: &mut dyn Rows) -> Stored<Pieces> {
        let mut pieces = Vec::new();
        while let Some(&seq) = seqs.first() {
            let (first, segment) = self.segment_of(seq);
            let following = seq..first + u64::from(segment.len);
            let run = seqs.iter().zip(following).take_while(|(seq, next)| *seq == next).count();
            let start = (seq - first) as usize;
            pieces.push((self.batch(first, rows)?, start..start + run));
            seqs = &seqs[run..];
        }
        Ok(Pieces(pieces))
    }

    /// The first messages from `from` on: at most `max`, and no more segments after `max_size`.
    pub fn front(&self, from: Seq, max: usize, max_size: usize) -> Vec<Seq> {
        let from = self.pending(from).next().unwrap_or(self.end);
        let mut size = 0;
        let mut segments = self.segments(from);
        let beyond = segments.find(|(_, segment)| {
            let full = size >= max_size;
            size += segment.size();
            full
        });
        let end = beyond.map_or(self.end, |(first, _)| first);
        let mut seqs = Vec::with_capacity(max.min(end.saturating_sub(from) as usize).min(1 << 16));
        self.pending(from).take(max).take_while(|&seq| seq < end).for_each(|seq| seqs.push(seq));
        seqs
    }

    pub fn ticket(&self, seq: Seq) -> Option<(Origin, Ticket)> {
        let (first, segment) = self.segment_of(seq);
        Some((segment.route.origin?, *segment.tickets.get((seq - first) as usize)?))
    }

    pub fn retry_state(&self, seq: Seq) -> Option<&MessageRetryState> {
        let (first, segment) = self.segment_of(seq);
        segment.retry_states.get(&((seq - first) as u32))
    }

    pub fn set_retry_state(
        &mut self,
        seq: Seq,
        retry_state: MessageRetryState,
        rows: &mut dyn Rows,
    ) {
        let (first, _) = self.segment_of(seq);
        self.change(first, rows, |it| {
            drop(it.retry_states.insert((seq - first) as u32, retry_state))
        });
    }

    pub fn retry_states(&self) -> impl Iterator<Item = (Seq, &MessageRetryState)> {
        self.segments.iter().flat_map(|(first, segment)| {
            segment.retry_states.iter().map(move |(index, it)| (first + u64::from(*index), it))
        })
    }

    /// No message held here was waiting, in the host or outside it, before this time.
    pub fn watermark(&self) -> Millis {
        self.watermarks.first().map_or(NEVER, |(watermark, _)| *watermark)
    }

    /// The watermark, without the times at which the messages before `from` entered the host.
    pub fn watermark_from(&mut self, from: Seq, rows: &mut dyn Rows) -> Stored<Millis> {
        let (mut least, mut straddling) = (NEVER, None);
        for &(watermark, first) in &self.watermarks {
            if watermark >= least {
                break;
            }
            let segment = &self.segments[&first];
            least = least.min(if first >= from { watermark } else { segment.floor });
            if first < from && from < first + u64::from(segment.len) {
                straddling = Some(first);
            }
        }
        let Some(first) = straddling else { return Ok(least) };
        Ok(self.batch(first, rows)?.times().skip((from - first) as usize).fold(least, Millis::min))
    }

    /// When its oldest segment's oldest message entered the host.
    pub fn oldest(&self) -> Option<Millis> {
        self.segments.values().next().map(|segment| segment.oldest)
    }

    /// Puts what has changed into `rows`.
    pub fn save(&mut self, rows: &mut dyn Rows) {
        self.stage_growing(rows);
        for first in std::mem::take(&mut self.unsaved) {
            rows.put(self.tables.0.row(self.node, first), encode(&self.segments[&first]));
        }
    }

    fn stage_growing(&mut self, rows: &mut dyn Rows) {
        if let Some((first, batch)) = self.growing.take() {
            rows.put_batch(self.batch_key(first), Arc::new(batch));
        }
    }

    fn batch_key(&self, first: Seq) -> RowKey {
        self.tables.1.row(self.node, first)
    }
}
