//! Metrics, health and readiness.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use futures_util::future::try_join_all;
use rustix::process::Signal;

use super::{HALTING, typed, wait_until};
use crate::support::process::installed;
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
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_the_manuals_alerts() {
    let promtool = installed("debian-install", &["prometheus", "prometheus"]).join("promtool");
    let folder = Folder::with_config(HALTING);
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
