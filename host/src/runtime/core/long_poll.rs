//! Requests that are answered once something has come about, or their time is up.

use std::time::Duration;

use crate::message::{Millis, millis};
use crate::runtime::{Answer, Core, Error, Reply};

/// Is told whether the time is up, and returns whether it has answered.
type Look = Box<dyn FnMut(&mut Core, bool) -> Result<bool, Error> + Send>;

pub(in crate::runtime) struct LongPoll {
    pub until: Millis,
    look: Look,
}

impl Core {
    /// Calls `look` at the end of each pass until it gives an answer, as it must once it is told
    /// that `wait` is over.
    pub(in crate::runtime) fn start_long_poll<T: Send + 'static>(
        &mut self,
        reply: &mut Reply<T>,
        wait: Duration,
        mut look: impl FnMut(&mut Core, bool) -> Result<Answer<T>, Error> + Send + 'static,
    ) -> Result<Answer<T>, Error> {
        let mut reply = reply.take();
        let look = move |core: &mut Core, is_overdue| {
            if reply.is_awaited() {
                let answer = look(core, is_overdue);
                if matches!(answer, Ok(Answer::Later)) {
                    return Ok(false);
                }
                core.commits.answer(reply.take(), answer)?;
            }
            Ok(true)
        };
        let until = self.now.saturating_add(millis(wait));
        self.callers.long_polls.push(LongPoll { until, look: Box::new(look) });
        Ok(Answer::Later)
    }

    pub(super) fn serve_long_polls(&mut self) -> Result<(), Error> {
        for mut long_poll in std::mem::take(&mut self.callers.long_polls) {
            if !(long_poll.look)(self, long_poll.until <= self.now)? {
                self.pass_result.wake_at(long_poll.until);
                self.callers.long_polls.push(long_poll);
            }
        }
        Ok(())
    }
}
