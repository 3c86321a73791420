//! A looper that pages through an API.
//!
//! [`Listing`] is the state machine, and [`Pager`] fetches what that asks for. This file drives them.

mod id_log;
mod listing;
mod pager;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use self::listing::Listing;
use self::pager::{Next, Page, Pager};
pub(crate) use self::settings::LOOPER;
use super::call::CallSpec;
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::engine::settings::Memory;
use crate::message::field::FieldPath;
use crate::message::{Millis, millis};

const POLL_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq)]
struct HttpLooperSpec {
    call: CallSpec,
    next: Next,
    /// The field of an item that grows as items are added or changed.
    cursor: Option<FieldPath>,
    /// The cursor of the first listing.
    start: String,
    /// Whether each listing gives all of its items, and not just those that the last did not have.
    snapshot: bool,
    remember: Memory,
}

struct HttpLooper {
    pager: Arc<Pager>,
    listing: Listing,
    idle: Duration,
    fetch: Option<JoinHandle<Result<Page, Fault>>>,
    /// The fault of the latest fetch, and the time before which the server wants no other.
    failure: Option<(Fault, Millis)>,
    /// Whether a listing has ended, and the host has yet to be told.
    has_ended: bool,
}

impl HttpLooper {
    fn new(pager: Pager, listing: Listing, idle: Duration) -> Self {
        Self { pager: Arc::new(pager), listing, idle, fetch: None, failure: None, has_ended: false }
    }

    /// The page that the listing is at, unless that takes longer than a poll may.
    fn fetched_page(&mut self, now: Millis) -> Result<Option<Page>, Fault> {
        let runtime = Handle::current();
        let mut fetch = match self.fetch.take() {
            Some(fetch) => fetch,
            None if self.failure.as_ref().is_some_and(|(_, until)| now < *until) => {
                return Ok(None);
            }
            None => {
                let (pager, ask) = (self.pager.clone(), self.listing.ask(now));
                runtime.spawn(async move { pager.fetch(&ask).await })
            }
        };
        match runtime.block_on(tokio::time::timeout(POLL_TIME, &mut fetch)) {
            Ok(page) => page.map_err(Fault::retry)?.map(Some),
            Err(_) => {
                self.fetch = Some(fetch);
                Ok(None)
            }
        }
    }
}

impl Source for HttpLooper {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        (self.fetch, self.failure, self.has_ended) = (None, None, false);
        self.listing.restore(positions)
    }

    fn poll(&mut self, Poll { now, .. }: Poll) -> Result<Fetched, Fault> {
        if std::mem::take(&mut self.has_ended) {
            let progress = Progress::CaughtUp(self.idle);
            return Ok(Fetched { progress, read_up_to: Some(now), ..Fetched::default() });
        }
        let taken = self
            .fetched_page(now)
            .and_then(|page| page.map(|page| self.listing.handle_page(page)).transpose());
        match (taken, &self.failure) {
            (Ok(Some(fetched)), _) => {
                (self.failure, self.has_ended) = (None, !self.listing.is_under_way());
                Ok(fetched)
            }
            // A fault stands until a page has come.
            (Ok(None), Some((fault, _))) => Err(fault.clone()),
            (Ok(None), None) => Ok(Fetched::default()),
            (Err(fault), _) => {
                self.listing.handle_fault(&fault, now);
                self.failure = Some((fault.clone(), now + fault.delay.map_or(0, millis)));
                Err(fault)
            }
        }
    }
}
