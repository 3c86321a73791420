//! Wires a graph together, and drives its engines, plugins and commits.
//!
//! [`Core`] is one state machine that owns every node. It is handed events and the time, and gives
//! out jobs and commits. [`start`] runs it on threads and the real clock, and [`Stepper`] on the
//! caller's thread and a fake one. Every operation is a [`Request`] in [`requests`].

mod clock;
mod cluster_status;
mod commit;
mod conveyors;
mod core;
mod driver;
mod error;
mod feeds;
mod lending;
mod load;
mod mend;
mod node;
mod parts;
mod placements;
mod ports;
mod queues;
mod recall;
mod relay;
mod reload;
mod request;
pub mod requests;
mod retries;
mod room;
mod routing;
mod scrap;
mod shard;
mod skip;
mod staff;
mod stations;
mod status;
mod stepper;
mod stop;
mod taps;
mod threads;
mod topology;
mod vigil;
mod work;

pub use self::core::{Core, Mode, Options, Plan, ScrapObserver};
pub use cluster_status::{ClusterStatus, HostStatus, PartitionState, PartitionStatus};
pub(crate) use driver::Router;
pub use driver::{Handle, now, start};
pub use error::Error;
pub(crate) use feeds::singleton;
pub(crate) use lending::{Borrow, Loan, Progress, Recall, Repay, STAND_IN, Terms};
pub(crate) use mend::{host_command, replay_key, shell_word};
pub use node::NodeKind;
pub(crate) use placements::awaiting;
pub(crate) use relay::{Follow, Relay};
pub use reload::{Reloaded, check_change};
pub use request::{Answer, Pending, Reply, Request, channel};
pub use room::DiskStatus;
pub(crate) use shard::{Decisions, Shard};
pub use staff::{Attempter, Staff, Workshop};
pub use status::{Edge, NodeState, NodeStatus, Status};
pub use stepper::Stepper;
pub use stop::{End, Summary};
pub use taps::Flow;
pub(crate) use threads::STACK_BYTES;
