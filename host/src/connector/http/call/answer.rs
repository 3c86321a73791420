//! Reads the body of an answer by its content type.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use encoding_rs::Encoding;
use flate2::read::MultiGzDecoder;
use http::{HeaderMap, header};

use super::exchange::too_large;
use crate::codec::{CSV, Naming, Origin, Reading, Rules, form, xml};
use crate::connector::http::body::{NDJSON_TYPES, records};
use crate::message::{Id, MAX_MESSAGE_BYTES, field, json_or_text};

const NOT_TEXT: &str = "the answer is not text";

#[derive(Debug, PartialEq)]
pub enum Answer {
    /// On one line.
    Json(Box<[u8]>),
    /// Text in UTF-8, or other bytes as they came.
    Other(Box<[u8]>),
}

impl Answer {
    /// As the value of a message.
    pub fn value(&self) -> &[u8] {
        let (Self::Json(bytes) | Self::Other(bytes)) = self;
        bytes
    }

    /// As the value of a field. Text is a string, whatever it holds.
    pub fn json(&self) -> Result<Cow<'_, [u8]>, &'static str> {
        match self {
            Self::Json(json) => Ok(Cow::Borrowed(json)),
            Self::Other(bytes) => {
                let text = str::from_utf8(bytes).map_err(|_| NOT_TEXT)?;
                Ok(serde_json::Value::from(text).to_string().into_bytes().into())
            }
        }
    }

    /// For a setting that looks into it. Text is a string only if it is not JSON.
    pub fn json_if_possible(&self) -> Result<Cow<'_, [u8]>, &'static str> {
        match self {
            Self::Json(json) => Ok(Cow::Borrowed(json)),
            Self::Other(bytes) => {
                Ok(json_or_text(bytes).ok_or(NOT_TEXT)?.get().as_bytes().to_vec().into())
            }
        }
    }

    /// `json` is valid, so a line break in it can only be white space.
    fn on_one_line(json: &[u8]) -> Self {
        let flat = |&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte };
        Self::Json(json.trim_ascii().iter().map(flat).collect())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Ndjson,
    Form,
    Csv,
    Text,
    Bytes,
    Unstated,
}

/// What the head of an answer says of its body.
pub struct Media {
    format: Format,
    charset: Option<String>,
    coding: Option<String>,
}

impl Media {
    pub fn of(headers: &HeaderMap) -> Self {
        let text = |name| Some(headers.get(name)?.to_str().ok()?.to_ascii_lowercase());
        let content_type = text(header::CONTENT_TYPE).unwrap_or_default();
        let mut parts = content_type.split(';').map(str::trim);
        let name = parts.next().unwrap_or_default();
        let charset =
            parts.find_map(|it| it.strip_prefix("charset=")).map(|it| it.trim_matches('"'));
        let format = match name {
            "" => Format::Unstated,
            "application/x-www-form-urlencoded" => Format::Form,
            "text/csv" | "application/csv" | "text/tab-separated-values" => Format::Csv,
            _ if name.ends_with("/json") || name.ends_with("+json") => Format::Json,
            _ if NDJSON_TYPES.contains(&name) => Format::Ndjson,
            _ if name.starts_with("text/") || name.ends_with("/xml") || name.ends_with("+xml") => {
                Format::Text
            }
            _ => Format::Bytes,
        };
        let coding = text(header::CONTENT_ENCODING).filter(|coding| coding != "identity");
        Self { format, charset: charset.map(str::to_owned), coding }
    }

    pub fn is_compressed(&self) -> bool {
        self.coding.is_some()
    }

    /// `most` bounds what `body` may unpack to.
    pub fn decode(&self, body: &[u8], most: usize) -> Result<Answer, String> {
        if body.is_empty() {
            let is_list = matches!(self.format, Format::Ndjson | Format::Csv);
            return Ok(Answer::on_one_line(if is_list { b"[]" } else { b"null" }));
        }
        let body = self.unpack(body, most)?;
        let body = if self.format == Format::Bytes { Cow::from(&*body) } else { self.text(&body)? };
        Ok(match self.format {
            Format::Json => {
                field::check(&body).map_err(|why| format!("the answer is {why}"))?;
                Answer::on_one_line(&body)
            }
            Format::Unstated if field::check(&body).is_ok() => Answer::on_one_line(&body),
            Format::Ndjson => Answer::on_one_line(&ndjson(&body)?),
            Format::Form => Answer::on_one_line(&form::to_json(body.trim_ascii_end())),
            Format::Csv => Answer::on_one_line(&csv(&body)?),
            Format::Text | Format::Unstated => Answer::Other(xml::declare_utf8(&body).into()),
            Format::Bytes => Answer::Other(body.into()),
        })
    }

    fn unpack<'a>(&self, body: &'a [u8], most: usize) -> Result<Cow<'a, [u8]>, String> {
        match self.coding.as_deref() {
            None => return Ok(body.into()),
            Some("gzip" | "x-gzip") => {}
            Some(coding) => return Err(format!("the `Content-Encoding` {coding} cannot be read")),
        }
        let mut plain = Vec::new();
        match MultiGzDecoder::new(body).take(most as u64 + 1).read_to_end(&mut plain) {
            Ok(len) if len > most => Err(too_large(most)),
            Ok(_) => Ok(plain.into()),
            Err(error) => Err(format!("the answer is not gzip ({error})")),
        }
    }

    /// `body` in UTF-8, if a byte order mark, the charset or XML's declaration says what it is in.
    fn text<'a>(&self, body: &'a [u8]) -> Result<Cow<'a, [u8]>, String> {
        let (encoding, mark) = match (Encoding::for_bom(body), &self.charset) {
            (Some(marked), _) => marked,
            (None, None) => match xml::declared_encoding(body) {
                // Bytes of no stated type can look like UTF-16 by chance.
                Some(declared) if declared.is_ascii_compatible() || self.format == Format::Text => {
                    (declared, 0)
                }
                _ => return Ok(body.into()),
            },
            (None, Some(label)) => {
                let unknown = || format!("the charset {label} is not known");
                (Encoding::for_label(label.as_bytes()).ok_or_else(unknown)?, 0)
            }
        };
        match encoding.decode_without_bom_handling_and_without_replacement(&body[mark..]) {
            Some(Cow::Borrowed(text)) => Ok(text.as_bytes().into()),
            Some(Cow::Owned(text)) => Ok(text.into_bytes().into()),
            None => Err(format!("the answer is not {}, as it says", encoding.name())),
        }
    }
}

fn ndjson(text: &[u8]) -> Result<Vec<u8>, String> {
    let mut list = List::default();
    for (number, line) in records(text) {
        field::check(line).map_err(|why| format!("line {number} of the answer is {why}"))?;
        list.push(line);
    }
    Ok(list.finish())
}

fn csv(mut text: &[u8]) -> Result<Vec<u8>, String> {
    let rules = Arc::new(Rules::new(&Reading::default(), &Naming::default()));
    let (origin, mut list) = (Origin::new(rules, "the answer", Id::default()), List::default());
    (CSV.decode)(&mut text, &origin, &mut |page| {
        if let Some(row) = page.scrap.first().and_then(|it| it.contents().next()) {
            return Err(format!("line {} of the answer is not a row of its table", row.line));
        }
        page.batch.iter().for_each(|row| list.push(row.value));
        // Each row repeats the header, so a small answer can make a large list.
        if list.bytes() > MAX_MESSAGE_BYTES {
            return Err(format!("the answer's rows are over {} MiB", MAX_MESSAGE_BYTES >> 20));
        }
        Ok(())
    })?;
    Ok(list.finish())
}

/// A JSON array, as it is written.
pub struct List(Vec<u8>);

impl Default for List {
    fn default() -> Self {
        Self(vec![b'['])
    }
}

impl List {
    pub fn push(&mut self, json: &[u8]) {
        if self.0.len() > 1 {
            self.0.push(b',');
        }
        self.0.extend_from_slice(json);
    }

    fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.push(b']');
        self.0
    }
}
