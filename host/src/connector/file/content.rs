//! The bytes of an open file, unpacked if it is gzip.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use flate2::bufread::{GzDecoder, MultiGzDecoder};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::has_extension;
use super::position::Stamp;
use super::remote::{Download, is_transfer_error};

/// How much of a file's start shows whether it is text, and goes into its identity.
pub const HEAD_BYTES: u64 = 8192;
/// How much is read in one step.
pub const CHUNK_BYTES: u64 = 256 << 10;

/// A file longer than this that has only grown is checked by `END_BYTES` at each of its two ends.
const LARGE_BYTES: u64 = 16 << 20;
const END_BYTES: u64 = 16 << 10;

/// A gzip file may unpack to this many times its size, or to `UNPACKED_FLOOR` if that is more.
pub const UNPACKED_RATIO: u64 = 200;
const UNPACKED_FLOOR: u64 = 256 << 20;

/// No encoding starts a text with this many NUL bytes.
const SHORTEST_HOLE: u64 = 4;

type RawBytes = Take<Box<dyn Read + Send>>;

enum Backing {
    Local(File),
    /// It never changes. Reading fails once the store no longer has that version.
    Remote(Arc<Download>),
}

pub struct Content {
    backing: Backing,
    /// The file as it was opened. Nothing past its length then is read.
    pub stamp: Stamp,
    pub is_gzip: bool,
    /// Some of the file's first bytes and their offset, by which a rewrite is noticed.
    sample: (u64, Vec<u8>),
}

impl Content {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let stamp = Stamp::of(&file.metadata()?);
        Ok(Self::new(Backing::Local(file), path, stamp))
    }

    pub fn remote(download: Arc<Download>, name: &str, stamp: Stamp) -> Self {
        Self::new(Backing::Remote(download), Path::new(name), stamp)
    }

    fn new(backing: Backing, path: &Path, stamp: Stamp) -> Self {
        Self { backing, stamp, is_gzip: has_extension(path, "gz"), sample: (0, Vec::new()) }
    }

    /// `None` for a remote one.
    pub fn file(&self) -> Option<&File> {
        match &self.backing {
            Backing::Local(file) => Some(file),
            Backing::Remote(_) => None,
        }
    }

    pub fn stamp_now(&self) -> io::Result<Stamp> {
        self.file().map_or(Ok(self.stamp), |file| Ok(Stamp::of(&file.metadata()?)))
    }

    /// How far into the file its last reader has come.
    pub fn offset(&self) -> u64 {
        match &self.backing {
            Backing::Local(file) => (&*file).stream_position().unwrap_or(0),
            Backing::Remote(download) => download.offset(),
        }
    }

    pub fn unpacked_limit(&self) -> u64 {
        self.stamp.len.saturating_mul(UNPACKED_RATIO).max(UNPACKED_FLOOR)
    }

    /// The file's own bytes in `range`. Readers share one offset, so only the latest can be used.
    pub fn raw(&self, range: Range<u64>) -> io::Result<RawBytes> {
        let bytes: Box<dyn Read + Send> = match &self.backing {
            Backing::Local(file) => {
                let mut file = file.try_clone()?;
                file.seek(SeekFrom::Start(range.start))?;
                Box::new(file)
            }
            Backing::Remote(download) => Box::new(download.reader(range.clone())),
        };
        Ok(bytes.take(range.end.saturating_sub(range.start)))
    }

    /// As `raw`, but unpacked. In a gzip file, `range` must start where a member does.
    pub fn unpacked(&self, range: Range<u64>) -> io::Result<Box<dyn Read + Send>> {
        let raw = self.raw(range.clone())?;
        Ok(match self.is_gzip && !range.is_empty() {
            true => Box::new(MultiGzDecoder::new(BufReader::with_capacity(32 << 10, raw))),
            false => Box::new(raw),
        })
    }

    /// What the file's first `len` bytes hold after a `hole`.
    pub fn after_hole(&self, hole: u64, len: u64) -> io::Result<Box<dyn Read + Send>> {
        if !self.is_gzip {
            return self.unpacked(hole..len);
        }
        let mut bytes = self.unpacked(0..len)?;
        io::copy(&mut bytes.by_ref().take(hole), &mut io::sink())?;
        Ok(bytes)
    }

    /// How many NUL bytes it starts with. A log gets them when it is emptied under a writer that
    /// keeps its offset.
    pub fn hole(&self) -> io::Result<u64> {
        let mut hole = if self.is_gzip { 0 } else { self.first_data() };
        let bytes = self.unpacked(hole..self.stamp.len)?;
        let mut bytes = BufReader::new(bytes.take(self.unpacked_limit()));
        // Damage to gzip data is reported by its verification.
        while let Ok(chunk @ [0, ..]) = bytes.fill_buf() {
            let len = chunk.iter().position(|&byte| byte != 0).unwrap_or(chunk.len());
            bytes.consume(len);
            hole += len as u64;
        }
        Ok(if hole < SHORTEST_HOLE { 0 } else { hole })
    }

    /// Where the blocks that a sparse file has on disk begin.
    fn first_data(&self) -> u64 {
        let seek = |file| rustix::fs::seek(file, rustix::fs::SeekFrom::Data(0)).ok();
        self.file().and_then(seek).unwrap_or(0)
    }

    /// Reads the file's own first bytes after a `hole`, and keeps them for `is_rewritten`.
    pub fn sample(&mut self, hole: u64) -> io::Result<&[u8]> {
        let offset = if self.is_gzip { 0 } else { hole };
        self.sample = (offset, Vec::new());
        self.raw(offset..self.stamp.len)?.take(HEAD_BYTES).read_to_end(&mut self.sample.1)?;
        Ok(&self.sample.1)
    }

    /// Whether the file has changed other than by growing.
    pub fn is_rewritten(&self) -> io::Result<bool> {
        let Some(file) = self.file() else { return Ok(false) };
        let (now, then) = (self.stamp_now()?, self.stamp);
        if now.len <= then.len {
            return Ok(now.len < then.len || now.modified_nanos != then.modified_nanos);
        }
        let (offset, sample) = &self.sample;
        let mut sample_now = vec![0; sample.len()];
        Ok(file.read_exact_at(&mut sample_now, *offset).is_err() || sample_now != *sample)
    }

    /// The hash of the two ends of the first `len` bytes, if that is large and they can be read.
    pub fn ends(&self, len: u64) -> Option<u64> {
        let offsets = (len > LARGE_BYTES).then(|| [0, len - END_BYTES])?;
        let mut end = vec![0; END_BYTES as usize];
        offsets.into_iter().try_fold(0, |hash, offset| {
            self.file()?.read_exact_at(&mut end, offset).ok()?;
            Some(xxh3_64_with_seed(&end, hash))
        })
    }

    /// Whether it holds something, and `other` begins with all of that.
    pub fn is_start_of(&self, other: &Self) -> bool {
        let compare = || -> io::Result<bool> {
            let mut ours = self.unpacked(0..self.stamp.len)?.take(self.unpacked_limit());
            let mut theirs = other.unpacked(0..other.stamp.len)?;
            let (mut our_chunk, mut their_chunk) = (vec![0; 32 << 10], vec![0; 32 << 10]);
            let mut is_empty = true;
            while let len @ 1.. = ours.read(&mut our_chunk)? {
                theirs.read_exact(&mut their_chunk[..len])?;
                if our_chunk[..len] != their_chunk[..len] {
                    return Ok(false);
                }
                is_empty = false;
            }
            Ok(!is_empty && ours.limit() > 0)
        };
        compare().unwrap_or(false)
    }
}

/// Unpacks the members of a gzip file to check them, since each one's checksum comes at its end.
pub struct Verifier {
    /// `None` once no member is left to check.
    member: Option<GzDecoder<BufReader<RawBytes>>>,
    file_len: u64,
    /// Where the sound members end.
    pub sound_len: u64,
    pub unpacked_len: u64,
    /// What is wrong with the member after them.
    pub damage: Option<io::Error>,
}

impl Verifier {
    pub fn new(content: &Content, start: u64) -> io::Result<Self> {
        let file_len = content.stamp.len;
        let bytes = BufReader::with_capacity(32 << 10, content.raw(start..file_len)?);
        let member = (start < file_len).then(|| GzDecoder::new(bytes));
        Ok(Self { member, file_len, sound_len: start, unpacked_len: 0, damage: None })
    }

    /// Does a bounded amount of work, and returns whether the check is over.
    pub fn step(&mut self) -> io::Result<bool> {
        let Some(mut member) = self.member.take() else { return Ok(true) };
        match io::copy(&mut member.by_ref().take(CHUNK_BYTES), &mut io::sink()) {
            Ok(CHUNK_BYTES) => {
                self.unpacked_len += CHUNK_BYTES;
                self.member = Some(member);
            }
            Ok(len) => {
                self.unpacked_len += len;
                let rest = member.into_inner();
                let rest_len = rest.get_ref().limit() + rest.buffer().len() as u64;
                self.sound_len = self.file_len - rest_len;
                self.member = (rest_len > 0).then(|| GzDecoder::new(rest));
            }
            Err(error) if error.raw_os_error().is_none() && !is_transfer_error(&error) => {
                self.damage = Some(error);
            }
            Err(error) => return Err(error),
        }
        Ok(self.member.is_none())
    }
}
