//! Finds the values in JSON input.

use super::{End, Rules, Syntax, find_break, missing_key};
use crate::message::{MAX_MESSAGE_BYTES, field};

/// Whether the input has a value a line, as against an array or values that span lines. `None`
/// if it is too soon to tell.
pub fn is_by_line(text: &[u8], end: End, syntax: Syntax) -> Option<bool> {
    let text = text.trim_ascii_start();
    let after_first = text.get(1..)?.iter().find(|byte| !matches!(byte, b' ' | b'\t'));
    let is_json_file = syntax == Syntax::Json;
    match (text[0], after_first) {
        (_, None) => (end == End::Final).then_some(true),
        (b'[', _) if is_json_file => Some(false),
        (b'[', Some(b'{')) | (b'[' | b'{', Some(b'\n' | b'\r')) => Some(false),
        (b'{', _) if is_json_file => match find_break(text) {
            Some(len) => Some(field::check(&text[..len]).is_ok()),
            None if end == End::NotYet && text.len() < MAX_MESSAGE_BYTES / 2 => None,
            None => Some(false),
        },
        _ => Some(true),
    }
}

pub enum Piece {
    /// One byte of white space, or of the outer array's punctuation.
    Gap,
    /// A value of this length. Only its brackets are checked, so a flaw in it spoils no other.
    Value(usize),
    /// A value that has not ended.
    Open,
}

/// What `text`, which is not empty, starts with.
pub fn next_piece(text: &[u8], in_array: &mut bool) -> Piece {
    match (text[0], *in_array) {
        (b' ' | b'\t' | b'\n' | b'\r' | b',', _) => Piece::Gap,
        (b'[', false) | (b']', true) => {
            *in_array = !*in_array;
            Piece::Gap
        }
        _ => value_len(text).map_or(Piece::Open, Piece::Value),
    }
}

fn value_len(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        match *text.get(at)? {
            b',' | b']' | b'\n' | b'\r' if depth == 0 && at > 0 => return Some(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth <= 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                // No string holds a line break, so one that lacks its quote ends there.
                at += 1 + memchr::memchr3(b'"', b'\\', b'\n', text.get(at + 1..)?)?;
                if text[at] != b'\\' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
    }
}

/// Refuses input whose first objects all lack the key field, which is then most likely misspelt.
/// A stray object without it is left to become scrap.
pub fn check_key(text: &[u8], end: End, by_line: bool, rules: &Rules) -> Result<(), String> {
    let Some(key) = &rules.key else { return Ok(()) };
    let (mut rest, mut in_array) = (text, false);
    let (mut lacking, mut names) = (0, Vec::new());
    while !rest.is_empty() {
        let len = match by_line {
            true => find_break(rest).map_or(rest.len(), |len| len + 1),
            false => match next_piece(rest, &mut in_array) {
                Piece::Gap => 1,
                Piece::Value(len) => len,
                Piece::Open => break,
            },
        };
        let value;
        (value, rest) = rest.split_at(len);
        let Ok(members) = field::members(value) else { continue };
        if members.iter().any(|(name, _)| name == key.as_str())
            || matches!(field::extract(value, [Some(key)]), Ok([Some(_)]))
        {
            return Ok(());
        }
        lacking += 1;
        if names.is_empty() {
            names = members.into_iter().map(|(name, _)| name.into_owned()).collect();
        }
    }
    let enough = if end == End::NotYet { 100 } else { 2 };
    if lacking >= enough && !names.is_empty() {
        return Err(missing_key(key, "field", &names));
    }
    Ok(())
}
