//! A source that gives a message at each time of a schedule, and the same times for other sources.

mod scheduled;
mod source;
#[cfg(test)]
mod tests;
mod timetable;

use std::time::Duration;

use croner::Cron;
use jiff::tz::TimeZone;

use self::scheduled::Scheduled;
use self::source::ScheduleSource;
use self::timetable::{Rule, Timetable, parse_cron};
use super::{
    AcrossHosts, ConveyorKey, Input, ReadCx, Resource, SourceCaps, SourceConfig, SourceCx,
    SourceType,
};
use crate::engine::roles::Source;
use crate::message::millis;
use crate::settings::common::parse_zone;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, keys};

const POLICIES: [(&str, Missed); 3] =
    [("once", Missed::Once), ("all", Missed::All), ("skip", Missed::Skip)];

pub(super) static SOURCE: SourceType =
    SourceType { named_by: SCHEDULE_NAME, keys: &[SCHEDULE_KEYS], read };

keys! { pub(crate) SCHEDULE_NAME:
    SCHEDULE: Cron = Key::parsed("schedule", parse_cron)
        .doc(r#"When it runs, or when a looper or a file source [looks](schedules.md#looking-at-set-times), as in a crontab: `"0 2 * * *"` or `"@hourly"`. Of six fields, the first is the second."#);
    EVERY: Duration = Key::duration("every")
        .doc("In place of `schedule`: it runs at each multiple of this since 1970 began in UTC.");
}

keys! { pub(crate) SCHEDULE_KEYS:
    ZONE: TimeZone = Key::parsed("zone", parse_zone).unset("the top-level `zone`")
        .doc("The time zone of `schedule`, and of the time in the value.");
    MISSED: Missed = Key::choice("missed", &POLICIES).default("once")
        .doc(r#"Of the runs that were missed, it makes the latest (`"once"`), `"all"` in order, or none (`"skip"`)."#);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Missed {
    Once,
    All,
    Skip,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Schedule {
    timetable: Timetable,
    missed: Missed,
}

fn read(value: Value, table: &mut Table, cx: &mut ReadCx) -> Option<Input> {
    Schedule::read(value, table, cx.zone).map(Input::new)
}

impl Schedule {
    /// `when` is the value of one of [`SCHEDULE_NAME`], and `zone` is the config's.
    pub(crate) fn read(when: Value, table: &Table, zone: &TimeZone) -> Option<Self> {
        let zone = ZONE.read(table).unwrap_or_else(|| zone.clone());
        let missed = MISSED.read_or_default(table);
        let rule = match when.key == EVERY.name() {
            true => Rule::Every(millis(EVERY.read(table)?).max(1)),
            false => Rule::Cron(Box::new(SCHEDULE.read(table)?)),
        };
        Some(Self { timetable: Timetable { rule, zone }, missed })
    }

    /// A looper's input or a file source's, which is read only at these times.
    pub(crate) fn apply_to(self, input: Input, is_looper: bool) -> Input {
        Input::new(Scheduled { input, schedule: self, is_looper })
    }
}

impl SourceConfig for Schedule {
    fn caps(&self) -> SourceCaps {
        SourceCaps {
            endless: None,
            holds_deadlines: false,
            // A run is stored in one commit with the position after it, so none comes again.
            remember: None,
            across_hosts: AcrossHosts::Same,
            conveyor_key: ConveyorKey::Unread,
            applies_each: false,
            checked_by_building: false,
        }
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        Vec::new()
    }

    fn identity(&self) -> Option<Vec<String>> {
        Some(vec![self.timetable.to_string()])
    }

    fn build(&self, cx: &SourceCx) -> Result<Box<dyn Source>, String> {
        let source = ScheduleSource::new(cx.node, self.clone(), cx.watches);
        Ok(Box::new(source))
    }
}
