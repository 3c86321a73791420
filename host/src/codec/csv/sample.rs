//! The first rows of a CSV file as one separator splits them, and which of them is the header.

use std::cmp::Reverse;

use super::cell::{self, is_blank, is_figure, is_year};
use super::layout::column;
use super::row::{Row, Split};
use crate::codec::{End, find_break};
use crate::message::field::FieldPath;

/// How many rows, not counting empty ones, are looked at.
pub const SAMPLE_ROWS: usize = 50;

pub struct Line {
    pub cells: Vec<String>,
    /// How many cells are not blank.
    filled: usize,
    /// How many cells there are up to the last that is not blank.
    pub used: usize,
    follows_gap: bool,
    pub start: usize,
    /// The offset past its line break, if it has one.
    pub end: Option<usize>,
}

impl Line {
    fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(String::as_str).filter(|cell| !is_blank(cell))
    }

    /// Whether it leaves most of a table that is `used` wide empty. The blanks with which a header
    /// starts when its first columns are an index do not count.
    fn is_sparse(&self, used: usize) -> bool {
        let unnamed = self.cells.iter().take_while(|cell| is_blank(cell)).count();
        unnamed + self.filled < used && (self.filled <= 2 || self.filled * 2 <= used)
    }
}

/// Why a line cannot be taken for the header without a guess. Each number is a line's index.
pub enum Doubt {
    /// It looks like the rows under it.
    NoHeader,
    /// The header may as well be this line.
    Rival(usize),
    /// This line above it may be a row.
    RowAbove(usize),
}

pub struct Sample {
    pub delimiter: u8,
    pub lines: Vec<Line>,
    /// The number of cells in the lines that hold the most.
    pub width: usize,
}

impl Sample {
    /// The rows of `text` from `at` on, if there are any.
    pub fn take(text: &[u8], mut at: usize, end: End, mut row: Row) -> Option<Self> {
        let (mut lines, mut follows_gap) = (Vec::new(), false);
        while at < text.len() && lines.len() < SAMPLE_ROWS {
            let (start, rest) = (at, &text[at..]);
            let len = match row.split(rest) {
                Split::Ended(len) => Some(len),
                Split::InQuotes if end != End::Final && lines.is_empty() => break,
                Split::Unended if end == End::Final => None,
                Split::Unended => break,
                Split::Misquoted(_) | Split::InQuotes => {
                    // The bad row takes a place in the sample, which bounds the search.
                    let len = find_break(rest);
                    if len.is_none() && end != End::Final {
                        break;
                    }
                    row.split_loosely(&rest[..len.unwrap_or(rest.len())]);
                    len
                }
            };
            let end = len.map(|len| at + len + 1);
            at = end.unwrap_or(text.len());
            at += usize::from(text[at - 1..].starts_with(b"\r\n"));
            let cells = row.to_strings();
            let filled = cells.iter().filter(|cell| !is_blank(cell)).count();
            if let Some(last) = cells.iter().rposition(|cell| !is_blank(cell)) {
                lines.push(Line { cells, filled, used: last + 1, follows_gap, start, end });
            }
            follows_gap = filled == 0;
        }
        let weight = |line: &&Line| {
            let alike = || lines.iter().filter(|other| other.cells.len() == line.cells.len());
            // One line of its own width is a bad row, unless it is the header of an empty table.
            let is_table = alike().count() > 1 || line.follows_gap;
            Reverse(if is_table { alike().map(|line| line.filled).sum() } else { 0 })
        };
        let width = lines.iter().min_by_key(weight)?.cells.len();
        Some(Self { delimiter: row.delimiter(), lines, width })
    }

    /// How many lines, from `from` on, have `width` cells.
    pub fn fitting(&self, from: usize, width: usize) -> usize {
        self.lines[from..].iter().filter(|line| line.cells.len() == width).count()
    }

    /// The first line that names the key column, preferring one that has rows of its width.
    pub fn header_with(&self, key: &FieldPath) -> Option<usize> {
        let lines = &self.lines;
        let fullest = lines.iter().map(|line| line.filled).max()?;
        (0..lines.len()).filter(|&at| column(&lines[at].cells, key).is_some()).min_by_key(|&at| {
            let is_note = lines[at].filled <= 2 && lines[at].filled < fullest;
            let width = lines[at].cells.len();
            let has_row = !is_note && lines.get(at + 1).is_some_and(|it| it.cells.len() == width);
            (width != self.width && !has_row, is_note)
        })
    }

    /// A line above the header that names the key column too, and has figures under it.
    pub fn rival_with(&self, key: &FieldPath, header: usize) -> Option<Doubt> {
        let has_key = |&at: &usize| column(&self.lines[at].cells, key).is_some();
        (0..header).filter(has_key).find(|&at| self.names_figures(at, header)).map(Doubt::Rival)
    }

    /// The first line that fills the table, unless a line above it is the likelier header.
    pub fn likeliest_header(&self) -> usize {
        let lines = &self.lines;
        let in_table = lines.iter().filter(|line| line.cells.len() == self.width);
        let used = in_table.map(|line| line.used).max().unwrap_or(0);
        let fits = |line: &Line| line.cells.len() == self.width || line.used == used;
        let first = lines.iter().position(|line| fits(line) && !line.is_sparse(used));
        let Some(at) = first.filter(|&at| at > 0 && !self.starts_block(at)) else {
            return first.unwrap_or(0);
        };
        let above = self.fullest_above(at);
        let is_row = self.is_like_rows(at)
            || (above > 1 && lines[at].filled < above + 2 && !self.names_figures(at, lines.len()));
        if !is_row {
            return at;
        }
        let in_block =
            |&at: &usize| fits(&lines[at]) && lines[at].filled > 1 && !self.starts_block(at + 1);
        (0..at).rev().take_while(in_block).last().unwrap_or(0)
    }

    /// What speaks against a header that no key column has shown to be one.
    pub fn doubt_of_header(&self, header: usize) -> Option<Doubt> {
        let (lines, line) = (&self.lines, &self.lines[header]);
        if self.is_like_rows(header) {
            return Some(Doubt::NoHeader);
        }
        let is_under_padding = lines[..header].iter().all(|it| it.cells.len() == line.cells.len())
            && line.filled >= self.fullest_above(header) + 2;
        let is_evident = header == 0
            || is_under_padding
            || self.starts_block(header)
            || self.names_figures(header, lines.len());
        if !is_evident {
            return Some(Doubt::Rival(0));
        }
        // Notes that are as wide as the table look like its header and first rows.
        let has_date = line.texts().any(|cell| is_figure(cell) && !is_year(cell));
        let is_rival = |&at: &usize| {
            (has_date || self.starts_block(at))
                && lines[at].filled >= line.filled
                && !lines[at].texts().eq(line.texts())
                && !self.names_figures(header, at)
                && self.names_figures(at, lines.len())
                && !self.is_like_rows(at)
        };
        (header + 1..lines.len()).find(is_rival).map(Doubt::Rival)
    }

    /// The first line above the header that is not plainly a title or a note.
    pub fn row_above(&self, header: usize) -> Option<Doubt> {
        let (lines, names) = (&self.lines, &self.lines[header]);
        let mut fills: Vec<usize> = lines[header..].iter().map(|line| line.filled).collect();
        fills.sort_unstable();
        let usual = fills[fills.len() / 2];
        let is_note = |at: usize| {
            let line = &lines[at];
            let first = line.texts().next().unwrap_or_default();
            let is_as_wide = line.cells.len() >= names.used && line.used <= names.cells.len();
            let is_apart = (at + 1..=header).any(|below| self.starts_block(below));
            match line.filled {
                _ if cell::is_caption(first) => true,
                1 => !is_as_wide || (usual > 1 && (!cell::is_number(first) || is_year(first))),
                _ if is_figure(first) => false,
                _ if !is_as_wide => true,
                2 => usual > 3 || (usual > 2 && is_apart),
                filled => is_apart && filled * 2 <= usual,
            }
        };
        (0..header).find(|&at| !is_note(at)).map(Doubt::RowAbove)
    }

    /// Whether the line has values like those under it, as the first row of a table with no header.
    pub fn is_like_rows(&self, at: usize) -> bool {
        let line = &self.lines[at];
        // A data frame whose columns have no names numbers them, after its index.
        let is_numbered = is_blank(&line.cells[0])
            && line.texts().zip(0..).all(|(cell, number)| cell.parse() == Ok(number));
        let has_years = line.texts().filter(|cell| is_year(cell)).count() > 1;
        let is_like_column = |column: usize, cell: &str| {
            let pattern = cell::pattern(cell);
            let is_like = |other: &str| match has_years && is_year(cell) {
                true => is_year(other),
                false => cell::pattern(other) == pattern,
            };
            self.is_mostly(at, self.lines.len(), column, is_like)
                .unwrap_or(is_figure(cell) && !is_year(cell))
        };
        let names_figures = self.names_figures(at, self.lines.len());
        let counts = |cell: &str| is_figure(cell) || !(is_blank(cell) || names_figures);
        !is_numbered
            && line.cells.iter().enumerate().any(|(at, it)| counts(it) && is_like_column(at, it))
    }

    /// Whether the line has a word over a column of figures, in the lines before `until`.
    fn names_figures(&self, at: usize, until: usize) -> bool {
        self.lines[at].cells.iter().enumerate().any(|(column, name)| {
            name.trim().starts_with(char::is_alphabetic)
                && self.is_mostly(at, until, column, is_figure) == Some(true)
        })
    }

    /// Whether half or more of a column's cells between two lines pass `test`, if it has any.
    fn is_mostly(
        &self,
        at: usize,
        until: usize,
        column: usize,
        test: impl Fn(&str) -> bool,
    ) -> Option<bool> {
        let rows = self.lines[at + 1..until].iter().filter(|row| {
            let is_header_again = row.texts().take(3).eq(self.lines[at].texts().take(3))
                && !row.texts().take(3).any(cell::has_digit);
            !is_header_again
        });
        let cells = rows.filter_map(|row| row.cells.get(column)).filter(|cell| !is_blank(cell));
        let (all, passed) =
            cells.fold((0, 0), |(all, passed), cell| (all + 1, passed + usize::from(test(cell))));
        (all > 0).then_some(passed * 2 >= all)
    }

    /// Whether an empty row sets the line off from those above, as it does not from the next.
    fn starts_block(&self, at: usize) -> bool {
        self.lines[at].follows_gap && self.lines.get(at + 1).is_none_or(|next| !next.follows_gap)
    }

    fn fullest_above(&self, at: usize) -> usize {
        self.lines[..at].iter().map(|line| line.filled).max().unwrap_or(0)
    }
}
