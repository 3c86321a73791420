//! Tests of the whole host, with real plugins, a real store and the real binary.

mod conveyor;
mod first_job;
mod serving;
pub mod support;
