//! One pass over a file, from where the last one stopped to where the file now ends.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use xxhash_rust::xxh3::xxh3_64;

use super::has_extension;
use super::pattern::Found;
use super::position::{Position, Stamp};
use crate::config::Format;
use crate::connector::format::{Cursor, Decoder, End, Origin, Outcome, Page, Rules, Syntax};
use crate::message::{Id, MAX_MESSAGE_BYTES, Message};

/// A gzip file may unpack to this many times its size, or to `UNPACKED_FLOOR` if that is more.
const UNPACKED_RATIO: u64 = 200;
const UNPACKED_FLOOR: u64 = 256 << 20;

/// How much of a file's start shows whether it is text, and goes into its identity.
const HEAD_BYTES: u64 = 8192;

pub enum Trouble {
    /// The file cannot be read at present.
    Io(io::Error),
    /// It cannot be read with these settings.
    Content(String),
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Going,
    Finished,
    /// What is left may still be being written.
    HeldBack,
    /// What was read before is no longer there, so the file must be read anew.
    Replaced,
    /// The file was rewritten during the pass.
    Disturbed,
}

pub struct Pass {
    file: File,
    key: String,
    origin: Origin,
    stamp: Stamp,
    head: Vec<u8>,
    /// What the end of the file means.
    end: End,
    /// The position to go on from, until the text before it has been checked.
    earlier: Option<Position>,
    /// `None` for a file that is one message.
    text: Option<Text>,
    whole_hash: u64,
}

struct Text {
    input: Box<dyn Read + Send>,
    decoder: Decoder,
    is_gzip: bool,
    is_hungry: bool,
    is_exhausted: bool,
    /// Why a gzip stream broke off.
    damage: Option<io::Error>,
}

impl Pass {
    /// `replaces` is the identity of the file that had this name before, or else the node's id.
    pub fn open(
        name: &str,
        found: &Found,
        rules: &Arc<Rules>,
        earlier: Option<Position>,
        replaces: Id,
        end: End,
    ) -> io::Result<Self> {
        let mut file = File::open(&found.path)?;
        let stamp = Stamp::of(&file.metadata()?);
        let mut head = Vec::new();
        (&file).take(HEAD_BYTES).read_to_end(&mut head)?;
        file.rewind()?;
        let identity = earlier.as_ref().map_or_else(
            || {
                let file = Id::of(name).child(Id::of(&head), stamp.len);
                file.child(Id::from(stamp.modified_nanos), 0).child(replaces, 0)
            },
            |earlier| earlier.identity,
        );
        let origin = || Origin { rules: rules.clone(), name: name.to_owned(), identity };
        let is_gzip = has_extension(&found.path, "gz");
        let unpack = |file: &File| -> io::Result<Box<dyn Read + Send>> {
            let bytes = file.try_clone()?.take(stamp.len);
            Ok(match is_gzip {
                true => Box::new(rules.text(MultiGzDecoder::new(bytes))),
                false => Box::new(rules.text(bytes)),
            })
        };
        let inner = if is_gzip { found.path.with_extension("") } else { found.path.clone() };
        let syntax = match (rules.reading.format, syntax_by_extension(&inner)) {
            (Some(Format::Jsonl), Some(Syntax::Json)) => Some(Syntax::Json),
            (Some(format), _) => Syntax::of(format),
            (None, Some(syntax)) => Some(syntax),
            (None, None) => {
                let mut head = Vec::new();
                // Damage to a gzip stream is reported when the pass reaches it.
                unpack(&file)?.take(HEAD_BYTES).read_to_end(&mut head).ok();
                file.rewind()?;
                is_text(&head).then_some(Syntax::Lines)
            }
        };
        let text = match syntax {
            Some(syntax) => Some(Text {
                input: unpack(&file)?,
                decoder: Decoder::new(origin(), syntax),
                is_gzip,
                is_hungry: true,
                is_exhausted: false,
                damage: None,
            }),
            None => None,
        };
        let key = found.key.clone();
        Ok(Self { file, key, origin: origin(), stamp, head, end, earlier, text, whole_hash: 0 })
    }

    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    pub fn is_whole(&self) -> bool {
        self.text.is_none()
    }

    /// How much of the file has been read.
    pub fn bytes_read(&self) -> u64 {
        (&self.file).stream_position().unwrap_or(0)
    }

    /// Where the pass stands, unless it is still checking what was read before.
    pub fn position(&self, is_finished: bool) -> Option<Position> {
        let (cursor, hash) = match &self.text {
            _ if self.earlier.is_some() => return None,
            Some(text) => (text.decoder.cursor().clone(), text.decoder.hash()),
            None if is_finished => (Cursor::default(), self.whole_hash),
            None => return None,
        };
        let (identity, stamp) = (self.origin.identity, self.stamp);
        Some(Position { identity, stamp, cursor, hash, is_finished, missing_since: None })
    }

    /// Does a bounded amount of work.
    pub fn step(&mut self, page: &mut Page) -> Result<Step, Trouble> {
        let Some(text) = &mut self.text else { return Ok(self.read_whole(page)?) };
        if text.is_hungry && !text.is_exhausted {
            text.fill(self.stamp.len, &self.origin.name)?;
            if is_rewritten(&self.file, self.stamp, &self.head)? {
                return Ok(Step::Disturbed);
            }
        }
        if let Some(earlier) = &self.earlier {
            match text.decoder.seek(&earlier.cursor, earlier.hash) {
                Some(true) => self.earlier = None,
                None if !text.is_exhausted => return Ok(Step::Going),
                _ => return Ok(Step::Replaced),
            }
        }
        let end = if text.is_exhausted && text.damage.is_none() { self.end } else { End::NotYet };
        let outcome = text.decoder.decode(end, page).map_err(Trouble::Content)?;
        text.is_hungry = outcome == Outcome::Starved;
        Ok(match (outcome, &text.damage) {
            (Outcome::Drained, _) => Step::Finished,
            (Outcome::Starved, Some(damage)) if self.end == End::Final => {
                let cause = format!("the gzip data is damaged or cut short here ({damage})");
                text.decoder.abandon(&cause, page);
                Step::Finished
            }
            (Outcome::Starved, _) if text.is_exhausted => Step::HeldBack,
            _ => Step::Going,
        })
    }

    fn read_whole(&mut self, page: &mut Page) -> io::Result<Step> {
        let is_oversized = self.stamp.len > MAX_MESSAGE_BYTES as u64;
        let len = if is_oversized { HEAD_BYTES } else { self.stamp.len };
        let mut value = Vec::with_capacity(len as usize);
        (&self.file).take(len).read_to_end(&mut value)?;
        if Stamp::of(&self.file.metadata()?) != self.stamp {
            return Ok(Step::Disturbed);
        }
        self.whole_hash = xxh3_64(&value) ^ self.stamp.len;
        let message = Message { key: &self.key, ..self.origin.message(&value, 0, 0) };
        match &self.earlier {
            Some(earlier) if earlier.hash != self.whole_hash => return Ok(Step::Replaced),
            Some(_) => self.earlier = None,
            None if is_oversized => page.scrap_oversized(message),
            None => self.origin.push_any(message, page),
        }
        Ok(Step::Finished)
    }
}

impl Text {
    fn fill(&mut self, file_len: u64, name: &str) -> Result<(), Trouble> {
        match self.decoder.fill(&mut self.input) {
            Ok(is_exhausted) => self.is_exhausted = is_exhausted,
            Err(error) if self.is_gzip && error.raw_os_error().is_none() => {
                self.is_exhausted = true;
                self.damage = Some(error).filter(|_| file_len > 0);
            }
            Err(error) => return Err(error.into()),
        }
        let limit = file_len.saturating_mul(UNPACKED_RATIO).max(UNPACKED_FLOOR);
        if self.decoder.cursor().offset > limit {
            return Err(Trouble::Content(format!(
                "{name}: it unpacks to more than the limit of {UNPACKED_RATIO} times its size: if \
                 that is right, unpack it first"
            )));
        }
        Ok(())
    }
}

/// Whether a file that had `stamp` and began with `head` has changed other than by growing.
fn is_rewritten(file: &File, stamp: Stamp, head: &[u8]) -> io::Result<bool> {
    let now = Stamp::of(&file.metadata()?);
    if now.len <= stamp.len {
        return Ok(now.len < stamp.len || now.modified_nanos != stamp.modified_nanos);
    }
    let mut head_now = vec![0; head.len()];
    Ok(file.read_exact_at(&mut head_now, 0).is_err() || head_now != head)
}

fn syntax_by_extension(path: &Path) -> Option<Syntax> {
    match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "csv" | "tsv" => Some(Syntax::Csv),
        "jsonl" | "ndjson" => Some(Syntax::JsonLines),
        "json" => Some(Syntax::Json),
        "txt" | "log" => Some(Syntax::Lines),
        _ => None,
    }
}

fn is_text(head: &[u8]) -> bool {
    // A PDF file can start with pages of plain text.
    !head.starts_with(b"%PDF-") && !head.iter().any(|byte| matches!(byte, 0..=6 | 0x0e..=0x19))
}
