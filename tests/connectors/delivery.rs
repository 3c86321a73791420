//! The HTTP sink.

use std::time::Duration;

use millrace::{NodeState, Setup};
use serde_json::{Value, json};

use super::api::Api;
use super::{assert_has, scrap};
use crate::support::Folder;

#[test]
fn a_rejected_message_is_scrap_and_one_that_meets_an_outage_arrives() {
    let mut outages = 0..2;
    let api = Api::up(move |value| match value.as_u64().unwrap() {
        3 => 400,
        5 if outages.next().is_some() => 503,
        _ => 200,
    });
    let folder = Folder::with_config(&format!(
        r#"sources.in = {{ stdin = true, to = "api" }}
           sinks.api = {{ http = "http://{}/?k=hunter2", method = "PUT", headers.X-Key = "hunter2" }}"#,
        api.address
    ));
    let ran = folder.run_with(&["run", "--once"], "1\n2\n3\n4\n5\n6\n7\n8\n").exits(3);
    let mut taken = api.taken();
    taken.sort_by_key(Value::as_u64);
    assert_eq!(taken, [1, 2, 4, 5, 6, 7, 8]);
    assert!(
        api.deliveries().iter().all(|it| it.method == "PUT" && it.headers["x-key"] == "hunter2")
    );
    let [piece] = &scrap(&folder)[..] else { panic!("{}", ran.stderr) };
    assert_has(&piece["error"], "400 Bad Request: the API says 400");
    assert!(!format!("{piece}{}", ran.stderr).contains("hunter2"));
}

#[test]
fn a_single_run_keeps_its_messages_when_the_destination_stays_down() {
    let mut api = Api::down();
    let folder = Folder::with_config(&format!(
        r#"sources.in = {{ stdin = true, to = "api" }}
           sinks.api = {{ http = "http://{}", retry = {{ attempts = 3 }} }}"#,
        api.address
    ));
    assert_has(folder.run_with(&["run", "--once"], "1\n").exits(1).stderr, "still unavailable");
    api.serve(|_| 200);
    folder.run(&["run", "--once"]).ok();
    assert_eq!(api.taken(), [1]);
}

#[tokio::test]
async fn a_reload_mends_a_wrong_url_and_leaves_builds_as_they_were() {
    let (wrong, right) = (Api::up(|_| 404), Api::up(|_| 200));
    let folder = Folder::with_config("");
    let setup = |api: &Api, extra: &str| {
        let config = format!(
            r#"conveyors.pairs = {{ ready.count = 2, ttl = "1h", to = "api" }}
               sinks.api.http = "http://{}"
               {extra}"#,
            api.address
        );
        Setup::parse(&config, folder.root())
    };
    let host = setup(&wrong, "").unwrap().start().await.unwrap();
    let pairs = host.conveyor("pairs").unwrap();
    let parts = (0..150).chain(0..100).map(|key| pairs.part().id(key).value("1").place());
    for part in Vec::from_iter(parts) {
        part.await.unwrap();
    }
    let sink = async || host.status().await.unwrap().nodes.into_iter().find(|it| it.name == "api");
    while sink().await.is_none_or(|it| (it.state, it.held) != (NodeState::Paused, 100)) {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let deadline = async || pairs.command().id(120).peek().await.unwrap().unwrap().deadline;
    let before = deadline().await;
    assert!(before.is_some());

    assert_has(setup(&right, "queues.q.to = 'nowhere'").err().unwrap(), "no node is named");
    let taken = format!("sources.s = {{ http = '{}', to = 'pairs' }}", right.address);
    let reload = |setup: Setup| host.reload_with(setup);
    assert_has(reload(setup(&right, &taken).unwrap()).await.unwrap_err(), "cannot listen");
    assert_eq!(sink().await.unwrap().held, 100);
    assert!(right.deliveries().is_empty());

    reload(setup(&right, "").unwrap()).await.unwrap();
    assert_eq!(right.await_taken(100).len(), 100);
    assert_eq!(deadline().await, before);
    pairs.part().id(120).value("2").place().await.unwrap();
    assert_eq!(right.await_taken(101)[100], json!({ "key": "120", "parts": { "part": [1, 2] } }));
    assert!(host.scrap().list().await.unwrap().is_empty());
}
