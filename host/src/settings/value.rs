//! Typed access to TOML values. A getter that returns `None` has reported why.
//!
//! Messages never repeat a value, which may have come from the environment; the quoted line shows
//! it as it was written.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use jiff::tz::TimeZone;
use toml::Spanned;
use toml::de::DeValue;

use super::document::{Document, Span};
use super::error::{ConfigError, closest, list, suggest};
use super::key::{Keys, WhenAbsent, names};
use super::units::{parse_interval, parse_size};
use crate::message::field::FieldPath;
use crate::template::{Piece, Template};

#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    pub document: &'a Document<'a>,
    /// The key that it stands under. The items of a list have the list's.
    pub key: &'a str,
    key_span: (usize, usize),
    raw: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn root(document: &'a Document<'a>, raw: &'a Spanned<DeValue<'a>>) -> Self {
        Self { document, key: "", key_span: (0, 0), raw }
    }

    /// A list's item, whose own mistakes are placed at it and call it `noun`.
    pub fn called(self, noun: &'a str) -> Self {
        let start = self.raw.span().start;
        Self { key: noun, key_span: (start, start + 1), ..self }
    }

    pub fn raw(self) -> &'a DeValue<'a> {
        self.raw.get_ref()
    }

    /// A string as the file has it, with no variable filled in.
    pub fn written(self) -> &'a str {
        self.raw().as_str().unwrap_or_default()
    }

    pub fn key_span(self) -> Span {
        self.key_span.0..self.key_span.1
    }

    pub fn report(self, cause: impl Into<String>, fix: impl Into<String>) {
        self.document.report(self.raw.span(), ConfigError::new(cause, fix));
    }

    pub fn report_key(self, cause: impl Into<String>, fix: impl Into<String>) {
        self.document.report(self.key_span(), ConfigError::new(cause, fix));
    }

    /// Points at byte `offset` of a string, if the file has that string without escapes.
    pub fn report_at(self, offset: Option<usize>, cause: String, fix: String) {
        let (span, len) = (self.raw.span(), self.written().len());
        // Triple quotes may be followed by a line break that is no part of the string.
        let closing = match span.len().saturating_sub(len) {
            2 => Some(1),
            6 | 7 => Some(3),
            _ => None,
        };
        let at = offset.zip(closing).map(|(offset, closing)| span.end - closing - len + offset);
        self.document.report(at.map_or(span, |at| at..at + 1), ConfigError::new(cause, fix));
    }

    /// Reports a mistake, for a getter to return.
    pub fn refuse<T>(self, cause: impl Into<String>, fix: impl Into<String>) -> Option<T> {
        self.report(cause, fix);
        None
    }

    pub fn invalid<T>(self, fix: impl Into<String>) -> Option<T> {
        self.refuse(format!("`{}` cannot have this value", self.key), fix)
    }

    pub fn mistyped<T>(self, wanted: &str) -> Option<T> {
        let found = match self.raw() {
            DeValue::String(_) => "text",
            DeValue::Integer(_) => "a number",
            DeValue::Float(_) => "a fraction",
            DeValue::Boolean(_) => "true or false",
            DeValue::Datetime(_) => "a date",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.refuse(format!("`{}` cannot be {found}", self.key), format!("write {wanted}"))
    }

    /// A table's values or a list's items, in the order of the file. Other values have none.
    pub fn children(self) -> Vec<Self> {
        let mut children: Vec<Self> = match self.raw() {
            DeValue::Array(items) => items.iter().map(|raw| Self { raw, ..self }).collect(),
            DeValue::Table(table) => table.iter().map(|entry| self.entry(entry)).collect(),
            _ => Vec::new(),
        };
        children.sort_by_key(|child| child.key_span);
        children
    }

    /// A table's value under `key`.
    pub fn child(self, key: &str) -> Option<Self> {
        Some(self.entry(self.raw().as_table()?.get_key_value(key)?))
    }

    fn entry(
        self,
        (key, raw): (&'a Spanned<toml::de::DeString<'a>>, &'a Spanned<DeValue<'a>>),
    ) -> Self {
        Self { key: key.get_ref(), key_span: (key.span().start, key.span().end), raw, ..self }
    }

    /// Keeps this value, and all inside it, out of quoted lines.
    pub fn hide(self) {
        let span = self.raw.span();
        match self.raw() {
            DeValue::Array(_) | DeValue::Table(_) => {
                self.children().into_iter().for_each(Self::hide)
            }
            DeValue::String(_) => self.document.hide(span.start + 1..span.end - 1),
            _ => self.document.hide(span),
        }
    }

    /// Reads a table that has `keys`.
    pub fn settings<T>(self, keys: Keys, read: impl FnOnce(&mut Table<'a>) -> T) -> Option<T> {
        self.table(|table| {
            table.allow(keys);
            read(table)
        })
    }

    /// Reads a table of settings. It may have only the keys that `read` allows or asks for.
    pub fn table<T>(self, read: impl FnOnce(&mut Table<'a>) -> T) -> Option<T> {
        if !self.raw().is_table() {
            return self.mistyped("a table of settings");
        }
        let mut table =
            Table { value: self, known: Vec::new(), withdrawn: Vec::new(), missing: Vec::new() };
        let result = read(&mut table);
        table.finish();
        Some(result)
    }

    /// The items of a list. Any other value counts as a list of one.
    pub fn items(self) -> Vec<Self> {
        if self.raw().is_array() { self.children() } else { vec![self] }
    }

    /// Like `items`, for a list that would be a mistake if it were empty.
    pub fn some_items(self) -> Vec<Self> {
        let items = self.items();
        if items.is_empty() {
            self.report(format!("`{}` is an empty list", self.key), "list at least one");
        }
        items
    }

    pub fn pieces(self) -> Option<Vec<Piece<'a>>> {
        let Some(written) = self.raw().as_str() else { return self.mistyped("text in quotes") };
        let report = |errors: Vec<ConfigError>| {
            errors.into_iter().for_each(|error| self.document.report(self.raw.span(), error));
        };
        self.document.substitute(written).map_err(report).ok()
    }

    pub fn text_or_empty(self) -> Option<String> {
        Some(self.pieces()?.iter().map(Piece::as_str).collect())
    }

    pub fn text(self) -> Option<String> {
        let text = self.text_or_empty()?;
        if text.is_empty() {
            return self.refuse(format!("`{}` is empty", self.key), "give it a value");
        }
        Some(text)
    }

    /// Text with placeholders, whose times will be written in `zone`.
    pub fn template(self, zone: &TimeZone) -> Option<Template> {
        self.text()?;
        Template::parse(&self.pieces()?, zone).map_or_else(|fix| self.invalid(fix), Some)
    }

    /// Text that `parse` accepts. Its error is the fix, and must not repeat the text.
    pub fn parsed<T>(self, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        // A bare number is most likely a quantity without its unit, which `parse` explains best.
        let text = match self.raw() {
            DeValue::Integer(number) => number.to_string(),
            _ => self.text()?,
        };
        parse(&text).map_or_else(|fix| self.invalid(fix), Some)
    }

    pub fn path(self, base: &Path) -> Option<PathBuf> {
        let text = self.text()?;
        super::units::check_local_path(&text)
            .map_or_else(|fix| self.invalid(fix), |()| Some(base.join(&text)))
    }

    pub fn field(self) -> Option<FieldPath> {
        Some(FieldPath::new(&self.text()?))
    }

    pub fn flag(self) -> Option<bool> {
        self.raw().as_bool().or_else(|| self.mistyped("true or false"))
    }

    pub fn choice<T: Clone>(self, choices: &[(&str, T)]) -> Option<T> {
        self.parsed(|text| match choices.iter().find(|(word, _)| *word == text) {
            Some((_, choice)) => Ok(choice.clone()),
            None => Err(suggest(text, &choices.iter().map(|(word, _)| *word).collect::<Vec<_>>())),
        })
    }

    /// A whole number. It may stand in quotes, as `"${NAME}"` must.
    pub fn number<T: TryFrom<u64>>(self, range: RangeInclusive<u64>) -> Option<T> {
        let wanted = format!("a whole number from {} to {}", range.start(), range.end());
        let number = match self.raw() {
            DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix()),
            DeValue::String(_) => self.text()?.parse(),
            _ => return self.mistyped(&wanted),
        };
        let number = number.ok().filter(|number| range.contains(number));
        number.and_then(|n| T::try_from(n).ok()).or_else(|| self.invalid(format!("write {wanted}")))
    }

    pub fn duration(self) -> Option<Duration> {
        self.parsed(parse_interval)
    }

    pub fn size<T: TryFrom<u64>>(self, range: RangeInclusive<u64>) -> Option<T> {
        self.parsed(|text| {
            let size = Some(parse_size(text)?).filter(|size| range.contains(size));
            size.and_then(|size| T::try_from(size).ok()).ok_or_else(|| {
                let (least, most) = (ByteSize(*range.start()), ByteSize(*range.end()));
                format!("write a size from {least:.0} to {most:.0}")
            })
        })
    }
}

/// A table of settings that is being read.
pub(crate) struct Table<'a> {
    pub value: Value<'a>,
    known: Vec<&'static str>,
    /// Keys that have been dealt with, and that no fix should suggest.
    withdrawn: Vec<&'static str>,
    /// Sets of keys, one of which had to be there, each with its fix.
    missing: Vec<(Vec<&'static str>, String)>,
}

impl<'a> Table<'a> {
    /// Lets the table have `keys`, and demands those that are required.
    pub fn allow(&mut self, keys: Keys) {
        for setting in keys.iter().map(|key| key.setting()) {
            match setting.when_absent {
                WhenAbsent::Required(fix) => self.require(setting.name, fix),
                _ => self.get(setting.name),
            };
        }
    }

    /// Takes a key out of those that a fix suggests, without making it unknown.
    pub fn withdraw(&mut self, key: &'static str) {
        self.known.retain(|known| *known != key);
        self.withdrawn.push(key);
    }

    /// Refuses a key that belongs elsewhere, and says what it is for.
    pub fn only_for(&mut self, purpose: &str, key: &'static str) {
        self.withdraw(key);
        if let Some(setting) = self.value.child(key) {
            setting.report_key(format!("`{key}` is only for {purpose}"), "remove it");
        }
    }

    pub fn get(&mut self, key: &'static str) -> Option<Value<'a>> {
        if !self.known.contains(&key) {
            self.known.push(key);
        }
        self.value.child(key)
    }

    pub fn read<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Option<T> {
        self.get(key).and_then(read)
    }

    pub fn require(&mut self, key: &'static str, fix: &str) -> Option<Value<'a>> {
        self.one_of(&[key], fix)
    }

    /// The value of the one key of `keys` that must be there.
    pub fn one_of(&mut self, keys: &[&'static str], fix: &str) -> Option<Value<'a>> {
        let given = self.at_most_one(keys);
        self.missing.extend(given.is_none().then(|| (keys.to_vec(), fix.to_owned())));
        given
    }

    pub fn at_most_one(&mut self, keys: &[&'static str]) -> Option<Value<'a>> {
        let mut given: Vec<Value> = keys.iter().filter_map(|key| self.get(key)).collect();
        // `stdin = false` says no more than leaving it out.
        given.retain(|value| keys.len() == 1 || value.raw().as_bool() != Some(false));
        if let [first, second, ..] = given[..] {
            second.report_key(
                format!("`{}` has both `{}` and `{}`", self.value.key, first.key, second.key),
                "keep one of them",
            );
        }
        given.first().copied()
    }

    fn finish(mut self) {
        let vocabulary = self.value.document.vocabulary;
        let is_unknown = |key| !self.known.contains(&key) && !self.withdrawn.contains(&key);
        for unknown in self.value.children().into_iter().filter(|it| is_unknown(it.key)) {
            let meant = closest(unknown.key, &self.known);
            if meant.is_none() && vocabulary.is_secret(unknown.key) != Some(false) {
                unknown.hide();
            }
            // A misspelt key is one mistake, not also a missing one.
            self.missing.retain(|(keys, _)| meant.is_none_or(|meant| !keys.contains(&meant)));
            let fix = if names(vocabulary.top_level).any(|name| name == unknown.key) {
                "move it to the top of the file, above the first table".to_owned()
            } else {
                suggest(unknown.key, &self.known)
            };
            unknown.report_key(format!("unknown key `{}`", unknown.key), fix);
        }
        for (keys, fix) in self.missing {
            self.value
                .report_key(format!("`{}` has no {}", self.value.key, list(&keys, "or")), fix);
        }
    }
}
