//! What a cluster keeps in JetStream, and what a new owner makes of it.

use std::time::Duration;

use async_nats::jetstream::stream;
use millrace::Error;

use super::rig::{MINUTE, config, join, try_join, until};
use crate::support::{Cluster, Http, Nats, eventually};

const PAIRS: &str = "
    conveyors.pairs = { shared = true, ready = { count = 2 }, to = 'done' }
    queues.done.shared = true
";

async fn stored_bytes(nats: &Nats) -> u64 {
    let (jetstream, mut bytes) = (async_nats::jetstream::new(nats.client().await), 0);
    for number in 0..4 {
        let stream = jetstream.get_stream(format!("MILLRACE_test_{number}")).await.unwrap();
        bytes += stream.cached_info().state.bytes;
    }
    bytes
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn what_is_larger_than_a_nats_message_goes_in_pieces_both_ways() {
    let nats = Nats::with(1, "max_payload: 4096");
    let big = String::from_iter((0..200_000).map(|it: u32| char::from(b'a' + (it % 23) as u8)));
    let [first] = join(&nats, PAIRS).await;
    first.conveyor("pairs").unwrap().part().id(1).value(&big).place().await.unwrap();
    first.queue("done").put_all([&*big, &*big]).await.unwrap();
    first.stop().await.unwrap();

    let hosts: [_; 2] = join(&nats, PAIRS).await;
    for host in &hosts {
        assert_eq!(host.take("done", 1).await, [&*big]);
    }
    hosts[1].conveyor("pairs").unwrap().part().id(1).value("2").place().await.unwrap();
    let product = format!(r#"{{"key":"1","parts":{{"part":["{big}",2]}}}}"#);
    assert_eq!(hosts[0].take("done", 1).await, [product]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn the_log_is_trimmed_and_what_is_left_has_the_open_builds_and_the_ids() {
    let nats = Nats::start(1);
    let [first] = join(&nats, PAIRS).await;
    let (part, filler) = (first.conveyor("pairs").unwrap().part(), "x".repeat(20_000));
    let old = Vec::from_iter((0..20).map(|key| format!("old {key}")));
    let old = || old.iter().map(|key| (&**key, "part", "1"));
    part.idempotency_key("old").place_all(old()).await.unwrap();
    for round in 0..10 {
        let keys = Vec::from_iter((0..50).map(|key| format!("{round} {key}")));
        for _ in 0..2 {
            part.place_all(keys.iter().map(|key| (&**key, "part", &*filler))).await.unwrap();
        }
        first.take("done", 50).await;
    }
    // Each partition may keep twice its live rows, of about 100 KB, and 256 KiB.
    until("20 MB of parts to be trimmed", async || stored_bytes(&nats).await < 2 << 20).await;
    first.stop().await.unwrap();

    let [second] = join(&nats, PAIRS).await;
    let part = second.conveyor("pairs").unwrap().part();
    assert_eq!(second.node("pairs").await.open_builds, Some(20));
    assert_eq!(part.idempotency_key("old").place_all(old()).await.unwrap().duplicates, 20);
    part.place_all(old()).await.unwrap();
    assert!(second.take("done", 20).await.iter().all(|it| it.ends_with("[1,1]}}")));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_checkpoint_before_any_input_is_committed_cuts_nothing_off() {
    let (nats, big) = (Nats::start(1), "x".repeat(900_000));
    let [first] = join(&nats, PAIRS).await;
    first.queue("done").put(&big).await.unwrap();
    assert_eq!(first.queue("done").size().await, Ok(1));
    first.stop().await.unwrap();
    let [second] = join(&nats, PAIRS).await;
    assert_eq!(second.take("done", 1).await, [big]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_deadline_and_a_wait_outlast_their_owner() {
    let nats = Nats::start(1);
    let [going, staying] = join(&nats, PAIRS).await;
    let pairs = staying.conveyor("pairs").unwrap();
    let products =
        Vec::from_iter((0..20).map(|key| pairs.part().id(key).value("1").place_for_product()));
    for key in 20..40 {
        pairs.part().id(key).ttl(Duration::from_secs(2)).value("1").place().await.unwrap();
    }
    going.stop().await.unwrap();
    until("the builds to expire", async || staying.scrap().list().await.unwrap().len() == 20).await;
    for (key, product) in products.into_iter().enumerate() {
        pairs.part().id(key).value("2").place().await.unwrap();
        let product = tokio::time::timeout(MINUTE, product).await.unwrap().unwrap();
        assert!(product.value.ends_with(b"[1,2]}}"));
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_cluster_that_could_lose_or_misplace_messages_is_refused() {
    let nats = Nats::start(1);
    let refusal = async |config: &str| try_join(config).await.err().unwrap().to_string();
    let usual = config(&nats, PAIRS);
    assert!(refusal(&format!("{usual}replicas = 3")).await.contains("a single server"));
    let [host] = join(&nats, PAIRS).await;
    let once = host.folder.setup().data(host.folder.path("other")).once().start().await;
    assert!(matches!(once, Err(Error::Invalid { error }) if error.contains("--once")));
    let more = usual.replace("partitions = 4", "partitions = 5");
    assert!(refusal(&more).await.contains("set `partitions = 4`"));

    let jetstream = async_nats::jetstream::new(nats.client().await);
    let found = jetstream.get_stream("MILLRACE_test_2").await.unwrap().cached_info().config.clone();
    jetstream.update_stream(stream::Config { max_age: 60 * MINUTE, ..found }).await.unwrap();
    assert!(refusal(&usual).await.contains("MILLRACE_test_2 must have no expiry"));
}

#[test]
#[ignore = "needs nats-server"]
fn a_product_is_scrap_if_the_only_host_that_waited_for_it_has_died() {
    let config = "conveyors.pairs = { shared = true, ready = { count = 2 } }
        [cluster]\nlease = '1m'\npartitions = 1";
    let mut cluster = Cluster::start(1, 2, config);
    let (owner, caller) = (cluster.http("host-1"), cluster.http("host-2"));
    let part = |host: &Http, query: &str| {
        host.request("POST", &format!("/v1/conveyors/pairs/parts?{query}")).body("1").try_send()
    };
    let opened = |key| {
        let path = format!("/v1/conveyors/pairs/check?id={key}");
        eventually("the build", || (owner.get(&path).json()["matched"] == 1).then_some(()));
    };
    assert!(caller.get("/metrics").text().contains("millrace_cluster_hosts 2\n"));
    std::thread::scope(|scope| {
        let heard = scope.spawn(|| part(&caller, "id=heard&wait=1m"));
        scope.spawn(|| part(&caller, "id=unheard&wait=1m").is_ok());
        ["heard", "unheard"].into_iter().for_each(opened);
        part(&owner, "id=heard").unwrap();
        heard.join().unwrap().unwrap().is(200);
        // This follows the caller's word that it has heard.
        caller.get("/v1/conveyors/pairs/ids").is(200);
        cluster.members.remove("host-2");
    });
    part(&owner, "id=unheard").unwrap();
    let scrap =
        eventually("scrap", || Some(owner.get("/v1/scrap").text()).filter(|it| !it.is_empty()));
    let scrap: serde_json::Value = serde_json::from_str(&scrap).unwrap();
    assert_eq!((&scrap["key"], &scrap["reason"]), (&"unheard".into(), &"unclaimed".into()));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn an_account_that_requires_sizes_gets_streams_that_drop_nothing() {
    let nats = Nats::with(
        1,
        "accounts { A { users: [{ user: a, password: a }], jetstream {
            max_file: 100MB, max_bytes_required: true, max_ack_pending: 50
        } } }\nno_auth_user: a",
    );
    let [host] = join(&nats, PAIRS).await;
    host.queue("done").put("1").await.unwrap();
    assert_eq!(host.take("done", 1).await, ["1"]);

    let jetstream = async_nats::jetstream::new(nats.client().await);
    let found = jetstream.get_stream("MILLRACE_test_2").await.unwrap().cached_info().config.clone();
    assert_eq!(found.max_bytes, 10 << 20);
    let discard = stream::DiscardPolicy::Old;
    jetstream.update_stream(stream::Config { discard, ..found }).await.unwrap();
    let refusal = try_join(&config(&nats, PAIRS)).await.err().unwrap().to_string();
    assert!(refusal.contains("must have the discard policy `new`"), "{refusal}");
}
