//! Write Millrace plugins in Rust.
//!
//! A plugin is a `cdylib` crate, built for `wasm32-wasip2`. The smallest is one function:
//!
//! ```
//! use millrace_guest::{Message, Output, Result, testing};
//!
//! fn uppercase(message: &Message, out: &mut Output) -> Result {
//!     out.emit(message.text()?.to_uppercase())?;
//!     Ok(())
//! }
//!
//! millrace_guest::export_stage!(fn uppercase);
//!
//! assert_eq!(testing::process(&mut uppercase, "hello").unwrap(), ["HELLO"]);
//! ```
//!
//! # Roles
//! | Role | Does | Macro | Hooks |
//! |---|---|---|---|
//! | [`Stage`] | Turns a message into any number of messages | [`export_stage!`] | [`Finish`] |
//! | [`Builder`] | Assembles the parts of a key into a product | [`export_builder!`] | [`Timeout`], [`Snapshot`] |
//! | [`ReadyPredicate`] | Says whether a build is ready | [`export_ready_predicate!`] | |
//! | [`KeyFilter`] | Chooses builds by key | [`export_key_filter!`] | |
//! | [`ResultConsumer`] | Takes products | [`export_result_consumer!`] | |
//! | [`ScrapConsumer`] | Is told of scrap, and of a retry's failures | [`export_scrap_consumer!`] | |
//! | [`TaskSource`] | Hands out work by cursor | [`export_task_source!`] | |
//! | [`Attempt`] | Is tried until it works | [`export_attempt!`] | |
//!
//! A crate may export several roles, each once. Every role but the builder can be a plain function
//! (`export_stage!(fn name)`), or a type that holds config and more (`export_stage!(Type)`, see
//! [`Start`]). The host may drop an instance between calls, so its fields are only a cache.
//! What a stage must remember goes in [`state`].
//!
//! # Errors, logs and tests
//! `?` works on any error; [`Error`] says how to ask for a retry instead. [`info!`] and its
//! siblings write to the host's log, with the key of the message in hand. A panic fails that one
//! message, and its text becomes the error. [`testing`] runs a plugin under plain `cargo test`.

#![warn(missing_docs)]

mod bindings;
mod error;
mod export;
#[cfg(feature = "http")]
pub mod http;
mod logging;
mod message;
mod output;
mod roles;
mod scan;
mod settings;
mod slab;
pub mod state;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod value;

pub use error::{Error, ErrorKind, Result, ResultExt};
pub use log::{debug, error, info, warn};
pub use message::{Id, Message};
pub use output::{Emitted, Output, Progress};
pub use roles::attempt::Attempt;
pub use roles::builder::{Builder, Context, Decision, Snapshot, Timeout};
pub use roles::consumer::{ResultConsumer, Scrap, ScrapConsumer, ScrappedMessage};
pub use roles::key_filter::KeyFilter;
pub use roles::predicate::{BuildState, ReadyPredicate};
pub use roles::source::{Page, TaskSource};
pub use roles::stage::{Finish, Stage};
pub use serde_json::{self, json};
pub use settings::{NoConfig, Settings, Start};
pub use value::{Json, Value};

/// What the export macros expand to. Not a public API.
#[doc(hidden)]
pub mod __private {
    pub use crate::bindings::*;
    pub use crate::export::{Instance, Slot};
    pub use crate::roles::builds::Builds;
}
