//! Settings that a node takes from its neighbours.

use std::collections::{BTreeMap, BTreeSet};

use super::topology::reach;
use super::{Graph, Kind, LooperSpec, Node, SinkSpec, SourceSpec, StageSpec};

/// Tells each source and plain looper that feeds just one conveyor where its key and label are.
/// A source also learns the key fields of all the conveyors after it.
pub(super) fn share_conveyor_fields(graph: &mut Graph) {
    let mut downstream = BTreeMap::new();
    for (name, after) in graph.conveyors_after() {
        let mut keys = Vec::from_iter(after.into_iter().filter_map(|(_, it)| it.key.clone()));
        keys.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        keys.dedup();
        downstream.insert(name.to_owned(), keys);
    }
    for node in &mut graph.nodes {
        if let Kind::Source(source) = &mut node.kind {
            source.naming.downstream_keys = downstream.remove(&node.name).unwrap_or_default();
        }
    }
    let mut fields = BTreeMap::new();
    for node in &graph.nodes {
        if let Kind::Conveyor(conveyor) = &node.kind {
            fields.insert(node.name.clone(), (conveyor.key.clone(), conveyor.label.clone()));
        }
    }
    for node in &mut graph.nodes {
        let [target] = node.receivers().collect::<Vec<_>>()[..] else { continue };
        // A connector that gives whole records never sees the fields of their elements.
        let sees_fields = node.naming().is_some_and(|naming| naming.each.is_none())
            || node.input().is_some_and(|input| input.caps().applies_each);
        if let Some(fields) = fields.get(target).filter(|_| sees_fields)
            && let Kind::Source(SourceSpec { naming, .. })
            | Kind::Looper(LooperSpec { naming, task_function: None, .. }) = &mut node.kind
        {
            (naming.conveyor_key, naming.conveyor_label) = fields.clone();
        }
    }
}

/// Gives each queue's `workers` to the stages and sinks that its deliveries pass through, unless
/// theirs is `settled`. Behind several queues, the largest wins.
pub(super) fn share_queue_workers(
    graph: &mut Graph,
    queues: &[(&str, usize)],
    settled: &BTreeSet<&str>,
) {
    let nodes = graph.by_name();
    let works = |name: &&str| {
        matches!(nodes.get(name), Some(Node { kind: Kind::Stage(_) | Kind::Sink(_), .. }))
    };
    let next = |name: &str| nodes[name].receivers().filter(works).collect::<Vec<_>>();
    let mut inherited: BTreeMap<String, usize> = BTreeMap::new();
    for &(queue, workers) in queues {
        for name in reach(next(queue), next).into_iter().filter(|name| !settled.contains(name)) {
            let most = inherited.entry(name.to_owned()).or_default();
            *most = workers.max(*most);
        }
    }
    for node in &mut graph.nodes {
        if let Some(&workers) = inherited.get(&node.name)
            && let Kind::Stage(StageSpec { work, .. }) | Kind::Sink(SinkSpec { work, .. }) =
                &mut node.kind
        {
            work.workers = workers;
        }
    }
}
