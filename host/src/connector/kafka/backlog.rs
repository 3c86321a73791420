//! Tells up to what time the group has read the topic.
//!
//! Records' timestamps are their producers' to choose, and a busy partition never reports its end. So
//! the source asks where each partition ends, and waits until the group has come that far. Other
//! members' partitions count too, as the member may be this host's last run, which has died.

use std::collections::BTreeMap;

use crate::message::Millis;

#[derive(Default)]
pub(super) struct Backlog(BTreeMap<i32, Partition>);

#[derive(Default)]
struct Partition {
    /// As of the last answer, and when that was asked for.
    end: (i64, Millis),
    /// Whether the answer before gave the same end.
    is_still: bool,
    /// The oldest end that has yet to be reached.
    goal: Option<(i64, Millis)>,
    read_up_to: Option<Millis>,
    /// The offset that the group is known to have come to.
    next: Option<i64>,
}

impl Partition {
    fn note_read(&mut self, next: i64) {
        let reached = self.goal.take_if(|goal| goal.0 <= next);
        let reached = Some(self.end).filter(|end| end.0 <= next).or(reached);
        self.read_up_to = reached.map(|(_, time)| time).or(self.read_up_to);
    }
}

impl Backlog {
    /// Takes the end of every partition, as asked for at `time`.
    pub fn handle_ends(&mut self, ends: &BTreeMap<i32, i64>, time: Millis) {
        self.0.retain(|number, _| ends.contains_key(number));
        for (&number, &end) in ends {
            let partition = self.0.entry(number).or_default();
            partition.is_still = partition.end.0 == end;
            partition.end = (end, time);
            // A log that has been replaced may never grow to an earlier goal.
            partition.goal = partition.goal.filter(|goal| goal.0 <= end).or(Some((end, time)));
            partition.note_read(0);
        }
    }

    /// All before the offset `next` has been read.
    pub fn handle_read(&mut self, number: i32, next: i64) {
        let Some(partition) = self.0.get_mut(&number) else { return };
        partition.next = partition.next.max(Some(next));
        partition.note_read(next);
    }

    /// How many offsets have yet to be read, in the partitions where that is known.
    pub fn lag(&self) -> Option<u64> {
        let lags =
            self.0.values().filter_map(|it| Some((it.end.0 - it.next?).max(0).unsigned_abs()));
        lags.reduce(|a, b| a + b)
    }

    /// The broker has no more to send. After compaction, that can be so short of the end.
    pub fn handle_drained(&mut self, number: i32) {
        if let Some(partition) = self.0.get(&number).filter(|it| it.is_still) {
            self.handle_read(number, partition.end.0);
        }
    }

    /// `None` until each partition has been read as far as it went at first.
    pub fn read_up_to(&self) -> Option<Millis> {
        self.0.values().map(|partition| partition.read_up_to).min().flatten()
    }
}
