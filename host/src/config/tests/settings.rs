//! The values and defaults that reach the graph.

use std::time::Duration;

use super::*;
use crate::connector::{Files, Input};
use crate::engine::settings::*;
use crate::message::field::FieldPath;
use crate::net::nats_client::Login;
use crate::settings::{Secret, parse_duration, parse_size};

fn graph(text: &str) -> Graph {
    read_with_plugins(text).unwrap_or_else(|errors| panic!("{errors}"))
}

/// The settings of the node `$name`, which is a `$kind`.
macro_rules! spec {
    ($graph:expr, $kind:ident, $name:expr) => {
        match $graph.node($name).unwrap().kind.clone() {
            Kind::$kind(spec) => spec,
            other => panic!("{other:?}"),
        }
    };
}

fn field(path: &str) -> Option<FieldPath> {
    Some(FieldPath::new(path))
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn the_top_level_has_a_data_folder_and_no_listener_by_default() {
    let data = Some("/job/data".into());
    assert_eq!(read_alone(""), Ok(Graph { data, ..Graph::default() }));
    let graph = graph("data = false\nlisten = '[::1]:80'\ntoken = 'a${SECRET}$${B}'");
    assert_eq!((graph.data, graph.listen), (None, "[::1]:80".parse().ok()));
    assert_eq!(graph.token.unwrap().0, "ahunter2${B}");
}

#[test]
fn a_plugin_gets_its_config_as_json_and_only_its_grants() {
    let graph = graph(
        "[plugins.p]
         path = 'clean.wasm'
         config = { s = '${SECRET}', n = [0x10, -1_000, 1_0.5], t = { b = true, d = 2020-01-02 } }
         limits = { memory = '64MiB', time = '1m' }
         allow = { http = ['a.test', '[::1]:80'], read = 'in', write = ['/out'], env = ['REGION'] }",
    );
    let PluginSpec { config, limits, allow, .. } = &graph.plugins["p"];
    assert_eq!(config.0, r#"{"s":"hunter2","n":[16,-1000,10.5],"t":{"b":true,"d":"2020-01-02"}}"#);
    assert_eq!(*limits, Limits { memory: 64 << 20, time: seconds(60) });
    let folder = |name: &str, path: &str| vec![Folder { name: name.into(), path: path.into() }];
    let granted = Allow {
        http: vec!["a.test".into(), "[::1]:80".into()],
        read: folder("in", "/job/in"),
        write: folder("/out", "/out"),
        env: vec!["REGION".into()],
    };
    assert_eq!(*allow, granted);
    let plain = &graph.plugins["clean"];
    assert_eq!((plain.config.0.as_str(), &plain.allow), ("{}", &Allow::default()));
}

#[test]
fn every_conveyor_setting_is_read() {
    let graph = graph(
        "[conveyors.c]
         key = 'a.b'
         label = 'type'
         builder = 'invoice'
         ready = 'builder'
         ttl = '15m'
         idle = '30s'
         postpone = true
         on_timeout = 'emit'
         late = 'reopen'
         order = 'priority'
         remember = { time = '1h', count = 5 }
         max_open = 6
         max_parts = 7
         max_bytes = '1KiB'",
    );
    let expected = ConveyorSettings {
        is_strict: false,
        implies_end: false,
        key: field("a.b"),
        label: field("type"),
        builder: Some("invoice".into()),
        ready: Ready::Builder,
        ttl: Some(seconds(900)),
        idle: Some(seconds(30)),
        postpone: true,
        on_timeout: OnTimeout::Emit,
        late: Late::Reopen,
        order: PartOrder::Priority,
        remember: Memory { time: seconds(3600), count: 5 },
        max_open: 6,
        max_parts: 7,
        max_bytes: 1024,
    };
    assert_eq!(spec!(graph, Conveyor, "c"), expected);
}

#[test]
fn the_keys_defaults_are_the_engines() {
    let graph = graph(
        "conveyors.c = { ready = 'never', remember = {} }
         stages.s = { plugin = 'clean', retry = {}, to = [] }",
    );
    let expected = ConveyorSettings { ready: Ready::Any(Vec::new()), ..Default::default() };
    assert_eq!(spec!(graph, Conveyor, "c"), expected);
    assert_eq!(spec!(graph, Stage, "s").work, WorkSettings::default());
}

/// A store has the hashes of these words.
#[test]
fn an_input_keeps_its_identity() {
    for (node, words) in [
        ("sources.x = { file = ['a', '/b']", "/job/a\0/b"),
        ("sources.x = { http = '127.0.0.1:80/a/'", "127.0.0.1:80\0/a"),
        ("sources.x = { nats = 'nats://u:p@a', subject = 's', consumer = 'c'", "a:4222\0\0s"),
        ("sources.x = { plugin = 'sequence'", "sequence"),
        ("loopers.x = { sql = 'sqlite:a.db', table = 't'", "/job/a.db\0t"),
        ("loopers.x = { sql = 'postgres://u:p@db/shop', table = 't'", "db/shop\0t"),
    ] {
        let id = graph(&format!("{node}, to = [] }}")).nodes[0].input_id();
        assert_eq!(id, Some(crate::message::Id::of(words)), "{node}");
    }
}

#[test]
fn connectors_are_equal_only_with_equal_settings() {
    let sinks = ["stdout = true", "file = 'a.csv'", "file = 'a.csv', guard_formulas = false"];
    let sources = ["stdin = true", "file = 'a'", "file = 'a', format = 'csv'"];
    let sinks = sinks.map(|settings| format!("sinks.x = {{ {settings} }}"));
    let sources = sources.map(|settings| format!("sources.x = {{ {settings}, to = [] }}"));
    let texts = [sinks, sources].concat();
    for (one, other) in texts.iter().flat_map(|one| texts.iter().map(move |other| (one, other))) {
        assert_eq!(graph(one) == graph(other), one == other, "{one}\n{other}");
    }
}

#[test]
fn every_form_of_readiness_is_read() {
    use Ready::*;
    let labels = |label: &str| Labels(vec![label.to_owned()]);
    for (setting, expected) in [
        ("", Any(vec![Builder, EndOfInput])),
        ("ttl = '1s'", Builder),
        ("idle = '1s'", Builder),
        ("ready = 'end-of-input'", EndOfInput),
        ("ready = 'always'", All(vec![])),
        ("ready = 'never'", Any(vec![])),
        ("ready.end_label = 'end'", labels("end")),
        ("ready.counts = { a = 2 }", Counts([("a".to_owned(), 2)].into())),
        ("ready.count_from = 'n'", CountFrom(FieldPath::new("n"))),
        ("ready.plugin = 'paid'", Plugin("paid".into())),
        ("ready = { labels = ['a'], count = 3 }", All(vec![labels("a"), Count(3)])),
        (
            "ready.any = [{ count = 3 }, { all = [{ not = { labels = 'a' } }] }]",
            Any(vec![Count(3), All(vec![Not(Box::new(labels("a")))])]),
        ),
    ] {
        let graph =
            graph(&format!("[sources.s]\nstdin = true\nto = 'c'\n[conveyors.c]\n{setting}"));
        assert_eq!(spec!(graph, Conveyor, "c").ready, expected, "{setting}");
    }
}

#[test]
fn only_a_source_that_feeds_just_a_conveyor_reads_its_fields() {
    let graph = graph(
        "sources.one = { file = 'a.csv', to = 'c', as = 'order', delimiter = 'tab' }
         sources.two = { file = 'b.csv', to = ['c', 'q'], key = 'id' }
         conveyors.c = { key = 'no', label = 'type' }
         queues.q = {}",
    );
    let (one, two) = (spec!(graph, Source, "one"), spec!(graph, Source, "two"));
    let (conveyor_key, conveyor_label) = (field("no"), field("type"));
    let label = Some("order".to_owned());
    assert_eq!(
        one.naming,
        Naming { key: None, label, conveyor_key, conveyor_label, ..one.naming.clone() }
    );
    assert_eq!(
        two.naming,
        Naming {
            key: field("id"),
            downstream_keys: vec![field("no").unwrap()],
            ..Naming::default()
        }
    );
    let reading = Reading { delimiter: Some(b'\t'), ..Reading::default() };
    assert_eq!(
        one.input,
        Input::new(Files { base: "/job".into(), globs: vec!["a.csv".into()], reading })
    );
}

#[test]
fn a_queue_lends_its_workers_to_what_it_feeds() {
    let graph = graph(
        "sources.in = { stdin = true, to = 'q' }
         queues.q = { workers = 8, to = 'stage' }
         stages.stage = { plugin = 'clean', to = ['each', 'own', 'file', 'state', 'next'] }
         stages.state = { plugin = 'total', to = [] }
         sinks.each = { file = '{id}.json' }
         sinks.own = { plugin = 'mail', workers = 2 }
         sinks.file = { file = 'all.jsonl' }
         queues.next = { to = 'beyond' }
         sinks.beyond = { plugin = 'mail' }",
    );
    assert_eq!(["stage", "state"].map(|name| spec!(graph, Stage, name).work.workers), [8, 1]);
    let sinks = ["each", "own", "file", "beyond"];
    assert_eq!(sinks.map(|name| spec!(graph, Sink, name).work.workers), [8, 2, 1, 1]);
}

#[test]
fn every_queue_setting_is_read() {
    let graph = graph(
        "queues.plain = {}
         queues.q = { to = 'plain', key = 'k', as = 'l', on_failure = 'scrap', max_messages = 5, max_bytes = '1kB', remember = '1m' }",
    );
    assert_eq!(spec!(graph, Queue, "plain"), QueueSettings::default());
    let expected = QueueSettings {
        dedupe: None,
        key: field("k"),
        label: Some("l".into()),
        on_failure: OnFailure::Scrap,
        max_messages: Some(5),
        max_bytes: Some(1000),
        remember: Memory { time: seconds(60), ..Memory::default() },
    };
    assert_eq!(spec!(graph, Queue, "q"), expected);
}

#[test]
fn working_nodes_share_their_settings_and_only_sinks_default_to_no_order() {
    let graph = graph(
        "stages.plain = { plugin = 'clean', to = 'out' }
         sinks.out = { stdout = true }
         retries.up = { plugin = 'connect' }
         [stages.set]
         plugin = 'clean'
         to = 'out'
         workers = '${FOUR}'
         buffer = 0
         order = 'key'
         retry = { attempts = 'forever', delay = '2m' }
         rate = '5/10s'
         needs = 'up'",
    );
    assert_eq!(spec!(graph, Stage, "plain").work, WorkSettings::default());
    assert_eq!(spec!(graph, Sink, "out").work.order, Order::None);
    let expected = WorkSettings {
        counting: None,
        state: None,
        workers: 4,
        buffer: 0,
        order: Order::Key,
        retry: Policy { attempts: None, delay: seconds(120), max_delay: seconds(120) },
        on_failure: OnFailure::Scrap,
        rate: Some(Rate { count: 5, period: seconds(10) }),
        needs: vec!["up".into()],
    };
    assert_eq!(spec!(graph, Stage, "set").work, expected);
}

#[test]
fn a_named_retry_keeps_its_delay_and_has_no_limit_unless_told() {
    let graph = graph(
        "retries.plain = { plugin = 'connect', delay = '5s' }
         retries.set = { plugin = 'connect', attempts = 3, max_delay = '9s', on_error = 'audit' }",
    );
    let (plain, set) = (spec!(graph, Retry, "plain"), spec!(graph, Retry, "set"));
    assert_eq!(plain.policy, Policy { attempts: None, delay: seconds(5), max_delay: seconds(5) });
    assert_eq!(set.policy, Policy { attempts: Some(3), delay: seconds(1), max_delay: seconds(9) });
    assert_eq!(set.on_error.as_deref(), Some("audit"));
}

#[test]
fn a_loopers_task_function_is_its_task() {
    let graph = graph(
        "loopers.bare = { plugin = 'sequence', to = [] }
         loopers.own = { plugin = 'crawl', task = 'crawl' }
         loopers.named = { plugin = 'crawl', task = 'clean', limit = 5, idle = '2s', on_failure = 'ignore' }",
    );
    let [bare, own, named] = ["bare", "own", "named"].map(|name| spec!(graph, Looper, name));
    let functions = [&bare, &own, &named].map(|looper| looper.task_function.as_deref());
    assert_eq!(functions, [None, Some("crawl"), Some("clean")]);
    assert_eq!(bare.settings, LooperSettings::default());
    assert_eq!(named.settings, LooperSettings { limit: 5, idle: seconds(2) });
    assert_eq!(named.work.on_failure, OnFailure::Ignore);
}

#[test]
fn upstream_follows_messages_and_scrap() {
    let graph = graph("[queues]\na.to = 'b'\nb.scrap = 'c'\nc.to = 'd'\nd.to = 'c'\napart = {}");
    assert_eq!(graph.upstream_of("b"), ["a"].into());
    assert_eq!(graph.upstream_of("c"), ["a", "b", "c", "d"].into());
    assert!(graph.upstream_of("apart").is_empty());
}

#[test]
fn a_command_lines_options_reach_its_nodes() {
    let line = "--plugin clean.wasm --plugin total.wasm --plugin invoice.wasm --key no --workers 3";
    let graph = one_line(&format!("{line} --ttl 1m")).unwrap();
    assert_eq!(graph.data, None);
    assert_eq!(["clean", "total"].map(|name| spec!(graph, Stage, name).work.workers), [3, 1]);
    let conveyor = spec!(graph, Conveyor, "conveyor");
    assert_eq!((conveyor.key, conveyor.ttl), (field("no"), Some(seconds(60))));
    assert_eq!(conveyor.ready, Ready::Any(vec![Ready::Builder, Ready::EndOfInput]));

    let graph = one_line("--plugin paid.wasm --key no --data state").unwrap();
    assert_eq!(graph.data, Some("state".into()));
    assert_eq!(spec!(graph, Conveyor, "conveyor").ready, Ready::Plugin("paid".into()));
    assert_eq!(spec!(graph, Source, "input").naming.conveyor_key, field("no"));
}

#[test]
fn quantities_are_read_as_people_write_them() {
    for (text, millis) in [("0s", 0), ("100ms", 100), ("1.5s", 1500), ("1h 30m", 5_400_000)] {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
    }
    assert_eq!(parse_duration("7 days"), Ok(seconds(7 * 86_400)));
    for text in ["", "5", "-1s", "1s ago", "1 month", "99999d", "soon"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
    for (text, bytes) in [("4096", 4096), ("500kB", 500_000), ("1.5 mib", 3 << 19)] {
        assert_eq!(parse_size(text), Ok(bytes), "{text}");
    }
    for text in ["", "-1", "1,5MB", "big", "99999999999999EiB"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}

#[test]
fn a_cluster_has_defaults_and_hides_its_login() {
    let graph = graph(
        "cluster = { nats = ['nats://ada:${SECRET}@a', 'b:4223, tls://c'], name = 'orders' }\n\
         conveyors.c.shared = true\nqueues.q.shared = true\nqueues.local = {}",
    );
    let cluster = graph.cluster.as_ref().unwrap();
    assert_eq!(cluster.nats.to_string(), "nats://a, nats://b:4223, tls://c");
    let password = Secret(SECRET.into());
    assert_eq!(cluster.nats.login, Login::Password { user: "ada".into(), password });
    assert_eq!((cluster.lease.as_secs(), cluster.replicas, cluster.partitions), (10, None, 16));
    assert_eq!(Vec::from_iter(graph.nodes.iter().map(|node| node.shared)), [true, true, false]);
    assert!(matches!(&graph.nodes[0].kind, Kind::Conveyor(it) if it.ready == Ready::Builder));
    assert!(!format!("{graph:?}").contains(SECRET));
}
