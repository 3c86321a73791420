//! Who may use the API, what it says of itself, bulk, and waiting for a product.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::scenario::ROUTES;
use super::{assert_mentions, json_values, lines_of, words};
use crate::support::{Folder, Http, eventually};

const CONFIG: &str = r#"
    listen = "127.0.0.1:0"
    conveyors.pairs = { key = "id", label = "type", ready = { count = 2 }, to = "done" }
    queues.done = {}
"#;

/// The routes that no scenario's command translates to.
const OTHER_ROUTES: [&str; 16] = [
    "GET /healthz",
    "GET /v1/status",
    "POST /v1/stop",
    "GET /v1/store/check",
    "GET /v1/store/export",
    "GET /v1/store/rows",
    "POST /v1/store/compact",
    "GET /v1/conveyors/{name}/consumers",
    "GET /v1/queues/{name}/watch",
    "POST /v1/queues/{name}/claim",
    "GET /v1/all-queues/peek",
    "GET /v1/all-queues/watch",
    "POST /v1/all-queues/take",
    "POST /v1/all-queues/drain",
    "POST /v1/all-queues/listen",
    "POST /v1/all-queues/receive",
];

/// Each operation of the OpenAPI document, as `METHOD PATH`.
pub fn described(http: &Http) -> BTreeSet<String> {
    let document = http.get("/openapi.json").is(200).json();
    let paths = document["paths"].as_object().unwrap().iter();
    let operations = paths.flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |it| format!("{} {path}", it.to_uppercase()))
    });
    operations.collect()
}

#[test]
fn openapi_describes_every_route() {
    let folder = Folder::with_config(CONFIG);
    let described = described(&folder.serve().tcp());
    let routes = ROUTES.lines().map(|route| words(route)[2..4].join(" "));
    for route in routes.chain(OTHER_ROUTES.map(str::to_owned)) {
        assert!(described.contains(&route), "{route}");
    }
}

#[test]
fn over_tcp_everything_but_health_needs_the_token() {
    let folder = Folder::with_config(CONFIG);
    let host = folder.serve();
    let token = &folder.lines("data/token")[0];
    let mut routes = described(&host.socket());
    routes.retain(|route| route.contains(" /v1/"));
    routes.extend(
        ["GET /openapi.json", "GET /v1/absent", "GET /healthz/../v1/status"].map(Into::into),
    );
    for wrong in [None, Some(""), Some(&token[1..]), Some(&format!("{token}0"))] {
        let stranger = host.tcp().token(wrong);
        stranger.get("/healthz").is(200);
        for route in &routes {
            let (method, path) = route.split_once(' ').unwrap();
            let reply = stranger.request(method, &path.replace(['{', '}'], "")).body("x").send();
            assert_eq!(reply.is(401).header("www-authenticate"), Some("Bearer"), "{route}");
        }
    }
    assert_eq!(host.tcp().get("/v1/queues").is(200).json().as_array().unwrap().len(), 1);
    let refused = folder.host(&format!("status --url http://{}", host.address()));
    assert_mentions(&refused.exits(2).stderr, &["token"]);
    assert!(!host.stop().ok().stderr.contains(token));
}

#[test]
fn the_socket_and_the_token_are_the_owners_alone_and_the_token_lasts() {
    let folder = Folder::with_config(CONFIG);
    let host = folder.serve();
    for name in ["data/host.sock", "data/token"] {
        assert_eq!(folder.path(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
    let token = folder.lines("data/token");
    host.kill();
    folder.serve().tcp().token(Some(&token[0])).get("/v1/status").is(200);

    folder.configure(&format!("token = 'the-configs-own-token'\n{CONFIG}"));
    let host = folder.serve();
    host.tcp().token(Some(&token[0])).get("/v1/status").is(401);
    host.tcp().token(Some("the-configs-own-token")).get("/v1/status").is(200);
}

#[test]
fn lines_are_placed_in_bulk_and_a_resend_is_harmless_even_after_a_kill() {
    let folder = Folder::with_config(CONFIG);
    let parts = |kind| lines_of((0..2000).map(|id| json!({ "id": id, "type": kind })));
    for (accepted, duplicates) in [(2000, 0), (0, 2000)] {
        let host = folder.serve();
        let request = host.tcp().request("POST", "/v1/conveyors/pairs/parts");
        let request = request.header("Content-Type", "application/x-ndjson; charset=utf-8");
        let orders = parts("order").replace('\n', "\r\n\n");
        let by_http = request.header("Idempotency-Key", "orders").body(orders).send().is(200);
        let by_command = folder
            .host_with("conveyor part pairs --idempotency-key payments --json", parts("payment"));
        for reply in [by_http.json(), by_command.ok().json()] {
            assert_eq!([&reply["accepted"], &reply["duplicates"]], [accepted, duplicates]);
        }
        host.kill();
    }
    folder.host("run --once").ok();
    let product = |id| {
        let part = |kind| json!([{ "id": id, "type": kind }]);
        json!({ "key": format!("{id}"), "parts": { "order": part("order"), "payment": part("payment") } })
    };
    assert!(folder.output_of("queue drain done") == lines_of((0..2000).map(product)));
}

#[test]
fn a_bad_request_is_refused_with_its_cause_and_changes_nothing() {
    let folder = Folder::with_config(CONFIG);
    let host = folder.serve();
    let (http, parts) = (host.tcp(), "/v1/conveyors/pairs/parts");
    let before = http.get("/v1/status").json()["nodes"].take();
    let lines =
        |path: &str| http.request("POST", path).header("Content-Type", "application/x-ndjson");
    let post = |path: &str| http.request("POST", path).body("x");
    for (request, status, cause) in [
        (lines(parts).body("{\"id\":1}\n\n{\"other\":2}\n"), 400, "part 2"),
        (lines(&format!("{parts}?id=1&wait=1s")).body("a\nb\n"), 400, "`wait` is for one part"),
        (post(&format!("{parts}?id=1&lable=a")), 400, "`lable`"),
        (post(&format!("{parts}?id=1&id=2")), 400, "id"),
        (post(&format!("{parts}?id=%FF")), 400, "UTF-8"),
        (post(&format!("{parts}?id=1")).header("Content-Encoding", "br"), 415, "Encoding"),
        (post("/v1/queues/done/messages").body(vec![0; (64 << 20) + 1]), 413, "64"),
        (
            post("/v1/queues/new/messages")
                .header("Content-Type", "application/vnd.millrace.batch"),
            400,
            "batch",
        ),
        (http.request("GET", parts), 405, "GET"),
        (post("/v1/conveyor/pairs/parts"), 404, "/openapi.json"),
    ] {
        assert_mentions(request.send().is(status).json()["error"].as_str().unwrap(), &[cause]);
    }
    assert_eq!(http.get("/v1/status").json()["nodes"], before);
}

#[test]
fn all_who_wait_for_a_build_get_its_product_or_the_news_of_a_stop() {
    let folder = Folder::with_config(CONFIG);
    let host = folder.serve();
    let http = host.tcp();
    let opened = |key| {
        let check = format!("/v1/conveyors/pairs/check?id={key}");
        eventually("the build", || (http.get(&check).json()["matched"] == 1).then_some(()));
    };
    let waiter = folder.background("conveyor wait pairs --id 7");
    opened(7);
    http.post("/v1/conveyors/pairs/parts?id=7&wait=10ms", "a").is(202);
    let last = http.post("/v1/conveyors/pairs/parts?id=7&wait=2m", "b").is(200);
    let product = r#"{"key":"7","parts":{"part":["a","b"]}}"#;
    assert_eq!(last.text(), product);
    assert_eq!(waiter.wait().ok().lines(), [product]);

    let waiter = folder.background("conveyor wait pairs --id 8");
    opened(8);
    folder.host("conveyor cancel pairs --id 8").ok();
    assert_mentions(&waiter.wait().exits(3).stderr, &["cancelled"]);

    let waiter = folder.background("conveyor wait pairs --id 9");
    opened(9);
    http.post("/v1/stop", "").is(204);
    assert_mentions(&waiter.wait().exits(1).stderr, &["stop"]);
    host.wait().ok();
}

#[test]
fn builds_move_to_another_host_through_memento_and_restore() {
    let (old, new) = (Folder::with_config(CONFIG), Folder::with_config(CONFIG));
    let _hosts = (old.serve(), new.serve());
    old.host_with("conveyor part pairs --ttl 1h --applied", "{\"id\":1}\n{\"id\":2}\n").ok();
    new.host_with("conveyor restore pairs", old.output_of("conveyor memento pairs --all")).ok();
    assert_eq!(new.output_of("conveyor ids pairs"), "1\n2\n");
    assert_eq!(new.output_of("conveyor check pairs --id 2"), "true\n");
    let peek = "conveyor peek pairs --all --json";
    assert_eq!(new.output_of(peek), old.output_of(peek));
    assert_eq!(old.output_of("conveyor cancel pairs --all"), "2\n");
}

#[test]
fn listings_of_several_steps_are_whole_and_in_order() {
    let folder = Folder::with_config(CONFIG);
    let host = folder.serve();
    let (http, keys) = (host.socket(), Vec::from_iter((0..2500).rev().map(|id| id.to_string())));
    assert_eq!(http.get("/v1/conveyors/pairs/peek?all=true").is(200).json(), json!([]));
    assert_eq!(folder.output_of("conveyor ids pairs --json"), "[]\n");
    assert_eq!(folder.output_of("conveyor peek pairs --all"), "");
    http.post("/v1/conveyors/pairs/parts?id=2499", "{\n  \"on\": \"two lines\"\n}").is(200);
    let parts = lines_of(keys[1..].iter().map(|id| json!({ "id": id })));
    folder.host_with("conveyor part pairs --applied", parts).ok();

    assert_eq!(http.get("/v1/conveyors/pairs/ids").json(), json!(keys));
    assert_eq!(folder.output_of("conveyor ids pairs"), lines_of(&keys));
    assert_eq!(folder.output_of("conveyor ids pairs --json"), lines_of([json!(keys)]));
    let peeks = http.get("/v1/conveyors/pairs/peek?all=true").json().as_array().unwrap().clone();
    let printed = ["peek pairs --all --json", "peek pairs --all", "memento pairs --all"]
        .map(|command| json_values(&folder.output_of(&format!("conveyor {command}"))));
    for builds in printed.iter().chain([&peeks]) {
        assert!(builds.iter().map(|build| build["key"].as_str().unwrap()).eq(&keys));
    }
    http.get("/v1/conveyors/pairs/memento?match=%5B").is(400);
    http.get("/v1/conveyors/pairs/memento?id=absent").is(404);
}
