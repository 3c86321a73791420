//! Which nodes a core has for a graph, the hidden ones included.

use std::sync::Arc;

use super::node::{NodeKind, hidden_name};
use crate::config::{self, Graph, Kind, Route};
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::runtime::Mode;
use crate::runtime::nodes::conveyor::CLOSURES;
use crate::runtime::nodes::pool::PoolMode;
use crate::runtime::remote::leases::proxy_name;
use crate::runtime::remote::relay::relay_name;

/// A node's part in the graph.
#[derive(PartialEq)]
pub(in crate::runtime) enum Part {
    Configured(Arc<config::Node>),
    Hidden(PoolMode),
    /// It stands for this node, which is in another core.
    Elsewhere(Arc<config::Node>),
    /// What a cluster has for this node comes in here.
    Relay(String),
    /// It is in the store alone. What it holds is kept, and only a queue is served.
    Stored,
}

pub(super) fn any_name(owner: &str, output: &str) -> String {
    hidden_name(owner, &format!("any/{output}"))
}

type Parts = Vec<(String, NodeKind, Part)>;

/// A host has the nodes that are not shared, and a partition those that are. Each has a proxy for
/// every other node that it can send to. A singleton is in both.
pub(super) fn parts_of(graph: &Graph, mode: Mode) -> Parts {
    let mut parts = Vec::new();
    for node in &graph.nodes {
        let takes_messages =
            !matches!(node.kind, Kind::Source(_) | Kind::Looper(_) | Kind::Retry(_))
                || leases_tasks(node);
        if mode == Mode::Partition {
            // Another shared node has a proxy too, as its keys are in other partitions.
            let node = sending_to_proxies(node);
            if node.shared {
                add_own(graph, &node, &mut parts);
            } else if node.singleton {
                add_own(graph, &without_workers(&node), &mut parts);
            }
            if takes_messages {
                parts.push((proxy_name(&node.name), NodeKind::Sink, Part::Elsewhere(node.into())));
            }
        } else if node.shared {
            parts.push((node.name.clone(), NodeKind::Sink, Part::Elsewhere(node.clone().into())));
        } else {
            add_own(graph, node, &mut parts);
            if takes_messages && graph.cluster.is_some() {
                parts.push((
                    relay_name(&node.name),
                    NodeKind::Queue,
                    Part::Relay(node.name.clone()),
                ));
            }
        }
    }
    parts
}

/// Whether it is a shared looper whose tasks must come back to a host for its task function.
fn leases_tasks(node: &config::Node) -> bool {
    node.singleton && matches!(&node.kind, Kind::Looper(it) if it.task_function.is_some())
}

/// A partition's half of a singleton.
fn without_workers(node: &config::Node) -> config::Node {
    let mut node = node.clone();
    if let Kind::Looper(looper) = &mut node.kind
        && looper.task_function.take().is_some()
    {
        node.to = [(DEFAULT_OUTPUT.into(), Route::Each(vec![proxy_name(&node.name)]))].into();
    }
    node
}

fn sending_to_proxies(node: &config::Node) -> config::Node {
    let mut node = node.clone();
    let targets = node.to.values_mut().flat_map(|(Route::Each(nodes) | Route::Any(nodes))| nodes);
    targets.chain(&mut node.scrap).for_each(|name| *name = proxy_name(name));
    node
}

fn add_own(graph: &Graph, node: &config::Node, parts: &mut Parts) {
    let kind = NodeKind::of(&node.kind);
    parts.push((node.name.clone(), kind, Part::Configured(Arc::new(node.clone()))));
    if kind == NodeKind::Conveyor {
        parts.push((
            hidden_name(&node.name, CLOSURES),
            NodeKind::Sink,
            Part::Hidden(PoolMode::Closures),
        ));
    }
    for (output, route) in &node.to {
        if let Route::Any(targets) = route {
            let buffer = |name: &String| match &graph.node(name)?.kind {
                Kind::Stage(config::StageSpec { work, .. })
                | Kind::Sink(config::SinkSpec { work, .. }) => Some(work.buffer),
                _ => None,
            };
            let mode = PoolMode::Any {
                targets: targets.clone(),
                buffer: targets.iter().filter_map(buffer).min(),
            };
            parts.push((any_name(&node.name, output), NodeKind::Stage, Part::Hidden(mode)));
        }
    }
}
