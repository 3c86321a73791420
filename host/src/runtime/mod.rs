//! Wires a graph together, and drives its engines, plugins and commits.
//!
//! [`Core`] is one state machine that owns every node. It is handed events and the time, and gives
//! out jobs and commits. [`start`] runs it on threads and the real clock, and [`Stepper`] on the
//! caller's thread and a fake one. Every operation is a [`Request`] in [`ops`].

mod core;
mod error;
mod exec;
mod mend;
mod nodes;
pub mod ops;
mod ports;
mod remote;
mod request;

pub use self::core::disk_space::DiskStatus;
pub use self::core::lifecycle::{End, Summary};
pub use self::core::node::NodeKind;
pub use self::core::reload::{Reload, Reloaded, check_change};
pub use self::core::taps::Flow;
pub use self::core::{Core, Mode, Options, Plan, ScrapObserver};
pub use error::Error;
pub use exec::factory::{Attempter, StandardFactory, WorkerFactory};
pub(crate) use exec::shard::{PendingCommit, Shard};
pub use exec::stepper::Stepper;
pub use exec::threaded::{Handle, now, start};
pub(crate) use exec::threads::STACK_BYTES;
pub(crate) use mend::{host_command, replay_key, shell_word};
pub(crate) use nodes::conveyor::placements::awaiting;
pub(crate) use nodes::source::singleton;
pub use ops::cluster_status::{ClusterStatus, HostStatus, PartitionState, PartitionStatus};
pub use ops::scope::Scope;
pub(crate) use ops::scope::{Route, Router};
pub use ops::status::{Edge, NodeState, NodeStatus, Status};
pub(crate) use remote::leases::{
    AckLease, FetchLease, LeaseProgress, PROXY_SUFFIX, Reclaim, RemoteLease, Terms,
};
pub(crate) use remote::relay::{Follow, Relay};
pub use request::{Answer, Applied, Pending, Reply, Request, channel};
