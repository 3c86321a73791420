//! Writes JSON text.

pub use super::scan::MAX_DEPTH;
use super::scan::{plain_text, space, string};

/// Appends valid JSON without its white space.
pub fn write_compact(json: &[u8], out: &mut Vec<u8>) {
    let mut at = space(json, 0);
    while at < json.len() {
        let end = match json[at] {
            b'"' => string(json, at).map_or(json.len(), |(end, _)| end),
            _ => at + 1,
        };
        out.extend_from_slice(&json[at..end]);
        at = space(json, end);
    }
}

/// Appends `text` as a JSON string.
#[inline]
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    if plain_text(text.as_bytes(), 0) == text.len() {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    } else {
        serde_json::to_writer(out, text).expect("a vector takes any write");
    }
}
