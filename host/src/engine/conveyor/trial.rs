//! Tries a part on a build, and leaves the build as it was.

use super::build::Slot;
use super::calls::Stop;
use super::{Conveyor, DEFAULT_LABEL, Turn, name_parts};
use crate::engine::roles::{Answer, Event, EventKind};
use crate::engine::rows::Stored;
use crate::message::{Batch, Message};

impl Conveyor {
    /// What would go wrong if the build got this part now.
    pub(super) fn try_part(
        &mut self,
        slot: Slot,
        part: Message<'_>,
        turn: &Turn<'_>,
    ) -> Stored<Option<String>> {
        let given = Batch::from_iter([part]);
        let named = name_parts(&given, &self.settings).unwrap_or(given);
        let part = named.get(0);
        let part = Message {
            label: if part.label.is_empty() { DEFAULT_LABEL } else { part.label },
            ..part
        };
        let builder = self.builder_of(slot);
        let objection = self.objection(builder, slot, part, turn);
        // The builder has seen the part, so it must make the build anew from the journal.
        self.builders[builder].note_ended(slot, std::mem::take(&mut self.builds[slot].warm));
        match objection {
            Ok(objection) => Ok(objection),
            Err(Stop::Crash(crash)) => {
                Ok(Some(format!("the builder would crash: {}", crash.error)))
            }
            Err(Stop::Store(error)) => Err(error),
        }
    }

    fn objection(
        &mut self,
        builder: usize,
        slot: Slot,
        part: Message<'_>,
        turn: &Turn<'_>,
    ) -> Result<Option<String>, Stop> {
        let fails = |error| Ok(Some(format!("the part would fail the build: {error}")));
        let mut tally = self.builds[slot].tally.clone();
        self.readiness.count(part, &mut tally);
        if let Some((_, error)) = self.warm(builder, &[slot], turn.pace, turn)?.pop() {
            return fails(error);
        }
        let event = Event { build: slot, first: false, kind: EventKind::Part, message: part };
        match self.apply(builder, &vec![event])?.pop().expect("each event has an answer") {
            Answer::Accepted { ready, .. } => tally.verdicts.builder = ready,
            Answer::Refused(error) => {
                return Ok(Some(format!("the builder would refuse the part: {error}")));
            }
            Answer::Failed(error) => return fails(error),
        }
        let cached = &mut self.builders[builder];
        if self.readiness.is_met(&tally, None) && cached.is_plugin() {
            let product = cached.call(|builder| builder.build(&[slot], true))?.products.pop();
            return product.and_then(Result::err).map_or(Ok(None), fails);
        }
        let is_surplus =
            self.readiness.surplus(&tally) != self.readiness.surplus(&self.builds[slot].tally);
        Ok(is_surplus.then(|| "the build would have a part too many to be ready".to_owned()))
    }
}
