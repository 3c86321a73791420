//! Finds the pieces of rows by reading redb's pages directly, in the layout of its docs/design.md.
//!
//! redb refuses a damaged file whole, and checks a file only while nothing else uses it. The layout
//! is no part of its API, so Cargo.toml pins its release.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use redb::StorageBackend;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128;

use crate::store::opening::Opening;

const PAGE_BYTES: usize = 4096;
const REGION_BYTES: u64 = 4 << 30;
/// Well past the largest page that pieces can fill.
const MAX_PAGE_BYTES: usize = 1 << 20;
const KEY_BYTES: usize = size_of::<u128>();
const LEAF: u8 = 1;
const BRANCH: u8 = 2;

/// Where a piece is in the file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub offset: u64,
    pub len: usize,
}

/// A page's number, and its checksum.
#[derive(Clone, Copy)]
pub(in crate::store) struct Link(u64, u128);

#[derive(Default)]
pub(super) struct Pieces {
    /// A piece in doubt has every version that the file still holds, damaged or outdated.
    pub found: BTreeMap<u128, SmallVec<[Extent; 1]>>,
    /// The keys that no sound page speaks for.
    pub doubtful: Vec<RangeInclusive<u128>>,
    pub damage: Vec<String>,
}

fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn u128_at(bytes: &[u8], at: usize) -> Option<u128> {
    bytes_at(bytes, at).map(u128::from_le_bytes)
}

fn count_of(page: &[u8], kind: u8) -> Option<usize> {
    let count = u16::from_le_bytes(bytes_at(page, 2)?);
    (page[0] == kind && count > 0).then_some(count.into())
}

/// Where a leaf's keys and values are. Keys of one `width` have no list of their ends.
fn entries(page: &[u8], width: Option<usize>) -> Option<Vec<(Range<usize>, Range<usize>)>> {
    let count = count_of(page, LEAF)?;
    let listed = |index: usize| Some(u32::from_le_bytes(bytes_at(page, 4 + 4 * index)?) as usize);
    let skipped = if width.is_some() { 0 } else { count };
    let keys = 4 + 4 * (skipped + count);
    let key_end = |index: usize| width.map_or(listed(index), |it| Some(keys + it * (index + 1)));
    let (mut key, mut value) = (0..keys, 0..key_end(count - 1)?);
    let entry = |index| {
        (key, value) = (key.end..key_end(index)?, value.end..listed(skipped + index)?);
        Some((key.clone(), value.clone()))
    };
    (0..count).map(entry).collect()
}

impl Link {
    fn at(bytes: &[u8], at: usize) -> Option<Self> {
        Some(Self(u64::from_le_bytes(bytes_at(bytes, at)?), u128_at(bytes, at + 8)?))
    }

    /// The root of the latest commit's list of tables.
    pub fn of_header(file: &dyn StorageBackend) -> Option<Self> {
        let mut header = [0; 320];
        file.read(0, &mut header).ok()?;
        let slot = &header[64 + 128 * usize::from(header[9] & 1)..][..128];
        Self::at(slot, 8).filter(|_| u128_at(slot, 112) == Some(xxh3_128(&slot[..112])))
    }

    fn extent(self) -> Extent {
        let order = self.0 >> 59;
        let (region, index) = (self.0 >> 20 & 0xf_ffff, self.0 & (0xf_ffff >> order));
        let len = PAGE_BYTES << order;
        Extent { offset: PAGE_BYTES as u64 + region * REGION_BYTES + index * len as u64, len }
    }

    fn vouches_for(self, page: &[u8], end: usize) -> bool {
        page.get(..end).is_some_and(|used| xxh3_128(used) == self.1)
    }
}

pub(super) struct Pages {
    pub file: Opening,
    pub len: u64,
}

impl Pages {
    /// As much of `extent` as the file has.
    pub fn read(&self, Extent { offset, len }: Extent) -> Option<Vec<u8>> {
        let left = self.len.checked_sub(offset).filter(|_| len <= MAX_PAGE_BYTES)?;
        let mut bytes = vec![0; left.min(len as u64) as usize];
        self.file.read(offset, &mut bytes).ok().map(|()| bytes)
    }

    pub fn pieces(&self, tables: Option<Link>) -> Pieces {
        let mut pieces = Pieces::default();
        let mut due = Vec::new();
        match tables.and_then(|tables| self.root_of_rows(tables)) {
            Some(root) => due.extend(root.map(|root| (root, 0..=u128::MAX))),
            None => {
                pieces.doubtful.push(0..=u128::MAX);
                pieces.damage.push("the way to the latest commit is damaged or cut off".into());
            }
        }
        while let Some((link, keys)) = due.pop() {
            let page = self.read(link.extent()).unwrap_or_default();
            if let Some(children) = children(&page, link, &keys) {
                due.extend(children.into_iter().rev());
            } else if let Some(entries) = sound_leaf(&page, link, Some(KEY_BYTES)) {
                pieces.add(&page, link.extent().offset, entries, false);
            } else {
                let offset = link.extent().offset;
                let fate = if offset < self.len { "damaged" } else { "past the end of the file" };
                pieces.damage.push(format!("the page at byte {offset} is {fate}"));
                pieces.doubtful.push(keys);
            }
        }
        if !pieces.doubtful.is_empty() {
            self.search(&mut pieces);
        }
        pieces
    }

    /// The inner `None` is an empty table.
    fn root_of_rows(&self, tables: Link) -> Option<Option<Link>> {
        let page = self.read(tables.extent())?;
        let is_rows = |key: &Range<usize>| page.get(key.clone()) == Some(b"rows");
        let (_, table) = sound_leaf(&page, tables, None)?.into_iter().find(|it| is_rows(&it.0))?;
        let table = page.get(table)?;
        if *table.get(9)? == 0 { Some(None) } else { Link::at(table, 10).map(Some) }
    }

    /// Looks through the whole file for leaves with keys that are in doubt.
    fn search(&self, pieces: &mut Pieces) {
        for offset in (0..self.len).step_by(PAGE_BYTES).skip(1) {
            let head = self.read(Extent { offset, len: 4 }).unwrap_or_default();
            let Some(count) = count_of(&head, LEAF) else { continue };
            let page = self.read(Extent { offset, len: 4 + (4 + KEY_BYTES) * count });
            let page = page.unwrap_or_default();
            pieces.add(&page, offset, entries(&page, Some(KEY_BYTES)).unwrap_or_default(), true);
        }
    }
}

fn sound_leaf(
    page: &[u8],
    link: Link,
    width: Option<usize>,
) -> Option<Vec<(Range<usize>, Range<usize>)>> {
    entries(page, width).filter(|all| all.last().is_some_and(|it| link.vouches_for(page, it.1.end)))
}

/// A sound branch's children, each with the keys that it may hold.
fn children(
    page: &[u8],
    link: Link,
    keys: &RangeInclusive<u128>,
) -> Option<Vec<(Link, RangeInclusive<u128>)>> {
    let count = count_of(page, BRANCH)?;
    let (numbers, bounds) = (8 + 16 * (count + 1), 8 + 24 * (count + 1));
    link.vouches_for(page, bounds + KEY_BYTES * count).then_some(())?;
    let mut first = *keys.start();
    let child = |index| {
        let number = u64::from_le_bytes(bytes_at(page, numbers + 8 * index)?);
        let bound = (index < count).then(|| u128_at(page, bounds + KEY_BYTES * index));
        let last = bound.unwrap_or(Some(*keys.end()))?;
        let first = std::mem::replace(&mut first, last.saturating_add(1));
        Some((Link(number, u128_at(page, 8 + 16 * index)?), first..=last))
    };
    (0..=count).map(child).collect()
}

impl Pieces {
    /// Whether any of `keys` is in doubt. The doubtful ranges are in order.
    pub fn doubts(&self, keys: &RangeInclusive<u128>) -> bool {
        let next = self.doubtful.partition_point(|doubtful| doubtful.end() < keys.start());
        self.doubtful.get(next).is_some_and(|doubtful| doubtful.start() <= keys.end())
    }

    fn add(
        &mut self,
        page: &[u8],
        offset: u64,
        entries: Vec<(Range<usize>, Range<usize>)>,
        only_doubtful: bool,
    ) {
        for (key, value) in entries {
            let is_wanted = |key: &u128| !only_doubtful || self.doubts(&(*key..=*key));
            if let Some(key) = u128_at(page, key.start).filter(is_wanted) {
                let extent = Extent { offset: offset + value.start as u64, len: value.len() };
                self.found.entry(key).or_default().push(extent);
            }
        }
    }
}
