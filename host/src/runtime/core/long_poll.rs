//! Requests that are answered once something has come about, or their time is up.

use std::time::Duration;

use crate::message::{Millis, millis};
use crate::runtime::{Answer, Core, Error, Reply};

/// Is told whether the time is up, and returns whether it has answered.
type Look = Box<dyn FnMut(&mut Core, bool) -> Result<bool, Error> + Send>;

pub(in crate::runtime) struct Vigil {
    pub until: Millis,
    look: Look,
}

impl Core {
    /// Calls `look` at the end of each pass until it gives an answer, as it must once it is told
    /// that `wait` is over.
    pub(in crate::runtime) fn keep_vigil<T: Send + 'static>(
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
                core.answer(reply.take(), answer)?;
            }
            Ok(true)
        };
        let until = self.now.saturating_add(millis(wait));
        self.callers.vigils.push(Vigil { until, look: Box::new(look) });
        Ok(Answer::Later)
    }

    pub(super) fn tend_vigils(&mut self) -> Result<(), Error> {
        for mut vigil in std::mem::take(&mut self.callers.vigils) {
            if !(vigil.look)(self, vigil.until <= self.now)? {
                self.outlook.wake_at(vigil.until);
                self.callers.vigils.push(vigil);
            }
        }
        Ok(())
    }
}
