//! Writes JSON objects as CSV rows that are safe to open in a spreadsheet.

use std::borrow::Cow;
use std::collections::HashMap;

use hashlink::LinkedHashSet;

use super::cell::has_digit;
use super::row::{DELIMITERS, Row, Split};
use crate::codec::Writing;
use crate::message::{field, json};

/// The columns of a CSV file that is being written. The settings or else the first object
/// give them, unless the file has a header.
pub struct Sheet {
    delimiter: u8,
    guards_formulas: bool,
    /// The fields to write. If there are none, all are.
    chosen: LinkedHashSet<String>,
    /// The position of each column, by its name as the header spells it.
    columns: HashMap<String, usize>,
    width: usize,
}

impl Sheet {
    /// `delimiter` holds unless `writing` has one.
    pub fn new(delimiter: u8, writing: &Writing) -> Self {
        Self {
            delimiter: writing.delimiter.unwrap_or(delimiter),
            guards_formulas: writing.guards_formulas,
            chosen: writing.columns.iter().cloned().collect(),
            columns: HashMap::new(),
            width: 0,
        }
    }

    /// Takes the separator and columns of a file that starts with `head`. A first line that has no
    /// line break is a header only if `is_whole`. It fails if the header lacks a chosen column.
    pub fn continue_from(&mut self, head: &[u8], is_whole: bool) -> Result<(), String> {
        let header = |&delimiter: &u8| {
            let mut row = Row::new(delimiter, false, true);
            let is_header = match row.split(head) {
                Split::Ended(_) => true,
                split => split == Split::Unended && is_whole && !head.is_empty(),
            };
            (delimiter, if is_header { row.to_strings() } else { Vec::new() })
        };
        let others = if self.delimiter == b'\t' { &[][..] } else { &DELIMITERS };
        // Of those that tie, the last wins.
        let delimiters = others.iter().rev().chain([&self.delimiter]);
        if let Some((delimiter, names)) = delimiters.map(header).max_by_key(|(_, it)| it.len()) {
            self.delimiter = delimiter;
            self.set_columns(names.iter().map(String::as_str));
        }
        match self.chosen.iter().find(|name| self.width > 0 && self.column(name).is_none()) {
            Some(name) => Err(format!("its header lacks `{name:.80}`, which `columns` has")),
            None => Ok(()),
        }
    }

    /// Appends the header, for the fields that are chosen, or else for `fields`.
    pub fn write_header<'a>(&mut self, fields: impl Iterator<Item = &'a str>, out: &mut Vec<u8>) {
        let guarded = |name: &str| self.guard(name.into()).into_owned();
        let names: Vec<String> = match self.chosen.is_empty() {
            true => fields.map(guarded).collect(),
            false => self.chosen.iter().map(|name| guarded(name)).collect(),
        };
        self.set_columns(names.iter().map(String::as_str));
        if self.width > 0 {
            self.write_row(names.iter().map(String::as_str), out);
        }
    }

    fn column(&self, field: &str) -> Option<usize> {
        let name = self.guard(field.into());
        // The header may have been written while names such as `+1` were guarded otherwise.
        let respelt = || match name.strip_prefix('\'') {
            Some(bare) => self.columns.get(bare.trim()),
            None => self.columns.get(format!("'{name}").trim()),
        };
        self.columns.get(name.trim()).or_else(respelt).copied()
    }

    fn set_columns<'a>(&mut self, names: impl ExactSizeIterator<Item = &'a str>) {
        self.width = names.len();
        self.columns = names.map(|name| name.trim().to_owned()).zip(0..).collect();
    }

    /// Appends the row for `value`, after the header if there is none yet. On error it appends
    /// nothing.
    pub fn write(&mut self, value: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let unfit = |error| {
            format!(
                "a `.csv` or `.tsv` file takes JSON objects, and the value is {error}: to write \
                 lines as they are, give the file another extension, such as `.txt`"
            )
        };
        let mut fields = Vec::new();
        for (name, json) in field::members(value).map_err(unfit)? {
            if self.chosen.is_empty() || self.chosen.contains(&*name) {
                fields.push((name, self.cell(json).map_err(unfit)?));
            }
        }
        if fields.is_empty() && !self.chosen.is_empty() {
            return Err("the object has none of the fields in `columns`: check their names".into());
        }
        if self.width == 0 {
            if fields.is_empty() {
                return Err("the first object has no fields to make columns of".to_owned());
            }
            self.write_header(fields.iter().map(|(name, _)| &**name), out);
        }
        let mut cells = vec![""; self.width];
        for (name, cell) in &fields {
            let Some(column) = self.column(name) else {
                return Err(format!(
                    "the file's header has no column for the field `{name:.80}`: give every \
                     object the same fields, list those to write in `columns`, or write JSON Lines"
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
            if self.needs_quotes(cell) {
                out.push(b'"');
                out.extend_from_slice(cell.replace('"', "\"\"").as_bytes());
                out.push(b'"');
            } else {
                out.extend_from_slice(cell.as_bytes());
            }
        }
        out.push(b'\n');
    }

    fn needs_quotes(&self, cell: &str) -> bool {
        let is_special = |byte| byte == self.delimiter || b"\"\r\n".contains(&byte);
        // A spreadsheet may split at any of the separators, and so find a formula inside. Many
        // readers of TSV know no quotes, so there a cell gets them only if it has such a formula.
        let mut inner = cell.split(DELIMITERS.map(char::from)).skip(1);
        cell.bytes().any(is_special)
            || inner.any(|piece| self.delimiter != b'\t' || self.is_guarded(piece))
            || (cell.is_empty() && self.width == 1)
    }

    fn cell<'a>(&self, json: &'a str) -> Result<Cow<'a, str>, field::FieldError> {
        Ok(match json.as_bytes() {
            b"null" => "".into(),
            [b'"', ..] => self.guard(field::unquote(json)?),
            [b'{' | b'[', ..] => {
                let mut compact = Vec::new();
                json::write_compact(json.as_bytes(), &mut compact);
                String::from_utf8_lossy(&compact).into_owned().into()
            }
            _ => json.into(),
        })
    }

    /// Puts an apostrophe before text that a spreadsheet would run as a formula.
    fn guard<'a>(&self, text: Cow<'a, str>) -> Cow<'a, str> {
        if self.is_guarded(&text) { format!("'{text}").into() } else { text }
    }

    fn is_guarded(&self, text: &str) -> bool {
        let is_formula = text.starts_with(['\t', '\r'])
            || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        self.guards_formulas && is_formula && !is_signed_number(text)
    }
}

/// Whether `text` is a sign and then only a number, such as `+442079460001` or `-1,234.50`.
fn is_signed_number(text: &str) -> bool {
    let Some(number) = text.strip_prefix(['+', '-']) else { return false };
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    has_digit(digits)
        && digits.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte))
        && exponent.parse::<i32>().is_ok()
}
