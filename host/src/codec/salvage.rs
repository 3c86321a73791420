//! Reads what keys it can out of a broken record, so that the build which lacks it is known, and
//! tells such a record from a stray line.

use super::csv::cell::{self, has_digit, has_letter, is_blank};
use super::csv::layout::{Layout, column};
use crate::message::field::{self, FieldPath};
use crate::message::json::MAX_DEPTH;

/// Text that is longer than this is taken for damage, and not for a key.
const MAX_KEY_BYTES: usize = 4096;
/// Text that has more keys than this for one field is taken to have unknown ones.
const MAX_KEYS: usize = 100;

/// Each key field that can be read, with what it may hold, the likeliest first.
pub type Keys<'a> = Vec<(&'a FieldPath, Vec<String>)>;

fn gather(fields: &[FieldPath], read: impl Fn(&FieldPath) -> Vec<String>) -> Keys<'_> {
    fields.iter().map(|field| (field, read(field))).filter(|(_, keys)| !keys.is_empty()).collect()
}

/// The keys of a CSV row, or `None` for a line that is no record. Without `has_end`, the cells are
/// only the first of the row. `sound` is the last row that was read whole, as JSON.
pub fn row_keys<'a>(
    cells: &[String],
    has_end: bool,
    sound: &[u8],
    layout: &Layout,
    fields: &'a [FieldPath],
) -> Option<Keys<'a>> {
    let columns = layout.names.len();
    let spare = layout.widest.saturating_sub(columns);
    let width = cells.len() - cells.iter().rev().take(spare).take_while(|it| is_blank(it)).count();
    let keys = gather(fields, |field| {
        let Some(left) = column(&layout.names, field) else { return Vec::new() };
        let right = (width + left).checked_sub(columns);
        // The damage is less likely to lie between the column and the end that is nearer.
        let places = match left {
            _ if left == 0 || !has_end => [Some(left), None],
            _ if left + 1 == columns => [right, None],
            _ if left * 2 < columns => [Some(left), right],
            _ => [right, Some(left)],
        };
        let mut found: Vec<_> = places.into_iter().filter_map(|at| cells.get(at?)).collect();
        // A space follows a separator that was meant as punctuation.
        found.sort_by_key(|cell| cell.starts_with(' '));
        let is_key = |key: &&str| {
            (1..=MAX_KEY_BYTES).contains(&key.len()) && !key.contains(char::REPLACEMENT_CHARACTER)
        };
        let mut keys: Vec<_> = found.into_iter().map(|cell| cell.trim()).filter(is_key).collect();
        keys.dedup();
        // A row that is cut short has lost its key, and some other cell stands in its place.
        if has_end && left >= width {
            let members = field::members(sound).unwrap_or_default();
            let usual = members.get(left).and_then(|(_, json)| field::unquote(json).ok());
            keys.retain(|key| usual.as_ref().is_some_and(|usual| is_alike(key, usual.trim())));
        }
        keys.into_iter().map(str::to_owned).collect()
    });
    let is_stray = has_end && cells.len() != columns && is_note(cells, columns, !keys.is_empty());
    (!is_stray).then_some(keys)
}

/// Whether two cells have the same kinds of character, and about the same length.
fn is_alike(a: &str, b: &str) -> bool {
    let kinds =
        |it: &str| (has_digit(it), has_letter(it), it.contains(|c: char| !c.is_alphanumeric()));
    kinds(a) == kinds(b) && a.len().max(b.len()) <= 2 * a.len().min(b.len())
}

/// Whether a line that does not fit its table is a note or totals. In doubt it is a record, since
/// a note that is taken for one holds up only a key that nothing has.
fn is_note(cells: &[String], columns: usize, has_key: bool) -> bool {
    let texts: Vec<&str> = cells.iter().map(|it| it.trim()).filter(|it| !it.is_empty()).collect();
    if !texts.iter().any(|text| text.contains(char::is_alphanumeric)) {
        return true;
    }
    let (first, others) = (texts[0], &texts[1..]);
    let is_phrase = has_letter(first) && first.contains(' ');
    let is_word = has_letter(first) && !has_digit(first);
    (cell::is_caption(first) && (others.len() < 2 || first.starts_with("# ")))
        || (cell::is_total_word(first) && !others.iter().any(|text| has_letter(text)))
        || (is_phrase && others.is_empty())
        || ((is_phrase || is_word) && !has_key && texts.len() * 2 <= columns)
}

/// The keys of broken JSON, or `None` for text that is not, and does not end in, an object.
pub fn json_keys<'a>(text: &[u8], fields: &'a [FieldPath]) -> Option<Keys<'a>> {
    let text = text.trim_ascii();
    let starts_object = text.strip_prefix(b"[").unwrap_or(text).trim_ascii().starts_with(b"{");
    let ends_object = text.ends_with(b"}") && memchr::memmem::find(text, b"\":").is_some();
    (starts_object || ends_object).then(|| gather(fields, |field| find_field(text, field)))
}

/// The keys of a broken record that was made into `json`, with an `unreadable` mark at each flaw.
pub fn converted_keys<'a>(json: &[u8], unreadable: &[char], fields: &'a [FieldPath]) -> Keys<'a> {
    gather(fields, |field| {
        let key = field::extract(json, [Some(field)]).ok().and_then(|[key]| key);
        let key = key.filter(|key| key.len() <= MAX_KEY_BYTES && !key.contains(unreadable));
        Vec::from_iter(key.map(Into::into))
    })
}

/// The values of `field`. It goes by braces and colons alone, as quotes may not be in pairs.
fn find_field(text: &[u8], field: &FieldPath) -> Vec<String> {
    // The names of the open objects, each with a dot after it, and where each starts in `path`.
    let (mut path, mut starts, mut too_deep) = (Vec::new(), Vec::new(), 0);
    let (mut name, mut keys) = (&b""[..], Vec::new());
    for at in memchr::memchr3_iter(b'{', b'}', b':', text) {
        let (before, after) = (text[..at].trim_ascii_end(), text[at + 1..].trim_ascii_start());
        match (text[at], before) {
            (b':', [rest @ .., b'"']) => {
                name = &rest[memchr::memrchr(b'"', rest).map_or(0, |quote| quote + 1)..];
                if field.as_str().as_bytes().strip_prefix(&path[..]) == Some(name) {
                    keys.extend(scalar(after).filter(|key| !keys.contains(key)));
                }
            }
            (b'{', _) if starts.len() == MAX_DEPTH => too_deep += 1,
            (b'{', [.., b':' | b'[' | b',']) if !name.is_empty() => {
                starts.push(path.len());
                path.extend(name.iter().take(MAX_KEY_BYTES).chain(b"."));
            }
            // A writer that broke off has started on its next record.
            (b'{', _) if after.starts_with(b"\"") => (path, starts) = (Vec::new(), Vec::new()),
            (b'}', _) if too_deep > 0 => too_deep -= 1,
            (b'}', _) => match starts.pop() {
                Some(start) => path.truncate(start),
                None => name = b"",
            },
            _ => {}
        }
        if keys.len() > MAX_KEYS {
            return Vec::new();
        }
    }
    keys
}

/// The key that the string or number at the start of `text` makes, if that is plainly whole.
fn scalar(text: &[u8]) -> Option<String> {
    let head = &text[..text.len().min(MAX_KEY_BYTES)];
    head.first().filter(|first| matches!(first, b'"' | b'-' | b'0'..=b'9'))?;
    let mut values =
        serde_json::Deserializer::from_slice(head).into_iter::<serde::de::IgnoredAny>();
    values.next()?.ok()?;
    let (value, rest) = text.split_at(values.byte_offset());
    let is_whole = match rest.trim_ascii_start().first() {
        Some(next) => b",}\"".contains(next),
        None => value.starts_with(b"\""),
    };
    let object = [b"{\"k\":", value, b"}"].concat();
    let [key] = field::extract(&object, [Some(&FieldPath::new("k"))]).ok()?;
    key.filter(|_| is_whole).map(Into::into)
}
