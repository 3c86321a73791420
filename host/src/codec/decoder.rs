//! Cuts a stream of text into records. It does no I/O: its caller feeds it text, and can store its
//! cursor to go on later from exactly the same place.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::csv::header;
use super::csv::layout::Layout;
use super::csv::row::Split;
use super::csv::table::{Table, Taken};
use super::json::{self, Piece};
use super::record::oversized;
use super::xml::{PATH_PROPERTY, Scanner};
use super::{
    BATCH_BYTES, Origin, Page, Rules, Syntax, count_breaks, find_break, line_ends, salvage,
};
use crate::message::{MAX_MESSAGE_BYTES, Message, Reason, field};

/// The most lines between two doubtful quotes that are scrapped. More are too many to correct one
/// by one, and stop the reading.
const MAX_AMBIGUOUS_LINES: u64 = 100;

/// What follows the text that the decoder has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// More text.
    NotYet,
    /// Nothing now, but the last record may still be being written.
    ForNow,
    Final,
}

/// Why the decoder stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    PageFull,
    /// It cannot go on without more text.
    Starved,
    /// The input has ended, and all of it is accounted for.
    Drained,
}

/// A place in the text, between two records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cursor {
    pub offset: u64,
    /// How many line breaks come before it.
    breaks: u64,
    /// Whether a line feed here would only complete a CRLF.
    after_return: bool,
    /// Whether it is inside a line that was too long.
    skipping: bool,
    /// A quote that never closed reached this far. Rows before it end at their first line break,
    /// so that no text is searched for a closing quote again and again.
    unclosed_until: u64,
    /// `None` until enough text has come to tell.
    shape: Option<Shape>,
    tail: Option<Tail>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Shape {
    Lines,
    JsonLines,
    JsonValues { in_array: bool },
    Table(Layout),
    Xml(Scanner),
}

/// A last record that was taken though nothing ended it. The cursor stays before it, so that if
/// the input grows, the rest of that record is never taken for a record of its own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Tail {
    len: usize,
    hash: u64,
    scrapped: bool,
}

impl Tail {
    fn of(record: &[u8], scrapped: bool) -> Self {
        Self { len: record.len(), hash: xxh3_64(record), scrapped }
    }
}

/// What the text at the cursor starts with.
enum Frame {
    /// A record of this length, and then a line break. `breaks` are those inside it.
    Line { len: usize, breaks: u64 },
    /// A JSON value of this length.
    Value(usize),
    /// A byte between JSON values.
    Gap,
    /// A line of this length, on which a quote opens that does not close properly.
    Unclosed(usize),
    /// Lines of this length that are either one row with a quoted cell, or rows with stray quotes.
    Ambiguous(usize),
    /// A record that has not ended.
    Open,
}

pub struct Decoder {
    origin: Origin,
    syntax: Syntax,
    cursor: Cursor,
    table: Option<Table>,
    /// Text from the cursor on is `buffer[start..]`.
    buffer: Vec<u8>,
    start: usize,
}

impl Decoder {
    pub fn new(origin: Origin, syntax: Syntax) -> Self {
        let origin = match origin.rules.each.clone().filter(|_| syntax == Syntax::Xml) {
            Some(each) => origin.with_property(PATH_PROPERTY, each.as_str()),
            None => origin,
        };
        Self {
            origin,
            syntax,
            cursor: Cursor::default(),
            table: None,
            buffer: Vec::new(),
            start: 0,
        }
    }

    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// Whether it has passed XML and found no message yet. Such a cursor is not to be stored, since
    /// a corrected `each` may find some there.
    pub fn is_searching(&self) -> bool {
        matches!(&self.cursor.shape, Some(Shape::Xml(scanner)) if !scanner.has_found())
    }

    /// The text that the cursor has passed since text was last added.
    pub fn used(&self) -> &[u8] {
        &self.buffer[..self.start]
    }

    /// How much text it has that it has not used.
    pub fn waiting(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// Takes more text from `input`, and returns whether that has ended. It at least doubles what
    /// is waiting, so that a long record is scanned only a few times.
    pub fn fill(&mut self, input: impl Read) -> io::Result<bool> {
        let room = (MAX_MESSAGE_BYTES + 1).saturating_sub(self.waiting());
        let wanted = self.waiting().min(room).max(BATCH_BYTES);
        self.feed(&[]);
        Ok(input.take(wanted as u64).read_to_end(&mut self.buffer)? < wanted)
    }

    pub fn feed(&mut self, text: &[u8]) {
        self.buffer.drain(..self.start);
        self.start = 0;
        self.buffer.extend_from_slice(text);
    }

    /// Stands where `earlier` stood, given the text from there on. Once it has seen enough, it
    /// says whether a last record that was taken there without a line break is still the same.
    pub fn resume(&mut self, earlier: &Cursor) -> Option<bool> {
        let same_tail = match earlier.tail {
            Some(tail) => xxh3_64(self.buffer[self.start..].get(..tail.len)?) == tail.hash,
            None => true,
        };
        self.cursor = earlier.clone();
        Some(same_tail)
    }

    /// Puts records on `page`. After an error, the cursor is before the record at fault.
    pub fn decode(&mut self, end: End, page: &mut Page) -> Result<Outcome, String> {
        let buffer = std::mem::take(&mut self.buffer);
        let (text, base) = (&buffer[self.start..], self.cursor.offset);
        page.reserve(buffer.len());
        let outcome = self.decode_text(text, end, page);
        let used = (self.cursor.offset - base) as usize;
        self.start += used;
        self.buffer = buffer;
        outcome.map_err(|cause| match self.cursor.shape {
            Some(Shape::Xml(_)) => format!("{}:{cause}", self.origin.name),
            Some(_) => format!("{}:{}: {cause}", self.origin.name, self.cursor.breaks + 1),
            None => format!("{}: {cause}", self.origin.name),
        })
    }

    /// Scraps the text that is waiting, when the input has broken off.
    pub fn abandon(&self, cause: &str, page: &mut Page) {
        self.scrap_rest(&self.buffer[self.start..], cause, page);
    }

    fn scrap_rest(&self, rest: &[u8], cause: &str, page: &mut Page) {
        // No record can end at this offset, so the id is the scrap's own.
        let message = self.origin.message(rest, self.cursor.breaks + 1, !self.cursor.offset);
        page.scrap_unknown_records(message, Reason::Malformed, cause);
    }

    fn decode_text(&mut self, text: &[u8], end: End, page: &mut Page) -> Result<Outcome, String> {
        let base = self.cursor.offset;
        if self.cursor.shape.is_none() && !self.find_shape(text, end)? {
            let done = end == End::Final || (end == End::ForNow && text.is_empty());
            return Ok(if done { Outcome::Drained } else { Outcome::Starved });
        }
        if let Some(Shape::Xml(scanner)) = &mut self.cursor.shape {
            let outcome = scanner.scan((text, &mut self.cursor.offset), end, &self.origin, page);
            self.cursor.breaks = scanner.breaks();
            return outcome;
        }
        if let (Some(Shape::Table(layout)), None) = (&self.cursor.shape, &self.table) {
            self.table = Some(Table::new(layout, &self.origin.rules)?);
        }
        while !page.is_full() {
            let rest = &text[(self.cursor.offset - base) as usize..];
            let Some(&first) = rest.first() else { return Ok(self.finish(rest, end, page)) };
            if std::mem::take(&mut self.cursor.after_return) && first == b'\n' {
                self.cursor.offset += 1;
                continue;
            }
            if self.cursor.skipping {
                let len = find_break(rest);
                self.cursor.skipping = len.is_none();
                self.advance(rest, len.map_or(rest.len(), |len| len + 1), 0);
                continue;
            }
            match self.frame(rest, end) {
                Frame::Line { len, breaks } => {
                    self.take(&rest[..len], page)?;
                    self.advance(rest, len + 1, breaks);
                }
                Frame::Value(len) => {
                    self.take(&rest[..len], page)?;
                    self.advance(rest, len, count_breaks(&rest[..len - 1]));
                }
                Frame::Gap => self.advance(rest, 1, 0),
                Frame::Unclosed(len) => {
                    self.cursor.tail = None;
                    self.scrap(&rest[..len], UNCLOSED, page);
                    self.advance(rest, len + 1, 0);
                }
                Frame::Ambiguous(len) => self.scrap_lines(rest, len, page)?,
                Frame::Open if rest.len() > MAX_MESSAGE_BYTES => self.skip_long(rest, page)?,
                Frame::Open => return self.take_last(rest, end, page),
            }
        }
        Ok(Outcome::PageFull)
    }

    /// Settles how the text is laid out, if enough of it has come.
    fn find_shape(&mut self, text: &[u8], end: End) -> Result<bool, String> {
        let rules = &self.origin.rules;
        let head = &text[..text.len().min(64)];
        if memchr::memchr_iter(0, head).count() * 3 > head.len() {
            return Err("it is not text, or is UTF-16 without a byte order mark: set `format = \
                        \"whole\"` or `encoding = \"utf-16le\"`"
                .to_owned());
        }
        self.cursor.shape = match self.syntax {
            Syntax::Lines => (!text.is_empty()).then_some(Shape::Lines),
            Syntax::Xml => (!text.is_empty()).then(|| Shape::Xml(Scanner::default())),
            Syntax::Csv | Syntax::Xlsx => header::find(text, end, rules)?.map(|(layout, len)| {
                if len > 0 {
                    let lines = self.origin.rules.line_ends(&text[..len]).count() as u64;
                    self.advance(text, len, lines - 1);
                }
                Shape::Table(layout)
            }),
            Syntax::Json | Syntax::JsonLines => match json::is_by_line(text, end, self.syntax) {
                Some(by_line) => {
                    json::check_key(text, end, by_line, rules)?;
                    let values = Shape::JsonValues { in_array: false };
                    Some(if by_line { Shape::JsonLines } else { values })
                }
                None => None,
            },
        };
        if self.cursor.shape.is_none() && text.len() > MAX_MESSAGE_BYTES {
            let limit = MAX_MESSAGE_BYTES >> 20;
            return Err(format!("no record ends in its first {limit} MiB: check `format`"));
        }
        Ok(self.cursor.shape.is_some())
    }

    /// Moves past `len` bytes, which have `breaks` line breaks before their last byte.
    #[inline]
    fn advance(&mut self, text: &[u8], len: usize, breaks: u64) {
        let last = text[len - 1];
        self.cursor.offset += len as u64;
        self.cursor.breaks += breaks + u64::from(matches!(last, b'\n' | b'\r'));
        self.cursor.after_return = last == b'\r';
    }

    #[inline]
    fn frame(&mut self, rest: &[u8], end: End) -> Frame {
        if let Some(Shape::JsonValues { in_array }) = &mut self.cursor.shape {
            return match json::next_piece(rest, in_array) {
                Piece::Gap => Frame::Gap,
                Piece::Value(len) => Frame::Value(len),
                Piece::Open => Frame::Open,
            };
        }
        let line = find_break(rest);
        let Some(table) = &mut self.table else {
            return line.map_or(Frame::Open, |len| Frame::Line { len, breaks: 0 });
        };
        let confined = line.filter(|_| self.cursor.offset < self.cursor.unclosed_until);
        let split = table.row.split(confined.map_or(rest, |len| &rest[..=len]));
        let reach = match split {
            Split::Ended(len) if Some(len) == line || self.origin.rules.is_sheet => {
                return Frame::Line { len, breaks: 0 };
            }
            Split::Unended if line.is_none() || end != End::Final => return Frame::Open,
            Split::Ended(_) | Split::Unended => {
                let len = if let Split::Ended(len) = split { len } else { rest.len() };
                let is_settled = table.fits() && self.origin.rules.reading.quote.is_some();
                match !is_settled && table.joins_rows(&rest[..len]) {
                    true if table.fits() => return Frame::Ambiguous(len),
                    true => len,
                    false if split == Split::Unended => return Frame::Open,
                    false => return Frame::Line { len, breaks: count_breaks(&rest[..len]) },
                }
            }
            Split::Misquoted(len) => len,
            Split::InQuotes if confined.is_some() => 0,
            Split::InQuotes if end == End::Final || rest.len() > MAX_MESSAGE_BYTES => rest.len(),
            Split::InQuotes => return Frame::Open,
        };
        let last_line = memchr::memrchr2(b'\n', b'\r', &rest[..reach]).unwrap_or(0);
        self.cursor.unclosed_until =
            self.cursor.unclosed_until.max(self.cursor.offset + last_line as u64);
        line.map_or(Frame::Open, Frame::Unclosed)
    }

    /// Makes a message or scrap of the record at the cursor, which has just been framed.
    #[inline]
    fn take(&mut self, record: &[u8], page: &mut Page) -> Result<(), String> {
        if let Some(tail) = self.cursor.tail {
            let grown = !record.get(tail.len..).unwrap_or_default().trim_ascii().is_empty();
            if grown && !tail.scrapped {
                self.scrap(record, GROWN, page);
            }
            if !(grown && tail.scrapped) {
                self.cursor.tail = None;
                return Ok(());
            }
        }
        let end = self.cursor.offset + record.len() as u64;
        let message = self.origin.message(record, self.cursor.breaks + 1, end);
        let (rules, is_blank) = (&*self.origin.rules, || record.trim_ascii_start().is_empty());
        match (&mut self.table, &self.cursor.shape) {
            _ if record.len() > MAX_MESSAGE_BYTES => self.scrap(record, &oversized(), page),
            _ if rules.has_undecoded(record) => {
                page.partial_scrap += 1;
                self.scrap(record, &rules.undecodable(), page);
            }
            (Some(table), _) => match table.push(message, rules, page)? {
                Taken::Done => {}
                Taken::Header(layout) => {
                    *table = Table::new(&layout, rules)?;
                    self.cursor.shape = Some(Shape::Table(layout));
                }
                Taken::Broken(cause) => self.scrap(record, &cause, page),
            },
            (_, Some(Shape::Lines)) if rules.key.is_some() && is_blank() => {}
            (_, Some(Shape::Lines)) if str::from_utf8(record).is_err() => {
                self.scrap(record, &rules.undecodable(), page);
            }
            (_, Some(Shape::Lines)) => self.origin.push_line(message, page),
            _ if is_blank() => {}
            _ => self.origin.push_json(message, page),
        }
        self.cursor.tail = None;
        Ok(())
    }

    /// Takes a record that nothing has ended, if the input has.
    fn take_last(&mut self, rest: &[u8], end: End, page: &mut Page) -> Result<Outcome, String> {
        let is_whole_json = || {
            matches!(self.cursor.shape, Some(Shape::JsonLines))
                && rest.ends_with(b"}")
                && field::check(rest).is_ok()
        };
        if !(end == End::Final || (end == End::ForNow && is_whole_json())) {
            return Ok(Outcome::Starved);
        }
        if self.is_in_array() {
            return Ok(self.finish(rest, end, page));
        }
        let (earlier, messages) = (self.cursor.tail, page.fetched.batch.len());
        if self.table.as_mut().is_some_and(|table| table.row.split(rest) != Split::Unended) {
            if earlier.is_none_or(|tail| tail.len != rest.len()) {
                self.scrap(rest, UNCLOSED, page);
            }
        } else if earlier.is_none() && self.is_unclosed_object(rest) {
            // Any records after the one that lacks its brace are inside it.
            let end = self.cursor.offset + rest.len() as u64;
            let message = self.origin.message(rest, self.cursor.breaks + 1, end);
            let cause = "the input ends before this JSON object does";
            page.scrap_unknown_records(message, Reason::Malformed, cause);
        } else {
            self.take(rest, page)?;
        }
        let scrapped =
            earlier.is_none_or(|tail| tail.scrapped) && page.fetched.batch.len() == messages;
        self.cursor.tail = Some(Tail::of(rest, scrapped));
        Ok(Outcome::Drained)
    }

    /// Ends the input, of which `rest` is no record.
    fn finish(&self, rest: &[u8], end: End, page: &mut Page) -> Outcome {
        match (end, self.is_in_array()) {
            (End::NotYet, _) | (End::ForNow, true) => return Outcome::Starved,
            (End::Final, true) => {
                self.scrap_rest(rest, "the input ends before its JSON array does", page)
            }
            (_, false) => {}
        }
        Outcome::Drained
    }

    fn is_in_array(&self) -> bool {
        matches!(self.cursor.shape, Some(Shape::JsonValues { in_array: true }))
    }

    fn is_unclosed_object(&self, rest: &[u8]) -> bool {
        matches!(self.cursor.shape, Some(Shape::JsonValues { .. }))
            && rest.starts_with(b"{")
            && matches!(json::next_piece(rest, &mut false), Piece::Open)
    }

    /// Scraps each line of the first `len` bytes, so that each can be corrected as a row.
    fn scrap_lines(&mut self, text: &[u8], len: usize, page: &mut Page) -> Result<(), String> {
        if count_breaks(&text[..len]) >= MAX_AMBIGUOUS_LINES {
            return Err(format!("{AMBIGUOUS_QUOTES}: otherwise remove the two quotes"));
        }
        self.cursor.tail = None;
        let mut start = 0;
        for end in line_ends(&text[..len]).chain([len + 1]) {
            let line = text[start..end - 1].trim_ascii_end();
            if !line.is_empty() {
                self.scrap(line, AMBIGUOUS_QUOTES, page);
            }
            match text.get(start..end) {
                Some(line) => self.advance(line, line.len(), 0),
                None => self.cursor.tail = Some(Tail::of(&text[start..], true)),
            }
            start = end;
        }
        Ok(())
    }

    fn skip_long(&mut self, rest: &[u8], page: &mut Page) -> Result<(), String> {
        if matches!(self.cursor.shape, Some(Shape::JsonValues { .. })) {
            return Err(format!(
                "a JSON value is larger than the limit of {} MiB for a message: split it",
                MAX_MESSAGE_BYTES >> 20
            ));
        }
        let message = self.origin.message(rest, self.cursor.breaks + 1, self.cursor.offset + 1);
        scrap_broken(message, false, self.table.as_mut(), &self.origin.rules, &oversized(), page);
        self.cursor.tail = None;
        self.cursor.skipping = true;
        Ok(())
    }

    /// Scraps the record at the cursor.
    #[cold]
    fn scrap(&mut self, record: &[u8], cause: &str, page: &mut Page) {
        let end = self.cursor.offset + record.len() as u64;
        let message = self.origin.message(record, self.cursor.breaks + 1, end);
        scrap_broken(message, true, self.table.as_mut(), &self.origin.rules, cause, page);
    }
}

/// Scraps a record with what keys it has. Without `has_end`, the message is only its start.
fn scrap_broken(
    message: Message<'_>,
    has_end: bool,
    table: Option<&mut Table>,
    rules: &Rules,
    cause: &str,
    page: &mut Page,
) {
    let keys = match table {
        Some(table) => {
            let keys = table.keys(message.value, has_end, rules);
            if keys.is_none() {
                rules.notes.remember(message.value);
            }
            keys
        }
        None => salvage::json_keys(message.value, &rules.key_fields),
    };
    page.scrap_broken(message, keys, cause);
}

const UNCLOSED: &str = "a quote opens a cell and does not close it (if the file never quotes a \
                        cell, set `quote = false`)";

const AMBIGUOUS_QUOTES: &str = "two quotes enclose lines that look like rows of their own (set \
                                `quote = false` if the file never quotes a cell, or \
                                `true` if such lines are one row; without a config, \
                                `--quote=false` or `--quote`)";

const GROWN: &str =
    "this line had no line break when it was read, and more has been written on it since";
