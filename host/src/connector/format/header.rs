//! Finds a CSV file's separator and header, under whatever title it has.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::row::{MAX_COLUMNS, Row, Split};
use super::{BATCH_BYTES, End, NOT_UTF8, Rules, find_break};
use crate::message::field::FieldPath;

/// The separators that are tried, the likeliest first.
pub const DELIMITERS: [u8; 4] = *b",;\t|";

/// How many rows, not counting empty ones, are looked at.
const SAMPLE_ROWS: usize = 50;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    pub delimiter: u8,
    /// Whether a space follows each separator.
    pub padded: bool,
    pub names: Vec<String>,
    /// The header's own cells, to know it if it comes again.
    pub header: Vec<String>,
    /// The most cells in a row. Any past the last name must be empty.
    pub widest: usize,
}

/// A row of the sample.
struct Line {
    cells: Vec<String>,
    /// How many cells are not blank.
    filled: usize,
    follows_gap: bool,
    /// The offset past its line break, if it has one.
    end: Option<usize>,
}

/// The start of the text, as one separator splits it.
struct Sample {
    delimiter: u8,
    lines: Vec<Line>,
    /// The commonest number of cells.
    width: usize,
    header: usize,
    has_key: bool,
}

/// The layout, and the length of the text before the first row. `None` until a row has come.
pub fn find(text: &[u8], end: End, rules: &Rules) -> Result<Option<(Layout, usize)>, String> {
    let (declared, start) = match text {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (Some(*delimiter), 6),
        _ => (None, 0),
    };
    let given = rules.reading.delimiter.or(declared).map(|delimiter| [delimiter]);
    let best = given
        .as_ref()
        .map_or(&DELIMITERS[..], |given| given)
        .iter()
        .filter_map(|&delimiter| Sample::take(text, start, end, delimiter, rules.key.as_ref()))
        .min_by_key(|sample| Reverse(sample.merit()));
    let Some(sample) = best else { return Ok(None) };
    let Some(len) = sample.lines[sample.header].end else { return Ok(None) };
    // So far there may be only a title and the header.
    let is_sure = match end {
        End::Final => !text[len..].trim_ascii().is_empty(),
        _ => sample.fitting() > 1 || sample.lines.len() == SAMPLE_ROWS || text.len() > BATCH_BYTES,
    };
    if !is_sure {
        return Ok(None);
    }
    let header = &sample.lines[sample.header].cells;
    if header.len() > MAX_COLUMNS {
        return Err(format!("it has more columns than the limit of {MAX_COLUMNS}"));
    }
    if header.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER)) {
        return Err(NOT_UTF8.to_owned());
    }
    Ok(Some((sample.layout(), len)))
}

impl Sample {
    fn take(
        text: &[u8],
        mut at: usize,
        end: End,
        delimiter: u8,
        key: Option<&FieldPath>,
    ) -> Option<Self> {
        let mut row = Row::new(delimiter, false);
        let (mut lines, mut follows_gap) = (Vec::new(), false);
        while at < text.len() && lines.len() < SAMPLE_ROWS {
            let rest = &text[at..];
            let len = match row.split(rest) {
                Split::Ended(len) => Some(len),
                Split::Unended if end == End::Final => None,
                Split::Misquoted(_) | Split::InQuotes if end == End::Final || at > 0 => {
                    // The bad row takes a place in the sample, which bounds the search.
                    let Some(len) = find_break(rest) else { break };
                    row.split(
                        &rest[..len].iter().copied().filter(|&b| b != b'"').collect::<Vec<_>>(),
                    );
                    Some(len)
                }
                _ => break,
            };
            let end = len.map(|len| at + len + 1);
            at = end.unwrap_or(text.len());
            at += usize::from(text[at - 1..].starts_with(b"\r\n"));
            let cells = row.to_strings();
            let filled = cells.iter().filter(|cell| !cell.trim().is_empty()).count();
            if filled > 0 {
                lines.push(Line { cells, filled, follows_gap, end });
            }
            follows_gap = filled == 0;
        }
        let count = |width: usize| lines.iter().filter(|line| line.cells.len() == width).count();
        let widths = lines.iter().map(|line| line.cells.len());
        let width = widths.min_by_key(|&width| Reverse(count(width)))?;
        let by_key = key.and_then(|key| header_with(key, &lines, width));
        let header = by_key.or_else(|| header_under_title(&lines, width)).unwrap_or(0);
        Some(Self { delimiter, lines, width, header, has_key: by_key.is_some() })
    }

    /// How many lines, from the header on, have as many cells as it has.
    fn fitting(&self) -> usize {
        let lines = &self.lines[self.header..];
        lines.iter().filter(|line| line.cells.len() == lines[0].cells.len()).count()
    }

    fn merit(&self) -> impl Ord + use<> {
        let width = self.lines[self.header].cells.len();
        let fitting = if width > 1 { self.fitting() } else { 0 };
        (self.has_key, width > 1, fitting, width)
    }

    fn layout(&self) -> Layout {
        let lines = &self.lines[self.header..];
        let cells = &lines[0].cells;
        let padded = cells.len() > 1
            && !cells[0].starts_with(' ')
            && cells[1..].iter().all(|cell| cell.starts_with(' '));
        let header: Vec<String> = match padded {
            true => cells.iter().map(|cell| cell.trim().trim_matches('"').to_owned()).collect(),
            false => cells.iter().map(|cell| cell.trim().to_owned()).collect(),
        };
        let is_used = |column: &usize| {
            lines.iter().any(|line| line.cells.get(*column).is_some_and(|c| !c.trim().is_empty()))
        };
        let used = (0..header.len()).rfind(is_used).map_or(0, |last| last + 1);
        let widest = header.len().max(self.width);
        Layout {
            delimiter: self.delimiter,
            padded,
            names: distinct(&header[..used]),
            header,
            widest,
        }
    }
}

/// The first line that names the key column, preferring one that is as wide as the table.
fn header_with(key: &FieldPath, lines: &[Line], width: usize) -> Option<usize> {
    let fullest = lines.iter().map(|line| line.filled).max()?;
    (0..lines.len()).filter(|&at| column(&lines[at].cells, key).is_some()).min_by_key(|&at| {
        let is_note = lines[at].filled <= 2 && lines[at].filled < fullest;
        (lines[at].cells.len() != width, is_note)
    })
}

/// The first line that fills the table, if all above it is a title or notes. In doubt it finds
/// none: a header that is taken too early makes scrap, but one taken too late loses rows.
fn header_under_title(lines: &[Line], width: usize) -> Option<usize> {
    let fitting = lines.iter().filter(|line| line.cells.len() == width);
    let fullest = fitting.map(|line| line.filled).max()?;
    let at = lines.iter().position(|line| {
        line.cells.len() == width && (line.filled == fullest || line.filled > 2)
    })?;
    let (line, above) = (&lines[at], lines[..at].iter().map(|line| line.filled).max()?);
    let is_number = |cell: &String| cell.trim().starts_with(|c: char| c.is_ascii_digit());
    let has_only_names = !line.cells.iter().any(is_number);
    let stands_out = line.filled >= above + 2;
    let is_header = match above {
        1 => stands_out || (has_only_names && (line.follows_gap || line.filled > 1)),
        2 => has_only_names && (stands_out || line.follows_gap),
        _ => has_only_names && line.follows_gap && line.filled > above,
    };
    is_header.then_some(at)
}

/// The column called `field`, or failing that, called so but for letter case and spacing.
pub fn column(names: &[String], field: &FieldPath) -> Option<usize> {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        let counts = |c: &char| !(c.is_whitespace() || matches!(c, '_' | '-' | '"'));
        name.chars().filter(counts).flat_map(char::to_lowercase)
    }
    let field = field.as_str();
    let exact = names.iter().position(|name| name == field);
    exact.or_else(|| names.iter().position(|name| letters(name).eq(letters(field))))
}

/// A name of its own for each column, so that no cell hides another.
fn distinct(header: &[String]) -> Vec<String> {
    let written: HashSet<&String> = header.iter().collect();
    let mut taken = HashSet::new();
    let mut names = Vec::new();
    for (name, number) in header.iter().zip(1..) {
        let mut unique = name.clone();
        if name.is_empty() || taken.contains(name) {
            unique = format!("{}_{number}", if name.is_empty() { "column" } else { name });
            while written.contains(&unique) || taken.contains(&unique) {
                unique.push('_');
            }
        }
        taken.insert(unique.clone());
        names.push(unique);
    }
    names
}
