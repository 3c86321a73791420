//! Remembers ids for a while: the keys that are closed, or the messages that were seen.
//!
//! An entry is 120 bits of the id and a byte that the owner chooses. Entries are appended to
//! chunks, each of which is one row, and are forgotten a chunk at a time.

use std::collections::VecDeque;

use hashbrown::HashTable;

use super::rows::{NodeId, Rows, Stored, Table};
use super::settings::Memory;
use crate::message::{Id, Malformed, Millis, millis};

const OFFSET_BITS: u32 = 12;
/// A chunk that is saved with fewer entries stays open, and is written again with the next ones.
const MIN_CHUNK: usize = 200;
/// The note that cancels an earlier entry.
const FORGOTTEN: u8 = 0;

#[derive(Debug)]
struct Chunk {
    begun: Millis,
    newest: Millis,
    entries: Vec<u128>,
}

#[derive(Debug, Default)]
struct Chunks {
    first: u64,
    list: VecDeque<Chunk>,
}

impl Chunks {
    /// A position is the low bits of a chunk's number, and an offset in that chunk.
    fn position(number: u64, offset: usize) -> u32 {
        (number as u32) << OFFSET_BITS | offset as u32
    }

    #[inline]
    fn entry(&self, position: u32) -> u128 {
        let chunk = position.wrapping_sub(Self::position(self.first, 0)) >> OFFSET_BITS;
        self.list[chunk as usize].entries[(position & ((1 << OFFSET_BITS) - 1)) as usize]
    }

    fn end(&self) -> u64 {
        self.first + self.list.len() as u64
    }
}

#[derive(Debug)]
pub struct Window {
    node: NodeId,
    table: Table,
    pub memory: Memory,
    chunks: Chunks,
    /// The position of each id's latest entry.
    index: HashTable<u32>,
    len: usize,
    /// The first chunk with entries that are not saved.
    unsaved: Option<u64>,
}

fn hash(entry: u128) -> u64 {
    (entry >> 64) as u64
}

impl Window {
    pub fn load(node: NodeId, table: Table, memory: Memory, rows: &dyn Rows) -> Stored<Self> {
        let mut chunks = Chunks::default();
        rows.scan(node, table, &mut |number, bytes| {
            let (times, entries) = bytes.split_first_chunk::<16>().ok_or(Malformed)?;
            let times = u128::from_le_bytes(*times);
            let entries: Vec<_> =
                entries.as_chunks().0.iter().map(|it| u128::from_le_bytes(*it)).collect();
            if chunks.list.is_empty() {
                chunks.first = number;
            }
            if number != chunks.end() || entries.len() > 1 << OFFSET_BITS {
                return Err(Malformed.into());
            }
            chunks.list.push_back(Chunk {
                begun: (times >> 64) as Millis,
                newest: times as Millis,
                entries,
            });
            Ok(())
        })?;
        let len = chunks.list.iter().map(|chunk| chunk.entries.len()).sum();
        let index = HashTable::with_capacity(len);
        let mut window = Self { node, table, memory, chunks, index, len, unsaved: None };
        for (at, number) in (window.chunks.first..window.chunks.end()).enumerate() {
            for offset in 0..window.chunks.list[at].entries.len() {
                window.index_entry(Chunks::position(number, offset));
            }
        }
        Ok(window)
    }

    /// The note that `id` was last remembered with.
    #[inline]
    pub fn get(&self, id: Id) -> Option<u8> {
        let bits = u128::from(id);
        let found = self.index.find(hash(bits), |&at| self.chunks.entry(at) >> 8 == bits >> 8)?;
        Some(self.chunks.entry(*found) as u8).filter(|&note| note != FORGOTTEN)
    }

    /// Remembers `id` with a note, which must not be 0.
    pub fn remember(&mut self, id: Id, note: u8, now: Millis) {
        let span = millis(self.memory.time) / 64;
        let open = self.chunks.list.back().is_some_and(|chunk| {
            let capacity = if self.unsaved.is_some() { 1 << OFFSET_BITS } else { MIN_CHUNK };
            let capacity = capacity.min(self.memory.count.div_ceil(16));
            chunk.entries.len() < capacity && now.saturating_sub(chunk.begun) <= span
        });
        if !open {
            self.chunks.list.push_back(Chunk { begun: now, newest: now, entries: Vec::new() });
        }
        let number = self.chunks.end() - 1;
        let chunk = self.chunks.list.back_mut().expect("a chunk is open");
        chunk.newest = chunk.newest.max(now);
        chunk.entries.push(u128::from(id) >> 8 << 8 | u128::from(note));
        let position = Chunks::position(number, chunk.entries.len() - 1);
        self.len += 1;
        self.unsaved.get_or_insert(number);
        self.index_entry(position);
    }

    /// Remembers `id`, and returns whether it is new.
    pub fn first_sight(&mut self, id: Id, now: Millis) -> bool {
        let new = self.get(id).is_none();
        if new {
            self.remember(id, 1, now);
        }
        new
    }

    pub fn forget(&mut self, id: Id, now: Millis) {
        if self.get(id).is_some() {
            self.remember(id, FORGOTTEN, now);
        }
    }

    fn index_entry(&mut self, position: u32) {
        let chunks = &self.chunks;
        let entry = chunks.entry(position);
        let same = |&at: &u32| chunks.entry(at) >> 8 == entry >> 8;
        self.index.entry(hash(entry), same, |&at| hash(chunks.entry(at))).insert(position);
    }

    /// Forgets what is too old, or too far back.
    pub fn trim(&mut self, now: Millis, rows: &mut dyn Rows) {
        while let Some(chunk) = self.chunks.list.front()
            && (now.saturating_sub(chunk.newest) >= millis(self.memory.time)
                || self.len - chunk.entries.len() >= self.memory.count)
        {
            for (offset, &entry) in chunk.entries.iter().enumerate() {
                let position = Chunks::position(self.chunks.first, offset);
                if let Ok(found) = self.index.find_entry(hash(entry), |&at| at == position) {
                    found.remove();
                }
            }
            self.len -= chunk.entries.len();
            rows.delete(self.table.row(self.node, self.chunks.first));
            self.chunks.list.pop_front();
            self.chunks.first += 1;
        }
    }

    pub fn clear(&mut self, rows: &mut dyn Rows) {
        let memory = std::mem::replace(&mut self.memory, Memory { count: 0, ..Memory::default() });
        self.trim(0, rows);
        self.memory = memory;
    }

    /// Puts what has changed into `rows`.
    pub fn save(&mut self, rows: &mut dyn Rows) {
        let Some(unsaved) = self.unsaved.take() else { return };
        for number in unsaved.max(self.chunks.first)..self.chunks.end() {
            let chunk = &mut self.chunks.list[(number - self.chunks.first) as usize];
            if chunk.entries.len() >= MIN_CHUNK {
                chunk.entries.shrink_to_fit();
            }
            let mut bytes = Vec::with_capacity(16 + 16 * chunk.entries.len());
            bytes.extend(chunk.newest.to_le_bytes());
            bytes.extend(chunk.begun.to_le_bytes());
            chunk.entries.iter().for_each(|entry| bytes.extend(entry.to_le_bytes()));
            rows.put(self.table.row(self.node, number), bytes);
        }
    }
}
