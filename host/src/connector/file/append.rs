//! Appends lines to a file exactly once, without ever cutting the file short.
//!
//! After a crash, the bytes past the checkpoint are in doubt: each line there is one that the host
//! wrote and will be handed again, or one that somebody else appended. So the lines that come again
//! are looked for there, in order, and writing resumes with the first that is not found.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Take, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::position::Inode;
use super::{create_folder, folder_of, sync_folder};

const SEALED_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The end of the last line that is known to be done.
    offset: u64,
    /// The hash of the bytes just before `offset`, by which the file is known again.
    seal: u64,
    /// Whether lines from before a crash may still lie past `offset`.
    has_doubt: bool,
}

pub struct Appender {
    file: File,
    inode: Inode,
    /// A device or a pipe can only be written to.
    is_regular: bool,
    offset: u64,
    /// The bytes in doubt, which start at `offset`.
    doubt: Option<Take<BufReader<File>>>,
}

impl Appender {
    /// `interrupted` says whether anything may have been written after `checkpoint`.
    pub fn open(
        path: &Path,
        checkpoint: Option<Checkpoint>,
        interrupted: bool,
    ) -> io::Result<Self> {
        create_folder(folder_of(path))?;
        let is_regular = fs::metadata(path).map_or(true, |metadata| metadata.is_file());
        let file = OpenOptions::new().read(is_regular).append(true).create(true).open(path)?;
        let metadata = file.metadata()?;
        let (inode, len) = (Inode::of(&metadata), metadata.len());
        if is_regular && len == 0 {
            sync_folder(folder_of(&path.canonicalize()?))?;
        }
        let offset = match checkpoint.filter(|at| interrupted || at.has_doubt) {
            Some(at) if at.offset <= len && at.seal == seal(&file, at.offset)? => at.offset,
            // The file was rotated, perhaps before the last write.
            Some(_) => 0,
            None => len,
        };
        let mut doubt = None;
        if is_regular && offset < len {
            let mut reader = File::open(path)?;
            reader.seek(SeekFrom::Start(offset))?;
            doubt = Some(BufReader::new(reader).take(len - offset));
        }
        Ok(Self { file, inode, is_regular, offset, doubt })
    }

    pub fn checkpoint(&self) -> io::Result<Checkpoint> {
        let seal = seal(&self.file, self.offset)?;
        Ok(Checkpoint { offset: self.offset, seal, has_doubt: self.has_doubt() })
    }

    /// Whether `path` still names this file, and nobody has cut it short.
    pub fn is_current(&self, path: &Path) -> bool {
        !self.is_regular
            || fs::metadata(path)
                .is_ok_and(|now| Inode::of(&now) == self.inode && now.len() >= self.offset)
    }

    pub fn has_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    /// Up to `len` bytes from the start of the file.
    pub fn head(&self, len: u64) -> io::Result<Vec<u8>> {
        let len = if self.is_regular { self.file.metadata()?.len().min(len) } else { 0 };
        let mut head = vec![0; len as usize];
        self.file.read_exact_at(&mut head, 0)?;
        Ok(head)
    }

    /// Makes `lines` durable. After an error it must be opened again, as interrupted.
    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if !self.is_regular {
            return self.file.write_all(lines);
        }
        let len = self.file.metadata()?.len();
        let (rest, is_torn) = self.skip_written(lines, len)?;
        if rest.is_empty() {
            return self.file.sync_data();
        }
        if !is_torn && !self.ends_a_line(len)? {
            self.file.write_all(b"\n")?;
        }
        self.file.write_all(rest)?;
        self.offset = self.file.stream_position()?;
        self.file.sync_data().inspect_err(|_| {
            // After a failed sync the lines can be read back though they are not on disk, and
            // would pass for written. They are taken back, if nothing has come after them.
            if self.file.metadata().is_ok_and(|now| now.len() == self.offset) {
                self.file.set_len(self.offset - rest.len() as u64).ok();
            }
        })
    }

    fn ends_a_line(&self, len: u64) -> io::Result<bool> {
        let mut last = [b'\n'];
        if len > 0 {
            self.file.read_exact_at(&mut last, len - 1)?;
        }
        Ok(last == [b'\n'])
    }

    /// The part of `lines` that is not in the file, and whether it completes the file's last line.
    fn skip_written<'a>(&mut self, mut lines: &'a [u8], len: u64) -> io::Result<(&'a [u8], bool)> {
        let mut found = Vec::new();
        let mut is_line_start = true;
        while let (Some(doubt), Some(last)) = (&mut self.doubt, memchr::memchr(b'\n', lines)) {
            let line = &lines[..=last];
            found.clear();
            // Reading no more than the line bounds memory, whatever others have written.
            let read = doubt.take(line.len() as u64).read_until(b'\n', &mut found)?;
            self.offset += read as u64;
            if read == 0 || doubt.limit() == 0 {
                self.doubt = None;
            }
            let is_whole = found.ends_with(b"\n");
            let is_torn = !is_whole && read > 0 && self.offset == len;
            if is_line_start && (is_whole || is_torn) && line.starts_with(&found) {
                lines = &lines[read..];
                if is_torn {
                    return Ok((lines, true));
                }
            }
            is_line_start = is_whole;
        }
        Ok((lines, false))
    }
}

fn seal(file: &File, offset: u64) -> io::Result<u64> {
    let len = offset.min(SEALED_BYTES);
    let mut bytes = vec![0; len as usize];
    match file.read_exact_at(&mut bytes, offset - len) {
        // A file that has just been emptied is opened anew at the next write.
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(xxh3_64(&bytes)),
    }
}
