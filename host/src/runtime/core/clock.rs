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
        self.lending.set_back(by);
        for id in self.nodes.ids(|_| true) {
            let node = &mut self.nodes[id];
            node.line.iter_mut().for_each(|line| line.queue.set_back(by));
            node.feed.iter_mut().for_each(|feed| feed.puller.set_back(now));
            node.belt.iter_mut().for_each(|belt| belt.set_back(by));
            node.trier.iter_mut().for_each(|trier| trier.retry.set_back(by));
            if let Some(post) = &mut node.post {
                post.station.set_back(by, &mut self.draft);
            }
        }
    }
}
