//! Files in S3 and on SFTP servers. They are decoded and encoded as local ones are.

mod batches;
mod claims;
mod download;
mod each;
mod globs;
mod paths;
#[cfg(feature = "s3")]
mod s3;
mod server;
pub(super) mod settings;
#[cfg(feature = "sftp")]
mod sftp;
mod source;
mod store;
mod tracker;

use std::io;

pub use download::{Download, is_transfer_error};
use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;

use crate::engine::roles::Fault;

/// The most files that are written or moved at once.
const AT_ONCE: usize = 16;

fn block_on<T>(work: impl Future<Output = T>) -> T {
    Handle::current().block_on(work)
}

/// Runs each of `tasks` to its end, a few at once, and returns what they give in their order.
fn side_by_side<T>(tasks: impl Iterator<Item: Future<Output = T>>) -> Vec<T> {
    block_on(stream::iter(tasks).buffered(AT_ONCE).collect())
}

fn write_fault(name: &str, error: &io::Error) -> Fault {
    Fault::unavailable(format!("cannot write to {name}: {error}"))
}
