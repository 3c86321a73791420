//! Lays the cells of a sheet out as CSV, in which each row that has any is as wide as the widest.

use std::iter::repeat_n;

use super::{MAX_BYTES, SPLIT};
use crate::codec::csv::row::MAX_COLUMNS;

/// As many as Excel has.
const MAX_ROWS: u32 = 1 << 20;

#[derive(Default)]
pub struct Grid {
    /// Each row from its first cell to its last, end to end.
    text: Vec<u8>,
    rows: Vec<Row>,
}

/// A row that has cells. Rows and columns count from 0.
struct Row {
    number: u32,
    first: u32,
    last: u32,
    /// Where it ends in `text`.
    end: usize,
}

impl Grid {
    /// The error goes on from the cell's name.
    pub fn add(&mut self, (number, column): (u32, u32), cell: &str) -> Result<(), String> {
        if cell.is_empty() {
            return Ok(());
        }
        if number >= MAX_ROWS || column as usize >= MAX_COLUMNS {
            return Err(format!("is past the limit of {MAX_ROWS} rows and {MAX_COLUMNS} columns"));
        }
        let row = match self.rows.last_mut() {
            Some(row) if (number, column) <= (row.number, row.last) => {
                return Err(
                    "is out of order: open the workbook in a spreadsheet and save it".into()
                );
            }
            Some(row) if number == row.number => row,
            _ => self.rows.push_mut(Row { number, first: column, last: column, end: 0 }),
        };
        self.text.extend(repeat_n(b',', (column - row.last) as usize));
        self.text.push(b'"');
        for piece in cell.split_inclusive('"') {
            self.text.extend_from_slice(piece.as_bytes());
            self.text.extend(piece.ends_with('"').then_some(b'"'));
        }
        self.text.push(b'"');
        (row.last, row.end) = (column, self.text.len());
        if self.text.len() > MAX_BYTES {
            return Err(format!("is past the limit of {} MiB of text: {SPLIT}", MAX_BYTES >> 20));
        }
        Ok(())
    }

    /// Empty columns on the left are left out. Empty rows stay, so that each row keeps its number.
    pub fn into_csv(self) -> Result<Vec<u8>, String> {
        let left = self.rows.iter().map(|row| row.first).min().unwrap_or(0);
        let Some(widest) = self.rows.iter().max_by_key(|row| row.last) else {
            return Ok(Vec::new());
        };
        let padding = |row: &Row| ((row.first - left) as usize, (widest.last - row.last) as usize);
        let commas: usize =
            self.rows.iter().map(padding).map(|(before, after)| before + after).sum();
        if self.text.len() + commas > MAX_BYTES {
            return Err(format!(
                "with the empty cells out to {}, the sheet is past the limit of {} MiB of text: \
                 clear that cell if it is astray, or split the sheet",
                super::cell::name((widest.number, widest.last)),
                MAX_BYTES >> 20
            ));
        }
        let mut csv = Vec::with_capacity(self.text.len() + commas + self.rows.len());
        let (mut number, mut start) = (0, 0);
        for row in &self.rows {
            let (before, after) = padding(row);
            csv.extend(
                repeat_n(b'\n', (row.number - number) as usize).chain(repeat_n(b',', before)),
            );
            csv.extend_from_slice(&self.text[start..row.end]);
            csv.extend(repeat_n(b',', after));
            (number, start) = (row.number, row.end);
        }
        csv.push(b'\n');
        Ok(csv)
    }
}
