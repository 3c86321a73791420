//! Lets a busy partition's parts and puts share one turn of work, and one commit.
//!
//! Their senders had their answers when JetStream took them. Applied as they come, each would cost
//! a replicated commit of its own. An input that somebody awaits never waits, nor does a lone one.

use std::time::Duration;

use tokio::time::Instant;

use super::reader::Read;

/// The longest that an input waits for others.
const DELAY: Duration = Duration::from_millis(25);
/// The most messages of the log in one turn of work.
const MAX_READS: usize = 64;

#[derive(Default)]
pub struct InputDelay {
    reads: Vec<Read>,
    /// When they are to be applied. `None` while there are none.
    due: Option<Instant>,
    /// Several inputs have shared the latest turn, so until this time more are expected.
    busy_until: Option<Instant>,
}

impl InputDelay {
    /// `is_committing` says that earlier input is not yet behind a commit.
    pub fn handle_read(&mut self, read: Read, is_awaited: bool, is_committing: bool, now: Instant) {
        self.reads.push(read);
        let is_busy = is_committing || self.busy_until.is_some_and(|until| now < until);
        let first_due = if is_busy { now + DELAY } else { now };
        self.due = Some(match is_awaited || self.is_full() {
            true => now,
            false => self.due.unwrap_or(first_due),
        });
    }

    pub fn is_full(&self) -> bool {
        self.reads.len() >= MAX_READS
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// The messages to apply now, in their order.
    pub fn poll(&mut self, now: Instant) -> Vec<Read> {
        if self.due.take_if(|due| *due <= now).is_none() {
            return Vec::new();
        }
        self.busy_until = (self.reads.len() > 1).then(|| now + DELAY);
        std::mem::take(&mut self.reads)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The messages of each turn, for inputs at these milliseconds, of which one may be awaited.
    /// A commit takes 2 ms.
    fn turns(times: &[u64], awaited: Option<u64>) -> Vec<(u64, Vec<u64>)> {
        let (mut delay, mut turns, start) = (InputDelay::default(), Vec::new(), Instant::now());
        for time in 0..300 {
            let now = start + Duration::from_millis(time);
            let is_committing = turns.last().is_some_and(|(began, _)| time < began + 2);
            for _ in times.iter().filter(|it| **it == time) {
                let read = Read { seq: time, payload: Default::default(), pending: 0 };
                delay.handle_read(read, awaited == Some(time), is_committing, now);
            }
            let seqs = Vec::from_iter(delay.poll(now).iter().map(|read| read.seq));
            turns.extend((!seqs.is_empty()).then_some((time, seqs)));
        }
        turns
    }

    #[test]
    fn lone_inputs_never_wait() {
        assert_eq!(turns(&[0, 3, 6], None), [(0, vec![0]), (3, vec![3]), (6, vec![6])]);
    }

    #[test]
    fn inputs_share_turns_for_as_long_as_they_keep_coming() {
        assert_eq!(
            turns(&[0, 1, 10, 30, 50, 200], None),
            [(0, vec![0]), (26, vec![1, 10]), (55, vec![30, 50]), (200, vec![200])]
        );
    }

    #[test]
    fn an_awaited_input_or_a_full_turn_ends_the_wait() {
        assert_eq!(turns(&[0, 1, 5], Some(5)), [(0, vec![0]), (5, vec![1, 5])]);
        let flood = [vec![0], vec![1; MAX_READS]].concat();
        assert_eq!(turns(&flood, None)[1], (1, vec![1; MAX_READS]));
    }
}
