//! Decimals: numbers whose sums, differences and products are exact, and keep their places.
//!
//! jaq's numbers have no room for another kind, but keep a literal as its text. So a decimal
//! is a literal that ends with [`MARK`]. Any filter that knows nothing of decimals reads it as the
//! number that it is, and the mark is taken off when a value is written.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::rc::Rc;

use jaq_core::RunPtr;
use jaq_core::native::{Filter, Fun, bome, run, unary, v};
use jaq_core::ops::Math;
use jaq_json::Num;
use jaq_std::ValT as _;
use rust_decimal::{Decimal, RoundingStrategy};

use super::{Error, Jq, Outcome, Value, number};

/// An exponent that changes nothing, and that no program writes.
const MARK: &str = "e-0000";

/// Few enough that a quotient can be added and multiplied within the 28 digits of a decimal.
const QUOTIENT_PLACES: u32 = 12;

pub fn all() -> Vec<Fun<Jq>> {
    use RoundingStrategy::*;
    let filters: [Filter<RunPtr<Jq>>; _] = [
        ("decimal", v(0), |call| bome(exact(call.1).map(Value::from))),
        ("_is_decimal", v(0), |call| {
            bome(Ok(matches!(&call.1, Value::Num(it) if digits(it).is_some()).into()))
        }),
        ("round", v(1), |call| unary(call, |it, to| round(it, &to, MidpointAwayFromZero))),
        ("round_even", v(1), |call| unary(call, |it, to| round(it, &to, MidpointNearestEven))),
        ("floor", v(1), |call| unary(call, |it, to| round(it, &to, ToNegativeInfinity))),
        ("ceil", v(1), |call| unary(call, |it, to| round(it, &to, ToPositiveInfinity))),
        ("trunc", v(1), |call| unary(call, |it, to| round(it, &to, ToZero))),
    ];
    filters.map(run::<Jq>).into()
}

impl From<Decimal> for Value {
    fn from(mut number: Decimal) -> Self {
        if number.is_zero() {
            number.set_sign_positive(true);
        }
        Self::Num(Num::Dec(Rc::new(format!("{number}{MARK}"))))
    }
}

/// The text of a decimal. `None` for any other number.
pub fn digits(number: &Num) -> Option<&str> {
    if let Num::Dec(text) = number { text.strip_suffix(MARK) } else { None }
}

/// Whether both are numbers, and either is a decimal.
pub fn applies(left: &Value, right: &Value) -> bool {
    matches!((left, right), (Value::Num(left), Value::Num(right)) if digits(left).or(digits(right)).is_some())
}

/// `None` unless every digit of the number is kept.
fn read(number: &Num) -> Option<Decimal> {
    let text = match number {
        Num::Int(number) => return Some((*number).into()),
        Num::Dec(text) => Cow::Borrowed(text.as_str()),
        other => other.to_string().into(),
    };
    let (base, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
    let base = Decimal::from_str_exact(base).ok()?;
    let places = i64::from(base.scale()) - i64::from(exponent.parse::<i32>().ok()?);
    match u32::try_from(places) {
        Ok(places) => from_units(base.mantissa(), places),
        Err(_) => from_units(shifted(base.mantissa(), u32::try_from(-places).ok()?)?, 0),
    }
}

/// A number, or text that is one, with all its digits.
fn convert(value: Value) -> Outcome<Decimal> {
    let parsed = value.as_utf8_bytes().and_then(|text| number::parse(str::from_utf8(text).ok()?));
    match parsed.as_ref().unwrap_or(&value) {
        Value::Num(number) => read(number).ok_or_else(|| too_long(&value)),
        _ => Err(Error::str(format_args!("cannot parse {value} as a decimal"))),
    }
}

/// Refuses a float that has more digits than floats hold faithfully, as `1 - 0.07` does.
fn exact(value: Value) -> Outcome<Decimal> {
    let is_float = matches!(value, Value::Num(Num::Float(_)));
    let number = convert(value)?;
    if is_float && number.mantissa().abs() >= 10_i128.pow(f64::DIGITS) {
        return Err(Error::str(format_args!(
            "{number} comes of floating-point arithmetic, and may be inexact; use `decimal` before \
             that arithmetic, or `round(PLACES)` after it"
        )));
    }
    Ok(number)
}

fn too_long(what: impl std::fmt::Display) -> Error {
    Error::str(format_args!("{what} does not fit the 28 digits of a decimal"))
}

fn shifted(units: i128, places: u32) -> Option<i128> {
    units.checked_mul(10_i128.checked_pow(places)?)
}

/// `number` as a count of units in the last of `places`, which are at least its own.
fn units(number: Decimal, places: u32) -> Option<i128> {
    shifted(number.mantissa(), places - number.scale())
}

fn from_units(units: i128, places: u32) -> Option<Decimal> {
    Decimal::try_from_i128_with_scale(units, places).ok()
}

/// It works on whole units, since the library's own operators round a result that does not fit.
pub fn calculate(left: Value, operator: Math, right: Value) -> Outcome {
    let (left, right) = (exact(left)?, exact(right)?);
    let aligned = |combine: fn(i128, i128) -> Option<i128>| {
        let places = left.scale().max(right.scale());
        from_units(combine(units(left, places)?, units(right, places)?)?, places)
    };
    let result = match operator {
        Math::Div | Math::Rem if right.is_zero() => return Err(number::by_zero(&left.into())),
        Math::Add => aligned(i128::checked_add),
        Math::Sub => aligned(i128::checked_sub),
        Math::Rem => aligned(i128::checked_rem),
        Math::Mul => (left.mantissa().checked_mul(right.mantissa()))
            .and_then(|units| from_units(units, left.scale() + right.scale())),
        Math::Div => divide(left, right),
    };
    let operation = || too_long(format_args!("{left} {} {right}", operator.as_str()));
    result.map(Value::from).ok_or_else(operation)
}

/// The quotient has the places that it needs, and at least those of the dividend.
fn divide(dividend: Decimal, divisor: Decimal) -> Option<Decimal> {
    let most = QUOTIENT_PLACES.max(dividend.scale());
    let quotient = dividend.checked_div(divisor)?;
    let quotient =
        quotient.round_dp_with_strategy(most, RoundingStrategy::MidpointAwayFromZero).normalize();
    let places = quotient.scale().max(dividend.scale());
    from_units(units(quotient, places)?, places)
}

/// `None` unless `number` is a decimal.
pub fn negate(number: &Num) -> Option<Value> {
    Some((-Decimal::from_str_exact(digits(number)?).ok()?).into())
}

/// The result has just `places`, even if they are zeros.
fn round(value: Value, places: &Value, strategy: RoundingStrategy) -> Outcome {
    let most = Decimal::MAX_SCALE;
    let Some(places) = places.as_isize().and_then(|it| it.try_into().ok()).filter(|it| *it <= most)
    else {
        return Err(Error::str(format_args!("cannot round to {places} places; use 0 to {most}")));
    };
    let rounded = convert(value)?.round_dp_with_strategy(places, strategy);
    let padded = units(rounded, places).and_then(|units| from_units(units, places));
    padded.map(Value::from).ok_or_else(|| too_long(format_args!("{rounded} to {places} places")))
}

/// jaq would compare a decimal as a float, and so only to 15 digits.
pub fn compare(left: &Num, right: &Num) -> Ordering {
    let exact = digits(left).or(digits(right)).and_then(|_| read(left).zip(read(right)));
    exact.map_or_else(|| left.cmp(right), |(left, right)| left.cmp(&right))
}
