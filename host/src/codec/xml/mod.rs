//! Reads and writes XML. No DTD is read, so no entity is fetched or expanded.

mod element;
mod name;
mod place;
mod scanner;
mod writer;

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
pub(super) use name::parse_name;
use quick_xml::Reader;
use quick_xml::events::Event;
pub(super) use scanner::Scanner;
pub(super) use writer::write;

/// The property of a message that `each` has taken out of a document. It holds that path.
pub(crate) const PATH_PROPERTY: &str = "xml.path";

/// An element can be a list and an object in JSON, whose own limit is then not reached.
const MAX_DEPTH: usize = 60;

/// The encoding that a document states in `head`, its first bytes.
pub(crate) fn declared_encoding(head: &[u8]) -> Option<&'static Encoding> {
    match head {
        [b'<', 0, ..] => return Some(UTF_16LE),
        [0, b'<', ..] => return Some(UTF_16BE),
        _ if Encoding::for_bom(head).is_some() => return None,
        _ => {}
    }
    let Ok(Event::Decl(declaration)) = Reader::from_reader(head.trim_ascii_start()).read_event()
    else {
        return None;
    };
    let label = declaration.encoding()?.ok()?;
    // A declaration that reads as ASCII is not in UTF-16, though .NET's strings say that it is.
    Encoding::for_label_no_replacement(label.as_bytes()).map(Encoding::output_encoding)
}

/// `text`, which has been turned into UTF-8, with no declaration that says otherwise.
pub(crate) fn declare_utf8(text: &[u8]) -> Cow<'_, [u8]> {
    let is_outdated =
        declared_encoding(text).is_some_and(|it| it != UTF_8 && it.is_ascii_compatible());
    match is_outdated.then(|| memchr::memmem::find(text, b"?>")).flatten() {
        Some(end) => [writer::DECLARATION.as_bytes(), &text[end + 2..]].concat().into(),
        None => text.into(),
    }
}
