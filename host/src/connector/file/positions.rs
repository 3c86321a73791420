//! The positions of a source's files, and which of them have yet to be stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use super::position::{Inode, Position, State};

#[derive(Default)]
pub struct Positions {
    by_name: BTreeMap<String, Position>,
    /// The name under which each file was last read, where inodes are unique.
    by_inode: HashMap<Inode, String>,
    changed: BTreeSet<String>,
}

impl Positions {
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
