//! A config's text: parses and joins its files, and reports errors without showing secrets.

use std::cell::RefCell;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{ConfigError, ConfigErrors};
use super::shape::Vocabulary;
pub(crate) use super::texts::Span;
use super::texts::{Text, Texts};
use super::value::Value;
use super::variables::{self, Environment};
use crate::template::Piece;

/// Past this, more errors help nobody, and finding a fix for each grows slow.
const MAX_ERRORS: usize = 100;

pub(crate) struct Document<'a> {
    pub vocabulary: &'a Vocabulary,
    environment: Environment<'a>,
    texts: Texts<'a>,
    errors: RefCell<Vec<(Span, ConfigError)>>,
    /// Whether each byte of the text is secret.
    hidden: RefCell<Vec<bool>>,
    /// The name and value of each variable that was read since the last `scrubber`.
    substituted: RefCell<Vec<(String, String)>>,
}

/// Hands the root table to `reader`, and returns its result unless it reported an error.
pub(crate) fn read<T>(
    text: &str,
    name: &str,
    vocabulary: &Vocabulary,
    environment: Environment,
    reader: impl FnOnce(Value) -> T,
) -> Result<T, ConfigErrors> {
    read_all(Texts::new([(name, text)]), vocabulary, environment, reader)
}

/// The same for several files. Each can add keys to the root, and to the tables that are in it.
pub(crate) fn read_all<T>(
    texts: Texts,
    vocabulary: &Vocabulary,
    environment: Environment,
    reader: impl FnOnce(Value) -> T,
) -> Result<T, ConfigErrors> {
    let hidden = RefCell::new(vec![false; texts.end()]);
    let (errors, substituted) = Default::default();
    let document = Document { vocabulary, environment, texts, errors, hidden, substituted };
    let (mut joined, mut is_toml) = (DeTable::new(), true);
    for text in document.texts.all() {
        match text.parse() {
            Ok(table) => {
                let root = Spanned::new(0..0, DeValue::Table(table));
                vocabulary.hide_secrets(Value::root(&document, &root), &[vocabulary.root]);
                if let DeValue::Table(table) = root.into_inner() {
                    document.join(&mut joined, table, None);
                }
            }
            Err(error) => {
                document.report_syntax(text, &error);
                is_toml = false;
            }
        }
    }
    let root = Spanned::new(0..0, DeValue::Table(joined));
    let result = is_toml.then(|| reader(Value::root(&document, &root)));
    result.filter(|_| document.errors.borrow().is_empty()).ok_or_else(|| document.take_errors())
}

impl Document<'_> {
    /// `section` is the key of the two tables, unless they are roots.
    fn join<'t>(&self, joined: &mut DeTable<'t>, added: DeTable<'t>, section: Option<&str>) {
        for (key, value) in added {
            let Some(earlier) = joined.get_mut(key.get_ref().as_ref()) else {
                joined.insert(key, value);
                continue;
            };
            let first = earlier.span().start;
            match (earlier.get_mut(), value.into_inner(), section) {
                (DeValue::Table(earlier), DeValue::Table(added), None) => {
                    self.join(earlier, added, Some(key.get_ref()));
                }
                _ => {
                    let name =
                        Vec::from_iter(section.into_iter().chain([&**key.get_ref()])).join(".");
                    let fix =
                        format!("keep this one, or the one in {}", self.texts.describe(first));
                    self.report(
                        key.span(),
                        ConfigError::new(format!("`{name}` is defined twice"), fix),
                    );
                }
            }
        }
    }

    pub fn report(&self, span: Span, error: ConfigError) {
        if !self.is_full() {
            self.errors.borrow_mut().push((span, error));
        }
    }

    /// Whether further errors would go unshown.
    pub fn is_full(&self) -> bool {
        self.errors.borrow().len() > MAX_ERRORS
    }

    pub fn hide(&self, span: Span) {
        if let Some(bytes) = self.hidden.borrow_mut().get_mut(span) {
            bytes.fill(true);
        }
    }

    /// Fills in the variables of a string.
    pub fn substitute<'w>(&self, written: &'w str) -> Result<Vec<Piece<'w>>, Vec<ConfigError>> {
        variables::substitute(written, self.environment, |name, value| {
            self.substituted.borrow_mut().push((name.to_owned(), value.to_owned()));
        })
    }

    /// Runs `read`. Also returns a function that puts the names of the variables that it used in
    /// place of their values, for messages that others wrote.
    pub fn scrubber<T>(&self, read: impl FnOnce() -> T) -> (T, impl Fn(String) -> String) {
        self.substituted.take();
        let result = read();
        let mut variables = self.substituted.take();
        variables.retain(|(_, value)| !value.is_empty());
        // The longest goes first, since one value may contain another.
        variables.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        let scrub = move |message: String| {
            variables.iter().fold(message, |message, (name, value)| {
                let (name, quoted) = (format!("${{{name}}}"), format!("{value:?}"));
                let escaped = &quoted[1..quoted.len() - 1];
                let pieces = message.split(value).map(|piece| piece.replace(escaped, &name));
                pieces.collect::<Vec<_>>().join(&name)
            })
        };
        (result, scrub)
    }

    /// Broken TOML does not say which values are secret, so only keys and punctuation are quoted,
    /// unless the line is plainly a setting that is not secret.
    fn report_syntax(&self, file: &Text, error: &toml::de::Error) {
        let (text, span) = (file.text, error.span().unwrap_or(0..0));
        let before = &text[..text.floor_char_boundary(span.start)];
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[start..].lines().next().unwrap_or_default();
        let in_string = ["\"\"\"", "'''"].iter().any(|q| text[..start].matches(q).count() % 2 == 1);
        let shown = match key_or_header(line) {
            _ if in_string => 0,
            key if self.is_public(&text[..start], key, line) => line.len(),
            key => key.len(),
        };
        for (at, byte) in line.bytes().enumerate().skip(shown) {
            if !b"\"'[]{},=\\ \t".contains(&byte) {
                self.hide(file.shift(start + at..start + at + 1));
            }
        }
        let cause = format!("this is not TOML: {}", error.message());
        let error = ConfigError::new(cause, "mend this first; the rest is not checked yet");
        self.report(file.shift(span), error);
    }

    /// Whether `line` has one word under a known `key`, where neither that nor its table is secret.
    fn is_public(&self, before: &str, key: &str, line: &str) -> bool {
        let value = line[key.len()..].trim_start_matches([' ', '=', ':']).trim_end();
        let header = before.lines().map(str::trim).rfind(|line| line.starts_with('['));
        let mut tables = header.unwrap_or_default().split(|c| "[].\"' ".contains(c));
        self.vocabulary.is_secret(key.trim()) == Some(false)
            && !value.contains([' ', '=', ':', '@'])
            && !tables.any(|table| self.vocabulary.is_secret(table) == Some(true))
            && DeTable::parse(before).is_ok()
    }

    fn take_errors(&self) -> ConfigErrors {
        let (hidden, mut errors) = (self.hidden.take(), self.errors.take());
        let more = (errors.len() > MAX_ERRORS).then(|| {
            errors.truncate(MAX_ERRORS);
            let cause = format!("there are more than {MAX_ERRORS} mistakes");
            let error = ConfigError::new(cause, "mend these to see the rest");
            ConfigError { file: Some(self.texts.all()[0].name.to_owned()), ..error }
        });
        errors.sort_by_key(|(span, _)| span.start);
        errors.dedup();
        let place = |(span, error)| self.texts.place(&span, error, &hidden);
        ConfigErrors { errors: errors.into_iter().map(place).chain(more).collect() }
    }
}

/// The start of a broken line that is surely no value.
fn key_or_header(line: &str) -> &str {
    if line.starts_with('[') && !line.contains(['"', '\'']) {
        return line;
    }
    let in_key = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let rest = line.trim_start().trim_start_matches(in_key);
    // Base64 ends in `=`, so a word is a key only if a value follows.
    let has_value = rest.starts_with([' ', '=', ':']) && rest.contains(|c| !" =".contains(c));
    if has_value { &line[..line.len() - rest.len()] } else { "" }
}
