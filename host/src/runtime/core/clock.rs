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
        self.callers.set_back(by);
        self.remote_leases.set_back(by);
        for id in self.nodes.ids(|_| true) {
            let node = &mut self.nodes[id];
            node.queue_driver.iter_mut().for_each(|queue_driver| queue_driver.queue.set_back(by));
            node.source_driver
                .iter_mut()
                .for_each(|source_driver| source_driver.puller.set_back(now));
            node.conveyor_driver
                .iter_mut()
                .for_each(|conveyor_driver| conveyor_driver.set_back(by));
            node.retry_driver.iter_mut().for_each(|retry_driver| retry_driver.retry.set_back(by));
            if let Some(pool_driver) = &mut node.pool_driver {
                pool_driver.pool.set_back(by, &mut self.write_set);
            }
        }
    }
}
