//! Decimal arithmetic that gives up where `rust_decimal` alone would round.

use millrace_guest::Result;
use rust_decimal::Decimal;

/// Reads a JSON number, or a string that holds one.
#[inline]
pub fn parse(json: &str) -> Result<Decimal> {
    plain(json).map_or_else(|| parse_any(json), Ok)
}

/// Reads the usual number, a few digits and perhaps a point, much faster than `rust_decimal` does.
#[inline]
fn plain(json: &str) -> Option<Decimal> {
    let ([b'"', text @ .., b'"'] | text) = json.as_bytes();
    if text.len() > 9 || !text.last()?.is_ascii_digit() {
        return None;
    }
    let (mut digits, mut scale) = (0, 0);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + u32::from(byte - b'0'),
            b'.' if scale == 0 => scale = text.len() - at - 1,
            _ => return None,
        }
    }
    Some(Decimal::from_parts(digits, 0, 0, false, scale as u32))
}

fn parse_any(json: &str) -> Result<Decimal> {
    let text = json.trim_matches('"').trim_ascii();
    let number = Decimal::from_str_exact(text).ok().or_else(|| {
        let (digits, exponent) = text.split_once(['e', 'E'])?;
        multiply(
            Decimal::from_str_exact(digits).ok()?,
            Decimal::from_scientific(&format!("1e{exponent}")).ok()?,
        )
    });
    // `rust_decimal` skips underscores, which no number in data has.
    Ok(number
        .filter(|_| !text.contains('_'))
        .ok_or_else(|| format!("{:.40} is not a number like 2.55, of at most 28 digits", json))?)
}

pub fn multiply(a: Decimal, b: Decimal) -> Option<Decimal> {
    a.checked_mul(b)
        .filter(|product| a.is_zero() || b.is_zero() || product.scale() == a.scale() + b.scale())
}

pub fn add(a: Decimal, b: Decimal) -> Option<Decimal> {
    a.checked_add(b)
        .filter(|sum| a.is_zero() || b.is_zero() || sum.scale() == a.scale().max(b.scale()))
}

/// The same number with two decimal places, or as many more as it needs.
pub fn as_money(number: Decimal) -> Decimal {
    let mut number = number.normalize();
    number.rescale(number.scale().max(2));
    number
}
