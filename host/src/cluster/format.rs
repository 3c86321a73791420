//! Which format a cluster has, and how one of an earlier format is taken over.
//!
//! Hosts of format 1 keep their leases under the key `roster`, and look at its format only as they
//! start. Later formats leave a marker there, and keep their leases under another key. The marker
//! is a membership in which a lease that never lapses has every partition. So a host of format 1 is
//! refused as it starts, and one that thaws after the upgrade finds no partition to take.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::jetstream::{RETRY_DELAY, START_TIMEOUT, Topic, Unwritten, persist, read_membership};
use super::membership::{Lease, Membership};
use crate::config::ClusterSpec;
use crate::message::Millis;
use crate::runtime::Error;

/// The version of the membership, of the logs, and of what hosts send each other. The logs of every
/// earlier one are read as they are.
pub const FORMAT: u32 = 2;

fn marker(partitions: u32) -> Membership {
    let name = format!("the hosts of format {FORMAT}");
    let lease = Lease { name, term: Millis::MAX, beat: 0, partitions: (0..partitions).collect() };
    Membership { hosts: [(0, lease)].into(), ..Membership::new(partitions) }
}

/// Gives a new cluster this format, or one of an earlier format once its leases have lapsed.
pub async fn establish(key: &Topic, spec: &ClusterSpec) -> Result<(), Error> {
    let cannot =
        |cause| Error::failed(format!("cannot set up the cluster `{}`: {cause}", spec.name));
    let (mut first_seen, mut failing_since) = (None, None);
    loop {
        let read = persist(START_TIMEOUT, || read_membership(key, spec)).await;
        let (membership, revision) = read.map_err(cannot)?;
        check(&membership, spec)?;
        if membership.format == FORMAT && revision > 0 {
            return Ok(());
        }
        let terms = membership.hosts.values().map(|lease| lease.term.unsigned_abs());
        let term = Duration::from_millis(terms.max().unwrap_or(0));
        let (earlier, since) = first_seen.get_or_insert_with(|| {
            if !term.is_zero() {
                tracing::info!("waiting {term:?} for the leases of an earlier release to lapse");
            }
            (membership.clone(), Instant::now())
        });
        check_silence(earlier, &membership, spec)?;
        if since.elapsed() >= term {
            let json = serde_json::to_vec(&marker(spec.partitions)).expect("it is plain data");
            match key.append(json.into(), Some(revision)).await {
                Ok(_) => return Ok(()),
                Err(Unwritten::Overtaken) => {}
                Err(Unwritten::Unknown(cause)) => {
                    if failing_since.get_or_insert_with(Instant::now).elapsed() > START_TIMEOUT {
                        return Err(cannot(cause));
                    }
                }
            }
        }
        sleep(RETRY_DELAY).await;
    }
}

pub fn check(membership: &Membership, spec: &ClusterSpec) -> Result<(), Error> {
    let (name, Membership { format, partitions, .. }) = (&spec.name, membership);
    if *format > FORMAT {
        return Err(Error::invalid(format!(
            "the cluster `{name}` has format {format}, and this release reads up to format \
             {FORMAT}; use the release that its other hosts have"
        )));
    } else if *partitions != spec.partitions {
        return Err(Error::invalid(format!(
            "the cluster `{name}` was made with {partitions} partitions, which cannot change; set \
             `partitions = {partitions}`, or start a cluster of another `name`"
        )));
    }
    Ok(())
}

/// Refuses to go on if a host has renewed its lease between the two readings.
fn check_silence(
    earlier: &Membership,
    later: &Membership,
    spec: &ClusterSpec,
) -> Result<(), Error> {
    let has_renewed =
        |(id, lease): &(&u64, &Lease)| earlier.hosts.get(id).is_none_or(|it| it.beat != lease.beat);
    later.hosts.iter().find(has_renewed).map_or(Ok(()), |(_, lease)| {
        Err(Error::invalid(format!(
            "the host `{}` of the cluster `{}` runs an earlier release, which cannot read what \
             this one writes; stop every host of the cluster, and then start each with this release",
            lease.name, spec.name
        )))
    })
}
