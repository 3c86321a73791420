//! The executors, which carry out a core's actions, and the factory of their workers.

pub(super) mod action;
mod builders;
pub(super) mod factory;
mod fingerprint;
pub(super) mod shard;
pub(super) mod stepper;
mod thread_pool;
pub(super) mod threaded;
pub(super) mod threads;
