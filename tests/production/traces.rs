//! Trace context, and spans.

use serde_json::Value;

use super::{PARENT, TRACE};
use crate::support::endpoint::Endpoint;
use crate::support::{Folder, Http, ReservedPort, eventually};

/// Orders are assembled, held in `outbox` and sent to the webhook `erp`.
fn plant(top: &str, port: &ReservedPort) -> Folder {
    Folder::with_config(&format!(
        "{top}
         sources.hook = {{ http = '{0}/in', to = 'check' }}
         stages.check = {{ jq = 'if .bad then error else . end', to = 'orders' }}
         conveyors.orders = {{ key = 'k', ready.count = 2, ttl = '1h', to = 'outbox' }}
         queues = {{ outbox.to = 'send', got = {{}} }}
         sinks.send.http = 'http://{0}/erp'
         sources.erp = {{ http = '{0}/erp', to = 'got' }}",
        port.address()
    ))
}

fn send(port: &ReservedPort, parent: &str, body: &str) {
    let request = Http::tcp(port.address().parse().unwrap()).request("POST", "/in");
    request.header("Traceparent", parent).header("Tracestate", "shop=1").body(body).send().is(202);
}

fn arrived(folder: &Folder) -> Value {
    folder.run(&["queue", "take", "got", "--wait=2m", "--json"]).ok().json()["properties"].clone()
}

fn spans(collector: &Endpoint) -> Vec<Value> {
    let spans = |body: String| {
        let request: Value = serde_json::from_str(&body).unwrap();
        request["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone()
    };
    collector.bodies().into_iter().flat_map(spans).collect()
}

#[test]
fn without_tracing_a_context_outlasts_a_crash_and_goes_on_as_it_came() {
    let port = ReservedPort::new();
    let folder = plant("", &port);
    let host = folder.serve();
    send(&port, PARENT, r#"{"k":1}"#);
    host.kill();
    let _host = folder.serve();
    send(&port, "not a context", r#"{"k":1}"#);
    assert_eq!(
        arrived(&folder),
        serde_json::json!({ "traceparent": PARENT, "tracestate": "shop=1" })
    );
}

#[test]
fn spans_form_a_chain_through_a_restart_and_a_product_links_to_its_parts() {
    let (port, collector) = (ReservedPort::new(), Endpoint::with_status(|_, _| 200));
    let folder = plant(&collector.fill("tracing.otlp = 'URL'"), &port);
    let host = folder.serve();
    send(&port, &PARENT.replace("a1", "a2"), r#"{"k":1}"#);
    folder.run(&["queue", "mark-error", "outbox"]).ok();
    send(&port, PARENT, r#"{"k":1}"#);
    send(&port, &PARENT.replace("a1", "a3"), r#"{"k":2,"bad":true}"#);
    send(&port, &PARENT.replace("a1", "a4").replace("-01", "-00"), r#"{"k":3}"#);
    eventually("the product", || {
        (folder.run(&["queue", "size", "outbox"]).stdout.trim() == "1").then_some(())
    });
    eventually("the scrap", || (!folder.run(&["scrap", "list"]).stdout.is_empty()).then_some(()));
    host.stop().ok();
    let host = folder.serve();
    folder.run(&["queue", "resolve-error", "outbox"]).ok();
    arrived(&folder);
    host.stop().ok();

    let all = spans(&collector);
    let (mut names, mut parent) = (Vec::new(), "00000000000000b2");
    while let Some(span) =
        all.iter().find(|it| it["traceId"] == TRACE && it["parentSpanId"] == parent)
    {
        names.push(span["name"].as_str().unwrap());
        parent = span["spanId"].as_str().unwrap();
    }
    assert_eq!(names, ["hook", "check", "orders", "orders build", "outbox", "send", "erp", "got"]);

    let named = |name: &'static str| all.iter().filter(move |it| it["name"] == name);
    let ids = |span: &Value| format!("{} {}", span["traceId"], span["spanId"]);
    let links = named("orders build").next().unwrap()["links"].as_array().unwrap();
    assert_eq!(Vec::from_iter(links.iter().map(ids)), Vec::from_iter(named("orders").map(ids)));
    assert_eq!(links.len(), 2);
    let failed = Vec::from_iter(all.iter().filter(|it| it["status"]["code"] == 2));
    assert!(failed.len() == 1 && failed[0]["name"] == "check", "{failed:?}");
    let time = |name: &str| {
        named("outbox").next().unwrap()[name].as_str().unwrap().parse::<u64>().unwrap()
    };
    assert!(time("startTimeUnixNano") < time("endTimeUnixNano"));
    assert!(all.iter().all(|it| !it["traceId"].as_str().unwrap().ends_with("a4")));
}

#[test]
fn a_build_that_is_scrap_has_a_span_that_says_so() {
    let (port, collector) = (ReservedPort::new(), Endpoint::with_status(|_, _| 200));
    let folder = plant(&collector.fill("tracing.otlp = 'URL'"), &port);
    let _host = folder.serve();
    send(&port, PARENT, r#"{"k":1}"#);
    eventually("the build", || {
        (folder.run(&["conveyor", "cancel", "orders", "--id=1"]).code == Some(0)).then_some(())
    });
    let build = eventually("its span", || {
        spans(&collector).into_iter().find(|it| it["name"] == "orders build")
    });
    assert_eq!(build["status"]["message"], "cancelled");
}

#[test]
fn a_collector_that_hangs_or_is_down_costs_only_spans() {
    let hanging = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let down = ReservedPort::new();
    for collector in [hanging.local_addr().unwrap().to_string(), down.address()] {
        let folder = Folder::with_config(&format!(
            "tracing.otlp = 'http://{collector}'\nqueues = {{ in.to = 'out', out = {{}} }}"
        ));
        let host = folder.serve();
        let put = host
            .socket()
            .request("POST", &format!("/v1/queues/in/messages?property=traceparent={PARENT}"));
        put.header("Content-Type", "application/x-ndjson")
            .body("1\n".repeat(20_000))
            .send()
            .is(200);
        eventually("all", || {
            (folder.run(&["queue", "size", "out"]).stdout.trim() == "20000").then_some(())
        });
        eventually("dropped spans", || {
            (!host.socket().get("/metrics").text().contains("spans_dropped_total 0")).then_some(())
        });
        assert!(host.stop().ok().stderr.matches("spans are dropped").count() <= 1);
    }
}
