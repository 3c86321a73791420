//! Sources and sinks.

use super::routes::distinct;
use super::{Reader, http, nats, sql};
use crate::config::{Destination, Format, Input, Naming, Reading, SinkSpec, SourceSpec};
use crate::engine::roles::Role;
use crate::engine::settings::{Order, WorkSettings};
use crate::settings::units::{check_local_path, parse_delimiter, parse_encoding};
use crate::settings::value::{Table, Value};

const FORMATS: [(&str, Format); 4] = [
    ("csv", Format::Csv),
    ("jsonl", Format::Jsonl),
    ("lines", Format::Lines),
    ("whole", Format::Whole),
];
pub(in crate::config) const GLOB_FIX: &str = "write a path or a glob, with each `[` and `{` closed";
const READING_KEYS: [&str; 7] =
    ["format", "delimiter", "encoding", "decimal_comma", "columns", "header", "quote"];
const SINK_ROLES: [Role; 3] = [Role::Stage, Role::ResultConsumer, Role::ScrapConsumer];

impl<'a> Reader<'a> {
    pub(super) fn source(&mut self, table: &mut Table<'a>) -> SourceSpec {
        let chosen = table.one_of(
            &["file", "stdin", "http", "nats", "plugin"],
            r#"say what it reads, as in `file = "in/*.csv"` or `stdin = true`"#,
        );
        let may_be = |keys: &[&str]| chosen.is_none_or(|value| keys.contains(&value.key));
        table.only_for("files and standard input", may_be(&["file", "stdin"]), &READING_KEYS);
        table.only_for("an `http` source", may_be(&["http"]), &http::SOURCE_KEYS);
        let acknowledges = may_be(&["http", "nats"]);
        table.only_for("an `http` or `nats` source", acknowledges, &["token", "remember"]);
        table.only_for("a `nats` source", may_be(&["nats"]), &nats::SOURCE_KEYS);
        let settings = READING_KEYS.map(|key| table.get(key));
        let input = chosen.and_then(|value| match value.key {
            "file" => Some(Input::Files {
                base: self.base.to_owned(),
                globs: distinct(value.some_items(), pattern),
                reading: reading(settings, None),
            }),
            "stdin" => value.flag().map(|_| Input::Stdin(reading(settings, Some(Format::Lines)))),
            "http" => http::source(value, table).map(Input::Http),
            "nats" => nats::source(value, table, self.base).map(Input::Nats),
            _ => self.plugins.named(value, &[Role::TaskSource]).map(Input::Plugin),
        });
        let input = input.unwrap_or(Input::Plugin(String::new()));
        SourceSpec { input, naming: naming(table), needs: self.needs(table) }
    }

    pub(super) fn sink(&mut self, table: &mut Table<'a>) -> SinkSpec {
        let chosen = table.one_of(
            &["file", "stdout", "http", "sql", "nats", "plugin"],
            r#"say where it writes, as in `file = "out.jsonl"` or `stdout = true`"#,
        );
        let may_be = |key| chosen.is_none_or(|value| value.key == key);
        table.only_for("an `http` sink", may_be("http"), &http::SINK_KEYS);
        table.only_for("an `sql` sink", may_be("sql"), &sql::SINK_KEYS);
        table.only_for("a `nats` sink", may_be("nats"), &nats::SINK_KEYS);
        table.only_for("a `file` sink", may_be("file"), &["guard_formulas"]);
        let guard_formulas = table.read("guard_formulas", Value::flag).unwrap_or(true);
        let destination = chosen.and_then(|value| match value.key {
            "file" => self.file(value),
            "stdout" => value.flag().map(|_| Destination::Stdout),
            "http" => http::sink(value, table, &self.zone).map(Destination::Http),
            "sql" => sql::sink(value, table, self.base).map(Destination::Sql),
            "nats" => nats::sink(value, table, self.base).map(Destination::Nats),
            _ => self.plugins.named(value, &SINK_ROLES).map(Destination::Plugin),
        });
        let destination = destination.unwrap_or(Destination::Plugin(String::new()));
        let alone = match &destination {
            Destination::File(_) => Some("it writes one file"),
            Destination::Stdout => Some("it writes to standard output"),
            Destination::Sql(_) => Some("it writes whole batches, a transaction at a time"),
            Destination::FileEach { .. } | Destination::Http(_) | Destination::Nats(_) => None,
            Destination::Plugin(plugin) => self.holds_state(plugin),
        };
        let default = WorkSettings { order: Order::None, ..WorkSettings::default() };
        SinkSpec { work: self.work(table, default, alone), destination, guard_formulas }
    }

    fn file(&self, value: Value) -> Option<Destination> {
        let template = local_path(value)?;
        let fixed = template.replace("{key}", "_").replace("{id}", "_");
        if fixed.contains(['{', '}']) {
            value.invalid("only `{key}` and `{id}` can stand in braces")
        } else if matches!(fixed.rsplit('/').next(), Some("" | "." | "..")) {
            value.invalid(r#"name a file, not a folder, as in "out/{key}.json""#)
        } else if fixed == "-" {
            value.invalid("write `stdout = true` for standard output")
        } else if fixed == template {
            Some(Destination::File(self.base.join(template)))
        } else {
            Some(Destination::FileEach { base: self.base.to_owned(), template })
        }
    }
}

pub(super) fn naming(table: &mut Table) -> Naming {
    let (key, label) = (table.read("key", Value::field), table.read("as", Value::text));
    Naming { key, label, ..Naming::default() }
}

/// `assumed` is the format that holds if none is given, unless a file's extension decides.
fn reading(
    [format, delimiter, encoding, decimal_comma, columns, header, quote]: [Option<Value>; 7],
    assumed: Option<Format>,
) -> Reading {
    let reading = Reading {
        format: format.and_then(|value| value.choice(&FORMATS)),
        delimiter: delimiter.and_then(|value| value.parsed(parse_delimiter)),
        encoding: encoding.and_then(|value| value.parsed(parse_encoding)),
        decimal_comma: decimal_comma.and_then(Value::flag),
        columns: columns.map_or(Vec::new(), |value| distinct(value.some_items(), Value::text)),
        header: header.and_then(|value| value.number(1..=u32::MAX.into())),
        quote: quote.and_then(Value::flag),
    };
    let effective = if format.is_some() { reading.format } else { assumed };
    if effective.is_some_and(|format| format != Format::Csv) {
        for setting in [delimiter, decimal_comma, columns, header, quote].into_iter().flatten() {
            let cause = format!("`{}` is only for CSV", setting.key);
            setting.report_key(cause, r#"set `format = "csv"`, or remove it"#);
        }
    }
    reading
}

fn local_path(value: Value) -> Option<String> {
    let text = value.text()?;
    let Err(fix) = check_local_path(&text) else { return Some(text) };
    // A URL may hold a password.
    value.hide();
    value.invalid(fix)
}

fn pattern(value: Value) -> Option<String> {
    let text = local_path(value)?;
    match glob(&text) {
        Ok(_) => Some(text),
        Err(_) => value.invalid(GLOB_FIX),
    }
}

pub(in crate::config) fn glob(pattern: &str) -> Result<globset::Glob, globset::Error> {
    globset::GlobBuilder::new(pattern).literal_separator(true).build()
}
