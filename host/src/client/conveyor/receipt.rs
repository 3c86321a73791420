use std::pin::Pin;
use std::task::{Context, Poll};

use crate::runtime::ops::Accepted;
use crate::runtime::{Error, Pending, Reply, channel};

/// Resolves once what was placed is on disk. It is sent whether or not this is awaited.
#[derive(Debug)]
#[must_use = "only the receipt says whether it was stored"]
pub struct Receipt {
    stored: Pending<Accepted>,
    applied: Pending<()>,
}

impl Receipt {
    pub(super) fn of(send: impl FnOnce(Reply<()>) -> Pending<Accepted>) -> Self {
        let (reply, applied) = channel();
        Self { stored: send(reply), applied }
    }

    pub(super) fn refused(error: Error) -> Self {
        Self::of(|_| Pending::ready(Err(error)))
    }

    /// The answers that it is stored, and that it is applied.
    pub(crate) fn split(self) -> (Pending<Accepted>, Pending<()>) {
        (self.stored, self.applied)
    }

    /// Resolves only once the conveyor has applied it, and fails if any of it became scrap.
    pub async fn applied(self) -> Result<Accepted, Error> {
        let accepted = self.stored.await?;
        self.applied.await.map(|()| accepted)
    }
}

impl Future for Receipt {
    type Output = Result<Accepted, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.stored).poll(context)
    }
}
