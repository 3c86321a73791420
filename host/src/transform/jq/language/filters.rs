//! The filters on values of any type.

use std::mem::discriminant;

use jaq_core::box_iter::{box_once, flat_map_then};
use jaq_core::native::{Filter, Fun, bome, run, unary, v};
use jaq_core::path::Opt;
use jaq_core::{Bind, RunPtr, ValT, ValXs};
use jaq_std::ValT as _;
use memchr::memmem;

use super::object::Object;
use super::order::AsFloats;
use super::string::Text;
use super::text::char_count;
use super::{Error, Jq, Outcome, Value};

/// Wraps the update of a `reduce`. No expression can spell it.
pub const LAST_OR_NULL: &str = "!last";

pub fn all() -> Vec<Fun<Jq>> {
    let filters: [Filter<RunPtr<Jq>>; _] = [
        ("now", v(0), |call| bome(Ok(call.0.data().now.into()))),
        ("nan", v(0), |_| bome(Ok(f64::NAN.into()))),
        ("infinite", v(0), |_| bome(Ok(f64::INFINITY.into()))),
        ("length", v(0), |call| bome(length(call.1))),
        ("has", v(1), |call| unary(call, has)),
        ("indices", v(1), |call| unary(call, indices)),
        ("to_entries", v(0), |call| bome(to_entries(call.1))),
        ("from_entries", v(0), |call| bome(from_entries(call.1))),
        ("contains", v(1), |call| {
            unary(call, |whole, part| match discriminant(&whole) == discriminant(&part) {
                true => Ok(contains(&whole, &part).into()),
                false => Err(Error::str(format_args!("cannot look for {part} in {whole}"))),
            })
        }),
        ("bsearch", v(1), |call| {
            unary(call, |items, item| {
                match items.as_array()?.binary_search_by_key(&AsFloats(&item), AsFloats) {
                    Ok(at) => Ok(at.into()),
                    Err(at) => Ok((-1 - at as isize).into()),
                }
            })
        }),
        (LAST_OR_NULL, [Bind::Fun(())].into(), |(mut context, value)| {
            let (filter, context) = context.pop_fun();
            box_once(filter.run((context, value)).try_fold(Value::Null, |_, output| output))
        }),
        ("walk", [Bind::Fun(())].into(), |(mut context, value)| {
            let (filter, context) = context.pop_fun();
            walk(value, move |value| filter.run((context.clone(), value)))
        }),
    ];
    filters.map(run::<Jq>).into()
}

fn length(value: Value) -> Outcome {
    match &value {
        Value::Null => Ok(0_usize.into()),
        Value::Num(_) if value < 0_usize.into() => -value,
        Value::Num(_) => Ok(value),
        Value::Str(text) => Ok(char_count(text).into()),
        Value::Arr(items) => Ok(items.len().into()),
        Value::Obj(object) => Ok(object.fields().len().into()),
        _ => Err(Error::str(format_args!("{value} has no length"))),
    }
}

fn has(value: Value, key: Value) -> Outcome {
    match (&value, &key) {
        (Value::Null, _) => Ok(false.into()),
        (Value::Obj(object), Value::Str(name)) => Ok(object.get(name).is_some().into()),
        (Value::Arr(items), Value::Num(_)) => {
            Ok(key.as_f64().is_some_and(|at| at > -1.0 && at < items.len() as f64).into())
        }
        _ => Err(Error::index(value, key)),
    }
}

fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Str(whole), Value::Str(part)) => memmem::find(whole, part).is_some(),
        (Value::Arr(whole), Value::Arr(parts)) => {
            parts.iter().all(|part| whole.iter().any(|item| contains(item, part)))
        }
        (Value::Obj(whole), Value::Obj(parts)) => parts
            .fields()
            .iter()
            .all(|(key, part)| whole.get(key).is_some_and(|it| contains(it, part))),
        _ => whole == part,
    }
}

fn indices(whole: Value, part: Value) -> Outcome {
    match (&whole, &part) {
        (Value::Str(text), Value::Str(part)) => {
            let starts = (0..text.len()).filter(|&at| char_count(&text[at..=at]) == 1).enumerate();
            let found = starts.filter(|(_, at)| !part.is_empty() && text[*at..].starts_with(part));
            Ok(found.map(|(index, _)| Value::from(index)).collect())
        }
        (Value::Arr(_), Value::Arr(_)) => whole.index(&part),
        (Value::Arr(_), _) => whole.index(&Value::from_iter([part])),
        _ => whole.index(&part),
    }
}

fn to_entries(value: Value) -> Outcome {
    let [key, name] = ["key", "value"].map(Text::from);
    let entry =
        |(at, item)| Value::from(Object::from_iter([(key.clone(), at), (name.clone(), item)]));
    value.key_values().map(|field| field.map(entry)).collect()
}

fn from_entries(entries: Value) -> Outcome {
    let fields = entries.values().map(|entry| match entry? {
        Value::Obj(entry) => {
            let get = |name: &str| entry.get(name.as_bytes());
            let key = ["key", "Key", "name", "Name"]
                .into_iter()
                .filter_map(get)
                .find(|key| key.as_bool());
            let value = get("value").or_else(|| get("Value"));
            Ok([key, value].map(|it| it.cloned().unwrap_or_default()).into())
        }
        other => Err(Error::typ(other, "object")),
    });
    Value::from_map(fields.collect::<Outcome<Vec<(Value, Value)>>>()?)
}

/// An array keeps every output for an element, and an object the first.
fn walk<'a>(
    value: Value,
    filter: impl Fn(Value) -> ValXs<'a, Value> + Clone + 'a,
) -> ValXs<'a, Value> {
    let inner = |value| walk(value, filter.clone());
    let walked = match value {
        Value::Arr(_) => value.values().flatten().flat_map(inner).collect(),
        Value::Obj(_) => value.map_values(Opt::Essential, inner),
        _ => return filter(value),
    };
    flat_map_then(box_once(walked), filter)
}
