//! Loopers, queues and retries, and the settings that working nodes share.

use std::time::Duration;

use super::Reader;
use super::naming::{naming, source_naming};
use super::routes::TO;
use crate::config::{LooperSpec, RetrySpec};
use crate::connector::Resource;
use crate::engine::roles::Role;
use crate::engine::settings::{
    LooperSettings, MAX_WORKERS, OnFailure, Order, Policy, QueueSettings, Rate, WorkSettings,
};
use crate::settings::common::{MAX_COUNT, REMEMBER};
use crate::settings::units::parse_rate;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};

const MAX_QUEUE: u64 = 1 << 50;
const LOOPER_BUFFER: usize = 1000;
/// The `limit` of a looper that only passes small pages on, where a fetch costs more than its tasks.
const BULK_LIMIT: usize = 4096;
const ORDERS: [(&str, Order); 3] =
    [("input", Order::Input), ("key", Order::Key), ("none", Order::None)];

const TASK_FAILURES: [(&str, OnFailure); 2] =
    [("scrap", OnFailure::Scrap), ("ignore", OnFailure::Ignore)];
const QUEUE_FAILURES: [(&str, OnFailure); 2] =
    [("halt", OnFailure::Halt), ("scrap", OnFailure::Scrap)];
const ATTEMPTS_SHAPE: Shape = Shape::Either(&[Shape::Number(1, MAX_COUNT), Shape::Word("forever")]);

keys! { pub(super) WORK_KEYS:
    WORKERS: usize = Key::number("workers", 1, MAX_WORKERS as u64)
        .unset("1, or those of the queue that feeds it")
        .doc("How many work at once, up to 1,024. A single file, stdout, a table and a plugin with a `finish` hook have one.");
    BUFFER: usize = Key::number("buffer", 0, 10_000_000).unset("8,192, or twice `batch.count` if more; 1,000 for a looper, unless it polls a table and has no `task`")
        .doc("How many messages may wait. With 0, a sender waits for a free worker.");
    pub(super) ORDER: Order = Key::choice("order", &ORDERS).unset(r#"`"input"`; `"none"` for a sink"#)
        .doc(r#"Which messages leave in the order that they came: all (`"input"`), those with the same `"key"`, or `"none"`."#);
    RETRY: Policy = Key::new("retry", Shape::Table(POLICY_KEYS), retry)
        .doc("When a message that has failed is tried again.");
    RATE: Rate = Key::parsed("rate", parse_rate)
        .doc(r#"The most messages in a period: `"20/s"`, `"5/10s"`."#);
}

keys! { POLICY_KEYS:
    ATTEMPTS: Option<u32> = Key::new("attempts", ATTEMPTS_SHAPE, attempts).default("20")
        .doc(r#"The most tries, or `"forever"`."#);
    DELAY: Duration = Key::duration("delay").default("100ms").doc("The wait after the first failure.");
    MAX_DELAY: Duration = Key::duration("max_delay").default("1m").doc("The wait doubles up to this.");
}

keys! { pub(super) LOOPER_KEYS:
    TASK: () = Key::raw("task", Shape::Either(&[Shape::Text, Shape::False]))
        .unset("none; required if `plugin` exports `stage`")
        .doc("The plugin whose `stage` works on each task. With `false` or none, the tasks themselves go on.");
    LIMIT: usize = Key::number("limit", 1, 1_000_000).unset("100; 4,096 for a table with no `task`")
        .doc("The most tasks in a fetch.");
    IDLE: Duration = Key::duration("idle").default("1s").doc("The sleep after an empty page or an error.");
    ON_TASK_FAILURE: OnFailure = Key::choice("on_failure", &TASK_FAILURES).default("scrap")
        .doc(r#"`"scrap"` a task that has failed for good, or `"ignore"` it, which only counts it."#);
}

keys! { pub(super) QUEUE_KEYS:
    QUEUE_WORKERS: usize = Key::number("workers", 1, MAX_WORKERS as u64).unset("1")
        .doc("Goes to the stages and sinks that it feeds, up to the next queue or conveyor, unless they set their own. Order holds for each key.");
    ON_FAILURE: OnFailure = Key::choice("on_failure", &QUEUE_FAILURES).default("halt")
        .doc(r#"When a delivery fails for good: `"halt"` its key until that is resolved, or `"scrap"` it."#);
    MAX_MESSAGES: u64 = Key::number("max_messages", 1, MAX_QUEUE)
        .doc("The count at which producers must wait.");
    MAX_BYTES: u64 = Key::size("max_bytes", 1, MAX_QUEUE).doc("The size at which producers must wait.");
}

keys! { pub(super) RETRY_KEYS:
    ATTEMPT: () = Key::raw("plugin", Shape::Text).required("name a plugin that exports `attempt`")
        .doc("A plugin that exports `attempt`.");
    NAMED_ATTEMPTS: Option<u32> = Key::new("attempts", ATTEMPTS_SHAPE, attempts).default("forever")
        .doc("The most tries.");
    NAMED_DELAY: Duration = Key::duration("delay").default("1s").doc("The wait after a failure.");
    NAMED_MAX_DELAY: Duration = Key::duration("max_delay").unset("`delay`")
        .doc("The wait doubles up to this.");
    ON_ERROR: () = Key::raw("on_error", Shape::Text)
        .doc("A `scrap-consumer` plugin that is told of each failure, and may cancel.");
}

impl<'a> Reader<'a> {
    pub(super) fn looper(&mut self, table: &mut Table<'a>) -> LooperSpec {
        let input = self.looper_input(table);
        let task_function = match (TASK.get(table), &input.resources()[..]) {
            (Some(task), _) if task.raw().as_bool() == Some(false) => None,
            (Some(task), _) => Some(self.plugins.named(task, &[Role::Stage]).unwrap_or_default()),
            (None, &[Resource::Plugin(plugin)]) if self.plugins.exports(plugin, Role::Stage) => {
                table.value.report_key(
                    format!("`{plugin}` exports both `task-source` and `stage`"),
                    format!(
                        "add `task = \"{plugin}\"` to have its stage work on each task, or \
                         `task = false` to send the tasks on as they are"
                    ),
                );
                Some(plugin.to_owned())
            }
            // One that did not load may have a stage, so its `to` is not held against it.
            (None, &[Resource::Plugin(plugin)]) => {
                (!self.plugins.lacks(plugin, &[Role::Stage])).then(|| plugin.to_owned())
            }
            (None, _) => None,
        };
        let (limit, buffer) = match task_function.is_none() && input.bounds_pages() {
            true => (BULK_LIMIT, WorkSettings::default().buffer),
            false => (LooperSettings::default().limit, LOOPER_BUFFER),
        };
        let settings = LooperSettings {
            limit: LIMIT.read(table).unwrap_or(limit),
            idle: IDLE.read_or_default(table),
        };
        let default = WorkSettings {
            buffer,
            on_failure: ON_TASK_FAILURE.read_or_default(table),
            ..WorkSettings::default()
        };
        let alone = task_function.as_ref().and_then(|plugin| self.holds_state(plugin));
        let (naming, work) = (source_naming(table, &input), self.work(table, default, alone));
        LooperSpec { input, task_function, naming, settings, work }
    }

    pub(super) fn queue(&mut self, table: &mut Table<'a>) -> QueueSettings {
        if TO.get(table).is_none() {
            for setting in [QUEUE_WORKERS.get(table), ON_FAILURE.get(table)].into_iter().flatten() {
                let cause = format!("`{}` does nothing on a queue without `to`", setting.key);
                setting.report_key(cause, "add `to`, or remove it");
            }
        }
        let name = table.value.key;
        self.queue_workers.extend(QUEUE_WORKERS.read(table).map(|workers| (name, workers)));
        let naming = naming(table);
        QueueSettings {
            key: naming.key,
            label: naming.label,
            dedupe: naming.dedupe,
            on_failure: ON_FAILURE.read_or_default(table),
            max_messages: MAX_MESSAGES.read(table),
            max_bytes: MAX_BYTES.read(table),
            remember: REMEMBER.read(table).unwrap_or_default(),
        }
    }

    pub(super) fn retry(&mut self, table: &mut Table<'a>) -> RetrySpec {
        let attempts = NAMED_ATTEMPTS.read_or_default(table);
        let mut plugin = |key: &Key, role| self.plugins.named(key.get(table)?, &[role]);
        RetrySpec {
            plugin: plugin(&ATTEMPT, Role::Attempt).unwrap_or_default(),
            on_error: plugin(&ON_ERROR, Role::ScrapConsumer),
            // With no ceiling of its own, the delay stays as it is.
            policy: policy(table, attempts, [&NAMED_DELAY, &NAMED_MAX_DELAY], Duration::ZERO),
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
        let workers = WORKERS.get(table).and_then(|value| match (WORKERS.read(table)?, alone) {
            (2.., Some(reason)) => value.refuse(
                format!("`{name}` can have only one worker, since {reason}"),
                "remove `workers`",
            ),
            (workers, _) => Some(workers),
        });
        if workers.is_some() || alone.is_some() {
            self.settled_workers.insert(name);
        }
        WorkSettings {
            workers: workers.unwrap_or(default.workers),
            buffer: BUFFER.read(table).unwrap_or(default.buffer),
            order: ORDER.read(table).unwrap_or(default.order),
            retry: RETRY.read(table).unwrap_or(default.retry),
            on_failure: default.on_failure,
            rate: RATE.read(table),
            needs: self.needs(table),
            counting: None,
            state: None,
        }
    }

    pub(in crate::config) fn holds_state(&self, plugin: &str) -> Option<&'static str> {
        self.plugins.exports(plugin, Role::Finish).then_some("its plugin has a `finish` hook")
    }
}

fn attempts(value: Value) -> Option<Option<u32>> {
    if !value.raw().is_str() {
        return value.number(1..=MAX_COUNT).map(Some);
    }
    value.parsed(|text| match text.parse() {
        Ok(attempts @ 1..) => Ok(Some(attempts)),
        _ if text == "forever" => Ok(None),
        _ => Err(r#"write a number from 1 up, or "forever""#.to_owned()),
    })
}

fn retry(value: Value) -> Option<Policy> {
    value.settings(POLICY_KEYS, |table| {
        let attempts = ATTEMPTS.read_or_default(table);
        policy(table, attempts, [&DELAY, &MAX_DELAY], MAX_DELAY.default_value())
    })
}

/// Where only one of the delays is given, the other gives way to it.
fn policy(
    table: &Table,
    attempts: Option<u32>,
    [first, most]: [&Key<Duration>; 2],
    default_most: Duration,
) -> Policy {
    let delay = first.read(table);
    let max_delay = most.get(table).and_then(|value| match most.read(table)? {
        max_delay if Some(max_delay) < delay => {
            value.refuse("`max_delay` is shorter than `delay`", "raise it, or lower `delay`")
        }
        max_delay => Some(max_delay),
    });
    let delay = delay.unwrap_or(first.default_value().min(max_delay.unwrap_or(Duration::MAX)));
    Policy { attempts, delay, max_delay: max_delay.unwrap_or(default_most.max(delay)) }
}
