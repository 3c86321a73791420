use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Crash, Fault};
use crate::engine::state::Transaction;
use crate::message::{Batch, Id, Message};

/// The name of the output that a message leaves by unless another is named.
pub const DEFAULT_OUTPUT: &str = "default";

/// The work of a stage or a sink. Each of a node's workers has its own.
pub trait Handler: Send {
    /// Gets ready, before the first `handle`. `checkpoint` is the last that the node committed, and
    /// `interrupted` says whether work after it may have been partly done by a run that died.
    ///
    /// A checkpoint that it returns is committed before the first `handle`.
    fn open(
        &mut self,
        _checkpoint: Option<&[u8]>,
        _interrupted: bool,
    ) -> Result<Option<Vec<u8>>, Fault> {
        Ok(None)
    }

    /// Is told, before a `handle`, of the latest of its checkpoints that has reached the disk.
    fn committed(&mut self, _checkpoint: &[u8]) {}

    /// The most messages that it takes in a call.
    fn max_batch(&self) -> usize {
        usize::MAX
    }

    /// Handles each message in order. One that `out` does not fail is done, and a sink must have
    /// made its effect durable before it returns.
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash>;

    fn as_transactional(&mut self) -> Option<&mut dyn Transactional> {
        None
    }

    /// What does its work in place of `handle`, for all of the node's workers.
    fn as_concurrent(&self) -> Option<Arc<dyn Concurrent>> {
        None
    }

    /// Emits the next page of what it holds at the end of input, and returns whether more follow.
    /// After the last page it holds nothing.
    fn finish(&mut self, _limit: usize, _out: &mut Handled) -> Result<bool, Crash> {
        Ok(false)
    }
}

/// A handler that mostly waits for a server, so that many calls can be under way on a few threads.
pub trait Concurrent: Send + Sync {
    /// As [`Handler::handle`], but it never blocks. It is given one message, unless its sink has a
    /// `batch`. It then keeps to that batch's `bytes` itself, and defers all that follows a fault.
    fn call<'a>(&'a self, batch: &'a Batch, out: &'a mut Handled) -> BoxFuture<'a, ()>;
}

/// A sink that can refuse single messages, and yet take ordered ones in batches.
pub trait Transactional {
    /// Delivers all of `batch`, or none. The fault is final if some message is to blame, or if
    /// fewer messages may get through.
    fn deliver_all(&mut self, batch: &Batch) -> Result<(), Fault>;

    /// The [`Handled::checkpoint`] for all that it has delivered so far.
    fn checkpoint(&self) -> Option<Vec<u8>> {
        None
    }
}

/// What left by one of a node's named outputs.
#[derive(Debug)]
pub struct Output {
    pub name: String,
    pub batch: Batch,
    /// The index of each message's parent, in ascending order.
    pub parents: Vec<u32>,
}

impl Output {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), batch: Batch::new(), parents: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, parent: u32, message: Message<'_>) {
        self.batch.push(message);
        self.parents.push(parent);
    }
}

/// What came of a batch.
#[derive(Debug)]
pub struct Handled {
    pub outputs: Vec<Output>,
    /// The messages that are not done, by index. Their outputs are ignored.
    pub faults: Vec<(u32, Fault)>,
    /// A sink's own position, committed together with the fact that these messages are done.
    /// If the last fault is a deferral, the next call waits for that commit.
    pub checkpoint: Option<Vec<u8>>,
    /// How many messages a cache has answered. They do not show that the destination is there.
    pub cached: usize,
    /// At a stage with `state`, what the handler reads and writes it through.
    pub state: Option<Transaction>,
    /// How long the call waited for other nodes' calls, which says nothing of what its batch costs.
    pub waited: Duration,
    node: Id,
    /// The latest parent, and how many outputs it has had.
    latest: (u32, u64),
}

impl Handled {
    /// `node` is the id of the node's name, from which its outputs' ids derive.
    pub fn new(node: Id) -> Self {
        Self {
            outputs: Vec::new(),
            faults: Vec::new(),
            checkpoint: None,
            cached: 0,
            state: None,
            waited: Duration::ZERO,
            node,
            latest: (0, 0),
        }
    }

    /// Emits `message` on the output `name`. Parents must come in ascending order.
    ///
    /// Build `message` from its parent (`Message { value, ..parent }`), so that it has the parent's
    /// id, from which its own derives, and the parent's time and place.
    #[inline]
    pub fn emit(&mut self, name: &str, parent: usize, message: Message<'_>) {
        let parent = parent as u32;
        let index = if self.latest.0 == parent { self.latest.1 } else { 0 };
        self.latest = (parent, index + 1);
        let id = message.id.child(self.node, index);
        self.output(name).push(parent, Message { id, ..message });
    }

    /// Makes room for messages that are about to be emitted on the output `name`.
    pub fn reserve(&mut self, name: &str, messages: usize, value_bytes: usize) {
        let output = self.output(name);
        output.batch.reserve(messages, value_bytes);
        output.parents.reserve(messages);
    }

    pub fn fail(&mut self, index: usize, fault: Fault) {
        self.faults.push((index as u32, fault));
    }

    /// Fails every message from `first` to the end of `batch`.
    pub fn fail_from(&mut self, first: usize, batch: &Batch, fault: &Fault) {
        (first..batch.len()).for_each(|index| self.fail(index, fault.clone()));
    }

    /// Adds what came of the slice of the batch that starts at `offset`.
    pub fn absorb(&mut self, other: Handled, offset: usize) {
        let offset = offset as u32;
        for Output { name, batch, parents } in other.outputs {
            let output = self.output(&name);
            output.batch.extend(batch.iter());
            output.parents.extend(parents.iter().map(|parent| parent + offset));
        }
        self.faults.extend(other.faults.into_iter().map(|(index, fault)| (index + offset, fault)));
        self.cached += other.cached;
        self.waited += other.waited;
        self.checkpoint = other.checkpoint.or(self.checkpoint.take());
    }

    #[inline]
    fn output(&mut self, name: &str) -> &mut Output {
        let at = self.outputs.iter().position(|output| output.name == name).unwrap_or_else(|| {
            self.outputs.push(Output::new(name));
            self.outputs.len() - 1
        });
        &mut self.outputs[at]
    }
}
