use std::collections::BTreeMap;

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
            // A length has few digits, which makes this much faster than a search and a parse.
            let (mut digits, mut len) = (0, 0_usize);
            while let digit @ b'0'..=b'9' = *rest.as_bytes().get(digits)? {
                len = len.checked_mul(10)?.checked_add((digit - b'0').into())?;
                digits += 1;
            }
            let (text, tail) = rest[digits..].strip_prefix(':')?.split_at_checked(len)?;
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
        push_text(name, out);
        push_length(len, out);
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
    push_text(name, out);
    push_text(value, out);
}

fn push_text(text: &str, out: &mut String) {
    push_length(text.len(), out);
    out.push_str(text);
}

fn push_length(len: usize, out: &mut String) {
    push_digits(len, out);
    out.push(':');
}

fn push_digits(number: usize, out: &mut String) {
    if number >= 10 {
        push_digits(number / 10, out);
    }
    out.push(char::from(b'0' + (number % 10) as u8));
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
