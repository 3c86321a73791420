//! Which instance holds each build, and which builds are best evicted.

use std::collections::BinaryHeap;

use crate::engine::slots::Slots;

pub(super) struct Residents {
    builds: Slots<Resident>,
    /// Of each instance's builds.
    weights: Vec<u64>,
    /// Counts uses. All of a build's events in one round are one use, and so is its replay.
    clock: u64,
    round_began: u64,
}

/// Its uses are remembered through an eviction.
#[derive(Default)]
struct Resident {
    home: Option<u16>,
    weight: u64,
    last_used: u64,
    /// Between its last two uses, or 0.
    interval: u64,
}

impl Resident {
    /// Guesses how far off its next use is. Where keys come in turn, the build that was just used is
    /// the last to be needed. One that has missed its turn is the less likely the longer it is idle.
    fn next_use(&self, clock: u64) -> u64 {
        self.interval.abs_diff(clock - self.last_used)
    }
}

impl Residents {
    /// For one instance, which holds nothing.
    pub fn new() -> Self {
        Self { builds: Slots::default(), weights: vec![0], clock: 0, round_began: 0 }
    }

    pub fn add_instance(&mut self) {
        self.weights.push(0);
    }

    pub fn weights(&self) -> &[u64] {
        &self.weights
    }

    pub fn home(&self, build: u32) -> usize {
        self.builds.get(build).and_then(|it| it.home).map_or(0, usize::from)
    }

    pub fn all(&self) -> Vec<u32> {
        self.builds.iter().filter(|(_, it)| it.home.is_some()).map(|(build, _)| build).collect()
    }

    /// Adds weight to a build, or with `anew` replaces it, and returns its home. A build without one
    /// goes to the instance with the least of this call's `counts`, of those that are not `crowded`.
    pub fn add(
        &mut self,
        build: u32,
        anew: bool,
        weight: u64,
        counts: &[usize],
        crowded: u64,
    ) -> usize {
        let (resident, weights) = (self.builds.entry(build).get_or_insert_default(), &self.weights);
        let home = usize::from(*resident.home.get_or_insert_with(|| {
            let rank = |&home: &usize| {
                (weights[home].saturating_sub(crowded), counts[home], weights[home])
            };
            (0..weights.len()).min_by_key(rank).unwrap_or(0) as u16
        }));
        if anew {
            self.weights[home] -= std::mem::take(&mut resident.weight);
        }
        resident.weight += weight;
        self.weights[home] += weight;
        if resident.last_used <= self.round_began {
            self.clock += 1;
            if resident.last_used > 0 {
                resident.interval = self.clock - resident.last_used;
            }
            resident.last_used = self.clock;
        }
        home
    }

    pub fn end_round(&mut self) {
        self.round_began = self.clock;
    }

    /// Returns the home that it had.
    pub fn remove(&mut self, build: u32) -> Option<usize> {
        let resident = self.builds.get_mut(build)?;
        let home = usize::from(resident.home.take()?);
        self.weights[home] -= std::mem::take(&mut resident.weight);
        Some(home)
    }

    /// Removes every build, and returns them by the homes that they had.
    pub fn clear(&mut self) -> Vec<Vec<u32>> {
        let mut by_home = vec![Vec::new(); self.weights.len()];
        for build in self.all() {
            self.remove(build).into_iter().for_each(|home| by_home[home].push(build));
        }
        by_home
    }

    /// The builds of an instance that will be needed last, to a weight of `wanted`. One that is most
    /// of the instance's weight stays, as its replay would fill the memory again.
    pub fn choose_victims(&self, home: usize, wanted: u64) -> Vec<u32> {
        let candidates = self.builds.iter().filter(|(_, it)| {
            it.home.map(usize::from) == Some(home) && it.weight <= self.weights[home] / 2
        });
        let mut candidates: BinaryHeap<_> =
            candidates.map(|(build, it)| (it.next_use(self.clock), build, it.weight)).collect();
        let (mut victims, mut freed) = (Vec::new(), 0);
        while freed < wanted
            && let Some((_, build, weight)) = candidates.pop()
        {
            victims.push(build);
            freed += weight;
        }
        victims
    }
}
