use std::borrow::Cow;

use super::*;
use crate::connector::name_batch;
use crate::message::field::{check, extract};
use crate::message::json::MAX_DEPTH;

fn field<'a>(json: &'a str, path: &str) -> Option<Cow<'a, str>> {
    let [found] = extract(json.as_bytes(), [Some(&FieldPath::new(path))]).unwrap();
    found
}

#[test]
fn a_key_is_a_strings_characters_or_a_numbers_digits() {
    for (json, path, expected) in [
        (r#"{"id":1001}"#, "id", Some("1001")),
        (r#" { "a" : [1, {"id":2}] , "id" : "007" } "#, "id", Some("007")),
        (r#"{"id":-12345678901234567890.50e1}"#, "id", Some("-123456789012345678905")),
        (r#"{"\u0069d":"a\"\ud83d\ude00"}"#, "id", Some("a\"😀")),
        (r#"{"id":1,"id":2}"#, "id", Some("2")),
        (r#"{"id":1,"customer":{"i":2,"id":3}}"#, "customer.id", Some("3")),
        (r#"{"Order.No":"x"}"#, "Order.No", Some("x")),
        (r#"{"customer":"x"}"#, "customer.id", None),
        (r#"{"idx":1,"i":2,"a":{"id":3}}"#, "id", None),
        (r#"{"id":""}"#, "id", None),
        (r#"{"id":null}"#, "id", None),
        (r#"{"id":{"a":1}}"#, "id", None),
        ("[1]", "id", None),
    ] {
        assert_eq!(field(json, path).as_deref(), expected, "{json}");
    }
    assert!(matches!(field(r#"{"id":"é plain"}"#, "id"), Some(Cow::Borrowed("é plain"))));
}

#[test]
fn it_agrees_with_a_full_parser_on_damaged_json() {
    let sound =
        br#"{"a":[true,false,null,-0.5e+3,{}],"id":"some text\n\u00e9","b":{"c":[ ]}, "n":10}"#;
    let alphabet = b"{}[]\",:\\ \n0-+.eu\x00\x1f\x7f\xc3";
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut json = sound.to_vec();
        for _ in 0..random.usize(1..3) {
            let (at, byte) = (random.usize(..json.len()), *random.choice(alphabet).unwrap());
            match random.u8(..4) {
                0 => json[at] = byte,
                1 => json.insert(at, byte),
                2 if json.len() > 1 => drop(json.remove(at)),
                _ => json.truncate(at + 1),
            }
        }
        let ours = extract(&json, [Some(&FieldPath::new("id"))]);
        let shown = json.escape_ascii();
        match serde_json::from_slice::<serde_json::Value>(&json) {
            Ok(value) => assert_eq!(ours.unwrap()[0].as_deref(), value["id"].as_str(), "{shown}"),
            Err(error) => assert!(ours.is_err() || error.to_string().contains("range"), "{shown}"),
        }
    }
}

#[test]
fn nesting_has_a_limit() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(check(nested(MAX_DEPTH).as_bytes()).is_ok());
    for depth in [MAX_DEPTH + 1, 1_000_000] {
        assert_mentions(&check(nested(depth).as_bytes()).unwrap_err().to_string(), &["128 levels"]);
    }
}

#[test]
fn naming_a_batch_keeps_the_keys_that_it_has() {
    let mut batch = batch_of(&[r#"{"id":1}"#, "plain"]);
    batch.push(Message { key: "kept", value: br#"{"id":2}"#, ..Message::default() });
    assert_eq!(name_batch(batch.clone(), None, None), batch);
    let named = name_batch(batch, Some(&FieldPath::new("id")), Some("order"));
    let names: Vec<_> = named.iter().map(|message| (message.key, message.label)).collect();
    assert_eq!(names, [("1", "order"), ("", "order"), ("kept", "order")]);
}
