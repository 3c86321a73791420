//! TOML to a validated graph.

mod graph;

pub use graph::*;
