//! Takes the settings out of a document.
//!
//! Each kind of node has one function, and the keys that it asks for are the keys that it allows.
//! A setting that is wrong is reported and left at its default, so that the rest is still checked.

mod conveyor;
mod ends;
mod http;
mod jq;
mod nats;
mod plugins;
mod routes;
mod singleton;
mod sql;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use toml::de::DeValue;

pub(super) use self::http::MAX_CONNECTIONS;
pub(super) use conveyor::default_ready;
pub(super) use ends::{GLOB_FIX, glob};
pub(super) use nats::{MAX_PARTITIONS, MAX_REPLICAS};
use plugins::Plugins;
pub(super) use plugins::json;
pub(super) use work::{MAX_BUFFER, MAX_FETCH, MAX_QUEUE};

use super::{Graph, Inspect, Kind, Location, Node, check, resolve};
use crate::settings::Secret;
use crate::settings::value::{Table, Value};

pub(super) const TOP_LEVEL_KEYS: [&str; 3] = ["data", "listen", "token"];
const MAX_NAME_BYTES: usize = 200;
/// The most of anything that is counted: parts, builds, tries, remembered ids.
pub(super) const MAX_COUNT: u64 = 4_000_000_000;

/// A kind of node, as the file knows it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Sources,
    Stages,
    Conveyors,
    Queues,
    Loopers,
    Sinks,
    Retries,
}

impl Section {
    const ALL: [Self; 7] = [
        Self::Sources,
        Self::Stages,
        Self::Conveyors,
        Self::Queues,
        Self::Loopers,
        Self::Sinks,
        Self::Retries,
    ];

    /// Its key, and what one of its nodes is called.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Sources => ("sources", "source"),
            Self::Stages => ("stages", "stage"),
            Self::Conveyors => ("conveyors", "conveyor"),
            Self::Queues => ("queues", "queue"),
            Self::Loopers => ("loopers", "looper"),
            Self::Sinks => ("sinks", "sink"),
            Self::Retries => ("retries", "retry"),
        }
    }

    fn noun(self) -> &'static str {
        self.words().1
    }
}

pub(super) struct Reader<'a> {
    base: &'a Path,
    pub plugins: Plugins<'a>,
    declared: BTreeMap<&'a str, (Section, Value<'a>)>,
    queue_workers: Vec<(&'a str, usize)>,
    /// The nodes that set `workers`, or can have only one.
    settled_workers: BTreeSet<&'a str>,
    /// Whether some route was wrong or missing, and so is not in the graph.
    pub lost_route: bool,
    /// Whether the config has a `[cluster]`.
    is_clustered: bool,
    /// The zone in which templates write a time.
    zone: jiff::tz::TimeZone,
}

pub(super) fn graph<'a>(root: Value<'a>, base: &'a Path, inspect: Inspect) -> Graph {
    root.table(|root| top_level(root, base, inspect)).unwrap_or_default()
}

pub(super) fn location(root: Value, base: &Path) -> Location {
    let value = root.child("data");
    if let Some(value) = value.filter(|value| stores_nothing(*value)) {
        value.report("this config has no data folder", "name one, or find the host with `--url`");
    }
    Location { data: data(value, base).unwrap_or_default() }
}

fn top_level<'a>(root: &mut Table<'a>, base: &'a Path, inspect: Inspect) -> Graph {
    let [data_value, listen, token] = TOP_LEVEL_KEYS.map(|key| root.get(key));
    if let (Some(listen), None) = (listen, token)
        && data_value.is_some_and(stores_nothing)
    {
        listen.report_key(
            "with `data = false` there is nowhere to keep a token for the API",
            r#"add `token = "${HOST_TOKEN}"`"#,
        );
    }
    let mut reader = Reader {
        base,
        plugins: Plugins::read(named_tables(root, "plugins"), base, inspect),
        declared: BTreeMap::new(),
        queue_workers: Vec::new(),
        settled_workers: BTreeSet::new(),
        lost_route: false,
        is_clustered: root.value.child("cluster").is_some(),
        zone: root
            .read("zone", |value| value.parsed(parse_zone))
            .unwrap_or(jiff::tz::TimeZone::UTC),
    };
    let nodes = reader.nodes(root);
    let mut graph = Graph {
        data: data(data_value, base),
        listen: listen.and_then(|value| value.parsed(parse_address)),
        token: token.and_then(read_token),
        plugins: std::mem::take(&mut reader.plugins.specs),
        nodes,
        cluster: root.read("cluster", |value| value.table(|table| nats::cluster(table, base))),
    };
    reader.plugins.check_grants();
    check::check(&graph, &reader);
    resolve::share_conveyor_fields(&mut graph);
    resolve::share_queue_workers(&mut graph, &reader.queue_workers, &reader.settled_workers);
    graph
}

impl<'a> Reader<'a> {
    /// The table that declares a node.
    pub fn declaration(&self, name: &str) -> Option<Value<'a>> {
        self.declared.get(name).map(|(_, value)| *value)
    }

    /// Every node, in the order of the file.
    fn nodes(&mut self, root: &mut Table<'a>) -> Vec<Node> {
        let mut declarations = Vec::new();
        for section in Section::ALL {
            let tables = named_tables(root, section.words().0);
            declarations.extend(tables.into_iter().map(|value| (section, value)));
        }
        declarations.sort_by_key(|(_, value)| value.key_span().start);
        // Names come first, since a node may send to one that is declared after it.
        declarations.retain(|&(section, value)| {
            let (first, _) = *self.declared.entry(value.key).or_insert((section, value));
            if first != section {
                value.report_key(
                    format!("`{}` is already the name of a {}", value.key, first.noun()),
                    "rename one; nodes of all kinds share one set of names",
                );
                self.lost_route = true;
            }
            first == section
        });
        let read = |(section, value): (Section, Value<'a>)| value.table(|t| self.node(section, t));
        declarations.into_iter().filter_map(read).collect()
    }

    fn node(&mut self, section: Section, table: &mut Table<'a>) -> Node {
        let can_share = matches!(section, Section::Conveyors | Section::Queues);
        let shared = can_share && table.read("shared", Value::flag) == Some(true);
        let kind = match section {
            Section::Sources => Kind::Source(self.source(table)),
            Section::Stages => Kind::Stage(self.stage(table)),
            Section::Conveyors => Kind::Conveyor(self.conveyor(table, shared)),
            Section::Queues => Kind::Queue(self.queue(table)),
            Section::Loopers => Kind::Looper(self.looper(table)),
            Section::Sinks => Kind::Sink(self.sink(table)),
            Section::Retries => Kind::Retry(self.retry(table)),
        };
        let (to, scrap) = (self.to(table, &kind), self.scrap(table, &kind));
        let was = table.read("was", |value| match value.text()? {
            name if is_name(&name) => Some(name),
            _ => value.invalid(name_rule()),
        });
        let singleton = !can_share && self.singleton(table, &kind);
        Node { name: table.value.key.to_owned(), kind, to, scrap, shared, singleton, was }
    }
}

/// The tables `[section.NAME]`.
fn named_tables<'a>(root: &mut Table<'a>, section: &'static str) -> Vec<Value<'a>> {
    let Some(value) = root.get(section) else { return Vec::new() };
    let form = format!("`[{section}.NAME]`, with the settings below it");
    if !value.raw().is_table() {
        return value.mistyped(&form).unwrap_or_default();
    }
    let (tables, strays): (Vec<_>, Vec<_>) =
        value.children().into_iter().partition(|child| child.raw().is_table());
    if let Some(stray) = strays.first() {
        let cause = format!("`{section}.{}` is not a table", stray.key);
        stray.report_key(cause, format!("write {form}"));
    }
    for table in tables.iter().filter(|table| !is_name(table.key)) {
        table.report_key("this cannot be a name", name_rule());
    }
    tables
}

fn name_rule() -> String {
    format!("use 1 to {MAX_NAME_BYTES} bytes, without `/`, control characters or a leading `.`")
}

pub(super) fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with('.')
        && !name.contains(|c: char| c == '/' || c.is_control())
}

fn stores_nothing(data: Value) -> bool {
    data.raw().as_bool() == Some(false)
}

fn data(value: Option<Value>, base: &Path) -> Option<PathBuf> {
    let Some(value) = value else { return Some(base.join("data")) };
    match value.raw() {
        DeValue::String(_) => value.path(base),
        DeValue::Boolean(false) => None,
        _ => value.invalid("write a folder's path in quotes, or false to store nothing"),
    }
}

fn parse_address(text: &str) -> Result<std::net::SocketAddr, String> {
    text.parse().map_err(|_| r#"write an IP address and a port, such as "127.0.0.1:8640""#.into())
}

fn parse_zone(name: &str) -> Result<jiff::tz::TimeZone, String> {
    let fix = r#"write a name from the system's time zone database, such as "Europe/London""#;
    jiff::tz::TimeZone::get(name).map_err(|_| fix.into())
}

fn read_token(value: Value) -> Option<Secret> {
    let token = value.text()?;
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return value.invalid("use ASCII with no space or line break, since it goes in a header");
    }
    Some(Secret(token))
}
