//! jaq's JSON value, with jq's rules for reading and changing what is inside it.

use std::cmp::Ordering;
use std::rc::Rc;
use std::{fmt, mem, ops};

use jaq_core::box_iter::{BoxIter, box_once};
use jaq_core::path::Opt;
use jaq_core::val::Range;
use jaq_core::{ValT, ValX};
use jaq_json::Val;
use jaq_std::ValT as _;

use super::{Error, Outcome, decimal};

/// The most nulls that an assignment pads an array with, as in jq.
const MAX_INDEX: usize = (1 << 29) - 1;

const ITERABLE: &str = "iterable (array or object)";

#[derive(Clone, Debug, Default)]
pub struct Value(pub Val);

/// For an operation on which jaq and jq agree.
pub fn lift(result: jaq_json::ValR) -> Outcome {
    result.map(Value).map_err(|error| Error::new(Value(error.into_val())))
}

impl Value {
    pub const NULL: Self = Self(Val::Null);

    pub(super) fn is_null(&self) -> bool {
        matches!(self.0, Val::Null)
    }

    pub(super) fn text(bytes: impl Into<bytes::Bytes>) -> Self {
        Self(Val::utf8_str(bytes))
    }

    pub(super) fn object(fields: impl IntoIterator<Item = (&'static str, Self)>) -> Self {
        let fields = fields.into_iter().map(|(name, value)| (Val::utf8_str(name), value.0));
        Self(Val::obj(fields.collect()))
    }

    pub(super) fn as_str(&self) -> Outcome<&str> {
        str::from_utf8(self.try_as_utf8_bytes()?).map_err(Error::str)
    }

    pub(super) fn as_array(&self) -> Outcome<&[Val]> {
        match &self.0 {
            Val::Arr(items) => Ok(items),
            _ => Err(Error::typ(self.clone(), "array")),
        }
    }

    /// Where this index points among `len` elements, which may be past their end.
    pub(super) fn position(&self, len: usize) -> Option<usize> {
        let index = self.as_f64().filter(|index| !index.is_nan())? as isize;
        usize::try_from(index).ok().or_else(|| len.checked_add_signed(index))
    }

    /// The bounds of a slice, from the form that it has in a path.
    pub(super) fn bounds(&self) -> Option<[Self; 2]> {
        let Val::Obj(fields) = &self.0 else { return None };
        let bound = |name| fields.get(&Val::utf8_str(name)).cloned().map(Self);
        Some([bound("start")?, bound("end")?])
    }
}

/// The elements that a slice has of `len`.
pub fn span(range: Range<&Value>, len: usize) -> Outcome<ops::Range<usize>> {
    let bound = |bound: Option<&Value>, default, round: fn(f64) -> f64| {
        let Some(bound) = bound.filter(|bound| !bound.is_null()) else { return Ok(default) };
        let index = bound.as_f64().ok_or_else(|| Error::typ(bound.clone(), "integer"))?;
        Ok((round(if index < 0.0 { index + len as f64 } else { index }) as usize).min(len))
    };
    let start = bound(range.start, 0, f64::floor)?;
    Ok(start..bound(range.end, len, f64::ceil)?.max(start))
}

impl ValT for Value {
    fn from_num(text: &str) -> Outcome {
        lift(Val::from_num(text))
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(fields: I) -> Outcome {
        let fields = fields.into_iter().map(|(key, value)| match key.0 {
            Val::TStr(_) => Ok((key.0, value.0)),
            _ => Err(Error::typ(key, "object key")),
        });
        Ok(Self(Val::obj(fields.collect::<Outcome<_>>()?)))
    }

    fn key_values(self) -> BoxIter<'static, Outcome<(Self, Self)>> {
        match self.0 {
            Val::Arr(items) => {
                let items = Rc::unwrap_or_clone(items).into_iter().enumerate();
                Box::new(items.map(|(index, item)| Ok((index.into(), Self(item)))))
            }
            Val::Obj(fields) => {
                let fields = Rc::unwrap_or_clone(fields).into_iter();
                Box::new(fields.map(|(key, value)| Ok((Self(key), Self(value)))))
            }
            _ => box_once(Err(Error::typ(self, ITERABLE))),
        }
    }

    fn values(self) -> BoxIter<'static, Outcome> {
        match self.0 {
            Val::Arr(items) => Box::new(Rc::unwrap_or_clone(items).into_iter().map(Self).map(Ok)),
            Val::Obj(fields) => {
                Box::new(Rc::unwrap_or_clone(fields).into_values().map(Self).map(Ok))
            }
            _ => box_once(Err(Error::typ(self, ITERABLE))),
        }
    }

    fn index(self, index: &Self) -> Outcome {
        match (&self.0, &index.0) {
            (Val::Obj(_), Val::TStr(_)) | (Val::Arr(_), Val::Arr(_)) => {
                lift(self.0.index(&index.0))
            }
            (Val::Arr(items), Val::Num(_)) => {
                let item = index.position(items.len()).and_then(|at| items.get(at));
                Ok(Self(item.cloned().unwrap_or_default()))
            }
            (Val::Null, Val::TStr(_) | Val::Num(_) | Val::Obj(_)) => Ok(self),
            _ => match index.bounds() {
                Some([start, end]) => self.range(Some(&start)..Some(&end)),
                None => Err(Error::index(self, index.clone())),
            },
        }
    }

    fn range(self, range: Range<&Self>) -> Outcome {
        let len = match &self.0 {
            Val::Null => return Ok(self),
            Val::Arr(items) => items.len(),
            Val::TStr(text) => super::text::char_count(text),
            _ => return Err(Error::typ(self, "rangeable (array or string)")),
        };
        let ops::Range { start, end } = span(range, len)?;
        lift(self.0.range(Some(&start.into())..Some(&end.into())))
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        match self.0 {
            Val::Arr(items) => {
                let items = Rc::unwrap_or_clone(items).into_iter();
                items.filter_map(|item| update(Self(item)).next()).collect()
            }
            Val::Obj(fields) => {
                let fields = Rc::unwrap_or_clone(fields).into_iter().filter_map(|(key, value)| {
                    Some(update(Self(value)).next()?.map(|value| (key, value.0)))
                });
                Ok(Self(Val::obj(fields.collect::<Result<_, _>>()?)))
            }
            _ => opt.fail(self, |value| Error::typ(value, ITERABLE).into()),
        }
    }

    fn map_index<'a, I: Iterator<Item = ValX<'a, Self>>>(
        mut self,
        index: &Self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let updated = |old| update(Self(old)).next().transpose().map(|new| new.map(|it| it.0));
        match (&mut self.0, &index.0) {
            (Val::Obj(fields), Val::TStr(_)) => {
                let fields = Rc::make_mut(fields);
                let at = fields.get_index_of(&index.0);
                let old = at.map(|at| mem::take(&mut fields[at]));
                match (at, updated(old.unwrap_or_default())?) {
                    (Some(at), Some(new)) => fields[at] = new,
                    (Some(at), None) => _ = fields.shift_remove_index(at),
                    (None, new) => fields.extend(new.map(|new| (index.0.clone(), new))),
                }
            }
            (Val::Arr(items), Val::Num(_)) => {
                let Some(at) = index.position(items.len()).filter(|at| *at <= MAX_INDEX) else {
                    return Err(Error::str(format_args!("index {index} out of bounds")).into());
                };
                let items = Rc::make_mut(items);
                match updated(items.get_mut(at).map(mem::take).unwrap_or_default())? {
                    Some(new) => {
                        items.resize(items.len().max(at + 1), Val::Null);
                        items[at] = new;
                    }
                    None if at < items.len() => _ = items.remove(at),
                    None => {}
                }
            }
            (Val::Null, Val::TStr(_) | Val::Num(_)) => {
                let empty =
                    if index.is_utf8_str() { Self::object([]) } else { Self::from_iter([]) };
                let made = empty.clone().map_index(index, opt, update)?;
                return Ok(if made == empty { self } else { made });
            }
            _ => {
                return match index.bounds() {
                    Some([start, end]) => self.map_range(Some(&start)..Some(&end), opt, update),
                    None => opt.fail(self, |value| Error::index(value, index.clone()).into()),
                };
            }
        }
        Ok(self)
    }

    fn map_range<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        range: Range<&Self>,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        let mut items = match self.0 {
            Val::Null => Vec::new(),
            Val::Arr(items) => Rc::unwrap_or_clone(items),
            _ => return opt.fail(self, |value| Error::typ(value, "array").into()),
        };
        let span = span(range, items.len())?;
        let old = items[span.clone()].iter().cloned().map(Self).collect();
        let new = update(old).next().transpose()?.unwrap_or_else(|| Self::from_iter([]));
        items.splice(span, new.as_array()?.iter().cloned());
        Ok(Self(Val::Arr(items.into())))
    }

    fn as_bool(&self) -> bool {
        self.0.as_bool()
    }

    fn into_string(self) -> Self {
        Self(decimal::unmarked(&self.0).into_owned().into_string())
    }
}

impl jaq_std::ValT for Value {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        match self.0 {
            Val::Arr(items) => Ok(Rc::unwrap_or_clone(items).into_iter().map(Self).collect()),
            _ => Err(self),
        }
    }

    fn is_int(&self) -> bool {
        self.0.is_int()
    }

    /// `2.0` serves where an integer is wanted.
    fn as_isize(&self) -> Option<isize> {
        self.0.as_isize().or_else(|| Self::from(self.as_f64()?).0.as_isize())
    }

    fn as_f64(&self) -> Option<f64> {
        self.0.as_f64()
    }

    fn is_utf8_str(&self) -> bool {
        self.0.is_utf8_str()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.0.as_bytes()
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        Self(self.0.as_sub_str(part))
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self(Val::from_utf8_bytes(bytes))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        decimal::unmarked(&self.0).fmt(f)
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        decimal::equal(&self.0, &other.0)
    }
}

impl Eq for Value {}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        decimal::compare(&self.0, &other.0)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl From<Range<Self>> for Value {
    fn from(Range { start, end }: Range<Self>) -> Self {
        Self::object([("start", start.unwrap_or_default()), ("end", end.unwrap_or_default())])
    }
}

impl FromIterator<Self> for Value {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self(items.into_iter().map(|item| item.0).collect())
    }
}
