//! Reads the messages and the scrap that nodes hold. That fills caches, and changes nothing stored.

use std::ops::Deref;
use std::sync::Arc;

use super::node::Nodes;
use crate::engine::backlog::{Pieces, Seq};
use crate::engine::rows::{NodeId, StoreError, Stored};
use crate::message::{Batch, Message};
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

    /// The next segment of a node's scrap from `from` on, or with `backwards`, from `from` down.
    pub fn scrap_segment(
        &mut self,
        id: NodeId,
        from: Seq,
        backwards: bool,
    ) -> Stored<Option<ScrapSegment>> {
        let scrap = &mut self.nodes.unmarked(id).expect("the node exists").scrap;
        let found = if backwards { scrap.segment_up_to(from) } else { scrap.segments(from).next() };
        let Some((first, segment)) = found else { return Ok(None) };
        let at = from.saturating_sub(first).min(segment.count() as u64) as usize;
        let range = if backwards { 0..segment.count().min(at + 1) } else { at..segment.count() };
        let mut kept = Vec::from_iter(range.filter(|&index| !segment.is_done(index)));
        let next = if backwards {
            kept.reverse();
            first.checked_sub(1)
        } else {
            Some(first + segment.count() as u64)
        };
        Ok(Some(ScrapSegment { first, batch: scrap.batch(first, self.rows)?, kept, next }))
    }

    /// Shows `visit` all of a node's packed scrap, oldest first.
    pub fn visit_scrap<E: From<StoreError>>(
        &mut self,
        id: NodeId,
        mut visit: impl FnMut(Seq, Message<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut from = Some(0);
        while let Some(seq) = from
            && let Some(segment) = self.scrap_segment(id, seq, false)?
        {
            let ScrapSegment { first, batch, kept, next } = segment;
            kept.into_iter().try_for_each(|index| visit(first + index as u64, batch.get(index)))?;
            from = next;
        }
        Ok(())
    }
}

/// Packed scrap, as it is stored.
pub(in crate::runtime) struct ScrapSegment {
    /// The number of the batch's first piece.
    pub first: Seq,
    pub batch: Arc<Batch>,
    /// The indexes of the pieces that are still there, in the order of the reading.
    pub kept: Vec<usize>,
    /// Where that goes on.
    pub next: Option<Seq>,
}
