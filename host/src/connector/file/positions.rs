//! The positions of a source's files, and which of them have yet to be stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use super::pass::PassStep;
use super::position::{Inode, Position, State};
use super::tracker::mend;
use crate::codec::{Page, Rules};
use crate::engine::roles::{Fault, Fetched};

/// The name of the position that outlasts all others, to show that something was once read.
const EVER_READ: &str = ".";
/// The name of the position that holds the notes of the tables that were read.
const NOTES: &str = "./notes";
/// The name of the position of a schedule that says when the source looks.
const SCHEDULE: &str = "./schedule";

#[derive(Default)]
pub struct Positions {
    by_name: BTreeMap<String, Position>,
    /// The name under which each file was last read, where inodes are unique.
    by_inode: HashMap<Inode, String>,
    changed: BTreeSet<String>,
    pub has_ever_read: bool,
}

impl Positions {
    /// Takes in what a source has stored. `claim` takes the rows that are claims, and returns `None`
    /// for any other.
    pub fn restore(
        stored: Vec<(String, Vec<u8>)>,
        rules: &Rules,
        mut claim: impl FnMut(&str, &[u8]) -> Option<postcard::Result<()>>,
    ) -> Result<Self, Fault> {
        let has_ever_read = stored.iter().any(|(name, _)| name != SCHEDULE);
        let (mut positions, mut notes) = (Self { has_ever_read, ..Self::default() }, Vec::new());
        for (name, bytes) in stored {
            let damaged = |_| {
                Fault::failed(format!(
                    "the stored position of {name} is damaged, or was left by another kind of \
                     source: give this source a new name"
                ))
            };
            match name.as_str() {
                EVER_READ | SCHEDULE => {}
                NOTES => notes = bytes,
                _ => match claim(&name, &bytes) {
                    Some(claimed) => claimed.map_err(damaged)?,
                    None => positions.add(&name, Position::decode(&bytes).map_err(damaged)?),
                },
            }
        }
        rules.notes.restore(&notes);
        Ok(positions)
    }

    /// Adds all that has changed to `fetched`. Returns whether the notes have, by which a file that
    /// is set aside may now be known as an export with no rows.
    pub fn hand_over(&mut self, rules: &Rules, fetched: &mut Fetched) -> bool {
        fetched.positions.extend(self.take_changed());
        if !self.has_ever_read && fetched.positions.iter().any(|(_, bytes)| bytes.is_some()) {
            self.has_ever_read = true;
            fetched.positions.push((EVER_READ.to_owned(), Some(Vec::new())));
        }
        let Some(notes) = rules.notes.take_changed() else { return false };
        fetched.positions.push((NOTES.to_owned(), Some(notes)));
        true
    }

    /// Takes the `position` that a pass has after `step`. Returns whether that is past the last one,
    /// which mends a file that is set aside.
    pub fn advance(
        &mut self,
        name: &str,
        mut position: Position,
        step: Option<PassStep>,
        page: &mut Page,
    ) -> Option<bool> {
        let earlier = self.get(name)?;
        let is_past =
            step == Some(PassStep::Drained) || position.cursor.offset > earlier.cursor.offset;
        position.is_set_aside = earlier.is_set_aside;
        if is_past {
            mend(name, &mut position, page);
        }
        self.put(name, position);
        Some(is_past)
    }

    pub fn get(&self, name: &str) -> Option<&Position> {
        self.by_name.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Position)> {
        self.by_name.iter()
    }

    pub fn starting_with(&self, start: &str) -> impl Iterator<Item = (&String, &Position)> {
        let from_start = self.by_name.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        from_start.take_while(move |(name, _)| name.starts_with(start))
    }

    pub fn name_of(&self, inode: Inode) -> Option<&String> {
        self.by_inode.get(&inode)
    }

    /// Adds one that need not be stored.
    pub fn add(&mut self, name: &str, position: Position) {
        self.forget(name);
        // A second link to a file must not take the place of the name that was read.
        if position.stamp.inode.is_unique() && position.state != State::New {
            self.by_inode.insert(position.stamp.inode, name.to_owned());
        } else if position.stamp.inode.is_unique() {
            self.by_inode.entry(position.stamp.inode).or_insert_with(|| name.to_owned());
        }
        self.by_name.insert(name.to_owned(), position);
    }

    pub fn put(&mut self, name: &str, position: Position) {
        self.add(name, position);
        self.changed.insert(name.to_owned());
    }

    pub fn update(&mut self, name: &str, change: impl FnOnce(&mut Position)) {
        if let Some(mut position) = self.forget(name) {
            change(&mut position);
            self.put(name, position);
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Position> {
        self.changed.insert(name.to_owned());
        self.forget(name)
    }

    fn forget(&mut self, name: &str) -> Option<Position> {
        let position = self.by_name.remove(name)?;
        if self.name_of(position.stamp.inode).is_some_and(|known| known == name) {
            self.by_inode.remove(&position.stamp.inode);
        }
        Some(position)
    }

    /// The bytes to store for each name whose position has changed.
    pub fn take_changed(&mut self) -> Vec<(String, Option<Vec<u8>>)> {
        let encode = |name: String| {
            let bytes = self.by_name.get(&name).map(Position::encode);
            (name, bytes)
        };
        std::mem::take(&mut self.changed).into_iter().map(encode).collect()
    }
}
