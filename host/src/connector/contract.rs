//! What a connector says of itself: its keys, what it can do, what it uses, and how it is built.

use std::any::Any;
use std::fmt::Debug;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;

use super::OwnFiles;
use super::http::call::auth::Logins;
pub(crate) use super::schedule::{SCHEDULE_KEYS, SCHEDULE_NAME, Schedule};
use crate::codec::{Naming, Reading};
pub use crate::engine::pipeline::Delivery;
use crate::engine::roles::{Fault, Handler, Role, Source};
use crate::engine::settings::{Batching, Memory};
use crate::settings::Keys;
use crate::settings::value::{Table, Value};

/// A kind of source, stage or sink.
pub(crate) struct ConnectorType<C> {
    /// A node that has one of these keys is of this type.
    pub named_by: Keys,
    /// Its other keys.
    pub keys: &'static [Keys],
    /// Is given the value of the key that named it. It returns `None` after reporting a mistake.
    pub read: fn(Value, &mut Table, &mut ReadCx) -> Option<C>,
}

/// For `[sources]` and `[loopers]` alike.
pub(crate) type SourceType = ConnectorType<Input>;
pub(crate) type StageType = ConnectorType<Processor>;
pub(crate) type SinkType = ConnectorType<Destination>;

/// What the rest of a config gives to a connector's reader.
pub(crate) struct ReadCx<'a> {
    /// The folder that paths are relative to.
    pub base: &'a Path,
    pub zone: &'a TimeZone,
    pub logins: &'a Logins,
    /// Reads the name of a plugin that has one of these roles.
    pub plugin: &'a mut dyn FnMut(Value, &[Role]) -> Option<String>,
}

/// The validated settings of a source.
pub trait SourceConfig: Config {
    fn caps(&self) -> SourceCaps;

    fn resources(&self) -> Vec<Resource<'_>>;

    /// Words that tell this input from any other, if it keeps a position. Their hash is stored, so
    /// that a renamed node finds its position: they must hold no secret, and never change.
    fn identity(&self) -> Option<Vec<String>>;

    /// An error says what is wrong with the config. An input that is only out of reach is none.
    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String>;

    /// How it decodes bytes, if it does.
    fn reading(&self) -> Option<&Reading> {
        None
    }

    /// Whether it keeps each page small in bytes itself, so that a looper may ask for thousands of tasks.
    fn bounds_pages(&self) -> bool {
        false
    }

    /// A job that asks the input whether a looper's `cursor` fits it, if the input can say.
    fn cursor_check(&self, _cursor: &str) -> Option<CursorCheck> {
        None
    }
}

pub type CursorCheck = Box<dyn FnOnce() -> Result<(), Fault> + Send>;

/// It has no `Default`, as a wrong answer to any of these can lose or repeat messages.
#[derive(Clone, Copy, Debug)]
pub struct SourceCaps {
    /// The name of its protocol, if it acknowledges what it takes and so has no end of input.
    pub endless: Option<&'static str>,
    /// Whether it says how far it has read, so that deadlines downstream wait for it.
    pub holds_deadlines: bool,
    /// How long ids are kept, if its input can send a message again.
    pub remember: Option<Memory>,
    pub across_hosts: AcrossHosts,
    pub conveyor_key: ConveyorKey,
    /// Whether it makes a message of each element of the field `each` itself.
    pub applies_each: bool,
    /// Whether `host check` builds it, which then has no effect and finds mistakes.
    pub checked_by_building: bool,
}

/// Whether the hosts of a cluster would all read the same input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcrossHosts {
    /// So by default just one of them runs it.
    Same,
    /// Only the config can say.
    Unknown,
    /// Each host gets its own share.
    Apart,
}

/// Whether a source gives its messages the key of the one conveyor that it feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConveyorKey {
    Read,
    ReadUnlessOwnKey,
    Unread,
}

/// What a connector uses that other nodes may want too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Stdin,
    Stdout,
    Port(SocketAddr),
    /// The files that match any of `globs`, which are relative to `base` unless absolute.
    ReadFiles {
        base: &'a Path,
        globs: &'a [String],
    },
    /// By the setting `key`, a source takes the files that it has read away, perhaps `into` a folder.
    RemoveFiles {
        key: &'static str,
        into: Option<&'a Path>,
    },
    WriteFile(&'a Path),
    /// A file for each message, at `template` under `base`.
    WriteFiles {
        base: &'a Path,
        template: &'a str,
    },
    /// A place at a server that takes one client at a time, by the setting `key`.
    Session {
        server: &'a str,
        key: &'static str,
        name: &'a str,
    },
    Plugin(&'a str),
    /// A certificate or a login that is read from a file, which may be replaced.
    Credential(&'a Path),
}

type Starter<'a, T> = &'a dyn Fn(&str) -> Result<Box<T>, String>;

pub struct SourceCx<'a> {
    pub node: &'a str,
    pub naming: &'a Naming,
    /// Whether it waits for more input, or ends with what is there.
    pub watches: bool,
    /// A looper's sleep after an empty page.
    pub idle: Duration,
    /// What the host itself writes, which no source may read.
    pub own_files: &'a OwnFiles,
    /// How many sources of files the host has.
    pub file_sources: usize,
    /// Returns the client that all HTTP calls share.
    pub http: &'a dyn Fn() -> Result<reqwest::Client, String>,
    pub plugin: Starter<'a, dyn Source>,
}

/// The validated settings of a sink.
pub trait SinkConfig: Config {
    fn caps(&self) -> SinkCaps;

    fn resources(&self) -> Vec<Resource<'_>>;

    /// Makes one worker.
    fn build(&self, cx: &SinkCx) -> Result<Box<dyn Handler>, String>;
}

#[derive(Clone, Copy, Debug)]
pub struct SinkCaps {
    pub delivery: Delivery,
    /// Messages wait in its inbox until they make such a batch.
    pub batch: Option<Batching>,
    /// The reason, if there is one, that it can have only one worker.
    pub one_worker: Option<&'static str>,
}

/// The validated settings of a stage that is neither a plugin nor jq.
pub trait StageConfig: Config {
    fn caps(&self) -> StageCaps;

    fn resources(&self) -> Vec<Resource<'_>> {
        Vec::new()
    }

    /// Whom it asks. Given a [`StandIn`], it must ask that in their place.
    fn asks(&self) -> Option<Asks<'_>> {
        None
    }

    /// Makes one worker.
    fn build(&self, cx: &SinkCx) -> Result<Box<dyn Handler>, String>;
}

#[derive(Clone, Debug)]
pub struct StageCaps {
    /// Whether it asks something of the outside, and so may be given only what is on disk.
    pub outward: bool,
    /// `Each` or `Concurrent`.
    pub delivery: Delivery,
    /// The outputs that it can name, besides the default one.
    pub outputs: Vec<String>,
}

#[derive(Clone, Copy)]
pub enum Asks<'a> {
    Server,
    /// With the names of its query's parameters.
    Database(&'a [String]),
}

/// Takes the place of a node's server or database, and of the clock, in `host test`.
pub trait StandIn: Send + Sync {
    fn now(&self) -> Instant;

    fn call(&self, request: &reqwest::Request) -> Result<reqwest::Response, Fault>;

    /// Each row as a JSON object, given the name and the JSON of each parameter.
    fn look_up(&self, names: &[String], values: &[&str]) -> Result<Vec<String>, Fault>;
}

/// What a sink or a stage is built with.
pub struct SinkCx<'a> {
    pub node: &'a str,
    /// Returns the client that all HTTP calls share.
    pub http: &'a dyn Fn() -> Result<reqwest::Client, String>,
    pub plugin: Starter<'a, dyn Handler>,
    pub stand_in: Option<Arc<dyn StandIn>>,
}

/// Lets a reload compare settings whose type it does not know.
pub trait Config: Any + Debug + Send + Sync {
    fn as_any(&self) -> &dyn Any;

    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + Debug + Send + Sync + PartialEq> Config for T {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// Settings of some connector, behind its trait.
#[derive(Debug)]
pub struct Configured<C: ?Sized>(Arc<C>);

/// What a source or a looper reads.
pub type Input = Configured<dyn SourceConfig>;
/// What a stage does.
pub type Processor = Configured<dyn StageConfig>;
/// Where a sink writes.
pub type Destination = Configured<dyn SinkConfig>;

impl Input {
    pub fn new(config: impl SourceConfig) -> Self {
        Self(Arc::new(config))
    }
}

impl Processor {
    pub fn new(config: impl StageConfig) -> Self {
        Self(Arc::new(config))
    }
}

impl Destination {
    pub fn new(config: impl SinkConfig) -> Self {
        Self(Arc::new(config))
    }
}

impl<C: Config + ?Sized> Configured<C> {
    pub fn downcast<T: Any>(&self) -> Option<&T> {
        (*self.0).as_any().downcast_ref()
    }
}

impl<C: ?Sized> Clone for Configured<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C: ?Sized> Deref for Configured<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.0
    }
}

impl<C: Config + ?Sized> PartialEq for Configured<C> {
    fn eq(&self, other: &Self) -> bool {
        (*self.0).equals((*other.0).as_any())
    }
}

/// The error of a node whose connector is a Cargo feature that this program was built without.
pub fn lacks_feature(feature: &str) -> String {
    format!(
        "this `host` was built without the feature `{feature}`: use one from `make build` or \
         `cargo install`, or build it with `--features {feature}`"
    )
}
