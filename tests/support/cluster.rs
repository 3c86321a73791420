//! Real hosts that share one config and one JetStream.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Folder, Http, Nats, Running, eventually};

/// Dropping it kills the host and deletes its disk.
pub struct Member {
    pub host: Running,
    pub folder: Folder,
}

pub struct Cluster {
    /// By their names in `status`.
    pub members: BTreeMap<String, Member>,
    pub nats: Nats,
    config: String,
    joined: usize,
}

impl Cluster {
    /// `config` ends with its `[cluster]` table, which lacks the servers and the names. In it,
    /// `OWN_FOLDER` is each host's folder.
    pub fn start(servers: usize, hosts: usize, config: &str) -> Self {
        let nats = Nats::start(servers);
        let config = format!("{config}\n{}\nname = 'test'", nats.toml());
        let mut cluster = Self { members: BTreeMap::new(), nats, config, joined: 0 };
        cluster.grow(hosts);
        cluster
    }

    /// Starts new hosts, and waits until they have their shares.
    pub fn grow(&mut self, hosts: usize) {
        for _ in 0..hosts {
            self.joined += 1;
            let name = format!("host-{}", self.joined);
            let folder = Folder::with_config("");
            let config = self.config.replace("OWN_FOLDER", folder.root().to_str().unwrap());
            folder.configure(&format!("{config}\nhost = '{name}'"));
            self.members.insert(name, Member { host: folder.serve(), folder });
        }
        self.settle(&Vec::from_iter(self.members.keys().map(String::as_str)));
    }

    pub fn http(&self, name: &str) -> Http {
        self.members[name].host.socket()
    }

    /// Waits until every partition works, and they are spread evenly over just these hosts.
    #[track_caller]
    pub fn settle(&self, owners: &[&str]) {
        let is_settled = |asked: &&str| {
            let status = self.http(asked).get("/v1/status").json();
            let partitions = status["cluster"]["partitions"].as_array().unwrap();
            let works_at =
                |it: &Value, owner: &str| it["owner"] == owner && it["state"] == "working";
            let share = |owner: &&str| partitions.iter().filter(|it| works_at(it, owner)).count();
            let shares = Vec::from_iter(owners.iter().map(share));
            shares.iter().sum::<usize>() == partitions.len()
                && shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1
        };
        eventually("the partitions to settle", || {
            std::thread::sleep(std::time::Duration::from_millis(50));
            owners.iter().all(is_settled).then_some(())
        });
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for (name, member) in self.members.iter().filter(|_| std::thread::panicking()) {
            eprintln!("{name} said:\n{}", member.host.stderr());
        }
    }
}
