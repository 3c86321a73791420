//! A source of a database's changes, by logical replication over ordinary connections.
//!
//! It peeks at a slot, which takes nothing out of it. Its position is stored with its messages, and
//! what the slot still has from before that is passed over. The slot is advanced only to a position
//! that is on disk, so a slot that is ahead of the position shows a gap.

mod catalog;
mod change;
mod feed;
pub mod pgoutput;
mod position;
mod settings;
mod snapshot;
mod source;
mod stream;
mod values;

pub(crate) use settings::SOURCE;

use super::Postgres;
use crate::connector::sql::dialect::Connection;
use crate::engine::roles::Fault;

/// A place in the server's log.
type Lsn = u64;

/// The number of a table, a type or another entry of the catalogue.
type Oid = u32;

/// Values arrive as text, and `values` reads dates in this style.
const DATES: &str = "SET LOCAL datestyle = 'ISO'";

fn lsn_literal(lsn: Lsn) -> String {
    format!("'{:X}/{:X}'::pg_lsn", lsn >> 32, lsn as u32)
}

/// A string that reads the same whatever `standard_conforming_strings` is. Only a simple query gives
/// values in the form that the log has them, and it takes no parameters.
fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, Fault> {
    text.parse().map_err(|_| unexpected())
}

fn unexpected() -> Fault {
    Fault::unavailable("PostgreSQL gave an answer of an unexpected form")
}

impl Postgres {
    /// The rows of a query with `N` columns. NULL is empty, and true is `t`.
    fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>, Fault> {
        let rows = self.query(&format!("{DATES}; {sql}"))?;
        rows.into_iter().map(|row| row.try_into().map_err(|_| unexpected())).collect()
    }

    fn row<const N: usize>(&mut self, sql: &str) -> Result<[String; N], Fault> {
        self.rows(sql)?.pop().ok_or_else(unexpected)
    }
}
