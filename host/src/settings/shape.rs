//! The kinds of value that settings have, and which parts of a document they make secret.

use toml::de::DeValue;

use super::error::closest;
use super::key::{Keys, Setting, is_same_list};
use super::value::Value;

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Any,
    Text,
    Flag,
    False,
    Word(&'static str),
    Duration,
    Size,
    Number(u64, u64),
    Choice(&'static dyn Words),
    /// A list, or its one item alone.
    List(&'static Shape),
    /// A table whose keys the user chooses.
    Map(&'static Shape),
    Table(Keys),
    /// A table whose keys come from several lists.
    Groups(fn() -> Vec<Group>),
    Either(&'static [Shape]),
    /// A shape that holds itself, under its name in the schema's definitions.
    Named(&'static str, &'static Shape),
}

#[derive(Clone, Copy)]
pub(crate) struct Group {
    /// The key that chooses the connector which these belong to, if they belong to one.
    pub connector: Option<&'static str>,
    pub keys: Keys,
}

impl Group {
    pub fn common(lists: &[Keys]) -> Vec<Self> {
        lists.iter().map(|&keys| Self { connector: None, keys }).collect()
    }
}

pub(crate) trait Words: Sync {
    fn words(&self) -> Vec<&'static str>;
}

impl<T: Sync, const N: usize> Words for [(&'static str, T); N] {
    fn words(&self) -> Vec<&'static str> {
        self.iter().map(|(word, _)| *word).collect()
    }
}

impl Shape {
    pub const TEXTS: Self = Self::List(&Self::Text);

    /// The shapes that a value or its items can have, with lists and alternatives taken apart.
    fn alternatives(self) -> Vec<Self> {
        match self {
            Self::List(shape) | Self::Named(_, shape) => shape.alternatives(),
            Self::Either(shapes) => shapes.iter().flat_map(|shape| shape.alternatives()).collect(),
            _ => vec![self],
        }
    }

    /// The keys that it has as a table.
    pub fn groups(self) -> Vec<Group> {
        let own = |shape| match shape {
            Self::Table(keys) => Group::common(&[keys]),
            Self::Groups(groups) => groups(),
            _ => Vec::new(),
        };
        self.alternatives().into_iter().flat_map(own).collect()
    }

    pub fn settings(self) -> impl Iterator<Item = &'static Setting> {
        self.groups().into_iter().flat_map(|group| group.keys).map(|key| key.setting())
    }

    /// The shapes of its values, as a table whose keys the user chooses.
    fn entries(self) -> impl Iterator<Item = Self> {
        self.alternatives().into_iter().filter_map(|shape| match shape {
            Self::Map(entry) => Some(*entry),
            Self::Any => Some(Self::Any),
            _ => None,
        })
    }

    /// Every list of keys in it, at any depth, once.
    pub fn all_keys(self) -> Vec<Keys> {
        let (mut lists, mut pending) = (Vec::<Keys>::new(), vec![self]);
        while let Some(shape) = pending.pop() {
            pending.extend(shape.entries().filter(|entry| !matches!(entry, Self::Any)));
            for Group { keys, .. } in shape.groups() {
                if !lists.iter().any(|seen| is_same_list(seen, keys)) {
                    lists.push(keys);
                    pending.extend(keys.iter().map(|key| key.setting().shape));
                }
            }
        }
        lists
    }
}

/// What is known of a kind of document before it is read.
pub(crate) struct Vocabulary {
    pub root: Shape,
    /// The keys that belong above the first table.
    pub top_level: Keys,
    /// The keys that are known by name, wherever they stand.
    pub keys: Vec<Keys>,
}

impl Vocabulary {
    pub const EMPTY: Self = Self { root: Shape::Any, top_level: &[], keys: Vec::new() };

    /// Whether every key of this name is secret, or none is. Is `None` if neither holds.
    pub(super) fn is_secret(&self, name: &str) -> Option<bool> {
        let settings = self.keys.iter().copied().flatten().map(|key| key.setting());
        let mut secrecy = settings.filter(|it| it.name == name).map(|it| it.is_secret.is_some());
        secrecy.next().filter(|first| secrecy.all(|other| other == *first))
    }

    /// Keeps what is secret or unknown in `value`, which has one of `shapes`, out of errors.
    pub(super) fn hide_secrets(&self, value: Value, shapes: &[Shape]) {
        match value.raw() {
            // A URL may have a password, or a token in its path or query.
            DeValue::String(text) if text.contains("://") => value.hide(),
            // Text in place of a table of secrets is most likely one of them.
            DeValue::String(_)
                if shapes.iter().flat_map(|it| it.settings()).any(|it| it.is_secret.is_some()) =>
            {
                value.hide()
            }
            DeValue::Array(_) => {
                value.children().into_iter().for_each(|item| self.hide_secrets(item, shapes));
            }
            DeValue::Table(_) => self.hide_in_table(value, shapes),
            _ => {}
        }
    }

    fn hide_in_table(&self, table: Value, shapes: &[Shape]) {
        let settings = Vec::from_iter(shapes.iter().flat_map(|shape| shape.settings()));
        let names = Vec::from_iter(settings.iter().map(|setting| setting.name));
        let entries = Vec::from_iter(shapes.iter().flat_map(|shape| shape.entries()));
        for child in table.children() {
            // A misspelt key is as secret as the one that was meant.
            let name = match names.contains(&child.key) || !entries.is_empty() {
                true => child.key,
                false => closest(child.key, &names).unwrap_or(child.key),
            };
            let declared = Vec::from_iter(settings.iter().filter(|it| it.name == name));
            let is_hidden = if !declared.is_empty() {
                declared.iter().filter_map(|it| it.is_secret).any(|is_secret| is_secret(child))
            } else if entries.is_empty() {
                self.is_secret(name) != Some(false)
            } else {
                !child.raw().is_table() && self.is_secret(name) == Some(true)
            };
            if is_hidden {
                child.hide();
            } else if declared.is_empty() {
                self.hide_secrets(child, &entries);
            } else {
                self.hide_secrets(child, &Vec::from_iter(declared.iter().map(|it| it.shape)));
            }
        }
    }
}
