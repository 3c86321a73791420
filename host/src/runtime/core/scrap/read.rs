//! Reads stored scrap a bounded step at a time. The index says which segments to read, and unless
//! that is very little, the reader's thread reads and searches them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::engine::backlog::Seq;
use crate::engine::rows::{NodeId, RowKey, StoreError, Stored, Table};
use crate::engine::scrap_list::{Lookup, ScrapList};
use crate::message::{Batch, Malformed, Message};
use crate::runtime::core::lifecycle::Phase;
use crate::runtime::exec::action::Event;
use crate::runtime::{Answer, Applied, Core, Reply};
use crate::store::Store;

/// A step of a scan takes no further segment past this size.
pub(in crate::runtime) const SCAN_BYTES: usize = 4 << 20;
/// So little is read on the core's thread, in less time than a commit takes. A request that needs
/// no more is then applied in its turn, ahead of the caller's next.
const INLINE_BYTES: usize = 1 << 20;

/// Whether a packed piece is looked for.
pub(in crate::runtime) type PieceTest = Arc<dyn Fn(Message<'_>) -> bool + Send + Sync>;

/// Pieces of one segment, in the order of the reading.
struct Wanted {
    node: NodeId,
    first: Seq,
    seqs: Vec<Seq>,
}

/// The pieces to read, and which of them to keep.
pub(in crate::runtime) struct ScrapRead {
    wanted: Vec<Wanted>,
    /// The size of their segments.
    bytes: usize,
    test: PieceTest,
    /// It ends with the segment in which it has found so many.
    pub enough: usize,
}

/// What a read has kept of one segment.
pub(in crate::runtime) struct Found {
    pub node: NodeId,
    pub batch: Arc<Batch>,
    /// Each piece's number, and its index in the batch.
    pub pieces: Vec<(Seq, usize)>,
}

impl Found {
    pub fn packed(&self) -> impl Iterator<Item = (Seq, Message<'_>)> {
        self.pieces.iter().map(|&(seq, index)| (seq, self.batch.get(index)))
    }
}

impl ScrapRead {
    pub fn new(test: PieceTest) -> Self {
        Self { wanted: Vec::new(), bytes: 0, test, enough: usize::MAX }
    }

    /// Adds pieces that `scrap` holds.
    pub fn add(&mut self, node: NodeId, scrap: &ScrapList, seqs: impl Iterator<Item = Seq>) {
        let mut open = 0..0;
        for seq in seqs {
            if !open.contains(&seq) {
                let (first, segment) = scrap.segment_of(seq);
                open = first..first + segment.count() as u64;
                self.bytes += segment.size();
                self.wanted.push(Wanted { node, first, seqs: Vec::new() });
            }
            self.wanted.last_mut().expect("a segment is open").seqs.push(seq);
        }
    }

    /// Reads on the core's thread, for a step that cannot be put off.
    pub(in crate::runtime) fn run_now(self, core: &mut Core) -> Stored<Vec<Found>> {
        self.run(|id, first| {
            let node = core.nodes.unmarked(id);
            node.map(|node| node.scrap.batch(first, &mut core.write_set)).transpose()
        })
    }

    /// Goes on with a request once it is done. Other requests may come in between, and remove
    /// pieces that it has found.
    pub(in crate::runtime) fn run_then<T: Send + 'static>(
        self,
        core: &mut Core,
        reply: &mut Reply<T>,
        then: impl FnOnce(&mut Core, Vec<Found>, &mut Reply<T>) -> Applied<T> + Send + 'static,
    ) -> Applied<T> {
        if self.bytes <= INLINE_BYTES || !core.is_durable() {
            let found = self.run_now(core)?;
            return then(core, found, reply);
        }
        core.after_commit(reply, |core, reply| {
            let (store, mut reply) = (core.store().clone(), reply.take());
            core.jobs.assign_read(move |job| {
                let outcome = self.run_on_disk(&store);
                Event::Request(Box::new(move |core| {
                    if !core.jobs.end(job) || core.phase >= Phase::Draining {
                        return Ok(());
                    }
                    let found = outcome.and_then(|(found, gone)| {
                        gone.into_iter().try_for_each(|it| require_gone(core, it))?;
                        Ok(found)
                    });
                    let answer =
                        found.map_err(Into::into).and_then(|it| then(core, it, &mut reply));
                    core.commits.answer(reply, answer)
                }))
            });
            Ok(Answer::Later)
        })
    }

    /// `load` gives a segment's batch, unless it is gone. Only the pieces that pass stay in memory.
    fn run(
        self,
        mut load: impl FnMut(NodeId, Seq) -> Stored<Option<Arc<Batch>>>,
    ) -> Stored<Vec<Found>> {
        let (mut all, mut count) = (Vec::new(), 0);
        for Wanted { node, first, seqs } in self.wanted {
            let Some(mut batch) = load(node, first)? else { continue };
            let mut pieces =
                Vec::from_iter(seqs.into_iter().map(|seq| (seq, (seq - first) as usize)));
            if pieces.iter().any(|&(_, index)| index >= batch.len()) {
                return Err(Malformed.into());
            }
            pieces.retain(|&(_, index)| (self.test)(batch.get(index)));
            if pieces.len() < batch.len() {
                batch = Arc::new(pieces.iter().map(|&(_, index)| batch.get(index)).collect());
                pieces.iter_mut().enumerate().for_each(|(at, (_, index))| *index = at);
            }
            count += pieces.len();
            all.extend((!pieces.is_empty()).then_some(Found { node, batch, pieces }));
            if count >= self.enough {
                break;
            }
        }
        Ok(all)
    }

    /// Reads committed rows past the store's cache, where a row has only one thread that uses it.
    /// It also returns the rows that were not there.
    fn run_on_disk(self, store: &Store) -> Stored<(Vec<Found>, Vec<RowKey>)> {
        let mut gone = Vec::new();
        let found = self.run(|node, first| {
            let key = Table::ScrapBatch.row(node, first);
            let row = store.row(key)?;
            gone.extend(row.is_none().then_some(key));
            Ok(row.map(|row| Batch::decode(&row)).transpose()?.map(Arc::new))
        })?;
        Ok((found, gone))
    }
}

/// A search through the scrap of some nodes.
pub(in crate::runtime) struct ScrapScan {
    /// What it has yet to go through.
    pub rest: VecDeque<(NodeId, Range<Seq>)>,
    pub lookup: Lookup,
    pub test: PieceTest,
    /// Each node's newest first.
    pub newest: bool,
}

impl ScrapScan {
    pub fn is_over(&self) -> bool {
        self.rest.is_empty()
    }

    /// The read that is its next step.
    pub fn advance(&mut self, core: &mut Core) -> ScrapRead {
        let mut read = ScrapRead::new(self.test.clone());
        while let Some((node, seqs)) = self.rest.front_mut() {
            // A node can have been removed since the last step.
            if let Some(scrap) = core.scrap_of(*node) {
                let mut candidates = scrap.candidates(seqs.clone(), &self.lookup);
                while let Some(part) =
                    if self.newest { candidates.next_back() } else { candidates.next() }
                {
                    if read.bytes >= SCAN_BYTES {
                        *seqs =
                            if self.newest { seqs.start..part.end } else { part.start..seqs.end };
                        return read;
                    }
                    let held = scrap.pending(part.start).take_while(|&seq| seq < part.end);
                    let mut held = Vec::from_iter(held);
                    if self.newest {
                        held.reverse();
                    }
                    read.add(*node, scrap, held.into_iter());
                }
            }
            self.rest.pop_front();
        }
        read
    }
}

fn require_gone(core: &mut Core, key: RowKey) -> Stored<()> {
    match core.scrap_of(key.node).and_then(|scrap| scrap.segment_up_to(key.number)) {
        Some((first, _)) if first == key.number => {
            Err(StoreError(format!("the store has lost the row {key:?}")))
        }
        _ => Ok(()),
    }
}
