//! The FIFO queue.

mod chaos;
mod delivery;
mod duplicates;
mod halts;
mod leases;
mod limits;
mod listeners;
mod model;
mod operations;
mod scale;

const FIVE: [&str; 5] = ["m0", "m1", "m2", "m3", "m4"];

/// A host whose queues are all made by puts.
const BARE: &str = "queues.q = {}";
