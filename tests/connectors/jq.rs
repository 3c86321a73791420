//! Stages that are jq expressions.

use super::{assert_has, scrap};
use crate::support::Folder;

fn with_stage(settings: &str) -> Folder {
    Folder::with_config(&format!(
        r#"sources.in = {{ stdin = true, key = "id", as = "row", to = "jq" }}
           sinks.out.stdout = true
           sinks.other.file = "other.jsonl"
           [stages.jq]
           {settings}"#
    ))
}

#[test]
fn an_expression_filters_and_reshapes_with_the_key_and_label() {
    let folder = with_stage("jq = 'select(.n > 0) | [$key, $label, .n]'\nto = 'out'");
    let input = "{\"id\":\"a\",\"n\":0}\n{\"id\":\"b\",\"n\":1.50}\n";
    assert_eq!(folder.run_with(&["run", "--once"], input).ok().lines(), [r#"["b","row",1.50]"#]);
}

#[test]
fn a_route_that_leads_nowhere_is_scrap_that_replays_once_it_is_added() {
    let folder = with_stage("route = '.id'\nto.a = 'out'");
    let ran = folder.run_with(&["run", "--once"], "{\"id\":\"b\"}\n{\"id\":\"a\"}\n").exits(3);
    assert_eq!(ran.lines(), [r#"{"id":"a"}"#]);
    assert_has(&scrap(&folder)[0]["error"], "the output `b`, which leads nowhere");

    let config = folder.lines("host.toml").join("\n");
    folder.configure(&format!("{config}\nto.b = 'other'"));
    let _host = folder.serve();
    folder.run(&["scrap", "replay", "--node", "jq"]).ok();
    assert_eq!(super::lines(&folder, "other.jsonl", 1), [r#"{"id":"b"}"#]);
}

#[test]
fn an_expression_that_never_ends_costs_only_its_message() {
    let folder = with_stage(
        "jq = '.id | until(. != 2; .)'\nlimits.time = '2s'\nretry.attempts = 1\nto = 'out'",
    );
    let ran = folder.run_with(&["run", "--once"], "{\"id\":1}\n{\"id\":2}\n{\"id\":3}\n").exits(3);
    assert_eq!(ran.lines(), ["1", "3"]);
    assert_has(&scrap(&folder)[0]["error"], "`limits.time`");
}

#[test]
fn a_cell_that_is_no_number_is_scrap_and_is_never_cut() {
    let folder = with_stage("jq = '.n |= tonumber | .n'\nto = 'out'");
    let cells = ["1,234.50", "", "007.50", "1 000", "12abc", "-3"];
    let input = cells.map(|cell| format!("{{\"id\":1,\"n\":{cell:?}}}\n")).concat();
    assert_eq!(folder.run_with(&["run", "--once"], input).exits(3).lines(), ["7.50", "-3"]);
    let scrap = scrap(&folder);
    assert_eq!(scrap.len(), 4);
    assert_has(scrap[0]["error"].as_str().unwrap(), r#"1,234.50\" as a number"#);
}

#[test]
fn check_refuses_a_bad_regex() {
    let folder = with_stage("jq = 'select(.a | test(\"[a\"))'\nto = 'out'");
    assert_has(folder.run(&["check"]).exits(2).stderr, "unclosed character class");
}
