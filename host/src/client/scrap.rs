use futures_util::{Stream, TryStreamExt, stream};

use crate::message::{Id, Reason, Scrap};
use crate::runtime::requests::{DropScrap, ListScrap, ReplayScrap, ScrapFilter};
use crate::runtime::{Error, Handle, Pending};

/// A choice among the stored scrap. Each setting gives a narrower copy.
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

    /// Each piece with the name of its node, node by node, oldest first.
    pub fn stream(&self) -> impl Stream<Item = Result<(String, Scrap), Error>> + use<> {
        let pages =
            stream::try_unfold((self.clone(), Some((0, 0))), async |(scraps, from): (Self, _)| {
                let Some(from) = from else { return Ok::<_, Error>(None) };
                let page =
                    scraps.handle.send(ListScrap { filter: scraps.filter.clone(), from }).await?;
                Ok(Some((stream::iter(page.scrap.into_iter().map(Ok)), (scraps, page.next))))
            });
        pages.try_flatten()
    }

    pub async fn list(&self) -> Result<Vec<(String, Scrap)>, Error> {
        self.stream().try_collect().await
    }

    /// Sends it through its node again, and answers how many pieces that was. At a conveyor, all of
    /// a key's scrap goes together, with a fresh deadline.
    pub fn replay(&self) -> Pending<usize> {
        self.handle.send(ReplayScrap { filter: self.filter.clone(), value: None })
    }

    /// Replays, with a corrected value, one message that was chosen by its [`id`](Scraps::id).
    pub fn replay_as(&self, value: impl Into<Vec<u8>>) -> Pending<usize> {
        self.handle.send(ReplayScrap { filter: self.filter.clone(), value: Some(value.into()) })
    }

    /// Deletes it for good, and answers how many pieces that was.
    pub fn discard(&self) -> Pending<usize> {
        self.handle.send(DropScrap { filter: self.filter.clone() })
    }
}
