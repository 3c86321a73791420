//! Decides when a call may have a process, so that processes do not grow with the stages.
//!
//! A few calls run at once, and the others wait. But a call that loops must not keep them waiting, so
//! after a while it no longer counts. That while grows with the calls that run, which bounds those.

use std::time::{Duration, Instant};

/// How long a call counts while few run. A batch is sized to take a small part of this.
const PATIENCE: Duration = Duration::from_millis(50);

pub struct Admission {
    /// How many calls may count at once.
    limit: usize,
    /// For each call that runs, until when it counts.
    running: Vec<Instant>,
}

/// Stands for a call until it is given back to [`Admission::finish`].
#[must_use]
pub struct Permit(Instant);

impl Admission {
    pub fn new(limit: usize) -> Self {
        Self { limit, running: Vec::new() }
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// The error is when to ask again, unless a call finishes before that.
    pub fn admit(&mut self, now: Instant) -> Result<Permit, Instant> {
        let counting = self.running.iter().copied().filter(|until| *until > now);
        if let Some(first) = counting.clone().min().filter(|_| counting.count() >= self.limit) {
            return Err(first);
        }
        let excess = self.running.len().saturating_sub(self.limit);
        let until = now + PATIENCE * (1 << (3 * excess / self.limit).min(16));
        self.running.push(until);
        Ok(Permit(until))
    }

    pub fn finish(&mut self, permit: Permit) {
        if let Some(at) = self.running.iter().position(|until| *until == permit.0) {
            self.running.swap_remove(at);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn a_call_waits_until_another_finishes_or_has_run_for_long() {
        let (mut admission, start) = (Admission::new(2), Instant::now());
        let [first, _looping] = [(); 2].map(|()| admission.admit(start).unwrap());
        assert_eq!(admission.admit(start).err(), Some(start + PATIENCE));
        admission.finish(first);
        let _also_looping = admission.admit(start).unwrap();

        let later = start + PATIENCE;
        for _ in 0..100 {
            let both = [(); 2].map(|()| admission.admit(later).unwrap());
            assert!(admission.admit(later).is_err());
            both.into_iter().for_each(|permit| admission.finish(permit));
        }
        assert_eq!(admission.running(), 2);
    }

    #[test]
    fn any_number_of_calls_that_loop_take_few_processes() {
        let (mut admission, start) = (Admission::new(8), Instant::now());
        let (mut running, mut most, mut admitted) = (VecDeque::new(), 0, 0);
        for now in (0..12_000).map(|tick| start + tick * Duration::from_millis(10)) {
            while let Some((_, permit)) = running.pop_front_if(|(end, _)| *end <= now) {
                admission.finish(permit);
            }
            while let Ok(permit) = admission.admit(now) {
                running.push_back((now + Duration::from_secs(10), permit));
                admitted += 1;
            }
            most = most.max(admission.running());
        }
        assert!(most <= 40 && admitted >= 300, "{most} at once, {admitted} in all");
    }
}
