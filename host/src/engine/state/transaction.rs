//! What the messages of one task read and write, before any of it is stored.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytesize::ByteSize;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::State;
use super::layout::{Bucket, Entry, row_of};
use crate::engine::roles::Fault;
use crate::engine::rows::{NodeId, Rows, StateRows, StoreError, Stored, Table};
use crate::engine::settings::{StateScope, StateSettings};
use crate::message::{Batch, Millis};

const MAX_NAME_BYTES: usize = 1 << 10;
const MAX_VALUE_BYTES: usize = 1 << 20;
const MAX_MESSAGE_BYTES: u64 = 16 << 20;
/// Past this, a task's other messages that write are left to the next.
const MAX_TASK_BYTES: u64 = 16 << 20;

/// A key and a name that the task has written to.
#[derive(Debug)]
struct Slot {
    key: Box<str>,
    name: Box<str>,
    stored_size: u64,
    latest: Option<usize>,
}

#[derive(Debug)]
struct Write {
    message: usize,
    slot: usize,
    /// `None` deletes.
    value: Option<Vec<u8>>,
    expires: Option<Millis>,
    /// The write to the same slot that it replaces.
    earlier: Option<usize>,
    /// By how much it and all before it make the state grow.
    growth: i64,
    /// The size of those writes.
    written: u64,
}

/// What a task's messages have written, in order.
#[derive(Debug, Default)]
pub struct Writes {
    pub(super) clears: u64,
    slots: Vec<Slot>,
    writes: Vec<Write>,
}

impl Writes {
    pub fn has_any_of(&self, message: usize) -> bool {
        self.writes.binary_search_by_key(&message, |write| write.message).is_ok()
    }

    /// Each key and name, with what the last of the messages that pass has left there.
    pub(super) fn latest(
        &self,
        passes: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = (&str, &str, Option<Entry<'_>>)> {
        self.slots.iter().filter_map(move |slot| {
            let mut history = std::iter::successors(slot.latest, |&at| self.writes[at].earlier);
            let at = history.find(|&at| passes(self.writes[at].message))?;
            Some((&*slot.key, &*slot.name, self.entry(at)))
        })
    }

    fn entry(&self, write: usize) -> Option<Entry<'_>> {
        let Write { slot, value, expires, .. } = &self.writes[write];
        let Slot { key, name, .. } = &self.slots[*slot];
        Some(Entry { key, name, value: value.as_deref()?, expires: *expires })
    }

    fn size_in(&self, slot: usize) -> u64 {
        let Slot { latest, stored_size, .. } = self.slots[slot];
        latest.map_or(stored_size, |at| self.entry(at).map_or(0, |entry| entry.size()))
    }

    /// The growth and the size of the writes of the messages before `message`.
    fn before(&self, message: usize) -> (i64, u64) {
        let end = self.writes.partition_point(|write| write.message < message);
        self.writes[..end].last().map_or((0, 0), |write| (write.growth, write.written))
    }
}

struct Open {
    rows: Arc<dyn StateRows>,
    node: NodeId,
    generation: Millis,
    settings: StateSettings,
    /// How much the state may grow. It is below 0 once the limit has been lowered.
    capacity: i64,
    now: Millis,
    made: Writes,
    /// The slots, by `address`.
    slots: HashMap<Vec<u8>, usize>,
    /// The key and name in hand, as one string.
    address: Vec<u8>,
    /// The address last read from the store, and the size there. A write mostly follows its read.
    last_read: (Vec<u8>, u64),
    /// The messages that have broken a limit.
    faults: BTreeMap<usize, Fault>,
    failure: Option<StoreError>,
}

/// A task's view of its stage's state. Its clones share everything.
#[derive(Clone)]
pub struct Transaction {
    open: Arc<Mutex<Open>>,
    batch: Arc<Batch>,
    /// The index in `batch` of the message that its methods call 0.
    offset: usize,
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transaction")
    }
}

impl State {
    /// The transaction has no messages until it is [given](Transaction::over) some.
    pub fn begin(&self, settings: StateSettings, now: Millis, rows: &dyn Rows) -> Transaction {
        let open = Open {
            rows: rows.state_rows(),
            node: self.node,
            generation: self.totals.generation,
            settings,
            capacity: settings.max_bytes as i64 - self.totals.bytes as i64,
            now,
            made: Writes { clears: self.clears, ..Writes::default() },
            slots: HashMap::new(),
            address: Vec::new(),
            last_read: Default::default(),
            faults: BTreeMap::new(),
            failure: None,
        };
        Transaction { open: Arc::new(Mutex::new(open)), batch: Arc::default(), offset: 0 }
    }
}

/// What a handler calls. `index` must never go down within one call of the handler. An error means
/// that the store has failed, and the handler should give up.
impl Transaction {
    pub fn get(&self, index: usize, name: &str) -> Stored<Option<Vec<u8>>> {
        let (open, message) = (&mut *self.open.lock(), self.offset + index);
        let Some(key) = open.admit(message, self.batch.get(message).key, name) else {
            return Ok(None);
        };
        let now = open.now;
        let alive = |entry: Entry<'_>| (entry.expiry() > now).then(|| entry.value.to_vec());
        match open.slots.get(&open.address).and_then(|&slot| open.made.slots[slot].latest) {
            Some(write) => Ok(open.made.entry(write).and_then(alive)),
            None => open.read(key, name, alive),
        }
    }

    pub fn set(&self, index: usize, name: &str, value: Vec<u8>, ttl_ms: Option<u64>) -> Stored<()> {
        let (open, message) = (&mut *self.open.lock(), self.offset + index);
        let expires = ttl_ms.map(|ttl| open.now.saturating_add_unsigned(ttl));
        open.write(message, self.batch.get(message).key, name, Some(value), expires)
    }

    pub fn delete(&self, index: usize, name: &str) -> Stored<()> {
        let message = self.offset + index;
        self.open.lock().write(message, self.batch.get(message).key, name, None, None)
    }
}

/// What a worker calls.
impl Transaction {
    /// No other open transaction may have a message of the same scope as one in `batch`.
    pub fn over(self, batch: Arc<Batch>) -> Self {
        Self { batch, ..self }
    }

    /// The same, for the slice of its messages that starts at `start`.
    pub fn slice(&self, start: usize) -> Self {
        Self { offset: self.offset + start, ..self.clone() }
    }

    /// Undoes what its messages have done.
    pub fn roll_back(&self) {
        let Open { made, faults, .. } = &mut *self.open.lock();
        while let Some(write) = made.writes.pop_if(|write| write.message >= self.offset) {
            made.slots[write.slot].latest = write.earlier;
        }
        faults.split_off(&self.offset);
    }

    /// Its messages that have broken a limit, and must fail whatever their handler says.
    pub fn faults(&self) -> BTreeMap<u32, Fault> {
        let open = self.open.lock();
        let faults = open.faults.range(self.offset..);
        faults.map(|(message, fault)| ((message - self.offset) as u32, fault.clone())).collect()
    }

    pub fn has_failed(&self) -> bool {
        self.open.lock().failure.is_some()
    }

    pub fn end(self) -> Stored<Writes> {
        let mut open = self.open.lock();
        open.failure.take().map_or_else(|| Ok(std::mem::take(&mut open.made)), Err)
    }
}

impl Open {
    fn fail(&mut self, message: usize, fault: Fault) {
        self.faults.entry(message).or_insert(fault);
    }

    /// Takes `name` in hand, and returns the key that it is under, unless the message must fail.
    fn admit<'a>(&mut self, message: usize, key: &'a str, name: &str) -> Option<&'a str> {
        let key = if self.settings.scope == StateScope::Key { key } else { "" };
        let error = if self.settings.scope == StateScope::Key && key.is_empty() {
            "it has no key, and the stage has `state = \"key\"`; give it one before the stage, or \
             use `state = \"stage\"`"
                .to_owned()
        } else if name.len() > MAX_NAME_BYTES {
            format!("a name in the state has at most 1 KiB, and `{name:.40}…` has more")
        } else {
            self.address.clear();
            // No text has the byte 0xFF.
            self.address.extend(key.bytes().chain([0xFF]).chain(name.bytes()));
            return Some(key);
        };
        self.fail(message, Fault::failed(error));
        None
    }

    /// What `look` makes of the stored entry of the name in hand.
    fn read<T>(
        &mut self,
        key: &str,
        name: &str,
        look: impl FnOnce(Entry<'_>) -> Option<T>,
    ) -> Stored<Option<T>> {
        let row = self.rows.row(Table::State.row(self.node, row_of(key, name)));
        let found = row.and_then(|row| {
            let entries = Bucket::entries(row.as_deref().unwrap_or_default(), self.generation)?;
            let entry = entries.into_iter().find(|it| (it.key, it.name) == (key, name));
            self.last_read.0.clone_from(&self.address);
            self.last_read.1 = entry.map_or(0, |entry| entry.size());
            Ok(entry.and_then(look))
        });
        found.inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn write(
        &mut self,
        message: usize,
        key: &str,
        name: &str,
        value: Option<Vec<u8>>,
        expires: Option<Millis>,
    ) -> Stored<()> {
        let is_failing = self.faults.contains_key(&message);
        let Some(key) = self.admit(message, key, name).filter(|_| !is_failing) else {
            return Ok(());
        };
        let slot = self.slot(key, name)?;
        let cost = Entry { key, name, value: value.as_deref().unwrap_or_default(), expires }.size();
        let grows = if value.is_some() { cost as i64 } else { 0 } - self.made.size_in(slot) as i64;
        let (growth, written) = self.made.before(usize::MAX);
        let (growth, written) = (growth + grows, written + cost);
        let (_, by_others) = self.made.before(message);

        let fault = if value.as_ref().is_some_and(|value| value.len() > MAX_VALUE_BYTES) {
            Fault::failed(format!(
                "a value in the state has at most 1 MiB, and `{name:.40}` would have more; spread \
                 it over several names"
            ))
        } else if written - by_others > MAX_MESSAGE_BYTES {
            Fault::failed(
                "one message can write at most 16 MiB of state; split it before the stage",
            )
        } else if by_others > MAX_TASK_BYTES {
            Fault::deferred()
        } else if grows > 0 && growth > self.capacity {
            Fault::unavailable(format!(
                "the stage's state has reached its `max_state` of {}; raise that, give names a \
                 time to live, or run `host state clear`",
                ByteSize(self.settings.max_bytes)
            ))
        } else {
            let earlier = self.made.slots[slot].latest.replace(self.made.writes.len());
            self.made.writes.push(Write {
                message,
                slot,
                value,
                expires,
                earlier,
                growth,
                written,
            });
            return Ok(());
        };
        self.fail(message, fault);
        Ok(())
    }

    /// The slot of the name in hand.
    fn slot(&mut self, key: &str, name: &str) -> Stored<usize> {
        if let Some(&slot) = self.slots.get(&self.address) {
            return Ok(slot);
        }
        if self.last_read.0 != self.address {
            self.read(key, name, |_| Some(()))?;
        }
        let (slot, stored_size) = (self.made.slots.len(), self.last_read.1);
        self.made.slots.push(Slot {
            key: key.into(),
            name: name.into(),
            stored_size,
            latest: None,
        });
        self.slots.insert(self.address.clone(), slot);
        Ok(slot)
    }
}
