//! Copies a store by way of a stream of its rows, so that a host never writes where a caller says.
//!
//! The stream is the format's number, and then a frame for each row. An empty frame with the key 0
//! ends it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::disk::{Disk, FORMAT};
use super::file::StoreFile;
use super::row::{first_piece, row_of, split_frame, write_frame};
use super::write_set::{Change, Changes};
use super::{FILE_NAME, OpenError, Snapshot};
use crate::engine::rows::{StoreError, Stored};

const COMMIT_BYTES: usize = 32 << 20;

impl Snapshot {
    /// A copy of a damaged store would hide what it lacks.
    pub fn require_sound(&self) -> Stored<()> {
        self.damage.first().map_or(Ok(()), |damage| {
            let fix = "save what is readable with `host store export`";
            Err(StoreError(format!("the store is damaged: {damage}; {fix}")))
        })
    }

    /// Writes the stream that a [`Backup`] takes.
    pub fn dump(&self, out: &mut dyn Write) -> io::Result<()> {
        self.require_sound().map_err(io::Error::other)?;
        out.write_all(&FORMAT.to_le_bytes())?;
        for &key in &self.keys {
            let unreadable = || io::Error::other(format!("the row {key:?} cannot be read"));
            write_frame(first_piece(key), &self.row(key).ok_or_else(unreadable)?, out)?;
        }
        write_frame(0, &[], out)
    }
}

/// A copy that is being made. Write a [`Snapshot::dump`] to it. It is no store until it is finished.
pub struct Backup {
    disk: Disk,
    unread: Vec<u8>,
    has_begun: bool,
    has_ended: bool,
    changes: Changes,
    copied: Copied,
}

#[derive(Clone, Debug, Serialize)]
pub struct Copied {
    pub path: PathBuf,
    pub rows: u64,
    /// The size of those rows.
    pub used_bytes: u64,
}

impl Backup {
    /// `folder` becomes a data folder.
    pub fn create(folder: &Path) -> Result<Self, OpenError> {
        let (store_file, path) = (StoreFile::hold(folder)?, folder.join(FILE_NAME));
        if !store_file.is_new {
            return Err(OpenError::Exists(path));
        }
        Ok(Self {
            disk: Disk::start(store_file)?,
            unread: Vec::new(),
            has_begun: false,
            has_ended: false,
            changes: Changes::default(),
            copied: Copied { path, rows: 0, used_bytes: 0 },
        })
    }

    pub fn finish(self) -> io::Result<Copied> {
        if !self.has_ended {
            return Err(io::Error::other("the stream of rows broke off"));
        }
        self.disk.commit_unlogged(&self.changes).map_err(io::Error::other)?;
        self.disk.store_file.publish().map_err(io::Error::other)?;
        Ok(self.copied)
    }
}

impl Write for Backup {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let foreign = || io::Error::other("the host is of another release; use its `host` command");
        self.unread.extend_from_slice(bytes);
        let mut rest = &self.unread[..];
        if !self.has_begun {
            let Some((format, frames)) = rest.split_first_chunk() else { return Ok(bytes.len()) };
            if u32::from_le_bytes(*format) != FORMAT {
                return Err(foreign());
            }
            (self.has_begun, rest) = (true, frames);
        }
        while let Some((key, row, after)) = split_frame(rest) {
            (self.has_ended, rest) = (key == 0, after);
            if !self.has_ended {
                self.changes.set(row_of(key).ok_or_else(foreign)?, Change::Put(row.to_vec()));
                self.copied.rows += 1;
                self.copied.used_bytes += row.len() as u64;
            }
        }
        self.unread.drain(..self.unread.len() - rest.len());
        if self.changes.bytes() >= COMMIT_BYTES {
            self.disk
                .commit_unlogged(&std::mem::take(&mut self.changes))
                .map_err(io::Error::other)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
