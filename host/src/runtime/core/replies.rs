//! The webhook requests that wait for an output of the node that their source's `reply` names.
//!
//! All that comes of a request carries its id in a property, so it is known after any flow.

use hashbrown::HashMap;

use super::commit::Commits;
use super::node::{Node, Nodes};
use crate::connector::http::server::Outcome;
use crate::engine::rows::NodeId;
use crate::message::{Batch, Id, Message, REQUEST_PROPERTY};
use crate::runtime::Reply;

#[derive(Default)]
pub(in crate::runtime) struct Replies {
    waiting: HashMap<Id, (NodeId, Reply<Outcome>)>,
    /// How many were left when those whose callers had gone were last removed.
    swept: usize,
}

fn requests_of(message: Message<'_>) -> impl Iterator<Item = Id> {
    let ids = message.properties.get(REQUEST_PROPERTY).unwrap_or_default();
    ids.split(' ').filter_map(|id| id.parse().ok())
}

impl Replies {
    /// Has `reply` sent the first output of `from` that comes of `request`.
    pub fn expect(&mut self, request: Id, from: NodeId, reply: Reply<Outcome>) {
        if self.waiting.len() > 2 * self.swept {
            self.waiting.retain(|_, (_, reply)| reply.is_awaited());
            self.swept = self.waiting.len();
        }
        self.waiting.insert(request, (from, reply));
    }

    pub fn handle_outputs(&mut self, node: NodeId, outputs: &Batch, commits: &mut Commits) {
        for output in outputs.iter() {
            if self.waiting.is_empty() {
                return;
            }
            for request in requests_of(output) {
                if let Some(reply) = self.take(request, |from| from == node) {
                    let answer = Outcome::Output([output].into_iter().collect());
                    commits.reply_when_durable(reply, Ok(answer));
                }
            }
        }
    }

    /// Takes messages that have failed for good `at` a node.
    pub fn handle_failures<'a>(
        &mut self,
        at: NodeId,
        failed: impl Iterator<Item = Message<'a>>,
        nodes: &Nodes,
        commits: &mut Commits,
    ) {
        if self.waiting.is_empty() {
            return;
        }
        for request in failed.flat_map(requests_of) {
            if let Some(reply) = self.take(request, |from| is_fatal(nodes, at, from)) {
                commits.reply_when_durable(reply, Ok(Outcome::Failed));
            }
        }
    }

    fn take(&mut self, request: Id, is_due: impl Fn(NodeId) -> bool) -> Option<Reply<Outcome>> {
        self.waiting.get(&request).filter(|(from, _)| is_due(*from))?;
        self.waiting.remove(&request).map(|(_, reply)| reply)
    }
}

/// Whether what has failed `at` a node was on its way to `from`, and no conveyor on that way will
/// go on without it.
fn is_fatal(nodes: &Nodes, at: NodeId, from: NodeId) -> bool {
    let Some(last) = nodes.find(from) else { return true };
    let does_without = |node: &Node| {
        node.driver.conveyor().is_some_and(|it| it.settings.is_best_effort())
            && node.upstream.contains(&at)
    };
    let is_on_way = at == from || last.upstream.contains(&at);
    let mut way = last.upstream.iter().map(|&id| &nodes[id]).chain([last]);
    is_on_way && !way.any(does_without)
}
