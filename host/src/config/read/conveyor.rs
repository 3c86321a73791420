//! Conveyors, and their rules of readiness.

use std::time::Duration;

use toml::de::DeValue;

use super::Reader;
use crate::engine::roles::Role;
use crate::engine::settings::{
    ConveyorSettings, Late, MAX_BUILD_BYTES, MAX_WORKERS, OnTimeout, PartOrder, Ready,
};
use crate::message::field::FieldPath;
use crate::settings::common::{MAX_COUNT, REMEMBER};
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};

const AT_TIMEOUT: [(&str, OnTimeout); 2] = [("scrap", OnTimeout::Scrap), ("emit", OnTimeout::Emit)];
const WHEN_LATE: [(&str, Late); 2] = [("scrap", Late::Scrap), ("reopen", Late::Reopen)];
const ORDERS: [(&str, PartOrder); 2] =
    [("fifo", PartOrder::Fifo), ("priority", PartOrder::Priority)];
const DEADLINES: [(&str, bool); 2] = [("wait", false), ("strict", true)];
const RULE_FORMS: &str = r#"a rule such as "end-of-file" or `{ labels = ["order", "payment"] }`"#;

static WORDS: [(&str, Ready); 6] = [
    ("split", Ready::Split),
    ("end-of-input", Ready::EndOfInput),
    ("end-of-file", Ready::EndOfFile),
    ("builder", Ready::Builder),
    ("always", Ready::All(Vec::new())),
    ("never", Ready::Any(Vec::new())),
];
pub(in crate::config) static RULE: Shape =
    Shape::Either(&[Shape::Choice(&WORDS), Shape::Table(CONDITIONS)]);
static RULE_BY_NAME: Shape = Shape::Named("rule", &RULE);
static ONE_RULE: Shape = Shape::Either(&[RULE_BY_NAME]);

keys! { pub(super) CONVEYOR_KEYS:
    KEY: FieldPath = Key::field("key")
        .doc("The field that holds the key. It comes before a key that an earlier node gave, and after a caller's.");
    LABEL: FieldPath = Key::field("label")
        .doc("The field that holds the label, for parts that come without one. Failing both, the label is `part`.");
    BUILDER: () = Key::raw("builder", Shape::Text).unset("the parts are collected")
        .doc("A plugin that exports `builder`.");
    WORKERS: usize = Key::number("workers", 1, MAX_WORKERS as u64)
        .unset("as needed, up to the processors and 8; 1 if `shared`")
        .doc("How many instances of the builder share the builds, up to 1,024.");
    READY: () = Key::raw("ready", ONE_RULE)
        .unset("the builder's word; with no `ttl`, `idle` or `shared`, also the end of input")
        .doc("The rule for when a build is ready. A host that watches files does not take the end of input by default, and asks for a rule.");
    TTL: Duration = Key::duration("ttl").doc("A build times out this long after it opens.");
    IDLE: Duration = Key::duration("idle").doc("A build times out this long after its last part.");
    POSTPONE: bool = Key::flag("postpone").default("false").doc("Each later part moves the deadline.");
    IS_STRICT: bool = Key::choice("deadline", &DEADLINES).default("wait")
        .doc(r#"Deadlines `"wait"` for parts that are still upstream, or are `"strict"` and go by the clock."#);
    ON_TIMEOUT: OnTimeout = Key::choice("on_timeout", &AT_TIMEOUT).default("scrap")
        .doc(r#"`"scrap"` a build that times out, or `"emit"` its product, marked as timed out."#);
    LATE: Late = Key::choice("late", &WHEN_LATE).default("scrap")
        .doc(r#"`"scrap"` a part for a closed key, or `"reopen"` the key."#);
    ORDER: PartOrder = Key::choice("order", &ORDERS).default("fifo")
        .doc(r#"The order in which parts are applied: `"fifo"`, or `"priority"`, highest first."#);
    MAX_OPEN: usize = Key::number("max_open", 1, MAX_COUNT).default("10_000_000")
        .doc("The most open builds.");
    MAX_PARTS: usize = Key::number("max_parts", 1, MAX_COUNT).default("10_000_000")
        .doc("The most parts in a build.");
    MAX_BYTES: usize = Key::size("max_bytes", 1, MAX_BUILD_BYTES as u64).default("1GiB")
        .doc("The most bytes of parts in a build, up to 1 GiB.");
}

keys! { CONDITIONS:
    LABELS: Vec<String> = Key::texts("labels")
        .doc(r#"Ready with a part under each label: `{ labels = ["order", "payment"] }`."#);
    COUNT: () = Key::raw("count", Shape::Number(1, MAX_COUNT))
        .doc("Ready with exactly this many parts: `{ count = 3 }`.");
    COUNTS: () = Key::raw("counts", Shape::Map(&Shape::Number(0, MAX_COUNT)))
        .doc("Ready with exactly this many under each label: `{ counts = { order = 1, item = 2 } }`.");
    COUNT_FROM: FieldPath = Key::field("count_from")
        .doc("Ready with as many parts as this field says, in the latest part that has it.");
    END_LABEL: String = Key::text("end_label")
        .doc(r#"Ready with a part under this label: `{ end_label = "total" }`."#);
    PREDICATE: () = Key::raw("plugin", Shape::Text)
        .doc("Ready when this `ready-predicate` says so. A conveyor can have one.");
    ALL: () = Key::raw("all", Shape::List(&RULE_BY_NAME)).doc("Ready when all of these rules hold.");
    ANY: () = Key::raw("any", Shape::List(&RULE_BY_NAME))
        .doc(r#"Ready when any of these rules holds: `{ any = [{ count = 100 }, "end-of-file"] }`."#);
    NOT: () = Key::raw("not", ONE_RULE).doc("Ready when this rule does not hold.");
}

/// The end of input is `ignored` where `ttl` or `idle` ends builds, and on a shared conveyor.
pub(in crate::config) fn default_ready(ignored: bool) -> Ready {
    if ignored { Ready::Builder } else { Ready::Any(vec![Ready::Builder, Ready::EndOfInput]) }
}

impl<'a> Reader<'a> {
    pub(super) fn conveyor(&mut self, table: &mut Table<'a>, shared: bool) -> ConveyorSettings {
        let builder = BUILDER.get(table).and_then(|it| self.plugins.named(it, &[Role::Builder]));
        let (ttl, idle) = (TTL.read(table), IDLE.read(table));
        let (has_builder, max_parts) =
            (BUILDER.get(table).is_some(), MAX_PARTS.read_or_default(table));
        let mut rules = Rules { reader: self, has_builder, max_parts, predicate: None };
        let ready = READY.get(table).and_then(|value| rules.rule(value));
        if ready == Some(Ready::Split) {
            for key in [KEY.name(), LATE.name(), ORDER.name(), WORKERS.name()] {
                table.only_for(r#"a conveyor whose `ready` is not "split""#, key);
            }
        } else if let Some(value) = READY.get(table)
            && ready.as_ref().is_some_and(|it| it.mentions(&Ready::Split))
        {
            value.report(
                r#""split" cannot be combined with other rules"#,
                r#"write `ready = "split"`"#,
            );
        }
        if !has_builder && ready != Some(Ready::Split) {
            table.only_for("a conveyor with a `builder`", WORKERS.name());
        }
        let ignores_end = shared || ttl.or(idle).is_some();
        ConveyorSettings {
            implies_end: ready.is_none() && !ignores_end,
            key: KEY.read(table),
            label: LABEL.read(table),
            builder,
            // A shared conveyor's partitions already work side by side.
            workers: WORKERS.read(table).or(shared.then_some(1)),
            ready: ready.unwrap_or_else(|| default_ready(ignores_end)),
            ttl,
            idle,
            postpone: POSTPONE.read_or_default(table),
            is_strict: IS_STRICT.read_or_default(table),
            on_timeout: ON_TIMEOUT.read_or_default(table),
            late: LATE.read_or_default(table),
            order: ORDER.read_or_default(table),
            remember: REMEMBER.read(table).unwrap_or_default(),
            max_open: MAX_OPEN.read_or_default(table),
            max_parts,
            max_bytes: MAX_BYTES.read_or_default(table),
        }
    }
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
                let mut rules = value.settings(CONDITIONS, |table| self.conditions(table))?;
                if rules.len() > 1 { Some(Ready::All(rules)) } else { rules.pop() }
            }
            _ => value.mistyped(RULE_FORMS),
        }
    }

    fn word(&self, value: Value) -> Option<Ready> {
        let rule = value.choice(&WORDS)?;
        if rule == Ready::Builder && !self.has_builder {
            let cause = "this waits for the builder's word, but the conveyor has no `builder`";
            return value.refuse(cause, "name a builder, or use another rule");
        }
        Some(rule)
    }

    fn conditions(&mut self, table: &mut Table) -> Vec<Ready> {
        let conditions = [
            LABELS.read(table).map(Ready::Labels),
            COUNT.get(table).and_then(|value| self.count(value, 1)).map(Ready::Count),
            COUNTS.get(table).and_then(|value| self.counts(value)),
            COUNT_FROM.read(table).map(Ready::CountFrom),
            END_LABEL.read(table).map(|label| Ready::Labels(vec![label])),
            PREDICATE.get(table).and_then(|value| self.predicate(value)),
            ALL.get(table).map(|value| Ready::All(self.rules(value))),
            ANY.get(table).map(|value| Ready::Any(self.rules(value))),
            NOT.get(table).and_then(|value| self.rule(value)).map(|it| Ready::Not(Box::new(it))),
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
