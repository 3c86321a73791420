//! What the core asks of its driver.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use crate::engine::rows::NodeId;
use crate::runtime::core::commit::Commit;
use crate::runtime::{Core, Error};

/// Something for the core to handle. An error ends the run.
pub(in crate::runtime) type Event = Box<dyn FnOnce(&mut Core) -> Result<(), Error> + Send>;

/// A source, a handler or a conveyor. Only one thread ever uses it.
pub(in crate::runtime) type Worker = Box<dyn Any + Send>;

/// Says how long the job has taken so far.
pub(in crate::runtime) type Stopwatch<'a> = &'a dyn Fn() -> Duration;

pub(in crate::runtime) type Job = Box<dyn FnOnce(&mut Worker, Stopwatch<'_>) -> Event + Send>;

pub(in crate::runtime) type Recruit = Box<dyn FnOnce() -> (Option<Worker>, Event) + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::runtime) enum Trade {
    Feed,
    Station,
    Conveyor,
    Retry,
}

/// The workers that share one line of jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::runtime) struct Crew(pub NodeId, pub Trade);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::runtime) enum Lane {
    InTurn,
    /// Ahead of the crew's other jobs.
    Urgent,
}

pub(in crate::runtime) enum Order {
    Hire(Crew, Recruit),
    /// One worker leaves, once the jobs before this have been taken.
    Dismiss(Crew),
    Work(Crew, Lane, Job),
    Commit(Commit),
}

/// How far a node's first worker has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::runtime) enum Staffing {
    #[default]
    Vacant,
    Hiring,
    Ready,
}

/// The panic's own message is in the log.
const PANICKED: &str = "its worker has hit a bug; what it was working on is stored";

/// Takes the place of a worker that has panicked, whose state cannot be trusted.
struct Poisoned;

impl Core {
    /// Has a worker made on its own thread. If that fails, so does its node.
    pub(in crate::runtime) fn hire<W: Send + 'static, R: Send + 'static>(
        &mut self,
        crew: Crew,
        make: impl FnOnce() -> Result<(W, R), Error> + Send + 'static,
        then: impl FnOnce(&mut Core, R) -> Result<(), Error> + Send + 'static,
    ) {
        self.jobs_out += 1;
        let recruit = move || {
            let made = catch_unwind(AssertUnwindSafe(make));
            let (worker, welcome) = match made.unwrap_or_else(|_| Err(Error::invalid(PANICKED))) {
                Ok((worker, welcome)) => (Some(Box::new(worker) as Worker), Ok(welcome)),
                Err(error) => (None, Err(error)),
            };
            let event = move |core: &mut Core| {
                core.jobs_out -= 1;
                match welcome {
                    Ok(welcome) => return then(core, welcome),
                    Err(Error::Invalid { error }) => core.fail_node(crew.0, Error::invalid, &error),
                    Err(error) => return Err(error),
                }
                Ok(())
            };
            (worker, Box::new(event) as Event)
        };
        self.orders.push(Order::Hire(crew, Box::new(recruit)));
    }

    /// Has a worker of `crew` do `work`, and hands what came of it to `then`.
    pub(in crate::runtime) fn assign<W: 'static, R: Send + 'static>(
        &mut self,
        crew: Crew,
        lane: Lane,
        work: impl FnOnce(&mut W, Stopwatch<'_>) -> R + Send + 'static,
        then: impl FnOnce(&mut Core, R) -> Result<(), Error> + Send + 'static,
    ) {
        // A named retry stores nothing, so a stop need not wait for it.
        let counted = usize::from(crew.1 != Trade::Retry);
        self.jobs_out += counted;
        let job = move |worker: &mut Worker, stopwatch: Stopwatch<'_>| {
            let done = worker
                .downcast_mut()
                .and_then(|worker| catch_unwind(AssertUnwindSafe(|| work(worker, stopwatch))).ok());
            if done.is_none() {
                *worker = Box::new(Poisoned);
            }
            Box::new(move |core: &mut Core| {
                core.jobs_out -= counted;
                match done {
                    Some(done) => return then(core, done),
                    None => core.fail_node(crew.0, Error::failed, PANICKED),
                }
                Ok(())
            }) as Event
        };
        self.orders.push(Order::Work(crew, lane, Box::new(job)));
    }
}
