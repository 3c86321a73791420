//! The scrap settings of the whole host.

use std::time::Duration;

use millrace::message::Reason;

use crate::support::traffic::*;
use crate::support::{Folder, Simulation};

const DAY: Duration = Duration::from_secs(86_400);

fn reasons(host: &mut Simulation) -> Vec<(String, Reason)> {
    let mut all = Vec::from_iter(
        host.wait(host.host.scrap().list()).unwrap().into_iter().map(|it| (it.0, it.1.reason)),
    );
    all.sort();
    all
}

#[test]
fn the_default_route_is_for_nodes_without_their_own_and_not_for_those_on_it() {
    let stage = |name: &str, more: &str| {
        format!(
            "queues.{name}-in = {{ to = '{name}', on_failure = 'scrap' }}\nstages.{name} = {{ jq = 'error', {more} to = [] }}\n"
        )
    };
    let mut host = Simulation::new(&format!(
        "scrap.to = ['alerts', 'broken-in']\nqueues.alerts = {{}}\nqueues.own = {{}}\n{}{}{}{}",
        stage("plain", ""),
        stage("special", "scrap = 'own',"),
        stage("quiet", "scrap = [],"),
        stage("broken", ""),
    ));
    for name in ["plain", "special", "quiet", "broken"] {
        put(&mut host, &format!("{name}-in"), ["1"]);
    }
    host.settle();
    let alerts = drain(&mut host, "alerts");
    assert!(alerts.len() == 1 && alerts[0].contains(r#""node":"plain""#), "{alerts:?}");
    assert_eq!(size(&mut host, "own"), 1);
    assert_eq!(reasons(&mut host).len(), 5);
}

#[test]
fn scrap_expires_only_with_keep_by_its_own_age_and_is_counted() {
    let config = "queues.in = { to = 'step', on_failure = 'scrap' }\nstages.step = { jq = 'error', to = [] }";
    let mut host = Simulation::new(config);
    put(&mut host, "in", ["1"]);
    host.settle();
    host.advance(400 * DAY);
    assert_eq!(node(&mut host, "step").scrap, 1);

    let mut host = Simulation::new(&format!("scrap.keep = '30d'\n{config}"));
    // More than one step's worth.
    put(&mut host, "in", vec![format!("\"{}\"", "x".repeat(100_000)); 60]);
    host.settle();
    host.advance(20 * DAY);
    put(&mut host, "in", ["1"]);
    host.settle();
    host.advance(9 * DAY);
    assert_eq!(node(&mut host, "step").scrap, 61);
    host.advance(2 * DAY);
    let step = node(&mut host, "step");
    assert_eq!((step.scrap, step.scrap_expired), (1, 60));
    host.advance(20 * DAY);
    assert_eq!(node(&mut host, "step").scrap_expired, 61);
    crash(&mut host);
    assert_eq!(reasons(&mut host), []);
    host.assert_balanced();
}

#[test]
fn expiry_is_logged_and_passes_over_what_waits_to_be_mended() {
    let folder = Folder::with_config(
        r#"scrap.keep = "1s"
           sources.in = { file = "in/*", key = "k", to = "check" }
           stages.check = { jq = 'if .bad then error else . end', to = "c" }
           conveyors.c = { ready = "end-of-file", to = "out" }
           queues = { out = {}, other = { to = "fails", on_failure = "scrap" } }
           stages.fails = { jq = "error", to = [] }"#,
    );
    folder.write("in/a.jsonl", "{\"k\":1}\n{\"k\":1,\"bad\":true}\n");
    folder.write("in/b.xlsx", "no workbook");
    let mut host = folder.serve();
    let kept = || {
        let pieces = folder.run(&["scrap", "list", "--json"]).stdout;
        let reason = |line: &str| {
            serde_json::from_str::<serde_json::Value>(line).unwrap()["reason"].to_string()
        };
        let mut reasons = Vec::from_iter(pieces.lines().map(reason));
        reasons.sort();
        reasons.concat()
    };
    let waiting = r#""failed""incomplete""unreadable""#;
    crate::support::eventually("the scrap", || (kept() == waiting).then_some(()));
    folder.run(&["queue", "put", "other", "1"]).ok();
    host.wait_for_stderr(r#"is deleted node="fails" count=1"#);
    assert_eq!(kept(), waiting);
    assert_says(
        host.socket().get("/metrics").text(),
        r#"scrap_expired_total{kind="stage",node="fails"} 1"#,
    );
}
