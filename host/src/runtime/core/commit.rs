//! Group commit: when to write, and who is told afterwards.

use std::sync::Arc;

use super::lifecycle::Phase;
use crate::engine::backlog::Seq;
use crate::engine::rows::{NodeId, Stored};
use crate::message::Millis;
use crate::runtime::exec::action::{Action, Event};
use crate::runtime::{Answer, Core, Error, Reply};
use crate::store::{Changes, Store};

/// How long changes gather while work flows and nobody waits. What is finished within this time
/// never reaches the disk, and a crash costs only that it is done again.
const GATHER_MILLIS: Millis = 50;
/// A commit starts at this size, and sources wait while the next has reached it too.
const MAX_COMMIT_BYTES: usize = 32 << 20;
/// A commit below this size takes about one sync, whatever is in it.
const SMALL_COMMIT_BYTES: usize = 64 << 10;

type Notice = Box<dyn FnOnce(&Stored<()>) + Send>;

#[derive(Default)]
pub(in crate::runtime) struct Commits {
    /// What must wait until all that has happened so far is on disk.
    notices: Vec<Notice>,
    gathering_since: Option<Millis>,
    pub begun: u64,
    pub done: u64,
    /// Its driver is not ready for another.
    pub are_held: bool,
}

pub(in crate::runtime) struct Commit {
    store: Arc<Store>,
    changes: Changes,
    notices: Vec<Notice>,
    /// How far each inbox is on disk afterwards.
    ends: Vec<(NodeId, Seq)>,
    /// It is short and nothing else is going on, so handing it to a thread would only add delay.
    pub is_lone: bool,
}

impl Action {
    /// How many callers it answers, if it is a commit.
    pub fn callers(&self) -> usize {
        if let Self::Commit(commit) = self { commit.notices.len() } else { 0 }
    }
}

impl Commit {
    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    pub fn run(self) -> Event {
        let Self { store, changes, notices, ends, .. } = self;
        let outcome = if changes.is_empty() { Ok(()) } else { store.commit(&changes) };
        notices.into_iter().for_each(|notice| notice(&outcome));
        Box::new(move |core| {
            outcome?;
            core.handle_committed(&ends);
            Ok(())
        })
    }
}

impl Commits {
    pub fn when_durable(&mut self, notice: impl FnOnce(&Stored<()>) + Send + 'static) {
        self.notices.push(Box::new(notice));
    }

    pub fn reply_when_durable<T: Send + 'static>(
        &mut self,
        reply: Reply<T>,
        answer: Result<T, Error>,
    ) {
        if reply.is_awaited() {
            self.when_durable(|outcome| {
                reply.send(outcome.clone().map_err(Error::from).and(answer))
            });
        }
    }

    /// Sends `answer` when it may go. It fails only if the store has.
    pub fn answer<T: Send + 'static>(
        &mut self,
        reply: Reply<T>,
        answer: Result<Answer<T>, Error>,
    ) -> Result<(), Error> {
        match answer {
            Ok(Answer::Now(value)) => reply.send(Ok(value)),
            Ok(Answer::Durable(value)) => self.reply_when_durable(reply, Ok(value)),
            Ok(Answer::Later) => {}
            Err(error) => {
                reply.send(Err(error.clone()));
                if matches!(error, Error::Store { .. }) {
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}

impl Core {
    /// Whether the disk has fallen so far behind that no more input should be taken.
    pub(in crate::runtime) fn is_congested(&self) -> bool {
        self.write_set.changes().bytes() >= MAX_COMMIT_BYTES
    }

    fn has_changes(&self) -> bool {
        self.nodes.any_touched()
            || !self.write_set.changes().is_empty()
            || !self.commits.notices.is_empty()
    }

    pub(super) fn is_all_durable(&self) -> bool {
        self.commits.begun == self.commits.done && !self.has_changes()
    }

    pub(super) fn consider_commit(&mut self) {
        let is_awaited_in_line =
            self.commits.begun > self.commits.done && !self.commits.notices.is_empty();
        if is_awaited_in_line && !self.pass_result.flowing {
            // Callers wait for the writer, and this thread has nothing else to do.
            self.write_set.seal_ahead();
        }
        if self.phase == Phase::Starting
            || self.commits.are_held
            || self.commits.begun > self.commits.done
            || !self.has_changes()
        {
            return;
        }
        let since = *self.commits.gathering_since.get_or_insert(self.now);
        let awaited = !self.commits.notices.is_empty() || self.pass_result.awaits_commit;
        let gathers =
            self.pass_result.flowing && !awaited && !self.is_congested() && self.is_durable();
        if gathers && (since..since + GATHER_MILLIS).contains(&self.now) {
            return self.pass_result.wake_at(since + GATHER_MILLIS);
        }
        let mut ends = Vec::new();
        for id in self.nodes.take_touched() {
            let node = self.nodes.unmarked(id).expect("a removed node is not touched");
            node.seen.trim(self.now, &mut self.write_set);
            node.save(&mut self.write_set);
            ends.extend(
                node.inbox()
                    .filter(|inbox| inbox.durable < inbox.end())
                    .map(|inbox| (id, inbox.end())),
            );
        }
        let changes = self.write_set.take();
        let is_lone = changes.is_empty()
            || (!self.pass_result.flowing && changes.bytes() < SMALL_COMMIT_BYTES);
        self.commits.gathering_since = None;
        let notices = std::mem::take(&mut self.commits.notices);
        // Looking at a node marks it, so without this an idle host would commit nothing for ever.
        if changes.is_empty()
            && notices.is_empty()
            && ends.is_empty()
            && !self.pass_result.awaits_commit
        {
            return;
        }
        self.commits.begun += 1;
        self.disk_space.handle_commit_begun(changes.bytes());
        let store = self.write_set.store().clone();
        self.jobs.push(Action::Commit(Commit { store, changes, notices, ends, is_lone }));
    }

    fn handle_committed(&mut self, ends: &[(NodeId, Seq)]) {
        self.commits.done += 1;
        self.disk_space.handle_commit_done();
        for &(id, end) in ends {
            if let Some(inbox) = self.nodes.unmarked(id).and_then(|node| node.inbox_mut()) {
                inbox.durable = end;
            }
        }
    }
}
