//! An owner's place in its partition's input. It is kept in rows, which are committed with what
//! the input has done, so each input takes effect once.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::membership::HostId;
use super::wire::{self, Piece};
use crate::engine::rows::{NodeId, Rows, Stored, Table, decode, encode};
use crate::message::{Malformed, Millis};

/// Its rows are under a number that no node gets.
const NODE: NodeId = NodeId::MAX;
/// The runs of hosts that it remembers, the latest to send.
const MAX_SENDERS: usize = 4096;
/// A sender gives up on an input long before its first pieces are dropped.
pub const UNFINISHED_MILLIS: Millis = 3_600_000;

#[derive(Default)]
struct Sender {
    /// The number of its latest message, and that message's number in the stream.
    latest: (u64, u64),
    /// The pieces of an input whose last has yet to come, with their numbers in the stream.
    pieces: Vec<(u64, Bytes)>,
    time: Millis,
}

impl Sender {
    fn take_pieces(&mut self, rows: &mut dyn Rows) -> Vec<Bytes> {
        self.pieces.iter().for_each(|(seq, _)| rows.delete(Table::Kept.row(NODE, *seq)));
        self.pieces.drain(..).map(|(_, piece)| piece).collect()
    }
}

#[derive(Default)]
pub struct InputCursor {
    /// The number of the last message that it has taken.
    pub position: u64,
    senders: BTreeMap<HostId, Sender>,
    /// When it last looked for inputs that will never be finished.
    swept: Millis,
}

impl InputCursor {
    pub fn load(rows: &dyn Rows) -> Stored<Self> {
        let mut input_cursor = Self::default();
        rows.scan(NODE, Table::Books, &mut |_, row| {
            decode(row).map(|it| input_cursor.position = it)
        })?;
        rows.scan(NODE, Table::Position, &mut |sender, row| {
            decode(row)
                .map(|latest| input_cursor.senders.entry(sender).or_default().latest = latest)
        })?;
        rows.scan(NODE, Table::Kept, &mut |seq, row| {
            if let Some((head, piece)) = wire::split::<Piece>(Bytes::copy_from_slice(row)) {
                let sender = input_cursor.senders.entry(head.sender).or_default();
                sender.pieces.push((seq, piece));
                sender.time = head.time;
            }
            Ok(())
        })?;
        Ok(input_cursor)
    }

    /// Takes the stream's next message, and returns the input that it completes, if any.
    pub fn take(
        &mut self,
        seq: u64,
        message: Bytes,
        rows: &mut dyn Rows,
    ) -> Result<Option<(Piece, Bytes)>, Malformed> {
        self.position = seq;
        rows.put(Table::Books.row(NODE, 0), encode(&seq));
        let (head, piece) = wire::split::<Piece>(message.clone()).ok_or(Malformed)?;
        self.sweep(head.time, rows);
        let sender = self.senders.entry(head.sender).or_default();
        if head.number <= sender.latest.0 {
            return Ok(None);
        }
        (sender.latest, sender.time) = ((head.number, seq), head.time);
        rows.put(Table::Position.row(NODE, head.sender), encode(&sender.latest));
        if head.index != sender.pieces.len() {
            // Its sender has given up on the input that those began.
            sender.take_pieces(rows);
        }
        Ok(if head.index != sender.pieces.len() {
            None
        } else if !head.is_last {
            rows.put(Table::Kept.row(NODE, seq), message.into());
            sender.pieces.push((seq, piece));
            None
        } else if head.index == 0 {
            Some((head, piece))
        } else {
            let mut pieces = sender.take_pieces(rows);
            pieces.push(piece);
            Some((head, pieces.concat().into()))
        })
    }

    fn sweep(&mut self, now: Millis, rows: &mut dyn Rows) {
        if self.senders.len() > MAX_SENDERS
            && let Some((&id, sender)) = self.senders.iter_mut().min_by_key(|it| it.1.latest.1)
        {
            sender.take_pieces(rows);
            rows.delete(Table::Position.row(NODE, id));
            self.senders.remove(&id);
        }
        if now.saturating_sub(self.swept) > UNFINISHED_MILLIS / 4 {
            self.swept = now;
            let is_old = |it: &&mut Sender| now.saturating_sub(it.time) > UNFINISHED_MILLIS;
            self.senders.values_mut().filter(is_old).for_each(|it| drop(it.take_pieces(rows)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Store, WriteSet};

    #[test]
    fn each_whole_input_is_taken_once_through_repeats_and_new_owners() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut outboxes, mut expected) = ([vec![], vec![]], [vec![], vec![]]);
            for (sender, outbox) in outboxes.iter_mut().enumerate() {
                let mut number = 0;
                for index in 0..30 {
                    let whole = vec![index; random.usize(1..40)];
                    let head = (sender as u64, &mut number, 0);
                    outbox.extend(Piece::cut(head, &whole, 10));
                    match random.u8(..5) {
                        0 => drop(outbox.pop()),
                        _ => expected[sender].push(whole),
                    }
                }
                outbox.reverse();
            }
            let mut log = Vec::new();
            while outboxes.iter().any(|outbox| !outbox.is_empty()) {
                log.extend(outboxes[random.usize(..2)].pop());
                log.extend(random.choice(log.clone()).filter(|_| random.bool()));
            }

            let store = Store::scratch(&std::env::temp_dir()).unwrap();
            let mut taken = [vec![], vec![]];
            while InputCursor::load(&WriteSet::new(store.clone())).unwrap().position
                < log.len() as u64
            {
                let (mut write_set, mut owner) = (WriteSet::new(store.clone()), Vec::new());
                let mut input_cursor = InputCursor::load(&write_set).unwrap();
                let unread = (1..).zip(&log).skip(input_cursor.position as usize);
                for (seq, message) in unread.take(random.usize(1..20)) {
                    owner.extend(input_cursor.take(seq, message.clone(), &mut write_set).unwrap());
                }
                if random.bool() {
                    store.commit(&write_set.take()).unwrap();
                    owner.into_iter().for_each(|(head, it)| taken[head.sender as usize].push(it));
                }
            }
            assert_eq!(taken, expected, "seed {seed}");
        }
    }
}
