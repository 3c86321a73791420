//! jq's arithmetic. Decimals apart, it has one kind of number, so a whole result is an integer however it arose.

use std::ops;
use std::rc::Rc;

use jaq_core::ValT as _;
use jaq_core::ops::Math;
use jaq_json::Num;
use jaq_std::ValT as _;
use memchr::memmem;

use super::object::Object;
use super::order::AsFloats;
use super::string::Text;
use super::{Error, Outcome, Value, decimal};

/// Up to here, a float holds every integer.
const MAX_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        match number.fract() == 0.0 && number.abs() <= MAX_EXACT {
            true => Self::from(number as isize),
            false => Self::Num(Num::Float(number)),
        }
    }
}

impl From<isize> for Value {
    fn from(number: isize) -> Self {
        Self::Num(Num::Int(number))
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Num(Num::from_integral(number))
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

fn computed(number: Num) -> Outcome {
    Ok(if let Num::Float(number) = number { number.into() } else { Value::Num(number) })
}

fn misfit(left: Value, operator: Math, right: Value) -> Outcome {
    Err(Error::str(Error::math(left, operator, right)))
}

/// Adds the fields of `right`, and does the same inside the objects that both have.
fn merge(left: &mut Object, right: &Object) {
    for (name, new) in right.fields() {
        match (left.position(name).map(|at| left.value_mut(at)), new) {
            (Some(Value::Obj(old)), Value::Obj(new)) => merge(Rc::make_mut(old), new),
            _ => left.insert(name.clone(), new.clone()),
        }
    }
}

fn split(text: &Text, separator: &[u8]) -> Value {
    let ends: Box<dyn Iterator<Item = usize>> = match separator {
        _ if text.is_empty() => return Value::from_iter([]),
        [] => Box::new(text.boundaries().skip(1)),
        _ => Box::new(memmem::find_iter(text, separator).chain([text.len()])),
    };
    let mut start = 0;
    ends.map(|end| {
        Value::Str(text.slice(std::mem::replace(&mut start, end + separator.len())..end))
    })
    .collect()
}

pub fn by_zero(dividend: &Value) -> Error {
    Error::str(format_args!("cannot divide {dividend} by zero"))
}

impl ops::Add for Value {
    type Output = Outcome;

    fn add(self, other: Self) -> Outcome {
        if decimal::applies(&self, &other) {
            return decimal::calculate(self, Math::Add, other);
        }
        match (self, other) {
            (Self::Null, only) | (only, Self::Null) => match only {
                Self::Num(number) => computed(number),
                other => Ok(other),
            },
            (Self::Num(left), Self::Num(right)) => computed(left + right),
            (Self::Str(left), Self::Str(right)) => Ok(Self::Str(left.join(&right))),
            (Self::Arr(mut left), Self::Arr(right)) => {
                Rc::make_mut(&mut left).extend_from_slice(&right);
                Ok(Self::Arr(left))
            }
            (Self::Obj(mut left), Self::Obj(right)) => {
                let object = Rc::make_mut(&mut left);
                right.fields().iter().cloned().for_each(|(name, value)| object.insert(name, value));
                Ok(Self::Obj(left))
            }
            (left, right) => misfit(left, Math::Add, right),
        }
    }
}

impl ops::Sub for Value {
    type Output = Outcome;

    fn sub(self, other: Self) -> Outcome {
        if decimal::applies(&self, &other) {
            return decimal::calculate(self, Math::Sub, other);
        }
        match (self, other) {
            (Self::Num(left), Self::Num(right)) => computed(left - right),
            (Self::Arr(left), Self::Arr(right)) => {
                let mut unwanted = Vec::from_iter(right.iter().map(AsFloats));
                unwanted.sort();
                Ok(left
                    .iter()
                    .filter(|item| unwanted.binary_search(&AsFloats(item)).is_err())
                    .cloned()
                    .collect())
            }
            (left, right) => misfit(left, Math::Sub, right),
        }
    }
}

impl ops::Mul for Value {
    type Output = Outcome;

    fn mul(self, other: Self) -> Outcome {
        if decimal::applies(&self, &other) {
            return decimal::calculate(self, Math::Mul, other);
        }
        match (self, other) {
            (Self::Str(text), times @ Self::Num(_)) | (times @ Self::Num(_), Self::Str(text)) => {
                let times = times.as_f64().filter(|times| *times >= 0.0);
                Ok(times.map_or(Self::Null, |times| Self::text(text.repeat(times as usize))))
            }
            (Self::Num(left), Self::Num(right)) => computed(left * right),
            (Self::Obj(mut left), Self::Obj(right)) => {
                merge(Rc::make_mut(&mut left), &right);
                Ok(Self::Obj(left))
            }
            (left, right) => misfit(left, Math::Mul, right),
        }
    }
}

impl ops::Div for Value {
    type Output = Outcome;

    fn div(self, other: Self) -> Outcome {
        if decimal::applies(&self, &other) {
            return decimal::calculate(self, Math::Div, other);
        }
        match (&self, &other) {
            (Self::Num(_), Self::Num(divisor)) if *divisor == Num::Int(0) => Err(by_zero(&self)),
            (Self::Num(Num::Int(left)), Self::Num(Num::Int(right)))
                if left.checked_rem(*right) == Some(0) =>
            {
                Ok(Self::from(left / right))
            }
            (Self::Num(left), Self::Num(right)) => computed(left.clone() / right.clone()),
            (Self::Str(text), Self::Str(separator)) => Ok(split(text, separator)),
            _ => misfit(self, Math::Div, other),
        }
    }
}

impl ops::Rem for Value {
    type Output = Outcome;

    /// Fractions are dropped first.
    fn rem(self, other: Self) -> Outcome {
        if decimal::applies(&self, &other) {
            return decimal::calculate(self, Math::Rem, other);
        }
        let whole = |value: &Self| match value.is_int() {
            true => Some(value.clone()),
            false => value.as_f64().map(|number| Self::from(number.trunc())),
        };
        match whole(&self).zip(whole(&other)) {
            Some((_, Self::Num(Num::Int(0)))) => Err(by_zero(&self)),
            Some((Self::Num(left), Self::Num(right))) => computed(left % right),
            _ => Err(Error::math(self, Math::Rem, other)),
        }
    }
}

impl ops::Neg for Value {
    type Output = Outcome;

    fn neg(self) -> Outcome {
        match self {
            Self::Num(number) => decimal::negate(&number).map_or_else(|| computed(-number), Ok),
            other => Err(Error::str(Error::typ(other, "number"))),
        }
    }
}
