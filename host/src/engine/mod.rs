//! The rules of the five engines, as state machines that are handed the time.
//!
//! Nothing here knows of threads, clocks, wasmtime or redb. User logic comes in through the traits
//! of [`roles`], and state goes out through [`rows`].

pub mod backlog;
pub mod books;
pub mod chain;
pub mod clock;
pub mod conveyor;
pub mod growth;
pub mod histogram;
pub mod lanes;
pub mod looper;
pub mod pace;
pub mod pipeline;
pub mod queue;
pub mod retry;
pub mod roles;
pub mod rows;
pub mod scrap_list;
pub mod settings;
pub(crate) mod slots;
pub mod state;
pub mod window;
