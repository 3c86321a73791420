//! SQL loopers and sinks.

use std::path::Path;

use super::routes::distinct;
use crate::connector::{Database, SqlSinkSpec, SqlSourceSpec};
use crate::settings::parse_duration;
use crate::settings::value::{Table, Value};

pub(super) const SOURCE_KEYS: [&str; 3] = ["table", "cursor", "look_back"];
pub(super) const SINK_KEYS: [&str; 3] = ["table", "upsert", "mark"];

pub(super) fn source(value: Value, table: &mut Table, base: &Path) -> Option<SqlSourceSpec> {
    let (place, cursor) = (place(value, table, base), columns(table, "cursor"));
    let look_back = table.read("look_back", |value| value.parsed(parse_duration));
    let (database, table) = place?;
    let default = SqlSourceSpec::new(database, table, cursor);
    Some(SqlSourceSpec { look_back: look_back.unwrap_or(default.look_back), ..default })
}

pub(super) fn sink(value: Value, table: &mut Table, base: &Path) -> Option<SqlSinkSpec> {
    let (place, upsert) = (place(value, table, base), columns(table, "upsert"));
    let mark = table.read("mark", Value::flag);
    let (database, table) = place?;
    let default = SqlSinkSpec::new(database, table, upsert);
    Some(SqlSinkSpec { mark: mark.unwrap_or(default.mark), ..default })
}

fn place(value: Value, table: &mut Table, base: &Path) -> Option<(Database, String)> {
    if !value.written().starts_with("sqlite:") {
        value.hide();
    }
    let name = table.require("table", r#"add `table = "NAME"`"#).and_then(Value::text);
    value.parsed(|url| Database::parse(url, base)).zip(name)
}

fn columns(table: &mut Table, key: &'static str) -> Vec<String> {
    table.get(key).map(|value| distinct(value.some_items(), Value::text)).unwrap_or_default()
}
