//! A JSON value, with jq's rules for reading and changing what is inside it.

use std::rc::Rc;
use std::{mem, ops};

use jaq_core::box_iter::{BoxIter, box_once};
use jaq_core::path::Opt;
use jaq_core::val::Range;
use jaq_core::{ValT, ValX};
use jaq_json::Num;
use jaq_std::ValT as _;

use super::object::Object;
use super::order::AsFloats;
use super::string::Text;
use super::{Error, Outcome, json};

/// The most nulls that an assignment pads an array with, as in jq.
const MAX_INDEX: usize = (1 << 29) - 1;

const ITERABLE: &str = "iterable (array or object)";

/// A copy of one allocates nothing, which is why jaq's own is not used.
#[derive(Clone, Debug, Default)]
// With a narrower tag, values are moved in odd pieces, which stalls the processor.
#[repr(u64)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Num(Num),
    Str(Text),
    Arr(Rc<Vec<Value>>),
    Obj(Rc<Object>),
}

impl Value {
    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(super) fn text(text: impl Into<Text>) -> Self {
        Self::Str(text.into())
    }

    pub(super) fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Object::from_iter(fields.into_iter().map(|(name, value)| (name.into(), value))).into()
    }

    pub(super) fn as_str(&self) -> Outcome<&str> {
        str::from_utf8(self.try_as_utf8_bytes()?).map_err(Error::str)
    }

    pub(super) fn as_array(&self) -> Outcome<&[Value]> {
        match &self {
            Self::Arr(items) => Ok(items),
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
        let Self::Obj(fields) = &self else { return None };
        let bound = |name: &[u8]| fields.get(name).cloned();
        Some([bound(b"start")?, bound(b"end")?])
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
        Ok(Self::Num(
            Num::from_str_radix(text, 10).unwrap_or_else(|| Num::Dec(text.to_owned().into())),
        ))
    }

    fn from_map<I: IntoIterator<Item = (Self, Self)>>(fields: I) -> Outcome {
        let fields = fields.into_iter().map(|(key, value)| match key {
            Self::Str(name) => Ok((name, value)),
            _ => Err(Error::typ(key, "object key")),
        });
        fields.collect::<Outcome<Object>>().map(Self::from)
    }

    fn key_values(self) -> BoxIter<'static, Outcome<(Self, Self)>> {
        match self {
            Self::Arr(items) => {
                let items = Rc::unwrap_or_clone(items).into_iter().enumerate();
                Box::new(items.map(|(index, item)| Ok((index.into(), item))))
            }
            Self::Obj(object) => {
                let fields = Rc::unwrap_or_clone(object).into_fields().into_iter();
                Box::new(fields.map(|(name, value)| Ok((Self::Str(name), value))))
            }
            _ => box_once(Err(Error::typ(self, ITERABLE))),
        }
    }

    fn values(self) -> BoxIter<'static, Outcome> {
        match self {
            Self::Arr(items) => Box::new(Rc::unwrap_or_clone(items).into_iter().map(Ok)),
            Self::Obj(object) => {
                Box::new(Rc::unwrap_or_clone(object).into_fields().into_iter().map(|it| Ok(it.1)))
            }
            _ => box_once(Err(Error::typ(self, ITERABLE))),
        }
    }

    fn index(self, index: &Self) -> Outcome {
        match (&self, index) {
            (Self::Obj(object), Self::Str(name)) => {
                Ok(object.get(name).cloned().unwrap_or_default())
            }
            (Self::Arr(items), Self::Num(_)) => {
                let item = index.position(items.len()).and_then(|at| items.get(at));
                Ok(item.cloned().unwrap_or_default())
            }
            (Self::Arr(items), Self::Arr(run)) => {
                let windows = items.windows(run.len().max(1)).enumerate();
                let found =
                    windows.filter(|(_, it)| it.iter().map(AsFloats).eq(run.iter().map(AsFloats)));
                Ok(found.map(|(at, _)| Self::from(at)).collect())
            }
            (Self::Null, Self::Str(_) | Self::Num(_) | Self::Obj(_)) => Ok(self),
            _ => match index.bounds() {
                Some([start, end]) => self.range(Some(&start)..Some(&end)),
                None => Err(Error::index(self, index.clone())),
            },
        }
    }

    fn range(self, range: Range<&Self>) -> Outcome {
        match &self {
            Self::Null => Ok(self),
            Self::Arr(items) => Ok(items[span(range, items.len())?].iter().cloned().collect()),
            Self::Str(text) if text.is_ascii() => {
                Ok(Self::Str(text.slice(span(range, text.len())?)))
            }
            Self::Str(text) => {
                let chars = span(range, super::text::char_count(text))?;
                let offset = |char| text.boundaries().nth(char).unwrap_or(text.len());
                Ok(Self::Str(text.slice(offset(chars.start)..offset(chars.end))))
            }
            _ => Err(Error::typ(self, "rangeable (array or string)")),
        }
    }

    fn map_values<'a, I: Iterator<Item = ValX<'a, Self>>>(
        self,
        opt: Opt,
        update: impl Fn(Self) -> I,
    ) -> ValX<'a, Self> {
        match self {
            Self::Arr(items) => Rc::unwrap_or_clone(items)
                .into_iter()
                .filter_map(|item| update(item).next())
                .collect(),
            Self::Obj(object) => {
                let fields = Rc::unwrap_or_clone(object).into_fields().into_iter();
                let fields = fields.filter_map(|(name, value)| {
                    Some(update(value).next()?.map(|value| (name, value)))
                });
                fields.collect::<Result<Object, _>>().map(Self::from)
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
        let updated = |old| update(old).next().transpose();
        match (&mut self, index) {
            (Self::Obj(object), Self::Str(name)) => {
                let object = Rc::make_mut(object);
                let at = object.position(name);
                let old = at.map(|at| mem::take(object.value_mut(at)));
                match (at, updated(old.unwrap_or_default())?) {
                    (Some(at), Some(new)) => *object.value_mut(at) = new,
                    (Some(at), None) => object.remove(at),
                    (None, Some(new)) => object.insert(name.clone(), new),
                    (None, None) => {}
                }
            }
            (Self::Arr(items), Self::Num(_)) => {
                let Some(at) = index.position(items.len()).filter(|at| *at <= MAX_INDEX) else {
                    return Err(Error::str(format_args!("index {index} out of bounds")).into());
                };
                let items = Rc::make_mut(items);
                match updated(items.get_mut(at).map(mem::take).unwrap_or_default())? {
                    Some(new) => {
                        items.resize(items.len().max(at + 1), Self::Null);
                        items[at] = new;
                    }
                    None if at < items.len() => _ = items.remove(at),
                    None => {}
                }
            }
            (Self::Null, Self::Str(_) | Self::Num(_)) => {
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
        let mut items = match self {
            Self::Null => Vec::new(),
            Self::Arr(items) => Rc::unwrap_or_clone(items),
            _ => return opt.fail(self, |value| Error::typ(value, "array").into()),
        };
        let span = span(range, items.len())?;
        let old = items[span.clone()].iter().cloned().collect();
        let new = update(old).next().transpose()?.unwrap_or_else(|| Self::from_iter([]));
        items.splice(span, new.as_array()?.iter().cloned());
        Ok(Self::Arr(items.into()))
    }

    fn as_bool(&self) -> bool {
        !matches!(self, Self::Null | Self::Bool(false))
    }

    fn into_string(self) -> Self {
        if self.is_utf8_str() {
            return self;
        }
        let mut text = Vec::new();
        json::append(&self, &mut text);
        Self::text(text)
    }
}

impl jaq_std::ValT for Value {
    fn into_seq<S: FromIterator<Self>>(self) -> Result<S, Self> {
        match self {
            Self::Arr(items) => Ok(Rc::unwrap_or_clone(items).into_iter().collect()),
            _ => Err(self),
        }
    }

    fn is_int(&self) -> bool {
        matches!(self, Self::Num(Num::Int(_) | Num::BigInt(_)))
    }

    /// `2.0` serves where an integer is wanted.
    fn as_isize(&self) -> Option<isize> {
        let whole =
            |value: &Self| if let Self::Num(number) = value { number.as_isize() } else { None };
        whole(self).or_else(|| whole(&self.as_f64()?.into()))
    }

    fn as_f64(&self) -> Option<f64> {
        if let Self::Num(number) = self {
            jaq_json::Val::Num(number.clone()).as_f64()
        } else {
            None
        }
    }

    fn is_utf8_str(&self) -> bool {
        matches!(self, Self::Str(_))
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    fn as_sub_str(&self, part: &[u8]) -> Self {
        Self::Str(if let Self::Str(text) = self { text.share(part) } else { part.to_vec().into() })
    }

    fn from_utf8_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self::text(bytes.as_ref().to_vec())
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::text(text.into_bytes())
    }
}

impl From<Object> for Value {
    fn from(object: Object) -> Self {
        Self::Obj(object.into())
    }
}

impl From<Range<Self>> for Value {
    fn from(Range { start, end }: Range<Self>) -> Self {
        Self::object([("start", start.unwrap_or_default()), ("end", end.unwrap_or_default())])
    }
}

impl FromIterator<Self> for Value {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self::Arr(Vec::from_iter(items).into())
    }
}
