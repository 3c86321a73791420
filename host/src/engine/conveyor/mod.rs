//! The conveyor: it assembles parts by key into products.
//!
//! A build is its history. Each event is journalled, and the builder's state is only a cache of
//! that, rebuilt by replay after a restart, a crash or an eviction.
//!
//! Work comes in turns: [`Conveyor::handle_parts`], [`Conveyor::handle_tick`] and
//! [`Conveyor::handle_command`]. After each, [`Conveyor::end_turn`] gives the [`Report`], which
//! must be committed together with the rows.

mod attachments;
mod build;
mod calls;
mod collector;
mod command;
mod ending;
mod envelope;
mod files;
mod gather;
mod journal;
mod losses;
mod memento;
mod parts;
mod predicate;
mod readiness;
mod round;
mod sweep;
mod timers;
mod trial;
mod why;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

pub use self::attachments::BuildAttachment;
use self::build::{Builds, Slot};
use self::calls::Cached;
pub use self::command::{Action, Commanded, Peek, Target};
pub use self::ending::{Ending, Failure, Limit, Product, came_after_product};
pub use self::envelope::{ControlOp, Envelope, KeyTest, Selector, Timing};
use self::journal::Journal;
pub use self::journal::outline::Outline;
use self::losses::Losses;
pub use self::losses::{Loss, LossState, MadeWhole, Subject};
pub use self::memento::Memento;
pub use self::parts::{Attachment, Parts, name_parts};
use self::readiness::{End, Readiness};
pub use self::round::MAX_PROPERTY_BYTES;
use self::sweep::Chosen;
pub use self::sweep::Sweep;
pub use self::timers::HeldKeys;
pub use self::why::{BuildBrief, BuildPage, BuildSearch, BuildShare, BuildView, Standing};
use super::backlog::{NEVER, Seq};
use super::chain::Chain;
use super::roles::{Builder, KeyFilter, Predicate};
use super::rows::{NodeId, Rows, Stored, Table};
use super::settings::{ConveyorSettings, Ready};
use super::window::Window;
use crate::message::{Batch, Id, Millis, Reason, Scrap};

/// The label of a part that has none.
pub const DEFAULT_LABEL: &str = "part";

/// Starts the plugins that a conveyor names.
pub trait Toolbox: Send {
    fn builder(&mut self, name: &str) -> Result<Box<dyn Builder>, String>;
    fn predicate(&mut self, name: &str) -> Result<Box<dyn Predicate>, String>;
    fn key_filter(&mut self, name: &str) -> Result<Box<dyn KeyFilter>, String>;
}

/// What came of a turn.
#[derive(Debug, Default)]
pub struct Report {
    /// In order. `None` stands for the config's `to`.
    pub products: Vec<(Option<Chain>, Batch)>,
    pub scrap: Vec<Scrap>,
    /// The messages of the turn that were not applied, by index.
    pub rejected: Vec<(usize, Failure)>,
    /// The futures that have resolved, by the number of the message that asked for each.
    pub resolved: Vec<(Seq, Result<Product, Failure>)>,
    /// Parts that it made itself, as by `foreach`, less the messages that were not parts.
    pub extra_parts: i64,
    /// The parts that went into products.
    pub passed: u64,
    pub scrapped: u64,
    /// The parts that came after a strict deadline had emitted their build.
    pub ignored: u64,
    pub emitted: u64,
    /// A builder plugin that lacks memory, and how many builds were evicted for that.
    pub evictions: Option<(String, u64)>,
    pub stats: ConveyorStats,
    /// What a command has left for [`Conveyor::handle_sweep`].
    pub sweep: Option<Sweep>,
    pub made_whole: Vec<MadeWhole>,
}

/// What a conveyor holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConveyorStats {
    pub open: usize,
    pub parts: u64,
    /// No build expires before this.
    pub next_deadline: Millis,
    /// How many builds are past their deadlines, and wait for messages of their own keys.
    pub overdue: usize,
    /// It has begun to act on the end of input or of files, and needs more ticks before any more parts.
    pub flushing: bool,
}

impl Default for ConveyorStats {
    fn default() -> Self {
        Self { open: 0, parts: 0, next_deadline: NEVER, overdue: 0, flushing: false }
    }
}

/// What a turn is handed.
pub struct Turn<'a> {
    pub now: Millis,
    pub rows: &'a mut dyn Rows,
    /// The consumers that a new build gets, where they were changed at run time.
    pub consumers: Option<Chain>,
    /// About how many events the builder gets through in a few milliseconds.
    pub pace: usize,
}

pub struct Conveyor {
    node: NodeId,
    /// The id of its name, from which the ids of its products derive.
    maker: Id,
    settings: ConveyorSettings,
    readiness: Readiness,
    toolbox: Box<dyn Toolbox>,
    /// The conveyor's own builder, and then those that single builds have asked for.
    builders: Vec<Cached>,
    /// In place of its own builder, for splits, which are collected until they are ready.
    gather_builder: Option<Cached>,
    predicate: Option<Box<dyn Predicate>>,
    /// The predicate has asked for the product before, so it will again.
    predicate_wants_product: bool,
    builds: Builds,
    journal: Journal,
    /// When each build may be due, with its serial number. Entries can be out of date.
    timers: BinaryHeap<Reverse<(Millis, u64, Slot)>>,
    /// The builds, by serial number and slot, that are due and have no timer, as their keys are held.
    overdue: BTreeSet<(u64, Slot)>,
    losses: Losses,
    closed: Window,
    /// For each key that has lost parts, by hash, how many pieces of scrap keep it closed.
    held_keys: HashMap<u64, u32>,
    /// The keys that the request in hand has had refused. Its later parts of them are refused too,
    /// or they would overtake those that the caller has to send again.
    refused_keys: HashSet<Id>,
    statics: Arc<Batch>,
    /// The builds that an end has yet to reach.
    flushing: (End, Chosen),
    round: u32,
    /// The builder has said "ready" with more parts of the build already in the call, so no call
    /// carries two parts of one build any more.
    cautious: bool,
    /// How many of the next events go one at a time, to find the one that crashed a call.
    alone: usize,
    parts_held: u64,
    report: Report,
}

/// Why a conveyor cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Plugin(String),
    #[error(transparent)]
    Store(#[from] super::rows::StoreError),
}

impl Conveyor {
    /// Recovers the open builds. `held_keys` are the keys of its scrap that holds a key closed.
    pub fn load(
        (node, name): (NodeId, &str),
        settings: ConveyorSettings,
        mut toolbox: Box<dyn Toolbox>,
        held_keys: &[Id],
        rows: &mut dyn Rows,
    ) -> Result<Self, StartError> {
        let readiness = Readiness::new(&settings.ready);
        let predicate = readiness.predicate().map(|name| toolbox.predicate(name));
        let predicate = predicate.transpose().map_err(StartError::Plugin)?;
        let mut start = |name| Cached::start(name, &mut *toolbox).map_err(StartError::Plugin);
        let plugin = settings.builder.as_deref();
        let builder = start(plugin.filter(|_| !settings.gathers()))?;
        let gather_builder =
            plugin.filter(|_| settings.gathers()).map(|_| start(plugin)).transpose()?;
        let mut statics = Arc::default();
        rows.scan(node, Table::StaticParts, &mut |_, bytes| {
            statics = Arc::new(Batch::decode(bytes)?);
            Ok(())
        })?;
        let collects = settings.builder.is_none() || settings.gathers();
        let (journal, builds) = Journal::recover(node, &readiness, collects, rows)?;
        let mut conveyor = Self {
            node,
            maker: Id::of(name),
            closed: Window::load(node, Table::ClosedKeys, settings.remember, rows)?,
            settings,
            readiness,
            toolbox,
            builders: vec![builder],
            gather_builder,
            predicate,
            predicate_wants_product: false,
            parts_held: builds.iter().map(|(_, build)| u64::from(build.parts)).sum(),
            builds,
            journal,
            timers: BinaryHeap::new(),
            held_keys: HashMap::new(),
            refused_keys: HashSet::new(),
            statics,
            flushing: Default::default(),
            overdue: BTreeSet::new(),
            losses: Losses::load(node, rows)?,
            round: 0,
            cautious: false,
            alone: 0,
            report: Report::default(),
        };
        held_keys.iter().for_each(|&key| conveyor.hold_key(key));
        conveyor.rebuild_timers();
        if conveyor.settings.gathers() {
            conveyor.forget_stale_losses(rows);
            for (_, slot) in conveyor.builds.in_order(|_| true) {
                conveyor.recover_coverage(slot, rows)?;
            }
        }
        let names: BTreeSet<_> = conveyor
            .builds
            .iter()
            .filter_map(|(_, it)| it.builder_name().map(str::to_owned))
            .collect();
        for name in names {
            let error = |error| {
                StartError::Plugin(format!("open builds use the builder `{name}`: {error}"))
            };
            conveyor.start_builder(&name).map_err(error)?;
        }
        Ok(conveyor)
    }

    /// Chooses every build for [`Conveyor::handle_tick`], as the input has ended.
    pub fn handle_end(&mut self, turn: &Turn<'_>) -> Stored<()> {
        if self.settings.ready.mentions(&Ready::EndOfFile) {
            for (_, slot) in self.builds.in_order(|build| !build.has_files) {
                self.builds[slot].has_files = !self.files_of(slot, turn)?.is_empty();
            }
        }
        self.flushing = (End::Input, self.builds.in_order(|_| true).into());
        Ok(())
    }

    /// Ends the builds that an end has made ready, or else those that are due by `watermark` and
    /// whose keys are not `held`. It does a bounded amount, and the stats say whether more is due.
    pub fn handle_tick(
        &mut self,
        watermark: Millis,
        held: &HeldKeys,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        self.release_overdue(held);
        if self.flushing.1.is_empty() {
            self.expire_due(watermark, held, turn)
        } else {
            self.flush(turn)
        }
    }

    /// Scraps every open build, because a host without a store is stopping.
    pub fn abandon(&mut self, turn: &mut Turn<'_>) -> Stored<()> {
        self.flushing.1.clear();
        for (_, slot) in self.builds.in_order(|_| true) {
            let error =
                "the host stopped before the build was ready, and has no store to keep it in";
            self.scrap_build(slot, Reason::Stopped, error.to_owned(), None, turn)?;
        }
        Ok(())
    }

    /// Lets keys open again, one piece of scrap less holding each.
    pub fn release_keys(&mut self, keys: &[Id]) {
        for key in keys.iter().map(|&key| u128::from(key) as u64) {
            if let hashbrown::hash_map::Entry::Occupied(mut holds) = self.held_keys.entry(key) {
                *holds.get_mut() -= 1;
                if *holds.get() == 0 {
                    holds.remove();
                }
            }
        }
    }

    fn hold_key(&mut self, key: Id) {
        *self.held_keys.entry(u128::from(key) as u64).or_default() += 1;
    }

    fn is_held(&self, key: Id) -> bool {
        !self.held_keys.is_empty() && self.held_keys.contains_key(&(u128::from(key) as u64))
    }

    /// Puts what has changed into the rows, and returns what came of the turn.
    pub fn end_turn(&mut self, turn: &mut Turn<'_>) -> Stored<Report> {
        self.evict();
        self.journal.end_turn(&mut self.builds, turn.rows)?;
        self.closed.trim(turn.now, turn.rows);
        self.closed.save(turn.rows);
        if self.timers.len() > 2 * self.builds.len() + 1024 {
            self.rebuild_timers();
        }
        let next_deadline = self.next_deadline();
        let (overdue, flushing) = (self.overdue.len(), !self.flushing.1.is_empty());
        self.report.stats = ConveyorStats {
            open: self.builds.len(),
            parts: self.parts_held,
            next_deadline,
            overdue,
            flushing,
        };
        Ok(std::mem::take(&mut self.report))
    }
}
