//! Writes each message, a JSON object of columns, as a row, or applies it as a change.

use std::time::{Duration, Instant};

use super::dialect::Connection;
use super::marks::Marks;
use super::settings::MARK;
use super::table::Write;
use super::target::{Parsed, Target};
use super::{Database, TIMEOUT, mistake};
use crate::engine::roles::{Crash, Fault, FaultKind, Handled, Handler, Transactional};
use crate::message::{Batch, Message};

#[derive(Clone, Debug, PartialEq)]
pub struct SqlSinkSpec {
    pub database: Database,
    /// On a server it may be `SCHEMA.NAME`.
    pub table: String,
    /// The columns of a unique key. A row that matches on them is updated, which also makes a
    /// repeat after a crash harmless. If empty, every row is inserted.
    pub upsert: Vec<String>,
    /// Whether messages are changes, as a source of those gives them, and not rows.
    pub changes: bool,
    /// Whether it marks its transactions, unless it only upserts, so that a crash repeats none.
    pub mark: bool,
    /// A transaction that takes longer is halved.
    pub timeout: Duration,
}

impl SqlSinkSpec {
    /// With the default settings.
    pub fn new(database: Database, table: String, upsert: Vec<String>) -> Self {
        Self {
            database,
            table,
            upsert,
            changes: false,
            mark: MARK.default_value(),
            timeout: TIMEOUT,
        }
    }
}

/// A column that a message lacks gets its default, or in an update keeps its value.
pub struct SqlSink {
    spec: SqlSinkSpec,
    connection: Option<Box<dyn Connection>>,
    marks: Option<Marks>,
    /// The most rows in a transaction. It falls when one takes too long.
    most_rows: usize,
}

impl SqlSink {
    /// It connects when it is opened, and again after a fault.
    pub fn new(spec: &SqlSinkSpec) -> Self {
        Self { spec: spec.clone(), connection: None, marks: None, most_rows: usize::MAX }
    }

    /// It asks anew each time, so that a change to the table needs no restart.
    fn prepare(&mut self) -> Result<(Box<dyn Connection>, Target), Fault> {
        let kept = self.connection.take().filter(|connection| connection.is_current());
        let is_new = kept.is_none();
        let mut connection = kept.map_or_else(|| self.spec.database.connect(), Ok)?;
        let target = Target::new(connection.describe(&self.spec.table)?, &self.spec)?;
        connection.check_target(&target.table, &target.key)?;
        if let Some(marks) = self.marks.as_mut().filter(|_| is_new) {
            marks.recover(&mut *connection, &target.table)?;
        }
        Ok((connection, target))
    }

    fn keep(&mut self, connection: Box<dyn Connection>) {
        self.connection = connection.may_idle().then_some(connection);
    }

    /// Whether `message` was written before the host lost track of it.
    fn is_repeat(&mut self, message: Message<'_>) -> bool {
        self.marks.as_mut().is_some_and(|marks| marks.take_repeat(message))
    }

    /// Writes `rows` in one transaction. The fault is final if its halves should be tried apart, or
    /// if its only row is to blame.
    fn transact(
        &mut self,
        connection: &mut dyn Connection,
        target: &Target,
        rows: &[Parsed<'_>],
    ) -> Result<(), Fault> {
        if rows.is_empty() {
            return Ok(());
        } else if rows.len() > self.most_rows {
            return Err(Fault::failed("so many rows have taken too long before"));
        }
        let messages = rows.iter().map(|row| row.message.fingerprint());
        let mark = self.marks.as_ref().map(|marks| marks.statements(&target.table, messages));
        let (timeout, began) = (self.spec.timeout, Instant::now());
        let (mark, statements) = (&mark.unwrap_or_default(), &target.statements(rows));
        let written = connection.write(&Write { mark, statements, timeout });
        if written.is_err() && began.elapsed() >= timeout {
            self.most_rows = rows.len().div_ceil(2);
        }
        match written {
            Ok(()) => {
                self.marks.iter_mut().for_each(Marks::advance);
                if began.elapsed() < timeout / 4 {
                    self.most_rows = self.most_rows.max(rows.len() * 2);
                }
                Ok(())
            }
            Err(fault) if fault.kind == FaultKind::Retry && rows.len() > 1 => {
                Err(Fault::failed(fault))
            }
            // While one change waited for another try, later ones would overtake it.
            Err(fault) if fault.kind == FaultKind::Retry && self.spec.changes => {
                Err(Fault::unavailable(fault))
            }
            Err(fault) => Err(fault),
        }
    }

    /// `outcomes` gets an entry for each message that is settled, even if a fault then stops the rest.
    fn write(
        &mut self,
        batch: &Batch,
        outcomes: &mut [Option<Result<(), Fault>>],
    ) -> Result<(), Fault> {
        let (mut connection, target) = self.prepare().map_err(Fault::unavailable)?;
        let (mut rows, mut rest) = (Vec::with_capacity(batch.len()), Ok(()));
        for (index, message) in batch.iter().enumerate() {
            match (!self.is_repeat(message)).then(|| target.parse(index, message)) {
                Some(Ok(row)) => rows.push(row),
                Some(Err(fault)) if fault.is_final() => outcomes[index] = Some(Err(fault)),
                Some(Err(fault)) => {
                    rest = Err(fault);
                    break;
                }
                None => outcomes[index] = Some(Ok(())),
            }
        }
        // Halving finds a bad row even when only the commit objects to it, as a savepoint would not.
        let mut pending = vec![&rows[..]];
        while let Some(rows) = pending.pop() {
            match self.transact(&mut *connection, &target, rows) {
                Err(fault) if fault.kind == FaultKind::Unavailable => return Err(fault),
                Err(fault) if fault.kind == FaultKind::Retry => {
                    // Each of the others may be as slow, which would hold up a stop.
                    outcomes[rows[0].index] = Some(Err(fault));
                    return Err(Fault::deferred());
                }
                Err(_) if rows.len() > 1 => {
                    let (first, second) = rows.split_at(rows.len() / 2);
                    pending.extend([second, first]);
                }
                outcome => rows.iter().for_each(|row| outcomes[row.index] = Some(outcome.clone())),
            }
        }
        self.keep(connection);
        rest
    }
}

impl Handler for SqlSink {
    fn open(&mut self, checkpoint: Option<&[u8]>, _: bool) -> Result<Option<Vec<u8>>, Fault> {
        let marks = self.spec.mark && (self.spec.changes || self.spec.upsert.is_empty());
        self.marks = marks.then(|| Marks::restore(checkpoint));
        let prepared = self.prepare().and_then(|(mut connection, Target { table, .. })| {
            self.marks.iter().try_for_each(|marks| marks.clear(&mut *connection, &table))?;
            Ok(connection)
        });
        if let Some(connection) = mistake(prepared)? {
            self.keep(connection);
        }
        Ok(self.checkpoint())
    }

    fn committed(&mut self, checkpoint: &[u8]) {
        self.marks.iter_mut().for_each(|marks| marks.committed(checkpoint));
    }

    fn as_transactional(&mut self) -> Option<&mut dyn Transactional> {
        Some(self)
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        let mut outcomes = vec![None; batch.len()];
        let rest = self.write(batch, &mut outcomes);
        for (index, outcome) in outcomes.into_iter().enumerate() {
            if let Err(fault) = outcome.unwrap_or_else(|| rest.clone()) {
                out.fail(index, fault);
            }
        }
        out.checkpoint = self.checkpoint();
        Ok(())
    }
}

impl Transactional for SqlSink {
    fn deliver_all(&mut self, batch: &Batch) -> Result<(), Fault> {
        let (mut connection, target) = self.prepare().map_err(Fault::unavailable)?;
        let (repeats, new): (Vec<_>, Vec<_>) = batch.iter().partition(|it| self.is_repeat(*it));
        let rows = new.into_iter().enumerate().map(|(index, it)| target.parse(index, it));
        let rows = rows.collect::<Result<Vec<_>, _>>();
        let written = rows.and_then(|rows| self.transact(&mut *connection, &target, &rows));
        if let Some(marks) = self.marks.as_mut().filter(|_| written.is_err()) {
            repeats.into_iter().for_each(|message| marks.put_back(message.fingerprint()));
        }
        if !written.as_ref().is_err_and(|fault| fault.kind == FaultKind::Unavailable) {
            self.keep(connection);
        }
        written
    }

    fn checkpoint(&self) -> Option<Vec<u8>> {
        self.marks.as_ref().map(Marks::checkpoint)
    }
}
