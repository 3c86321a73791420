//! Lets callers that wait for each answer share one commit.
//!
//! Left alone they fall into two groups, one being stored while the other is answered, and so need
//! two commits a round. Waiting a moment for those just answered keeps them in one.

use std::time::{Duration, Instant};

const MAX_WAIT: Duration = Duration::from_millis(1);
/// After a wait in vain, this many commits go without one. So other callers lose next to nothing.
const REST: u32 = 32;

#[derive(Default)]
pub(super) struct CommitDelay {
    /// How many requests are still expected, and until when.
    expected: Option<(usize, Instant)>,
    resting: u32,
}

impl CommitDelay {
    /// A commit that ran from `began` to `now` has `answered` callers, while others have `queued`.
    pub fn handle_commit(&mut self, answered: usize, queued: usize, began: Instant, now: Instant) {
        if self.resting > 0 {
            self.resting -= 1;
        } else if answered > 0 && answered + queued > 1 {
            self.expected = Some((answered + queued, now + MAX_WAIT.min((now - began) / 2)));
        }
    }

    pub fn handle_request(&mut self) {
        self.expected = self.expected.filter(|it| it.0 > 1).map(|(left, until)| (left - 1, until));
    }

    /// How long to wait for the next request.
    pub fn timeout(&self, now: impl FnOnce() -> Instant) -> Duration {
        self.expected.map_or(Duration::ZERO, |(_, until)| until.saturating_duration_since(now()))
    }

    /// No more are waited for.
    pub fn end(&mut self) {
        if self.expected.take().is_some() {
            self.resting = REST;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMIT: Duration = Duration::from_micros(400);

    /// How long it would wait after a commit.
    fn commit(commit_delay: &mut CommitDelay, answered: usize, queued: usize) -> Duration {
        let began = Instant::now();
        commit_delay.handle_commit(answered, queued, began, began + COMMIT);
        commit_delay.timeout(|| began + COMMIT)
    }

    #[test]
    fn a_lone_caller_never_waits_and_a_group_waits_until_it_is_whole() {
        let mut commit_delay = CommitDelay::default();
        assert_eq!(commit(&mut commit_delay, 1, 0), Duration::ZERO);
        for _ in 0..2 {
            assert_eq!(commit(&mut commit_delay, 2, 1), COMMIT / 2);
            (0..3).for_each(|_| commit_delay.handle_request());
            assert!(commit_delay.expected.is_none());
            commit_delay.end();
        }
    }

    #[test]
    fn callers_that_do_not_come_back_are_seldom_waited_for() {
        let mut commit_delay = CommitDelay::default();
        let waits = (0..100).filter(|_| {
            let timeout = commit(&mut commit_delay, 5, 5);
            commit_delay.end();
            !timeout.is_zero()
        });
        assert_eq!(waits.count(), 4);
    }
}
