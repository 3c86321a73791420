//! Finds the messages that left a stream before its consumer delivered them.
//!
//! The server skips them in silence. But it numbers both the stream's messages and the consumer's
//! deliveries, to whichever host, so where the first number has grown by more than the second,
//! messages were passed over. Unless the consumer reads every subject, that is also how it passes
//! those of other subjects. Then only what is older than the stream's oldest message counts, and
//! nothing can tell what its subjects were.

use async_nats::jetstream::consumer::DeliverPolicy;
use async_nats::jetstream::stream::RetentionPolicy;
use serde::{Deserialize, Serialize};

use super::info::{ConsumerInfo, StreamConfig, StreamInfo, StreamState};

/// How far a consumer had come at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// It had delivered or passed every message up to this one.
    pub sequence: u64,
    pub deliveries: u64,
}

/// What a source stores of its consumer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    /// When the consumer was made, which tells it from an earlier one of its name.
    created: String,
    /// `None` until it is known where the consumer starts.
    mark: Option<Mark>,
    /// The stream's last message when the source first saw it. Holes before that are not news.
    first_seen: u64,
    /// The last message that became scrap for its headers.
    pub last_unreadable: u64,
}

/// What a gap between two deliveries can mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coverage {
    /// The consumer reads all of the stream, so a gap is a loss.
    Whole,
    /// It reads some subjects, so what has left the stream may be a loss.
    Part,
    /// Other consumers remove their messages too, or the stream cannot be asked.
    Unknown,
}

/// `count` messages from `first` to `last` were removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Gap {
    pub first: u64,
    pub last: u64,
    pub count: u64,
}

impl Coverage {
    pub fn of(consumer: &ConsumerInfo, stream: Option<&StreamConfig>) -> Self {
        let Some(stream) = stream else { return Self::Unknown };
        let filters = consumer.config.filters();
        let is_read = |subject: &String| filters.iter().any(|filter| includes(filter, subject));
        let has_others = stream.sources.is_some() || stream.subject_transform.is_some();
        let reads_all = filters == [">"] || (!has_others && stream.subjects.iter().all(is_read));
        // A mirror keeps the holes of its origin.
        let skips = stream.mirror.is_some()
            || consumer.config.common.deliver_policy == DeliverPolicy::LastPerSubject;
        match stream.retention {
            _ if reads_all && !skips => Self::Whole,
            RetentionPolicy::Limits => Self::Part,
            _ => Self::Unknown,
        }
    }
}

/// Whether `filter` matches every subject that `subjects` does.
fn includes(filter: &str, subjects: &str) -> bool {
    let mut tokens = subjects.split('.');
    for wanted in filter.split('.') {
        match (wanted, tokens.next()) {
            (">", Some(_)) => return true,
            (_, Some(token)) if token == wanted || (wanted == "*" && token != ">") => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

impl Position {
    /// Starts afresh, unless this is the consumer that it has followed.
    pub fn follow(&mut self, consumer: &ConsumerInfo, stream: Option<&StreamInfo>) {
        if self.created == consumer.created {
            return;
        }
        let delivered = &consumer.delivered;
        let state = stream.map(|stream| stream.state);
        let starts_at_oldest = consumer.config.common.deliver_policy == DeliverPolicy::All;
        let mark = match delivered.consumer_sequence {
            0 => state.filter(|_| starts_at_oldest).map(|state| Mark::of(consumer, state)),
            deliveries => Some(Mark { sequence: delivered.stream_sequence, deliveries }),
        };
        let first_seen = state.map_or(u64::MAX, |state| state.last_seq);
        *self = Self { created: consumer.created.clone(), mark, first_seen, last_unreadable: 0 };
    }

    /// Whether `advance` could find a gap, and so needs the stream's state.
    pub fn skips(&self, marks: &[Mark]) -> bool {
        let all = || self.mark.iter().chain(marks);
        all().zip(all().skip(1)).any(|(from, to)| from.skipped_until(*to) > 0)
    }

    /// Moves through `marks`. `oldest` is the number of the stream's oldest message.
    pub fn advance(&mut self, marks: &[Mark], coverage: Coverage, oldest: u64) -> Option<Gap> {
        let mut found: Option<Gap> = None;
        for &to in marks {
            let Some(from) = self.mark.replace(to) else { continue };
            let last = match coverage {
                Coverage::Whole if from.sequence >= self.first_seen => to.sequence,
                Coverage::Whole | Coverage::Part => to.sequence.min(oldest.saturating_sub(1)),
                Coverage::Unknown => continue,
            };
            let count = from.skipped_until(to).min(last.saturating_sub(from.sequence));
            if count > 0 {
                let gap = found.get_or_insert(Gap { first: from.sequence + 1, last, count: 0 });
                (gap.last, gap.count) = (last, gap.count + count);
            }
        }
        found
    }

    /// Takes in a report of the server, for which `stream` must have been asked first.
    pub fn catch_up(
        &mut self,
        consumer: &ConsumerInfo,
        stream: StreamState,
        coverage: Coverage,
    ) -> Option<Gap> {
        let (known, mut mark) = (self.mark?, Mark::of(consumer, stream));
        // The rest are of other subjects, and must not count when they expire.
        if coverage == Coverage::Part && consumer.num_pending == 0 {
            mark.sequence = mark.sequence.max(stream.last_seq);
        }
        mark.sequence = mark.sequence.max(known.sequence);
        self.advance(&[mark], coverage, stream.first_seq)
    }
}

impl Mark {
    fn of(consumer: &ConsumerInfo, stream: StreamState) -> Self {
        let sequence = consumer.delivered.stream_sequence.max(stream.first_seq.saturating_sub(1));
        Self { sequence, deliveries: consumer.delivered.consumer_sequence }
    }

    /// At least this many, since repeated deliveries are numbered too.
    fn skipped_until(self, later: Self) -> u64 {
        let passed = later.sequence.saturating_sub(self.sequence);
        passed.saturating_sub(later.deliveries.saturating_sub(self.deliveries))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is found after message 10, with `marks` as sequences and deliveries.
    fn gap(marks: &[(u64, u64)], coverage: Coverage, oldest: u64) -> Option<u64> {
        let mark = Some(Mark { sequence: 10, deliveries: 10 });
        let mut position = Position { mark, ..Position::default() };
        let marks = marks.iter().map(|&(sequence, deliveries)| Mark { sequence, deliveries });
        position.advance(&Vec::from_iter(marks), coverage, oldest).map(|gap| gap.count)
    }

    #[test]
    fn what_other_hosts_took_is_no_gap() {
        assert_eq!(gap(&[(11, 11), (50, 50)], Coverage::Whole, 50), None);
        assert_eq!(gap(&[(11, 11), (50, 45), (53, 46)], Coverage::Whole, 1), Some(7));
    }

    #[test]
    fn other_subjects_count_only_once_they_have_left_the_stream() {
        assert_eq!(gap(&[(50, 11)], Coverage::Part, 11), None);
        assert_eq!(gap(&[(50, 11)], Coverage::Part, 21), Some(10));
        assert_eq!(gap(&[(50, 11)], Coverage::Unknown, 21), None);
    }

    #[test]
    fn a_filter_includes_narrower_subjects() {
        for (filter, subjects) in [("a.>", "a.*.c"), ("a.*", "a.b"), ("a.>", "a.>"), ("a", "a")] {
            assert!(includes(filter, subjects), "{filter} {subjects}");
        }
        for (filter, subjects) in [("a.>", "a"), ("a.*", "a.>"), ("a.b", "a.*"), ("a", "a.b")] {
            assert!(!includes(filter, subjects), "{filter} {subjects}");
        }
    }
}
