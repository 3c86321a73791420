//! Metrics, health and readiness.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use futures_util::future::try_join_all;
use rustix::process::Signal;

use super::{HALTING, typed, wait_until};
use crate::support::process::{installed, output_of};
use crate::support::{Folder, Http, Running, root};

/// Each series, with its value.
fn scrape(http: &Http) -> BTreeMap<String, f64> {
    let text = http.get("/metrics").is(200).text();
    let samples = text.lines().filter(|line| !line.starts_with('#'));
    let samples = samples.map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

/// A host with a halt, an open build, and a queue whose name needs escaping.
fn busy(folder: &Folder) -> Running {
    let host = folder.serve();
    folder.run_with(&["queue", "put", "outbox"], "fine\nerror\n").ok();
    typed(folder, r#"host queue put 'a"b\c' x"#).ok();
    typed(folder, "host conveyor part orders --applied --id 7 x").ok();
    wait_until(folder, "outbox", |node| node.halted == 1);
    host
}

#[test]
fn metrics_need_the_token_and_count_from_the_hosts_start() {
    let folder = Folder::with_config(HALTING);
    let host = busy(&folder);
    host.tcp().token(None).get("/metrics").is(401);
    for _ in 0..2 {
        let metrics = scrape(&host.tcp());
        for (series, value) in [
            (r#"millrace_received_total{kind="queue",node="outbox"}"#, 2.0),
            (r#"millrace_halted{kind="queue",node="outbox"}"#, 1.0),
            (r#"millrace_errors_total{kind="stage",node="erp"}"#, 1.0),
            (r#"millrace_open_builds{kind="conveyor",node="orders"}"#, 1.0),
            (r#"millrace_backlog{kind="queue",node="a\"b\\c"}"#, 1.0),
            ("millrace_disk_full", 0.0),
        ] {
            assert_eq!(metrics.get(series), Some(&value), "{series} in {metrics:#?}");
        }
        assert!(metrics[r#"millrace_oldest_age_seconds{kind="queue",node="outbox"}"#] > 0.0);
        typed(&folder, "host reload").ok();
    }
    host.kill();
    let metrics = scrape(&folder.serve().tcp());
    assert_eq!(metrics[r#"millrace_received_total{kind="queue",node="outbox"}"#], 0.0);
    assert_eq!(metrics[r#"millrace_backlog{kind="queue",node="outbox"}"#], 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_queues_that_come_and_go_make_no_more_series_and_no_counter_falls() {
    let folder = Folder::with_config("queues.configured = {}");
    let host = folder.setup().start().await.unwrap();
    let _server = millrace::api::serve(&host).await.unwrap();
    let http = Http::socket(folder.path("data/host.sock"));
    let queues = |range: std::ops::Range<u32>| range.map(|it| host.queue(&format!("q{it}")));
    try_join_all(queues(0..10_000).map(|queue| queue.put("x"))).await.unwrap();
    let before = tokio::task::block_in_place(|| scrape(&http));
    assert!(before.len() < 2000, "{}", before.len());
    let other = |name| format!(r#"millrace_{name}{{kind="queue",node="(other queues)"}}"#);
    assert_eq!((before[&other("backlog")], before[&other("received_total")]), (9900.0, 9900.0));

    for number in 50..150 {
        let delete = http.request("DELETE", &format!("/v1/queues/q{number}?force=true"));
        tokio::task::block_in_place(|| delete.send().is(200));
    }
    try_join_all(queues(10_000..10_010).map(|queue| queue.put("x"))).await.unwrap();
    let after = tokio::task::block_in_place(|| scrape(&http));
    assert!(after.keys().all(|series| before.contains_key(series)));
    assert_eq!((after[&other("backlog")], after[&other("received_total")]), (9860.0, 9910.0));
    host.stop().await.unwrap();
}

#[test]
fn deliveries_and_commits_have_histograms_from_the_start() {
    let folder = Folder::with_config("queues.q.to = 'out'\nsinks.out.file = 'out.txt'");
    let host = folder.serve();
    let sink = |series: &str, bucket: &str| {
        let series = format!(r#"millrace_{series}{{kind="sink",node="out"{bucket}}}"#);
        scrape(&host.socket())[&series]
    };
    assert_eq!([sink("delivery_seconds_count", ""), sink("scraps_total", "")], [0.0, 0.0]);
    typed(&folder, "host queue mark-error q").ok();
    folder.run_with(&["queue", "put", "q"], "a\nb\n").ok();
    std::thread::sleep(std::time::Duration::from_millis(300));
    typed(&folder, "host queue resolve-error q").ok();
    wait_until(&folder, "out", |node| node.books.passed == 2);
    let within = |seconds| sink("delivery_seconds_bucket", &format!(r#",le="{seconds}""#));
    assert_eq!(["0.25", "600", "+Inf"].map(within), [0.0, 2.0, 2.0]);
    assert!(sink("delivery_seconds_sum", "") >= 0.6);
    assert!(scrape(&host.socket())["millrace_commit_seconds_count"] >= 3.0);
}

/// A piece of scrap comes between two scrapes, before the first, and before the first of a new run.
/// Each `instance` is one case, and has a sample a minute.
const ALERT_TESTS: &str = r#"
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'millrace_scraps_total{instance="between"}', values: "0x55 1x10" }
      - { series: 'millrace_scraps_total{instance="first"}', values: "_x55 1x10" }
      - { series: 'millrace_scraps_total{instance="restarted"}', values: "1x65" }
      - { series: 'millrace_start_time_seconds{instance="restarted"}', values: "0x55 3360x10" }
      - { series: 'millrace_scraps_total{instance="long ago"}', values: "1x65" }
      - { series: 'millrace_start_time_seconds{instance="long ago"}', values: "0x65" }
      - { series: 'millrace_paused{instance="stays", kind="sink"}', values: "0x45 1x20" }
      - { series: 'millrace_paused{instance="briefly", kind="sink"}', values: "0x57 1x8" }
    alert_rule_test:
      - eval_time: 60m
        alertname: Scrap
        exp_alerts:
          - exp_labels: { instance: between }
          - exp_labels: { instance: first }
          - exp_labels: { instance: restarted }
      - eval_time: 60m
        alertname: SinkPaused
        exp_alerts:
          - exp_labels: { instance: stays, kind: sink }
"#;

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_the_manuals_alerts() {
    let promtool = installed("debian-install", &["prometheus", "prometheus"]).join("promtool");
    let folder = Folder::with_config(&format!("{HALTING}sinks.out.stdout = true"));
    let check = |what: &str, text: &str| {
        let mut command = Command::new(&promtool);
        command.arg("check").args(what.split(' ')).current_dir(folder.root());
        let mut running = Running::start(command.stdin(Stdio::piped()).stderr(Stdio::piped()));
        running.write(text);
        running.wait()
    };
    let metrics = busy(&folder).tcp().get("/metrics").is(200).text();
    check("metrics", &metrics).ok();
    check("metrics", &metrics.replace("_total", "")).exits(3);

    let manual = std::fs::read_to_string(root().join("docs/operations.md")).unwrap();
    let rules = manual.split("```yaml\n").find(|block| block.starts_with("groups:")).unwrap();
    folder.write("alerts.yaml", rules.split("```").next().unwrap());
    check("rules alerts.yaml", "").ok();
    folder.write("test.yaml", ALERT_TESTS);
    output_of(
        Command::new(&promtool).args(["test", "rules", "test.yaml"]).current_dir(folder.root()),
    );
    let words = manual.split(|char: char| !char.is_ascii_lowercase() && char != '_');
    for name in words.filter(|word| word.starts_with("millrace_")) {
        assert!(metrics.contains(&format!("# TYPE {name}")), "{name}");
    }
}

#[test]
fn a_halt_leaves_the_host_ready_and_a_stop_does_not() {
    let folder = Folder::with_config(HALTING);
    let mut host = folder.spawn(&["run", "--grace=10m"]).serving();
    typed(&folder, "host queue mark-error outbox").ok();
    typed(&folder, "host conveyor part orders --applied --id 7 x").ok();
    let stranger = host.tcp().token(None);
    stranger.get("/healthz?ready=true").is(200);
    host.signal(Signal::TERM);
    host.wait_for_stderr("to finish");
    stranger.get("/healthz").is(200);
    assert_eq!(stranger.get("/healthz?ready=true").is(503).text(), "the host is stopping\n");
}
