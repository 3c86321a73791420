use serde::{Deserialize, Serialize};

use super::Crash;
use crate::message::{Id, Message, Millis, Properties};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    Create,
    Part,
    StaticPart,
    Properties,
}

/// One thing that happens to a build.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub build: u32,
    /// Whether the build starts anew with it.
    pub first: bool,
    pub kind: EventKind,
    pub message: Message<'a>,
}

impl Event<'_> {
    /// About what `count` events with this many bytes of values take to hold, or to replay.
    pub fn weight(count: usize, bytes: usize) -> u64 {
        100 * count as u64 + bytes as u64
    }
}

/// Events in order. They can be read more than once, since a builder may have to start over.
pub trait Events {
    fn count(&self) -> usize;
    fn event(&self, index: usize) -> Event<'_>;
}

impl Events for Vec<Event<'_>> {
    fn count(&self) -> usize {
        self.len()
    }

    fn event(&self, index: usize) -> Event<'_> {
        self[index]
    }
}

/// A builder's answer to an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted {
        /// The builder's own word that the build is ready.
        ready: bool,
        /// The builder's own deadline for the build.
        deadline: Option<Millis>,
    },
    /// Scrap the part and keep the build.
    Refused(String),
    /// Scrap the build.
    Failed(String),
}

/// Products, or the errors that took their place, in one buffer.
#[derive(Debug, Default)]
pub struct Products {
    pub data: Vec<u8>,
    pub products: Vec<Result<std::ops::Range<usize>, String>>,
}

impl Products {
    pub fn into_values(self) -> Vec<Result<Vec<u8>, String>> {
        self.products.into_iter().map(|it| it.map(|span| self.data[span].to_vec())).collect()
    }
}

impl FromIterator<Result<Vec<u8>, String>> for Products {
    fn from_iter<I: IntoIterator<Item = Result<Vec<u8>, String>>>(values: I) -> Self {
        let mut data = Vec::new();
        let mut append = |value: Vec<u8>| {
            data.extend_from_slice(&value);
            data.len() - value.len()..data.len()
        };
        let products = values.into_iter().map(|value| value.map(&mut append)).collect();
        Self { data, products }
    }
}

impl Crash {
    /// What the error says when a plugin has passed its memory limit.
    pub const OUT_OF_MEMORY: &str = "needed more than its `limits.memory`";

    pub fn is_out_of_memory(&self) -> bool {
        self.error.contains(Self::OUT_OF_MEMORY)
    }
}

/// What a builder's timeout hook wants for a build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Expire,
    Finish,
    Extend(Millis),
    Fail(String),
}

/// A cache of builds, each under a number. After a [`Crash`] it holds none.
///
/// Each method that takes a list returns exactly one answer for each entry, in order.
pub trait Builder: Send {
    fn apply(&mut self, events: &dyn Events) -> Result<Vec<Answer>, Crash>;

    /// Makes each build's product. Without `keep`, the builds are then gone.
    fn build(&mut self, builds: &[u32], keep: bool) -> Result<Products, Crash>;

    fn discard(&mut self, builds: &[u32]) -> Result<(), Crash>;

    /// Whether `on_timeout` does anything.
    fn has_timeout_hook(&self) -> bool;

    fn on_timeout(&mut self, builds: &[u32], now: Millis) -> Result<Vec<Decision>, Crash>;

    /// Identifies the code and config that a snapshot is tied to. `None` if it takes no snapshots.
    fn snapshot_version(&self) -> Option<Id>;

    /// The build's state, or `None` if it cannot be saved.
    fn save(&mut self, build: u32) -> Result<Option<Vec<u8>>, Crash>;

    /// Puts a saved state under `build`, and returns whether that worked.
    fn load(&mut self, build: u32, key: &str, state: &[u8]) -> Result<bool, Crash>;

    /// The bytes of memory that its instance has taken. Freeing builds does not lower this.
    fn memory_taken(&self) -> usize {
        0
    }

    /// How many instances share its work.
    fn instances(&self) -> usize {
        1
    }

    /// Called between rounds. It may drop builds, to free memory or to move them to another instance,
    /// and returns those. `held` has each build that it holds, with its [`Event::weight`].
    fn evict(&mut self, _held: &mut dyn Iterator<Item = (u32, u64)>) -> Result<Vec<u32>, Crash> {
        Ok(Vec::new())
    }

    /// Whether the latest `evict` dropped builds that no instance has room for.
    fn lacks_memory(&self) -> bool {
        false
    }
}

/// What a ready predicate sees of a build.
#[derive(Clone, Debug)]
pub struct BuildState<'a> {
    pub key: &'a str,
    pub counts: Vec<(&'a str, u32)>,
    pub properties: Properties<'a>,
    pub created: Millis,
    pub updated: Millis,
    pub deadline: Option<Millis>,
    pub product: Option<&'a [u8]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    NotReady,
    Ready,
    NeedProduct,
    Failed(String),
}

pub trait Predicate: Send {
    /// Returns exactly one verdict for each build, in order.
    fn check(&mut self, builds: &[BuildState<'_>]) -> Result<Vec<Verdict>, Crash>;
}

pub trait KeyFilter: Send {
    /// Returns exactly one answer for each key, in order.
    fn matches(&mut self, keys: &[&str]) -> Result<Vec<bool>, String>;
}
