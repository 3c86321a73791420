//! Puts rows into a partition's log and takes them out, and says when the log can be cut short.
//!
//! A checkpoint is a pass that writes every live row again, a little at a time between commits.
//! Once it is through, the log from its start gives every row. One that is cut off has done no
//! harm, as it only repeats what the log already said.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::commit_log::Entry;
use crate::engine::rows::{NodeId, RowKey, Rows, Stored, Table};
use crate::message::{Malformed, Millis};
use crate::store::{Changes, Store};

/// A checkpoint is due when the log is twice the size of the live rows, and this much more.
const SLACK_BYTES: u64 = 256 << 10;
/// They begin at least this far apart, unless the log has grown by `HASTE_BYTES` meanwhile.
const INTERVAL_MILLIS: Millis = 2000;
const HASTE_BYTES: u64 = 32 << 20;
/// What a message, or a row, takes beyond its bytes.
const MESSAGE_BYTES: u64 = 128;
const ROW_BYTES: u64 = 16;
/// The least that a pass writes in its turn.
const STRIDE_BYTES: usize = 512 << 10;

/// A row's key, and its length unless it is deleted. Its bytes follow.
type RowHead = (NodeId, u8, u64, Option<usize>);

#[derive(Default)]
pub struct Checkpoints {
    /// The size of each live row.
    sizes: HashMap<RowKey, u64>,
    live: u64,
    /// What the log has grown by since the latest pass began.
    logged: u64,
    began: Millis,
    /// During a pass, the rows that have not been written since it began.
    stale: Option<BTreeSet<RowKey>>,
    /// The size of the commit that the pass has yet to keep up with.
    owed: usize,
}

impl Checkpoints {
    /// Counts a message of the stream.
    pub fn count(&mut self, bytes: usize) {
        self.logged += bytes as u64 + MESSAGE_BYTES;
    }

    /// Applies a commit that was read from the log.
    pub fn replay(&mut self, mut commit: &[u8], rows: &mut dyn Rows) -> Stored<()> {
        self.count(commit.len());
        while !commit.is_empty() {
            let ((node, table, number, len), rest) =
                postcard::take_from_bytes::<RowHead>(commit).map_err(Malformed::from)?;
            let key = Table::numbered(table).ok_or(Malformed)?.row(node, number);
            let bytes;
            (bytes, commit) = rest.split_at_checked(len.unwrap_or(0)).ok_or(Malformed)?;
            self.note(key, len);
            match len {
                Some(_) => rows.put(key, bytes.to_vec()),
                None => rows.delete(key),
            }
        }
        Ok(())
    }

    pub fn encode(&mut self, changes: &Changes) -> Entry {
        let mut rows = Vec::with_capacity(changes.bytes() + 256);
        changes.visit(|key, bytes| {
            // Many a row is deleted before it was ever committed.
            if bytes.is_some() || self.sizes.contains_key(&key) {
                self.write(key, bytes, &mut rows);
            }
        });
        self.count(rows.len());
        self.owed = rows.len().max(1);
        Entry { rows, ..Entry::default() }
    }

    /// Whether a pass goes before the next commit, so that a busy partition gets through it.
    pub fn has_turn(&self, now: Millis) -> bool {
        self.owed > 0 && (self.stale.is_some() || self.is_due(now))
    }

    fn is_due(&self, now: Millis) -> bool {
        let spare = self.logged.saturating_sub(2 * self.live);
        spare > HASTE_BYTES
            || (spare > SLACK_BYTES && now.abs_diff(self.began) >= INTERVAL_MILLIS as u64)
    }

    /// The next rows of a pass, if one is under way or due. `store` has every commit so far.
    pub fn poll_pass(&mut self, store: &Store, now: Millis) -> Stored<Option<Entry>> {
        let mut entry = Entry::default();
        if self.stale.is_none() {
            if !self.is_due(now) {
                return Ok(None);
            }
            self.stale = Some(self.sizes.keys().copied().collect());
            (self.logged, self.began, entry.begins_checkpoint) = (0, now, true);
        }
        let stride = std::mem::take(&mut self.owed).max(STRIDE_BYTES);
        while entry.rows.len() < stride
            && let Some(key) = self.stale.as_mut().and_then(BTreeSet::pop_first)
        {
            self.write(key, Some(&store.row(key)?.ok_or(Malformed)?), &mut entry.rows);
        }
        self.count(entry.rows.len());
        entry.ends_checkpoint = self.stale.take_if(|stale| stale.is_empty()).is_some();
        Ok(Some(entry))
    }

    fn write(&mut self, key: RowKey, bytes: Option<&[u8]>, out: &mut Vec<u8>) {
        let head: RowHead = (key.node, key.table as u8, key.number, bytes.map(<[u8]>::len));
        postcard::to_io(&head, &mut *out).expect("a vector takes any write");
        out.extend_from_slice(bytes.unwrap_or_default());
        self.note(key, head.3);
    }

    fn note(&mut self, key: RowKey, len: Option<usize>) {
        let size = len.map(|len| len as u64 + ROW_BYTES);
        let before = match size {
            Some(size) => self.sizes.insert(key, size),
            None => self.sizes.remove(&key),
        };
        self.live = self.live + size.unwrap_or(0) - before.unwrap_or(0);
        self.stale.iter_mut().for_each(|stale| _ = stale.remove(&key));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use super::*;
    use crate::store::WriteSet;

    fn recover(log: &[Vec<u8>]) -> (Checkpoints, Arc<Store>) {
        let store = Store::scratch(&std::env::temp_dir()).unwrap();
        let (mut checkpoints, mut write_set) =
            (Checkpoints::default(), WriteSet::new(store.clone()));
        log.iter().for_each(|commit| checkpoints.replay(commit, &mut write_set).unwrap());
        store.commit(&write_set.take()).unwrap();
        (checkpoints, store)
    }

    #[test]
    fn a_trimmed_log_gives_every_row_wherever_its_owner_dies_and_stays_short() {
        for seed in 0..4 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut log, mut model, mut start, mut trims) = (Vec::new(), BTreeMap::new(), 0, 0);
            let (mut checkpoints, mut store) = recover(&log);
            for now in (0..400).map(|step| step * 100) {
                if checkpoints.has_turn(now) {
                    let entry = checkpoints.poll_pass(&store, now).unwrap().unwrap();
                    start = if entry.begins_checkpoint { log.len() } else { start };
                    log.push(entry.rows);
                    if entry.ends_checkpoint {
                        log.drain(..start);
                        trims += 1;
                    }
                } else {
                    let mut write_set = WriteSet::new(store.clone());
                    let key = Table::Inbox.row(1, random.u64(..40));
                    let row =
                        (random.u8(..4) > 0).then(|| vec![now as u8; random.usize(..100_000)]);
                    match &row {
                        Some(bytes) => write_set.put(key, bytes.clone()),
                        None => write_set.delete(key),
                    }
                    model.insert(key, row);
                    let changes = write_set.take();
                    log.push(checkpoints.encode(&changes).rows);
                    store.commit(&changes).unwrap();
                }
                if random.u8(..30) == 0 {
                    (checkpoints, store) = recover(&log);
                    assert!(model.iter().all(|(key, row)| store.row(*key).unwrap() == *row));
                }
            }
            let size: usize = log.iter().map(Vec::len).sum();
            assert!(trims > 2 && size < 8 << 20, "seed {seed}: {trims} trims leave {size} bytes");
        }
    }
}
