//! The rules of the five engines, as state machines that are handed the time.
//!
//! Nothing here knows of threads, clocks, wasmtime or redb. User logic comes in through the traits
//! of [`roles`].

pub mod roles;
pub mod settings;
