//! Turns CSV rows into JSON objects.

use std::ops::Range;

use super::cell::{has_letter, is_total_word};
use super::decimal;
use super::layout::{LaterHeader, Layout, column};
use super::row::{DELIMITERS, Row};
use crate::codec::salvage::{self, Keys};
use crate::codec::{Page, Rules, filled_lines, missing_key, record};
use crate::message::{MAX_MESSAGE_BYTES, Message, json};

/// How much of a row that has no end is searched for its keys.
const SEARCHED_BYTES: usize = 64 << 10;

/// What became of a row.
pub enum Taken {
    /// It is on the page, or is nothing.
    Done,
    /// It is a header, under which the rows have this layout.
    Header(Layout),
    /// It is to be scrap, for this cause.
    Broken(String),
}

pub struct Table {
    pub row: Row,
    layout: Layout,
    /// The JSON that comes before each cell: a brace or comma, and the column's name.
    openings: Vec<Vec<u8>>,
    key: Option<usize>,
    preferred_key: Option<usize>,
    label: Option<usize>,
    decimal_comma: Option<bool>,
    value: Vec<u8>,
}

impl Table {
    pub fn new(layout: &Layout, rules: &Rules) -> Result<Self, String> {
        let names = &layout.names;
        let key = rules
            .key
            .as_ref()
            .map(|key| column(names, key).ok_or_else(|| missing_key(key, "column", names)));
        let opening = |(at, name): (usize, &String)| {
            let mut opening = vec![if at == 0 { b'{' } else { b',' }];
            json::write_string(name, &mut opening);
            opening.push(b':');
            opening
        };
        // Where commas separate the cells, nobody writes decimals with them unless they say so.
        let by_default = (layout.delimiter == b',').then_some(false);
        Ok(Self {
            row: rules.row(layout.delimiter, layout.padded),
            layout: layout.clone(),
            openings: names.iter().enumerate().map(opening).collect(),
            key: key.transpose()?,
            preferred_key: rules.preferred_key.as_ref().and_then(|key| column(names, key)),
            label: rules.label_field.as_ref().and_then(|label| column(names, label)),
            decimal_comma: rules.reading.decimal_comma.or(by_default),
            value: Vec::new(),
        })
    }

    /// Pushes the row that was last split. `message` has its place, and its text as written.
    pub fn push(
        &mut self,
        message: Message<'_>,
        rules: &Rules,
        page: &mut Page,
    ) -> Result<Taken, String> {
        let text = str::from_utf8(self.row.bytes()).ok();
        let Some(text) = text.filter(|text| self.row.spans().all(|s| text.is_char_boundary(s.end)))
        else {
            return Ok(Taken::Broken(rules.undecodable()));
        };
        if text.trim_start().is_empty() {
            return Ok(Taken::Done);
        }
        let cells = || self.row.spans().map(|span| &text[span]);
        let (names, fits) = (&self.layout.names, self.fits());
        if self.layout.may_be_header(cells()) || (!fits && self.row.width() > names.len() + 1) {
            match self.layout.later_header(cells()) {
                Some(LaterHeader::Same) => return Ok(Taken::Done),
                Some(LaterHeader::Rearranged(layout)) => return Ok(Taken::Header(layout)),
                Some(LaterHeader::Different) if rules.reading.columns.is_empty() => {
                    return Err(OTHER_HEADER.to_owned());
                }
                _ => {}
            }
        }
        if !fits {
            return Ok(Taken::Broken(self.misfit(rules)));
        }
        self.value.clear();
        let (mut key, mut preferred_key, mut label) = ("", "", message.label);
        for (at, (opening, cell)) in self.openings.iter().zip(cells()).enumerate() {
            if Some(at) == self.key {
                key = cell.trim();
            }
            if Some(at) == self.preferred_key {
                preferred_key = cell.trim();
            }
            if Some(at) == self.label {
                label = cell.trim();
            }
            let number = match self.decimal_comma {
                _ if Some(at) == self.key || Some(at) == self.preferred_key => None,
                Some(true) => decimal::with_point(cell),
                None if cell.contains(',') && decimal::with_point(cell).is_some() => {
                    return Err(ambiguous_comma(cell, &names[at]));
                }
                _ => None,
            };
            self.value.extend_from_slice(opening);
            json::write_string(number.as_deref().unwrap_or(cell), &mut self.value);
        }
        self.value.push(b'}');
        if self.value.len() > MAX_MESSAGE_BYTES {
            return Ok(Taken::Broken(record::oversized()));
        }
        let key = if preferred_key.is_empty() { key } else { preferred_key };
        if is_total(key, cells().take(names.len())) {
            rules.notes.remember(message.value);
            page.scrap(message, "it looks like a row of totals, and not a record: drop it");
        } else {
            page.fetched.batch.push(Message { key, label, value: &self.value, ..message });
        }
        Ok(Taken::Done)
    }

    /// Whether the row that was last split has a cell for each column, and no other with text.
    #[inline]
    pub fn fits(&self) -> bool {
        let (width, columns) = (self.row.width(), self.layout.names.len());
        let is_blank = |span: Range<usize>| self.row.bytes()[span].trim_ascii().is_empty();
        width == columns
            || ((columns..=self.layout.widest).contains(&width)
                && self.row.spans().skip(columns).all(is_blank))
    }

    fn misfit(&self, rules: &Rules) -> String {
        let (width, columns) = (self.row.width(), self.layout.names.len());
        let cells = if width == 1 { "cell" } else { "cells" };
        let names = if rules.reading.columns.is_empty() { "the header" } else { "`columns`" };
        format!("the row has {width} {cells} and {names} has {columns}")
    }

    /// Whether the lines of `record`, which was last split, look like rows of their own that two
    /// stray quotes have joined.
    pub fn joins_rows(&mut self, record: &[u8]) -> bool {
        let (mut rows, mut others, mut needs_digits) = (0, 0, None);
        for line in filled_lines(record) {
            self.row.split_loosely(line);
            let cell = |span: Range<usize>| &self.row.bytes()[span];
            // A row that starts with an id or a date is followed by others that do.
            let first = self.row.spans().next().map(cell).unwrap_or_default();
            let has_digits = first.iter().any(u8::is_ascii_digit);
            let needs_digits = *needs_digits.get_or_insert(has_digits);
            // In prose, unlike a row, a space follows a comma.
            let has_space = self.row.spans().skip(1).map(cell).any(|cell| cell.starts_with(b" "));
            let is_prose =
                self.layout.delimiter != b'\t' && (has_space || (needs_digits && !has_digits));
            match self.fits() && self.row.width() > 1 && !is_prose {
                true => rows += 1,
                false => others += 1,
            }
        }
        self.row.split(record);
        rows > others
    }

    /// The keys of a broken row, or `None` if it is no record. Without `has_end`, `record` is only
    /// the start of the row.
    #[cold]
    pub fn keys<'a>(&mut self, record: &[u8], has_end: bool, rules: &'a Rules) -> Option<Keys<'a>> {
        let searched = if has_end { record } else { &record[..record.len().min(SEARCHED_BYTES)] };
        self.row.split_loosely(searched);
        let mut cells = self.row.to_strings();
        if !has_end {
            cells.pop();
        } else if let [whole] = &cells[..] {
            // The row may have come from a file with another separator.
            let split = |by: u8| whole.split(char::from(by));
            let fits = |&by: &u8| split(by).count() == self.layout.names.len();
            if let Some(by) = DELIMITERS.into_iter().find(fits) {
                cells = split(by).map(str::to_owned).collect();
            }
        }
        salvage::row_keys(&cells, has_end, &self.value, &self.layout, &rules.key_fields)
    }
}

/// A spreadsheet's totals have that word for a key, and otherwise only sums and gaps.
#[inline]
fn is_total<'a>(key: &str, cells: impl Iterator<Item = &'a str>) -> bool {
    if !is_total_word(key) {
        return false;
    }
    let others: Vec<_> = cells.map(str::trim).filter(|cell| *cell != key).collect();
    others.contains(&"") && !others.iter().any(|cell| has_letter(cell))
}

const OTHER_HEADER: &str = "this looks like the header of another table, with other columns: put \
                            each table in a file of its own, or if it is a row, list the names in \
                            `columns` and set `header`";

fn ambiguous_comma(cell: &str, column: &str) -> String {
    format!(
        "`{cell:.40}` in the column `{column:.80}` may be a number with a decimal comma: set \
         `decimal_comma = true` to read it as one, or `false` to keep it as written \
         (without a config, `--decimal-comma` or `--decimal-comma=false`)"
    )
}
