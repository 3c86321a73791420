//! Lets a looper or a file source look for input only at the times of a schedule.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Schedule;
use crate::codec::Reading;
use crate::connector::{CursorCheck, Input, Resource, SourceCaps, SourceConfig, SourceCx};
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::message::{Id, Millis};

/// No file has this name. A file source passes over it, in case the schedule has been removed.
const LOOK_POSITION: &str = "./schedule";

/// How long a look waits for files that are still being written.
const FILE_PATIENCE: Millis = 60_000;

#[derive(Debug, PartialEq)]
pub(super) struct Scheduled {
    pub input: Input,
    pub schedule: Schedule,
    pub is_looper: bool,
}

impl SourceConfig for Scheduled {
    fn caps(&self) -> SourceCaps {
        self.input.caps()
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        self.input.resources()
    }

    fn identity(&self) -> Option<Vec<String>> {
        self.input.identity()
    }

    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        let schedule = cx.watches.then(|| self.schedule.clone());
        Ok(Box::new(Looks::new(self.input.build(cx)?, schedule, self.is_looper)))
    }

    fn reading(&self) -> Option<&Reading> {
        self.input.reading()
    }

    fn bounds_pages(&self) -> bool {
        self.input.bounds_pages()
    }

    fn cursor_check(&self, cursor: &str) -> Option<CursorCheck> {
        self.input.cursor_check(cursor)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Position {
    timetable: String,
    /// Each run up to this time has begun a look, or been passed over.
    until: Millis,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Phase {
    /// A restart goes on with the look, whatever `missed` says.
    Looking,
    /// The last look reached the end of input.
    CaughtUp,
    Paused,
}

pub(super) struct Looks {
    source: Box<dyn Source>,
    /// Without one, as under `--once`, it looks at once.
    schedule: Option<Schedule>,
    is_looper: bool,
    position: Option<Position>,
    has_polled: bool,
    /// When the source first paused in this look.
    paused_at: Option<Millis>,
    /// Identifies a looper's latest page in this look.
    last_page: Option<Id>,
}

impl Looks {
    pub fn new(source: Box<dyn Source>, schedule: Option<Schedule>, is_looper: bool) -> Self {
        let (position, paused_at, last_page) = (None, None, None);
        Self { source, schedule, is_looper, position, has_polled: false, paused_at, last_page }
    }

    /// The phase after a page of a look.
    fn phase_after(&mut self, page: &Fetched, now: Millis) -> Phase {
        let progress = match page.progress {
            Progress::CaughtUp(rest) if self.source.has_input_to_dispose_of() => {
                Progress::Paused(rest)
            }
            progress => progress,
        };
        match progress {
            Progress::CaughtUp(_) | Progress::Ended => Phase::CaughtUp,
            Progress::Paused(_) if self.is_looper => Phase::CaughtUp,
            Progress::Paused(_) if now - *self.paused_at.get_or_insert(now) >= FILE_PATIENCE => {
                Phase::Paused
            }
            // A plugin may give its last page again and again, in place of an empty one.
            Progress::More if self.is_looper && self.repeats(page) => Phase::CaughtUp,
            Progress::More | Progress::Paused(_) => Phase::Looking,
        }
    }

    fn repeats(&mut self, page: &Fetched) -> bool {
        let positions = page.positions.iter().flat_map(|(_, position)| position).map(Id::of);
        let ids = page.batch.iter().map(|message| message.id).chain(positions);
        let id = ids.fold(Id::default(), |all, id| all.child(id, 0));
        self.last_page.replace(id) == Some(id) && !page.batch.is_empty()
    }
}

impl Source for Looks {
    fn open(&mut self, mut positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        let stored = positions.extract_if(.., |(name, _)| name == LOOK_POSITION).last();
        let stored = stored.map(|(_, bytes)| serde_json::from_slice(&bytes)).transpose();
        self.position =
            stored.map_err(|why| Fault::failed(format!("its position is damaged: {why}")))?;
        (self.has_polled, self.paused_at, self.last_page) = (false, None, None);
        self.source.open(positions)
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        let Some(schedule) = self.schedule.clone() else { return self.source.poll(poll) };
        let (now, timetable) = (poll.now, schedule.timetable.to_string());
        let stored = self.position.as_ref();
        let mut phase = stored.map_or(Phase::Paused, |it| it.phase);
        let until = stored.filter(|it| it.timetable == timetable).map(|it| it.until);
        let (mut until, mut fetched) = (Schedule::resume_from(until, now), Fetched::default());
        if phase == Phase::Looking {
            // The schedule says when to look again, whatever the source has been notified of.
            fetched = Fetched { quiet: None, ..self.source.poll(poll)? };
            phase = self.phase_after(&fetched, now);
        } else {
            until = schedule.pass_over_missed(until, now, self.has_polled);
            // One look serves all the runs that are due.
            if schedule.timetable.next_after(until).is_some_and(|run| run <= now) {
                (until, phase, self.paused_at, self.last_page) = (now, Phase::Looking, None, None);
            }
        }
        if phase != Phase::Looking {
            // Nothing will be read before the next run, so no deadline up to then need wait.
            let next = schedule.timetable.next_after(until);
            (fetched.read_up_to, fetched.next_run) = (Some(next.unwrap_or(Millis::MAX)), next);
            let sleep = Schedule::sleep_until(next, now).max(Duration::from_millis(1));
            fetched.progress = if phase == Phase::CaughtUp {
                Progress::CaughtUp(sleep)
            } else {
                Progress::Paused(sleep)
            };
        }
        let position = Some(Position { timetable, until, phase });
        if position != self.position {
            let json = json!(position).to_string().into_bytes();
            fetched.positions.push((LOOK_POSITION.to_owned(), Some(json)));
        }
        (self.position, self.has_polled) = (position, true);
        Ok(fetched)
    }

    fn acknowledge(&mut self) {
        self.source.acknowledge();
    }
}
