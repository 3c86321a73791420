//! What the tests share.

mod binary;
pub mod certificates;
mod cluster;
pub mod endpoint;
mod folder;
mod http;
pub mod invoices;
pub mod nats;
mod port;
pub mod process;
pub mod shop;
mod simulation;
pub mod traffic;
pub mod workbook;

use std::path::{Path, PathBuf};

pub use binary::{Ran, Running, eventually};
pub use cluster::{Cluster, Member};
pub use folder::Folder;
pub use http::{Http, Reply, Request, Streamed};
use millrace::Status;
pub use nats::Nats;
pub use port::ReservedPort;
pub use simulation::Simulation;

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Lets a host in this process run jq expressions. Making a [`Folder`] does so too.
pub fn enable_jq() {
    millrace::transform::enable_jq_in(env!("CARGO_BIN_EXE_host"));
}

/// A sample plugin or a test guest.
pub fn plugin(name: &str) -> PathBuf {
    let mut paths = ["plugins", "test-plugins"]
        .map(|it| root().join(format!("target/{it}/{name}.wasm")))
        .into_iter();
    paths
        .find(|path| path.exists())
        .unwrap_or_else(|| panic!("there is no {name}.wasm; run `make plugins`"))
}

/// Each node has passed on, scrapped, counted or still holds all that it received.
pub fn assert_balanced(status: &Status) {
    for node in &status.nodes {
        assert_eq!(node.books.owed(), node.held, "the books of {node:?}");
    }
}

/// A value that the environment can change, as `make soak` does to make tests long.
pub fn setting<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}
