//! All that the lifecycle does to files. Nothing here ever replaces one.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use tempfile::TempPath;

use crate::connector::file::pattern::is_absent;
use crate::connector::file::position::Stamp;
use crate::connector::file::writer::{self, Writer};
use crate::connector::file::{create_folder, folder_of, hash_of, sync_folder};
use crate::message::Millis;

/// The longest name that file systems take.
pub const MAX_NAME_BYTES: usize = 255;
/// How many other names are tried when a file's own is taken.
const MAX_OTHER_NAMES: u32 = 10_000;

/// The local file system.
#[derive(Default)]
pub struct Store {
    /// The folders whose names have changed since the last `sync`.
    unsynced: BTreeSet<PathBuf>,
}

impl Store {
    /// `None` if there is no such file.
    pub fn stamp(&self, path: &Path) -> io::Result<Option<Stamp>> {
        match fs::metadata(path) {
            Err(error) if is_absent(&error) => Ok(None),
            metadata => Ok(Some(Stamp::of(&metadata?))),
        }
    }

    pub fn has_writer(&self, path: &Path) -> io::Result<bool> {
        Ok(writer::probe(&File::open(path)?) == Writer::Open)
    }

    /// Makes the folder for a file at `path`.
    pub fn prepare(&self, path: &Path) -> io::Result<()> {
        create_folder(folder_of(path))
    }

    /// Gives a file a name in its own folder that no other can have, in one step.
    pub fn hide(&mut self, path: &Path, hidden: &Path) -> io::Result<()> {
        self.touch(path);
        fs::rename(path, hidden)
    }

    /// Fails with `AlreadyExists` if `to` is another file.
    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.touch(from);
        self.touch(to);
        let mut file = TempPath::try_from_path(from)?;
        file.disable_cleanup(true);
        match file.persist_noclobber(to).map_err(|failure| failure.error) {
            // A crash can leave both a copy, or a second link, and the file that it was made from.
            Err(error) if error.kind() == ErrorKind::AlreadyExists && is_copy(from, to)? => {
                sync_folder(folder_of(to))?;
                self.remove(from)
            }
            renamed => renamed,
        }
    }

    /// Moves a hidden file to `to`, or if that is taken, to a name beside it that has `time` in it.
    pub fn move_to(&mut self, hidden: &Path, to: &Path, time: Millis) -> io::Result<()> {
        // A link would lead elsewhere from another folder.
        if !hidden.is_symlink() {
            match self.rename_beside(hidden, to, time) {
                Err(error) if error.kind() == ErrorKind::CrossesDevices => {}
                moved => return moved,
            }
        }
        // If a crash leaves the draft behind, the next try takes its name over.
        let draft = to.with_file_name(hidden.file_name().unwrap_or_default()).with_extension("tmp");
        fs::remove_file(&draft).ok();
        let copied = copy(hidden, &draft).and_then(|()| self.rename_beside(&draft, to, time));
        copied.inspect_err(|_| _ = fs::remove_file(&draft))?;
        sync_folder(folder_of(to))?;
        self.remove(hidden)
    }

    fn rename_beside(&mut self, from: &Path, to: &Path, time: Millis) -> io::Result<()> {
        let mut renamed = self.rename(from, to);
        for number in 1..=MAX_OTHER_NAMES {
            if !renamed.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
                break;
            }
            renamed = self.rename(from, &other_name(to, time, number));
        }
        renamed
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.touch(path);
        fs::remove_file(path)
    }

    fn touch(&mut self, path: &Path) {
        self.unsynced.insert(folder_of(path).to_owned());
    }

    /// Makes all that it has done durable.
    pub fn sync(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.unsynced).iter().try_for_each(|folder| sync_folder(folder))
    }
}

/// Makes a durable copy, with the file's mode and time.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let before = fs::metadata(from)?;
    fs::copy(from, to)?;
    let copy = File::open(to)?;
    copy.set_modified(before.modified()?)?;
    copy.sync_all()?;
    if Stamp::of(&fs::metadata(from)?) != Stamp::of(&before) {
        return Err(io::Error::other("it changed while it was being copied"));
    }
    Ok(())
}

/// Whether `other` has the same bytes and time as the file at `path`.
fn is_copy(path: &Path, other: &Path) -> io::Result<bool> {
    let (ours, theirs) = (fs::metadata(path)?, fs::symlink_metadata(other)?);
    Ok(theirs.is_file()
        && (ours.len(), ours.modified()?) == (theirs.len(), theirs.modified()?)
        && hash_of(path)? == hash_of(other)?)
}

/// `NAME~TIME.EXTENSIONS`, with `number` after the time unless it is 1.
pub fn other_name(path: &Path, time: Millis, number: u32) -> PathBuf {
    let time = Timestamp::from_millisecond(time).unwrap_or_default().strftime("%Y%m%dT%H%M%SZ");
    let mark = if number == 1 { format!("~{time}") } else { format!("~{time}-{number}") };
    let name = path.file_name().unwrap_or_default().as_bytes();
    let stem = name.iter().skip(1).position(|&byte| byte == b'.').map_or(name.len(), |at| at + 1);
    let other = [&name[..stem], mark.as_bytes(), &name[stem..]].concat();
    // A name that would be too long loses its start, at the start of a character.
    let excess = other.len().saturating_sub(MAX_NAME_BYTES);
    let start = (excess..other.len()).find(|&at| other[at] & 0xc0 != 0x80).unwrap_or(excess);
    path.with_file_name(OsStr::from_bytes(&other[start..]))
}
