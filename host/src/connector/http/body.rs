//! How a request's body holds messages, for the API and HTTP sources alike.

use http::{HeaderMap, header};

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
pub const NDJSON_TYPES: [&str; 3] =
    ["application/x-ndjson", "application/ndjson", "application/jsonl"];

/// Whether the `Content-Type`, less its parameters, is one of `names`.
pub fn has_type(headers: &HeaderMap, names: &[&str]) -> bool {
    let media = headers.get(header::CONTENT_TYPE).and_then(|media| media.to_str().ok());
    let media = media.and_then(|media| media.split(';').next()).unwrap_or_default().trim();
    names.iter().any(|name| name.eq_ignore_ascii_case(media))
}

pub fn check_encoding(headers: &HeaderMap) -> Result<(), &'static str> {
    match headers.get(header::CONTENT_ENCODING).filter(|coding| *coding != "identity") {
        Some(_) => Err("the body has a `Content-Encoding`; send it uncompressed"),
        None => Ok(()),
    }
}

/// The lines of `text`, without their LF or CRLF. The last needs none.
pub fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let Some(end) = memchr::memchr(b'\n', text) else {
            return Some(std::mem::take(&mut text)).filter(|last| !last.is_empty());
        };
        let line = &text[..end];
        text = &text[end + 1..];
        Some(line.strip_suffix(b"\r").unwrap_or(line))
    })
}

/// Each line of NDJSON that is not blank, with its number.
pub fn records(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    (1..).zip(lines(text)).filter(|(_, line)| !line.trim_ascii().is_empty())
}
