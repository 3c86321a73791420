//! The formats that can be decoded from any source of bytes, and encoded.

use std::io::{self, Read};

use super::record::oversized;
use super::{Decoder, End, Origin, Outcome, Page, Syntax, Writing, encoders, form, xml};
use crate::engine::roles::Fetched;
use crate::message::{MAX_MESSAGE_BYTES, field, json};

pub(crate) static CODECS: [(&str, &Codec); 7] = [
    ("csv", &CSV),
    ("json", &JSON),
    ("jsonl", &JSON_LINES),
    ("lines", &LINES),
    ("form", &FORM),
    ("xml", &XML),
    ("xlsx", &XLSX),
];

pub(crate) static ENCODERS: [(&str, &Encoder); 6] = [
    (
        "csv",
        &Encoder {
            encode: encoders::csv,
            writing_keys: &["columns", "delimiter", "guard_formulas"],
        },
    ),
    ("json", &Encoder { encode: encoders::json, writing_keys: &[] }),
    ("jsonl", &Encoder { encode: encoders::json_lines, writing_keys: &[] }),
    ("lines", &Encoder { encode: encoders::lines, writing_keys: &[] }),
    ("form", &Encoder { encode: encoders::form, writing_keys: &[] }),
    ("xml", &Encoder { encode: xml::write, writing_keys: &["root"] }),
];

/// Takes each page of messages and scrap. An error ends the decoding.
type TakePage<'a> = &'a mut dyn FnMut(Fetched) -> Result<(), String>;

#[derive(Debug)]
pub(crate) struct Codec {
    /// Reads an input to its end. An error names its place.
    pub decode: fn(&mut dyn Read, &Origin, TakePage<'_>) -> Result<(), String>,
    /// The keys that `decode` heeds.
    pub reading_keys: &'static [&'static str],
}

#[derive(Debug)]
pub(crate) struct Encoder {
    /// Appends the bytes for a JSON value. It stops soon after they pass the limit of a message.
    pub encode: fn(&str, &Writing, &mut Vec<u8>) -> Result<(), String>,
    /// The keys that `encode` heeds.
    pub writing_keys: &'static [&'static str],
}

/// Each is a static of its own.
impl PartialEq for Codec {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl PartialEq for Encoder {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

pub(crate) static CSV: Codec = Codec {
    decode: |input, origin, take| records(input, origin, Syntax::Csv, take),
    reading_keys: &["delimiter", "encoding", "decimal_comma", "columns", "header", "quote"],
};

static JSON: Codec = Codec {
    decode: |input, origin, take| document(origin.rules.text(input), origin, compact, take),
    reading_keys: &["encoding"],
};

static JSON_LINES: Codec = Codec {
    decode: |input, origin, take| records(input, origin, Syntax::JsonLines, take),
    reading_keys: &["encoding"],
};

static LINES: Codec = Codec {
    decode: |input, origin, take| records(input, origin, Syntax::Lines, take),
    reading_keys: &["encoding"],
};

static FORM: Codec = Codec {
    decode: |input, origin, take| {
        document(input, origin, |bytes| Ok(form::to_json(bytes.trim_ascii())), take)
    },
    reading_keys: &[],
};

static XML: Codec = Codec {
    decode: |input, origin, take| records(input, origin, Syntax::Xml, take),
    reading_keys: &["encoding", "each", "lists", "namespaces"],
};

static XLSX: Codec = Codec {
    decode: |input, origin, take| records(input, origin, Syntax::Xlsx, take),
    reading_keys: &["sheet", "columns", "header"],
};

fn unreadable(origin: &Origin, error: &io::Error) -> String {
    format!("cannot read {}: {error}", origin.name)
}

/// Decodes text that has a message for each record.
fn records(
    input: &mut dyn Read,
    origin: &Origin,
    syntax: Syntax,
    take: TakePage<'_>,
) -> Result<(), String> {
    let opened = origin.rules.open(syntax, input);
    let (mut text, rules) = opened.map_err(|error| unreadable(origin, &error))?;
    let mut decoder = Decoder::new(origin.clone().with_rules(rules), syntax);
    let (mut end, mut outcome) = (End::NotYet, Outcome::Starved);
    while outcome != Outcome::Drained {
        if outcome == Outcome::Starved
            && decoder.fill(&mut text).map_err(|error| unreadable(origin, &error))?
        {
            end = End::Final;
        }
        let mut page = Page::new(usize::MAX);
        let decoded = decoder.decode(end, &mut page);
        take(page.fetched)?;
        outcome = decoded?;
    }
    Ok(())
}

/// Decodes an input that is one message.
fn document(
    input: impl Read,
    origin: &Origin,
    to_json: fn(&[u8]) -> Result<Vec<u8>, String>,
    take: TakePage<'_>,
) -> Result<(), String> {
    let (mut bytes, mut page) = (Vec::new(), Page::new(1));
    let read = input.take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| unreadable(origin, &error))?;
    let value = match bytes.len() {
        len if len > MAX_MESSAGE_BYTES => Err(oversized()),
        _ if origin.rules.has_undecoded(&bytes) => Err(origin.rules.undecodable()),
        _ => to_json(&bytes),
    };
    let whole = origin.message(&bytes, 0, 0);
    match value {
        Ok(value) if value.len() > MAX_MESSAGE_BYTES => page.scrap_oversized(whole),
        Ok(value) => origin.push_any(origin.message(&value, 0, 0), &mut page),
        Err(cause) => page.scrap_broken(whole, None, &cause),
    }
    take(page.fetched)
}

fn compact(text: &[u8]) -> Result<Vec<u8>, String> {
    field::check(text).map_err(|error| error.to_string())?;
    let mut value = Vec::with_capacity(text.len());
    json::write_compact(text, &mut value);
    Ok(value)
}
