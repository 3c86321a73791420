use std::collections::BTreeMap;

use futures_util::{Stream, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::message::{Id, Reason, Scrap, ScrapBrief, rfc3339};
use crate::runtime::ops::{
    Corrections, DropScrap, ListScrap, ReplayScrap, Replayed, ScrapFilter, ScrapRun, ScrapStep,
};
use crate::runtime::{Error, Handle, Pending};

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ScrapPage {
    pub scrap: Vec<ScrapBrief>,
    /// Where the next page begins, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// The scrap of one node that has one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ScrapTally {
    pub node: String,
    pub reason: Reason,
    pub count: u64,
    /// That of the newest piece.
    pub error: String,
    pub oldest: String,
    pub newest: String,
}

/// A choice among the stored scrap. Each setting gives a narrower copy.
///
/// A replay or a drop that has more than 1 MiB to search goes in steps, and later requests can pass
/// it. If the host stops meanwhile, the pieces that it has not reached are still scrap.
#[derive(Clone)]
pub struct Scraps {
    pub(super) handle: Handle,
    pub(super) filter: ScrapFilter,
}

impl Scraps {
    /// The scrap that `filter` chooses, whatever was chosen before.
    #[must_use]
    pub fn matching(&self, filter: ScrapFilter) -> Self {
        Self { handle: self.handle.clone(), filter }
    }

    #[must_use]
    pub fn id(&self, id: Id) -> Self {
        self.matching(ScrapFilter { id: Some(id), ..self.filter.clone() })
    }

    #[must_use]
    pub fn node(&self, node: &str) -> Self {
        self.matching(ScrapFilter { node: Some(node.to_owned()), ..self.filter.clone() })
    }

    #[must_use]
    pub fn key(&self, key: &str) -> Self {
        self.matching(ScrapFilter { key: Some(key.to_owned()), ..self.filter.clone() })
    }

    #[must_use]
    pub fn reason(&self, reason: Reason) -> Self {
        self.matching(ScrapFilter { reason: Some(reason), ..self.filter.clone() })
    }

    /// The pieces as they are stored, node by node, oldest first.
    pub(crate) fn runs(&self) -> impl Stream<Item = Result<ScrapRun, Error>> + use<> {
        let start = (self.clone(), Some(Default::default()));
        let steps = stream::try_unfold(start, async |(scraps, from): (Self, _)| {
            let Some(from) = from else { return Ok::<_, Error>(None) };
            let list = ListScrap { filter: scraps.filter.clone(), from, newest: false, page: None };
            let ScrapStep { runs, next, .. } = scraps.handle.send(list).await?;
            Ok(Some((stream::iter(runs.into_iter().map(Ok)), (scraps, next))))
        });
        steps.try_flatten()
    }

    /// Each piece with the name of its node, node by node, oldest first.
    pub fn stream(&self) -> impl Stream<Item = Result<(String, Scrap), Error>> + use<> {
        let unpack = |run: ScrapRun| {
            let pieces = run.packed().map(|it| Ok((run.node.clone(), Scrap::unpack(it)?)));
            stream::iter(Vec::<Result<_, Error>>::from_iter(pieces))
        };
        self.runs().map_ok(unpack).try_flatten()
    }

    /// At most `max` pieces, node by node, oldest or `newest` first. `from` is the `next` of the
    /// page before.
    pub async fn page(
        &self,
        max: usize,
        from: Option<&str>,
        newest: bool,
    ) -> Result<ScrapPage, Error> {
        let (mut scrap, mut from) = (Vec::new(), from.map_or(Ok(Default::default()), str::parse)?);
        loop {
            let (filter, page) = (self.filter.clone(), Some((max, scrap.len())));
            let step = self.handle.send(ListScrap { filter, from, newest, page }).await?;
            for run in &step.runs {
                for packed in run.packed() {
                    scrap.push(Scrap::unpack(packed)?.brief(&run.node));
                }
            }
            match step.next {
                Some(next) if !step.is_full => from = next,
                next => return Ok(ScrapPage { scrap, next: next.map(|it| it.to_string()) }),
            }
        }
    }

    /// How much there is, by node and reason.
    pub async fn summary(&self) -> Result<Vec<ScrapTally>, Error> {
        let mut nodes = BTreeMap::<String, BTreeMap<_, _>>::new();
        let mut runs = std::pin::pin!(self.runs());
        while let Some(run) = runs.try_next().await? {
            let reasons = nodes.entry(run.node.clone()).or_default();
            for packed in run.packed() {
                let ((reason, error), time) = (Scrap::cause_of(packed)?, packed.time);
                let (count, latest, oldest, newest) =
                    reasons.entry(reason).or_insert((0, String::new(), time, time));
                (*count, *oldest, *newest) = (*count + 1, time.min(*oldest), time.max(*newest));
                error.clone_into(latest);
            }
        }
        let tallies = nodes.into_iter().flat_map(|(node, reasons)| {
            reasons.into_iter().map(move |(reason, (count, error, oldest, newest))| {
                let (node, oldest, newest) = (node.clone(), rfc3339(oldest), rfc3339(newest));
                ScrapTally { node, reason, count, error, oldest, newest }
            })
        });
        Ok(tallies.collect())
    }

    pub async fn list(&self) -> Result<Vec<(String, Scrap)>, Error> {
        self.stream().try_collect().await
    }

    /// Sends it through its node again, and answers how many pieces that was. At a conveyor, all of
    /// a key's scrap goes together, with a fresh deadline. If every piece has to be left, as
    /// [`replay_with`](Self::replay_with) tells, that is [`Error::Conflict`].
    pub fn replay(&self) -> Pending<usize> {
        self.replay_with(None, false).and_then(|it| Ok(it.unless_refused()?.count))
    }

    /// Replays, with a corrected value, one message that was chosen by its [`id`](Scraps::id).
    pub fn replay_as(&self, value: impl Into<Vec<u8>>) -> Pending<usize> {
        match self.filter.id {
            Some(id) => self.replay_corrected([(id, vec![value.into()])].into()),
            None => Pending::ready(Err(Error::invalid(
                "a corrected value is for one piece of scrap, named by its id",
            ))),
        }
    }

    /// Replays the pieces that `corrections` name, each with new values for all its messages.
    pub fn replay_corrected(&self, corrections: Corrections) -> Pending<usize> {
        self.replay_with(Some(corrections), false).and_then(|it| Ok(it.unless_refused()?.count))
    }

    /// Replays, and says which pieces it has left and why. Only with `reopen` do parts go into a key
    /// that has given its product.
    pub fn replay_with(&self, corrections: Option<Corrections>, reopen: bool) -> Pending<Replayed> {
        self.handle.send(ReplayScrap { filter: self.filter.clone(), corrections, reopen })
    }

    /// Deletes it for good, and answers how many pieces that was.
    pub fn discard(&self) -> Pending<usize> {
        self.handle.send(DropScrap { filter: self.filter.clone() })
    }
}
