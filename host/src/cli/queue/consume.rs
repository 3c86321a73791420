//! `take`, `drain` and `listen`: lease, write, and only then acknowledge.
//!
//! While the reader of standard output is slow, nothing is held for it: the rest of the lease goes
//! back to the queue, and the store is left to others.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use http::Method;

use super::outlet::{Outlet, Sheet};
use super::statuses;
use super::style::Style;
use crate::api::form::{row, rows};
use crate::api::params::Span;
use crate::cli::call::{Call, Fault, Reply};
use crate::cli::link::Link;
use crate::cli::signals::Signals;
use crate::cli::terminal::note;
use crate::cli::{Exit, Failure, Outcome, output};
use crate::client::requests::Handout;
use crate::message::{Id, json};
use crate::{Error, QueueStatus};

/// Short, as the messages of a command that is killed come back only when it lapses.
const LEASE: Span = Span(Duration::from_secs(10));
/// How long the reader has to take a lease's messages.
const WRITE_TIME: Duration = Duration::from_millis(250);
/// The longest wait for messages in one request, and so how soon a signal is obeyed.
const POLL: Duration = Duration::from_millis(500);
const MAX_STEP: usize = 32_768;

pub struct Consumer<'a> {
    link: &'a mut Link,
    outlet: Outlet,
    style: Style,
    signals: Signals,
    is_signalled: bool,
    /// How many messages to ask for. It follows what the reader takes in time.
    step: usize,
    /// By queue, the messages that were written under a lease that ended first, as one does with
    /// its host. When they come again they are acknowledged, and not written twice.
    owed: HashMap<String, HashSet<Id>>,
}

/// The rows that one lease of each queue makes.
struct Plan {
    sheet: Sheet,
    /// For each row, how many up to it have a message that is not owed.
    fresh: Vec<usize>,
}

impl<'a> Consumer<'a> {
    pub fn new(link: &'a mut Link, style: Style) -> Outcome<Self> {
        let (outlet, signals, owed) = (Outlet::new(), Signals::with_deadline()?, HashMap::new());
        Ok(Self { link, outlet, style, signals, is_signalled: false, step: 1024, owed })
    }

    fn obey_signals(&mut self) -> Outcome<()> {
        self.is_signalled |= self.signals.next().now_or_never().is_some();
        if self.is_signalled {
            let cause = "a signal stopped it; what it did not print is in the queue";
            return Err(Failure::failed(cause));
        }
        Ok(())
    }

    async fn wait_for_room(&mut self) -> Outcome<()> {
        self.obey_signals()?;
        while !self.outlet.has_room(WRITE_TIME).map_err(output::failure)? {
            self.link.let_go().await;
            self.obey_signals()?;
        }
        Ok(())
    }

    /// Prints at most `left` rows of the next messages, and counts them. `None` if there were none.
    async fn round(&mut self, call: &Call, left: usize) -> Outcome<Option<usize>> {
        self.link.take_turns().await;
        self.wait_for_room().await?;
        let owed = self.owed.values().map(HashSet::len).max().unwrap_or(0);
        let max = self.step.min(left.saturating_add(owed));
        let call = call.clone().param("max", max).param("time", LEASE);
        let handouts = match self.link.handouts(call).await {
            // Nothing was removed, so the next host or the store still has it all.
            Err(Fault::Lost(_)) => {
                tokio::time::sleep(WRITE_TIME).await;
                return Ok(Some(0));
            }
            handouts => handouts?,
        };
        if handouts.is_empty() {
            return Ok(None);
        }
        let Plan { mut sheet, fresh } = self.plan(&handouts, left);
        let written = self.write(&mut sheet, &handouts).await;
        let count = sheet.rows_written();
        self.settle(&handouts, count).await?;
        written?;
        self.step = if count < fresh.len() { count.max(1) } else { (self.step * 4).min(MAX_STEP) };
        let printed = fresh[..count].last().copied().unwrap_or(0);
        if let Style::Elements { is_first } = &mut self.style {
            *is_first &= printed == 0;
        }
        Ok(Some(printed))
    }

    fn plan(&mut self, handouts: &[Handout], left: usize) -> Plan {
        // Returned messages come first, so a message that does not show was settled after all.
        for Handout { queue, messages, .. } in handouts {
            let shows = |ids: &HashSet<Id>| messages.iter().any(|it| ids.contains(&it.id));
            if !self.owed.get(queue).is_none_or(shows) {
                self.owed.remove(queue);
            }
        }
        let (mut plan, mut fresh) = (Plan { sheet: Sheet::default(), fresh: Vec::new() }, 0);
        for index in 0..rows(handouts) {
            let is_owed = |queue, id| self.owed.get(queue).is_some_and(|ids| ids.contains(&id));
            let mut row =
                row(handouts, index).filter(|(queue, it)| !is_owed(*queue, it.id)).peekable();
            fresh += usize::from(row.peek().is_some());
            if fresh > left {
                break;
            }
            self.style.push_row(row, &mut plan.sheet.text);
            plan.sheet.ends.push(plan.sheet.text.len());
            plan.fresh.push(fresh);
        }
        plan
    }

    /// Writes what the reader takes in time, and the rest of a row that it has begun.
    async fn write(&mut self, sheet: &mut Sheet, handouts: &[Handout]) -> Outcome<()> {
        self.outlet.write(sheet, WRITE_TIME).map_err(output::failure)?;
        let mut is_leased = !self.link.has_store();
        while sheet.cut_short() {
            self.obey_signals()?;
            self.link.let_go().await;
            for handout in handouts {
                let extend = of_lease(handout, "extend").param("time", LEASE);
                is_leased = is_leased && self.link.send(&extend).await.is_ok();
            }
            self.outlet.write(sheet, WRITE_TIME).map_err(output::failure)?;
        }
        Ok(())
    }

    /// Removes the first `count` messages of each lease, and returns the others to their places.
    async fn settle(&mut self, handouts: &[Handout], count: usize) -> Outcome<()> {
        for handout in handouts {
            let count = count.min(handout.messages.len());
            let ids = handout.messages.iter().take(count).map(|message| message.id);
            match self.link.send(&of_lease(handout, "release").param("first", count)).await {
                Ok(_) => {
                    if let Some(owed) = self.owed.get_mut(&handout.queue) {
                        ids.for_each(|id| _ = owed.remove(&id));
                    }
                }
                Err(Fault::Lost(_) | Fault::Refused(Error::NotFound { .. })) => {
                    self.owed.entry(handout.queue.clone()).or_default().extend(ids);
                }
                Err(fault) => {
                    return Err(Failure::from(fault)
                        .note("the last messages that it printed may still be in the queue"));
                }
            }
        }
        self.owed.retain(|_, ids| !ids.is_empty());
        Ok(())
    }

    /// Removes what is still owed, before the command ends.
    async fn pay(&mut self) -> Outcome<()> {
        while let Some((queue, ids)) =
            self.owed.iter().next().map(|(queue, ids)| (queue.clone(), ids))
        {
            let call =
                receive(Some(&queue)).param("max", ids.len().min(MAX_STEP)).param("turn", true);
            let handouts = self.link.handouts(call).await?;
            let count = self.plan(&handouts, 0).fresh.len();
            self.settle(&handouts, count).await?;
            if count == 0 {
                self.owed.remove(&queue);
            }
        }
        Ok(())
    }

    async fn finish(mut self, outcome: Outcome) -> Outcome {
        self.pay().await?;
        outcome
    }

    /// Explains a queue that gives nothing though it is not empty.
    async fn tell_if_withheld(&mut self, name: Option<&str>) -> Outcome<()> {
        let Some(name) = name else { return Ok(()) };
        if statuses(self.link, Some(name)).await?.iter().any(|queue| queue.size > 0) {
            let cause = "its next messages are leased, out for delivery or behind a halted key";
            note(format!("the queue `{name}` is not empty, but {cause}"));
        }
        Ok(())
    }

    pub async fn take(mut self, name: Option<&str>, wait: Duration) -> Outcome {
        let began = Instant::now();
        let taken = loop {
            let left = wait.saturating_sub(began.elapsed());
            let call = receive(name).param("turn", left.is_zero()).timeout(left.min(POLL));
            match self.round(&call, 1).await {
                Ok(Some(0)) => {}
                Ok(Some(_)) => break Ok(Exit::Done),
                Ok(None) if left.is_zero() => {
                    break self.tell_if_withheld(name).await.map(|()| Exit::NothingThere);
                }
                Err(failure) if failure.exit != Exit::Halted || left.is_zero() => {
                    break Err(failure);
                }
                Ok(None) | Err(_) => self.link.rest(left).await,
            }
        };
        self.finish(taken).await
    }

    pub async fn listen(mut self, name: Option<&str>, mut left: usize) -> Outcome {
        let call = receive(name).timeout(POLL);
        let mut claim: Option<Reply> = None;
        let listened = async {
            while left > 0 {
                // A claim's stream has nothing but its end, which comes with its host's.
                claim.take_if(|claim| claim.line().now_or_never().is_some());
                if name.is_some() && claim.is_none() && !self.link.has_store() {
                    claim = self.link.send(&Call::queue(Method::POST, name, "claim")).await.ok();
                }
                match self.round(&call, left).await {
                    Ok(Some(printed)) => left -= printed,
                    Err(_) if self.is_signalled => break,
                    Err(failure) if failure.exit != Exit::Halted => return Err(failure),
                    Ok(None) | Err(_) => self.link.rest(Duration::MAX).await,
                }
            }
            Ok(Exit::Done)
        };
        let listened = listened.await;
        self.finish(listened).await
    }

    pub async fn drain(mut self, name: Option<&str>, most: usize) -> Outcome {
        let queues = statuses(self.link, name).await?;
        let drained = match (name, &queues[..]) {
            (Some(_), [queue]) => self.drain_one(queue, most).await.map(|printed| match printed {
                0 => Exit::NothingThere,
                _ => Exit::Done,
            }),
            _ => self.drain_all(&queues, most).await,
        };
        self.finish(drained).await
    }

    async fn drain_one(&mut self, queue: &QueueStatus, most: usize) -> Outcome<usize> {
        // Only a request for a message finds out that an empty queue is in error.
        let wanted = most.min((queue.size as usize).max(usize::from(!queue.ok)));
        let (call, mut printed) = (receive(Some(&queue.name)).param("turn", true), 0);
        while printed < wanted {
            let Some(more) = self.round(&call, wanted - printed).await? else {
                self.tell_if_withheld(Some(&queue.name)).await?;
                break;
            };
            printed += more;
        }
        Ok(printed)
    }

    async fn drain_all(&mut self, queues: &[QueueStatus], mut left: usize) -> Outcome {
        let json = self.style == Style::Messages;
        let mut opening = b"{".to_vec();
        for (index, queue) in queues.iter().enumerate() {
            if json {
                opening.extend((index > 0).then_some(b','));
                json::write_string(&queue.name, &mut opening);
                opening.extend_from_slice(b":[");
                self.wait_for_room().await?;
                output::bytes(&std::mem::replace(&mut opening, b"]".to_vec()))?;
                self.style = Style::Elements { is_first: true };
            }
            match self.drain_one(queue, left).await {
                Err(failure) if failure.exit == Exit::Halted => {
                    let name = &queue.name;
                    note(format!("the queue `{name}` is marked in error, and keeps its messages"));
                }
                printed => left -= printed?,
            }
        }
        if json {
            self.link.let_go().await;
            output::bytes(&[&opening[..], b"}\n"].concat())?;
        }
        Ok(Exit::Done)
    }
}

fn receive(name: Option<&str>) -> Call {
    Call::queue(Method::POST, name, "receive")
}

fn of_lease(handout: &Handout, verb: &str) -> Call {
    Call::queue(Method::POST, Some(&handout.queue), verb).param("lease", handout.lease.unwrap_or(0))
}
