//! Checks JSON and finds its parts in one pass, without building anything.
//!
//! Each function takes the offset where a piece starts and returns the offset just past it. The
//! Rust guest SDK links to this file, so it uses nothing of the host.

use wide::u8x16;

/// How deep arrays and objects can nest.
pub const MAX_DEPTH: usize = 128;

const LANES: usize = 16;

/// Where a text stops being JSON.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Flaw {
    Unexpected(usize),
    TooDeep,
}

pub(crate) type Scanned = Result<usize, Flaw>;

/// A member's name: its offsets, quotes included.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    pub start: usize,
    pub end: usize,
    pub escaped: bool,
}

/// The byte at `at`. Past the end it is a zero, which JSON allows nowhere.
#[inline(always)]
pub(crate) fn byte(json: &[u8], at: usize) -> u8 {
    json.get(at).copied().unwrap_or(0)
}

#[inline(always)]
pub(crate) fn space(json: &[u8], mut at: usize) -> usize {
    // In a guest every loop checks the time limit, even one that is left at once.
    if byte(json, at) > b' ' {
        return at;
    }
    while matches!(byte(json, at), b' ' | b'\t' | b'\n' | b'\r') {
        at += 1;
    }
    at
}

/// The offset of `wanted`, before which only white space may come.
#[inline(always)]
fn expect(json: &[u8], at: usize, wanted: u8) -> Scanned {
    if byte(json, at) == wanted {
        return Ok(at);
    }
    let at = space(json, at);
    if byte(json, at) == wanted { Ok(at) } else { Err(Flaw::Unexpected(at)) }
}

/// A whole text, whose one value `scan` reads.
#[inline(always)]
pub(crate) fn document(json: &[u8], scan: impl FnOnce(usize) -> Scanned) -> Result<(), Flaw> {
    let end = space(json, scan(space(json, 0))?);
    if end == json.len() { Ok(()) } else { Err(Flaw::Unexpected(end)) }
}

#[inline(always)]
pub(crate) fn value(json: &[u8], at: usize, depth: usize) -> Scanned {
    match byte(json, at) {
        b'"' => Ok(string(json, at)?.0),
        b'-' | b'0'..=b'9' => number(json, at),
        _ => other_value(json, at, depth),
    }
}

fn other_value(json: &[u8], at: usize, depth: usize) -> Scanned {
    match json.get(at..).unwrap_or_default() {
        [b'{', ..] => object(json, at, depth, |_, at| value(json, at, depth + 1)),
        [b'[', ..] => list(json, at, depth, b']', |at| value(json, space(json, at), depth + 1)),
        [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => Ok(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Ok(at + 5),
        _ => Err(Flaw::Unexpected(at)),
    }
}

/// An object, each of whose values `member` reads.
#[inline(always)]
pub(crate) fn object(
    json: &[u8],
    at: usize,
    depth: usize,
    mut member: impl FnMut(Name, usize) -> Scanned,
) -> Scanned {
    list(json, at, depth, b'}', |at| {
        let start = expect(json, at, b'"')?;
        let (end, escaped) = string(json, start)?;
        let colon = expect(json, end, b':')?;
        member(Name { start, end, escaped }, space(json, colon + 1))
    })
}

#[inline(always)]
pub(crate) fn list(
    json: &[u8],
    at: usize,
    depth: usize,
    close: u8,
    mut item: impl FnMut(usize) -> Scanned,
) -> Scanned {
    if depth >= MAX_DEPTH {
        return Err(Flaw::TooDeep);
    }
    let mut at = space(json, at + 1);
    if byte(json, at) == close {
        return Ok(at + 1);
    }
    loop {
        let end = item(at)?;
        match expect(json, end, b',') {
            Ok(comma) => at = comma + 1,
            Err(_) => return Ok(expect(json, end, close)? + 1),
        }
    }
}

/// Also says whether the string has an escape.
#[inline(always)]
pub(crate) fn string(json: &[u8], at: usize) -> Result<(usize, bool), Flaw> {
    let (mut at, mut escaped) = (at + 1, false);
    loop {
        at = plain_text(json, at);
        match byte(json, at) {
            b'"' => return Ok((at + 1, escaped)),
            _ => (at, escaped) = (escape(json, at)?, true),
        }
    }
}

/// Text up to a quote, a backslash or a control character.
#[inline(always)]
pub(crate) fn plain_text(json: &[u8], mut at: usize) -> usize {
    while let Some(chunk) = json.get(at..).and_then(<[u8]>::first_chunk) {
        match stops(chunk) {
            0 => at += LANES,
            found => return at + found.trailing_zeros() as usize,
        }
    }
    if let Some(last) = json.last_chunk().filter(|_| at < json.len()) {
        let found = (stops(last) | 1 << LANES) >> (at + LANES - json.len());
        return at + found.trailing_zeros() as usize;
    }
    while !matches!(byte(json, at), ..b' ' | b'"' | b'\\') {
        at += 1;
    }
    at
}

/// A bit for each byte that ends plain text.
#[inline(always)]
fn stops(chunk: &[u8; LANES]) -> u32 {
    let bytes = u8x16::from_array(*chunk);
    let control = bytes.min(u8x16::splat(b' ' - 1)).simd_eq(bytes);
    (control | bytes.simd_eq(u8x16::splat(b'"')) | bytes.simd_eq(u8x16::splat(b'\\'))).to_bitmask()
}

#[cold]
fn escape(json: &[u8], at: usize) -> Scanned {
    let hex = |digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit);
    match json.get(at..).unwrap_or_default() {
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Ok(at + 2),
        [b'\\', b'u', rest @ ..] if rest.get(..4).is_some_and(hex) => Ok(at + 6),
        _ => Err(Flaw::Unexpected(at)),
    }
}

#[inline(always)]
pub(crate) fn number(json: &[u8], mut at: usize) -> Scanned {
    let digits = |start: usize| {
        let mut end = start;
        while byte(json, end).is_ascii_digit() {
            end += 1;
        }
        if end > start { Ok(end) } else { Err(Flaw::Unexpected(end)) }
    };
    at += usize::from(byte(json, at) == b'-');
    at = if byte(json, at) == b'0' { at + 1 } else { digits(at)? };
    if byte(json, at) == b'.' {
        at = digits(at + 1)?;
    }
    if matches!(byte(json, at), b'e' | b'E') {
        at = digits(at + 1 + usize::from(matches!(byte(json, at + 1), b'+' | b'-')))?;
    }
    Ok(at)
}
