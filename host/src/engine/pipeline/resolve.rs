//! What an operator can do about the failing messages of a queue.

use super::{Effect, PoolContext, WorkerPool};
use crate::engine::backlog::{MessageRetryState, NEVER, Seq, Ticket};
use crate::engine::roles::Fault;
use crate::engine::rows::{NodeId, Stored};
use crate::message::Reason;

impl WorkerPool {
    /// What came of `queue`'s messages, and has failed a try of its own, in order.
    pub fn failing_from(&self, queue: NodeId) -> impl Iterator<Item = (Seq, Ticket, &str)> {
        let tried = self
            .inbox
            .retry_states()
            .filter(|(_, retry_state)| retry_state.error != Fault::NOT_TRIED);
        tried.filter_map(move |(seq, retry_state)| {
            let (origin, ticket) = self.inbox.ticket(seq)?;
            (origin.queue == queue).then_some((seq, ticket, &*retry_state.error))
        })
    }

    /// What came of `queue`'s messages, and has failed since it was last resolved.
    pub fn failed_anew(&self, queue: NodeId) -> impl Iterator<Item = (Ticket, &str)> {
        let has_failed =
            |seq| self.inbox.retry_state(seq).is_some_and(|it| it.attempts > 0 || it.due == NEVER);
        self.failing_from(queue).filter(move |it| has_failed(it.0)).map(|it| (it.1, it.2))
    }

    /// Gives a message that has halted its key a fresh set of attempts.
    pub fn resolve(&mut self, seq: Seq, cx: &mut PoolContext<'_>) {
        let (origin, ticket) = self.inbox.ticket(seq).expect("only a queue's message halts");
        let error = self.inbox.retry_state(seq).expect("it has failed").error.clone();
        let retry_state = MessageRetryState { attempts: 0, due: cx.now, error };
        self.set_retry_state(seq, self.failed[&seq], retry_state, cx);
        cx.effects.push(Effect::Halt { queue: origin.queue, seq, ticket, error: None });
    }

    /// Scraps a failing message. One that a worker has in hand is scrapped if that try fails too.
    pub fn skip(&mut self, seq: Seq, cx: &mut PoolContext<'_>) -> Stored<()> {
        let Some(MessageRetryState { due, error, .. }) = self.inbox.retry_state(seq).cloned()
        else {
            return Ok(());
        };
        if due != NEVER && !self.due.contains(&(due, seq)) {
            self.skipping.insert(seq);
            return Ok(());
        }
        let (origin, ticket) = self.inbox.ticket(seq).unzip();
        let batch = self.inbox.read(&[seq], cx.rows)?.join();
        self.scrap(seq, batch.get(0), Reason::Failed, error, cx);
        self.retire(&[seq], origin, ticket.into_iter().collect(), cx)
    }

    /// Whether a skipped message is still in its last try.
    pub fn is_skipping(&self, seq: Seq) -> bool {
        self.skipping.contains(&seq)
    }
}
