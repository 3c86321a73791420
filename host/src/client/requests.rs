//! What `api` and `cli` need of the runtime, beyond the public API.

pub use crate::runtime::ops::{
    Consumer, ConsumerEdit, ExtendLease, GetMeasurements, GetStatus, GetStore, Handout,
    MAX_NAME_BYTES, Measurements, Peek, ResolveError, RetryVerb, Settle, Take,
};
pub(crate) use crate::runtime::{
    PROXY_SUFFIX, Reply, channel, check_change, host_command, now, shell_word,
};
