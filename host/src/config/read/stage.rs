//! What a stage does: a plugin's work, jq's, or a connector's.

use super::Reader;
use super::routes::{ANY, TO};
use super::work::ORDER;
use crate::config::{Logic, StageSpec};
use crate::connector::STAGES;
use crate::engine::roles::{DEFAULT_OUTPUT, Role};
use crate::engine::settings::{Order, StateScope, StateSettings, WorkSettings};
use crate::settings::common::LIMITS;
use crate::settings::error::list;
use crate::settings::key::names;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};
use crate::transform::JqSpec;
use crate::transform::settings::{expression, property_expressions};

keys! { pub(super) STAGE_KEYS:
    STAGE: () = Key::raw("plugin", Shape::Text).doc("A plugin that exports `stage`.");
    SPLIT: String = Key::new("split", Shape::Text, expression)
        .doc("A [jq expression](jq.md) that yields one list. Each element becomes a message, on which the stage's other expressions work.");
    JQ: String = Key::new("jq", Shape::Text, expression).unset("the value goes on as it is")
        .doc("In place of a plugin: a [jq expression](jq.md) that yields a message's outputs.");
    SET_KEY: String = Key::new("set_key", Shape::Text, expression).unset("the message's")
        .doc("A jq expression that yields the key of each output, from its value.");
    SET_LABEL: String = Key::new("set_label", Shape::Text, expression).unset("the message's")
        .doc("The same for its label.");
    SET_PROPERTIES: Vec<(String, String)> = Key::new("set_properties", Shape::Map(&Shape::Text), property_expressions)
        .doc("The same for each property that it names. `null` removes one.");
    ROUTE: String = Key::new("route", Shape::Text, expression).unset(r#"`"default"`"#)
        .doc("In place of a plugin: a jq expression that yields the name of the output that each leaves by.");
}

const SCOPES: [(&str, StateScope); 2] = [("key", StateScope::Key), ("stage", StateScope::Stage)];

keys! { pub(super) STATE_KEYS:
    STATE: StateScope = Key::choice("state", &SCOPES).unset("none; required if the plugin uses state")
        .doc(r#"Whose its [durable state](state.md) is: each `"key"`'s own, or the whole `"stage"`'s, which then has one worker."#);
    MAX_STATE: u64 = Key::size("max_state", 1, 1 << 50).default("1GiB")
        .doc("The size of its state at which a message that would add to it must wait.");
}

impl<'a> Reader<'a> {
    pub(super) fn stage(&mut self, table: &mut Table<'a>) -> StageSpec {
        let plugin = STAGE.get(table);
        if plugin.is_none() {
            names(STATE_KEYS).for_each(|key| table.only_for("a stage with a `plugin`", key));
        }
        let connectors = Vec::from_iter(STAGES.iter().flat_map(|it| names(it.named_by)));
        if connectors.iter().any(|name| table.value.child(name).is_some()) {
            return self.connector_stage(table);
        }
        let expressions = || names(STAGE_KEYS).filter(|key| *key != STAGE.name());
        if plugin.is_some() {
            for key in expressions().chain([LIMITS.name()]) {
                table.only_for("a stage with no `plugin`", key);
            }
        } else if expressions().any(|key| table.value.child(key).is_some()) {
            let logic = Logic::Jq(jq(table));
            return StageSpec { logic, work: self.work(table, WorkSettings::default(), None) };
        } else {
            let fix = "say what it does, as in `jq = '.order'` or `plugin = \"NAME\"`";
            table
                .one_of(&[&[STAGE.name(), JQ.name(), ROUTE.name()], &connectors[..]].concat(), fix);
        }
        let plugin = plugin.and_then(|value| self.plugins.named(value, &[Role::Stage]));
        let plugin = plugin.unwrap_or_default();
        let state = self.state(table, &plugin);
        let (order, alone) = match state.map(|state| state.scope) {
            Some(StateScope::Key) => (Order::Key, None),
            Some(StateScope::Stage) => (Order::Input, Some("it has `state = \"stage\"`")),
            None => (Order::default(), self.holds_state(&plugin)),
        };
        let work = self.work(table, WorkSettings { order, ..WorkSettings::default() }, alone);
        if let Some(value) = ORDER.get(table).filter(|_| state.is_some() && work.order != order) {
            value.report_key("the `state` of a stage decides its order", "remove `order`");
        }
        StageSpec { logic: Logic::Plugin(plugin), work: WorkSettings { state, ..work } }
    }

    fn state(&self, table: &mut Table<'a>, plugin: &str) -> Option<StateSettings> {
        let Some(value) = STATE.get(table) else {
            table.only_for("a stage with `state`", MAX_STATE.name());
            return None;
        };
        if self.plugins.exports(plugin, Role::Finish) {
            value.report_key(
                format!("`{plugin}` has a `finish` hook, whose input is replayed, and would change state twice"),
                "use a plugin without the hook, or gather with a conveyor",
            );
        }
        let max_bytes = MAX_STATE.read_or_default(table);
        Some(StateSettings { scope: STATE.read(table)?, max_bytes })
    }

    fn connector_stage(&mut self, table: &mut Table<'a>) -> StageSpec {
        for key in names(STAGE_KEYS).chain([LIMITS.name()]) {
            table.only_for("a stage that has no `http`, `sql`, `decode` or `encode`", key);
        }
        let processor = self.connector(table, STAGES, "stage", "keep one of them");
        if let Some(outputs) = processor.as_ref().map(|it| it.caps().outputs) {
            let all =
                Vec::from_iter([DEFAULT_OUTPUT].into_iter().chain(outputs.iter().map(|it| &**it)));
            refuse_other_outputs(
                table,
                &all,
                &format!("remove it, or rename it to {}", list(&all, "or")),
            );
        }
        let logic = processor.map_or(Logic::Plugin(String::new()), Logic::Connector);
        StageSpec { logic, work: self.work(table, WorkSettings::default(), None) }
    }
}

fn jq(table: &Table) -> JqSpec {
    if ROUTE.get(table).is_none() {
        let fix = "add a `route` expression that yields each output's name";
        refuse_other_outputs(table, &[DEFAULT_OUTPUT], fix);
    }
    JqSpec {
        limits: LIMITS.read(table).unwrap_or_default(),
        split: SPLIT.read(table),
        jq: JQ.read(table),
        set_key: SET_KEY.read(table),
        set_label: SET_LABEL.read(table),
        set_properties: SET_PROPERTIES.read(table).unwrap_or_default(),
        route: ROUTE.read(table),
    }
}

/// Reports each output in `to` that is not one of the stage's.
fn refuse_other_outputs(table: &Table, outputs: &[&str], fix: &str) {
    let named = TO.get(table).filter(|to| to.raw().is_table()).map(Value::children);
    for output in named.unwrap_or_default() {
        if !outputs.contains(&output.key) && ![ANY.name(), "all"].contains(&output.key) {
            output.report_key(format!("nothing can leave by the output `{}`", output.key), fix);
        }
    }
}
