//! Hosts of one cluster, in this process.

use std::ops::Deref;
use std::time::{Duration, Instant};

use millrace::{Error, Host, NodeStatus, PartitionState};

use crate::support::{Folder, Nats};

pub const MINUTE: Duration = Duration::from_secs(60);

pub struct Member {
    host: Host,
    pub folder: Folder,
}

impl Deref for Member {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

pub fn config(nats: &Nats, nodes: &str) -> String {
    format!("{nodes}\n[cluster]\n{}\nname = 'test'\nlease = '8s'\npartitions = 4\n", nats.toml())
}

pub async fn try_join(config: &str) -> Result<Member, Error> {
    Member::start(Folder::with_config(config)).await
}

/// Starts hosts with empty disks, and waits until each has a share of the partitions.
pub async fn join<const N: usize>(nats: &Nats, nodes: &str) -> [Member; N] {
    let mut members = Vec::new();
    for _ in 0..N {
        members.push(try_join(&config(nats, nodes)).await.unwrap());
    }
    until("the partitions to settle", async || {
        let cluster = members[0].status().await.unwrap().cluster.unwrap();
        cluster.partitions.iter().all(|it| it.state == PartitionState::Working)
            && cluster.hosts.iter().all(|it| it.partitions >= 4 / cluster.hosts.len())
    })
    .await;
    members.try_into().ok().unwrap()
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < MINUTE, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

impl Member {
    pub async fn start(folder: Folder) -> Result<Self, Error> {
        Ok(Self { host: folder.setup().start().await?, folder })
    }

    pub async fn node(&self, name: &str) -> NodeStatus {
        self.status().await.unwrap().nodes.into_iter().find(|node| node.name == name).unwrap()
    }

    /// The values of the next `count` messages.
    pub async fn take(&self, queue: &str, count: usize) -> Vec<String> {
        let mut values = Vec::new();
        while values.len() < count {
            let batch = self.queue(queue).wait(MINUTE).take_many(count - values.len()).await;
            let batch = batch.unwrap().expect("a message");
            values.extend(batch.iter().map(|it| String::from_utf8(it.value.to_vec()).unwrap()));
        }
        values
    }
}
