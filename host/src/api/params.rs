//! Groups of options. Each is both query parameters and flags of the command line.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::extract::{argument, query};
use crate::Error;
use crate::client::requests::now;
use crate::engine::conveyor::{Selector, Target, Timing};
use crate::message::{Id, Millis, Reason, millis};
use crate::settings::parse_duration;

/// A duration as people write it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

/// A time in RFC 3339, or in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Moment(Millis);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_duration(text).map(Self)
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        format!("{}ms", millis(span.0))
    }
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = text.parse().map_or_else(|_| text.parse(), jiff::Timestamp::from_millisecond);
        time.map(|time| Self(time.as_millisecond()))
            .map_err(|_| "write a time such as 2030-01-31T12:00:00Z, or milliseconds since 1970")
    }
}

impl TryFrom<String> for Moment {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// A [`Moment`], or a duration before now.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Past(pub Millis);

impl FromStr for Past {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ago = |_| parse_duration(text).map(|ago| now().saturating_sub(millis(ago)).max(0));
        let time = text.parse().map(|Moment(time)| time).or_else(ago);
        time.map(Self)
            .map_err(|_| "write a time such as 2030-01-31T12:00:00Z, or an age such as 15m")
    }
}

impl TryFrom<String> for Past {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

macro_rules! groups {
    ($(pub struct $name:ident { $($fields:tt)* })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args, utoipa::IntoParams)]
        #[serde(default)]
        #[into_params(parameter_in = Query)]
        pub struct $name { $($fields)* }

        argument!($name, |parts, _| query(parts));
    )*};
}

groups! {
    pub struct Key {
        /// The key of the build
        #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
        pub id: Option<String>,
    }

    pub struct Family {
        /// Every open build
        #[arg(long)]
        pub all: bool,
        /// The open builds whose keys match this glob, such as eu-*
        #[arg(long = "match", value_name = "GLOB")]
        #[serde(rename = "match")]
        pub glob: Option<String>,
        /// The open builds that this key-filter plugin of the config accepts
        #[arg(long, value_name = "PLUGIN")]
        pub filter: Option<String>,
    }

    pub struct StateChoice {
        /// Only the state of this key
        #[arg(long, allow_negative_numbers = true)]
        pub key: Option<String>,
        /// Only this name, which without a key is one of a stage with state = "stage"
        #[arg(long)]
        pub name: Option<String>,
    }

    pub struct StateAfter {
        /// The `next` of the page before
        #[arg(long)]
        pub after: Option<String>,
    }

    pub struct AllState {
        /// All of the stage's state
        #[arg(long)]
        pub all: bool,
    }

    pub struct Times {
        /// The build's deadline, this long after its creation time or else after now, such as 15m
        #[arg(long, value_name = "DURATION")]
        #[param(value_type = Option<String>)]
        pub ttl: Option<Span>,
        /// The build's deadline, in RFC 3339 or in milliseconds since 1970
        #[arg(long, value_name = "TIME")]
        #[param(value_type = Option<String>)]
        pub expires: Option<Moment>,
        /// When the build counts as created, in RFC 3339 or in milliseconds since 1970
        #[arg(long, value_name = "TIME")]
        #[param(value_type = Option<String>)]
        pub created: Option<Moment>,
    }

    pub struct Labelled {
        /// The label
        #[arg(long)]
        pub label: Option<String>,
    }

    pub struct Keyed {
        /// The messages' key; each key's order holds among parallel consumers
        #[arg(long, allow_negative_numbers = true)]
        pub key: Option<String>,
    }

    pub struct Priority {
        /// Higher goes first, on a conveyor with order = "priority"; the default is 0
        #[arg(long, value_name = "N", allow_negative_numbers = true)]
        pub priority: Option<i64>,
    }

    pub struct Properties {
        /// A property, as NAME=VALUE; repeat it for several
        #[arg(long, value_name = "NAME=VALUE")]
        pub property: Vec<String>,
    }

    pub struct Builder {
        /// A builder plugin of the config, in place of the conveyor's
        #[arg(long, value_name = "PLUGIN")]
        pub builder: Option<String>,
    }

    pub struct Wait {
        /// The longest to wait, such as 30s
        #[arg(long, value_name = "DURATION")]
        #[param(value_type = Option<String>)]
        pub wait: Option<Span>,
    }

    pub struct Applied {
        /// Answer only once the conveyor has applied the parts, and fail if any became scrap
        #[arg(long)]
        pub applied: bool,
    }

    pub struct ChainEdit {
        /// The nodes that take the place of the chain in force, in order
        #[arg(value_name = "NODE")]
        pub first: Vec<String>,
        /// A node to add at the end of the chain; repeat it for several
        #[arg(long, value_name = "NODE")]
        pub then: Vec<String>,
        /// Go back to the chain that the config gives
        #[arg(long)]
        pub reset: bool,
    }

    pub struct Most {
        /// The most messages
        #[arg(long, value_name = "N")]
        pub max: Option<usize>,
    }

    pub struct LeaseTime {
        /// How long the lease lasts; the default is 30s
        #[arg(long, value_name = "DURATION")]
        #[param(value_type = Option<String>)]
        pub time: Option<Span>,
    }

    pub struct Turn {
        /// If another consumer has the head, wait up to two seconds for it to finish
        #[arg(long)]
        pub turn: bool,
    }

    pub struct Finished {
        /// First remove all the messages of this lease
        #[arg(long, value_name = "LEASE")]
        pub acknowledge: Option<u64>,
    }

    pub struct LeaseId {
        /// The number that receive gave
        #[arg(value_name = "LEASE", required = true)]
        #[param(required = true)]
        pub lease: Option<u64>,
    }

    pub struct Places {
        /// The message at this place in the lease, from 0; repeat it for several
        #[arg(long, value_name = "N")]
        pub index: Vec<usize>,
        /// This many messages, from the start of the lease
        #[arg(long, value_name = "N", conflicts_with = "index")]
        pub first: Option<u16>,
    }

    pub struct Resolution {
        /// Only the deliveries of this key
        #[arg(long, allow_negative_numbers = true)]
        pub key: Option<String>,
        /// Scrap the halted messages, or if there are none, those that are failing; a mark stays
        #[arg(long)]
        pub skip: bool,
        /// Only clear the mark, and only if this is its reason
        #[arg(long, value_name = "REASON")]
        pub mark: Option<String>,
    }

    pub struct HaltChoice {
        /// Only the halted deliveries with this cause, as their listing gives it
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        pub cause: Option<String>,
        /// Only the halted deliveries with this text in their key or error, in any letter case
        #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
        pub search: Option<String>,
    }

    pub struct HaltPaging {
        /// Only the deliveries of this key
        #[arg(long, allow_negative_numbers = true)]
        pub key: Option<String>,
        /// The `next` of the page before
        #[arg(long, value_name = "N")]
        pub from: Option<usize>,
    }

    pub struct Precondition {
        /// Do just what was shown with this version, and nothing if that has changed
        #[arg(long, value_name = "VERSION")]
        pub if_version: Option<String>,
    }

    pub struct Force {
        /// Delete it even if it holds messages, which are lost
        #[arg(long)]
        pub force: bool,
    }

    pub struct Tuning {
        /// How many tasks run at once
        #[arg(long, value_name = "N")]
        pub workers: Option<usize>,
        /// The most tasks in a fetch
        #[arg(long, value_name = "N")]
        pub limit: Option<usize>,
        /// The sleep after an empty page or an error
        #[arg(long, value_name = "DURATION")]
        #[param(value_type = Option<String>)]
        pub idle: Option<Span>,
        /// The most tasks that wait for a worker
        #[arg(long, value_name = "N")]
        pub buffer: Option<usize>,
    }

    pub struct Cursor {
        /// The cursor to go on after
        #[arg(value_name = "CURSOR", allow_negative_numbers = true)]
        pub to: Option<String>,
        /// Fetch from the start
        #[arg(long)]
        pub reset: bool,
    }

    pub struct ScrapChoice {
        /// The piece of scrap with this id
        #[arg(value_name = "ID")]
        #[param(value_type = Option<String>)]
        pub id: Option<Id>,
        /// The scrap of this node
        #[arg(long)]
        pub node: Option<String>,
        /// The scrap of this key
        #[arg(long, allow_negative_numbers = true)]
        pub key: Option<String>,
        /// The scrap with this reason
        #[arg(long)]
        #[param(inline)]
        pub reason: Option<Reason>,
        /// The scrap whose key matches this glob, such as eu-*
        #[arg(long = "match", value_name = "GLOB")]
        #[serde(rename = "match")]
        pub glob: Option<String>,
        /// The scrap with this text in its error
        #[arg(long, value_name = "TEXT")]
        pub error: Option<String>,
        /// The scrap with this cause, as a summary gives it
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        pub cause: Option<String>,
        /// The scrap with this text in its key or its error, in any letter case
        #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
        pub search: Option<String>,
        /// The scrap made since this time, or in the last 15m, say
        #[arg(long, value_name = "TIME")]
        #[param(value_type = Option<String>)]
        pub since: Option<Past>,
        /// The scrap made before this time, or more than 7d ago, say
        #[arg(long, value_name = "TIME")]
        #[param(value_type = Option<String>)]
        pub before: Option<Past>,
        /// All scrap, if nothing else narrows it down
        #[arg(long)]
        pub all: bool,
    }

    pub struct Reopening {
        /// Let parts into a key that has given its product, or beside those that supersede them
        #[arg(long)]
        pub reopen: bool,
    }

    pub struct PageSize {
        /// The most to show, up to 1000; the default is 20
        #[arg(long, value_name = "N")]
        pub max: Option<usize>,
    }

    pub struct ScrapPaging {
        /// The `next` of the page before
        #[arg(long)]
        pub from: Option<String>,
        /// Each node's newest first
        #[arg(long)]
        pub newest: bool,
    }

    pub struct BuildChoice {
        /// The builds with this text in their keys, in any letter case
        #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
        pub contains: Option<String>,
        /// The builds that wait for this label
        #[arg(long, value_name = "LABEL")]
        pub missing: Option<String>,
        /// The `next` of the page before
        #[arg(long, value_name = "N")]
        pub from: Option<u64>,
    }

    pub struct QueueChoice {
        /// The most queues that are not in the config: the halted first, and then the fullest
        #[arg(long, value_name = "N")]
        pub max_queues: Option<usize>,
        /// Of those queues, the ones with this text in their names
        #[arg(long, value_name = "TEXT")]
        pub contains: Option<String>,
    }

    pub struct Failing {
        /// Only those that have failed; for a queue, its halted deliveries
        #[arg(long)]
        pub failing: bool,
    }

    pub struct TapChoice {
        /// What a stage, conveyor or looper makes, and not what it gets
        #[arg(long)]
        pub out: bool,
        /// Only the messages of this key
        #[arg(long, allow_negative_numbers = true)]
        pub key: Option<String>,
    }

    pub struct Sought {
        /// The key of the messages
        #[param(required = true)]
        pub key: String,
    }

    pub struct Readiness {
        /// Answer 503 also while it takes no new messages
        #[arg(long)]
        pub ready: bool,
    }

    pub struct Grace {
        /// Let open builds finish for at most this long
        #[arg(long, value_name = "DURATION")]
        #[param(value_type = Option<String>)]
        pub grace: Option<Span>,
    }
}

impl Key {
    /// The build or builds that are named, if any are.
    pub fn or(self, Family { all, glob, filter }: Family) -> Result<Option<Target>, Error> {
        let families =
            [all.then_some(Selector::All), glob.map(Selector::Glob), filter.map(Selector::Plugin)];
        let mut given =
            families.into_iter().flatten().map(Target::Each).chain(self.id.map(Target::Key));
        match (given.next(), given.next()) {
            (target, None) => Ok(target),
            _ => Err(Error::invalid("give only one of `id`, `all`, `match` and `filter`")),
        }
    }
}

impl Times {
    pub fn timing(&self) -> Result<Timing, Error> {
        if self.ttl.is_some() && self.expires.is_some() {
            return Err(Error::invalid("`ttl` and `expires` both set the deadline; give one"));
        }
        Ok(Timing {
            created: self.created.map(|time| time.0),
            ttl: self.ttl.map(|span| millis(span.0)),
            expires: self.expires.map(|time| time.0),
        })
    }
}

impl Properties {
    pub fn pairs(&self) -> Result<Vec<(&str, &str)>, Error> {
        let wrong = |text| Error::invalid(format!("write the property `{text:.80}` as NAME=VALUE"));
        let pairs = self.property.iter().map(|text| {
            text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or_else(|| wrong(text))
        });
        pairs.collect()
    }
}

impl Wait {
    pub fn time(&self) -> Option<Duration> {
        self.wait.map(|span| span.0)
    }

    /// The value of `future`, unless the time is up first.
    pub async fn on<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        match self.time() {
            Some(time) => tokio::time::timeout(time, future).await.ok(),
            None => Some(future.await),
        }
    }
}

impl LeaseId {
    pub fn number(&self) -> Result<u64, Error> {
        self.lease.ok_or_else(|| Error::invalid("give the `lease` that receive gave"))
    }
}

impl PageSize {
    pub fn max(&self) -> usize {
        self.max.unwrap_or(20)
    }
}

impl LeaseTime {
    pub fn time(&self) -> Duration {
        self.time.map_or(Duration::from_secs(30), |span| span.0)
    }
}
