//! One message of a batch, read in place.

use std::fmt;
use std::ops::Range;

use serde::Deserialize;

use crate::bindings::types::{self, Batch, Failure, Span};
use crate::{ErrorKind, Result, ResultExt, logging, scan};

/// A message's id, which stays the same through retries and restarts. As text it is 32 hexadecimal
/// digits, fit for an idempotency key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(pub u128);

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:032x}", self.0)
    }
}

/// A message from the host. Everything in it is borrowed, so reading it copies nothing.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    batch: &'a Batch,
    record: &'a types::Message,
}

impl<'a> Message<'a> {
    /// The value as it came.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        &self.batch.data[self.record.value.range()]
    }

    /// The value as text.
    #[inline]
    pub fn text(&self) -> Result<&'a str> {
        str::from_utf8(self.bytes()).context("the value is not UTF-8 text")
    }

    /// The value as JSON. `T` may borrow from it: a `Cow<str>` field marked `#[serde(borrow)]` is
    /// copied only if it holds an escape.
    pub fn json<T: Deserialize<'a>>(&self) -> Result<T> {
        serde_json::from_str(self.text()?).context("the value is not the JSON expected")
    }

    /// The JSON text of these fields of an object, as it is written: a string has its quotes. It
    /// checks the whole value, and is faster than [`json`](Self::json).
    #[inline]
    pub fn fields<const N: usize>(&self, names: [&str; N]) -> Result<[&'a str; N]> {
        let (text, bytes) = (self.text()?, self.bytes());
        let mut found = [""; N];
        let member = |name: scan::Name, at| {
            let end = scan::value(bytes, at, 1)?;
            let (plain, decoded) = (
                &bytes[name.start + 1..name.end - 1],
                name.escaped.then(|| unescape(&text[name.start..name.end])),
            );
            let name = decoded.as_ref().map_or(plain, String::as_bytes);
            if let Some(index) = names
                .iter()
                .position(|it| it.len() == name.len() && it.bytes().eq(name.iter().copied()))
            {
                found[index] = &text[at..end];
            }
            Ok(end)
        };
        let object = |at| match scan::byte(bytes, at) {
            b'{' => scan::object(bytes, at, 0, member),
            _ => Err(scan::Flaw::Unexpected(at)),
        };
        scan::document(bytes, object).map_err(|flaw| match flaw {
            scan::Flaw::Unexpected(at) => {
                format!("the value is not a JSON object, from byte {}", at + 1)
            }
            scan::Flaw::TooDeep => {
                format!("the value nests deeper than {} levels", scan::MAX_DEPTH)
            }
        })?;
        match found.iter().position(|field| field.is_empty()) {
            Some(index) => Err(format!("missing field `{}`", names[index]).into()),
            None => Ok(found),
        }
    }

    /// The key, or an empty string.
    #[inline]
    pub fn key(&self) -> &'a str {
        self.record.key.text(&self.batch.data)
    }

    /// The label, or an empty string.
    #[inline]
    pub fn label(&self) -> &'a str {
        self.record.label.text(&self.batch.data)
    }

    /// The id.
    pub fn id(&self) -> Id {
        Id(u128::from(self.record.id_high) << 64 | u128::from(self.record.id_low))
    }

    /// When the message entered the host, in milliseconds since the Unix epoch.
    pub fn time(&self) -> i64 {
        self.record.time
    }

    /// The property of this name.
    pub fn property(&self, name: &str) -> Option<&'a str> {
        self.properties().find_map(|(candidate, value)| (candidate == name).then_some(value))
    }

    /// Every property's name and value.
    pub fn properties(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let Batch { data, properties, .. } = self.batch;
        properties[self.record.properties.range()]
            .iter()
            .map(|it| (it.name.text(data), it.value.text(data)))
    }
}

#[cold]
fn unescape(string: &str) -> String {
    serde_json::from_str(string).unwrap_or_default()
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Message")
            .field("key", &self.key())
            .field("label", &self.label())
            .field("value", &String::from_utf8_lossy(self.bytes()))
            .finish_non_exhaustive()
    }
}

impl Batch {
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, Message<'_>)> {
        (0..).zip(self.messages.iter().map(|record| Message { batch: self, record }))
    }

    /// Hands over each message with its index, and lists those that failed.
    pub(crate) fn handle(&self, mut handle: impl FnMut(u32, &Message) -> Result) -> Vec<Failure> {
        let failure = |(index, message)| {
            let error = logging::about(index, || handle(index, &message)).err()?;
            Some(Failure { index, fault: error.into_fault(ErrorKind::Failed) })
        };
        self.iter().filter_map(failure).collect()
    }
}

impl Span {
    pub(crate) const EMPTY: Self = Self { start: 0, len: 0 };

    /// A guest's memory has 32-bit addresses, so the casts lose nothing.
    #[inline]
    pub(crate) fn of(range: Range<usize>) -> Self {
        Self { start: range.start as u32, len: range.len() as u32 }
    }

    #[inline]
    pub(crate) fn append(data: &mut Vec<u8>, text: &str) -> Self {
        let start = data.len();
        data.extend_from_slice(text.as_bytes());
        Self::of(start..data.len())
    }

    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.start as usize..(self.start + self.len) as usize
    }

    #[inline]
    pub(crate) fn text(self, data: &[u8]) -> &str {
        str::from_utf8(&data[self.range()]).expect("all but values are UTF-8")
    }
}
