//! The `schedule` source.

use std::collections::BTreeSet;
use std::path::Path;

use jiff::Timestamp;

use super::json;
use crate::support::endpoint::Endpoint;
use crate::support::{Cluster, Folder, eventually};

/// The scheduled time of a message, in milliseconds.
fn time_of(value: &str) -> i64 {
    json(value)["time"].as_str().unwrap().parse::<Timestamp>().unwrap().as_millisecond()
}

fn runs(folder: &Folder) -> Vec<i64> {
    let text = std::fs::read_to_string(folder.path("out.jsonl")).unwrap_or_default();
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(time_of).collect()
}

/// Waits for a run that is scheduled after this call.
fn await_new_run(runs: impl Fn() -> Vec<i64>) {
    let now = Timestamp::now().as_millisecond();
    eventually("a new run", || runs().into_iter().find(|run| *run > now));
}

#[test]
fn each_run_is_made_once_across_kills_and_a_rename() {
    let folder = Folder::with_config("");
    for name in ["tick", "tick", "renamed"] {
        folder.configure(&format!(
            "sources.{name} = {{ every = '50ms', missed = 'all', to = 'out' }}
             sinks.out.file = 'out.jsonl'"
        ));
        let host = folder.serve();
        await_new_run(|| runs(&folder));
        host.kill();
    }
    folder.run(&["run", "--once"]).ok();
    let runs = runs(&folder);
    assert_eq!(runs[0] % 50, 0);
    assert!(runs.len() >= 3 && runs.windows(2).all(|pair| pair[1] - pair[0] == 50), "{runs:?}");
}

#[test]
fn between_its_runs_it_holds_no_deadline() {
    let folder = Folder::with_config(
        "sources.leap = { schedule = '0 0 29 2 *', zone = 'Asia/Tokyo', to = 'builds' }
         sources.tick = { every = '50ms', to = 'builds' }
         conveyors.builds = { key = 'time', ttl = '20ms', on_timeout = 'emit', to = 'out' }
         sinks.out.file = 'out.jsonl'",
    );
    let host = folder.serve();
    let timed_out = || std::fs::metadata(folder.path("out.jsonl")).ok().filter(|it| it.len() > 0);
    eventually("a build that has timed out", timed_out);
    host.stop().ok();
}

#[test]
fn in_a_cluster_it_is_shared_by_default() {
    let is_shared = |top: &str, setting: &str| {
        let text = format!("{top}\n[sources.tick]\nevery = '1m'\nto = []\n{setting}");
        let graph = millrace::config::parse(&text, "host.toml", Path::new("/"), &|_| Ok(vec![]));
        graph.unwrap().nodes[0].singleton
    };
    let cluster = "cluster = { nats = 'nats://127.0.0.1', name = 'orders' }";
    assert!(is_shared(cluster, ""));
    assert!(!is_shared(cluster, "shared = false"));
    assert!(!is_shared("", ""));
}

#[test]
#[ignore = "needs nats-server"]
fn another_host_goes_on_when_the_one_that_runs_it_dies() {
    let erp = Endpoint::with_status(|_, _| 200);
    let config = erp.fill(
        "sources.tick = { every = '200ms', missed = 'all', to = 'erp' }
        sinks.erp = { http = 'URL', workers = 1 }
        [cluster]\nlease = '2s'\npartitions = 2",
    );
    let runs = || Vec::from_iter(erp.bodies().iter().map(|body| time_of(body)));
    let mut cluster = Cluster::start(1, 2, &config);
    await_new_run(runs);
    let runner = eventually("a host to run it", || {
        let status = cluster.http(cluster.members.keys().next()?).get("/v1/status").json();
        let mut hosts = status["cluster"]["hosts"].as_array()?.iter();
        Some(hosts.find(|host| host["sources"].is_array())?["name"].as_str()?.to_owned())
    });
    cluster.members.remove(&runner);
    await_new_run(runs);
    drop(cluster);

    // A delivery that the kill cut short is repeated, with the same id.
    let times = Vec::from_iter(BTreeSet::from_iter(runs()));
    assert_eq!(BTreeSet::from_iter(erp.deliveries()).len(), times.len());
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] == 200), "{times:?}");
}
