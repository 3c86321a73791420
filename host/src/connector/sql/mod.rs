//! Tables in SQLite, PostgreSQL and MySQL, as a looper's source, as a sink, and for a stage to look
//! rows up in. PostgreSQL's changes are a source too.
//!
//! Values cross as JSON text, so that no number passes through a float. They are always bound, and
//! a column's name is taken from the database's own catalogue and quoted.

mod cursor;
mod dialect;
mod look_back;
mod marks;
mod mysql;
mod postgres;
mod query;
mod reader;
mod settings;
mod sink;
mod source;
mod sqlite;
pub(super) mod stage;
mod table;
mod target;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use postgres::SOURCE;
pub use postgres::pgoutput;
pub(super) use settings::{LOOPER, SINK};
pub use sink::{SqlSink, SqlSinkSpec};
pub use source::{SqlSource, SqlSourceSpec};

use crate::engine::roles::Fault;
use crate::message::json::write_string;
use crate::net::tls::Tls;
use dialect::{Connection, DatabaseType, Dialect};

/// How long a server may work on a query or a transaction.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Above the server's own limit, so that it fires only when the server is lost.
const ANSWER_TIMEOUT: Duration = TIMEOUT.saturating_add(Duration::from_secs(15));

/// Begins a blob in JSON, before its hexadecimal digits, as PostgreSQL writes `bytea`.
const BLOB: &str = "\\x";

/// The property of a row that has values which its JSON alone would misrepresent. It is a JSON
/// object of their columns and each one's [`table::Hint`].
const HINTS: &str = "sql.types";

static DATABASES: [&DatabaseType; 3] = [&sqlite::TYPE, &postgres::TYPE, &mysql::TYPE];

#[derive(Clone, Debug)]
pub struct Database(Arc<dyn Dialect>);

impl Database {
    /// Paths are relative to `base`.
    pub fn parse(url: &str, base: &Path, tls: Option<Tls>) -> Result<Self, String> {
        let scheme = url.split_once(':').map_or("", |(scheme, _)| scheme);
        match DATABASES.iter().find(|it| it.schemes.contains(&scheme)) {
            Some(found) => (found.parse)(url, base, tls).map(Self),
            None => Err(format!("a database is {}", DATABASES.map(|it| it.form).join(" or "))),
        }
    }

    fn connect(&self) -> Result<Box<dyn Connection>, Fault> {
        self.0.connect()
    }
}

impl PartialEq for Database {
    fn eq(&self, other: &Self) -> bool {
        (*self.0).equals((*other.0).as_any())
    }
}

/// Keeps only a fault that blames the config. One that may pass is no reason not to start.
fn mistake<T>(tried: Result<T, Fault>) -> Result<Option<T>, Fault> {
    tried.map(Some).or_else(|fault| if fault.is_final() { Err(fault) } else { Ok(None) })
}

pub struct Row {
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

fn json_string(text: &str) -> String {
    serde_json::to_string(text).expect("any text is a JSON string")
}

/// A JSON object of names and their values' JSON.
fn json_object<'a>(fields: impl Iterator<Item = (&'a str, impl AsRef<str>)>) -> String {
    let mut object = Vec::with_capacity(64);
    object.push(b'{');
    for (name, json) in fields {
        if object.len() > 1 {
            object.push(b',');
        }
        write_string(name, &mut object);
        object.push(b':');
        object.extend_from_slice(json.as_ref().as_bytes());
    }
    object.push(b'}');
    String::from_utf8(object).expect("it is made of text")
}
