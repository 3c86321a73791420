use jiff::Timestamp;

use super::scheduled::Looks;
use super::*;
use crate::engine::roles::{Fault, Fetched, Poll, Progress};
use crate::message::{Id, Millis};

const MINUTE: Millis = 60_000;

fn at(time: &str) -> Millis {
    time.parse::<Timestamp>().unwrap().as_millisecond()
}

fn cron(text: &str, zone: &str) -> Timetable {
    let rule = Rule::Cron(Box::new(parse_cron(text).unwrap()));
    Timetable { rule, zone: parse_zone(zone).unwrap() }
}

/// A source, and the position that a store would have of it.
struct Rig {
    schedule: Schedule,
    source: ScheduleSource,
    stored: Vec<(String, Vec<u8>)>,
    ids: Vec<Id>,
}

impl Rig {
    fn started(timetable: Timetable, missed: Missed, now: &str) -> Self {
        let schedule = Schedule { timetable, missed };
        let source = ScheduleSource::new("tick", schedule.clone(), true);
        let mut rig = Self { schedule, source, stored: Vec::new(), ids: Vec::new() };
        assert!(rig.restart().poll(at(now)).is_empty());
        rig
    }

    fn restart(&mut self) -> &mut Self {
        self.source = ScheduleSource::new("tick", self.schedule.clone(), true);
        self.source.open(self.stored.clone()).unwrap();
        self
    }

    /// The times of the runs that it gives, in pages of two, until it has caught up.
    fn poll(&mut self, now: Millis) -> Vec<String> {
        let mut times = Vec::new();
        loop {
            let page = self.source.poll(Poll { now, limit: 2 }).unwrap();
            assert!(page.batch.len() <= 2);
            for message in page.batch.iter() {
                let value: serde_json::Value = serde_json::from_slice(message.value).unwrap();
                times.push(value["time"].as_str().unwrap().to_owned());
                self.ids.push(message.id);
            }
            for (name, position) in page.positions {
                self.stored = vec![(name, position.unwrap())];
            }
            if page.progress != Progress::More {
                assert!(matches!(page.progress, Progress::Paused(_)), "a pause is no end of input");
                return times;
            }
        }
    }
}

#[test]
fn a_time_of_day_runs_once_when_the_clocks_change_and_an_interval_keeps_its_pace() {
    let (spring, autumn) = ("2026-03-28T23:45:00Z", "2026-10-24T23:45:00Z");
    for (schedule, start, expected) in [
        ("30 1 * * *", spring, &["02:00:00+01:00"][..]),
        ("30 1,2 * * *", spring, &["02:00:00+01:00", "02:30:00+01:00"]),
        ("0 2 * * *", spring, &["02:00:00+01:00"]),
        ("0 * * * *", spring, &["00:00:00+00:00", "02:00:00+01:00", "03:00:00+01:00"]),
        ("30 1 * * *", autumn, &["01:30:00+01:00"]),
        ("30 1,2 * * *", autumn, &["01:30:00+01:00", "02:30:00+00:00"]),
        ("0 * * * *", autumn, &["01:00:00+01:00", "01:00:00+00:00", "02:00:00+00:00"]),
    ] {
        // Wherever a restart falls, it changes nothing.
        for restarts in [false, true] {
            let mut rig = Rig::started(cron(schedule, "Europe/London"), Missed::Once, start);
            let mut times = Vec::new();
            for minute in 1..180 {
                if restarts {
                    rig.restart();
                }
                times.extend(rig.poll(at(start) + minute * MINUTE + 1));
            }
            let times = Vec::from_iter(times.iter().map(|time| &time[11..]));
            assert_eq!(times, expected, "{schedule} from {start}");
        }
    }
}

#[test]
fn downtime_that_ends_in_a_repeated_hour_makes_up_its_first_pass() {
    let timetable = cron("30 1 * * *", "Europe/London");
    let mut rig = Rig::started(timetable, Missed::Once, "2026-10-20T12:00:00Z");
    assert_eq!(rig.restart().poll(at("2026-10-25T01:45:00Z")), ["2026-10-25T01:30:00+01:00"]);
}

#[test]
fn missed_says_what_follows_downtime_or_a_stall() {
    let days = ["02", "03", "04", "05"].map(|day| format!("2026-01-{day}T02:00:00+00:00"));
    for (missed, expected) in
        [(Missed::All, &days[..3]), (Missed::Once, &days[2..3]), (Missed::Skip, &[])]
    {
        for restarts in [false, true] {
            let mut rig = Rig::started(cron("0 2 * * *", "UTC"), missed, "2026-01-01T12:00:00Z");
            if restarts {
                rig.restart();
            }
            assert_eq!(rig.poll(at("2026-01-04T09:00:00Z")), expected, "{missed:?}");
            assert!(rig.restart().poll(at("2026-01-04T09:00:01Z")).is_empty());
            // A restart across the very time misses nothing.
            assert_eq!(rig.restart().poll(at("2026-01-05T02:00:05Z")), &days[3..], "{missed:?}");
        }
    }
}

#[test]
fn a_short_stall_misses_nothing_and_years_of_downtime_cost_one_run() {
    let timetable = Timetable { rule: Rule::Every(1000), zone: TimeZone::UTC };
    let mut rig = Rig::started(timetable, Missed::Once, "1999-01-01T00:00:00.3Z");
    assert_eq!(rig.poll(at("1999-01-01T00:00:05Z")).len(), 5);
    assert_eq!(rig.restart().poll(at("2026-01-01T00:00:00.9Z")), ["2026-01-01T00:00:00+00:00"]);
}

#[test]
fn an_id_comes_from_the_scheduled_time_alone() {
    let ids = ["2026-01-01T03:00:00Z", "2026-01-01T03:59:00Z"].map(|now| {
        let mut rig = Rig::started(cron("@hourly", "UTC"), Missed::All, "2026-01-01T01:30:00Z");
        rig.poll(at(now));
        rig.ids
    });
    assert_eq!(ids[0], ids[1]);
    assert_ne!(ids[0][0], ids[0][1]);
}

#[test]
fn a_changed_schedule_starts_afresh() {
    let mut rig = Rig::started(cron("0 2 * * *", "UTC"), Missed::All, "2026-01-01T00:00:00Z");
    rig.schedule.timetable = cron("0 1 * * *", "UTC");
    assert!(rig.restart().poll(at("2026-01-01T01:30:00Z")).is_empty());
    assert_eq!(rig.restart().poll(at("2026-01-02T01:30:00Z")), ["2026-01-02T01:00:00+00:00"]);
}

#[test]
fn a_clock_that_is_set_back_repeats_nothing_unless_it_was_far_out() {
    let mut rig = Rig::started(cron("@hourly", "UTC"), Missed::Once, "2026-01-01T11:30:00Z");
    assert_eq!(rig.poll(at("2026-01-01T12:00:00Z")).len(), 1);
    assert!(rig.poll(at("2026-01-01T11:50:00Z")).is_empty());
    assert!(rig.poll(at("2026-01-01T12:00:00Z")).is_empty());
    assert!(rig.poll(at("2025-01-01T11:50:00Z")).is_empty());
    assert_eq!(rig.poll(at("2025-01-01T12:00:00Z")), ["2025-01-01T12:00:00+00:00"]);
}

/// A source that gives the progress which a test has lined up, and panics if it is polled for more.
struct Scripted(crossbeam_channel::Receiver<Progress>);

impl Source for Scripted {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        assert!(positions.is_empty());
        Ok(())
    }

    fn poll(&mut self, _: Poll) -> Result<Fetched, Fault> {
        Ok(Fetched { progress: self.0.try_recv().unwrap(), ..Fetched::default() })
    }
}

/// Polls a file source that looks each hour. A step has its minute, whether a restart comes before
/// it, and the progress of the source inside if that is to be polled. Returns the last page.
fn look(missed: Missed, steps: &[(Millis, bool, Option<Progress>)]) -> Fetched {
    let (script, lines) = crossbeam_channel::unbounded();
    let schedule = Schedule { timetable: cron("@hourly", "UTC"), missed };
    let start = || Looks::new(Box::new(Scripted(lines.clone())), Some(schedule.clone()), false);
    let (mut looks, mut stored, mut page) = (start(), Vec::new(), Fetched::default());
    for &(minute, restarts, progress) in steps {
        if restarts {
            looks = start();
            looks.open(stored.clone()).unwrap();
        }
        progress.into_iter().for_each(|progress| script.send(progress).unwrap());
        page = looks.poll(Poll { now: minute * MINUTE, limit: 1 }).unwrap();
        assert!(script.is_empty(), "it did not look in minute {minute}");
        if let Some((name, position)) = page.positions.pop() {
            stored = vec![(name, position.unwrap())];
        }
    }
    page
}

const CAUGHT_UP: Option<Progress> = Some(Progress::CaughtUp(Duration::ZERO));

#[test]
fn a_look_lasts_from_its_run_until_the_source_has_caught_up() {
    let steps = [
        (59, false, None),
        (60, false, None),
        (60, false, Some(Progress::More)),
        (100, true, CAUGHT_UP),
        (101, false, None),
        (119, true, None),
    ];
    assert_eq!(look(Missed::Skip, &steps[..3]).read_up_to, None);
    let between = look(Missed::Skip, &steps);
    assert_eq!(between.read_up_to, Some(120 * MINUTE));
    assert!(matches!(between.progress, Progress::CaughtUp(_)));
}

#[test]
fn missed_runs_make_one_look_or_none() {
    let (before, after) = ((1, false, None), (330, true, None));
    look(Missed::Skip, &[before, after, (330, false, None)]);
    look(
        Missed::All,
        &[before, after, (330, false, CAUGHT_UP), (331, false, None), (332, false, None)],
    );
}

#[test]
fn a_look_gives_up_on_a_file_that_stays_open_without_ending_the_input() {
    let paused = Some(Progress::Paused(Duration::ZERO));
    let steps = [
        (59, false, None),
        (60, false, None),
        (60, false, paused),
        (61, false, paused),
        (62, false, None),
    ];
    assert!(matches!(look(Missed::Once, &steps).progress, Progress::Paused(_)));
}
