//! Makes the runs that are due at the time of each poll.

use std::iter::successors;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Missed, Schedule};
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::message::{Batch, Id, Message, Millis};

const POSITION: &str = "schedule";

/// While the host runs, a run that is later than this counts as missed.
const MAX_DELAY: Millis = 60_000;

/// The clock is read at least this often, since it may be set.
const MAX_SLEEP: Millis = 10_000;

/// A clock that is set back by more than this was wrong, so its runs are not waited for.
const MAX_SETBACK: Millis = 3 * 3_600_000;

#[derive(Serialize, Deserialize)]
struct Position {
    timetable: String,
    /// Each run up to this time has been made or passed over.
    until: Millis,
}

pub struct ScheduleSource {
    schedule: Schedule,
    node: Id,
    /// As in the stored position, if that is of this timetable.
    until: Option<Millis>,
    has_polled: bool,
    /// Whether it waits for later runs, or ends with those that are due.
    watches: bool,
}

impl ScheduleSource {
    pub(super) fn new(node: &str, schedule: Schedule, watches: bool) -> Self {
        Self { schedule, node: Id::of(node), until: None, has_polled: false, watches }
    }
}

impl Schedule {
    /// The time up to which runs are done with, given the one that is stored for this timetable.
    pub(super) fn resume_from(stored: Option<Millis>, now: Millis) -> Millis {
        stored.filter(|until| *until <= now + MAX_SETBACK).unwrap_or(now)
    }

    /// The time after which runs are still to be made, once `missed` has been applied.
    pub(super) fn pass_over_missed(&self, until: Millis, now: Millis, has_polled: bool) -> Millis {
        let Self { timetable, missed } = self;
        let missed_until = if has_polled { now - MAX_DELAY } else { now };
        let Some(last) = timetable.last_between(until, missed_until) else { return until };
        // A restart at just the wrong moment must not cost a nightly job its run.
        let period = timetable.next_after(last).map_or(Millis::MAX, |next| next - last);
        let is_barely_late = now - last < MAX_DELAY.min(period / 10);
        match missed {
            Missed::All => until,
            Missed::Skip if !is_barely_late => last,
            Missed::Once | Missed::Skip => last - 1,
        }
    }

    pub(super) fn sleep_until(run: Option<Millis>, now: Millis) -> Duration {
        let wait = run.map_or(MAX_SLEEP, |run| run - now).clamp(0, MAX_SLEEP);
        Duration::from_millis(wait.unsigned_abs())
    }
}

impl Source for ScheduleSource {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        let stored = positions.iter().find(|(name, _)| name == POSITION);
        let stored = stored.map(|(_, bytes)| serde_json::from_slice::<Position>(bytes)).transpose();
        let stored =
            stored.map_err(|why| Fault::failed(format!("its position is damaged: {why}")))?;
        let timetable = self.schedule.timetable.to_string();
        self.until = stored.filter(|it| it.timetable == timetable).map(|it| it.until);
        self.has_polled = false;
        Ok(())
    }

    fn poll(&mut self, Poll { now, limit }: Poll) -> Result<Fetched, Fault> {
        let until = Schedule::resume_from(self.until, now);
        let mut until = self.schedule.pass_over_missed(until, now, self.has_polled);

        let (timetable, mut batch) = (&self.schedule.timetable, Batch::default());
        let runs = successors(timetable.next_after(until), |run| timetable.next_after(*run));
        for run in runs.take_while(|run| *run <= now).take(limit) {
            let value = json!({ "time": timetable.show(run).map_err(Fault::failed)? }).to_string();
            let id = Id::of(POSITION).child(self.node, run.cast_unsigned());
            batch.push(Message { id, value: value.as_bytes(), ..Message::default() });
            until = run;
        }

        let mut positions = Vec::new();
        if self.until != Some(until) {
            let position = json!(Position { timetable: timetable.to_string(), until });
            positions.push((POSITION.to_owned(), Some(position.to_string().into_bytes())));
        }
        let next_run = timetable.next_after(until);
        let progress = match Schedule::sleep_until(next_run, now) {
            Duration::ZERO => Progress::More,
            _ if !self.watches => Progress::Ended,
            sleep => Progress::Paused(sleep),
        };
        (self.until, self.has_polled) = (Some(until), true);
        Ok(Fetched { batch, positions, progress, next_run, ..Fetched::default() })
    }
}
