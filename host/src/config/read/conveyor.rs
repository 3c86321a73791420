//! Conveyors, and their rules of readiness.

use toml::de::DeValue;

use super::routes::distinct;
use super::{MAX_COUNT, Reader};
use crate::engine::roles::Role;
use crate::engine::settings::{
    ConveyorSettings, Late, MAX_BUILD_BYTES, Memory, OnTimeout, PartOrder, Ready,
};
use crate::settings::value::{Table, Value};

const ON_TIMEOUT: [(&str, OnTimeout); 2] = [("scrap", OnTimeout::Scrap), ("emit", OnTimeout::Emit)];
const LATE: [(&str, Late); 2] = [("scrap", Late::Scrap), ("reopen", Late::Reopen)];
const ORDERS: [(&str, PartOrder); 2] =
    [("fifo", PartOrder::Fifo), ("priority", PartOrder::Priority)];
const RULE_FORMS: &str = r#"a rule such as "end-of-file" or `{ labels = ["order", "payment"] }`"#;

/// The end of input is `ignored` where `ttl` or `idle` ends builds, and on a shared conveyor.
pub(in crate::config) fn default_ready(ignored: bool) -> Ready {
    if ignored { Ready::Builder } else { Ready::Any(vec![Ready::Builder, Ready::EndOfInput]) }
}

impl<'a> Reader<'a> {
    pub(super) fn conveyor(&mut self, table: &mut Table<'a>, shared: bool) -> ConveyorSettings {
        let default = ConveyorSettings::default();
        let (key, label) = (table.read("key", Value::field), table.read("label", Value::field));
        let builder = table.read("builder", |value| self.plugins.named(value, &[Role::Builder]));
        let (ttl, idle) = (table.read("ttl", Value::duration), table.read("idle", Value::duration));
        let count = |value: Value| value.number(1..=MAX_COUNT);
        let max_parts = table.read("max_parts", count).unwrap_or(default.max_parts);
        let has_builder = table.get("builder").is_some();
        let mut rules = Rules { reader: self, has_builder, max_parts, predicate: None };
        let ready = table.read("ready", |value| rules.rule(value));
        let max_bytes = table.read("max_bytes", |value| value.size(1..=MAX_BUILD_BYTES as u64));
        let ignores_end = shared || ttl.or(idle).is_some();
        ConveyorSettings {
            implies_end: ready.is_none() && !ignores_end,
            key,
            label,
            builder,
            ready: ready.unwrap_or_else(|| default_ready(ignores_end)),
            ttl,
            idle,
            postpone: table.read("postpone", Value::flag).unwrap_or(default.postpone),
            on_timeout: table.read("on_timeout", |v| v.choice(&ON_TIMEOUT)).unwrap_or_default(),
            late: table.read("late", |value| value.choice(&LATE)).unwrap_or_default(),
            order: table.read("order", |value| value.choice(&ORDERS)).unwrap_or_default(),
            remember: table.read("remember", remember).unwrap_or(default.remember),
            max_open: table.read("max_open", count).unwrap_or(default.max_open),
            max_parts,
            max_bytes: max_bytes.unwrap_or(default.max_bytes),
        }
    }
}

pub(super) fn remember(value: Value) -> Option<Memory> {
    let default = Memory::default();
    if !value.raw().is_table() {
        return Some(Memory { time: value.duration()?, ..default });
    }
    value.table(|table| Memory {
        time: table.read("time", Value::duration).unwrap_or(default.time),
        count: table.read("count", |value| value.number(1..=MAX_COUNT)).unwrap_or(default.count),
    })
}

/// Reads one conveyor's `ready`.
struct Rules<'r, 'a> {
    reader: &'r mut Reader<'a>,
    has_builder: bool,
    max_parts: usize,
    predicate: Option<String>,
}

impl Rules<'_, '_> {
    fn rule(&mut self, value: Value) -> Option<Ready> {
        match value.raw() {
            DeValue::String(_) => self.word(value),
            DeValue::Table(table) if table.is_empty() => {
                value.invalid(format!("write {RULE_FORMS}"))
            }
            DeValue::Table(_) => {
                let mut rules = value.table(|table| self.conditions(table))?;
                if rules.len() > 1 { Some(Ready::All(rules)) } else { rules.pop() }
            }
            _ => value.mistyped(RULE_FORMS),
        }
    }

    fn word(&self, value: Value) -> Option<Ready> {
        let rule = value.choice(&[
            ("end-of-input", Ready::EndOfInput),
            ("end-of-file", Ready::EndOfFile),
            ("builder", Ready::Builder),
            ("always", Ready::All(Vec::new())),
            ("never", Ready::Any(Vec::new())),
        ])?;
        if rule == Ready::Builder && !self.has_builder {
            let cause = "this waits for the builder's word, but the conveyor has no `builder`";
            return value.refuse(cause, "name a builder, or use another rule");
        }
        Some(rule)
    }

    fn conditions(&mut self, table: &mut Table) -> Vec<Ready> {
        let labels = |value: Value| Some(Ready::Labels(distinct(value.some_items(), |v| v.text())));
        let conditions = [
            table.read("labels", labels),
            table.read("count", |value| self.count(value, 1).map(Ready::Count)),
            table.read("counts", |value| self.counts(value)),
            table.read("count_from", Value::field).map(Ready::CountFrom),
            table.read("end_label", Value::text).map(|label| Ready::Labels(vec![label])),
            table.read("plugin", |value| self.predicate(value)),
            table.read("all", |value| Some(Ready::All(self.rules(value)))),
            table.read("any", |value| Some(Ready::Any(self.rules(value)))),
            table.read("not", |value| self.rule(value)).map(|rule| Ready::Not(Box::new(rule))),
        ];
        conditions.into_iter().flatten().collect()
    }

    fn rules(&mut self, value: Value) -> Vec<Ready> {
        value.some_items().into_iter().filter_map(|item| self.rule(item)).collect()
    }

    fn count(&self, value: Value, least: u64) -> Option<u32> {
        let count: u32 = value.number(least..=MAX_COUNT)?;
        if count as usize > self.max_parts {
            return value.refuse("no build can have this many parts", "raise `max_parts`");
        }
        Some(count)
    }

    fn counts(&self, value: Value) -> Option<Ready> {
        let labels = value.children();
        if !value.raw().is_table() || labels.is_empty() {
            return value.invalid("write a count for each label, as in `{ order = 1, item = 2 }`");
        }
        let count = |label: Value| Some((label.key.to_owned(), self.count(label, 0)?));
        Some(Ready::Counts(labels.into_iter().filter_map(count).collect()))
    }

    fn predicate(&mut self, value: Value) -> Option<Ready> {
        let name = self.reader.plugins.named(value, &[Role::ReadyPredicate])?;
        if *self.predicate.get_or_insert_with(|| name.clone()) != name {
            let fix = "put both tests in one plugin";
            return value.refuse("a conveyor can have only one predicate plugin", fix);
        }
        Some(Ready::Plugin(name))
    }
}
