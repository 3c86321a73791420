//! What each token opens, and the log of changes.

use serde_json::Value;

use crate::support::traffic::assert_says;
use crate::support::{Folder, eventually};

const CONFIG: &str = r#"
    listen = "127.0.0.1:0"
    token = "${file:admin}"
    tokens = { read = "${file:read}", metrics = "metrics" }
    conveyors.c = { ready.count = 2, to = [] }
"#;

fn folder() -> Folder {
    let folder = Folder::with_config(CONFIG);
    folder.write("admin", "admin\n");
    folder.write("read", "read\r\n");
    folder
}

#[test]
fn each_route_declares_its_need_and_opens_to_just_those_tokens() {
    let folder = folder();
    let host = folder.serve();
    let document = host.socket().get("/openapi.json").json();
    let paths = document["paths"].as_object().unwrap().iter();
    let mut routes = Vec::from_iter(paths.flat_map(|(path, item)| {
        item.as_object()
            .unwrap()
            .iter()
            .map(move |(method, it)| (&**path, method.to_uppercase(), it))
    }));
    routes.sort_by_key(|(path, ..)| *path == "/v1/stop");
    assert!(routes.len() > 60);
    for (path, method, operation) in routes {
        let expected = match path {
            "/healthz" => 0,
            "/metrics" => 1,
            _ if method == "GET" && !path.starts_with("/v1/store/") => 2,
            _ => 3,
        };
        let roles = [None, Some("metrics"), Some("read"), Some("admin")];
        assert_eq!(
            operation["security"][0]["token"][0].as_str(),
            roles[expected],
            "{method} {path}"
        );
        for (rank, token) in roles.into_iter().enumerate() {
            let request = host.tcp().token(token).request(&method, &path.replace(['{', '}'], ""));
            let status = request.stream().unwrap().reply.status;
            let refusal = (rank < expected).then_some(if token.is_none() { 401 } else { 403 });
            let found = Some(status).filter(|status| [401, 403].contains(status));
            assert_eq!(found, refusal, "{method} {path} with {token:?}");
        }
    }
}

#[test]
fn a_token_rotates_at_a_reload_and_the_document_is_not_for_metrics() {
    let folder = folder();
    let host = folder.serve();
    let role = |token| host.tcp().token(Some(token)).get("/v1/role");
    assert_eq!([role("read").json(), role("admin").json()], ["read", "admin"]);
    host.tcp().token(Some("metrics")).get("/openapi.json").is(403);
    folder.write("admin", "renewed");
    folder.run(&["reload"]).ok();
    role("admin").is(401);
    assert_eq!(role("renewed").json(), "admin");

    folder.write("read", "renewed");
    assert_says(folder.run(&["reload"]).exits(2).stderr, "another role has the same token");
    assert_eq!(role("read").json(), "read");
}

#[test]
fn a_change_is_logged_with_its_time_role_and_count_and_traffic_is_not() {
    let folder = folder();
    let host = folder.spawn(&["run", "--log-format=json"]).serving();
    let log = || Vec::<Value>::from_iter(host.stderr().lines().flat_map(serde_json::from_str));
    let listening = log()
        .into_iter()
        .find_map(|it| it["message"].as_str()?.split_once("http://")?.1.parse().ok());
    let admin = crate::support::Http::tcp(listening.unwrap()).token(Some("admin"));
    for key in ["a", "b", "c"] {
        admin.post(&format!("/v1/conveyors/c/parts?id={key}&applied=true"), "x").is(200);
    }
    admin.token(Some("read")).post("/v1/conveyors/c/cancel?all=true", "").is(403);
    admin.post("/v1/conveyors/c/cancel?all=true", "").is(200);
    folder.run(&["scrap", "drop", "--key=a"]).ok();
    let changes = eventually("two lines", || {
        Some(Vec::from_iter(log().into_iter().filter(|it| it["role"].is_string())))
            .filter(|it| it.len() >= 2)
    });
    let summary = |it: &Value| format!("{} {} {}", it["role"], it["request"], it["count"]);
    assert_eq!(
        Vec::from_iter(changes.iter().map(summary)),
        [
            r#""admin" "POST /v1/conveyors/c/cancel?all=true" 3"#,
            r#""owner" "POST /v1/scrap/drop?key=a&all=false" 1"#
        ]
    );
    changes[0]["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
}
