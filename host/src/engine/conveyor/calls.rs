//! Calls of the builder: replaying builds that it has lost, and pinning a crash on one build.

use std::sync::Arc;

use super::build::{Build, Slot};
use super::collector::Collector;
use super::journal::JournalEventKind;
use super::{Conveyor, Toolbox, Turn};
use crate::engine::roles::{Answer, Builder, Crash, Decision, Event, Events};
use crate::engine::rows::{StoreError, Stored, Table};
use crate::message::{Batch, Message, Millis, Reason};

/// A build is considered for a snapshot each time it has grown by this many events.
pub(super) const SNAPSHOT_EVENTS: usize = 1024;
/// A snapshot is taken only when it costs no more than this for each event since the last.
const SNAPSHOT_BYTES_AN_EVENT: usize = 256;
const MAX_REPLAY_BYTES: usize = 1 << 20;

/// Why a build must be scrapped.
pub(super) type Cause = (Reason, String);

pub(super) enum Stop {
    Crash(Crash),
    Store(StoreError),
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

/// A builder, and what is known of the builds that it holds.
pub(super) struct Cached {
    name: Option<Arc<str>>,
    /// `None` is the collector, which holds nothing and works from the journal.
    builder: Option<Box<dyn Builder>>,
    /// Counts its crashes, from 1. It holds the builds that are warm in this generation.
    pub generation: u32,
    ended: Vec<Slot>,
}

impl Cached {
    pub fn start(name: Option<&str>, toolbox: &mut dyn Toolbox) -> Result<Self, String> {
        let builder = name.map(|name| toolbox.builder(name)).transpose()?;
        Ok(Self { name: name.map(Arc::from), builder, generation: 1, ended: Vec::new() })
    }

    pub fn is_plugin(&self) -> bool {
        self.builder.is_some()
    }

    pub fn instances(&self) -> usize {
        self.builder.as_ref().map_or(1, |builder| builder.instances())
    }

    pub fn note_ended(&mut self, slot: Slot, warm: u32) {
        if self.builder.is_some() && warm == self.generation {
            self.ended.push(slot);
        }
    }

    /// Frees the builds that have ended, which must come before their numbers are used again.
    pub fn call<T>(
        &mut self,
        call: impl FnOnce(&mut dyn Builder) -> Result<T, Crash>,
    ) -> Result<T, Stop> {
        let builder = self.builder.as_deref_mut().expect("the collector is never called");
        let ended = std::mem::take(&mut self.ended);
        let freed = if ended.is_empty() { Ok(()) } else { builder.discard(&ended) };
        // A crash while freeing is no fault of the call that follows it.
        let freed = freed.map_err(|crash| Crash { reused: true, ..crash });
        freed.and_then(|()| call(builder)).map_err(|crash| {
            self.generation += 1;
            Stop::Crash(crash)
        })
    }
}

/// Events on their way from the journal to a builder.
#[derive(Default)]
struct Replay {
    batch: Batch,
    /// Each one's build, its place in that build's history, and what it was.
    events: Vec<(Slot, usize, JournalEventKind)>,
    lost: Vec<(Slot, String)>,
    /// Parts that were refused, and that this builder does not refuse. They are scrap already, so
    /// they are left out.
    void: Vec<(Slot, usize)>,
}

impl Events for Replay {
    fn count(&self) -> usize {
        self.events.len()
    }

    fn event(&self, index: usize) -> Event<'_> {
        let (build, ordinal, event_kind) = self.events[index];
        Event {
            build,
            first: ordinal == 0,
            kind: event_kind.event_kind(),
            message: self.batch.get(index),
        }
    }
}

impl Replay {
    fn send(&mut self, cached: &mut Cached) -> Result<(), Stop> {
        if self.events.is_empty() {
            return Ok(());
        }
        let answers = cached.call(|builder| builder.apply(self))?;
        for ((slot, ordinal, event_kind), answer) in self.events.drain(..).zip(answers) {
            match (event_kind, answer) {
                (JournalEventKind::Refused, Answer::Refused(_)) => {}
                (JournalEventKind::Refused, _) => self.void.push((slot, ordinal)),
                (_, Answer::Failed(error)) | (JournalEventKind::Part, Answer::Refused(error))
                    if self.lost.last().is_none_or(|(last, _)| *last != slot) =>
                {
                    let error =
                        format!("on replay, the builder fails on what it took before: {error}");
                    self.lost.push((slot, error));
                }
                _ => {}
            }
        }
        self.batch = Batch::new();
        Ok(())
    }
}

impl Conveyor {
    pub(super) fn start_builder(&mut self, name: &str) -> Result<(), String> {
        if !self.builders.iter().any(|cached| cached.name.as_deref() == Some(name)) {
            self.builders.push(Cached::start(Some(name), &mut *self.toolbox)?);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn builder_of(&self, slot: Slot) -> usize {
        let Some(name) = self.builds[slot].builder_name() else { return 0 };
        let found = self.builders.iter().position(|cached| cached.name.as_deref() == Some(name));
        found.expect("a build's builder is started before the build is opened")
    }

    pub(super) fn apply(
        &mut self,
        builder: usize,
        events: &dyn Events,
    ) -> Result<Vec<Answer>, Stop> {
        match &mut self.builders[builder] {
            Cached { builder: None, .. } => {
                Ok(vec![Answer::Accepted { ready: false, deadline: None }; events.count()])
            }
            cached => cached.call(|builder| builder.apply(events)),
        }
    }

    /// Has each builder free the builds that have ended, and evict any others that it must.
    pub(super) fn evict(&mut self) {
        let Self { builders, builds, report, .. } = self;
        for (index, cached) in builders.iter_mut().enumerate() {
            if cached.builder.is_none() {
                continue;
            }
            let (name, generation) = (cached.name.clone(), cached.generation);
            let is_own = |build: &Build| match build.builder_name() {
                None => index == 0,
                own => own == name.as_deref(),
            };
            let evicted = cached.call(|builder| {
                let held = builds.iter().filter(|(_, it)| it.warm == generation && is_own(it));
                let slots = builder.evict(&mut held.map(|(slot, it)| (slot, it.weight())))?;
                Ok((slots, builder.lacks_memory()))
            });
            // A crash frees them all.
            let Ok((slots, lacks_memory)) = evicted else { continue };
            for &slot in &slots {
                builds.get_mut(slot).into_iter().for_each(|build| build.warm = 0);
            }
            if lacks_memory {
                let evictions = || (name.as_deref().unwrap_or_default().to_owned(), 0);
                report.evictions.get_or_insert_with(evictions).1 += slots.len() as u64;
            }
        }
    }

    /// Replays, `size` events a call, those of these builds that the builder does not hold.
    /// Returns the builds that it now fails on, with its errors.
    pub(super) fn warm(
        &mut self,
        builder: usize,
        slots: &[Slot],
        size: usize,
        turn: &Turn<'_>,
    ) -> Result<Vec<(Slot, String)>, Stop> {
        let generation = self.builders[builder].generation;
        let cold: Vec<_> =
            slots.iter().copied().filter(|&slot| self.builds[slot].warm != generation).collect();
        if cold.is_empty() || self.builders[builder].builder.is_none() {
            return Ok(Vec::new());
        }
        let mut replay = Replay::default();
        loop {
            let void = replay.void.len();
            replay.lost.clear();
            cold.iter()
                .try_for_each(|&slot| self.replay(builder, slot, size, &mut replay, turn))?;
            replay.send(&mut self.builders[builder])?;
            if replay.void.len() == void {
                cold.iter().for_each(|&slot| self.builds[slot].warm = generation);
                return Ok(replay.lost);
            }
            replay.void.sort_unstable();
        }
    }

    fn replay(
        &mut self,
        builder: usize,
        slot: Slot,
        size: usize,
        replay: &mut Replay,
        turn: &Turn<'_>,
    ) -> Result<(), Stop> {
        let (cached, build) = (&mut self.builders[builder], &self.builds[slot]);
        let plugin = cached.builder.as_deref().expect("the collector needs no replay");
        let (version, has_hook) = (plugin.snapshot_version(), plugin.has_timeout_hook());
        let mut from = 0;
        if build.snapshot() > 0 {
            let row = turn.rows.batch(Table::Snapshot.row(self.node, slot.into()))?;
            if let Some(snapshot) =
                row.iter().next().filter(|snapshot| Some(snapshot.id) == version)
                && cached.call(|builder| builder.load(slot, &build.key, snapshot.value))?
            {
                from = build.snapshot();
            }
        }
        let void: Vec<_> = replay.void.iter().filter(|it| it.0 == slot).map(|it| it.1).collect();
        let mut reader = self.journal.reader();
        for (ordinal, &place) in build.history.iter().enumerate().skip(from) {
            let (batch, index) = reader.locate(place, turn.rows)?;
            let event = batch.get(index);
            let (event_kind, event) = match JournalEventKind::of(&event) {
                JournalEventKind::Timeout if has_hook => {
                    replay.send(cached)?;
                    cached.call(|builder| builder.on_timeout(&[slot], event.time))?;
                    continue;
                }
                JournalEventKind::Timeout => continue,
                _ if void.contains(&ordinal) => (
                    JournalEventKind::Properties,
                    Message { time: event.time, ..Message::default() },
                ),
                event_kind => (event_kind, event),
            };
            replay.batch.push(Message { key: &build.key, envelope: "", ..event });
            replay.events.push((slot, ordinal, event_kind));
            if replay.events.len() >= size || replay.batch.bytes() >= MAX_REPLAY_BYTES {
                replay.send(cached)?;
            }
        }
        Ok(())
    }

    /// Makes one call for builds that share a builder. If it crashes, makes one for each, so that
    /// only the build at fault is lost.
    fn call_pinned<T>(
        &mut self,
        slots: &[Slot],
        turn: &Turn<'_>,
        call: &impl Fn(&mut dyn Builder, &[Slot]) -> Result<Vec<Result<T, String>>, Crash>,
    ) -> Stored<Vec<Result<T, Cause>>> {
        let builder = self.builder_of(slots[0]);
        let mut attempt = |slots: &[Slot], size: usize| -> Result<Vec<Result<T, Cause>>, Stop> {
            let lost = self.warm(builder, slots, size, turn)?;
            let loss = |slot: Slot| lost.iter().find(|it| it.0 == slot).map(|it| Err(it.1.clone()));
            let whole: Vec<_> =
                slots.iter().copied().filter(|&slot| loss(slot).is_none()).collect();
            let mut answers =
                self.builders[builder].call(|builder| call(builder, &whole))?.into_iter();
            let answers = slots.iter().filter_map(|&slot| loss(slot).or_else(|| answers.next()));
            Ok(answers.map(|answer| answer.map_err(|error| (Reason::Failed, error))).collect())
        };
        match attempt(slots, turn.pace) {
            Ok(answers) => return Ok(answers),
            Err(Stop::Store(error)) => return Err(error),
            Err(Stop::Crash(_)) => {}
        }
        let mut answers = Vec::new();
        for &slot in slots {
            let mut answer = attempt(&[slot], 1);
            if matches!(&answer, Err(Stop::Crash(crash)) if crash.reused) {
                answer = attempt(&[slot], 1);
            }
            match answer {
                Ok(answer) => answers.extend(answer),
                Err(Stop::Crash(crash)) => answers.push(Err((Reason::Trapped, crash.error))),
                Err(Stop::Store(error)) => return Err(error),
            }
        }
        Ok(answers)
    }

    /// The runs of these builds that share a builder.
    fn by_builder<'a>(&self, slots: &'a [Slot]) -> Vec<(usize, &'a [Slot])> {
        let runs = slots.chunk_by(|&a, &b| {
            self.builders.len() == 1 || self.builder_of(a) == self.builder_of(b)
        });
        runs.map(|run| (self.builder_of(run[0]), run)).collect()
    }

    /// Each build's product from what it has so far. Without `keep`, the builder forgets them.
    pub(super) fn products(
        &mut self,
        slots: &[Slot],
        keep: bool,
        timed_out: bool,
        turn: &Turn<'_>,
    ) -> Stored<Vec<Result<Vec<u8>, Cause>>> {
        let mut all = Vec::with_capacity(slots.len());
        for (builder, run) in self.by_builder(slots) {
            if builder == 0 && self.gather_builder.is_some() {
                for &slot in run {
                    all.push(self.build_gathered(slot, turn)?);
                }
                continue;
            } else if self.builders[builder].builder.is_none() {
                let mut collector = Collector::new(self.journal.reader(), self.settings.gathers());
                for &slot in run {
                    all.push(collector.collect(&self.builds[slot], timed_out, turn.rows)?);
                }
                continue;
            }
            all.extend(self.call_pinned(run, turn, &|builder, slots| {
                Ok(builder.build(slots, keep)?.into_values())
            })?);
        }
        Ok(all)
    }

    pub(super) fn decide_timeouts(
        &mut self,
        slots: &[Slot],
        now: Millis,
        turn: &Turn<'_>,
    ) -> Stored<Vec<Result<Decision, Cause>>> {
        let mut all = Vec::with_capacity(slots.len());
        for (builder, run) in self.by_builder(slots) {
            if self.builders[builder].builder.as_ref().is_some_and(|it| it.has_timeout_hook()) {
                let hook = |builder: &mut dyn Builder, slots: &[Slot]| {
                    Ok(builder.on_timeout(slots, now)?.into_iter().map(Ok).collect())
                };
                all.extend(self.call_pinned(run, turn, &hook)?);
            } else {
                all.extend(run.iter().map(|_| Ok(Decision::Expire)));
            }
        }
        Ok(all)
    }

    /// Saves the state of those of these builds that are still open, where that is worth it.
    pub(super) fn take_snapshots(&mut self, slots: &[Slot], turn: &mut Turn<'_>) {
        for &slot in slots {
            if self.builds.get(slot).is_none() {
                continue;
            }
            let builder = self.builder_of(slot);
            let (cached, build) = (&mut self.builders[builder], &mut self.builds[slot]);
            let Some(version) = cached.builder.as_ref().and_then(|it| it.snapshot_version()) else {
                continue;
            };
            let earned = (build.history.len() - build.snapshot()) * SNAPSHOT_BYTES_AN_EVENT;
            if build.warm != cached.generation
                || earned == 0
                || earned < build.extra().snapshot_bytes
            {
                continue;
            }
            let covered = build.history.len() as u32;
            match cached.call(|builder| builder.save(slot)) {
                Ok(Some(state)) => {
                    let row = [Message { id: version, value: &state, ..Message::default() }]
                        .into_iter()
                        .collect();
                    turn.rows.put_batch(Table::Snapshot.row(self.node, slot.into()), Arc::new(row));
                    (build.extra().snapshot, build.extra().snapshot_bytes) = (covered, state.len());
                    self.journal.touch(slot, build, false);
                }
                // A snapshot only shortens replay, and each failed one may cost a replay.
                Ok(None) | Err(_) => build.extra().snapshot_bytes = usize::MAX,
            }
        }
    }
}
