//! Splits one CSV row into its cells.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::find_break;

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
    /// A stray quote ran on into later lines, and met another near this offset.
    Misquoted(usize),
}

/// The cells of the row that was last split.
pub struct Row {
    reader: Reader,
    /// Whether spaces before a cell only pad it.
    padded: bool,
    /// The cells, end to end, and then spare room.
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Row {
    pub fn new(delimiter: u8, padded: bool) -> Self {
        let reader = ReaderBuilder::new().delimiter(delimiter).build();
        Self { reader, padded, bytes: vec![0; 1024], ends: Vec::new() }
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
                    _ if at > text.len() => return Split::InQuotes,
                    _ => {}
                }
            };
            if text.get(start) == Some(&b'"')
                && is_misquoted(&text[start..at - 1], &self.bytes[cell_start..filled])
            {
                return Split::Misquoted(at - 1);
            }
            if self.ends.len() <= MAX_COLUMNS {
                self.ends.push(filled);
            }
            if is_last {
                return if at > text.len() { Split::Unended } else { Split::Ended(at - 1) };
            }
        }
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

/// Whether a cell spans lines without being properly quoted, so that it has swallowed other rows.
fn is_misquoted(written: &[u8], cell: &[u8]) -> bool {
    let quotes = |text: &[u8]| memchr::memchr_iter(b'"', text).count();
    find_break(cell).is_some()
        && !(written.trim_ascii_end().ends_with(b"\"") && quotes(written) == 2 + 2 * quotes(cell))
}
