//! What an earlier release has left in JetStream, and what no release can read.

use std::fs::{self, File};
use std::time::Duration;

use async_nats::jetstream::{self, Context, stream};
use millrace::PartitionState;
use millrace::message::Reason;
use serde::Deserialize;
use serde_json::{Value, json};

use super::rig::{join, try_join, until};
use crate::support::endpoint::Endpoint;
use crate::support::{Folder, Nats, assert_balanced, root};

const MEMBERSHIP: &str = "$KV.millrace_test.roster";

#[derive(Deserialize)]
struct Saved {
    config: stream::Config,
    /// Each one's subject, and its payload in hexadecimal.
    messages: Vec<(String, String)>,
}

/// Fills JetStream as release 0.1.0 left it, and returns that cluster's config.
async fn restore(nats: &Nats, erp: &Endpoint) -> (Context, String) {
    let folder = root().join("tests/fixtures/0.1.0-cluster");
    let json = flate2::read::GzDecoder::new(File::open(folder.join("streams.json.gz")).unwrap());
    let saved: Vec<Saved> = serde_json::from_reader(std::io::BufReader::new(json)).unwrap();
    let jetstream = jetstream::new(nats.client().await);
    for Saved { config, messages } in saved {
        jetstream.create_stream(config).await.unwrap();
        for (subject, payload) in messages {
            publish(&jetstream, subject, hex::decode(payload).unwrap()).await;
        }
    }
    let config = erp.fill(&fs::read_to_string(folder.join("host.toml")).unwrap());
    (jetstream, config + &nats.toml())
}

async fn publish(jetstream: &Context, subject: String, payload: Vec<u8>) -> u64 {
    jetstream.publish(subject, payload.into()).await.unwrap().await.unwrap().sequence
}

async fn membership(jetstream: &Context) -> Value {
    let bucket = jetstream.get_stream("KV_millrace_test").await.unwrap();
    serde_json::from_slice(
        &bucket.get_last_raw_message_by_subject(MEMBERSHIP).await.unwrap().payload,
    )
    .unwrap()
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn the_streams_of_the_first_release_go_on_where_they_stood() {
    let (nats, erp) = (Nats::start(1), Endpoint::with_status(|_, _| 200));
    let (jetstream, config) = restore(&nats, &erp).await;
    let host = try_join(&config).await.unwrap();

    // The last two, of which one is in pieces, were in the input alone.
    let orders = ["first", "second", "third", &"x".repeat(1_500_000)];
    assert!(host.take("orders", 4).await == orders);
    assert_eq!(host.queue("orders").size().await, Ok(0));
    let scrap = host.scrap().list().await.unwrap();
    let scrap =
        Vec::from_iter(scrap.iter().map(|(_, it)| (&*it.key, it.reason, it.messages.len())));
    assert_eq!(scrap, [("cancelled", Reason::Cancelled, 1)]);

    // Each open build had its first part in a commit, and its second in the input.
    let keys = ["a", "b", "c", "d", "e", "f"];
    let part = host.conveyor("triples").unwrap().part();
    part.place_all(keys.map(|key| (key, "part", "3"))).await.unwrap();
    let mut products = host.take("done", 7).await;
    products.sort();
    let product = |key| format!(r#"{{"key":"{key}","parts":{{"part":[1,2,3]}}}}"#);
    assert_eq!(products, Vec::from_iter(keys.into_iter().chain(["whole"]).map(product)));
    until("all to be delivered", async || {
        host.status().await.unwrap().nodes.iter().all(|node| node.held == 0)
    })
    .await;
    assert_eq!(erp.bodies(), [r#"{"key":"lent","parts":{"part":[9]}}"#]);
    assert_balanced(&host.status().await.unwrap());

    // This is what refuses a host of that release, and leaves one that thaws no partition.
    let marker = membership(&jetstream).await;
    let lease = &marker["hosts"]["0"];
    assert_eq!(
        json!([marker["format"], lease["term"], lease["partitions"]]),
        json!([2, i64::MAX, [0, 1]])
    );
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_cluster_is_left_alone_while_a_host_of_another_release_runs() {
    let nats = Nats::start(1);
    let (jetstream, config) = restore(&nats, &Endpoint::closed()).await;
    let (folder, mut old) = (Folder::with_config(&config), membership(&jetstream).await);
    let setup = folder.setup();
    let renew = async {
        for beat in 100.. {
            let mut leases = old["hosts"].as_object_mut().unwrap().values_mut();
            leases.find(|lease| lease["name"] == "b").unwrap()["beat"] = beat.into();
            publish(&jetstream, MEMBERSHIP.into(), old.to_string().into()).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let refusal = tokio::select! {
        started = setup.start() => started.err().unwrap().to_string(),
        () = renew => unreachable!(),
    };
    assert!(refusal.contains("the host `b`") && refusal.contains("stop every host"), "{refusal}");
    assert_eq!(membership(&jetstream).await["format"], 1);
    assert!(!folder.path("data/store.redb").exists());

    old["format"] = 3.into();
    publish(&jetstream, MEMBERSHIP.into(), old.to_string().into()).await;
    assert!(setup.start().await.err().unwrap().to_string().contains("has format 3"));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn input_that_cannot_be_read_stops_its_partition_and_costs_nothing_else() {
    let nats = Nats::start(1);
    let nodes = "queues.orders.shared = true";
    let [host] = join(&nats, nodes).await;
    host.queue("orders").put("before").await.unwrap();
    assert_eq!(host.queue("orders").size().await, Ok(1));
    let partitions = async || host.status().await.unwrap().cluster.unwrap().partitions;
    let home = partitions().await.into_iter().find(|it| it.held == 1).unwrap().number as usize;
    let (jetstream, name) = (jetstream::new(nats.client().await), format!("MILLRACE_test_{home}"));

    // A head is the sender, its number, the piece's index, whether it is the last, and the time.
    let head = [7, 1, 0, 1, 0];
    let call = |name: &str| [&head[..], &[1, name.len() as u8], name.as_bytes(), &[0; 4]].concat();
    let inputs = [vec![0xff], [&head[..], &[0xff]].concat(), call("Deposit"), call("Unknown")];
    for (round, input) in inputs.into_iter().enumerate() {
        let seq = publish(&jetstream, format!("millrace.test.{home}.input"), input).await;
        host.queue("orders").put(round.to_string()).await.unwrap();
        until("the partition to stop", async || {
            let partitions = partitions().await;
            let working = partitions.iter().filter(|it| it.state == PartitionState::Working);
            partitions[home].state == PartitionState::Stopped && working.count() == 3
        })
        .await;
        let problem = partitions().await[home].problem.clone().unwrap();
        assert!(problem.contains(&format!("message {seq} of the stream {name} cannot be read")));

        jetstream.get_stream(&name).await.unwrap().delete_message(seq).await.unwrap();
        host.reload().await.unwrap();
        assert_eq!(host.queue("orders").size().await, Ok(round as u64 + 2));
    }
    assert_eq!(host.take("orders", 5).await, ["before", "0", "1", "2", "3"]);
}
