//! The rows of one commit, as far as its pages can be read.

use std::collections::BTreeSet;

use super::pages::{Link, Pages, Pieces};
use crate::engine::rows::RowKey;
use crate::store::log::Checkpoint;
use crate::store::opening::Opening;
use crate::store::row::{
    CHECKPOINT_PIECE, PIECE_BYTES, checked, checked_checkpoint, pieces, row_of,
};

pub(in crate::store) struct PageScan {
    pages: Pages,
    pieces: Pieces,
}

impl PageScan {
    pub fn of(file: Opening, len: u64, tables: Option<Link>) -> Self {
        let pages = Pages { file, len };
        Self { pieces: pages.pieces(tables), pages }
    }

    pub fn damage(&self) -> Vec<String> {
        self.pieces.damage.clone()
    }

    pub fn used_bytes(&self) -> u64 {
        let pieces = self.pieces.found.range(CHECKPOINT_PIECE + 1..);
        pieces.map(|(_, versions)| versions[0].len as u64).sum()
    }

    /// `None` if damage hides it. The inner `None` is a store that has never had a log.
    pub fn checkpoint(&self) -> Option<Option<Checkpoint>> {
        if self.pieces.doubts(&(CHECKPOINT_PIECE..=CHECKPOINT_PIECE)) {
            return None;
        }
        let Some(versions) = self.pieces.found.get(&CHECKPOINT_PIECE) else { return Some(None) };
        checked_checkpoint(&self.pages.read(versions[0])?).ok().map(Some)
    }

    pub fn keys(&self) -> BTreeSet<RowKey> {
        self.pieces.found.keys().filter_map(|&piece| row_of(piece)).collect()
    }

    pub fn doubts(&self, first: RowKey, last: RowKey) -> bool {
        self.pieces.doubts(&pieces(first, last))
    }

    pub fn versions(&self, key: RowKey) -> Vec<Vec<u8>> {
        let found = Vec::from_iter(self.pieces.found.range(pieces(key, key)).map(|it| it.1));
        let version = |choice: usize| {
            let mut row = Vec::new();
            for extents in &found {
                row.extend(self.pages.read(extents[choice.min(extents.len() - 1)])?);
                if row.len() % PIECE_BYTES != 0 {
                    break;
                }
            }
            let len = checked(key, &row).ok()?.len();
            row.truncate(len);
            Some(row)
        };
        let choices = found.iter().map(|extents| extents.len()).max().unwrap_or(0);
        let mut versions = Vec::from_iter((0..choices).filter_map(version));
        versions.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
        versions.dedup();
        versions
    }
}
