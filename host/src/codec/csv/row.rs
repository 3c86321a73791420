//! Splits one CSV row into its cells.

use std::borrow::Cow;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use crate::codec::find_break;

/// The separators that are tried, the likeliest first.
pub const DELIMITERS: [u8; 4] = *b",;\t|";

/// How many stray quotes are taken out of a line one by one, before all its quotes are.
const MAX_STRAY_QUOTES: usize = 4;

/// The most columns that a table can have, which is as many as a spreadsheet can.
pub const MAX_COLUMNS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// The row has this length, and a line break follows.
    Ended(usize),
    /// The text ran out. The cells are those that the row has if that was its end.
    Unended,
    /// The text ran out inside a quoted cell.
    InQuotes,
    /// A stray quote ran on into later cells or lines, and met another near this offset.
    Misquoted(usize),
}

/// The cells of the row that was last split.
pub struct Row {
    reader: Reader,
    delimiter: u8,
    /// Whether quotes can enclose a cell.
    quoting: bool,
    /// Whether spaces before a cell only pad it.
    padded: bool,
    /// The cells, end to end, and then spare room.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// Where the quote is that kept the last row from being split.
    stray_quote: usize,
}

impl Row {
    pub fn new(delimiter: u8, padded: bool, quoting: bool) -> Self {
        let reader = ReaderBuilder::new().delimiter(delimiter).quoting(quoting).build();
        let (bytes, ends) = (vec![0; 1024], Vec::new());
        Self { reader, delimiter, quoting, padded, bytes, ends, stray_quote: 0 }
    }

    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    /// Splits the row that `text` starts with.
    pub fn split(&mut self, text: &[u8]) -> Split {
        self.reader.reset();
        self.ends.clear();
        if matches!(text.first(), Some(b'\n' | b'\r')) {
            return Split::Ended(0);
        }
        let (mut at, mut filled) = (0, 0);
        loop {
            // The parser would pass over a line that held nothing else, and into the next row.
            while self.padded && !self.ends.is_empty() && text.get(at) == Some(&b' ') {
                at += 1;
            }
            let (start, cell_start) = (at, filled);
            let is_last = loop {
                let input = if at < text.len() { &text[at..] } else { b"\n" };
                let (result, read, wrote) =
                    self.reader.read_field(input, &mut self.bytes[filled..]);
                (at, filled) = (at + read, filled + wrote);
                match result {
                    ReadFieldResult::Field { record_end } => break record_end,
                    ReadFieldResult::OutputFull if at <= text.len() => {
                        self.bytes.resize(filled * 2, 0);
                    }
                    _ if at > text.len() => {
                        self.stray_quote = start;
                        return Split::InQuotes;
                    }
                    _ => {}
                }
            };
            if text.get(start) == Some(&b'"') && self.quoting {
                let Some(end) = self.settle_quotes(&text[start..at - 1], cell_start, filled) else {
                    self.stray_quote = start;
                    return Split::Misquoted(at - 1);
                };
                filled = end;
            }
            if self.ends.len() <= MAX_COLUMNS {
                self.ends.push(filled);
            }
            if is_last {
                return if at > text.len() { Split::Unended } else { Split::Ended(at - 1) };
            }
        }
    }

    /// Settles the cell at `start..end` of `bytes`, which was `written` with a quote at its start,
    /// and gives its end. `None` if that quote has swallowed other cells or rows.
    fn settle_quotes(&mut self, written: &[u8], start: usize, end: usize) -> Option<usize> {
        let quotes = |text: &[u8]| memchr::memchr_iter(b'"', text).count();
        let trimmed = written.trim_ascii_end();
        // The parser copies whatever follows a closing quote, spaces and further quotes included.
        let cell = &self.bytes[start..end.saturating_sub(written.len() - trimmed.len()).max(start)];
        if trimmed.ends_with(b"\"")
            && (!cell.ends_with(b"\"") || quotes(trimmed) == 2 + 2 * quotes(cell))
        {
            return Some(start + cell.len());
        }
        if find_break(written).is_some() || written.contains(&self.delimiter) {
            return None;
        }
        let end = start + written.len();
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[start..end].copy_from_slice(written);
        Some(end)
    }

    /// Splits a line as if it did not have the quotes that open a cell and do not close it.
    pub fn split_loosely(&mut self, line: &[u8]) {
        let mut line = Cow::Borrowed(line);
        for _ in 0..MAX_STRAY_QUOTES {
            if matches!(self.split(&line), Split::Ended(_) | Split::Unended) {
                return;
            }
            if self.stray_quote >= line.len() {
                break;
            }
            line.to_mut().remove(self.stray_quote);
        }
        line.to_mut().retain(|&byte| byte != b'"');
        self.split(&line);
    }

    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// All its cells, end to end.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.ends.last().copied().unwrap_or(0)]
    }

    /// Where each cell is in `bytes`.
    #[inline]
    pub fn spans(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.ends.iter().scan(0, |start, &end| Some(std::mem::replace(start, end)..end))
    }

    pub fn to_strings(&self) -> Vec<String> {
        self.spans().map(|span| String::from_utf8_lossy(&self.bytes[span]).into_owned()).collect()
    }
}
