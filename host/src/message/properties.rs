use std::collections::BTreeMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};

/// A message's names and values, packed into one string as `LENGTH:TEXT` pairs so that a batch
/// needs no allocation for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a>(pub(super) &'a str);

impl<'a> Properties<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn get(self, name: &str) -> Option<&'a str> {
        self.iter().find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let mut rest = self.0;
        let mut next = move || {
            let (len, tail) = Some(rest).filter(|rest| !rest.is_empty())?.split_once(':')?;
            let (text, tail) = tail.split_at_checked(len.parse().ok()?)?;
            rest = tail;
            Some(text)
        };
        std::iter::from_fn(move || Some((next()?, next()?)))
    }

    pub fn to_buf(self) -> PropertiesBuf {
        PropertiesBuf(self.0.to_owned())
    }

    pub fn to_map(self) -> BTreeMap<String, String> {
        self.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}

/// The owned form of [`Properties`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PropertiesBuf(String);

impl PropertiesBuf {
    pub fn view(&self) -> Properties<'_> {
        Properties(&self.0)
    }

    /// Becomes `others` with `name` set to the `len` bytes that `value` appends. It allocates
    /// nothing once it has grown, so one buffer serves a whole batch.
    pub(super) fn assign(
        &mut self,
        others: Properties<'_>,
        name: &str,
        len: usize,
        value: impl FnOnce(&mut String),
    ) {
        let out = &mut self.0;
        out.clear();
        others.iter().take_while(|it| it.0 < name).for_each(|pair| push_pair(pair, out));
        write!(out, "{}:{name}{len}:", name.len()).expect("a string takes any write");
        value(out);
        others.iter().filter(|it| it.0 > name).for_each(|pair| push_pair(pair, out));
    }

    /// These properties with `added` on top: of two with one name, the later stays.
    pub fn with<'a>(&'a self, added: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        self.view().iter().chain(added).collect()
    }
}

impl<N: AsRef<str> + Ord, V: AsRef<str>> FromIterator<(N, V)> for PropertiesBuf {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut latest = BTreeMap::new();
        latest.extend(pairs);
        let mut packed = String::new();
        for (name, value) in &latest {
            push_pair((name.as_ref(), value.as_ref()), &mut packed);
        }
        Self(packed)
    }
}

fn push_pair((name, value): (&str, &str), out: &mut String) {
    write!(out, "{}:{name}{}:{value}", name.len(), value.len()).expect("a string takes any write");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_and_the_last_write_wins() {
        let first: PropertiesBuf = [("3:a", "é:1"), ("b", "")].into_iter().collect();
        let merged = first.with([("b", "2"), ("", "x")]);
        let pairs: Vec<_> = merged.view().iter().collect();
        assert_eq!(pairs, [("", "x"), ("3:a", "é:1"), ("b", "2")]);
    }
}
