//! Shows a conveyor the parts that wait, while it asks for them, so that it can read their builds ahead.

use std::sync::Arc;

use super::ConveyorDriver;
use crate::engine::backlog::Seq;
use crate::engine::rows::{Rows, Stored};
use crate::engine::settings::PartOrder;
use crate::message::Batch;

/// A turn is shown no further segment past this size. It is several turns' worth, so as to get ahead.
const SHOWN_SIZE: usize = 1 << 20;

#[derive(Default)]
pub(super) struct LookAhead {
    /// The first message that the conveyor has not been shown.
    shown: Seq,
    /// It would like to see those before this one.
    pub wanted: Seq,
}

impl ConveyorDriver {
    /// The segments to show with a turn, each with the number of its first message.
    pub(super) fn next_to_show(&mut self, rows: &mut dyn Rows) -> Stored<Vec<(Seq, Arc<Batch>)>> {
        let (mut segments, mut size) = (Vec::new(), 0);
        let mut from = self.look_ahead.shown.max(self.cursor);
        while self.settings.order == PartOrder::Fifo
            && from < self.look_ahead.wanted
            && size < SHOWN_SIZE
            && let Some(first) = { self.inbox.segments(from).next().map(|(first, _)| first) }
        {
            let batch = self.inbox.batch(first, rows)?;
            (from, size) = (first + batch.len() as u64, size + batch.bytes());
            segments.push((first, batch));
        }
        self.look_ahead.shown = from;
        Ok(segments)
    }
}
