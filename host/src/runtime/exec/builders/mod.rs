//! A conveyor's `workers`: a [`Builder`] that spreads builds over instances of one plugin, and keeps
//! each instance within its memory.
//!
//! A call is divided by the instance that holds each build, and its answers are put back in order.
//! A build moves only by being evicted, after which the conveyor replays it. While there is one
//! instance with memory to spare, calls go straight to it, and nothing is kept for each build.

mod budget;
mod load;
mod residents;

use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use self::budget::Budget;
use self::load::Load;
use self::residents::Residents;
use crate::engine::roles::{Answer, Builder, Crash, Decision, Event, Events, Products};
use crate::message::{Id, Millis};
use crate::plugin::{Context, Plugin};

/// Past this many, the conveyor's own thread is the bottleneck.
const MAX_DEFAULT_WORKERS: usize = 8;
/// Starting a thread costs a good part of this.
const MIN_THREAD_WORK: Duration = Duration::from_micros(200);
/// Open builds are spread over new instances only if they weigh less, so that their replay is brief.
const MAX_MOVED_WEIGHT: u64 = 16 << 20;

pub(super) struct BuilderPool {
    plugin: Plugin,
    context: Context,
    instances: Vec<Instance>,
    max_instances: usize,
    /// `None` while calls go straight to the first instance.
    residents: Option<Residents>,
    budget: Budget,
    load: Load,
    /// What one item took in the latest call, by [`Work`].
    costs: [Duration; 2],
    lacks_memory: bool,
}

struct Instance {
    builder: Box<dyn Builder>,
    /// As of the latest look.
    memory_taken: usize,
}

#[derive(Clone, Copy)]
enum Work {
    Events,
    Builds,
}

impl BuilderPool {
    /// Without `workers` it starts one instance, and more when time or memory runs short.
    pub fn start(
        plugin: &Plugin,
        context: &Context,
        workers: Option<usize>,
    ) -> Result<Self, String> {
        let first = plugin.builder(context)?;
        let memory_taken = first.memory_taken();
        let processors = || thread::available_parallelism().map_or(1, usize::from);
        let mut pool = Self {
            plugin: plugin.clone(),
            context: context.clone(),
            instances: vec![Instance { builder: first, memory_taken }],
            max_instances: workers.unwrap_or_else(|| processors().min(MAX_DEFAULT_WORKERS)),
            residents: None,
            budget: Budget::new(memory_taken, plugin.spec().limits.memory),
            load: Load::new(Instant::now()),
            costs: Default::default(),
            lacks_memory: false,
        };
        for _ in 1..workers.unwrap_or(1) {
            pool.add_instance()?;
        }
        Ok(pool)
    }

    fn add_instance(&mut self) -> Result<(), String> {
        let builder = self.plugin.builder(&self.context)?;
        self.instances.push(Instance { memory_taken: builder.memory_taken(), builder });
        self.residents.get_or_insert_with(Residents::new).add_instance();
        Ok(())
    }

    /// Adds an instance if it may, and returns whether it did.
    fn grow(&mut self) -> bool {
        if self.instances.len() == self.max_instances {
            return false;
        }
        let (node, count) = (self.context.node.clone(), self.instances.len());
        match self.add_instance() {
            Ok(()) => tracing::debug!(node, "its builder now has {} instances", count + 1),
            Err(error) => {
                tracing::warn!(node, "it goes on without more instances of its builder: {error}");
                self.max_instances = count;
            }
        }
        self.instances.len() > count
    }

    /// Makes a call that divides by build, and notes its time while more instances could help.
    fn timed<T>(
        &mut self,
        has_several_builds: impl FnOnce() -> bool,
        call: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if self.instances.len() == self.max_instances {
            return call(self);
        }
        let began = Instant::now();
        let result = call(self);
        let took = began.elapsed();
        if took >= MIN_THREAD_WORK * 2 && has_several_builds() {
            self.load.observe(began, took);
        }
        result
    }

    /// Gives each instance the items whose home it is, and returns the answers in the items' order.
    fn scatter<I: Sync, T: Send>(
        &mut self,
        work: Work,
        items: impl Iterator<Item = (usize, I)>,
        call: impl Fn(&mut dyn Builder, &Vec<I>) -> Result<Vec<T>, Crash> + Sync,
    ) -> Result<Vec<T>, Crash> {
        let mut shares: Vec<Vec<I>> = self.instances.iter().map(|_| Vec::new()).collect();
        let mut homes = Vec::with_capacity(items.size_hint().0);
        for (home, item) in items {
            shares[home].push(item);
            homes.push(home);
        }
        let run = &|instance: &mut Instance, share: &Vec<I>| {
            let began = Instant::now();
            let answers =
                if share.is_empty() { Ok(Vec::new()) } else { call(&mut *instance.builder, share) };
            (answers, began.elapsed())
        };
        let cost = self.costs[work as usize];
        let is_long = |share: &Vec<I>| cost * share.len() as u32 >= MIN_THREAD_WORK;
        let mut results: Vec<_> = shares.iter().map(|_| None).collect();
        if shares.iter().filter(|share| is_long(share)).count() > 1 {
            let runtime = &Handle::try_current().ok();
            let jobs = self.instances.iter_mut().zip(&shares).zip(&mut results);
            let mut jobs = jobs.filter(|((_, share), _)| is_long(share));
            thread::scope(|scope| {
                let own = jobs.next();
                for ((instance, share), result) in jobs {
                    // A share that gets no thread is left for this one.
                    _ = thread::Builder::new().name("builder".into()).spawn_scoped(scope, || {
                        let _context = runtime.as_ref().map(Handle::enter);
                        *result = Some(run(instance, share));
                    });
                }
                if let Some(((instance, share), result)) = own {
                    *result = Some(run(instance, share));
                }
            });
        }
        let (mut answers, mut total) = (Vec::new(), Duration::ZERO);
        for (home, result) in results.into_iter().enumerate() {
            let (result, took) =
                result.unwrap_or_else(|| run(&mut self.instances[home], &shares[home]));
            answers.push(result.map_err(|crash| self.handle_crash(home, crash))?.into_iter());
            total += took;
        }
        if let Some(cost) = total.checked_div(homes.len() as u32) {
            self.costs[work as usize] = cost;
        }
        let answer = |&home: &usize| answers[home].next().expect("each item has an answer");
        Ok(homes.iter().map(answer).collect())
    }

    fn home(&self, build: u32) -> usize {
        self.residents.as_ref().map_or(0, |residents| residents.home(build))
    }

    fn homes(&self, builds: &[u32]) -> std::vec::IntoIter<(usize, u32)> {
        Vec::from_iter(builds.iter().map(|&build| (self.home(build), build))).into_iter()
    }

    fn call_one<T>(
        &mut self,
        home: usize,
        call: impl FnOnce(&mut dyn Builder) -> Result<T, Crash>,
    ) -> Result<T, Crash> {
        call(&mut *self.instances[home].builder).map_err(|crash| self.handle_crash(home, crash))
    }

    /// Empties the other instances too, as a builder holds nothing after a crash. The one that has
    /// crashed goes first, so that the conveyor's next try is on a fresh instance.
    fn handle_crash(&mut self, home: usize, crash: Crash) -> Crash {
        let Some(residents) = &mut self.residents else { return crash };
        if crash.is_out_of_memory() && self.budget.is_half_used(self.instances[home].memory_taken) {
            self.budget.handle_exhaustion(residents.weights()[home]);
        }
        for (index, builds) in residents.clear().into_iter().enumerate() {
            if index != home && !builds.is_empty() {
                // A crash frees them too.
                _ = self.instances[index].builder.discard(&builds);
            }
        }
        self.instances.swap(0, home);
        crash
    }

    fn forget(&mut self, builds: &[u32]) {
        if let Some(residents) = &mut self.residents {
            builds.iter().for_each(|&build| _ = residents.remove(build));
        }
    }

    fn residents(&mut self) -> &mut Residents {
        self.residents.as_mut().expect("builds are being tracked")
    }

    /// Starts every instance that it may, and evicts the open builds so that they are spread too.
    fn widen(&mut self) -> Result<Vec<u32>, Crash> {
        while self.grow() {}
        if self.residents().weights().iter().sum::<u64>() > MAX_MOVED_WEIGHT {
            return Ok(Vec::new());
        }
        let builds = self.residents().all();
        self.discard(&builds).map(|()| builds)
    }

    /// Evicts builds from an instance that is over its budget.
    fn relieve(&mut self, home: usize) -> Result<Vec<u32>, Crash> {
        let weight = self.residents().weights()[home];
        let instance = &mut self.instances[home];
        let taken = instance.builder.memory_taken();
        if taken > std::mem::replace(&mut instance.memory_taken, taken) {
            self.budget.handle_growth(taken, weight);
        }
        let Some(excess) = self.budget.excess(weight) else { return Ok(Vec::new()) };
        let builds = self.residents().choose_victims(home, excess);
        if builds.is_empty() {
            return Ok(builds);
        }
        let crowded = self.budget.crowded();
        let has_room = self.residents().weights().iter().any(|&weight| weight <= crowded);
        self.lacks_memory |= !has_room && !self.grow();
        self.discard(&builds)?;
        let freed = weight - self.residents().weights()[home];
        self.budget.handle_eviction(freed);
        Ok(builds)
    }
}

impl Builder for BuilderPool {
    fn apply(&mut self, events: &dyn Events) -> Result<Vec<Answer>, Crash> {
        let all = || (0..events.count()).map(|index| events.event(index));
        let has_several_builds = || all().any(|event| event.build != events.event(0).build);
        self.timed(has_several_builds, |pool| {
            let Some(residents) = &mut pool.residents else {
                return pool.instances[0].builder.apply(events);
            };
            let (mut counts, crowded) = (vec![0; pool.instances.len()], pool.budget.crowded());
            let placed = Vec::from_iter(all().map(|event| {
                let weight = Event::weight(1, event.message.value.len());
                let home = residents.add(event.build, event.first, weight, &counts, crowded);
                counts[home] += 1;
                (home, event)
            }));
            pool.scatter(Work::Events, placed.into_iter(), |builder, share| builder.apply(share))
        })
    }

    fn build(&mut self, builds: &[u32], keep: bool) -> Result<Products, Crash> {
        let has_several_builds = || builds.len() > 1;
        self.timed(has_several_builds, |pool| {
            if pool.residents.is_none() {
                return pool.instances[0].builder.build(builds, keep);
            }
            let values = pool.scatter(Work::Builds, pool.homes(builds), |builder, share| {
                Ok(builder.build(share, keep)?.into_values())
            })?;
            if !keep {
                pool.forget(builds);
            }
            Ok(values.into_iter().collect())
        })
    }

    fn discard(&mut self, builds: &[u32]) -> Result<(), Crash> {
        for home in 0..self.instances.len() {
            let share = Vec::from_iter(builds.iter().copied().filter(|&it| self.home(it) == home));
            if !share.is_empty() {
                self.call_one(home, |builder| builder.discard(&share))?;
            }
        }
        self.forget(builds);
        Ok(())
    }

    fn has_timeout_hook(&self) -> bool {
        self.instances[0].builder.has_timeout_hook()
    }

    fn on_timeout(&mut self, builds: &[u32], now: Millis) -> Result<Vec<Decision>, Crash> {
        self.scatter(Work::Builds, self.homes(builds), |builder, share| {
            builder.on_timeout(share, now)
        })
    }

    fn snapshot_version(&self) -> Option<Id> {
        self.instances[0].builder.snapshot_version()
    }

    fn save(&mut self, build: u32) -> Result<Option<Vec<u8>>, Crash> {
        self.call_one(self.home(build), |builder| builder.save(build))
    }

    fn load(&mut self, build: u32, key: &str, state: &[u8]) -> Result<bool, Crash> {
        let (counts, crowded) = (vec![0; self.instances.len()], self.budget.crowded());
        let weight = Event::weight(1, state.len());
        let residents = self.residents.as_mut();
        let home = residents.map_or(0, |it| it.add(build, true, weight, &counts, crowded));
        self.call_one(home, |builder| builder.load(build, key, state))
    }

    fn instances(&self) -> usize {
        self.instances.len()
    }

    fn evict(&mut self, held: &mut dyn Iterator<Item = (u32, u64)>) -> Result<Vec<u32>, Crash> {
        self.lacks_memory = false;
        let is_slow = self.instances.len() < self.max_instances && self.load.is_bottleneck();
        if self.residents.is_none() {
            if !is_slow && !self.budget.is_half_used(self.instances[0].builder.memory_taken()) {
                return Ok(Vec::new());
            }
            let residents = self.residents.insert(Residents::new());
            held.for_each(|(build, weight)| _ = residents.add(build, true, weight, &[0], u64::MAX));
        }
        let mut evicted = if is_slow { self.widen()? } else { Vec::new() };
        for home in 0..self.instances.len() {
            evicted.extend(self.relieve(home)?);
        }
        self.residents().end_round();
        Ok(evicted)
    }

    fn lacks_memory(&self) -> bool {
        self.lacks_memory
    }
}
