//! A driver for each kind of node.
//!
//! The core calls a driver's `poll` when its node, or another that its last poll has read, has changed,
//! and at the time that it has asked for. It calls its `handle_done` with what has come of a job.
//! A driver changes only its own node. For all else it leaves an effect in its context.

pub(super) mod conveyor;
pub(super) mod pool;
pub(super) mod queue;
pub(super) mod retry;
pub(super) mod source;

use self::conveyor::ConveyorDriver;
use self::pool::PoolDriver;
use self::queue::QueueDriver;
use self::retry::RetryDriver;
use self::source::SourceDriver;
use super::Error;
use crate::engine::backlog::Backlog;
use crate::engine::rows::Rows;
use crate::message::Millis;

/// What has a node do its work.
#[derive(Default)]
pub(super) enum Driver {
    /// A webhook source, which is sent to, and a source or retry that the config no longer has.
    #[default]
    None,
    Source(Box<SourceDriver>),
    /// A stage, a sink, a hidden pool, or what is left of a looper that the config no longer has.
    Pool(Box<PoolDriver>),
    Looper(Box<SourceDriver>, Box<PoolDriver>),
    Conveyor(Box<ConveyorDriver>),
    Queue(Box<QueueDriver>),
    Retry(Box<RetryDriver>),
}

macro_rules! accessors {
    ($($get:ident, $get_mut:ident: $driver:ty = $pattern:pat => $it:ident;)*) => {$(
        pub fn $get(&self) -> Option<&$driver> {
            match self {
                $pattern => Some($it),
                _ => None,
            }
        }

        pub fn $get_mut(&mut self) -> Option<&mut $driver> {
            match self {
                $pattern => Some($it),
                _ => None,
            }
        }
    )*};
}

impl Driver {
    accessors! {
        source, source_mut: SourceDriver = Self::Source(it) | Self::Looper(it, _) => it;
        pool, pool_mut: PoolDriver = Self::Pool(it) | Self::Looper(_, it) => it;
        conveyor, conveyor_mut: ConveyorDriver = Self::Conveyor(it) => it;
        queue, queue_mut: QueueDriver = Self::Queue(it) => it;
        retry, retry_mut: RetryDriver = Self::Retry(it) => it;
    }

    pub fn inbox(&self) -> Option<&Backlog> {
        match self {
            Self::Pool(it) | Self::Looper(_, it) => Some(&it.pool.inbox),
            Self::Conveyor(it) => Some(&it.inbox),
            Self::Queue(it) => Some(&it.queue.messages),
            Self::None | Self::Source(_) | Self::Retry(_) => None,
        }
    }

    pub fn inbox_mut(&mut self) -> Option<&mut Backlog> {
        match self {
            Self::Pool(it) | Self::Looper(_, it) => Some(&mut it.pool.inbox),
            Self::Conveyor(it) => Some(&mut it.inbox),
            Self::Queue(it) => Some(&mut it.queue.messages),
            Self::None | Self::Source(_) | Self::Retry(_) => None,
        }
    }

    pub fn into_inbox(self) -> Option<Backlog> {
        match self {
            Self::Pool(it) | Self::Looper(_, it) => Some(it.pool.inbox),
            Self::Conveyor(it) => Some(it.inbox),
            Self::Queue(it) => Some(it.queue.messages),
            Self::None | Self::Source(_) | Self::Retry(_) => None,
        }
    }

    /// Puts what has changed into `rows`.
    pub fn save(&mut self, rows: &mut dyn Rows) {
        match self {
            Self::Pool(it) | Self::Looper(_, it) => it.pool.save(rows),
            Self::Conveyor(it) => it.save(rows),
            Self::Queue(it) => it.queue.save(rows),
            Self::None | Self::Source(_) | Self::Retry(_) => {}
        }
    }

    /// Moves its waits along with a clock that has been set back `by` so much, to `now`.
    pub fn set_back(&mut self, by: Millis, now: Millis, rows: &mut dyn Rows) {
        match self {
            Self::None => {}
            Self::Source(it) => it.puller.set_back(now),
            Self::Pool(it) => it.pool.set_back(by, rows),
            Self::Looper(source, pool) => {
                source.puller.set_back(now);
                pool.pool.set_back(by, rows);
            }
            Self::Conveyor(it) => it.set_back(by),
            Self::Queue(it) => it.queue.set_back(by),
            Self::Retry(it) => it.retry.set_back(by),
        }
    }

    /// Whether it has something to do once a commit is done, which another driver would not know of.
    pub fn awaits_commit(&self) -> bool {
        self.source().is_some_and(SourceDriver::owes_acknowledgement)
            || self.conveyor().is_some_and(ConveyorDriver::is_handing_over)
    }

    /// Drops the callers who wait on it, as dropping it would.
    pub fn release_callers(&mut self) {
        match self {
            Self::Conveyor(it) => it.release_callers(),
            Self::Retry(it) => it.turn_away(&Error::Stopped),
            _ => {}
        }
    }

    /// Answers the callers who wait on it with `error`.
    pub fn turn_away(&mut self, error: &Error) {
        match self {
            Self::Conveyor(it) => it.turn_away(error),
            Self::Retry(it) => it.turn_away(error),
            _ => {}
        }
    }
}
