//! A set of ids in a source's positions. It is stored in chunks, so that adding a few writes little.

use std::collections::{BTreeMap, HashSet};

use crate::message::Id;

const CHUNK_IDS: usize = 1024;
const MAX_IDS: usize = 1_000_000;

pub struct IdLog {
    name: &'static str,
    ids: Vec<Id>,
    index: HashSet<Id>,
    /// How many of `ids` are stored as they are.
    stored_ids: usize,
    stored_chunks: usize,
}

impl IdLog {
    pub fn new(name: &'static str) -> Self {
        Self { name, ids: Vec::new(), index: HashSet::new(), stored_ids: 0, stored_chunks: 0 }
    }

    pub fn restore(&mut self, positions: &BTreeMap<String, Vec<u8>>) {
        *self = Self::new(self.name);
        while let Some(chunk) = positions.get(&self.chunk_name(self.stored_chunks)) {
            self.extend(chunk.as_chunks().0.iter().map(|bytes| u128::from_le_bytes(*bytes).into()));
            self.stored_chunks += 1;
        }
        self.stored_ids = self.ids.len();
    }

    pub fn contains(&self, id: Id) -> bool {
        self.index.contains(&id)
    }

    pub fn is_full(&self) -> bool {
        self.ids.len() >= MAX_IDS
    }

    pub fn iter(&self) -> impl Iterator<Item = Id> {
        self.ids.iter().copied()
    }

    /// Adds as many as there is room for.
    pub fn extend(&mut self, ids: impl IntoIterator<Item = Id>) {
        for id in ids {
            if !self.is_full() && self.index.insert(id) {
                self.ids.push(id);
            }
        }
    }

    pub fn clear(&mut self) {
        *self = Self { stored_chunks: self.stored_chunks, ..Self::new(self.name) };
    }

    /// Adds the positions that have changed since the last call.
    pub fn store(&mut self, positions: &mut Vec<(String, Option<Vec<u8>>)>) {
        let chunks = self.ids.len().div_ceil(CHUNK_IDS);
        if self.stored_ids < self.ids.len() {
            for (number, ids) in
                self.ids.chunks(CHUNK_IDS).enumerate().skip(self.stored_ids / CHUNK_IDS)
            {
                let bytes = ids.iter().flat_map(|id| u128::from(*id).to_le_bytes());
                positions.push((self.chunk_name(number), Some(bytes.collect())));
            }
        }
        positions
            .extend((chunks..self.stored_chunks).map(|number| (self.chunk_name(number), None)));
        (self.stored_ids, self.stored_chunks) = (self.ids.len(), chunks);
    }

    fn chunk_name(&self, number: usize) -> String {
        format!("{}.{number}", self.name)
    }
}
