//! Keeps this host's lease, and runs the partitions that are assigned to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::jetstream::{RETRY_DELAY, TIMEOUT, Unwritten};
use super::membership::{Member, Membership};
use super::wire::Note;
use super::{Cluster, owner};
use crate::message::{Millis, millis};
use crate::runtime::Error;

/// How long a partition that has failed waits before it starts again.
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// How long a host that leaves waits for its partitions and message leases.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(4);

struct LeaseManager {
    cluster: Arc<Cluster>,
    member: Member,
    /// Its clock counts from here, and is never set.
    epoch: Instant,
    tasks: JoinSet<()>,
    /// Each with what tells it to hand over.
    owners: BTreeMap<u32, (AbortHandle, watch::Sender<bool>)>,
}

/// Runs until the host has left the cluster.
pub async fn run(cluster: Arc<Cluster>) {
    let member = Member::new(cluster.id, cluster.name.clone(), millis(cluster.spec.lease));
    let (tasks, owners) = Default::default();
    let mut lease_manager =
        LeaseManager { cluster: cluster.clone(), member, epoch: Instant::now(), tasks, owners };
    tokio::select! {
        () = cluster.until_leaving() => lease_manager.leave().await,
        never = lease_manager.stay() => match never {},
    }
}

impl LeaseManager {
    fn now(&self) -> Millis {
        self.epoch.elapsed().as_millis() as Millis
    }

    async fn stay(&mut self) -> std::convert::Infallible {
        let cluster = self.cluster.clone();
        loop {
            let valid_for = self.member.valid_until().saturating_sub(self.now());
            let lapses = Instant::now() + Duration::from_millis(valid_for.max(0).unsigned_abs());
            if valid_for <= 0 && !self.owners.is_empty() {
                tracing::warn!("this host's lease has lapsed, so it stops its partitions");
                self.tasks.shutdown().await;
                self.reap();
            }
            // Several tries fit into a term.
            let limit = Instant::now() + (cluster.spec.lease / 3).min(TIMEOUT);
            let limit = if self.owners.is_empty() { limit + TIMEOUT } else { limit.min(lapses) };
            let silent = || Unwritten::Unknown("JetStream does not answer".into());
            let rest = match timeout_at(limit, self.renew()).await.unwrap_or_else(|_| Err(silent()))
            {
                Ok(()) => self.member.interval().unsigned_abs(),
                Err(Unwritten::Overtaken) => 0,
                Err(Unwritten::Unknown(cause)) => {
                    cluster.show_problem(format!("cannot renew this host's lease: {cause}"));
                    RETRY_DELAY.as_millis() as u64
                }
            };
            // Hosts that write at the same moment would go on doing so.
            let jitter = Duration::from_millis(fastrand::u64(..20));
            tokio::select! {
                () = sleep(Duration::from_millis(rest)) => {}
                () = cluster.membership_changed.notified() => {}
                Some(_) = self.tasks.join_next() => {}
            }
            sleep(jitter).await;
            self.reap();
        }
    }

    fn reap(&mut self) {
        while self.tasks.try_join_next().is_some() {}
        for (number, _) in self.owners.extract_if(.., |_, (task, _)| task.is_finished()) {
            self.cluster.hide(number);
        }
    }

    async fn renew(&mut self) -> Result<(), Unwritten> {
        let (cluster, began) = (self.cluster.clone(), self.now());
        let read = cluster.jetstream.read_membership(&cluster.spec).await;
        let (before, revision) = read.map_err(Unwritten::Unknown)?;
        let (mut membership, running) = (before.clone(), self.owners.keys().copied().collect());
        let wanted = self.member.renew(&mut membership, &running, self.now());
        cluster.jetstream.write_membership(&membership, revision).await?;
        self.member.handle_written(began);
        self.announce(&before, &membership);
        self.follow(&wanted, &membership.hosts[&cluster.id].partitions);
        cluster.show_membership(membership);
        Ok(())
    }

    /// Has the others look at once, rather than at their next renewal.
    fn announce(&self, before: &Membership, after: &Membership) {
        for (id, lease) in before.hosts.iter().filter(|it| !after.hosts.contains_key(it.0)) {
            if *id != self.cluster.id {
                tracing::warn!(host = lease.name, "its lease has lapsed, so its partitions move");
            }
        }
        if !after.assigns_like(before) {
            let others = after.hosts.keys().filter(|&&id| id != self.cluster.id);
            others.for_each(|&id| self.cluster.tell(id, Note::MembershipChanged));
        }
    }

    fn follow(&mut self, wanted: &BTreeSet<u32>, leased: &BTreeSet<u32>) {
        for (number, (task, stop)) in &self.owners {
            if !leased.contains(number) {
                task.abort();
            } else if !wanted.contains(number) {
                stop.send_replace(true);
            }
        }
        for &number in wanted {
            self.owners.entry(number).or_insert_with(|| {
                let (cluster, (stop, told)) = (self.cluster.clone(), watch::channel(false));
                let run = async move {
                    match owner::run(cluster.clone(), number, told).await {
                        Ok(()) | Err(Error::Stopped) => {}
                        Err(error) => {
                            cluster.show_failure(number, &error);
                            sleep(RESTART_DELAY).await;
                        }
                    }
                };
                (self.tasks.spawn(run), stop)
            });
        }
    }

    /// Hands its partitions over, so that nobody waits for its lease to lapse.
    async fn leave(&mut self) {
        let (cluster, until) = (self.cluster.clone(), Instant::now() + LEAVE_TIMEOUT);
        self.owners.values().for_each(|(_, stop)| _ = stop.send_replace(true));
        let settled = async {
            while self.tasks.join_next().await.is_some() {}
            _ = cluster.held_leases.subscribe().wait_for(|held_leases| *held_leases == 0).await;
        };
        tokio::select! { () = settled => {}, () = sleep_until(until) => {} }
        self.tasks.abort_all();
        let resign = async {
            while self.resign().await.is_err() {
                sleep(RETRY_DELAY / 4).await;
            }
        };
        _ = timeout(TIMEOUT / 2, resign).await;
    }

    async fn resign(&self) -> Result<(), Unwritten> {
        let Cluster { jetstream, spec, id, .. } = &*self.cluster;
        let (before, revision) =
            jetstream.read_membership(spec).await.map_err(Unwritten::Unknown)?;
        let mut membership = before.clone();
        membership.hosts.remove(id);
        jetstream.write_membership(&membership, revision).await?;
        self.announce(&before, &membership);
        Ok(())
    }
}
