//! Text with placeholders that a message fills in.
//!
//! A [`Template`] knows no destination. Each destination wraps it in a type of its own, which checks
//! the text around the placeholders, and escapes each value so that it stays in its place.

mod header;
mod placeholder;
#[cfg(test)]
mod tests;
mod url;

use std::fmt;

use jiff::tz::TimeZone;

pub use self::header::HeaderTemplate;
use self::placeholder::Placeholder;
pub use self::url::UrlTemplate;
pub(crate) use self::url::{parse_http_url, url_escaped};
use crate::message::Message;

const LITERAL_BRACES: &str = "write `{{` and `}}` for literal braces";

/// Reads what stands between braces.
type Parser<'a> = &'a dyn Fn(&str) -> Result<Placeholder, String>;

/// A stretch of a setting's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// As the config has it.
    Written(&'a str),
    /// From a variable. Its braces mean nothing.
    Verbatim(String),
}

impl Piece<'_> {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Written(text) => text,
            Self::Verbatim(text) => text,
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Template {
    /// The text before the first placeholder.
    prefix: String,
    /// Each placeholder, and the text after it.
    rest: Vec<(Placeholder, String)>,
}

impl Template {
    /// Times will be written in `zone`. The error is the fix, and repeats none of the text, which
    /// may be secret.
    pub fn parse(pieces: &[Piece<'_>], zone: &TimeZone) -> Result<Self, String> {
        Self::parse_with(pieces, &|name| Placeholder::parse(name, zone))
    }

    /// For a looper's request, which has a cursor and a time, and no message. It is filled in with a
    /// message that has the cursor for its key.
    pub fn parse_for_looper(pieces: &[Piece<'_>], zone: &TimeZone) -> Result<Self, String> {
        Self::parse_with(pieces, &|name| Placeholder::parse_for_looper(name, zone))
    }

    pub fn has_cursor(&self) -> bool {
        self.rest.iter().any(|(placeholder, _)| *placeholder == Placeholder::Cursor)
    }

    fn parse_with(pieces: &[Piece<'_>], placeholder: Parser) -> Result<Self, String> {
        let mut template = Self::default();
        for piece in pieces {
            match piece {
                Piece::Written(text) => template.parse_written(text, placeholder)?,
                Piece::Verbatim(text) => template.push_text(text),
            }
        }
        Ok(template)
    }

    fn parse_written(&mut self, mut text: &str, placeholder: Parser) -> Result<(), String> {
        while let Some(at) = text.find(['{', '}']) {
            let (brace, after) = text[at..].split_at(1);
            self.push_text(&text[..at]);
            text = if brace == "}" || after.starts_with('{') {
                self.push_text(brace);
                after.strip_prefix(brace).unwrap_or(after)
            } else {
                let (name, after) = after.split_once('}').ok_or_else(|| {
                    format!("close each `{{` with `}}` before any variable, or {LITERAL_BRACES}")
                })?;
                self.rest.push((placeholder(name)?, String::new()));
                after
            };
        }
        self.push_text(text);
        Ok(())
    }

    fn push_text(&mut self, text: &str) {
        self.rest.last_mut().map_or(&mut self.prefix, |(_, after)| after).push_str(text);
    }

    pub(crate) fn has_placeholders(&self) -> bool {
        !self.rest.is_empty()
    }

    /// The text with `value` for every placeholder, to check what stands around them.
    pub(crate) fn sample(&self, value: &str) -> String {
        self.rest.iter().fold(self.prefix.clone(), |text, (_, after)| text + value + after)
    }

    /// `escape` appends a value to the text. The error says what the message lacks.
    pub(crate) fn fill(
        &self,
        message: Message<'_>,
        escape: fn(&str, &mut String),
    ) -> Result<String, String> {
        let mut text = self.prefix.clone();
        for (placeholder, after) in &self.rest {
            escape(&placeholder.value(message)?, &mut text);
            text.push_str(after);
        }
        Ok(text)
    }
}

/// Shows only the placeholders, as the text around them may be secret.
impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.rest.iter().map(|(placeholder, _)| placeholder)).finish()
    }
}
