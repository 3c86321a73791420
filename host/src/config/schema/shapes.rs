//! The kinds of value that settings have, each as lenient as its getter in `value.rs`.

use serde_json::{Map, Value, json};

/// A key, the schema of its value, and what it means.
pub(super) type Setting = (&'static str, Value, &'static str);

/// Text with `${NAME}` in it may turn out to be anything.
const VARIABLE: &str = r"\$\{";

pub(super) fn text() -> Value {
    json!({ "type": "string", "minLength": 1 })
}

pub(super) fn flag() -> Value {
    json!({ "type": "boolean" })
}

pub(super) fn duration() -> Value {
    json!({ "type": "string", "pattern": "[A-Za-z:$]", "examples": ["100ms", "30s", "15m", "7d"] })
}

pub(super) fn size() -> Value {
    json!({ "type": ["string", "integer"], "examples": ["500kB", "256MiB"] })
}

pub(super) fn number(least: u64, most: u64) -> Value {
    let pattern = format!("^[0-9]+$|{VARIABLE}");
    json!({ "type": ["integer", "string"], "minimum": least, "maximum": most, "pattern": pattern })
}

pub(super) fn choice(words: &[&str]) -> Value {
    either([json!({ "enum": words }), json!({ "type": "string", "pattern": VARIABLE })])
}

pub(super) fn either<const N: usize>(shapes: [Value; N]) -> Value {
    json!({ "anyOf": Vec::from(shapes) })
}

/// A list, or its one item alone.
pub(super) fn list(item: Value) -> Value {
    either([item.clone(), json!({ "type": "array", "items": item })])
}

/// A table whose keys the user chooses.
pub(super) fn map(value: Value) -> Value {
    json!({ "type": "object", "additionalProperties": value })
}

/// A table with no keys but these.
pub(super) fn table(settings: impl IntoIterator<Item = Setting>) -> Value {
    let described = |(key, mut shape, meaning): Setting| {
        shape["description"] = meaning.into();
        (key.to_owned(), shape)
    };
    let properties = Map::from_iter(settings.into_iter().map(described));
    json!({ "type": "object", "properties": properties, "additionalProperties": false })
}

pub(super) fn requiring(keys: &[&str], mut table: Value) -> Value {
    table["required"] = keys.into();
    table
}
