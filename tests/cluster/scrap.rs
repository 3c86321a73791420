//! The scrap of shared nodes, when there is too much of it for one step.

use super::rig::{join, until};
use crate::support::Nats;

#[tokio::test]
#[ignore = "needs nats-server"]
async fn much_scrap_is_found_by_the_next_owner_and_replayed_in_steps() {
    const KEYS: usize = 600;
    let nodes =
        "conveyors.c = { shared = true, ready.count = 2, to = 'out' }\nqueues.out.shared = true";
    let nats = Nats::start(1);
    let [first] = join(&nats, nodes).await;
    let (conveyor, value) = (first.conveyor("c").unwrap(), "x".repeat(40_000));
    let parts = || (0..KEYS).map(|key| (key.to_string(), &*value));
    conveyor.part().place_all(parts()).applied().await.unwrap();
    conveyor.command().foreach().cancel().await.unwrap();
    conveyor.part().place_all(parts()).await.unwrap();
    first.stop().await.unwrap();

    let [second] = join(&nats, nodes).await;
    let all = second.scrap();
    let pieces = async || all.summary().await.unwrap().iter().map(|it| it.count).sum::<u64>();
    until("the late parts", async || pieces().await == 2 * KEYS as u64).await;
    assert_eq!(all.key("7").discard().await, Ok(2));
    assert_eq!(all.replay().await, Ok(2 * KEYS - 2));
    until("the products", async || second.queue("out").size().await == Ok(KEYS as u64 - 1)).await;
    assert_eq!(pieces().await, 0);
}
