//! What a build's files mean for it: whether they have ended, and whether one has been rewritten.

use super::build::Slot;
use super::ending::{Ending, Limit};
use super::journal::JournalEventKind;
use super::readiness::End;
use super::timers::HeldKeys;
use super::{Conveyor, Turn};
use crate::engine::looper::Listing;
use crate::engine::rows::Stored;
use crate::engine::settings::{Late, OnTimeout};
use crate::message::{Batch, Id, Message, REVISION_PROPERTY, Reason, Scrap};

/// Which version of its file a part is from. The first has no name.
fn revision<'a>(part: &Message<'a>) -> &'a str {
    part.properties.get(REVISION_PROPERTY).unwrap_or_default()
}

impl Conveyor {
    /// The ids of the names of the files that gave a build its parts.
    pub(super) fn files_of(&self, slot: Slot, turn: &Turn<'_>) -> Stored<Vec<Id>> {
        let mut files = Vec::new();
        self.journal.reader().visit(&self.builds[slot], turn.rows, |event_kind, part| {
            if event_kind == JournalEventKind::Part && !part.file.is_empty() {
                let file = Id::of(part.file);
                files.extend((files.last() != Some(&file)).then_some(file));
            }
        })?;
        files.sort_unstable();
        files.dedup();
        Ok(files)
    }

    /// Chooses for [`Conveyor::handle_tick`] the builds whose files `listing` shows to have ended.
    /// Returns whether some build has parts that are newer than that, or are still `held` upstream.
    pub fn handle_listing(
        &mut self,
        listing: &Listing,
        held: &HeldKeys,
        turn: &Turn<'_>,
    ) -> Stored<bool> {
        let unfinished: hashbrown::HashSet<_> = listing.unfinished.iter().map(Id::of).collect();
        let (mut ended, mut is_behind) = (Vec::new(), false);
        for (serial, slot) in self.builds.in_order(|build| build.parts > 0) {
            let build = &self.builds[slot];
            let awaited = build.extra.as_ref().and_then(|extra| extra.awaited_file);
            if awaited.is_some_and(|file| unfinished.contains(&file)) {
                continue;
            } else if build.updated >= listing.time || held.since(&build.key) < listing.time {
                is_behind = true;
                continue;
            } else if !build.has_files || !unfinished.is_empty() {
                // Recovery reads no part, so only the journal knows the files of an older build.
                let files = self.files_of(slot, turn)?;
                let build = &mut self.builds[slot];
                build.has_files = !files.is_empty();
                if let Some(open) = files.into_iter().find(|file| unfinished.contains(file)) {
                    build.extra().awaited_file = Some(open);
                    continue;
                }
            }
            ended.extend(self.builds[slot].has_files.then_some((serial, slot)));
        }
        self.flushing = (End::File, ended.into());
        Ok(is_behind)
    }

    /// The version of a file that `part` is from, if the build may have parts of another.
    #[inline]
    pub(super) fn unchecked_revision(&self, slot: Slot, part: &Message<'_>) -> Option<Id> {
        let checked = self.builds[slot].extra.as_ref().and_then(|extra| extra.revision);
        let is_marked =
            !part.properties.is_empty() && part.properties.get(REVISION_PROPERTY).is_some();
        if part.file.is_empty() || self.settings.gathers() || !(is_marked || checked.is_some()) {
            return None;
        }
        Some(Id::of(part.file).child(Id::of(revision(part)), 0)).filter(|it| Some(*it) != checked)
    }

    /// Ends a build that has parts from another version of the file of `part`, as the two together
    /// may have a row twice. Returns whether it did.
    pub(super) fn end_if_superseded(
        &mut self,
        slot: Slot,
        part: &Message<'_>,
        turn: &mut Turn<'_>,
    ) -> Stored<bool> {
        let is_other = |it: &Message<'_>| it.file == part.file && revision(it) != revision(part);
        let mut has_other = false;
        self.journal.reader().visit(&self.builds[slot], turn.rows, |event_kind, event| {
            has_other |= event_kind == JournalEventKind::Part && is_other(&event);
        })?;
        let reopens = self.settings.late == Late::Reopen;
        if !has_other {
            return Ok(false);
        } else if reopens && self.settings.on_timeout == OnTimeout::Emit {
            return self.finish(&[slot], Some(Limit::Ttl), turn).map(|()| true);
        }
        let error = format!(
            "{} has changed since it gave these parts, and gives the key parts again; if the new \
             ones replace these, drop this piece and replay the key; to count both, replay it with \
             `--reopen`",
            part.file
        );
        let ending = (!reopens).then_some(Ending::Incomplete);
        self.scrap_build(slot, Reason::Superseded, error, ending, turn)?;

        // Dropping the earlier version must not drop the parts from elsewhere.
        let piece = self.report.scrap.last_mut().expect("the build has just become scrap");
        let (earlier, rest): (Batch, Batch) = piece.messages.iter().partition(is_other);
        if rest.iter().any(|message| !message.is_errand()) {
            piece.messages = earlier;
            let error = format!("the build's parts from {} are superseded", part.file);
            let rest = Scrap {
                reason: Reason::Incomplete,
                error,
                messages: rest,
                ..piece.without_messages()
            };
            if rest.holds_key {
                self.hold_key(Id::of(&rest.key));
            }
            self.report.scrap.push(rest);
        }
        Ok(true)
    }
}
