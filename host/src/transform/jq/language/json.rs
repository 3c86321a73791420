//! Reads and writes values as JSON.

use std::fmt;
use std::io::Write;

use jaq_json::{Num, Val};
use smallvec::SmallVec;

use super::object::Object;
use super::string::Text;
use super::{Value, decimal};
use crate::message::scan::{self, Flaw, Scanned};

pub fn read(json: &[u8]) -> Result<Value, String> {
    let (reader, mut value) = (Reader { json, copy: json.to_vec().into() }, Value::Null);
    let scanned = scan::document(json, |at| reader.value(at, 0, &mut value));
    if scanned.is_err() {
        drop((reader, value));
        return read_slowly(json);
    }
    Ok(value)
}

/// jaq's reader takes any depth and more than JSON, such as comments, and explains its errors.
fn read_slowly(json: &[u8]) -> Result<Value, String> {
    fn convert(value: &Val) -> Result<Value, String> {
        let field = |(name, value)| match convert(name)? {
            Value::Str(name) => Ok((name, convert(value)?)),
            _ => Err(format!("the name {name} is not a string")),
        };
        match value {
            Val::Null => Ok(Value::Null),
            Val::Bool(value) => Ok(Value::Bool(*value)),
            Val::Num(number) => Ok(Value::Num(number.clone())),
            Val::TStr(text) => Ok(Value::text(text.to_vec())),
            Val::BStr(_) => Err(format!("{value} is not a string")),
            Val::Arr(items) => items.iter().map(convert).collect(),
            Val::Obj(fields) => {
                fields.iter().map(field).collect::<Result<Object, _>>().map(Into::into)
            }
        }
    }
    convert(&jaq_json::read::parse_single(json).map_err(|error| error.to_string())?)
}

struct Reader<'a> {
    json: &'a [u8],
    /// What strings are slices of.
    copy: Text,
}

impl Reader<'_> {
    #[inline(always)]
    fn value(&self, at: usize, depth: usize, out: &mut Value) -> Scanned {
        match scan::byte(self.json, at) {
            b'{' => self.object(at, depth, out),
            b'[' => self.array(at, depth, out),
            b'"' => {
                let (end, escaped) = scan::string(self.json, at)?;
                *out = Value::Str(self.string(at, end, escaped)?);
                Ok(end)
            }
            first => {
                let end = scan::value(self.json, at, depth)?;
                *out = match first {
                    b'n' => Value::Null,
                    b't' | b'f' => Value::Bool(first == b't'),
                    _ => Value::Num(number(&self.json[at..end]).ok_or(Flaw::Unexpected(at))?),
                };
                Ok(end)
            }
        }
    }

    fn array(&self, at: usize, depth: usize, out: &mut Value) -> Scanned {
        let mut items = Vec::new();
        let end = scan::list(self.json, at, depth, b']', |at| {
            self.value(scan::space(self.json, at), depth + 1, items.push_mut(Value::Null))
        })?;
        *out = Value::Arr(items.into());
        Ok(end)
    }

    fn object(&self, at: usize, depth: usize, out: &mut Value) -> Scanned {
        let json = self.json;
        // Gathered first, so that the object is made at its full size.
        let mut fields = SmallVec::<[_; 32]>::new();
        let end = scan::object(json, at, depth, |name, at| {
            let mut value = Value::Null;
            let end = self.value(at, depth + 1, &mut value)?;
            fields.push((self.string(name.start, name.end, name.escaped)?, value));
            Ok(end)
        })?;
        *out = Object::from_iter(fields.drain(..)).into();
        Ok(end)
    }

    #[inline(always)]
    fn string(&self, start: usize, end: usize, escaped: bool) -> Result<Text, Flaw> {
        if !escaped {
            return Ok(self.copy.slice(start + 1..end - 1));
        }
        let text = serde_json::from_slice::<String>(&self.json[start..end]);
        Ok(text.map_err(|_| Flaw::Unexpected(start))?.into_bytes().into())
    }
}

fn number(json: &[u8]) -> Option<Num> {
    let (sign, digits) = json.strip_prefix(b"-").map_or((1, json), |digits| (-1, digits));
    if !digits.iter().all(u8::is_ascii_digit) {
        return Some(Num::Dec(String::from_utf8(json.to_vec()).ok()?.into()));
    }
    let small = digits.iter().try_fold(0_isize, |number, digit| {
        number.checked_mul(10)?.checked_add(isize::from(digit - b'0'))
    });
    match small {
        Some(number) => Some(Num::Int(sign * number)),
        None => Num::from_str_radix(str::from_utf8(json).ok()?, 10),
    }
}

/// Replaces `text` with the value's, and says whether that is JSON, which has no NaN.
pub fn write(value: &Value, text: &mut String) -> bool {
    let mut bytes = std::mem::take(text).into_bytes();
    bytes.clear();
    let is_json = append(value, &mut bytes);
    let mended =
        |error: std::string::FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into();
    *text = String::from_utf8(bytes).unwrap_or_else(mended);
    is_json
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        write(self, &mut text);
        f.write_str(&text)
    }
}

/// Like [`write`], but it leaves text that is not UTF-8 as it is.
pub fn append(value: &Value, out: &mut Vec<u8>) -> bool {
    let mut is_json = true;
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(true) => out.extend_from_slice(b"true"),
        Value::Bool(false) => out.extend_from_slice(b"false"),
        Value::Num(Num::Int(number)) => _ = serde_json::to_writer(out, number),
        Value::Num(number @ Num::Dec(literal)) => {
            let text = decimal::digits(number).unwrap_or(literal).as_bytes();
            is_json = scan::number(text, 0).is_ok_and(|end| end == text.len());
            out.extend_from_slice(text);
        }
        Value::Num(number) => {
            is_json = !matches!(number, Num::Float(it) if !it.is_finite());
            _ = write!(out, "{number}");
        }
        Value::Str(text) => append_string(text, out),
        Value::Arr(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                is_json &= append(item, out);
            }
            out.push(b']');
        }
        Value::Obj(object) => {
            out.push(b'{');
            for (index, (name, field)) in object.fields().iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                append_string(name, out);
                out.push(b':');
                is_json &= append(field, out);
            }
            out.push(b'}');
        }
    }
    is_json
}

#[inline]
fn append_string(text: &[u8], out: &mut Vec<u8>) {
    // Like jq, it also escapes DEL.
    let is_special = |byte: u8| matches!(byte, ..b' ' | b'"' | b'\\' | 0x7F);
    out.push(b'"');
    // With no early exit, this loop is vectorised.
    if !text.iter().fold(false, |found, byte| found | is_special(*byte)) {
        out.extend_from_slice(text);
        return out.push(b'"');
    }
    for &byte in text {
        match byte {
            _ if !is_special(byte) => out.push(byte),
            b'"' | b'\\' => out.extend([b'\\', byte]),
            b'\n' => out.extend(br"\n"),
            b'\r' => out.extend(br"\r"),
            b'\t' => out.extend(br"\t"),
            0x08 => out.extend(br"\b"),
            0x0C => out.extend(br"\f"),
            _ => _ = write!(out, "\\u{byte:04x}"),
        }
    }
    out.push(b'"');
}
