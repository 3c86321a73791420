//! The open builds, in memory.

use std::collections::{BTreeMap, BinaryHeap};
use std::ops::{Index, IndexMut, Range};

use compact_str::CompactString;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::ending::Limit;
use super::gather::Coverage;
use super::journal::EventAddress;
use super::readiness::Tally;
use crate::engine::backlog::{NEVER, Seq};
use crate::engine::chain::Chain;
use crate::engine::roles::Event;
use crate::engine::slots::Slots;
use crate::message::{Id, Millis, Properties, PropertiesBuf};

/// A build's number, here, in the journal and in the builder. It is reused once the build ends.
pub(super) type Slot = u32;

#[derive(Debug)]
pub(super) struct Build {
    pub key: CompactString,
    /// Its product's id.
    pub id: Id,
    /// Counts up in the order that builds were opened.
    pub serial: u64,
    pub created: Millis,
    /// When `idle` counts from.
    pub updated: Millis,
    pub deadline: Millis,
    /// What set the deadline.
    pub limit: Limit,
    /// The time of its earliest entry among the timers.
    pub armed: Millis,
    pub history: SmallVec<[EventAddress; 3]>,
    pub tally: Tally,
    /// How many parts it would give up as scrap, and their size.
    pub parts: u32,
    pub bytes: u32,
    /// The journal chunk that holds its header. `None` while the header has to be written.
    pub header: Option<u64>,
    /// The generation of the builder that holds its state, or 0.
    pub warm: u32,
    /// The latest round that it had an event in.
    pub round: u32,
    /// It takes no more events in that round, as it is expected to end or has.
    pub closing: bool,
    /// It is known to have a part from a file.
    pub has_files: bool,
    pub extra: Option<Box<Extra>>,
}

/// What most builds do without.
#[derive(Debug, Default)]
pub(super) struct Extra {
    pub properties: PropertiesBuf,
    pub consumers: Option<Chain>,
    /// Its own builder plugin.
    pub builder: Option<String>,
    /// The messages that asked for its product.
    pub waiters: Vec<Seq>,
    /// How many parts came under each label, kept only for a predicate.
    pub labels: BTreeMap<CompactString, u32>,
    /// How many events its snapshot covers, or 0.
    pub snapshot: u32,
    pub snapshot_bytes: usize,
    /// It has been ready, and waits only for a replayed part.
    pub is_withheld: bool,
    /// One of its files that had not ended at the last look.
    pub awaited_file: Option<Id>,
    /// The version of a file that its parts were last found to agree with.
    pub revision: Option<Id>,
    pub coverage: Coverage,
    /// A command has extended it, and no limit ends it before this.
    pub extended: Option<Millis>,
}

impl Build {
    pub fn new(key: &str, id: Id, created: Millis) -> Self {
        Self {
            key: key.into(),
            id,
            serial: 0,
            created,
            updated: created,
            deadline: NEVER,
            limit: Limit::Ttl,
            armed: NEVER,
            history: SmallVec::new(),
            tally: Tally::default(),
            parts: 0,
            bytes: 0,
            header: None,
            warm: 0,
            round: 0,
            closing: false,
            has_files: false,
            extra: None,
        }
    }

    pub fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    pub fn properties(&self) -> Properties<'_> {
        self.extra.as_ref().map_or_else(Properties::default, |extra| extra.properties.view())
    }

    pub fn consumers(&self) -> Option<&Chain> {
        self.extra.as_ref()?.consumers.as_ref()
    }

    pub fn builder_name(&self) -> Option<&str> {
        self.extra.as_ref()?.builder.as_deref()
    }

    #[inline]
    pub fn extended(&self) -> Option<Millis> {
        self.extra.as_ref()?.extended
    }

    /// It changes with each part and property, and for each build of a key.
    pub fn version(&self) -> String {
        let id = self.id.child(Id::of(self.created.to_le_bytes()), self.history.len() as u64);
        format!("{:016x}", u128::from(id) as u64)
    }

    pub fn snapshot(&self) -> usize {
        self.extra.as_ref().map_or(0, |extra| extra.snapshot as usize)
    }

    /// About what it takes in the journal, or in a builder that keeps its parts.
    #[inline]
    pub fn weight(&self) -> u64 {
        Event::weight(self.history.len(), self.bytes as usize)
    }

    pub fn count_label(&mut self, label: &str) {
        *self.extra().labels.entry(label.into()).or_default() += 1;
    }
}

#[derive(Debug, Default)]
pub(super) struct Builds {
    slots: Slots<Build>,
    free: Vec<Slot>,
    /// The slots that were free at recovery, with the lowest last.
    gaps: Vec<Range<Slot>>,
    /// Each build's slot, with half the hash of its key so that growing reads no build.
    by_key: HashTable<(u32, Slot)>,
    next_serial: u64,
}

fn short_hash(key: Id) -> u32 {
    u128::from(key) as u32
}

fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// The least `max` of `all`, in order, in one pass that keeps no more than those.
pub(super) fn least<T: Ord>(all: impl Iterator<Item = T>, max: usize) -> Vec<T> {
    let mut kept = BinaryHeap::new();
    for item in all {
        if kept.len() < max {
            kept.push(item);
        } else if let Some(mut greatest) = kept.peek_mut().filter(|greatest| item < **greatest) {
            *greatest = item;
        }
    }
    kept.into_sorted_vec()
}

impl Builds {
    pub fn from_slots(slots: Slots<Build>) -> Self {
        let by_key = HashTable::with_capacity(slots.iter().count());
        let mut builds = Self { by_key, slots, ..Self::default() };
        let mut end = builds.slots.end();
        for (slot, build) in builds.slots.iter().rev() {
            builds.gaps.extend(Some(slot + 1..end).filter(|gap| !gap.is_empty()));
            end = slot;
            builds.next_serial = builds.next_serial.max(build.serial.saturating_add(1));
            let hash = short_hash(Id::of(&build.key));
            builds.by_key.insert_unique(spread(hash), (hash, slot), |it| spread(it.0));
        }
        builds.gaps.push(0..end);
        builds
    }

    fn take_gap(&mut self) -> Option<Slot> {
        self.gaps.pop_if(|gap| Range::is_empty(gap));
        self.gaps.last_mut()?.next()
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    /// No build has this serial number, or a greater one.
    pub fn next_serial(&self) -> u64 {
        self.next_serial
    }

    /// `key_id` is `Id::of(key)`.
    #[inline]
    pub fn find(&self, key: &str, key_id: Id) -> Option<Slot> {
        let hash = short_hash(key_id);
        self.by_key
            .find(spread(hash), |&(it, slot)| it == hash && self[slot].key == key)
            .map(|it| it.1)
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&Build> {
        self.slots.get(slot)
    }

    #[inline]
    pub fn get_mut(&mut self, slot: Slot) -> Option<&mut Build> {
        self.slots.get_mut(slot)
    }

    /// Whether the build that had this serial number and slot is still open.
    pub fn has(&self, serial: u64, slot: Slot) -> bool {
        self.get(slot).is_some_and(|build| build.serial == serial)
    }

    #[inline]
    pub fn insert(&mut self, mut build: Build, key_id: Id) -> Slot {
        build.serial = self.next_serial;
        self.next_serial += 1;
        let slot = self.free.pop().or_else(|| self.take_gap()).unwrap_or(self.slots.end());
        *self.slots.entry(slot) = Some(build);
        let hash = short_hash(key_id);
        self.by_key.insert_unique(spread(hash), (hash, slot), |it| spread(it.0));
        slot
    }

    /// Returns the build, and the id of its key.
    #[inline]
    pub fn remove(&mut self, slot: Slot) -> (Build, Id) {
        let build = self.slots.entry(slot).take().expect("the build is open");
        let key_id = Id::of(&build.key);
        let entry = self.by_key.find_entry(spread(short_hash(key_id)), |it| it.1 == slot);
        entry.expect("every open build is indexed").remove();
        self.free.push(slot);
        (build, key_id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &Build)> {
        self.slots.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Slot, &mut Build)> {
        self.slots.iter_mut()
    }

    /// The serial number and slot of each chosen build, oldest first.
    pub fn in_order(&self, mut chosen: impl FnMut(&Build) -> bool) -> Vec<(u64, Slot)> {
        let found = self.iter().filter(|(_, build)| chosen(build));
        let mut found: Vec<_> = found.map(|(slot, build)| (build.serial, slot)).collect();
        found.sort_unstable();
        found
    }
}

impl Index<Slot> for Builds {
    type Output = Build;

    #[inline]
    fn index(&self, slot: Slot) -> &Build {
        self.get(slot).expect("the build is open")
    }
}

impl IndexMut<Slot> for Builds {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut Build {
        self.get_mut(slot).expect("the build is open")
    }
}
