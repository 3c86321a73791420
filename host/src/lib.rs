//! Millrace is an integration host. It assembles parts by key into products, keeps FIFO queues,
//! retries, polls and runs pipelines, durably, around your logic in sandboxed WASM plugins.
//!
//! This crate embeds it. A [`Setup`] starts a [`Host`], whose [`Conveyor`], [`Queue`], [`Looper`]
//! and [`Retry`] handles do all that the `host` command does.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let config = r#"
//!     [conveyors.people]
//!     ready = { labels = ["first", "last"] }
//! "#;
//! let host = millrace::Setup::parse(config, folder.path())?.start().await?;
//! let people = host.conveyor("people")?;
//!
//! let product = people.future().id(123).get();
//! people.part().id(123).label("first").value("Ada").place().await?;
//! people.part().id(123).label("last").value("King").place().await?;
//!
//! let expected = r#"{"key":"123","parts":{"first":["Ada"],"last":["King"]}}"#;
//! assert_eq!(product.await?.value, expected.as_bytes());
//! host.stop().await?;
//! # Ok(()) }
//! ```
//!
//! A method that returns a future has sent its request before it returns, unless it is an
//! `async fn`. So requests take effect in the order of the calls, and many can be in flight at once.
//!
//! A program whose configs have jq expressions calls [`enable_jq`] first in `main`.
//!
//! The items at the top of this crate, [`api`] and [`message`] are its public API. The other modules are
//! the host's insides, and change from release to release.

#![deny(unsafe_code)]

pub mod api;
#[doc(hidden)]
pub mod cli;
mod client;
mod cluster;
mod codec;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod connector;
#[doc(hidden)]
pub mod engine;
pub mod message;
#[doc(hidden)]
pub mod net;
#[doc(hidden)]
pub mod plugin;
#[doc(hidden)]
pub mod runtime;
#[doc(hidden)]
pub mod settings;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod template;
mod terminal;
#[doc(hidden)]
pub mod transform;

pub use client::*;
pub use engine::books::Books;
pub use engine::conveyor::{
    BuildBrief, BuildPage, BuildSearch, BuildView, Ending, Limit, Memento, Peek, Product,
};
pub use engine::retry::RetryState;
pub use engine::roles::Fault;
pub use settings::ConfigErrors;
pub use transform::enable_jq;
