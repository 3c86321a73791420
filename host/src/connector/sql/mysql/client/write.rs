//! Runs a sink's transaction.

use std::time::{Duration, Instant};

use mysql_async::Value;
use mysql_async::prelude::Queryable;

use super::read::slot;
use super::values::Binding;
use super::{Mysql, faults, size, wait};
use crate::connector::sql::table::{Action, Cell, Column, Statement, Write, list};
use crate::engine::roles::{Fault, FaultKind};

/// The most in one statement. The second is the protocol's limit.
const MAX_ROWS: usize = 1024;
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// How many rows one statement deletes of a table that is emptied.
const DELETED_ROWS: u64 = 200_000;

struct Transaction<'a> {
    mysql: &'a mut Mysql,
    /// MySQL stops only a `SELECT` that is slow, so the time is checked between statements.
    began: Instant,
    timeout: Duration,
}

pub fn transact(mysql: &mut Mysql, write: &Write<'_>) -> Result<(), Fault> {
    if !mysql.takes(write.mark.len()) {
        return Err(mysql.too_large("the mark of so many rows"));
    }
    let begin =
        if write.mark.is_empty() { "BEGIN".into() } else { format!("BEGIN; {}", write.mark) };
    mysql.rows(&begin).map_err(Fault::unavailable)?;
    let mut transaction = Transaction { mysql, began: Instant::now(), timeout: write.timeout };
    let written = write.statements.iter().try_for_each(|it| transaction.execute(it));
    match written.and_then(|()| wait(faults::of_writing, mysql.conn.query_drop("COMMIT"))) {
        Err(fault) if fault.kind != FaultKind::Unavailable => {
            mysql.rows("ROLLBACK").map_err(Fault::unavailable)?;
            Err(fault)
        }
        done => done,
    }
}

impl Transaction<'_> {
    fn execute(&mut self, statement: &Statement<'_>) -> Result<(), Fault> {
        match statement.action {
            Action::DeleteAll => self.empty(&statement.table.quoted),
            Action::Delete => self.in_bulk(statement, delete),
            Action::Insert if statement.key.is_empty() || statement.gaps().next().is_none() => {
                self.in_bulk(statement, insert)
            }
            // A required column is missed before a duplicate is looked for.
            Action::Insert | Action::Update => self.one_by_one(statement),
        }
    }

    /// `TRUNCATE` would commit the transaction. This takes as long as the table needs.
    fn empty(&mut self, table: &str) -> Result<(), Fault> {
        let sql = format!("DELETE FROM {table} LIMIT {DELETED_ROWS}");
        while self.run(&sql, Vec::new())? == DELETED_ROWS {
            self.began = Instant::now();
        }
        Ok(())
    }

    /// `sql` spells the statement for a number of rows.
    fn in_bulk(
        &mut self,
        statement: &Statement<'_>,
        sql: fn(&Statement<'_>, usize) -> String,
    ) -> Result<(), Fault> {
        let (columns, bindings) = (statement.columns, bindings(statement));
        let most_rows = MAX_ROWS.min(MAX_PARAMETERS / columns.len());
        let mut pending = Vec::from_iter(statement.rows.chunks(most_rows).rev());
        while let Some(rows) = pending.pop() {
            let mut values = Vec::with_capacity(rows.len() * columns.len());
            rows.iter().try_for_each(|row| bind(columns, &bindings, row, &mut values))?;
            if rows.len() > 1 && !self.mysql.takes(values.iter().map(size).sum()) {
                let (first, second) = rows.split_at(rows.len() / 2);
                pending.extend([second, first]);
            } else {
                self.run(&sql(statement, rows.len()), values)?;
            }
        }
        Ok(())
    }

    /// Updates each row, and if the action is to insert, inserts one that is not there.
    fn one_by_one(&mut self, statement: &Statement<'_>) -> Result<(), Fault> {
        let Statement { table, columns, key, .. } = statement;
        let changes = list(*columns, |column| format!("{} = ?", column.quoted()));
        let is_key = |column: &&Column| key.contains(column);
        let test = matches(columns.iter().copied().filter(is_key));
        let update = format!("UPDATE {} SET {changes} WHERE {test}", table.quoted);
        let bindings = bindings(statement);
        for row in &statement.rows {
            let mut values = Vec::new();
            bind(columns, &bindings, row, &mut values)?;
            let keys = columns.iter().zip(&values).filter(|(column, _)| is_key(column));
            let both = values.iter().chain(keys.map(|(_, value)| value)).cloned().collect();
            if self.run(&update, both)? == 0 && statement.action == Action::Insert {
                self.run(&insert(statement, 1), values)?;
            }
        }
        Ok(())
    }

    /// Returns how many rows it found.
    fn run(&mut self, sql: &str, values: Vec<Value>) -> Result<u64, Fault> {
        if self.began.elapsed() >= self.timeout {
            return Err(Fault::retry(format_args!("MySQL took over {:?}", self.timeout)));
        } else if !self.mysql.takes(values.iter().map(size).sum()) {
            return Err(self.mysql.too_large("the row"));
        }
        let conn = &mut self.mysql.conn;
        // What is refused without its values, as for want of a privilege, is no row's fault.
        let prepared = wait(faults::of_writing, conn.prep(sql)).map_err(Fault::unavailable)?;
        wait(faults::of_writing, conn.exec_drop(&prepared, values))?;
        Ok(conn.affected_rows())
    }
}

fn bindings(statement: &Statement<'_>) -> Vec<Binding> {
    statement.columns.iter().map(|column| Binding::of(column)).collect()
}

fn bind(
    columns: &[&Column],
    bindings: &[Binding],
    row: &[Cell<'_>],
    values: &mut Vec<Value>,
) -> Result<(), Fault> {
    for ((column, binding), cell) in columns.iter().zip(bindings).zip(row) {
        values.push(binding.bind(column, *cell)?);
    }
    Ok(())
}

fn matches<'a>(key: impl Iterator<Item = &'a Column>) -> String {
    Vec::from_iter(key.map(|it| format!("{} = {}", it.quoted(), slot(it)))).join(" AND ")
}

fn delete(statement: &Statement<'_>, rows: usize) -> String {
    let test = matches(statement.columns.iter().copied());
    format!("DELETE FROM {} WHERE {}", statement.table.quoted, vec![&*test; rows].join(" OR "))
}

fn insert(Statement { table, columns, key, .. }: &Statement<'_>, rows: usize) -> String {
    let names = list(*columns, |column| column.quoted());
    let row = format!("({})", list(*columns, |_| "?".into()));
    let insert =
        format!("INSERT INTO {} ({names}) VALUES {}", table.quoted, vec![&*row; rows].join(","));
    let Some(first) = key.first().map(Column::quoted) else { return insert };
    // A duplicate in any unique key is updated. So that one of another key fails, and is not
    // overwritten, `EXP` overflows for it: an expression has no other way to raise an error.
    let same = key.iter().map(|column| format!("{0} <=> VALUES({0})", column.quoted()));
    let same = Vec::from_iter(same).join(" AND ");
    let guard = format!("{first} = IF(EXP(1000 * (NOT ({same}))), {first}, {first})");
    let settable = columns.iter().filter(|column| column.is_settable(key));
    let changes = String::from_iter(settable.map(|it| format!(", {0} = VALUES({0})", it.quoted())));
    format!("{insert} ON DUPLICATE KEY UPDATE {guard}{changes}")
}
