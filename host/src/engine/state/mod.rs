//! A stage's durable state: values by key and name.
//!
//! A worker reads and writes it through a [`Transaction`]. The core then [applies](State::apply) the
//! writes of the messages that pass, in the step that sends on their outputs, so one commit has both.
//! Only the totals stay in memory.

mod layout;
mod transaction;

use std::ops::RangeInclusive;
use std::sync::Arc;

use self::layout::{Bucket, Entry, Sweep, Totals, numbers_of, row_of};
pub use self::layout::{StateEntry, StoredState};
pub use self::transaction::{Transaction, Writes};
use super::backlog::NEVER;
use super::rows::{NodeId, Rows, Stored, Table, decode, encode};
use crate::message::Millis;

/// A sweep takes a page of rows this often, which leaves the core to its other work.
const SWEEP_STEP_MILLIS: Millis = 10;
/// Between two sweeps there is a millisecond for each so many names, and a second more.
const NAMES_PER_RESTING_MILLI: u64 = 10;

/// Some of a stage's state. The state of a whole stage has the empty key.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub key: Option<String>,
    /// Without a `key`, this is a name of the whole stage.
    pub name: Option<String>,
}

impl Selection {
    fn parts(&self) -> (Option<&str>, Option<&str>) {
        let name = self.name.as_deref();
        (self.key.as_deref().or(name.map(|_| "")), name)
    }

    fn numbers(&self) -> RangeInclusive<u64> {
        let (key, name) = self.parts();
        numbers_of(key, name)
    }

    fn has(&self, entry: &Entry<'_>) -> bool {
        let (key, name) = self.parts();
        key.is_none_or(|key| key == entry.key) && name.is_none_or(|name| name == entry.name)
    }
}

#[derive(Debug)]
pub struct State {
    node: NodeId,
    totals: Totals,
    /// How often the operator has cleared some of it. That outdates the open transactions.
    clears: u64,
    rests_until: Millis,
}

impl State {
    pub fn load(node: NodeId, rows: &dyn Rows) -> Stored<Self> {
        let row = rows.state_rows().row(Totals::row(node))?;
        let totals = row.as_deref().map(decode).transpose()?.unwrap_or_default();
        Ok(Self { node, totals, clears: 0, rests_until: Millis::MIN })
    }

    /// How many names hold a value. One that has expired counts until it is swept.
    pub fn names(&self) -> u64 {
        self.totals.names
    }

    /// What those count as against the stage's limit.
    pub fn bytes(&self) -> u64 {
        self.totals.bytes
    }

    /// Whether `writes` were made from state that has since been cleared.
    pub fn outdates(&self, writes: &Writes) -> bool {
        writes.clears != self.clears
    }

    /// Stores the writes of each message that `passes`.
    pub fn apply(
        &mut self,
        writes: &Writes,
        passes: impl Fn(usize) -> bool,
        now: Millis,
        rows: &mut dyn Rows,
    ) -> Stored<()> {
        let (stored, mut has_changed) = (rows.state_rows(), false);
        for (key, name, entry) in writes.latest(passes) {
            if self.totals.generation == 0 {
                self.totals.begin_generation(now);
            }
            let number = row_of(key, name);
            let row = stored.row(Table::State.row(self.node, number))?.unwrap_or_default();
            let mut entries = Bucket::entries(&row, self.totals.generation)?;
            self.remove_from(&mut entries, |it| (it.key, it.name) == (key, name));
            if let Some(entry) = entry {
                self.totals.add(&entry);
                entries.push(entry);
            }
            self.put(number, entries, rows);
            has_changed = true;
        }
        if has_changed {
            self.save(rows);
        }
        Ok(())
    }

    /// A page of what is `chosen`, from the row `from` on, and the row at which the next begins.
    pub fn page(
        &self,
        chosen: &Selection,
        from: u64,
        now: Millis,
        rows: &dyn Rows,
    ) -> Stored<(Vec<StateEntry>, Option<u64>)> {
        let (first, last) = chosen.numbers().into_inner();
        let page = rows.state_rows().page(self.node, first.max(from).min(last)..=last)?;
        let mut found = Vec::new();
        for row in page.rows.values() {
            let entries = Bucket::entries(row, self.totals.generation)?;
            let wanted = entries.iter().filter(|it| chosen.has(it) && it.expiry() > now);
            found.extend(wanted.map(Entry::view));
        }
        Ok((found, page.next))
    }

    /// Removes what is `chosen`, and returns how many names that was.
    pub fn clear(&mut self, chosen: &Selection, now: Millis, rows: &mut dyn Rows) -> Stored<u64> {
        let before = self.totals.names;
        if chosen.parts() == (None, None) {
            // The rows may be too many for one commit, so they are disowned now and swept later.
            self.totals.begin_generation(now);
            (self.totals.sweep_at, self.rests_until) = (now, now);
        } else {
            let (first, last) = chosen.numbers().into_inner();
            let mut next = Some(first);
            while let Some(from) = next {
                next = self.remove_page(from..=last, |it| chosen.has(it), rows)?;
            }
        }
        self.clears += 1;
        self.save(rows);
        Ok(before - self.totals.names)
    }

    /// When [`sweep`](Self::sweep) has work to do.
    pub fn next_sweep(&self) -> Millis {
        self.totals.sweep_at.max(self.rests_until)
    }

    /// Removes what has expired or was cleared from the next page of rows.
    pub fn sweep(&mut self, now: Millis, rows: &mut dyn Rows) -> Stored<()> {
        let (first, last) = numbers_of(None, None).into_inner();
        let mut sweep = self.totals.sweep.unwrap_or(Sweep { next_row: first, earliest: NEVER });
        let from = sweep.next_row;
        let has_expired = |entry: &Entry<'_>| {
            if entry.expiry() > now {
                sweep.earliest = sweep.earliest.min(entry.expiry());
            }
            entry.expiry() <= now
        };
        let next = self.remove_page(from..=last, has_expired, rows)?;
        self.totals.sweep = next.map(|next_row| Sweep { next_row, ..sweep });
        let rest = if next.is_some() {
            SWEEP_STEP_MILLIS
        } else {
            self.totals.sweep_at = sweep.earliest;
            1000 + (self.totals.names / NAMES_PER_RESTING_MILLI) as Millis
        };
        self.rests_until = now.saturating_add(rest);
        self.save(rows);
        Ok(())
    }

    /// Removes the entries that are `chosen`, and those of earlier generations, from the first page
    /// of these rows. Returns where the next page begins.
    fn remove_page(
        &mut self,
        numbers: RangeInclusive<u64>,
        mut chosen: impl FnMut(&Entry<'_>) -> bool,
        rows: &mut dyn Rows,
    ) -> Stored<Option<u64>> {
        let page = rows.state_rows().page(self.node, numbers)?;
        for (number, row) in &page.rows {
            let mut entries = Bucket::entries(row, self.totals.generation)?;
            let before = entries.len();
            self.remove_from(&mut entries, &mut chosen);
            if entries.is_empty() || entries.len() < before {
                self.put(*number, entries, rows);
            }
        }
        Ok(page.next)
    }

    fn remove_from(
        &mut self,
        entries: &mut Vec<Entry<'_>>,
        mut chosen: impl FnMut(&Entry<'_>) -> bool,
    ) {
        entries.extract_if(.., |it| chosen(it)).for_each(|it| self.totals.remove(&it));
    }

    fn put(&self, number: u64, entries: Vec<Entry<'_>>, rows: &mut dyn Rows) {
        let bucket = Bucket { generation: self.totals.generation, entries };
        let row = if bucket.entries.is_empty() { Arc::default() } else { encode(&bucket).into() };
        rows.put_state(Table::State.row(self.node, number), row);
    }

    fn save(&self, rows: &mut dyn Rows) {
        rows.put_state(Totals::row(self.node), encode(&self.totals).into());
    }
}
