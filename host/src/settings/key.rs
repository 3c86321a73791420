//! A setting is declared once, as a [`Key`]. Its reader, its schema, whether it is secret and its
//! row in the manual all come from that.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::document;
use super::shape::{Shape, Vocabulary};
use super::value::{Table, Value};
use super::variables::Variable;
use crate::message::field::FieldPath;

/// Declares keys, and a list of them under the first name.
macro_rules! keys {
    ($list_vis:vis $list:ident: $($vis:vis $name:ident: $type:ty = $key:expr;)*) => {
        $($vis static $name: $crate::settings::Key<$type> = $key;)*
        $list_vis static $list: $crate::settings::Keys = &[$(&$name),*];
    };
}
pub(crate) use keys;

pub(crate) type Keys = &'static [&'static dyn AnyKey];

/// A key, whatever the type of its value.
pub(crate) trait AnyKey: Sync {
    fn setting(&self) -> &Setting;
}

pub(crate) struct Setting {
    pub name: &'static str,
    pub shape: Shape,
    pub when_absent: WhenAbsent,
    /// One or more sentences of Markdown.
    pub doc: &'static str,
    /// Says whether a value must be kept out of errors.
    pub is_secret: Option<fn(Value) -> bool>,
}

#[derive(Clone, Copy)]
pub(crate) enum WhenAbsent {
    Nothing,
    /// A mistake, with this fix.
    Required(&'static str),
    /// This value, as a config would write it, less any quotes.
    Default(&'static str),
    /// What these words say.
    Described(&'static str),
}

/// `T` is `()` for a key whose value is taken with [`Key::get`], as reading it needs more context.
pub(crate) struct Key<T: 'static = ()> {
    setting: Setting,
    reader: Reader<T>,
}

enum Reader<T: 'static> {
    Plain(fn(Value) -> Option<T>),
    Parsed(fn(&str) -> Result<T, String>),
    Bounded(fn(Value, RangeInclusive<u64>) -> Option<T>, u64, u64),
    Choice(&'static [(&'static str, T)]),
}

impl<T: Sync> AnyKey for Key<T> {
    fn setting(&self) -> &Setting {
        &self.setting
    }
}

impl Key {
    pub const fn raw(name: &'static str, shape: Shape) -> Self {
        Self::new(name, shape, |_| Some(()))
    }
}

impl Key<String> {
    pub const fn text(name: &'static str) -> Self {
        Self::new(name, Shape::Text, |value| value.text())
    }
}

impl Key<Vec<String>> {
    /// At least one text, and none twice.
    pub const fn texts(name: &'static str) -> Self {
        Self::new(name, Shape::TEXTS, |value| Some(distinct(value.some_items(), Value::text)))
    }
}

impl Key<FieldPath> {
    pub const fn field(name: &'static str) -> Self {
        Self::new(name, Shape::Text, |value| value.field())
    }
}

impl Key<bool> {
    pub const fn flag(name: &'static str) -> Self {
        Self::new(name, Shape::Flag, |value| value.flag())
    }
}

impl Key<Duration> {
    pub const fn duration(name: &'static str) -> Self {
        Self::new(name, Shape::Duration, |value| value.duration())
    }
}

impl<T: TryFrom<u64>> Key<T> {
    pub const fn number(name: &'static str, least: u64, most: u64) -> Self {
        let reader = Reader::Bounded(|value, range| value.number(range), least, most);
        Self::with_reader(name, Shape::Number(least, most), reader)
    }

    pub const fn size(name: &'static str, least: u64, most: u64) -> Self {
        let reader = Reader::Bounded(|value, range| value.size(range), least, most);
        Self::with_reader(name, Shape::Size, reader)
    }
}

impl<T> Key<T> {
    const fn with_reader(name: &'static str, shape: Shape, reader: Reader<T>) -> Self {
        let when_absent = WhenAbsent::Nothing;
        Self { setting: Setting { name, shape, when_absent, doc: "", is_secret: None }, reader }
    }

    pub const fn new(name: &'static str, shape: Shape, read: fn(Value) -> Option<T>) -> Self {
        Self::with_reader(name, shape, Reader::Plain(read))
    }

    /// Text that `parse` accepts. Its error is the fix, and must not repeat the text.
    pub const fn parsed(name: &'static str, parse: fn(&str) -> Result<T, String>) -> Self {
        Self::with_reader(name, Shape::Text, Reader::Parsed(parse))
    }

    pub const fn choice<const N: usize>(
        name: &'static str,
        choices: &'static [(&'static str, T); N],
    ) -> Self
    where
        T: Sync,
    {
        Self::with_reader(name, Shape::Choice(choices), Reader::Choice(choices))
    }

    pub const fn doc(mut self, doc: &'static str) -> Self {
        self.setting.doc = doc;
        self
    }

    /// The value of a key that is absent. It goes through the key's own reader.
    pub const fn default(mut self, value: &'static str) -> Self {
        self.setting.when_absent = WhenAbsent::Default(value);
        self
    }

    /// Describes a default that is not a fixed value.
    pub const fn unset(mut self, description: &'static str) -> Self {
        self.setting.when_absent = WhenAbsent::Described(description);
        self
    }

    pub const fn required(mut self, fix: &'static str) -> Self {
        self.setting.when_absent = WhenAbsent::Required(fix);
        self
    }

    pub const fn secret(self) -> Self {
        self.secret_if(|_| true)
    }

    pub const fn secret_if(mut self, is_secret: fn(Value) -> bool) -> Self {
        self.setting.is_secret = Some(is_secret);
        self
    }

    pub fn name(&self) -> &'static str {
        self.setting.name
    }

    pub fn get<'a>(&self, table: &Table<'a>) -> Option<Value<'a>> {
        table.value.child(self.name())
    }

    /// The items of its list, or none if it is absent.
    pub fn items<'a>(&self, table: &Table<'a>) -> Vec<Value<'a>> {
        self.get(table).map(Value::items).unwrap_or_default()
    }
}

impl<T: Clone> Key<T> {
    /// Is `None` if the key is absent, or if its value is wrong, which is then reported.
    pub fn read(&self, table: &Table) -> Option<T> {
        self.read_value(self.get(table)?)
    }

    pub fn read_or_default(&self, table: &Table) -> T {
        self.read(table).unwrap_or_else(|| self.default_value())
    }

    /// Panics unless the key is declared with a default that its reader takes.
    pub fn default_value(&self) -> T {
        let WhenAbsent::Default(value) = self.setting.when_absent else {
            panic!("`{}` is declared without a default", self.name())
        };
        let text = format!("value = {}", literal(value));
        let environment = &|_: Variable| Err(std::io::ErrorKind::NotFound.into());
        let read = document::read(&text, "", &Vocabulary::EMPTY, environment, |root| {
            self.read_value(root.child("value")?)
        });
        read.ok().flatten().expect("a key's default is valid")
    }

    fn read_value(&self, value: Value) -> Option<T> {
        match self.reader {
            Reader::Plain(read) => read(value),
            Reader::Parsed(parse) => value.parsed(parse),
            Reader::Bounded(read, least, most) => read(value, least..=most),
            Reader::Choice(choices) => value.choice(choices),
        }
    }
}

/// A default as TOML.
pub(crate) fn literal(value: &str) -> String {
    let is_number = value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    if is_number || value.parse::<bool>().is_ok() { value.into() } else { format!("\"{value}\"") }
}

/// A list may be copied, but each key is a static of its own, and is in just one list.
pub(crate) fn is_same_list(one: Keys, other: Keys) -> bool {
    one.iter().zip(other).any(|(one, other)| std::ptr::eq(one.setting(), other.setting()))
}

pub(crate) fn names(keys: Keys) -> impl Iterator<Item = &'static str> {
    keys.iter().map(|key| key.setting().name)
}

/// What `read` makes of each item, with repeats refused.
pub(crate) fn distinct<'a>(
    items: Vec<Value<'a>>,
    read: impl Fn(Value<'a>) -> Option<String>,
) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    let once = |value: Value<'a>| {
        let name = read(value)?;
        if !seen.insert(name.clone()) {
            return value.refuse(format!("`{}` is listed twice", value.written()), "list it once");
        }
        Some(name)
    };
    items.into_iter().filter_map(once).collect()
}
