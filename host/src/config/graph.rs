//! A validated config: every name in it exists, every plugin has the role that it is used for, and
//! every cycle passes through a queue.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use crate::codec::{Format, Naming, Reading};
use crate::connector::{Destination, Input, Processor};
use crate::engine::settings::{
    ConveyorSettings, LooperSettings, Policy, QueueSettings, WorkSettings,
};
use crate::net::nats_client::NatsSpec;
use crate::net::otlp::OtlpSpec;
use crate::net::tls::ServerTls;
pub use crate::settings::Limits;
use crate::settings::Secret;
use crate::transform::JqSpec;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// The data folder. Without one, nothing is stored.
    pub data: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub tls: Option<ServerTls>,
    pub token: Option<Secret>,
    pub tokens: Tokens,
    /// How long scrap is kept, if not for ever.
    pub keep_scrap: Option<Duration>,
    pub tracing: Option<OtlpSpec>,
    pub plugins: BTreeMap<String, PluginSpec>,
    pub nodes: Vec<Node>,
    pub cluster: Option<ClusterSpec>,
}

/// The API's tokens that open less than all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub read: Option<Secret>,
    pub metrics: Option<Secret>,
}

/// The hosts that share conveyors and queues.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterSpec {
    pub nats: NatsSpec,
    /// Letters, digits, `-` and `_`, so it can stand in a subject or in a stream's name.
    pub name: String,
    /// This host's name in `status`. By default its address, as NATS sees it, and the process's id.
    pub host: Option<String>,
    /// How long a silent host keeps its partitions.
    pub lease: Duration,
    /// By default three, or as many servers as there are.
    pub replicas: Option<usize>,
    /// All shared nodes use the same ones.
    pub partitions: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PluginSpec {
    pub name: String,
    pub path: PathBuf,
    /// A JSON object, which may hold secrets.
    pub config: Secret,
    pub limits: Limits,
    pub allow: Allow,
}

/// What a plugin may reach. By default, nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allow {
    /// Hosts, each as `HOST` or `HOST:PORT`.
    pub http: Vec<String>,
    pub read: Vec<Folder>,
    pub write: Vec<Folder>,
    pub env: Vec<String>,
}

impl Allow {
    /// In place of the hosts in `http`: the plugin loads, and every request is denied.
    pub const NO_HOST: &str = "";

    /// Whether a call can have effects outside the host, so that a repeat would repeat them.
    pub fn grants_io(&self) -> bool {
        !(self.http.is_empty() && self.read.is_empty() && self.write.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    /// As the config wrote it, which is the name that the plugin sees.
    pub name: String,
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub kind: Kind,
    /// Where each named output goes. A plain `to` is the output `default`.
    pub to: BTreeMap<String, Route>,
    /// The nodes that are told of its scrap, in turn.
    pub scrap: Vec<String>,
    /// Whether this conveyor or queue is one for all the hosts of the cluster.
    pub shared: bool,
    /// Whether just one host of the cluster runs this source or looper at a time.
    pub singleton: bool,
    /// The name that it had before, whose state it takes over.
    pub was: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// Each node gets the message, in turn. An empty list drops it on purpose.
    Each(Vec<String>),
    /// One of the nodes gets the message.
    Any(Vec<String>),
}

impl Route {
    pub fn targets(&self) -> &[String] {
        match self {
            Self::Each(nodes) | Self::Any(nodes) => nodes,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Source(SourceSpec),
    Stage(StageSpec),
    Conveyor(ConveyorSettings),
    Queue(QueueSettings),
    Looper(LooperSpec),
    Sink(SinkSpec),
    Retry(RetrySpec),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceSpec {
    pub input: Input,
    pub naming: Naming,
    pub needs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StageSpec {
    pub logic: Logic,
    pub work: WorkSettings,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Logic {
    Plugin(String),
    Jq(JqSpec),
    Connector(Processor),
}

#[derive(Clone, Debug, PartialEq)]
pub struct LooperSpec {
    pub input: Input,
    /// The plugin whose stage works on each task. Without one, the tasks themselves go on.
    pub task_function: Option<String>,
    pub naming: Naming,
    pub settings: LooperSettings,
    pub work: WorkSettings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SinkSpec {
    pub destination: Destination,
    pub work: WorkSettings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RetrySpec {
    pub plugin: String,
    pub policy: Policy,
    /// The plugin that is told of each failure.
    pub on_error: Option<String>,
    pub needs: Vec<String>,
}
