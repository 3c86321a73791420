//! The Rust API: a host, and handles that translate calls to its requests.

/// A future that borrows nothing.
macro_rules! answer {
    ($value:ty $(, $captured:ident)*) => { impl Future<Output = Result<$value, $crate::Error>> + use<$($captured),*> };
}

mod causes;
mod conveyor;
mod halts;
mod host;
mod item;
mod listen;
mod looper;
mod node;
mod queue;
mod registry;
mod reload;
pub(crate) mod requests;
mod retry;
mod scrap;
mod setup;
mod state;
mod version;

pub use conveyor::{
    BuilderLoader, CommandLoader, Conveyor, FutureLoader, Holding, KeyState, Keys,
    MultiKeyCommandLoader, PartLoader, Receipt, ResultConsumerLoader, ScrapConsumerLoader,
    StaticPartLoader, Time, Whereabouts, Why,
};
pub(crate) use conveyor::{Draft, Listing};
pub use halts::{HaltFilter, HaltPage, HaltTally, Halts};
pub use host::{Client, Host};
pub use item::Item;
pub use listen::{PeekListener, TakeListener};
pub use looper::Looper;
pub use node::{Node, Tap, Tapped};
pub use queue::{Lease, Queue, QueueMessage, Queues};
pub use registry::Lazy;
pub use retry::Retry;
pub use scrap::{ScrapAction, ScrapPage, ScrapPreview, ScrapTally, Scraps};
pub use setup::Setup;
pub use state::StageState;

pub use crate::engine::state::StateEntry;
pub use crate::runtime::ops::{
    Accepted, ConsumerLists, Corrections, HaltedKey, Held, LooperChange, LooperStatus, QueueStatus,
    Replayed, Resolved, Retried, RetryStatus, ScrapFilter, Setback, Side, StatePage,
};
pub use crate::runtime::{
    ClusterStatus, DiskStatus, Edge, End, Error, Flow, HostStatus, NodeKind, NodeState, NodeStatus,
    PartitionState, PartitionStatus, Pending, Reloaded, Status, Summary,
};
