//! The timing of a file that is not finished: when it is due for a pass, when it has ended, and how
//! far it holds deadlines back.

use super::position::{Position, Stamp, State};
use super::writer::Writer;
use crate::codec::End;
use crate::message::Millis;

/// A new file waits this long for its first pass, and a closed one is finished after this much quiet.
pub const SETTLE: Millis = 1_000;
/// How long a file that never settles waits to be read anew, or to be tried again.
pub const BUSY_WAIT: Millis = 5_000;
/// This much quiet stands for a close that cannot be seen.
pub const UNSEEN_CLOSE: Millis = 10_000;
/// How often a file that gave an I/O error is tried again, though it has not changed.
const RETRY_INTERVAL: Millis = 10_000;
/// A file waits a millisecond between passes for each of this many bytes that a pass reads again.
const REREAD_BYTES_PER_MILLI: u64 = 64_000;

pub struct Pending {
    /// The file as it was last listed.
    pub stamp: Stamp,
    quiet_since: Millis,
    /// When it was first found unread, or last had a pass.
    waiting_since: Millis,
    /// All that it had at this time has been read.
    pub read_up_to: Option<Millis>,
    /// The file as it was when it was seen to have bytes that no pass has reached.
    pub unread_at: Option<Stamp>,
    /// The last pass that came to the end of the file.
    reached: Option<Reached>,
    pub set_aside: Option<SetAside>,
}

#[derive(Clone, Copy)]
pub struct Reached {
    pub stamp: Stamp,
    /// The time of the listing that the pass followed.
    pub listed: Millis,
    pub offset: u64,
    /// Whether no half-written record was left.
    pub is_drained: bool,
}

pub struct SetAside {
    pub error: String,
    stamp: Stamp,
    end: End,
    /// Whether its content is to blame, and not the access to it.
    is_malformed: bool,
    retry_at: Option<Millis>,
}

impl Pending {
    pub fn new(stamp: Stamp, now: Millis, read_up_to: Option<Millis>) -> Self {
        Self {
            stamp,
            quiet_since: stamp.changed().min(now),
            waiting_since: now,
            read_up_to,
            unread_at: None,
            reached: None,
            set_aside: None,
        }
    }

    pub fn observe(&mut self, stamp: Stamp, now: Millis) {
        if self.stamp != stamp {
            (self.stamp, self.quiet_since) = (stamp, now);
        }
    }

    /// Takes in that the clock, which said `last` at the last round, says `now`.
    pub fn tick(&mut self, last: Millis, now: Millis) {
        // After a leap of the clock or a sleep of the machine, no time may have passed for a writer.
        // A little counts, so that files settle even if every round takes this long.
        if now - last > UNSEEN_CLOSE && last - self.quiet_since < UNSEEN_CLOSE {
            self.quiet_since += now - last - SETTLE / 2;
        }
        self.quiet_since = self.quiet_since.min(now);
        self.waiting_since = self.waiting_since.min(now);
    }

    pub fn is_settled(&self, now: Millis) -> bool {
        now - self.quiet_since >= SETTLE
    }

    /// Whether it has gone unread for long enough to have been rotated unseen.
    pub fn is_behind(&self, now: Millis) -> bool {
        self.read_up_to.is_none_or(|time| now - time > 2 * SETTLE)
    }

    /// Whether it is worth opening in the round that begins `now`.
    pub fn is_due(&self, position: &Position, now: Millis, watch: bool) -> bool {
        let wait = match &self.set_aside {
            Some(aside) if aside.retry_at.is_some_and(|time| time <= now) => 0,
            Some(aside) if aside.stamp == self.stamp && aside.end == End::Final => return false,
            _ if !watch => 0,
            Some(_) => BUSY_WAIT,
            None if position.state == State::New && position.log.is_none() => SETTLE,
            None if position.log.is_some() && self.reached.is_none() => 0,
            None => {
                let skipped = position.ends.map_or(0, |_| position.checkpoint.file_offset);
                (position.stamp.len.saturating_sub(skipped) / REREAD_BYTES_PER_MILLI).cast_signed()
            }
        };
        self.is_settled(now) || now - self.waiting_since >= wait
    }

    /// What the end of a settled file means.
    pub fn end(&self, writer: Writer, now: Millis) -> End {
        match writer {
            Writer::Closed => End::Final,
            Writer::Unknown if now - self.quiet_since >= UNSEEN_CLOSE => End::Final,
            _ => End::ForNow,
        }
    }

    /// Whether a pass would only repeat the last.
    pub fn has_tried(&self, stamp: Stamp, end: End, now: Millis) -> bool {
        match &self.set_aside {
            Some(aside) => {
                (aside.stamp, aside.end) == (stamp, end) && aside.retry_at.is_none_or(|at| at > now)
            }
            None => end == End::ForNow && self.reached.is_some_and(|it| it.stamp == stamp),
        }
    }

    pub fn reach_end(&mut self, reached: Reached, now: Millis) {
        // The record that the last pass held back has now been read.
        let earlier = self.reached.filter(|earlier| earlier.offset != reached.offset);
        let read = if reached.is_drained { Some(reached) } else { earlier };
        self.read_up_to = self.read_up_to.max(read.map(|read| read.listed));
        (self.reached, self.waiting_since) = (Some(reached), now);
    }

    /// Unless the file `is_malformed`, it is worth another try without a change, if it is watched.
    pub fn put_aside(
        &mut self,
        error: String,
        end: End,
        is_malformed: bool,
        watch: bool,
        now: Millis,
    ) {
        let retry_at = (watch && !is_malformed).then_some(now + RETRY_INTERVAL);
        self.set_aside = Some(SetAside { error, stamp: self.stamp, end, is_malformed, retry_at });
        (self.waiting_since, self.unread_at) = (now, None);
    }

    /// Why the closed file that has `stamp` cannot be read, if no other try would help.
    pub fn final_error(&self, stamp: &Stamp) -> Option<&str> {
        let aside =
            self.set_aside.as_ref().filter(|it| it.is_malformed && it.retry_at.is_none())?;
        ((aside.stamp, aside.end) == (*stamp, End::Final)).then_some(&aside.error)
    }

    pub fn try_again(&mut self) {
        if let Some(aside) = &mut self.set_aside {
            aside.retry_at = Some(Millis::MIN);
        }
    }

    /// How far the file has been read, when all that was there at `listed` is listed.
    pub fn watermark(&mut self, listed: Option<Millis>, now: Millis) -> Option<Millis> {
        // A writer that buffers its output can rest for hours inside a line.
        let is_resting = now - self.quiet_since >= UNSEEN_CLOSE;
        let is_read = |it: Reached| it.stamp == self.stamp && (it.is_drained || is_resting);
        if self.set_aside.is_some() || self.reached.is_some_and(is_read) {
            self.read_up_to = listed;
        }
        self.read_up_to
    }
}
