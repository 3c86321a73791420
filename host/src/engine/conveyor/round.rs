//! Applies messages to builds, as if one at a time, with as few calls of the builder as it can.
//!
//! A round is planned on the guess that the builder accepts everything, and is cut where the next
//! message depends on an answer that is not in yet. One call then answers the whole round. A
//! message that the answers prove to have been planned wrongly goes round again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use compact_str::CompactString;

use super::build::{Build, Slot};
use super::calls::Stop;
use super::ending::{Ending, Limit};
use super::envelope::Timing;
use super::gather::{is_original, properties_of_original};
use super::journal::JournalEventKind;
use super::parts::Attachment;
use super::{Conveyor, DEFAULT_LABEL, Failure, Turn};
use crate::engine::backlog::{NEVER, Seq};
use crate::engine::roles::{Answer, Event, Events};
use crate::engine::rows::Stored;
use crate::engine::settings::{ConveyorSettings, Late};
use crate::message::share::{Share, ShareKind};
use crate::message::{
    Batch, Id, Message, Millis, Properties, REQUEST_PROPERTY, Reason, Scrap, millis, trace,
};

const MAX_ROUND_BYTES: usize = 1 << 20;
/// A round goes over its messages and builds several times, so they must fit in the processor's cache.
const MAX_ROUND_MESSAGES: usize = 384;
/// The most text in a build's properties, which are rewritten whenever one changes.
pub const MAX_PROPERTY_BYTES: usize = 1 << 20;

/// The most requests that one product answers.
const MAX_REQUESTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opens {
    Never,
    UnlessClosed,
    Always,
}

/// Messages that are all to be applied in the same way.
#[derive(Clone, Debug)]
pub(super) struct RoundInput<'a> {
    pub batch: &'a Batch,
    pub range: Range<usize>,
    pub event_kind: JournalEventKind,
    pub opens: Opens,
    pub timing: Timing,
    /// The builder plugin of the builds that it opens, if not the conveyor's.
    pub builder: Option<&'a str>,
    pub attachment: &'a Attachment,
    /// For messages that were placed: each one's number, and how far time may pass before it.
    pub placed: Option<(&'a [Seq], &'a [Millis])>,
}

impl RoundInput<'_> {
    #[inline]
    pub fn watermark(&self, index: usize) -> Millis {
        self.placed.map_or(Millis::MIN, |(_, watermarks)| watermarks[index])
    }

    #[inline(always)]
    fn message(&self, index: usize) -> Message<'_> {
        let message = self.batch.get(index);
        let unlabelled = message.label.is_empty() && self.event_kind == JournalEventKind::Part;
        Message {
            label: if unlabelled { DEFAULT_LABEL } else { message.label },
            envelope: "",
            ..message
        }
    }
}

/// One planned event: a message of the input, or a static part that goes before it.
#[derive(Clone, Copy, Debug)]
struct Entry {
    slot: Slot,
    index: u32,
    static_part: Option<u32>,
    first: bool,
    /// Whether readiness counts it, and under which label.
    counted: Option<Option<u32>>,
    expected_before: u32,
}

struct Round<'a> {
    input: &'a RoundInput<'a>,
    statics: Arc<Batch>,
    entries: Vec<Entry>,
    messages: usize,
    bytes: usize,
    builder: usize,
    /// The time of its earliest message. Any deadline that it sets is later.
    since: Millis,
    /// The builds in it that had events before it.
    old: Vec<Slot>,
}

impl Round<'_> {
    #[inline(always)]
    fn message(&self, entry: &Entry) -> (JournalEventKind, Message<'_>) {
        let message = self.input.message(entry.index as usize);
        match entry.static_part {
            None => (self.input.event_kind, message),
            Some(at) => {
                let part = self.statics.get(at as usize);
                (
                    JournalEventKind::StaticPart,
                    Message { key: message.key, time: message.time, ..part },
                )
            }
        }
    }
}

impl Events for Round<'_> {
    fn count(&self) -> usize {
        self.entries.len()
    }

    fn event(&self, index: usize) -> Event<'_> {
        let entry = &self.entries[index];
        let (event_kind, message) = self.message(entry);
        Event { build: entry.slot, first: entry.first, kind: event_kind.event_kind(), message }
    }
}

/// Whether planning has dealt with a message, or the round must be played first.
#[derive(PartialEq, Eq)]
enum Plan {
    Taken,
    Cut,
}

impl Conveyor {
    pub(super) fn feed(&mut self, input: &RoundInput<'_>, turn: &mut Turn<'_>) -> Stored<()> {
        let mut fresh = input.range.clone();
        let mut again = VecDeque::new();
        let mut retried = None;
        let statics = self.statics.clone();
        let mut round = Round {
            input,
            statics,
            entries: Vec::new(),
            messages: 0,
            bytes: 0,
            builder: 0,
            since: NEVER,
            old: Vec::new(),
        };
        while !(fresh.is_empty() && again.is_empty()) {
            self.round = self.round.checked_add(1).unwrap_or(1);
            let most = MAX_ROUND_MESSAGES * self.builders[0].instances();
            let most = if self.alone > 0 { 1 } else { turn.pace.clamp(1, most) };
            while round.messages < most
                && round.bytes < MAX_ROUND_BYTES
                && let Some(index) = again.front().copied().or(fresh.clone().next())
                && self.plan(index, &mut round, turn)? == Plan::Taken
            {
                _ = again.pop_front().or_else(|| fresh.next());
            }
            if !round.entries.is_empty() {
                self.play(&round, &mut retried, turn)?
                    .into_iter()
                    .rev()
                    .for_each(|it| again.push_front(it));
                self.evict();
            }
            round.entries.clear();
            round.old.clear();
            (round.messages, round.bytes, round.since) = (0, 0, NEVER);
        }
        self.alone = 0;
        Ok(())
    }

    /// Gives a copy of `message` to the build of each key.
    pub(super) fn feed_each(
        &mut self,
        keys: &[CompactString],
        message: Message<'_>,
        event_kind: JournalEventKind,
        timing: Timing,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        for keys in keys.chunks((MAX_ROUND_BYTES / (message.value.len() + 256)).max(1)) {
            let copies = keys.iter().map(|key| Message {
                id: message.id.child(Id::of(key), 0),
                key,
                ..message
            });
            let (batch, attachment) = (&copies.collect(), &Attachment::default());
            let (range, opens) = (0..keys.len(), Opens::Never);
            self.feed(
                &RoundInput {
                    batch,
                    range,
                    event_kind,
                    opens,
                    timing,
                    builder: None,
                    attachment,
                    placed: None,
                },
                turn,
            )?;
        }
        Ok(())
    }

    #[inline]
    fn plan(&mut self, index: usize, round: &mut Round<'_>, turn: &mut Turn<'_>) -> Stored<Plan> {
        let input = round.input;
        let begun = !round.entries.is_empty();
        if self.is_due(input.watermark(index)) {
            if begun {
                return Ok(Plan::Cut);
            }
            self.expire_all_due(input.watermark(index), turn)?;
        }
        let message = input.message(index);
        let key_id = Id::of(message.key);
        let slot = match self.builds.find(message.key, key_id) {
            Some(slot) => slot,
            // A build of this round may be about to make room.
            None if begun && self.builds.len() >= self.settings.max_open => return Ok(Plan::Cut),
            None => match self.open(index, message, key_id, input, turn) {
                Some(slot) => slot,
                None => return Ok(Plan::Taken),
            },
        };
        if let Some(revision) = self.unchecked_revision(slot, &message) {
            if begun && self.builds[slot].round == self.round {
                return Ok(Plan::Cut);
            } else if self.end_if_superseded(slot, &message, turn)? {
                return self.plan(index, round, turn);
            }
            self.builds[slot].extra().revision = Some(revision);
        }
        let builder = self.builder_of(slot);
        let build = &mut self.builds[slot];
        let in_round = begun && build.round == self.round;
        let may_be_due = input.watermark(index) > round.since;
        let waits =
            in_round && (build.closing || may_be_due || self.cautious || self.predicate.is_some());
        let is_part = input.event_kind == JournalEventKind::Part;
        // Events of this round are not in the build's counters yet, so near a limit they go singly.
        let ahead = if in_round { (round.messages, round.bytes) } else { (0, 0) };
        let too_many = is_part && build.parts as usize + ahead.0 >= self.settings.max_parts;
        let too_big =
            build.bytes as usize + ahead.1 + message.value.len() > self.settings.max_bytes;
        if waits || (begun && builder != round.builder) || (in_round && (too_many || too_big)) {
            return Ok(Plan::Cut);
        }
        if input.attachment.awaits_product
            && let Some((seqs, _)) = input.placed
            && build.extra().waiters.last() != Some(&seqs[index])
        {
            build.extra().waiters.push(seqs[index]);
        }
        if too_many || too_big {
            let ConveyorSettings { max_parts, max_bytes, .. } = self.settings;
            let limit = if too_many {
                format!("`max_parts`, {max_parts}")
            } else {
                format!("`max_bytes`, {max_bytes}")
            };
            let error = format!("the build would pass {limit}; raise that, and replay the scrap");
            self.fail_on(slot, index, input, (Reason::Limit, error), turn)?;
            return Ok(Plan::Taken);
        }
        let first = build.history.is_empty() && !in_round;
        if input.event_kind == JournalEventKind::Create && !first {
            return Ok(Plan::Taken);
        }
        if !first && !in_round {
            round.old.push(slot);
            // Its replay counts, so that one round cannot overfill the builder's memory.
            if build.warm != self.builders[builder].generation {
                round.bytes += build.weight() as usize;
            }
        }
        build.round = self.round;
        let (index, mut first) = (index as u32, first);
        if first {
            for (at, part) in round.statics.iter().enumerate() {
                let expected_before = build.tally.verdicts.expected;
                let counted = Some(self.readiness.count(part, &mut build.tally));
                let static_part = Some(at as u32);
                round.entries.push(Entry {
                    slot,
                    index,
                    static_part,
                    first,
                    counted,
                    expected_before,
                });
                round.bytes += part.value.len();
                first = false;
            }
        }
        let expected_before = build.tally.verdicts.expected;
        let counted = is_part.then(|| self.readiness.count(message, &mut build.tally));
        round.entries.push(Entry {
            slot,
            index,
            static_part: None,
            first,
            counted,
            expected_before,
        });
        build.closing = is_part && self.readiness.is_met(&build.tally, None);
        round.builder = builder;
        round.since = round.since.min(message.time);
        round.messages += 1;
        round.bytes += message.value.len();
        Ok(Plan::Taken)
    }

    /// Opens the build of a message's key, or turns the message away.
    fn open(
        &mut self,
        index: usize,
        message: Message<'_>,
        key_id: Id,
        input: &RoundInput<'_>,
        turn: &mut Turn<'_>,
    ) -> Option<Slot> {
        let is_part = input.event_kind == JournalEventKind::Part;
        let placed = input.placed.map(|_| index);
        let held = self.is_held(key_id);
        let reopens = is_part && self.settings.late == Late::Reopen && input.opens != Opens::Never;
        let ending = if reopens && !held {
            None
        } else {
            self.closed.get(key_id).and_then(Ending::from_note)
        };
        let closed = (held || ending.is_some() || input.opens == Opens::Never)
            && input.opens != Opens::Always;
        if is_part
            && closed
            && self.settings.is_best_effort()
            && ending.is_some_and(Ending::has_product)
        {
            let refusal = ending.map(|ending| Failure::Closed { ending, held });
            self.report.rejected.extend(placed.zip(refusal));
            self.report.ignored += 1;
            return None;
        }
        let refusal = if message.key.is_empty() {
            let error = self.settings.explain_no_key(message.value);
            Failure::Scrapped { reason: Reason::NoKey, error }
        } else if closed {
            Failure::Closed { ending: ending.unwrap_or(Ending::Failed), held }
        } else if is_part && self.settings.gathers() && !is_original(&message) {
            let error =
                "the build of its split is not open here, as after it was dropped; drop this too";
            Failure::Scrapped { reason: Reason::Late, error: error.to_owned() }
        } else if input.attachment.only_open {
            Failure::Stopping
        } else if self.builds.len() >= self.settings.max_open || self.refused_keys.contains(&key_id)
        {
            self.refused_keys.extend(input.attachment.attended.then_some(key_id));
            Failure::Full { max_open: self.settings.max_open }
        } else {
            return Some(self.insert(message, key_id, input, turn));
        };
        let reason = match refusal {
            Failure::Scrapped { reason, .. } => reason,
            Failure::Closed { .. } => Reason::Late,
            Failure::Full { .. } | Failure::Stopping => Reason::Limit,
        };
        if !is_part || (reason == Reason::Limit && input.attachment.attended) {
            self.report.extra_parts -= i64::from(is_part);
            self.report.rejected.extend(placed.map(|index| (index, refusal)));
        } else {
            // After a crash a replay may be waiting behind this part, with the key no longer held.
            let holds_key = reason == Reason::Limit || held || ending == Some(Ending::Incomplete);
            self.reject(
                placed,
                Scrap { holds_key, ..Scrap::of(message, reason, refusal.to_string()) },
            );
        }
        None
    }

    #[inline]
    fn insert(
        &mut self,
        message: Message<'_>,
        key_id: Id,
        input: &RoundInput<'_>,
        turn: &Turn<'_>,
    ) -> Slot {
        // A split may come long after its original entered the host.
        let opened = if self.settings.gathers() { turn.now } else { message.time };
        let created = input.timing.created.unwrap_or(opened);
        let mut build = Build::new(message.key, message.id.child(self.maker, 0), created);
        build.updated = opened;
        let by_conveyor = self.settings.ttl.map(|ttl| created.saturating_add(millis(ttl)));
        build.deadline = input.timing.deadline(message.time).or(by_conveyor).unwrap_or(NEVER);
        if turn.consumers.is_some() || input.builder.is_some() {
            build.extra().consumers.clone_from(&turn.consumers);
            build.extra().builder = input.builder.map(str::to_owned);
        }
        let slot = self.builds.insert(build, key_id);
        self.journal.touch(slot, &mut self.builds[slot], true);
        slot
    }

    /// Scraps a build together with the message that it failed on.
    fn fail_on(
        &mut self,
        slot: Slot,
        index: usize,
        input: &RoundInput<'_>,
        (reason, error): (Reason, String),
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        let message = input.message(index);
        let error = match message.place() {
            Some(place) => format!("{place}: {error}"),
            None => error,
        };
        if input.placed.is_some() {
            self.report.rejected.push((index, Failure::Scrapped { reason, error: error.clone() }));
        }
        self.record(slot, input.event_kind, message, turn);
        self.scrap_build(slot, reason, error, Some(Ending::Failed), turn)
    }

    #[inline]
    pub(super) fn record(
        &mut self,
        slot: Slot,
        event_kind: JournalEventKind,
        message: Message<'_>,
        turn: &mut Turn<'_>,
    ) {
        self.parts_held += u64::from(event_kind == JournalEventKind::Part);
        let build = &mut self.builds[slot];
        build.has_files |= !message.file.is_empty();
        self.journal.record(slot, build, event_kind, message, turn.rows);
    }

    /// Plays a planned round, and returns the messages that must go round again.
    fn play(
        &mut self,
        round: &Round<'_>,
        retried: &mut Option<usize>,
        turn: &mut Turn<'_>,
    ) -> Stored<Vec<usize>> {
        for entry in round.entries.iter().rev() {
            let build = &mut self.builds[entry.slot];
            build.closing = false;
            if let Some(label) = entry.counted {
                build.tally.remove(label.map(|label| label as usize));
                build.tally.verdicts.expected = entry.expected_before;
            }
        }
        let all = || {
            round.entries.iter().filter(|it| it.static_part.is_none()).map(|it| it.index as usize)
        };
        let was_alone = self.alone > 0;
        self.alone = self.alone.saturating_sub(1);
        let lost =
            self.warm(round.builder, &round.old, if was_alone { 1 } else { turn.pace }, turn);
        let answers = match lost {
            Ok(lost) if lost.is_empty() => self.apply(round.builder, round),
            Ok(lost) => {
                for (slot, error) in lost {
                    self.scrap_build(slot, Reason::Failed, error, Some(Ending::Failed), turn)?;
                }
                return Ok(all().collect());
            }
            Err(stop) => Err(stop),
        };
        match answers {
            Ok(answers) => self.take_answers(round, answers, turn),
            Err(Stop::Store(error)) => Err(error),
            Err(Stop::Crash(crash)) => {
                let entry = round.entries[0];
                let index = entry.index as usize;
                let unproven = crash.reused || (!was_alone && !round.old.is_empty());
                if round.messages > 1 || (unproven && retried.replace(index) != Some(index)) {
                    self.alone = self.alone.max(round.messages);
                    return Ok(all().collect());
                }
                self.alone = 0;
                self.fail_on(entry.slot, index, round.input, (Reason::Trapped, crash.error), turn)?;
                Ok(Vec::new())
            }
        }
    }

    fn take_answers(
        &mut self,
        round: &Round<'_>,
        answers: Vec<Answer>,
        turn: &mut Turn<'_>,
    ) -> Stored<Vec<usize>> {
        let input = round.input;
        let generation = self.builders[round.builder].generation;
        let (mut again, mut ready, mut grown) = (Vec::new(), Vec::new(), Vec::new());
        let mut failed_early = None;
        for (entry, answer) in round.entries.iter().zip(answers) {
            let (slot, index) = (entry.slot, entry.index as usize);
            let (event_kind, message) = round.message(entry);
            let Some(build) = self.builds.get_mut(slot).filter(|build| !build.closing) else {
                if let Some(overfed) = self.builds.get_mut(slot) {
                    overfed.warm = 0;
                    self.cautious |= overfed.tally.verdicts.builder;
                }
                again.extend(entry.static_part.is_none().then_some(index));
                continue;
            };
            build.warm = generation;
            let (is_ready, deadline) = match (failed_early.take().unwrap_or(answer), event_kind) {
                (Answer::Accepted { ready, deadline }, _) => (ready, deadline),
                (Answer::Refused(error), JournalEventKind::Part) => {
                    self.record(slot, JournalEventKind::Refused, message, turn);
                    self.arm(slot);
                    self.reject(
                        input.placed.map(|_| index),
                        Scrap::of(message, Reason::Refused, error),
                    );
                    continue;
                }
                (Answer::Refused(_), _) => (build.tally.verdicts.builder, None),
                (failed, JournalEventKind::StaticPart) => {
                    failed_early = Some(failed);
                    continue;
                }
                (Answer::Failed(error), _) => {
                    self.fail_on(slot, index, input, (Reason::Failed, error), turn)?;
                    continue;
                }
            };
            let share = self.settings.gathers().then(|| Share::of(&message)).flatten();
            if !message.properties.is_empty() && !self.add_properties(slot, message, &share) {
                let error = format!("the build's properties would pass {MAX_PROPERTY_BYTES} bytes");
                match event_kind {
                    JournalEventKind::StaticPart => failed_early = Some(Answer::Failed(error)),
                    _ => self.fail_on(slot, index, input, (Reason::Limit, error), turn)?,
                }
                continue;
            }
            self.accept(entry, (event_kind, message), input.timing, (is_ready, deadline));
            self.record(slot, event_kind, message, turn);
            share.into_iter().for_each(|share| self.cover(slot, share));
            self.arm(slot);
            let build = &mut self.builds[slot];
            if build.history.len().is_multiple_of(super::calls::SNAPSHOT_EVENTS) {
                grown.push(slot);
            }
            if event_kind == JournalEventKind::Part {
                build.closing =
                    self.predicate.is_none() && self.readiness.is_met(&build.tally, None);
                if build.closing || self.predicate.is_some() {
                    ready.push(slot);
                }
            }
        }
        if self.predicate.is_some() {
            ready = self.ask_predicate(ready, turn)?;
        }
        self.finish(&ready, None, turn)?;
        self.take_snapshots(&grown, turn);
        Ok(again)
    }

    /// Brings a build's counters and deadline up to date with an accepted event.
    #[inline]
    fn accept(
        &mut self,
        entry: &Entry,
        (event_kind, message): (JournalEventKind, Message<'_>),
        timing: Timing,
        (is_ready, deadline): (bool, Option<Millis>),
    ) {
        let build = &mut self.builds[entry.slot];
        let header = |build: &Build| {
            (
                build.tally.verdicts.expected,
                build.tally.verdicts.builder,
                build.deadline,
                build.limit,
            )
        };
        let before = header(build);
        if entry.counted.is_some() {
            self.readiness.count(message, &mut build.tally);
            if self.predicate.is_some() {
                build.count_label(message.label);
            }
        }
        build.tally.verdicts.builder = is_ready;
        let own = deadline.filter(|&own| {
            build.limit != Limit::Command && (build.parts == 0 || own > message.time)
        });
        if let Some(own) = own {
            (build.deadline, build.limit) = (own, Limit::Builder);
        } else if self.settings.postpone
            && event_kind == JournalEventKind::Part
            && !entry.first
            && build.limit != Limit::Builder
        {
            let by_conveyor = self.settings.ttl.map(|ttl| message.time.saturating_add(millis(ttl)));
            if let Some(later) = timing.deadline(message.time).or(by_conveyor) {
                (build.deadline, build.limit) = (later, Limit::Ttl);
            }
        }
        if before != header(build) {
            self.journal.touch(entry.slot, build, false);
        }
    }

    /// Merges a message's properties into its build's, and returns whether they fit.
    fn add_properties(&mut self, slot: Slot, message: Message<'_>, share: &Option<Share>) -> bool {
        let build = &mut self.builds[slot];
        let (own, theirs) = (build.properties(), message.properties);
        let users = || theirs.iter().filter(|(name, _)| !name.starts_with("millrace."));
        // The parts of a build mostly come from one file, and bring nothing new.
        if share.is_none() && own == theirs {
            return true;
        }
        let links = trace::join_links(own, &message);
        let links = links.as_deref().map(|links| (trace::LINKS_PROPERTY, links));
        let merged = match share.as_ref().map(|share| share.kind) {
            Some(ShareKind::Original) => {
                properties_of_original(message).with(own.iter().chain(links))
            }
            Some(_) if links.is_none() => return true,
            Some(_) => own.iter().chain(links).collect(),
            None => {
                let requests = join_requests(own, theirs);
                if requests.is_none() && links.is_none() && own.iter().eq(users()) {
                    return true;
                }
                let requests = requests.as_deref().map(|ids| (REQUEST_PROPERTY, ids));
                own.iter().chain(users()).chain(requests).chain(links).collect()
            }
        };
        if merged.view().iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
            > MAX_PROPERTY_BYTES
        {
            return false;
        }
        if merged != build.extra().properties {
            build.extra().properties = merged;
            self.journal.touch(slot, build, false);
        }
        true
    }
}

/// The requests that await a build's product, if a part brings a further one. The latest are kept.
fn join_requests(build: Properties<'_>, part: Properties<'_>) -> Option<String> {
    let (known, new) =
        (build.get(REQUEST_PROPERTY).unwrap_or_default(), part.get(REQUEST_PROPERTY)?);
    let ids = Vec::from_iter(known.split_whitespace().chain(new.split_whitespace()));
    (!known.contains(new)).then(|| ids[ids.len().saturating_sub(MAX_REQUESTS)..].join(" "))
}
