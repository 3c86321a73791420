//! The rows of one commit, as far as they can be read. Checks, exports and backups start here.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use redb::StorageBackend;

use super::pages::{Link, Pages, Pieces};
use crate::engine::rows::{NodeId, RowKey, Stored, Table};
use crate::store::OpenError;
use crate::store::disk::{PIECE_BYTES, checked, failed, pieces, row_of};
use crate::store::file::StoreFile;
use crate::store::opening::Opening;

pub struct PageScan {
    file: Opening,
    pub(in crate::store) file_bytes: u64,
    pieces: Pieces,
    /// It keeps the commit's pages as they are.
    _pin: Box<dyn Send + Sync>,
}

impl PageScan {
    /// Reads the store of a folder that no host holds, and changes nothing there.
    pub fn of_folder(folder: &Path) -> Result<Self, OpenError> {
        let store_file = Arc::new(StoreFile::read_only(folder)?);
        let recovered = Opening::of(&store_file);
        let (file, database, refusal) = match recovered.database() {
            Ok(database) => (recovered, Some(database), None),
            Err(OpenError::Damaged { error, .. } | OpenError::Failed { error, .. }) => {
                (Opening::of(&store_file), None, Some(format!("the store does not open: {error}")))
            }
            Err(error) => return Err(error),
        };
        let mut page_scan = Self::of(file.clone(), Link::of_header(&file), Box::new(database))
            .map_err(|error| OpenError::Failed { path: store_file.path.clone(), error: error.0 })?;
        page_scan.pieces.damage.splice(..0, refusal);
        Ok(page_scan)
    }

    pub(in crate::store) fn of(
        file: Opening,
        tables: Option<Link>,
        pin: Box<dyn Send + Sync>,
    ) -> Stored<Self> {
        let file_bytes = file.len().map_err(|error| failed(std::io::Error::other(error)))?;
        let pieces = Pages { file: &file, len: file_bytes }.pieces(tables);
        let page_scan = Self { file, file_bytes, pieces, _pin: pin };
        page_scan.confirm().map(|()| page_scan)
    }

    /// Fails if the store was closed meanwhile, so that what was read says nothing of the file.
    pub(in crate::store) fn confirm(&self) -> Stored<()> {
        self.file.len().map(drop).map_err(|error| failed(std::io::Error::other(error)))
    }

    pub(in crate::store) fn damage(&self) -> &[String] {
        &self.pieces.damage
    }

    /// The size of its rows.
    pub(in crate::store) fn used_bytes(&self) -> u64 {
        self.pieces.found.values().map(|versions| versions[0].len as u64).sum()
    }

    pub(in crate::store) fn keys(&self) -> BTreeSet<RowKey> {
        self.pieces.found.keys().filter_map(|&piece| row_of(piece)).collect()
    }

    /// The numbers of a table's rows.
    pub(in crate::store) fn numbers(&self, node: NodeId, table: Table) -> BTreeSet<u64> {
        let all = self.pieces.found.range(pieces(table.row(node, 0), table.row(node, u64::MAX)));
        all.filter_map(|(&piece, _)| Some(row_of(piece)?.number)).collect()
    }

    /// Whether damage hides which of these rows exist, or which version of one is the latest.
    pub(in crate::store) fn doubts(&self, first: RowKey, last: RowKey) -> bool {
        self.pieces.doubts(&pieces(first, last))
    }

    /// Each version of a row whose checksum is right, the longest first. Only damage leaves several.
    pub(in crate::store) fn versions(&self, key: RowKey) -> Vec<Vec<u8>> {
        let pages = Pages { file: &self.file, len: self.file_bytes };
        let found = Vec::from_iter(self.pieces.found.range(pieces(key, key)).map(|it| it.1));
        let version = |choice: usize| {
            let mut row = Vec::new();
            for extents in &found {
                row.extend(pages.read(extents[choice.min(extents.len() - 1)])?);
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

    pub(in crate::store) fn row(&self, key: RowKey) -> Option<Vec<u8>> {
        self.versions(key).into_iter().next()
    }
}
