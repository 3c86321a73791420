//! What stands in for the outside world.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::config::{Allow, Graph, Kind, Node};
use crate::connector::{Input, Stdin};
use crate::engine::conveyor::Toolbox;
use crate::engine::pipeline::Capabilities;
use crate::engine::roles::{
    Attempt, Crash, Fault, Fetched, Handled, Handler, Poll, Progress, Role, Source,
};
use crate::message::{Batch, Id, Millis};
use crate::plugin::Context;
use crate::runtime::{Attempter, StandardFactory, WorkerFactory};

/// The graph as a test runs it. Its plugins can call no host, and write only below `scratch`.
pub fn confine(graph: &Graph, scratch: &Path) -> Graph {
    let mut graph = Graph { data: None, cluster: None, ..graph.clone() };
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
        match &mut node.kind {
            // Whatever it really is, the core then pulls from a stub.
            Kind::Source(source) => source.input = Input::new(Stdin::default()),
            Kind::Looper(looper) => looper.settings.idle = Duration::MAX,
            _ => {}
        }
    }
    graph
}

/// What each sink has been given.
pub type Deliveries = Arc<Mutex<BTreeMap<String, Batch>>>;

/// Real stages, builders and predicates, between stubs.
pub struct Stubs {
    pub standard: StandardFactory,
    pub deliveries: Deliveries,
    pub retries: BTreeMap<String, String>,
}

impl WorkerFactory for Stubs {
    fn capabilities(&self, node: &Node) -> Capabilities {
        self.standard.capabilities(node)
    }

    fn source(&self, _: &Node, _: &Context) -> Result<Box<dyn Source>, String> {
        Ok(Box::new(Silent))
    }

    fn handler(&self, node: &Node, context: &Context) -> Result<Box<dyn Handler>, String> {
        match node.kind {
            Kind::Sink(_) => Ok(Box::new(Recorder(node.name.clone(), self.deliveries.clone()))),
            _ => self.standard.handler(node, context),
        }
    }

    fn toolbox(&self, context: &Context) -> Box<dyn Toolbox> {
        self.standard.toolbox(context)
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

struct Recorder(String, Deliveries);

impl Handler for Recorder {
    fn handle(&mut self, batch: &Batch, _: &mut Handled) -> Result<(), Crash> {
        self.1.lock().entry(self.0.clone()).or_default().extend(batch.iter());
        Ok(())
    }
}

struct Succeeds(String);

impl Attempt for Succeeds {
    fn attempt(&mut self, _: u32) -> Result<String, Fault> {
        Ok(self.0.clone())
    }
}
