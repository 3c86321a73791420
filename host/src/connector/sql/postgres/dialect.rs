//! Where a PostgreSQL database is, and its own ways to quote.

use std::path::Path;
use std::sync::Arc;

use super::{Postgres, address};
use crate::connector::AcrossHosts;
use crate::connector::sql::dialect::{Connection, DatabaseType, Dialect};
use crate::connector::sql::query::enclosed_len;
use crate::engine::roles::Fault;
use crate::net::tls::Tls;
use crate::settings::Secret;

pub static TYPE: DatabaseType = DatabaseType {
    schemes: &["postgres", "postgresql"],
    form: "`postgres://USER:PASSWORD@HOST/NAME`",
    parse: |url, base, tls| Ok(Arc::new(Url::parse(url, base, tls)?)),
};

#[derive(Clone, Debug, PartialEq)]
pub struct Url(Secret, Option<Tls>);

impl Url {
    pub fn parse(url: &str, base: &Path, tls: Option<Tls>) -> Result<Self, String> {
        Ok(Self(Secret(address::resolve(url, base, tls.as_ref())?), tls))
    }

    pub fn open(&self) -> Result<Postgres, Fault> {
        Postgres::connect(&self.0.0, self.1.as_ref())
    }
}

impl Dialect for Url {
    fn connect(&self) -> Result<Box<dyn Connection>, Fault> {
        Ok(Box::new(self.open()?))
    }

    fn place(&self) -> String {
        let place = self.0.0.rsplit('@').next().and_then(|it| it.split('?').next());
        place.unwrap_or_default().to_owned()
    }

    fn across_hosts(&self) -> AcrossHosts {
        AcrossHosts::Same
    }

    fn parameter(&self, number: usize) -> String {
        format!("${number}")
    }

    fn quoted_len(&self, text: &str) -> Option<usize> {
        match text.as_bytes() {
            [b'E' | b'e', b'\'', ..] => Some(escape_string_len(text.as_bytes())),
            [b'/', b'*', ..] => Some(comment_len(text.as_bytes())),
            [b'$', b'0'..=b'9', ..] => None,
            [b'$', ..] => {
                let end = 1 + text[1..].find(|it: char| !(it.is_alphanumeric() || it == '_'))?;
                let tag = text.get(..=end).filter(|tag| tag.ends_with('$'))?;
                Some(enclosed_len(text, tag, tag))
            }
            _ => None,
        }
    }
}

/// In `E'…'`, a backslash escapes a quote.
fn escape_string_len(text: &[u8]) -> usize {
    let mut at = 2;
    loop {
        at += match text[at..] {
            [] => return at,
            [b'\\', _, ..] | [b'\'', b'\'', ..] => 2,
            [b'\'', ..] => return at + 1,
            _ => 1,
        };
    }
}

/// Comments nest.
fn comment_len(text: &[u8]) -> usize {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 && at < text.len() {
        (at, depth) = match text[at..] {
            [b'/', b'*', ..] => (at + 2, depth + 1),
            [b'*', b'/', ..] => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    at
}
