//! The files of one document. Spans count through all of them, as if they lay end to end.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{ConfigError, Quote};

pub(crate) type Span = Range<usize>;

pub(crate) struct Text<'a> {
    /// What errors call it.
    pub name: &'a str,
    pub text: &'a str,
    /// The offset of its first byte among all the files.
    pub start: usize,
}

pub(crate) struct Texts<'a>(Vec<Text<'a>>);

impl<'a> Texts<'a> {
    /// `files` are names and texts, of which there is at least one.
    pub fn new(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut next = 0;
        let place = |(name, text): (_, &'a str)| {
            let text = text.trim_start_matches('\u{feff}');
            // The gap keeps the end of a file apart from the start of the next.
            let end = next + text.len() + 1;
            Text { name, text, start: std::mem::replace(&mut next, end) }
        };
        Self(files.into_iter().map(place).collect())
    }

    pub fn all(&self) -> &[Text<'a>] {
        &self.0
    }

    pub fn end(&self) -> usize {
        self.0.last().map_or(0, |last| last.start + last.text.len())
    }

    /// The file that has `offset`, the number of the line there, and that line's own offset and text.
    fn line_at(&self, offset: usize) -> (&'a str, usize, usize, &'a str) {
        let Text { name, text, start } =
            self.0[self.0.partition_point(|it| it.start <= offset) - 1];
        let before = &text.as_bytes()[..(offset - start).min(text.len())];
        let line_start = memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        (name, 1 + memchr::memchr_iter(b'\n', before).count(), start + line_start, line)
    }

    /// Such as `host.toml, line 7`.
    pub fn describe(&self, offset: usize) -> String {
        let (name, number, ..) = self.line_at(offset);
        format!("{name}, line {number}")
    }

    /// Gives `error` its file and its line, in which the bytes that are `hidden` are starred out.
    pub fn place(&self, span: &Span, error: ConfigError, hidden: &[bool]) -> ConfigError {
        let (name, number, start, line) = self.line_at(span.start);
        let mut quote = Quote { text: String::new(), span: 0..0 };
        for (at, character) in line.char_indices().map(|(at, c)| (start + at, c)) {
            quote.text.push(if hidden[at] { '*' } else { character });
            if at < span.start {
                quote.span.start = quote.text.len();
            }
            if at < span.end {
                quote.span.end = quote.text.len();
            }
        }
        ConfigError {
            file: Some(name.to_owned()),
            line: Some(number),
            column: Some(quote.text[..quote.span.start].chars().count() + 1),
            quote: Some(quote),
            ..error
        }
    }
}

impl<'a> Text<'a> {
    pub fn parse(&self) -> Result<DeTable<'a>, toml::de::Error> {
        let table = DeTable::parse(self.text)?.into_inner();
        Ok(if self.start == 0 { table } else { self.shift_table(table) })
    }

    pub fn shift(&self, span: Span) -> Span {
        self.start + span.start..self.start + span.end
    }

    fn shift_table(&self, table: DeTable<'a>) -> DeTable<'a> {
        let entries = table.into_iter().map(|(key, value)| {
            (Spanned::new(self.shift(key.span()), key.into_inner()), self.shift_value(value))
        });
        entries.collect()
    }

    fn shift_value(&self, value: Spanned<DeValue<'a>>) -> Spanned<DeValue<'a>> {
        let span = self.shift(value.span());
        let value = match value.into_inner() {
            DeValue::Table(table) => DeValue::Table(self.shift_table(table)),
            DeValue::Array(items) => {
                DeValue::Array(items.into_iter().map(|item| self.shift_value(item)).collect())
            }
            plain => plain,
        };
        Spanned::new(span, value)
    }
}
