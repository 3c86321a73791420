//! Settings that mean the same wherever they stand.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::value::Value;
use super::{Key, Secret, Shape, keys};
use crate::engine::settings::{Batching, Memory};

/// The most of anything that is counted: parts, builds, tries, remembered ids.
pub(crate) const MAX_COUNT: u64 = 4_000_000_000;

keys! { pub(crate) LIMITS_KEYS:
    pub(crate) LIMITS: Limits = Key::new("limits", Shape::Table(EACH_LIMIT), limits)
        .doc("What a plugin, or a stage's jq expressions, may use.");
}

keys! { EACH_LIMIT:
    // From the least that a component starts in, to all that one can address.
    MEMORY: usize = Key::size("memory", 1 << 20, 4 << 30).default("256MiB")
        .doc("For each instance, from 1 MiB to 4 GiB.");
    CALL_TIME: Duration = Key::duration("time").default("10s")
        .doc("For each call of a plugin, sleeping included, or for each batch of jq.");
}

keys! { pub(crate) REMEMBER_KEYS:
    pub(crate) REMEMBER: Memory = Key::new("remember", MEMORY_SHAPE, remember)
        .doc("How long ids and closed keys are kept, to know what comes again. A duration alone sets `time`.");
}

static MEMORY_SHAPE: Shape = Shape::Either(&[Shape::Duration, Shape::Table(MEMORY_KEYS)]);

keys! { MEMORY_KEYS:
    TIME: Duration = Key::duration("time").default("24h").doc("For how long.");
    COUNT: usize = Key::number("count", 1, MAX_COUNT).default("10_000_000").doc("Up to how many.");
}

keys! { pub(crate) BATCH_KEYS:
    pub(crate) BATCH: Batching = Key::new("batch", Shape::Table(BATCH_LIMITS), batch)
        .unset("each message alone")
        .doc("Sends messages together. They wait, stored, until a batch reaches one of its limits.");
}

keys! { BATCH_LIMITS:
    BATCH_COUNT: usize = Key::number("count", 1, 1_000_000).default("100").doc("The most messages.");
    BATCH_BYTES: usize = Key::size("bytes", 1, 32 << 20).default("1MiB")
        .doc("The most bytes, up to 32 MiB. A larger message goes alone.");
    BATCH_TIME: Duration = Key::duration("time").default("1s").doc("The longest wait for more.");
}

/// What a plugin or a jq expression may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// For each instance.
    pub memory: usize,
    /// For each call, sleeping included.
    pub time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: MEMORY.default_value(), time: CALL_TIME.default_value() }
    }
}

fn limits(value: Value) -> Option<Limits> {
    value.settings(EACH_LIMIT, |table| Limits {
        memory: MEMORY.read_or_default(table),
        time: CALL_TIME.read_or_default(table),
    })
}

fn batch(value: Value) -> Option<Batching> {
    value.settings(BATCH_LIMITS, |table| Batching {
        count: BATCH_COUNT.read_or_default(table),
        bytes: BATCH_BYTES.read_or_default(table),
        time: BATCH_TIME.read_or_default(table),
    })
}

fn remember(value: Value) -> Option<Memory> {
    if !value.raw().is_table() {
        return Some(Memory { time: value.duration()?, count: COUNT.default_value() });
    }
    value.settings(MEMORY_KEYS, |table| Memory {
        time: TIME.read_or_default(table),
        count: COUNT.read_or_default(table),
    })
}

pub(crate) fn bearer_token(value: Value) -> Option<Secret> {
    let token = value.text()?;
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return value.invalid("use ASCII with no space or line break, since it goes in a header");
    }
    Some(Secret(token))
}

pub(crate) fn parse_zone(name: &str) -> Result<TimeZone, String> {
    let fix = r#"write a name from the system's time zone database, such as "Europe/London""#;
    TimeZone::get(name).map_err(|_| fix.into())
}
