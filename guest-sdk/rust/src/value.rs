//! What a plugin can emit.

use std::borrow::Cow;
use std::fmt;
use std::io::Write;

use serde::Serialize;

use crate::bindings::types::Span;
use crate::{Result, ResultExt};

/// Something that can be a message's value: text, bytes, [`Json`], or `format_args!`.
///
/// It is written straight into the reply to the host, with no copy in between.
pub trait Value {
    /// Appends the value's bytes, and leaves those before them alone.
    fn write_to(&self, buffer: &mut Vec<u8>) -> Result;
}

/// Emits what it wraps as JSON, on one line.
#[derive(Clone, Copy, Debug)]
pub struct Json<T>(pub T);

impl<T: Serialize> Value for Json<T> {
    fn write_to(&self, buffer: &mut Vec<u8>) -> Result {
        serde_json::to_writer(buffer, &self.0).context("cannot write the value as JSON")
    }
}

impl Value for serde_json::Value {
    fn write_to(&self, buffer: &mut Vec<u8>) -> Result {
        Json(self).write_to(buffer)
    }
}

impl Value for fmt::Arguments<'_> {
    fn write_to(&self, buffer: &mut Vec<u8>) -> Result {
        Ok(buffer.write_fmt(*self)?)
    }
}

impl Value for [u8] {
    #[inline]
    fn write_to(&self, buffer: &mut Vec<u8>) -> Result {
        buffer.extend_from_slice(self);
        Ok(())
    }
}

impl<const N: usize> Value for [u8; N] {
    fn write_to(&self, buffer: &mut Vec<u8>) -> Result {
        self[..].write_to(buffer)
    }
}

impl Value for Vec<u8> {
    fn write_to(&self, buffer: &mut Vec<u8>) -> Result {
        self[..].write_to(buffer)
    }
}

impl Value for str {
    #[inline]
    fn write_to(&self, buffer: &mut Vec<u8>) -> Result {
        self.as_bytes().write_to(buffer)
    }
}

impl Value for String {
    fn write_to(&self, buffer: &mut Vec<u8>) -> Result {
        self.as_bytes().write_to(buffer)
    }
}

impl<T: Value + ToOwned + ?Sized> Value for Cow<'_, T> {
    fn write_to(&self, buffer: &mut Vec<u8>) -> Result {
        T::write_to(self, buffer)
    }
}

impl<T: Value + ?Sized> Value for &T {
    fn write_to(&self, buffer: &mut Vec<u8>) -> Result {
        T::write_to(self, buffer)
    }
}

/// Writes `value` at the end of `data`, and says where. After an error `data` is as it was.
pub(crate) fn append(data: &mut Vec<u8>, value: impl Value) -> Result<Span> {
    let start = data.len();
    value.write_to(data).inspect_err(|_| data.truncate(start))?;
    Ok(Span::of(start..data.len()))
}
