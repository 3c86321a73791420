//! A queue's halted deliveries.

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::causes::Causes;
use super::version::Version;
use crate::message::Id;
use crate::message::text::{Search, cause};
use crate::runtime::ops::{
    HaltBrief, Held, ListHeld, ReadHalts, ResolveShown, Resolved, Shown, check_max,
};
use crate::runtime::{Error, Handle};

/// The most that one request resolves, so that it fits a message between hosts.
const STEP_HALTS: usize = 10_000;

/// Chooses halted deliveries. It has every field that is given, so an empty filter chooses all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HaltFilter {
    pub key: Option<String>,
    /// What its error is without ids and numbers, as a page gives it.
    pub cause: Option<String>,
    /// Text that the key or the error has in it, in any letter case.
    pub search: Option<String>,
    /// Just those that a page has shown with this version. If they have changed, that is
    /// [`Error::Conflict`].
    pub if_version: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct HaltPage {
    /// How many the filter chooses, on all its pages.
    pub matched: usize,
    /// For `if_version`, with the same filter.
    pub version: String,
    /// Of all of those, the commonest first.
    pub causes: Vec<HaltTally>,
    pub halts: Vec<Held>,
    /// Where the next page begins, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<usize>,
    /// The reason that someone has marked the queue with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct HaltTally {
    /// Their error, with `#` for ids and numbers. Past a hundred, the rest are one group without it.
    pub cause: Option<String>,
    pub count: u64,
    /// That of the last of them.
    pub error: String,
}

/// The deliveries of one queue that have failed for good. Nothing here touches its mark.
#[derive(Clone)]
pub struct Halts {
    pub(super) handle: Handle,
    pub(super) queue: String,
    pub(super) filter: HaltFilter,
}

fn version_of(halts: &[HaltBrief]) -> Version {
    let mut version = Version::default();
    for HaltBrief { place: (pool, number), seq, error, .. } in halts {
        version.add(*seq, Id::of(format!("{pool} {number} {error}")));
    }
    version
}

impl Halts {
    /// Those that the filter chooses, and the queue's mark.
    async fn read(&self) -> Result<(Vec<HaltBrief>, Option<String>), Error> {
        let filter = &self.filter;
        let shown = filter.if_version.as_deref().map(str::parse::<Version>).transpose()?;
        let search = filter.search.as_deref().map(Search::new);
        let is_chosen = |HaltBrief { seq, key, error, .. }: &HaltBrief| {
            shown.is_none_or(|it| *seq < it.end)
                && filter.key.as_ref().is_none_or(|it| it == key)
                && search.as_ref().is_none_or(|it| it.is_in(key) || it.is_in(error))
                && filter.cause.as_ref().is_none_or(|it| *it == cause(error, key))
        };
        let (mut chosen, mut mark, mut next) = (Vec::new(), None, Some(Default::default()));
        while let Some(from) = next {
            let step = self.handle.send(ReadHalts { queue: self.queue.clone(), from }).await?;
            chosen.extend(step.halts.into_iter().filter(is_chosen));
            (mark, next) = (step.mark, step.next);
        }
        if shown.is_some_and(|it| it != version_of(&chosen)) {
            return Err(Error::conflict(
                "nothing is done, as what is halted has changed since it was shown; look again",
            ));
        }
        chosen.sort_by_key(|halt| halt.seq);
        Ok((chosen, mark))
    }

    /// At most `max` of them, in the queue's order. `from` is the `next` of the page before, or 0.
    pub async fn page(&self, max: usize, from: usize) -> Result<HaltPage, Error> {
        check_max(max)?;
        let (all, mark) = self.read().await?;
        let mut causes = Causes::<(u64, &str)>::default();
        for halt in &all {
            let tally = causes.of(&halt.error, &halt.key);
            *tally = (tally.0 + 1, &halt.error);
        }
        let causes = causes.ranked(|it| it.0).into_iter();
        let causes =
            causes.map(|(cause, (count, error))| HaltTally { cause, count, error: error.into() });
        let places = Vec::from_iter(all.iter().skip(from).take(max).map(|it| it.place));
        let halts = if places.is_empty() {
            Vec::new()
        } else {
            let node = self.queue.clone();
            self.handle.send(ListHeld { node, max, failing: true, halts: Some(places) }).await?
        };
        Ok(HaltPage {
            matched: all.len(),
            version: version_of(&all).to_string(),
            causes: causes.collect(),
            halts,
            next: Some(from.saturating_add(max)).filter(|next| *next < all.len()),
            mark,
        })
    }

    async fn resolve(&self, action: fn(Vec<(u32, u64)>) -> Shown) -> Result<Resolved, Error> {
        let (all, _) = self.read().await?;
        let steps = all.chunks(STEP_HALTS).map(|step| {
            let shown = action(step.iter().map(|it| it.place).collect());
            self.handle.send(ResolveShown { queue: self.queue.clone(), shown })
        });
        let answers = try_join_all(Vec::from_iter(steps)).await?;
        Ok(answers.into_iter().fold(Resolved::default(), Resolved::plus))
    }

    /// Tries them again, and waits up to three seconds to say how that went.
    pub async fn retry(&self) -> Result<Resolved, Error> {
        self.resolve(Shown::Retry).await
    }

    /// Makes scrap of them.
    pub async fn skip(&self) -> Result<Resolved, Error> {
        self.resolve(Shown::Skip).await
    }
}
