//! A fault that a node cannot get past halts that node, and the host serves on.

use std::sync::Arc;

use millrace::config::Node;
use millrace::engine::conveyor::Toolbox;
use millrace::engine::pipeline::Capabilities;
use millrace::engine::roles::{Crash, Fault, Fetched, Handled, Handler, Poll, Role, Source};
use millrace::message::Batch;
use millrace::plugin::Context;
use millrace::runtime::{Attempter, WorkerFactory};
use millrace::store::Store;
use millrace::{End, NodeState};

use crate::support::{Folder, Simulation, eventually};

/// The real staff, but for the nodes named after a fault.
struct Faulty(Arc<dyn WorkerFactory>);

struct Broken;

impl Handler for Broken {
    fn handle(&mut self, _: &Batch, _: &mut Handled) -> Result<(), Crash> {
        panic!("a bug")
    }
}

impl Source for Broken {
    fn open(&mut self, _: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        Ok(())
    }

    fn poll(&mut self, _: Poll) -> Result<Fetched, Fault> {
        Err(Fault::failed("it is gone for good"))
    }
}

impl WorkerFactory for Faulty {
    fn capabilities(&self, node: &Node) -> Capabilities {
        self.0.capabilities(node)
    }

    fn source(&self, _: &Node, _: &Context) -> Result<Box<dyn Source>, String> {
        Ok(Box::new(Broken))
    }

    fn handler(&self, node: &Node, context: &Context) -> Result<Box<dyn Handler>, String> {
        if node.name == "panics" { Ok(Box::new(Broken)) } else { self.0.handler(node, context) }
    }

    fn toolbox(&self, context: &Context) -> Box<dyn Toolbox> {
        self.0.toolbox(context)
    }

    fn check_role(&self, plugin: &str, role: Role) -> Result<(), String> {
        self.0.check_role(plugin, role)
    }

    fn attempter(&self, node: &Node, context: &Context) -> Result<Attempter, String> {
        self.0.attempter(node, context)
    }
}

fn faulty(once: bool) -> Simulation {
    let folder = Folder::with_config(
        "sources.fails = { file = 'in', to = 'sound' }
        queues = { a.to = 'panics', b.to = 'sound' }
        sinks = { panics.file = 'a.txt', sound.file = 'b.txt' }",
    );
    let setup = if once { folder.setup().once() } else { folder.setup() };
    let (mut plan, options) = setup.plan().unwrap();
    plan.factory = Arc::new(Faulty(plan.factory));
    Simulation::on(Store::open(&folder.path("data")).unwrap(), (plan, options), folder, 0)
}

#[test]
fn a_panic_or_a_sources_final_fault_halts_its_node_alone() {
    let mut host = faulty(false);
    for queue in ["a", "b"] {
        let put = host.host.queue(queue).put("x");
        host.wait(put).unwrap();
        host.settle();
    }
    assert_eq!(host.folder.lines("b.txt"), ["x"]);
    let status = host.host.status();
    let nodes = host.wait(status).unwrap().nodes;
    let halted = nodes.iter().filter(|node| node.state == NodeState::Halted);
    let halted = Vec::from_iter(halted.map(|it| (&*it.name, it.held, it.mend.as_deref().unwrap())));
    assert_eq!(halted, [("fails", 0, "host reload"), ("panics", 1, "host reload")]);
    host.assert_balanced();
}

#[test]
fn a_run_that_is_to_end_still_ends_with_the_error() {
    let mut host = faulty(true);
    host.settle();
    assert!(
        matches!(host.summary().unwrap().end, End::Failed(it) if it.to_string().contains("gone for good"))
    );
}

#[test]
fn a_sink_that_fails_to_start_behind_needs_goes_on_after_a_reload() {
    let server = crate::support::endpoint::Endpoint::closed().serve(|_, _| (200, String::new()));
    let folder = Folder::with_config(&server.fill(
        r#"plugins.connect = { path = "@connect", config.url = "URL", allow.http = "ADDRESS" }
        retries.up.plugin = "connect"
        queues.q.to = "out"
        sinks.out = { file = "out/a.txt", needs = "up" }"#,
    ));
    folder.write("out", "a file, where the sink wants a folder");
    let mut host = folder.serve();
    host.wait_for_stderr("it has halted");
    folder.run(&["queue", "put", "q", "x"]).ok();
    std::fs::remove_file(folder.path("out")).unwrap();
    folder.run(&["reload"]).ok();
    eventually("the delivery", || (folder.lines("out/a.txt") == ["x"]).then_some(()));
}
