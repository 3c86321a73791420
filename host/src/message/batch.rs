use std::mem::MaybeUninit;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Id, Message, Millis, Packer, Properties};

/// No more of a new buffer is claimed than a core's cache would keep.
const CLAIMED_BYTES: usize = 256 << 10;

/// Messages packed into a few buffers. It is the unit of work from a reader, through plugins, to
/// the store.
///
/// Offsets have 32 bits. Whoever fills a batch from outside input keeps it far below 4 GiB.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Batch {
    entries: Vec<Entry>,
    /// Each message's key and then its label, end to end.
    names: String,
    values: Vec<u8>,
    contexts: Vec<Context>,
    /// The text of `contexts`, end to end.
    notes: String,
}

/// Each part of a message starts where the part before it ends.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Entry {
    id: Id,
    time: Millis,
    line: u64,
    key_end: u32,
    label_end: u32,
    value_end: u32,
    context: u32,
}

/// What a run of messages usually shares, as offsets into `notes`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Context {
    start: u32,
    properties_end: u32,
    file_end: u32,
    envelope_end: u32,
}

/// An entry as it is stored: differences from the entry before, which make short varints.
#[derive(Deserialize)]
struct EntryDelta {
    id: Id,
    time: i64,
    line: i64,
    key: u32,
    label: u32,
    value: u32,
    context: u32,
}

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    count: u32,
    names: &'a str,
    notes: &'a str,
    contexts: Vec<Context>,
}

/// Bytes that are not what their writer wrote.
#[derive(Debug, thiserror::Error)]
#[error("the bytes are damaged, or are not in this format")]
pub struct Malformed;

impl From<postcard::Error> for Malformed {
    fn from(_: postcard::Error) -> Self {
        Self
    }
}

/// A batch's offsets are always sound. Without a panic, a field that is not used costs nothing.
#[inline(always)]
fn text(all: &str, start: u32, end: u32) -> &str {
    all.get(start as usize..end as usize).unwrap_or_default()
}

/// Makes room, and brings it into this core's cache. The memory was most likely last read on another
/// core, and taking it back in one sweep costs far less than doing so a message at a time.
fn claim<T: Copy>(list: &mut Vec<T>, count: usize) {
    list.reserve(count);
    list.spare_capacity_mut()[..count.min(CLAIMED_BYTES / size_of::<T>())]
        .fill(MaybeUninit::zeroed());
}

#[inline]
fn offset(len: usize) -> u32 {
    u32::try_from(len).expect("a batch stays below 4 GiB")
}

impl Batch {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with_capacity(messages: usize, value_bytes: usize) -> Self {
        let mut batch = Self::new();
        batch.reserve(messages, value_bytes);
        batch
    }

    pub fn reserve(&mut self, messages: usize, value_bytes: usize) {
        claim(&mut self.entries, messages);
        claim(&mut self.values, value_bytes);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The memory that its messages take, which is what bounds count.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.values.len() + self.names.len() + self.notes.len() + size_of_val(&*self.entries)
    }

    /// The total size of its values.
    pub fn value_bytes(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub fn push(&mut self, message: Message<'_>) {
        self.push_with(message, |values| values.extend_from_slice(message.value));
    }

    /// Pushes `message` with the value that `write` appends, which saves a copy.
    #[inline]
    pub fn push_with(&mut self, message: Message<'_>, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.values);
        self.names.push_str(message.key);
        let key_end = offset(self.names.len());
        self.names.push_str(message.label);
        let context = self.share_context(&message);
        self.entries.push(Entry {
            id: message.id,
            time: message.time,
            line: message.line,
            key_end,
            label_end: offset(self.names.len()),
            value_end: offset(self.values.len()),
            context,
        });
    }

    #[inline]
    fn share_context(&mut self, message: &Message<'_>) -> u32 {
        // Comparing empty strings through `memcmp` is slow on some processors.
        let same = |a: &str, b: &str| a.len() == b.len() && (a.is_empty() || a == b);
        let shared = self.contexts.last().is_some_and(|last| {
            let (properties, file, envelope) = self.notes_of(last);
            same(properties, message.properties.0)
                && same(file, message.file)
                && same(envelope, message.envelope)
        });
        if !shared {
            let mut note = |text: &str| {
                self.notes.push_str(text);
                offset(self.notes.len())
            };
            let context = Context {
                start: note(""),
                properties_end: note(message.properties.0),
                file_end: note(message.file),
                envelope_end: note(message.envelope),
            };
            self.contexts.push(context);
        }
        offset(self.contexts.len() - 1)
    }

    #[inline(always)]
    fn notes_of(&self, context: &Context) -> (&str, &str, &str) {
        let note = |start: u32, end: u32| text(&self.notes, start, end);
        (
            note(context.start, context.properties_end),
            note(context.properties_end, context.file_end),
            note(context.file_end, context.envelope_end),
        )
    }

    /// The message at `index`, which must be below `len()`.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Message<'_> {
        let entry = &self.entries[index];
        let (key_start, value_start) = match index.checked_sub(1) {
            Some(before) => (self.entries[before].label_end, self.entries[before].value_end),
            None => (0, 0),
        };
        let (properties, file, envelope) = self.notes_of(&self.contexts[entry.context as usize]);
        Message {
            id: entry.id,
            time: entry.time,
            key: text(&self.names, key_start, entry.key_end),
            label: text(&self.names, entry.key_end, entry.label_end),
            value: &self.values[value_start as usize..entry.value_end as usize],
            properties: Properties(properties),
            file,
            line: entry.line,
            envelope,
        }
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Message<'_>> + DoubleEndedIterator + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    /// When each message entered the host.
    pub fn times(&self) -> impl ExactSizeIterator<Item = Millis> + DoubleEndedIterator {
        self.entries.iter().map(|entry| entry.time)
    }

    pub fn has_envelopes(&self) -> bool {
        self.contexts.iter().any(|context| context.file_end < context.envelope_end)
    }

    /// Whether some message may have a property of this name. It reads none of them.
    pub fn may_have_property(&self, name: &str) -> bool {
        self.notes.contains(name)
    }

    /// The index of the first message that has no key.
    pub fn first_keyless(&self) -> Option<usize> {
        let mut start = 0;
        self.entries
            .iter()
            .position(|entry| std::mem::replace(&mut start, entry.label_end) == entry.key_end)
    }

    /// The length of its longest key or label, and that of its largest value.
    pub fn largest(&self) -> (usize, usize) {
        let (mut before, mut name, mut value) = (&Entry::default(), 0, 0);
        for entry in &self.entries {
            name = name.max(entry.key_end - before.label_end).max(entry.label_end - entry.key_end);
            value = value.max(entry.value_end - before.value_end);
            before = entry;
        }
        (name as usize, value as usize)
    }

    /// Stamps every message as entering the host at `time`.
    pub fn set_time(&mut self, time: Millis) {
        self.entries.iter_mut().for_each(|entry| entry.time = time);
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        range.map(|index| self.get(index)).collect()
    }

    /// Appends the stored form, which docs/architecture.md describes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.bytes() + 96);
        let header = Header {
            count: offset(self.len()),
            names: &self.names,
            notes: &self.notes,
            contexts: self.contexts.clone(),
        };
        postcard::to_io(&header, &mut *out).expect("a vector takes any write");
        let mut before = Entry::default();
        for entry in &self.entries {
            Packer::append(out, |step| {
                step.fixed(u128::from(entry.id).to_le_bytes())
                    .signed(entry.time.wrapping_sub(before.time))
                    .signed(entry.line.wrapping_sub(before.line).cast_signed())
                    .unsigned(entry.key_end - before.label_end)
                    .unsigned(entry.label_end - entry.key_end)
                    .unsigned(entry.value_end - before.value_end)
                    .unsigned(entry.context - before.context);
            });
            before = *entry;
        }
        out.extend_from_slice(&self.values);
    }

    /// Reads the stored form, checking every offset, so that `get` cannot fail on the result.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (header, mut rest) = postcard::take_from_bytes::<Header>(bytes)?;
        let Header { count, names, notes, contexts } = header;
        let sound = |c: &Context| {
            let ends = [c.start, c.properties_end, c.file_end, c.envelope_end];
            ends.is_sorted() && ends.iter().all(|&end| notes.is_char_boundary(end as usize))
        };
        if !contexts.iter().all(sound) || count as usize > rest.len() / size_of::<Id>() {
            return Err(Malformed);
        }
        let mut entries = Vec::with_capacity(count as usize);
        let mut entry = Entry::default();
        let name_end = |start: u32, len: u32| {
            start.checked_add(len).filter(|&end| names.is_char_boundary(end as usize))
        };
        for _ in 0..count {
            let step: EntryDelta;
            (step, rest) = postcard::take_from_bytes(rest)?;
            let key_end = name_end(entry.label_end, step.key).ok_or(Malformed)?;
            entry = Entry {
                id: step.id,
                time: entry.time.wrapping_add(step.time),
                line: entry.line.wrapping_add_signed(step.line),
                key_end,
                label_end: name_end(key_end, step.label).ok_or(Malformed)?,
                value_end: entry.value_end.checked_add(step.value).ok_or(Malformed)?,
                context: entry.context.checked_add(step.context).ok_or(Malformed)?,
            };
            entries.push(entry);
        }
        let used_contexts = if count == 0 { 0 } else { entry.context as usize + 1 };
        if entry.value_end as usize != rest.len()
            || entry.label_end as usize != names.len()
            || used_contexts != contexts.len()
        {
            return Err(Malformed);
        }
        Ok(Self {
            entries,
            names: names.into(),
            values: rest.into(),
            contexts,
            notes: notes.into(),
        })
    }
}

impl<'a> Extend<Message<'a>> for Batch {
    fn extend<I: IntoIterator<Item = Message<'a>>>(&mut self, messages: I) {
        let messages = messages.into_iter();
        self.entries.reserve(messages.size_hint().0);
        messages.for_each(|message| self.push(message));
    }
}

impl<'a> FromIterator<Message<'a>> for Batch {
    fn from_iter<I: IntoIterator<Item = Message<'a>>>(messages: I) -> Self {
        let mut batch = Self::new();
        batch.extend(messages);
        batch
    }
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::PropertiesBuf;

    fn sample() -> Batch {
        let properties: PropertiesBuf = [("région", "nord")].into_iter().collect();
        let mut batch = Batch::new();
        batch.push(Message {
            id: Id::of("a"),
            time: 5,
            key: "é",
            value: b"\xff",
            ..Message::default()
        });
        batch.push(Message {
            time: Millis::MIN,
            label: "läbel",
            properties: properties.view(),
            file: "in.csv",
            line: u64::MAX,
            envelope: "{}",
            ..Message::default()
        });
        batch.push(Message::default());
        batch
    }

    #[test]
    fn the_stored_form_reads_back_the_same() {
        for batch in [sample(), Batch::new()] {
            let mut bytes = Vec::new();
            batch.encode(&mut bytes);
            assert_eq!(Batch::decode(&bytes).unwrap(), batch);
        }
    }

    #[test]
    fn damaged_bytes_are_refused_or_safe_to_read() {
        let mut bytes = Vec::new();
        sample().encode(&mut bytes);
        for at in 0..bytes.len() {
            assert!(Batch::decode(&bytes[..at]).is_err());
            for flip in [1, 2, 0x80, 0xff] {
                let mut damaged = bytes.clone();
                damaged[at] ^= flip;
                if let Ok(batch) = Batch::decode(&damaged) {
                    assert_eq!(batch.slice(0..batch.len()).len(), batch.len());
                }
            }
        }
    }
}
