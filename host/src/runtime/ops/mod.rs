//! Every operation, as a typed request and reply.

pub(super) mod cluster_status;
mod conveyor;
mod halts;
mod host;
pub(crate) mod inject;
mod inspect;
mod looper;
mod offer;
mod queue;
mod retry;
pub(super) mod scope;
mod scrap;
mod scrap_replay;
mod scrap_return;
mod scrap_search;
mod shared;
mod skip;
mod state;
pub(super) mod status;
mod why;

pub use conveyor::{
    Command, Consumer, ConsumerEdit, ConsumerLists, ListConsumers, PlaceParts, SetResultConsumers,
    SetScrapConsumers, Suspend,
};
pub use halts::{HaltBrief, HaltStep, ReadHalts, ResolveShown, Resolved, Retried, Shown};
pub use host::{
    CheckReady, GetFirstName, GetMeasurements, GetStatus, GetStore, Measurements, Stop, Submit,
};
pub(crate) use inspect::check_max;
pub use inspect::{Diagnose, Held, HeldPage, ListHeld, OpenTap, ReadHeld, Setback, Tapping};
pub(super) use looper::CheckedCursor;
pub use looper::{LooperChange, LooperStatus, TuneLooper};
pub use offer::{Accepted, MAX_NAME_BYTES, MAX_OFFER_BYTES, Offer};
pub(crate) use queue::WATCH_CAPACITY;
pub use queue::{
    Claim, DeleteQueue, ExtendLease, GetQueue, HaltedKey, Handout, Heads, ListQueues, MarkError,
    Peek, Put, QueueStatus, ResolveError, Settle, Take, Watch,
};
pub use retry::{ControlRetry, RetryStatus, RetryVerb};
pub use scrap::{Corrections, DropScrap, ReplayScrap, Replayed};
pub use scrap_search::{ListScrap, ScrapCursor, ScrapFilter, ScrapRun, ScrapStep};
pub(crate) use shared::{
    AwaitCapacity, AwaitHead, AwaitMessages, CountAccepted, Deposit, Disown, HeadMark,
};
pub use state::{ClearState, ReadState, StatePage};
pub use why::{Explain, ListNeighbours, Neighbour, SearchBuilds, SearchShare, Side};
