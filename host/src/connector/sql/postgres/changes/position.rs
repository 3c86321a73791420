//! How far a source has come in the log, and in each table's snapshot.

use serde::{Deserialize, Serialize};

use super::catalog::Table;
use super::{Lsn, Oid, number, unexpected};
use crate::engine::roles::Fault;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Position {
    pub slot: String,
    /// Every transaction whose commit record starts before this is done. 0 until there is a slot.
    pub lsn: Lsn,
    /// How many changes are done of the transaction whose commit record starts at `lsn`.
    pub changes: u64,
    pub tables: Vec<Tracked>,
}

/// A table whose snapshot has begun.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tracked {
    pub oid: Oid,
    pub name: String,
    /// As [`Table::entry`] was.
    pub entry: Option<Oid>,
    pub state: State,
    /// In the order of keys, and of time. They are forgotten once the log is read past them.
    pub parts: Vec<Part>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// Its snapshot can go on while [`Table::layout`] is this.
    Snapshot(String),
    Followed,
    /// Its changes have been passed over, so a copy of it must start again.
    Abandoned,
}

/// The rows of a snapshot that one transaction read. A crash ends that, and the next reads on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub view: View,
    /// The key of its last row. A whole snapshot's last part has no upper bound.
    pub last: Vec<String>,
}

/// Which transactions a snapshot shows.
#[derive(Clone, Serialize, Deserialize)]
pub struct View {
    /// They all committed before this.
    pub horizon: Lsn,
    /// They are those below this id, but for `running`.
    next_xid: u32,
    running: Vec<u32>,
}

/// A transaction in the log.
#[derive(Clone, Copy, Default)]
pub struct Transaction {
    pub commit: Lsn,
    pub xid: u32,
}

/// The rows for which a change is news, as their snapshot does not show it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum News {
    All,
    None,
    /// Those up to the end of the part with this index.
    Through(usize),
}

impl View {
    /// `snapshot` is as `pg_current_snapshot` writes it. The log has only the low half of each id.
    pub fn parse(snapshot: &str, horizon: Lsn) -> Result<Self, Fault> {
        let ids = snapshot.split([':', ',']).skip(1).filter(|id| !id.is_empty());
        let mut ids = ids.map(|id| number::<u64>(id).map(|id| id as u32));
        let next_xid = ids.next().ok_or_else(unexpected)??;
        Ok(Self { horizon, next_xid, running: ids.collect::<Result<_, _>>()? })
    }

    pub fn shows(&self, Transaction { commit, xid }: Transaction) -> bool {
        let is_earlier = xid.wrapping_sub(self.next_xid).cast_signed() < 0;
        commit < self.horizon && is_earlier && !self.running.contains(&xid)
    }
}

impl Tracked {
    pub fn is(&self, table: &Table) -> bool {
        self.oid == table.oid || self.name == table.name
    }

    /// A later part shows all that an earlier one does.
    pub fn news(&self, transaction: Transaction) -> News {
        match self.parts.iter().position(|part| part.view.shows(transaction)) {
            None => News::All,
            Some(0) => News::None,
            Some(part) => News::Through(part - 1),
        }
    }
}

impl Position {
    pub fn find(&self, table: &Table) -> Option<&Tracked> {
        self.tables.iter().find(|tracked| tracked.is(table))
    }

    pub fn follows(&self, table: &Table) -> bool {
        self.find(table).is_some_and(|tracked| tracked.state == State::Followed)
    }

    /// Starts again if the config names another slot.
    pub fn adopt_slot(&mut self, slot: &str) {
        if self.slot != slot {
            (self.slot, self.lsn, self.changes) = (slot.to_owned(), 0, 0);
            // The database may be a restored one, whose tables have other numbers.
            self.tables.iter_mut().for_each(|it| (it.oid, it.state) = (0, State::Abandoned));
        }
    }

    /// Abandons the tables that the config no longer names, and refuses one that may have changed unseen.
    pub fn adopt_tables(&mut self, tables: &[Table]) -> Result<(), Fault> {
        for tracked in self.tables.iter_mut().filter(|it| it.state != State::Abandoned) {
            match tables.iter().find(|table| tracked.is(table)) {
                None => tracked.state = State::Abandoned,
                Some(table) if (table.oid, table.entry) == (tracked.oid, tracked.entry) => {
                    tracked.name.clone_from(&table.name);
                }
                Some(Table { name, .. }) => {
                    return Err(Fault::failed(format_args!(
                        "`{name}` was replaced, or has left the publication `{}`, so changes may \
                         be missing; to start again with a snapshot, give `slot` a new name",
                        self.slot
                    )));
                }
            }
        }
        let is_followed = |it: &Tracked| it.state != State::Abandoned;
        // A table that is renamed can take the name of an abandoned one.
        let names = Vec::from_iter(
            self.tables.iter().filter(|it| is_followed(it)).map(|it| it.name.clone()),
        );
        self.tables.retain(|it| is_followed(it) || !names.contains(&it.name));
        Ok(())
    }

    /// Notes that all that committed before `lsn` is done.
    pub fn reach(&mut self, lsn: Lsn) {
        if lsn > self.lsn {
            (self.lsn, self.changes) = (lsn, 0);
        }
    }

    pub fn forget_passed_parts(&mut self) {
        for tracked in &mut self.tables {
            if tracked.parts.last().is_some_and(|part| part.view.horizon <= self.lsn) {
                tracked.parts.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_holds_where_ids_wrap_around() {
        let view = View::parse("4294967290:4294967300:4294967290,4294967298", 100).unwrap();
        let shown = [u32::MAX - 6, u32::MAX - 5, u32::MAX, 2, 3, 4, 5]
            .map(|xid| view.shows(Transaction { commit: 99, xid }));
        assert_eq!(shown, [true, false, true, false, true, false, false]);
        assert!(!view.shows(Transaction { commit: 100, xid: 3 }));
    }
}
