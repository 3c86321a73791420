//! JSON Schema from shapes. Each is as lenient as its getter in `value.rs`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value as Json, json};

use super::error::list;
use super::key::{Setting, WhenAbsent, literal};
use super::shape::{Group, Shape};

/// Text with `${NAME}` in it may turn out to be anything.
const VARIABLE: &str = r"\$\{";

static LINK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[([^\[\]]+)\]\([^)]+\)").expect("the pattern is valid"));

impl Shape {
    pub fn schema(self) -> Json {
        match self {
            Self::Any => json!({}),
            Self::Text => json!({ "type": "string", "minLength": 1 }),
            Self::Flag => json!({ "type": "boolean" }),
            Self::False => json!({ "const": false }),
            Self::Word(word) => json!({ "const": word }),
            Self::Duration => {
                let examples = ["100ms", "30s", "15m", "7d"];
                json!({ "type": "string", "pattern": "[A-Za-z:$]", "examples": examples })
            }
            Self::Size => json!({ "type": ["string", "integer"], "examples": ["500kB", "256MiB"] }),
            Self::Number(least, most) => {
                let (types, pattern) = (["integer", "string"], format!("^[0-9]+$|{VARIABLE}"));
                json!({ "type": types, "minimum": least, "maximum": most, "pattern": pattern })
            }
            Self::Choice(choices) => {
                let variable = json!({ "type": "string", "pattern": VARIABLE });
                json!({ "anyOf": [{ "enum": choices.words() }, variable] })
            }
            Self::List(item) => {
                json!({ "anyOf": [item.schema(), { "type": "array", "items": item.schema() }] })
            }
            Self::Map(value) => json!({ "type": "object", "additionalProperties": value.schema() }),
            Self::Table(_) | Self::Groups(_) => table(&self.groups()),
            Self::Either(shapes) => {
                json!({ "anyOf": Vec::from_iter(shapes.iter().map(|shape| shape.schema())) })
            }
            Self::Named(name, _) => json!({ "$ref": format!("#/definitions/{name}") }),
        }
    }
}

/// Where connectors have keys of one name, the property has the shapes and meanings of them all.
fn table(groups: &[Group]) -> Json {
    let keys = groups.iter().flat_map(|it| it.keys.iter().map(|key| (it.connector, key.setting())));
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (connector, &Setting { name, when_absent, .. }) in keys.clone() {
        if connector.is_none() && matches!(when_absent, WhenAbsent::Required(_)) {
            required.push(name);
        }
        let uses = Vec::from_iter(keys.clone().filter(|(_, setting)| setting.name == name));
        let (mut shapes, mut meanings) = (Vec::new(), Vec::new());
        for same in uses.chunk_by(|(_, one), (_, next)| std::ptr::eq(*one, *next)) {
            let (_, setting) = same[0];
            let owners = same.iter().filter_map(|(owner, _)| owner.filter(|owner| *owner != name));
            meanings.push(describe(setting, &Vec::from_iter(owners)));
            shapes.push(setting.shape.schema());
        }
        shapes.dedup();
        let mut property =
            if shapes.len() == 1 { shapes.remove(0) } else { json!({ "anyOf": shapes }) };
        property["description"] = meanings.join(" ").into();
        properties.insert(name.to_owned(), property);
    }
    let mut table =
        json!({ "type": "object", "properties": properties, "additionalProperties": false });
    if !required.is_empty() {
        table["required"] = required.into();
    }
    table
}

fn describe(setting: &Setting, connectors: &[&str]) -> String {
    let owners = match connectors {
        [] => String::new(),
        _ => format!("With {}: ", list(connectors, "or")),
    };
    let default = match setting.when_absent {
        WhenAbsent::Default(value) => format!(" Default: {}.", literal(value)),
        WhenAbsent::Described(words) => format!(" Default: {words}."),
        WhenAbsent::Nothing | WhenAbsent::Required(_) => String::new(),
    };
    LINK.replace_all(&format!("{owners}{}{default}", setting.doc), "$1").into_owned()
}
