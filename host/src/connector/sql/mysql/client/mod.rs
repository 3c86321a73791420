//! A connection to MySQL or MariaDB. Its session has settings of its own, so that a row is read and
//! written the same whatever the server's defaults are.

mod catalog;
mod faults;
mod login;
mod read;
mod values;
mod write;

use std::collections::HashMap;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Value};
use tokio::runtime::Handle;

use super::Address;
use crate::connector::sql::dialect::{Connection, Lookup};
use crate::connector::sql::table::{Column, Select, Table, Write};
use crate::connector::sql::{ANSWER_TIMEOUT, Row, TIMEOUT};
use crate::engine::roles::Fault;

/// Without `autocommit`, a session would keep seeing its first snapshot. `READ COMMITTED` locks no
/// gaps, by which sinks that share the table of marks would deadlock.
const SESSION: &str = "SET NAMES utf8mb4; SET time_zone = '+00:00', autocommit = 1, \
    completion_type = 0, sql_safe_updates = 0, sql_auto_is_null = 0; \
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";

/// A value that does not fit is an error, and an id of 0 stays 0.
const OWN_MODE: &str =
    "'STRICT_ALL_TABLES,ANSI_QUOTES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'";

/// A user's query means what it does in any client, but its strings must end where we took them to.
const USERS_MODE: &str = "REPLACE(@@global.sql_mode, 'NO_BACKSLASH_ESCAPES', '')";

/// More than a statement needs besides its parameters.
const HEAD_BYTES: usize = 64;

/// The settings that depend on the work.
#[derive(Clone, Copy, PartialEq)]
struct Settings {
    timeout: Duration,
    /// For a stage's query, the most rows.
    lookup_limit: Option<usize>,
}

impl Settings {
    const OWN: Self = Self { timeout: TIMEOUT, lookup_limit: None };

    /// Each server has its own name for the timeout, and takes the other's for a comment. The wait
    /// for a lock is the shorter, so that a locked table is not taken for a slow batch.
    fn sql(self) -> String {
        let (mode, limit, access) = match self.lookup_limit {
            Some(limit) => (USERS_MODE, limit as u64, "ONLY"),
            None => (OWN_MODE, u64::MAX, "WRITE"),
        };
        let (seconds, millis) = (self.timeout.as_secs_f64(), self.timeout.as_millis());
        let lock = (self.timeout.as_secs() / 3).max(1);
        format!(
            "SET sql_mode = {mode}, sql_select_limit = {limit}, lock_wait_timeout = {lock}, \
             innodb_lock_wait_timeout = {lock} /*M! , max_statement_time = {seconds} */ \
             /*!50708 , max_execution_time = {millis} */; SET SESSION TRANSACTION READ {access}"
        )
    }
}

pub struct Mysql {
    conn: Conn,
    settings: Option<Settings>,
    /// The most bytes that the server takes at once.
    max_packet: usize,
    /// Whether a column of long text is JSON, by its schema, table and name.
    documents: HashMap<[String; 3], bool>,
}

impl Mysql {
    pub fn connect(address: &Address) -> Result<Self, Fault> {
        let conn = login::connect(address)?;
        let mut this = Self { conn, settings: None, max_packet: 0, documents: HashMap::new() };
        let first = format!("{SESSION}; SELECT @@max_allowed_packet LIMIT 1");
        let rows = this.rows(&first).map_err(Fault::unavailable)?;
        let max_packet = rows.concat().into_iter().flatten().find_map(|it| it.parse().ok());
        this.max_packet = max_packet.ok_or_else(|| Fault::unavailable("MySQL gave no settings"))?;
        Ok(this)
    }

    fn apply(&mut self, settings: Settings) -> Result<(), Fault> {
        if self.settings != Some(settings) {
            self.rows(&settings.sql()).map_err(Fault::unavailable)?;
            self.settings = Some(settings);
        }
        Ok(())
    }

    /// The server would hang up on a statement that is too large.
    fn takes(&self, bytes: usize) -> bool {
        bytes + HEAD_BYTES <= self.max_packet
    }

    fn too_large(&self, what: &str) -> Fault {
        Fault::failed(format_args!(
            "{what} would pass the server's `max_allowed_packet` of {} bytes; raise that",
            self.max_packet
        ))
    }

    /// Runs statements, and returns the rows of them all.
    fn rows(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>, Fault> {
        let text = |value| match value {
            Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            _ => None,
        };
        wait(faults::of_reading, async {
            let (mut result, mut rows) = (self.conn.query_iter(sql).await?, Vec::new());
            loop {
                while let Some(row) = result.next().await? {
                    rows.push(row.unwrap().into_iter().map(text).collect());
                }
                if result.is_empty() {
                    // The next statement's error may be waiting.
                    return result.drop_result().await.map(|()| rows);
                }
            }
        })
    }
}

impl Connection for Mysql {
    fn describe(&mut self, name: &str) -> Result<Table, Fault> {
        self.apply(Settings::OWN)?;
        catalog::describe(self, name)
    }

    fn check_target(&mut self, table: &Table, key: &[Column]) -> Result<(), Fault> {
        catalog::check_target(self, table, key)
    }

    fn marks_shape(&self) -> &'static str {
        "(sink varbinary(64), number bigint, messages longblob NOT NULL, PRIMARY KEY (sink, number)) \
         ENGINE = InnoDB"
    }

    fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Fault> {
        self.apply(Settings::OWN)?;
        let texts = |row: Vec<_>| row.into_iter().map(Option::unwrap_or_default).collect();
        Ok(self.rows(sql)?.into_iter().map(texts).collect())
    }

    fn select(
        &mut self,
        select: &Select<'_>,
        take: &mut dyn FnMut(Row) -> bool,
    ) -> Result<(), Fault> {
        self.apply(Settings::OWN)?;
        read::select(self, select, take)
    }

    fn look_up(
        &mut self,
        lookup: &Lookup<'_>,
        take: &mut dyn FnMut(&str) -> bool,
    ) -> Result<(), Fault> {
        self.apply(Settings { timeout: lookup.timeout, lookup_limit: Some(lookup.limit.max(1)) })?;
        read::look_up(self, lookup, take)
    }

    fn write(&mut self, write: &Write<'_>) -> Result<(), Fault> {
        self.apply(Settings { timeout: write.timeout, ..Settings::OWN })?;
        write::transact(self, write)
    }
}

/// The most that a parameter adds to a statement, with its type and its bit for NULL.
fn size(value: &Value) -> usize {
    value.bin_len() as usize + 3
}

fn wait<T>(
    fault: fn(&Error) -> Fault,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Fault> {
    match Handle::current().block_on(tokio::time::timeout(ANSWER_TIMEOUT, work)) {
        Ok(result) => result.map_err(|error| fault(&error)),
        Err(_) => {
            Err(Fault::unavailable(format_args!("MySQL gave no answer in {ANSWER_TIMEOUT:?}")))
        }
    }
}
