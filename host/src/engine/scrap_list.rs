//! A node's stored scrap, with an index that finds a piece without a read of the others.
//!
//! The pieces are a [`Backlog`]. Beside each segment is a row with hashes of what its pieces are
//! looked up by. Those rows stay in memory, at 16 bytes a piece, and a start only copies them in.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, Range};
use std::sync::Arc;

use hashbrown::HashSet;

use super::backlog::{Backlog, Seq};
use super::conveyor::{Ending, Subject};
use super::rows::{NodeId, Rows, Stored, Table};
use crate::message::share::original_key;
use crate::message::{Batch, Id, Malformed, Message, Reason, Scrap};

/// The bit of a piece's size that says that it holds its key closed.
const HOLDS_KEY: u32 = 1 << 31;

/// The hash that a conveyor knows a key by.
pub fn key_hash(key: &str) -> u64 {
    u128::from(Id::of(key)) as u64
}

fn fingerprint(id: Id) -> u32 {
    u128::from(id) as u32
}

/// If a piece is an incomplete build, or parts that came while that had the key closed: the
/// subjects whose lost parts it may be waiting for.
pub fn awaited_by(packed: Message<'_>) -> Result<BTreeSet<Subject>, Malformed> {
    let is_of_incomplete = match Scrap::cause_of(packed)? {
        (Reason::Late, error) => error.contains(&Ending::Incomplete.to_string()),
        (reason, _) => reason == Reason::Incomplete,
    };
    if !is_of_incomplete {
        return Ok(BTreeSet::new());
    }
    let scrap = Scrap::unpack(packed)?;
    let files = scrap.contents().map(|part| Subject::file(part.file));
    Ok(files.chain([Subject::key(packed.key)]).collect())
}

/// Something that a piece is looked up by, other than its id and its key.
#[derive(Clone, Copy)]
pub enum Term<'a> {
    Reason(Reason),
    /// See [`awaited_by`].
    Awaits(Subject),
    /// It stands for this file.
    SetsAside(&'a str),
}

impl Term<'_> {
    /// It is stored.
    fn hash(self) -> u64 {
        let (name, kind) = match self {
            Self::Reason(reason) => (Id::default(), 256 + reason as u64),
            Self::Awaits(Subject::Key(key)) => (key, 0),
            Self::Awaits(Subject::File(file)) => (file, 1),
            Self::SetsAside(file) => (Id::of(file), 2),
        };
        u128::from(name.child(Id::default(), kind)) as u64
    }
}

/// A set of hashes that most others miss at the cost of one bit's test.
pub struct Hashes {
    bits: Vec<u64>,
    all: HashSet<u64>,
}

impl FromIterator<u64> for Hashes {
    fn from_iter<I: IntoIterator<Item = u64>>(hashes: I) -> Self {
        let all = HashSet::<u64>::from_iter(hashes);
        let mut bits = vec![0; all.len().next_power_of_two().max(64)];
        let mask = bits.len() - 1;
        all.iter().for_each(|hash| bits[(hash >> 6) as usize & mask] |= 1 << (hash % 64));
        Self { bits, all }
    }
}

impl Hashes {
    #[inline]
    fn contains(&self, hash: u64) -> bool {
        let word = self.bits[(hash >> 6) as usize & (self.bits.len() - 1)];
        word >> (hash % 64) & 1 == 1 && self.all.contains(&hash)
    }
}

/// Rules segments out. One that passes may still have no piece that is looked for.
#[derive(Default)]
pub struct Lookup {
    ids: Option<Hashes>,
    key: Option<u64>,
    terms: Option<Hashes>,
}

impl Lookup {
    /// Any of these ids.
    pub fn ids(self, ids: impl IntoIterator<Item = Id>) -> Self {
        Self { ids: Some(ids.into_iter().map(|id| fingerprint(id).into()).collect()), ..self }
    }

    /// This key, or that of one of its splits.
    pub fn key(self, key: &str) -> Self {
        Self { key: Some(key_hash(key)), ..self }
    }

    /// Any of these terms.
    pub fn terms<'a>(self, terms: impl IntoIterator<Item = Term<'a>>) -> Self {
        Self { terms: Some(terms.into_iter().map(Term::hash).collect()), ..self }
    }

    fn admits(&self, Index { keys, ids, terms, .. }: &Index) -> bool {
        self.terms.as_ref().is_none_or(|any| terms.iter().any(|&term| any.contains(term)))
            && self.key.is_none_or(|key| keys.contains(&key) || terms.contains(&key))
            && self.ids.as_ref().is_none_or(|any| ids.iter().any(|&id| any.contains(id.into())))
    }
}

/// The index of one segment. It keeps the pieces that are done.
#[derive(Debug, Default)]
struct Index {
    keys: Vec<u64>,
    ids: Vec<u32>,
    /// Each with [`HOLDS_KEY`].
    sizes: Vec<u32>,
    /// The terms of all its pieces, and the original keys of those that are splits.
    terms: Vec<u64>,
}

impl Index {
    fn extend<'a>(&mut self, pieces: impl ExactSizeIterator<Item = Message<'a>>) -> Stored<()> {
        self.keys.reserve_exact(pieces.len());
        self.ids.reserve_exact(pieces.len());
        self.sizes.reserve_exact(pieces.len());
        let mut latest = None;
        for packed in pieces {
            let size = packed.value.len().min(HOLDS_KEY as usize - 1) as u32;
            self.keys.push(key_hash(packed.key));
            self.ids.push(fingerprint(packed.id));
            self.sizes.push(if Scrap::is_holding(packed)? { size | HOLDS_KEY } else { size });
            let (reason, _) = Scrap::cause_of(packed)?;
            if latest.replace(reason) != Some(reason) {
                self.terms.push(Term::Reason(reason).hash());
            }
            if reason == Reason::Unreadable {
                let scrap = Scrap::unpack(packed)?;
                self.terms.extend(scrap.file_set_aside().map(|it| Term::SetsAside(it).hash()));
            }
            let original = original_key(packed.key);
            self.terms.extend((original.len() < packed.key.len()).then(|| key_hash(original)));
            self.terms.extend(awaited_by(packed)?.into_iter().map(|it| Term::Awaits(it).hash()));
        }
        self.terms.sort_unstable();
        self.terms.dedup();
        self.terms.shrink_to_fit();
        Ok(())
    }

    /// The count of its pieces, and then each list, in little-endian numbers.
    fn encode(&self) -> Vec<u8> {
        let mut row = Vec::with_capacity(4 + 16 * self.keys.len() + 8 * self.terms.len());
        row.extend((self.keys.len() as u32).to_le_bytes());
        self.ids.iter().chain(&self.sizes).for_each(|it| row.extend(it.to_le_bytes()));
        self.keys.iter().chain(&self.terms).for_each(|it| row.extend(it.to_le_bytes()));
        row
    }

    fn decode(row: &[u8]) -> Option<Self> {
        let (count, rest) = row.split_first_chunk()?;
        let count = u32::from_le_bytes(*count) as usize;
        let (ids, rest) = rest.split_at_checked(4 * count)?;
        let (sizes, rest) = rest.split_at_checked(4 * count)?;
        let (keys, terms) = rest.split_at_checked(8 * count)?;
        let [ids, sizes] = [ids, sizes]
            .map(|list| list.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it)).collect());
        let [keys, terms] = [keys, terms]
            .map(|list| list.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).collect());
        Some(Self { keys, ids, sizes, terms })
    }
}

/// What the index has of a piece.
pub struct Indexed {
    pub seq: Seq,
    pub key: u64,
    pub bytes: usize,
}

#[derive(Debug)]
pub struct ScrapList {
    node: NodeId,
    pieces: Backlog,
    /// By the number of each segment's first piece.
    indexes: BTreeMap<Seq, Index>,
    unsaved: BTreeSet<Seq>,
}

impl Deref for ScrapList {
    type Target = Backlog;

    fn deref(&self) -> &Backlog {
        &self.pieces
    }
}

impl ScrapList {
    /// A segment without an index, as in a store of format 1, is read and gets one.
    pub fn load(node: NodeId, rows: &dyn Rows) -> Stored<Self> {
        let pieces = Backlog::load(node, (Table::Scrap, Table::ScrapBatch), rows)?;
        let mut stored = BTreeMap::new();
        if !pieces.is_empty() {
            rows.scan(node, Table::ScrapIndex, &mut |first, row| {
                stored.extend(Index::decode(row).map(|index| (first, index)));
                Ok(())
            })?;
        }
        let (mut indexes, mut unsaved) = (BTreeMap::new(), BTreeSet::new());
        for (first, segment) in pieces.segments(0) {
            let mut index = stored.remove(&first).unwrap_or_default();
            if index.keys.len() != segment.count() {
                let batch = rows.batch(Table::ScrapBatch.row(node, first))?;
                if batch.len() != segment.count() {
                    return Err(Malformed.into());
                }
                index = Index::default();
                index.extend(batch.iter())?;
                unsaved.insert(first);
            }
            indexes.insert(first, index);
        }
        Ok(Self { node, pieces, indexes, unsaved })
    }

    /// Adds packed pieces.
    pub fn push(&mut self, packed: Batch, rows: &mut dyn Rows) -> Stored<()> {
        let packed = Arc::new(packed);
        let added = self.pieces.push(packed.clone(), rows)?;
        for (first, segment) in self.pieces.segments(added.start) {
            let seqs = first.max(added.start)..first + segment.count() as u64;
            let indexes = (seqs.start - added.start) as usize..(seqs.end - added.start) as usize;
            self.indexes.entry(first).or_default().extend(indexes.map(|at| packed.get(at)))?;
            self.unsaved.insert(first);
        }
        Ok(())
    }

    /// Removes pieces. Each must be held, and be named once.
    pub fn finish(&mut self, seqs: &[Seq], rows: &mut dyn Rows) {
        let segments = BTreeSet::from_iter(seqs.iter().map(|&seq| self.segment_of(seq).0));
        self.pieces.finish(seqs, rows);
        for first in segments {
            if self.segment_up_to(first).is_none_or(|(found, _)| found != first) {
                self.indexes.remove(&first);
                self.unsaved.remove(&first);
                rows.delete(Table::ScrapIndex.row(self.node, first));
            }
        }
    }

    /// Whether a piece is still there.
    pub fn holds(&self, seq: Seq) -> bool {
        self.segment_up_to(seq).is_some_and(|(first, segment)| {
            seq - first < segment.count() as u64 && !segment.is_done((seq - first) as usize)
        })
    }

    /// The batch of the segment that starts at `first`.
    pub fn batch(&mut self, first: Seq, rows: &mut dyn Rows) -> Stored<Arc<Batch>> {
        self.pieces.batch(first, rows)
    }

    fn indexes(&self, seqs: Range<Seq>) -> impl DoubleEndedIterator<Item = (Seq, &Index)> {
        let start = self.segments(seqs.start).next().map_or(seqs.end, |(first, _)| first);
        let end = if seqs.is_empty() { start } else { seqs.end.max(start) };
        self.indexes.range(start..end).map(|(first, index)| (*first, index))
    }

    /// For each segment that `lookup` does not rule out, the part of `seqs` that is in it.
    pub fn candidates(
        &self,
        seqs: Range<Seq>,
        lookup: &Lookup,
    ) -> impl DoubleEndedIterator<Item = Range<Seq>> {
        let admitted = self.indexes(seqs.clone()).filter(|(_, index)| lookup.admits(index));
        admitted.map(move |(first, index)| {
            first.max(seqs.start)..seqs.end.min(first + index.keys.len() as u64)
        })
    }

    /// The pieces from `from` on whose [`key_hash`] is among `keys`.
    pub fn of_keys(&self, keys: &Hashes, from: Seq) -> impl Iterator<Item = Indexed> {
        let seqs = if keys.all.is_empty() { 0..0 } else { from..self.end() };
        let all = self.indexes(seqs).flat_map(move |(first, index)| {
            let found = index.keys.iter().enumerate().filter(|(_, key)| keys.contains(**key));
            found.map(move |(at, &key)| {
                let bytes = (index.sizes[at] & !HOLDS_KEY) as usize;
                Indexed { seq: first + at as u64, key, bytes }
            })
        });
        all.filter(move |piece| piece.seq >= from && self.holds(piece.seq))
    }

    /// The key of each piece that holds its key closed, with only the bits of [`key_hash`].
    pub fn held_keys(&self) -> Vec<Id> {
        let mut held = Vec::new();
        for ((_, segment), index) in self.segments(0).zip(self.indexes.values()) {
            let holds = |&at: &usize| index.sizes[at] & HOLDS_KEY != 0 && !segment.is_done(at);
            let keys = (0..segment.count()).filter(holds).map(|at| u128::from(index.keys[at]));
            held.extend(keys.map(Id::from));
        }
        held
    }

    /// Puts what has changed into `rows`.
    pub fn save(&mut self, rows: &mut dyn Rows) {
        self.pieces.save(rows);
        for first in std::mem::take(&mut self.unsaved) {
            rows.put(Table::ScrapIndex.row(self.node, first), self.indexes[&first].encode());
        }
    }
}
