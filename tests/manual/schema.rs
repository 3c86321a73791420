//! Holds the schema to the reader, by changing each value of every_key.toml and asking both.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::configs::read;
use super::validator::validate;
use super::{assert_none, schema};
use crate::support::{Folder, root};

/// It resembles no key or word, so the reader's fix for it lists them all.
const ODD: &str = "zzzzzz";

static SCHEMA: LazyLock<Value> = LazyLock::new(|| schema().parse().unwrap());

/// A value in a good config.
struct Place {
    config: Value,
    pointer: String,
    /// The alternatives that the schema has for it.
    shapes: Vec<&'static Value>,
}

impl Place {
    fn value(&self) -> &Value {
        self.config.pointer(&self.pointer).unwrap()
    }

    /// The config, with another value here.
    fn with(&self, value: Value) -> String {
        let mut config = self.config.clone();
        *config.pointer_mut(&self.pointer).unwrap() = value;
        toml::to_string(&config).unwrap()
    }

    fn keyword(&self, keyword: &str) -> Option<&'static Value> {
        self.shapes.iter().find_map(|shape| shape.get(keyword))
    }

    /// Adds this place and all inside it.
    fn walk(mut self, places: &mut Vec<Self>) {
        // Of alternative tables, the value's own comes first.
        let keys =
            Vec::from_iter(self.value().as_object().into_iter().flatten().map(|it| it.0.clone()));
        self.shapes.sort_by_key(|it| keys.iter().any(|key| it["properties"].get(key).is_none()));
        let inside: Vec<(String, Vec<&'static Value>)> = match self.value() {
            Value::Array(items) => Vec::from_iter(
                (0..items.len()).map(|at| (at.to_string(), Vec::from_iter(self.keyword("items")))),
            ),
            Value::Object(table) => Vec::from_iter(table.keys().map(|key| {
                let below = |it: &&'static Value| {
                    it["properties"].get(key).or(it.get("additionalProperties"))
                };
                (key.clone(), self.shapes.iter().filter_map(below).collect())
            })),
            _ => Vec::new(),
        };
        for (step, shapes) in inside {
            let shapes = shapes.into_iter().flat_map(alternatives).collect();
            let pointer = format!("{}/{step}", self.pointer);
            Self { config: self.config.clone(), pointer, shapes }.walk(places);
        }
        places.push(self);
    }
}

fn alternatives(shape: &'static Value) -> Vec<&'static Value> {
    match (shape["$ref"].as_str(), shape["anyOf"].as_array()) {
        (Some(reference), _) => alternatives(SCHEMA.pointer(&reference[1..]).unwrap()),
        (_, Some(shapes)) => shapes.iter().flat_map(alternatives).collect(),
        _ => vec![shape],
    }
}

fn places() -> Vec<Place> {
    let sample = std::fs::read_to_string(root().join("tests/manual/every_key.toml")).unwrap();
    let mut texts = sample.split("\n\n");
    let shared: toml::Table = texts.next().unwrap().parse().unwrap();
    let mut places = Vec::new();
    for text in texts {
        let mut config: Value = toml::from_str(text).unwrap();
        for (section, tables) in &shared {
            for (name, table) in tables.as_table().unwrap() {
                config[section][name] = json!(table);
            }
        }
        Place { config, pointer: String::new(), shapes: vec![&SCHEMA] }.walk(&mut places);
    }
    places
}

/// The words that the reader offers in place of [`ODD`].
fn offered(config: &str) -> BTreeSet<String> {
    let errors = read(config).err().into_iter().flat_map(|errors| errors.errors);
    let lists = errors.filter(|error| error.fix.starts_with("use `"));
    lists
        .flat_map(|it| Vec::from_iter(it.fix.split('`').skip(1).step_by(2).map(String::from)))
        .collect()
}

#[test]
fn both_know_the_same_keys_and_refuse_any_other() {
    // A fix has the keys of one connector, so those of a kind of table are gathered first.
    let mut tables = BTreeMap::new();
    for place in places() {
        let Value::Object(mut table) = place.value().clone() else { continue };
        let whole = place.with(table.clone().into());
        read(&whole).unwrap_or_else(|errors| panic!("{errors}"));
        validate(&whole).unwrap_or_else(|why| panic!("{why}"));

        table.insert(ODD.into(), 1.into());
        let config = place.with(table.into());
        assert_eq!(validate(&config).is_ok(), read(&config).is_ok(), "{config}");
        // In `to`, any other key names an output.
        let is_route = ["any", "all"].iter().any(|key| place.value().get(key).is_some());
        let is_outputs = place.pointer.ends_with("/to") && !is_route;
        let keys = place.keyword("properties").filter(|_| !is_outputs).and_then(Value::as_object);
        let keys = BTreeSet::from_iter(keys.into_iter().flat_map(|it| it.keys().cloned()));
        if keys.is_empty() {
            // Its keys are the user's own, so what is offered is for the value.
            continue;
        }
        let (pointer, all) = tables.entry(keys).or_insert((String::new(), BTreeSet::new()));
        all.extend(offered(&config));
        pointer.clone_from(&place.pointer);
    }
    assert_none(
        tables
            .iter()
            .filter(|(keys, (_, all))| *keys != all)
            .map(|(keys, (at, all))| format!("in {at}, only one of them knows {:?}", keys ^ all)),
    );
}

#[test]
fn every_key_is_described_and_is_in_the_sample() {
    let (mut known, mut used) = (BTreeMap::new(), BTreeSet::new());
    for place in places() {
        for (key, shape) in
            place.keyword("properties").and_then(Value::as_object).into_iter().flatten()
        {
            assert!(shape["description"].as_str().is_some_and(|it| it.ends_with('.')), "{key}");
            // Tables that the schema describes alike need be there only once.
            let identity = (place.keyword("properties").map(Value::to_string), key);
            known.insert(
                identity.clone(),
                format!("{}/{key} is not in every_key.toml", place.pointer),
            );
            used.extend(place.value().get(key).map(|_| identity));
        }
    }
    assert_none(known.into_iter().filter(|(it, _)| !used.contains(it)).map(|(_, fault)| fault));
}

#[test]
fn both_know_the_same_words_bounds_and_types() {
    for place in places().into_iter().filter(|place| !place.pointer.is_empty()) {
        let agree = |value: Value| {
            let config = place.with(value);
            assert_eq!(
                validate(&config).is_ok(),
                read(&config).is_ok(),
                "{}:\n{config}",
                place.pointer
            );
        };
        if let Some(words) = place.keyword("enum") {
            let words: BTreeSet<String> = serde_json::from_value(words.clone()).unwrap();
            assert_eq!(words, offered(&place.with(ODD.into())), "{}", place.pointer);
            agree(ODD.into());
            validate(&place.with("${WORD}".into())).unwrap();
        }
        // A looper's `start` is read as text, so a number there has no bounds to try.
        let most = place.keyword("maximum").filter(|most| **most != i64::MAX);
        if let Some((least, most)) = place.keyword("minimum").zip(most) {
            let [least, most] = [least, most].map(|bound| bound.as_i64().unwrap());
            [least - 1, least, most + 1].into_iter().for_each(|number| agree(number.into()));
            validate(&place.with("${NUMBER}".into())).unwrap();
        }
        match place.value() {
            Value::Array(items) => agree(items[0].clone()),
            Value::Bool(_) => agree("true".into()),
            // The schema has one `cursor` for all loopers, and only a table's can be a list.
            Value::String(_) if place.pointer.ends_with("/cursor") => {}
            Value::String(_) => agree(json!([place.value()])),
            _ => agree(1.5.into()),
        }
    }
}

#[test]
fn init_leaves_the_schema_where_its_config_tells_editors() {
    let folder = Folder::with_config("");
    folder.run(&["init", "shop"]).ok();
    let first_line = &folder.lines("shop/host.toml")[0];
    let path = folder.path("shop").join(first_line.strip_prefix("#:schema ").unwrap());
    assert_eq!(std::fs::read_to_string(path).unwrap(), folder.run(&["schema"]).ok().stdout);
}
