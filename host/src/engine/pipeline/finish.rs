//! A stage with a `finish` hook holds state, which must never yield a partial result.
//!
//! Its input is kept, and given again to any new instance. The pages of `finish` are staged, and
//! only the commit that stores the last of them drops the input and lets them go on.

use super::worker::Task;
use super::{Effect, PoolContext};
use crate::engine::backlog::{Backlog, Parcel, Seq};
use crate::engine::chain::Chain;
use crate::engine::roles::{Crash, Fault, FaultKind, Handled};
use crate::engine::rows::{NodeId, Rows, Stored, Table};
use crate::message::{Batch, Id, Message, Reason, Scrap};

/// How often replaying the input, or finishing, may crash before the run fails.
const MAX_CRASHES: u32 = 3;
const PAGE_SIZE: usize = 128 << 10;

/// How a `Replay` or a `Finish` went.
#[derive(Debug)]
pub enum FinishProgress {
    Replayed { up_to: Seq },
    Page { handled: Handled, more: bool },
    Crashed(Crash),
}

#[derive(Debug)]
pub(super) struct FinishState {
    /// Whether the stage still has the hook. If it has lost it, the kept input only waits.
    active: bool,
    kept: Backlog,
    /// Each message's envelope is the name of its output.
    staged: Backlog,
    /// The instance has seen the kept messages below this.
    warm: Seq,
    finishing: bool,
    busy: bool,
    crashes: u32,
    /// How many of the next messages go one at a time, to find the one that crashed a batch.
    alone: usize,
}

impl FinishState {
    pub fn load(node: NodeId, active: bool, rows: &mut dyn Rows) -> Stored<Option<Self>> {
        let kept = Backlog::load(node, (Table::Kept, Table::KeptBatch), rows)?;
        let mut staged = Backlog::load(node, (Table::Staged, Table::StagedBatch), rows)?;
        if !kept.is_empty() {
            staged.clear(rows);
        }
        let needed = active || !kept.is_empty() || !staged.is_empty();
        Ok(needed.then_some(Self {
            active,
            kept,
            staged,
            warm: 0,
            finishing: false,
            busy: false,
            crashes: 0,
            alone: 0,
        }))
    }

    pub fn held(&self) -> u64 {
        self.kept.len()
    }

    pub fn is_holding(&self) -> bool {
        !self.staged.is_empty() || (self.active && !self.kept.is_empty())
    }

    fn is_cold(&self) -> bool {
        self.kept.pending(self.warm).next().is_some()
    }

    /// Whether new input must wait.
    pub fn is_occupied(&self) -> bool {
        self.active
            && (self.busy
                || self.finishing
                || !self.staged.is_empty()
                || self.crashes >= MAX_CRASHES
                || self.is_cold())
    }

    pub fn wants_one(&mut self) -> bool {
        let alone = self.alone > 0;
        self.alone = self.alone.saturating_sub(1);
        alone
    }

    /// Keeps input that the instance has taken in.
    pub fn keep(&mut self, parcel: Parcel, rows: &mut dyn Rows) -> Stored<()> {
        if !parcel.batch.is_empty() {
            self.warm = self.kept.append(parcel, Chain::default(), None, rows)?.end;
        }
        Ok(())
    }

    pub fn poll_task(
        &mut self,
        has_input: bool,
        at_end: bool,
        pace: usize,
        cx: &mut PoolContext<'_>,
    ) -> Stored<Option<Task>> {
        if !self.active || self.busy || self.kept.is_empty() || self.crashes >= MAX_CRASHES {
            return Ok(None);
        }
        let finish = self.finishing || (at_end && !has_input);
        let task = if self.is_cold() && (has_input || finish) {
            let max = if self.crashes > 0 { 1 } else { pace.max(256) };
            let seqs = self.kept.front(self.warm, max, PAGE_SIZE);
            let up_to = seqs.last().map_or(self.warm, |last| last + 1);
            Task::Replay { pieces: self.kept.read(&seqs, cx.rows)?, up_to }
        } else if finish {
            self.finishing = true;
            Task::Finish
        } else {
            return Ok(None);
        };
        self.busy = true;
        Ok(Some(task))
    }

    /// The instance was lost on `batch`. Returns what that means for each of its messages.
    pub fn handle_crash(&mut self, crash: Crash, batch: &Batch) -> Handled {
        self.warm = 0;
        let mut handled = Handled::new(Id::default());
        if batch.len() == 1 {
            self.alone = 0;
            handled.fail(0, crash.into());
        } else {
            self.alone = batch.len();
            handled.fail_from(0, batch, &Fault::new(FaultKind::Deferred, crash.error));
        }
        handled
    }

    pub fn handle_progress(
        &mut self,
        progress: FinishProgress,
        cx: &mut PoolContext<'_>,
    ) -> Stored<()> {
        self.busy = false;
        match progress {
            FinishProgress::Replayed { up_to } => self.warm = up_to,
            FinishProgress::Page { handled, more } => {
                self.stage(handled, cx)?;
                if !more {
                    cx.books.passed += self.kept.len();
                    self.kept.clear(cx.rows);
                    (self.finishing, self.crashes) = (false, 0);
                }
            }
            FinishProgress::Crashed(crash) => {
                self.staged.clear(cx.rows);
                self.warm = 0;
                self.crashes += 1;
                if self.crashes == MAX_CRASHES {
                    let error =
                        format!("cannot finish, so none of its result was sent on: {crash}");
                    cx.effects.push(Effect::Broken(error));
                }
            }
        }
        Ok(())
    }

    fn stage(&mut self, page: Handled, cx: &mut PoolContext<'_>) -> Stored<()> {
        let first = self.kept.front(0, 1, 1);
        let parent = self.kept.read(&first, cx.rows)?.join().get(0).id;
        for output in page.outputs {
            let messages = output.batch.iter().zip(self.staged.len()..).map(|(message, index)| {
                let id = parent.child(message.id, index);
                Message { id, time: cx.now, envelope: &output.name, ..message }
            });
            self.staged.push(messages.collect::<Batch>(), cx.rows)?;
        }
        Ok(())
    }

    pub fn release(&mut self, cx: &mut PoolContext<'_>) -> Stored<bool> {
        if self.staged.is_empty() || !self.kept.is_empty() {
            return Ok(false);
        }
        let seqs = self.staged.front(0, usize::MAX, PAGE_SIZE);
        let page = self.staged.read(&seqs, cx.rows)?.join();
        let output = page.get(0).envelope;
        let run = page.iter().take_while(|message| message.envelope == output);
        let batch: Batch = run.map(|message| Message { envelope: "", ..message }).collect();
        self.staged.finish(&seqs[..batch.len()], cx.rows);
        cx.books.emitted += batch.len() as u64;
        cx.effects.push(Effect::Emit { output: output.to_owned(), parcel: Parcel::new(batch) });
        Ok(true)
    }

    pub fn abandon(&mut self, cx: &mut PoolContext<'_>) -> Stored<()> {
        while !self.kept.is_empty() {
            let seqs = self.kept.front(0, usize::MAX, PAGE_SIZE);
            let messages = self.kept.read(&seqs, cx.rows)?.join();
            let error = "the host stopped before the stage had finished";
            let first = Scrap::of(messages.get(0), Reason::Stopped, error);
            cx.books.scrapped += seqs.len() as u64;
            cx.effects.push(Effect::Scrap(Scrap {
                key: String::new(),
                messages: Batch::clone(&messages),
                ..first
            }));
            self.kept.finish(&seqs, cx.rows);
        }
        self.staged.clear(cx.rows);
        Ok(())
    }

    pub fn save(&mut self, rows: &mut dyn Rows) {
        self.kept.save(rows);
        self.staged.save(rows);
    }
}
