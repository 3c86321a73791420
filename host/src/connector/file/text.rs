//! Brings a file's text to a stored cursor, checking it on the way, and decodes it from there.

use std::io::{self, Read};

use xxhash_rust::xxh3::Xxh3Default;

use super::content::{CHUNK_BYTES, Content, UNPACKED_RATIO, Verifier};
use super::digest::Digest;
use super::pass::{Likeness, PassStep, ReadError};
use super::position::{Checkpoint, Position};
use crate::codec::{Decoder, End, Origin, Outcome, Page, Syntax, xlsx};

/// How a file's text begins.
pub struct Start {
    /// How many NUL bytes come before it.
    pub hole: u64,
    /// Its first bytes, unpacked but not transcoded.
    pub head: Vec<u8>,
}

pub struct Text {
    origin: Origin,
    syntax: Syntax,
    start: Start,
    decoder: Decoder,
    stage: Stage,
    input: Box<dyn Read + Send>,
    /// Where `input` starts.
    from: Checkpoint,
    /// Where in the file `input` ends.
    until: u64,
    /// Whether the text before the stored cursor is known to be the same.
    is_trusted: bool,
    digest: Digest,
    is_hungry: bool,
    is_exhausted: bool,
    /// Why a gzip file has bytes after `until`.
    damage: Option<io::Error>,
}

enum Stage {
    Verifying(Box<Verifier>),
    /// A workbook's sheet is yet to be written out as text.
    Converting,
    /// `hasher` is for a position that has no digest.
    Skipping {
        offset: u64,
        hasher: Option<Box<Xxh3Default>>,
    },
    Resuming,
}

impl Text {
    pub fn open(
        content: &Content,
        origin: Origin,
        syntax: Syntax,
        start: Start,
        earlier: &Position,
    ) -> io::Result<Self> {
        let rules = origin.rules.for_input(syntax, &start.head);
        let origin = origin.with_rules(rules);
        let (now, then) = (content.stamp, earlier.stamp);
        let has_only_grown = || {
            let has_grown = now.extends(&then) && now.len > then.len;
            has_grown && earlier.ends.is_some() && content.ends(then.len) == earlier.ends
        };
        // The text of a workbook depends on `sheet` too.
        let is_same = syntax != Syntax::Xlsx && (now == then || has_only_grown());
        let trusted = earlier.digest.as_ref().filter(|_| is_same);
        let from = trusted.map(|_| earlier.checkpoint).unwrap_or_default();
        let mut text = Self {
            decoder: Decoder::new(origin.clone(), syntax),
            origin,
            syntax,
            start,
            stage: Stage::Resuming,
            input: Box::new(io::empty()),
            from,
            until: now.len,
            is_trusted: trusted.is_some(),
            digest: trusted.cloned().unwrap_or_default(),
            is_hungry: true,
            is_exhausted: false,
            damage: None,
        };
        if content.is_gzip {
            text.stage = Stage::Verifying(Box::new(Verifier::new(content, from.file_offset)?));
        } else {
            text.open_input(content, earlier)?;
        }
        Ok(text)
    }

    fn open_input(&mut self, content: &Content, earlier: &Position) -> io::Result<()> {
        if self.is_workbook() {
            self.stage = Stage::Converting;
            return Ok(());
        }
        let (rules, Start { hole, head }) = (&self.origin.rules, &self.start);
        let rest = || content.unpacked(self.from.file_offset..self.until);
        self.input = match (self.from.file_offset, rules.text_start(head)) {
            (0, _) => Box::new(rules.text(content.after_hole(*hole, self.until)?)),
            (_, Some(_)) => rest()?,
            (_, None) => {
                // The byte order mark, if there is one, says how the rest is encoded.
                let mark_len = encoding_rs::Encoding::for_bom(head).map_or(0, |(_, len)| len);
                Box::new(rules.text(io::Cursor::new(head[..mark_len].to_vec()).chain(rest()?)))
            }
        };
        self.skip_to(earlier);
        Ok(())
    }

    fn skip_to(&mut self, earlier: &Position) {
        let hasher = (earlier.digest.is_none() && !earlier.is_at_start()).then(Box::default);
        self.stage = Stage::Skipping { offset: self.from.text_offset, hasher };
    }

    /// Whether it is the text of a workbook, none of which can be read until all is written.
    pub fn is_workbook(&self) -> bool {
        self.syntax == Syntax::Xlsx
    }

    pub fn is_verifying(&self) -> bool {
        matches!(self.stage, Stage::Verifying(_))
    }

    pub fn is_damaged(&self) -> bool {
        self.damage.is_some()
    }

    /// Takes a bounded step towards the cursor of `earlier`. At the last, it says how the text
    /// before that cursor compares with what was read then.
    pub fn check(
        &mut self,
        content: &Content,
        earlier: &Position,
    ) -> Result<Option<Likeness>, ReadError> {
        match &mut self.stage {
            Stage::Verifying(verifier) => {
                let is_over = verifier.step()?;
                if self.from.text_offset + verifier.unpacked_len > content.unpacked_limit() {
                    return Err(ReadError::Content(format!(
                        "{}: it unpacks to more than the limit of {UNPACKED_RATIO} times its \
                         size: if that is right, unpack it first",
                        self.origin.name
                    )));
                }
                if is_over {
                    (self.until, self.damage) = (verifier.sound_len, verifier.damage.take());
                    self.open_input(content, earlier)?;
                }
            }
            Stage::Converting => {
                let workbook = xlsx::load(content.unpacked(0..self.until)?)?;
                let csv = xlsx::to_csv(&workbook, self.origin.rules.reading.sheet.as_deref())
                    .map_err(|cause| {
                        ReadError::Content(format!("{}: {cause}", self.origin.name))
                    })?;
                self.input = Box::new(io::Cursor::new(csv));
                self.skip_to(earlier);
            }
            Stage::Skipping { offset, hasher } if *offset < earlier.cursor.offset => {
                let wanted = CHUNK_BYTES.min(earlier.cursor.offset - *offset);
                let mut chunk = Vec::with_capacity(wanted as usize);
                *offset += self.input.by_ref().take(wanted).read_to_end(&mut chunk)? as u64;
                if let Some(hasher) = hasher {
                    hasher.update(&chunk);
                }
                if !self.is_trusted {
                    self.digest.update(&chunk);
                }
                if earlier.digest.as_ref().is_some_and(|then| !self.digest.may_begin(then)) {
                    return Ok(Some(Likeness::Different));
                }
                if chunk.is_empty() {
                    return Ok(Some(self.falls_short(earlier)));
                }
            }
            Stage::Skipping { hasher, .. } => {
                let differs = hasher.as_ref().is_some_and(|it| it.digest() != earlier.hash)
                    || earlier.digest.as_ref().is_some_and(|then| *then != self.digest);
                if differs {
                    return Ok(Some(Likeness::Different));
                }
                self.stage = Stage::Resuming;
            }
            Stage::Resuming => match self.decoder.resume(&earlier.cursor) {
                Some(true) => return Ok(Some(Likeness::Same)),
                Some(false) => return Ok(Some(Likeness::Different)),
                None if self.is_exhausted => return Ok(Some(self.falls_short(earlier))),
                None => self.is_exhausted = self.decoder.fill(&mut self.input)?,
            },
        }
        Ok(None)
    }

    fn falls_short(&self, earlier: &Position) -> Likeness {
        if self.damage.is_some() {
            Likeness::Damaged
        } else if earlier.digest.is_some() && self.digest.has_marks() {
            Likeness::Shorter
        } else {
            Likeness::Different
        }
    }

    /// Does a bounded amount of decoding, once `check` has found the text the same.
    pub fn decode(
        &mut self,
        content: &Content,
        end: End,
        page: &mut Page,
    ) -> Result<PassStep, ReadError> {
        if self.is_hungry {
            self.is_exhausted = self.is_exhausted || self.decoder.fill(&mut self.input)?;
            if content.is_rewritten()? {
                return Ok(PassStep::Disturbed);
            }
        }
        let is_at_end = self.is_exhausted && self.damage.is_none();
        let before = self.decoder.cursor().offset;
        let outcome = self.decoder.decode(if is_at_end { end } else { End::NotYet }, page);
        let (used, len) = (self.decoder.used(), self.decoder.cursor().offset - before);
        self.digest.update(&used[used.len() - len as usize..]);
        let outcome = outcome.map_err(ReadError::Content)?;
        self.is_hungry = outcome == Outcome::Starved;
        Ok(match outcome {
            Outcome::Drained => PassStep::Drained,
            Outcome::Starved if self.is_exhausted => self.break_off(end, page),
            _ => PassStep::Going,
        })
    }

    /// Ends a pass that can get no further record from the text.
    pub fn break_off(&self, end: End, page: &mut Page) -> PassStep {
        let Some(damage) = self.damage.as_ref().filter(|_| end == End::Final) else {
            return PassStep::HeldBack;
        };
        let cause = format!(
            "the gzip data from byte {} on is damaged or cut short ({damage}), so none of it is \
             delivered: put a sound copy in its place",
            self.until
        );
        self.decoder.abandon(&cause, page);
        PassStep::Drained
    }

    /// Brings `position` to where the decoder stands.
    pub fn record(&self, content: &Content, position: &mut Position) {
        if self.decoder.is_searching() {
            return;
        }
        let text_offset = self.decoder.cursor().offset;
        let text_start = self.origin.rules.text_start(&self.start.head);
        position.checkpoint = match text_start.filter(|_| !content.is_gzip) {
            _ if text_offset == 0 || self.is_workbook() => Checkpoint::default(),
            Some(mark_len) if self.from.file_offset == 0 => {
                Checkpoint { file_offset: self.start.hole + mark_len + text_offset, text_offset }
            }
            Some(_) => {
                let file_offset = self.from.file_offset + text_offset - self.from.text_offset;
                Checkpoint { file_offset, text_offset }
            }
            // Packed or transcoded text has a known place in the file only at its end.
            None if self.is_exhausted && self.decoder.waiting() == 0 => {
                Checkpoint { file_offset: self.until, text_offset }
            }
            None => self.from,
        };
        position.cursor = self.decoder.cursor().clone();
        (position.digest, position.hash) = (Some(self.digest.clone()), 0);
    }
}
