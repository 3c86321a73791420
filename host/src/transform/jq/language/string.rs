//! The text of a value: a slice of a shared buffer, so that reading a message copies no string.

use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::rc::Rc;

/// It is UTF-8 unless its message was not.
#[derive(Clone, Debug)]
pub struct Text {
    buffer: Rc<Vec<u8>>,
    start: u32,
    end: u32,
}

fn offset(at: usize) -> u32 {
    at.try_into().expect("a string is under 4 GiB")
}

impl Text {
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Self {
        let (start, end) = (self.start + offset(range.start), self.start + offset(range.end));
        Self { buffer: self.buffer.clone(), start, end }
    }

    /// Shares `part` if that lies within this text, and copies it otherwise.
    pub fn share(&self, part: &[u8]) -> Self {
        let start = part.as_ptr().addr().wrapping_sub(self.as_ptr().addr());
        match start.checked_add(part.len()) {
            Some(end) if end <= self.len() => self.slice(start..end),
            _ => part.to_vec().into(),
        }
    }

    /// A buffer that nothing else holds grows in place, so that a loop can append to it.
    pub fn join(mut self, more: &[u8]) -> Self {
        let Some(buffer) = Rc::get_mut(&mut self.buffer) else {
            return [&self, more].concat().into();
        };
        buffer.truncate(self.end as usize);
        buffer.extend_from_slice(more);
        self.end = offset(buffer.len());
        self
    }

    /// The offset at which each character starts, and then the end. A bad sequence is one character.
    pub fn boundaries(&self) -> impl Iterator<Item = usize> {
        let lengths = self.utf8_chunks().flat_map(|chunk| {
            let bad = Some(chunk.invalid().len()).filter(|len| *len > 0);
            chunk.valid().chars().map(char::len_utf8).chain(bad)
        });
        lengths.chain([0]).scan(0, |at, len| Some(std::mem::replace(at, *at + len)))
    }
}

impl Deref for Text {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[self.start as usize..self.end as usize]
    }
}

impl From<Vec<u8>> for Text {
    fn from(bytes: Vec<u8>) -> Self {
        Self { start: 0, end: offset(bytes.len()), buffer: bytes.into() }
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.as_bytes().to_vec().into()
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Text {}

impl Hash for Text {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}
