//! The store alone, on the disk that fails, against a map of what it has acknowledged.

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::Arc;

use fastrand::Rng;
use millrace::engine::rows::{RowKey, Rows, StateRows, Stored, Table};
use millrace::store::{OpenError, Store, WriteSet};

use super::disk::{Disk, Mishap};
use super::history::History;

const STEPS: usize = 400;
const ROWS: u64 = 300;
const MISHAPS: [Mishap; 8] = [
    Mishap::PowerLoss,
    Mishap::PowerLoss,
    Mishap::PowerLoss,
    Mishap::Kill,
    Mishap::FailedRead,
    Mishap::FailedWrite,
    Mishap::FailedSync,
    Mishap::Full,
];

type Model = BTreeMap<u64, Vec<u8>>;

fn key(number: u64) -> RowKey {
    Table::State.row(1, number)
}

fn contents(store: &Arc<Store>) -> Stored<Model> {
    let mut rows = Model::new();
    let mut keep = |number, row: &[u8]| {
        assert!(rows.last_key_value().is_none_or(|(&last, _)| last < number), "rows are in order");
        rows.insert(number, row.to_vec());
        Ok(())
    };
    WriteSet::new(store.clone()).scan(1, Table::State, &mut keep)?;
    Ok(rows)
}

struct Run {
    disk: Disk,
    store: Arc<Store>,
    random: Rng,
    /// What was acknowledged, or was shown after a recovery.
    model: Model,
    /// The same with the commit that has failed.
    maybe: Option<Model>,
    logs_recovered: usize,
}

impl Run {
    fn light_fuse(&mut self) {
        let mishap = MISHAPS[self.random.usize(..MISHAPS.len())];
        self.disk.strike_after(mishap, self.random.u32(..24) >> self.random.u8(..3));
    }

    /// Most are one block of the log. Some are several, and some too large for it, in bytes or rows.
    fn commit(&mut self) -> Stored<()> {
        let (count, most_bytes) = match self.random.u8(..40) {
            0 => (1, 150_000),
            1 => (50, 10),
            2..8 => (3, 5000),
            _ => (3, 300),
        };
        let (mut write_set, mut next) = (WriteSet::new(self.store.clone()), self.model.clone());
        for _ in 0..self.random.usize(1..=count) {
            let number = self.random.u64(..ROWS) >> self.random.u8(..6);
            if self.random.u8(..3) == 0 {
                write_set.delete(key(number));
                next.remove(&number);
            } else {
                let row =
                    self.random.u64(..).to_le_bytes().repeat(self.random.usize(..most_bytes) / 8);
                write_set.put(key(number), row.clone());
                next.insert(number, row);
            }
        }
        let outcome = self.store.commit(&write_set.take());
        if outcome.is_ok() {
            self.model = next;
        } else {
            self.maybe = Some(next);
            write_set.put(key(0), b"after a failure".to_vec());
            assert!(self.store.has_failed() && self.store.commit(&write_set.take()).is_err());
        }
        outcome
    }

    fn read(&mut self) -> Stored<()> {
        let number = self.random.u64(..ROWS) >> self.random.u8(..6);
        let row = StateRows::row(&*self.store, key(number))?;
        assert!(row.as_deref() == self.model.get(&number).map(Vec::as_slice), "row {number}");
        assert!(contents(&self.store)? == self.model, "a scan differs from the model");
        Ok(())
    }

    /// Opens the store again, in this process or another. The recovery may be struck too.
    fn recover(&mut self) {
        self.logs_recovered += usize::from(self.disk.has_log());
        let found = loop {
            self.disk.repair();
            if self.random.u8(..3) == 0 {
                self.light_fuse();
            }
            let opened = match self.random.u8(..3) {
                0 => self.store.reopen(),
                _ => self.disk.store().map(|store| self.store = store),
            };
            match opened.map(|()| contents(&self.store)) {
                Ok(Ok(found)) => break found,
                Ok(Err(_)) | Err(OpenError::Failed { .. }) => {}
                Err(error) => panic!("{error}"),
            }
        };
        let maybe = self.maybe.take();
        assert!(
            found == self.model || maybe.is_some_and(|it| it == found),
            "a commit is lost or torn"
        );
        self.model = found;
    }

    fn step(&mut self) {
        let goes_on = match self.random.u8(..100) {
            0..4 => {
                self.light_fuse();
                true
            }
            4 => {
                self.disk.strike([Mishap::PowerLoss, Mishap::Kill][self.random.usize(..2)]);
                false
            }
            5 => {
                // A clean stop, which the fuse may strike.
                self.store = Store::in_memory();
                self.disk.repair();
                self.logs_recovered += usize::from(self.disk.has_log());
                self.store = self.disk.store().unwrap();
                false
            }
            6 => self.store.compact().is_ok(),
            7..14 => self.read().is_ok(),
            _ => self.commit().is_ok(),
        };
        if !goes_on {
            self.recover();
        }
    }
}

/// Returns how many times it recovered from a log.
fn simulate(seed: u64) -> usize {
    let mut random = Rng::with_seed(seed);
    let disk = Disk::new(random.fork(), History::default());
    let store = disk.store().unwrap();
    let mut run = Run { disk, store, random, model: Model::new(), maybe: None, logs_recovered: 0 };
    (0..STEPS).for_each(|_| run.step());
    run.disk.strike(Mishap::PowerLoss);
    run.recover();
    run.logs_recovered
}

#[test]
fn every_commit_is_whole_and_none_that_was_acknowledged_is_lost() {
    let outcomes = super::seeds().map(|seed| (seed, catch_unwind(|| simulate(seed))));
    let (passed, failed): (Vec<_>, Vec<_>) = outcomes.partition(|(_, outcome)| outcome.is_ok());
    assert_eq!(Vec::from_iter(failed.iter().map(|it| it.0)), [0; 0], "these seeds failed");
    let recovered: usize = passed.iter().flat_map(|(_, outcome)| outcome).sum();
    assert!(recovered >= passed.len(), "only {recovered} logs were recovered");
}
