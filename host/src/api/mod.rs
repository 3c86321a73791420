//! The HTTP API, which docs/http.md describes. It only translates to the host's requests.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let host = millrace::Setup::parse("queues.orders = {}", folder.path())?.start().await?;
//! let server = millrace::api::serve(&host).await?;
//! // `host queue put orders …` now reaches this process.
//! host.stop().await?;
//! server.closed().await;
//! # Ok(()) }
//! ```

mod access;
mod budget;
pub(crate) mod commands;
mod controls;
mod dashboard;
mod extract;
pub(crate) mod form;
pub(crate) mod inspect;
mod loaders;
mod metrics;
pub(crate) mod params;
pub(crate) mod payload;
pub(crate) mod queues;
mod refusal;
mod routes;
mod scrap;
mod server;
pub(crate) mod socket;
pub(crate) mod state;
mod store;
mod streams;
mod token;

pub(crate) use routes::router;
pub use server::{Server, serve};
