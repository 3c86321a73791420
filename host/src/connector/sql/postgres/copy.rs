//! Inserts many rows by `COPY`, which the server takes several times as fast as an `INSERT`.

use std::pin::pin;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::Client;

use super::wait;
use crate::connector::sql::table::{Action, Cell, Column, Statement, list};
use crate::engine::roles::Fault;
use crate::message::field::{self, FieldError};

/// Fewer are not worth two more round trips.
const LEAST_ROWS: usize = 256;

/// The server works on one piece while the next is written.
const PIECE_ROWS: usize = 512;

/// Only an `INSERT` makes an array of a list, or a composite of an object.
pub fn suits(statement: &Statement<'_>, rows: &[&[Cell<'_>]]) -> bool {
    let is_plain = |(column, cell): (&&Column, &Cell<'_>)| {
        column.is_json() || !cell.json.starts_with(['[', '{'])
    };
    statement.action == Action::Insert
        && statement.key.is_empty()
        && statement.table.takes_copy
        && rows.len() >= LEAST_ROWS
        && rows.iter().all(|row| statement.columns.iter().zip(*row).all(is_plain))
}

pub fn run(client: &Client, statement: &Statement<'_>, rows: &[&[Cell<'_>]]) -> Result<(), Fault> {
    let columns = list(statement.columns, |column| column.quoted());
    let sql = format!("COPY {} ({columns}) FROM STDIN", statement.table.quoted);
    // No row is to blame yet, and after a refusal here the client is out of step with the server.
    let mut sink = pin!(wait(client.copy_in(&sql)).map_err(Fault::unavailable)?);
    wait(async {
        for rows in rows.chunks(PIECE_ROWS) {
            match lines(statement.columns, rows) {
                Ok(lines) => sink.send(Bytes::from(lines)).await?,
                Err(why) => return Ok(Err(Fault::failed(why))),
            }
        }
        sink.as_mut().finish().await.map(|_| Ok(()))
    })?
}

/// The rows in `COPY`'s text format.
fn lines(columns: &[&Column], rows: &[&[Cell<'_>]]) -> Result<Vec<u8>, FieldError> {
    let mut out = Vec::with_capacity(rows.len() * columns.len() * 16);
    for row in rows {
        for (column, cell) in columns.iter().zip(*row) {
            match cell.is_null() {
                true => out.extend_from_slice(br"\N"),
                false if column.is_json() => escape(cell.json, &mut out),
                false => escape(&field::text(cell.json)?, &mut out),
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
    Ok(out)
}

fn escape(text: &str, out: &mut Vec<u8>) {
    let mut rest = text.as_bytes();
    while let Some(at) = rest.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r'))
    {
        out.extend_from_slice(&rest[..at]);
        out.extend_from_slice(match rest[at] {
            b'\t' => br"\t",
            b'\n' => br"\n",
            b'\r' => br"\r",
            _ => br"\\",
        });
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
}
