//! A `split` of a field such as `.order.lines`, with no other expression. Its elements are cut from
//! the value as they are written, which is several times faster than the interpreter.

use super::{JqSpec, MAX_OUTPUT_BYTES, MESSAGE_BYTES};
use crate::engine::roles::{DEFAULT_OUTPUT, Handled};
use crate::message::field::{self, FieldPath};
use crate::message::{Batch, Message};

/// The names on the way to the list.
#[derive(Clone)]
pub(super) struct PlainSplit(Vec<FieldPath>);

impl PlainSplit {
    pub fn of(spec: &JqSpec) -> Option<Self> {
        let only_split =
            JqSpec { split: spec.split.clone(), limits: spec.limits, ..JqSpec::default() };
        let path =
            spec.split.as_deref()?.trim().strip_prefix('.').filter(|_| *spec == only_split)?;
        let is_name = |name: &str| {
            name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
                && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        let names = path.split('.').filter(|_| !path.is_empty());
        names
            .map(|name| is_name(name).then(|| FieldPath::new(name)))
            .collect::<Option<_>>()
            .map(Self)
    }

    /// `None` if some message is past a limit or has no list, which the interpreter then explains.
    pub fn run(&self, batch: &Batch, out: &mut Handled) -> Option<()> {
        let (mut elements, mut bytes) = (Vec::new(), 0);
        for (parent, message) in batch.iter().enumerate() {
            let overhead = MESSAGE_BYTES + message.overhead();
            for element in field::elements(self.list(message.value)?)? {
                bytes += overhead + element.len();
                (bytes <= MAX_OUTPUT_BYTES).then(|| elements.push((parent, element)))?;
            }
        }
        out.reserve(DEFAULT_OUTPUT, elements.len(), batch.value_bytes());
        for (parent, value) in elements {
            out.emit(DEFAULT_OUTPUT, parent, Message { value, ..batch.get(parent) });
        }
        Some(())
    }

    fn list<'a>(&self, value: &'a [u8]) -> Option<&'a [u8]> {
        if self.0.is_empty() {
            field::check(value).ok()?;
        }
        self.0.iter().try_fold(value, |json, name| Some(field::find(json, name).ok()??.as_bytes()))
    }
}
