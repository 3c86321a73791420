//! What is wrong with a config, for people and for programs.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde::Serialize;

/// One mistake. It holds no secret, and nothing that was read from the environment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ConfigError {
    /// Absent for a mistake on the command line.
    pub file: Option<String>,
    /// Counted from 1. Absent if the file could not be read.
    pub line: Option<usize>,
    /// In characters, counted from 1.
    pub column: Option<usize>,
    pub cause: String,
    pub fix: String,
    #[serde(skip)]
    pub(crate) quote: Option<Quote>,
}

/// A line of the file with its secrets starred out, and the bytes of it to point at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Quote {
    pub text: String,
    pub span: Range<usize>,
}

impl ConfigError {
    pub(crate) fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        let (cause, fix) = (cause.into(), fix.into());
        Self { file: None, line: None, column: None, cause, fix, quote: None }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut group = Group::with_title(Level::ERROR.primary_title(&self.cause));
        if let (Some(quote), Some(line)) = (&self.quote, self.line) {
            group = group.element(
                Snippet::source(&quote.text)
                    .path(self.file.as_deref())
                    .line_start(line)
                    .annotation(AnnotationKind::Primary.span(quote.span.clone())),
            );
        } else if let Some(file) = &self.file {
            group = group.element(Origin::path(file));
        }
        f.write_str(&Renderer::plain().render(&[group.element(Level::HELP.message(&self.fix))]))
    }
}

/// Every mistake in a config, in the order of the file. As text, each begins with `error:`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ConfigErrors {
    pub errors: Vec<ConfigError>,
}

impl From<ConfigError> for ConfigErrors {
    fn from(error: ConfigError) -> Self {
        Self { errors: vec![error] }
    }
}

impl fmt::Display for ConfigErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rendered: Vec<String> = self.errors.iter().map(ToString::to_string).collect();
        f.write_str(&rendered.join("\n\n"))
    }
}

impl std::error::Error for ConfigErrors {}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn closest<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let word = word.to_lowercase();
    let tolerance = (word.len() / 3).clamp(1, 3);
    candidates
        .iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= tolerance)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), *candidate))
        .filter(|(distance, _)| *distance <= tolerance)
        .min()
        .map(|(_, candidate)| candidate)
}

/// The fix for a `word` that is none of `candidates`.
pub(crate) fn suggest(word: &str, candidates: &[&str]) -> String {
    match closest(word, candidates) {
        Some(meant) => did_you_mean(meant),
        None => format!("use {}", list(candidates, "or")),
    }
}

pub(crate) fn did_you_mean(meant: &str) -> String {
    format!("did you mean `{meant}`?")
}

/// The words in backticks, as a sentence would list them.
pub(crate) fn list(words: &[impl fmt::Display], conjunction: &str) -> String {
    let quoted: Vec<String> = words.iter().map(|word| format!("`{word}`")).collect();
    match quoted.split_last() {
        Some((last, rest)) if !rest.is_empty() => {
            format!("{} {conjunction} {last}", rest.join(", "))
        }
        _ => quoted.concat(),
    }
}
