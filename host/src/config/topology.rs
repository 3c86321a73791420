//! Questions about the shape of a graph.

use std::collections::{BTreeMap, BTreeSet};

use super::{Graph, Kind, Naming, Node, Route};
use crate::connector::HttpSourceSpec;
use crate::engine::settings::ConveyorSettings;

/// For each node, those that send it messages or scrap.
pub(super) struct Feeders<'a>(BTreeMap<&'a str, Vec<&'a str>>);

impl<'a> Feeders<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let mut feeders = BTreeMap::<_, Vec<_>>::new();
        for node in &graph.nodes {
            node.targets().for_each(|name| feeders.entry(name).or_default().push(&*node.name));
        }
        Self(feeders)
    }

    /// Every node whose messages or scrap can reach `name`, by any number of steps. That includes
    /// `name` itself only if it is on a cycle.
    pub fn upstream_of(&self, name: &str) -> BTreeSet<&'a str> {
        let feeders_of = |name: &str| self.0.get(name).cloned().unwrap_or_default();
        reach(feeders_of(name), feeders_of)
    }
}

impl Graph {
    /// The nodes that the config names, and that messages pass.
    pub fn flow(&self) -> impl Iterator<Item = &Node> {
        let is_named = |node: &&Node| super::owner_of_copier(&node.name).is_none();
        self.nodes.iter().filter(is_named).filter(|node| !matches!(node.kind, Kind::Retry(_)))
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// For one question. To ask many, keep the [`Feeders`].
    pub fn upstream_of(&self, name: &str) -> BTreeSet<&str> {
        Feeders::new(self).upstream_of(name)
    }

    /// The node `name`, and all that its messages or scrap can reach through nodes that `pass` them.
    pub fn reached_from(&self, name: &str, pass: impl Fn(&Node) -> bool) -> Vec<&Node> {
        let next = |name: &str| {
            self.node(name).filter(|node| pass(node)).into_iter().flat_map(Node::targets).collect()
        };
        let reached = reach(self.node(name).map(|node| &*node.name).into_iter().collect(), next);
        self.nodes.iter().filter(|node| reached.contains(&*node.name)).collect()
    }

    /// For each node, the conveyors that its messages can reach, by any number of steps.
    pub fn conveyors_after(&self) -> BTreeMap<&str, Vec<(&Node, &ConveyorSettings)>> {
        let mut senders = BTreeMap::<_, Vec<_>>::new();
        for node in &self.nodes {
            node.receivers().for_each(|name| senders.entry(name).or_default().push(&*node.name));
        }
        let before = |name: &str| senders.get(name).cloned().unwrap_or_default();
        let mut after = BTreeMap::<_, Vec<_>>::new();
        for conveyor @ (node, _) in self.nodes.iter().filter_map(|it| Some((it, it.conveyor()?))) {
            let upstream = reach(before(&node.name), before);
            for name in upstream.into_iter().filter(|name| *name != node.name) {
                after.entry(name).or_default().push(conveyor);
            }
        }
        after
    }

    /// Refuses, for a host that watches files, a conveyor that would end its builds by default
    /// whenever the files are quiet.
    pub fn check_watching(&self) -> Result<(), String> {
        let (feeders, nodes) = (Feeders::new(self), self.by_name());
        for node in self.nodes.iter().filter(|it| it.conveyor().is_some_and(|it| it.implies_end)) {
            let upstream = feeders.upstream_of(&node.name);
            let mut sources = upstream.iter().filter_map(|name| nodes.get(name));
            // With an endless source, the end of input never comes.
            if sources.clone().all(|source| source.endless().is_none())
                && let Some(source) = sources.find(|source| source.reads_files())
            {
                return Err(format!(
                    "the conveyor `{}` has no `ready`, and a pause in the files of `{}` is not the \
                     end of its input. Give it one of:\n  \
                     ready = \"end-of-file\"   when the files that gave a build its parts are read and closed\n  \
                     ready = \"builder\"       when its builder says so\n  \
                     ready = \"end-of-input\"  whenever all the files that are there are read and closed\n  \
                     a count, labels, `ttl` or `idle`\n\
                     or run with `--once`, which takes the files as they are",
                    node.name, source.name
                ));
            }
        }
        Ok(())
    }

    pub fn http_sources(&self) -> impl Iterator<Item = (&Node, &HttpSourceSpec)> {
        self.nodes.iter().filter_map(|node| Some((node, node.http_source()?)))
    }

    pub fn by_name(&self) -> BTreeMap<&str, &Node> {
        self.nodes.iter().map(|node| (node.name.as_str(), node)).collect()
    }
}

impl Node {
    /// The nodes in its `to`, then those in its `scrap`. One that is named twice comes twice.
    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.receivers().chain(self.scrap.iter().map(String::as_str))
    }

    /// The nodes in its `to`.
    pub fn receivers(&self) -> impl Iterator<Item = &str> {
        self.to.values().flat_map(Route::targets).map(String::as_str)
    }

    pub fn conveyor(&self) -> Option<&ConveyorSettings> {
        if let Kind::Conveyor(settings) = &self.kind { Some(settings) } else { None }
    }

    /// How a source or a looper names its messages.
    pub fn naming(&self) -> Option<&Naming> {
        match &self.kind {
            Kind::Source(source) => Some(&source.naming),
            Kind::Looper(looper) => Some(&looper.naming),
            _ => None,
        }
    }

    /// The retries that must succeed before it starts.
    pub fn needs(&self) -> &[String] {
        match &self.kind {
            Kind::Source(source) => &source.needs,
            Kind::Stage(stage) => &stage.work.needs,
            Kind::Looper(looper) => &looper.work.needs,
            Kind::Sink(sink) => &sink.work.needs,
            Kind::Retry(retry) => &retry.needs,
            Kind::Conveyor(_) | Kind::Queue(_) => &[],
        }
    }
}

/// The nodes in `pending`, and all that `next` leads to from them.
pub(crate) fn reach<T: Ord + Copy>(mut pending: Vec<T>, next: impl Fn(T) -> Vec<T>) -> BTreeSet<T> {
    let mut reached = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if reached.insert(name) {
            pending.extend(next(name));
        }
    }
    reached
}

/// Cycles that share no node, each in the order of its steps. There is one if the graph has any.
pub(super) fn cycles<'a>(
    names: impl Iterator<Item = &'a str>,
    next: impl Fn(&str) -> Vec<&'a str>,
) -> Vec<Vec<&'a str>> {
    let (mut cycles, mut seen) = (Vec::new(), BTreeSet::new());
    // A depth-first walk, on a stack of its own so that a long chain cannot overflow the thread's.
    let mut path = vec![("", names.collect::<Vec<_>>().into_iter())];
    let mut depths: BTreeMap<&str, usize> = BTreeMap::new();
    while let Some((name, steps)) = path.last_mut() {
        let Some(step) = steps.next() else {
            depths.remove(name);
            path.pop();
            continue;
        };
        if let Some(&depth) = depths.get(step) {
            let cycle: Vec<&str> = path.drain(depth..).map(|(name, _)| name).collect();
            for name in &cycle {
                depths.remove(name);
            }
            cycles.push(cycle);
        } else if seen.insert(step) {
            depths.insert(step, path.len());
            path.push((step, next(step).into_iter()));
        }
    }
    cycles
}
