//! Messages on their way between cores.

pub(super) mod leases;
pub(super) mod relay;
