//! What a user can set for each engine, with the defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::message::field::FieldPath;

/// When a failed thing is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// The most tries in all. `None` is no limit.
    pub attempts: Option<u32>,
    /// The wait after the first failure. It doubles after each further one.
    pub delay: Duration,
    pub max_delay: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            attempts: Some(20),
            delay: Duration::from_millis(100),
            max_delay: Duration::from_secs(60),
        }
    }
}

/// How long closed keys and the ids of messages are remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub time: Duration,
    pub count: usize,
}

impl Default for Memory {
    fn default() -> Self {
        Self { time: Duration::from_secs(24 * 3600), count: 10_000_000 }
    }
}

/// When a build is ready. Counts are exact: a build that passes one does not match it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ready {
    /// A part has come under each of these labels. An end label is a list of one.
    Labels(Vec<String>),
    Count(u32),
    Counts(BTreeMap<String, u32>),
    /// The count is this field of the latest part that has it.
    CountFrom(FieldPath),
    EndOfInput,
    /// Every file that gave it a part has been read to its end, and closed by its writer.
    EndOfFile,
    /// It has the original of a split, and all that came of its elements. It stands alone.
    Split,
    /// The builder's own word.
    Builder,
    /// The predicate plugin of this name says so.
    Plugin(String),
    /// With an empty list, always.
    All(Vec<Ready>),
    /// With an empty list, never.
    Any(Vec<Ready>),
    Not(Box<Ready>),
}

impl Ready {
    /// Whether it is `wanted`, or has that inside it.
    pub fn mentions(&self, wanted: &Ready) -> bool {
        let mut found = false;
        self.visit(&mut |rule| found |= rule == wanted);
        found
    }

    /// Visits this rule and every rule inside it.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Ready)) {
        visitor(self);
        match self {
            Self::All(rules) | Self::Any(rules) => {
                rules.iter().for_each(|rule| rule.visit(visitor))
            }
            Self::Not(rule) => rule.visit(visitor),
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnTimeout {
    #[default]
    Scrap,
    Emit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Late {
    #[default]
    Scrap,
    Reopen,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PartOrder {
    #[default]
    Fifo,
    Priority,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConveyorSettings {
    /// Where the key is, in a part that comes without one.
    pub key: Option<FieldPath>,
    /// Where the label is, in a part that comes without one.
    pub label: Option<FieldPath>,
    /// The builder plugin's name. Without one, the parts are collected.
    pub builder: Option<String>,
    pub ready: Ready,
    /// The config gives no `ready`, and the default waits for the end of input.
    pub implies_end: bool,
    pub ttl: Option<Duration>,
    pub idle: Option<Duration>,
    /// Whether each later part moves the deadline: to its own, or else to `ttl` after it.
    pub postpone: bool,
    /// Whether deadlines go by the clock, whatever is still upstream.
    pub is_strict: bool,
    pub on_timeout: OnTimeout,
    pub late: Late,
    pub order: PartOrder,
    pub remember: Memory,
    pub max_open: usize,
    pub max_parts: usize,
    /// The most bytes of parts in one build. It is at most `MAX_BUILD_BYTES`.
    pub max_bytes: usize,
}

impl ConveyorSettings {
    /// Whether it has a build for each split, and not for each key.
    #[inline]
    pub fn gathers(&self) -> bool {
        matches!(self.ready, Ready::Split)
    }

    /// Whether a build gives what it has on time, whatever it lacks.
    pub fn is_best_effort(&self) -> bool {
        self.is_strict && self.on_timeout == OnTimeout::Emit
    }
}

/// A build becomes one piece of scrap, and one collected product, so it must fit in a batch.
pub const MAX_BUILD_BYTES: usize = 1 << 30;

impl Default for ConveyorSettings {
    fn default() -> Self {
        Self {
            key: None,
            label: None,
            builder: None,
            ready: Ready::Builder,
            implies_end: false,
            ttl: None,
            idle: None,
            postpone: false,
            is_strict: false,
            on_timeout: OnTimeout::default(),
            late: Late::default(),
            order: PartOrder::default(),
            remember: Memory::default(),
            max_open: 10_000_000,
            max_parts: 10_000_000,
            max_bytes: MAX_BUILD_BYTES,
        }
    }
}

/// What becomes of a message whose delivery has failed for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    /// Hold its key until someone resolves it. Only for a queue.
    Halt,
    Scrap,
    /// Only count it. Only for a looper.
    Ignore,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueSettings {
    /// Where the key is, in a message that comes without one.
    pub key: Option<FieldPath>,
    /// The label that its messages get.
    pub label: Option<String>,
    /// The field that holds the id by which a message that comes again is known.
    pub dedupe: Option<FieldPath>,
    pub on_failure: OnFailure,
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
    pub remember: Memory,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            key: None,
            label: None,
            dedupe: None,
            on_failure: OnFailure::Halt,
            max_messages: None,
            max_bytes: None,
            remember: Memory::default(),
        }
    }
}

/// Which messages must leave a node in the order that they came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Input,
    Key,
    None,
}

/// The settings that stages, sinks and loopers share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkSettings {
    pub workers: usize,
    /// How many messages may wait before senders must. With 0, they wait for a free worker.
    pub buffer: usize,
    pub order: Order,
    pub retry: Policy,
    pub on_failure: OnFailure,
    pub rate: Option<Rate>,
    /// The named retries that must succeed first.
    pub needs: Vec<String>,
    /// Set for a stage that splits for a conveyor, or lies between the two.
    pub counting: Option<Counting>,
    pub state: Option<StateSettings>,
}

impl Default for WorkSettings {
    fn default() -> Self {
        Self {
            workers: 1,
            buffer: 8192,
            order: Order::Input,
            retry: Policy::default(),
            on_failure: OnFailure::Scrap,
            rate: None,
            needs: Vec::new(),
            counting: None,
            state: None,
        }
    }
}

/// Which messages of a stage share their state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateScope {
    Key,
    Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateSettings {
    pub scope: StateScope,
    /// About the most that its keys, names and values may take.
    pub max_bytes: u64,
}

/// How a stage accounts for each message to the conveyor that gathers a split.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counting {
    /// Whether each of its inputs is an original, and not an element of one.
    pub splits: bool,
    /// The outputs that lead to the conveyor.
    pub gathered: Vec<String>,
    /// The outputs that drop their messages on purpose.
    pub dropped: Vec<String>,
    /// How long the conveyor waits, if it then goes on without an element.
    pub awaited_for: Option<Duration>,
}

/// A batch goes once it has reached any of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batching {
    pub count: usize,
    /// Of the values.
    pub bytes: usize,
    pub time: Duration,
}

/// The most workers that a node can have.
pub const MAX_WORKERS: usize = 1024;

/// At most `count` messages in each `period`, evenly spread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub count: u32,
    pub period: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LooperSettings {
    /// The most tasks in a fetch.
    pub limit: usize,
    /// The sleep after an empty page or an error.
    pub idle: Duration,
}

impl Default for LooperSettings {
    fn default() -> Self {
        Self { limit: 100, idle: Duration::from_secs(1) }
    }
}
