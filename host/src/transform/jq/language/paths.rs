//! Assignment and deletion by paths, all of which are found before anything changes.

use std::iter::once;
use std::rc::Rc;

use jaq_core::box_iter::box_once;
use jaq_core::native::{Fun, v};
use jaq_core::path::Opt;
use jaq_core::{Bind, Cv, Native, ValT, ValX};
use jaq_std::ValT as _;

use super::value::span;
use super::{Error, Jq, Outcome, Value};

/// Wraps the left side of an assignment. No expression can spell it.
pub const BY_PATHS: &str = "!paths";

type Path = Vec<Value>;

pub fn all() -> Vec<Fun<Jq>> {
    let by_paths = Native::<Jq>::new(|(mut context, value)| {
        let (target, context) = context.pop_fun();
        target.run((context, value))
    });
    let by_paths = by_paths.with_update(|call, update| {
        box_once(find(call).and_then(|(value, paths)| modify(value, paths, |it| update(it).next())))
    });
    let del = Native::<Jq>::new(|call| {
        box_once(find(call).and_then(|(value, paths)| delete_all(value, paths)))
    });
    let delpaths = Native::<Jq>::new(|(mut context, value)| {
        let paths = context.pop_var().values().map(|path| steps(&path?));
        box_once(match paths.collect() {
            Ok(paths) => delete_all(value, paths),
            Err(error) => Err(error.into()),
        })
    });
    let setpath = Native::<Jq>::new(|(mut context, value)| {
        let (new, path) = (context.pop_var(), steps(&context.pop_var()));
        box_once(path.map_err(Into::into).and_then(|path| set(value, &path, &new)))
    });
    let filter = || [Bind::Fun(())].into();
    vec![
        (BY_PATHS, filter(), by_paths),
        ("del", filter(), del),
        ("delpaths", v(1), delpaths),
        ("setpath", v(2), setpath),
    ]
}

fn steps(path: &Value) -> Outcome<Path> {
    Ok(path.as_array()?.to_vec())
}

/// The input of a call, and the paths in it that its argument names.
fn find<'a>((mut context, value): Cv<'a, Jq>) -> ValX<'a, (Value, Vec<Path>), Value> {
    let (target, context) = context.pop_fun();
    let paths = target.paths((context, (value.clone(), Default::default()))).map(|found| {
        let mut path = Vec::from_iter(found?.1.iter().cloned());
        path.reverse();
        Ok(path)
    });
    Ok((value, paths.collect::<ValX<'a, _, Value>>()?))
}

fn set<'a>(value: Value, path: &[Value], new: &Value) -> ValX<'a, Value> {
    let Some((step, rest)) = path.split_first() else { return Ok(new.clone()) };
    value.map_index(step, Opt::Essential, |inner| once(set(inner, rest, new)))
}

/// The places for which `update` yields nothing are deleted last, so that no element moves before.
fn modify<'a>(
    mut value: Value,
    paths: Vec<Path>,
    update: impl Fn(Value) -> Option<ValX<'a, Value>>,
) -> ValX<'a, Value> {
    let mut emptied = Vec::new();
    for path in paths {
        let old = path.iter().try_fold(value.clone(), Value::index)?;
        // While `value` shares a list, appending to it would copy it.
        if matches!(old, Value::Arr(_) | Value::Obj(_))
            && path.last().is_some_and(|step| step.bounds().is_none())
        {
            value = set(value, &path, &Value::Null)?;
        }
        match update(old) {
            Some(new) => value = set(value, &path, &new?)?,
            None => emptied.push(path),
        }
    }
    delete_all(value, emptied)
}

fn delete_all<'a>(value: Value, mut paths: Vec<Path>) -> ValX<'a, Value> {
    paths.sort();
    match paths.first() {
        None => Ok(value),
        Some(path) if path.is_empty() => Ok(Value::Null),
        Some(_) => delete(value, &paths, 0),
    }
}

/// `paths` are sorted, and their first `depth` steps lead to `value`.
fn delete<'a>(mut value: Value, paths: &[Path], depth: usize) -> ValX<'a, Value> {
    let mut last_steps = Vec::new();
    for group in paths.chunk_by(|left, right| left[depth] == right[depth]) {
        let step = &group[0][depth];
        if group[0].len() == depth + 1 {
            last_steps.push(step);
        } else if !value.clone().index(step)?.is_null() {
            let inside = |inner| once(delete(inner, group, depth + 1));
            value = value.map_index(step, Opt::Essential, inside)?;
        }
    }
    Ok(remove(value, &last_steps)?)
}

/// `steps` are sorted.
fn remove(mut value: Value, steps: &[&Value]) -> Outcome {
    let misfit = steps.iter().find(|step| match (&value, &step) {
        (Value::Null, _) | (Value::Obj(_), Value::Str(_)) | (Value::Arr(_), Value::Num(_)) => false,
        (Value::Arr(_), _) => step.bounds().is_none(),
        _ => true,
    });
    if let Some(step) = misfit {
        return Err(Error::str(format_args!("cannot delete {step} from {value}")));
    }
    match (&mut value, steps) {
        (_, []) => {}
        (Value::Obj(object), [Value::Str(name)]) => {
            if let Some(at) = object.position(name) {
                Rc::make_mut(object).remove(at);
            }
        }
        (Value::Obj(object), _) => Rc::make_mut(object)
            .retain(|name| steps.binary_search_by_key(&Some(name), |it| it.as_bytes()).is_err()),
        (Value::Arr(items), _) => {
            let len = items.len();
            let mut kept = vec![true; len];
            for step in steps {
                if let Some([start, end]) = step.bounds() {
                    kept[span(Some(&start)..Some(&end), len)?].fill(false);
                } else if let Some(at) = step.position(len).filter(|at| *at < len) {
                    kept[at] = false;
                }
            }
            let mut kept = kept.into_iter();
            Rc::make_mut(items).retain(|_| kept.next() == Some(true));
        }
        _ => {}
    }
    Ok(value)
}
