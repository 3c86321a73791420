//! Writes JSON objects as CSV rows that are safe to open in a spreadsheet.

use std::borrow::Cow;
use std::collections::HashMap;

use super::header::DELIMITERS;
use super::row::{Row, Split};
use crate::message::{field, json};

/// The columns of a CSV file that is being written. The first object sets them, unless the file
/// has a header.
pub struct Sheet {
    delimiter: u8,
    /// The position of each column, by its name as the header spells it.
    columns: HashMap<String, usize>,
    width: usize,
}

impl Sheet {
    /// For a file that starts with `head`. A first line that has no line break is a header only
    /// if `is_whole`.
    pub fn continuing(head: &[u8], is_whole: bool) -> Self {
        let header = |&delimiter: &u8| {
            let mut row = Row::new(delimiter, false);
            let is_header = match row.split(head) {
                Split::Ended(_) => true,
                split => split == Split::Unended && is_whole,
            };
            (delimiter, if is_header { row.to_strings() } else { Vec::new() })
        };
        let widest = DELIMITERS.iter().rev().map(header).max_by_key(|(_, names)| names.len());
        let (delimiter, names) = widest.unwrap_or((b',', Vec::new()));
        Self::with(delimiter, names.iter().map(String::as_str))
    }

    fn with<'a>(delimiter: u8, names: impl ExactSizeIterator<Item = &'a str>) -> Self {
        let width = names.len();
        Self {
            delimiter,
            width,
            columns: names.map(|name| name.trim().to_owned()).zip(0..).collect(),
        }
    }

    /// Appends the row for `value`, after the header if there is none yet. On error it appends
    /// nothing.
    pub fn write(&mut self, value: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let unfit = |error| format!("a CSV file takes JSON objects, and the value is {error}");
        let mut fields = Vec::new();
        for (name, json) in field::members(value).map_err(unfit)? {
            fields.push((defuse(name), cell(json).map_err(unfit)?));
        }
        if self.width == 0 {
            if fields.is_empty() {
                return Err("the first object has no fields to make columns of".to_owned());
            }
            let names = || fields.iter().map(|(name, _)| &**name);
            *self = Self::with(self.delimiter, names());
            self.write_row(names(), out);
        }
        let mut cells = vec![""; self.width];
        for (name, cell) in &fields {
            let Some(&column) = self.columns.get(name.trim()) else {
                return Err(format!(
                    "the file's header has no column for the field `{name:.80}`: give every \
                     object the same fields, or write JSON Lines"
                ));
            };
            cells[column] = cell;
        }
        self.write_row(cells.into_iter(), out);
        Ok(())
    }

    fn write_row<'a>(&self, cells: impl Iterator<Item = &'a str>, out: &mut Vec<u8>) {
        for (at, cell) in cells.enumerate() {
            if at > 0 {
                out.push(self.delimiter);
            }
            // A spreadsheet may split at any of the separators, and so find a formula inside.
            let is_special = |byte| DELIMITERS.contains(&byte) || b"\"\r\n".contains(&byte);
            if cell.bytes().any(is_special) || (cell.is_empty() && self.width == 1) {
                out.push(b'"');
                out.extend_from_slice(cell.replace('"', "\"\"").as_bytes());
                out.push(b'"');
            } else {
                out.extend_from_slice(cell.as_bytes());
            }
        }
        out.push(b'\n');
    }
}

fn cell(json: &str) -> Result<Cow<'_, str>, field::FieldError> {
    Ok(match json.as_bytes() {
        b"null" => "".into(),
        [b'"', ..] => defuse(field::unquote(json)?),
        [b'{' | b'[', ..] => {
            let mut compact = Vec::new();
            json::write_compact(json.as_bytes(), &mut compact);
            String::from_utf8_lossy(&compact).into_owned().into()
        }
        _ => json.into(),
    })
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
fn defuse(text: Cow<'_, str>) -> Cow<'_, str> {
    let is_formula = text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_negative_number = || text.starts_with('-') && field::check(text.as_bytes()).is_ok();
    if is_formula && !is_negative_number() { format!("'{text}").into() } else { text }
}
