//! The settings that name other nodes: `to`, `scrap` and `needs`.

use std::collections::BTreeMap;

use super::{Reader, Section};
use crate::config::gather::copier_name;
use crate::config::{Kind, Logic, Node, Route, StageSpec};
use crate::connector::{Copier, Processor};
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::settings::WorkSettings;
use crate::settings::error::{closest, did_you_mean};
use crate::settings::key::names;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, distinct, keys};

static ROUTE: Shape = Shape::Either(&[Shape::TEXTS, Shape::Table(ANY_KEYS)]);
static ROUTES: Shape = Shape::Either(&[ROUTE, Shape::Map(&ROUTE)]);

keys! { pub(super) TO_KEYS:
    pub(super) TO: () = Key::raw("to", ROUTES)
        .doc("The nodes that get its messages, in turn; or a table of routes by output.");
}

keys! { ANY_KEYS:
    pub(super) ANY: () = Key::raw("any", Shape::TEXTS)
        .doc("In a table that stands for a route: one of these nodes gets the message.");
    ALL: () = Key::raw("all", Shape::TEXTS)
        .doc("In place of `any`: each of these nodes gets [its own copy](split.md#copies) at once.");
}

keys! { pub(super) SCRAP_KEYS:
    pub(super) SCRAP: () = Key::raw("scrap", Shape::TEXTS).unset("the host's `scrap.to`")
        .doc("The nodes that are told of its scrap, which is stored either way.");
}

keys! { pub(super) NEEDS_KEYS:
    NEEDS: () = Key::raw("needs", Shape::TEXTS).doc("The retries that must succeed before it starts.");
}

const RECEIVERS: [Section; 4] =
    [Section::Stages, Section::Conveyors, Section::Queues, Section::Sinks];

impl<'a> Reader<'a> {
    pub(super) fn to(&mut self, table: &mut Table<'a>, kind: &Kind) -> BTreeMap<String, Route> {
        let (required, has_outputs) = match kind {
            Kind::Sink(_) | Kind::Retry(_) => return BTreeMap::new(),
            Kind::Source(_) => (true, false),
            Kind::Stage(_) => (true, true),
            Kind::Conveyor(_) | Kind::Queue(_) => (false, false),
            Kind::Looper(looper) => {
                (looper.task_function.is_none(), looper.task_function.is_some())
            }
        };
        let from = table.value.key;
        let makes_outputs = matches!(kind, Kind::Stage(_) | Kind::Conveyor(_));
        if makes_outputs && TO.get(table).is_none() && self.is_replied_from(from) {
            return BTreeMap::from([(DEFAULT_OUTPUT.to_owned(), Route::Each(Vec::new()))]);
        }
        let to = match required {
            true => {
                table.require(TO.name(), r#"add `to = "NODE"`, or `to = []` to drop its messages"#)
            }
            false => TO.get(table),
        };
        let Some(to) = to else {
            self.lost_route |= required;
            return BTreeMap::new();
        };
        if !to.raw().is_table() || names(ANY_KEYS).any(|name| to.child(name).is_some()) {
            let route = self.route(from, DEFAULT_OUTPUT, to);
            return BTreeMap::from([(DEFAULT_OUTPUT.to_owned(), route)]);
        }
        let outputs = to.children();
        if outputs.is_empty() {
            to.report("`to` names no output", "name one, or write `to = []` to drop messages");
        }
        let mut routes = BTreeMap::new();
        for output in outputs {
            if output.key.is_empty() || (!has_outputs && output.key != DEFAULT_OUTPUT) {
                output.report_key(
                    format!("`{from}` has no output named `{}`", output.key),
                    "only a stage or a task function names outputs; write a node, a list of \
                     nodes, `{ any = [...] }` or `{ all = [...] }`",
                );
            }
            routes.insert(output.key.to_owned(), self.route(from, output.key, output));
        }
        routes
    }

    /// Whether a webhook replies with the outputs of the node `name`, which then need go nowhere else.
    fn is_replied_from(&self, name: &str) -> bool {
        let from = |source: &Value<'a>| source.child("reply")?.child("from")?.raw().as_str();
        let sources = self.declared.values().filter(|(section, _)| *section == Section::Sources);
        sources.map(|(_, source)| source).any(|source| from(source) == Some(name))
    }

    pub(super) fn scrap(&mut self, table: &mut Table<'a>, kind: &Kind) -> Vec<String> {
        if matches!(kind, Kind::Retry(_)) {
            return Vec::new();
        }
        let items = SCRAP.items(table);
        self.receivers(table.value.key, items)
    }

    pub(super) fn needs(&self, table: &mut Table<'a>) -> Vec<String> {
        distinct(NEEDS.items(table), |value| {
            let name = value.text()?;
            match self.declared.get(name.as_str()) {
                Some((Section::Retries, _)) => Some(name),
                Some((section, _)) => value.refuse(
                    format!("`{}` is a {}, not a retry", value.written(), section.noun()),
                    "`needs` lists the names of `[retries.NAME]` tables",
                ),
                None => self.unknown(value, &name, &[Section::Retries], "retry"),
            }
        })
    }

    fn route(&mut self, from: &str, output: &str, value: Value<'a>) -> Route {
        if !value.raw().is_table() {
            return Route::Each(self.receivers(from, value.items()));
        }
        let fix = "write `{ any = [...] }`, `{ all = [...] }`, or a list";
        let list = value.settings(ANY_KEYS, |table| table.one_of(&[ANY.name(), ALL.name()], fix));
        let Some(list) = list.flatten() else { return Route::Any(Vec::new()) };
        let nodes = self.receivers(from, list.some_items());
        if list.key == ANY.name() {
            return Route::Any(nodes);
        }
        let name = copier_name(from, output);
        let logic = Logic::Connector(Processor::new(Copier(nodes.clone())));
        self.copiers.push(Node {
            name: name.clone(),
            kind: Kind::Stage(StageSpec { logic, work: WorkSettings::default() }),
            to: nodes.into_iter().map(|it| (it.clone(), Route::Each(vec![it]))).collect(),
            scrap: Vec::new(),
            shared: false,
            singleton: false,
            was: None,
        });
        Route::Each(vec![name])
    }

    pub(super) fn receivers(&mut self, from: &str, items: Vec<Value<'a>>) -> Vec<String> {
        let written = items.len();
        let names = distinct(items, |value| self.receiver(from, value));
        self.lost_route |= names.len() < written;
        names
    }

    fn receiver(&self, from: &str, value: Value) -> Option<String> {
        let (name, written) = (value.text()?, value.written());
        match self.declared.get(name.as_str()) {
            Some((section, _)) if !RECEIVERS.contains(section) => value.refuse(
                format!("`{written}` is a {}, which takes no messages", section.noun()),
                "send to a stage, conveyor, queue or sink",
            ),
            Some(_) if name == from => value.refuse(
                format!("`{from}` sends to itself"),
                "send to another node; a cycle needs a queue and at least one more node",
            ),
            Some(_) => Some(name),
            None if self.plugins.is_declared(&name) => value.refuse(
                format!("`{written}` is a plugin, not a node"),
                format!(
                    r#"wrap it in a sink: add `[sinks."{written}"]` with `plugin = "{written}"`"#
                ),
            ),
            None => self.unknown(value, &name, &RECEIVERS, "node"),
        }
    }

    fn unknown<T>(&self, value: Value, name: &str, fitting: &[Section], noun: &str) -> Option<T> {
        if value.document.is_full() {
            return None;
        }
        let fits = self.declared.iter().filter(|(_, (section, _))| fitting.contains(section));
        let names: Vec<&str> = fits.map(|(name, _)| *name).collect();
        let declare = || format!("declare it, or name another {noun}");
        let fix = closest(name, &names).map_or_else(declare, did_you_mean);
        value.refuse(format!("no {noun} is named `{}`", value.written()), fix)
    }
}
