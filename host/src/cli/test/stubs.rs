//! Makes the workers of a test, none of which reaches outside.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::outside::{Outside, Peer};
use super::rebuild::Rebuilding;
use super::sink::Recorder;
use crate::config::script::{ScriptStep, Test, asks};
use crate::config::{Allow, Graph, Kind, Logic, Node, StageSpec};
use crate::connector::{Asks, Delivery, HttpSinkSpec, Input, SinkConfig, SinkCx, Stdin};
use crate::engine::conveyor::Toolbox;
use crate::engine::pipeline::Capabilities;
use crate::engine::roles::{Attempt, Fault, Fetched, Handler, Poll, Progress, Role, Source};
use crate::engine::settings::Batching;
use crate::message::{Id, MAX_MESSAGE_BYTES, Millis};
use crate::net::http_client;
use crate::plugin::Context;
use crate::runtime::{Attempter, StandardFactory, WorkerFactory};

/// The graph as a test runs it. Its plugins can call no host, and write only below `scratch`.
pub fn confine(graph: &Graph, scratch: &Path) -> Graph {
    let mut graph =
        Graph { data: None, cluster: None, keep_scrap: None, tracing: None, ..graph.clone() };
    for Allow { http, read, write, .. } in graph.plugins.values_mut().map(|it| &mut it.allow) {
        if !http.is_empty() {
            *http = vec![Allow::NO_HOST.to_owned()];
        }
        read.retain(|folder| !write.contains(folder));
        for folder in write {
            folder.path =
                scratch.join(Id::of(folder.path.as_os_str().as_encoded_bytes()).to_string());
        }
    }
    for node in &mut graph.nodes {
        (node.shared, node.singleton) = (false, false);
        let queries = matches!(asks(node), Some(Asks::Database(_)));
        match &mut node.kind {
            // In a test each worker has a cache of its own, and a query takes no time.
            Kind::Stage(stage) if queries => stage.work.workers = 1,
            // Whatever it really is, the core then pulls from a stub.
            Kind::Source(source) => source.input = Input::new(Stdin::default()),
            // Left to itself, a conveyor adds instances by the real time that its builder takes.
            Kind::Conveyor(settings) => settings.workers = Some(1),
            Kind::Looper(looper) => looper.settings.idle = Duration::MAX,
            _ => {}
        }
    }
    graph
}

/// Real stages, builders and predicates, between stubs.
pub struct Stubs {
    standard: StandardFactory,
    outside: Arc<Outside>,
    retries: BTreeMap<String, String>,
    /// The nodes that the test has stubs for.
    answered: BTreeSet<String>,
    /// The nodes whose requests it checks.
    watched: BTreeSet<String>,
}

impl Stubs {
    pub fn new(
        standard: StandardFactory,
        outside: Arc<Outside>,
        retries: BTreeMap<String, String>,
        test: &Test,
    ) -> Self {
        let (mut answered, mut watched) = (BTreeSet::new(), BTreeSet::new());
        for (_, step) in &test.steps {
            match step {
                ScriptStep::Answer(stub) => _ = answered.insert(stub.node.clone()),
                ScriptStep::ExpectRequests(expect) => _ = watched.insert(expect.node.clone()),
                _ => {}
            }
        }
        Self { standard, outside, retries, answered, watched }
    }

    /// What an `http` sink runs as, if the test has a use for its requests.
    fn sender(&self, node: &str, spec: &HttpSinkSpec) -> Option<HttpSinkSpec> {
        let mut spec = spec.clone();
        if self.answered.contains(node) {
            return Some(spec);
        }
        // The empty 200 that each request then gets must count as a delivery.
        (spec.call.status, spec.call.success) = (BTreeMap::new(), None);
        self.watched.contains(node).then_some(spec)
    }
}

/// It only puts requests together, so it needs none of the system's certificates.
fn idle_client() -> Result<reqwest::Client, String> {
    http_client::builder().tls_certs_only([]).build().map_err(http_client::describe)
}

impl WorkerFactory for Stubs {
    fn capabilities(&self, node: &Node) -> Capabilities {
        let mut capabilities = self.standard.capabilities(node);
        if capabilities.delivery == Delivery::Concurrent {
            // Left to itself, a pool sizes such tasks by the real time that they take, which differs
            // from run to run. It would also have slow calls share a worker while others idle.
            let alone = Batching { count: 1, bytes: MAX_MESSAGE_BYTES, time: Duration::ZERO };
            capabilities.batch.get_or_insert(alone);
        }
        capabilities
    }

    fn source(&self, _: &Node, _: &Context) -> Result<Box<dyn Source>, String> {
        Ok(Box::new(Silent))
    }

    fn handler(&self, node: &Node, context: &Context) -> Result<Box<dyn Handler>, String> {
        let is_sink = matches!(node.kind, Kind::Sink(_));
        let peer = Peer { node: node.name.clone(), is_sink, outside: self.outside.clone() };
        let cx = SinkCx {
            node: &node.name,
            http: &idle_client,
            plugin: &|_| Err("a test runs no plugin as a sink".into()),
            stand_in: Some(Arc::new(peer.clone())),
        };
        match &node.kind {
            Kind::Sink(sink) => {
                let spec = sink.destination.downcast().and_then(|it| self.sender(&node.name, it));
                let sender = spec.map(|spec| spec.build(&cx)).transpose()?;
                Ok(Box::new(Recorder { peer, sender: sender.and_then(|it| it.as_concurrent()) }))
            }
            Kind::Stage(StageSpec { logic: Logic::Connector(stage), .. }) => stage.build(&cx),
            _ => self.standard.handler(node, context),
        }
    }

    fn toolbox(&self, context: &Context) -> Box<dyn Toolbox> {
        let tools = self.standard.toolbox(context);
        Box::new(Rebuilding::new(&context.node, tools, self.outside.clone()))
    }

    fn check_role(&self, plugin: &str, role: Role) -> Result<(), String> {
        self.standard.check_role(plugin, role)
    }

    fn attempter(&self, node: &Node, _: &Context) -> Result<Attempter, String> {
        let value = self.retries.get(&node.name).cloned().unwrap_or_default();
        Ok(Attempter { attempt: Box::new(Succeeds(value)), on_error: None })
    }
}

/// A source that has nothing of its own, and so holds back no deadline.
struct Silent;

impl Source for Silent {
    fn open(&mut self, _: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        Ok(())
    }

    fn poll(&mut self, _: Poll) -> Result<Fetched, Fault> {
        let (progress, read_up_to) = (Progress::Paused(Duration::MAX), Some(Millis::MAX));
        Ok(Fetched { progress, read_up_to, ..Fetched::default() })
    }
}

struct Succeeds(String);

impl Attempt for Succeeds {
    fn attempt(&mut self, _: u32) -> Result<String, Fault> {
        Ok(self.0.clone())
    }
}
