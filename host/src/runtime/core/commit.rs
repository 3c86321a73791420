//! Group commit: when to write, and who is told afterwards.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::PassResult;
use super::node::Nodes;
use crate::engine::backlog::Seq;
use crate::engine::histogram::Histogram;
use crate::engine::rows::{NodeId, Stored};
use crate::message::Millis;
use crate::runtime::exec::action::{Action, Event};
use crate::runtime::{Answer, Applied, Error, Reply};
use crate::store::{Changes, Store, WriteSet};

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
    begun: u64,
    done: u64,
    /// Its executor is not ready for another.
    pub(super) are_held: bool,
    /// How long those that wrote something took.
    pub times: Arc<Mutex<Histogram>>,
}

pub(in crate::runtime) struct Commit {
    store: Arc<Store>,
    changes: Changes,
    notices: Vec<Notice>,
    /// How far each inbox is on disk afterwards.
    ends: Vec<(NodeId, Seq)>,
    times: Arc<Mutex<Histogram>>,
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
        let Self { store, changes, notices, ends, times, .. } = self;
        let (began, mut outcome) = (Instant::now(), Ok(()));
        if !changes.is_empty() {
            outcome = store.commit(&changes);
            times.lock().observe(began.elapsed().as_micros() as u64);
        }
        notices.into_iter().for_each(|notice| notice(&outcome));
        Event::Committed(outcome.map(|()| ends))
    }
}

/// Whether the disk has fallen so far behind that no more input should be taken.
pub(super) fn is_congested(write_set: &WriteSet) -> bool {
    write_set.changes().bytes() >= MAX_COMMIT_BYTES
}

impl Commits {
    /// The number of the commit that will have what changes now.
    pub fn next(&self) -> u64 {
        self.begun + 1
    }

    /// The number of the last commit that is on disk.
    pub fn done(&self) -> u64 {
        self.done
    }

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
        answer: Applied<T>,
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

    fn has_changes(&self, nodes: &Nodes, write_set: &WriteSet) -> bool {
        nodes.any_touched() || !write_set.changes().is_empty() || !self.notices.is_empty()
    }

    pub(super) fn is_all_durable(&self, nodes: &Nodes, write_set: &WriteSet) -> bool {
        self.begun == self.done && !self.has_changes(nodes, write_set)
    }

    /// Begins a commit, if one is due.
    pub(super) fn poll(
        &mut self,
        nodes: &mut Nodes,
        write_set: &mut WriteSet,
        pass: &mut PassResult,
        now: Millis,
    ) -> Option<Commit> {
        let is_awaited_in_line = self.begun > self.done && !self.notices.is_empty();
        if is_awaited_in_line && !pass.flowing {
            // Callers wait for the writer, and this thread has nothing else to do.
            write_set.seal_ahead();
        }
        let is_wanted = pass.awaits_commit || self.has_changes(nodes, write_set);
        if self.are_held || self.begun > self.done || !is_wanted {
            return None;
        }
        let since = *self.gathering_since.get_or_insert(now);
        let awaited = !self.notices.is_empty() || pass.awaits_commit;
        let gathers =
            pass.flowing && !awaited && !is_congested(write_set) && write_set.store().is_durable();
        if gathers && (since..since + GATHER_MILLIS).contains(&now) {
            pass.wake_at(since + GATHER_MILLIS);
            return None;
        }
        let mut ends = Vec::new();
        while let Some(node) = nodes.pop_touched() {
            node.seen.trim(now, write_set);
            node.save(write_set);
            ends.extend(
                node.inbox()
                    .filter(|inbox| inbox.durable < inbox.end())
                    .map(|inbox| (node.id, inbox.end())),
            );
        }
        let changes = write_set.take();
        let is_lone = changes.is_empty() || (!pass.flowing && changes.bytes() < SMALL_COMMIT_BYTES);
        self.gathering_since = None;
        let notices = std::mem::take(&mut self.notices);
        // Looking at a node marks it, so without this an idle host would commit nothing for ever.
        if changes.is_empty() && notices.is_empty() && ends.is_empty() && !pass.awaits_commit {
            return None;
        }
        self.begun += 1;
        let (store, times) = (write_set.store().clone(), self.times.clone());
        Some(Commit { store, changes, notices, ends, times, is_lone })
    }

    pub(super) fn handle_done(&mut self, ends: &[(NodeId, Seq)], nodes: &mut Nodes) {
        self.done += 1;
        for &(id, end) in ends {
            if let Some(inbox) = nodes.unsaved(id).and_then(|node| node.inbox_mut()) {
                inbox.durable = end;
            }
        }
    }
}
