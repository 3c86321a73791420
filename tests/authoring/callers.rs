//! What callers have under way when a host reloads.

use std::time::Duration;

use millrace::{Error, Host, RetryState, Setup};
use tokio::sync::mpsc::unbounded_channel;

use crate::support::{Folder, assert_balanced};

const PAIRS: &str = r#"
    conveyors.pairs = { ready.count = 2, to = "done" }
    queues.done = {}
    queues.small.max_messages = 1
"#;
const LONG: Duration = Duration::from_secs(600);

async fn start(config: &str) -> (Folder, Host) {
    let folder = Folder::with_config(config);
    let host = folder.setup().start().await.unwrap();
    (folder, host)
}

#[tokio::test]
async fn waits_and_listeners_carry_on() {
    let (_folder, host) = start(PAIRS).await;
    let (pairs, small) = (host.conveyor("pairs").unwrap(), host.queue("small"));
    let (receipt, product) = pairs.part().id("a").value("1").place_and_watch();
    receipt.applied().await.unwrap();
    let taken = host.queue("later").wait(LONG).take();
    let mut heads = host.queue("done").peek_listener().await.unwrap();
    let mut listener = host.queue("heard").take_listener().await.unwrap();
    small.put("first").await.unwrap();
    let put = small.wait(LONG).put("second");

    host.reload().await.unwrap();
    host.reload().await.unwrap();

    // Its number in the emptied inbox must not be taken for that of the earlier future.
    let other = pairs.part().id("b").value("1").place_for_product();
    pairs.part().value("2").place_all([("a", "2"), ("b", "2")]).await.unwrap();
    assert_eq!((&*product.await.unwrap().key, &*other.await.unwrap().key), ("a", "b"));
    assert_eq!(heads.next().await.unwrap()["done"].message().key, "a");
    host.queue("later").put("late").await.unwrap();
    assert_eq!(taken.await.unwrap().unwrap().value(), b"late");
    host.queue("heard").put("word").await.unwrap();
    assert_eq!(listener.next().await.unwrap()["heard"].value(), b"word");
    small.take().await.unwrap();
    put.await.unwrap();
    assert_balanced(&host.status().await.unwrap());
}

#[tokio::test]
async fn a_lease_keeps_its_messages_and_their_keys() {
    let (_folder, host) = start(PAIRS).await;
    let queue = host.queue("done");
    queue.put_all([("a", "1"), ("b", "2"), ("c", "3"), ("a", "4"), ("d", "5")]).await.unwrap();
    let lease = queue.receive(3, LONG).await.unwrap().unwrap();
    lease.acknowledge_some([1]).await.unwrap();

    host.reload().await.unwrap();

    let next = async || queue.take().await.unwrap().map(|it| it.value().to_vec());
    assert_eq!(next().await.unwrap(), b"5");
    assert_eq!(next().await, None);
    assert_eq!(lease.acknowledge_some([2]).await.unwrap(), 1);
    lease.release().await.unwrap();
    assert_eq!([next().await.unwrap(), next().await.unwrap()], [b"1", b"4"]);
    assert_eq!(next().await, None);
}

#[tokio::test]
async fn closures_carry_on_for_open_builds_new_builds_and_scrap() {
    let (_folder, host) = start(PAIRS).await;
    let pairs = host.conveyor("pairs").unwrap();
    let (sender, mut told) = unbounded_channel();
    let tell = |name: &'static str| {
        let sender = sender.clone();
        move |message: millrace::message::Message<'_>| {
            sender.send(format!("{name} {}", message.key)).unwrap();
            Ok(())
        }
    };
    pairs.result_consumer().first_with(tell("all")).set().await.unwrap();
    let scrap_sender = sender.clone();
    let tell_scrap = move |scrap: millrace::message::ScrapView| {
        scrap_sender.send(format!("scrap {}", scrap.key)).unwrap();
        Ok(())
    };
    pairs.scrap_consumer().first_with(tell_scrap).set().await.unwrap();
    pairs.part().place_all([("open", "1"), ("own", "1")]).await.unwrap();
    pairs.result_consumer().id("own").first_with(tell("one")).set().await.unwrap();

    host.reload().await.unwrap();

    let parts = [("open", "2"), ("own", "2"), ("new", "1"), ("new", "2"), ("new", "late")];
    pairs.part().place_all(parts).await.unwrap();
    let mut heard = Vec::new();
    while heard.len() < 4 {
        heard.push(
            tokio::time::timeout(Duration::from_secs(120), told.recv()).await.unwrap().unwrap(),
        );
    }
    heard.sort();
    assert_eq!(heard, ["all new", "all open", "one own", "scrap new"]);
}

#[tokio::test]
async fn a_product_whose_closure_has_failed_is_tried_again_after_the_reload() {
    let (_folder, host) = start(PAIRS).await;
    let pairs = host.conveyor("pairs").unwrap();
    let ((mend, is_mended), (tried, mut tries)) =
        (tokio::sync::watch::channel(false), unbounded_channel());
    let consume = move |_: millrace::message::Message<'_>| {
        let works = *is_mended.borrow();
        tried.send(works).unwrap();
        if works { Ok(()) } else { Err(millrace::Fault::retry("not yet")) }
    };
    pairs.result_consumer().first_with(consume).set().await.unwrap();
    pairs.part().place_all([("a", "1"), ("a", "2")]).await.unwrap();
    tries.recv().await;
    host.reload().await.unwrap();
    mend.send(true).unwrap();
    while !tokio::time::timeout(Duration::from_secs(120), tries.recv()).await.unwrap().unwrap() {}
}

#[tokio::test]
async fn commands_and_parts_in_flight_keep_their_order() {
    let (_folder, host) = start("conveyors.all.ttl = '1h'").await;
    let all = host.conveyor("all").unwrap();
    let mut reloads = std::pin::pin!(async {
        for _ in 0..10 {
            host.reload().await.unwrap();
        }
    });
    let sends = async {
        for key in 0.. {
            let (placed, cancelled) =
                (all.part().id(key).value("1").place(), all.command().id(key).cancel());
            placed.applied().await.unwrap();
            assert!(cancelled.await.unwrap(), "the command for {key} came before its part");
        }
    };
    tokio::select! { () = &mut reloads => {} () = sends => {} }
}

#[tokio::test]
async fn a_wait_on_a_node_that_is_removed_says_so() {
    let (folder, host) = start(PAIRS).await;
    let pairs = host.conveyor("pairs").unwrap();
    let (receipt, product) = pairs.part().id("a").value("1").place_and_watch();
    receipt.await.unwrap();
    let reloaded = host.reload_with(Setup::parse("queues.done = {}", folder.root()).unwrap());
    assert_eq!(reloaded.await.unwrap().kept[0].name, "pairs");
    let Err(Error::NotFound { error }) = product.await else { panic!("it must fail") };
    assert!(error.contains("a reload has removed the conveyor `pairs`"), "{error}");
    assert!(
        host.reload().await.unwrap().added.is_empty(),
        "the later config is what is read again"
    );
}

#[tokio::test]
async fn a_retrys_wait_carries_on_and_its_success_is_kept() {
    let (bad, good) = (axum::http::StatusCode::SERVICE_UNAVAILABLE, axum::http::StatusCode::OK);
    let (set_status, status) = tokio::sync::watch::channel(bad);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let answer = axum::Router::new().fallback(async move || *status.borrow());
    tokio::spawn(axum::serve(listener, answer).into_future());
    let (_folder, host) = start(&format!(
        r#"plugins.connect = {{ path = "@connect", config.url = "http://{address}", allow.http = ["{address}"] }}
        retries.up = {{ plugin = "connect", delay = "10ms" }}"#
    ))
    .await;
    let value = host.retry("up").wait();
    host.reload().await.unwrap();
    set_status.send(good).unwrap();
    value.await.unwrap();
    set_status.send(bad).unwrap();
    host.reload().await.unwrap();
    assert_eq!(host.retry("up").status().await.unwrap().state, RetryState::Succeeded);
}
