//! What a stage does: a plugin's work, jq's, or a connector's.

use super::Reader;
use super::routes::{ANY, TO};
use crate::config::{Logic, StageSpec};
use crate::connector::STAGES;
use crate::engine::roles::{DEFAULT_OUTPUT, Role};
use crate::engine::settings::WorkSettings;
use crate::settings::common::LIMITS;
use crate::settings::key::names;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};
use crate::transform::JqSpec;
use crate::transform::settings::expression;

keys! { pub(super) STAGE_KEYS:
    STAGE: () = Key::raw("plugin", Shape::Text).doc("A plugin that exports `stage`.");
    JQ: String = Key::new("jq", Shape::Text, expression).unset("the value goes on as it is")
        .doc("In place of a plugin: a [jq expression](jq.md) that yields a message's outputs.");
    ROUTE: String = Key::new("route", Shape::Text, expression).unset(r#"`"default"`"#)
        .doc("In place of a plugin: a jq expression that yields the name of the output that each leaves by.");
}

impl<'a> Reader<'a> {
    pub(super) fn stage(&mut self, table: &mut Table<'a>) -> StageSpec {
        let plugin = STAGE.get(table);
        let mut connectors = STAGES.iter().flat_map(|it| names(it.named_by));
        if connectors.any(|name| table.value.child(name).is_some()) {
            for key in names(STAGE_KEYS).chain([LIMITS.name()]) {
                table.only_for("a stage of a plugin or of jq", key);
            }
            let processor = self.connector(table, STAGES, "stage", "keep one of them");
            let logic = processor.map_or(Logic::Plugin(String::new()), Logic::Connector);
            return StageSpec { logic, work: self.work(table, WorkSettings::default(), None) };
        }
        if plugin.is_some() {
            for key in [JQ.name(), ROUTE.name(), LIMITS.name()] {
                table.only_for("a stage with no `plugin`", key);
            }
        } else if JQ.get(table).or(ROUTE.get(table)).is_some() {
            let logic = Logic::Jq(jq(table));
            return StageSpec { logic, work: self.work(table, WorkSettings::default(), None) };
        } else {
            let fix = "name a plugin that exports `stage`, or give a jq expression";
            table.one_of(&[STAGE.name(), JQ.name(), ROUTE.name()], fix);
        }
        let plugin = plugin.and_then(|value| self.plugins.named(value, &[Role::Stage]));
        let plugin = plugin.unwrap_or_default();
        let work = self.work(table, WorkSettings::default(), self.holds_state(&plugin));
        StageSpec { logic: Logic::Plugin(plugin), work }
    }
}

fn jq(table: &Table) -> JqSpec {
    if ROUTE.get(table).is_none()
        && let Some(to) = TO.get(table).filter(|to| to.raw().is_table())
    {
        let is_named = |output: &Value| ![DEFAULT_OUTPUT, ANY.name(), "all"].contains(&output.key);
        for output in to.children().into_iter().filter(is_named) {
            let cause = format!("nothing can leave by the output `{}`", output.key);
            output.report_key(cause, "add a `route` expression that yields each output's name");
        }
    }
    let limits = LIMITS.read(table).unwrap_or_default();
    JqSpec { jq: JQ.read(table), route: ROUTE.read(table), limits }
}
