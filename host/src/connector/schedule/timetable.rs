//! The times at which a schedule runs.

use std::fmt;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::message::Millis;

#[derive(Clone, Debug, PartialEq)]
pub struct Timetable {
    pub rule: Rule,
    pub zone: TimeZone,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    Cron(Box<Cron>),
    /// Counted from the epoch, so that restarts and other hosts agree on the times.
    Every(Millis),
}

pub fn parse_cron(text: &str) -> Result<Cron, String> {
    // As in Vixie cron, a list of times of day runs once at each when the clocks change.
    let parser =
        CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
    let cron = parser.build().parse(text).map_err(|_| {
        r#"write the minute, hour, day, month and weekday, as in "30 2 * * MON-FRI""#.to_owned()
    })?;
    match cron.find_next_occurrence(&Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC), true) {
        Ok(_) => Ok(cron),
        Err(_) => Err("write a date that exists; this schedule would never run".to_owned()),
    }
}

impl Timetable {
    /// The first run after `time`.
    pub fn next_after(&self, time: Millis) -> Option<Millis> {
        match &self.rule {
            Rule::Every(period) => (time - time.rem_euclid(*period)).checked_add(*period),
            Rule::Cron(cron) => {
                let from = Timestamp::from_second(time.div_euclid(1000)).ok()?;
                let next =
                    cron.find_next_occurrence(&from.to_zoned_datetime(self.zone.clone()), false);
                Some(next.ok()?.timestamp().as_millisecond())
            }
        }
    }

    /// The last run that is after `after` and not after `until`. It bisects, as there may be
    /// billions between them.
    pub fn last_between(&self, after: Millis, mut until: Millis) -> Option<Millis> {
        let mut last = self.next_after(after).filter(|run| *run <= until)?;
        while last < until {
            let middle = last + (until - last) / 2;
            match self.next_after(middle).filter(|run| *run <= until) {
                Some(run) => last = run,
                None => until = middle,
            }
        }
        Some(last)
    }

    /// `time` in RFC 3339, with the zone's offset.
    pub fn show(&self, time: Millis) -> Result<String, jiff::Error> {
        let time = Timestamp::from_millisecond(time)?;
        Ok(time.display_with_offset(self.zone.to_offset(time)).to_string())
    }
}

/// The store has this text, to tell whether a position is of the same times.
impl fmt::Display for Timetable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.rule {
            Rule::Every(period) => write!(f, "every {period}ms"),
            Rule::Cron(cron) => {
                write!(f, "{} in {}", cron.as_str(), self.zone.iana_name().unwrap_or("UTC"))
            }
        }
    }
}
