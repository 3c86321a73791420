//! Keeps a sink from inserting a row twice, though the database and the host commit apart.
//!
//! Each transaction adds a mark: a row with the sink's id, its own number, and its messages'
//! fingerprints. The sink's checkpoint has the number of the last mark whose outcome the host knows.
//! A later mark is of messages that the host will offer again, perhaps in other batches, and each of
//! those is passed over once. A mark is deleted when a checkpoint that covers it is on disk.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::dialect::Connection;
use super::table::{Table, quote};
use crate::engine::roles::Fault;
use crate::message::{Id, Message};

pub const NAME: &str = "millrace_marks";

/// Begins a checkpoint, to tell it from that of another kind of sink that had this name.
const TAG: &[u8] = b"marks";

/// Of a message. Equal messages have the same one, and are counted.
pub type Fingerprint = u64;

#[derive(Serialize, Deserialize)]
pub struct Marks {
    /// Chosen when the sink first runs on a store.
    sink: Id,
    last: u64,
    /// The messages that are in the table and have yet to be offered again, and how many of each.
    written: BTreeMap<Fingerprint, u32>,
    /// The last mark that the store's checkpoint covers.
    #[serde(skip)]
    committed: u64,
}

impl Marks {
    pub fn restore(checkpoint: Option<&[u8]>) -> Self {
        match checkpoint.and_then(Self::decode) {
            Some(marks) => Self { committed: marks.last, ..marks },
            None => Self { sink: Id::random(), last: 0, written: BTreeMap::new(), committed: 0 },
        }
    }

    fn decode(checkpoint: &[u8]) -> Option<Self> {
        postcard::from_bytes(checkpoint.strip_prefix(TAG)?).ok()
    }

    pub fn checkpoint(&self) -> Vec<u8> {
        postcard::to_extend(self, TAG.to_vec()).expect("a vector takes any write")
    }

    pub fn committed(&mut self, checkpoint: &[u8]) {
        self.committed = Self::decode(checkpoint).map_or(self.committed, |marks| marks.last);
    }

    /// Makes the table of marks if it is missing, and reads those of unknown outcome. Each new
    /// connection needs this, as the last may have been lost during a commit.
    pub fn recover(&mut self, connection: &mut dyn Connection, table: &Table) -> Result<(), Fault> {
        let name = table.schema.as_ref().map_or(NAME.into(), |schema| format!("{schema}.{NAME}"));
        // Even `IF NOT EXISTS` needs the right to create. And another sink may be first.
        let marks = connection.describe(&name).or_else(|_| {
            let ddl = ddl(connection, table);
            let made = connection.query(&ddl);
            connection.describe(&name).map_err(|fault| made.err().unwrap_or(fault))
        });
        let checked = marks.and_then(|marks| connection.check_target(&marks, &[]));
        checked.map_err(|fault| refusal(fault, connection, table))?;
        let Self { sink, last, .. } = *self;
        let later = connection.query(&format!(
            "SELECT number, messages FROM {} WHERE sink = '{sink}' AND number > {last}",
            beside(table)
        ));
        let later = later.map_err(|fault| refusal(fault, connection, table))?;
        let later = later.iter().map(|mark| {
            Some((mark.first()?.parse().ok()?, BASE64_STANDARD.decode(mark.get(1)?).ok()?))
        });
        let damaged = || {
            Fault::failed(format_args!(
                "a row of `{name}` for the sink {sink} is damaged; delete it"
            ))
        };
        for (number, messages) in later.collect::<Option<Vec<_>>>().ok_or_else(damaged)? {
            self.last = self.last.max(number);
            messages.as_chunks().0.iter().for_each(|it| self.put_back(u64::from_le_bytes(*it)));
        }
        Ok(())
    }

    /// Deletes the marks that the host has committed. A transaction with rows does so too.
    pub fn clear(&self, connection: &mut dyn Connection, table: &Table) -> Result<(), Fault> {
        let cleared = connection.query(&self.clearing(table));
        cleared.map(drop).map_err(|fault| refusal(fault, connection, table))
    }

    fn clearing(&self, table: &Table) -> String {
        let Self { sink, committed, .. } = self;
        format!("DELETE FROM {} WHERE sink = '{sink}' AND number <= {committed}", beside(table))
    }

    /// Whether a message is in the table already. If so, the next like it is a new one.
    pub fn take_repeat(&mut self, message: Message<'_>) -> bool {
        if self.written.is_empty() {
            return false;
        }
        let message = message.fingerprint();
        let Some(count) = self.written.remove(&message) else { return false };
        self.written.extend((count > 1).then_some((message, count - 1)));
        true
    }

    /// Notes that a message in the table is still to be offered again.
    pub fn put_back(&mut self, message: Fingerprint) {
        *self.written.entry(message).or_default() += 1;
    }

    /// The statements that mark the next transaction. If a dead process's commit is still under way,
    /// it has the same number, and so this fails instead of repeating it.
    pub fn statements(&self, table: &Table, messages: impl Iterator<Item = Fingerprint>) -> String {
        let messages = BASE64_STANDARD.encode(Vec::from_iter(messages.flat_map(u64::to_le_bytes)));
        format!(
            "{}; INSERT INTO {} (sink, number, messages) VALUES ('{}', {}, '{messages}')",
            self.clearing(table),
            beside(table),
            self.sink,
            self.last + 1
        )
    }

    /// The next transaction has committed.
    pub fn advance(&mut self) {
        self.last += 1;
    }
}

/// The table of marks, in the schema of `table`.
fn beside(table: &Table) -> String {
    table.schema.as_ref().map_or(NAME.into(), |schema| format!("{}.{NAME}", quote(schema)))
}

fn ddl(connection: &dyn Connection, table: &Table) -> String {
    format!("CREATE TABLE {} {}", beside(table), connection.marks_shape())
}

fn refusal(fault: Fault, connection: &dyn Connection, table: &Table) -> Fault {
    if !fault.is_final() {
        return fault;
    }
    Fault::failed(format_args!(
        "cannot use the table `{NAME}`, which keeps a crash from inserting a row twice: {fault}; \
         run `{}` and grant SELECT, INSERT and DELETE on it, or set `mark = false`",
        ddl(connection, table)
    ))
}
