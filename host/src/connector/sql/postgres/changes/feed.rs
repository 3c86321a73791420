//! Long work on the server, which a poll looks in on for a moment.

use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio_postgres::Error;

use super::DATES;
use crate::connector::sql::postgres::{FORMATS, fault};
use crate::engine::roles::Fault;

const WAIT: Duration = Duration::from_millis(100);
const FULL_BYTES: usize = 256 << 10;

/// For a transaction that lasts for as long as the host takes to make room for its rows.
pub fn settings() -> String {
    format!(
        "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; \
         SET LOCAL idle_in_transaction_session_timeout = 0; {FORMATS}; {DATES}"
    )
}

/// The rows of one query. Those that are not taken wait on the server, so any number fit.
pub struct Feed<T> {
    rows: BoxStream<'static, Result<T, Error>>,
    pub has_ended: bool,
}

impl<T> Feed<T> {
    pub fn new<S>(start: impl Future<Output = Result<S, Error>> + Send + 'static) -> Self
    where
        S: Stream<Item = Result<T, Error>> + Send + 'static,
    {
        Self { rows: stream::once(start).try_flatten().boxed(), has_ended: false }
    }

    /// Those that come in a moment, up to `limit` or a full batch.
    pub fn take(&mut self, limit: usize, size: impl Fn(&T) -> usize) -> Result<Vec<T>, Fault> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let gather = async {
            while rows.len() < limit && bytes < FULL_BYTES && !self.has_ended {
                let row = self.rows.try_next().await?;
                self.has_ended = row.is_none();
                bytes += row.as_ref().map_or(0, &size);
                rows.extend(row);
            }
            Ok(())
        };
        match Handle::current().block_on(tokio::time::timeout(WAIT, gather)) {
            Ok(Err(error)) => Err(fault(&error)),
            _ => Ok(rows),
        }
    }
}
