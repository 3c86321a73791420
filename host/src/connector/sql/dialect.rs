//! All that differs between databases. Each is a folder that implements these traits, and a line
//! in [`DATABASES`](super::DATABASES).

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::Row;
use super::table::{Column, Select, Table, Write};
use crate::connector::{AcrossHosts, Config};
use crate::engine::roles::Fault;
use crate::net::tls::Tls;

/// A kind of database.
pub struct DatabaseType {
    /// What its URLs have before the first colon.
    pub schemes: &'static [&'static str],
    /// Its URL, as an error shows it.
    pub form: &'static str,
    pub parse: Parse,
}

/// Reads a URL, whose paths are relative to a folder, with the node's `tls`. An error quotes nothing
/// of the URL.
type Parse = fn(&str, &Path, Option<Tls>) -> Result<Arc<dyn Dialect>, String>;

/// One database: where it is, and how it spells what standard SQL leaves open.
pub trait Dialect: Config {
    fn connect(&self) -> Result<Box<dyn Connection>, Fault>;

    /// Refuses one whose client this program was built without.
    fn check_feature(&self) -> Result<(), String> {
        Ok(())
    }

    /// Tells it from other databases. Its hash is stored, and it has no login, which may be rotated.
    fn place(&self) -> String;

    fn across_hosts(&self) -> AcrossHosts;

    /// The parameter with this number, from 1. If all are spelled alike, each is bound by its place.
    fn parameter(&self, number: usize) -> String;

    /// If `text` begins with a string, name or comment of its own kind, the length of that.
    fn quoted_len(&self, text: &str) -> Option<usize>;
}

/// It must take names in double quotes. A fault of kind `Failed` blames a name or a value, and one
/// of kind `Retry` a transaction that was too slow or lost a conflict. Those leave the connection
/// fit for use. After any other the caller makes a new one.
pub trait Connection: Send {
    fn describe(&mut self, table: &str) -> Result<Table, Fault>;

    /// Refuses a table that could keep part of a transaction, or in which an upsert by `key` could
    /// miss its row. Most databases refuse those themselves.
    fn check_target(&mut self, _table: &Table, _key: &[Column]) -> Result<(), Fault> {
        Ok(())
    }

    /// What follows the name in the statement that makes the table of marks.
    fn marks_shape(&self) -> &'static str {
        "(sink text, number bigint, messages text NOT NULL, PRIMARY KEY (sink, number))"
    }

    /// Runs a statement whose results, if it has any, are text or integers.
    fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Fault>;

    /// Hands over rows until `take` returns false.
    fn select(
        &mut self,
        select: &Select<'_>,
        take: &mut dyn FnMut(Row) -> bool,
    ) -> Result<(), Fault>;

    /// Hands over each row as a JSON object, until `take` returns false. It refuses to write.
    fn look_up(
        &mut self,
        lookup: &Lookup<'_>,
        take: &mut dyn FnMut(&str) -> bool,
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

/// One run of a stage's query.
pub struct Lookup<'a> {
    pub sql: &'a str,
    /// The JSON of each.
    pub parameters: &'a [&'a str],
    /// The most rows. With 0, the query is only checked.
    pub limit: usize,
    pub timeout: Duration,
}
