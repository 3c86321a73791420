//! Lists a queue's halted deliveries, and resolves just those that an operator has seen.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::skip::{Held, Skip};
use crate::engine::backlog::Seq;
use crate::engine::rows::{NodeId, Stored};
use crate::runtime::core::node::Nodes;
use crate::runtime::nodes::queue;
use crate::runtime::{Answer, Applied, Core, Error, Mode, Reply, Request, Scope};

/// Each halt's key is read from the store, so a step takes few.
const STEP_HALTS: usize = 256;
/// How long a retry waits to see how it went.
const OUTCOME_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HaltBrief {
    /// The pool at which it failed, and its number there.
    pub place: Held,
    /// Its number in the queue.
    pub seq: Seq,
    pub key: String,
    pub error: String,
}

/// One step through a queue's halts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadHalts {
    pub queue: String,
    pub from: Held,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HaltStep {
    pub halts: Vec<HaltBrief>,
    pub next: Option<Held>,
    pub mark: Option<String>,
}

impl Request for ReadHalts {
    type Reply = HaltStep;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<HaltStep>) -> Applied<HaltStep> {
        let Some(id) = core.nodes().find_queue(&self.queue)? else {
            return Ok(Answer::Now(HaltStep::default()));
        };
        let queue = &core.nodes()[id].driver.queue().expect("it is a queue").queue;
        let mut rest = queue.halts.range(self.from..);
        let mut halts = Vec::from_iter(rest.by_ref().take(STEP_HALTS).map(|(&place, halt)| {
            HaltBrief { place, seq: halt.ticket.seq, key: String::new(), error: halt.error.clone() }
        }));
        let (next, mark) = (rest.next().map(|(place, _)| *place), queue.mark.clone());
        for halt in &mut halts {
            halt.key = core.reader().key_at(id, halt.seq)?;
        }
        Ok(Answer::Now(HaltStep { halts, next, mark }))
    }
}

/// What an operator has seen, and wants done with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Shown {
    /// A mark with this reason, to be cleared.
    Mark(String),
    Retry(Vec<Held>),
    Skip(Vec<Held>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolveShown {
    pub queue: String,
    pub shown: Shown,
}

/// What has come of resolving a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Resolved {
    /// How many things it resolved.
    pub count: usize,
    /// How chosen deliveries that were tried again fared within three seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retried: Option<Retried>,
    /// The nodes that have the scrap of chosen deliveries that were skipped.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub scrap_at: BTreeSet<String>,
}

/// Those that are counted in neither way are still on their way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Retried {
    pub delivered: usize,
    /// They have failed again.
    pub failed: usize,
    /// That of one which has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Resolved {
    pub(crate) fn plus(mut self, other: Self) -> Self {
        self.scrap_at.extend(other.scrap_at);
        let retried = self.retried.into_iter().chain(other.retried).reduce(|a, b| Retried {
            delivered: a.delivered + b.delivered,
            failed: a.failed + b.failed,
            error: a.error.or(b.error),
        });
        Self { count: self.count + other.count, retried, scrap_at: self.scrap_at }
    }
}

impl Nodes {
    /// Those of `places` that halt the queue, each with its number in that.
    fn still_halted(&self, queue: NodeId, places: Vec<Held>) -> Vec<(Held, Seq)> {
        let halts = &self[queue].driver.queue().expect("it is a queue").queue.halts;
        places.into_iter().filter_map(|it| Some((it, halts.get(&it)?.ticket.seq))).collect()
    }

    /// A message may have failed again at any node after its queue.
    fn retried(&self, queue: NodeId, seqs: &[Seq]) -> Retried {
        let pools = self.pools.iter().filter_map(|&id| self[id].driver.pool());
        let failed = pools.flat_map(|driver| driver.pool.failed_anew(queue));
        let errors = BTreeMap::from_iter(failed.map(|(ticket, error)| (ticket.seq, error)));
        let messages = &self[queue].driver.queue().expect("it is a queue").queue.messages;
        let mut failed = seqs.iter().filter_map(|seq| errors.get(seq)).peekable();
        Retried {
            delivered: seqs.iter().filter(|&&it| !messages.is_pending(it)).count(),
            error: failed.peek().map(|error| error.to_string()),
            failed: failed.count(),
        }
    }
}

/// Gives each of these deliveries a fresh set of attempts.
pub(super) fn retry(core: &mut Core, halted: impl IntoIterator<Item = Held>) -> Stored<()> {
    halted.into_iter().try_for_each(|(pool, seq)| {
        core.at_pool(pool, |pool, cx| {
            pool.resolve(seq, cx);
            Ok(())
        })
    })
}

impl Request for ResolveShown {
    type Reply = Resolved;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<Resolved>) -> Applied<Resolved> {
        let Some(id) = core.nodes().find_queue(&self.queue)? else {
            return Ok(Answer::Now(Resolved::default()));
        };
        match self.shown {
            Shown::Mark(reason) => {
                let mark = core.node_mut(id).queue_driver().queue.mark.clone();
                if let Some(other) = mark.as_ref().filter(|it| **it != reason) {
                    return Err(Error::conflict(format!(
                        "the mark stays, as it now has another reason: {other}"
                    )));
                }
                core.change(id, |cx| queue::set_mark(cx, None))?;
                Ok(Answer::Durable(Resolved { count: mark.iter().count(), ..Resolved::default() }))
            }
            Shown::Skip(places) => {
                let halted = core.nodes().still_halted(id, places).into_iter();
                let halted = Vec::from_iter(halted.map(|(place, _)| place));
                let owners = halted.iter().map(|&(pool, _)| core.nodes()[pool].owner().to_owned());
                let scrap_at = BTreeSet::from_iter(owners);
                Skip::of(core, id, halted)?.answer(core, reply, move |count| Resolved {
                    count,
                    retried: None,
                    scrap_at: scrap_at.clone(),
                })
            }
            Shown::Retry(places) => {
                let (halted, seqs): (Vec<_>, Vec<_>) =
                    core.nodes().still_halted(id, places).into_iter().unzip();
                retry(core, halted)?;
                let wait = if core.mode() == Mode::Offline { Duration::ZERO } else { OUTCOME_WAIT };
                core.start_long_poll(reply, wait, move |core, is_over| {
                    let is_there = core.nodes().find_queue(&self.queue)? == Some(id);
                    let retried = is_there.then(|| core.nodes().retried(id, &seqs));
                    let count = seqs.len();
                    if !is_over
                        && retried.as_ref().is_some_and(|it| it.delivered + it.failed < count)
                    {
                        return Ok(Answer::Later);
                    }
                    Ok(Answer::Durable(Resolved { count, retried, scrap_at: BTreeSet::new() }))
                })
            }
        }
    }
}
