//! Who owns which partition: the leases, and the rules by which hosts take and give them up.
//!
//! All leases are in one value, which a host changes by compare-and-set. No two clocks are ever
//! compared: a lease has lapsed when its beat has stood still for its term, by the clock of the
//! host that looks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::format::FORMAT;
use crate::message::Millis;

/// One run of one host.
pub type HostId = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub format: u32,
    pub partitions: u32,
    pub hosts: BTreeMap<HostId, Lease>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub name: String,
    pub term: Millis,
    /// It changes at each renewal.
    pub beat: u64,
    pub partitions: BTreeSet<u32>,
}

impl Membership {
    pub fn new(partitions: u32) -> Self {
        Self { format: FORMAT, partitions, hosts: BTreeMap::new() }
    }

    pub fn owner_of(&self, partition: u32) -> Option<(HostId, &Lease)> {
        let owner = self.hosts.iter().find(|(_, lease)| lease.partitions.contains(&partition));
        owner.map(|(id, lease)| (*id, lease))
    }

    /// Whether the same hosts have the same partitions.
    pub fn assigns_like(&self, other: &Self) -> bool {
        let same = |((a, ours), (b, theirs)): ((_, &Lease), (_, &Lease))| {
            a == b && ours.partitions == theirs.partitions
        };
        self.hosts.len() == other.hosts.len() && self.hosts.iter().zip(&other.hosts).all(same)
    }

    /// How many partitions a host should have. The odd ones stay with those that have most.
    fn share_of(&self, host: HostId) -> usize {
        let rank = |(&id, lease): (&HostId, &Lease)| (Reverse(lease.partitions.len()), id);
        let own = rank((&host, &self.hosts[&host]));
        let ahead = self.hosts.iter().filter(|&other| rank(other) < own).count();
        let (all, hosts) = (self.partitions as usize, self.hosts.len());
        all / hosts + usize::from(ahead < all % hosts)
    }
}

/// One host's part. Hand each membership that it reads to [`Member::renew`], write the result if
/// the membership has not changed meanwhile, and then call [`Member::handle_written`].
pub struct Member {
    id: HostId,
    name: String,
    term: Millis,
    beat: u64,
    /// Each host's latest beat, and when it was first seen.
    seen: BTreeMap<HostId, (u64, Millis)>,
    /// When the latest renewal that was written had begun.
    renewed: Option<Millis>,
}

impl Member {
    pub fn new(id: HostId, name: String, term: Millis) -> Self {
        Self { id, name, term, beat: 0, seen: BTreeMap::new(), renewed: None }
    }

    /// How long it waits between renewals.
    pub fn interval(&self) -> Millis {
        self.term / 8
    }

    /// From this time on, another host may have its partitions.
    pub fn valid_until(&self) -> Millis {
        self.renewed.map_or(Millis::MIN, |renewed| renewed + self.term)
    }

    /// Renews its lease, ends those that have lapsed, and moves towards its share. It returns the
    /// partitions that it should run. One that is still `running` is given up only once it is not.
    pub fn renew(
        &mut self,
        membership: &mut Membership,
        running: &BTreeSet<u32>,
        now: Millis,
    ) -> BTreeSet<u32> {
        // If it could not write, perhaps nobody could, so silence meanwhile proves nothing.
        if self.renewed.is_none_or(|renewed| now - renewed > self.term / 2) {
            self.seen.clear();
        }
        self.seen
            .retain(|id, (beat, _)| membership.hosts.get(id).is_some_and(|it| it.beat == *beat));
        membership.hosts.retain(|&id, lease| {
            let (_, since) = self.seen.entry(id).or_insert((lease.beat, now));
            id == self.id || now - *since < lease.term
        });

        self.beat += 1;
        let (name, term, beat) = (self.name.clone(), self.term, self.beat);
        let lease = Lease { name, term, beat, partitions: BTreeSet::new() };
        let own = membership.hosts.entry(self.id).or_insert(lease);
        own.beat = beat;
        let held = own.partitions.clone();

        let taken: BTreeSet<_> = membership.hosts.values().flat_map(|it| &it.partitions).collect();
        let free = (0..membership.partitions).filter(|partition| !taken.contains(partition));
        let wanted: BTreeSet<_> =
            held.iter().copied().chain(free).take(membership.share_of(self.id)).collect();
        let own = membership.hosts.get_mut(&self.id).expect("it has just joined");
        own.partitions = &wanted | &(&held & running);
        wanted
    }

    /// `began` is a time before the membership was sent.
    pub fn handle_written(&mut self, began: Millis) {
        self.renewed = Some(began);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERM: Millis = 8000;

    struct Host {
        member: Member,
        running: BTreeSet<u32>,
        wanted: BTreeSet<u32>,
        /// Its clock is this far from the others'.
        skew: Millis,
        next: Millis,
    }

    struct World {
        membership: Membership,
        hosts: Vec<Host>,
        now: Millis,
        random: fastrand::Rng,
    }

    impl World {
        fn new(partitions: u32, hosts: usize, seed: u64) -> Self {
            let (membership, random) =
                (Membership::new(partitions), fastrand::Rng::with_seed(seed));
            let mut world = Self { membership, hosts: Vec::new(), now: 0, random };
            (0..hosts).for_each(|_| world.join());
            world
        }

        fn join(&mut self) {
            let member = Member::new(self.random.u64(..), String::new(), TERM);
            let (running, wanted) = Default::default();
            let (skew, next) = (self.random.i64(..1 << 40), self.now + self.random.i64(0..1000));
            self.hosts.push(Host { member, running, wanted, skew, next });
        }

        /// Of a hundred renewals, `lost` are not written, and as many are written unbeknown.
        fn run(&mut self, time: Millis, lost: u8) {
            for _ in 0..time / 100 {
                self.now += 100;
                for host in self.hosts.iter_mut().filter(|host| host.next <= self.now) {
                    let now = self.now + host.skew;
                    host.next = self.now + host.member.interval();
                    if host.member.valid_until() <= now {
                        host.running.clear();
                    }
                    host.running.retain(|it| host.wanted.contains(it));
                    let mut membership = self.membership.clone();
                    let wanted = host.member.renew(&mut membership, &host.running, now);
                    let luck = self.random.u8(..100);
                    if luck >= lost {
                        self.membership = membership;
                    }
                    if luck >= 2 * lost {
                        host.member.handle_written(now);
                        host.running.extend(&wanted);
                        host.wanted = wanted;
                    }
                }
                let mut seen = BTreeSet::new();
                assert!(self.valid().flat_map(|host| &host.running).all(|it| seen.insert(it)));
            }
        }

        fn valid(&self) -> impl Iterator<Item = &Host> {
            self.hosts.iter().filter(|host| host.member.valid_until() > self.now + host.skew)
        }

        fn is_spread(&self) -> bool {
            let counts = || self.valid().map(|host| host.running.len());
            counts().count() == self.hosts.len()
                && counts().sum::<usize>() == self.membership.partitions as usize
                && counts().max().unwrap() - counts().min().unwrap() <= 1
        }
    }

    #[test]
    fn no_partition_has_two_owners_and_all_end_evenly_spread() {
        for seed in 0..100 {
            let mut world = World::new(1 + seed as u32 % 40, 3, seed);
            for _ in 0..20 {
                let at = world.random.usize(..world.hosts.len());
                match world.random.u8(..3) {
                    0 if world.hosts.len() > 1 => drop(world.hosts.remove(at)),
                    1 => world.hosts[at].next += world.random.i64(0..3 * TERM),
                    _ => world.join(),
                }
                let (time, lost) = (world.random.i64(0..2 * TERM), world.random.u8(..40));
                world.run(time, lost);
            }
            world.hosts.iter_mut().for_each(|host| host.next = world.now);
            world.run(3 * TERM, 0);
            assert!(world.is_spread(), "seed {seed}: {:?}", world.membership);
        }
    }

    #[test]
    fn a_dead_hosts_partitions_are_taken_in_a_term_and_a_half_and_no_other_moves() {
        for seed in 0..100 {
            let mut world = World::new(16, 2 + seed as usize % 5, seed);
            world.run(TERM + seed as Millis * 100, 0);
            world.hosts.pop();
            let before = Vec::from_iter(world.hosts.iter().map(|host| host.running.clone()));
            world.run(TERM * 3 / 2, 0);
            assert!(world.is_spread(), "seed {seed}");
            assert!(world.hosts.iter().zip(before).all(|(it, had)| it.running.is_superset(&had)));
        }
    }

    #[test]
    fn nobody_is_evicted_for_a_time_when_nobody_could_write() {
        let mut world = World::new(16, 3, 1);
        world.run(TERM, 0);
        let before = world.membership.clone();
        world.run(3 * TERM, 100);
        world.run(TERM, 0);
        assert!(world.is_spread() && world.membership.assigns_like(&before));
    }
}
