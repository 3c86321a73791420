//! Turns CSV rows into JSON objects.

use super::header::{self, Layout};
use super::row::Row;
use super::{NOT_UTF8, Page, Rules, decimal, missing_key};
use crate::message::{MAX_MESSAGE_BYTES, Message, json};

const TOTAL_WORDS: [&str; 5] = ["total", "totals", "subtotal", "grand total", "sum"];

pub struct Table {
    pub row: Row,
    layout: Layout,
    /// The JSON that comes before each cell: a brace or comma, and the column's name.
    openings: Vec<Vec<u8>>,
    key: Option<usize>,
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
            .map(|key| header::column(names, key).ok_or_else(|| missing_key(key, "column", names)));
        let opening = |(at, name): (usize, &String)| {
            let mut opening = vec![if at == 0 { b'{' } else { b',' }];
            json::write_string(name, &mut opening);
            opening.push(b':');
            opening
        };
        // Where commas separate the cells, nobody writes decimals with them unless they say so.
        let by_default = (layout.delimiter == b',').then_some(false);
        Ok(Self {
            row: Row::new(layout.delimiter, layout.padded),
            layout: layout.clone(),
            openings: names.iter().enumerate().map(opening).collect(),
            key: key.transpose()?,
            label: rules.label_field.as_ref().and_then(|label| header::column(names, label)),
            decimal_comma: rules.reading.decimal_comma.or(by_default),
            value: Vec::new(),
        })
    }

    /// Pushes the row that was last split. `message` has its place, and its text as written.
    pub fn push(&mut self, message: Message<'_>, page: &mut Page) -> Result<(), String> {
        let text = str::from_utf8(self.row.bytes()).ok();
        let Some(text) = text.filter(|text| self.row.spans().all(|s| text.is_char_boundary(s.end)))
        else {
            page.scrap(message, NOT_UTF8);
            return Ok(());
        };
        let cells = || self.row.spans().map(|span| &text[span]);
        let Layout { names, header, widest, .. } = &self.layout;
        // Files that were joined end to end repeat their header.
        let is_header = header.len() > 1 && cells().map(str::trim).eq(header);
        if is_header || text.trim_start().is_empty() {
            return Ok(());
        }
        let width = self.row.width();
        if width != names.len()
            && !((names.len()..=*widest).contains(&width)
                && cells().skip(names.len()).all(|cell| cell.trim().is_empty()))
        {
            page.scrap(message, &self.misfit());
            return Ok(());
        }
        self.value.clear();
        let (mut key, mut label) = ("", message.label);
        for (at, (opening, cell)) in self.openings.iter().zip(cells()).enumerate() {
            if Some(at) == self.key {
                key = cell.trim();
            }
            if Some(at) == self.label {
                label = cell.trim();
            }
            let number = match self.decimal_comma {
                _ if Some(at) == self.key => None,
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
            page.scrap_oversized(message);
        } else if is_total(key, cells().take(names.len())) {
            page.scrap(message, "it looks like a row of totals, and not a record: remove it");
        } else {
            page.fetched.batch.push(Message { key, label, value: &self.value, ..message });
        }
        Ok(())
    }

    fn misfit(&self) -> String {
        let (width, columns) = (self.row.width(), self.layout.names.len());
        let delimiter = char::from(self.layout.delimiter);
        let fix = match width > columns {
            true => format!("put quotes around a cell that holds {delimiter:?}"),
            false => format!("give it a {delimiter:?} for each empty cell"),
        };
        let cells = if width == 1 { "cell" } else { "cells" };
        format!("the row has {width} {cells} and the header has {columns}: {fix}")
    }
}

/// A spreadsheet's totals have that word for a key, and otherwise only sums and gaps.
#[inline]
fn is_total<'a>(key: &str, cells: impl Iterator<Item = &'a str>) -> bool {
    let word = key.strip_suffix(':').unwrap_or(key);
    if !TOTAL_WORDS.iter().any(|total| total.eq_ignore_ascii_case(word)) {
        return false;
    }
    let others: Vec<_> = cells.map(str::trim).filter(|cell| *cell != key).collect();
    others.contains(&"") && !others.iter().any(|cell| cell.contains(char::is_alphabetic))
}

fn ambiguous_comma(cell: &str, column: &str) -> String {
    format!(
        "`{cell:.40}` in the column `{column:.80}` may be a number with a decimal comma: set \
         `decimal_comma = true` on the source to read it as one, or `false` to keep it as written \
         (without a config, `--decimal-comma` or `--decimal-comma=false`)"
    )
}
