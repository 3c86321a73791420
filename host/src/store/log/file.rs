//! What a log is kept on: its file, or a test's stand-in for it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use redb::StorageBackend;

use super::LOG_NAME;
use super::record::BLOCK_BYTES;

pub(in crate::store) trait LogFile: Send + Sync {
    /// All of it, or `None` if there is no such file.
    fn contents(&self) -> io::Result<Option<Vec<u8>>>;

    /// Makes the file anew. Its bytes and its name are durable afterwards.
    fn create(&self, blocks: &[u8]) -> io::Result<()>;

    /// Writes and syncs.
    fn overwrite(&self, offset: u64, blocks: &[u8]) -> io::Result<()>;

    /// A power loss may bring the file back.
    fn remove(&self) -> io::Result<()>;
}

/// Empty storage stands for no file.
impl<B: StorageBackend> LogFile for B {
    fn contents(&self) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = vec![0; self.len().map_err(io::Error::other)? as usize];
        self.read(0, &mut bytes).map_err(io::Error::other)?;
        Ok(Some(bytes).filter(|it| !it.is_empty()))
    }

    fn create(&self, blocks: &[u8]) -> io::Result<()> {
        self.set_len(blocks.len() as u64).map_err(io::Error::other)?;
        self.overwrite(0, blocks)
    }

    fn overwrite(&self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        self.write(offset, blocks).and_then(|()| self.sync_data()).map_err(io::Error::other)
    }

    fn remove(&self) -> io::Result<()> {
        self.set_len(0).map_err(io::Error::other)
    }
}

pub(in crate::store) struct NamedLogFile {
    folder: PathBuf,
    /// The file that this process has made, and a buffer for writes to it.
    open: Mutex<Option<(File, Vec<u8>)>>,
}

impl NamedLogFile {
    pub fn in_folder(folder: &Path) -> io::Result<Self> {
        // A program that embeds the host may change its working folder before the log is made.
        Ok(Self { folder: std::path::absolute(folder.join("."))?, open: Mutex::default() })
    }
}

/// Direct I/O spares a sync the page cache's work. Not every file system has it.
fn set_direct(file: &File, is_direct: bool) {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::OFlags;
        _ = rustix::fs::fcntl_setfl(file, if is_direct { OFlags::DIRECT } else { OFlags::empty() });
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (file, is_direct);
}

/// Writes from an address in `buffer` that is a multiple of the block size, as direct I/O needs.
fn write_aligned(file: &File, offset: u64, blocks: &[u8], buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.resize(buffer.len().max(blocks.len() + BLOCK_BYTES), 0);
    let start = buffer.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
    let aligned = &mut buffer[start..][..blocks.len()];
    aligned.copy_from_slice(blocks);
    match file.write_all_at(aligned, offset) {
        // The file system wants larger blocks for direct I/O.
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            set_direct(file, false);
            file.write_all_at(aligned, offset)
        }
        written => written,
    }
}

fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl LogFile for NamedLogFile {
    fn contents(&self) -> io::Result<Option<Vec<u8>>> {
        unless_absent(fs::read(self.folder.join(LOG_NAME)))
    }

    fn create(&self, blocks: &[u8]) -> io::Result<()> {
        self.remove()?;
        let file = File::create_new(self.folder.join(LOG_NAME))?;
        set_direct(&file, true);
        write_aligned(&file, 0, blocks, &mut Vec::new())?;
        file.sync_all()?;
        File::open(&self.folder)?.sync_all()?;
        *self.open.lock() = Some((file, Vec::new()));
        Ok(())
    }

    fn overwrite(&self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        let mut open = self.open.lock();
        let (file, buffer) = open.as_mut().ok_or(ErrorKind::NotFound)?;
        write_aligned(file, offset, blocks, buffer)?;
        file.sync_data()
    }

    fn remove(&self) -> io::Result<()> {
        *self.open.lock() = None;
        unless_absent(fs::remove_file(self.folder.join(LOG_NAME))).map(drop)
    }
}
