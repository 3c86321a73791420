//! A turn of waiting messages: parts, and the control operations that keep their order with parts.

use std::ops::Range;
use std::sync::Arc;

use super::build::Slot;
use super::ending::Ending;
use super::envelope::{ControlOp, Envelope, FORWARDED, Selector, Timing};
use super::gather::key_by_split;
use super::journal::JournalEventKind;
use super::round::{Opens, RoundInput};
use super::{Conveyor, DEFAULT_LABEL, Failure, Turn};
use crate::engine::backlog::Seq;
use crate::engine::chain::{Chain, lasting};
use crate::engine::rows::{Stored, Table};
use crate::engine::settings::ConveyorSettings;
use crate::message::{Batch, Id, Message, Millis, Reason, Scrap, field};

/// The most that the copies of one part for many builds come to, as they are committed together.
const MAX_COPIED_BYTES: usize = 1 << 30;

/// What goes with messages only for as long as the process that placed them lives.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    /// The envelope, with its closures.
    pub envelope: Option<Arc<Envelope>>,
    /// The caller is waiting to hear, so what does not fit is refused rather than scrapped.
    pub attended: bool,
    /// The host is stopping, so these may open no build.
    pub only_open: bool,
    /// A future waits for the product of the build.
    pub awaits_product: bool,
    /// How many pieces of scrap that held the key are being replayed.
    pub releases: u32,
}

#[derive(Debug)]
pub struct Parts {
    pub batch: Arc<Batch>,
    /// Each message's number, by which a future is known.
    pub seqs: Vec<Seq>,
    /// In order, by index.
    pub attachments: Vec<(Range<usize>, Attachment)>,
    /// No part outside this batch was waiting before this time.
    pub watermark: Millis,
}

/// Fills in keys and labels from the conveyor's fields. `None` means that nothing was missing.
pub fn name_parts(batch: &Batch, settings: &ConveyorSettings) -> Option<Batch> {
    if settings.gathers() {
        return Some(key_by_split(batch));
    }
    let wanted = |message: &Message<'_>| {
        let needs_key = if message.envelope.is_empty() {
            message.key.is_empty()
        } else {
            message.envelope == FORWARDED
        };
        let key = settings.key.as_ref().filter(|_| needs_key);
        [key, settings.label.as_ref().filter(|_| message.label.is_empty())]
    };
    let only_keys = settings.label.is_none() && !batch.has_envelopes();
    if (settings.key.is_none() && settings.label.is_none())
        || (only_keys && batch.first_keyless().is_none())
        || batch.iter().all(|it| wanted(&it) == [None, None])
    {
        return None;
    }
    let mut named = Batch::with_capacity(batch.len(), batch.value_bytes());
    for message in batch.iter() {
        let [key, label] = field::extract(message.value, wanted(&message)).unwrap_or_default();
        let (key, label) =
            (key.as_deref().unwrap_or(message.key), label.as_deref().unwrap_or(message.label));
        named.push(Message { key, label, ..message });
    }
    Some(named)
}

impl ConveyorSettings {
    /// Why a part has no key, and what to do about it.
    pub fn explain_no_key(&self, value: &[u8]) -> String {
        match self.key.as_ref().map(|path| (path, field::extract(value, [Some(path)]))) {
            None if self.gathers() => "the part comes of no `split` or `all`, which is what the conveyor gathers; send it through one".into(),
            None => "the part has no key; give it one, or set the conveyor's `key` to the field that holds it".into(),
            Some((path, Err(error))) => format!("cannot read the key `{path}`: {error}"),
            Some((path, Ok(_))) => format!("the part's `{path}` is missing, null or empty, and it is the key"),
        }
    }
}

impl Conveyor {
    pub fn handle_parts(&mut self, parts: &Parts, turn: &mut Turn<'_>) -> Stored<()> {
        let named = name_parts(&parts.batch, &self.settings);
        let batch = named.as_ref().unwrap_or(&parts.batch);
        // A deadline can fire before a message only if it is not after any message still to come.
        let mut watermarks: Vec<_> = batch.times().collect();
        watermarks.iter_mut().rev().fold(parts.watermark, |least, time| {
            *time = least.min(*time);
            *time
        });
        if self.settings.is_strict {
            watermarks.fill(turn.now);
        }
        self.closed.trim(batch.times().min().unwrap_or(Millis::MIN), turn.rows);
        let none = Attachment::default();
        let mut attachments = parts.attachments.iter().peekable();
        let (mut start, has_envelopes) = (0, batch.has_envelopes());
        while start < batch.len() {
            while attachments.next_if(|(range, _)| range.end <= start).is_some() {}
            let (limit, attachment) = match attachments.peek() {
                Some((range, attachment)) if range.start <= start => (range.end, attachment),
                next => (next.map_or(batch.len(), |(range, _)| range.start), &none),
            };
            let text = batch.get(start).envelope;
            let differs =
                |other: &str| other.len() != text.len() || (!text.is_empty() && other != text);
            let end = if has_envelopes {
                (start..limit).find(|&index| differs(batch.get(index).envelope)).unwrap_or(limit)
            } else {
                limit
            };
            let decoded = Envelope::decode(text).map_err(|_| crate::message::Malformed)?;
            let envelope = attachment.envelope.as_deref().unwrap_or(&decoded);
            let input = RoundInput {
                batch,
                range: start..end,
                event_kind: JournalEventKind::Part,
                opens: Opens::UnlessClosed,
                timing: envelope.timing,
                builder: None,
                attachment,
                placed: Some((&parts.seqs, &watermarks)),
            };
            self.run_control_op(&envelope.op, input, turn)?;
            self.refused_keys.clear();
            start = end;
        }
        Ok(())
    }

    fn run_control_op(
        &mut self,
        op: &ControlOp,
        input: RoundInput<'_>,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        if *op == ControlOp::Part {
            return self.feed(&input, turn);
        }
        self.report.extra_parts -= input.range.len() as i64;
        let create = RoundInput { event_kind: JournalEventKind::Create, ..input.clone() };
        for index in input.range.clone() {
            let message = input.batch.get(index);
            let one = RoundInput { range: index..index + 1, ..create.clone() };
            let done = match op {
                ControlOp::Part | ControlOp::Await => {
                    self.attend(&one, turn)?;
                    Ok(())
                }
                ControlOp::Create { builder } => self.create(builder.as_deref(), &one, turn)?,
                ControlOp::Rebuild { builder, chain } => {
                    self.rebuild(builder.as_deref(), chain.as_ref(), &one, turn)?
                }
                ControlOp::Each(selector) => {
                    self.expire_all_due(input.watermark(index), turn)?;
                    self.each_part(selector, message, &input, turn)?
                }
                ControlOp::SetStatic | ControlOp::DeleteStatic => {
                    self.set_static(message, *op == ControlOp::SetStatic, turn);
                    Ok(())
                }
                ControlOp::Consumers { chain, each } => {
                    let live = input.attachment.envelope.is_some();
                    let chain = chain
                        .as_ref()
                        .and_then(|chain| if live { Some(chain.clone()) } else { lasting(chain) });
                    self.set_consumers(chain, each.as_ref(), &one, turn)?
                }
                ControlOp::Loss(loss) => self.handle_loss(message, loss, turn).map(Ok)?,
                ControlOp::MadeWhole(rest) => {
                    self.handle_made_whole(rest);
                    Ok(())
                }
                ControlOp::Reopen | ControlOp::Release => {
                    let key = Id::of(message.key);
                    self.release_keys(&vec![key; input.attachment.releases as usize]);
                    let ending = self.closed.get(key).and_then(Ending::from_note);
                    let stays =
                        *op == ControlOp::Release && ending.is_some_and(Ending::has_product);
                    if !self.is_held(key) && !stays {
                        self.closed.forget(key, turn.now);
                    }
                    Ok(())
                }
            };
            if let Err(error) = done {
                self.report.extra_parts += 1;
                self.reject(Some(index), Scrap::of(message, Reason::Failed, error));
            }
        }
        Ok(())
    }

    fn create(
        &mut self,
        builder: Option<&str>,
        one: &RoundInput<'_>,
        turn: &mut Turn<'_>,
    ) -> Stored<Result<(), String>> {
        if let Some(Err(error)) = builder.map(|name| self.start_builder(name)) {
            return Ok(Err(error));
        }
        self.feed(&RoundInput { opens: Opens::Always, builder, ..one.clone() }, turn).map(Ok)
    }

    fn rebuild(
        &mut self,
        builder: Option<&str>,
        chain: Option<&Chain>,
        one: &RoundInput<'_>,
        turn: &mut Turn<'_>,
    ) -> Stored<Result<(), String>> {
        let key = one.batch.get(one.range.start).key;
        if self.is_held(Id::of(key)) && self.builds.find(key, Id::of(key)).is_none() {
            return Ok(Err(
                "more of the key became scrap while the replay waited; replay it again".into(),
            ));
        }
        match self.create(builder, one, turn)? {
            Ok(()) if chain.is_some() => self.set_consumers(chain.cloned(), None, one, turn),
            created => Ok(created),
        }
    }

    /// Scraps one part, and tells whoever placed it.
    pub(super) fn reject(&mut self, index: Option<usize>, scrap: Scrap) {
        let failure = || Failure::Scrapped { reason: scrap.reason, error: scrap.error.clone() };
        self.report.rejected.extend(index.map(|index| (index, failure())));
        self.report.scrapped += 1;
        if scrap.holds_key {
            self.hold_key(Id::of(&scrap.key));
        }
        self.report.scrap.push(scrap);
    }

    fn each_part(
        &mut self,
        selector: &Selector,
        part: Message<'_>,
        input: &RoundInput<'_>,
        turn: &mut Turn<'_>,
    ) -> Stored<Result<(), String>> {
        let slots = match self.select(selector) {
            Ok(slots) => slots,
            Err(error) => return Ok(Err(error)),
        };
        if slots.len().saturating_mul(part.value.len()) > MAX_COPIED_BYTES {
            return Ok(Err(format!(
                "a copy for each of {} builds would pass {} MiB; choose fewer builds at a time",
                slots.len(),
                MAX_COPIED_BYTES >> 20
            )));
        }
        self.report.extra_parts += slots.len() as i64;
        let keys: Vec<_> = slots.iter().map(|&slot| self.builds[slot].key.clone()).collect();
        self.feed_each(&keys, part, JournalEventKind::Part, input.timing, turn).map(Ok)
    }

    fn set_static(&mut self, part: Message<'_>, keep: bool, turn: &mut Turn<'_>) {
        let label = if part.label.is_empty() { DEFAULT_LABEL } else { part.label };
        let others = self.statics.iter().filter(|other| other.label != label);
        let part = keep.then_some(Message { label, key: "", envelope: "", ..part });
        self.statics = Arc::new(others.chain(part).collect());
        turn.rows.put_batch(Table::StaticParts.row(self.node, 0), self.statics.clone());
    }

    fn set_consumers(
        &mut self,
        chain: Option<Chain>,
        each: Option<&Selector>,
        one: &RoundInput<'_>,
        turn: &mut Turn<'_>,
    ) -> Stored<Result<(), String>> {
        let slots = match each.map(|selector| self.select(selector)) {
            Some(Ok(slots)) => slots,
            Some(Err(error)) => return Ok(Err(error)),
            None => self.attend(one, turn)?.into_iter().collect(),
        };
        for &slot in &slots {
            let build = &mut self.builds[slot];
            build.extra().consumers.clone_from(&chain);
            self.journal.touch(slot, build, false);
        }
        if each.is_some() {
            self.give_properties(&slots, one.batch.get(one.range.start), turn)?;
        }
        Ok(Ok(()))
    }

    /// Brings one message to the build of its key, which it opens or else adds its properties to.
    fn attend(&mut self, one: &RoundInput<'_>, turn: &mut Turn<'_>) -> Stored<Option<Slot>> {
        let message = one.batch.get(one.range.start);
        let find = |conveyor: &Self| conveyor.builds.find(message.key, Id::of(message.key));
        self.expire_all_due(one.watermark(one.range.start), turn)?;
        let open = find(self);
        self.feed(one, turn)?;
        self.give_properties(open.as_slice(), message, turn)?;
        Ok(find(self))
    }

    /// Adds a message's properties, if it has any, to those of these builds that are open.
    pub(super) fn give_properties(
        &mut self,
        slots: &[Slot],
        message: Message<'_>,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        if message.properties.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> =
            slots.iter().filter_map(|&slot| Some(self.builds.get(slot)?.key.clone())).collect();
        self.feed_each(&keys, message, JournalEventKind::Properties, Timing::default(), turn)
    }
}
