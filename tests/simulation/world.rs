//! One run: a storm of work and faults, and then a calm in which all that is left must arrive.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use millrace::engine::rows::Table;
use millrace::runtime::{Options, Stepper};
use millrace::store::Store;
use millrace::{Client, End, Error, NodeState, NodeStatus, Status};
use redb::{Database, TableDefinition};

use super::callers::Callers;
use super::disk::{Disk, Mishap};
use super::history::{Fact, History, Token, tokens};
use super::scenario::{Bug, Scenario};
use super::workers::{HICCUP, NOBODY_IN, plan};

const START: i64 = 2_000_000_000_000;
const HOUR: i64 = 3_600_000;
const TURNS_PER_TOKEN: u32 = 7;
const CALM_TURNS: u32 = 400;
/// More steps than this at one time is a livelock.
const MAX_STEPS: usize = 100_000;

/// The disk, and what befalls it.
struct Site {
    disk: Disk,
    random: Rng,
    history: History,
    bug: Option<Bug>,
    has_store: bool,
    is_calm: bool,
}

impl Site {
    fn light_fuse(&mut self) {
        let (mishap, calls) = match self.random.u8(..10) {
            0..=3 => (Mishap::PowerLoss, 30),
            4 | 5 => (Mishap::Kill, 30),
            6 => (Mishap::FailedWrite, 30),
            7 => (Mishap::FailedSync, 3),
            8 => (Mishap::FailedRead, 20),
            _ => (Mishap::Full, 10),
        };
        self.disk.strike_after(mishap, self.random.u32(..calls));
    }

    /// Starts a host on the disk. The first tries may be struck as they recover, but not the last.
    fn boot<T>(
        &mut self,
        mut start: impl FnMut(Arc<Store>) -> Result<T, Error>,
    ) -> Result<T, String> {
        let mut failure = String::new();
        for tries_left in (0..3).rev() {
            if tries_left == 0 || self.is_calm || self.random.bool() {
                self.disk.repair();
            }
            match self.bug {
                Some(Bug::ForgottenIds) => forget(&self.disk, Table::SeenIds),
                Some(Bug::ForgottenState) => forget(&self.disk, Table::State),
                _ => {}
            }
            if tries_left > 0 && !self.is_calm && self.random.u8(..4) == 0 {
                self.light_fuse();
            }
            let store = self.disk.store().map_err(|error| error.to_string());
            self.has_store |= store.is_ok();
            if !self.has_store {
                // The product gives a new file its name only once it is whole.
                self.disk.erase();
            }
            match store.and_then(|store| start(store).map_err(|error| error.to_string())) {
                Ok(started) => {
                    self.history.note(Fact::Started);
                    return Ok(started);
                }
                Err(error) => failure = error,
            }
        }
        Err(format!("it does not start on a sound disk: {failure}"))
    }
}

/// Leaves the disk as if no commit had held a row of this table.
fn forget(disk: &Disk, table: Table) {
    disk.repair();
    // Opening the store moves the log's rows into redb.
    drop(disk.store().unwrap());
    let [file, _] = disk.open();
    let database = Database::builder().create_with_backend(file).unwrap();
    let write = database.begin_write().unwrap();
    let rows = TableDefinition::<u128, &[u8]>::new("rows");
    if write.list_tables().unwrap().count() > 0 {
        let is_kept = |key: u128, _: &[u8]| (key >> 88) as u8 != table as u8;
        write.open_table(rows).unwrap().retain(is_kept).unwrap();
    }
    write.commit().unwrap();
}

struct World<'a> {
    scenario: &'a Scenario,
    site: Site,
    host: Stepper,
    callers: Callers<'a>,
    random: Rng,
}

pub fn simulate(scenario: &Scenario) -> Vec<Fact> {
    let history = History::default();
    if let Err(error) = World::new(scenario, &history).and_then(World::run) {
        history.note(Fact::Stuck(error));
    }
    history.take()
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, history: &History) -> Result<Self, String> {
        let mut random = Rng::with_seed(!scenario.seed);
        let (disk, bug) = (Disk::new(random.fork(), history.clone()), scenario.bug);
        let mut site = Site {
            disk,
            random: random.fork(),
            history: history.clone(),
            bug,
            has_store: false,
            is_calm: false,
        };
        let plan = plan(scenario, history.clone(), random.fork());
        let host = site.boot(|store| {
            Stepper::start(plan.clone(), store, Options::default(), START, random.u64(..))
        })?;
        if bug == Some(Bug::LyingSync) {
            site.disk.start_lying();
        }
        for (origin, number) in
            ['l', 's'].into_iter().flat_map(|it| std::iter::repeat(it).zip(0..scenario.tokens))
        {
            history.note(Fact::Entered(Token { origin, number }));
        }
        let callers = Callers::new(scenario, Client::of(host.handle()), history.clone());
        Ok(Self { scenario, site, host, callers, random })
    }

    fn run(mut self) -> Result<(), String> {
        (0..TURNS_PER_TOKEN * self.scenario.tokens).try_for_each(|_| self.storm())?;
        self.site.is_calm = true;
        // This ends any stop that is under way, and clears a failure that the store has yet to show.
        self.restart()?;
        self.calm()?;
        self.note(Fact::Unresolved(self.callers.unresolved()));

        // What counts is what is on the disk.
        self.site.disk.strike(Mishap::PowerLoss);
        self.restart()?;
        self.audit()?;
        let scrap = self.host.run(self.callers.host.scrap().list());
        for (node, scrap) in scrap.ok_or("no answer")?.map_err(|error| error.to_string())? {
            let tokens = Vec::from_iter(scrap.contents().flat_map(|message| tokens(message.value)));
            if [HICCUP, NOBODY_IN].contains(&&*scrap.error) {
                self.note(Fact::Skipped(tokens.clone()));
            }
            self.note(Fact::Scrap(node, scrap.reason, tokens));
        }
        let state = self.host.run(self.callers.host.state("split").list());
        for entry in state.ok_or("no answer")?.map_err(|error| error.to_string())? {
            self.note(Fact::Listed(entry.key.clone(), tokens(&entry.bytes())));
        }
        self.note(Fact::Wrote(self.site.disk.digest()));
        Ok(())
    }

    fn note(&self, fact: Fact) {
        self.site.history.note(fact);
    }

    fn restart(&mut self) -> Result<(), String> {
        let downtime = Duration::from_millis([0, 50, 2000][self.random.usize(..3)]);
        self.site.boot(|store| self.host.restart(store, downtime))?;
        self.callers.listen();
        Ok(())
    }

    /// Takes at most `steps`, and returns whether the host came to rest.
    fn work(&mut self, steps: usize) -> Result<bool, String> {
        for _ in 0..steps {
            let is_moving = self.host.step();
            self.callers.listen();
            match (!is_moving).then(|| self.host.summary().map(|summary| summary.end)) {
                None => {}
                Some(None) => return Ok(true),
                Some(Some(End::Stopped | End::Failed(Error::Store { .. })))
                    if !self.site.is_calm =>
                {
                    self.restart()?;
                }
                Some(Some(end)) => return Err(format!("the host has ended: {end:?}")),
            }
        }
        Ok(false)
    }

    fn rest(&mut self) -> Result<(), String> {
        self.work(MAX_STEPS)?.then_some(()).ok_or("the host never comes to rest".into())
    }

    /// Notes the books, once the host is at rest.
    fn audit(&mut self) -> Result<Option<Status>, String> {
        self.rest()?;
        let mut asked = self.callers.host.status();
        self.rest()?;
        let status = asked.try_take().ok_or("the status has no answer")?.ok();
        status.iter().for_each(|status| self.note(Fact::Books(status.clone())));
        Ok(status)
    }

    fn storm(&mut self) -> Result<(), String> {
        let random = &mut self.random;
        match random.u8(..100) {
            0..36 => self.callers.send(random.usize(..3), random),
            36..46 => self.callers.receive(random, Duration::from_millis(150)),
            46..54 => self.callers.settle(random.u8(..5) > 0),
            54..68 => self.callers.meddle(random, self.scenario.replays),
            68..77 => self.site.light_fuse(),
            77 => {
                self.site.disk.strike([Mishap::PowerLoss, Mishap::Kill][random.usize(..2)]);
                self.restart()?;
            }
            78 | 79 => {
                let jump = random.i64(-HOUR..HOUR) >> random.u8(..16);
                self.host.set_clock(self.host.now() + jump);
                self.note(Fact::ClockJump(jump));
            }
            80 => _ = self.audit()?,
            _ => self.host.skip(Duration::from_millis(random.u64(..120))),
        }
        let steps = self.random.usize(..10);
        self.work(steps).map(drop)
    }

    fn calm(&mut self) -> Result<(), String> {
        let mut held = Vec::new();
        for turn in 0..CALM_TURNS {
            self.clear_the_way(turn > 1);
            self.callers.settle(true);
            (0..3).for_each(|sender| self.callers.send(sender, &mut self.random));
            self.callers.receive(&mut self.random, Duration::from_secs(24 * 3600));
            self.rest()?;
            // The waits grow, as a time that was stored before the clock went back may be far off.
            self.host.skip(Duration::from_millis(200 << turn.min(14)));
            let status = self.audit()?.ok_or("the status is refused")?;
            let is_done = |node: &NodeStatus| {
                node.held == 0 && (node.name != "feed" || node.state == NodeState::Ended)
            };
            held = status.nodes.into_iter().filter(|node| !is_done(node)).collect();
            if held.is_empty() && self.callers.has_sent_all() && self.has_fetched_all() {
                self.clear_the_way(true);
                return self.rest();
            }
        }
        Err(format!("the work never ends: {held:?}"))
    }

    /// It skips only where there is a mark or a halt, so other faults must pass by themselves.
    fn clear_the_way(&mut self, cancels: bool) {
        let queues = self.host.run(self.callers.host.queues().list()).and_then(Result::ok);
        let stopped = queues.into_iter().flatten().filter(|it| !it.ok || !it.halted.is_empty());
        self.callers.clear_the_way(stopped.map(|queue| queue.name), cancels);
    }

    fn has_fetched_all(&mut self) -> bool {
        let looper = self.host.run(self.callers.host.looper("tasks").status()).unwrap().unwrap();
        looper.cursor.is_some_and(|it| it.parse::<u32>().unwrap() >= self.scenario.tokens)
    }
}
