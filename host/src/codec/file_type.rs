//! The format in which a sink writes a file, as the extension in its config says.

use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::record::oversized;
use super::{Sheet, Writing, write_line, xml};
use crate::message::{MAX_MESSAGE_BYTES, field};

pub const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

#[derive(Clone, Debug)]
pub struct FileType {
    content: Content,
    pub is_gzip: bool,
    writing: Writing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Content {
    Table { delimiter: u8 },
    JsonLines,
    Xml,
    Other,
}

impl FileType {
    pub fn of(path: &Path, writing: &Writing) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let unpacked = name.strip_suffix(".gz");
        let content = match unpacked.unwrap_or(&name).rsplit_once('.') {
            Some((_, "csv")) => Content::Table { delimiter: b',' },
            Some((_, "tsv")) => Content::Table { delimiter: b'\t' },
            Some((_, "jsonl" | "ndjson")) => Content::JsonLines,
            Some((_, "xml")) if writing.root.is_some() => Content::Xml,
            _ => Content::Other,
        };
        Self { content, is_gzip: unpacked.is_some(), writing: writing.clone() }
    }

    pub fn is_table(&self) -> bool {
        matches!(self.content, Content::Table { .. })
    }

    pub fn is_xml(&self) -> bool {
        self.content == Content::Xml
    }

    /// An empty table, if the file holds one.
    pub fn sheet(&self) -> Option<Sheet> {
        let Content::Table { delimiter } = self.content else { return None };
        Some(Sheet::new(delimiter, &self.writing))
    }

    /// The bytes of a file that holds just `value`. Only a JSON object is given another form.
    pub fn encode_alone<'a>(&self, value: &'a [u8]) -> Result<Cow<'a, [u8]>, String> {
        let is_object =
            || value.trim_ascii_start().starts_with(b"{") && field::check(value).is_ok();
        let mut bytes = Cow::Borrowed(value);
        if self.content != Content::Other && is_object() {
            let mut text = Vec::new();
            match self.sheet() {
                Some(mut sheet) => sheet.write(value, &mut text)?,
                None if self.is_xml() => {
                    xml::write(&String::from_utf8_lossy(value), &self.writing, &mut text)?;
                    if text.len() > MAX_MESSAGE_BYTES {
                        return Err(format!("as XML, {}: split it", oversized()));
                    }
                }
                None => write_line(value, &mut text)?,
            }
            bytes = text.into();
        }
        Ok(if self.is_gzip && !bytes.starts_with(GZIP_MAGIC) { gzip(&bytes).into() } else { bytes })
    }
}

/// `bytes` as one gzip member, which is the same each time.
pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("a vector takes any write")
}
