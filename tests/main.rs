//! Tests of the whole host, with real plugins, a real store and the real binary.

mod first_job;
pub mod support;
