//! How bytes become messages, and values become lines. Files and standard streams share it.

mod decimal;
mod decoder;
mod header;
mod json;
mod line;
mod notes;
mod record;
mod row;
mod sheet;
mod table;

use std::io::Read;
use std::sync::Arc;

pub(super) use decoder::{Cursor, Decoder, End, Outcome};
use encoding_rs_io::DecodeReaderBytesBuilder;
pub(super) use line::{write_each, write_line};
use notes::Notes;
pub(super) use record::{Origin, Page};
pub(super) use sheet::Sheet;

use crate::config::{Format, Naming, Reading};
use crate::message::PropertiesBuf;
use crate::message::field::FieldPath;

/// About how much a source reads in one poll.
pub(super) const BATCH_BYTES: usize = 256 << 10;

/// The kind of text that an input holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    Csv,
    /// A value a line, unless it plainly is an array of objects or is spread over lines.
    JsonLines,
    /// An array, one value, or a value a line.
    Json,
    Lines,
}

impl Syntax {
    /// `None` for a whole file, which is not taken as text.
    pub fn of(format: Format) -> Option<Self> {
        match format {
            Format::Csv => Some(Self::Csv),
            Format::Jsonl => Some(Self::JsonLines),
            Format::Lines => Some(Self::Lines),
            Format::Whole => None,
        }
    }
}

/// A source's settings, as its readers use them.
#[derive(Clone, Debug)]
pub(super) struct Rules {
    pub reading: Reading,
    pub notes: Arc<Notes>,
    properties: PropertiesBuf,
    key: Option<FieldPath>,
    label: String,
    /// Where the label is, unless it is fixed.
    label_field: Option<FieldPath>,
}

impl Rules {
    pub fn new(reading: &Reading, naming: &Naming) -> Self {
        Self {
            reading: reading.clone(),
            notes: Arc::default(),
            properties: PropertiesBuf::default(),
            key: naming.key.clone().or_else(|| naming.conveyor_key.clone()),
            label: naming.label.clone().unwrap_or_default(),
            label_field: naming.conveyor_label.clone().filter(|_| naming.label.is_none()),
        }
    }

    /// `bytes` as UTF-8. Bad UTF-8 passes through, so that its row is scrapped and not altered.
    pub fn text<R: Read>(&self, bytes: R) -> impl Read + use<R> {
        DecodeReaderBytesBuilder::new()
            .encoding(self.reading.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8))
            .utf8_passthru(true)
            .bom_override(true)
            .strip_bom(true)
            .build(bytes)
    }

    /// Where the text starts in a file that begins with `head`, if the text is the file's own bytes.
    pub fn text_start(&self, head: &[u8]) -> Option<u64> {
        let (encoding, mark_len) = encoding_rs::Encoding::for_bom(head)
            .unwrap_or((self.reading.encoding.unwrap_or(encoding_rs::UTF_8), 0));
        (encoding == encoding_rs::UTF_8).then_some(mark_len as u64)
    }
}

const NOT_UTF8: &str = "the text is not UTF-8: save it as UTF-8, or set `encoding` on the source, \
                        such as `encoding = \"windows-1252\"`";

#[inline]
fn find_break(text: &[u8]) -> Option<usize> {
    memchr::memchr2(b'\n', b'\r', text)
}

/// How many line breaks `text` has, of any of the three kinds.
fn count_breaks(text: &[u8]) -> u64 {
    let ends_line = |&at: &usize| text[at] == b'\n' || text.get(at + 1) != Some(&b'\n');
    memchr::memchr2_iter(b'\n', b'\r', text).filter(ends_line).count() as u64
}

/// The error for a key field that an input lacks. `kind` is what its fields are called.
fn missing_key(key: &FieldPath, kind: &str, names: &[String]) -> String {
    const SHOWN: usize = 50;
    let shown =
        names.iter().take(SHOWN).map(|name| format!("`{:.80}`", name.escape_debug().to_string()));
    let list = shown.collect::<Vec<_>>().join(", ");
    let more = if names.len() > SHOWN { " and more" } else { "" };
    format!("there is no {kind} `{key}` to take the key from: set `key` to one of {list}{more}")
}
