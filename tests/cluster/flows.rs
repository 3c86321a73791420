//! Messages on their way between the nodes of hosts and shared ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::time::Duration;

use millrace::{Error, Keys, NodeState};

use super::rig::{MINUTE, config, join, until};
use crate::support::endpoint::Endpoint;
use crate::support::{Nats, assert_balanced};

#[tokio::test]
#[ignore = "needs nats-server"]
async fn files_of_two_hosts_go_through_two_shared_conveyors_by_their_own_keys() {
    let nodes = r#"
        sources.lines = { file = "*.jsonl", shared = false, to = "clean" }
        stages.clean = { jq = "del(.noise)", to = "orders" }
        conveyors.orders = { shared = true, key = "order", ready = { count = 2 }, to = "sum" }
        stages.sum = { jq = "{order: .key, customer: .parts.part[0].customer}", to = "sums" }
        conveyors.sums = { shared = true, ready = { count = 1 }, to = "customers" }
        queues.done.shared = true

        [conveyors.customers]
        shared = true
        key = "key"
        ready = { count = 1 }
        to = "done"
    "#;
    let nats = Nats::start(1);
    let hosts: [_; 2] = join(&nats, nodes).await;
    for (number, host) in hosts.iter().enumerate() {
        let line = |order| {
            format!("{{\"order\":{order},\"customer\":{},\"noise\":{number}}}\n", order % 7)
        };
        host.folder.write(&format!("{number}.jsonl"), String::from_iter((0..500).map(line)));
    }
    let mut products = hosts[0].take("done", 500).await;
    products.sort();
    products.dedup();
    assert_eq!(products.len(), 500);
    until("all to be delivered", async || {
        hosts[1].status().await.unwrap().nodes.iter().all(|node| node.held == 0)
    })
    .await;
    assert_balanced(&hosts[1].status().await.unwrap());
    assert_eq!(hosts[1].node("orders").await.books.received, 1000);
    assert!(hosts[1].conveyor("customers").unwrap().why("7").await.unwrap().delivered);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn every_host_works_on_a_queue_and_each_key_keeps_its_order() {
    let erp = Endpoint::with_status(|body, _| {
        std::thread::sleep(Duration::from_millis(5));
        if body.ends_with('3') && fastrand::u8(..4) == 0 { 500 } else { 200 }
    });
    let nodes = erp.fill(
        "queues.outbox = { shared = true, to = 'erp' }
        sinks.erp = { http = 'URL', workers = 2, retry = { delay = '1ms' } }",
    );
    let nats = Nats::start(1);
    let hosts: [_; 3] = join(&nats, &nodes).await;
    // One key in five is none.
    let key = |number: u32| {
        if number.is_multiple_of(5) { String::new() } else { (number / 20).to_string() }
    };
    let puts = (0..1000).map(|it| hosts[0].queue("outbox").key(&key(it)).put(it.to_string()));
    futures_util::future::try_join_all(puts).await.unwrap();
    until("all to be delivered", async || hosts[1].queue("outbox").size().await == Ok(0)).await;

    let mut by_key = BTreeMap::<_, Vec<u32>>::new();
    for number in erp.bodies().iter().map(|body| body.parse().unwrap()) {
        by_key.entry(key(number)).or_default().push(number);
    }
    by_key.values_mut().for_each(Vec::dedup);
    assert_eq!(by_key.values().flatten().count(), 1000);
    assert!(by_key.iter().all(|(key, numbers)| key.is_empty() || numbers.is_sorted()));
    for host in &hosts {
        assert!(host.node("erp").await.books.passed > 0);
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn what_waits_for_a_destination_can_be_taken_or_stopped_from_any_host() {
    let status = Arc::new(AtomicU16::new(503));
    let erp = Endpoint::with_status({
        let status = status.clone();
        move |_, _| status.load(SeqCst)
    });
    let nodes = erp.fill(
        "queues.outbox = { shared = true, to = 'erp' }
        sinks.erp = { http = 'URL', retry = { delay = '10ms', max_delay = '10ms' } }",
    );
    let nats = Nats::start(1);
    let [one, other] = join(&nats, &nodes).await;
    one.queue("outbox").put_all(["1", "2", "3", "4"]).await.unwrap();
    until("a try", async || !erp.bodies().is_empty()).await;
    assert_eq!(other.take("outbox", 1).await, ["1"]);

    other.queue("outbox").mark_error("stop").await.unwrap();
    until("the loans to be back", async || {
        one.node("erp").await.held + other.node("erp").await.held == 0
    })
    .await;
    assert_eq!(one.node("outbox").await.state, NodeState::Halted);
    let tries = erp.bodies().len();
    status.store(200, SeqCst);
    assert_eq!(one.queue("outbox").resolve_error().await, Ok(1));
    until("all to be delivered", async || one.queue("outbox").size().await == Ok(0)).await;
    assert_eq!(erp.bodies()[tries..], ["2", "3", "4"]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_message_that_is_failing_on_loan_can_be_skipped_from_any_host() {
    for on_failure in ["halt", "scrap"] {
        let erp = Endpoint::with_status(|body, _| if body == "stuck" { 403 } else { 200 });
        let nodes = erp.fill(&format!(
            "queues.outbox = {{ shared = true, to = 'erp', on_failure = '{on_failure}' }}
            sinks.erp.http = 'URL'"
        ));
        let nats = Nats::start(1);
        let [one, other] = join(&nats, &nodes).await;
        one.queue("outbox").put_all(["stuck", "next"]).await.unwrap();
        until("a second try", async || erp.bodies().len() > 1).await;
        assert_eq!(other.queue("outbox").key("a").skip_error().await, Ok(0));
        assert_eq!(other.queue("outbox").skip_error().await, Ok(1));
        until("the rest to go", async || one.queue("outbox").size().await == Ok(0)).await;
        assert_eq!(erp.bodies().last().unwrap(), "next");
        let [(_, piece)] = &one.scrap().list().await.unwrap()[..] else { panic!("{on_failure}") };
        assert_eq!(piece.messages.get(0).value, b"stuck");
        assert!(piece.error.contains("403"), "{}", piece.error);
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_product_that_fails_is_scrap_in_jetstream_and_not_on_a_disk() {
    let nodes = |command| {
        format!(
            r#"
            plugins.unruly.path = "@unruly"
            conveyors.orders = {{ shared = true, ready = {{ count = 1 }}, to = "shape" }}
            stages.shape = {{ jq = '{{do: "{command}"}}', to = "work" }}
            stages.work = {{ plugin = "unruly", to = "done", scrap = "alerts" }}
            queues.done.shared = true
            queues.alerts.shared = true
            "#
        )
    };
    let nats = Nats::start(1);
    let [first] = join(&nats, &nodes("error")).await;
    let parts = [("1", "part", "1"), ("2", "part", "2"), ("3", "part", "3")];
    first.conveyor("orders").unwrap().part().place_all(parts).await.unwrap();
    for report in first.take("alerts", 3).await {
        assert!(report.contains("at `work`: plugin `unruly`: told to error"), "{report}");
    }
    first.stop().await.unwrap();

    let [second] = join(&nats, &nodes("error")).await;
    assert_eq!(second.scrap().node("shape").list().await.unwrap().len(), 3);
    assert!(!second.conveyor("orders").unwrap().why("2").await.unwrap().delivered);
    second.folder.configure(&config(&nats, &nodes("nothing")));
    second.reload().await.unwrap();
    assert_eq!(second.scrap().key("3").discard().await, Ok(1));
    assert_eq!(second.scrap().replay().await, Ok(2));
    assert_eq!(second.take("done", 2).await, [r#"{"do":"nothing"}"#; 2]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn listeners_of_all_queues_hear_of_shared_ones_and_the_hosts_own() {
    let nats = Nats::start(1);
    let [one, other] = join(&nats, "queues.shared.shared = true").await;
    let mut heads = one.queues().peek_listener().await.unwrap();
    other.queue("shared").put("far").await.unwrap();
    one.queue("own").put("near").await.unwrap();
    while heads.next().await.unwrap().len() < 2 {}
    assert_eq!(one.queues().list().await.unwrap().len(), 2);
    let mut taker = one.queues().take_listener().await.unwrap();
    assert_eq!(taker.next().await.unwrap().len(), 2);

    // A taker that has given up costs no message.
    assert!(tokio::time::timeout(Duration::from_millis(200), taker.next()).await.is_err());
    drop(taker);
    let waiting = other.queue("shared").wait(MINUTE).take();
    one.queue("shared").put("next").await.unwrap();
    assert_eq!(waiting.await.unwrap().unwrap().value(), b"next");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn what_only_one_host_could_do_is_refused() {
    let nodes =
        "conveyors.orders = { shared = true, ready = 'never' }\nconveyors.own.ready = 'never'";
    let nats = Nats::start(1);
    let [host] = join(&nats, nodes).await;
    let orders = host.conveyor("orders").unwrap();
    let refusals = [
        (orders.part().foreach_in(Keys::filter(|_| true)).place().await, "closure"),
        (orders.result_consumer().first_with(|_| Ok(())).set().await, "closure"),
        (orders.result_consumer().first("own").set().await, "this host's share"),
        (orders.result_consumer().first("orders").set().await, "cycle"),
    ];
    for (answer, cause) in refusals {
        assert!(
            matches!(&answer, Err(Error::Invalid { error }) if error.contains(cause)),
            "{answer:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_reload_restarts_the_partitions_only_if_it_changes_what_they_run() {
    let nodes = |limit: u32, file: &str| {
        format!(
            "queues.jobs = {{ shared = true, max_messages = {limit} }}\nsinks.log.file = '{file}'"
        )
    };
    let nats = Nats::start(1);
    let [host] = join(&nats, &nodes(10, "old")).await;
    host.queue("jobs").put("1").await.unwrap();
    // A lease lasts only as long as its partition's owner.
    let lease = host.queue("jobs").receive(1, 10 * MINUTE).await.unwrap().unwrap();
    host.folder.configure(&config(&nats, &nodes(10, "new")));
    host.reload().await.unwrap();
    assert_eq!(lease.extend(10 * MINUTE).await, Ok(()));

    host.folder.configure(&config(&nats, &nodes(20, "new")));
    host.reload().await.unwrap();
    assert!(matches!(lease.extend(MINUTE).await, Err(Error::NotFound { .. })));
    assert_eq!(host.take("jobs", 1).await, ["1"]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_listing_of_several_pages_has_each_partitions_builds_once_and_by_key() {
    let nats = Nats::start(1);
    let [host] = join(&nats, "conveyors.orders = { shared = true, ready = 'never' }").await;
    let orders = host.conveyor("orders").unwrap();
    let keys = Vec::from_iter((0..300).map(|number| format!("{number:08000}")));
    orders.part().place_all(keys.iter().rev().map(|key| (key, "a"))).applied().await.unwrap();
    let (mut all, mut some) = (Vec::new(), Vec::new());
    orders.command().foreach().memento_with(|memento| all.push(memento.key)).await.unwrap();
    orders.command().foreach_in(Keys::glob("*99")).peek_id(|key| some.push(key)).await.unwrap();
    assert!(all == keys);
    assert!(some.iter().eq([99, 199, 299].map(|at| &keys[at])));
}
