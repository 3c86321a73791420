//! Remembers ids for a while: the keys that are closed, or the messages that were seen.
//!
//! An entry is 120 bits of the id and a byte that the owner chooses. Entries are appended to
//! chunks, each of which is one row, and are forgotten a chunk at a time.

use std::collections::VecDeque;

use hashbrown::HashTable;

use super::rows::{NodeId, Rows, Stored, Table};
use super::settings::Memory;
use crate::message::{Id, Malformed, Millis, millis};

/// The most entries of a chunk.
const MAX_CHUNK: usize = 4096;
/// A chunk that is saved with fewer entries stays open, and is written again with the next ones.
const MIN_CHUNK: usize = 200;
/// The note that cancels an earlier entry.
const FORGOTTEN: u8 = 0;
/// How many entries are allocated together.
const PAGE: usize = 4096;

#[derive(Debug)]
struct Chunk {
    begun: Millis,
    newest: Millis,
    len: usize,
}

/// An entry's number, which wraps around. It counts entries, however small their chunks are, so it
/// is unique among the four billion that a config can ask for.
type Position = u32;

/// The entries of all chunks, oldest first. They are in pages, so that growing copies none.
#[derive(Debug, Default)]
struct Entries {
    /// The position at which the first page begins.
    base: Position,
    /// How many entries of the first page are forgotten.
    skipped: usize,
    len: usize,
    pages: VecDeque<Vec<u128>>,
}

impl Entries {
    /// The position of the entry that has `index` others before it.
    fn position(&self, index: usize) -> Position {
        self.base.wrapping_add((self.skipped + index) as Position)
    }

    #[inline]
    fn get(&self, position: Position) -> u128 {
        let offset = position.wrapping_sub(self.base) as usize;
        self.pages[offset / PAGE][offset % PAGE]
    }

    fn push(&mut self, entry: u128) -> Position {
        match self.pages.back_mut().filter(|page| page.len() < PAGE) {
            Some(page) => page.push(entry),
            None => self.pages.push_back(vec![entry]),
        }
        self.len += 1;
        self.position(self.len - 1)
    }

    fn forget_oldest(&mut self, count: usize) {
        (self.skipped, self.len) = (self.skipped + count, self.len - count);
        let spent = self.skipped / PAGE;
        self.pages.drain(..spent);
        self.base = self.base.wrapping_add((spent * PAGE) as Position);
        self.skipped %= PAGE;
        if self.len == 0 {
            *self = Self::default();
        }
    }
}

#[derive(Debug)]
pub struct Window {
    node: NodeId,
    table: Table,
    pub memory: Memory,
    /// The number of the first chunk's row.
    first: u64,
    chunks: VecDeque<Chunk>,
    entries: Entries,
    /// The position of each id's latest entry.
    index: HashTable<Position>,
    /// The first chunk with entries that are not saved.
    unsaved: Option<u64>,
}

fn hash(entry: u128) -> u64 {
    (entry >> 64) as u64
}

impl Window {
    pub fn load(node: NodeId, table: Table, memory: Memory, rows: &dyn Rows) -> Stored<Self> {
        let (mut first, mut chunks, mut entries) = (0, VecDeque::new(), Entries::default());
        rows.scan(node, table, &mut |number, bytes| {
            let (times, stored) = bytes.split_first_chunk::<16>().ok_or(Malformed)?;
            let (times, stored) = (u128::from_le_bytes(*times), stored.as_chunks().0);
            if chunks.is_empty() {
                first = number;
            }
            if number != first + chunks.len() as u64 || stored.len() > MAX_CHUNK {
                return Err(Malformed.into());
            }
            stored.iter().for_each(|it| _ = entries.push(u128::from_le_bytes(*it)));
            let (begun, newest) = ((times >> 64) as Millis, times as Millis);
            chunks.push_back(Chunk { begun, newest, len: stored.len() });
            Ok(())
        })?;
        let index = HashTable::with_capacity(entries.len);
        let mut window = Self { node, table, memory, first, chunks, entries, index, unsaved: None };
        for index in 0..window.entries.len {
            window.index_entry(window.entries.position(index));
        }
        Ok(window)
    }

    /// The number that the next chunk's row will get.
    fn end(&self) -> u64 {
        self.first + self.chunks.len() as u64
    }

    /// The note that `id` was last remembered with.
    #[inline]
    pub fn get(&self, id: Id) -> Option<u8> {
        let bits = u128::from(id);
        let found = self.index.find(hash(bits), |&at| self.entries.get(at) >> 8 == bits >> 8)?;
        Some(self.entries.get(*found) as u8).filter(|&note| note != FORGOTTEN)
    }

    /// Remembers `id` with a note, which must not be 0.
    pub fn remember(&mut self, id: Id, note: u8, now: Millis) {
        let span = millis(self.memory.time) / 64;
        let open = self.chunks.back().is_some_and(|chunk| {
            let capacity = if self.unsaved.is_some() { MAX_CHUNK } else { MIN_CHUNK };
            let capacity = capacity.min(self.memory.count.div_ceil(16));
            chunk.len < capacity && now.saturating_sub(chunk.begun) <= span
        });
        if !open {
            self.chunks.push_back(Chunk { begun: now, newest: now, len: 0 });
        }
        let number = self.end() - 1;
        let chunk = self.chunks.back_mut().expect("a chunk is open");
        chunk.newest = chunk.newest.max(now);
        chunk.len += 1;
        let position = self.entries.push(u128::from(id) >> 8 << 8 | u128::from(note));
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

    fn index_entry(&mut self, position: Position) {
        let entries = &self.entries;
        let entry = entries.get(position);
        let same = |&at: &Position| entries.get(at) >> 8 == entry >> 8;
        self.index.entry(hash(entry), same, |&at| hash(entries.get(at))).insert(position);
    }

    /// Forgets what is too old, or too far back.
    pub fn trim(&mut self, now: Millis, rows: &mut dyn Rows) {
        while let Some(chunk) = self.chunks.front()
            && (now.saturating_sub(chunk.newest) >= millis(self.memory.time)
                || self.entries.len - chunk.len >= self.memory.count)
        {
            for position in (0..chunk.len).map(|index| self.entries.position(index)) {
                let hash = hash(self.entries.get(position));
                if let Ok(found) = self.index.find_entry(hash, |&at| at == position) {
                    found.remove();
                }
            }
            self.entries.forget_oldest(chunk.len);
            rows.delete(self.table.row(self.node, self.first));
            self.chunks.pop_front();
            self.first += 1;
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
        let mut end = self.entries.len;
        for number in (unsaved.max(self.first)..self.end()).rev() {
            let chunk = &self.chunks[(number - self.first) as usize];
            let mut bytes = Vec::with_capacity(16 + 16 * chunk.len);
            bytes.extend(chunk.newest.to_le_bytes());
            bytes.extend(chunk.begun.to_le_bytes());
            for index in end - chunk.len..end {
                bytes.extend(self.entries.get(self.entries.position(index)).to_le_bytes());
            }
            end -= chunk.len;
            rows.put(self.table.row(self.node, number), bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::settings::common::MAX_COUNT;
    use crate::store::{Store, WriteSet};

    fn window(count: usize, rows: &WriteSet) -> Window {
        let memory = Memory { time: Duration::from_secs(3600), count };
        Window::load(1, Table::SeenIds, memory, rows).unwrap()
    }

    fn id(number: i64) -> Id {
        Id::of(number.to_le_bytes())
    }

    #[test]
    fn it_holds_more_than_a_million_chunks() {
        let (mut window, chunks) = (window(1 << 30, &WriteSet::new(Store::in_memory())), 1 << 20);
        window.remember(id(0), 1, 0);
        // Filling as many chunks would take gigabytes.
        window.chunks.extend((0..chunks).map(|_| Chunk { begun: 0, newest: 0, len: 0 }));
        window.remember(id(1), 2, 0);
        assert_eq!([0, 1, 2].map(|it| window.get(id(it))), [Some(1), Some(2), None]);
    }

    #[test]
    fn the_largest_count_leaves_positions_for_what_comes_between_two_trims() {
        assert!(u64::from(Position::MAX) - MAX_COUNT > 100_000_000);
    }

    #[test]
    fn it_keeps_the_latest_ids_as_positions_wrap_around_and_through_a_restart() {
        let store = Store::on_simulated_disk().unwrap();
        let (mut rows, count, all) = (WriteSet::new(store.clone()), 5000, 20_000);
        let mut running = window(count as usize, &rows);
        running.entries.base = Position::MAX - 17_000;
        for number in 0..all {
            assert!(running.first_sight(id(number), 0));
            if number % 777 == 0 || number == all - 1 {
                running.trim(0, &mut rows);
                running.save(&mut rows);
            }
        }
        store.commit(&rows.take()).unwrap();
        for window in [running, window(count as usize, &rows)] {
            let oldest = (0..all).find(|&it| window.get(id(it)).is_some()).unwrap();
            assert!((count..=count + count / 16 + 1).contains(&(all - oldest)), "{oldest}");
            assert!((oldest..all).all(|it| window.get(id(it)) == Some(1)));
        }
    }
}
