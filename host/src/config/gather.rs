//! Which conveyor gathers each split, and what the stages between the two must count.
//!
//! Splits and gathers pair as brackets do: a conveyor gathers the nearest split before it.

use std::collections::{BTreeMap, BTreeSet};

use super::read::Reader;
use super::{Graph, Kind, Logic, Node, Route, StageSpec};
use crate::connector::Copier;
use crate::engine::pipeline::GATHER_OUTPUT;
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::settings::Counting;

type Names<'a> = BTreeSet<&'a str>;

impl Node {
    /// Whether it is a stage with `split`, or makes the copies for `all`.
    pub fn splits(&self) -> bool {
        match &self.kind {
            Kind::Stage(StageSpec { logic: Logic::Jq(spec), .. }) => spec.split.is_some(),
            _ => self.is_copier(),
        }
    }

    fn is_copier(&self) -> bool {
        matches!(&self.kind, Kind::Stage(StageSpec { logic: Logic::Connector(stage), .. })
            if stage.downcast::<Copier>().is_some())
    }

    /// Whether it is a conveyor with `ready = "split"`.
    pub fn gathers(&self) -> bool {
        self.conveyor().is_some_and(|settings| settings.gathers())
    }
}

/// For each node, the conveyors that would gather an element that is sent to it.
pub struct Gatherers<'a>(BTreeMap<&'a str, Names<'a>>);

impl<'a> Gatherers<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let gathers = graph.nodes.iter().filter(|node| node.gathers());
        let mut found = Self(gathers.map(|it| (&*it.name, Names::from([&*it.name]))).collect());
        let nodes = graph.by_name();
        // Cycles need several rounds. Nodes mostly send to later ones, so few do.
        let mut has_grown = !found.0.is_empty();
        while std::mem::take(&mut has_grown) {
            for node in graph.nodes.iter().rev() {
                let mut next = match &node.kind {
                    Kind::Stage(_) | Kind::Queue(_) => found.after(node),
                    _ => continue,
                };
                if node.splits() {
                    // An element that is split again goes on as the product of that split.
                    next = next.iter().flat_map(|inner| found.after(nodes[inner])).collect();
                }
                let known = found.0.entry(&node.name).or_default();
                has_grown |= !next.is_subset(known);
                known.append(&mut next);
            }
        }
        found
    }

    /// The conveyor that gathers an element which is sent to the node `name`.
    pub fn at(&self, name: &str) -> Option<&'a str> {
        self.0.get(name)?.first().copied()
    }

    /// Those that gather what a node sends.
    pub fn after(&self, node: &Node) -> Names<'a> {
        node.receivers().filter_map(|name| self.0.get(name)).flatten().copied().collect()
    }
}

pub(super) fn plan(graph: &mut Graph, reader: &Reader) {
    let gatherers = Gatherers::new(graph);
    let (nodes, mut countings) = (graph.by_name(), BTreeMap::new());
    let between = Planner { nodes: &nodes, gatherers: &gatherers, reader }.check(graph);
    for node in between.into_iter().filter(|node| matches!(node.kind, Kind::Stage(_))) {
        let Some(conveyor) = gatherers.after(node).pop_first() else { continue };
        let outputs = |has: &dyn Fn(&[String]) -> bool| {
            node.to.iter().filter(|it| has(it.1.targets())).map(|it| it.0.clone()).collect()
        };
        let leads = |nodes: &[String]| nodes.iter().any(|name| gatherers.at(name).is_some());
        let counting = Counting {
            splits: node.splits(),
            gathered: outputs(&leads),
            // A branch of `all` that can never arrive is not waited for.
            dropped: outputs(&|nodes| nodes.is_empty() || (node.is_copier() && !leads(nodes))),
            awaited_for: nodes[conveyor]
                .conveyor()
                .filter(|it| it.is_best_effort() && !node.splits())
                .and_then(|it| it.ttl.or(it.idle)),
        };
        countings.insert(node.name.clone(), (conveyor.to_owned(), counting));
    }
    for node in &mut graph.nodes {
        if let Kind::Stage(stage) = &mut node.kind
            && let Some((conveyor, counting)) = countings.remove(&node.name)
        {
            stage.work.counting = Some(counting);
            node.to.insert(GATHER_OUTPUT.to_owned(), Route::Each(vec![conveyor]));
        }
    }
}

struct Planner<'a, 'r> {
    nodes: &'r BTreeMap<&'a str, &'a Node>,
    gatherers: &'r Gatherers<'a>,
    reader: &'r Reader<'r>,
}

impl<'a> Planner<'a, '_> {
    /// Reports what could not be counted. Returns the splits, and the nodes that their elements pass.
    fn check(&self, graph: &'a Graph) -> Vec<&'a Node> {
        let splits =
            graph.nodes.iter().filter(|it| it.splits() && !self.gatherers.after(it).is_empty());
        let gathered = Names::from_iter(splits.clone().flat_map(|it| self.gatherers.after(it)));
        let on_way = |name: &&str| self.gatherers.at(name).is_some();
        let next = |name: &str| self.nodes[name].receivers().filter(on_way).collect();
        let between = super::reach(splits.map(|it| &*it.name).collect(), next);
        let between = Vec::from_iter(between.into_iter().map(|name| self.nodes[name]));
        between.iter().for_each(|node| self.check_between(node));
        for node in graph.nodes.iter().filter(|node| node.gathers()) {
            let name = &node.name;
            if node.shared {
                let cause = format!("`{name}` gathers splits, which are each made on one host");
                self.report(node, "shared", cause, "remove `shared`");
            } else if !gathered.contains(&**name) && !self.reader.lost_route {
                let cause = format!("`{name}` gathers splits, but none leads to it");
                let fix = "put `split` or `to = { all = [...] }` before it, with only stages and \
                           queues between; each conveyor gathers the nearest one";
                self.report(node, "ready", cause, fix);
            }
        }
        between
    }

    fn check_between(&self, node: &Node) {
        let (name, mut conveyors) = (&node.name, self.gatherers.after(node).into_iter());
        let Some(conveyor) = conveyors.next() else { return };
        if let Some(other) = conveyors.next() {
            let cause =
                format!("what `{name}` sends could be gathered by `{conveyor}` or by `{other}`");
            return self.report(node, "to", cause, "let each split, and its stages, lead to one");
        }
        for route in node.to.values() {
            let targets = route.targets();
            let leading = targets.iter().filter(|it| self.gatherers.at(it).is_some()).count();
            let (cause, fix) = match route {
                Route::Each(_) if leading > 1 => (
                    format!("`{conveyor}` would get each element of `{name}` by several ways"),
                    "a list is a chain of one message; write `{ all = [...] }`, and gather that too",
                ),
                Route::Any(_) if leading > 0 && leading < targets.len() => (
                    format!("only some of these nodes lead to `{conveyor}`"),
                    "lead all of them there",
                ),
                _ => continue,
            };
            self.report(node, "to", cause, fix);
        }
        match &node.kind {
            Kind::Stage(StageSpec { logic: Logic::Plugin(plugin), .. })
                if self.reader.holds_state(plugin).is_some() =>
            {
                let cause = format!("`{conveyor}` cannot count what a `finish` hook emits");
                self.report(node, "plugin", cause, "put this stage before the split, or after it");
            }
            Kind::Queue(queue) if queue.dedupe.is_some() => {
                let cause = format!("`{conveyor}` would wait for the elements that `{name}` drops");
                self.report(node, "dedupe", cause, "drop duplicates before the split");
            }
            _ => {}
        }
    }

    fn report(&self, node: &Node, key: &str, cause: String, fix: &str) {
        if let Some(table) = self.reader.declaration(&node.name) {
            table.child(key).unwrap_or(table).report_key(cause, fix);
        }
    }
}

/// The name of the stage that makes the copies for an output. No name that a user gives has a `/`.
pub(super) fn copier_name(owner: &str, output: &str) -> String {
    match output {
        DEFAULT_OUTPUT => format!("{owner}/all"),
        _ => format!("{owner}/{output}/all"),
    }
}

/// The node that a copier serves, if `name` is that of one.
pub fn owner_of_copier(name: &str) -> Option<&str> {
    name.strip_suffix("/all")?.split('/').next()
}
