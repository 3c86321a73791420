//! `/metrics`, which is the status and a few timings in Prometheus's format.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::Extension;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus::proto::{self, MetricFamily, MetricType};
use prometheus::{GaugeVec, IntCounter, IntCounterVec, Opts, Registry, TEXT_FORMAT, TextEncoder};
use tokio::sync::Mutex;
use utoipa_axum::routes;

use super::access::Need;
use super::refusal::Replied;
use super::routes::Routes;
use crate::client::requests::{GetMeasurements, GetStatus, Measurements, PROXY_SUFFIX, now};
use crate::engine::histogram::{BOUNDS, Histogram};
use crate::{
    Client, ClusterStatus, DiskStatus, Error, NodeKind, NodeState, NodeStatus, PartitionState,
    Status,
};

/// How many queues that are not in the config get series of their own, in a process's whole life.
const MAX_NAMED_QUEUES: usize = 100;
/// What the rest are added up under.
const OTHER_QUEUES: &str = "(other queues)";
const NODE_LABELS: [&str; 2] = ["node", "kind"];

/// A name, its help, and a node's value.
type Series<T> = (&'static str, &'static str, fn(&NodeStatus) -> T);

const COUNTERS: [Series<u64>; 9] = [
    ("received_total", "Messages that came in.", |it| it.books.received),
    ("passed_total", "Messages sent on, delivered, taken or built.", |it| it.books.passed),
    ("scrapped_total", "Messages that became scrap.", |it| it.books.scrapped),
    ("duplicates_total", "Messages that had come before.", |it| it.books.duplicates),
    ("ignored_total", "Messages whose failure was ignored.", |it| it.books.ignored),
    ("emitted_total", "Outputs and products made.", |it| it.books.emitted),
    ("scraps_total", "Pieces of scrap made, of which a build is one.", |it| it.books.scraps),
    ("scrap_expired_total", "Pieces of scrap deleted for their age.", |it| it.scrap_expired),
    ("errors_total", "Attempts and fetches that failed.", |it| it.errors),
];

const GAUGES: [Series<Option<u64>>; 7] = [
    ("held", "Messages held, the parts of open builds included.", |it| Some(it.held)),
    ("backlog", "Messages in the inbox or the queue.", |it| Some(it.backlog)),
    ("failing", "Messages that have failed and are still held.", |it| Some(it.failing as u64)),
    ("scrap", "Pieces of scrap kept.", |it| Some(it.scrap)),
    ("open_builds", "Builds that are open.", |it| it.open_builds.map(|open| open as u64)),
    ("halted", "1 while it waits for someone to act.", |it| is(it, &[NodeState::Halted])),
    ("paused", "1 while it is paused, suspended or waiting for a retry.", |it| {
        is(it, &[NodeState::Paused, NodeState::Suspended, NodeState::Waiting])
    }),
];

fn is(node: &NodeStatus, states: &[NodeState]) -> Option<u64> {
    Some(states.contains(&node.state).into())
}

fn disk_gauges(disk: &DiskStatus) -> [(&'static str, &'static str, u64); 3] {
    [
        ("store_bytes", "The size of the store.", disk.store_bytes),
        ("disk_free_bytes", "The free space on the store's disk.", disk.free_bytes),
        ("disk_full", "1 while the disk is too full for more input.", disk.full.into()),
    ]
}

fn cluster_gauges(cluster: &ClusterStatus) -> [(&'static str, &'static str, u64); 3] {
    let ClusterStatus { hosts, partitions, .. } = cluster;
    let down = partitions.iter().filter(|it| it.state != PartitionState::Working).count();
    let lag = partitions.iter().map(|it| it.lag).sum();
    [
        ("cluster_hosts", "Hosts that have a lease.", hosts.len() as u64),
        ("cluster_partitions_down", "Partitions that are not working.", down as u64),
        ("cluster_lag", "Entries of the logs that no owner has applied yet.", lag),
    ]
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("millrace")
}

/// The library's own histograms take one value at a time, which a sink's rate could not afford.
fn histograms<'a>(
    name: &str,
    help: &str,
    all: impl IntoIterator<Item = (Option<&'a str>, &'a Histogram)>,
) -> MetricFamily {
    let seconds = |micros: u128| micros as f64 / 1e6;
    let metrics = all.into_iter().map(|(sink, Histogram { counts, sum_micros, .. })| {
        let buckets = BOUNDS.iter().enumerate().map(|(index, &bound)| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(seconds(bound.into()));
            bucket.set_cumulative_count(counts[..=index].iter().sum());
            bucket
        });
        let labels = sink.into_iter().flat_map(|sink| [("kind", "sink"), ("node", sink)]).map(
            |(name, value)| {
                let mut label = proto::LabelPair::default();
                label.set_name(name.to_owned());
                label.set_value(value.to_owned());
                label
            },
        );
        let (mut histogram, mut metric) = (proto::Histogram::default(), proto::Metric::default());
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(counts.iter().sum());
        histogram.set_sample_sum(seconds(*sum_micros));
        metric.set_label(labels.collect());
        metric.set_histogram(histogram);
        metric
    });
    let mut family = MetricFamily::default();
    family.set_name(options(name, help).fq_name());
    family.set_help(help.to_owned());
    family.set_field_type(MetricType::HISTOGRAM);
    family.set_metric(metrics.collect());
    family
}

/// What lasts from scrape to scrape. A counter grows by what each node has added since the last,
/// so it never falls, even when a queue is deleted or takes a message back.
struct Metrics {
    counters: Vec<IntCounterVec>,
    counted: HashMap<String, [u64; COUNTERS.len()]>,
    named_queues: HashSet<String>,
    /// In seconds since 1970.
    started: f64,
}

impl Metrics {
    fn new() -> Self {
        let counter = |(name, help, _): &Series<u64>| {
            IntCounterVec::new(options(name, help), &NODE_LABELS).expect("its names are valid")
        };
        let (counted, named_queues) = Default::default();
        Self {
            counters: COUNTERS.iter().map(counter).collect(),
            counted,
            named_queues,
            started: now() as f64 / 1000.0,
        }
    }

    fn label<'a>(&mut self, node: &'a NodeStatus) -> &'a str {
        let named = &mut self.named_queues;
        let is_named = node.configured
            || node.kind != NodeKind::Queue
            || named.contains(&node.name)
            || (named.len() < MAX_NAMED_QUEUES && named.insert(node.name.clone()));
        if is_named { &node.name } else { OTHER_QUEUES }
    }

    fn render(&mut self, status: &Status, measured: &Measurements) -> prometheus::Result<String> {
        let registry = Registry::new();
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            let gauge = GaugeVec::new(options(name, help), labels)?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        self.counters.iter().try_for_each(|it| registry.register(Box::new(it.clone())))?;
        let gauges = GAUGES.iter().map(|(name, help, _)| gauge(name, help, &NODE_LABELS));
        let gauges = gauges.collect::<Result<Vec<_>, _>>()?;
        let ages = gauge("oldest_age_seconds", "The age of the backlog's head.", &NODE_LABELS)?;
        let earlier = std::mem::take(&mut self.counted);
        let proxies = earlier.iter().filter(|(name, _)| name.ends_with(PROXY_SUFFIX));
        self.counted.extend(proxies.map(|(name, counts)| (name.clone(), *counts)));
        for node in &status.nodes {
            let labels = [self.label(node), &node.kind.to_string()];
            let mut counts = COUNTERS.map(|(.., count)| count(node));
            let before = earlier.get(&node.name).copied().unwrap_or_default();
            if node.shared {
                // While a partition moves, its counts are left out, and they must not count twice.
                counts = std::array::from_fn(|at| counts[at].max(before[at]));
            }
            for (counter, (now, before)) in self.counters.iter().zip(counts.iter().zip(before)) {
                counter.with_label_values(&labels).inc_by(now.saturating_sub(before));
            }
            self.counted.insert(node.name.clone(), counts);
            for (gauge, (.., value)) in gauges.iter().zip(GAUGES) {
                value(node).inspect(|&value| gauge.with_label_values(&labels).add(value as f64));
            }
            let age = ages.with_label_values(&labels);
            age.set(age.get().max(status.age_at(node).unwrap_or_default().as_secs_f64()));
        }
        gauge("build_info", "Always 1.", &["version"])?
            .with_label_values(&[&status.version])
            .set(1.0);
        let of_disk = status.disk.iter().flat_map(disk_gauges);
        for (name, help, value) in of_disk.chain(status.cluster.iter().flat_map(cluster_gauges)) {
            gauge(name, help, &[])?.with_label_values::<&str>(&[]).set(value as f64);
        }
        gauge("start_time_seconds", "When the counters were at zero.", &[])?
            .with_label_values::<&str>(&[])
            .set(self.started);
        let dropped =
            IntCounter::with_opts(options("spans_dropped_total", "Spans that no collector took."))?;
        dropped.inc_by(measured.spans_dropped);
        registry.register(Box::new(dropped))?;
        let mut families = registry.gather();
        let commits = [(None, &measured.commit_times)];
        families.push(histograms(
            "commit_seconds",
            "The time that a commit takes to be on disk.",
            commits,
        ));
        if !measured.delivery_times.is_empty() {
            let sinks = measured.delivery_times.iter().map(|(sink, times)| (Some(&**sink), times));
            families.push(histograms(
                "delivery_seconds",
                "From entering the host until a sink has delivered.",
                sinks,
            ));
        }
        TextEncoder::new().encode_to_string(&families)
    }
}

pub fn routes() -> Routes {
    Routes::default()
        .add(Need::Metrics, routes!(metrics))
        .sharing(Arc::new(Mutex::new(Metrics::new())))
}

/// Each node's counts and state, for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String)))]
async fn metrics(host: Client, Extension(metrics): Extension<Arc<Mutex<Metrics>>>) -> Replied {
    // Scrapes take turns, or one with an older status would make the next count twice.
    let mut metrics = metrics.lock().await;
    // After a crash the stored books can be behind the last scrape, which would read as a reset.
    let status = host.send(GetStatus { this_run: true, ..GetStatus::default() }).await?;
    let text =
        metrics.render(&status, &host.send(GetMeasurements).await?).map_err(Error::failed)?;
    Ok(([(header::CONTENT_TYPE, format!("{TEXT_FORMAT}; charset=utf-8"))], text).into_response())
}
