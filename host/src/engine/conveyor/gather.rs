//! A conveyor with `ready = "split"`: one build for each message that was split.
//!
//! The original, the elements, and word of elements that will not come are all parts, each with its
//! [`Share`]. A build is ready once their spans, with those of any that are scrap, cover the whole.
//! A builder sees nothing until then, and so gets the parts in the order of the split.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::build::{Build, Slot};
use super::calls::{Cause, Stop};
use super::ending::{Ending, Limit};
use super::journal::JournalEventKind;
use super::losses::{Loss, LossState, Subject};
use super::{Conveyor, Turn};
use crate::engine::roles::{Answer, Event, EventKind, Events};
use crate::engine::rows::{Rows, Stored};
use crate::message::share::{
    OUTER_SPLIT_PROPERTY, SPLIT_PROPERTY, Share, ShareKind, Span, WHOLE, original_key,
};
use crate::message::{Batch, Id, Message, Millis, Properties, PropertiesBuf, Reason};

/// How much of its split a build has.
#[derive(Debug, Default)]
pub(super) struct Coverage {
    parts: Spans,
    /// Those with the spans of its elements that are scrap, once that has been asked.
    with_losses: Option<Spans>,
    /// Some element was routed elsewhere.
    has_diverted: bool,
}

#[derive(Clone, Debug, Default)]
struct Spans {
    /// All before this is covered.
    reached: u64,
    beyond: BinaryHeap<Reverse<(u64, u64)>>,
}

impl Spans {
    fn add(&mut self, mut span: Span) {
        if span.start > self.reached {
            return self.beyond.push(Reverse((span.start, span.end)));
        }
        loop {
            self.reached = self.reached.max(span.end);
            let Some(&Reverse((start, end))) =
                self.beyond.peek().filter(|it| it.0.0 <= self.reached)
            else {
                return;
            };
            self.beyond.pop();
            span = start..end;
        }
    }

    fn is_whole(&self) -> bool {
        self.reached == WHOLE.end
    }
}

/// Gives each part the key of its split's build. One that is of no split is left with none.
pub(super) fn key_by_split(batch: &Batch) -> Batch {
    let mut keyed = Batch::with_capacity(batch.len(), batch.value_bytes());
    keyed.extend(batch.iter().map(|message| match message.is_errand() {
        true => message,
        false => Message { key: Share::build_of(&message).unwrap_or_default(), ..message },
    }));
    keyed
}

/// Sorts by span. Of parts that came twice, as after a queue has taken back a message, one stays.
pub(super) fn in_split_order<T>(parts: &mut Vec<T>, span: impl Fn(&T) -> &Span) {
    parts.sort_by_key(|part| span(part).start);
    parts.dedup_by(|later, earlier| span(later).start < span(earlier).end);
}

/// Only an original opens a build, as one without it could never be ready.
pub(super) fn is_original(part: &Message<'_>) -> bool {
    Share::of(part).is_some_and(|share| share.kind == ShareKind::Original)
}

/// The properties that a build takes from its original, and gives to its product.
pub(super) fn properties_of_original(original: Message<'_>) -> PropertiesBuf {
    let kept = original.properties.iter().filter(|(name, _)| *name != SPLIT_PROPERTY);
    let restored = |(name, value)| match name {
        OUTER_SPLIT_PROPERTY => (SPLIT_PROPERTY, value),
        name => (name, value),
    };
    kept.map(restored).collect()
}

/// A whole build, for a builder that holds no other.
struct InOrder<'a>(Vec<(Span, Message<'a>)>);

impl Events for InOrder<'_> {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn event(&self, index: usize) -> Event<'_> {
        Event { build: 0, first: index == 0, kind: EventKind::Part, message: self.0[index].1 }
    }
}

impl Conveyor {
    /// The key that a build's messages have upstream, and that its product has.
    #[inline]
    pub(super) fn own_key<'a>(&self, build: &'a Build) -> &'a str {
        if self.settings.gathers() { original_key(&build.key) } else { &build.key }
    }

    /// The build that an operator means by `key`: for splits, also the oldest of that original.
    pub(super) fn find_named(&self, key: &str) -> Option<Slot> {
        self.builds.find(key, Id::of(key)).or_else(|| {
            let builds = self.builds.iter().take_while(|_| self.settings.gathers());
            let named = builds.filter(|(_, build)| original_key(&build.key) == key);
            named.min_by_key(|(_, build)| build.serial).map(|(slot, _)| slot)
        })
    }

    /// What the build of a split waits for.
    pub(super) fn describe_split(&self, slot: Slot, rows: &dyn Rows) -> Stored<String> {
        let (build, mut elements) = (&self.builds[slot], None);
        self.journal.reader().visit(build, rows, |_, part| {
            let original = Share::of(&part).filter(|it| it.kind == ShareKind::Original);
            // The original has the first of as many equal spans as there are elements and itself.
            elements = elements.or(original.map(|it| WHOLE.end / it.span.end - 1));
        })?;
        let mut words = match elements {
            Some(count) => format!("all that came of its {count} elements has arrived"),
            None => "a command completes it".to_owned(),
        };
        let key = original_key(&build.key);
        let splits = self.builds.iter().filter(|(_, it)| original_key(&it.key) == key).count();
        if splits > 1 {
            words += &format!("; it is one of {splits} open splits of this key");
        }
        Ok(words)
    }

    /// Remembers how a split ended under its original's key too, for an operator who asks by that.
    #[inline]
    pub(super) fn note_original(&mut self, build: &Build, ending: Ending, now: Millis) {
        let key = self.own_key(build);
        if self.settings.gathers() && !key.is_empty() {
            self.closed.remember(Id::of(key), ending as u8, now);
        }
    }

    /// Counts a part that its build has accepted.
    pub(super) fn cover(&mut self, slot: Slot, share: Share<'_>) {
        let coverage = &mut self.builds[slot].extra().coverage;
        coverage.has_diverted |= share.kind == ShareKind::Diverted;
        coverage.with_losses.iter_mut().for_each(|spans| spans.add(share.span.clone()));
        coverage.parts.add(share.span);
        self.builds[slot].tally.is_covered = self.is_covered(slot);
    }

    /// Counts a build's parts again from the journal, whose index does not have their spans.
    pub(super) fn recover_coverage(&mut self, slot: Slot, rows: &dyn Rows) -> Stored<()> {
        let mut shares = Vec::new();
        self.journal.reader().visit(&self.builds[slot], rows, |kind, part| {
            let share = Share::of(&part).filter(|_| kind == JournalEventKind::Part);
            shares.extend(share.map(|Share { kind, span, .. }| Share { kind, span, build: "" }));
        })?;
        shares.into_iter().for_each(|share| self.cover(slot, share));
        Ok(())
    }

    /// Whether nothing more can come for a build. An element that has been replayed still can.
    fn is_covered(&mut self, slot: Slot) -> bool {
        let build = &mut self.builds[slot];
        let lost = (!self.losses.is_empty()).then(|| self.losses.of(Subject::key(&build.key)));
        let Coverage { parts, with_losses, .. } = &mut build.extra().coverage;
        let Some(lost) = lost.filter(|lost| lost.clone().next().is_some()) else {
            return parts.is_whole();
        };
        let count = || {
            let mut spans = parts.clone();
            let lost = lost.filter(|(loss, _)| loss.state != LossState::Returning);
            lost.for_each(|(_, span)| spans.add(span.clone()));
            spans
        };
        with_losses.get_or_insert_with(count).is_whole()
    }

    /// Counts an element that is scrap or was dropped, or stops counting one that is replayed.
    pub(super) fn cover_loss(
        &mut self,
        slot: Slot,
        state: LossState,
        span: Span,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        let with_losses = &mut self.builds[slot].extra().coverage.with_losses;
        if state == LossState::Returning {
            *with_losses = None;
            return Ok(());
        }
        with_losses.iter_mut().for_each(|spans| spans.add(span.clone()));
        if self.is_covered(slot) { self.finish(&[slot], None, turn) } else { Ok(()) }
    }

    /// Ends a ready or timed-out build if it lacks an element, and returns whether it did.
    pub(super) fn end_if_short(
        &mut self,
        slot: Slot,
        is_timed_out: bool,
        turn: &mut Turn<'_>,
    ) -> Stored<bool> {
        let coverage = self.builds[slot].extra.as_ref().map(|extra| &extra.coverage);
        let has_diverted = coverage.is_some_and(|it| it.has_diverted);
        let loss: Option<Loss> = if coverage.is_some_and(|it| it.parts.is_whole()) {
            None
        } else {
            self.loss_of(slot, turn)?
        };
        match loss {
            None if !has_diverted => return Ok(false),
            _ if self.settings.is_best_effort() && is_timed_out => return Ok(false),
            _ if self.settings.is_best_effort() => self.finish(&[slot], Some(Limit::Ttl), turn)?,
            Some(loss) => self.scrap_incomplete(slot, &loss, turn)?,
            None => self.scrap_diverted(slot, turn)?,
        }
        Ok(true)
    }

    fn scrap_diverted(&mut self, slot: Slot, turn: &mut Turn<'_>) -> Stored<()> {
        let error = "an element of the split was routed to where it cannot reach this conveyor; \
                     replay this for a product without it, or route such elements here or to `[]`";
        let ending = Some(Ending::Incomplete);
        self.scrap_build(slot, Reason::Incomplete, error.to_owned(), ending, turn)?;
        // Whoever replays it has been told, so the element then counts as dropped.
        let piece = self.report.scrap.last_mut().expect("the build has just become scrap");
        let (mut parts, mut buffer) = (Batch::new(), PropertiesBuf::default());
        for mut part in piece.messages.iter() {
            if let Some(share) = Share::of(&part).filter(|it| it.kind == ShareKind::Diverted) {
                let dropped = Share { kind: ShareKind::Dropped, ..share };
                part.label = dropped.kind.label();
                part.properties = dropped.stamp(Properties::default(), &mut buffer);
            }
            parts.push(part);
        }
        piece.messages = parts;
        Ok(())
    }

    /// Has the builder make the product of a build, from the original and the elements in order.
    pub(super) fn build_gathered(
        &mut self,
        slot: Slot,
        turn: &Turn<'_>,
    ) -> Stored<Result<Vec<u8>, Cause>> {
        let (build, mut parts) = (&self.builds[slot], Batch::new());
        self.journal.reader().visit(build, turn.rows, |_, part| parts.push(part))?;
        let key = original_key(&build.key);
        let event = |part| {
            let share = Share::of(&part)?;
            let has_value = matches!(share.kind, ShareKind::Original | ShareKind::Element);
            has_value.then_some((share.span, Message { key, ..part }))
        };
        let mut events = InOrder(parts.iter().filter_map(event).collect());
        in_split_order(&mut events.0, |(span, _)| span);
        let builder = self.gather_builder.as_mut().expect("the conveyor has a builder");
        let mut attempt = || {
            builder.call(|builder| {
                for answer in builder.apply(&events)? {
                    if let Answer::Refused(error) | Answer::Failed(error) = answer {
                        return builder.discard(&[0]).map(|()| Err(error));
                    }
                }
                let mut values = builder.build(&[0], false)?.into_values();
                Ok(values.pop().expect("a builder answers for each build"))
            })
        };
        let mut made = attempt();
        if matches!(&made, Err(Stop::Crash(crash)) if crash.reused) {
            made = attempt();
        }
        match made {
            Ok(product) => Ok(product.map_err(|error| (Reason::Failed, error))),
            Err(Stop::Crash(crash)) => Ok(Err((Reason::Trapped, crash.error))),
            Err(Stop::Store(error)) => Err(error),
        }
    }
}
