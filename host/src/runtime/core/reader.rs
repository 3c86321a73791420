//! Reads the messages that nodes hold. That fills caches, and changes nothing stored.

use std::ops::Deref;

use super::node::Nodes;
use crate::engine::backlog::{Pieces, Seq};
use crate::engine::rows::{NodeId, Stored};
use crate::store::WriteSet;

pub(in crate::runtime) struct Reader<'a> {
    nodes: &'a mut Nodes,
    rows: &'a mut WriteSet,
}

impl Deref for Reader<'_> {
    type Target = Nodes;

    fn deref(&self) -> &Nodes {
        self.nodes
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(nodes: &'a mut Nodes, rows: &'a mut WriteSet) -> Self {
        Self { nodes, rows }
    }

    pub fn read_inbox(&mut self, id: NodeId, seqs: &[Seq]) -> Stored<Pieces> {
        let inbox = self.nodes.unmarked(id).and_then(|node| node.inbox_mut());
        inbox.map_or(Ok(Pieces::default()), |inbox| inbox.read(seqs, self.rows))
    }

    /// The key of a message that the node holds.
    pub fn key_at(&mut self, id: NodeId, seq: Seq) -> Stored<String> {
        Ok(self.read_inbox(id, &[seq])?.join().get(0).key.to_owned())
    }
}
