//! Reads keys and labels out of JSON values.

use std::borrow::Cow;
use std::fmt;

use super::scan::{self, Flaw, MAX_DEPTH, Name};

/// A field's name, with dots between the names of nested objects: `customer.id`. It also finds a
/// field that has a dot in its own name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath(String);

impl FieldPath {
    pub fn new(path: &str) -> Self {
        Self(path.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Why a value's fields cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FieldError(String);

impl FieldError {
    #[cold]
    fn of(flaw: Flaw, text: &str) -> Self {
        Self(match flaw {
            Flaw::TooDeep => format!("the JSON nests deeper than the limit of {MAX_DEPTH} levels"),
            Flaw::Unexpected(at) => match text.get(at..).and_then(|rest| rest.chars().next()) {
                Some(found) => format!("not JSON: unexpected {found:?} at byte {}", at + 1),
                None => "not JSON: it ends too soon".to_owned(),
            },
        })
    }
}

/// The text of each field: a string's decoded characters, or a number in its plainest spelling.
/// A field that is missing, null or empty gives `None`.
///
/// It checks that the whole value is JSON, and allocates only for a string that has an escape.
#[inline]
pub fn extract<'a, const N: usize>(
    value: &'a [u8],
    paths: [Option<&FieldPath>; N],
) -> Result<[Option<Cow<'a, str>>; N], FieldError> {
    let found = find_all(value, paths)?;
    let mut fields = [const { None }; N];
    for (field, json) in fields.iter_mut().zip(found) {
        *field = match json.as_bytes() {
            [b'"', _, _, ..] => Some(unquote(json)?),
            [b'-' | b'0'..=b'9', ..] => Some(plain_number(json)),
            _ => None,
        };
    }
    Ok(fields)
}

/// The JSON text of a field, whatever its type. It checks that the whole value is JSON.
pub fn find<'a>(value: &'a [u8], path: &FieldPath) -> Result<Option<&'a str>, FieldError> {
    let [json] = find_all(value, [Some(path)])?;
    Ok(Some(json).filter(|json| !json.is_empty()))
}

/// The JSON text of each element, if `json` is a list. It must have been checked.
pub fn elements(json: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let mut rest = json.trim_ascii_start().strip_prefix(b"[")?;
    Some(std::iter::from_fn(move || {
        // Only the closing bracket is no value.
        let list = rest.trim_ascii_start();
        let (element, after) = list.split_at(scan::value(list, 0, 0).ok()?);
        rest = after.trim_ascii_start().strip_prefix(b",").unwrap_or_default();
        Some(element)
    }))
}

/// The JSON text of each field, or nothing where it is missing.
#[inline(always)]
fn find_all<'a, const N: usize>(
    value: &'a [u8],
    paths: [Option<&FieldPath>; N],
) -> Result<[&'a str; N], FieldError> {
    let text = as_text(value)?;
    let paths = std::array::from_fn(|index| paths[index].map(|path| path.0.as_bytes()));
    let mut found = [""; N];
    scan::document(value, |at| match scan::byte(value, at) {
        b'{' => search(text, at, 0, paths, &mut found),
        _ => scan::value(value, at, 0),
    })
    .map_err(|flaw| FieldError::of(flaw, text))?;
    Ok(found)
}

/// One spelling for all JSON numbers that are equal: `1001.0` and `1.001e3` are `1001`.
#[inline]
pub fn plain_number(json: &str) -> Cow<'_, str> {
    let is_integer = json.bytes().all(|byte| !matches!(byte, b'.' | b'e' | b'E'));
    if is_integer && json != "-0" {
        json.into()
    } else {
        respell(json).map_or(json.into(), Cow::Owned)
    }
}

/// It works on the digits, as a float would make one key of two long numbers.
fn respell(json: &str) -> Option<String> {
    /// Past this many added zeros, the exponent stays.
    const MAX_ZEROS: i64 = 64;
    let (sign, unsigned) = json.strip_prefix('-').map_or(("", json), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    let digits = all.trim_matches('0');
    if digits.is_empty() {
        return Some("0".into());
    }
    let trailing = (all.len() - all.trim_end_matches('0').len()) as i64;
    let power = i64::from(exponent.parse::<i32>().ok()?) + trailing - fraction.len() as i64;
    let point = digits.len() as i64 + power;
    let zeros = |count: i64| "0".repeat(count as usize);
    Some(if power > MAX_ZEROS || point < -MAX_ZEROS {
        format!("{sign}{digits}e{power}")
    } else if power >= 0 {
        format!("{sign}{digits}{}", zeros(power))
    } else if point > 0 {
        let (whole, fraction) = digits.split_at(point as usize);
        format!("{sign}{whole}.{fraction}")
    } else {
        format!("{sign}0.{}{digits}", zeros(-point))
    })
}

/// Checks that `value` is JSON.
pub fn check(value: &[u8]) -> Result<(), FieldError> {
    extract(value, []).map(drop)
}

/// The name and the JSON text of each member of an object, in order.
pub fn members(value: &[u8]) -> Result<Vec<(Cow<'_, str>, &str)>, FieldError> {
    let text = as_text(value)?;
    if !value.trim_ascii_start().starts_with(b"{") {
        return Err(FieldError("not a JSON object".to_owned()));
    }
    let (mut found, mut bad_name) = (Vec::with_capacity(8), None);
    scan::document(value, |at| {
        scan::object(value, at, 0, |name, start| {
            let end = scan::value(value, start, 1)?;
            match unquote(&text[name.start..name.end]) {
                Ok(name) => found.push((name, &text[start..end])),
                Err(error) => _ = bad_name.get_or_insert(error),
            }
            Ok(end)
        })
    })
    .map_err(|flaw| FieldError::of(flaw, text))?;
    bad_name.map_or(Ok(found), Err)
}

/// The object `value` with `json` in its field `path`, and every other member as it is written.
/// Objects that are missing on the way are made.
pub fn set(value: &[u8], path: &FieldPath, json: &[u8]) -> Result<Vec<u8>, FieldError> {
    let mut out = Vec::with_capacity(value.len() + path.0.len() + json.len() + 4);
    write_with(value, &path.0, json, &mut out).map(|()| out)
}

fn write_with(object: &[u8], path: &str, json: &[u8], out: &mut Vec<u8>) -> Result<(), FieldError> {
    let mut members = members(object)?;
    let is_name = members.iter().any(|(name, _)| name == path);
    let (head, rest) = match path.split_once('.').filter(|_| !is_name) {
        Some((head, rest)) => (head, Some(rest)),
        None => (path, None),
    };
    if !members.iter().any(|(name, _)| name == head) {
        members.push((head.into(), "null"));
    }
    for (index, (name, old)) in members.iter().enumerate() {
        out.push(if index == 0 { b'{' } else { b',' });
        serde_json::to_writer(&mut *out, name).expect("a buffer takes any write");
        out.push(b':');
        match rest {
            _ if name != head => out.extend_from_slice(old.as_bytes()),
            None => out.extend_from_slice(json),
            Some(rest) => {
                let inner = if *old == "null" { "{}" } else { old };
                write_with(inner.as_bytes(), rest, json, out)
                    .map_err(|why| FieldError(format!("`{head}` is {why}")))?
            }
        }
    }
    out.push(b'}');
    Ok(())
}

/// The characters of a JSON string, which is given with its quotes.
#[inline]
pub fn unquote(json: &str) -> Result<Cow<'_, str>, FieldError> {
    match json.get(1..json.len().saturating_sub(1)) {
        Some(plain) if !plain.bytes().any(|byte| byte == b'\\') => Ok(plain.into()),
        _ => match serde_json::from_str::<String>(json) {
            Ok(text) => Ok(text.into()),
            Err(error) => Err(FieldError(format!("a string is not Unicode text: {error}"))),
        },
    }
}

/// The characters of a JSON string, and any other JSON as it is written.
pub fn text(json: &str) -> Result<Cow<'_, str>, FieldError> {
    if json.starts_with('"') { unquote(json) } else { Ok(json.into()) }
}

#[inline]
fn as_text(value: &[u8]) -> Result<&str, FieldError> {
    str::from_utf8(value).map_err(|_| FieldError("not JSON: it is not UTF-8 text".to_owned()))
}

/// Scans the object at `at`, and notes the JSON text at the end of each path. Of two members with
/// one name the later counts, as it does for a plugin that parses the value.
fn search<'a, const N: usize>(
    text: &'a str,
    at: usize,
    depth: usize,
    paths: [Option<&[u8]>; N],
    found: &mut [&'a str; N],
) -> Result<usize, Flaw> {
    let bytes = text.as_bytes();
    scan::object(bytes, at, depth, |Name { start, end, escaped }, at| {
        let decoded;
        let mut name = &bytes[start + 1..end - 1];
        if escaped {
            // A name with half a surrogate pair is valid JSON, and no field that a path can name.
            decoded = unquote(&text[start..end]);
            name = decoded.as_ref().map_or(name, |decoded| decoded.as_bytes());
        }
        // Names are short and mostly differ at once, so a loop is faster than `memcmp`.
        let leads = |path: &&[u8]| {
            matches!(path.get(name.len()), Some(b'.') | None)
                && path.len() >= name.len()
                && path.iter().zip(name).all(|(a, b)| a == b)
        };
        let (mut inner, mut is_field) = ([None; N], [false; N]);
        for (index, path) in paths.iter().enumerate() {
            if let Some(path) = path.filter(leads) {
                inner[index] = path.get(name.len() + 1..);
                is_field[index] = path.len() == name.len();
            }
        }
        let end = if scan::byte(bytes, at) == b'{' {
            search(text, at, depth + 1, inner, found)?
        } else {
            scan::value(bytes, at, depth + 1)?
        };
        for (found, is_field) in found.iter_mut().zip(is_field) {
            if is_field {
                *found = &text[at..end];
            }
        }
        Ok(end)
    })
}
