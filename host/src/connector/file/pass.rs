//! One pass over a file, from where the last one stopped to where the file now ends.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::content::{Content, HEAD_BYTES};
use super::has_extension;
use super::position::{Checkpoint, Position, State};
use super::text::{Start, Text};
use crate::codec::{End, Format, Origin, Page, Rules, Syntax};
use crate::message::{Id, MAX_MESSAGE_BYTES, Message, REVISION_PROPERTY, Reason, Scrap};

/// The property that has the name of a message's file, without its folder.
const NAME_PROPERTY: &str = "file.name";

pub enum ReadError {
    /// The file cannot be read at present.
    Io(io::Error),
    /// It cannot be read with these settings.
    Content(String),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassStep {
    Going,
    /// All that the file had has been read.
    Drained,
    /// What is left may still be being written.
    HeldBack,
    /// What was read before is no longer there.
    Replaced,
    /// The file was rewritten during the pass.
    Disturbed,
}

/// How a file compares with what has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    /// It starts with all of that.
    Same,
    /// It is the start of that.
    Shorter,
    /// Its gzip data breaks off before that ends.
    Damaged,
    Different,
}

pub struct Pass {
    pub content: Content,
    key: String,
    origin: Origin,
    /// Where the last pass stopped.
    earlier: Position,
    /// `None` until the file has been compared with `earlier`.
    likeness: Option<Likeness>,
    /// What the end of the file means.
    end: End,
    ends: Option<u64>,
    /// `None` for a file that is one message.
    text: Option<Text>,
    whole: Vec<u8>,
    has_partial_scrap: bool,
}

/// Where the messages of the file called `name` say that they come from.
pub fn origin(rules: &Arc<Rules>, name: &str, position: &Position) -> Origin {
    let revision = position.revision.map(|id| id.to_string());
    let revision = revision.as_deref().map(|id| (REVISION_PROPERTY, id));
    let own_name = (NAME_PROPERTY, name.rsplit('/').next().unwrap_or(name));
    let properties = revision.into_iter().chain([own_name]).collect();
    Origin::new(rules.clone(), name, position.identity).with_properties(properties)
}

/// The scrap that stands for a file while it is set aside.
pub fn unreadable(rules: &Arc<Rules>, name: &str, position: &Position, error: &str) -> Scrap {
    let origin = origin(rules, name, position);
    let id = position.identity.child(Id::of(name), 0).child(Id::of(error), 0);
    Scrap::of(Message { id, ..origin.message(&[], 0, 0) }, Reason::Unreadable, error)
}

/// Makes the scrap that stands for all that a file had after its `position`.
pub fn scrap_unread(
    rules: &Arc<Rules>,
    name: &str,
    position: &Position,
    cause: &str,
    page: &mut Page,
) {
    let origin = origin(rules, name, position);
    let mut message = origin.message(&[], 0, position.cursor.offset);
    message.id = message.id.child(Id::of(name), position.stamp.modified_nanos as u64);
    page.scrap_unknown_records(message, Reason::Gone, cause);
}

impl Pass {
    /// `key` is that of a file which is one message.
    pub fn open(
        name: &str,
        key: &str,
        mut content: Content,
        rules: &Arc<Rules>,
        mut earlier: Position,
        end: End,
    ) -> io::Result<Self> {
        let stamp = content.stamp;
        let (syntax, start) =
            layout(&content, rules, earlier.log.as_deref().unwrap_or(name), &earlier)?;
        let sample = content.sample(start.hole)?;
        if earlier.state == State::New {
            let file = Id::of(name).child(Id::of(sample), stamp.len);
            let file = file.child(Id::from(stamp.modified_nanos), 0);
            earlier.identity = file.child(earlier.identity, 0);
        }
        let origin = origin(rules, name, &earlier);
        let text = syntax.map(|it| Text::open(&content, origin.clone(), it, start, &earlier));
        Ok(Self {
            key: key.to_owned(),
            origin,
            earlier,
            likeness: None,
            end,
            ends: content.ends(stamp.len),
            text: text.transpose()?,
            whole: Vec::new(),
            has_partial_scrap: false,
            content,
        })
    }

    /// How the file compares with what was read before the pass.
    pub fn compare(&mut self) -> Result<Likeness, ReadError> {
        loop {
            if let Some(likeness) = self.check()? {
                return Ok(likeness);
            }
        }
    }

    /// How much of the file has been read.
    pub fn bytes_read(&self) -> u64 {
        if self.text.as_ref().is_some_and(Text::is_verifying) { 0 } else { self.content.offset() }
    }

    /// Where the pass stands after `step`, if that is to be stored.
    pub fn position(&self, step: Option<PassStep>) -> Option<Position> {
        let state = match step {
            Some(PassStep::Drained) if self.end == End::Final => State::Finished,
            Some(PassStep::Drained) => State::Drained,
            _ => State::Reading,
        };
        let mut position = Position { state, stamp: self.content.stamp, ..self.earlier.clone() };
        (position.is_text, position.ends) = (self.text.is_some(), self.ends);
        position.has_partial_scrap |= self.has_partial_scrap;
        position.is_damaged = self.text.as_ref().is_some_and(Text::is_damaged);
        match (self.likeness?, &self.text) {
            (Likeness::Same, Some(text)) => text.record(&self.content, &mut position),
            (Likeness::Same, None) if state == State::Finished => {
                (position.hash, position.digest) = (self.whole_hash(), None);
            }
            (Likeness::Damaged, _) if state == State::Finished => {
                (position.checkpoint, position.ends) = (Checkpoint::default(), None);
            }
            _ => return None,
        }
        if state == State::Finished {
            position.old_names.clear();
        }
        Some(position)
    }

    /// Does a bounded amount of work. With `watch`, a file that changes has not ended.
    pub fn step(&mut self, page: &mut Page, watch: bool) -> Result<PassStep, ReadError> {
        if watch && self.end == End::Final && self.content.stamp_now()? != self.content.stamp {
            self.end = End::ForNow;
        }
        if self.text.as_ref().is_none_or(Text::is_workbook) && self.end != End::Final {
            return Ok(PassStep::HeldBack);
        }
        if self.likeness.is_none() {
            self.likeness = self.check()?;
        }
        let Some(likeness) = self.likeness else { return Ok(PassStep::Going) };
        let partial_scrap = page.partial_scrap;
        let stepped = match (likeness, &mut self.text) {
            (Likeness::Same, Some(text)) => text.decode(&self.content, self.end, page),
            (Likeness::Damaged, Some(text)) => Ok(text.break_off(self.end, page)),
            _ if self.content.is_rewritten()? => Ok(PassStep::Disturbed),
            (Likeness::Same, None) => Ok(self.push_whole(page)?),
            _ => Ok(PassStep::Replaced),
        };
        self.has_partial_scrap |= page.partial_scrap > partial_scrap;
        match stepped {
            // Gzip data that was sound a moment ago can fail to unpack.
            Err(ReadError::Io(_)) if self.content.is_rewritten()? => Ok(PassStep::Disturbed),
            stepped => stepped,
        }
    }

    fn check(&mut self) -> Result<Option<Likeness>, ReadError> {
        if let Some(text) = &mut self.text {
            return text.check(&self.content, &self.earlier);
        }
        let len = if self.is_oversized() { HEAD_BYTES } else { self.content.stamp.len };
        self.whole.reserve_exact(len as usize);
        self.content.raw(0..len)?.read_to_end(&mut self.whole)?;
        let is_same = !self.earlier.has_given() || self.earlier.hash == self.whole_hash();
        Ok(Some(if is_same { Likeness::Same } else { Likeness::Different }))
    }

    fn push_whole(&self, page: &mut Page) -> io::Result<PassStep> {
        if self.content.stamp_now()? != self.content.stamp {
            return Ok(PassStep::Disturbed);
        }
        let message = Message { key: &self.key, ..self.origin.message(&self.whole, 0, 0) };
        if self.earlier.hash != self.whole_hash() {
            match self.is_oversized() {
                true => page.scrap_oversized(message),
                false => self.origin.push_any(message, page),
            }
        }
        Ok(PassStep::Drained)
    }

    fn is_oversized(&self) -> bool {
        self.content.stamp.len > MAX_MESSAGE_BYTES as u64
    }

    fn whole_hash(&self) -> u64 {
        xxh3_64(&self.whole) ^ self.content.stamp.len
    }
}

/// The syntax of a file that goes by `name`, or `None` if it is one message, and how it starts.
fn layout(
    content: &Content,
    rules: &Rules,
    name: &str,
    earlier: &Position,
) -> io::Result<(Option<Syntax>, Start)> {
    let whole = (None, Start { hole: 0, head: Vec::new() });
    let name = Path::new(name);
    let inner = if has_extension(name, "gz") { &name.with_extension("") } else { name };
    let stated = match (rules.reading.format, syntax_by_extension(inner)) {
        (Some(Format::Whole), _) => return Ok(whole),
        (Some(Format::Jsonl), Some(Syntax::Json)) => Some(Syntax::Json),
        (Some(format), _) => Syntax::of(format),
        // A workbook that has been one message is compared as one, so that it is not read again.
        (None, Some(Syntax::Xlsx)) if earlier.hash != 0 => return Ok(whole),
        (None, syntax) => syntax,
    };
    let hole = if stated.is_some() || earlier.is_text { content.hole()? } else { 0 };
    let mut head = Vec::new();
    // Damage to gzip data is reported by its verification.
    content.after_hole(hole, content.stamp.len)?.take(HEAD_BYTES).read_to_end(&mut head).ok();
    let syntax = stated.or_else(|| {
        let mut text = Vec::new();
        rules.text(&head[..]).read_to_end(&mut text).ok();
        is_text(&text).then_some(Syntax::Lines)
    });
    Ok(if syntax.is_some() { (syntax, Start { hole, head }) } else { whole })
}

fn syntax_by_extension(path: &Path) -> Option<Syntax> {
    match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "csv" | "tsv" => Some(Syntax::Csv),
        "jsonl" | "ndjson" => Some(Syntax::JsonLines),
        "json" => Some(Syntax::Json),
        "xml" => Some(Syntax::Xml),
        "xlsx" | "xlsm" => Some(Syntax::Xlsx),
        "txt" | "log" => Some(Syntax::Lines),
        _ => None,
    }
}

fn is_text(head: &[u8]) -> bool {
    // A PDF file can start with pages of plain text.
    !head.starts_with(b"%PDF-") && !head.iter().any(|byte| matches!(byte, 0..=6 | 0x0e..=0x19))
}
