//! How requests are applied, and what they may ask of the core.
//!
//! A request reads any node, and changes one by `node_mut`, or by `drive` where that has effects on
//! others. What takes several nodes at once is the core's own work, in `routing`, `scrap` and `queues`.

use std::sync::Arc;
use std::time::Duration;

use super::PassResult;
use super::commit::Commits;
use super::lifecycle::Phase;
use super::node::{Node, Nodes};
use super::queues::Callers;
use super::reader::Reader;
use super::taps::Tap;
use crate::engine::backlog::NEVER;
use crate::engine::clock::set_back;
use crate::engine::rows::{NodeId, Rows};
use crate::message::{Millis, millis};
use crate::runtime::exec::action::Event;
use crate::runtime::ops::Offer;
use crate::runtime::remote::leases::RemoteLeases;
use crate::runtime::{
    Answer, Applied, Core, DiskStatus, Error, Mode, Pending, Reply, Request, WorkerFactory, channel,
};
use crate::store::Store;

/// Is told whether the time is up, and returns whether it has answered.
type Look = Box<dyn FnMut(&mut Core, bool) -> Result<bool, Error> + Send>;

/// A request that is answered once something has come about, or its time is up.
pub(super) struct LongPoll {
    until: Millis,
    look: Look,
}

impl LongPoll {
    pub fn set_back(&mut self, by: Millis) {
        set_back(&mut self.until, by);
    }
}

pub(in crate::runtime) type ApplyRequest = Box<dyn FnOnce(&mut Core) -> Result<(), Error> + Send>;

pub(in crate::runtime) fn event_of<R: Request>(request: R) -> (Event, Pending<R::Reply>) {
    let (reply, pending) = channel();
    (Event::Request(applying(request, reply)), pending)
}

fn applying<R: Request>(request: R, mut reply: Reply<R::Reply>) -> ApplyRequest {
    Box::new(move |core| {
        if (core.phase >= Phase::Draining && !R::WHILE_STOPPING)
            || (core.is_placeholder && !R::WITHOUT_STORE)
        {
            return Ok(());
        }
        if let Some(deferred) = core.reload.as_mut().and_then(|it| it.deferring(request.node()?)) {
            deferred.push(applying(request, reply));
            return Ok(());
        }
        let answer = request.apply(core, &mut reply);
        core.commits.answer(reply, answer)
    })
}

impl Core {
    pub(in crate::runtime) fn now(&self) -> Millis {
        self.now
    }

    pub(in crate::runtime) fn mode(&self) -> Mode {
        self.options.mode
    }

    pub(in crate::runtime) fn phase(&self) -> Phase {
        self.phase
    }

    pub(in crate::runtime) fn factory(&self) -> &dyn WorkerFactory {
        &*self.plan.factory
    }

    pub(in crate::runtime) fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub(in crate::runtime) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id]
    }

    pub(in crate::runtime) fn reader(&mut self) -> Reader<'_> {
        Reader::new(&mut self.nodes, &mut self.write_set)
    }

    pub(in crate::runtime) fn store(&self) -> &Arc<Store> {
        self.write_set.store()
    }

    /// For rows that belong to no node, and are to be in the same commit.
    pub(in crate::runtime) fn rows(&mut self) -> &mut dyn Rows {
        &mut self.write_set
    }

    pub(in crate::runtime) fn commits(&mut self) -> &mut Commits {
        &mut self.commits
    }

    pub(in crate::runtime) fn callers(&mut self) -> &mut Callers {
        &mut self.callers
    }

    pub(in crate::runtime) fn remote_leases(&mut self) -> &mut RemoteLeases {
        &mut self.remote_leases
    }

    /// What a long poll or a lease needs of the next pass.
    pub(in crate::runtime) fn pass_result(&mut self) -> &mut PassResult {
        &mut self.pass_result
    }

    /// Must follow a change of where some node's messages can go.
    pub(in crate::runtime) fn map_upstream(&mut self) {
        self.nodes.map_upstream();
    }

    pub(in crate::runtime) fn open_tap(&mut self, tap: Tap) -> Result<(), Error> {
        self.taps.add(tap)
    }

    /// Refuses input that the disk has no room for, unless the node `name` has stored it before.
    pub(in crate::runtime) fn require_room(
        &mut self,
        name: &str,
        offer: &Offer,
    ) -> Result<(), Error> {
        self.disk_space.require_room(self.nodes.get(name), offer, &self.write_set, self.now)
    }

    /// The disk, if by the last look at it it has no room for so many bytes.
    pub(in crate::runtime) fn disk_without_room(&self, bytes: usize) -> Option<DiskStatus> {
        self.disk_space.status().filter(|_| !self.disk_space.has_room(bytes, &self.write_set))
    }

    /// Calls `look` at the end of each pass until it gives an answer, as it must once it is told
    /// that `wait` is over.
    pub(in crate::runtime) fn start_long_poll<T: Send + 'static>(
        &mut self,
        reply: &mut Reply<T>,
        wait: Duration,
        mut look: impl FnMut(&mut Core, bool) -> Applied<T> + Send + 'static,
    ) -> Applied<T> {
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
        self.long_polls.push(LongPoll { until, look: Box::new(look) });
        Ok(Answer::Later)
    }

    /// Goes on with a request once all that has happened so far is on disk, whether or not its caller
    /// still waits. A host that has begun to stop does not.
    pub(in crate::runtime) fn after_commit<T: Send + 'static>(
        &mut self,
        reply: &mut Reply<T>,
        then: impl FnOnce(&mut Core, &mut Reply<T>) -> Applied<T> + Send + 'static,
    ) -> Applied<T> {
        let (commit, mut rest) = (self.commits.next(), Some((then, reply.take())));
        // A commit begins at once only if something waits for it.
        self.commits.when_durable(|_| ());
        let look = move |core: &mut Core, _| {
            let Some((then, mut reply)) = rest.take_if(|_| core.commits.done() >= commit) else {
                return Ok(false);
            };
            if core.phase < Phase::Draining {
                let answer = then(core, &mut reply);
                core.commits.answer(reply, answer)?;
            }
            Ok(true)
        };
        self.long_polls.push(LongPoll { until: NEVER, look: Box::new(look) });
        Ok(Answer::Later)
    }

    pub(super) fn serve_long_polls(&mut self) -> Result<(), Error> {
        for mut long_poll in std::mem::take(&mut self.long_polls) {
            if !(long_poll.look)(self, long_poll.until <= self.now)? {
                self.pass_result.wake_at(long_poll.until);
                self.long_polls.push(long_poll);
            }
        }
        Ok(())
    }
}
