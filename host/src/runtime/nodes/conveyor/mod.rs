//! Drives conveyors. Each runs on a thread of its own, and is given turns from its inbox here.

pub(in crate::runtime) mod commands;
mod handover;
pub(in crate::runtime) mod placements;
mod shortage;
mod ticks;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use hashbrown::HashSet;

use self::commands::Waiting;
use self::handover::Handover;
use self::placements::Placements;
use self::shortage::Shortage;
use self::ticks::Ticks;
use super::Driver;
use super::retry::context_if_ready;
use crate::config::Kind;
use crate::engine::backlog::{Backlog, NEVER, Parcel, Seq};
use crate::engine::chain::{Chain, chain_of};
use crate::engine::clock::set_back;
use crate::engine::conveyor::{
    Attachment, BuildAttachment, Conveyor, ConveyorStats, Envelope, Parts, Report, StartError, Turn,
};
use crate::engine::pace::Pace;
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::rows::{Rows, Stored};
use crate::engine::settings::{ConveyorSettings, PartOrder, Ready};
use crate::message::{Batch, Id, Malformed, Millis, Reason, Scrap};
use crate::runtime::core::context::{Effect, NodeContext};
use crate::runtime::core::node::{Node, in_force};
use crate::runtime::exec::action::{
    JobPriority, JobResult, SpawnState, Stopwatch, WorkerGroup, WorkerKind,
};
use crate::runtime::{Error, Flow};
use crate::store::{Changes, WriteSet};

/// The purpose of the hidden node that runs a conveyor's closures.
pub(in crate::runtime) const CLOSURES: &str = "consumers";

/// The most that other nodes may have waiting at a conveyor.
const MAX_WAITING: u64 = 32 << 10;
const MAX_WAITING_SIZE: u64 = 16 << 20;
/// A turn takes no further segment past this size, so that a source's batch is not copied.
const TURN_SIZE: usize = 128 << 10;

pub(in crate::runtime) struct ConveyorDriver {
    pub settings: ConveyorSettings,
    pub inbox: Backlog,
    pub heeds_end: bool,
    handover: Handover,
    /// The consumers of new builds, where they were changed at run time.
    pub consumers: Option<Chain>,
    pub stats: ConveyorStats,
    pub shortage: Shortage,
    placements: Placements,
    spawn_state: SpawnState,
    /// Keys that scrap no longer holds closed, which the next turn is told of.
    released: Vec<Id>,
    /// The nodes that have had its products, and no room since. It waits for them, until its
    /// consumers are changed.
    filled: BTreeSet<String>,
    /// What callers have attached to its builds, on the way to its next worker.
    attachments: Vec<BuildAttachment>,
    /// In arrival order, the first message that no turn has been given.
    cursor: Seq,
    /// In priority order, the messages that no turn has been given.
    ranked: BTreeMap<Reverse<i64>, VecDeque<Range<Seq>>>,
    leased: u64,
    turns_out: usize,
    ticks: Ticks,
    pace: Pace,
    commands: VecDeque<Waiting>,
    commands_in_turn: usize,
    /// A command on many builds has a turn out. It may need more, and nothing comes between them.
    sweeping: bool,
}

pub(in crate::runtime) enum Done {
    Started(ConveyorStats),
    Turn(Box<Stored<EndedTurn>>),
}

pub(in crate::runtime) struct EndedTurn {
    work: Work,
    report: Report,
    changes: Changes,
}

/// What a turn was given, with what it has to say beyond its report.
enum Work {
    /// `floor` is the earliest that they were waiting.
    Parts {
        parts: Parts,
        took: Duration,
        floor: Millis,
    },
    Tick(Option<ticks::ActedOn>),
    Command(commands::Done),
    Attachments(Vec<BuildAttachment>),
    Other,
}

impl ConveyorDriver {
    pub fn set_back(&mut self, by: Millis) {
        self.commands.iter_mut().for_each(|waiting| set_back(&mut waiting.until, by));
    }

    /// It takes over the inbox and the callers of the node's earlier driver.
    pub fn load(node: &mut Node, old: Driver, rows: &mut dyn Rows) -> Stored<Box<Self>> {
        let (inbox, set_consumers, (placements, commands, attachments)) = match old {
            Driver::Conveyor(it) => {
                (Some(it.inbox), it.consumers, (it.placements, it.commands, it.attachments))
            }
            old => (old.into_inbox(), None, Default::default()),
        };
        let settings = match node.spec.as_ref().map(|spec| &spec.kind) {
            Some(Kind::Conveyor(settings)) => settings.clone(),
            _ => ConveyorSettings::default(),
        };
        node.seen.memory = settings.remember;
        let configured = node.configured_consumers();
        let consumers = node
            .spec
            .as_ref()
            .and_then(|_| in_force(&mut node.record.changed.consumers, &configured));
        let heeds_end =
            [Ready::EndOfInput, Ready::EndOfFile].iter().any(|it| settings.ready.mentions(it));
        let mut driver = Self {
            settings,
            inbox: inbox.map_or_else(|| Backlog::inbox(node.id, rows), Ok)?,
            heeds_end,
            handover: Handover::load(node.id, rows)?,
            consumers: set_consumers.or(consumers.as_deref().map(chain_of)),
            stats: ConveyorStats::default(),
            shortage: Shortage::default(),
            placements,
            spawn_state: SpawnState::NotSpawned,
            released: Vec::new(),
            filled: BTreeSet::new(),
            attachments,
            cursor: 0,
            ranked: BTreeMap::new(),
            leased: 0,
            turns_out: 0,
            ticks: Ticks::default(),
            pace: Pace::default(),
            commands,
            commands_in_turn: 0,
            sweeping: false,
        };
        if driver.settings.order == PartOrder::Priority {
            let mut seqs = driver.inbox.front(0, usize::MAX, 1);
            while let Some(&last) = seqs.last() {
                let batch = driver.inbox.read(&seqs, rows)?.join();
                driver.rank(seqs.into_iter(), &batch)?;
                seqs = driver.inbox.front(last + 1, usize::MAX, 1);
            }
        }
        Ok(Box::new(driver))
    }

    pub fn save(&mut self, rows: &mut dyn Rows) {
        self.handover.save(rows);
        self.inbox.save(rows);
    }

    /// The scrap that an earlier run has left it to make.
    pub fn recover(&mut self, rows: &mut dyn Rows) -> Stored<Vec<Scrap>> {
        self.handover.recover(rows)
    }

    /// Whether its worker has started.
    pub fn is_ready(&self) -> bool {
        self.spawn_state == SpawnState::Ready
    }

    /// Pieces of scrap that held these keys closed have been dropped.
    pub fn release_keys(&mut self, keys: Vec<Id>) {
        self.released.extend(keys);
    }

    /// It no longer waits for the consumers that it had filled.
    pub fn handle_new_consumers(&mut self) {
        self.filled.clear();
    }

    /// Gives the next turns `attachment` with these messages.
    pub fn attach(&mut self, seqs: Range<Seq>, attachment: Attachment) {
        self.placements.attach(seqs, attachment);
    }

    pub fn is_handing_over(&self) -> bool {
        !self.handover.is_empty()
    }

    /// Answers all who wait on it, as it no longer runs.
    pub fn turn_away(&mut self, error: &Error) {
        std::mem::take(&mut self.placements).turn_away(error);
        self.release_callers();
    }

    fn rank(&mut self, seqs: impl Iterator<Item = Seq>, batch: &Batch) -> Stored<()> {
        let mut latest = ("", 0);
        for (seq, message) in seqs.zip(batch.iter()) {
            if message.envelope != latest.0 {
                latest = (
                    message.envelope,
                    Envelope::decode(message.envelope).map_err(|_| Malformed)?.priority,
                );
            }
            let runs = self.ranked.entry(Reverse(latest.1)).or_default();
            match runs.back_mut().filter(|run| run.end == seq) {
                Some(run) => run.end += 1,
                None => runs.push_back(seq..seq + 1),
            }
        }
        Ok(())
    }

    /// How many more messages other nodes may give it.
    pub fn capacity(&self) -> usize {
        let capacity = MAX_WAITING.saturating_sub(self.inbox.len());
        if capacity < MAX_WAITING / 4 || self.inbox.size() >= MAX_WAITING_SIZE {
            0
        } else {
            capacity as usize
        }
    }

    pub fn release_callers(&mut self) {
        (self.placements, self.commands, self.attachments) = Default::default();
    }

    fn unleased(&self) -> u64 {
        self.inbox.len() - self.leased
    }

    /// Whether every message before `seq` has been given to a turn.
    fn has_reached(&self, seq: Seq) -> bool {
        self.unleased() == 0 || self.cursor >= seq
    }

    fn lease(&mut self) -> Vec<Seq> {
        let mut seqs = Vec::new();
        if self.settings.order == PartOrder::Fifo {
            let first = self.inbox.pending(self.cursor).next().unwrap_or(self.cursor);
            let before_command = self
                .commands
                .front()
                .map_or(u64::MAX, |waiting| waiting.after.saturating_sub(first).max(1));
            seqs = self.inbox.front(
                first,
                before_command.min(self.pace.size() as u64) as usize,
                TURN_SIZE,
            );
            seqs.extend(self.placements.inseparable_from(seqs.last()));
            self.cursor = seqs.last().map_or(self.cursor, |last| last + 1);
        }
        let mut size = 0;
        while ((seqs.len() < self.pace.size() && size < TURN_SIZE)
            || !self.placements.inseparable_from(seqs.last()).is_empty())
            && let Some(mut highest) = self.ranked.first_entry()
        {
            let runs = highest.get_mut();
            if let Some(seq) = runs[0].next() {
                let (_, segment) = self.inbox.segment_of(seq);
                size += segment.size() / segment.count();
                seqs.push(seq);
            }
            runs.pop_front_if(|run| run.is_empty());
            if runs.is_empty() {
                highest.remove();
            }
        }
        if self.settings.order == PartOrder::Priority {
            // No other turn is out, so every other message still waits.
            let given: HashSet<_> = seqs.iter().collect();
            let waiting = self.inbox.pending(self.cursor).find(|seq| !given.contains(seq));
            self.cursor = waiting.unwrap_or(self.inbox.end());
        }
        self.leased += seqs.len() as u64;
        seqs
    }
}

impl Node {
    /// The nodes that the config gives a conveyor's products to.
    pub fn configured_consumers(&self) -> Vec<String> {
        self.route(DEFAULT_OUTPUT)
            .iter()
            .flat_map(|chain| chain.iter())
            .map(|step| step.node.clone())
            .collect()
    }

    /// Where the product of a new build goes, if anywhere.
    pub fn consumers(&self) -> Option<&Chain> {
        self.driver
            .conveyor()
            .and_then(|driver| driver.consumers.as_ref())
            .or(self.route(DEFAULT_OUTPUT))
    }
}

/// Adds messages to the inbox, and returns their numbers.
pub(in crate::runtime) fn append(
    cx: &mut NodeContext<'_>,
    mut parcel: Parcel,
) -> Stored<Range<Seq>> {
    cx.show(Flow::In, &parcel.batch);
    cx.spans().begin(&mut parcel.batch);
    let node = &mut *cx.node;
    node.ledger.books.received += parcel.batch.len() as u64;
    let (driver, batch) = (node.conveyor_driver(), parcel.batch.clone());
    let seqs = driver.inbox.append(parcel, Chain::default(), None, cx.rows)?;
    if driver.settings.order == PartOrder::Priority {
        driver.rank(seqs.clone(), &batch)?;
    }
    Ok(seqs)
}

pub(in crate::runtime) fn poll(cx: &mut NodeContext<'_>) -> Stored<()> {
    let phase = cx.phase();
    let handover = &mut cx.node.conveyor_driver().handover;
    let due = handover.poll(cx.commits.done(), phase.is_closing(), cx.now, cx.rows);
    cx.pass.wake_at(due);
    match cx.node.conveyor_driver().spawn_state {
        SpawnState::NotSpawned => return spawn(cx),
        SpawnState::Ready if phase.lets_work(true) => {}
        _ => return Ok(()),
    }
    reattach(cx);

    let mut filled = std::mem::take(&mut cx.node.conveyor_driver().filled);
    filled.retain(|name| cx.nodes().capacity_at(cx.id, name) == 0);
    cx.node.conveyor_driver().filled = filled;
    while !cx.node.conveyor_driver().sweeping {
        let works = phase.lets_work(!cx.is_durable()) && !cx.node.record.changed.suspended;
        if works {
            ticks::tick(cx)?;
        }
        // With nothing to do it does not read its consumers, so that they do not wake it.
        let driver = cx.node.conveyor_driver();
        if driver.commands.is_empty() && driver.unleased() == 0 {
            break;
        }
        let moves = works && has_capacity_for_products(cx);
        let went_on = commands::run_next(cx, moves) || (moves && give_parts(cx)?);
        if !went_on {
            break;
        }
    }
    let driver = cx.node.conveyor_driver();
    cx.pass.flowing |= driver.turns_out > 0;
    let next = driver.commands.front().filter(|_| !driver.sweeping);
    cx.pass.wake_at(next.map_or(NEVER, |waiting| waiting.until));
    Ok(())
}

/// Fetches what callers have attached to a conveyor's builds, as its worker is to be replaced.
pub(in crate::runtime) fn collect_attachments(cx: &mut NodeContext<'_>) {
    let node = &*cx.node;
    let has_them = |it: &ConveyorDriver| it.is_ready() && it.attachments.is_empty();
    if node.failure.is_none() && node.driver.conveyor().is_some_and(has_them) {
        give_turn(cx, JobPriority::Normal, |conveyor, _, _| {
            Ok(Work::Attachments(conveyor.attachments()))
        });
    }
}

/// Scraps all that a conveyor holds, because a host without a store is stopping.
pub(in crate::runtime) fn abandon(cx: &mut NodeContext<'_>) -> Stored<()> {
    let node = &mut *cx.node;
    let inbox = &mut node.conveyor_driver().inbox;
    let seqs: Vec<_> = inbox.pending(0).collect();
    let parts = inbox.read(&seqs, cx.rows)?.join();
    inbox.clear(cx.rows);
    node.ledger.books.scrapped += seqs.len() as u64;
    let error = "the host stopped before the part was applied, and has no store to keep it in";
    let stopped = |part| Scrap::of(part, Reason::Stopped, error);
    cx.scrap(parts.iter().map(stopped).collect());
    give_turn(cx, JobPriority::Normal, |conveyor, turn, _| {
        conveyor.abandon(turn).map(|()| Work::Other)
    });
    Ok(())
}

fn reattach(cx: &mut NodeContext<'_>) {
    let attachments = std::mem::take(&mut cx.node.conveyor_driver().attachments);
    if !attachments.is_empty() {
        // No command may end a build ahead of this.
        give_turn(cx, JobPriority::Urgent, move |conveyor, _, _| {
            conveyor.reattach(attachments);
            Ok(Work::Other)
        });
    }
}

fn has_capacity_for_products(cx: &NodeContext<'_>) -> bool {
    let node = &*cx.node;
    !cx.is_congested()
        && node.driver.conveyor().into_iter().all(|driver| driver.filled.is_empty())
        && node.consumers().is_none_or(|chain| cx.nodes().capacity_along(node.id, chain) > 0)
}

/// No part that has yet to be given to a turn was waiting before this time.
fn watermark(cx: &mut NodeContext<'_>) -> Stored<Millis> {
    let upstream = cx.nodes().upstream_watermark(cx.id).min(cx.input_time());
    let driver = cx.node.conveyor_driver();
    Ok(driver.inbox.watermark_from(driver.cursor, cx.rows)?.min(upstream))
}

/// Gives a turn to the next parts, and returns whether there were any.
fn give_parts(cx: &mut NodeContext<'_>) -> Stored<bool> {
    let driver = cx.node.conveyor_driver();
    // A second turn keeps the thread busy, but would let parts pass a higher priority.
    let most = if driver.settings.order == PartOrder::Fifo { 2 } else { 1 };
    // A part's turn would end every build that is due at once, where ticks end a few at a time.
    let waits = driver.ticks.is_busy();
    if driver.turns_out >= most || waits || driver.unleased() == 0 {
        return Ok(false);
    }
    let floor = driver.inbox.watermark();
    let seqs = driver.lease();
    let (pieces, attachments) =
        (driver.inbox.read(&seqs, cx.rows)?, driver.placements.attachments(&seqs));
    let watermark = watermark(cx)?;
    give_turn(cx, JobPriority::Normal, move |conveyor, turn, stopwatch| {
        let parts = Parts { batch: pieces.join(), seqs, attachments, watermark };
        conveyor.handle_parts(&parts, turn)?;
        Ok(Work::Parts { parts, took: stopwatch(), floor })
    });
    Ok(true)
}

/// Has the conveyor's worker do `work` in a turn.
fn give_turn(
    cx: &mut NodeContext<'_>,
    priority: JobPriority,
    work: impl FnOnce(&mut Conveyor, &mut Turn<'_>, Stopwatch<'_>) -> Stored<Work> + Send + 'static,
) {
    let driver = cx.node.conveyor_driver();
    driver.turns_out += 1;
    let (now, pace, consumers) = (cx.now, driver.pace.size(), driver.consumers.clone());
    let released = std::mem::take(&mut driver.released);
    let job = move |(conveyor, rows): &mut (Conveyor, WriteSet), stopwatch: Stopwatch<'_>| {
        conveyor.release_keys(&released);
        let mut turn = Turn { now, rows, consumers, pace };
        let ended = work(conveyor, &mut turn, stopwatch)
            .and_then(|work| Ok((work, conveyor.end_turn(&mut turn)?)));
        let ended = ended.map(|(work, report)| EndedTurn { work, report, changes: rows.take() });
        JobResult::Conveyor(Done::Turn(Box::new(ended)))
    };
    cx.jobs.assign(WorkerGroup(cx.id, WorkerKind::Conveyor), priority, job);
}

/// A turn's changes join the write set here, so one commit has both them and what comes of its report.
pub(in crate::runtime) fn handle_done(cx: &mut NodeContext<'_>, done: Done) -> Stored<()> {
    let is_closing = cx.phase().is_closing();
    let driver = cx.node.conveyor_driver();
    let EndedTurn { work, mut report, changes } = match done {
        Done::Turn(ended) => (*ended)?,
        Done::Started(stats) => {
            (driver.stats, driver.spawn_state) = (stats, SpawnState::Ready);
            let is_empty = stats.open == 0 && driver.inbox.is_empty();
            let consumers = &mut cx.node.record.changed.build_consumers;
            if is_empty && !consumers.is_empty() {
                consumers.clear();
                cx.push(Effect::RoutesChanged);
            }
            return Ok(());
        }
    };
    driver.turns_out -= 1;
    cx.rows.absorb(changes);
    match work {
        Work::Parts { parts, took, floor } => {
            driver.pace.observe(parts.seqs.len(), took);
            driver.leased -= parts.seqs.len() as u64;
            driver.inbox.finish(&parts.seqs, cx.rows);
            cx.spans().end_parts(&parts.batch, &report.scrap);
            placements::settle(cx, &parts, std::mem::take(&mut report.rejected));
            return take_report(cx, report, floor);
        }
        Work::Tick(acted_on) => ticks::handle_done(&mut cx.node, acted_on, &report),
        Work::Command(done) => commands::handle_done(cx, done, report.sweep.take()),
        Work::Attachments(attachments) if is_closing => driver.attachments = attachments,
        // After a reload that has given up, the same worker may have moved on.
        Work::Attachments(_) | Work::Other => {}
    }
    take_report(cx, report, NEVER)
}

/// Sends on what came of a turn. `floor` is the earliest that its parts were waiting.
fn take_report(cx: &mut NodeContext<'_>, report: Report, floor: Millis) -> Stored<()> {
    let Report {
        products,
        mut scrap,
        resolved,
        extra_parts,
        passed,
        scrapped,
        ignored,
        emitted,
        evictions,
        stats,
        made_whole,
        ..
    } = report;
    let (now, node) = (cx.now, &mut *cx.node);
    let books = &mut node.ledger.books;
    books.received = books.received.wrapping_add_signed(extra_parts);
    books.passed += passed;
    books.scrapped += scrapped;
    books.ignored += ignored;
    books.emitted += emitted;
    let driver = node.conveyor_driver();
    driver.stats = stats;
    if let Some((plugin, count)) = evictions
        && let Some(warning) = driver.shortage.handle_evictions(plugin, count, now)
    {
        tracing::warn!(node = node.name(), "{warning}");
    }
    let mut claimed = HashSet::new();
    for (seq, outcome) in resolved {
        let future = cx.node.conveyor_driver().placements.take_future(seq);
        claimed.extend(
            outcome.as_ref().ok().filter(|_| future.is_awaited()).map(|product| product.id),
        );
        cx.commits.reply_when_durable(future, outcome.map_err(Error::from));
    }
    for (chain, mut batch) in products {
        cx.spans().originate(&mut batch);
        cx.show_outputs(&batch);
        match chain.or_else(|| cx.node.route(DEFAULT_OUTPUT).cloned()) {
            Some(chain) => {
                let receivers = chain.iter().map(|step| step.node.clone());
                cx.node.conveyor_driver().filled.extend(receivers);
                cx.push(Effect::Deliver(
                    chain,
                    Parcel { batch: batch.into(), floor, origin: None },
                ));
            }
            None => {
                let error = "nobody was waiting for the product, and the conveyor has no `to`; give it one, and replay the scrap";
                let (taken, unclaimed): (Batch, Batch) =
                    batch.iter().partition(|product| claimed.contains(&product.id));
                if cx.is_durable() {
                    let handover = &mut cx.node.conveyor_driver().handover;
                    handover.keep(taken, cx.commits.next(), cx.rows)?;
                }
                scrap.extend(
                    unclaimed.iter().map(|product| Scrap::of(product, Reason::Unclaimed, error)),
                );
            }
        }
    }
    cx.scrap(scrap);
    cx.push(Effect::MadeWhole(made_whole));
    Ok(())
}

fn spawn(cx: &mut NodeContext<'_>) -> Stored<()> {
    let Some((spec, context)) = context_if_ready(cx) else { return Ok(()) };
    let (id, mut held_keys) = (cx.id, cx.node.scrap.held_keys());
    let driver = cx.node.conveyor_driver();
    // Replayed scrap holds its key until the message that releases it has its turn.
    for (seqs, releases) in driver.placements.releasing() {
        let seqs = Vec::from_iter(driver.inbox.pending(seqs.start).take_while(|it| *it < seqs.end));
        for message in driver.inbox.read(&seqs, cx.rows)?.join().iter() {
            held_keys.extend(std::iter::repeat_n(Id::of(message.key), releases as usize));
        }
    }
    driver.released.clear();
    driver.spawn_state = SpawnState::Spawning;
    let (settings, factory, now) = (driver.settings.clone(), cx.factory().clone(), cx.now);
    let mut write_set = WriteSet::new(cx.rows.store().clone());
    let make = move || {
        let loaded = Conveyor::load(
            (id, &spec.name),
            settings,
            factory.toolbox(&context),
            &held_keys,
            &mut write_set,
        );
        let mut conveyor = loaded.map_err(|error| match error {
            StartError::Plugin(error) => Error::invalid(error),
            StartError::Store(error) => error.into(),
        })?;
        let report =
            conveyor.end_turn(&mut Turn { now, rows: &mut write_set, consumers: None, pace: 1 })?;
        Ok(((conveyor, write_set), JobResult::Conveyor(Done::Started(report.stats))))
    };
    cx.jobs.spawn_worker(WorkerGroup(id, WorkerKind::Conveyor), make);
    Ok(())
}
