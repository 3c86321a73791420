//! The log, for people and for programs.

use serde_json::Value;

use super::{HALTING, typed};
use crate::support::Folder;
use crate::support::traffic::assert_says;

fn entries(stderr: &str) -> Vec<Value> {
    stderr.lines().map(|line| line.parse().unwrap_or_else(|_| panic!("{line}"))).collect()
}

#[test]
fn in_json_every_line_is_json_and_a_halt_and_scrap_have_their_node_and_key() {
    let folder = Folder::with_config(HALTING);
    let mut host = folder.spawn(&["run", "--log-format", "json"]).serving();
    typed(&folder, "host queue put outbox --key 7 error").ok();
    host.wait_for_stderr("failed for good");
    typed(&folder, "host queue resolve-error outbox --skip").ok();
    typed(&folder, "host queue put outbox --key \u{9b} error").ok();
    host.wait_for_stderr(r#""key":"\u009b""#);
    let entries = entries(&host.stop().ok().stderr);
    let of_key =
        Vec::from_iter(entries.iter().filter(|it| it["key"] == "7" && it["node"] == "erp"));
    assert_eq!((&of_key[0]["queue"], &of_key[0]["level"]), (&"outbox".into(), &"WARN".into()));
    assert_eq!(of_key[1]["reason"], "failed");
}

#[test]
fn in_json_a_bad_config_is_an_error_and_scrap_that_no_store_keeps_has_its_values() {
    let folder = Folder::with_config("nonsense = 1");
    let refused = entries(&typed(&folder, "host run --log-format json").exits(2).stderr);
    assert_eq!(refused[0]["level"], "ERROR");
    let ran =
        folder.run_with(&["run", "--plugin", "@uppercase", "--log-format=json"], b"ok\n\xff\n");
    let entries = entries(&ran.exits(3).stderr);
    assert_says(&entries.iter().find(|it| it["reason"].is_string()).unwrap()["messages"], "/w==");
}

#[test]
fn in_text_an_error_cannot_forge_a_line() {
    let endpoint = crate::support::endpoint::Endpoint::with_status(|_, _| 400);
    let folder = Folder::with_config(&endpoint.fill("queues.q.to = 'erp'\nsinks.erp.http = 'URL'"));
    let mut host = folder.serve();
    let forged = "a\nERROR forged \x1b[2J";
    folder.run(&["queue", "put", "q", "--key", forged, forged]).ok();
    host.wait_for_stderr("failed for good");
    let log = host.stop().ok().stderr;
    assert_says(&log, r#"node="erp" key="a\nERROR forged"#);
    assert!(!log.contains("\nERROR") && !log.contains('\x1b'), "{log}");
}
