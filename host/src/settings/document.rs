//! A config's text: parses it, fills in variables, and places errors without showing secrets.

use std::cell::RefCell;
use std::env::VarError;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{ConfigError, ConfigErrors, Quote};
use super::shape::Vocabulary;
use super::value::Value;
use crate::template::Piece;

pub(crate) type Span = Range<usize>;
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Result<String, VarError>;

/// Past this, more errors help nobody, and finding a fix for each grows slow.
const MAX_ERRORS: usize = 100;

pub(crate) struct Document<'a> {
    pub vocabulary: &'a Vocabulary,
    environment: Environment<'a>,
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
    let text = text.trim_start_matches('\u{feff}');
    let document = Document {
        vocabulary,
        environment,
        errors: RefCell::default(),
        hidden: RefCell::new(vec![false; text.len()]),
        substituted: RefCell::default(),
    };
    match DeTable::parse(text) {
        Ok(table) => {
            let root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
            let root = Value::root(&document, &root);
            vocabulary.hide_secrets(root, &[vocabulary.root]);
            let result = reader(root);
            if document.errors.borrow().is_empty() {
                return Ok(result);
            }
        }
        Err(error) => document.report_syntax(text, &error),
    }
    Err(document.into_errors(text, name))
}

impl Document<'_> {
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

    /// Replaces each `${NAME}` with the variable's value, and each `$${` with `${`.
    pub fn substitute<'w>(&self, written: &'w str) -> Result<Vec<Piece<'w>>, Vec<ConfigError>> {
        const ESCAPE: &str = "write `$${` for a literal `${`";
        let (mut pieces, mut errors, mut rest) = (Vec::new(), Vec::new(), written);
        while let Some((before, after)) = rest.split_once("${") {
            pieces.push(Piece::Written(before));
            rest = after;
            if before.ends_with('$') {
                pieces.push(Piece::Verbatim("{".to_owned()));
                continue;
            }
            let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_variable(name))
            else {
                let fix = format!("write `${{NAME}}`, with letters, digits and `_`, or {ESCAPE}");
                errors.push(ConfigError::new("`${` does not begin a variable", fix));
                break;
            };
            rest = after;
            match (self.environment)(name) {
                Ok(value) => {
                    pieces.push(Piece::Verbatim(value.clone()));
                    self.substituted.borrow_mut().push((name.to_owned(), value));
                }
                Err(error) => {
                    let state = if error == VarError::NotPresent { "set" } else { "UTF-8" };
                    errors.push(ConfigError::new(
                        format!("the environment variable `{name}` is not {state}"),
                        format!("set it, or {ESCAPE}"),
                    ));
                }
            }
        }
        pieces.push(Piece::Written(rest));
        if errors.is_empty() { Ok(pieces) } else { Err(errors) }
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
    fn report_syntax(&self, text: &str, error: &toml::de::Error) {
        let span = error.span().unwrap_or(0..0);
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
                self.hide(start + at..start + at + 1);
            }
        }
        let cause = format!("this is not TOML: {}", error.message());
        self.report(span, ConfigError::new(cause, "mend this first; the rest is not checked yet"));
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

    fn into_errors(self, text: &str, name: &str) -> ConfigErrors {
        let hidden = self.hidden.into_inner();
        let mut errors = self.errors.into_inner();
        let more = (errors.len() > MAX_ERRORS).then(|| {
            errors.truncate(MAX_ERRORS);
            let cause = format!("there are more than {MAX_ERRORS} mistakes");
            let error = ConfigError::new(cause, "mend these to see the rest");
            ConfigError { file: Some(name.to_owned()), ..error }
        });
        errors.sort_by_key(|(span, _)| span.start);
        errors.dedup();
        let newlines = text.match_indices('\n').map(|(at, _)| at + 1);
        let line_starts: Vec<usize> = std::iter::once(0).chain(newlines).collect();
        let place = |(span, error): (Span, ConfigError)| {
            let number = line_starts.partition_point(|start| *start <= span.start);
            let start = line_starts[number - 1];
            let line = text[start..].lines().next().unwrap_or_default();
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
        };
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

pub(crate) fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
