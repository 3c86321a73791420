//! jq's order of values.

use std::cmp::Ordering;

use jaq_json::Num;

use super::object::{Field, Object};
use super::{Value, decimal};

/// Compares a decimal as a float, and so only to 15 digits.
pub struct AsFloats<'a>(pub &'a Value);

fn compare(left: &Value, right: &Value, numbers: fn(&Num, &Num) -> Ordering) -> Ordering {
    fn sorted(object: &Object) -> (Vec<&[u8]>, Vec<&Value>) {
        let mut fields = Vec::from_iter(object.fields());
        fields.sort_by(|one, other| one.0.cmp(&other.0));
        fields.into_iter().map(|(name, value): &Field| (&**name, value)).unzip()
    }
    let first_difference = |pairs: &mut dyn Iterator<Item = (&Value, &Value)>| {
        let mut orders = pairs.map(|(left, right)| compare(left, right, numbers));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    match (left, right) {
        (Value::Bool(left), Value::Bool(right)) => left.cmp(right),
        (Value::Num(Num::Int(left)), Value::Num(Num::Int(right))) => left.cmp(right),
        (Value::Num(left), Value::Num(right)) => numbers(left, right),
        (Value::Str(left), Value::Str(right)) => left.cmp(right),
        (Value::Arr(left), Value::Arr(right)) => {
            first_difference(&mut left.iter().zip(right.iter())).then(left.len().cmp(&right.len()))
        }
        // The filters that test a type compare with `{}`.
        (Value::Obj(left), Value::Obj(right)) if right.fields().is_empty() => {
            left.fields().len().cmp(&0)
        }
        (Value::Obj(left), Value::Obj(right)) => {
            let (left, right) = (sorted(left), sorted(right));
            left.0
                .cmp(&right.0)
                .then_with(|| first_difference(&mut left.1.into_iter().zip(right.1)))
        }
        _ => rank(left).cmp(&rank(right)),
    }
}

fn rank(value: &Value) -> u8 {
    match value {
        Value::Null => 0,
        Value::Bool(_) => 1,
        Value::Num(_) => 2,
        Value::Str(_) => 3,
        Value::Arr(_) => 4,
        Value::Obj(_) => 5,
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        compare(self, other, decimal::compare)
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Agrees with the order, and sorts no names.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Str(left), Self::Str(right)) => left == right,
            (Self::Num(left), Self::Num(right)) if !decimal::applies(self, other) => left == right,
            (Self::Arr(left), Self::Arr(right)) => left[..] == right[..],
            (Self::Obj(left), Self::Obj(right)) => {
                left.fields().len() == right.fields().len()
                    && left.fields().iter().all(|(name, value)| right.get(name) == Some(value))
            }
            _ => self.cmp(other).is_eq(),
        }
    }
}

impl Eq for Value {}

impl Ord for AsFloats<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        compare(self.0, other.0, Num::cmp)
    }
}

impl PartialOrd for AsFloats<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for AsFloats<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for AsFloats<'_> {}
