//! jq's arithmetic. Decimals apart, it has one kind of number, so a whole result is an integer however it arose.

use std::ops;

use jaq_core::ValT as _;
use jaq_core::ops::Math;
use jaq_json::{Num, Val};
use jaq_std::ValT as _;

use super::value::lift;
use super::{Error, Outcome, Value, decimal};

/// Up to here, a float holds every integer.
const MAX_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        match number.fract() == 0.0 && number.abs() <= MAX_EXACT {
            true => Self::from(number as isize),
            false => Self(number.into()),
        }
    }
}

impl From<isize> for Value {
    fn from(number: isize) -> Self {
        Self(number.into())
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self(number.into())
    }
}

/// Reads a decimal number that is all of `text`, and keeps its digits.
pub fn parse(text: &str) -> Option<Value> {
    // Rust would also take `inf` and `nan`.
    text.parse::<f64>()
        .ok()
        .filter(|_| text.ends_with(|c: char| c.is_ascii_digit() || c == '.'))?;
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = text.trim_start_matches(['+', '-']);
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    // JSON has a digit on each side of a point, and no zero before another digit.
    let digits = digits.trim_start_matches('0').trim_end_matches('.');
    let zero = if digits.is_empty() || digits.starts_with('.') { "0" } else { "" };
    Value::from_num(&[sign, zero, digits, exponent].concat()).ok()
}

fn computed(result: jaq_json::ValR) -> Outcome {
    match result {
        Ok(Val::Num(Num::Float(number))) => Ok(number.into()),
        other => lift(other),
    }
}

pub fn by_zero(dividend: &Value) -> Error {
    Error::str(format_args!("cannot divide {dividend} by zero"))
}

impl ops::Add for Value {
    type Output = Outcome;

    fn add(self, other: Self) -> Outcome {
        if decimal::applies(&self.0, &other.0) {
            return decimal::calculate(self, Math::Add, other);
        }
        computed(self.0 + other.0)
    }
}

impl ops::Sub for Value {
    type Output = Outcome;

    fn sub(self, other: Self) -> Outcome {
        if decimal::applies(&self.0, &other.0) {
            return decimal::calculate(self, Math::Sub, other);
        }
        computed(self.0 - other.0)
    }
}

impl ops::Mul for Value {
    type Output = Outcome;

    fn mul(self, other: Self) -> Outcome {
        if decimal::applies(&self.0, &other.0) {
            return decimal::calculate(self, Math::Mul, other);
        }
        match (self.0, other.0) {
            (Val::TStr(text), times @ Val::Num(_)) | (times @ Val::Num(_), Val::TStr(text)) => {
                let times = times.as_f64().filter(|times| *times >= 0.0);
                Ok(times.map_or(Self::NULL, |times| Self::text(text.repeat(times as usize))))
            }
            (left, right) => computed(left * right),
        }
    }
}

impl ops::Div for Value {
    type Output = Outcome;

    fn div(self, other: Self) -> Outcome {
        if decimal::applies(&self.0, &other.0) {
            return decimal::calculate(self, Math::Div, other);
        }
        match (&self.0, &other.0) {
            (Val::Num(_), Val::Num(divisor)) if *divisor == Num::Int(0) => Err(by_zero(&self)),
            (Val::Num(Num::Int(left)), Val::Num(Num::Int(right)))
                if left.checked_rem(*right) == Some(0) =>
            {
                Ok(Self::from(left / right))
            }
            _ => computed(self.0 / other.0),
        }
    }
}

impl ops::Rem for Value {
    type Output = Outcome;

    /// Fractions are dropped first.
    fn rem(self, other: Self) -> Outcome {
        if decimal::applies(&self.0, &other.0) {
            return decimal::calculate(self, Math::Rem, other);
        }
        let whole = |value: &Self| match value.is_int() {
            true => Some(value.0.clone()),
            false => value.as_f64().map(|number| Self::from(number.trunc()).0),
        };
        match whole(&self).zip(whole(&other)) {
            Some((_, Val::Num(Num::Int(0)))) => Err(by_zero(&self)),
            Some((left, right)) => computed(left % right),
            None => Err(Error::math(self, Math::Rem, other)),
        }
    }
}

impl ops::Neg for Value {
    type Output = Outcome;

    fn neg(self) -> Outcome {
        decimal::negate(&self).map_or_else(|| computed(-self.0), Ok)
    }
}
