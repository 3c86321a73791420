use std::collections::BTreeMap;

use futures_util::{Stream, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::causes::Causes;
use super::version::Version;
use crate::message::{Id, Millis, Reason, Scrap, ScrapBrief, rfc3339};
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

/// The scrap of one node that has one reason and one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ScrapTally {
    pub node: String,
    pub reason: Reason,
    /// Their error, with `#` for ids and numbers. Past a hundred, the rest are one group without it.
    pub cause: Option<String>,
    pub count: u64,
    /// That of the newest piece.
    pub error: String,
    pub oldest: String,
    pub newest: String,
}

/// What is to be done with scrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScrapAction {
    Replay { reopen: bool },
    Drop,
}

/// What an action would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ScrapPreview {
    /// The pieces that the filter chooses.
    pub chosen: usize,
    /// The pieces that it would take. At a conveyor, a replay takes all the scrap of their keys.
    pub count: usize,
    /// How many pieces a replay would leave as they are, by the reason.
    pub left: BTreeMap<String, usize>,
    /// For `if_version`.
    pub version: String,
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

    /// How much there is, by node, reason and cause.
    pub async fn summary(&self) -> Result<Vec<ScrapTally>, Error> {
        type Tally = (u64, String, Option<Millis>, Millis);
        let mut nodes = BTreeMap::<String, BTreeMap<Reason, Causes<Tally>>>::new();
        let mut runs = std::pin::pin!(self.runs());
        while let Some(run) = runs.try_next().await? {
            let reasons = nodes.entry(run.node.clone()).or_default();
            for packed in run.packed() {
                let ((reason, error), time) = (Scrap::cause_of(packed)?, packed.time);
                let (count, latest, oldest, newest) =
                    reasons.entry(reason).or_default().of(error, packed.key);
                (*count, *newest) = (*count + 1, time.max(*newest));
                *oldest = Some(oldest.unwrap_or(time).min(time));
                error.clone_into(latest);
            }
        }
        let mut tallies = Vec::new();
        for (node, reasons) in nodes {
            for (reason, causes) in reasons {
                for (cause, (count, error, oldest, newest)) in causes.ranked(|it| it.0) {
                    let (oldest, newest) = (rfc3339(oldest.unwrap_or(newest)), rfc3339(newest));
                    let node = node.clone();
                    tallies.push(ScrapTally { node, reason, cause, count, error, oldest, newest });
                }
            }
        }
        Ok(tallies)
    }

    /// What `action` would do now. It changes nothing.
    pub async fn preview(&self, action: ScrapAction) -> Result<ScrapPreview, Error> {
        let (mut version, mut chosen, mut runs) =
            (Version::default(), 0, std::pin::pin!(self.runs()));
        while let Some(run) = runs.try_next().await? {
            for packed in run.packed() {
                version.add(packed.time.try_into().unwrap_or(0), packed.id);
                chosen += 1;
            }
        }
        let Replayed { count, left } = match action {
            ScrapAction::Drop => Replayed { count: chosen, ..Replayed::default() },
            ScrapAction::Replay { reopen } => {
                let filter = self.as_of(version).filter;
                let replay = ReplayScrap { filter, corrections: None, reopen, is_dry_run: true };
                self.handle.send(replay).await?
            }
        };
        version.add(0, Id::of(count.to_le_bytes()));
        Ok(ScrapPreview { chosen, count, left, version: version.to_string() })
    }

    fn as_of(&self, version: Version) -> Self {
        let end = version.end.try_into().unwrap_or(Millis::MAX);
        let before = Some(self.filter.before.unwrap_or(end).min(end));
        self.matching(ScrapFilter { before, ..self.filter.clone() })
    }

    /// Just the scrap that a [`preview`](Self::preview) has shown, without any that has come since.
    /// It is [`Error::Conflict`] if `action` would no longer do what that said.
    pub async fn if_version(&self, action: ScrapAction, version: &str) -> Result<Self, Error> {
        let version = version.parse()?;
        let shown = self.as_of(version);
        match shown.preview(action).await? {
            now if now.version.parse::<Version>()? == version => Ok(shown),
            now => Err(Error::conflict(format!(
                "nothing is done, as the scrap has changed since the preview: the count is now {}; \
                 look again",
                now.count
            ))),
        }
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
        let filter = self.filter.clone();
        self.handle.send(ReplayScrap { filter, corrections, reopen, is_dry_run: false })
    }

    /// Deletes it for good, and answers how many pieces that was.
    pub fn discard(&self) -> Pending<usize> {
        self.handle.send(DropScrap { filter: self.filter.clone() })
    }
}
