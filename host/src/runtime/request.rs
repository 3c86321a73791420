//! How a request reaches the core, and its answer the caller.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{Core, Error, Scope};

/// An operation. The Rust API, HTTP and the command line only translate to these.
pub trait Request: Sized + Send + 'static {
    type Reply: Send + 'static;

    /// Whether a cluster has a say in where it goes.
    const SCOPE: Scope<Self>;

    /// Whether a host that has begun to stop still takes it.
    const WHILE_STOPPING: bool = false;

    /// Whether a host that waits for its store to open again takes it.
    const WITHOUT_STORE: bool = false;

    /// The node that it acts on. It waits while a reload replaces that node's driver.
    fn node(&self) -> Option<&str> {
        None
    }

    /// To answer later, it takes `reply`. After an error other than the store's, nothing has changed.
    fn apply(self, core: &mut Core, reply: &mut Reply<Self::Reply>) -> Applied<Self::Reply>;
}

pub type Applied<T> = Result<Answer<T>, Error>;

pub enum Answer<T> {
    Now(T),
    /// Once all that has happened so far is on disk.
    Durable(T),
    Later,
}

impl Answer<()> {
    /// The answer of a long poll that only waits.
    pub(super) fn once(is_over: bool) -> Self {
        if is_over { Self::Now(()) } else { Self::Later }
    }
}

/// Where an answer goes. If it is dropped unused, the caller gets [`Error::Stopped`], or the
/// error that has cost the host its store.
#[derive(Debug)]
pub struct Reply<T>(Option<oneshot::Sender<Result<T, Error>>>);

/// An answer that is to come. The request is under way whether or not this is awaited.
#[must_use = "only the answer says whether the request was done"]
pub struct Pending<T>(Coming<T>);

enum Coming<T> {
    Sent(oneshot::Receiver<Result<T, Error>>),
    /// It is worked out from another answer.
    Derived(Pin<Box<dyn Future<Output = Result<T, Error>> + Send + Sync>>),
}

impl<T> std::fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Pending")
    }
}

pub fn channel<T>() -> (Reply<T>, Pending<T>) {
    let (sender, receiver) = oneshot::channel();
    (Reply(Some(sender)), Pending(Coming::Sent(receiver)))
}

impl<T> Default for Reply<T> {
    /// One that nobody waits for.
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Reply<T> {
    pub fn take(&mut self) -> Self {
        Self(self.0.take())
    }

    pub fn is_awaited(&self) -> bool {
        self.0.as_ref().is_some_and(|sender| !sender.is_closed())
    }

    /// Resolves once nobody waits for it.
    pub(crate) async fn abandoned(&mut self) {
        if let Some(sender) = &mut self.0 {
            sender.closed().await;
        }
    }

    pub fn send(mut self, answer: Result<T, Error>) {
        if let Some(sender) = self.0.take() {
            _ = sender.send(answer);
        }
    }
}

thread_local! {
    static REFUSAL: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Sends `error` through each reply that `work` drops, wherever in the core it was waiting.
pub(super) fn failing_with<T>(error: Error, work: impl FnOnce() -> T) -> T {
    REFUSAL.set(Some(error));
    let outcome = work();
    REFUSAL.set(None);
    outcome
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        if let Some(sender) = self.0.take()
            && let Ok(Some(error)) = REFUSAL.try_with(|error| error.borrow().clone())
        {
            _ = sender.send(Err(error));
        }
    }
}

impl<T> Pending<T> {
    pub fn ready(answer: Result<T, Error>) -> Self {
        let (reply, pending) = channel();
        reply.send(answer);
        pending
    }

    pub(crate) fn and_then<U>(self, derive: fn(T) -> Result<U, Error>) -> Pending<U>
    where
        T: Send + 'static,
        U: 'static,
    {
        Pending(Coming::Derived(Box::pin(self.map(move |it| it.and_then(derive)).fuse())))
    }

    /// Stops waiting, and returns the value if it had already come.
    pub fn give_up(mut self) -> Option<T> {
        if let Coming::Sent(receiver) = &mut self.0 {
            receiver.close();
        }
        self.try_take()?.ok()
    }

    /// Blocks until the answer comes. It must not be called from async code.
    pub(crate) fn wait(self) -> Result<T, Error> {
        match self.0 {
            Coming::Sent(receiver) => receiver.blocking_recv().unwrap_or(Err(Error::Stopped)),
            Coming::Derived(_) => unreachable!("only clients derive answers, and they await them"),
        }
    }

    /// The answer, if it has come. It is given once.
    pub fn try_take(&mut self) -> Option<Result<T, Error>> {
        match &mut self.0 {
            Coming::Sent(receiver) => match receiver.try_recv() {
                Ok(answer) => Some(answer),
                Err(oneshot::error::TryRecvError::Empty) => None,
                Err(oneshot::error::TryRecvError::Closed) => Some(Err(Error::Stopped)),
            },
            Coming::Derived(answer) => answer.now_or_never(),
        }
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Coming::Sent(receiver) => {
                receiver.poll_unpin(context).map(|it| it.unwrap_or(Err(Error::Stopped)))
            }
            Coming::Derived(answer) => answer.poll_unpin(context),
        }
    }
}
