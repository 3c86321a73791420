//! The columns of a CSV table, and what a header further down does to them.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::cell::{is_blank, is_figure};
use crate::message::field::FieldPath;

/// It is stored in a cursor, so its fields cannot change.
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

/// A header among the rows, as files that were joined end to end have.
pub enum LaterHeader {
    Same,
    /// It has the columns in another order, or more or fewer of them.
    Rearranged(Layout),
    /// It has most of the names, and others in place of the rest.
    Different,
}

impl Layout {
    /// Whether the row's first cells make it worth asking `later_header`.
    #[inline]
    pub fn may_be_header<'a>(&self, cells: impl Iterator<Item = &'a str>) -> bool {
        let is_name = |cell: &str| self.header.iter().any(|name| name.eq_ignore_ascii_case(cell));
        let mut first = cells.map(str::trim_ascii).filter(|cell| !cell.is_empty()).map(is_name);
        match (first.next(), first.next()) {
            (Some(one), Some(other)) if one != other => first.next() == Some(true),
            (one, _) => one == Some(true),
        }
    }

    pub fn later_header<'a>(&self, cells: impl Iterator<Item = &'a str>) -> Option<LaterHeader> {
        let cells: Vec<&str> = cells.map(str::trim).collect();
        if cells.len() > 1 && cells == self.header {
            return Some(LaterHeader::Same);
        }
        let columns = self.header.iter().zip(&self.names).filter(|(cell, _)| !cell.is_empty());
        let names: HashMap<_, _> =
            columns.rev().map(|(cell, name)| (cell.to_ascii_lowercase(), name)).collect();
        let written: HashSet<_> =
            cells.iter().filter(|it| !it.is_empty()).map(|it| it.to_ascii_lowercase()).collect();
        let known = written.iter().filter(|cell| names.contains_key(*cell)).count();
        let has_values = written.iter().any(|cell| is_figure(cell) && !names.contains_key(cell));
        let blanks = cells.iter().filter(|cell| cell.is_empty()).count();
        if known < 2 || has_values || blanks > self.widest.saturating_sub(names.len()) + 1 {
            return None;
        }
        if known < written.len().min(names.len()) {
            return (known * 2 > written.len()).then_some(LaterHeader::Different);
        }
        let name = |cell: &&str| match names.get(&cell.to_ascii_lowercase()) {
            Some(&name) => name.clone(),
            None => (*cell).to_owned(),
        };
        let used = cells.iter().rposition(|cell| !is_blank(cell))? + 1;
        Some(LaterHeader::Rearranged(Self {
            names: distinct(&cells[..used].iter().map(name).collect::<Vec<_>>()),
            widest: cells.len() + self.widest.saturating_sub(self.header.len()),
            header: cells.into_iter().map(str::to_owned).collect(),
            ..*self
        }))
    }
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
pub fn distinct(header: &[String]) -> Vec<String> {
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
