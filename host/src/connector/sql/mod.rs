//! Tables in SQLite and PostgreSQL, as a looper's source and as a sink.
//!
//! Values cross as JSON text, so that no number passes through a float. They are always bound, and
//! a column's name is taken from the database's own catalogue and quoted.

mod cursor;
mod look_back;
mod marks;
mod postgres;
mod reader;
mod settings;
mod sink;
mod source;
mod sqlite;
pub(super) mod stage;
mod table;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use settings::{LOOPER, SINK};
pub use sink::{SqlSink, SqlSinkSpec};
pub use source::{SqlSource, SqlSourceSpec};

use crate::engine::roles::Fault;
use crate::settings::Secret;
use table::{Select, Table, Write};

/// How long a server may work on a query or a transaction.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The property of a row that has values which its JSON alone would misrepresent. It is a JSON
/// object of their columns and each one's [`table::Hint`].
const HINTS: &str = "sql.types";

#[derive(Clone, Debug, PartialEq)]
pub enum Database {
    /// A file that must exist.
    Sqlite(PathBuf),
    Postgres(Secret),
}

impl Database {
    /// Reads `sqlite:PATH` or a `postgres://` URL. Paths are relative to `base`.
    pub fn parse(url: &str, base: &Path) -> Result<Self, String> {
        match url.split_once(':') {
            Some(("sqlite", path)) if !path.is_empty() => {
                Ok(Self::Sqlite(base.join(path.strip_prefix("//").unwrap_or(path))))
            }
            Some(("postgres" | "postgresql", _)) => {
                postgres::resolve(url, base).map(|url| Self::Postgres(Secret(url)))
            }
            _ => Err("a database is `sqlite:PATH` or `postgres://USER:PASSWORD@HOST/NAME`".into()),
        }
    }

    fn connect(&self) -> Result<Box<dyn Connection>, Fault> {
        Ok(match self {
            Self::Sqlite(path) if matches!(path.try_exists(), Ok(false)) => {
                return Err(Fault::failed(format!("there is no database at {}", path.display())));
            }
            Self::Sqlite(path) => Box::new(sqlite::Sqlite::open(path)?),
            Self::Postgres(url) => Box::new(postgres::Postgres::connect(&url.0)?),
        })
    }
}

/// What differs between databases. A fault of kind `Failed` blames a name or a value, and one of
/// kind `Retry` a transaction that was too slow or lost a conflict. Those leave the connection fit
/// for use. After any other the caller makes a new one.
trait Connection: Send {
    fn describe(&mut self, table: &str) -> Result<Table, Fault>;

    /// Runs a statement whose results, if it has any, are all text.
    fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Fault>;

    /// Hands over rows until `take` returns false.
    fn select(
        &mut self,
        select: &Select<'_>,
        take: &mut dyn FnMut(Row) -> bool,
    ) -> Result<(), Fault>;

    /// Does all of `write` in one transaction, or none.
    fn write(&mut self, write: &Write<'_>) -> Result<(), Fault>;

    /// Whether it still leads to the database that the config names.
    fn is_current(&self) -> bool {
        true
    }

    /// Whether it may stay open while there is nothing to do.
    fn may_idle(&self) -> bool {
        true
    }
}

/// Keeps only a fault that blames the config. One that may pass is no reason not to start.
fn mistake<T>(tried: Result<T, Fault>) -> Result<Option<T>, Fault> {
    tried.map(Some).or_else(|fault| if fault.is_final() { Err(fault) } else { Ok(None) })
}

struct Row {
    /// The JSON of each of [`Select::cells`].
    cells: Vec<String>,
    /// The whole row as a JSON object, or why it cannot be one. Empty unless [`Select::whole`].
    value: Result<String, String>,
    /// The property [`HINTS`], if the row needs it.
    hints: Option<String>,
    /// Unknown unless [`Select::digest`].
    digest: Digest,
}

/// A hash of a row's values, under a short one of its columns' names. The default is unknown.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Digest(#[serde(with = "postcard::fixint::le")] u64);

impl Digest {
    const VALUE_BITS: u32 = 48;

    fn new(names: u64, values: u64) -> Self {
        Self(((names | 1) << Self::VALUE_BITS) | (values >> (u64::BITS - Self::VALUE_BITS)))
    }

    /// A row has not changed just because its table has gained or lost a column.
    fn contradicts(self, other: Self) -> bool {
        self != other && self.0 >> Self::VALUE_BITS == other.0 >> Self::VALUE_BITS
    }
}

/// A JSON string's characters, or any other JSON as it is written.
fn text_of(json: &str) -> Result<Cow<'_, str>, Fault> {
    match json.starts_with('"') {
        true => serde_json::from_str(json).map(Cow::Owned).map_err(Fault::failed),
        false => Ok(json.into()),
    }
}

fn json_string(text: &str) -> String {
    serde_json::to_string(text).expect("any text is a JSON string")
}

/// A JSON object of names and their values' JSON.
fn json_object<'a>(fields: impl Iterator<Item = (&'a str, impl AsRef<str>)>) -> String {
    let mut object = String::from("{");
    for (name, json) in fields {
        let comma = if object.len() > 1 { "," } else { "" };
        object.extend([comma, &json_string(name), ":", json.as_ref()]);
    }
    object + "}"
}
