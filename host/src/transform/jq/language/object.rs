//! An object's fields, in order. Most objects are small and read once, so only large ones get an index.

use std::cell::OnceCell;
use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::Value;
use super::string::Text;

/// The most fields that are searched one by one.
const MAX_SEARCHED: usize = 48;

pub type Field = (Text, Value);

#[derive(Clone, Debug, Default)]
pub struct Object {
    fields: Vec<Field>,
    /// Has the [`bit`] of each name, so that a new name seldom needs a search.
    names: u64,
    index: OnceCell<Box<Index>>,
}

/// The position of each field, by its name.
#[derive(Clone, Debug, Default)]
struct Index {
    positions: HashTable<usize>,
    hasher: DefaultHashBuilder,
}

impl Index {
    fn add(&mut self, fields: &[Field], at: usize) {
        let hash = |at: &usize| self.hasher.hash_one(&*fields[*at].0);
        self.positions.insert_unique(hash(&at), at, hash);
    }
}

#[inline]
fn bit(name: &[u8]) -> u64 {
    let [first, last] = [name.first(), name.last()].map(|it| it.map_or(0, |it| usize::from(*it)));
    1 << ((11 * name.len() + 5 * first + last) % 64)
}

impl Object {
    pub fn with_capacity(fields: usize) -> Self {
        Self { fields: Vec::with_capacity(fields), ..Self::default() }
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn into_fields(self) -> Vec<Field> {
        self.fields
    }

    #[inline]
    pub fn position(&self, name: &[u8]) -> Option<usize> {
        if self.names & bit(name) == 0 {
            None
        } else if self.fields.len() <= MAX_SEARCHED {
            self.fields.iter().position(|field| *field.0 == *name)
        } else {
            self.look_up(name)
        }
    }

    fn look_up(&self, name: &[u8]) -> Option<usize> {
        let index = self.index.get_or_init(|| {
            let positions = HashTable::with_capacity(self.fields.capacity());
            let mut index = Box::new(Index { positions, ..Index::default() });
            (0..self.fields.len()).for_each(|at| index.add(&self.fields, at));
            index
        });
        index
            .positions
            .find(index.hasher.hash_one(name), |at| *self.fields[*at].0 == *name)
            .copied()
    }

    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<&Value> {
        Some(&self.fields[self.position(name)?].1)
    }

    pub fn value_mut(&mut self, at: usize) -> &mut Value {
        &mut self.fields[at].1
    }

    /// A name that it has keeps its place.
    #[inline]
    pub fn insert(&mut self, name: Text, value: Value) {
        if let Some(at) = self.position(&name) {
            self.fields[at].1 = value;
            return;
        }
        self.names |= bit(&name);
        self.fields.push((name, value));
        if let Some(index) = self.index.get_mut() {
            index.add(&self.fields, self.fields.len() - 1);
        }
    }

    pub fn remove(&mut self, at: usize) {
        self.fields.remove(at);
        if let Some(index) = self.index.get_mut() {
            index.positions.retain(|other| {
                let stays = *other != at;
                *other -= usize::from(*other > at);
                stays
            });
        }
    }

    pub fn retain(&mut self, keeps: impl Fn(&[u8]) -> bool) {
        self.fields.retain(|field| keeps(&field.0));
        self.index.take();
    }
}

impl FromIterator<Field> for Object {
    fn from_iter<I: IntoIterator<Item = Field>>(fields: I) -> Self {
        let fields = fields.into_iter();
        let mut object = Self::with_capacity(fields.size_hint().0);
        fields.for_each(|(name, value)| object.insert(name, value));
        object
    }
}
