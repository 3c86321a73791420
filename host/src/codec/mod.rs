//! How bytes become messages, and values become bytes. Files, standard streams and stages share it.

mod csv;
mod decoder;
mod encoders;
mod file_type;
pub(crate) mod form;
mod formats;
mod json;
mod lines;
mod members;
mod naming;
mod record;
mod salvage;
mod settings;
pub(crate) mod xlsx;
pub(crate) mod xml;

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use csv::notes::Notes;
use csv::row::Row;
pub(crate) use csv::sheet::Sheet;
pub(crate) use decoder::{Cursor, Decoder, End, Outcome};
use encoding_rs_io::DecodeReaderBytesBuilder;
pub(crate) use file_type::{FileType, GZIP_MAGIC, gzip};
pub(crate) use formats::{CODECS, CSV, Codec, ENCODERS, Encoder};
pub(crate) use lines::{write_each, write_line};
pub(crate) use members::{Flaw, Members};
pub use naming::Naming;
pub(crate) use record::{Origin, Page};
pub(crate) use settings::{FORMAT_OPTIONS, READING_KEYS, WRITING_KEYS, Writing};
pub use settings::{Format, Reading};
pub(crate) use xml::PATH_PROPERTY;

use crate::message::field::FieldPath;

/// About how much a source reads in one poll.
pub(crate) const BATCH_BYTES: usize = 256 << 10;

/// How far into a document its declaration is looked for.
const DECLARATION_BYTES: u64 = 1024;

/// The kind of text that an input holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Csv,
    /// A value a line, unless it plainly is an array of objects or is spread over lines.
    JsonLines,
    /// An array, one value, or a value a line.
    Json,
    Lines,
    Xml,
    /// A workbook, whose sheet is read as CSV.
    Xlsx,
}

impl Syntax {
    /// `None` for a whole file, which is not taken as text.
    pub fn of(format: Format) -> Option<Self> {
        match format {
            Format::Csv => Some(Self::Csv),
            Format::Jsonl => Some(Self::JsonLines),
            Format::Lines => Some(Self::Lines),
            Format::Xml => Some(Self::Xml),
            Format::Xlsx => Some(Self::Xlsx),
            Format::Whole => None,
        }
    }
}

/// A source's settings, as its readers use them.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub reading: Reading,
    pub notes: Arc<Notes>,
    /// The path of the elements of XML that are messages.
    each: Option<FieldPath>,
    /// Whether the text is a sheet, which goes by rows and not by lines.
    is_sheet: bool,
    /// The key field that the input must have.
    key: Option<FieldPath>,
    /// The conveyor's key field, if it is another. It wins in a record that has it.
    preferred_key: Option<FieldPath>,
    /// The fields that are looked for in a broken record, the one that gives its key first.
    key_fields: Vec<FieldPath>,
    /// Whether all that it feeds is a conveyor that reads keys from JSON.
    needs_json: bool,
    /// The encoding that is stated, unless that is UTF-8.
    foreign_encoding: Option<&'static encoding_rs::Encoding>,
    label: String,
    /// Where the label is, unless it is fixed.
    label_field: Option<FieldPath>,
}

impl Rules {
    pub fn new(reading: &Reading, naming: &Naming) -> Self {
        let key = naming.key.clone().or_else(|| naming.conveyor_key.clone());
        let mut key_fields = Vec::new();
        for field in naming.conveyor_key.iter().chain(&naming.key).chain(&naming.downstream_keys) {
            if !key_fields.contains(field) {
                key_fields.push(field.clone());
            }
        }
        Self {
            reading: reading.clone(),
            notes: Arc::default(),
            each: naming.each.clone().filter(|path| path.as_str() != "."),
            is_sheet: false,
            preferred_key: naming.conveyor_key.clone().filter(|field| Some(field) != key.as_ref()),
            key,
            key_fields,
            needs_json: naming.conveyor_key.is_some(),
            foreign_encoding: reading.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8),
            label: naming.label.clone().unwrap_or_default(),
            label_field: naming.conveyor_label.clone().filter(|_| naming.label.is_none()),
        }
    }

    /// The rules for an input in `syntax` that begins with `head`.
    pub fn for_input(self: &Arc<Self>, syntax: Syntax, head: &[u8]) -> Arc<Self> {
        let mut rules = match syntax {
            Syntax::Xml | Syntax::Xlsx => Self::clone(self),
            _ => return self.clone(),
        };
        let reading = &mut rules.reading;
        if syntax == Syntax::Xlsx {
            // The settings for the text of CSV are those with which the sheet is written out.
            (reading.delimiter, reading.quote) = (Some(b','), Some(true));
            (reading.encoding, reading.decimal_comma, rules.is_sheet) = (None, Some(false), true);
        } else {
            reading.encoding = reading.encoding.or_else(|| xml::declared_encoding(head));
        }
        rules.foreign_encoding = reading.encoding.filter(|&it| it != encoding_rs::UTF_8);
        Arc::new(rules)
    }

    /// The text of a stream in `syntax`, and the rules for it.
    pub fn open<'a>(
        self: &Arc<Self>,
        syntax: Syntax,
        input: impl Read + 'a,
    ) -> io::Result<(Box<dyn Read + 'a>, Arc<Self>)> {
        let text: Box<dyn Read> = match syntax {
            Syntax::Xml => {
                let (mut input, mut head) = (BufReader::new(input), Vec::new());
                input.by_ref().take(DECLARATION_BYTES).read_until(b'>', &mut head)?;
                let rules = self.for_input(syntax, &head);
                return Ok((Box::new(rules.text(io::Cursor::new(head).chain(input))), rules));
            }
            Syntax::Xlsx => {
                let csv = xlsx::to_csv(&xlsx::load(input)?, self.reading.sheet.as_deref());
                Box::new(io::Cursor::new(csv.map_err(io::Error::other)?))
            }
            _ => Box::new(self.text(input)),
        };
        Ok((text, self.for_input(syntax, &[])))
    }

    /// `bytes` as UTF-8. Bad UTF-8 passes through, so that its row is scrapped and not altered.
    pub fn text<R: Read>(&self, bytes: R) -> impl Read + use<R> {
        DecodeReaderBytesBuilder::new()
            .encoding(self.foreign_encoding)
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

    /// Whether `text` has the mark that stands for bytes which the stated encoding does not have.
    #[inline]
    fn has_undecoded(&self, text: &[u8]) -> bool {
        self.foreign_encoding.is_some()
            && memchr::memmem::find(text, "\u{fffd}".as_bytes()).is_some()
    }

    /// The error for bytes that are not text.
    fn undecodable(&self) -> String {
        let encoding = self.foreign_encoding.unwrap_or(encoding_rs::UTF_8).name();
        format!(
            "the text is not {encoding}: if the whole file is in another encoding, set `encoding`, \
             such as `encoding = \"windows-1252\"`"
        )
    }

    /// Whether the settings say where the header is, or that there is none.
    fn is_header_stated(&self) -> bool {
        self.reading.header.is_some() || !self.reading.columns.is_empty()
    }

    /// The offset past each line of a table. In a sheet, a break inside a cell ends none.
    fn line_ends<'a>(&self, text: &'a [u8]) -> impl Iterator<Item = usize> + use<'a> {
        let (is_sheet, mut start, mut quotes) = (self.is_sheet, 0, 0);
        line_ends(text).filter(move |&end| {
            let line = &text[std::mem::replace(&mut start, end)..end];
            quotes += memchr::memchr_iter(b'"', line).count();
            !is_sheet || quotes % 2 == 0
        })
    }

    fn row(&self, delimiter: u8, padded: bool) -> Row {
        Row::new(delimiter, padded, self.reading.quote != Some(false))
    }
}

#[inline]
fn find_break(text: &[u8]) -> Option<usize> {
    memchr::memchr2(b'\n', b'\r', text)
}

/// The offset past each line break of `text`, of any of the three kinds.
fn line_ends(text: &[u8]) -> impl Iterator<Item = usize> {
    let ends_line = |&at: &usize| text[at] == b'\n' || text.get(at + 1) != Some(&b'\n');
    memchr::memchr2_iter(b'\n', b'\r', text).filter(ends_line).map(|at| at + 1)
}

/// The lines of `text` that are not empty.
fn filled_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.is_empty())
}

fn count_breaks(text: &[u8]) -> u64 {
    line_ends(text).count() as u64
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
