//! Takes the settings out of a document.
//!
//! Each kind of node has its lists of keys, and one function that reads them.
//! A setting that is wrong is reported and left at its default, so that the rest is still checked.

mod api;
mod cluster;
mod conveyor;
mod ends;
mod naming;
mod plugins;
mod routes;
mod scrap;
mod singleton;
mod stage;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use toml::de::DeValue;

use api::{API_KEYS, parse_address};
use conveyor::CONVEYOR_KEYS;
pub(super) use conveyor::{RULE, default_ready};
use naming::{NAMING_KEYS, SHAPING_KEYS};
use plugins::Plugins;
pub(super) use plugins::json;
use routes::{NEEDS_KEYS, SCRAP_KEYS, TO_KEYS};
use scrap::HOST_SCRAP_KEYS;
use singleton::SINGLETON_KEYS;
use stage::{STAGE_KEYS, STATE_KEYS};
use work::{LOOPER_KEYS, QUEUE_KEYS, RETRY_KEYS, WORK_KEYS};

use super::{Graph, Inspect, Kind, Location, Node, check, gather, resolve};
use crate::connector::http::call::auth::{self, Logins};
use crate::connector::{self, SCHEDULE_KEYS, SCHEDULE_NAME};
use crate::net::otlp::{OtlpSpec, TRACING_KEYS};
use crate::settings::common::{LIMITS_KEYS, REMEMBER_KEYS, bearer_token, parse_zone};
use crate::settings::value::{Table, Value};
use crate::settings::{Group, Key, Keys, Secret, Shape, Vocabulary, keys};

const MAX_NAME_BYTES: usize = 200;

pub(super) static CONFIG: LazyLock<Vocabulary> = LazyLock::new(|| {
    let root = Shape::Groups(|| {
        Group::common(&[TOP_LEVEL_KEYS, API_KEYS, HOST_SCRAP_KEYS, TRACING_KEYS, TABLES])
    });
    Vocabulary { root, top_level: TOP_LEVEL_KEYS, keys: root.all_keys() }
});

keys! { TOP_LEVEL_KEYS:
    pub(super) INCLUDE: () = Key::raw("include", Shape::TEXTS)
        .doc("The paths or globs of [further files](#several-files) of the config.");
    pub(super) DATA: () = Key::raw("data", Shape::Either(&[Shape::Text, Shape::False])).unset(r#"`"data"`"#)
        .doc("The data folder. `false` stores nothing.");
    LISTEN: SocketAddr = Key::parsed("listen", parse_address)
        .doc("The IP address and port of the [HTTP API](http.md) and the [dashboard](operations.md#the-dashboard).");
    TOKEN: Secret = Key::new("token", Shape::Text, bearer_token).secret()
        .unset("made, and kept in the data folder")
        .doc("The bearer token that opens the whole API.");
    ZONE: TimeZone = Key::parsed("zone", parse_zone).unset("UTC")
        .doc(r#"The time zone in which templates write a time, such as `"Europe/London"`."#);
}

keys! { TABLES:
    PLUGINS: () = Key::raw("plugins", Shape::Map(&Shape::Groups(plugins::groups)))
        .doc("WASM components, by name.");
    AUTH: () = Key::raw("auth", Shape::Map(&Shape::Groups(|| Group::common(&[auth::settings::AUTH_KEYS]))))
        .doc("[Logins](calls.md#logins) for HTTP calls, by name.");
    SOURCES: () = Key::raw("sources", Shape::Map(&Shape::Groups(|| Section::Sources.groups())))
        .doc("Nodes that bring messages in.");
    STAGES: () = Key::raw("stages", Shape::Map(&Shape::Groups(|| Section::Stages.groups())))
        .doc("Nodes that turn each message into any number.");
    CONVEYORS: () = Key::raw("conveyors", Shape::Map(&Shape::Groups(|| Section::Conveyors.groups())))
        .doc("Nodes that assemble parts by key into products.");
    QUEUES: () = Key::raw("queues", Shape::Map(&Shape::Groups(|| Section::Queues.groups())))
        .doc("Nodes that keep messages in order until they are delivered or taken.");
    LOOPERS: () = Key::raw("loopers", Shape::Map(&Shape::Groups(|| Section::Loopers.groups())))
        .doc("Nodes that pull tasks as there is room for them.");
    SINKS: () = Key::raw("sinks", Shape::Map(&Shape::Groups(|| Section::Sinks.groups())))
        .doc("Nodes that deliver messages.");
    RETRIES: () = Key::raw("retries", Shape::Map(&Shape::Groups(|| Section::Retries.groups())))
        .doc("Attempts that are made until one succeeds, and that nodes can wait for with `needs`.");
    CLUSTER: () = Key::raw("cluster", Shape::Groups(cluster::groups))
        .doc("The hosts that share each node that has `shared = true`.");
}

keys! { SHARED_KEYS:
    SHARED: bool = Key::flag("shared").default("false")
        .doc("It is one node for all the hosts of the [cluster](#cluster).");
}

keys! { WAS_KEYS:
    WAS: String = Key::new("was", Shape::Text, former_name)
        .doc("The name that the node had before. It takes over what that name held.");
}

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
            Self::Sources => (SOURCES.name(), "source"),
            Self::Stages => (STAGES.name(), "stage"),
            Self::Conveyors => (CONVEYORS.name(), "conveyor"),
            Self::Queues => (QUEUES.name(), "queue"),
            Self::Loopers => (LOOPERS.name(), "looper"),
            Self::Sinks => (SINKS.name(), "sink"),
            Self::Retries => (RETRIES.name(), "retry"),
        }
    }

    fn noun(self) -> &'static str {
        self.words().1
    }

    /// The keys that its nodes have, whatever their connector.
    fn common_keys(self) -> Vec<Keys> {
        let own: &[Keys] = match self {
            Self::Sources => {
                &[NAMING_KEYS, SHAPING_KEYS, REMEMBER_KEYS, SINGLETON_KEYS, NEEDS_KEYS, TO_KEYS]
            }
            Self::Stages => &[STAGE_KEYS, STATE_KEYS, LIMITS_KEYS, WORK_KEYS, NEEDS_KEYS, TO_KEYS],
            Self::Conveyors => &[CONVEYOR_KEYS, REMEMBER_KEYS, SHARED_KEYS, TO_KEYS],
            Self::Queues => &[QUEUE_KEYS, NAMING_KEYS, REMEMBER_KEYS, SHARED_KEYS, TO_KEYS],
            Self::Loopers => &[
                LOOPER_KEYS,
                NAMING_KEYS,
                SHAPING_KEYS,
                REMEMBER_KEYS,
                SINGLETON_KEYS,
                WORK_KEYS,
                NEEDS_KEYS,
                TO_KEYS,
            ],
            Self::Sinks => &[WORK_KEYS, NEEDS_KEYS],
            Self::Retries => return vec![RETRY_KEYS, NEEDS_KEYS, WAS_KEYS],
        };
        [own, &[SCRAP_KEYS, WAS_KEYS]].concat()
    }

    fn groups(self) -> Vec<Group> {
        let connectors = match self {
            Self::Sources => ends::groups(connector::SOURCES),
            Self::Loopers => {
                [ends::groups(connector::LOOPERS), Group::common(&[SCHEDULE_NAME, SCHEDULE_KEYS])]
                    .concat()
            }
            Self::Sinks => ends::groups(connector::SINKS),
            Self::Stages => ends::groups(connector::STAGES),
            Self::Conveyors | Self::Queues | Self::Retries => Vec::new(),
        };
        [connectors, Group::common(&self.common_keys())].concat()
    }
}

pub(super) struct Reader<'a> {
    base: &'a Path,
    pub plugins: Plugins<'a>,
    declared: BTreeMap<&'a str, (Section, Value<'a>)>,
    queue_workers: Vec<(&'a str, usize)>,
    /// The nodes that set `workers`, or can have only one.
    settled_workers: BTreeSet<&'a str>,
    /// The stages that make the copies for `to = { all = […] }`.
    copiers: Vec<Node>,
    /// Whether some route was wrong or missing, and so is not in the graph.
    pub lost_route: bool,
    /// Whether the config has a `[cluster]`.
    is_clustered: bool,
    /// The zone in which templates write a time.
    zone: TimeZone,
    logins: Logins,
}

pub(super) fn graph<'a>(root: Value<'a>, base: &'a Path, inspect: Inspect) -> Graph {
    root.table(|root| top_level(root, base, inspect)).unwrap_or_default()
}

pub(super) fn location(root: Value, base: &Path) -> Location {
    let value = root.child(DATA.name());
    if let Some(value) = value.filter(|value| stores_nothing(*value)) {
        value.report("this config has no data folder", "name one, or find the host with `--url`");
    }
    Location { data: data(value, base).unwrap_or_default() }
}

fn top_level<'a>(root: &mut Table<'a>, base: &'a Path, inspect: Inspect) -> Graph {
    CONFIG.root.groups().into_iter().for_each(|group| root.allow(group.keys));
    let data_value = DATA.get(root);
    if let (Some(listen), None) = (LISTEN.get(root), TOKEN.get(root))
        && data_value.is_some_and(stores_nothing)
    {
        listen.report_key(
            "with `data = false` there is nowhere to keep a token for the API",
            r#"add `token = "${HOST_TOKEN}"`"#,
        );
    }
    let mut reader = Reader {
        base,
        plugins: Plugins::read(named_tables(root, PLUGINS.name()), base, inspect),
        declared: BTreeMap::new(),
        queue_workers: Vec::new(),
        settled_workers: BTreeSet::new(),
        copiers: Vec::new(),
        lost_route: false,
        is_clustered: CLUSTER.get(root).is_some(),
        zone: ZONE.read(root).unwrap_or(TimeZone::UTC),
        logins: logins(root, base),
    };
    let mut nodes = reader.nodes(root);
    nodes.append(&mut reader.copiers);
    let (listen, token) = (LISTEN.read(root), TOKEN.read(root));
    let mut graph = Graph {
        data: data(data_value, base),
        listen,
        tls: api::tls(root, LISTEN.get(root).zip(listen), base),
        tokens: api::tokens(root, token.as_ref()),
        token,
        keep_scrap: reader.host_scrap(root, &mut nodes),
        tracing: OtlpSpec::read(root, base),
        plugins: std::mem::take(&mut reader.plugins.specs),
        nodes,
        cluster: CLUSTER.get(root).and_then(|it| it.table(|table| cluster::read(table, base))),
    };
    reader.plugins.check_grants();
    check::check(&graph, &reader);
    gather::plan(&mut graph, &reader);
    resolve::share_conveyor_fields(&mut graph);
    resolve::share_queue_workers(&mut graph, &reader.queue_workers, &reader.settled_workers);
    graph
}

impl<'a> Reader<'a> {
    /// The table that declares a node, or the one that a copier serves.
    pub fn declaration(&self, name: &str) -> Option<Value<'a>> {
        self.declared.get(name.split('/').next()?).map(|(_, value)| *value)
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
        section.common_keys().into_iter().for_each(|keys| table.allow(keys));
        let can_share = matches!(section, Section::Conveyors | Section::Queues);
        let shared = can_share && SHARED.read_or_default(table);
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
        let was = WAS.read(table);
        let singleton = !can_share && self.singleton(table, &kind);
        Node { name: table.value.key.to_owned(), kind, to, scrap, shared, singleton, was }
    }
}

fn logins(root: &mut Table, base: &Path) -> Logins {
    let login = |table: Value| {
        (table.key.to_owned(), table.table(|it| auth::settings::read(it, base)).flatten())
    };
    named_tables(root, AUTH.name()).into_iter().map(login).collect()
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

fn former_name(value: Value) -> Option<String> {
    Some(value.text()?).filter(|name| is_name(name)).or_else(|| value.invalid(name_rule()))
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
