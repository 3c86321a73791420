//! Where to go on in a partition.
//!
//! The host commits its own position together with the messages, and tells the group afterwards. So
//! the group is behind after a crash, and ahead after another host has had the partition.
//!
//! An offset does not say which log it is in: a topic that is made again starts at 0, and may have
//! grown past it. So a position also marks the last record, which is fetched again and compared.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    /// It is past the last record by more than one after a transaction's marker.
    pub next: i64,
    pub last: Option<Mark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub offset: i64,
    pub timestamp: Option<i64>,
}

/// What will never be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Loss {
    Removed(Range<i64>),
    /// The log that had been read up to this offset is no more.
    Replaced(i64),
}

/// A partition as the brokers had it when it was assigned.
#[derive(Clone, Copy, Debug)]
pub(super) struct Log {
    pub start: i64,
    pub end: i64,
    /// The group's offset.
    pub committed: Option<i64>,
}

impl Position {
    fn at(next: i64) -> Self {
        Self { next, last: None }
    }

    pub fn first_to_fetch(self) -> i64 {
        self.last.map_or(self.next, |last| last.offset)
    }
}

impl Log {
    pub fn resume(self, stored: Option<Position>) -> (Position, Option<Loss>) {
        let group = self.committed.map(Position::at);
        // Of two that are equal it takes the later, which has the mark.
        let Some(position) = group.into_iter().chain(stored).max_by_key(|it| it.next) else {
            return (Position::at(self.start), None);
        };
        if position.next > self.end {
            (self.start_over(position), Some(Loss::Replaced(position.next)))
        } else if position.next < self.start {
            (Position::at(self.start), Some(Loss::Removed(position.next..self.start)))
        } else {
            let last = position.last.filter(|last| last.offset >= self.start);
            (Position { last, ..position }, None)
        }
    }

    /// Where to go on if `stale` is in another log. Kafka deletes a group's offsets with their topic,
    /// so one that is lower comes from a host that has read this log.
    pub fn start_over(self, stale: Position) -> Position {
        let is_in_log = |offset: &i64| (self.start..=self.end).contains(offset);
        let committed = self.committed.filter(|it| *it < stale.next).filter(is_in_log);
        Position::at(committed.unwrap_or(self.start))
    }
}
