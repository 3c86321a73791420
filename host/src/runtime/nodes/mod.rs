//! A driver for each kind of node, which joins its engine to the core.

pub(super) mod conveyor;
pub(super) mod pool;
pub(super) mod queue;
pub(super) mod retry;
pub(super) mod source;
