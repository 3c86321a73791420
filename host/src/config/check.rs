//! The rules that concern more than one node.

mod files;
mod overlap;
mod replies;
mod sharing;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use super::read::{Reader, default_ready};
use super::topology::{Feeders, cycles, reach};
use super::{Graph, Kind, Logic, Node, Route, StageSpec};
use crate::connector::{Resource, glob};
use crate::engine::roles::Role;
use crate::engine::settings::Ready;

const WITHOUT_END: &str = r#"use another rule, or `idle` with `on_timeout = "emit"`"#;

pub(super) fn check(graph: &Graph, reader: &Reader) {
    let checker = Checker { graph, nodes: graph.by_name(), feeders: Feeders::new(graph), reader };
    checker.one_reader_of_stdin();
    checker.one_client_of_a_session();
    checker.sink_files();
    checker.removed_files();
    checker.sink_roles();
    checker.http_sources();
    checker.replies();
    checker.ports();
    checker.endless_sources();
    checker.shared_nodes();
    checker.former_names();
    checker.cycles_pass_through_queues();
    checker.needs_form_no_circle();
    // With a route left out, a node may only seem to have no source.
    if !reader.lost_route {
        checker.input_can_end();
        checker.files_can_end();
    }
}

struct Checker<'a> {
    graph: &'a Graph,
    nodes: BTreeMap<&'a str, &'a Node>,
    feeders: Feeders<'a>,
    reader: &'a Reader<'a>,
}

impl<'a> Checker<'a> {
    fn report(&self, node: &str, key: &str, cause: String, fix: &str) {
        if let Some(table) = self.reader.declaration(node) {
            table.child(key).unwrap_or(table).report_key(cause, fix);
        }
    }

    /// What each node's connector uses, with the node's name.
    fn resources(&self) -> impl Iterator<Item = (&'a str, Resource<'a>)> {
        let nodes = self.graph.nodes.iter();
        nodes.flat_map(|node| node.resources().into_iter().map(|it| (node.name.as_str(), it)))
    }

    fn one_reader_of_stdin(&self) {
        let mut readers = self.resources().filter(|(_, resource)| *resource == Resource::Stdin);
        let Some((first, _)) = readers.next() else { return };
        for (name, _) in readers {
            let cause = format!("`{first}` and `{name}` both read standard input");
            self.report(
                name,
                "stdin",
                cause,
                "keep one source, and list several nodes in its `to`",
            );
        }
    }

    fn one_client_of_a_session(&self) {
        let mut clients = BTreeMap::new();
        for (node, resource) in self.resources() {
            if let Resource::Session { server, key, name } = resource
                && let Some(other) = clients.insert((server, name), node)
            {
                let cause = format!("`{other}` and `{node}` have the same `{key}` at one server");
                self.report(node, key, cause, "give each its own, or they displace each other");
            }
        }
    }

    /// No two sinks write one file, and no source reads what it causes to be written.
    fn sink_files(&self) {
        let mut writers: BTreeMap<PathBuf, &str> = BTreeMap::new();
        for (name, resource) in self.resources() {
            let path = match resource {
                Resource::WriteFile(path) => tidy(path),
                Resource::WriteFiles { base, template } => tidy(&base.join(template)),
                _ => continue,
            };
            if let Some(other) = writers.insert(path, name) {
                let cause = format!("`{other}` and `{name}` write the same file");
                self.report(name, "file", cause, "keep one sink; many nodes can send to it");
            }
        }
        for (source, resource) in self.resources() {
            let Resource::ReadFiles { base, globs } = resource else { continue };
            let base = PathBuf::from(globset::escape(&base.to_string_lossy()));
            let patterns = globs.iter().map(|pattern| tidy(&base.join(pattern)));
            for pattern in patterns.filter_map(|pattern| glob(&pattern.to_string_lossy()).ok()) {
                let Ok(matcher) = globset::GlobSet::new([pattern]) else { continue };
                for (_, sink) in writers.iter().filter(|(path, _)| matcher.is_match(path)) {
                    if self.feeders.upstream_of(sink).contains(source) {
                        let cause = format!("`{source}` would read back what `{sink}` writes");
                        self.report(sink, "file", cause, "write where the source does not look");
                    }
                }
            }
        }
    }

    fn sink_roles(&self) {
        for node in &self.graph.nodes {
            let messages = node.receivers().map(|sink| (sink, "messages", Role::ResultConsumer));
            let scrap = node.scrap.iter().map(|sink| (sink.as_str(), "scrap", Role::ScrapConsumer));
            for (sink, what, role) in messages.chain(scrap) {
                if let Some(receiver) = self.nodes.get(sink)
                    && let [Resource::Plugin(plugin)] = receiver.resources()[..]
                    && self.reader.plugins.lacks(plugin, &[Role::Stage, role])
                {
                    let cause = format!(
                        "`{sink}` gets the {what} of `{}`, but its plugin exports neither \
                         `{role}` nor `stage`",
                        node.name
                    );
                    self.report(sink, "plugin", cause, "use a plugin that exports one of them");
                }
            }
        }
    }

    fn http_sources(&self) {
        let (mut places, mut ports) = (BTreeMap::new(), BTreeMap::new());
        for (node, spec) in self.graph.http_sources() {
            let name = &node.name;
            let (first, tls) = *ports.entry(spec.address).or_insert((name, &spec.tls));
            if *tls != spec.tls {
                let cause =
                    format!("`{first}` and `{name}` have the same address, and not the same `tls`");
                self.report(name, "tls", cause, "give both the same, or one of them another port");
            }
            if let Some(other) = places.insert((spec.address, &spec.path), name) {
                let cause = format!("`{other}` and `{name}` have the same address and path");
                self.report(name, "http", cause, "give each source a path of its own");
            }
            let feeds_a_conveyor = match node.receivers().collect::<Vec<_>>()[..] {
                [only] => {
                    matches!(self.nodes.get(only).map(|it| &it.kind), Some(Kind::Conveyor(_)))
                        && node.to.values().all(|route| matches!(route, Route::Each(_)))
                }
                _ => false,
            };
            if spec.wait.is_some() && !feeds_a_conveyor && !self.reader.lost_route {
                let cause = format!("`{name}` has no one product to wait for");
                self.report(name, "wait", cause, "set `to` to a single conveyor, or remove `wait`");
            }
        }
    }

    fn ports(&self) {
        let Some(api) = self.graph.listen.filter(|api| api.port() != 0) else { return };
        for (name, resource) in self.resources() {
            if matches!(resource, Resource::Port(address) if address.port() == api.port()) {
                let cause = format!("`{name}` has the port of the API");
                self.report(
                    name,
                    "http",
                    cause,
                    "use another, so that senders cannot reach the API",
                );
            }
        }
    }

    fn cycles(&self, next: impl Fn(&'a Node) -> Vec<&'a str>) -> Vec<Vec<&'a str>> {
        let names = self.graph.nodes.iter().map(|node| node.name.as_str());
        cycles(names, |name| self.nodes.get(name).map(|node| next(node)).unwrap_or_default())
    }

    fn cycles_pass_through_queues(&self) {
        let next = |node: &'a Node| match node.kind {
            Kind::Queue(_) => Vec::new(),
            _ => node.targets().collect(),
        };
        for cycle in self.cycles(next) {
            let (first, last) = (cycle[0], cycle[cycle.len() - 1]);
            let by_to = self.nodes[last].receivers().any(|name| name == first);
            let cause = format!("this cycle has no queue: {} -> {first}", cycle.join(" -> "));
            let fix = "put a queue on it, or its nodes could wait for each other for ever";
            self.report(last, if by_to { "to" } else { "scrap" }, cause, fix);
        }
    }

    fn needs_form_no_circle(&self) {
        for cycle in self.cycles(|node| node.needs().iter().map(String::as_str).collect()) {
            let cause = format!("`needs` runs in a circle: {} -> {}", cycle.join(" -> "), cycle[0]);
            self.report(cycle[cycle.len() - 1], "needs", cause, "let one of them start first");
        }
    }

    /// The nodes that `origins` lead to, and those themselves.
    fn fed_by(&self, origins: impl Iterator<Item = &'a Node>) -> BTreeSet<&'a str> {
        reach(origins.map(|node| node.name.as_str()).collect(), |name| {
            self.nodes.get(name).map(|node| node.targets().collect()).unwrap_or_default()
        })
    }

    /// The setting that has a node wait for the end of input. A default does not count.
    fn end_setting(&self, node: &Node) -> Option<&'static str> {
        match &node.kind {
            Kind::Conveyor(conveyor) => (conveyor.ready != default_ready(false)
                && conveyor.ready.mentions(&Ready::EndOfInput))
            .then_some("ready"),
            Kind::Stage(StageSpec { logic: Logic::Plugin(plugin), .. }) => {
                self.reader.plugins.exports(plugin, Role::Finish).then_some("plugin")
            }
            _ => None,
        }
    }

    /// Whatever waits for the end of input has a node upstream that can raise it.
    fn input_can_end(&self) {
        let origins = self.graph.nodes.iter();
        let fed =
            self.fed_by(origins.filter(|it| matches!(it.kind, Kind::Source(_) | Kind::Looper(_))));
        for node in self.graph.nodes.iter().filter(|it| !it.shared && !fed.contains(&*it.name)) {
            let Some(key) = self.end_setting(node) else { continue };
            let fix = match key {
                "ready" => "send a source to it, or use another rule, `ttl` or `idle`",
                _ => "send a source to it, so that its `finish` hook can run",
            };
            let cause = format!(
                "`{}` waits for the end of input, but no source or looper is upstream of it",
                node.name
            );
            self.report(&node.name, key, cause, fix);
        }
    }

    /// A conveyor that waits for the ends of files gets parts that come straight from some.
    fn files_can_end(&self) {
        let readers = self.graph.nodes.iter().filter(|node| node.reads_files());
        let keeps_files = |node: &&&Node| {
            !matches!(node.kind, Kind::Conveyor(_)) && self.end_setting(node).is_none()
        };
        let fed = reach(readers.map(|node| node.name.as_str()).collect(), |name| {
            self.nodes.get(name).filter(keeps_files).iter().flat_map(|it| it.receivers()).collect()
        });
        for Node { name, kind, shared, .. } in &self.graph.nodes {
            if !matches!(kind, Kind::Conveyor(it) if it.ready.mentions(&Ready::EndOfFile)) {
                continue;
            }
            let but = match fed.contains(&**name) {
                _ if *shared => "is shared, so its owners cannot see the files",
                true => continue,
                false => "gets no part straight from a file, or through stages and queues",
            };
            let cause = format!("`{name}` waits for the end of a file, but {but}");
            self.report(name, "ready", cause, WITHOUT_END);
        }
    }

    /// What a name held can go to only one node.
    fn former_names(&self) {
        let mut heirs = BTreeMap::new();
        for node @ Node { name, was, .. } in &self.graph.nodes {
            let Some(was) = was else { continue };
            let (cause, fix) = if self.nodes.contains_key(&**was) {
                (format!("`{was}` is still in the config"), "name a node that has left it")
            } else if let Some(other) = heirs.insert(was, name) {
                (format!("`{other}` and `{name}` both take over from `{was}`"), "keep one `was`")
            } else if node.shared && matches!(node.kind, Kind::Queue(_)) {
                let cause = "the name of a shared queue decides its partition".to_owned();
                (cause, "empty the queue under its old name, and remove `was`")
            } else {
                continue;
            };
            self.report(name, "was", cause, fix);
        }
    }

    /// HTTP and NATS sources acknowledge what they take, and never raise the end of input.
    fn endless_sources(&self) {
        let mut reported = BTreeSet::new();
        for source in &self.graph.nodes {
            let Some(protocol) = source.endless() else { continue };
            if self.graph.data.is_none() {
                let name = &source.name;
                let cause =
                    format!("with `data = false`, `{name}` could lose what it acknowledges");
                self.report(name, &protocol.to_lowercase(), cause, "remove `data = false`");
            }
            for name in self.fed_by([source].into_iter()) {
                let key = self.nodes.get(name).and_then(|node| self.end_setting(node));
                let Some(key) = key.filter(|_| reported.insert(name)) else { continue };
                let fix = match key {
                    "ready" => WITHOUT_END,
                    _ => "its `finish` hook would never run; gather with a conveyor",
                };
                let cause = format!(
                    "`{name}` waits for the end of input, but the {protocol} source `{}` has no end",
                    source.name
                );
                self.report(name, key, cause, fix);
            }
        }
    }
}

/// The path without `.` and `..`, so that two spellings of it compare equal.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => _ = tidy.pop(),
            _ => tidy.push(component),
        }
    }
    tidy
}
