//! Appends lines to a file exactly once, without ever removing a line.
//!
//! After a crash, the bytes past the checkpoint are in doubt: each line there is one that the host
//! wrote and will be handed again, or one that somebody else appended. So the lines that come again
//! are looked for there, in order, and writing resumes with the first that is not found.
//!
//! A gzip file gets a member for each write, and the lines in doubt are those that its members past
//! the checkpoint unpack to. A torn member cannot be completed, so it alone is cut off.

use std::borrow::Cow;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Take, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::position::Inode;
use super::{create_folder, folder_of, sync_folder};
use crate::codec::{Flaw, GZIP_MAGIC, Members, gzip};

const SEALED_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The end of the last line that is known to be done, or in a gzip file, of a member.
    offset: u64,
    /// The hash of the bytes just before `offset`, by which the file is known again.
    seal: u64,
    /// Whether lines from before a crash may still lie past `offset`.
    has_doubt: bool,
    /// How much of what a gzip file unpacks to from `offset` on is known to be done. It is stored
    /// after the rest, and only if there is any.
    #[serde(skip)]
    unpacked: u64,
}

impl Checkpoint {
    /// That of a file with nothing in it.
    pub fn start() -> Self {
        Self { offset: 0, seal: xxh3_64(&[]), has_doubt: false, unpacked: 0 }
    }

    /// Takes in whether anything may have been written after it.
    pub fn interrupted(self, interrupted: bool) -> Self {
        Self { has_doubt: self.has_doubt || interrupted, ..self }
    }

    pub fn has_doubt(&self) -> bool {
        self.has_doubt
    }

    /// Whether a file of `len` bytes is plainly another than the one that it was taken of.
    pub fn is_outdated(&self, len: u64) -> bool {
        !self.has_doubt && (len < self.offset || (self.offset == 0 && len > 0))
    }

    pub fn encode(&self) -> Vec<u8> {
        let bytes = match self.unpacked {
            0 => postcard::to_stdvec(self),
            unpacked => postcard::to_stdvec(&(self, unpacked)),
        };
        bytes.expect("a vector takes any write")
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (checkpoint, rest) = postcard::take_from_bytes(bytes).ok()?;
        Some(Self { unpacked: postcard::from_bytes(rest).unwrap_or(0), ..checkpoint })
    }
}

pub struct Appender {
    file: File,
    inode: Inode,
    /// A device or a pipe can only be written to.
    is_regular: bool,
    is_gzip: bool,
    offset: u64,
    doubt: Option<Doubt>,
}

/// The text past the checkpoint that has not been accounted for.
struct Doubt {
    text: Take<BufReader<Box<dyn Read + Send>>>,
    /// How much text there was from the appender's offset on.
    len: u64,
    /// The offset in the file at which it ends.
    end: u64,
}

impl Doubt {
    fn over(text: impl Read + Send + 'static, len: u64, end: u64) -> Option<Self> {
        let text: Box<dyn Read + Send> = Box::new(text);
        (len > 0).then(|| Self { text: BufReader::new(text).take(len), len, end })
    }

    fn passed(&self) -> u64 {
        self.len - self.text.limit()
    }
}

impl Appender {
    pub fn open(path: &Path, is_gzip: bool, checkpoint: Option<Checkpoint>) -> io::Result<Self> {
        create_folder(folder_of(path))?;
        let is_regular = fs::metadata(path).map_or(true, |metadata| metadata.is_file());
        let file = OpenOptions::new().read(is_regular).append(true).create(true).open(path)?;
        let metadata = file.metadata()?;
        let (inode, len) = (Inode::of(&metadata), metadata.len());
        let mut appender = Self { file, inode, is_regular, is_gzip, offset: len, doubt: None };
        if !is_regular {
            return Ok(appender);
        }
        if len == 0 {
            sync_folder(folder_of(&path.canonicalize()?))?;
        }
        let done = match checkpoint {
            Some(at) if at.offset <= len && at.seal == seal(&appender.file, at.offset)? => Some(at),
            // The file was rotated, perhaps before the last write.
            _ => None,
        };
        let has_doubt = checkpoint.is_some_and(|at| at.has_doubt);
        let (offset, unpacked) = done.map_or((0, 0), |at| (at.offset, at.unpacked));
        let mut rest = File::open(path)?;
        rest.seek(SeekFrom::Start(offset))?;
        if is_gzip {
            appender.open_members(rest, has_doubt.then_some(unpacked))?;
        } else if has_doubt {
            (appender.offset, appender.doubt) = (offset, Doubt::over(rest, len - offset, len));
        }
        Ok(appender)
    }

    /// Checks the members in `rest`, since a reader gets nothing that follows a bad one. If they
    /// are in doubt, `done` is how much of their text is not.
    fn open_members(&mut self, mut rest: File, done: Option<u64>) -> io::Result<()> {
        let offset = rest.stream_position()?;
        let head = self.raw_head(GZIP_MAGIC.len() as u64)?;
        if !GZIP_MAGIC.starts_with(&head) && !head.starts_with(&[0]) {
            return Err(unfit("its name ends in `.gz`, and it is not gzip data"));
        }
        let Members { end, unpacked, last_byte, flaw } = Members::check(&rest)?;
        match flaw {
            None => {}
            Some(Flaw::Torn) if done.is_some() => self.file.set_len(end)?,
            Some(_) => return Err(unfit(&format!("its gzip data is damaged after byte {end}"))),
        }
        // A file of no bytes is not gzip data, and somebody else's last line may have no end.
        let is_unended = last_byte.is_some_and(|byte| byte != b'\n');
        if end == 0 || is_unended {
            self.file.write_all(&gzip(if is_unended { b"\n" } else { b"" }))?;
        }
        self.file.sync_data()?;
        self.offset = self.file.metadata()?.len();
        if let Some(done) = done.filter(|&done| done < unpacked) {
            rest.seek(SeekFrom::Start(offset))?;
            self.doubt = Doubt::over(MultiGzDecoder::new(rest), unpacked, self.offset);
            self.offset = offset;
            if let Some(doubt) = &mut self.doubt {
                io::copy(&mut (&mut doubt.text).take(done), &mut io::sink())?;
            }
        }
        Ok(())
    }

    pub fn checkpoint(&self) -> io::Result<Checkpoint> {
        let passed = self.doubt.as_ref().map_or(0, Doubt::passed);
        let (offset, unpacked) =
            if self.is_gzip { (self.offset, passed) } else { (self.offset + passed, 0) };
        let seal = seal(&self.file, offset)?;
        Ok(Checkpoint { offset, seal, has_doubt: self.has_doubt(), unpacked })
    }

    /// Whether `path` still names this file, and nobody has cut it short.
    pub fn is_current(&self, path: &Path) -> bool {
        let len = self.doubt.as_ref().map_or(self.offset, |doubt| doubt.end);
        !self.is_regular
            || fs::metadata(path).is_ok_and(|now| Inode::of(&now) == self.inode && now.len() >= len)
    }

    pub fn has_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    /// Up to `len` bytes from the start of the file's text.
    pub fn head(&self, len: u64) -> io::Result<Vec<u8>> {
        if !(self.is_gzip && self.is_regular) {
            return self.raw_head(len);
        }
        let mut head = Vec::new();
        (&self.file).rewind()?;
        MultiGzDecoder::new(&self.file).take(len).read_to_end(&mut head)?;
        Ok(head)
    }

    fn raw_head(&self, len: u64) -> io::Result<Vec<u8>> {
        let len = if self.is_regular { self.file.metadata()?.len().min(len) } else { 0 };
        let mut head = vec![0; len as usize];
        self.file.read_exact_at(&mut head, 0)?;
        Ok(head)
    }

    /// Makes `lines` durable. After an error it must be opened again, as interrupted.
    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if !self.is_regular {
            return self.file.write_all(&self.pack(lines));
        }
        let len = self.file.metadata()?.len();
        let (rest, is_torn) = self.skip_written(lines, len)?;
        if rest.is_empty() {
            return self.file.sync_data();
        }
        if !self.is_gzip && !is_torn && !self.ends_a_line(len)? {
            self.file.write_all(b"\n")?;
        }
        let rest = self.pack(rest);
        self.file.write_all(&rest)?;
        self.offset = self.file.stream_position()?;
        self.file.sync_data().inspect_err(|_| {
            // After a failed sync the lines can be read back though they are not on disk, and
            // would pass for written. They are taken back, if nothing has come after them.
            if self.file.metadata().is_ok_and(|now| now.len() == self.offset) {
                self.file.set_len(self.offset - rest.len() as u64).ok();
            }
        })
    }

    fn pack<'a>(&self, lines: &'a [u8]) -> Cow<'a, [u8]> {
        if self.is_gzip { gzip(lines).into() } else { lines.into() }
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
            let read = (&mut doubt.text).take(line.len() as u64).read_until(b'\n', &mut found)?;
            let is_last = read == 0 || doubt.text.limit() == 0;
            let is_whole = found.ends_with(b"\n");
            let is_torn = !is_whole && read > 0 && is_last && doubt.end == len && !self.is_gzip;
            if is_last {
                (self.offset, self.doubt) = (doubt.end, None);
            }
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

/// The error for a file that holds something which lines cannot be added to.
pub fn unfit(cause: &str) -> io::Error {
    let fix = "move the file away, and the sink will start a new one";
    io::Error::new(ErrorKind::InvalidData, format!("{cause}: {fix}"))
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
