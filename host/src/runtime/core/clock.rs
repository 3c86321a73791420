//! A clock that is set back must not make a wait longer, so each wait moves back with it.
//!
//! A build's deadline is a moment and not a wait, and stays where it is. A leap forwards cannot be
//! told from time in which the host was not running, and counts as that.

use crate::message::Millis;
use crate::runtime::Core;

impl Core {
    pub(in crate::runtime) fn set_time(&mut self, now: Millis) {
        let by = std::mem::replace(&mut self.now, now).saturating_sub(now);
        if by <= 0 {
            return;
        }
        self.stopping.set_back(by);
        self.reload.iter_mut().for_each(|reload| reload.set_back(by));
        self.callers.set_back(by);
        self.remote_leases.set_back(by);
        for id in self.nodes.ids(|_| true) {
            self.nodes[id].driver.set_back(by, now, &mut self.write_set);
        }
    }
}
