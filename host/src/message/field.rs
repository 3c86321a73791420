//! Reads keys and labels out of JSON values.

use std::borrow::Cow;
use std::fmt;

/// A field's name, with dots between the names of nested objects: `customer.id`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath(String);

impl FieldPath {
    pub fn new(path: &str) -> Self {
        Self(path.to_owned())
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Why a value's fields cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FieldError(String);

/// The text of each field: a string's decoded characters, or a number's digits as written.
/// A field that is missing, null or empty gives `None`.
pub fn extract<'a, const N: usize>(
    value: &'a [u8],
    paths: [Option<&FieldPath>; N],
) -> Result<[Option<Cow<'a, str>>; N], FieldError> {
    let json: serde_json::Value =
        serde_json::from_slice(value).map_err(|e| FieldError(e.to_string()))?;
    Ok(paths.map(|path| match path?.0.split('.').try_fold(&json, |at, name| at.get(name))? {
        serde_json::Value::String(text) if !text.is_empty() => Some(text.clone().into()),
        serde_json::Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }))
}
