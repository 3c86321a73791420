//! The filters on values of any type.

use std::mem::discriminant;

use jaq_core::box_iter::{box_once, flat_map_then};
use jaq_core::native::{Filter, Fun, bome, run, unary, v};
use jaq_core::path::Opt;
use jaq_core::{Bind, RunPtr, ValT, ValXs};
use jaq_json::Val;
use jaq_std::ValT as _;
use memchr::memmem;

use super::text::char_count;
use super::{Error, Jq, Outcome, Value, decimal};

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
        ("from_entries", v(0), |call| bome(from_entries(call.1))),
        ("contains", v(1), |call| {
            unary(call, |whole, part| match discriminant(&whole.0) == discriminant(&part.0) {
                true => Ok(contains(&whole.0, &part.0).into()),
                false => Err(Error::str(format_args!("cannot look for {part} in {whole}"))),
            })
        }),
        ("bsearch", v(1), |call| {
            unary(call, |items, item| match items.as_array()?.binary_search(&item.0) {
                Ok(at) => Ok(at.into()),
                Err(at) => Ok((-1 - at as isize).into()),
            })
        }),
        (LAST_OR_NULL, [Bind::Fun(())].into(), |(mut context, value)| {
            let (filter, context) = context.pop_fun();
            box_once(filter.run((context, value)).try_fold(Value::NULL, |_, output| output))
        }),
        ("walk", [Bind::Fun(())].into(), |(mut context, value)| {
            let (filter, context) = context.pop_fun();
            walk(value, move |value| filter.run((context.clone(), value)))
        }),
    ];
    filters.map(run::<Jq>).into()
}

fn length(value: Value) -> Outcome {
    match &value.0 {
        Val::Null => Ok(0_usize.into()),
        Val::Num(_) if value < 0_usize.into() => -value,
        Val::Num(_) => Ok(value),
        Val::TStr(text) => Ok(char_count(text).into()),
        Val::Arr(items) => Ok(items.len().into()),
        Val::Obj(fields) => Ok(fields.len().into()),
        _ => Err(Error::str(format_args!("{value} has no length"))),
    }
}

fn has(value: Value, key: Value) -> Outcome {
    match (&value.0, &key.0) {
        (Val::Null, _) => Ok(false.into()),
        (Val::Obj(fields), Val::TStr(_)) => Ok(fields.contains_key(&key.0).into()),
        (Val::Arr(items), Val::Num(_)) => {
            Ok(key.as_f64().is_some_and(|at| at > -1.0 && at < items.len() as f64).into())
        }
        _ => Err(Error::index(value, key)),
    }
}

fn contains(whole: &Val, part: &Val) -> bool {
    match (whole, part) {
        (Val::TStr(whole), Val::TStr(part)) => memmem::find(whole, part).is_some(),
        (Val::Arr(whole), Val::Arr(parts)) => {
            parts.iter().all(|part| whole.iter().any(|item| contains(item, part)))
        }
        (Val::Obj(whole), Val::Obj(parts)) => {
            parts.iter().all(|(key, part)| whole.get(key).is_some_and(|it| contains(it, part)))
        }
        _ => decimal::equal(whole, part),
    }
}

fn indices(whole: Value, part: Value) -> Outcome {
    match (&whole.0, &part.0) {
        (Val::TStr(text), Val::TStr(part)) => {
            let starts = (0..text.len()).filter(|&at| char_count(&text[at..=at]) == 1).enumerate();
            let found = starts.filter(|(_, at)| !part.is_empty() && text[*at..].starts_with(part));
            Ok(found.map(|(index, _)| Value::from(index)).collect())
        }
        (Val::Arr(_), Val::Arr(_)) => whole.index(&part),
        (Val::Arr(_), _) => whole.index(&Value::from_iter([part])),
        _ => whole.index(&part),
    }
}

fn from_entries(entries: Value) -> Outcome {
    let [keys, values] = [&["key", "Key", "name", "Name"][..], &["value", "Value"]]
        .map(|names| Vec::from_iter(names.iter().map(|name| Val::utf8_str(*name))));
    let fields = entries.values().map(|entry| match entry? {
        Value(Val::Obj(entry)) => {
            let key = keys.iter().filter_map(|name| entry.get(name)).find(|key| key.as_bool());
            let value = values.iter().find_map(|name| entry.get(name));
            Ok([key, value].map(|it| Value(it.cloned().unwrap_or_default())).into())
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
    let walked = match value.0 {
        Val::Arr(_) => value.values().flatten().flat_map(inner).collect(),
        Val::Obj(_) => value.map_values(Opt::Essential, inner),
        _ => return filter(value),
    };
    flat_map_then(box_once(walked), filter)
}
