//! The bodies of HTML forms: `application/x-www-form-urlencoded`.

use serde_json::{Map, Value};

/// A form as a JSON object of strings. A name that comes several times has a list of them.
pub fn to_json(form: &[u8]) -> Vec<u8> {
    let pairs: Vec<(String, String)> =
        serde_html_form::from_bytes(form).expect("any bytes are pairs of text");
    let mut object = Map::new();
    for (name, text) in pairs {
        match object.get_mut(&name) {
            Some(Value::Array(list)) => list.push(text.into()),
            Some(first) => *first = Value::Array(vec![first.take(), text.into()]),
            None => _ = object.insert(name, text.into()),
        }
    }
    Value::Object(object).to_string().into_bytes()
}
