//! Tables in SQLite and PostgreSQL, as a looper's source and as a sink.
//!
//! Values cross as JSON text, so that no number passes through a float. They are always bound, and
//! a column's name is taken from the database's own catalogue and quoted.

mod look_back;
mod postgres;
mod sink;
mod source;
mod sqlite;
mod table;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

pub use sink::{SqlSink, SqlSinkSpec};
pub use source::{SqlSource, SqlSourceSpec};

use crate::config::Secret;
use crate::engine::roles::Fault;
use table::{Insert, Select, Table};

#[derive(Clone, Debug, PartialEq)]
pub enum Database {
    /// A file that must exist.
    Sqlite(PathBuf),
    Postgres(Secret),
}

impl Database {
    /// Reads `sqlite:PATH`, where the path is relative to `base`, or a `postgres://` URL.
    pub fn parse(url: &str, base: &Path) -> Result<Self, String> {
        match url.split_once(':') {
            Some(("sqlite", path)) if !path.is_empty() => {
                Ok(Self::Sqlite(base.join(path.strip_prefix("//").unwrap_or(path))))
            }
            Some(("postgres" | "postgresql", _)) => {
                postgres::parse(url).map(|_| Self::Postgres(Secret(url.to_owned())))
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

/// What differs between databases. A fault of kind `Failed` blames a name or a value, and leaves the
/// connection fit for use. After any other the caller makes a new one.
trait Connection: Send {
    fn describe(&mut self, table: &str) -> Result<Table, Fault>;

    /// Whether a query yields any row.
    fn exists(&mut self, sql: &str) -> Result<bool, Fault>;

    /// Hands over rows until `take` returns false.
    fn select(
        &mut self,
        select: &Select<'_>,
        take: &mut dyn FnMut(Row) -> bool,
    ) -> Result<(), Fault>;

    /// Makes all the inserts in one transaction, or none.
    fn insert(&mut self, inserts: &[Insert<'_>]) -> Result<(), Fault>;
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
fn json_object<'a>(fields: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut object = String::from("{");
    for (name, json) in fields {
        let comma = if object.len() > 1 { "," } else { "" };
        object.extend([comma, &json_string(name), ":", json]);
    }
    object + "}"
}
