//! Holds the tables of docs/config.md to the keys.

use super::files::MANUAL;
use super::*;
use crate::settings::key::{Setting, WhenAbsent, is_same_list, literal};
use crate::settings::{Keys, Shape};

const HEADER: &str = "| Key | Default | Meaning |";

/// The keys of a small table follow its own key, with dots.
fn inner_keys(shape: Shape) -> Vec<Keys> {
    match shape {
        Shape::Table(keys) => vec![keys],
        Shape::Either(shapes) => shapes.iter().copied().flat_map(inner_keys).collect(),
        _ => Vec::new(),
    }
}

fn rows(prefix: &str, keys: Keys) -> String {
    let mut text = String::new();
    for setting in keys.iter().map(|key| key.setting()) {
        let (name, inner) = (format!("{prefix}{}", setting.name), inner_keys(setting.shape));
        let has_default = |it: &Setting| matches!(it.when_absent, WhenAbsent::Default(_));
        let default = match setting.when_absent {
            WhenAbsent::Nothing
                if setting.shape.settings().all(has_default) && !inner.is_empty() =>
            {
                "as below".to_owned()
            }
            WhenAbsent::Nothing => "none".to_owned(),
            WhenAbsent::Required(_) => "required".to_owned(),
            WhenAbsent::Default(value) => format!("`{}`", literal(value)),
            WhenAbsent::Described(words) => words.to_owned(),
        };
        writeln!(text, "| `{name}` | {default} | {} |", setting.doc).unwrap();
        text.extend(inner.into_iter().map(|keys| rows(&format!("{name}."), keys)));
    }
    text
}

#[test]
fn the_manuals_tables_have_every_key_as_it_is_declared_and_no_other() {
    let (manual, all) = (std::fs::read_to_string(MANUAL).unwrap(), &read::CONFIG.keys);
    let settings = all.iter().copied().flatten().map(|key| key.setting());
    let inner = Vec::from_iter(settings.flat_map(|setting| inner_keys(setting.shape)));
    let outer = all.iter().filter(|keys| !inner.iter().any(|it| is_same_list(it, keys)));
    let blocks = Vec::from_iter(outer.map(|keys| rows("", keys)));

    let missing = Vec::from_iter(blocks.iter().filter(|it| !manual.contains(*it)).cloned());
    assert!(missing.is_empty(), "docs/config.md lacks these rows:\n\n{}", missing.join("\n"));
    for table in manual.split(HEADER).skip(1) {
        for row in table.lines().skip(2).take_while(|line| line.starts_with('|')) {
            assert!(blocks.iter().any(|it| it.contains(row)), "no key is declared so: {row}");
        }
    }
}
