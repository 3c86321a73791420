//! Stages, loopers, queues and retries, and the settings that working nodes share.

use std::time::Duration;

use super::conveyor::remember;
use super::ends::naming;
use super::{MAX_COUNT, Reader, jq, sql};
use crate::config::{Logic, LooperSpec, RetrySpec, StageSpec, Tasks};
use crate::engine::roles::Role;
use crate::engine::settings::{
    LooperSettings, MAX_WORKERS, OnFailure, Order, Policy, QueueSettings, WorkSettings,
};
use crate::settings::units::parse_rate;
use crate::settings::value::{Table, Value};

pub(in crate::config) const MAX_BUFFER: u64 = 10_000_000;
pub(in crate::config) const MAX_FETCH: u64 = 1_000_000;
pub(in crate::config) const MAX_QUEUE: u64 = 1 << 50;
const LOOPER_BUFFER: usize = 1000;
const NAMED_RETRY_DELAY: Duration = Duration::from_secs(1);
const ORDERS: [(&str, Order); 3] =
    [("input", Order::Input), ("key", Order::Key), ("none", Order::None)];

impl<'a> Reader<'a> {
    pub(super) fn stage(&mut self, table: &mut Table<'a>) -> StageSpec {
        let [has_plugin, has_jq, has_route] =
            ["plugin", "jq", "route"].map(|key| table.get(key).is_some());
        table.only_for("a stage with no `plugin`", !has_plugin, &jq::KEYS);
        if !has_plugin && (has_jq || has_route) {
            let logic = Logic::Jq(jq::stage(table));
            return StageSpec { logic, work: self.work(table, WorkSettings::default(), None) };
        }
        let fix = "name a plugin that exports `stage`, or give a jq expression";
        let plugin = if has_plugin {
            table.get("plugin")
        } else {
            table.one_of(&["plugin", "jq", "route"], fix)
        };
        let plugin = plugin.and_then(|value| self.plugins.named(value, &[Role::Stage]));
        let plugin = plugin.unwrap_or_default();
        let work = self.work(table, WorkSettings::default(), self.holds_state(&plugin));
        StageSpec { logic: Logic::Plugin(plugin), work }
    }

    pub(super) fn looper(&mut self, table: &mut Table<'a>) -> LooperSpec {
        let chosen = table.one_of(
            &["plugin", "sql"],
            r#"name a plugin that exports `task-source`, or a database: `sql = "sqlite:shop.db"`"#,
        );
        let is_sql = chosen.map(|value| value.key == "sql");
        table.only_for("an `sql` looper", is_sql != Some(false), &sql::SOURCE_KEYS);
        // A look-back takes again what it has forgotten.
        table.only_for("a looper with a `plugin`", is_sql != Some(true), &["remember"]);
        let tasks = chosen.and_then(|value| match value.key {
            "sql" => sql::source(value, table, self.base).map(Tasks::Sql),
            _ => self.plugins.named(value, &[Role::TaskSource]).map(Tasks::Plugin),
        });
        let tasks = tasks.unwrap_or(Tasks::Plugin(String::new()));
        let task_function = match (table.get("task"), &tasks) {
            (Some(task), _) if task.raw().as_bool() == Some(false) => None,
            (Some(task), _) => Some(self.plugins.named(task, &[Role::Stage]).unwrap_or_default()),
            (None, Tasks::Plugin(plugin)) if self.plugins.exports(plugin, Role::Stage) => {
                table.value.report_key(
                    format!("`{plugin}` exports both `task-source` and `stage`"),
                    format!(
                        "add `task = \"{plugin}\"` to have its stage work on each task, or \
                         `task = false` to send the tasks on as they are"
                    ),
                );
                Some(plugin.clone())
            }
            // One that did not load may have a stage, so its `to` is not held against it.
            (None, Tasks::Plugin(plugin)) => {
                (!self.plugins.lacks(plugin, &[Role::Stage])).then(|| plugin.clone())
            }
            (None, Tasks::Sql(_)) => None,
        };
        let default = LooperSettings::default();
        let settings = LooperSettings {
            limit: table.read("limit", |v| v.number(1..=MAX_FETCH)).unwrap_or(default.limit),
            idle: table.read("idle", Value::duration).unwrap_or(default.idle),
        };
        let choices = [("scrap", OnFailure::Scrap), ("ignore", OnFailure::Ignore)];
        let default = WorkSettings {
            buffer: LOOPER_BUFFER,
            on_failure: table.read("on_failure", |v| v.choice(&choices)).unwrap_or(choices[0].1),
            ..WorkSettings::default()
        };
        let alone = task_function.as_ref().and_then(|plugin| self.holds_state(plugin));
        let (naming, work) = (naming(table), self.work(table, default, alone));
        let remember = table.read("remember", remember).unwrap_or_default();
        LooperSpec { tasks, task_function, naming, settings, remember, work }
    }

    pub(super) fn queue(&mut self, table: &mut Table<'a>) -> QueueSettings {
        if table.get("to").is_none() {
            for setting in ["workers", "on_failure"].into_iter().filter_map(|key| table.get(key)) {
                let cause = format!("`{}` does nothing on a queue without `to`", setting.key);
                setting.report_key(cause, "add `to`, or remove it");
            }
        }
        let name = table.value.key;
        self.queue_workers.extend(table.read("workers", workers).map(|workers| (name, workers)));
        let (naming, default) = (naming(table), QueueSettings::default());
        let choices = [("halt", OnFailure::Halt), ("scrap", OnFailure::Scrap)];
        let on_failure = table.read("on_failure", |value| value.choice(&choices));
        QueueSettings {
            key: naming.key,
            label: naming.label,
            on_failure: on_failure.unwrap_or(default.on_failure),
            max_messages: table.read("max_messages", |value| value.number(1..=MAX_QUEUE)),
            max_bytes: table.read("max_bytes", |value| value.size(1..=MAX_QUEUE)),
            remember: table.read("remember", remember).unwrap_or(default.remember),
        }
    }

    pub(super) fn retry(&mut self, table: &mut Table<'a>) -> RetrySpec {
        // With no ceiling of its own, the delay stays as it is.
        let fixed = Policy { attempts: None, delay: NAMED_RETRY_DELAY, max_delay: Duration::ZERO };
        RetrySpec {
            plugin: self.plugin(table, Role::Attempt),
            policy: policy(table, fixed),
            on_error: table.read("on_error", |v| self.plugins.named(v, &[Role::ScrapConsumer])),
            needs: self.needs(table),
        }
    }

    /// `alone` is the reason, if there is one, that the node can have only one worker.
    pub(super) fn work(
        &mut self,
        table: &mut Table<'a>,
        default: WorkSettings,
        alone: Option<&str>,
    ) -> WorkSettings {
        let name = table.value.key;
        let workers = table.read("workers", |value| match (workers(value)?, alone) {
            (2.., Some(reason)) => value.refuse(
                format!("`{name}` can have only one worker, since {reason}"),
                "remove `workers`",
            ),
            (workers, _) => Some(workers),
        });
        if workers.is_some() || alone.is_some() {
            self.settled_workers.insert(name);
        }
        let retry = table.read("retry", |value| value.table(|table| policy(table, default.retry)));
        WorkSettings {
            workers: workers.unwrap_or(default.workers),
            buffer: table.read("buffer", |v| v.number(0..=MAX_BUFFER)).unwrap_or(default.buffer),
            order: table.read("order", |value| value.choice(&ORDERS)).unwrap_or(default.order),
            retry: retry.unwrap_or(default.retry),
            on_failure: default.on_failure,
            rate: table.read("rate", |value| value.parsed(parse_rate)),
            needs: self.needs(table),
        }
    }

    pub(super) fn holds_state(&self, plugin: &str) -> Option<&'static str> {
        self.plugins.exports(plugin, Role::Finish).then_some("its plugin has a `finish` hook")
    }

    /// The node's own `plugin`. Empty if that is wrong.
    fn plugin(&mut self, table: &mut Table<'a>, role: Role) -> String {
        let value = table.require("plugin", &format!("name a plugin that exports `{role}`"));
        value.and_then(|value| self.plugins.named(value, &[role])).unwrap_or_default()
    }
}

fn workers(value: Value) -> Option<usize> {
    value.number(1..=MAX_WORKERS as u64)
}

/// Where only one of the delays is given, the other gives way to it.
fn policy(table: &mut Table, default: Policy) -> Policy {
    let attempts = table.read("attempts", |value| match value.raw().as_str() {
        Some(_) => value.parsed(|text| match text.parse() {
            Ok(attempts @ 1..) => Ok(Some(attempts)),
            _ if text == "forever" => Ok(None),
            _ => Err(r#"write a number from 1 up, or "forever""#.to_owned()),
        }),
        None => value.number(1..=MAX_COUNT).map(Some),
    });
    let delay = table.read("delay", Value::duration);
    let max_delay = table.read("max_delay", |value| match value.duration()? {
        max_delay if Some(max_delay) < delay => {
            value.refuse("`max_delay` is shorter than `delay`", "raise it, or lower `delay`")
        }
        max_delay => Some(max_delay),
    });
    let delay = delay.unwrap_or(default.delay.min(max_delay.unwrap_or(Duration::MAX)));
    Policy {
        attempts: attempts.unwrap_or(default.attempts),
        delay,
        max_delay: max_delay.unwrap_or(default.max_delay.max(delay)),
    }
}
