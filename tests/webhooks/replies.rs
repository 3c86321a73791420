//! Request and reply, through the whole host.

use serde_json::json;

use super::client;
use crate::support::{Folder, Running};

/// It fails on "bad", and yields nothing for "none".
const CHECK: &str = r#"jq = 'if . == "bad" then error("hidden") elif . == "none" then empty end'"#;

fn serve(to: &str, within: &str, nodes: &str) -> (Folder, Running) {
    let folder = Folder::with_config(&format!(
        "sources.in = {{ http = '127.0.0.1:0/ask', to = {to}, reply = {{ from = 'last', within = '{within}' }} }}
         {nodes}"
    ));
    let host = folder.serve();
    (folder, host)
}

#[test]
fn each_of_many_callers_gets_its_own_answer_with_the_status_that_the_flow_sets() {
    let (_folder, host) = serve(
        "'lines'",
        "2m",
        r#"stages.lines = { split = '.', to = 'double' }
           stages.double = { jq = '. * 2', workers = 2, order = 'none', to = 'gather' }
           conveyors.gather = { ready = 'split', to = 'last' }
           stages.last = { jq = '.parts.part', set_properties = { "http.status" = '201' } }"#,
    );
    let http = &client(&host);
    std::thread::scope(|scope| {
        for number in 0..32 {
            scope.spawn(move || {
                let answer = http.post("/ask", format!("[{number},1]")).is(201);
                assert_eq!(answer.json(), json!([number * 2, 2]));
            });
        }
    });
}

#[test]
fn a_request_that_becomes_scrap_or_halts_its_key_is_told_so_and_not_why() {
    for to in ["'last'", "'queue'"] {
        let (_folder, host) =
            serve(to, "2m", &format!("[queues.queue]\nto = 'last'\n[stages.last]\n{CHECK}"));
        assert_eq!(client(&host).post("/ask", "7").is(200).text(), "7");
        assert!(!client(&host).post("/ask", r#""bad""#).is(502).text().contains("hidden"));
    }
}

#[test]
fn a_request_with_no_output_runs_out_of_time_and_a_resend_is_only_acknowledged() {
    let (_folder, host) = serve("'last'", "2s", &format!("[stages.last]\n{CHECK}"));
    let send = || {
        let request = client(&host).request("POST", "/ask").header("Idempotency-Key", "one");
        request.body(r#""none""#).send()
    };
    send().is(504);
    assert_eq!(send().is(202).json()["duplicates"], 1);
}

#[test]
fn a_failure_that_the_answer_does_not_need_does_not_fail_the_request() {
    let nodes = format!(
        "[stages.check]\n{CHECK}\nto = 'last'\n[stages.aside]\n{CHECK}\nto = []
         [stages.echo]\njq = '.'\nto = 'last'
         [conveyors.last]\nready = 'split'\nttl = '2m'\ndeadline = 'strict'\non_timeout = 'emit'"
    );
    let (_folder, host) = serve("{ all = ['aside', 'check', 'echo'] }", "2m", &nodes);
    let answer = client(&host).post("/ask", r#""bad""#).is(200);
    assert_eq!(answer.header("millrace-timed-out"), Some("ttl"));
    assert_eq!(answer.json()["parts"], json!({ "echo": ["bad"] }));
}

#[test]
fn every_request_that_gave_a_build_a_part_gets_its_product() {
    let (_folder, host) = serve("'last'", "2m", "[conveyors.last]\nkey = 'id'\nready.count = 2");
    let http = &client(&host);
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| assert_eq!(http.post("/ask", r#"{"id":1}"#).is(200).json()["key"], "1"));
        }
    });
}
